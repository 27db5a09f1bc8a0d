"""Guards the stores that NumPy may not buffer, and whose adjoint would then be wrong."""

from __future__ import annotations

import operator

from tapec.analysis import inference, operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, Operand, Origin, Pack, Store, Var
from tapec.transforms.simplify import key_of
from tapec_runtime import kernels


def guard_overlapping_stores(aliases: Aliases, activity: Activity) -> None:
    for store in aliases.layout.statements:
        if (
            isinstance(store, Store)
            and activity.is_active(store.target)
            and _is_at_risk(store, aliases)
        ):
            args = [store.target, store.index, store.value]
            check = Call(
                [Var(types.NONE)],
                kernels.check_overlap,
                args,
                {},
                store.span,
                Effect.ORDERED,
                origin=Origin(is_sink=True),
            )
            statements = aliases.layout.points[store].blocks[-1].statements
            statements.insert(statements.index(store), check)


def _is_at_risk(store: Store, aliases: Aliases) -> bool:
    """Tell whether a store may copy one axis of an array onto itself with another stride."""
    target, value = store.target, store.value
    if store.accumulate or not (isinstance(target, Var) and isinstance(value, Var)):
        return False
    if not isinstance(target.type, types.Num) or value.type.ndim not in (1, None):
        return False
    read = aliases.layout.definitions.get(value)
    if not isinstance(read, Call) or not operations.view_of(read):
        return False
    if inference.is_advanced(store.index) or aliases.group(value) is not aliases.group(target):
        return False
    # Two slices of arrays that a loop exchanges have equal strides, as they have of one array.
    is_slice = read.function is operator.getitem and read.args[0].type == target.type
    return not is_slice or _steps(read.args[1]) != _steps(store.index)


def _steps(index: Operand) -> dict[int, object]:
    """Return the step of each slice in a subscript by its position, less those that it implies."""
    parts = index.items if isinstance(index, Pack) and index.kind is tuple else (index,)
    steps: dict[int, object] = {}
    for position, part in enumerate(parts):
        if isinstance(part, Pack) and part.kind is slice:
            steps[position] = None if part.items[2].type == types.NONE else key_of(part.items[2])
        elif not types.is_scalar(part.type):
            steps[position] = key_of(part)
    return {} if steps == {len(parts) - 1: None} else steps
