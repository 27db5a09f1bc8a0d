"""Seeds a Jacobian with the standard basis, and reshapes its lanes into blocks."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from tapec.autodiff.batching import add_direction_axis
from tapec.autodiff.batching.lanes import extended_shape, shape_of, stacked_type
from tapec.autodiff.forward.tangents import tangent_type
from tapec.autodiff.writing import Writer
from tapec.ir import types
from tapec.ir.nodes import NONE, Block, Const, Operand, Pack, Var, replace_in
from tapec.ir.types import Form, Num


class Basis:
    """`width` directions go in a pass: all if it is None, and with no axis for them if it is 1."""

    def __init__(self, writer: Writer, kinds: Sequence[types.Type], width: int | None) -> None:
        self._writer, self._t, self.width = writer, writer.b, width
        #: There is one direction, and its seed is 1.
        self.is_trivial = len(kinds) == 1 and types.is_scalar(kinds[0])
        self.repeats = width is not None and not self.is_trivial
        #: The number of the pass, and how many directions it has.
        self.batch = Var(types.INT, "direction" if width == 1 else "batch")
        self.lanes: Operand = Const(width)
        self._total: Operand = Const(0)

    def _add(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, Const) and isinstance(b, Const):
            return Const(a.value + b.value)
        is_zero = isinstance(a, Const) and a.value == 0
        return b if is_zero else self._writer.call(operator.add, a, b)

    def _size(self, value: Operand) -> Operand:
        rank = getattr(value.type, "ndim", None)
        return Const(1) if rank == 0 else self._writer.call(len if rank == 1 else np.size, value)

    def _offsets(self, values: Sequence[Operand]) -> list[Operand]:
        return list(itertools.accumulate([Const(0), *map(self._size, values)], self._add))

    def _directions(self, values: Sequence[Operand]) -> list[Var]:
        """Return each value's part of this pass's directions."""
        writer, offsets = self._writer, self._offsets(values)
        self._total = offsets.pop()
        if self.width is None:
            is_empty = any(each not in writer.program.inputs for each in values)
            self.lanes = writer.call(max, self._total, 1) if is_empty else self._total
            if isinstance(self.lanes, Var):
                self.lanes.name = "directions"
        else:
            start = writer.call(operator.mul, self.batch, self.width)
            offsets = [writer.call(operator.sub, offset, start) for offset in offsets]
        return [*map(self._direction, values, offsets)]

    def _direction(self, value: Operand, offset: Operand) -> Var:
        kind = tangent_type(value.type)
        assert isinstance(kind, Num)
        dtype = np.dtype(float) if kind.dtype is None else kind.dtype
        args = [self._size(value), self.lanes, offset, Const(dtype)]
        if dtype == np.float64:
            del args[2 if isinstance(offset, Const) and offset.value == 0 else 3 :]
        rows = self._t.emit(np.eye, args, Num(dtype, 2, Form.ARRAY))
        return self._shaped_like(rows, value)

    def _shaped_like(self, rows: Var, value: Operand) -> Var:
        """Return the directions for a value, given a row for each of its elements."""
        kind, dtype = tangent_type(value.type), rows.type.dtype
        assert isinstance(kind, Num)
        if self.width == 1 and kind.is_scalar:
            return self._t.emit(operator.getitem, [rows, Pack(tuple, (Const(0),) * 2)], kind)
        if self.width == 1:
            shape, result = shape_of(self._writer, value), Num(dtype, kind.ndim, Form.ARRAY)
        elif kind.ndim == 1:
            return rows
        else:
            shape = extended_shape(self._writer, shape_of(self._writer, value), self.lanes)
            result = stacked_type(Num(dtype, kind.ndim))  # type: ignore[assignment]
        return self._t.emit(np.reshape, [rows, shape], result)

    def seed(
        self,
        likes: Sequence[Operand],
        seeds: Sequence[Operand],
        found: list[Operand],
        position: int,
    ) -> list[Operand]:
        """Define the seeds, which were parameters, ahead of the statement at a position.

        Returns the lanes of the derivatives that were `found` from them.
        """
        if self.is_trivial:
            return found
        program = self._writer.program
        function, body = program.function, program.function.body
        with self._t.inside(definitions := Block()):
            pairs = zip(seeds, self._directions(likes), strict=True)
            directions = {seed: direction for seed, direction in pairs if isinstance(seed, Var)}
        for seed, direction in directions.items():
            direction.name = seed.name
            program.inputs.pop(seed, None)
        count = len(body.yields)
        body.yields = [*body.yields, *found]
        body.statements[position:position] = definitions.statements
        if self.width == 1:
            replace_in(body, directions)
        else:
            wanted = range(count, len(body.yields))
            add_direction_axis(self._t, program, directions, self.lanes, wanted)
        function.parameters = [each for each in function.parameters if each not in directions]
        found, body.yields = body.yields[count:], body.yields[:count]
        return found

    def is_last(self) -> Operand:
        done = self._writer.call(operator.mul, self._add(self.batch, Const(1)), self.width)
        return self._writer.call(operator.ge, done, self._total)

    def joined(self, batches: Var) -> Operand:
        """Return all the lanes, from a list with those of each pass."""
        assert isinstance(batches.type, types.Container)
        item = batches.type.item
        function, kind = (
            (np.stack, stacked_type(item)) if self.width == 1 else (np.concatenate, item)
        )
        return self._t.emit(function, [batches], kind, kwargs={"axis": Const(-1)})

    def jacobian(
        self, rows: list[Operand], outputs: list[Operand], inputs: list[Var], is_reverse: bool
    ) -> list[Operand]:
        """Return a block for each output and, within that, each input, from the lanes of either."""
        if is_reverse:
            by_input = [self._blocks(each, outputs, first=True) for each in rows]
            blocks = [list(each) for each in zip(*by_input, strict=True)]
        else:
            blocks = [self._blocks(each, inputs, first=False) for each in rows]
        return [
            self._in_common_dtype(block, output, argument)
            for output, row in zip(outputs, blocks, strict=True)
            for argument, block in zip(inputs, row, strict=True)
        ]

    def _in_common_dtype(self, block: Operand, output: Operand, argument: Var) -> Operand:
        dtype = types.block_type(output.type, argument.type).dtype
        return block if dtype is None else self._writer.converted(block, Var(Num(dtype)))

    def _blocks(self, rows: Operand, values: Sequence[Operand], first: bool) -> list[Operand]:
        """Split the lanes among the values, each with its shape: before the others if `first`."""
        if self.is_trivial:
            return [rows]
        writer, offsets, found = self._writer, self._offsets(values), []
        for value, start, stop in zip(values, offsets, offsets[1:], strict=False):
            rank, block = getattr(value.type, "ndim", None), rows
            if rank == 0:
                is_vector = getattr(rows.type, "ndim", None) == 1
                index = start if is_vector else Pack(tuple, (Const(...), start))
                found.append(writer.call(operator.getitem, rows, index))
                continue
            if len(values) > 1 or self.repeats or first:
                index = Pack(tuple, (Const(...), Pack(slice, (start, stop, NONE))))
                block = writer.call(operator.getitem, rows, index)
            found.append(self._shaped(block, value, first))
        return found

    def _shaped(self, block: Operand, value: Operand, first: bool) -> Operand:
        writer, b = self._writer, self._t
        assert isinstance(block.type, Num)
        assert isinstance(value.type, Num)
        ranks = block.type.ndim, value.type.ndim
        moved = writer.call(np.moveaxis, block, -1, 0) if first else block
        if value.type.ndim == 1:
            return moved
        own = shape_of(writer, value)
        if ranks[0] is None or ranks[1] is None:
            whole, kind = writer.call(np.shape, block), types.Object(tuple)
            rest = b.emit(operator.getitem, [whole, Pack(slice, (NONE, Const(-1), NONE))], kind)
            shape: Operand = b.emit(operator.add, [own, rest] if first else [rest, own], kind)
            return b.emit(np.reshape, [moved, shape], Num(block.type.dtype, None, Form.ARRAY))
        sizes = extended_shape(writer, own).items  # type: ignore[union-attr]
        others = extended_shape(writer, writer.call(np.shape, block)).items[:-1]  # type: ignore[union-attr]
        shape = Pack(tuple, (*sizes, *others) if first else (*others, *sizes))
        return b.emit(
            np.reshape, [moved, shape], Num(block.type.dtype, len(shape.items), Form.ARRAY)
        )


class Colours(Basis):
    """Has a direction for each of `count` colours, which moves all the elements of that colour."""

    def __init__(
        self,
        writer: Writer,
        kinds: Sequence[types.Type],
        width: int | None,
        colours: Var,
        count: int,
    ) -> None:
        super().__init__(writer, kinds, width)
        self.is_trivial, self.repeats = False, width is not None
        self._colours, self._total = colours, Const(count)
        self.lanes = Const(width or count)

    def _directions(self, values: Sequence[Operand]) -> list[Var]:
        writer, offsets, found = self._writer, self._offsets(values), []
        moved = self.batch if self.repeats else writer.call(np.arange, self.lanes)
        for value, start, stop in zip(values, offsets, offsets[1:], strict=False):
            index = Pack(tuple, (Pack(slice, (start, stop, NONE)), NONE))
            own = writer.call(operator.getitem, self._colours, index)
            dtype = tangent_type(value.type).dtype
            kind = Num(np.dtype(float) if dtype is None else dtype, 2, Form.ARRAY)
            given = [writer.call(operator.eq, own, moved), Const(kind.dtype)]
            found.append(self._shaped_like(self._t.emit(np.array, given, kind), value))
        return found
