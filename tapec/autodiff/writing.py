"""Writes a derivative's statements, in either mode: calls, stores and inlined rules.

What is said of cotangents here holds for tangents too.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference
from tapec.analysis.shapes import Shapes
from tapec.autodiff.builder import DerivativeBuilder
from tapec.ir import types
from tapec.ir.nodes import NONE, Call, Const, Operand, Pack, Store, Var, is_constant
from tapec.ir.program import Program
from tapec.ir.types import Form, Num
from tapec_runtime import kernels
from tapec_runtime.registry import Elementwise, Rule
from tapec_runtime.singular.events import past_pole
from tapec_runtime.widening import as_precise_as, wide

ZERO = Const(0.0)


def cotangent_type(kind: types.Type) -> Num:
    if not isinstance(kind, Num):
        return Num()
    form = Form.SCALAR if kind.is_scalar else Form.ARRAY if kind.ndim else None
    return Num(kind.dtype, kind.ndim, form, kind.real)


def in_dtype_of(source: Operand, shaped: Operand) -> Num:
    return dataclasses.replace(
        cotangent_type(shaped.type),
        dtype=getattr(source.type, "dtype", None),
        real=types.is_real(source.type),
    )


class Writer:
    def __init__(self, b: DerivativeBuilder, program: Program) -> None:
        self.b, self.program = b, program
        self.shapes = Shapes(program)
        #: For a cotangent that is only a broadcast, what it is a broadcast of.
        self.thin: dict[Operand, Operand] = {}

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Operand:
        """Add a call of a registered function, and note the shape of its result."""
        result = self.b.call(function, *args, **kwargs)
        self.shapes.visit([self.b.last_call])
        return result

    def store(
        self, target: Operand, index: Operand, value: Operand, accumulate: bool = False
    ) -> None:
        self.b.add(Store(target, index, value, self.b.span, accumulate))

    def to_add(self, target: Operand, index: Operand, cotangent: Operand) -> Operand:
        """Return the smallest form of a cotangent that can be added to `target[index]`."""
        thin = self.thin.get(cotangent, cotangent)
        return cotangent if inference.may_overrun(target, index, thin) else thin

    def spread(self, cotangent: Operand, result: Operand) -> Operand:
        """Return, in a result's full shape, a cotangent that broadcasts to it."""
        if self.shapes.fills(cotangent, result):
            return cotangent
        full = self.call(np.broadcast_to, cotangent, self.call(np.shape, result))
        self.shapes.assume(full, result)
        self.thin[full] = cotangent
        return full

    def for_partials(self, rule: Elementwise, values: Sequence[Operand]) -> list[Operand]:
        """Return a call's result and operands as the partials of its rule take them."""
        if not rule.widens:
            return list(values)

        def widened(value: Operand) -> Operand:
            if not types.has_dtype(value.type, "fc"):
                value = self.number(self.apply(wide, [value], {}))
            if types.same_dtype(value.type, values[0].type):
                return value
            return self.number(self.apply(as_precise_as, [value, values[0]], {}))

        return list(map(widened, values))

    def absorbs_always(self, rule: Rule) -> bool:
        """Tell whether any zero absorbs an inf here, as it does in the code that probes."""
        return self.b.probes and (not isinstance(rule, Elementwise) or rule.has_known_poles)

    def past_poles(
        self, product: Operand, rule: Rule, primals: Sequence[Operand], at: int
    ) -> Operand:
        """Return an argument's product, which the code that probes makes zero at a pole."""
        if not (self.b.probes and rule.singularity and rule.singularity.is_edge_for(at)):
            return product
        is_pole = self.apply(rule.singularity.where, primals, {})
        if is_constant(is_pole, False):
            return product
        return self.number(self.apply(past_pole, [product, primals[0], is_pole], {}))

    def unless_truncated(self, derivative: Operand, target: Operand) -> Operand:
        """Return what passes through a conversion to `target`, whose dtype may be an integer's."""
        if types.has_dtype(target.type, "fc"):
            return derivative
        dtype = self.call(np.result_type, target)
        is_inexact = self.b.emit(np.issubdtype, [dtype, Const(np.inexact)], types.BOOL)
        return self.call(np.where, is_inexact, derivative, 0.0)

    def conjugated(self, value: Operand) -> Operand:
        """Pass between the rules' convention for complex cotangents and the user's."""
        return value if types.has_dtype(value.type, "biuf") else self.call(np.conj, value)

    def converted(self, cotangent: Operand, value: Operand) -> Operand:
        have, want = (getattr(each.type, "dtype", None) for each in (cotangent, value))
        may_be_complex = not types.is_real(cotangent.type)
        if want is None:
            if not may_be_complex:
                return cotangent
            if types.is_real(value.type):
                return self.call(np.real, cotangent)
            is_complex = self.b.emit(np.iscomplexobj, [value], types.BOOL)
            return self.b.emit(
                kernels.project, [cotangent, is_complex], in_dtype_of(value, cotangent)
            )
        if may_be_complex and want.kind != "c":
            cotangent = self.call(np.real, cotangent)
            have = getattr(cotangent.type, "dtype", None)
        is_weak = getattr(cotangent.type, "form", None) is Form.PYTHON and want.kind != "c"
        if (have is not None and have == want) or (
            is_weak and types.has_dtype(cotangent.type, "f")
        ):
            return cotangent
        return self.call(kernels.cast, cotangent, want)

    def apply(
        self,
        rule: Any,
        args: Sequence[Operand],
        kwargs: dict[str, Operand],
        is_sequence: bool = False,
    ) -> Operand:
        """Inline a rule, or failing that, call it when the derivative runs."""
        b, start = self.b, len(self.b.block.statements)
        result = b.inliner.inline(b, b.primal, rule, args, kwargs)
        if result is None:
            return b.emit(rule, args, types.ANY if is_sequence else types.Num(), kwargs=kwargs)
        self.shapes.visit(b.block.statements[start:])
        return result

    def item(self, sequence: Operand, position: int) -> Operand:
        if isinstance(sequence, Pack) and position < len(sequence.items):
            return sequence.items[position]
        item = self.b.inliner.item(self.b, sequence, position)
        self.shapes.visit(self.b.block.statements[-1:])
        return item

    def number(self, number: Operand) -> Operand:
        """Return what a rule gave for one array, noting if it is only a broadcast."""
        if isinstance(number, Var) and not isinstance(number.type, types.Num):
            number.type = types.Num()
        maker = self.b.block.statements[-1] if self.b.block.statements else None
        if (
            isinstance(maker, Call)
            and maker.function is kernels.unreduce
            and maker.results[0] is number
        ):
            g, _, axis, keepdims = maker.args
            if isinstance(keepdims, Const) and getattr(number.type, "ndim", None):
                is_aligned = keepdims.value or axis.type == types.NONE or is_constant(axis, 0)
                self.thin[number] = (
                    self.thin.get(g, g) if is_aligned else self._with_axes(g, axis, number)
                )
        return number

    def _with_axes(self, g: Operand, axis: Operand, full: Operand) -> Operand:
        rank = getattr(full.type, "ndim", 0)
        if isinstance(axis, Const) and isinstance(g.type, types.Num) and g.type.ndim:
            whole = Pack(slice, (NONE, NONE, NONE))
            return self.call(
                operator.getitem, g, Pack(tuple, (*[whole] * (axis.value % rank), NONE))
            )
        return g if types.is_scalar(g.type) else self.call(np.expand_dims, g, axis)
