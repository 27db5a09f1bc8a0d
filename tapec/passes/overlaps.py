"""Guards the stores that NumPy may not buffer or keep in order, whose adjoints would be wrong."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence

from tapec.analysis import inference, operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases, phi_edges
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, Operand, Origin, Pack, Store, Var
from tapec.ir.program import Program
from tapec.passes.simplify import key_of
from tapec_runtime import kernels
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

_DEEPEST = 4


def guard_overlapping_stores(program: Program, aliases: Aliases, activity: Activity) -> None:
    strides = _Strides(aliases, program.overlaps)
    for store in aliases.def_use.statements:
        if not (isinstance(store, Store) and activity.is_active(store.target)):
            continue
        if _is_at_risk(store, aliases, strides):
            _check_first(kernels.check_overlap, store, aliases)
        if may_be_unordered(store):
            _check_first(kernels.check_store_order, store, aliases)


def may_be_unordered(store: Store) -> bool:
    """Tell whether the layouts of a store's index arrays may decide the order of its writes."""
    if store.accumulate or not isinstance(store.target.type, types.Num):
        return False
    parts = [part for part in inference.index_parts(store.index) if not types.has_dtype(part, "b")]
    ranks = [part.ndim for part in parts if isinstance(part, types.Num) and part.ndim != 0]
    return store.value.type.ndim != 0 and ranks not in ([], [1])


def _check_first(check: Callable[..., None], store: Store, aliases: Aliases) -> None:
    args, origin = [store.target, store.index, store.value], Origin(is_sink=True)
    call = Call([Var(types.NONE)], check, args, {}, store.span, Effect.ORDERED, origin=origin)
    statements = aliases.def_use.points[store].blocks[-1].statements
    statements.insert(statements.index(store), call)


#: An allocation, and the subscripts or other calls that gave a view of it other strides.
_Striding = tuple[Var, tuple[object, ...]]


class _Strides:
    """Tells whether two views of one allocation may differ in their strides."""

    def __init__(self, aliases: Aliases, overlaps: Sequence[tuple[Var, Var]]) -> None:
        self._aliases, self._overlaps = aliases, {frozenset(pair) for pair in overlaps}

    @functools.cached_property
    def _sources(self) -> dict[Var, list[Operand]]:
        sources = defaultdict(list)
        for statement in self._aliases.def_use.statements:
            for source, target in phi_edges(statement):
                sources[target].append(source)
        return sources

    def may_differ(self, store: Store, target: Var, value: Var) -> bool:
        if self._whole(value) is self._whole(target) and not _steps(store.index):
            return False
        written = self._of(target, _steps(store.index))
        for (a, a_steps), (b, b_steps) in itertools.product(written, self._of(value, ())):
            if a is b and a_steps != b_steps:
                return True
            if a is not b and frozenset((a, b)) in self._overlaps:
                return True
            if (self._is_item(a) or self._is_item(b)) and self._has_strided_view(a, a_steps):
                return True
        return False

    def _viewed(self, view: Var) -> tuple[Var, tuple[object, ...]] | None:
        """Return the array that a value is a view of, and what that does to the strides."""
        call = self._aliases.def_use.definitions.get(view)
        if not isinstance(call, Call) or not (found := operations.view_of(call)):
            return None
        if not isinstance(found[0], Var):
            return None
        if call.function is operator.getitem:
            return found[0], _steps(call.args[1])
        return found[0], () if has_trait(call.function, Trait.SAME_ARRAY) else (call,)

    def _whole(self, view: Var) -> Var:
        """Return the array of which a value is a slice with the same strides."""
        while (viewed := self._viewed(view)) and not viewed[1]:
            view = viewed[0]
        return view

    def _of(self, view: Var, steps: tuple[object, ...]) -> set[_Striding]:
        unmatched = object()
        found, seen, pending = set(), {(view, steps)}, [(view, steps)]
        while pending:
            view, steps = pending.pop()
            earlier = [(each, steps) for each in self._sources[view] if isinstance(each, Var)]
            if viewed := self._viewed(view):
                # A loop may take views of views without end. Past a few, they match no others.
                more = (*viewed[1], *steps)
                earlier = [(viewed[0], more if len(more) < _DEEPEST else (unmatched,))]
            if not earlier:
                found.add((view, steps))
            pending += set(earlier) - seen
            seen.update(earlier)
        return found

    def _is_item(self, array: Var) -> bool:
        call = self._aliases.def_use.definitions.get(array)
        return isinstance(call, Call) and operations.access_of(call) is not None

    def _has_strided_view(self, array: Var, steps: tuple[object, ...]) -> bool:
        views = filter(None, map(self._viewed, self._aliases.group(array).members))
        return bool(steps) or any(each for _, each in views)


def _is_at_risk(store: Store, aliases: Aliases, strides: _Strides) -> bool:
    """Tell whether a store may copy one axis of an array onto itself with another stride."""
    target, value = store.target, store.value
    if store.accumulate or not (isinstance(target, Var) and isinstance(value, Var)):
        return False
    if not isinstance(target.type, types.Num) or value.type.ndim not in (1, None):
        return False
    if inference.is_advanced(store.index) or aliases.group(value) is not aliases.group(target):
        return False
    return strides.may_differ(store, target, value)


def _steps(index: Operand) -> tuple[object, ...]:
    """Return what a subscript does to the last stride, which is nothing for a row or a run."""
    parts = index.items if isinstance(index, Pack) and index.kind is tuple else (index,)
    steps: dict[int, object] = {}
    for position, part in enumerate(parts):
        if isinstance(part, Pack) and part.kind is slice:
            steps[position] = None if part.items[2].type == types.NONE else key_of(part.items[2])
        elif not types.is_scalar(part.type):
            steps[position] = key_of(part)
    # Dropping leading axes leaves the strides of the others, so a row is as its matrix.
    return () if steps in ({}, {len(parts) - 1: None}) else (tuple(steps.items()),)
