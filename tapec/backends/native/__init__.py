"""The native back end: the IR as machine code, with NumPy for whatever has no machine code.

Importing this package is cheap. LLVM and the lowerings are loaded by the first compile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tapec.ir.copying import copy_function
from tapec.ir.nodes import Const, Function, functions_of, outlined_by, walk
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

    function = _with_outlined_compiled(function)
    return compile_host(with_direct_draws(without_recursion(function)), {}, doc=doc)


def _with_outlined_compiled(function: Function) -> Function:
    def makers(entry: Function) -> list[Any]:
        return [x for each in functions_of(entry) for x in walk(each.body) if outlined_by(x)]

    function = copy_function(function) if makers(function) else function
    for call in makers(function):
        call.args[0] = Const(compile_function(call.args[0].value))
    return function
