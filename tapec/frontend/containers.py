"""Lists, tuples and dicts.

One whose structure is fixed is only its items. One that grows under a run-time condition, or is
indexed by a run-time value, is real: it exists at run time, with one type for all its items.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any

from tapec.analysis import inference
from tapec.frontend import calls, contents, names, numeric, operands, outside, prelude
from tapec.frontend.tracer import Restart, Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    NEW,
    TRUE,
    Closure,
    Fixed,
    Partial,
    Ref,
    Value,
    constant,
    is_tuple,
    type_of,
)
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Effect, Method, Operand, Pack, Store, Var
from tapec.passes.simplify import key_of

_LONGEST_FIXED, _LONGEST_UNROLLED = 256, 32
#: The name of the method that makes each class of view.
_VIEWS = {
    type(getattr(kind(), name)()): name
    for kind in (dict, collections.OrderedDict)
    for name in ("keys", "values", "items")
}


def _is_real(value: Value, *kinds: type) -> bool:
    return (
        isinstance(value, Var)
        and isinstance(value.type, types.Container)
        and issubclass(value.type.kind, kinds)
    )


def is_list(value: Value) -> bool:
    return (isinstance(value, Ref) and value.kind is list) or _is_real(value, list)


def is_dict(value: Value) -> bool:
    return (isinstance(value, Ref) and value.kind in outside.DICTS) or _is_real(value, dict)


def view_of(value: Value) -> tuple[Value, str] | None:
    """Return the dict that a view shows, and whether it shows "keys", "values" or "items"."""
    is_view = isinstance(value, Fixed) and value.kind in _VIEWS
    return (value.items[0], _VIEWS[value.kind]) if is_view else None  # type: ignore[union-attr]


def real_view(t: Tracer, mapping: Value, name: str, kept: bool) -> Var:
    """Return a view as it exists at run time. No derivative leaves a dict by its keys."""
    held = operands.operand(t, mapping, kept)
    effect = Effect.ORDERED if isinstance(mapping, Var) or kept else Effect.PURE
    kind = types.Object(type(getattr({}, name)()))
    return t.emit(Method(name), [held], kind, effect, is_sink=name == "keys" and not kept)


def _key(t: Tracer, value: Value) -> Any:
    """Return the key of a dict as a constant, or `DYNAMIC`."""
    key = operands.static(t, value)
    try:
        hash(key)
    except TypeError as error:
        t.fail(TypeError, str(error))
    return key


def fixed_items(t: Tracer, value: Value) -> list[Value] | None:
    """Return the items of a list or tuple of known length."""
    if isinstance(value, Fixed) and is_tuple(value):
        return list(value.items)
    if isinstance(value, Ref) and value.kind is list:
        return [
            operands.bound(t, item, NameError, "") for item in contents.fields(t, value).values()
        ]
    if isinstance(value, Var) and isinstance(value.type, types.Tuple):
        positions = range(len(value.type.items))
        return [_real_item(t, value, Const(position)) for position in positions]
    return None


def fixed_mapping(t: Tracer, value: Value) -> dict[Any, Value]:
    """Return the items of a dict whose keys must be known."""
    if isinstance(value, Ref) and value.kind is prelude.Attributes:
        value = calls.inline(t, Const(prelude.mapping), [value], {})
    if not (isinstance(value, Ref) and value.kind in outside.DICTS):
        t.refuse("The compiler cannot unpack a mapping whose keys it does not know.")
    return contents.fields(t, value)


def new_list(t: Tracer, items: Sequence[Value]) -> Value:
    if t.site not in t.facts.real and len(items) <= _LONGEST_FIXED:
        return t.allocate(list, dict(enumerate(items)))
    held = tuple(_as_item(t, item) for item in items)
    return t.emit(list, [Pack(list, held)] if held else [], _real_type(t, list, held))


def new_dict(t: Tracer, pairs: Sequence[tuple[Value, Value]]) -> Value:
    keys = [_key(t, key) for key, _ in pairs]
    if t.site not in t.facts.real and not any(key is DYNAMIC for key in keys):
        return t.allocate(dict, {key: value for key, (_, value) in zip(keys, pairs, strict=True)})
    held = [_as_item(t, value) for _, value in pairs]
    real = t.emit(dict, [], _real_type(t, dict, held))
    for (key, _), value in zip(pairs, held, strict=True):
        t.add(Store(real, operands.original(t, key), value, t.span))
    return real


def _real_type(t: Tracer, kind: type, items: Sequence[Operand]) -> types.Container:
    known = t.facts.items.get(t.site, types.NEVER)
    item = types.join_all([known, *(each.type for each in items)])
    return types.Container(kind, item, frozenset([t.site]))


def _as_item(t: Tracer, value: Value) -> Operand:
    """Return a value in the form in which a real container holds it."""
    if isinstance(value, Fixed) and is_tuple(value):
        held = tuple(_as_item(t, item) for item in value.items)
        kind = types.Tuple(tuple(each.type for each in held), value.kind)
        return t.emit(getattr(value.kind, "_make", tuple), [Pack(list, held)], kind)
    is_object = isinstance(value, Ref) and not is_list(value) and not is_dict(value)
    if is_object or isinstance(value, Closure | Partial):
        t.try_unrolling()
    return operands.operand(t, value, kept=True)


def _real_item(t: Tracer, container: Var, index: Operand) -> Value:
    return numeric.emit_item(
        t, container, index, _readable(inference.item_type(container.type, index))
    )


def _readable(item: types.Type) -> types.Type:
    """A read may be traced before any store is. The store then starts the trace again."""
    return types.Num() if item == types.NEVER else item


def _as_real(t: Tracer, value: Value, subscript: Value | None) -> Var:
    """Return a sequence or dict in a form that takes a run-time subscript."""
    if isinstance(value, Var):
        return value
    items = fixed_items(t, value)
    if items is None:
        items = list(fixed_mapping(t, value).values())
    # Arrays and named entries are better kept apart: they may differ, and need no parallel list.
    is_mixed = is_dict(value) or not all(types.is_scalar(type_of(each)) for each in items)
    if subscript is not None and is_mixed and 0 < len(items) <= outside.LONGEST_UNPACKED:
        t.try_unrolling(subscript)
    if not all(isinstance(item, Var | Const | Fixed) or is_list(item) for item in items):
        t.try_unrolling()
    external = value.external if isinstance(value, Ref) else None
    if isinstance(value, Ref) and not (external and external.watched):
        t.make_real(value.sites, "is used in a way that is known only at run time")
    if is_dict(value):
        t.try_unrolling()
        t.refuse("The compiler cannot index a differentiated dict by a key that it does not know.")
    held = tuple(_as_item(t, _frozen(t, item)) for item in items)
    item = types.join_all(each.type for each in held)
    kind = types.Container(tuple, item)
    if not all(isinstance(each, Const) or each in t.externals.variables for each in held):
        return t.emit(tuple, [Pack(list, held)], kind)
    key = key_of(Pack(list, held))
    if key not in t.tables:  # Made once as the call starts, and not in each pass of a loop.
        with t.inside(t.externals.prologue):
            t.tables[key] = t.emit(tuple, [Pack(list, held)], kind)
    return t.tables[key]


def for_long_loop(t: Tracer, sequence: Value, items: list[Value]) -> Var | None:
    """Return a real form of a fixed sequence of numbers that is too long to unroll a loop over."""
    are_numbers = all(types.is_scalar(type_of(each)) for each in items)
    if len(items) <= _LONGEST_UNROLLED or not are_numbers or t.site in t.facts.unrolled:
        return None
    return _as_real(t, sequence, None)


def _frozen(t: Tracer, value: Value) -> Value:
    if isinstance(value, Ref) and value.external and value.external.watched:
        t.try_unrolling()
        t.refuse("The compiler cannot index nested differentiated lists by a run-time value.")
    return value


def load(t: Tracer, base: Value, index: Value) -> Value | None:
    """Trace `base[index]` for a list, tuple or dict. Returns None for anything else."""
    is_sequence = is_list(base) or is_tuple(base) or _is_real(base, tuple)
    is_record = isinstance(base, Var) and isinstance(base.type, types.Tuple)
    if not (is_sequence or is_record or is_dict(base)):
        return None
    is_slice = isinstance(index, Fixed) and index.kind is slice
    if isinstance(base, Var) and not is_record:
        if is_slice:
            items = calls.inline(t, Const(prelude.sliced), [base, index], {})
            return items if is_list(base) else calls.call(t, Const(tuple), [items])
        return _real_item(t, base, operands.original(t, index))
    key = _key(t, index) if is_dict(base) else operands.static(t, index)
    if key is DYNAMIC:
        real = _as_real(t, base, index)
        if is_record:
            return (
                _real_item(t, real, operands.operand(t, index))
                if not is_slice
                else t.emit(operator.getitem, [real, operands.operand(t, index)], types.ANY)
            )
        return load(t, real, index)
    if isinstance(base, Ref) and is_dict(base):
        found = contents.field(t, base, key)
        if found is None:
            contents.check_absent(t, base)
            t.fail(KeyError, key)
        return operands.bound(t, found, KeyError, str(key))
    if is_record and not is_slice:
        return _real_item(t, base, Const(key))  # type: ignore[arg-type]
    if isinstance(base, Ref) and not is_slice:
        found = contents.field(t, base, _position(t, key, len(contents.keys(t, base))))
        return operands.bound(t, found, NameError, "")
    parts = fixed_items(t, base)
    assert parts is not None
    if is_slice:
        return new_list(t, parts[key]) if is_list(base) else Fixed(tuple(parts[key]))
    return parts[_position(t, key, len(parts))]


def _position(t: Tracer, key: Any, length: int) -> int:
    if not hasattr(key, "__index__"):
        t.fail(TypeError, f"indices must be integers or slices, not {type(key).__name__}")
    if not -length <= key < length:
        t.fail(IndexError, "index out of range")
    return int(key) % length


def store(t: Tracer, base: Value, index: Value, value: Value) -> bool:
    """Trace `base[index] = value` for a list or dict. Returns False for anything else."""
    if not (is_list(base) or is_dict(base)):
        return False
    if isinstance(index, Fixed) and index.kind is slice:
        t.refuse("The compiler cannot differentiate through an assignment to a slice of a list.")
    if isinstance(base, Var):
        t.add(Store(base, operands.original(t, index), _put(t, base, value), t.span))
        return True
    assert isinstance(base, Ref)
    key = _key(t, index) if is_dict(base) else operands.static(t, index)
    if key is DYNAMIC:
        _change_structure(t, base, real=True)
    _check_changeable(t, base)
    if base.kind is list:
        key = _position(t, key, len(contents.keys(t, base)))
    if base.external:
        contents.write_through(t, base, key, operands.operand(t, value, kept=True))
    if isinstance(key, str) and key.isidentifier():
        names.suggest(value, key)
    t.write(base, key, value)
    return True


def _put(t: Tracer, container: Var, value: Value) -> Operand:
    """Prepare to put a value in a real container."""
    assert isinstance(container.type, types.Container)
    _note_outside_change(t, container)
    held = _as_item(t, value)
    if types.join(container.type.item, held.type) != container.type.item:
        t.widen(container.type, held.type)
        t.refuse("The compiler cannot follow the type of this container's items.")
    return held


def _note_outside_change(t: Tracer, container: Var) -> None:
    assert isinstance(container.type, types.Container)
    changed = {("changed", site) for site in container.type.sites if site[0] == "outside"}
    if not changed <= t.facts.real:
        t.facts.real |= changed
        raise Restart


def _check_changeable(t: Tracer, ref: Ref) -> None:
    if ref.frozen:
        t.make_real(ref.sites, "is changed after paths have joined")


def _change_structure(t: Tracer, ref: Ref, real: bool = False) -> None:
    """Check that a fixed list or dict can gain, lose or reorder items, or else make it real."""
    if ref.external:
        if ref.external.watched:
            t.refuse("The compiler cannot follow this change to a differentiated list or dict.")
        t.make_real(frozenset(("changed", site) for site in ref.sites), "is changed")
    if real:
        _as_real(t, ref, None)
    _check_changeable(t, ref)


def expect_change(t: Tracer, value: Value) -> None:
    """Have an outside list or dict read at run time, since a call is known to rearrange it."""
    is_outside = isinstance(value, Ref) and value.external and not value.external.watched
    if is_outside and (is_list(value) or is_dict(value)):
        _change_structure(t, value)  # type: ignore[arg-type]


def combine(t: Tracer, operation: str, left: Value, right: Value) -> Value | None:
    """Trace `+` and `*` on lists and tuples. Returns None for any other operation."""

    def is_sequence(value: Value) -> bool:
        is_record = isinstance(value, Var) and isinstance(value.type, types.Tuple)
        return is_list(value) or is_tuple(value) or is_record or _is_real(value, tuple)

    def like(model: Value, items: list[Value]) -> Value:
        return new_list(t, items) if is_list(model) else Fixed(tuple(items))

    if operation == "add" and is_sequence(left) and is_sequence(right):
        if is_list(left) != is_list(right):
            t.fail(TypeError, "can only concatenate a list to a list, and a tuple to a tuple")
        first, second = fixed_items(t, left), fixed_items(t, right)
        if first is not None and second is not None:
            return like(left, first + second)
        if is_list(left):
            return calls.inline(t, Const(prelude.concatenated), [left, right], {})
    elif operation == "mul" and is_sequence(left) != is_sequence(right):
        sequence, count = (left, right) if is_sequence(left) else (right, left)
        kind = type_of(count)
        if types.is_array(kind) or (
            isinstance(kind, types.Num)
            and kind.form is types.Form.NUMPY
            and types.has_dtype(kind, "fc")
        ):
            return None
        times = operands.literal(t, count, guard=not is_list(sequence))
        items = fixed_items(t, sequence)
        if (
            isinstance(times, int)
            and items is not None
            and (times * len(items) <= outside.LONGEST_UNPACKED or not is_list(sequence))
        ):
            return like(sequence, items * times)
        if is_list(sequence) and types.is_scalar(kind):
            model = sequence if items is None else Fixed(tuple(items))
            return calls.inline(t, Const(prelude.repeated), [model, count], {})
    elif not any(is_sequence(side) or is_dict(side) or view_of(side) for side in (left, right)):
        return None
    elif any(map(_may_be_numpys, (left, right))):
        return None  # NumPy makes an array of the other side.
    elif any(
        isinstance(side, Var | Const) and side.type == types.Object(str) for side in (left, right)
    ):
        return None
    held = [operands.original(t, left), operands.original(t, right)]
    return t.emit(getattr(operator, f"__{operation}__"), held, types.ANY, Effect.ORDERED)


def _may_be_numpys(value: Value) -> bool:
    kind = getattr(value, "type", None)
    return isinstance(kind, types.Num) and kind.form is not types.Form.PYTHON


def method(
    t: Tracer, receiver: Value, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Call a method of a list, tuple or dict. Returns None for any other receiver."""
    if is_dict(receiver):
        return _dict_method(t, receiver, name, args, kwargs)
    if name in ("index", "count") and (is_list(receiver) or is_tuple(receiver)):
        known = operands.static(t, Fixed((receiver, *args)))
        if known is not DYNAMIC:
            return calls.folded(t, Method(name), known, {})
        held = [operands.original(t, each) for each in (receiver, *args)]
        return calls.sink(t, Method(name), held, {}, types.INT)
    if not is_list(receiver):
        return None
    if name == "extend" and len(args) == 1 and is_list(args[0]) and not kwargs:
        if (more := fixed_items(t, args[0])) is None:
            return calls.inline(t, Const(prelude.extend_by_list), [receiver, *args], {})
        args = [Fixed(tuple(more))]
    if name in prelude.LIST_METHODS:
        return calls.inline(t, Const(prelude.LIST_METHODS[name]), [receiver, *args], kwargs)
    arity = {"append": (1,), "insert": (2,), "pop": (0, 1)}
    if len(args) not in arity.get(name, ()) or kwargs:
        expect_change(t, receiver)
        t.refuse(f"The compiler cannot differentiate through `list.{name}`.")
    if isinstance(receiver, Var):
        return _change_real(t, receiver, name, args)
    assert isinstance(receiver, Ref)
    positions = [operands.static(t, arg) for arg in (args if name == "pop" else args[:-1])]
    _change_structure(t, receiver, real=any(each is DYNAMIC for each in positions))
    items = list(t.heap[receiver].values())
    if name == "pop":
        result = items.pop(_position(t, positions[0] if positions else -1, len(items)))
    else:
        result = NONE
        getattr(items, name)(*positions, args[-1])
    t.heap[receiver] = dict(enumerate(items))
    return result


def _change_real(t: Tracer, container: Var, name: str, args: Sequence[Value]) -> Value:
    assert isinstance(container.type, types.Container)
    _note_outside_change(t, container)
    t.note_resize(container.type)
    if name == "pop":
        held = [container, *(operands.operand(t, arg) for arg in args)]
        return t.emit(Method(name), held, _readable(container.type.item), Effect.MUTATES)
    held = [
        container,
        *(operands.operand(t, arg) for arg in args[:-1]),
        _put(t, container, args[-1]),
    ]
    t.emit(Method(name), held, types.NONE, Effect.MUTATES)
    return NONE


def contains(t: Tracer, mapping: Ref, item: Value) -> Operand:
    """Trace `item in mapping`, for a fixed dict."""
    if (key := _key(t, item)) is DYNAMIC:
        known = Const(frozenset(contents.keys(t, mapping)))
        return t.emit(operator.contains, [known, operands.original(t, item)], types.BOOL)
    if key not in t.heap.get(mapping, {}) and mapping.external:
        if not contents.has_field(t, mapping, key):
            contents.check_absent(t, mapping)
            return FALSE
        t.externals.require_key(mapping.external, key, True)
        if contents.may_have_changed(t, mapping) and not mapping.external.watched:
            held = [t.externals.variable(mapping.external), operands.operand(t, item)]
            return t.emit(operator.contains, held, types.BOOL, Effect.ORDERED)
        return TRUE
    t.unbound_reads += key not in t.heap[mapping]
    return Const(key in t.heap[mapping])


def keys(t: Tracer, mapping: Ref) -> Fixed:
    """Return the keys that a fixed dict has now."""
    if mapping.external:
        contents.require_same_keys(t, mapping.external)
    return Fixed(tuple(map(constant, contents.keys(t, mapping))))


def _dict_method(
    t: Tracer, mapping: Value, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    if name in _VIEWS.values() and not args and not kwargs:
        kind = mapping.kind if isinstance(mapping, Ref) else dict
        return Fixed((mapping,), type(getattr(kind(), name)()), NEW)
    if name == "pop" and len(args) == 1:
        if isinstance(mapping, Var):
            return _change_real(t, mapping, name, args)
        assert isinstance(mapping, Ref)
        key = _key(t, args[0])
        _change_structure(t, mapping, real=key is DYNAMIC)
        value = load(t, mapping, args[0])
        t.heap[mapping] = {each: item for each, item in t.heap[mapping].items() if each != key}
        return value or NONE
    if name not in prelude.DICT_METHODS:
        expect_change(t, mapping)
        t.refuse(f"The compiler cannot differentiate through `dict.{name}`.")
    return calls.inline(t, Const(prelude.DICT_METHODS[name]), [mapping, *args], kwargs)
