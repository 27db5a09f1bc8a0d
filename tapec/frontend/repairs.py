"""Has the real derivative take over where one that is compiled under `jit` meets a singular point.

A plain call of a derivative notices such a point, and asks the points around it. Inlined code can
only notice. So it is followed by a branch, which is seldom taken:

    g = <the inlined gradient at q>
    if is_suspect(any_nan(g)):
        g = repeated(gradient, q)

`autodiff.singular_checks` later answers the question, from the events of the code above it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.analysis import effects, singularities
from tapec.frontend import opaque, operands, traced_nests
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Closure, Fixed, Partial, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    If,
    Operand,
    Origin,
    Pack,
    Store,
    Var,
    inner_depths,
    replace_in,
    walk,
)
from tapec.ir.program import Program, enclosed
from tapec_runtime import kernels, nests, registry
from tapec_runtime.errors import CompileError
from tapec_runtime.traits import Trait


class RealCall(NamedTuple):
    """A call of a transformed function, as plain Python would make it."""

    callee: Value
    args: Sequence[Value]
    kwargs: dict[str, Value]

    def opaque(self, t: Tracer) -> Callable[[CompileError | None], Value]:
        return lambda reason: opaque.call(t, self.callee, self.args, self.kwargs, reason)


def repeated(wanted: Any, derivative: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Return the leaves of a result that are `wanted`, by position, each in the class named."""
    leaves = list(nests.leaves(derivative(*args, **kwargs)))
    return tuple(np.asarray(leaves[at]) if cls is None else cls(leaves[at]) for at, cls in wanted)


registry.declare(Trait.CHECKS, repeated)


def checked(t: Tracer, derivative: Callable[[], Value], real: RealCall) -> Value:
    """Trace a `derivative` and, if it may meet a singular point, the branch that repairs it."""
    start, heap = len(t.block.statements), dict(t.heap)
    result = derivative()
    inner = enclosed(Block(t.block.statements[start:]), [])
    order = max(inner_depths(inner.function).values())
    may_give_nan = singularities.may_give_nan(inner)
    if not (may_give_nan or singularities.may_have_suspects(inner, order, with_poles=True)):
        return result
    if (written := effects.overwritten_inputs(inner, but_for_derivatives=True)) is None:
        t.refuse("An inner function with effects cannot be run again around a singular point.")
    with t.inside(saving := Block()):
        before = _copies(t, written)
    t.block.statements[start:start] = saving.statements
    leaves = list(traced_nests.leaves(t, result))
    made = {
        at: leaf
        for at, leaf in enumerate(leaves)
        if isinstance(leaf, Var) and types.has_dtype(leaf.type, "fc") and leaf not in inner.inputs
    }
    values: list[Operand] = [*made.values()]
    has_nan = t.emit(kernels.any_nan, values, types.BOOL) if may_give_nan else Const(False)
    question = t.emit(singularities.is_suspect, [has_nan], types.BOOL, Effect.ORDERED, is_sink=True)
    question.name, after, t.heap = "is_singular", t.heap, heap
    with t.inside(branch := Block()):
        left = _copies(t, written)
        _put_back(t, before)
        with t.inside(calling := Block()):
            branch.yields = _repeat(t, real, made)
        branch.statements += calling.statements
        _put_back(t, left)
    t.heap = after
    mended = {at: Var(leaf.type, leaf.name) for at, leaf in made.items()}
    t.add(If([*mended.values()], question, branch, Block([], values), t.span))
    return traced_nests.unflatten(t, result, (dict(enumerate(leaves)) | mended).values())


def _copies(t: Tracer, arrays: list[Var]) -> dict[Var, Var]:
    return {each: t.emit(np.copy, [each], each.type) for each in arrays}


def _put_back(t: Tracer, copies: dict[Var, Var]) -> None:
    for array, copy in copies.items():
        t.add(Store(array, Const(...), copy, t.span))


def _repeat(t: Tracer, real: RealCall, made: dict[int, Var]) -> list[Operand]:
    """Add the real call, whose writes its caller undoes, and return what replaces each leaf."""
    known = t.first_unknown_code, t.has_blind_write, t.iterated
    t.iterated = frozenset()
    given = [_lent(t, each) for each in (real.callee, *real.args)]
    keywords = {name: _lent(t, each) for name, each in real.kwargs.items()}
    wanted = tuple((at, _class_of(leaf.type)) for at, leaf in made.items())
    t.emit(repeated, [Const(wanted), *given], types.ANY, Effect.ORDERED, keywords)
    found = t.unpack([leaf.type for leaf in made.values()])
    t.first_unknown_code, t.has_blind_write, t.iterated = known
    for call in walk(t.block):
        if isinstance(call, Call) and call.effect >= Effect.ORDERED:
            call.effect = Effect.ORDERED
            call.origin = Origin(is_sink=call.function is not repeated, is_fresh=True)
    _pass_copies(t, enclosed(t.block, []))
    return [_shaped_as(t, new, old) for new, old in zip(found, made.values(), strict=True)]


def _lent(t: Tracer, value: Value) -> Operand:
    """Return a value for a call that neither keeps nor changes it."""
    if isinstance(value, Closure):
        return opaque.function(t, value, is_brief=True)
    if isinstance(value, Partial) and not value.is_method and isinstance(value.function, Const):
        parts = [_lent(t, each) for each in (value.function, *value.args)]
        keywords = {name: _lent(t, each) for name, each in value.kwargs.items()}
        return t.emit(functools.partial, parts, types.ANY, Effect.ORDERED, keywords)
    if isinstance(value, Fixed) and value.kind is tuple:
        return Pack(tuple, tuple(_lent(t, each) for each in value.items))
    if isinstance(value, Ref) and not value.external and value.kind in (list, dict):
        parts = [_lent(t, each) for each in t.heap[value].values()]
        given = [Const(value.kind), Const(tuple(t.heap[value])), Pack(tuple, tuple(parts))]
        return t.emit(nests.build, given, types.ANY, Effect.ORDERED)  # type: ignore[arg-type]
    return operands.operand(t, value)


def _class_of(kind: types.Type) -> type | None:
    assert isinstance(kind, types.Num) and kind.dtype is not None
    if kind.form is types.Form.PYTHON:
        return type(kind.dtype.type().item())
    return kind.dtype.type if kind.is_scalar else None


def _pass_copies(t: Tracer, branch: Program) -> None:
    """Give Python copies, so that machine code need not make an object of each array."""
    arrays = [x for x in branch.inputs if types.is_array(x.type) and x not in t.externals.variables]
    with t.inside(copying := Block()):
        copies = _copies(t, arrays)
    replace_in(t.block, copies)
    t.block.statements[:0] = copying.statements


def _shaped_as(t: Tracer, new: Var, old: Var) -> Var:
    """Return an array in memory of the same form as another, so that both arms give one shape."""
    if not types.is_array(old.type):
        return new
    copy = t.emit(np.empty_like, [old], old.type)
    t.add(Store(copy, Const(...), new, t.span))
    return copy
