"""Derivatives at singular points, where the chain rule fails on a function that is smooth.

A call notices the `events` that make its derivative suspect, such as a tie or an equality that
holds. If they vanish when the arguments move, `inquiry` takes the derivative from the points
around, by `extrapolation`. `differences` finds the slope that a hand-written search hides.
"""
