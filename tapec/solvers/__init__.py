"""`implicit`: the derivative of a solver's solution, by the implicit function theorem.

The solver runs once on plain values. Its solution then takes chord steps, `z - J⁻¹ (r - r₀)`, in
which the inverse Jacobian and `r₀`, the value of the residual `r`, are constants. A step changes no
value, and makes one more order of derivatives exact. The steps are ordinary code, so every mode and
back end follows them. `taping` and `compiling` each take as many as there are orders.
"""
