"""Matrices as the library's routines take them: a pointer and two strides, counted in elements."""

from __future__ import annotations

from typing import NamedTuple

from tapec.backends.native.library import blas
from tapec.backends.native.library.builder import (
    I64,
    POINTER,
    Builder,
    Operand,
    Type,
    Value,
    select,
)

SIGNATURE = (POINTER, I64, I64)


class Matrix(NamedTuple):
    element: Type
    data: Value
    row_stride: Value
    column_stride: Value

    @classmethod
    def parameter(cls, b: Builder, element: Type) -> Matrix:
        return cls(element, *map(b.parameter, SIGNATURE))

    @classmethod
    def at(cls, element: Type, data: Value, row_stride: Operand, column_stride: Operand) -> Matrix:
        return cls(
            element, data, *(data.builder.value(I64, s) for s in (row_stride, column_stride))
        )

    @property
    def arguments(self) -> tuple[Value, Value, Value]:
        return self.data, self.row_stride, self.column_stride

    @property
    def transposed(self) -> Matrix:
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)

    def address(self, i: Operand, j: Operand) -> Value:
        return self.data.offset(self.element, self.row_stride * i + self.column_stride * j)

    def block(self, i: Operand, j: Operand) -> Matrix:
        """Return the part that starts at row `i` and column `j`."""
        return self._replace(data=self.address(i, j))

    def get(self, i: Operand, j: Operand) -> Value:
        return self.address(i, j).load(self.element)

    def set(self, i: Operand, j: Operand, value: Operand) -> None:
        self.address(i, j).store(self.data.builder.value(self.element, value))

    def for_fortran(self, rows: Value, columns: Value) -> tuple[Value, Value, Value]:
        """Return whether BLAS can take this as it lies, whether as its transpose, and its lead."""
        is_transposed = self.column_stride.equals(1) & (self.row_stride >= columns)
        is_plain = self.row_stride.equals(1) & (self.column_stride >= rows)
        lead = select(is_transposed, self.row_stride, self.column_stride)
        fits = (lead | rows | columns) <= blas.LARGEST_INTEGER
        return (is_transposed | is_plain) & fits, is_transposed, lead

    def replaced(self, condition: Value, other: Matrix) -> Matrix:
        pairs = zip(other.arguments, self.arguments, strict=True)
        return Matrix(self.element, *(select(condition, new, old) for new, old in pairs))
