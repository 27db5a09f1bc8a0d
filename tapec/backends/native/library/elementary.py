"""The elementary functions by name, as definitions that LLVM inlines.

`tapec.exp.v8f64` takes vectors and is written for throughput. `tapec.exp.f64` takes scalars and is
written for latency, with tables and predictable branches. Each is within 4 ulp, and follows C at
zeros, infinities and NaN. All vector widths give the same bits; a scalar may differ from them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable

from tapec.backends.native.library import exponential, logarithmic, trigonometric
from tapec.backends.native.library.builder import (
    F64,
    Builder,
    Type,
    Value,
    float_literal,
    intrinsic,
)
from tapec.backends.native.loading.jit import Target

_FUNCTIONS: list[Callable[..., Value]] = [
    *(exponential.exp, exponential.exp2, exponential.expm1, exponential.expit),
    *(exponential.sinh, exponential.cosh, exponential.tanh),
    *(logarithmic.log, logarithmic.log2, logarithmic.log10, logarithmic.log1p),
    *(logarithmic.arcsinh, logarithmic.arccosh, logarithmic.arctanh),
    *(logarithmic.logaddexp, logarithmic.power, logarithmic.whole_power),
    *(trigonometric.sin, trigonometric.cos, trigonometric.tan),
    *(trigonometric.arcsin, trigonometric.arccos, trigonometric.arctan, trigonometric.arctan2),
    trigonometric.hypot,
]
ELEMENTARY = {function.__name__: function for function in _FUNCTIONS}
_TABLES = {
    "exp": exponential.exp_table,
    "log": logarithmic.log_table,
    "sin": trigonometric.quadrant_table,
}


def define(symbol: str, name: str, type_: Type, target: Target) -> str:
    builder, function = Builder(target), ELEMENTARY[name]
    builder.finish(
        function(*(builder.parameter(type_) for _ in inspect.signature(function).parameters))
    )
    return builder.define(symbol, type_, "alwaysinline")


def define_libm(symbol: str, name: str, type_: Type, target: Target) -> str:
    """Define a call of the C library on each lane, which LLVM will leave behind its branch."""
    builder = Builder(target)
    builder.finish(intrinsic(name, builder.parameter(type_)))
    return builder.define(symbol, type_, "noinline cold")


def define_table(symbol: str, name: str) -> str:
    entries = [f"double {float_literal(F64, entry)}" for entry in _TABLES[name]()]
    return (
        f"@{symbol} = private constant [{len(entries)} x double] [{', '.join(entries)}], align 64"
    )
