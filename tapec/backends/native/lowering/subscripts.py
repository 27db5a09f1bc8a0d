"""What a subscript selects from an array: a view, one element, or elements gathered by arrays.

Every index is checked here, so the positions that come out are all within bounds.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Shape, View
from tapec.backends.native.loops.expressions import BOOL, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import NONZERO, Known, Routine, Scalar, Value
from tapec.backends.native.lowering.broadcasting import check_fits, common_shape, position_in
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import array, element_of, integer, is_index_dtype

_OUT_OF_BOUNDS = "index {{}} is out of bounds for axis {} with size {{}}"
_LONG_ROW = 32


class Selection(NamedTuple):
    shape: Shape
    #: The position in the array, at each position of the selection.
    position: list[Expr]
    #: Arrays did the indexing, so reading makes a copy and an element may come up twice.
    gathered: bool
    #: Reading gives a scalar, not an array without axes.
    is_element: bool


def parts_of(index: Value) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_mask(part: Value) -> bool:
    return isinstance(part, View) and part.dtype == BOOL and part.ndim > 0


def is_ellipsis(part: Value) -> bool:
    return isinstance(part, Known) and part.value is Ellipsis


def wrapped(index: Expr, size: Expr) -> Expr:
    return ex.select(index < 0, index + size, index)


def checked(b: Builder, index: Expr, size: Expr, axis: int) -> Expr:
    """Return the position that an integer names, counting from the end if it is negative."""
    position = wrapped(index, size)
    inside = (position >= 0) & (position < size)
    b.check(inside, IndexError, _OUT_OF_BOUNDS.format(axis), index, size)
    return position


def sliced(b: Builder, part: slice, size: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the first position, the step and the length of a slice."""
    step = ONE if part.step is None else ex.maximum(integer(b, part.step), 1 - 2**63)
    b.check(step.differs(0), ValueError, "slice step cannot be zero")
    start, stop = (
        None if bound is None else wrapped(integer(b, bound), size)
        for bound in (part.start, part.stop)
    )
    # A bound is clamped only on the side where it does not make the slice empty anyway.
    up_from = ZERO if start is None else ex.maximum(start, 0)
    up_to = size if stop is None else ex.minimum(stop, size)
    down_from = size - 1 if start is None else ex.minimum(start, size - 1)
    down_to = -ONE if stop is None else ex.maximum(stop, -1)
    rising = step > 0
    low, high = ex.select(rising, up_from, down_to), ex.select(rising, up_to, down_from)
    span = ex.maximum(high - low, 0)
    if (high - low).may_wrap:
        span = ex.minimum(ex.maximum(ex.select(high > low, high - low, 0), 0), size)
    length = span if abs(step) is ONE else ex.maximum((span - 1) // abs(step) + 1, 0)
    return ex.select(rising, up_from, down_from), step, length


def select(b: Builder, shape: Shape, index: Value, stored: Shape = ()) -> Selection:
    """`stored` is the shape of a value to store, which NumPy checks before any index array."""
    parts = [array(b, p) if isinstance(p, list | tuple) else p for p in parts_of(index)]
    gathered = any(isinstance(part, View) for part in parts)
    picking = [k for k, part in enumerate(parts) if isinstance(part, Scalar | View)]
    adjacent = not picking or picking[-1] - picking[0] == len(picking) - 1
    is_element = len(picking) == len(parts)
    given, parts = parts, _spelled_out(b, parts, shape)
    shapes = [part.shape for part in parts if isinstance(part, View)]
    block = common_shape(b, (), *shapes, exception=IndexError)
    # An index array that is broadcast against an empty one picks nothing, and is not checked.
    is_unused = math.prod(block, start=ONE).equals(0) if len(shapes) > 1 else ex.FALSE

    # Each of the array's axes is fixed at one position, or runs, or is picked by an array.
    sizes: list[Expr] = []
    runs: dict[int, tuple[Expr, Expr, int]] = {}
    picks: dict[int, View] = {}
    position: list[Expr] = []
    place = None
    for part in parts:
        axis = len(position)
        if part is None:
            sizes.append(ONE)
        elif isinstance(part, slice):
            first, step, length = sliced(b, part, shape[axis])
            runs[axis] = first, step, len(sizes)
            sizes.append(length)
            position.append(first)
        else:
            place = len(sizes) if place is None else place
            if isinstance(part, View):
                picks[axis] = part
            is_fixed = axis not in picks
            position.append(checked(b, integer(b, part), shape[axis], axis) if is_fixed else ZERO)

    place = place or 0 if adjacent else 0
    for axis, (first, step, number) in runs.items():
        position[axis] = first + step * ex.axis(number + len(block) * (number >= place))
    selected = (*sizes[:place], *block, *sizes[place:])
    if selected:
        check_fits(b, stored, selected)
    for axis, indices in picks.items():
        is_from_mask = not any(indices is part for part in given)
        pick = indices if is_from_mask else _checked_array(b, indices, shape[axis], axis, is_unused)
        shifted = [ex.axis(place + k) for k in range(len(block))]
        position[axis] = pick.at(ex.at_position(position_in(pick.shape, block), shifted))
    return Selection(selected, position, gathered, is_element and not selected)


def _spelled_out(b: Builder, parts: list[Any], shape: Shape) -> list[Any]:
    """Return the parts with one for each axis: no ellipsis, no mask, and none left out."""
    ellipses = sum(map(is_ellipsis, parts))
    used = sum(p.ndim if is_mask(p) else p is not None for p in parts) - ellipses
    if used > len(shape) or ellipses > 1:
        raise Unsupported("the subscript does not suit the array")
    rest = [slice(None)] * (len(shape) - used)
    spelled: list[Any] = []
    for part in parts:
        if is_mask(part):
            axis = sum(earlier is not None for earlier in spelled)
            check_mask(b, part, shape[axis : axis + part.ndim])
            spelled += nonzero(b, part)
        else:
            spelled += rest if is_ellipsis(part) else [part]
    return spelled if ellipses else spelled + rest


def check_mask(b: Builder, mask: View, shape: Shape) -> None:
    for size, wanted in zip(mask.shape, shape, strict=True):
        message = (
            "boolean index did not match indexed array; "
            "size of axis is {} but size of corresponding boolean axis is {}"
        )
        b.check(size.equals(wanted), IndexError, message, wanted, size)


def _checked_array(b: Builder, indices: View, size: Expr, axis: int, is_unused: Expr) -> View:
    if not is_index_dtype(indices.dtype):
        raise Unsupported("an index array is not of integers")
    index = ex.cast(element_of(indices), INT)
    position = wrapped(index, size)
    if b.is_derived:  # The program's own statement has checked these, so a clamp is enough.
        b.check((size > 0) | indices.size.equals(0) | is_unused, IndexError, "the array is empty")
        position = ex.maximum(ex.minimum(position, size - 1), 0)
    else:
        none = ex.identity_of("maximum", INT)
        culprit = ex.select((position >= 0) & (position < size), none, ex.maximum(index, none + 1))
        found = b.compute((), none)
        b.write(indices.shape, found.at(()), culprit, "maximum")
        worst = b.let(found.at(()))
        b.check(
            worst.equals(none) | is_unused, IndexError, _OUT_OF_BOUNDS.format(axis), worst, size
        )
    # A copy, since the statement may be about to write to the index array itself.
    return b.compute(indices.shape, position)


@lowers(np.nonzero)
def nonzero(b: Builder, a: Value, /) -> tuple[View, ...]:
    view = array(b, a)
    if not view.ndim:
        raise Unsupported("the array has no axes")
    found = [b.allocate(INT, [view.size + 1]) for _ in view.shape]
    cursor = b.compute((), ZERO)
    if view.shape[-1].interval[1] >= _LONG_ROW:
        _list_by_rows(b, view, found, cursor.at(()))
    else:
        # Each position is written at the cursor, which moves on only if it is wanted.
        with b.loops(view.shape) as position:
            count = b.let(cursor.at(()))
            for indices, coordinate in zip(found, position, strict=True):
                b.write((), indices.at([count]), coordinate)
            b.write((), cursor.at(()), count + ex.cast(ex.cast(view.at(position), BOOL), INT))
    count = b.let(cursor.at(()), (0, min(view.size.interval[1], LONGEST)))
    return tuple(indices.seen_as([count], ex.axes(1)) for indices in found)


def _list_by_rows(b: Builder, view: View, found: list[View], cursor: Expr) -> None:
    if view.dtype != BOOL or view.strides[-1] is not ONE:
        view = b.compute(view.shape, ex.cast(element_of(view), BOOL))
    (i,), width = ex.axes(1), view.shape[-1]
    with b.loops(view.shape[:-1]) as position:
        start, count = b.let(cursor), ex.variable(INT, b.depth, (0, width.interval[1]))
        row, room = view.seen_as([width], [*position, i]), found[-1].seen_as([width], [start + i])
        b.emit(Routine(NONZERO, [row], [room], status=count))
        for indices, coordinate in zip(found, position, strict=False):
            b.write([count], indices.at([start + i]), coordinate)
        b.write((), cursor, start + count)
