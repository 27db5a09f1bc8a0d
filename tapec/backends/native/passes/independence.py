"""Finds the loops whose passes can run in any order, and so on several threads.

Each pass has to itself the part of any outside array that it writes, unless the loop only combines
into that array. What the loop carries is only added to. Nothing that Python can see is written, so
after an error it does not matter which other passes have run.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from tapec.backends.native.codegen.frame import FUEL
from tapec.backends.native.codegen.parallel import CHUNK_COST
from tapec.backends.native.codegen.work import brief_work
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, ways_of_use
from tapec.backends.native.loops.buffers import Buffer, Shape, View, is_dense
from tapec.backends.native.loops.expressions import INT, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Loop, Program, Source, Target
from tapec.backends.native.passes.iterations import Irregular, increment, may_regroup, ways_to_total
from tapec.backends.native.passes.ordered_totals import with_terms_pushed

#: A loop with fewer passes than this leaves the threads to the loops and kernels in it.
MANY_PASSES = 16


def mark_independent_loops(program: Program) -> None:
    if any(isinstance(each, Loop) for each in nodes.walk(program.body)):
        _mark(program.body, Aliasing(program))


def _mark(block: Block, aliasing: Aliasing) -> bool:
    """Mark the outermost such loops of a block, and tell whether there are any."""
    found = False
    for statement in filter(nodes.blocks_of, block.statements):
        count = statement.count if isinstance(statement, Loop) else None
        most = 0 if count is None else count.interval[1]
        if (brief_work(statement) or FUEL) < 2 * CHUNK_COST:
            continue
        found |= (
            (most >= MANY_PASSES and _try(statement, aliasing))
            or sum(_mark(inner, aliasing) for inner in nodes.blocks_of(statement)) > 0
            or (1 < most < MANY_PASSES and _try(statement, aliasing))
        )
    return found


def _try(loop: nodes.Statement, aliasing: Aliasing) -> bool:
    assert isinstance(loop, Loop)
    accumulators = accumulators_of(loop, aliasing)
    if accumulators is None:
        return False
    try:
        for slot in ordered_slots(loop):
            with_terms_pushed(loop, slot, nodes.Stack(0))
    except Irregular:
        return False
    loop.independent, loop.accumulators = True, accumulators
    return True


def accumulators_of(loop: Loop, aliasing: Aliasing) -> dict[Buffer, str] | None:
    """Return the arrays that a loop's passes combine into together, or None if they need more."""
    if loop.stop is not None or not _keeps_to_itself(loop):
        return None
    if not all(is_total(loop, slot) for slot in range(len(loop.carried))):
        return None
    shared = _written_together(loop, aliasing)
    if shared is None:
        return None
    ways = ways_of_use(loop.body) if shared else {}
    if any(len(ways[x]) > 1 or None in ways[x] or not is_dense(x) for x in shared):
        return None
    return {buffer: str(*ways[buffer]) for buffer in shared}


def ordered_slots(loop: Loop) -> list[int]:
    """List the totals that must be added up in their order, from the last."""
    return [k for k, total in enumerate(loop.carried) if not may_regroup(loop, total)][::-1]


def _keeps_to_itself(loop: Loop) -> bool:
    """Tell whether a pass needs neither Python, nor a generator, nor a stack from outside."""
    opened = set()
    for each in nodes.walk(loop.body):
        match each:
            case nodes.Open(stack):
                opened.add(stack)
            case nodes.Push() | nodes.Pop() | nodes.Measure() if each.stack not in opened:
                return False
            case nodes.Callback() | nodes.Routine(nodes.DRAW):
                return False
    return True


def is_total(loop: Loop, slot: int) -> bool:
    """Tell whether a loop does nothing with what it carries in a slot but add to it."""
    return way_of_total(loop, slot) is not None


def way_of_total(loop: Loop, slot: int) -> str | None:
    total = loop.carried[slot]
    if not isinstance(total, Expr):
        return None
    return next((way for way in ways_to_total(total.dtype) if _only_adds(loop, total, way)), None)


def _only_adds(loop: Loop, total: Expr, way: str) -> bool:
    # Each variable that holds the total so far, as the sum of the total and something else.
    holders: dict[Expr, Expr] = {}

    def hold(variable: Target) -> None:
        assert isinstance(variable, Expr)
        holders[variable] = ex.apply(way, total, ex.variable(total.dtype, total.depth))

    def uses(sources: Sequence[Source]) -> bool:
        exprs = [x for each in sources for x in nodes.exprs_of(each)]
        return not holders.keys().isdisjoint(ex.walk(exprs))

    def adds(source: Source) -> bool:
        if not isinstance(source, Expr):
            return False
        added = increment(ex.replaced([source], holders)[0], total, way)
        return added is not None and not uses([added])

    def fills(targets: Sequence[Target], *ways: Sequence[Source]) -> bool:
        for target, *sources in zip(targets, *ways, strict=True):
            if uses(sources):
                if not all(map(adds, sources)):
                    return False
                hold(target)
        return True

    def follows(statement: nodes.Statement) -> bool:
        match statement:
            case nodes.Let(variable, value):
                return fills([variable], [value])
            case nodes.If(results, condition, then, orelse):
                inner = [*then.statements, *orelse.statements]
                return (
                    not uses([condition])
                    and all(map(follows, inner))
                    and fills(results, then.yields, orelse.yields)
                )
            case Loop():
                return fills(statement.carried, statement.initial) and passes(statement)
        return not uses(nodes.operands_of(statement))

    def passes(inner: Loop) -> bool:
        held = [each in holders for each in inner.carried]
        if not all(map(follows, inner.body.statements)) or uses([inner.count, inner.stop]):
            return False
        for is_held, result, source in zip(held, inner.results, inner.body.yields, strict=True):
            if not (adds(source) if is_held else not uses([source])):
                return False
            if is_held:
                hold(result)
        return True

    hold(total)
    return passes(loop)


def _written_together(loop: Loop, aliasing: Aliasing) -> list[Buffer] | None:
    """List the outside buffers in which passes may meet, or give None if that cannot be told."""
    statements = list(nodes.walk(loop.body))
    inside = {name for each in [loop, *statements] for name in nodes.names_of(each)}
    clobbered = aliasing.clobbered_by(loop) - inside
    if not aliasing.visible.isdisjoint(aliasing.origins_of(clobbered)):
        return None
    if any(isinstance(x, nodes.Alias) and x.source.buffer in clobbered for x in statements):
        return None
    indices: dict[Buffer, list[Sequence[Expr]]] = {}
    for buffer, index in _accesses(loop, clobbered, inside):
        indices.setdefault(buffer, []).append(index)
    if any(aliasing.aliases([buffer]) & (indices.keys() - {buffer}) for buffer in indices):
        return None
    return [
        buffer
        for buffer, found in indices.items()
        if not any(_are_apart(along, inside) for along in zip(*found, strict=True))
    ]


def _accesses(
    loop: Loop, buffers: set[Buffer], inside: set[Target]
) -> Iterator[tuple[Buffer, Sequence[Expr]]]:
    """Yield each index into some buffers, in which axis 0 stands for the loop's counter.

    The position in a kernel or a view becomes a variable, which is added to those `inside`.
    """
    known = {loop.counter: ex.axis(0)}
    for statement in nodes.walk(loop.body):
        sources = [*nodes.operands_of(statement), *nodes.exits_of(statement)]
        shape = statement.shape if isinstance(statement, nodes.Kernel) else ()
        loads = ex.elements_in(each for each in sources if isinstance(each, Expr))
        views = [View(each.data, shape, each.args) for each in loads]
        for view in (*views, *(each for each in sources if isinstance(each, View))):
            if view.buffer in buffers:
                inside.update(position := _anywhere(view.shape))
                yield view.buffer, ex.replaced(ex.at_position(view.index, position), known)
        match statement:
            case nodes.Let(variable, value) if value.dtype == INT and not value.loads:
                (known[variable],) = ex.replaced([value], known)


def _anywhere(shape: Shape) -> list[Expr]:
    return [ex.variable(INT, 0, (0, max(size.interval[1] - 1, 0)), size - 1) for size in shape]


def _are_apart(indices: Sequence[Expr], inside: set[Target]) -> bool:
    """Tell whether each pass keeps some indices to a range that is no longer than their step."""
    step, *others = {ex.slope(index, 0) for index in indices}
    if others or step is None or any(index.loads for index in indices):
        return False
    offsets = ex.at_position(indices, [ZERO])
    varying = [each for each in ex.walk(offsets) if each in inside]
    if not inside.isdisjoint(ex.walk([step])):
        return False
    start = functools.reduce(ex.minimum, ex.replaced(offsets, dict.fromkeys(varying, ZERO)))
    length = -step if step.interval[1] < 0 else step
    return ex.all_of((x >= start) & (x - start < length) for x in offsets) is TRUE
