"""Offers a function to the compiler, and records the compiled call as a single step.

The call works on the user's own arrays. If it raises, or meets a case that it was not made for, it
is undone and the tape makes it again, so the user's `except` sees just what it would have.
"""

from __future__ import annotations

import io
import itertools
import math
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tapec.fallback.instrument import HOOKS, plan_of
from tapec.fallback.reach import active_within
from tapec.fallback.routes import Function, carries, settled
from tapec.fallback.session import CompiledCall, Order, Path, Session, current
from tapec.frontend.effort import FIRST_ALLOWANCE
from tapec_runtime import nests
from tapec_runtime.errors import CompileError, EscapeError, NoRuleError, PerformanceWarning
from tapec_runtime.singular import events
from tapec_runtime.tape.access import node_of
from tapec_runtime.tape.decisions import is_heard
from tapec_runtime.tape.graph import Node, Value, context, escaped, plain, recorders, root_of
from tapec_runtime.tape.labels import any_has_labels
from tapec_runtime.tape.memory import WHOLE, memory_of, note_store, prepare_store
from tapec_runtime.tape.results import record_call
from tapec_runtime.tape.steps import CompiledStep, Parts, conjugate
from tapec_runtime.tape.tensor import Standin

#: What `attempt` gives if the tape has to make the call after all.
DECLINED = object()
# A function that does next to nothing is left to the tape once one run has called it this often.
_MOST_SLIGHT_CALLS = 8
# A library has hundreds of functions. One run traces only so much of its callees, each of which
# counts for at least a few statements. Loops are offered anyway.
_MOST_EFFORT, _LEAST_EFFORT = 3 * FIRST_ALLOWANCE, 250
_MOST_SEARCHED = 2000


def order_needed(session: Session) -> Order | None:
    """Return which derivatives a step would have to give now, or None if it could not."""
    if is_heard() or any(trace.records_itself for trace in context.traces):
        return None
    transposes = session.transposes + context.transposes
    depth = max(len(context.traces), 1) + transposes
    if depth == 1:
        return Order.REVERSE
    if depth > 2 or events.current.step is not None:
        return None
    return Order.FORWARD if transposes else Order.SECOND


def compiled_or(twin: Function, function: FunctionType, session: Session) -> Function:
    """Return what to call for one of the user's functions, whose instrumented form is `twin`."""
    code, calls = function.__code__, itertools.count()

    def call(*args: Any, **kwargs: Any) -> Any:
        if (
            code in session.declined
            or not session.compiler
            or order_needed(session) is not Order.REVERSE
        ):
            return twin(*args, **kwargs)
        if code not in session.offered and sum(session.offered.values()) >= _MOST_EFFORT:
            session.declined.add(code)
            return twin(*args, **kwargs)
        if not _meets_tensors(function, (*args, *kwargs.values()), session):
            return twin(*args, **kwargs)
        session.offered.setdefault(code, _LEAST_EFFORT)
        try:
            found = attempt(function, args, kwargs, session, Order.REVERSE, FIRST_ALLOWANCE)
        except CompileError as error:
            session.offered[code] += error.effort
            session.paths[id(code)] = Path(code, session.paths[id(code)].how, error)
            session.declined.add(code)
            plan_of(code).blame(error.blamed)
            found = DECLINED
        if code in session.declined and found is DECLINED:
            return twin(*args, **kwargs)
        if found is DECLINED:
            with session.uncompiled():  # Its own callees would meet the same case.
                return twin(*args, **kwargs)
        session.paths[id(code)] = Path(code, "compiled", compiled=session.latest)
        if session.latest.is_slight and next(calls) == _MOST_SLIGHT_CALLS:
            session.declined.add(code)
        return found

    return twin if code in session.declined else call


def solver_or(route: Function, solver: Function) -> Function:
    """Return what to call for a library's solver. It is slow on the tape, so it is offered."""

    def solve(*args: Any, **kwargs: Any) -> Any:
        return solver(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        session, arguments = current.session, (*args, *kwargs.values())
        order = order_needed(session) if session and session.compiler else None
        code = getattr(arguments[0], "__code__", None) if arguments else None
        if not (session and order) or (solver, code) in session.declined or not carries(arguments):
            return route(*args, **kwargs)
        try:
            found = attempt(solve, args, kwargs, session, order, math.inf)  # type: ignore[arg-type]
        except CompileError as error:
            session.declined.add((solver, code))
            if code:
                session.paths[id(code)] = Path(code, "tape", error)
            return route(*args, **kwargs)
        if found is not DECLINED and code:
            session.paths[id(code)] = Path(code, "compiled", compiled=session.latest)
        return route(*args, **kwargs) if found is DECLINED else found

    vars(solve)["solves"] = True
    return call


def _meets_tensors(function: FunctionType, arguments: Sequence[Any], session: Session) -> bool:
    """Search only so far, and the function's globals once. The tape is right either way."""
    if carries(each for each in arguments if isinstance(each, Value | np.ndarray)):
        return True
    own = function.__closure__ if function.__code__ in session.without_tensors else function
    for root in (*arguments, own):
        if next(active_within([root], most=_MOST_SEARCHED), None) is not None:
            return True
    session.without_tensors.add(function.__code__)
    return False


def attempt(
    function: FunctionType,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    session: Session,
    order: Order,
    allowance: float,
    may_repeat: bool = False,
) -> Any:
    """Make a call compiled, and return its result or `DECLINED`. May raise `CompileError`.

    With `may_repeat`, the function gives calls back as a matter of course.
    """
    assert session.compiler
    compiled = session.compiler(function, args, kwargs, order, allowance)
    step, name, session.latest = compiled.step, function.__name__, compiled.code
    session.compiles_left -= compiled.is_new
    _require_plain(compiled, name)
    # What it prints must not be repeated, nor be read back unseen.
    is_quiet = context.is_repeating or isinstance(sys.stdout, io.StringIO)
    if not compiled.save and (is_quiet or may_repeat):
        return DECLINED
    nodes = [node_of(tensor) for tensor in step.tensors]
    if len({*context.traces, *recorders(nodes)}) > max(len(context.traces), 1):
        return DECLINED  # On a library's thread, only the tensors know of the outer tape.
    owners = {id(plain(tensor)): node for tensor, node in zip(step.tensors, nodes, strict=True)}
    varied = step.varied[len(step.may_be_ints) :]
    memories = [
        prepare_store(array, nodes if is_varied else [owners.get(id(array))])
        for array, is_varied in zip(step.written, varied, strict=True)
    ]
    undo = compiled.save and compiled.save()
    try:
        whole, pullback = compiled.run()
    except Exception as error:
        if isinstance(error, MemoryError | PerformanceWarning):
            raise
        if not undo and not (isinstance(error, EscapeError) and error.needs_tape):
            cause = f"An exception ended `{name}` after it had printed, so it cannot be caught."
            escaped(EscapeError(cause, 'Move the printing out of it, or use backend="tape".'))
            raise
        if undo:
            undo()
        return DECLINED
    reports = sys.modules.get("tapec_runtime.rules.solving.reports")
    if compiled.push and reports and reports.holds_plan(whole):
        cause = f"{name} gives dense output, whose steps a further derivative would not share."
        if not undo:
            raise escaped(EscapeError(cause, 'Move the printing out of it, or use backend="tape".'))
        undo()
        raise CompileError(cause)
    leaves = list(nests.leaves(whole))
    places = list(itertools.compress(range(len(leaves)), compiled.seeded))
    if undo and any(_is_whole(leaves[at]) for at in itertools.compress(places, step.may_be_ints)):
        undo()
        return DECLINED
    outputs = [*(leaves[at] for at in places), *step.written]
    results = _recorded(compiled, pullback, nodes, outputs, name)
    for array, memory, result in zip(step.written, memories, results[len(places) :], strict=True):
        if memory:
            note_store(memory, array, WHOLE, array, getattr(result, "_node", None))
    for at, result in zip(places, results, strict=False):
        leaves[at] = leaves[at] if _is_known_memory(leaves[at], compiled) else settled(result)
    value, *changed = nests.refill(whole, iter(leaves))
    for holder, key, (is_made, each) in zip(step.holders, step.keys, changed, strict=True):
        if is_made:
            HOOKS["setitem" if isinstance(holder, (list, dict)) else "assign"](holder, key, each)
    return reports.made_real(value) if reports else value


def _require_plain(compiled: CompiledCall, name: str) -> None:
    step = compiled.step
    if any_has_labels(step.tensors):
        raise CompileError(f"{name} reads an active Series or DataFrame.")
    if step.objects and next(active_within(step.objects), None) is not None:
        raise CompileError(f"{name} reads active values from a container.")
    is_exposed = step.written or step.shares_memory
    if is_exposed and not all(getattr(each, "_mutable", True) for each in step.tensors):
        raise CompileError(f"{name} may write to a tensor, or return one that it was given.")


def _is_whole(result: Any) -> bool:
    return bool(np.all(result == np.round(result)))


def _is_known_memory(leaf: Any, compiled: CompiledCall) -> bool:
    """Tell whether a result is a view of a constant, or of an array that the call has written."""
    step = compiled.step
    if not step.shares_memory or type(leaf) is not np.ndarray:
        return False
    root = root_of(leaf)
    is_constant = any(root is root_of(each) for each in step.constants) and not memory_of(leaf)
    is_active = any(root is root_of(x) for x in plain(step.tensors) if isinstance(x, np.ndarray))
    return (is_constant and not is_active) or any(root is root_of(each) for each in step.written)


def _recorded(
    compiled: CompiledCall,
    pullback: Function,
    nodes: list[Node | None],
    outputs: list[Any],
    name: str,
) -> list[Any]:
    """Record the step, and return each output: as a stand-in, if it depends on a tensor."""
    if not recorders(nodes):
        return outputs
    places = list(itertools.compress(range(len(outputs)), compiled.step.varied))
    forms, push = [(np.shape(each), np.result_type(each)) for each in outputs], compiled.push
    inputs = (
        [(np.shape(x), np.result_type(x)) for x in plain(compiled.step.tensors)] if push else []
    )

    def pull(parts: Parts, wanted: list[bool]) -> Sequence[Any]:
        given = {places[position]: g for position, g in parts.items()}
        seeds = _filled(forms, {at: conjugate(plain(g)) for at, g in given.items()})
        gradients = [conjugate(np.asarray(g)[()]) for g in pullback(*seeds)]
        sources = [node_of(given.get(at)) for at in range(len(forms))] + nodes
        if context.is_silent or not recorders(sources):
            return gradients
        if push is None:
            raise NoRuleError(
                f"{name} was compiled, so its gradient cannot be differentiated.",
                "Open the outer tape before the function is called.",
            )

        def pull_again(parts: Parts, wanted: list[bool]) -> Sequence[Any]:
            """The gradients are linear in the seeds, and the Hessian is its own transpose."""
            if any(isinstance(each, Value) for each in parts.values()):
                raise NoRuleError(f"{name} was compiled, so it has no third derivative.")
            return [*push(seeds, _filled(inputs, parts)), *[None] * len(nodes)][: len(sources)]

        return record_call(pull_again, sources, gradients, Standin, CompiledStep)

    results = record_call(pull, nodes, [outputs[at] for at in places], Standin, CompiledStep)
    found = dict(zip(places, results, strict=True))
    return [found.get(at, each) for at, each in enumerate(outputs)]


def _filled(forms: Sequence[Any], given: dict[int, Any]) -> list[Any]:
    """Return an array or a scalar of each shape and dtype: the one that is given, or zeros."""
    return [
        (np.asarray(given[at], dtype) if at in given else np.zeros(shape, dtype))[()]
        for at, (shape, dtype) in enumerate(forms)
    ]
