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
import types as builtin_types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tapec import checkpoints
from tapec.frontend import (
    calls,
    checkpointing,
    containers,
    control,
    frames,
    iteration,
    labelled,
    names,
    numeric,
    objects,
    operands,
    operators,
    outside,
    prelude,
    subscripts,
    symbols,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    NONE,
    TRUE,
    Closure,
    Fixed,
    Lazy,
    Maybe,
    Partial,
    Ref,
    Value,
)
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Var

#: Takes the tracer and the call's own arguments. None leaves the call to its rule, if any.
Intrinsic = Callable[..., Value | None]
F = TypeVar("F", bound=Intrinsic)
_intrinsics: dict[Any, Intrinsic] = {}


def call(t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value | None:
    """Trace a call of an intrinsic. Returns None for any other call."""
    try:
        handler = _intrinsics.get(function)
    except TypeError:
        return None
    if handler is None:
        return None
    try:
        _signature(handler).bind(t, *args, **kwargs)
    except TypeError:
        return None
    return handler(t, *args, **kwargs)


_signature = functools.cache(inspect.signature)


def _intrinsic(*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        _intrinsics.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _is_unknown(value: Value) -> bool:
    return isinstance(value, Var) and isinstance(value.type, types.Object)


def _inlined(definition: Any, t: Tracer, /, *args: Value, **kwargs: Value) -> Value | None:
    return calls.inline(t, Const(definition), args, kwargs)


for _function, _definition in {
    list: prelude.listed,
    sum: prelude.total,
    any: prelude.some,
    all: prelude.every,
    math.prod: prelude.product,
    functools.reduce: prelude.reduce,
}.items():
    _intrinsics[_function] = functools.partial(_inlined, _definition)

for _op, _name in symbols.BINARY.items():
    _intrinsics[symbols.function_of(_name)] = lambda t, a, b, /, *, op=_op: operators.binary(
        t, op, a, b
    )
for _op, _name in symbols.UNARY.items():
    _intrinsics[symbols.function_of(_name)] = lambda t, a, /, *, op=_op: operators.unary(t, op, a)
_intrinsics[operator.getitem] = lambda t, base, index, /: subscripts.load(t, base, index)
_intrinsics[len] = lambda t, value, /: iteration.length(t, value)
_intrinsics[bool] = lambda t, value, /: None if isinstance(value, Var) else operands.truth(t, value)
_intrinsics[abs] = lambda t, value, /: objects.special(t, value, "__abs__")
_intrinsics[float] = lambda t, value=None, /: (
    objects.special(t, value, "__float__") if value else Const(0.0)
)
_intrinsics[object.__init__] = lambda t, instance, /: NONE
_intrinsics[functools.partial] = lambda t, function, /, *args, **kwargs: Partial(
    function, args, kwargs
)
# The wrapper's name and docstring change no derivative.
_intrinsics[functools.wraps] = lambda t, wrapped, /: Const(prelude.unchanged)


@_intrinsic(prelude.unchanged)
def _unchanged(t: Tracer, value: Value, /) -> Value:
    return value


@_intrinsic(checkpoints.checkpoint)
def _checkpoint(t: Tracer, target: Value, /) -> Value | None:
    is_callable = _callable(t, target)
    if not isinstance(is_callable, Const) and not isinstance(target, Lazy):
        return None
    if isinstance(is_callable, Const) and is_callable.value:
        return Partial(Const(checkpoints.recomputed), (target,))
    return iteration.lazy(t, checkpoints.checkpoint, [target])


@_intrinsic(checkpoints.recomputed)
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


@_intrinsic(zip)
def _zip(t: Tracer, /, *iterables: Value, strict: Value = FALSE) -> Value | None:
    is_strict = operands.static(t, strict)
    if is_strict is DYNAMIC:
        return None
    return iteration.lazy(t, iteration.strict_zip if is_strict else zip, iterables)


@_intrinsic(enumerate)
def _enumerate(t: Tracer, /, iterable: Value, start: Value | None = None) -> Value:
    return iteration.lazy(t, enumerate, [iterable, start or Const(0)])


@_intrinsic(reversed)
def _reversed(t: Tracer, sequence: Value, /) -> Value | None:
    if isinstance(sequence, Fixed) and sequence.kind is range:
        start, stop, step = sequence.items
        if operands.literal(t, step) == 1:
            last, end = (
                numeric.apply(t, operator.sub, [each, Const(1)], {}) for each in (stop, start)
            )
            return Fixed((last, end, Const(-1)), range)
    return None if _is_unknown(sequence) else iteration.lazy(t, reversed, [sequence])


def _lazily(maker: Any, t: Tracer, /, *args: Value) -> Value | None:
    if maker is np.ndindex and len(args) == 1:
        sizes = containers.fixed_items(t, args[0])
        args = args if sizes is None else tuple(sizes)
    if maker is not map and any(map(_is_unknown, args)):
        return None
    return iteration.lazy(t, maker, args)


for _function in (map, np.ndindex, itertools.product, itertools.pairwise):
    _intrinsics[_function] = functools.partial(_lazily, _function)


def _eagerly(definition: Any, t: Tracer, /, *args: Value, **kwargs: Value) -> Value | None:
    """Make a list in place of an iterator over active values, which cannot be endless."""
    if t.site not in t.facts.active or any(map(_is_unknown, args)):
        return None
    return iteration.lazy(t, iter, [calls.inline(t, Const(definition), args, kwargs)])


for _function, _definition in {
    filter: prelude.filtered,
    itertools.accumulate: prelude.accumulated,
    itertools.chain: prelude.chained,
    itertools.chain.from_iterable: prelude.flattened,
    itertools.starmap: prelude.starmapped,
}.items():
    _intrinsics[_function] = functools.partial(_eagerly, _definition)


@_intrinsic(itertools.combinations)
def _combinations(t: Tracer, /, iterable: Value, r: Value) -> Value | None:
    return _eagerly(prelude.pairs, t, iterable) if operands.literal(t, r) == 2 else None


@_intrinsic(collections.defaultdict)
def _defaultdict(t: Tracer, factory: Value, /) -> Value | None:
    if t.site in t.facts.real:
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
    if isinstance(iterable, Ref) and containers.is_dict(iterable):
        iterable = containers.keys(t, iterable)
    known = operands.literal(t, iterable)
    if isinstance(known, list | tuple) and not options and all(type(k) is str for k in known):
        return calls.folded(t, sorted, [known], {})  # Names must stay constants, to serve as keys.
    return _inlined(prelude.in_order, t, iterable, **options)


def _extreme(function: Any, t: Tracer, /, *args: Value, **options: Value) -> Value | None:
    if not args:
        t.fail(TypeError, f"{function.__name__} expected at least 1 argument, got 0")
    args = tuple(operands.not_none(t, arg) for arg in args)
    if len(args) == 1 or options:
        iterable = args[0] if len(args) == 1 else Fixed(args)
        return _inlined(prelude.extreme, t, Const(function is max), iterable, **options)
    # Of arrays, the result is one of the arguments itself, and may be written through.
    if not all(isinstance(arg, Var | Const) and not types.is_array(arg.type) for arg in args):
        return _inlined(
            prelude.extreme, t, Const(function is max), Fixed(args), key=Const(prelude.unchanged)
        )
    return functools.reduce(lambda a, b: numeric.apply(t, function, [a, b], {}), args)


for _function in (min, max):
    _intrinsics[_function] = functools.partial(_extreme, _function)


def _classes(t: Tracer, value: Value) -> list[type] | None:
    """Return the classes that a value may have, or None if that is not known."""
    match value:
        case Const(constant):
            return [type(constant)]
        case Fixed(kind=kind) | Ref(kind=kind):
            return [kind]
        case Closure():
            return [builtin_types.FunctionType]
        case Lazy(maker) if maker is iteration.strict_zip:
            return [zip]
        case Lazy(maker) if maker in (zip, map, enumerate):
            return [maker]
        case Lazy(maker) if not callable(maker):
            return [builtin_types.GeneratorType]
        case Var(types.Num() as number) if not labelled.hides_class(t, number):
            return types.classes_of(number, is_guarded=value in t.externals.variables)
        case Var(types.Tuple(kind=kind) | types.Container(kind=kind) | types.Object(kind=kind)):
            return [kind] if kind else None
    return None


@_intrinsic(isinstance)
def _isinstance(t: Tracer, value: Value, classes: Value, /) -> Value:
    wanted = operands.literal(t, classes)
    if isinstance(value, Maybe) and wanted is not DYNAMIC:
        absent = Const(isinstance(None, wanted))
        return control.choose(
            t, value.present, lambda: _isinstance(t, value.value, classes), lambda: absent
        )
    if wanted is not DYNAMIC and (possible := _classes(t, value)):
        answers = {issubclass(kind, wanted) for kind in possible}
        if len(answers) == 1:
            return TRUE if answers.pop() else FALSE
    return t.emit(
        isinstance, [operands.operand(t, value), operands.operand(t, classes)], types.BOOL
    )


@_intrinsic(type)
def _type(t: Tracer, value: Value, /) -> Value:
    possible = set(_classes(t, value) or ())
    if len(possible) == 1:
        return Const(possible.pop())
    return calls.sink(t, type, [value], {}, types.ANY)


@_intrinsic(callable)
def _callable(t: Tracer, value: Value, /) -> Value | None:
    if isinstance(value, Partial):
        return TRUE
    possible = _classes(t, value)
    return Const("__call__" in dir(possible[0])) if possible else None


@_intrinsic(getattr)
def _getattr(t: Tracer, holder: Value, name: Value, /, *default: Value) -> Value | None:
    text = operands.static(t, name)
    if not isinstance(text, str):
        t.try_unrolling()
        return None
    if default:
        found = _hasattr(t, holder, name)
        if not isinstance(found, Const):
            return None
        if not found.value:
            return default[0]
    return objects.attribute(t, holder, text)


@_intrinsic(hasattr)
def _hasattr(t: Tracer, holder: Value, name: Value, /) -> Value | None:
    text = operands.static(t, name)
    if not isinstance(text, str) or _is_unknown(holder):
        return None
    if isinstance(holder, Const):
        return Const(hasattr(holder.value, text)) if outside.is_library(holder.value) else None
    if isinstance(holder, Ref) and objects.is_instance(holder):
        own = outside.field(t, holder, text)
        if hasattr(holder.kind, "__getattr__") or isinstance(own, Maybe):
            t.refuse(f"The compiler cannot tell whether this object has `{text}`.")
        is_there = own is not None or hasattr(holder.kind, text)
        if not is_there:
            outside.check_absent(t, holder)
        return Const(is_there)
    answers = {hasattr(kind, text) for kind in _classes(t, holder) or ()}
    if len(answers) == 1 and not isinstance(holder, Ref | Closure):
        return Const(answers.pop())
    return calls.sink(t, hasattr, [holder, name], {}, types.BOOL)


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
    if len(args) != 2 or not objects.is_instance(args[1]):
        t.refuse("The compiler cannot follow this use of `super`.")
    return Partial(Const(super), args)


def _fields(t: Tracer, record: Value) -> dict[str, Value] | None:
    """Return the fields of a namedtuple or dataclass."""
    if not isinstance(record, Fixed | Ref) or not objects.is_instance(record):
        return None
    if isinstance(record, Fixed):
        return dict(zip(record.kind._fields, record.items, strict=True))  # type: ignore[attr-defined]
    if not dataclasses.is_dataclass(record.kind):
        return None
    taken = (each.name for each in dataclasses.fields(record.kind) if each.init)
    return {name: objects.attribute(t, record, name) for name in taken}


@_intrinsic(dataclasses.replace)
def _replace(t: Tracer, record: Value, /, **changes: Value) -> Value | None:
    fields = _fields(t, record)
    return fields and calls.call(t, Const(record.kind), [], fields | changes)  # type: ignore[union-attr,return-value]


@_intrinsic(dataclasses.asdict)
def _asdict(t: Tracer, record: Value, /) -> Value | None:
    fields = _fields(t, record) if isinstance(record, Fixed) else None
    return fields and containers.new_dict(t, [(Const(k), v) for k, v in fields.items()])  # type: ignore[return-value]


@_intrinsic(copy.copy, copy.deepcopy)
def _copy(t: Tracer, value: Value, /) -> Value | None:
    if (
        not (isinstance(value, Var) and isinstance(value.type, types.Num))
        or value.type.form is None
    ):
        return None
    return value if value.type.is_scalar else numeric.apply(t, np.copy, [value], {})
