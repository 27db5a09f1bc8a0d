"""Offers a callee to the compiler, and records the compiled call as a single step."""

from __future__ import annotations

import io
import itertools
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tapec.fallback.reach import active_within
from tapec.fallback.routes import Function, carries, is_float_array, settled
from tapec.fallback.session import CompiledCall, Path, Session
from tapec_runtime import nests
from tapec_runtime.errors import CompileError, EscapeError, NoRuleError, SpeculationError
from tapec_runtime.tape.access import ATOMS, exposed, read
from tapec_runtime.tape.decisions import is_heard
from tapec_runtime.tape.graph import Value, context, is_inexact, recorders
from tapec_runtime.tape.labels import any_has_labels
from tapec_runtime.tape.results import record_call
from tapec_runtime.tape.steps import Parts, conjugate
from tapec_runtime.tape.tensor import Standin


def compiled_or(twin: Function, function: FunctionType, session: Session) -> Function:
    """Return what to call for one of the user's functions, whose instrumented form is `twin`."""
    code, compiler = function.__code__, session.compiler
    if compiler is None or session.paths[id(code)].error:
        return twin

    def call(*args: Any, **kwargs: Any) -> Any:
        is_wanted = _is_first_order() and not is_heard()
        if not (is_wanted and _meets_tensors(function, (*args, *kwargs.values()), session)):
            return twin(*args, **kwargs)
        given = tuple([exposed(arg) if is_float_array(arg) else arg for arg in args])
        try:
            compiled = compiler(function, given, kwargs)
            nodes = [read(tensor)[1] for tensor in compiled.tensors]
            if any_has_labels(compiled.tensors):
                raise CompileError(f"{code.co_name} reads an active Series or DataFrame.")
            if len(recorders(nodes)) > 1:
                raise CompileError(f"{code.co_name} is differentiated twice.")
            if next(active_within(compiled.objects), None) is not None:
                raise CompileError(f"{code.co_name} reads active values from a container or array.")
        except CompileError as error:
            session.paths[id(code)] = Path(code, session.paths[id(code)].how, error)
        else:
            session.paths[id(code)] = Path(code, "compiled")
            # What it prints must not be repeated, nor be read back unseen.
            is_quiet = context.is_repeating or isinstance(sys.stdout, io.StringIO)
            if not (compiled.has_effects and is_quiet):
                try:
                    value, pullback = compiled.run()
                except SpeculationError:
                    if compiled.has_effects:
                        raise
                    with session.uncompiled():  # Its own callees would meet the same number.
                        return twin(*args, **kwargs)
                except EscapeError as error:
                    if not error.needs_tape:
                        raise
                    refusal = CompileError(error.cause, location=error.location)
                    session.paths[id(code)] = Path(code, "tape", refusal)
                    return twin(*args, **kwargs)
                if not (compiled.may_give_ints and any(map(_is_whole, nests.leaves(value)))):
                    return _recorded(compiled, value, pullback, nodes, code.co_name)
        return twin(*args, **kwargs)

    return call


def _is_first_order() -> bool:
    """Compiled code gives first derivatives only, which a second trace would differentiate."""
    return len(context.traces) < 2 and not any(trace.records_itself for trace in context.traces)


def _meets_tensors(function: FunctionType, arguments: Sequence[Any], session: Session) -> bool:
    if carries((*arguments, function.__closure__)):
        return True
    # Its globals may be large, so they are searched once. The tape is right either way.
    if function.__code__ not in session.without_tensors and carries([function]):
        return True
    session.without_tensors.add(function.__code__)
    return False


def _is_whole(result: Any) -> bool:
    return is_inexact(result) and bool(np.all(result == np.round(result)))


def _recorded(
    compiled: CompiledCall, value: Any, pullback: Function, nodes: list[Any], name: str
) -> Any:
    if not recorders(nodes):
        return value
    leaves = (
        [value] if type(value) in ATOMS or type(value) is np.ndarray else list(nests.leaves(value))
    )
    places = list(itertools.compress(range(len(leaves)), compiled.varied))
    forms = [
        (np.shape(leaf), np.result_type(leaf)) if is_seeded else None
        for leaf, is_seeded in zip(leaves, compiled.seeded, strict=True)
    ]

    def pull(parts: Parts, wanted: list[bool]) -> Sequence[Any]:
        given = {places[position]: g for position, g in parts.items()}
        if any(isinstance(g, Value) for g in given.values()):
            raise NoRuleError(
                f"{name} was compiled, so its gradient cannot be differentiated.",
                "Open the outer tape before the function is called.",
            )
        seeds = [
            np.array(conjugate(given[place]), form[1])[()]
            if place in given
            else np.zeros(*form)[()]
            for place, form in enumerate(forms)
            if form is not None
        ]
        return [conjugate(np.asarray(g)[()]) for g in pullback(*seeds)]

    results = record_call(pull, nodes, [leaves[place] for place in places], Standin)
    for place, result in zip(places, results, strict=True):
        leaves[place] = settled(result)
    return nests.refill(value, iter(leaves))
