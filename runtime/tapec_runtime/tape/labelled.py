"""A Series or a DataFrame that depends on recorded values.

It holds the real object, and every value, label and exception comes from running pandas on that.
The derivative comes from a formula on arrays, whose numbers must then be pandas's too. A method or
an argument that no formula declares is refused.

To code that does not know this class it is an array, as the real object is to `np.asarray`.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests, packages
from tapec_runtime.dispatch import ARITHMETIC, COMPARISONS
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Composite, Nondifferentiable, Rule, name_of
from tapec_runtime.tape import pandas_formulas as formulas
from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.digits import formatted
from tapec_runtime.tape.graph import Value, escaped, plain, wrap
from tapec_runtime.tape.labels import has_labels, numbers_of, refusal, unwrapped
from tapec_runtime.tape.operations import apply
from tapec_runtime.tape.pandas_formulas import array_of
from tapec_runtime.tape.tensor import Standin, Tensor

Function = Callable[..., Any]

# NumPy hands these to the method of the same name, where it does not know its argument's class.
_DELEGATED = frozenset(
    {
        *(np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.amax, np.amin),
        *(np.cumsum, np.cumprod, np.clip, np.take, np.repeat, np.squeeze, np.transpose),
    }
)
_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
unlabelled_apply = functools.partial(apply, heeds_labels=False)


class Labelled(Tensor):
    """`_pandas` is the real object, and `_primal` its numbers. A write replaces both."""

    __slots__ = ("_kind", "_lent", "_pandas", "_tags")
    __array_priority__ = 200
    __hash__ = None  # type: ignore[assignment]
    _pandas: Any
    #: The arrays and, before copy on write, the objects that may share the real one's memory.
    _lent: list[weakref.ref[Any]]

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return type(self._pandas)

    @classmethod
    def _constant(cls, result: Any) -> Any:
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(type(self._pandas), name):
            getattr(self._pandas, name)  # Raises unless it is a label.
            return self[name]
        if name in formulas.CONSTANTS and not callable(found := getattr(self._pandas, name)):
            return found
        if is_declared(name):
            return functools.partial(call_method, name, self)
        if not is_active(self):
            return getattr(self._pandas, name)
        raise _no_rule(f"{type(self._pandas).__name__}.{name} has no rule.")

    _attribute = __getattr__  # type: ignore[assignment]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif not hasattr(type(self._pandas), name) and name in self._pandas:
            self[name] = value
        else:
            _require_constant(name, value)
            twin = self._pandas.copy()
            setattr(twin, name, unwrapped(value))
            self._pandas, self._tags = twin, None

    @property
    def dtype(self) -> Any:
        return self._pandas.dtype

    # Elements.

    loc, iloc, at, iat = (
        property(lambda self, name=name: _Indexer(self, operator.attrgetter(name)))  # type: ignore[misc]
        for name in ("loc", "iloc", "at", "iat")
    )
    T = property(lambda self: self.transpose())
    values = property(lambda self: self.to_numpy())

    def __getitem__(self, key: Any) -> Any:
        return _Indexer(self, lambda data: data)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        _Indexer(self, lambda data: data)[key] = value

    def __contains__(self, label: Any) -> bool:
        return unwrapped(label) in self._pandas

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 2:
            return iter(self._pandas)
        array = array_of(self)
        return (each.item() if type(each) is Standin else each for each in array)

    def items(self) -> Iterator[tuple[Any, Any]]:
        if self.ndim == 1:
            return zip(self.index, self, strict=True)
        return ((label, self.iloc[:, at]) for at, label in enumerate(self.columns))

    def item(self) -> Any:  # type: ignore[override]
        self._pandas.item()
        return array_of(self).item()

    def tolist(self) -> Any:
        self._pandas.tolist()
        return array_of(self).tolist()

    to_list = tolist

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        if options:
            raise _no_rule(f"The rule of to_numpy does not cover {', '.join(options)}=.")
        data = self._pandas.to_numpy(dtype, copy)
        array = array_of(self).astype(data.dtype)
        if isinstance(array, Value) and np.may_share_memory(data, self._pandas.to_numpy()):
            array._primal.flags.writeable = False
            self._lent.append(weakref.ref(array._primal))
        return array

    def pipe(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    def _as(self, kind: type[Value]) -> Labelled:
        """Return the same value, whose elements and totals are of class `kind`."""
        return self if kind is self._kind else _labelled(self._pandas, kind, self._node)  # type: ignore[no-any-return]

    def _become(self, result: Any) -> None:
        """Take the value of `result`, as the real object would in a write."""
        if not isinstance(result, Value):
            result = _labelled(result, self._kind, None)
        self._pandas, self._primal, self._node = result._pandas, result._primal, result._node
        self._tags = None

    def _require_unshared(self) -> None:
        if any(each() is not None for each in self._lent):
            raise refusal("writes to memory that a view may share")

    # Conversions.

    def _decide(self, function: Any, *args: Any) -> Any:
        return function(self._pandas, *map(unwrapped, args))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._pandas, digits or 0)

    def __repr__(self) -> str:
        return formatted(repr(self._pandas), self)

    def __format__(self, spec: str) -> str:
        return formatted(format(self._pandas, spec), self)

    def __reduce__(self) -> tuple[Any, ...]:
        self._exposed("pickling")
        return operator.getitem, ([self._pandas], 0)

    def __copy__(self) -> Any:
        return self.copy()


def _comparison(function: Function) -> Callable[[Labelled, Any], Any]:
    return lambda self, other: apply(function, (self, other), {})


def _in_place(stem: str) -> Callable[[Labelled, Any], Labelled]:
    def method(self: Labelled, other: Any) -> Labelled:
        if not _copies_on_write():
            self._require_unshared()
        result = apply(getattr(operator, stem), (self, other), {})
        is_alike = all(a.equals(b) for a, b in zip(result.axes, self.axes, strict=True))
        result = result if is_alike else result.reindex_like(self._pandas)
        self._become(result.rename(self.name) if self.ndim == 1 else result)
        return self

    return method


for _stem in COMPARISONS:
    setattr(Labelled, f"__{_stem}__", _comparison(getattr(operator, _stem)))
for _stem in set(ARITHMETIC) - {"matmul"}:
    setattr(Labelled, f"__i{_stem}__", _in_place(_stem))


class _Indexer:
    """Subscripts of a labelled value, or of what `through` gives, such as its `loc`."""

    def __init__(self, owner: Labelled, through: Function) -> None:
        self._owner, self._through = owner, through

    def _key(self, key: Any) -> Any:
        if type(key) is tuple:
            return tuple(map(self._key, key))
        return unwrapped(key(self._owner) if callable(key) else key)

    def __getitem__(self, key: Any) -> Any:
        owner, key = self._owner, self._key(key)
        result = self._through(owner._pandas)[key]
        if owner._tags is None:
            owner._tags = formulas.tags_like(owner._pandas)
        tags = self._through(owner._tags)[key]
        return _viewing(owner, relabelled(result, formulas.gathered(result, tags, array_of(owner))))

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, key = self._owner, self._key(key)
        owner._require_unshared()

        def stored(data: Any, value: Any) -> Any:
            twin = data.copy()
            self._through(twin)[key] = value
            return twin

        result = stored(owner._pandas, unwrapped(value))
        owner._become(relabelled(result, formulas.moved(result, stored, owner, value)))


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    is_older = int(pandas.__version__.partition(".")[0]) < 3
    return not is_older or getattr(pandas.options.mode, "copy_on_write", False) is True


def _viewing(owner: Any, result: Any) -> Any:
    """Before copy on write, note that a write to either of two objects may show in the other."""
    may_be_view = type(owner) is type(result) is Labelled and not _copies_on_write()
    if may_be_view and np.may_share_memory(owner._pandas.to_numpy(), result._pandas.to_numpy()):
        result._lent = owner._lent
        owner._lent += [weakref.ref(owner), weakref.ref(result)]
    return result


def _labelled(data: Any, kind: type[Value], node: Any) -> Any:
    value = wrap(Labelled, numbers_of(data).copy(), node)
    value._primal.flags.writeable = False
    value._pandas, value._kind, value._lent, value._tags = data, kind, [], None
    return value


def relabelled(result: Any, array: Any, terms: Any = 1.0) -> Any:
    """Return pandas's result, with the derivative of an array that must have the same numbers.

    They may differ by rounding, in proportion to the `terms` that were summed.
    """
    expected = numbers_of(result)
    if expected.dtype.kind not in "fc":
        return result
    data, node = read(array)
    if not _agree(expected, np.asarray(data), terms):
        raise refusal("computes something that tapec has no formula for")
    kind = array._kind if isinstance(array, Value) else Standin
    if node is None and kind._mutable:
        return result
    if has_labels(result):
        return _labelled(result, kind, node)
    is_number = isinstance(result, (float, complex, np.generic, np.ndarray))
    return wrap(kind, result, node) if is_number else result


def _agree(expected: np.ndarray, found: np.ndarray, terms: Any = 1.0) -> bool:
    if expected.shape != found.shape:
        return False
    differs = (expected != found) & ~np.isnan(expected)
    if not differs.any():
        return True
    tolerance = max(np.finfo(each.dtype).eps for each in (expected, found + 0.0)) ** 0.5
    scale = np.max(np.abs(terms), initial=0.0, where=np.isfinite(terms))
    return np.allclose(expected[differs], found[differs], tolerance, tolerance * scale)


def _no_rule(cause: str) -> Exception:
    advice = "Convert the object with .to_numpy(), and go on with NumPy."
    return escaped(NoRuleError(cause, advice))


def _require_constant(name: str, argument: Any) -> None:
    if any(map(is_active, nests.leaves(argument))):
        raise _no_rule(f"pandas has no derivative with respect to `{name}`.")


# Methods.


def is_declared(name: str) -> bool:
    """Tell whether the method of this name may be given active values."""
    return name in formulas.FORMULAS or name in formulas.MOVES or name in formulas.CONSTANTS


@functools.cache
def _signature(method: Function) -> inspect.Signature:
    """A deprecation's wrapper shows the signature that is to come, and accepts the present one."""
    return inspect.signature(inspect.unwrap(method))


def call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return `receiver.name(*args, **kwargs)`, for a Series or a DataFrame, recorded or not."""
    data = unwrapped(receiver)
    method = getattr(type(data), name)
    if name in formulas.CONSTANTS:
        return method(data, *unwrapped(args), **unwrapped(kwargs))
    if kwargs.pop("inplace", False):
        if type(receiver) is not Labelled:
            raise refusal("stores an active value in an object that is not recorded")
        receiver._require_unshared()
        return receiver._become(call_method(name, receiver, *args, **kwargs))
    given = _signature(method).bind(receiver, *args, **kwargs).arguments
    for parameter in {"cond", "other"}.intersection(given) if name in ("mask", "where") else ():
        if callable(given[parameter]):
            given[parameter] = given[parameter](receiver)

    def run(receiver: Any, *supplied: Any) -> Any:
        """Make the call as it was spelled, since pandas warns of some spellings."""
        arguments = unwrapped(given) | dict(zip(suppliers, supplied, strict=False))
        positional = [arguments[each] for each in list(given)[1 : len(args) + 1]]
        named = {each: arguments.get(each, unwrapped(value)) for each, value in kwargs.items()}
        return method(receiver, *positional, **named)

    suppliers = [each for each in given if each == formulas.MOVES.get(name)]
    result = run(data)
    if name in formulas.MOVES:
        for parameter in given.keys() - {"self", *suppliers}:
            _require_constant(parameter, given[parameter])
        for each in suppliers:
            if type(given[each]) is dict:
                _require_constant(each, given[each])
        sources = [receiver, *(given[each] for each in suppliers)]
        array = formulas.moved(result, run, *sources, sees_missing=name in formulas.SEES_MISSING)
        return _viewing(receiver, relabelled(result, array))
    if numbers_of(result).dtype.kind not in "fc":
        return result
    formula, accepted = formulas.FORMULAS[name]
    options = {}
    for parameter, argument in {**given, **given.get("kwargs", {})}.items():
        if parameter in accepted:
            options[parameter] = argument
        elif parameter not in ("self", "kwargs") and argument is not None:
            raise _no_rule(f"The rule of {name_of(method)} does not cover `{parameter}`.")
    with np.errstate(all="ignore"):  # pandas has given whatever warning is due.
        return relabelled(result, formula(result, receiver, **options), numbers_of(data))


# Functions.


def call_function(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule | None
) -> Any:
    """`apply`, where an argument is a Series or a DataFrame."""
    if isinstance(rule, Nondifferentiable):
        return function(*unwrapped(tuple(args)), **unwrapped(kwargs))
    owner = getattr(function, "__self__", None)
    if rule is None:
        return unlabelled_apply(function, args, kwargs, rule)
    if has_labels(args[0] if args else None):
        if function in _DELEGATED:
            receiver = args[0] if isinstance(args[0], Value) else _Constant(args[0])
            return function.__wrapped__(receiver, *args[1:], **kwargs)  # type: ignore[attr-defined]
        if type(owner) is np.ufunc and owner in _REDUCTIONS and function.__name__ == "reduce":
            options = {"axis": args[1] if len(args) > 1 else 0, **kwargs}
            return call_method(_REDUCTIONS[owner], args[0], skipna=False, **options)
        if function in (np.asarray, np.asanyarray) and len(args) == 1 and not kwargs:
            return args[0].to_numpy() if type(args[0]) is Labelled else array_of(args[0])
    arguments = (*args, *kwargs.values())
    if isinstance(rule, Composite) and not packages.is_numerical(function):
        return unlabelled_apply(function, args, kwargs, rule)
    if getattr(rule, "writes", None) or any(callable(a) and type(a) is not type for a in arguments):
        return unlabelled_apply(function, *_without_labels(args, kwargs, rule), rule)
    result = function(*unwrapped(tuple(args)), **unwrapped(kwargs))
    if not packages.is_numerical(function):  # The user's own rule is for the user's own function.
        given = _without_labels(args, kwargs, rule, only_recorded=True)
        numbers = numbers_of(result) if has_labels(result) else result
        array = unlabelled_apply(lambda *args, **kwargs: numbers, *given, rule)
        return relabelled(result, array) if has_labels(result) else array
    with np.errstate(all="ignore"):
        return _by_formula(function, args, kwargs, rule, result)


def _by_formula(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule, result: Any
) -> Any:
    if function is operator.matmul or function is np.matmul:
        return relabelled(result, formulas.product(result, *args))
    first = result[0] if type(result) is tuple else result
    is_elementwise = type(function) is np.ufunc or function.__module__ in ("_operator", "builtins")
    if has_labels(first) and is_elementwise:
        array = formulas.arithmetic(function, first, *args)
    else:
        array = unlabelled_apply(function, *_without_labels(args, kwargs, rule), rule)
    if type(result) is tuple and has_labels(first):
        return tuple(map(relabelled, result, array))
    if has_labels(result):
        return relabelled(result, array)
    if isinstance(array, Value) and not _agree(numbers_of(result), np.asarray(plain(array))):
        raise refusal(f"gives {name_of(function)} a meaning of its own")
    return array


def _without_labels(
    args: Sequence[Any], kwargs: dict[str, Any], rule: Rule, only_recorded: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    def bare(argument: Any) -> Any:
        if not has_labels(argument) or (only_recorded and not isinstance(argument, Value)):
            return argument
        return array_of(argument) if isinstance(argument, Value) else np.asarray(argument)

    return [*map(bare, args)], {name: bare(argument) for name, argument in kwargs.items()}


class _Constant:
    """A plain Series or DataFrame whose method is about to be given active arguments."""

    def __init__(self, data: Any) -> None:
        self._primal = data

    def __getattr__(self, name: str) -> Any:
        return functools.partial(call_method, name, self._primal)
