"""Instruments a derivative with run-time checks for singular points.

`add_notes` follows each suspect call of a traced function with a marker, `note`, which the
transforms carry along. Finished code then takes one of three forms:

- `without_notes` is what the user reads.
- `flagged` runs, and also returns whether any event happened.
- `counting` is cut down to the events, and counts them at the points around a suspect one.

Under `jit`, nothing around an inner derivative will check it. So the front end follows it with a
question, `is_suspect`, and a branch that calls the real derivative: see `frontend.repairs`.

The code that probes those points is traced anew. It notes every pole and every pass of a loop that
might not end, prints nothing, and moves the point of each inner derivative along with its own.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeGuard

import numpy as np

from tapec.analysis import effects, singularities
from tapec.analysis.singularities import Suspect, Suspects
from tapec.autodiff import finishing
from tapec.autodiff.builder import DerivativeBuilder, derived
from tapec.autodiff.writing import Writer
from tapec.ir import types
from tapec.ir.copying import copy_function
from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    Differentiate,
    Effect,
    Function,
    If,
    Invoke,
    Loop,
    Operand,
    Origin,
    Pack,
    Raise,
    Span,
    Statement,
    Store,
    Var,
    Watch,
    blocks_of,
    functions_of,
    inner_depths,
    is_constant,
    replace_in,
    walk,
)
from tapec.ir.program import Program, enclosed
from tapec.passes import lifting
from tapec.passes.dead_code import remove_dead_code
from tapec.passes.simplify import simplify_function
from tapec_runtime import kernels, registry
from tapec_runtime.singular import events, moves
from tapec_runtime.singular.events import MOST_MARGINS, NANS, OUTPUT_NAMES, PASS, QUIET, Kind, Site

_INT = types.Num(np.dtype(np.int64), 0, types.Form.NUMPY)
_COUNTS = types.Num(np.dtype(np.int64), 1, types.Form.ARRAY)
_GAPS = types.Num(np.dtype(np.float64), 1, types.Form.ARRAY)
_MARGINS = types.Num(np.dtype(np.float64), 3, types.Form.ARRAY)


def note(site: Site, value: Any) -> NoReturn:
    """Marks an event. The value is a mask of the singular elements, or a search's gaps."""
    raise AssertionError("a marker never runs")


def _note(site: Site, value: Operand, span: Span) -> Call:
    args, origin = [Const(site), value], Origin(is_sink=True)
    return Call([Var(types.NONE)], note, args, {}, derived(span), Effect.ORDERED, origin=origin)


def _site_of(statement: Statement) -> Site | None:
    if isinstance(statement, Call) and statement.function is note:
        return statement.args[0].value  # type: ignore[union-attr,no-any-return]
    return None


def sites_in(function: Function) -> list[Site]:
    statements = (each for f in functions_of(function) for each in walk(f.body))
    return list(dict.fromkeys(filter(None, map(_site_of, statements))))


def _blocks(entry: Function) -> Iterator[Block]:
    for function in functions_of(entry):
        yield function.body
        for statement in list(walk(function.body)):
            yield from blocks_of(statement)


# Adding notes.


def add_notes(b: DerivativeBuilder, program: Program, order: int, is_delayed: bool) -> None:
    """Note the events of a settled program, whose inner derivatives are not yet expanded.

    It will be differentiated `order` times. If it `is_delayed`, the backward sweep runs later than
    the call.
    """
    depths = inner_depths(program.function)
    starts = [each for each in depths if _starts_derivative(each)]
    is_differentiated, order = order > 0, order + max(depths.values(), default=0)
    # Without effects, the optimistic code finds a pole by the NaN that it makes.
    with_poles = singularities.has_poles(program) and (
        b.probes or is_delayed or not effects.can_run_twice(program)
    )
    if singularities.may_have_suspects(program, order, with_poles):
        for part in [program] if is_differentiated else _inner_parts(program, depths):
            inner = (x for x in inner_depths(part.function) if _starts_derivative(x))
            watched = [*program.watched, *(each for call in inner for each in call.results)]
            suspects = Suspects(dataclasses.replace(part, watched=watched), order, with_poles)
            _add_for(b, part, suspects, list(suspects))
    if starts and singularities.may_give_nan(program):
        program.function.body.statements.insert(0, _note(QUIET, Const(False), b.span))
    if b.probes:
        _prepare_probing(b, program)


def _inner_parts(program: Program, depths: dict[Statement, int]) -> Iterator[Program]:
    """Yield each outermost inner derivative as a program, and then put its statements back.

    The loops around it are not differentiated, so they are no searches or iterations of its own.
    """
    for block in list(_blocks(program.function)):
        statements = block.statements
        for start in [x for x in statements if _starts_derivative(x) and depths[x] == 1]:
            first = statements.index(start)
            ends = (x for x in statements[first:] if isinstance(x, Differentiate))
            last = next((statements.index(x) for x in ends if depths[x] == 1), len(statements) - 1)
            part = enclosed(Block(statements[first : last + 1]), [])
            part.recoverable = program.recoverable
            yield part
            statements[first : last + 1] = part.function.body.statements


def _starts_derivative(statement: Statement) -> TypeGuard[Watch]:
    return isinstance(statement, Watch) and issubclass(statement.end, Differentiate)


def _add_for(
    b: DerivativeBuilder, program: Program, suspects: Suspects, found: list[Suspect]
) -> None:
    writer, outer = Writer(b, program) if found else None, (b.block, b.span)
    places: dict[tuple[Call, Kind], int] = {}
    for suspect in found:
        assert writer
        call, loop, name = suspect.call, suspect.loop, registry.name_of(suspect.rule.function)
        b.block, b.span = Block(), derived(call.span)
        place = places.setdefault((call, suspect.kind), len(places))
        site = Site(suspect.kind, name, call.span.location, place)
        value = _noted(writer, suspect)
        if is_constant(value, False):
            continue
        added = [*b.block.statements, _note(site, value, call.span)]
        if loop and not suspect.sides:  # It reads `stop`, which is known only at the end of a pass.
            loop.body.statements += added
        else:
            block = suspects.def_use.points[call].blocks[-1].statements
            after = block.index(call) + 1
            block[after:after] = added
    b.block, b.span = outer


def _noted(writer: Writer, suspect: Suspect) -> Operand:
    call, rule, kind, sides, loop, lags, test = suspect
    assert rule.singularity
    if loop:
        stop = loop.stop or Const(False)
        passes = [loop.index, loop.bounds[0] if loop.bounds else Const(0)]
        if not sides:
            return writer.apply(_stops_at_once, [stop, *passes, Const(int(lags))], {})
        if kind is Kind.CONVERGED:
            return writer.apply(_starts_near, [*sides, *passes, Const(int(lags))], {})
        return writer.apply(_is_zero_early, [sides[0], *passes, Const(int(lags))], {})
    if kind is Kind.SEARCH:
        assert sides
        if not all(types.is_real(each.type) for each in sides):
            return writer.b.emit(events.any_gaps, sides, _GAPS)
        is_scalar = all(types.is_scalar(each.type) for each in sides)
        return (
            writer.call(operator.sub, *sides) if is_scalar else writer.apply(events.gaps, sides, {})
        )
    if sides:
        return writer.apply(test, _as_python_floats(writer, sides), {})
    ans = Pack(tuple, tuple(call.results)) if call.unpacks else call.results[0]
    if kind is Kind.TIE and isinstance(ans, Var) and ans.type == types.ANY:
        return writer.b.emit(rule.singularity.where, [ans, *call.args], types.ANY)
    return writer.apply(rule.singularity.where, [ans, *call.args], call.kwargs)


def _as_python_floats(writer: Writer, sides: Sequence[Operand]) -> Sequence[Operand]:
    """Convert a pair of doubles. NumPy is slow to combine its own bools with Python's."""
    doubles = [
        x for x in sides if types.is_scalar(x.type) and types.same_dtype(x.type, types.FLOAT)
    ]
    if not all(each in doubles or each.type == types.INT for each in sides):
        return sides
    return [writer.call(float, each) if each in doubles else each for each in sides]


def _stops_at_once(stop: Any, index: int, first: int, lag: int) -> Any:
    return bool(stop) & (index - first <= lag)


def _starts_near(value: Any, bound: Any, index: int, first: int, lag: int) -> Any:
    if index - first != lag:
        return False
    is_near = bool(np.all(events.is_nearly_converged(abs(value), bound)))
    return is_near & bool(np.any(abs(value) > abs(bound)))


def _is_zero_early(value: Any, index: int, first: int, lag: int) -> Any:
    """A series that stops at a term of exactly zero has left out terms that have a slope."""
    return (value == 0) & (index - first <= 1 + lag)


def _prepare_probing(b: DerivativeBuilder, program: Program) -> None:
    for callee in functions_of(program.function)[1:]:
        callee.body.statements.insert(0, _note(PASS, Const(True), b.span))
    remove_output(program.function)
    for block in _blocks(program.function):
        for statement in list(block.statements):
            if isinstance(statement, Loop) and not statement.bounds:
                statement.body.statements.insert(0, _note(PASS, Const(True), statement.span))
            elif _starts_derivative(statement):
                at, moves = block.statements.index(statement), Block()
                statement.args = [_moved(each, moves, statement.span) for each in statement.args]
                block.statements[at:at] = moves.statements


def remove_output(function: Function) -> None:
    """Keep a function from printing or logging, since its call repeats another."""
    for block in _blocks(function):
        block.statements = [each for each in block.statements if not _is_output(each)]


def _is_output(statement: Statement) -> bool:
    if not (isinstance(statement, Call) and statement.origin.is_sink):
        return False
    function = statement.function
    name = getattr(function, "name", None) or getattr(function, "__name__", None)
    return name in OUTPUT_NAMES and statement.results[0].type == types.NONE


@registry.nondifferentiable
def displacement(leaf: Any) -> Any:
    """Return how far the present probe moves the point of an inner derivative."""
    return moves.displacement(leaf, events.current.step or 0.0)


def _moved(leaf: Operand, block: Block, span: Span) -> Var:
    offset = _emit(block, derived(span), displacement, [leaf], leaf.type)
    return _emit(block, derived(span), operator.add, [leaf, offset], leaf.type)


def note_nans(adjoint: Function, gradients: list[Operand]) -> None:
    """Note a NaN in the gradients of an adjoint that still has its `SweepBoundary`."""
    body, span = adjoint.body, adjoint.body.statements[-1].span
    turning = len(body.statements) - len(finishing.backward_part(adjoint))
    body.statements.insert(turning, _note(QUIET, Const(False), span))
    has_nan = _emit(body, derived(span), kernels.any_nan, gradients, types.BOOL)
    body.statements.append(_note(NANS, has_nan, span))


def _emit(block: Block, span: Span, function: Any, args: Sequence[Operand], kind: Any) -> Var:
    block.statements.append(call := Call([Var(kind)], function, list(args), {}, span))
    return call.results[0]


# The three forms.


def without_notes(function: Function) -> Function:
    if not sites_in(function):
        return function
    function = copy_function(function)
    for block in _blocks(function):
        block.statements = [each for each in block.statements if not _site_of(each)]
    remove_dead_code(function, set())
    return function


def flagged(entry: Function) -> Function:
    """Return a copy that has one more yield, which tells whether any event happened."""
    entry = copy_function(entry)
    # A NaN that the backward sweep makes may yet be mended, so it is no cause for a warning.
    finishing.ignore_errors(
        itertools.dropwhile(lambda x: _site_of(x) is not QUIET, walk(entry.body))
    )
    functions = functions_of(entry)
    noting = {x for x in functions if x is entry or sites_in(x) or has_questions(x)}
    for function in (each for each in functions if each in noting):
        function.body.yields.append(_flag_through(function.body, Const(False), noting))
    remove_dead_code(entry, set())
    return entry


def _is_question(statement: Statement) -> TypeGuard[Call]:
    return isinstance(statement, Call) and statement.function is singularities.is_suspect


def answered(entry: Function) -> Function:
    """Return a copy in which each `is_suspect` tells of the events since the last one."""
    entry = flagged(entry)
    entry.body.yields.pop()
    simplify_function(entry)
    return entry


def unquestioned(entry: Function) -> Function:
    """Return a `flagged` copy that trusts its inner derivatives, and so makes none again."""
    entry, answers = copy_function(entry), dict[Var, Operand]()
    for block in _blocks(entry):
        for at, question in enumerate(block.statements):
            if _is_question(question):
                answers[question.results[0]] = Const(False)
                block.statements[at] = _note(NANS, question.args[0], question.span)
    simplify_function(entry, answers)
    return flagged(entry)


def has_questions(entry: Function) -> bool:
    return any(_is_question(x) for each in functions_of(entry) for x in walk(each.body))


def _flag_through(block: Block, flag: Operand, noting: set[Function]) -> Operand:
    """Replace a block's notes by a flag that is handed along, and return its last value."""
    statements, block.statements = block.statements, []
    for statement in statements:
        raised: Operand | None = None
        if site := _site_of(statement):
            if site is not PASS and site is not QUIET:
                raised = _any(block, statement, site)
        elif _is_question(statement):
            statement.function, statement.effect = operator.or_, Effect.PURE
            statement.args, flag = [flag, *statement.args], Const(False)
            block.statements.append(statement)
        else:
            block.statements.append(statement)
        if isinstance(statement, Invoke) and statement.callee in noting:
            statement.results.append(raised := Var(types.BOOL))
        elif isinstance(statement, If) and _has_notes(statement, noting):
            for arm in blocks_of(statement):
                arm.yields.append(_flag_through(arm, flag, noting))
            statement.results.append(flag := Var(types.BOOL, "is_suspect"))
        elif isinstance(statement, Loop) and _has_notes(statement, noting):
            statement.initial.append(flag)
            statement.carried.append(carried := Var(types.BOOL, "is_suspect"))
            statement.body.yields.append(_flag_through(statement.body, carried, noting))
            statement.results.append(flag := Var(types.BOOL, "is_suspect"))
        if raised and is_constant(flag, False):
            flag = raised
        elif raised:
            flag = _emit(block, derived(statement.span), operator.or_, [flag, raised], types.BOOL)
    return UNDEFINED if statements and isinstance(statements[-1], Raise) else flag


def _has_notes(region: Statement, noting: set[Function]) -> bool:
    inner = walk(Block([region]))
    return any(
        _site_of(x) or _is_question(x) or (isinstance(x, Invoke) and x.callee in noting)
        for x in inner
    )


def _any(block: Block, marker: Any, site: Site) -> Operand:
    mask = Const(True) if site.kind is Kind.SEARCH else marker.args[1]
    if mask.type == types.BOOL:
        return mask
    if not types.is_scalar(mask.type):
        kind = types.Num(np.dtype(bool), 0, types.Form.NUMPY)
        mask = _emit(block, marker.span, np.any, [mask], kind)
    return _emit(block, marker.span, bool, [mask], types.BOOL)


def counting(program: Program, moves_inputs: bool = False) -> tuple[Function, list[Site]]:
    """Return code that only counts a traced function's events, and the site of each count.

    It has two more parameters. `counts` has an element for each site, and then the passes made and
    the most that are allowed. `margins` keeps the gaps of each search, by site and then by pass.
    """
    program = program.copy()
    entry = program.function
    sites = [each for each in sites_in(entry) if each is not PASS and each is not QUIET]
    counts, margins = Var(_COUNTS, "counts"), Var(_MARGINS, "margins")
    for block in _blocks(entry):
        statements, block.statements = block.statements, []
        for statement in statements:
            if (site := _site_of(statement)) is None:
                block.statements.append(statement)
            elif site is not QUIET:
                at = len(sites) if site is PASS else sites.index(site)
                _count(block, statement, at, counts, margins)
    if moves_inputs:
        _move_inputs(program)
    entry.parameters += [counts, margins]
    entry.body.yields = [Const(None)]
    lifting.close_callees(entry)
    remove_dead_code(entry, set(), keeps_errors=False)
    return entry, sites


def _move_inputs(program: Program) -> None:
    body = program.function.body
    reads = [s for s in body.statements if program.inputs.keys() & getattr(s, "results", ())]
    rest, moves = Block([each for each in body.statements if each not in reads]), Block()
    span = body.statements[-1].span
    replace_in(rest, {each: _moved(each, moves, span) for each in program.watched})
    body.statements = [*reads, *moves.statements, *rest.statements]


def _count(block: Block, marker: Any, at: int, counts: Var, margins: Var) -> None:
    site, value, span = marker.args[0].value, marker.args[1], marker.span
    amount: Operand = Const(1)
    if site.kind is Kind.SEARCH:
        seen = _emit(block, span, operator.getitem, [counts, Const(at)], _INT)
        column = _emit(block, span, np.minimum, [seen, Const(MOST_MARGINS)], _INT)
        block.statements.append(Store(margins, Pack(tuple, (Const(at), column)), value, span))
    elif site is not PASS:
        if types.is_scalar(value.type):
            amount = _emit(block, span, bool, [value], types.BOOL)
        else:
            amount = _emit(block, span, np.count_nonzero, [value], _INT)
    block.statements.append(Store(counts, Const(at), amount, span, accumulate=True))
    if site is PASS:
        made, most = (
            _emit(block, span, operator.getitem, [counts, Const(each)], _INT)
            for each in (at, at + 1)
        )
        kind = types.Num(np.dtype(bool), 0, types.Form.NUMPY)
        is_over = _emit(block, span, operator.gt, [made, most], kind)
        stopping, own = Block(), dataclasses.replace(span, derived=False)
        error = _emit(stopping, own, TimeoutError, [], types.Object(TimeoutError))
        stopping.statements.append(Raise(error, own))
        block.statements.append(If([], is_over, stopping, Block(), own))
