"""The values that users see: `Tensor`, which is immutable, and `Standin`, which acts as an array.

Neither derives from `ndarray` or `float`, or `np.asarray` and `math.sin` would read one unseen.
Converting a value that is being recorded raises instead, and the traces remember that it did.
"""

from __future__ import annotations

import dis
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.dispatch import ARITHMETIC, BITWISE, COMPARISONS, first_traced
from tapec_runtime.errors import ArgumentError, EscapeError
from tapec_runtime.registry import Rule, lookup
from tapec_runtime.singular.events import current
from tapec_runtime.tape.access import ATOMS, is_active, peeked, pick, read, store
from tapec_runtime.tape.comparisons import compares, notice
from tapec_runtime.tape.decisions import announce, listeners
from tapec_runtime.tape.digits import formatted, formatted_unseen
from tapec_runtime.tape.flat import Flat
from tapec_runtime.tape.graph import Value, escaped, is_inexact, plain, recorders, wrap
from tapec_runtime.tape.labels import unwrapped
from tapec_runtime.tape.operations import apply, as_array, update
from tapec_runtime.tape.refusals import require_stepwise

# Attributes that describe the memory and pass none of its contents on.
_LAYOUT = frozenset({"flags", "itemsize", "nbytes", "strides", "device", "setflags"})
NUMBERS = ATOMS - {str, bytes, type(None), type(...), type, np.dtype}


class Method(NamedTuple):
    """An array method that is bound to a tensor."""

    function: Any
    tensor: Any
    rule: Rule | None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return apply(self.function, (self.tensor, *args), kwargs, self.rule)


class Tensor(Value):
    """An immutable array whose operations a `GradientTape` can record.

    NumPy's functions, operators and array methods all work on it, with NumPy's dtypes.

    Parameters
    ----------
    value, dtype
        As for `constant`.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> print(np.sum(tapec.Tensor([1.0, 2.0]) ** 2).numpy())
    5.0
    """

    __slots__ = ()
    __array_priority__ = 100
    __pandas_priority__ = 5000

    def __init__(self, value: Any, dtype: Any = None) -> None:
        self._primal, self._node = numeric_copy(value, dtype), None

    @classmethod
    def _constant(cls, result: Any) -> Any:
        if type(result) is np.ndarray or isinstance(result, np.generic):
            return wrap(cls, result.copy() if result.base is not None else result, None)
        return result

    def numpy(self) -> Any:
        """Return a plain copy of the value, through which no derivative flows.

        Returns
        -------
        numpy.ndarray or scalar
            The copy.

        Examples
        --------
        >>> import tapec
        >>> tapec.constant([1.0, 2.0]).numpy()
        array([1., 2.])
        """
        return np.array(peeked(self))[()]

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self._primal, "shape", ())

    @property
    def ndim(self) -> int:
        return getattr(self._primal, "ndim", 0)

    @property
    def size(self) -> int:
        return getattr(self._primal, "size", 1)

    @property
    def dtype(self) -> np.dtype:
        data = self._primal
        return data.dtype if hasattr(data, "dtype") else np.result_type(data)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    # NumPy's protocols.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply(function, args, kwargs)

    def _attribute(self, name: str) -> Any:
        """Return one of the data's attributes that the class does not define. See `_Delegated`."""
        found = getattr(self._primal, name)
        if name in _LAYOUT or name == "__array_namespace__":
            return found
        if name == "is_integer":  # The comparison is noticed, as it may choose a shortcut.
            return lambda: bool(np.isfinite(self)) and bool(self == round(self))
        spelling = getattr(np.ndarray, name, None)
        rule = lookup(spelling)
        if not callable(found):
            if rule is None:
                return getattr(self._exposed(f"its .{name}"), name)
            return apply(rule.function, (self,), {}, rule)
        is_array = isinstance(self._primal, np.ndarray)
        return Method(spelling if is_array or name == "view" else _scalar_method(name), self, rule)

    # Containers.

    def __len__(self) -> int:
        return len(self._primal)

    def __getitem__(self, index: Any) -> Any:
        return pick(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise ArgumentError(
            "A tensor is immutable, so it does not support item assignment.",
            "Use np.where or a Variable, or move the code to a function under @tapec.function.",
        )

    def __iter__(self) -> Iterator[Any]:
        iter(self._primal)
        return (self[position] for position in range(len(self._primal)))

    def __contains__(self, element: Any) -> bool:
        return self._decide(operator.contains, element)

    # Conversions that lose no derivative.

    def _decide(self, function: Any, *args: Any) -> Any:
        if listeners:
            announce(function, self, *args)
        result = function(self._primal, *map(unwrapped, args))
        if current.events and compares(rule := lookup(function)):
            notice(rule, result, (self, *args))
        return result

    def __bool__(self) -> Any:
        return self._decide(bool)

    def __int__(self) -> Any:
        return self._decide(int)

    def __index__(self) -> int:
        return operator.index(self._primal)

    def __round__(self, digits: int | None = None) -> Any:
        return self._constant(round(self.numpy(), digits))

    def __floor__(self) -> Any:
        return self._decide(math.floor)

    def __ceil__(self) -> Any:
        return self._decide(math.ceil)

    __trunc__ = __int__

    def __format__(self, spec: str) -> str:
        return formatted(format(self._primal, spec), self, spec) if spec else str(self)

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        text = np.array2string(np.asarray(self._primal), separator=", ", prefix=opening)
        return f"{opening}{text}, shape={tuple(self.shape)}, dtype={self.dtype})"

    __hash__ = object.__hash__

    # Conversions that would.

    def _exposed(self, how: str) -> Any:
        """Return the bare data, unless that would take a value off a tape that is recording."""
        if is_active(self) and (traces := recorders((read(self)[1],))):
            error = EscapeError(
                f"A value that is being recorded escapes through {how}.", self._advice
            )
            raise escaped(error, traces)
        return self._primal

    _advice = (
        "Use .numpy() or tapec.stop_gradient if no gradient should flow. To record float(), math,\n"
        "np.array([...]) or a store in an array, move the code to a function under @tapec.function."
    )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data = self._exposed("a conversion to a plain array")
        return np.array(data, dtype, copy=copy if self._mutable else True)

    def __float__(self) -> float:
        if not _is_formatting():
            return float(self._exposed("a conversion to float"))
        formatted_unseen(self)
        return float(self._primal)

    def __complex__(self) -> complex:
        return complex(self._exposed("a conversion to complex"))

    def item(self, *index: Any) -> Any:
        return np.asarray(self._exposed(".item()")).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self._exposed(".tolist()")).tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._exposed("pickling"),)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    # Operators. The binary ones are added below.

    def __neg__(self) -> Any:
        return apply(operator.neg, (self,), {})

    def __pos__(self) -> Any:
        return apply(operator.pos, (self,), {})

    def __abs__(self) -> Any:
        return apply(abs, (self,), {})

    def __invert__(self) -> Any:
        return apply(operator.invert, (self,), {})

    def __divmod__(self, other: Any) -> Any:
        return apply(divmod, (self, other), {})

    def __rdivmod__(self, other: Any) -> Any:
        return apply(divmod, (other, self), {})


class Standin(Tensor):
    """What a transform passes in place of a scalar or an array, and what is computed from one.

    It shares the memory that the array would, takes writes, and answers `isinstance` as its data.
    """

    __slots__ = ()
    __init__ = object.__init__  # type: ignore[assignment]
    _rank = 2
    _mutable = True
    _advice = (
        "Wrap it in tapec.stop_gradient if it should count as a constant. If it is passed to code\n"
        "that tapec cannot see into, give that function a rule with tapec.rules.adjoint."
    )

    @classmethod
    def _constant(cls, result: Any) -> Any:
        # An array of floats may be given an active value later, by code that is not instrumented.
        is_room = type(result) is np.ndarray and result.dtype.kind in "fc"
        return wrap(cls, result, None) if is_room else result

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return type(self._primal)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(self._primal, np.ndarray):
            raise TypeError(
                f"{type(self._primal).__name__!r} object does not support item assignment"
            )
        store(self, index, as_array(value) if isinstance(value, (list, tuple)) else value)

    def __round__(self, digits: int | None = None) -> Any:
        return self._decide(round, digits)

    def __repr__(self) -> str:
        return formatted(repr(self._primal), self)

    def __str__(self) -> str:
        return formatted(str(self._primal), self)

    def __format__(self, spec: str) -> str:
        return formatted(format(self._primal, spec), self, spec)

    def __hash__(self) -> int:
        from tapec_runtime.tape import keys

        as_constant = hash(self._primal)
        return as_constant if self._node is None else keys.hash_of(self._primal, self._node)

    def item(self, *index: Any) -> Any:
        if type(self._primal) is np.ndarray:
            self._primal.item(*index)
            position = index[0] if len(index) == 1 else index or 0
            scalar = self[position] if type(position) is tuple else Flat(self)[position]
        else:
            scalar = self
        if not isinstance(scalar, Value):
            return scalar.item()
        return wrap(Standin, np.asarray(scalar._primal).item(), scalar._node)

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.ndim else self.item()

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._exposed("pickling")], 0)

    def __copy__(self) -> Any:
        return apply(np.copy, (self,), {}) if type(self._primal) is np.ndarray else self


class _Delegated:
    """An attribute of arrays or numbers. A `__getattr__` would slow down the read of each slot."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        if tensor is None:
            raise AttributeError(self._name)
        return tensor._attribute(self._name)


for _name in {*dir(np.ndarray), *dir(np.float64), *dir(np.int64), *dir(int)} - {*dir(Tensor)}:
    if not _name.startswith("_") or _name == "__array_namespace__":
        setattr(Tensor, _name, _Delegated(_name))
Tensor._kind = Tensor
Standin._kind = Value._standin = Standin


def numeric_copy(value: Any, dtype: Any = None) -> np.ndarray:
    """Return a new array of numbers from a number, an array, a tensor or lists of them."""
    if isinstance(value, np.ndarray) and type(plain(value)) not in (np.ndarray, np.memmap):
        raise ArgumentError(f"A {type(value).__name__} cannot be a tensor.", "Use np.asarray.")
    data = np.array(plain(value), dtype)
    if data.dtype.kind not in "biufc":
        raise ArgumentError(f"A tensor holds numbers, not {value!r:.60}.")
    return data


def constant(value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor, which no tape follows until one watches it.

    Parameters
    ----------
    value : array_like
        It is copied.
    dtype : dtype, optional
        By default, the one that `np.array` would choose.

    Returns
    -------
    Tensor
        The tensor.

    Examples
    --------
    >>> import tapec
    >>> print(tapec.constant([1.0, 2.0]).numpy())
    [1. 2.]
    """
    traced = first_traced((value,))
    if traced is not None and is_inexact(plain(traced)):
        value = np.array(value)  # Raises if that would silently drop a gradient.
    return Tensor(value, dtype)


def _is_formatting() -> bool:
    """Tell whether `__float__` was called by the `%` operator, as in `"%.2f" % tensor`."""
    frame = sys._getframe(2)
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return (opcode, argument) in _remainder_instructions()


@functools.cache
def _remainder_instructions() -> set[tuple[int, int | None]]:
    found = dis.get_instructions(compile("a % b; a %= b", "", "exec"))
    return {(each.opcode, each.arg) for each in found if each.opname == "BINARY_OP"}


@functools.cache
def _scalar_method(name: str) -> Callable[..., Any]:
    def method(scalar: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(scalar, name)(*args, **kwargs)

    method.__qualname__ = f"float.{name}"
    return method


def is_numeric(operand: Any) -> bool:
    if isinstance(operand, (Value, np.ndarray, list, tuple, int, float, complex, range)):
        return True
    return hasattr(operand, "__array__") and getattr(operand, "__array_ufunc__", True) is not None


def _binary(stem: str, reflected: bool) -> Callable[[Tensor, Any], Any]:
    function = getattr(operator, f"__{stem}__")
    opposite = f"__{stem}__" if reflected else f"__r{stem}__"

    def method(self: Tensor, other: Any) -> Any:
        if type(other) in NUMBERS or is_numeric(other):
            return apply(function, (other, self) if reflected else (self, other), {})
        foreign = getattr(type(other), opposite, None)
        return apply(foreign, (other, self), {}) if foreign and lookup(foreign) else NotImplemented

    return method


def _comparison(stem: str) -> Callable[[Tensor, Any], Any]:
    function = getattr(operator, stem)

    def compare(self: Tensor, other: Any) -> Any:
        result = self._decide(function, other)
        if type(other) not in NUMBERS:
            require_stepwise(function, result, (self,))
        return self._kind._constant(result)

    return compare


def _in_place(stem: str) -> Callable[[Standin, Any], Any]:
    function = getattr(operator, f"__{stem}__")

    def method(self: Standin, other: Any) -> Any:
        if isinstance(self._primal, np.ndarray) and is_numeric(other):
            return update(function, self, other)
        return NotImplemented

    return method


for _stem in ARITHMETIC + BITWISE:
    setattr(Tensor, f"__{_stem}__", _binary(_stem, reflected=False))
    setattr(Tensor, f"__r{_stem}__", _binary(_stem, reflected=True))
    setattr(Standin, f"__i{_stem}__", _in_place(_stem))
for _stem in COMPARISONS:
    setattr(Tensor, f"__{_stem}__", _comparison(_stem))
