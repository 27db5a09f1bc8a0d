"""Writes a derivative as a module that runs without the compiler.

`module` puts it together, from the checks that `checks` makes of the guard, and the constants and
callees that `capture` writes out.
"""
