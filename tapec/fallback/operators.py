"""The hooks for Python's operators, made from one pattern for each kind."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from tapec.fallback import subclasses
from tapec.fallback.calls import callee, special
from tapec.fallback.containers import (
    Storing,
    attribute,
    bound,
    getitem,
    in_python,
    iterable,
    set_attribute,
    setitem,
    target_of,
)
from tapec.fallback.operands import as_operand, overridden
from tapec.fallback.routes import (
    carries,
    is_float_array,
    is_shadowed,
    require_none_hidden,
    settled,
    standin,
)
from tapec.fallback.session import note
from tapec_runtime.dispatch import ARITHMETIC, BITWISE, COMPARISONS
from tapec_runtime.kernels.indexing import is_basic
from tapec_runtime.packages import library_of
from tapec_runtime.registry import lookup
from tapec_runtime.tape import shortcuts
from tapec_runtime.tape.access import ATOMS, exposed
from tapec_runtime.tape.comparisons import notice, notice_ordering
from tapec_runtime.tape.decisions import announce, listeners
from tapec_runtime.tape.digits import interpolated
from tapec_runtime.tape.flat import Flat
from tapec_runtime.tape.graph import Value, plain, recorders
from tapec_runtime.tape.labels import any_has_labels, has_labels, unwrapped
from tapec_runtime.tape.memory import written
from tapec_runtime.tape.object_arrays import are_involved
from tapec_runtime.tape.operations import apply, update
from tapec_runtime.tape.scalars import FLOATS
from tapec_runtime.tape.shortcuts import OPERANDS
from tapec_runtime.tape.tensor import NUMBERS, Standin, is_numeric

Binary = Callable[[Any, Any], Any]

# Between two of these, an operator runs no Python and reads no array.
_PLAIN = ATOMS - {type} | {list, tuple, dict, set}
_SEQUENCES = (list, tuple, str, bytes, collections.deque)


def _binary(stem: str) -> Binary:
    function = getattr(operator, f"__{stem}__")

    def hook(a: Any, b: Any) -> Any:
        left, right = type(a), type(b)
        if left not in OPERANDS or right not in OPERANDS:
            if left in _PLAIN and right in _PLAIN and stem != "mod":
                return function(a, b)
            return _between_objects(function, stem, f"r{stem}", a, b)
        if left is Standin or right is Standin:
            return settled(apply(function, (a, b), {}))
        if written and (left is np.ndarray or right is np.ndarray):
            if are_involved((a, b)) and carries((a, b)):
                return settled(apply(function, (a, b), {}))
            return settled(function(exposed(a), exposed(b)))
        return function(a, b)

    return shortcuts.binary(function, hook)


def _between_objects(function: Binary, stem: str, reflection: str, a: Any, b: Any) -> Any:
    """Follow Python's protocol, with the methods that are written in Python instrumented."""
    if type(a) is str and stem == "mod":
        return interpolated(a % unwrapped(b), b, a)
    if type(a) is bytes and stem == "mod":
        text = a % unwrapped(b)
        interpolated(text.decode("latin-1"), b, a.decode("latin-1"))
        return text
    a, b = (np.ravel(each.base) if type(each) is Flat else each for each in (a, b))
    if any_has_labels((a, b)) and is_numeric(a) and is_numeric(b) and carries((a, b)):
        return settled(apply(function, (as_operand(a, callee), as_operand(b, callee)), {}))
    if any(map(subclasses.is_subclassed, (a, b))) and is_numeric(a) and is_numeric(b):
        return _with_subclass(function, stem, reflection, a, b)
    sides = [(special(a, f"__{stem}__"), a, b), (special(b, f"__{reflection}__"), b, a)]
    if not any(_runs_python(method, own) for method, own, _ in sides):
        if isinstance(a, (np.ndarray, np.generic)) or isinstance(b, (np.ndarray, np.generic)):
            return _with_array(function, a, b)
        if hasattr(type(a), "__array__") or hasattr(type(b), "__array__"):
            a, b = exposed(a), exposed(b)
            require_none_hidden(function, (a, b))
        return function(a, b)
    if type(a) is type(b) and stem not in COMPARISONS:
        del sides[1]
    elif (
        type(a) in _SEQUENCES
        or (type(plain(a)) is float and lookup(sides[1][0]))
        or (issubclass(type(b), type(a)) and sides[1][0] is not special(a, f"__{reflection}__"))
    ):
        sides.reverse()
    for method, own, other in sides:
        if method is None:
            continue
        if _runs_python(method, own):
            result = callee(method)(own, other)
        elif type(own) in OPERANDS and library_of(type(other)) is None:
            result = _with_users_object(function, (stem, reflection), own, other, (a, b))
        else:
            own = exposed(own)
            result = getattr(own, f"__{stem if other is b else reflection}__")(other)
        if result is not NotImplemented:
            return result
    if stem in ("eq", "ne"):
        return (a is b) == (stem == "eq")
    names = (type(plain(each)).__name__ for each in (a, b))
    raise TypeError("unsupported operand type(s) for {}: {!r} and {!r}".format(stem, *names))


def _with_users_object(
    function: Binary, names: tuple[str, str], own: Any, other: Any, operands: tuple[Any, Any]
) -> Any:
    """Run the operator of a number or an array, which may give way to the other operand's."""
    data, cls = plain(own), type(other)
    if not isinstance(data, np.ndarray | np.generic):
        return function(*operands) if isinstance(other, int | float | complex) else NotImplemented
    if hasattr(cls, "__array_ufunc__"):
        gives_way = cls.__array_ufunc__ is None
    else:
        gives_way = getattr(other, "__array_priority__", -np.inf) > data.__array_priority__
    if gives_way and own is operands[0]:
        return NotImplemented
    if hasattr(cls, "__array_ufunc__") or is_numeric(other) or np.ndim(unwrapped(other)):
        return _with_array(function, *operands)
    # NumPy's loop over objects gives it each element as one of Python's numbers.
    results = np.empty(data.shape, object)
    for index in np.ndindex(data.shape):
        number = exposed(own)[index].item() if index else exposed(own).item()
        pair = (number, other) if own is operands[0] else (other, number)
        results[index] = _between_objects(function, *names, *pair)
    return (results.astype(bool) if names[0] in COMPARISONS else results)[()]


def _with_subclass(function: Binary, stem: str, reflection: str, a: Any, b: Any) -> Any:
    """NumPy's own operators give way to those of a subclass."""
    if not carries((a, b)):
        return function(a, b)
    sides = [(a, f"__{stem}__", b), (b, f"__{reflection}__", a)]
    if subclasses.is_subclassed(b) and type(a) is not type(b):
        ranks = [getattr(plain(each), "__array_priority__", -1) for each in (a, b)]
        sides = sides[::-1] if isinstance(b, type(plain(a))) or ranks[0] < ranks[1] else sides
    for own, name, other in sides:
        if subclasses.is_subclassed(own) and type(special(own, name)) is FunctionType:
            if (result := bound(own, name)(other)) is not NotImplemented:
                return result
        elif isinstance(own, np.ndarray):
            break
    ufunc = getattr(lookup(function), "function", None)
    if (result := overridden(ufunc, (a, b), {}, callee)) is not NotImplemented:
        return result
    return subclasses.call(function, OPERATOR_HOOKS[stem], (a, b), {})


def _runs_python(method: Any, own: Any) -> bool:
    """Tell whether a special method is Python that should run, rather than the tensor's own."""
    if type(method) is not FunctionType or isinstance(own, Value):
        return False
    return library_of(type(own)) is None or not is_numeric(own) or lookup(method) is not None


def _with_array(function: Binary, a: Any, b: Any) -> Any:
    if not carries((a, b)):
        return function(a, b)
    ufunc = getattr(lookup(function), "function", None)
    if (result := overridden(ufunc, (a, b), {}, callee)) is not NotImplemented:
        return result
    if all(
        is_numeric(each) or isinstance(each, (collections.deque, memoryview)) for each in (a, b)
    ):
        a, b = as_operand(a, callee), as_operand(b, callee)
        return settled(apply(function, (a, b), {}))
    a, b = exposed(a), exposed(b)
    require_none_hidden(function, (a, b))
    return function(a, b)


def _in_place(stem: str, binary: Binary) -> Binary:
    function, in_place = getattr(operator, f"__{stem}__"), getattr(operator, f"__i{stem}__")

    def hook(a: Any, b: Any) -> Any:
        cls = type(a)
        if (cls is Standin and type(a._primal) in ATOMS) or cls in ATOMS:
            return binary(a, b)
        if subclasses.is_subclassed(a):
            return bound(a, f"__i{stem}__")(b)
        b = np.ravel(b.base) if type(b) is Flat else b
        b = subclasses.as_base(b) if isinstance(a, np.ndarray) else b
        if (cls is Standin or is_float_array(a)) and is_numeric(b):
            if cls is not Standin and not is_shadowed(a) and not carries([b]):
                return in_place(a, b)
            result = update(function, standin(a), as_operand(b, callee))
            return result if has_labels(result) else a
        if isinstance(a, Value):
            return in_place(a, exposed(b))
        if special(a, f"__i{stem}__") is None:
            return binary(a, b)
        if method := in_python(a, f"__i{stem}__"):
            result = method(b)
            return binary(a, b) if result is NotImplemented else result
        note(a)
        if are_involved([a]) and carries((a, b)):
            return update(function, a, as_operand(b, callee))
        if isinstance(a, np.ndarray):
            return in_place(exposed(a), exposed(b))
        if isinstance(a, list) and isinstance(b, np.ndarray):
            return binary(a, b)  # An array's reflected method comes before a list's own.
        return in_place(a, iterable(b) if isinstance(a, _SEQUENCES) else b)

    return shortcuts.binary(function, hook, takes_arrays=False)


def _unary(stem: str) -> Callable[[Any], Any]:
    function = getattr(operator, stem)

    def hook(a: Any) -> Any:
        if type(a) in NUMBERS or isinstance(a, Value):
            return function(a)
        if subclasses.is_subclassed(a):
            return bound(a, f"__{stem}__")()
        method = in_python(a, f"__{stem}__")
        return method() if method else settled(function(exposed(a)))

    return shortcuts.unary(function, hook)


def _comparison(stem: str, reflection: str) -> Binary:
    function = getattr(operator, stem)
    rule: Any = lookup(function)
    orders = stem not in ("eq", "ne")

    def hook(a: Any, b: Any) -> Any:
        if type(a) in OPERANDS and type(b) in OPERANDS:
            if listeners:
                announce(function, a, b)
            x, y = a._primal if type(a) is Standin else a, b._primal if type(b) is Standin else b
            result = function(x, y)
            if orders and type(x) in FLOATS and (type(y) in FLOATS or (type(y) is int and y == 0)):
                is_active = (x is not a and a._node) or (y is not b and b._node)
                if not is_active or (recorders((is_active,)) and notice_ordering(rule, x, y)):
                    return result
            if x is not a or y is not b or (written and type(result) is np.ndarray):
                notice(rule, result, (a, b))
            return result
        if type(a) in _PLAIN and type(b) in _PLAIN:
            return function(a, b)
        if library_of(type(a)) is None or library_of(type(b)) is None:
            return _between_objects(function, stem, reflection, a, b)
        return function(a, b)

    return hook


def is_same(a: Any, b: Any) -> bool:
    """`a is b`, for the values that stand-ins stand for."""
    if a is b:
        return True
    is_same = (a._primal if type(a) is Standin else a) is (b._primal if type(b) is Standin else b)
    if is_same:
        notice(lookup(operator.is_), True, (a, b))  # type: ignore[arg-type]
    return is_same


#: Every operator's hook, by the stem of its special method's name.
OPERATOR_HOOKS: dict[str, Any] = {stem: _binary(stem) for stem in ARITHMETIC + BITWISE}
OPERATOR_HOOKS |= {f"i{stem}": _in_place(stem, hook) for stem, hook in OPERATOR_HOOKS.items()}
OPERATOR_HOOKS |= {stem: _unary(stem) for stem in ("neg", "pos", "invert", "abs")}
for _stem, _reflection in zip(COMPARISONS, ("gt", "ge", "lt", "le", "eq", "ne"), strict=True):
    OPERATOR_HOOKS[_stem] = _comparison(_stem, _reflection)


class _Current:
    """The present value of an augmented assignment's target, whose operators are the hooks."""

    __slots__ = ("before", "value")

    def __init__(self, value: Any) -> None:
        self.before = self.value = value


def _updater(hook: Binary) -> Callable[[_Current, Any], _Current]:
    def method(self: _Current, operand: Any) -> _Current:
        self.value = hook(self.value, operand)
        return self

    return method


for _stem in ARITHMETIC + BITWISE:
    setattr(_Current, f"__i{_stem}__", _updater(OPERATOR_HOOKS[f"i{_stem}"]))


class Updating(Storing):
    """Stands for the container or object in `container[i] += x` and `object.name += x`."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> _Current:
        return _Current(getitem(target_of(self), index))

    def __setitem__(self, index: Any, current: _Current) -> None:
        target, value = target_of(self), current.value
        # A view that was updated in place has nothing left to store.
        is_view = value is current.before and isinstance(value, np.ndarray) and is_basic(index)
        if not (is_view and (type(target) is Standin or is_float_array(target))):
            setitem(target, index, value)

    def __getattribute__(self, name: str) -> _Current:
        return _Current(attribute(target_of(self), name))

    def __setattr__(self, name: str, current: _Current) -> None:
        set_attribute(target_of(self), name, current.value)
