"""Compiles a function that the tape calls, so that it is a single step there.

The compiler reads each tensor's data wherever the function finds the tensor: in an argument, a
closure, a global or an attribute. A step has inputs and results and nothing else, so a function
through which a value could enter or leave in any other way is refused, and runs instrumented.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any

from tapec import compiler
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.layout import Layout
from tapec.fallback import CompiledCall
from tapec.frontend.tracer import Tracer
from tapec.frontend.tracing import Request
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, variables_in
from tapec.ir.program import Program
from tapec.specialisation import Specialisation
from tapec_runtime.errors import CompileError

#: A function that needs more forms than this is cheaper to leave on the tape.
_MOST_SPECIALISATIONS = 16
# The compiler sees a tensor's data, which has none of these.
_TENSOR_METHODS = frozenset({"numpy", "assign", "assign_add", "assign_sub", "trainable", "name"})

_specialisations: weakref.WeakKeyDictionary[CodeType, list[_Callee]] = weakref.WeakKeyDictionary()
_compiling = threading.RLock()


class _Callee(Specialisation):
    """`inputs(function, args, kwargs)` gives the tensors and objects read, or None on a miss."""

    def __init__(self, request: Request) -> None:
        outcome: compiler.Compiled | CompileError
        objects: list[str] = []
        try:
            outcome = compiler.pullback(request)
            assert request.tracer
            objects, self.varied = _checked(request.tracer, outcome)
        except CompileError as error:
            outcome = error.with_traceback(None)
            outcome.__context__ = None  # Its frames would keep the arguments alive.
        assert request.tracer
        super().__init__(request.tracer, outcome, "auto")
        tensors = [tensor.local for tensor, _ in request.tracer.externals.tensors or ()]
        self.inputs = self._guarded(f"[{', '.join(tensors)}], [{', '.join(objects)}]", "None")


def compiled_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> CompiledCall:
    """Compile a call with tensors, without running it. Raises `CompileError` if it cannot be."""
    with _compiling:
        known = _specialisations.setdefault(function.__code__, [])
        for callee in known:
            if (inputs := callee.inputs(function, args, kwargs)) is not None:
                break
        else:
            if len(known) == _MOST_SPECIALISATIONS:
                raise CompileError(f"{function.__name__} is called in too many different ways.")
            callee = _Callee(Request(function, args, kwargs, (), reads_tensors=True))
            known.append(callee)
            inputs = callee.inputs(function, args, kwargs)
    if callee.error:
        raise callee.error.with_traceback(None)
    assert callee.compiled
    seeded, varied = callee.compiled.seeded, iter(callee.varied)
    return CompiledCall(
        *inputs,
        seeded,
        [is_seeded and next(varied) for is_seeded in seeded],
        lambda: callee.entry(function, args, kwargs),
    )


def _checked(t: Tracer, compiled: compiler.Compiled) -> tuple[list[str], list[bool]]:
    """Return the guard's names for the objects read at run time, and which results vary."""
    program = compiled.primal
    if len(t.externals.tensors or ()) != len(program.watched):
        t.refuse("A rule that the function uses reads a tensor.")
    layout = Layout(program.function)
    aliases = Aliases(program, layout)
    activity = Activity(program, aliases)
    if t.changed:
        t.span = t.first_outside_write or t.span
        t.refuse("The function changes an object that the tape may read later.")
    if any(_TENSOR_METHODS.intersection(code.co_names) for code in t.units):
        t.refuse("The function may use a tensor's own methods.")
    for group in aliases.groups:
        if group.writes and (group.external or group.foreign):
            t.span = group.writes[0].span
            t.refuse("The function writes to an array that the tape may read later.")
    for call in layout.statements:
        if not isinstance(call, Call):
            continue
        t.span = call.span
        if call.effect is Effect.OPAQUE:
            t.refuse("The function runs code that the compiler cannot see, which may use tensors.")
        is_exception = isinstance(call.function, type) and issubclass(call.function, BaseException)
        if is_exception and activity.is_varied(*call.args):
            t.refuse("The function puts an active value in an exception.")
    yields = program.function.body.yields
    for result in variables_in(*yields):
        is_array = isinstance(result.type, types.Num) and types.is_mutable(result.type)
        if (is_array and (aliases.group(result).external or aliases.group(result).foreign)) or (
            result in program.inputs and not isinstance(result.type, types.Num)
        ):
            t.refuse("The function returns memory that is not its own.")

    # The program is a copy, whose inputs come in the order of the tracer's.
    def is_read(variable: Any) -> bool:
        users = [use.user for use in layout.uses.get(variable, ())]
        return not all(
            isinstance(user, Call) and user.results[0] in program.inputs for user in users
        )

    roots = zip(program.function.parameters, t.externals.inputs.values(), strict=False)
    objects = []
    for parameter, external in roots:
        parts = _parts_of(parameter, layout, program)
        if any(is_read(part) and not isinstance(part.type, types.Num) for part in parts):
            objects.append(external.local)
    return objects, [activity.is_varied(each) for each in itertools.islice(yields, program.outputs)]


def _parts_of(variable: Any, layout: Layout, program: Program) -> list[Any]:
    """Return an input, and the inputs that are read out of it."""
    parts = [variable]
    for part in parts:
        users = [use.user for use in layout.uses.get(part, ())]
        parts += [
            u.results[0] for u in users if isinstance(u, Call) and u.results[0] in program.inputs
        ]
    return parts
