"""Deoptimisation: lets Python take over a region whose numbers machine code cannot hold.

A Python int may outgrow 64 bits, and a power of Python floats may be complex. A region that has
left no trace by then is simply run again in Python. For any other in which that is to be expected,
the arrays that it writes are copied on entry, so that they can be put back. If it has effects that
cannot be taken back, the statements at risk stay in Python from the start.
"""

from __future__ import annotations

from tapec.analysis import effects, magnitudes, powers
from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import INT, TRUE
from tapec.backends.native.lowering import Refusal
from tapec.ir import nodes as ir


def traces(program: nodes.Program, aliasing: Aliasing) -> set[Buffer] | None:
    """Return the outside memory that a region writes, or None if it has other effects too.

    A shared stack changes only as the region returns.
    """
    statements = list(nodes.walk(program.body))
    if any(map(_has_effect, statements)):
        return None
    written = aliasing.origins_of(at for each in statements for at in aliasing.written_by(each))
    return written & aliasing.visible - aliasing.allocated


def _has_effect(call: nodes.Statement) -> bool:
    if not isinstance(call, nodes.Callback):
        return isinstance(call, nodes.Routine) and call.name == nodes.DRAW
    effect = getattr(call.statement, "effect", ir.Effect.PURE)
    return call.writes or (effect != ir.Effect.PURE and not effects.is_check(call.statement))


def arguments_to_save(function: ir.Function, program: nodes.Program) -> tuple[int, ...]:
    """Return the positions of the arguments to copy on entry. Raises `Refusal` if none will do."""
    limited = set(filter(None, map(_limited, nodes.walk(program.body))))
    if not limited:
        return ()
    written = traces(program, Aliasing(program))
    if written == set():
        return ()
    pairs = zip(function.parameters, program.parameters, strict=True)
    known: dict[ir.Operand, int] = {name: size for name, x in pairs if (size := _magnitude(x))}
    at_risk = magnitudes.outgrowing(function, known)
    statements = list(ir.walk(function.body))
    # A complex number that stays complex leads to no real result, and is not worth a slow loop.
    if written is not None or any(map(powers.takes_complex_apart, statements)):
        at_risk += filter(powers.may_be_complex, statements)
    if limited.isdisjoint(at_risk):
        return ()
    held = [set(nodes.buffers_in(parameter)) for parameter in program.parameters]
    if written is None or written.difference(*held):
        raise Refusal(at_risk[0], "its result may be a number that only Python can hold", at_risk)
    return tuple(position for position, buffers in enumerate(held) if buffers & written)


def _limited(statement: nodes.Statement) -> ir.Statement | None:
    """Return the statement of the program for which machine code may have to give up here."""
    match statement:
        case nodes.Check(failure=nodes.Failure(origin, _, nodes.Limitation())):
            return origin
        case nodes.Callback(origin, results=[nodes.Scalar()]):
            return origin
    return None


def _magnitude(parameter: nodes.Value) -> int | None:
    """Return a bound on an int argument that is a constant, or is too large for any size."""
    if not (isinstance(parameter, nodes.Scalar) and parameter.dtype == INT):
        return None
    bound = max(map(abs, parameter.expr.interval))
    is_telling = parameter.expr.op == "constant" or bound > LONGEST
    return bound if is_telling and parameter.python is TRUE else None
