"""The builtins and standard-library functions that the front end knows by meaning."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import gast
import numpy as np

from tapec.frontend import (
    calls,
    checkpointing,
    combinators,
    construction,
    containers,
    copies,
    frames,
    introspection,
    iteration,
    iterators,
    markers,
    names,
    numeric,
    objects,
    opaque,
    operands,
    operators,
    prelude,
    subscripts,
    symbols,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    Fixed,
    Lazy,
    Maybe,
    Partial,
    Ref,
    Value,
    is_tuple,
    type_of,
)
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Effect, Var, is_constant

#: Takes the tracer and the call's own arguments. None leaves the call to its rule, if any.
Intrinsic = Callable[..., Value | None]
F = TypeVar("F", bound=Intrinsic)
_intrinsics: dict[Any, Intrinsic] = {}


def call(t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value | None:
    """Trace a call of an intrinsic. Returns None for any other call."""
    try:
        handler = _handlers().get(function)
    except TypeError:
        return None
    if handler is None:
        return None
    try:
        _signature(handler).bind(t, *args, **kwargs)
    except TypeError:
        return None
    return handler(t, *args, **kwargs)


@functools.cache
def _handlers() -> dict[Any, Intrinsic]:
    """Add those of the modules that may still be loading while this one is."""
    return _intrinsics | {
        prelude.fetch: combinators.fetch,
        isinstance: introspection.is_instance,
        issubclass: introspection.is_subclass,
        type: introspection.exact_class,
        callable: introspection.is_callable,
        getattr: introspection.get_attribute,
        hasattr: introspection.has_attribute,
        dataclasses.replace: construction.replace,
        object.__new__: construction.blank,
        copy.copy: copies.shallow,
        copy.deepcopy: copies.deep,
        vars: objects.attributes,
        prelude.own_names: objects.own_names,
        prelude.own_value: objects.own_value,
    }


_signature = functools.cache(inspect.signature)


def _intrinsic(*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        _intrinsics.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _is_unknown(value: Value) -> bool:
    return isinstance(value, Var) and isinstance(value.type, types.Object)


def _inlined(definition: Any, t: Tracer, /, *args: Value, **kwargs: Value) -> Value | None:
    try:
        _signature(definition).bind(*args, **kwargs)
    except TypeError:  # Python's own function may take more than its definition here.
        return None
    return calls.inline(t, Const(definition), args, kwargs)


@_intrinsic(functools.reduce)
def _reduce(t: Tracer, /, *args: Value, **kwargs: Value) -> Value | None:
    if sys.version_info >= (3, 14) and len(args) == 2 and "initial" in kwargs:
        args = (*args, kwargs.pop("initial"))
    return _inlined(prelude.reduce, t, *args, **kwargs) if len(args) <= 3 else None


for _function, _definition in {
    list: prelude.listed,
    sum: prelude.total,
    any: prelude.some,
    all: prelude.every,
    math.prod: prelude.product,
}.items():
    _intrinsics[_function] = functools.partial(_inlined, _definition)

for _op, _name in symbols.BINARY.items():
    _intrinsics[symbols.function_of(_name)] = lambda t, a, b, /, *, op=_op: operators.binary(
        t, op, a, b
    )
for _op, _name in symbols.UNARY.items():
    _intrinsics[symbols.function_of(_name)] = lambda t, a, /, *, op=_op: operators.unary(t, op, a)
for _name, _test in {"is_none": gast.Is, "is_not_none": gast.IsNot}.items():
    if _function := getattr(operator, _name, None):  # New in Python 3.14.
        _intrinsics[_function] = lambda t, a, /, *, op=_test: operators.compare(t, op, a, NONE)
_intrinsics[operator.getitem] = lambda t, base, index, /: subscripts.load(t, base, index)
_intrinsics[len] = lambda t, value, /: iteration.length(t, value)
_intrinsics[bool] = lambda t, value, /: None if isinstance(value, Var) else operands.truth(t, value)
_intrinsics[float] = lambda t, value=None, /: (
    objects.special(t, value, "__float__") if value else Const(0.0)
)
_intrinsics[object.__init__] = lambda t, instance, /: NONE
_intrinsics[functools.partial] = lambda t, function, /, *args, **kwargs: Partial(
    function, args, kwargs
)
# The wrapper's name and docstring change no derivative.
_intrinsics[functools.wraps] = lambda t, wrapped, /: Const(prelude.unchanged)


def _arithmetic(function: Any, t: Tracer, /, *args: Value) -> Value | None:
    """Keep what is no number from the rule of a builtin, which would make an array of it."""
    if function is abs and len(args) == 1 and (own := objects.special(t, args[0], "__abs__")):
        return own
    is_numpys = any(types.is_array(type_of(arg)) for arg in args)
    is_sequence = any(containers.is_list(arg) or is_tuple(arg) for arg in args)
    if any(map(objects.class_of, args)) or (is_sequence and not is_numpys):
        return opaque.call(t, Const(function), args, {})
    return None


for _function in (abs, divmod, pow, round):
    _intrinsics[_function] = functools.partial(_arithmetic, _function)


@_intrinsic(prelude.unchanged)
def _unchanged(t: Tracer, value: Value, /) -> Value:
    return value


@_intrinsic(markers.checkpoint)
def _checkpoint(t: Tracer, target: Value, /) -> Value | None:
    is_callable = introspection.is_callable(t, target)
    if not isinstance(is_callable, Const) and not isinstance(target, Lazy):
        return None
    if isinstance(is_callable, Const) and is_callable.value:
        return Partial(Const(markers.recomputed), (target,))
    return iterators.lazy(t, markers.checkpoint, [target])


@_intrinsic(markers.recomputed)
def _recomputed(t: Tracer, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return checkpointing.call(t, function, args, kwargs)


@_intrinsic(range)
def _range(t: Tracer, first: Value, /, *rest: Value) -> Value:
    ends = [first, *rest] if rest else [Const(0), first]
    start, stop, step = (_index(t, end) for end in [*ends, Const(1)][:3])
    return Fixed((start, stop, step), range)


def _index(t: Tracer, value: Value) -> Value:
    held = operands.operand(t, operands.not_none(t, value))
    if types.is_scalar(held.type) and types.has_dtype(held.type, "iu"):
        return held
    return t.emit(operator.index, [held], types.INT, Effect.ORDERED)


@_intrinsic(slice)
def _slice(t: Tracer, first: Value, /, *rest: Value) -> Value:
    return Fixed((first, *rest, NONE)[:3] if rest else (NONE, first, NONE), slice)


def _iterator(
    t: Tracer, maker: Any, *args: Value, first: int = 0, last: int | None = None
) -> Value | None:
    """Make a lazy iterator, which starts at once on those of its arguments that are iterables."""
    if t.site in t.facts.real:
        return None
    given = list(args)
    given[first:last] = [iterators.started(t, arg) for arg in given[first:last]]
    return iterators.lazy(t, maker, given)


@_intrinsic(iter)
def _iter(t: Tracer, iterable: Value, /) -> Value | None:
    if isinstance(iterable, Lazy):
        return iterable
    # Code may call it only to see whether it raises.
    kinds = introspection.classes_of(t, iterable) or [object]
    is_iterable = all(hasattr(kind, "__iter__") for kind in kinds) and not _is_unknown(iterable)
    return _iterator(t, iter, iterable) if is_iterable else None


@_intrinsic(zip)
def _zip(t: Tracer, /, *iterables: Value, strict: Value = FALSE) -> Value | None:
    is_strict = operands.static(t, strict)
    if is_strict is DYNAMIC:
        return None
    return _iterator(t, iterators.strict_zip if is_strict else zip, *iterables)


@_intrinsic(enumerate)
def _enumerate(t: Tracer, /, iterable: Value, start: Value | None = None) -> Value | None:
    return _iterator(t, enumerate, iterable, _index(t, start or Const(0)), last=1)


@_intrinsic(reversed)
def _reversed(t: Tracer, sequence: Value, /) -> Value | None:
    if isinstance(sequence, Fixed) and sequence.kind is range:
        start, stop, step = sequence.items
        if operands.literal(t, step) == 1 and t.site not in t.facts.real:
            last, end = (
                numeric.apply(t, operator.sub, [each, Const(1)], {}) for each in (stop, start)
            )
            return iterators.lazy(t, iter, [Fixed((last, end, Const(-1)), range)])
    if (own := objects.special(t, sequence, "__reversed__")) is not None:
        return own
    mapping = (containers.view_of(sequence) or [sequence])[0]
    is_real_dict = isinstance(mapping, Var) and containers.is_dict(mapping)
    is_object = isinstance(sequence, Ref) and objects.is_instance(sequence)
    if is_real_dict or is_object or _is_unknown(sequence) or isinstance(sequence, Lazy):
        return None
    return iterators.lazy(t, reversed, [sequence, iteration.length(t, sequence)])


@_intrinsic(np.ndindex)
def _ndindex(t: Tracer, /, *args: Value) -> Value | None:
    sizes = containers.fixed_items(t, args[0]) if len(args) == 1 else None
    sizes = list(args) if sizes is None else sizes
    are_sizes = all(types.is_scalar(type_of(size)) for size in sizes)
    return iterators.lazy(t, np.ndindex, sizes) if are_sizes else None


@_intrinsic(itertools.product)
def _product(t: Tracer, /, *iterables: Value) -> Value | None:
    if t.site in t.facts.real:
        return None
    pools = []
    for position, iterable in enumerate(iterables):
        with t.step(position):
            pools.append(combinators.snapshot(t, iterable))
    return iterators.lazy(t, itertools.product, pools)


@_intrinsic(itertools.combinations)
def _combinations(t: Tracer, /, iterable: Value, r: Value) -> Value | None:
    if operands.literal(t, r) != 2 or t.site in t.facts.real:
        return None
    return iterators.lazy(t, itertools.combinations, [combinators.snapshot(t, iterable)])


@_intrinsic(itertools.accumulate)
def _accumulate(
    t: Tracer, /, iterable: Value, func: Value = NONE, *, initial: Value = NONE
) -> Value | None:
    if isinstance(initial, Maybe) or _is_unknown(initial):  # It may be None.
        return None
    if not is_constant(initial, None):
        chained = _iterator(t, itertools.chain, Fixed((initial,)), iterable)
        return chained and iterators.lazy(t, itertools.accumulate, [chained, func])
    return _iterator(t, itertools.accumulate, iterable, func, last=1)


def _count(t: Tracer, start: Value | None = None, step: Value | None = None) -> Value | None:
    return iterators.lazy(t, itertools.count, [start or Const(0), step or Const(1)])


_intrinsics.update(
    {
        map: lambda t, function, iterable, /, *more: _iterator(
            t, map, function, iterable, *more, first=1
        ),
        filter: lambda t, function, iterable, /: _iterator(t, filter, function, iterable, first=1),
        itertools.starmap: lambda t, function, rows, /: _iterator(
            t, itertools.starmap, function, rows, first=1
        ),
        itertools.pairwise: lambda t, iterable, /: _iterator(t, itertools.pairwise, iterable),
        itertools.chain: lambda t, /, *iterables: iterators.lazy(t, itertools.chain, iterables),
        itertools.chain.from_iterable: lambda t, iterables, /: _iterator(
            t, itertools.chain.from_iterable, iterables
        ),
        itertools.count: _count,
        itertools.takewhile: lambda t, test, iterable, /: _iterator(
            t, itertools.takewhile, test, iterable, first=1
        ),
        prelude.real: lambda t, value, /: operands.operand(t, value, kept=True),
    }
)


@_intrinsic(itertools.islice)
def _islice(t: Tracer, iterable: Value, first: Value, stop: Value | None = None, /) -> Value | None:
    start, stop = (NONE, first) if stop is None else (first, stop)
    start = Const(0) if is_constant(start, None) else start
    if not all(
        is_constant(x, None) or getattr(x, "type", None) == types.INT for x in (start, stop)
    ):
        return None
    return _iterator(t, itertools.islice, iterable, start, stop, last=1)


@_intrinsic(collections.defaultdict)
def _defaultdict(t: Tracer, factory: Value, /) -> Value | None:
    if t.site in t.facts.real or not is_constant(
        introspection.is_callable(t, factory) or FALSE, True
    ):
        return None
    with t.step("entries"):
        entries = containers.new_dict(t, [])
    return t.allocate(prelude.DefaultDict, {"factory": factory, "entries": entries})


@_intrinsic(tuple)
def _tuple(t: Tracer, iterable: Value | None = None, /) -> Value:
    if iterable is None:
        return Fixed(())

    def of_unknown_length(reason: Any) -> Value:
        items = calls.inline(t, Const(prelude.listed), [iterable], {})
        if (fixed := containers.fixed_items(t, items)) is not None:
            return Fixed(tuple(fixed))
        assert isinstance(items, Var) and isinstance(items.type, types.Container)
        return t.emit(tuple, [items], types.Container(tuple, items.type.item))

    if isinstance(iterable, Fixed) and iterable.kind is tuple:
        return iterable
    if isinstance(iterable, Lazy) and not callable(iterable.maker):  # A loop, which may be long.
        return of_unknown_length(None)
    loops, t.loops = t.loops, []  # Unrolling is no way to learn this length.
    try:
        return t.either(lambda: Fixed(tuple(iteration.all_items(t, iterable))), of_unknown_length)
    finally:
        t.loops = loops


@_intrinsic(dict)
def _dict(t: Tracer, /, *args: Value, **kwargs: Value) -> Value | None:
    return None if any(map(_is_unknown, args)) else _inlined(prelude.mapping, t, *args, **kwargs)


@_intrinsic(sorted)
def _sorted(t: Tracer, iterable: Value, /, **options: Value) -> Value | None:
    mapping, view = containers.view_of(iterable) or (iterable, "keys")
    if isinstance(mapping, Ref) and containers.is_dict(mapping) and view == "keys":
        iterable = containers.keys(t, mapping)
    known = operands.literal(t, iterable)
    if isinstance(known, list | tuple) and not options and all(type(k) is str for k in known):
        return calls.folded(t, sorted, [known], {})  # Names must stay constants, to serve as keys.
    return _inlined(prelude.in_order, t, iterable, **options)


def _extreme(function: Any, t: Tracer, /, *args: Value, **options: Value) -> Value | None:
    if not args:
        t.fail(TypeError, f"{function.__name__} expected at least 1 argument, got 0")
    args = tuple(operands.not_none(t, arg) for arg in args)
    key, default = options.pop("key", NONE), Fixed(tuple(options.values()))
    if options.keys() - {"default"} or (options and len(args) > 1):
        t.fail(TypeError, f"{function.__name__}() got an unexpected keyword argument")
    if len(args) > 1 and is_constant(key, None):
        # Of arrays, the result is one of the arguments itself, and may be written through.
        if all(isinstance(arg, Var | Const) and not types.is_array(arg.type) for arg in args):
            return functools.reduce(lambda a, b: numeric.apply(t, function, [a, b], {}), args)
        key = Const(prelude.unchanged)
    iterable = args[0] if len(args) == 1 else Fixed(args)
    return _inlined(prelude.extreme, t, Const(function is max), iterable, default, key)


for _function in (min, max):
    _intrinsics[_function] = functools.partial(_extreme, _function)


def _setattr(force: bool, t: Tracer, holder: Value, name: Value, value: Value, /) -> Value | None:
    text = operands.static(t, name)
    if not isinstance(text, str) or not objects.is_instance(holder):
        return None
    objects.store(t, holder, text, value, force)
    return NONE


_intrinsics[setattr] = functools.partial(_setattr, False)
_intrinsics[object.__setattr__] = functools.partial(_setattr, True)


@_intrinsic(super)
def _super(t: Tracer, /, *args: Value) -> Value:
    if not args:
        args = (names.load(t, "__class__"), names.load(t, frames.parameters_of(t.frame.node)[0]))
    is_class = len(args) == 2 and isinstance(getattr(args[1], "value", None), type)
    if not (is_class or (len(args) == 2 and objects.is_instance(args[1]))):
        t.refuse("The compiler cannot follow this use of `super`.")
    return Partial(Const(super), args)


@_intrinsic(np.ndarray)
def _ndarray(t: Tracer, /, shape: Value, dtype: Value = NONE) -> Value:
    return numeric.apply(t, np.empty, [shape], {} if dtype is NONE else {"dtype": dtype})
