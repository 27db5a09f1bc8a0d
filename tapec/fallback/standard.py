"""What instrumented code calls for Python's builtins and the standard library's functions.

They are written in C, and would iterate over arrays, add them and call back into the user's code
unseen. Each is given instrumented callbacks and iterables, or is replaced by its definition.
"""

from __future__ import annotations

import bisect
import builtins
import collections
import concurrent.futures
import copy
import functools
import heapq
import inspect
import itertools
import math
import operator
import statistics
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.fallback import buffers, digests, formatting, parsing, routes, subclasses
from tapec.fallback.calls import callee, unreplaced
from tapec.fallback.containers import (
    attribute,
    getitem,
    in_python,
    is_open,
    iterable,
    set_attribute,
    setitem,
)
from tapec.fallback.formatting import shown
from tapec.fallback.instrument import instrumented_text
from tapec.fallback.operators import OPERATOR_HOOKS
from tapec.fallback.routes import Function, carries, is_float_array, settled
from tapec.fallback.session import note
from tapec_runtime.dispatch import Transient
from tapec_runtime.tape.access import ATOMS, exposed
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.labels import has_labels, unwrapped
from tapec_runtime.tape.tensor import Standin, Tensor

#: By the `id` of the function that each replaces.
REPLACEMENTS: dict[int, Function] = {}


def _replaces(*originals: Any) -> Callable[[Function], Function]:
    def decorate(replacement: Function) -> Function:
        REPLACEMENTS.update({id(original): replacement for original in originals})
        return replacement

    return decorate


def _members(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]


# These pass no value on, or must see the user's own frame.
for _each in (
    *_members(builtins, "len issubclass delattr callable id dir vars"),
    *_members(builtins, "range slice super locals globals object compile breakpoint"),
    *_members(builtins, "property staticmethod classmethod"),
    *_members(itertools, "count repeat"),
    *_members(operator, "is_none is_not_none"),
    *(functools.partial, functools.wraps, types.SimpleNamespace, types.MethodType),
    *(collections.defaultdict, sys._getframe, inspect.currentframe, inspect.stack, warnings.warn),
    *(inspect.signature, inspect.getfullargspec),
    *(concurrent.futures.as_completed, concurrent.futures.wait),
):
    _replaces(_each)(_each)


def adapted(function: Function, *prepare: Function) -> Function:
    """Return `function` with each positional argument prepared in turn. The last way repeats."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if prepare != (pairs,):  # A mapping's keywords are its entries.
            for name, step in (("key", callee), ("func", callee), ("iterable", iterable)):
                if name in kwargs:
                    kwargs[name] = step(kwargs[name])
        last = len(prepare) - 1
        return function(*[prepare[min(at, last)](arg) for at, arg in enumerate(args)], **kwargs)

    return call


def as_is(argument: Any) -> Any:
    return argument


def pairs(source: Any) -> Any:
    return source if hasattr(source, "keys") else iterable(source, (None, None))


def _added_to(holder: Any) -> Any:
    note(holder)
    return holder


for _roles, _functions in {
    (iterable,): [zip, heapq.merge, *_members(itertools, "chain product zip_longest compress")],
    (iterable, as_is): [
        *(list, tuple, set, frozenset, sorted, enumerate, any, all, collections.deque),
        *_members(itertools, "islice cycle tee pairwise batched permutations combinations"),
        itertools.combinations_with_replacement,
    ],
    (pairs,): [*_members(builtins, "dict frozendict"), collections.OrderedDict],
    (iterable, callee): [itertools.groupby],
    (callee, iterable): [map, filter, *_members(itertools, "takewhile dropwhile filterfalse")],
    (callee, iterable, as_is): [functools.reduce],
    (as_is, iterable): [heapq.nsmallest, heapq.nlargest],
    (_added_to, as_is): [
        *_members(heapq, "heappush heappushpop heapreplace"),
        *_members(heapq, "heappush_max heappushpop_max heapreplace_max"),
        bisect.insort,
        bisect.insort_left,
    ],
    (as_is,): [
        *_members(heapq, "heappop heapify heappop_max heapify_max"),
        bisect.bisect,
        bisect.bisect_left,
    ],
    (callee,): [functools.cmp_to_key],
}.items():
    for _each in _functions:
        _replaces(_each)(adapted(_each, *_roles))

for _stem, _hook in OPERATOR_HOOKS.items():
    _replaces(getattr(operator, f"__{_stem}__"))(_hook)
_replaces(abs)(OPERATOR_HOOKS["abs"])
_replaces(operator.getitem)(getitem)
_replaces(operator.setitem)(setitem)
_replaces(setattr)(set_attribute)
_replaces(np.ndarray.view)(subclasses.viewed)
_replaces(np.ndarray.tobytes)(digests.tobytes)


def _extreme(builtin: Function, is_better: Function) -> Function:
    of_iterable, of_several = adapted(builtin, iterable), adapted(builtin, as_is)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not kwargs:
            return args[1] if is_better(args[1], args[0]) else args[0]
        return (of_iterable if len(args) == 1 else of_several)(*args, **kwargs)

    return extreme


_replaces(min)(_extreme(min, OPERATOR_HOOKS["lt"]))
_replaces(max)(_extreme(max, OPERATOR_HOOKS["gt"]))


def _converting(builtin: Function, name: str) -> None:
    """Replace a builtin that calls the special method `name`."""

    @_replaces(builtin)
    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) in ATOMS and not kwargs:
            if type(args[0]) in (str, bytes) and builtin in (float, complex):
                return routes.on_constants(builtin, args, kwargs)
            return builtin(*args, **kwargs)
        if args and is_open(args[0]) and (method := in_python(args[0], name)):
            return method(*args[1:], *kwargs.values())
        if builtin in (float, complex, divmod, pow):
            return _ruled(builtin)(*args, **kwargs)
        return builtin(*args, **kwargs)


_ruled = functools.cache(unreplaced)


for _each in (float, complex, int, bool, round, divmod, pow):
    _converting(_each, f"__{_each.__name__}__")


_replaces(print)(formatting.print_values)
for _each in (str, format, repr, ascii):
    _replaces(_each)(lambda *args, _show=_each, **kwargs: _show(*map(shown, args), **kwargs))


@_replaces(hash)
def _hash(key: Any, /) -> int:
    return hash(_for_hash(key))


def _for_hash(key: Any) -> Any:
    """Return a key with the same hash, whose `__hash__` methods have already run, instrumented."""
    if type(key) is tuple:
        return tuple(map(_for_hash, key))
    own = type(key) not in ATOMS and is_open(key) and in_python(key, "__hash__")
    return _Hashed(own()) if own else key


class _Hashed(int):
    __hash__ = int.__index__


@_replaces(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    is_recorded = len(args) == 1 and isinstance(args[0], (Tensor, Transient))
    return args[0].__class__ if is_recorded else type(*args, **kwargs)


@_replaces(isinstance)
def _isinstance(instance: Any, classes: Any, /) -> bool:
    """A stand-in has the methods of an array, which would make even a scalar an `Iterable`."""
    if type(instance) is not Standin:
        return isinstance(instance, classes)
    if type(classes) is tuple:
        return any(_isinstance(instance, each) for each in classes)
    return isinstance(instance._primal, classes) or classes is Tensor


@_replaces(hasattr)
def _hasattr(instance: Any, name: str, /) -> bool:
    """A stand-in has the methods of every kind of number, so its data answers."""
    is_standin = type(instance) is Standin or has_labels(instance)
    return hasattr(unwrapped(instance) if is_standin else instance, name)


@_replaces(getattr)
def _getattr(instance: Any, name: str, /, *default: Any) -> Any:
    if default and type(instance) is Standin and not _hasattr(instance, name):
        return default[0]
    try:
        return attribute(instance, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


@_replaces(iter)
def _iter(source: Any, /, *sentinel: Any) -> Any:
    return iter(callee(source), *sentinel) if sentinel else iter(iterable(source))


@_replaces(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    advance = in_python(iterator, "__next__")
    return next(iterator if advance is None else iter(advance, object()), *default)


@_replaces(reversed)
def _reversed(sequence: Any, /) -> Any:
    if method := in_python(sequence, "__reversed__"):
        return method()
    is_window = type(sequence) is memoryview or buffers.is_ctypes(sequence)
    if is_float_array(sequence) or is_window or in_python(sequence, "__getitem__"):
        return (getitem(sequence, position) for position in reversed(range(len(sequence))))
    return reversed(sequence)


@_replaces(np.broadcast)
def _broadcast(*arrays: Any) -> Any:
    """Its iterator reads the arrays in C, whatever they have been given by then."""
    return _Broadcast(np.broadcast(*plain(arrays)), arrays)


class _Broadcast:
    def __init__(self, real: np.broadcast, arrays: tuple[Any, ...]) -> None:
        self._real, self._arrays = real, arrays

    def __getattr__(self, name: str) -> Any:
        if name == "iters":
            return tuple(attribute(self._stretched(each), "flat") for each in self._arrays)
        return getattr(self._real, name)

    def _stretched(self, array: Any) -> Any:
        return callee(np.broadcast_to)(array, self._real.shape)

    def __iter__(self) -> _Broadcast:
        return self

    def __next__(self) -> tuple[Any, ...]:
        position = self._real.index
        next(self._real)
        index = np.unravel_index(position, self._real.shape)
        return tuple(getitem(self._stretched(each), index) for each in self._arrays)


@_replaces(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    """A later element may be given an active value while the loop runs."""
    array = callee(np.asarray)(arr)
    return ((index, getitem(array, index)) for index in np.ndindex(array.shape))


def _folding(builtin: Function, stem: str, identity: Any) -> None:
    @_replaces(builtin)
    def fold(source: Any, /, start: Any = identity) -> Any:
        terms, numbers = iter(iterable(source)), []
        if type(start) in ATOMS:
            for term in terms:
                if type(term) not in ATOMS:
                    terms = itertools.chain([term], terms)
                    break
                numbers.append(term)
            start = builtin(numbers, start=start)
        # A term may be a buffer that the iterator is about to fill again.
        return functools.reduce(OPERATOR_HOOKS[stem], terms, start)


_folding(sum, "add", 0)
_folding(math.prod, "mul", 1)


@_replaces(math.fsum)
def _fsum(source: Any, /) -> Any:
    terms = list(iterable(source))
    exact = math.fsum(plain(terms))
    total = REPLACEMENTS[id(sum)](terms, 0.0)
    if type(total) is not Standin:
        return exact
    total = total.real
    total = total.item()
    return total + (exact - total._primal) if math.isfinite(exact) else total


@_replaces(itertools.accumulate)
def _accumulate(iterable_: Any, func: Any = None, *, initial: Any = None) -> Any:
    return itertools.accumulate(iterable(iterable_), callee(func or operator.add), initial=initial)


@_replaces(itertools.starmap)
def _starmap(function: Any, source: Any, /) -> Any:
    return itertools.starmap(callee(function), iterable(source, ()))


def _statistic(original: Function, equivalent: Function, **options: Any) -> None:
    """Replace one of the `statistics` functions, which work in exact fractions."""

    @_replaces(original)
    def statistic(data: Any, *args: Any, **kwargs: Any) -> Any:
        terms = list(iterable(data))
        if args or kwargs or len(terms) <= options.get("ddof", 0) or not carries(terms):
            return routes.opaque(original, takes_tensors=False)(terms, *args, **kwargs)
        result = callee(equivalent)(terms, **options)
        is_numpys = equivalent is not np.std and isinstance(terms[0], np.generic)
        return result if is_numpys else result.item()


_statistic(statistics.mean, np.mean)
_statistic(statistics.pvariance, np.var)
_statistic(statistics.pstdev, np.std)
_statistic(statistics.variance, np.var, ddof=1)
_statistic(statistics.stdev, np.std, ddof=1)


@_replaces(copy.copy)
def _copy(original: Any) -> Any:
    if method := in_python(original, "__copy__"):
        return method()
    return settled(copy.copy(exposed(original) if is_float_array(original) else original))


@_replaces(copy.deepcopy)
def _deepcopy(original: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    for array in routes.hidden_within([original]):
        if id(array) not in memo:
            memo[id(array)] = settled(copy.copy(exposed(array)))
    return copy.deepcopy(original, memo)


def _evaluating(builtin: Function, mode: str) -> None:
    @_replaces(builtin)
    def evaluate(source: Any, space: Any = None, local: Any = None, /, **options: Any) -> Any:
        frame = sys._getframe(1)
        if space is None:
            space, local = frame.f_globals, frame.f_locals if local is None else local
        if mode == "exec":
            note(space if local is None else local)
        if isinstance(source, (str, bytes)):
            parsing.require_no_digits(source)
            source = instrumented_text(source, mode, frame.f_code)
        else:
            named = [each.get(name) for each in (space, local or {}) for name in source.co_names]
            routes.require_none_hidden(builtin, named)
        return builtin(source, space, local, **options)


_evaluating(eval, "eval")
_evaluating(exec, "exec")
