"""Batching's state: which values depend on the seeds, and the stacked form of each."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.seeded import Seeded
from tapec.autodiff.writing import Writer
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    UNDEFINED,
    Const,
    Invoke,
    Operand,
    Pack,
    Var,
)
from tapec.ir.program import Program
from tapec.ir.types import Form, Num

WHOLE = Pack(slice, (NONE, NONE, NONE))


def stacked_type(kind: types.Type) -> types.Type:
    match kind:
        case Num(dtype, ndim, _):
            return Num(dtype, None if ndim is None else ndim + 1, Form.ARRAY)
        case types.Container(cls, item):
            return types.Container(cls, stacked_type(item))
        case types.Tuple(items, cls):
            return types.Tuple(tuple(map(stacked_type, items)), cls)
    return kind


def extended_shape(writer: Writer, shape: Operand, *more: Operand) -> Operand:
    """Return a shape, given as NumPy takes one, with further axes at its end."""
    kind = shape.type
    if isinstance(shape, Pack):
        sizes = list(shape.items)
    elif types.is_scalar(kind):
        sizes = [shape]
    elif isinstance(kind, types.Tuple):
        positions = map(Const, range(len(kind.items)))
        sizes = [writer.b.emit(operator.getitem, [shape, each], types.INT) for each in positions]
    else:
        sizes = writer.b.emit(tuple, [shape], types.Object(tuple))  # type: ignore[assignment]
        return writer.b.emit(operator.add, [sizes, Pack(tuple, more)], types.Object(tuple))  # type: ignore[list-item]
    return Pack(tuple, (*sizes, *more))


def shape_of(writer: Writer, value: Operand) -> Operand:
    is_scalar = getattr(value.type, "ndim", None) == 0
    return Pack(tuple, ()) if is_scalar else writer.call(np.shape, value)


class Lanes(Seeded):
    def __init__(
        self, b: DerivativeBuilder, program: Program, seeds: Mapping[Var, Operand], width: Operand
    ) -> None:
        super().__init__(b, program, seeds)
        self.rows: dict[Operand, Operand] = dict(seeds.items())
        self._width = width

    is_batched = Seeded.is_seeded

    def refuse(self, what: str) -> NoReturn:
        self.b.refuse(f"The compiler cannot carry many directions at once through {what}.")

    @property
    def width(self) -> Operand:
        """How many lanes there are."""
        def_use = self.def_use
        birth = def_use.births.get(self._width) if isinstance(self._width, Var) else None
        point = def_use.points[self.b.primal]
        if def_use.is_in_callee(point):  # It may run as early as the first call of any callee.
            point = next(def_use.points[s] for s in def_use.statements if isinstance(s, Invoke))
        if birth and point.position < birth.position:
            self.refuse("memory that is made before their number is known")
        return self._width

    def phi(self, variable: Var) -> Var:
        """Return what takes the place of a value that a region or a stack hands over."""
        if not self.is_batched(variable):
            return variable
        self.rows[variable] = stacked = Var(stacked_type(variable.type), variable.name)
        return stacked

    def aligned(self, value: Operand) -> Operand:
        """Return a value in a form that broadcasts along the lanes."""
        if value in self.rows:
            return self.rows[value]
        if isinstance(value, Pack):
            return self.call(np.array, self.stacked(value))
        if getattr(value.type, "ndim", None) == 0:
            return value
        if not types.is_array(value.type):
            return self.call(np.expand_dims, value, -1)
        return self.call(operator.getitem, value, Pack(tuple, (Const(...), NONE)))

    def stacked(self, value: Operand) -> Operand:
        """Return a value with all the lanes, which are equal if it does not depend on the seeds."""
        if value in self.rows:
            return self.rows[value]
        if isinstance(value, Pack):
            return Pack(value.kind, tuple(map(self.stacked, value.items)))
        if value is UNDEFINED:
            return value
        if not isinstance(value.type, Num):
            self.refuse(f"a {value.type}")
        shape, kind = (
            extended_shape(self, shape_of(self, value), self.width),
            stacked_type(value.type),
        )
        if isinstance(value, Const) and types.is_scalar(value.type):
            return self.b.emit(np.full, [shape, value], kind)
        return self.b.emit(np.broadcast_to, [self.aligned(value), shape], kind)

    def lane(self, value: Operand, position: Operand) -> Operand:
        """Return one lane of a value, or the value itself if it has none."""
        if isinstance(value, Pack):
            return Pack(value.kind, tuple(self.lane(item, position) for item in value.items))
        if value not in self.rows:
            return value
        if not isinstance(value.type, Num):
            self.refuse(f"a {value.type}")
        index = position if value.type.ndim == 0 else Pack(tuple, (Const(...), position))
        return self.call(operator.getitem, self.rows[value], index)

    def index(self, index: Operand) -> Operand:
        """Return a subscript that leaves the last axis alone."""
        parts = index.items if isinstance(index, Pack) and index.kind is tuple else (index,)
        kinds = index.type.items if isinstance(index.type, types.Tuple) else (index.type,)
        if self.is_batched(index) or types.ANY in kinds or types.Object(tuple) in kinds:
            self.refuse("this subscript")
        if types.Object(type(...)) not in kinds or len(kinds) == 1:
            return index
        if len(parts) != len(kinds):
            self.refuse("this subscript")
        return Pack(tuple, (*parts, WHOLE))
