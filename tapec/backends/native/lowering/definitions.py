"""Lowers a function of ours that is plain array code, by running it on stand-ins for its arrays.

Each operation on a stand-in emits its own lowering. The function may branch on dtypes, on ranks and
on constants, but not on what is known only at run time.
"""

from __future__ import annotations

import functools
import operator
import types
from typing import Any, NoReturn

import numpy as np

from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.nodes import Known, Scalar, Value
from tapec.backends.native.lowering.builder import (
    Builder,
    Lowering,
    Unsupported,
    lowering_of,
    lowers_family,
)
from tapec.backends.native.lowering.operands import Number, shape_of, static, value_of
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait


@lowers_family
def _lowering_for(function: Any) -> Lowering | None:
    return functools.partial(_run, function) if has_trait(function, Trait.ARRAY_CODE) else None


def _run(function: Any, b: Builder, *args: Value) -> Any:
    """Emit what a function does to some values, and return the value of its result."""
    twin = types.FunctionType(function.__code__, function.__globals__ | {"np": _NumPy(b)})
    return _value(twin(*_stand_in(b, args)))


def _call(b: Builder, function: Any, *args: Any, **kwargs: Any) -> Any:
    keywords = {name: _value(each) for name, each in kwargs.items()}
    return _stand_in(b, b.call(function, *_value(args), **keywords))


class _NumPy:
    """NumPy, for a function such as `np.eye`, which has no argument to defer to."""

    def __init__(self, b: Builder) -> None:
        self._b = b

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        is_lowered = not isinstance(found, type) and lowering_of(found)
        return functools.partial(_call, self._b, found) if is_lowered else found


def _stand_in(b: Builder, value: Any) -> Any:
    match value:
        case tuple() | list():
            return type(value)(_stand_in(b, each) for each in value)
        case Known() | None:
            return static(value)
        case Scalar(expr) if expr.op == "constant":
            return static(value)
        case Scalar() | View():
            return _StandIn(b, value)
    raise Unsupported("it has machine code only for real numbers and their arrays")


def _value(x: Any) -> Any:
    match x:
        case _StandIn():
            return x.value
        case tuple() | list():
            return type(x)(map(_value, x))
        case np.ndarray():
            raise Unsupported("it makes an array in a way that has no machine code")
        case slice():
            return slice(*map(_value, (x.start, x.stop, x.step)))
    return value_of(x)


class _StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """A number or an array of the code that is being built."""

    def __init__(self, b: Builder, value: Number) -> None:
        self._b, self.value = b, value
        self.dtype, self.ndim = value.dtype, len(shape_of(value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _call(self._b, function, *args, **kwargs)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        return _call(self._b, function, *args, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return _call(self._b, operator.getitem, self, index)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported("it needs a value that is known only at run time")

    __bool__ = __index__ = __len__ = __array__

    @property
    def shape(self) -> Any:
        return np.shape(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def astype(self, dtype: Any) -> Any:
        return _call(self._b, np.astype, self, dtype)
