"""Joins the heaps of two paths, with a new SSA value for each field that differs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from tapec.frontend import contents, outside
from tapec.frontend.frames import Frame
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    FALSE,
    TRUE,
    UNBOUND,
    Closure,
    Conflict,
    Fixed,
    Heap,
    Lazy,
    Maybe,
    Partial,
    Ref,
    Value,
    same,
)
from tapec.ir import types
from tapec.ir.nodes import NONE, UNDEFINED, Const, Operand, Pack, Var, is_constant

#: The key under which a scope holds the value to return.
RESULT = "<result>"


class Phi(NamedTuple):
    merged: Var
    left: Operand
    right: Operand


class Merger:
    """Merges `left` and `right`, which both grew from `base`.

    `UNDEFINED` on one side stands for a value that is never read on that path. The values in
    `carried` belong to a loop's header, and get a phi even where both sides have them.
    """

    def __init__(
        self, t: Tracer, base: Heap, left: Heap, right: Heap, carried: Collection[Operand] = ()
    ) -> None:
        self.t, self.base, self.left, self.right, self.carried = t, base, left, right, carried
        self.phis: list[Phi] = []
        self.heap = dict(base)
        self._pairs: dict[tuple[Any, Any], Ref] = {}
        #: The merged values whose structure is more general than that of the left side's.
        self.widened: set[Value] = set()
        self._merged_into: dict[Any, Ref] = {}

    def merge(self) -> Heap:
        for ref in {**self.left, **self.right}:
            if self._is_old(ref):
                records = self.base.get(ref), self.left.get(ref), self.right.get(ref)
                if not records[0] is records[1] is records[2]:
                    self.heap[ref] = self._record(ref, ref)
        return self.heap

    def _is_old(self, ref: Ref) -> bool:
        return ref in self.base or ref.external is not None

    def _record(self, a: Any, b: Any) -> dict[Any, Value]:
        """Merge the fields of two objects, one of which may be `UNDEFINED`."""
        ref = b if a is UNDEFINED else a
        left, right = self.left.get(a, {}), self.right.get(b, {})
        is_container = ref.kind is list or ref.kind in outside.DICTS
        both = a is not UNDEFINED and b is not UNDEFINED
        if is_container and both and not ref.external and list(left) != list(right):
            self._change_of_length(ref, [*left.values(), *right.values()])
        record = {}
        for key in {**left, **right}:
            sides = [
                self._field(owner, fields, key, is_container)
                for owner, fields in ((a, left), (b, right))
            ]
            name = key.strip("<>") if isinstance(key, str) and key.isprintable() else ""
            record[key] = self.value(sides[0], sides[1], name if name.isidentifier() else "")
        return record

    def _field(self, ref: Any, record: dict[Any, Value], key: Any, is_container: bool) -> Value:
        if key in record:
            return record[key]
        if ref is UNDEFINED or key == RESULT:
            return UNDEFINED
        if ref.external and contents.has_field(self.t, ref, key):
            return contents.on_entry(self.t, ref, key)
        if is_container:
            self.t.make_real(frozenset(("changed", site) for site in ref.sites), "gains a key")
        return UNBOUND

    def _change_of_length(self, ref: Ref, items: list[Value]) -> None:
        if any(isinstance(item, Closure | Partial) or _is_instance(item) for item in items):
            self.t.try_unrolling()
        self.t.make_real(ref.sites, "changes its length")

    def value(self, a: Value, b: Value, name: str) -> Value:
        if same(a, b) and not self._holds_carried(a):
            return a
        merged = self._differing(a, b, name)
        new_object = isinstance(a, Ref) and self._is_old(a) and merged is not a
        if new_object or (type(merged) is not type(a) and not isinstance(merged, Var)):
            self.widened.add(merged)
        return merged

    def _differing(self, a: Value, b: Value, name: str) -> Value:
        for absent in (UNBOUND, NONE):
            if any(_may_be(side, absent) for side in (a, b)) and UNDEFINED not in (a, b):
                return self._maybe(a, b, absent, name)
        shown = b if a is UNDEFINED else a
        sides = [side for side in (a, b) if side is not UNDEFINED]
        if all(isinstance(side, Var | Const) for side in sides):
            if len(sides) == 1 and isinstance(shown, Const):
                return shown
            return self._phi(a, b, name)
        if all(type(side) is type(shown) for side in sides):
            merged = self._alike(a, b, shown, name)
            if merged is not None:
                return merged
        operands = _as_operand(a), _as_operand(b)
        if operands[0] and operands[1]:
            return self._phi(operands[0], operands[1], name, types.ANY)
        return Conflict(_sites_in(a) | _sites_in(b))

    def _holds_carried(self, value: Value) -> bool:
        if not self.carried:
            return False
        match value:
            case Fixed(items):
                return any(map(self._holds_carried, items))
            case Maybe(present, inner):
                return self._holds_carried(present) or self._holds_carried(inner)
            case Ref():
                return not self._is_old(value)
        return value in self.carried

    def _phi(self, a: Any, b: Any, name: str, kind: types.Type | None = None) -> Var:
        merged = Var(kind or types.join(a.type, b.type), name)
        self.phis.append(Phi(merged, a, b))
        return merged

    def _maybe(self, a: Value, b: Value, absent: Const, name: str) -> Value:
        def split(side: Value) -> tuple[Value, Value]:
            if isinstance(side, Maybe) and side.absent is absent:
                return side.present, side.value
            return (FALSE, UNDEFINED) if _may_be(side, absent) else (TRUE, side)

        (a_present, a_value), (b_present, b_value) = split(a), split(b)
        present: Any = self.value(a_present, b_present, f"has_{name or 'value'}")
        return Maybe(present, self.value(a_value, b_value, name), absent)

    def _alike(self, a: Any, b: Any, shown: Any, name: str) -> Value | None:
        """Merge two values of one class, or return None if their structures differ."""
        other = shown if UNDEFINED in (a, b) else b

        def parts(side: Any, attribute: str) -> Any:
            if side is UNDEFINED:
                return [UNDEFINED] * len(getattr(shown, attribute))
            return getattr(side, attribute)

        match shown:
            case Fixed(items, kind) if other.kind is kind and len(other.items) == len(items):
                names = getattr(kind, "_fields", [name] * len(items))
                return Fixed(
                    tuple(map(self.value, parts(a, "items"), parts(b, "items"), names)), kind
                )
            case Maybe(present, value, absent):
                sides: list[tuple[Value, Value]] = [
                    (part, UNDEFINED) if a is shown else (UNDEFINED, part)
                    for part in (present, value)
                ]
                is_present: Any = self.value(*sides[0], f"has_{name}")
                return Maybe(is_present, self.value(*sides[1], name), absent)
            case Ref():
                return self._reference(a, b, shown, other)
            case Closure() | Partial() | Lazy() if other is shown and self._is_visible(shown):
                return shown
        return None

    def _is_visible(self, value: Value) -> bool:
        """Tell whether a value holds nothing that was made on one of the paths."""
        match value:
            case Closure(_, frame, defaults):
                return frame.scope in self.base and all(map(self._is_visible, defaults.values()))
            case Partial(function, args, kwargs):
                return all(map(self._is_visible, (function, *args, *kwargs.values())))
            case Ref():
                return self._is_old(value)
        return isinstance(value, Const)

    def _reference(self, a: Any, b: Any, shown: Ref, other: Ref) -> Value | None:
        if shown is other and self._is_old(shown):
            return shown
        if (a, b) in self._pairs:
            return self._pairs[a, b]
        if shown.kind is not other.kind or shown.kind is Frame:
            return None
        sources = [side for side in (a, b) if side is not UNDEFINED]
        is_container = shown.kind is list or shown.kind in outside.DICTS
        if any(source.external for source in sources):
            if not is_container:
                return None
            for source, heap in ((a, self.left), (b, self.right)):
                if source is not UNDEFINED and source.external:
                    outer, self.t.heap = self.t.heap, heap
                    heap[source], self.t.heap = contents.fields(self.t, source), outer
        if is_container and len(sources) == 2 and list(self.left[a]) != list(self.right[b]):
            return None
        merged = self._pairs[a, b] = Ref(shown.kind, shown.sites | other.sites)
        for source in sources:
            twin = self._merged_into.setdefault(source, merged)
            if source.frozen or self._is_old(source) or twin is not merged:
                merged.frozen = twin.frozen = source.frozen = True
        self.heap[merged] = self._record(a, b)
        return merged


def _may_be(value: Value, absent: Const) -> bool:
    if isinstance(value, Maybe):
        return value.absent is absent
    if value is UNDEFINED:
        return False
    return value is UNBOUND if absent is UNBOUND else is_constant(value, None)


def _is_instance(value: Value) -> bool:
    return isinstance(value, Ref) and value.kind is not list and value.kind not in outside.DICTS


def _as_operand(value: Value) -> Operand | None:
    """Return a value as it is written in the IR, if that takes no statement."""
    if isinstance(value, Fixed) and value.kind in (tuple, slice):
        items = [operand for item in value.items if (operand := _as_operand(item))]
        return Pack(value.kind, tuple(items)) if len(items) == len(value.items) else None
    return value if isinstance(value, Var | Const) else None


def _sites_in(value: Value) -> frozenset[Any]:
    if isinstance(value, Fixed):
        return frozenset().union(*map(_sites_in, value.items))
    return value.sites if isinstance(value, Ref | Conflict) else frozenset()
