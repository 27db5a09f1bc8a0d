"""The native back end: the IR as machine code, with NumPy for whatever has no machine code.

Importing this package is cheap. LLVM and the lowerings are loaded by the first compile.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from tapec.ir.copying import copy_function
from tapec.ir.nodes import Const, Function, functions_of, outlined_by, walk
from tapec.system import collector, notices
from tapec_runtime.errors import PerformanceWarning


@functools.cache
def obstacle() -> str:
    """Say why this process cannot make and run machine code, or nothing if it can."""
    from tapec.backends.native.loading import jit, objects

    if "free-threading" in sys.version:
        return "this Python is free-threaded"
    if not objects.are_as_expected():
        return "this Python or NumPy lays its objects out in another way than 64-bit CPython"
    return jit.obstacle()


def is_available() -> bool:
    """Tell whether there is machine code. If not, the user is told, once."""
    if why := obstacle():
        text = f"tapec has no machine code, since {why}. Derivatives run in NumPy, more slowly."
        notices.warn_once(text, PerformanceWarning)
    return not why


@collector.paused()
def compile_function(function: Function, *, doc: str = "") -> Callable[..., Any]:
    """Return a function that does what the IR says. The IR is left as it was.

    Machine code is made as each region of the function is first entered.
    """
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
