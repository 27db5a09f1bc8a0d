"""`jacobian` and `hessian` with `sparse=True`.

1. `patterns` has compiled code record a dependence graph, and `graphs` makes a pattern of that.
2. `layouts` colours the pattern, and notes where each entry will be in the compressed derivatives.
3. `sweeps` compiles and runs the code that gives those.

The first two steps are repeated only if sizes change, or values that steer. `matrices` joins the
steps. Where there is no code to read, `probing` finds a pattern from products with vectors.
`choosing` decides for the optimisers whether a matrix is worth keeping sparse.
"""
