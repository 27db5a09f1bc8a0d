"""Sums of products other than `matmul`: einsum's pairs, tensordot, convolution and recurrences."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View, dense_strides, static_size
from tapec.backends.native.loops.expressions import FLOAT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.broadcasting import common_shape, stretched
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    dtype_from,
    element_of,
    integer,
    is_index_dtype,
    python_int,
    shape_from,
    sizes_from,
    static,
)
from tapec.backends.native.lowering.ufuncs import is_nan
from tapec_runtime import kernels
from tapec_runtime.rules import convolutions

Labels = Sequence[Hashable]

# Up to this many multiplications, arranging the operands as matrices costs more than it saves.
_SMALL_CONTRACTION = 1024


@lowers(kernels.contract)
def _contract(b: Builder, subscripts: Value, x: Value, y: Value, /, shape: Value = None) -> Value:
    terms, output = static(subscripts).split("->")
    first, second = terms.split(",")
    product = _contracted(b, array(b, x), first, array(b, y), second, output)
    if shape is None or product.shape == (wanted := shape_from(b, shape)):
        return product if output else b.scalar(element_of(product))
    full = stretched(product, common_shape(b, product.shape, wanted))
    return b.call(np.ndarray.copy, b.call(kernels.unbroadcast, full, shape))


@lowers(np.tensordot, np.linalg.tensordot)
def _tensordot(b: Builder, x: Value, y: Value, /, axes: Any = 2) -> View:
    left, right, axes = array(b, x), array(b, y), static(axes)
    try:
        own, other = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
        pairs = normalize_axis_tuple(other, right.ndim), normalize_axis_tuple(own, left.ndim)
        shared = dict(zip(*pairs, strict=True))
    except (TypeError, ValueError):
        raise Unsupported("the axes are not valid") from None
    agree = ex.all_of(right.shape[j].equals(left.shape[i]) for j, i in shared.items())
    b.check(agree, ValueError, "shape-mismatch for sum")
    first = range(left.ndim)
    second = [shared.get(j, left.ndim + j) for j in range(right.ndim)]
    output = [label for label in (*first, *second) if label not in shared.values()]
    return _contracted(b, left, first, right, second, output)


@lowers(kernels.diagonals)
def _diagonals(b: Builder, a: Value, subscripts: Value) -> View:
    view, (term, output) = array(b, a), static(subscripts).split("->")
    sizes = [view.shape[term.index(label)] for label in term]
    agree = ex.all_of(n.equals(m) for n, m in zip(sizes, view.shape, strict=True))
    b.check(agree, ValueError, "the dimensions of a repeated subscript do not match")
    shape = [view.shape[term.index(label)] for label in output]
    return view.seen_as(shape, [ex.axis(output.index(label)) for label in term])


@lowers(np.convolve)
def _convolve(b: Builder, a: Value, v: Value, mode: Any = "full") -> View:
    x, y, mode = array(b, a), array(b, v), static(mode)
    if (x.ndim, y.ndim) != (1, 1) or mode not in ("full", "same", "valid"):
        raise Unsupported("it has no machine code for these arguments")
    dtype, (n,), (m,) = _float_dtype(x, y), x.shape, y.shape
    b.check((n > 0) & (m > 0), ValueError, "an operand of convolve cannot be empty")
    most, least = ex.maximum(n, m), ex.minimum(n, m)
    length, skipped = {
        "full": (n + m - 1, ZERO),
        "same": (most, (least - 1) // 2),
        "valid": (most - least + 1, least - 1),
    }[mode]
    result, (i, j) = b.compute([length], ex.constant(0, dtype)), ex.axes(2)

    def term(signal: View, taps: View, place: Expr, tap: Expr) -> Expr:
        return ex.cast(signal.at([place + skipped - tap]), dtype) * ex.cast(taps.at([tap]), dtype)

    # All the taps reach the signal from these places. Those before and after go a tap at a time.
    first, inner = least - 1 - skipped, most - least + 1
    for is_longer, signal, taps in (n >= m, x, y), (n < m, y, x):
        if is_longer is ex.FALSE:
            continue
        with b.when(is_longer):
            whole = term(signal, taps, first + i, j)
            b.write((inner, least), result.at([first + i]), whole, "add")
            if mode == "valid":
                continue
            with b.loop(least) as tap:
                start = ex.maximum(tap - skipped, 0)
                stop = ex.minimum(most + tap - skipped, length)
                for low, high in (start, first), (first + inner, stop):
                    part = term(signal, taps, low + i, tap)
                    b.write([ex.maximum(high - low, 0)], result.at([low + i]), part, "add")
    return result


@lowers(convolutions.full_shape)
def _full_shape(b: Builder, first: Value, second: Value, /) -> Value:
    return tuple(python_int(m + n - 1) for m, n in _paired_sizes(b, first, second))


@lowers(convolutions.centre)
def _centre(b: Builder, full: Value, shape: Value, /) -> Value:
    ends = [((m - n) // 2, n) for m, n in _paired_sizes(b, full, shape)]
    return tuple(slice(python_int(start), python_int(start + n)) for start, n in ends)


@lowers(kernels.recurrence)
def _recurrence(b: Builder, factors: Value, terms: Value) -> View:
    scales, given = array(b, factors), array(b, terms)
    dtype = _float_dtype(scales, given)
    if not given.ndim or scales.shape != given.shape:
        raise Unsupported("the operands may differ in shape")
    result, lanes = (
        b.compute(given.shape, ex.cast(element_of(given), dtype)),
        ex.axes(given.ndim - 1),
    )
    with b.loop(ex.maximum(given.shape[-1] - 1, 0)) as step:
        factor, last = ex.cast(scales.at([*lanes, step + 1]), dtype), result.at([*lanes, step])
        is_absorbed = is_nan(factor * last) & (factor.equals(0) | last.equals(0))
        carried = ex.select(is_absorbed, 0, factor * last)
        b.write(given.shape[:-1], result.at([*lanes, step + 1]), carried, "add")
    return result


@lowers(np.bincount)
def _bincount(b: Builder, x: Value, /, weights: Value = None, minlength: Any = 0) -> View:
    labels, fewest = array(b, x), integer(b, minlength)
    amounts = None if weights is None else array(b, weights)
    if labels.ndim != 1 or not is_index_dtype(labels.dtype) or (amounts and amounts.ndim != 1):
        raise Unsupported("it has no machine code for these arguments")
    label = ex.cast(element_of(labels), ex.INT)
    lowest, length = b.compute((), fewest), b.compute((), fewest)
    b.write(labels.shape, element_of(lowest), label, "minimum")
    b.write(labels.shape, element_of(length), ex.minimum(label, LONGEST) + 1, "maximum")
    b.check(b.let(element_of(lowest)) >= 0, ValueError, "bincount's arguments must not be negative")
    if amounts:
        message = "The weights and list don't have the same length."
        b.check(amounts.shape[0].equals(labels.shape[0]), ValueError, message)
    amount = ex.cast(element_of(amounts), FLOAT) if amounts else ONE
    shape = shape_from(b, python_int(b.let(element_of(length))))
    totals = b.compute(shape, ex.constant(0, amount.dtype))
    b.combine_in_order(labels.shape, totals.at([label]), amount, "add")
    return totals


def _contracted(
    b: Builder, x: View, first: Labels, y: View, second: Labels, output: Labels
) -> View:
    """Sum `x * y` over the labels that the output lacks. Axes of length one broadcast."""
    dtype, sizes = _float_dtype(x, y), dict[Hashable, Expr]()
    for label, size in zip((*first, *second), (*x.shape, *y.shape), strict=True):
        (sizes[label],) = common_shape(b, (sizes.get(label, size),), (size,))
    x, y = (
        stretched(v, tuple(map(sizes.__getitem__, own))) for v, own in ((x, first), (y, second))
    )
    summed = [label for label in sizes if label not in output]
    rows = [label for label in output if label not in second]
    columns = [label for label in output if label not in first]
    work = static_size(list(sizes.values()))
    if not (rows and columns and summed) or (work is not None and work <= _SMALL_CONTRACTION):
        order = [*output, *summed]
        result = b.compute([sizes[label] for label in output], ex.constant(0, dtype))
        left, right = (
            ex.cast(v.at([ex.axis(order.index(label)) for label in own]), dtype)
            for v, own in ((x, first), (y, second))
        )
        b.write([sizes[label] for label in order], element_of(result), left * right, "add")
        return result

    def regrouped(view: View, *groups: Labels) -> View:
        shape = tuple(python_int(ex.product(sizes[label] for label in group)) for group in groups)
        if len(groups) < view.ndim and view.strides != dense_strides(view.shape):
            view = b.compute(view.shape, element_of(view))
        return b.call(np.reshape, view, shape)

    batch = [label for label in output if label in first and label in second]
    singly = [[label] for label in (*batch, *rows, *columns)]
    x = x.transposed([first.index(label) for label in (*batch, *rows, *summed)])
    y = y.transposed([second.index(label) for label in (*batch, *summed, *columns)])
    stack = singly[: len(batch)]
    product = b.call(
        operator.matmul, regrouped(x, *stack, rows, summed), regrouped(y, *stack, summed, columns)
    )
    return regrouped(product, *singly).transposed([singly.index([label]) for label in output])


def _paired_sizes(b: Builder, first: Value, second: Value) -> list[tuple[Expr, Expr]]:
    these, those = sizes_from(b, first), sizes_from(b, second)
    if len(these) != len(those):
        raise Unsupported("the shapes differ in rank")
    return list(zip(these, those, strict=True))


def _float_dtype(*operands: Number) -> np.dtype:
    dtype = dtype_from(np.result_type(*(x.dtype for x in operands)))
    if dtype.kind != "f":
        raise Unsupported("it has machine code only for floats")
    return dtype
