"""Makes the forward values that the backward sweep reads available to it.

A value from a loop is computed again if that is cheap, and is otherwise pushed on the loop's stack.
Nothing else is saved. Of an array that is wanted only for its shape, only the shape is.

Reversing leaves the backward loop reading `b` and `s`, which are out of its scope:

    for i in range(n):                      for i in range(n):
        a = x[i]                                a = x[i]
        b = np.exp(a)                           b = np.exp(a)
        s_1 = s * b + a                         push(stack, s, b)
                                    ->          s_1 = s * b + a
    for i in reversed(range(n)):            for i in reversed(range(n)):
        db = ds_1 * s                           s, b = pop(stack)
        ds = ds_1 * b                           db = ds_1 * s
        dx[i] += ds_1 + db * b                  ...

`s` is carried and `b` is costly, so they are pushed. Had a rule needed `a`, the backward loop would
read `x[i]` again, since nothing writes to `x`.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.def_use import DefUse
from tapec.autodiff.builder import derived
from tapec.autodiff.reverse import recomputing
from tapec.autodiff.reverse.sweep import Sweep
from tapec.ir import types
from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    Function,
    If,
    Invoke,
    Loop,
    Operand,
    Pop,
    Push,
    Span,
    Statement,
    Var,
    blocks_of,
    operands_of,
    replace_in,
    replace_operands,
    results_of,
    used_in,
    variables_in,
    walk,
)
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

_CHEAP = (operator.add, operator.sub, operator.mul, operator.neg)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_LONGEST_RECOMPUTATION = 4


def redirect_shape_queries(sweep: Sweep, blocks: Iterable[Block]) -> None:
    """Have the backward sweep ask for each shape from the earliest array that has it."""
    def_use, shapes = sweep.def_use, sweep.shapes
    with_shape: dict[object, list[Var]] = defaultdict(list)
    for variable in sorted(
        def_use.births,
        key=lambda each: def_use.births[each].position * (each not in sweep.program.inputs),
    ):
        if isinstance(variable.type, types.Num) and not variable.type.is_scalar:
            with_shape[shapes.of(variable)].append(variable)
    for call in (each for block in blocks for each in walk(block) if isinstance(each, Call)):
        asked = call.args[0] if call.args else None
        if not isinstance(asked, Var) or not isinstance(asked.type, types.Num):
            continue
        if has_trait(call.function, Trait.QUERY | Trait.LIKE):
            asked = call.args[0] = sweep.originals.get(asked, asked)
        if (
            operations.is_one_of(call.function, (np.shape, np.size, len))
            and asked in def_use.births
        ):
            birth = def_use.births[asked]
            for earlier in with_shape[shapes.of(asked)]:
                if earlier is asked:
                    break
                if (
                    def_use.births[earlier].blocks[-1] in birth.blocks
                    and earlier.type.form is asked.type.form
                ):
                    call.args[0] = earlier
                    break


def save_values(sweep: Sweep, entry: Function, backward: list[Statement]) -> None:
    """`backward` lists those of the entry's own statements that belong to the backward sweep."""
    saver = _Saver(sweep, entry)
    callees = [
        each for each in sweep.backward_functions.values() if each.body in saver.def_use.ends
    ]
    for block in (Block(backward), *(each.body for each in callees)):
        saver.hoist_shape_queries(block)
    for statement in backward:
        saver.region(statement, entry.body, repeats=False)
    for function in callees:
        forward = sweep.reversed_from[function]
        saver.in_callee = True
        saver.children(function.body, repeats=True)
        given = _same_in_every_call(forward, saver.def_use)
        name = f"{forward.name}_calls"
        saver.by_stack([forward.body], forward.parameters, function.body, name, given)
    entry.body.statements[:0] = saver.stacks


def _same_in_every_call(callee: Function, def_use: DefUse) -> dict[Var, Operand]:
    """Return the parameters that are always one outermost value of the entry, with that value."""
    calls = [x for x in def_use.statements if isinstance(x, Invoke) and x.callee is callee]
    found: dict[Var, Operand] = {}
    for position, parameter in enumerate(callee.parameters):
        first, *others = {call.args[position] for call in calls} - {parameter}
        birth = def_use.births.get(first)  # type: ignore[arg-type]
        if not others and birth and birth.blocks == (def_use.entry.body,):
            found[parameter] = first
    return found


class _Saver:
    def __init__(self, sweep: Sweep, entry: Function) -> None:
        self.sweep, self.entry, self.def_use = sweep, entry, DefUse(entry)
        self.stacks: list[Statement] = []
        self.in_callee = False

    def hoist_shape_queries(self, backward: Block) -> None:
        """Move each query about an array of an inner forward block to beside that array."""
        def_use, mirrored = self.def_use, self.sweep.mirrors
        asked: dict[tuple[int, Var], Var] = {}
        repeats: dict[Var, Operand] = {}
        for call in list(walk(backward)):
            if not isinstance(call, Call) or not has_trait(call.function, Trait.QUERY):
                continue
            if not call.span.derived:
                continue
            array = call.args[0]
            if (
                len(call.args) > 1
                or not isinstance(array, Var)
                or not isinstance(array.type, types.Num)
            ):
                continue
            home = def_use.births[array].blocks[-1]
            if (
                home is self.entry.body
                or home not in mirrored
                or home is def_use.points[call].blocks[-1]
            ):
                continue
            def_use.points[call].blocks[-1].statements.remove(call)
            first = asked.setdefault((id(call.function), array), call.results[0])
            if first is not call.results[0]:
                repeats[call.results[0]] = first
                continue
            maker = def_use.definitions.get(array)
            position = home.statements.index(maker) + 1 if maker in home.statements else 0
            home.statements.insert(position, call)
            first.name = array.name and f"{array.name}_{call.function.__name__}"
        replace_in(backward, repeats)

    def children(self, backward: Block, repeats: bool) -> None:
        is_paired, earlier = backward in self.sweep.paired, len(self.stacks)
        for statement in list(backward.statements):
            self.region(statement, backward, repeats and not is_paired)
        if is_paired:  # What is pushed in it is popped in it.
            backward.statements[:0] = self.stacks[earlier:]
            del self.stacks[earlier:]

    def region(self, backward: Statement, parent: Block, repeats: bool) -> None:
        forward = self.sweep.reversed_from.get(backward)
        if isinstance(backward, Loop) and forward:
            self._loop(forward, backward, parent, repeats)
            return
        for position, block in enumerate(blocks_of(backward)):
            self.children(block, repeats)
            if isinstance(forward, If) and repeats:
                self.by_stack([blocks_of(forward)[position]], [], block, "saved")
            elif isinstance(forward, If):
                self._by_results(forward, blocks_of(forward)[position], block)

    def _by_results(self, branch: If, arm: Block, backward: Block) -> None:
        """Pass the values of an arm that runs at most once out through the branch's results."""
        for original, copy in self._provide([arm], [], backward, {}).items():
            branch.results.append(copy)
            for each in (branch.then, branch.orelse):
                each.yields.append(original if each is arm else UNDEFINED)

    def by_stack(
        self,
        scope: list[Block],
        header: list[Var],
        backward: Block,
        name: str,
        given: dict[Var, Operand] | None = None,
        counts: bool = False,
    ) -> Var | None:
        """Push as the innermost forward block ends, and pop as the backward one starts."""
        saved = self._provide(scope, header, backward, given or {})
        if not saved and not counts:
            return None
        stack, span = Var(types.Stack(), name), self._span_of(scope[0])
        self.stacks.append(Call([stack], list, [], {}, self.sweep.closing_span))
        scope[-1].statements.append(Push(stack, list(saved), span))
        backward.statements.insert(0, Pop(list(saved.values()), stack, span))
        return stack

    def _span_of(self, block: Block) -> Span:
        owner = self.def_use.owners.get(block)
        return derived(owner.span) if owner else self.sweep.closing_span

    def _loop(self, forward: Loop, backward: Loop, parent: Block, repeats: bool) -> None:
        scope = [forward.body]
        can_skip = not (self.in_callee or forward.recomputed)
        while can_skip and (arm := self._only_working_arm(backward, scope[-1])):
            scope.append(arm)
        earlier = len(self.stacks)
        self.children(backward.body, repeats=True)
        if forward.recomputed:
            recomputing.recompute(self.sweep, forward, backward, self.stacks[earlier:])
            del self.stacks[earlier:]
        is_counted = forward.stop is not None or forward.bounds is None or len(scope) > 1
        if not is_counted:
            self.by_stack(
                scope, forward.carried, backward.body, "steps", {forward.index: backward.index}
            )
            return
        stack = self.by_stack(
            scope, [forward.index, *forward.carried], backward.body, "steps", counts=True
        )
        span, count = backward.span, Var(types.INT)
        assert stack
        if self.in_callee:  # A recursive call may push on the same stack in the middle of a pass.
            passes, counted = Var(types.INT, "passes"), Var(types.INT, "passes")
            forward.body.statements.append(
                Call([counted], operator.add, [passes, Const(1)], {}, span)
            )
            forward.body.yields.append(counted)
            forward.initial.append(Const(0))
            forward.carried.append(passes)
            forward.results.append(count)
        elif repeats:  # The stack also holds the passes of this loop's earlier runs.
            home = self.def_use.points[forward].blocks[-1]
            before, after = Var(types.INT, "earlier"), Var(types.INT)
            count.name, position = "passes", home.statements.index(forward)
            home.statements[position : position + 1] = [
                Call([before], len, [stack], {}, span),
                forward,
                Call([after], len, [stack], {}, span),
                Call([count], operator.sub, [after, before], {}, span),
            ]
        else:
            measure = Call([count], len, [stack], {}, span)
            parent.statements.insert(parent.statements.index(backward), measure)
        backward.bounds, backward.reverse, backward.index.name = (
            (Const(0), count, Const(1)),
            True,
            "",
        )

    def _only_working_arm(self, loop: Loop, forward: Block) -> Block | None:
        """Have a backward loop skip the passes that do nothing, if one branch tells them apart.

        Returns the forward arm whose passes remain.
        """
        if len(loop.body.statements) != 1 or not isinstance(branch := loop.body.statements[0], If):
            return None
        original = self.sweep.reversed_from.get(branch)
        if original not in forward.statements:
            return None

        def yields(arm: Block) -> list[Operand]:
            taken: dict[Operand, Operand] = dict(zip(branch.results, arm.yields, strict=True))
            return [taken.get(value, value) for value in loop.body.yields]

        for side, (working, idle) in enumerate(
            [(branch.then, branch.orelse), (branch.orelse, branch.then)]
        ):
            if not idle.statements and yields(idle) == loop.carried:
                loop.body = Block(working.statements, yields(working))
                return blocks_of(original)[side]
        return None

    def _provide(
        self, scope: list[Block], header: list[Var], backward: Block, given: dict[Var, Operand]
    ) -> dict[Var, Var]:
        """Rewrite a backward block to use copies of a forward scope's values.

        Those that can be computed again are. Returns the others, each with its copy.
        """
        makers: dict[Var, Statement | None] = dict.fromkeys(header)
        makers |= {
            result: each
            for block in scope
            for each in block.statements
            for result in results_of(each)
        }
        needed = {each: None for each in used_in(backward) if each in makers}
        copies, saved = dict(given), {}
        recomputed: list[Statement] = []

        def is_at_hand(variable: Var, effort: int) -> bool:
            if variable not in makers or variable in copies:
                return True
            return (variable in needed and effort < _LONGEST_RECOMPUTATION) or is_recomputable(
                variable, effort
            )

        def is_recomputable(variable: Var, effort: int) -> bool:
            maker = makers[variable]
            if (
                not effort
                or not isinstance(maker, Call)
                or not self._is_cheap(maker, makers.__contains__)
            ):
                return False
            if _is_light(maker) and self._broadcasts(maker):  # Its operands are less to save.
                return True
            return all(is_at_hand(each, effort - 1) for each in variables_in(*operands_of(maker)))

        def copy_of(variable: Var) -> Operand:
            if variable in makers and variable not in copies:
                copy, maker = dataclasses.replace(variable), makers[variable]
                if isinstance(maker, Call) and is_recomputable(variable, _LONGEST_RECOMPUTATION):
                    again = dataclasses.replace(maker, results=[copy], span=derived(maker.span))
                    replace_operands(again, copy_of)
                    recomputed.append(again)
                else:
                    saved[variable] = copy
                copies[variable] = copy
            return copies.get(variable, variable)

        for variable in makers:  # In program order, so that the recursion stays shallow.
            if variable in needed:
                copy_of(variable)
        replace_in(backward, copies)
        _place_before_uses(backward, recomputed)
        return saved

    def _is_cheap(self, call: Call, is_local: Callable[[Var], bool]) -> bool:
        """Tell whether computing a call again gives the same result, and beats saving that."""
        if call.effect is not Effect.PURE or call.unpacks or not call.args:
            return False
        original = self.sweep.repeated.get(call, call)
        assert isinstance(original, Call)
        function, first, (result,) = call.function, call.args[0], call.results
        if has_trait(function, Trait.QUERY):
            return isinstance(first.type, types.Num)
        if function is operator.getitem and isinstance(first.type, types.Num):
            if not inference.is_basic(call.args[1]) or not isinstance(first, Var):
                return False
            return types.is_array(result.type) or self._reads_lasting_arrays(original)
        if function is np.transpose:
            return True
        if any(types.is_mutable(each.type) for each in (result, *operands_of(call))):
            return _is_light(call) and self._reads_lasting_arrays(original)
        scales = function is operator.truediv and isinstance(call.args[1], Const)
        is_cheap = scales or operations.is_one_of(function, _CHEAP)
        is_invariant = is_cheap and not any(map(is_local, variables_in(*call.args)))
        return is_invariant or not types.is_differentiable(result.type)

    def _reads_lasting_arrays(self, call: Call) -> bool:
        """Tell whether a call of the user's would find its arrays the same, and leaves its own."""
        point, aliases = self.sweep.def_use.points.get(call), self.sweep.aliases
        if point is None or aliases.is_written(call.results[0]):
            return False
        return not any(aliases.is_overwritten(each, point) for each in variables_in(*call.args))

    def _broadcasts(self, call: Call) -> bool:
        """Tell whether a call's result has more axes than any operand, not counting unit ones."""
        original = self.sweep.repeated.get(call, call)
        assert isinstance(original, Call)
        whole, *parts = map(self.sweep.shapes.of, [*original.results, *original.args])
        is_ranked = all(isinstance(each, tuple) for each in (whole, *parts))
        return is_ranked and all(sum(map(bool, x)) < sum(map(bool, whole)) for x in parts)


def _is_light(call: Call) -> bool:
    """Tell whether an operation on arrays costs less than a trip through memory."""
    if not all(isinstance(each.type, types.Num) for each in operands_of(call)) or call.kwargs:
        return False
    squares = call.function is operator.pow and getattr(call.args[1], "value", 0) == 2
    return squares or operations.is_one_of(call.function, (*_CHEAP, *_COMPARISONS))


def _place_before_uses(block: Block, calls: list[Statement]) -> None:
    """Put each recomputation just ahead of the statement that first needs it, under its line."""
    waiting = {results_of(call)[0]: call for call in calls}
    placed: list[Statement] = []

    def place(variables: Iterable[Var], span: Span | None) -> None:
        for variable in variables:
            if call := waiting.pop(variable, None):
                place(variables_in(*operands_of(call)), span)
                call.span = span or call.span
                placed.append(call)

    for statement in block.statements:
        if waiting:
            place(used_in(Block([statement])), statement.span)
        placed.append(statement)
    place(variables_in(*block.yields), placed[-1].span if placed else None)
    block.statements = placed
