"""Takes from a compiled derivative the IR of each form that is run or shown, and its summary."""

from __future__ import annotations

from tapec.analysis import effects, singularities, untyped_loops
from tapec.artifacts.deferred import at_hand
from tapec.artifacts.outcomes import Artifact, Compiled, Form, Outcome, Summary
from tapec.autodiff import finishing, singular_checks
from tapec.ir.copying import copy_function
from tapec.ir.limits import deep_recursion
from tapec.ir.nodes import Function, Loop, functions_of, variables_in, walk
from tapec.ir.types import Stack
from tapec.passes.dead_code import remove_dead_code
from tapec_runtime.errors import CompileError

# Making machine code of this many statements takes about a second, and of each one as long as
# Python takes to run it so many times.
_BULKY, _RUNS_PER_COMPILE = 1000, 100


def artifact_of(outcome: Outcome, probes: bool) -> Artifact:
    """Return an outcome with no code built yet."""
    summary = Summary(outcome.assumptions, outcome.restart, outcome.is_nested)
    compiled = outcome.result
    if not isinstance(compiled, CompileError):
        functions = functions_of(compiled.careful)
        statements = [each for f in functions for each in walk(f.body)]
        most = _BULKY // 10 if probes else _BULKY  # A prober may well be needed only once.
        is_bulky = len(statements) > most and outcome.looped < _RUNS_PER_COMPILE * len(statements)
        summary = summary._replace(
            can_run_twice=effects.can_run_twice(compiled.primal),
            sites=tuple(singular_checks.sites_in(compiled.careful)),
            has_loop=len(functions) > 1 or any(isinstance(each, Loop) for each in statements),
            bulk=len(statements) * is_bulky,
            has_untyped_loop=untyped_loops.first(compiled.primal) is not None,
            has_optimistic_form=bool(compiled.optimistic),
            has_unnoted_poles=bool(compiled.optimistic and compiled.primal.watched)
            and singularities.has_poles(compiled.primal),
            seeded=compiled.seeded,
            stacks=_stacks_of(compiled.backward) if compiled.backward else None,
        )
    passed = [each.term for each in outcome.captures]
    return Artifact(outcome.guard, passed, summary, {}, at_hand(outcome))


def _stacks_of(function: Function) -> tuple[int, ...]:
    return tuple(at for at, each in enumerate(function.parameters) if isinstance(each.type, Stack))


@deep_recursion()
def to_run(compiled: Compiled, form: Form) -> Function:
    if form is Form.OPTIMISTIC_BACKWARD:
        function = copy_function(to_run(compiled, Form.BACKWARD))
        finishing.make_optimistic(function)
        finishing.add_nan_flag(function, list(variables_in(*function.body.yields)))
        return function
    own = {Form.OPTIMISTIC: compiled.optimistic, Form.BACKWARD: compiled.backward}
    function = own.get(form) or compiled.careful
    if form in (Form.UNCHECKED, Form.BACKWARD):
        return singular_checks.without_notes(function)
    return singular_checks.flagged(function) if singular_checks.sites_in(function) else function


@deep_recursion()
def to_show(compiled: Compiled, form: Form) -> Function:
    """Return a form without its tests for NaN and for singular points."""
    if form is not Form.OPTIMISTIC or not compiled.optimistic:
        return singular_checks.without_notes(compiled.careful)
    shown = copy_function(singular_checks.without_notes(compiled.optimistic))
    shown.body.yields.pop()
    remove_dead_code(shown, set())
    return shown
