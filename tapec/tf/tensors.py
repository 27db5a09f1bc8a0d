"""Tensors and variables with TensorFlow's habits: float32 by default, no promotion, and strings."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime import kernels, nests
from tapec_runtime.dispatch import ARITHMETIC, first_traced
from tapec_runtime.errors import ArgumentError, OptionError, TapecError
from tapec_runtime.tape import tensor, variables
from tapec_runtime.tape.access import read
from tapec_runtime.tape.graph import Value, plain, wrap
from tapec_runtime.tape.operations import apply

string = np.dtype(object)

_DEFAULTS = {"b": np.bool_, "i": np.int32, "u": np.int32, "f": np.float32, "c": np.complex128}
# A Python number can become any kind that comes after its own.
_KINDS = "buifc"
_OPERATORS = frozenset({np.add, np.subtract, np.multiply, np.divide, np.power, np.matmul})


class InvalidArgumentError(TapecError, ValueError):
    """An operation got tensors whose dtypes, shapes or values do not suit it.

    Examples
    --------
    >>> from tapec import tf
    >>> tf.constant(1.0) + tf.constant(1)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec.tf.tensors.InvalidArgumentError: Expected a tensor of float32, but got one of int32...
    """


class TensorShape(tuple[int, ...]):
    @property
    def rank(self) -> int:
        return len(self)

    def as_list(self) -> list[int]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, (list, tuple)) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Tensor(tensor.Tensor):
    __slots__ = ()
    _rank = 1

    def __init__(self, value: Any, dtype: Any = None) -> None:
        self._primal, self._node = _array(value, dtype), None

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._primal.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # `array * tensor` arrives here, and the array takes the tensor's dtype as a list would.
        if ufunc in _OPERATORS and method == "__call__" and not isinstance(args[0], Value):
            args = tuple(alike(*args))
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype}, numpy={_text(self)}>"

    def __str__(self) -> str:
        gap = "\n" if self.ndim > 1 else ""
        return f"tf.Tensor({gap}{self._primal!s}, shape={self.shape}, dtype={self.dtype})"


Tensor._kind = Tensor


class Variable(variables.Variable, Tensor):
    __slots__ = ()
    _tensor = Tensor

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        validate_shape: bool | str = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
    ) -> None:
        if isinstance(validate_shape, str):  # Copies and pickles give the name third.
            name = validate_shape
        if variable_def is not None or not isinstance(caching_device, str | None):
            raise OptionError(
                "A variable takes no `variable_def`, and only a name as its `caching_device`.",
                "Pass `name` and `dtype` by keyword.",
            )
        super().__init__(0.0, trainable, f"{(name or 'Variable').removesuffix(':0')}:0")
        self._set(_array(initial_value() if callable(initial_value) else initial_value, dtype))

    def assign(
        self, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        super().assign(self._checked(value))
        return self if read_value else None

    def assign_add(
        self, delta: Any, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        return self.assign(self._primal + self._checked(delta), read_value=read_value)

    def assign_sub(
        self, delta: Any, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        return self.assign(self._primal - self._checked(delta), read_value=read_value)

    def read_value(self) -> Any:
        return convert_to_tensor(self)

    value = read_value

    def _checked(self, value: Any) -> Any:
        return plain(convert_to_tensor(value, self.dtype))

    def __repr__(self) -> str:
        form = f"shape={self.shape} dtype={self.dtype}"
        return f"<tf.Variable {self.name!r} {form}, numpy={_text(self)}>"

    __str__ = __repr__


def _text(value: Tensor) -> str:
    gap = "\n" if value.ndim > 1 else ""
    return f"{gap}{value._primal!r}" if value.ndim else str(value._primal)


def _array(value: Any, dtype: Any) -> np.ndarray:
    """Return a new array of `value`. Python's numbers get the default dtypes."""
    if isinstance(value, (list, tuple)):
        nests.check_depth(value)
    value = plain(value)
    array = np.array(value)
    if array.dtype.kind in "US" or array.dtype == string:
        if not all(isinstance(each, (str, bytes)) for each in np.array(value, object).flat):
            raise OptionError(f"Cannot convert {value!r:.60} to a tensor.")
        encoded = [
            each.encode() if isinstance(each, str) else each for each in array.ravel().tolist()
        ]
        return np.array(encoded, object).reshape(array.shape)
    own = _own_dtype(value)
    if dtype is None:
        fits = array.dtype.kind not in "iu" or np.all(array == array.astype(np.int32))
        return array.astype(_DEFAULTS[array.dtype.kind]) if own is None and fits else array
    if array.size and own is None:
        _require_fit(array.dtype.kind, np.dtype(dtype), value)
    return array.astype(dtype)


def _own_dtype(value: Any) -> np.dtype | None:
    """Return the dtype of the first tensor or NumPy value within `value`."""
    if isinstance(value, (list, tuple)):
        return next((dtype for dtype in map(_own_dtype, value) if dtype is not None), None)
    return getattr(value, "dtype", None)


def _require_fit(kind: str, dtype: np.dtype, value: Any) -> None:
    if _KINDS.find(kind.replace("i", "u")) > _KINDS.find(dtype.kind):
        raise ArgumentError(f"Cannot convert {value!r:.60} to a tensor of {dtype}.", "Use tf.cast.")


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Any:
    result = convert_to_tensor(value, dtype)
    if shape is None:
        return result
    return (np.broadcast_to if result.ndim == 0 else np.reshape)(result, integers(shape))


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Any:
    if dtype is None and dtype_hint is not None:
        with contextlib.suppress(ArgumentError, InvalidArgumentError):
            return convert_to_tensor(value, np.dtype(dtype_hint))
    if isinstance(value, Value):
        if dtype is not None and value.dtype != dtype:  # type: ignore[attr-defined]
            raise InvalidArgumentError(
                f"Expected a tensor of {np.dtype(dtype)}, but got one of {value.dtype}.",  # type: ignore[attr-defined]
                "TensorFlow does not promote dtypes. Use tf.cast.",
            )
        if type(value) is Tensor or value._mutable:
            return value
        data, node = read(value)
        result = wrap(Tensor, data, node)
        # The value gets a node of its own, so that watching it does not watch the variable.
        return result if node is None else kernels.cast(result, result.dtype)
    if isinstance(value, (list, tuple)):
        nests.check_depth(value)
        if first_traced(value) is not None:
            return apply(np.stack, (alike(*value, dtype=dtype),), {})
    return Tensor(value, dtype)


def alike(*operands: Any, dtype: Any = None) -> list[Any]:
    """Return the operands as tensors with the dtype of the first tensor, or array, among them."""
    if dtype is None:
        traced: Any = first_traced(operands)
        dtype = _own_dtype(operands) if traced is None else traced.dtype
    first = convert_to_tensor(operands[0], dtype)
    return [first, *(convert_to_tensor(operand, first.dtype) for operand in operands[1:])]


def integers(value: Any) -> Any:
    """Return a shape or axes, which may be a list or a tensor, as an int, a tuple or None."""
    found = None if value is None else np.asarray(plain(value), int).tolist()
    return tuple(found) if isinstance(found, list) else found


def flag(value: Any, name: str) -> bool:
    """Return a switch, and refuse what must have been meant for another position."""
    if not isinstance(found := plain(value), bool | int | np.bool_ | np.ndarray | None):
        raise ArgumentError(f"`{name}` must be True or False, not {value!r:.60}.")
    return bool(found)


def _strict(name: str) -> Callable[[Tensor, Any], Any]:
    operate = getattr(tensor.Tensor, name)

    def method(self: Tensor, other: Any) -> Any:
        if type(other) in (int, float, complex):
            _require_fit(np.dtype(type(other)).kind, self.dtype, other)
        elif isinstance(other, Value) and not other._mutable:
            convert_to_tensor(wrap(Tensor, other._primal, None), self.dtype)
        elif tensor.is_numeric(other) and not isinstance(other, Value):
            other = convert_to_tensor(other, self.dtype)
        return operate(self, other)

    return method


for _stem in ARITHMETIC:
    setattr(Tensor, f"__{_stem}__", _strict(f"__{_stem}__"))
    setattr(Tensor, f"__r{_stem}__", _strict(f"__r{_stem}__"))
