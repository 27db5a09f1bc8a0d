"""Functions that are not inlined: they recurse under a run-time condition, or are called too often.

Such a function becomes an IR function. Its numbers and arrays are parameters; whatever else it is
given must be the same at every level.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import Any

from tapec.frontend import calls, outside
from tapec.frontend.frames import Frame
from tapec.frontend.tracer import Restart, Tracer, Unreachable
from tapec.frontend.values import Fixed, Ref, Value, is_tuple, same
from tapec.ir import types
from tapec.ir.nodes import Block, Const, Function, Invoke, Operand, Var, is_constant
from tapec.passes.simplify import key_of
from tapec.system.lean import dataclass
from tapec_runtime import packages

_MOST_PASSES = 12
# Past this many statements, a function inlined more than this often has all repeated ones shared.
_LARGEST_INLINED, _MOST_COPIES = 4000, 200


@dataclass
class Recursion:
    """An IR function that is being traced."""

    function: Function
    #: Each parameter as the body sees it.
    variables: dict[str, Value]
    #: The form of the result, with a `Var` for each type. None until some path has returned.
    result: Value | None = None
    #: The parameters that a recursive call passes something more general for.
    wider: dict[str, Value] = field(default_factory=dict)


def primal_behind(t: Tracer, callee: Var) -> Value | None:
    """Inside a decorated function, its own name means the primal. Other callees give None."""
    external = t.externals.variables.get(callee)
    if not external or packages.package_of(type(external.example)) != "tapec" or not t.frames:
        return None
    if t.frame.unit.code not in getattr(external.example, "_own_code", ()):
        return None
    return outside.traced(t, t.externals.attribute(external, "primal"))


def is_needed(t: Tracer, frame: Frame, variables: dict[str, Value]) -> bool:
    if frame.unit.library or not getattr(frame.node, "name", True):
        return False
    if frame.node in t.facts.recursive:
        # A default of None is mostly for the first call alone, and would leave the others untyped.
        is_first = all(outer.node is not frame.node for outer in t.frames)
        return not (is_first and any(is_constant(each, None) for each in variables.values()))
    if any(outer.node is frame.node and outer.depth < t.depth for outer in t.frames):
        t.facts.recursive.add(frame.node)
        raise Restart
    return False


def _leaves(value: Value) -> Iterator[Operand]:
    if isinstance(value, Fixed):
        for item in value.items:
            yield from _leaves(item)
    elif isinstance(value, Var | Const):
        yield value


def _general(t: Tracer, known: Value | None, value: Value) -> Value:
    """Return a form that allows for `value` and for `known`, with a new `Var` for what may vary."""
    if isinstance(value, Fixed) and is_tuple(value):
        models = known.items if isinstance(known, Fixed) else [known] * len(value.items)
        if (known is None or isinstance(known, Fixed)) and len(models) == len(value.items):
            return Fixed(tuple(map(_general, [t] * len(models), models, value.items)), value.kind)
    elif isinstance(value, Var | Const) and isinstance(known, Var | Const | None):
        if isinstance(value, Const) and (known is None or same(known, value)):
            return value
        return Var(types.join(known.type if known else types.NEVER, value.type))
    elif known is None or known is value:
        return value
    t.refuse(
        "The compiler cannot follow a recursion whose arguments or result change in structure."
    )


def _key(form: Value | None) -> Any:
    if isinstance(form, Fixed):
        return tuple(map(_key, form.items))
    return form.type if isinstance(form, Var) else type(form)


def _matching(form: Value, value: Value) -> Iterator[Operand]:
    """Yield the operands of a value that stand where its form has a `Var`."""
    for model, leaf in zip(_leaves(form), _leaves(value), strict=True):
        if isinstance(model, Var):
            yield leaf


def invoke(t: Tracer, frame: Frame, variables: dict[str, Value]) -> Value:
    """Trace a call of a recursive function."""
    active = t.recursions.get(frame.node)
    if active is None:
        active = _define(t, frame, variables)
    else:
        for name, value in variables.items():
            active.wider[name] = _general(t, active.wider.get(name, active.variables[name]), value)
    return _call(t, active, variables)


def is_shared(t: Tracer, frame: Frame, variables: dict[str, Value]) -> bool:
    """Tell whether to call a function in place of inlining it, which was done too often."""
    leaves = [part for value in variables.values() for part in _parts(value)]
    if (
        frame.unit.library
        or frame.parent
        or t.listener
        or not all(isinstance(each, Var | Const) for each in leaves)
    ):
        return False
    t.inlinings[frame.node] += 1
    if t.size > _LARGEST_INLINED and t.inlinings[frame.node] > _MOST_COPIES and not t.facts.shared:
        repeated = {node for node, count in t.inlinings.items() if count > 1}
        t.facts.shared = repeated | {outer.node for outer in t.frames[1:]}
        raise Restart
    return frame.node in t.facts.shared and not t.first_outside_write


def invoke_shared(t: Tracer, frame: Frame, variables: dict[str, Value]) -> Value:
    """Call the one copy of a function for these types, or inline it if there can be none."""
    parts = (part for value in variables.values() for part in _parts(value))
    forms = (part.type if isinstance(part, Var) else key_of(part) for part in parts)  # type: ignore[arg-type]
    key = (
        frame.node,
        frame.unit.function,
        t.span.errstate,
        t.first_unknown_code,
        t.has_blind_write,
        *map(_key, variables.values()),
        *forms,
    )
    if key not in t.definitions:
        outcomes, t.outcomes = t.outcomes, {}
        t.definitions[key] = t.either(lambda: _define(t, frame, variables), lambda reason: None)
        t.outcomes = outcomes
    shared = t.definitions[key]
    return _call(t, shared, variables) if shared else calls.enter(t, frame, variables)


def _call(t: Tracer, active: Recursion, variables: dict[str, Value]) -> Value:
    if active.result is None:
        raise Unreachable  # Until the base case has been traced.
    result = _general(t, None, active.result)
    args = [
        leaf
        for name, value in variables.items()
        for leaf in _matching(active.variables[name], value)
    ]
    results = [leaf for leaf in _leaves(result) if isinstance(leaf, Var)]
    t.add(Invoke(results, active.function, args, t.span))
    return result


def _define(t: Tracer, frame: Frame, variables: dict[str, Value]) -> Recursion:
    """Trace the function until the forms of its parameters and its result settle."""
    forms = {name: _general(t, None, value) for name, value in variables.items()}
    active = t.recursions[frame.node] = Recursion(Function(frame.name, [], Block()), forms)
    heap, loops, t.loops = t.heap, t.loops, []
    try:
        for _ in range(_MOST_PASSES):
            body, active.wider, t.heap = Block(), {}, dict(heap)
            try:
                with t.inside(body):
                    again = Frame(frame.node, frame.unit, Ref(Frame), frame.parent)
                    value = calls.enter(t, again, dict(active.variables))
            except Unreachable:  # The base case may be out of reach of the constants given.
                if not _has_widened(active):
                    t.refuse("This recursion never returns.")
                active.variables |= active.wider
                continue
            changed = any(t.heap.get(ref) is not record for ref, record in heap.items())
            if changed or any(ref.external for ref in t.heap.keys() - heap.keys()):
                t.refuse("The compiler cannot follow a recursion that changes its surroundings.")
            if not all(isinstance(part, Var | Const) for part in _parts(value)):
                t.refuse("The compiler cannot follow a recursion that returns a list or an object.")
            result = _general(t, active.result, value)
            if not active.wider and frame.node not in t.facts.recursive:
                active.result = result
                break
            if _key(result) == _key(active.result) and not _has_widened(active):
                break
            active.result, active.variables = result, active.variables | active.wider
        else:
            t.refuse("The types in this recursion keep changing from call to call.")
    finally:
        t.heap, t.loops = heap, loops
        del t.recursions[frame.node]
    body.yields = list(_matching(result, value))
    leaves = (leaf for form in active.variables.values() for leaf in _leaves(form))
    active.function.parameters = [leaf for leaf in leaves if isinstance(leaf, Var)]
    active.function.body = body
    return active


def _has_widened(active: Recursion) -> bool:
    return any(_key(form) != _key(active.variables[name]) for name, form in active.wider.items())


def _parts(value: Value) -> Iterator[Value]:
    if isinstance(value, Fixed):
        for item in value.items:
            yield from _parts(item)
    else:
        yield value
