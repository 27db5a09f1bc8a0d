"""A Series or a DataFrame that depends on recorded values.

It holds the real object, and every value, label and exception comes from running pandas on that.
The derivative comes from a formula on arrays, whose numbers must then be pandas's too. A method or
an argument that no formula declares is refused.

To code that does not know this class it is an array, as the real object is to `np.asarray`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests, packages
from tapec_runtime.dispatch import ARITHMETIC, COMPARISONS
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Composite, Nondifferentiable, Rule, has_trait, lookup, name_of
from tapec_runtime.tape import pandas_formulas as formulas
from tapec_runtime.tape.access import exposed, is_active, peeked, read
from tapec_runtime.tape.decisions import announce, listeners, unseen
from tapec_runtime.tape.digits import formatted
from tapec_runtime.tape.graph import Value, escaped, plain, wrap
from tapec_runtime.tape.labels import (
    arrays_in,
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

# NumPy hands these to the method of the same name, where it does not know its argument's class.
_DELEGATED = frozenset(
    {
        *(np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.amax, np.amin),
        *(np.cumsum, np.cumprod, np.clip, np.take, np.repeat, np.squeeze, np.transpose),
    }
)
_SPLITTING = {
    "groupby": "Grouped",
    "resample": "Grouped",
    "rolling": "Windows",
    "expanding": "Windows",
}
_CALLING_BACK = ("apply", "map")
_OF_MISSING = ("count", "hasnans", "isna", "isnull", "notna", "notnull")
_LAYOUT = ("axes", "columns", "dtype", "dtypes", "empty", "index", "keys", "name", "nbytes")
_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
unlabelled_apply = functools.partial(apply, heeds_labels=False)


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
            _announce(name, self)
            return found
        if is_declared(name):
            return functools.partial(call_method, name, self)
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
        _hold_in(self._pandas, result)

    def _require_unshared(self) -> None:
        if any(each() is not None for each in self._lent):
            raise refusal("writes to memory that a view may share")

    # Conversions.

    def _decide(self, function: Any, *args: Any) -> Any:
        _announce(function, self, *args)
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
        return _viewing(owner, gathered(pool, result, self._through(tags)[key]))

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


def _viewing(owner: Any, result: Any) -> Any:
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


def _hold_in(table: Any, value: Labelled) -> None:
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
    if not _agree(expected, np.asarray(data), terms):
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


def calling_back(table: Any, run: Function, function: Any) -> Any:
    """Return `run(table, function)`, where pandas only splits the table and joins the results."""
    if not callable(function):
        raise no_rule(
            f"pandas has no derivative here for a {type(function).__name__} of functions."
        )
    given, made, results = Pool(), Pool(), []
    twin = given.tagged(table)

    def on_tags(tags: Any, /, *args: Any, **kwargs: Any) -> Any:
        results.append(function(_untagged(given, tags), *args, **kwargs))
        return unwrapped(results[-1])

    result, again = run(twin, on_tags), iter(results)
    with warnings.catch_warnings(action="ignore"):
        return gathered(made, result, run(twin, lambda *_, **__: made.tagged(next(again))))


def _untagged(pool: Pool, tags: Any) -> Any:
    """Return the part of a table that a part of its twin stands for."""
    positions = pool.positions(tags)
    if not (is_tag := positions >= 0).any():
        return tags
    numbers = plain(pool.elements)[positions]
    if not has_labels(tags):
        return gathered(pool, numbers if np.ndim(tags) else numbers.item(), tags)
    part = tags.mask(is_tag, numbers)
    with contextlib.suppress(AttributeError):  # A group's key.
        object.__setattr__(part, "name", tags.name)
    return gathered(pool, part, tags)


def _agree(expected: np.ndarray, found: np.ndarray, terms: Any = 1.0) -> bool:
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


# Methods.


def is_declared(name: str) -> bool:
    """Tell whether the method of this name may be given active values."""
    tables = formulas.FORMULAS, formulas.MOVES, formulas.SORTS, formulas.CONSTANTS
    return name in (*_SPLITTING, *_CALLING_BACK) or any(name in each for each in tables)


def _announce(decision: Any, *operands: Any) -> None:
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


@functools.cache
def _signature(method: Function) -> inspect.Signature:
    """A deprecation's wrapper shows the signature that is to come, and accepts the present one."""
    return inspect.signature(inspect.unwrap(method))


def call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return `receiver.name(*args, **kwargs)`, for a Series or a DataFrame, recorded or not."""
    receiver = exposed(receiver)
    data = unwrapped(receiver)
    method = getattr(type(data), name)
    if name in formulas.CONSTANTS:
        _announce(name, receiver, *args)
        return method(data, *unwrapped(args), **unwrapped(kwargs))
    if kwargs.pop("inplace", False):
        receiver = receiver if type(receiver) is Labelled else view_of(receiver)
        receiver._require_unshared()
        return receiver._become(call_method(name, receiver, *args, **kwargs))
    if name in _SPLITTING:
        from tapec_runtime.tape import pandas_groups

        require_constant(name, (args, kwargs))
        kind = getattr(pandas_groups, _SPLITTING[name])
        return kind(receiver, lambda table: method(table, *unwrapped(args), **unwrapped(kwargs)))
    if name in _CALLING_BACK:
        return _applied(method, receiver, *args, **kwargs)
    if name in formulas.SORTS:
        return _sorted(method, receiver, *args, **kwargs)
    if name == "assign" and any(map(callable, kwargs.values())):
        for key, value in kwargs.items():  # Each function sees the columns before its own.
            receiver = call_method(
                name, receiver, **{key: value(receiver) if callable(value) else value}
            )
        return receiver
    if name in ("mask", "where"):
        args = tuple(each(receiver) if callable(each) else each for each in args)
        kwargs = {key: each(receiver) if callable(each) else each for key, each in kwargs.items()}
    if name in formulas.MOVES:
        result = moved(method, (receiver, *args), kwargs, name in formulas.SEES_MISSING)
        return _viewing(receiver, result)
    given = _signature(method).bind(receiver, *args, **kwargs).arguments
    result = method(data, *unwrapped(args), **unwrapped(kwargs))
    if given.get("numeric_only") and data.ndim == 2:
        receiver = call_method("select_dtypes", receiver, ["number", "bool"])
    if numbers_of(result).dtype.kind not in "fc":
        return result
    formula, accepted = formulas.FORMULAS[name]
    options = {}
    for parameter, argument in {**given, **given.get("kwargs", {})}.items():
        if parameter in accepted:
            options[parameter] = argument
        elif parameter not in ("self", "kwargs") and argument is not None:
            raise no_rule(f"The rule of {name_of(method)} does not cover `{parameter}`.")
    with np.errstate(all="ignore"):  # pandas has given whatever warning is due.
        return relabelled(result, formula(result, receiver, **options), loose_numbers_of(data))


def _applied(method: Function, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`apply` or `map`."""
    if not args:
        raise no_rule(f"The rule of {name_of(method)} takes its function by position.")
    function, *rest = args
    if type(function) is np.ufunc and not (rest or kwargs):
        return function(receiver)
    if has_labels(function) or type(function) is dict:
        require_constant("keys", [receiver])
        return moved(method, (receiver, *args), kwargs)

    def run(table: Any, function: Any) -> Any:
        return method(table, function, *rest, **kwargs)

    return calling_back(receiver, run, function)


def _sorted(method: Function, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    peeked(receiver)
    data, renumbers = unwrapped(receiver), kwargs.pop("ignore_index", False)
    order = method(data.reset_index(drop=True), *args, **kwargs).index
    if kwargs.get("axis", 0) not in (0, "index"):
        raise no_rule(f"The rule of {name_of(method)} does not cover `axis`.")
    return receiver.take(order).reset_index(drop=True) if renumbers else receiver.take(order)


def construct(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `pd.Series`, `pd.DataFrame`, `pd.concat` or `pd.merge` with active values."""
    dtype = kwargs.pop("dtype", None)
    result = moved(function, args, kwargs)
    result = result if dtype is None else result.astype(dtype)
    for source in nests.leaves((args, kwargs)):
        if type(result) is Labelled and _shares_memory(result._pandas, source):
            hold(plain(source), read(source)[1])  # A write to either has to show in the other.
            _hold_in(result._pandas, result)
            return result._pandas
    return result


def _shares_memory(table: Any, source: Any) -> bool:
    is_array = type(plain(source)) is np.ndarray and not has_labels(source)
    return is_array and any(np.may_share_memory(each, plain(source)) for each in arrays_in(table))


# Functions.


def call_function(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule | None
) -> Any:
    """`apply`, where an argument is a Series or a DataFrame."""
    args, kwargs = exposed(tuple(args)), exposed(kwargs)
    if isinstance(rule, Nondifferentiable):
        _announce(function, *args)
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
