"""Compiles a function that the tape calls, so that it is a single step there.

The compiler reads each tensor's data wherever the function finds the tensor: in an argument, a
closure, a global or an attribute. A step has inputs and results and nothing else, so a function
through which a value could enter or leave in any other way is refused, and runs instrumented.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from tapec.analysis import integers, operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.effects import is_outward
from tapec.analysis.layout import Layout
from tapec.analysis.texts import Texts
from tapec.artifacts.checks import MISS, Check
from tapec.artifacts.guards import Term
from tapec.derivatives.derivative import Suspicion
from tapec.derivatives.probers import counted
from tapec.derivatives.specialisation import Specialisation, checked
from tapec.fallback import CompiledCall
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.tracing import Request
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, Var, variables_in
from tapec.ir.program import Program
from tapec.locks import compiling
from tapec.pipeline import compiler
from tapec_runtime.errors import CompileError, SpeculationError
from tapec_runtime.singular.events import Events, Kind, Runaway, budget_after, current, noticing
from tapec_runtime.singular.neighbourhood import CLEAR_STEP

#: A function that needs more forms than this is cheaper to leave on the tape.
_MOST_SPECIALISATIONS = 16
# The compiler sees a tensor's data, which has none of these.
_TENSOR_METHODS = frozenset({"numpy", "assign", "assign_add", "assign_sub", "trainable", "name"})

_specialisations: weakref.WeakKeyDictionary[CodeType, list[_Callee]] = weakref.WeakKeyDictionary()


class _Callee(Specialisation):
    """`inputs(function, args, kwargs)` gives the tensors and objects read, or `MISS`."""

    def __init__(self, request: Request) -> None:
        outcome: compiler.Compiled | CompileError
        objects: list[Term] = []
        try:
            outcome = checked(compiler.pullback, request)
            assert request.tracer
            t, program = request.tracer, outcome.primal
            aliases = Aliases(program, Layout(program.function))
            activity = Activity(program, aliases)
            _check(t, program, aliases, activity)
            objects = [each.term for each in _taken_as_constants(t, program, aliases.layout)]
            self.has_effects = any(map(is_outward, aliases.layout.statements))
            results = program.function.body.yields
            self.varied = list(map(activity.is_varied, results[: program.outputs]))
            doubtful = integers.maybe_integers(aliases.layout.statements)
            self.may_give_ints = not doubtful.isdisjoint(variables_in(*results))
            if self.may_give_ints and self.has_effects:
                t.refuse("The function has effects, and may return either an int or a float.")
        except CompileError as error:
            outcome = error.with_traceback(None)
            # Their frames would keep the arguments alive.
            outcome.__context__ = outcome.__cause__ = None
        assert request.tracer
        super().__init__(request.tracer, outcome, "auto")
        tensors = [tensor.term for tensor, _ in request.tracer.externals.tensors or ()]
        count, check = len(tensors), Check(self.guard, [*tensors, *objects])
        check.forward_to(lambda *values: (values[:count], values[count:]))
        self.inputs = check.enter

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Return the result and the pullback, and pass any events on to the tape's call."""
        if self.probes and current.events:
            inputs = self.inputs_of(function, args, kwargs)
            current.events.merge(counted(self, inputs, current.budget))
        try:
            return self.entry(function, args, kwargs)
        except Suspicion as suspicion:
            result = suspicion.result
        if self.probes:
            return result
        if current.events is None:
            return result if self.has_effects else self._checked(result, function, args, kwargs)
        for site in self.sites:
            current.events.add(site, 1)
        return result

    def _checked(self, result: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For a `GradientTape`, which can settle a singular point only on steps of its own."""
        prober, _ = _callee_for(function, args, kwargs, probes=True)
        if prober.error:
            return result
        inputs = prober.inputs_of(function, args, kwargs)
        found: list[Events] = []
        for step in (0.0, CLEAR_STEP):
            with contextlib.suppress(Exception, Runaway), noticing(None, step):
                budget = budget_after(found[0].passes) if found else np.inf
                found.append(counted(prober, inputs, budget, moves_inputs=True))
        sites = found[0].of_kind(Kind.POLE, Kind.DEGENERATE) if found else []
        if any(len(found) < 2 or found[0].counts[x] != found[1].counts[x] for x in sites):
            raise SpeculationError("A compiled step has met a singular point.")
        return prober.run(function, args, kwargs) if sites else result


def _callee_for(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], probes: bool
) -> tuple[_Callee, Any]:
    with compiling:
        known = _specialisations.setdefault(function.__code__, [])
        for callee in known:
            inputs = callee.inputs(function, args, kwargs) if callee.probes == probes else MISS
            if inputs is not MISS:
                break
        else:
            if len(known) == _MOST_SPECIALISATIONS:
                raise CompileError(f"{function.__name__} is called in too many different ways.")
            callee = _Callee(Request(function, args, kwargs, (), reads_tensors=True, probes=probes))
            known.append(callee)
            inputs = callee.inputs(function, args, kwargs)
    return callee, inputs


def compiled_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> CompiledCall:
    """Compile a call with tensors, without running it. Raises `CompileError` if it cannot be."""
    callee, inputs = _callee_for(function, args, kwargs, probes=current.step is not None)
    if callee.error:
        raise callee.error.with_traceback(None)
    assert callee.compiled
    seeded, varied = callee.compiled.seeded, iter(callee.varied)
    return CompiledCall(
        inputs[0],
        inputs[1],
        seeded,
        [is_seeded and next(varied) for is_seeded in seeded],
        lambda: callee.run(function, args, kwargs),
        callee.has_effects,
        callee.may_give_ints,
    )


def _check(t: Tracer, program: Program, aliases: Aliases, activity: Activity) -> None:
    """Refuse a function through which a value could pass other than as a tensor or a result."""
    if len(t.externals.tensors or ()) != len(program.watched):
        t.refuse("A rule that the function uses reads a tensor.")
    if t.changed:
        t.span = t.first_outside_write or t.span
        t.refuse("The function changes an object that the tape may read later.")
    if any(_TENSOR_METHODS.intersection(code.co_names) for code in t.units):
        t.refuse("The function may use a tensor's own methods.")
    for result in variables_in(*program.function.body.yields):
        if not isinstance(result.type, types.Num):
            is_shared = result in program.inputs
        else:
            group = aliases.group(result)
            is_shared = types.is_mutable(result.type) and (group.external or group.foreign)
        if is_shared:
            t.refuse("The function returns memory that is not its own.")
    if Texts(aliases.layout, activity.is_varied).leave(program.function.body.yields):
        t.refuse("The function writes out an active value, whose text the tape has to see.")
    for group in aliases.groups:
        if group.writes and (group.external or group.foreign):
            t.span = group.writes[0].span
            t.refuse("The function writes to an array that the tape may read later.")
    for call in aliases.layout.statements:
        if not isinstance(call, Call):
            continue
        t.span = call.span
        if call.effect is Effect.OPAQUE:
            t.refuse("The function runs code that the compiler cannot see, which may use tensors.")
        if operations.makes_exception(call) and activity.is_varied(*call.args):
            t.refuse("The function puts an active value in an exception.")


def _taken_as_constants(t: Tracer, program: Program, layout: Layout) -> list[External]:
    """Return the arrays, and the objects read as the code runs, that must hold nothing active."""

    def is_read(variable: Var) -> bool:
        users = [use.user for use in layout.uses.get(variable, ())]
        is_unpacked = all(isinstance(u, Call) and u.results[0] in program.inputs for u in users)
        return not (is_unpacked or isinstance(variable.type, types.Num))

    externals = t.externals.variables.values()
    found = [each for each in externals if type(each.example) is np.ndarray and not each.watched]
    # The program is a copy, whose parameters come in the order of the tracer's.
    for parameter, root in zip(
        program.function.parameters, t.externals.inputs.values(), strict=False
    ):
        if any(map(is_read, _parts_of(parameter, layout, program))):
            found.append(root)
    return found


def _parts_of(variable: Var, layout: Layout, program: Program) -> list[Var]:
    """Return an input, and the inputs that are read out of it."""
    parts = [variable]
    for part in parts:
        users = [use.user for use in layout.uses.get(part, ())]
        parts += [
            u.results[0] for u in users if isinstance(u, Call) and u.results[0] in program.inputs
        ]
    return parts
