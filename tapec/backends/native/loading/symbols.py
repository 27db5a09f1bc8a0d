"""Gives machine code the addresses that it is linked with.

The runtime, and each large routine of the library, is a module of its own, which is compiled once
for the machine and loaded once for the process.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping

from tapec.backends.native.loading import cache, jit, objects, routines, workers
from tapec.system import threads
from tapec.system.locks import compiling

# Each symbol's address, and whatever keeps that address valid.
_resolved: dict[str, tuple[int, object]] = {}


class Symbols(dict[str, int]):
    """Addresses to load a linked module with: the caller's own, and the library's on demand."""

    def __init__(self, own: Mapping[str, int] | None = None) -> None:
        super().__init__(own or {})

    def __contains__(self, symbol: object) -> bool:
        return super().__contains__(symbol) or str(symbol).startswith("tapec.")

    def __missing__(self, symbol: str) -> int:
        with compiling:
            if symbol not in _resolved:
                _resolved[symbol] = _resolve(symbol)
            return _resolved[symbol][0]


def for_region() -> Symbols:
    """Return all that a region's code may need, beyond Python's own functions."""
    return Symbols(objects.numpy_symbols() | _runtime().addresses())


@functools.cache
def _runtime() -> jit.Code:
    def make() -> tuple[str, None]:
        from tapec.backends.native.codegen import runtime

        return runtime.text(), None

    return cache.cached_code("runtime", make, objects.numpy_symbols(), unoptimised=True)[0]


def _routine_text(symbol: str) -> tuple[str, None]:
    from tapec.backends.native.library import linker

    return linker.routine_text(symbol, jit.host()), None


def _resolve(symbol: str) -> tuple[int, object]:
    match symbol.split(".")[1:]:
        case ["data", "threads"]:
            return ctypes.addressof(threads.count), None
        case ["data", "pool"]:
            return ctypes.addressof(workers.state()), None
        case ["data", "affinity"]:
            return ctypes.addressof(mask := workers.affinity()), mask
        case ["data", "blas", name]:
            return _cell(routines.blas_routine(name))
        case ["data", "lapack", name] if address := routines.blas_routine(name):
            return _cell(address)
        case ["data", "special", name, inputs] if loop := routines.special_loop(name, inputs):
            return ctypes.addressof(loop), loop
        case ["data", "fourier", name] if loop := routines.fourier_loop(name):
            return ctypes.addressof(loop), loop
        case ["data", "cholesky_rejects_nan"]:
            return _cell(routines.cholesky_rejects_nan())
        case ["data", "argsort", name]:
            return _cell(routines.argsort_routine(name))
    is_pool = symbol == "tapec.parallel_for"  # Its time goes on atomic operations and on waiting.
    code, _ = cache.cached_code(
        symbol, lambda: _routine_text(symbol), Symbols(), unoptimised=is_pool
    )
    if is_pool:
        workers.retire_at_forks(code.address("retire"))
    return code.address(symbol), code


def _cell(address: int | None) -> tuple[int, object]:
    cell = ctypes.c_void_p(address)
    return ctypes.addressof(cell), cell
