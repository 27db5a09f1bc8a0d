"""A Series or a DataFrame that depends on recorded values.

It holds the real object, and every value, label and exception comes from running pandas on that.
The derivative comes from a formula on arrays, whose numbers must then be pandas's too. A method or
an argument that no formula declares is refused.

To code that does not know this class it is an array, as the real object is to `np.asarray`.
"""

from __future__ import annotations

import functools
import operator
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.dispatch import ARITHMETIC, COMPARISONS
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import has_trait, lookup
from tapec_runtime.tape import pandas_formulas as formulas
from tapec_runtime.tape.access import exposed, is_active, read
from tapec_runtime.tape.decisions import announce, listeners, unseen
from tapec_runtime.tape.digits import formatted
from tapec_runtime.tape.graph import Value, escaped, plain, wrap
from tapec_runtime.tape.labels import (
    has_labels,
    loose_numbers_of,
    numbers_of,
    refusal,
    unwrapped,
)
from tapec_runtime.tape.memory import hold
from tapec_runtime.tape.operations import apply
from tapec_runtime.tape.pandas_formulas import array_of
from tapec_runtime.tape.pandas_tags import Pool, elements_of
from tapec_runtime.tape.tensor import Standin, Tensor
from tapec_runtime.traits import Trait

Function = Callable[..., Any]

_OF_MISSING = ("count", "hasnans", "isna", "isnull", "notna", "notnull")
_LAYOUT = ("axes", "columns", "dtype", "dtypes", "empty", "index", "keys", "name", "nbytes")


class Labelled(Tensor):
    """`_pandas` is the real object, and `_primal` its numbers. A write replaces both."""

    __slots__ = ("_is_view", "_kind", "_lent", "_live", "_pandas", "_tags")
    __array_priority__ = 200
    __hash__ = None  # type: ignore[assignment]
    _pandas: Any
    #: The arrays and, before copy on write, the objects that may share the real one's memory.
    _lent: list[weakref.ref[Any]]
    #: Which of its columns may hold recorded values, if not all do.
    _live: np.ndarray | None
    #: The real object is the user's own, which has to get each write.
    _is_view: bool
    #: A pool of its elements, and its twin with their tags, once a subscript has needed them.
    _tags: tuple[Pool, Any] | None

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
            announce_decision(name, self)
            return found
        from tapec_runtime.tape import pandas_methods

        if pandas_methods.is_declared(name):
            return functools.partial(pandas_methods.call_method, name, self)
        if not is_active(self):
            return getattr(self._pandas, name)
        raise no_rule(f"{type(self._pandas).__name__}.{name} has no rule.")

    _attribute = __getattr__  # type: ignore[assignment]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif not hasattr(type(self._pandas), name) and name in self._pandas:
            self[name] = value
        else:
            require_constant(name, value)
            twin = self._pandas if self._is_view else self._pandas.copy()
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
        if self._live is not None:
            return (self.iloc[position] for position in range(len(self)))
        return (each.item() if type(each) is Standin else each for each in array_of(self))

    def iterrows(self) -> Iterator[tuple[Any, Any]]:
        return ((label, self.iloc[position]) for position, label in enumerate(self.index))

    def to_dict(self) -> dict[Any, Any]:
        return {key: part.to_dict() if self.ndim == 2 else part for key, part in self.items()}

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
            raise no_rule(f"The rule of to_numpy does not cover {', '.join(options)}=.")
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
        return self if kind is self._kind else _labelled(self._pandas, kind, self._node, self._live)  # type: ignore[no-any-return]

    def _become(self, result: Any, write: Function | None = None) -> None:
        """Take the value of `result`, as the real object does in `write`."""
        if not isinstance(result, Value):
            result = _labelled(result, self._kind, None)
        self._primal, self._node, self._live = result._primal, result._node, result._live
        self._tags = None
        if not self._is_view:
            self._pandas = result._pandas
            return
        if write is None:
            self._pandas._update_inplace(result._pandas.copy())
        else:
            write(self._pandas)
        hold_in(self._pandas, result)

    def _require_unshared(self) -> None:
        if any(each() is not None for each in self._lent):
            raise refusal("writes to memory that a view may share")

    # Conversions.

    def _decide(self, function: Any, *args: Any) -> Any:
        announce_decision(function, self, *args)
        return function(self._pandas, *map(unwrapped, args))

    def __round__(self, digits: int | None = None) -> Any:
        return self._decide(round, digits or 0)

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
            owner._tags = (pool := Pool()), pool.tagged(owner)
        pool, tags = owner._tags
        return viewing(owner, gathered(pool, result, self._through(tags)[key]))

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, key = self._owner, self._key(key)
        owner._require_unshared()

        def store(data: Any, value: Any) -> Any:
            self._through(data)[key] = value
            return data

        result = moved(lambda data, value: store(data.copy(), value), (owner, value), {})
        owner._become(result, lambda data: store(data, unwrapped(value)))


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    is_older = int(pandas.__version__.partition(".")[0]) < 3
    return not is_older or getattr(pandas.options.mode, "copy_on_write", False) is True


def viewing(owner: Any, result: Any) -> Any:
    """Before copy on write, note that a write to either of two objects may show in the other."""
    may_be_view = type(owner) is type(result) is Labelled and not _copies_on_write()
    if may_be_view and np.may_share_memory(owner._pandas.to_numpy(), result._pandas.to_numpy()):
        result._lent = owner._lent
        owner._lent += [weakref.ref(owner), weakref.ref(result)]
    return result


def _labelled(data: Any, kind: type[Value], node: Any, live: np.ndarray | None = None) -> Any:
    value = wrap(Labelled, loose_numbers_of(data).copy(), node)
    value._primal.flags.writeable = False
    value._pandas, value._kind, value._lent, value._tags = data, kind, [], None
    value._live, value._is_view = live, False
    return value


def view_of(table: Any) -> Labelled:
    """Return a plain Series or DataFrame as a recorded one, through which it can also be written.

    The active values that are stored in a plain one are in the shadow memory of its columns.
    """
    columns = _columns(table)
    live = np.array([is_active(each) for each in columns], bool)
    node = None
    if live.any():
        numbers = loose_numbers_of(table).reshape(len(table), -1).T
        parts = [exposed(x) if on else y for x, y, on in zip(columns, numbers, live, strict=True)]
        node = read(parts[0] if table.ndim == 1 else apply(np.stack, (parts, 1), {}))[1]
    view = _labelled(table, Standin, node, None if table.ndim == 1 else live)
    view._is_view = True
    return view  # type: ignore[no-any-return]


def _columns(table: Any) -> list[Any]:
    """Return each column's own memory, or None for one that is not of NumPy's floats."""
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    return [
        x.to_numpy() if isinstance(x.dtype, np.dtype) and x.dtype.kind in "fc" else None
        for x in columns
    ]


def hold_in(table: Any, value: Labelled) -> None:
    """Have a plain table hold the recorded values of one with the same numbers."""
    elements = elements_of(value)
    for position, column in enumerate(_columns(table)):
        part = elements if table.ndim == 1 else elements[:, position]
        is_live = value._live is None or table.ndim == 1 or value._live[position]
        if column is not None:
            hold(column, read(part)[1] if is_live else None)
        elif is_live and is_active(part):
            raise refusal("keeps active values in a column that is not of NumPy's floats")


def relabelled(result: Any, array: Any, terms: Any = 1.0, live: np.ndarray | None = None) -> Any:
    """Return pandas's result, with the derivative of an array that must have the same numbers.

    They may differ by rounding, in proportion to the `terms` that were summed. With `live`, only
    those columns have a derivative, and the others need not be numbers.
    """
    expected = numbers_of(result) if live is None else loose_numbers_of(result)
    if expected.dtype.kind not in "fc":
        return result
    data, node = read(array)
    if not agree(expected, np.asarray(data), terms):
        raise refusal("computes something that tapec has no formula for")
    kind = array._kind if isinstance(array, Value) else Standin
    if node is None and kind._mutable:
        return result
    if has_labels(result):
        return _labelled(result, kind, node, live)
    is_number = isinstance(result, (float, complex, np.generic, np.ndarray))
    return wrap(kind, result, node) if is_number else result


def gathered(pool: Pool, result: Any, tags: Any, elements: Any = None) -> Any:
    """Return pandas's result, with the derivatives of the elements that its twin has tags for."""
    array, live = pool.gathered(result, tags, elements)
    terms = 1.0 if elements is None else plain(pool.elements)
    return result if array is None else relabelled(result, array, terms, live)


def moved(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], sees_missing: bool = False
) -> Any:
    """Call a function of pandas that only copies the elements of its arguments."""
    result, pool = function(*unwrapped(list(args)), **unwrapped(kwargs)), Pool(sees_missing)
    with warnings.catch_warnings(action="ignore"):
        tags = function(*pool.tagged(list(args)), **pool.tagged(kwargs))
    return gathered(pool, result, tags)


def agree(expected: np.ndarray, found: np.ndarray, terms: Any = 1.0) -> bool:
    if expected.shape != found.shape:
        return False
    differs = (expected != found) & ~np.isnan(expected)
    if not differs.any():
        return True
    tolerance = max(np.finfo(each.dtype).eps for each in (expected, found + 0.0)) ** 0.5
    scale = np.max(np.abs(terms), initial=0.0, where=np.isfinite(terms))
    return np.allclose(expected[differs], found[differs], tolerance, tolerance * scale)


def no_rule(cause: str) -> Exception:
    advice = "Convert the object with .to_numpy(), and go on with NumPy."
    return escaped(NoRuleError(cause, advice))


def require_constant(name: str, argument: Any) -> None:
    if any(map(is_active, nests.leaves(argument))):
        raise no_rule(f"pandas has no derivative with respect to `{name}`.")


def announce_decision(decision: Any, *operands: Any) -> None:
    """Tell a listener, in NumPy's terms, what pandas is about to decide on active values."""
    if not listeners or decision in _LAYOUT or has_trait(decision, Trait.QUERY | Trait.LIKE):
        return
    if not any(map(is_active, operands)):
        return
    arrays = [elements_of(exposed(each)) for each in operands]
    is_elementwise = type(getattr(lookup(decision), "function", None)) is np.ufunc
    if decision in _OF_MISSING:
        announce(np.isnan, arrays[0])
    elif is_elementwise and [each.ndim for each in operands if has_labels(each)] == [1]:
        announce(decision, *arrays)
    else:
        unseen("A result of pandas")
