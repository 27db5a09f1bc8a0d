"""Traces one call of a function into a `Program`, as often as it takes for the facts to settle."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import linecache
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from tapec.analysis import integers, powers
from tapec.analysis.activity import Activity, Obstacle
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.analysis.effects import can_run_twice
from tapec.artifacts import guards, overlaps
from tapec.artifacts.guards import ARGS, FUNCTION, KWARGS, Condition, Term, Truth
from tapec.artifacts.outcomes import Assumptions
from tapec.frontend import calls, contents, label_checks, mapping, outside, restarts, tables
from tapec.frontend.effort import Effort
from tapec.frontend.externals import External
from tapec.frontend.tracer import Facts, Restart, Tracer, Unreachable
from tapec.frontend.values import Value
from tapec.ir import types, verifier
from tapec.ir.builder import Builder
from tapec.ir.nodes import (
    NONE,
    Block,
    Call,
    Const,
    Effect,
    Function,
    If,
    InnerEnd,
    Invoke,
    Operand,
    Origin,
    Outline,
    Raise,
    Span,
    Statement,
    Var,
    Watch,
    functions_of,
    inner_values,
    operands_of,
    walk,
)
from tapec.ir.program import Input, Program
from tapec.passes import lifting, simplify, updates
from tapec.passes.overlaps import guard_overlapping_stores
from tapec.system.lean import dataclass
from tapec.system.signatures import Slot, positional_names
from tapec_runtime import kernels, nests
from tapec_runtime.errors import CompileError, Location, Unforeseen, caller_location
from tapec_runtime.mapped_axes import Axes

#: Stands for the result of a function that always raises.
NEVER_RETURNED = Const(np.nan)
#: Turns the function's result into the values to differentiate, and the others to return.
Outputs = Callable[[Tracer, Value], tuple[list[Operand], list[Operand]]]


@dataclass
class Subject:
    """The call to trace, and the arguments of it to differentiate."""

    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    slots: Sequence[Slot] = ()
    #: How the guard gets `function`, and what it must check first.
    term: Term = FUNCTION
    premises: Sequence[Condition] = ()
    #: Also differentiate in every tensor that the function reads, as if each were one more slot.
    reads_tensors: bool = False
    #: Keywords that are the transform's own, and are not passed on.
    reserved: tuple[str, ...] = ()
    #: How many times the trace will be differentiated.
    order: int = 1
    #: The `in_axes` and `out_axes` over which the function is mapped, if it is.
    axes: tuple[Axes, ...] = ()
    assumptions: Assumptions = Assumptions(may_restart=False, still_tables=False, still_twins=False)
    allowance: float = math.inf
    #: The tracer of the latest attempt. Its guard says when the same outcome is to be expected.
    tracer: Tracer | None = None


@dataclass
class Nest:
    """The containers of a differentiated argument. A leaf that is no setting has a variable."""

    kind: type | None = None
    parts: dict[Any, Nest] = field(default_factory=dict)
    leaf: Var | None = None

    def leaves(self) -> Iterator[Var]:
        if self.leaf:
            yield self.leaf
        for part in self.parts.values():
            yield from part.leaves()

    def filled(self, b: Builder, values: Iterator[Operand]) -> Operand:
        """Add the code that builds the same containers around other values."""
        if self.kind is None:
            return next(values) if self.leaf else NONE
        parts = tuple(part.filled(b, values) for part in self.parts.values())
        return b.container(self.kind, tuple(self.parts), parts)


@dataclass
class Trace:
    program: Program
    tracer: Tracer
    #: One for each slot.
    nests: list[Nest]


def trace(subject: Subject, outputs: Outputs) -> Trace:
    """Return a program in which nothing stands in the way of differentiation, or raise."""
    location = _location_of(subject.function)
    allowed = subject.assumptions
    # Without a restart to fall back on, the program has to test ahead for what it can.
    facts = Facts(
        Effort(location.file, subject.allowance),
        allowed if allowed.may_restart else _cautious(allowed),
    )
    while True:
        t = subject.tracer = Tracer(facts, Span(location))
        t.order = subject.order
        try:
            traced = _trace_once(t, subject, outputs)
        except Restart:
            continue
        program = traced.program
        lifting.close_callees(program.function)
        verifier.after_pass(program.function)
        _require_floats(t, program)
        for tidy in (simplify.simplify, updates.lower_updates):
            tidy(program)
            verifier.after_pass(program.function)
        if _is_settled(t, program) and _can_restart(t, program) and _check_powers(t, program):
            integers.keep_exact(
                _statements(program),
                [
                    *program.function.body.yields[: program.outputs],
                    *inner_values(_statements(program)),
                ],
            )
            # Such code serves positive inputs too, and would shut out their quicker code for good.
            t.externals.guard.is_portable &= not (
                facts.complex_powers or t.relied_on.known_branches
            )
            return traced
        # The rest may have been due to what is now opened up.
        facts = Facts(
            facts.effort,
            facts.assumptions,
            active=facts.active,
            complex_powers=facts.complex_powers,
        )


def _cautious(assumptions: Assumptions) -> Assumptions:
    return assumptions._replace(no_errors=False, known_branches=False, may_restart=False)


def _can_restart(t: Tracer, program: Program) -> bool:
    """Work out how to undo a call, if the program needs that. Or else have it traced not to."""
    if not t.relied_on.may_restart:
        return True
    t.restart = restarts.plan(t, program)
    if not t.restart:
        t.facts.assumptions = _cautious(t.facts.assumptions)
    return bool(t.restart)


def _statements(program: Program) -> list[Statement]:
    return [x for each in functions_of(program.function) for x in walk(each.body)]


def _check_powers(t: Tracer, program: Program) -> bool:
    """Check at run time that Python's powers are real, or tell that their types must change.

    If such a check fails, the call starts again. So a function with effects cannot rely on one.
    """
    doubtful = powers.taken_for_real(_statements(program))
    if not doubtful:
        return True
    if not (t.facts.assumptions.real_powers and (t.restart or can_run_twice(program))):
        doubtful = {call: signs for call, signs in doubtful.items() if not _guard_signs(t, signs)}
        if news := {call.origin.site for call in doubtful} - t.facts.complex_powers - {None}:
            t.facts.complex_powers |= news
            return False
    t.relied_on = t.relied_on._replace(real_powers=bool(doubtful))
    points = DefUse(program.function).points
    for call in doubtful:
        check = Call(
            [Var(types.NONE)],
            kernels.check_power,
            [*call.args],
            {},
            call.span,
            Effect.ORDERED,
            origin=Origin(is_sink=True),
        )
        statements = points[call].blocks[-1].statements
        statements.insert(statements.index(call), check)
    return True


def _guard_signs(t: Tracer, values: set[Operand]) -> bool:
    """Have the guard check that values are not negative, if they are all inputs that are not."""
    inputs = [each for variable, each in t.externals.variables.items() if variable in values]
    usable = [each for each in inputs if type(each.example) in (int, float) and each.example >= 0]
    if len(usable) < len(values):
        return False
    for each in usable:
        t.externals.guard.require(Truth(guards.applied(operator.le, 0, each.term)))
    return True


def _require_floats(t: Tracer, program: Program) -> None:
    if statement := integers.first_reliance([*_statements(program), *t.dtype_reads]):
        raise CompileError(
            "The compiler cannot tell whether a number is an int or a float, and here it matters.",
            "If it is meant to be a float, write 0.0 for 0, or 2.0 ** k for 2 ** k.",
            statement.span.location,
        )


def _location_of(function: Any) -> Location:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return caller_location() or Location("<unknown>", 0, "", "")
    text = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return Location(code.co_filename, code.co_firstlineno, code.co_name, text)


def _trace_once(t: Tracer, subject: Subject, outputs: Outputs) -> Trace:
    externals = t.externals
    for premise in subject.premises:
        externals.guard.require(premise)
    externals.tensors = [] if subject.reads_tensors else None
    externals.require_equal(guards.applied(len, ARGS), len(subject.args))
    if subject.kwargs:
        externals.require_equal(guards.applied(tuple, KWARGS), tuple(subject.kwargs))
    else:
        externals.guard.require(Truth(KWARGS, False))
    kwargs = {name: v for name, v in subject.kwargs.items() if name not in subject.reserved}
    names = positional_names(subject.function, len(subject.args))
    sources: list[tuple[Slot, Term, Any, str]] = [
        *((i, ARGS, value, names[i]) for i, value in enumerate(subject.args)),
        *((name, KWARGS, value, name) for name, value in kwargs.items()),
    ]
    arguments = {
        slot: externals.read(
            guards.item(holder, slot),
            value,
            name,
            is_argument=not subject.reads_tensors,  # A step's code gets each part on its own.
            watched=slot in subject.slots,
        )
        for slot, holder, value, name in sources
    }
    for external in arguments.values():
        externals.variable(external)
    watched = [_watch(t, arguments[slot]) for slot in subject.slots]
    values = {slot: outside.traced(t, external) for slot, external in arguments.items()}
    function = outside.traced(t, externals.read(subject.term, subject.function, "function"))

    args = [values[position] for position in range(len(subject.args))]
    call = functools.partial(mapping.call, axes=subject.axes) if subject.axes else calls.call
    try:
        result = call(t, function, args, {name: values[name] for name in kwargs})
        with calls.as_caller(t):
            differentiated, passed = outputs(t, result)
            if not subject.reads_tensors:
                restarts.commit(t)
    except Unreachable:
        # The transforms add code at the end, so the last `raise` must not look certain.
        last = t.block.statements[-1]
        if isinstance(last, Raise):
            always = Call([Var(types.BOOL)], bool, [Const(1)], {}, last.span, Effect.ORDERED)
            raises = If([], always.results[0], Block([last]), Block(), last.span)
            t.block.statements[-1:] = [always, raises]
        differentiated, passed = outputs(t, NEVER_RETURNED)
    watched += [Nest(leaf=data) for _, data in externals.tensors or ()]
    if not t.facts.effort.can_finish(t.size + len(externals.prologue.statements), t.looped):
        t.postpone()
    contents.require_distinct(t)
    contents.require_unread(t)

    body = Block([*externals.prologue.statements, *t.block.statements], [*differentiated, *passed])
    name = getattr(subject.function, "__name__", None) or type(subject.function).__name__.lower()
    program = Program(
        Function(name if name.isidentifier() else "f", list(externals.inputs), body),
        {variable: _input(external) for variable, external in externals.variables.items()},
        [leaf for nest in watched for leaf in nest.leaves()],
        len(differentiated),
        [
            v
            for v, external in externals.variables.items()
            if external.watched and nests.children(external.example)
        ],
    )
    program.recoverable = (*t.caught, Unforeseen)
    if (t.relied_on.still_tables or t.relied_on.still_twins) and tables.may_change(program):
        t.facts.assumptions = t.facts.assumptions._replace(still_tables=False, still_twins=False)
        raise Restart
    if t.labels:
        inputs = {name: external.example for name, external in externals.variables.items()}
        label_checks.insert(program, t.labels, inputs, returns_arrays=not subject.reads_tensors)
    return Trace(program, t, watched)


def _input(external: External) -> Input:
    shape = external.example.shape if isinstance(external.example, np.ndarray) else None
    is_own = external.is_argument and not external.path
    return Input(is_own, None if shape is None else tuple(size == 1 for size in shape))


def _watch(t: Tracer, external: External) -> Nest:
    example, externals = external.example, t.externals
    value, parts = outside.traced(t, external), nests.children(example)
    if parts is None:
        is_leaf = isinstance(value, Var) and isinstance(value.type, types.Num)
        return Nest(leaf=value if is_leaf and types.is_differentiable(value.type) else None)  # type: ignore[arg-type,union-attr]
    if isinstance(value, Var):
        t.refuse(f"The compiler cannot look inside a {type(example).__name__}.")
    if isinstance(example, dict):
        externals.require_keys(external)
    read = externals.item if isinstance(example, list | tuple | dict) else externals.attribute
    return Nest(type(example), {key: _watch(t, read(external, key)) for key in parts})


def _is_settled(t: Tracer, program: Program) -> bool:
    """Tell whether a program can be differentiated. If not, learn from that, or raise."""
    def_use = DefUse(program.function)
    aliases = Aliases(program, def_use)
    program.overlaps = _overlaps(t, aliases)
    if program.overlaps:
        aliases = Aliases(program, def_use)
    starts = [x for x in def_use.statements if isinstance(x, Watch) and x.end is not Outline]
    inner = [value for start in starts for value in start.results]
    activity = Activity(dataclasses.replace(program, watched=program.watched + inner), aliases)
    obstacles = activity.obstacles() if t.order else _inner_obstacles(program, aliases)
    written = (
        call
        for call in aliases.unexpanded
        if any(aliases.is_written(each) for each in call.results)
    )
    calls_in_the_way = (each.statement for each in obstacles if isinstance(each.statement, Call))
    news = {call.origin.site for call in (*calls_in_the_way, *written)} - t.facts.active - {None}
    news |= {site for site, made in t.plain_solves if _reads_varied(made, def_use, activity)}
    if news:
        t.facts.active |= news
        return False
    if obstacles:
        raise obstacles[0].error
    guard_overlapping_stores(program, aliases, activity)
    return True


def _inner_obstacles(program: Program, aliases: Aliases) -> list[Obstacle]:
    """Return the obstacles inside the inner functions. Their derivatives may go anywhere."""
    def_use, found, depth = aliases.def_use, [], 0
    in_callees = [x for x in def_use.statements if def_use.is_in_callee(def_use.points[x])]
    scope: list[Statement] = []
    for statement in def_use.statements:
        depth += isinstance(statement, Watch)
        scope += [statement] * bool(depth)
        depth -= isinstance(statement, InnerEnd)
        if scope and not depth:
            starts = (x for x in scope if isinstance(x, Watch) and x.end is not Outline)
            watched = [value for start in starts for value in start.results]
            calls_out = any(isinstance(each, Invoke) for each in scope)
            activity = Activity(dataclasses.replace(program, watched=watched), aliases)
            found += activity.obstacles([*scope, *in_callees * calls_out])
            scope = []
    return found


def _reads_varied(made: list[Statement], def_use: DefUse, activity: Activity) -> bool:
    """Tell whether a varied value is read by some statements, or by those now in their place."""
    positions = [def_use.points[each].position for each in made if each in def_use.points]
    return bool(positions) and any(
        positions[0] <= point.position <= positions[-1] and activity.is_varied(*operands_of(each))
        for each, point in def_use.points.items()
    )


def _overlaps(t: Tracer, aliases: Aliases) -> list[tuple[Var, Var]]:
    """Find the input arrays that overlap a written one, and guard that just those do."""
    inputs = t.externals.variables.items()  # A stand-in passes `isinstance`, but its data counts.
    arrays = {v: e for v, e in inputs if issubclass(type(e.example), np.ndarray)}
    pairs, holds = [], t.externals.require_outcome
    for written in [each for each in arrays if aliases.is_written(each)]:
        if holds(overlaps.overlaps_itself, arrays[written]):
            t.refuse(f"`{arrays[written].hint}` is written, and its elements share memory.")
        for other, external in arrays.items():
            if other is not written and holds(overlaps.overlap, arrays[written], external):
                pairs.append((written, other))
    return pairs
