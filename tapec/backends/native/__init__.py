"""The native back end: the IR as machine code, with NumPy for whatever has no machine code.

Importing this package is cheap. LLVM and the lowerings are loaded by the first compile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tapec.ir.nodes import Function
from tapec.system import collector


def is_available() -> bool:
    """Tell whether this process can make and run machine code."""
    from tapec.backends.native.loading import jit, objects

    return objects.are_as_expected() and jit.available()


@collector.paused()
def compile_function(function: Function, *, doc: str = "") -> Callable[..., Any]:
    """Return a function that does what the IR says. The IR is left as it was.

    Machine code is made as each region of the function is first entered.
    """
    from tapec.backends import python

    if not is_available():
        return python.compile_function(function, doc=doc)
    with collector.importing():
        from tapec.backends.native.lowering.draws import with_direct_draws
        from tapec.backends.native.partition import compile_host
        from tapec.backends.native.recursion import without_recursion

    return compile_host(with_direct_draws(without_recursion(function)), {}, doc=doc)
