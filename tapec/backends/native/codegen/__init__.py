"""From loop IR to the LLVM text of a CPython builtin function."""
