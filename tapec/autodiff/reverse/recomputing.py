"""Checkpoints: moves a loop pass's saving from the forward sweep into a second run of that pass.

The forward pass keeps only the state that it starts from. The backward pass starts by running it
again from that state, this time saving, and leaves all memory as it found it.
"""

from __future__ import annotations

import copy
import operator

import numpy as np

from tapec.analysis import effects, operations
from tapec.autodiff.builder import derived
from tapec.autodiff.finishing import mark_as_backward
from tapec.autodiff.reverse.sweep import ZERO, Sweep
from tapec.ir import types
from tapec.ir.copying import copy_block
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    Invoke,
    Loop,
    Method,
    Operand,
    Pack,
    Statement,
    Store,
    Var,
    blocks_of,
    exits_of,
    operands_of,
    replace_in,
    results_of,
    used_in,
    variables_in,
    walk,
)
from tapec_runtime.errors import CheckpointError

_ALL = Const(...)


def recompute(sweep: Sweep, forward: Loop, backward: Loop, stacks: list[Statement]) -> None:
    """Rewrite both loops. `stacks` makes the stacks that the forward body pushes on."""
    b, span = sweep.b, derived(forward.span)
    b.span = span
    renamed: dict[Var, Var] = {}
    again = copy_block(forward.body, renamed)
    replace_in(backward.body, dict(renamed))
    _remove(forward.body, _bookkeeping(forward.body, stacks))
    # Unknown code is for the tape, and brings checks with it that would pass for effects.
    for statement in sorted(walk(again), key=lambda s: getattr(s, "effect", 0) != Effect.OPAQUE):
        _check_repeatable(sweep, statement)
    _remove(again, _unread_writes(sweep, forward, again, set(renamed.values())))

    saving, restoring, putting_back = Block(), Block(), Block()
    substitutes = _generators(sweep, again, set(renamed.values()), saving, restoring)
    written = _written_groups(sweep, forward)
    start = sweep.def_use.births[forward.index]
    restores = []
    for value in used_in(Block(again.statements)):
        if (
            value in sweep.def_use.births
            and value not in substitutes
            and sweep.aliases.is_overwritten(value, start)
        ):
            with b.inside(saving):
                kept = _saved(sweep, value)
            if sweep.aliases.group(value) not in written:
                substitutes[value] = kept
                continue
            if not types.is_array(value.type):
                b.refuse("The compiler cannot checkpoint a write to what may not be an array.")
            with b.inside(restoring):
                putting_back.statements.append(Store(value, _ALL, sweep.copy(value), span))
            restores.append(Store(value, _ALL, kept, span))
    replace_in(again, substitutes)
    mark_as_backward(again)
    with b.inside(putting_back):
        _hand_over_shadows(sweep, forward, again)
    forward.body.statements[:0] = saving.statements
    parts = (stacks, restoring.statements, restores, again.statements, putting_back.statements)
    backward.body.statements[:0] = [statement for part in parts for statement in part]


def _saved(sweep: Sweep, value: Var) -> Var:
    """Add a copy of all that a pass can read through a value."""
    if _holds_only_data(value.type):
        return sweep.copy(value)
    if isinstance(value.type, types.Object) and value.type != types.ANY:
        sweep.b.refuse("The compiler cannot checkpoint code that reads an object which changes.")
    return sweep.b.emit(copy.deepcopy, [value], value.type, Effect.ORDERED)


def _holds_only_data(kind: types.Type) -> bool:
    """Tell whether `kernels.snapshot` copies all of a value."""
    match kind:
        case types.Tuple(items):
            return all(map(_holds_only_data, items))
        case types.Container(cls, item):
            return cls in (list, tuple) and _holds_only_data(item)
        case types.Object(cls) if cls is not None and types.is_mutable(kind):
            return cls.__module__.startswith(("pandas", "scipy")) and hasattr(cls, "copy")
    return kind != types.ANY


def _bookkeeping(block: Block, stacks: list[Statement]) -> set[Statement]:
    """Return the statements that push on some stacks, or count passes by them."""
    values, found = {results_of(each)[0] for each in stacks}, set()
    for statement in walk(block):
        if not values.isdisjoint(variables_in(*operands_of(statement))):
            found.add(statement)
            values.update(results_of(statement))
    return found


def _remove(block: Block, statements: set[Statement]) -> None:
    for inner in (block, *(each for statement in walk(block) for each in blocks_of(statement))):
        inner.statements = [each for each in inner.statements if each not in statements]


def _check_repeatable(sweep: Sweep, statement: Statement) -> None:
    sweep.b.span = derived(statement.span)
    if isinstance(statement, Invoke):
        sweep.b.refuse("The compiler cannot checkpoint a recursive function.")
    if not isinstance(statement, Call) or not effects.is_outward(statement):
        return
    if statement.effect is Effect.OPAQUE or effects.may_consume(statement):
        sweep.b.refuse("The compiler cannot tell whether this checkpointed code can run twice.")
    is_unseeded = isinstance(statement.results[0].type, types.Object) and not any(
        each.type != types.NONE for each in operands_of(statement)
    )
    if not statement.origin.is_fresh or is_unseeded:
        raise CheckpointError.for_effect(statement.span.location)


def _written_groups(sweep: Sweep, loop: Loop) -> set[object]:
    inside = set(walk(loop.body))
    return {group for group in sweep.aliases.groups if not inside.isdisjoint(group.writes)}


def _unread_writes(sweep: Sweep, loop: Loop, again: Block, local: set[Var]) -> set[Statement]:
    """Return the writes to outer memory that the pass never reads, and so need not make again."""
    writes: dict[Statement, Operand] = {}
    read: set[Var] = set()
    made: set[Operand] = set()
    for statement in walk(again):
        operands = [*operands_of(statement), *exits_of(statement)]
        is_change = isinstance(statement, Call) and statement.effect is Effect.MUTATES
        if is_change or isinstance(statement, Store):
            writes[statement] = operands[0]
            if getattr(statement, "function", None) != Method("pop"):
                del operands[0]
        elif isinstance(statement, Call) and _makes_container(statement):
            made.add(statement.results[0])
        read.update(variables_in(*operands))
    known = sweep.def_use.births
    read_groups = {sweep.aliases.group(each) for each in read if each in known}
    unread = set()
    for statement, target in writes.items():
        assert isinstance(target, Var)
        is_outer = target not in local and target not in read
        if is_outer and target in known:
            holds_memory = not isinstance(target.type, types.Num) and sweep.aliases.holds_shadows(
                target
            )
            is_outer = sweep.aliases.group(target) not in read_groups and not holds_memory
        if is_outer:
            unread.add(statement)
        elif not isinstance(target.type, types.Num) and target not in made:
            sweep.b.span = derived(statement.span)
            sweep.b.refuse(
                "The compiler cannot checkpoint code that reads and changes an outer list."
            )
    for container in (
        each for each in read if each in known and operations.is_container(each.type)
    ):
        if sweep.aliases.holds_shadows(container):
            sweep.b.refuse(
                "The compiler cannot checkpoint code that uses a list of written arrays."
            )
    return unread


def _makes_container(call: Call) -> bool:
    is_parallel = call.function is operator.mul and call.span.derived
    return is_parallel or operations.access_of(call) is operations.Access.MAKE


def _generators(
    sweep: Sweep, again: Block, local: set[Var], saving: Block, restoring: Block
) -> dict[Var, Operand]:
    """Have the second run draw from copies of the random generators as the first run found them."""
    draws = [each for each in walk(again) if isinstance(each, Call) and each.origin.is_fresh]
    shared = Var(types.Object(np.random.RandomState))
    sources: dict[Var, Operand] = {}
    for draw in draws:
        owner = getattr(draw.function, "__self__", None)
        if isinstance(owner, np.random.RandomState):  # A function of np.random itself.
            draw.function, draw.args = Method(draw.function.__name__), [shared, *draw.args]
            sources[shared] = Const(owner)
        for value in variables_in(*draw.args):
            if isinstance(value.type, types.Object) and value not in local:
                sources.setdefault(value, value)
    if not sources:
        return {}
    b = sweep.b
    with b.inside(saving):
        states = b.emit(
            copy.deepcopy, [Pack(tuple, tuple(sources.values()))], types.ANY, Effect.ORDERED
        )
        states.name = "generators"
    with b.inside(restoring):
        b.emit(copy.deepcopy, [states], types.ANY, Effect.ORDERED)
        b.last_call.results, b.last_call.unpacks = (
            [Var(each.type, each.name or "rng") for each in sources],
            True,
        )
        return dict(zip(sources, b.last_call.results, strict=True))


def _hand_over_shadows(sweep: Sweep, forward: Loop, again: Block) -> None:
    """Move what has collected in the shadows that the first run yielded to those of the second."""
    shadows = set(sweep.buffers.values())
    for carried, first, second in zip(
        forward.carried, forward.body.yields, again.yields, strict=True
    ):
        if carried in shadows and first is not second:
            if not isinstance(carried.type, types.Num):
                sweep.b.refuse("The compiler cannot checkpoint a loop that rebinds a list.")
            collected = sweep.call(np.copy, first)
            sweep.store(first, _ALL, ZERO)
            sweep.store(second, _ALL, collected, accumulate=True)
