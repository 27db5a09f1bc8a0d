"""The loop IR: typed scalars, buffers and loop nests, between NumPy's operations and LLVM."""
