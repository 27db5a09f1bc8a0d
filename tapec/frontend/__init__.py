"""The front end: from a Python function and the arguments of one call, to IR and a guard.

It is a partial evaluator. `statements` and `expressions` walk the gast tree with a `Tracer`,
inlining calls and folding whatever is fixed, so that only operations on run-time values reach the
IR. `tracing.trace` is the way in.
"""
