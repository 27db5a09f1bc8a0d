"""Chooses the order of a kernel's loops, which one is vectorised, and which are unrolled."""

from __future__ import annotations

import math
from typing import NamedTuple

from tapec.backends.native.codegen.access import WIDEST_SPAN
from tapec.backends.native.loading import jit
from tapec.backends.native.loops import costs
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import is_one_to_one, loads_of
from tapec.backends.native.loops.expressions import ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Kernel

# What is assumed of a length or a stride that is not a constant.
_TYPICAL = 64
# The most that unrolling may make a loop's body cost, and the longest axis that is written out.
_BODY_BUDGET, _SHORT = 96, 4
#: How many rows are jammed together, in a kernel with at least so many positions.
JAM, _FEWEST_JAMMED = 4, 8192


class Schedule(NamedTuple):
    #: The axes, outermost first.
    order: list[int]
    vectorised: int | None
    lanes: int
    #: How many vectors go through one pass of the loop.
    copies: int
    unrolled: set[int]
    #: An outer axis of which several positions go through the inner loops together.
    jammed: int | None = None


def _offset(element: Expr) -> Expr:
    return element.data.offset(element.args)


def _accesses(kernel: Kernel) -> list[Expr]:
    return [*loads_of(kernel), *(write.target for write in kernel.writes)]


def forwards(kernel: Kernel) -> Kernel:
    """Reverse each axis along which every access runs backwards. The kernel keeps no order."""
    accesses = _accesses(kernel)
    for number, size in enumerate(kernel.shape):
        if {step_of(element, number) for element in accesses} - {0} == {-1}:
            position = [size - 1 - x if x.data == number else x for x in ex.axes(len(kernel.shape))]
            kernel = Kernel(kernel.shape, kernel.writes_at(position))
    return kernel


def collapsed(kernel: Kernel) -> Kernel:
    """Make one long axis of any two that every access runs through as if they were one."""
    if keeps_order(kernel):
        return kernel
    kernel = forwards(kernel)  # Otherwise vectors would have to be turned round.
    offsets = [_offset(element) for element in _accesses(kernel)]
    values = (write.value for write in kernel.writes)
    counted = 0
    for expr in ex.walk(values, lambda expr: expr.op != "element"):
        counted |= 0 if expr.loads else expr.axes

    def runs_on(outer: int, inner: int) -> bool:
        for offset in offsets:
            if offset.loads and offset.axes & (1 << outer | 1 << inner):
                return False
            big, small = ex.slope(offset, outer), ex.slope(offset, inner)
            if small is None or big is not small * kernel.shape[inner]:
                return False
        return not counted & (1 << outer | 1 << inner)

    ndim = len(kernel.shape)
    for outer, inner in ((a, b) for a in range(ndim) for b in range(ndim) if a != b):
        if ONE not in (kernel.shape[outer], kernel.shape[inner]) and runs_on(outer, inner):
            shape = list(kernel.shape)
            shape[outer], shape[inner] = ONE, shape[outer] * shape[inner]
            position = [ZERO if k == outer else ex.axis(k) for k in range(ndim)]
            return collapsed(Kernel(tuple(shape), kernel.writes_at(position)))
    return kernel


def keeps_order(kernel: Kernel) -> bool:
    """Tell whether it matters which position is last."""
    return any(not w.combine and not is_one_to_one(w.target, kernel.shape) for w in kernel.writes)


def unless_broadcast(kernel: Kernel) -> list[Expr]:
    """List the factors of a kernel's strides that are 1, or else 0 where a size is broadcast."""
    indices = (index for element in _accesses(kernel) for index in element.args)
    products = (x for x in ex.walk(indices, lambda x: x.axes) if x.op == "multiply")
    factors = (x for each in products for x in each.args if x.op == "cast" and not x.axes)
    return [x for x in dict.fromkeys(factors) if x.args[0].op == "not_equal" and not x.loads]


def one_by_one(kernel: Kernel) -> Schedule:
    return Schedule([k for k, n in enumerate(kernel.shape) if n is not ONE], None, 1, 1, set())


def schedule(kernel: Kernel) -> Schedule:
    axes = [k for k, size in enumerate(kernel.shape) if size is not ONE]
    if keeps_order(kernel):
        return one_by_one(kernel)
    accesses, body = _accesses(kernel), costs.per_position(kernel)
    values = costs.varying(write.value for write in kernel.writes)
    widths = [expr.dtype.itemsize for expr in (*accesses, *values) if expr.dtype.kind == "f"]
    widest = jit.host().vector_bytes // max(widths, default=8)

    def lanes_for(number: int) -> int:
        length = kernel.shape[number].known or widest
        return min(widest, 1 << (length - 1).bit_length())

    def spread(number: int) -> float:
        slopes = [ex.slope(_offset(element), number) for element in accesses]
        return sum(_magnitude(slope, number, len(kernel.shape)) for slope in slopes)

    priced = {number: _vector_cost(kernel, number, lanes_for(number)) for number in reversed(axes)}
    vectorised = min(priced, key=priced.__getitem__, default=None)
    if vectorised is not None and priced[vectorised] >= body:
        vectorised = None

    others = sorted((k for k in axes if k != vectorised), key=spread, reverse=True)
    unrolled = []
    for number in reversed(others):
        length = kernel.shape[number].known
        if length is not None and length <= _SHORT and body * length <= _BODY_BUDGET:
            unrolled.append(number)
            body *= length
    order = [k for k in others if k not in unrolled]
    if vectorised is None:
        return Schedule(order + unrolled, None, 1, 1, set(unrolled))

    lanes, length = lanes_for(vectorised), kernel.shape[vectorised].known
    reductions = [write.target for write in kernel.writes if write.combine]
    copies = 4 if body * 4 <= _BODY_BUDGET else 2 if body * 2 <= _BODY_BUDGET else 1
    place, jammed = len(order), None
    if length is not None and length <= 4 * lanes and body * length / lanes <= 2 * _BODY_BUDGET:
        # A short row is a few vectors, whose sums can stay in registers while outer axes go by.
        copies = math.ceil(length / lanes)
        while place and any(not target.axes >> order[place - 1] & 1 for target in reductions):
            place -= 1
    elif order and _slides(kernel, order[-1], vectorised):
        place, copies = place - 1, 2 * copies if body <= 8 else copies
    elif order and not unrolled and _gains_by_jamming(kernel, order[-1], vectorised):
        jammed, copies = order[-1], 2 if body * JAM * 2 <= _BODY_BUDGET // 2 else 1
    elif kernel.shape[vectorised].interval[1] < 16 * lanes:
        copies = 1
    elif _has_long_chain(values, vectorised):
        lanes, copies = 2 * lanes, 1
    elif all(target.axes >> vectorised & 1 for target in reductions):
        copies = min(copies, 2)
    order.insert(place, vectorised)
    return Schedule(order + unrolled, vectorised, lanes, copies, set(unrolled), jammed)


def _has_long_chain(values: list[Expr], number: int) -> bool:
    """Tell whether a kernel mostly waits for one elementary function.

    In vectors of twice the CPU's width, the steps of the two halves take turns.
    """
    calls = [x for x in values if costs.cost_of(x) == costs.ELEMENTARY and x.axes >> number & 1]
    return len(calls) == 1 and not jit.host().has("avx512f")


def _slides(kernel: Kernel, outer: int, inner: int) -> bool:
    """Tell whether an outer axis only adds terms from nearly the same memory, as in a convolution.

    Its loop can then go inside, with the sums in registers.
    """
    if any(w.target.axes >> outer & 1 or not w.target.axes >> inner & 1 for w in kernel.writes):
        return False
    steps = (step_of(load, outer) for load in loads_of(kernel) if load.axes >> inner & 1)
    return all(step is not None and abs(step) <= 1 for step in steps)


def _gains_by_jamming(kernel: Kernel, outer: int, inner: int) -> bool:
    """Tell whether the rows of a light reduction would share loads or stores."""
    if ex.product(kernel.shape).interval[1] < _FEWEST_JAMMED:
        return False
    if kernel.shape[outer].interval[1] < 4 * JAM or costs.per_position(kernel) * JAM > _BODY_BUDGET:
        return False
    every_axis = 1 << outer | 1 << inner
    is_reduction = any(
        w.target.axes & every_axis in (1 << outer, 1 << inner) for w in kernel.writes
    )
    return is_reduction and any(x.axes & every_axis == 1 << inner for x in _accesses(kernel))


def cost_per_position(kernel: Kernel) -> float:
    """Estimate the cost of each position, as the kernel would be scheduled."""
    plan = schedule(kernel)
    if plan.vectorised is None:
        return costs.per_position(kernel)
    return _vector_cost(kernel, plan.vectorised, plan.lanes)


def _magnitude(slope: Expr | None, number: int, ndim: int) -> float:
    if slope is not None and slope.op == "constant":
        return abs(slope.data)
    return _TYPICAL * (ndim - number)


def _vector_cost(kernel: Kernel, number: int, lanes: int) -> float:
    """Estimate the cost of each position, if this axis is the one that is vectorised."""
    length = kernel.shape[number].known or _TYPICAL
    per_vector = float(costs.arithmetic(write.value for write in kernel.writes))
    per_row = 0.0
    for load in loads_of(kernel):
        step = step_of(load, number)
        is_near = step is not None and abs(step) <= WIDEST_SPAN
        per_vector += max(abs(step or 0), 0.5) if is_near else 1.5 * lanes
    for target, _, combine in kernel.writes:
        step = step_of(target, number)
        per_vector += 1 if step in (0, 1) else (3 if combine else 2) * lanes
        per_row += 2 * math.log2(lanes) if step == 0 and target.axes else 0
    return (per_vector * math.ceil(length / lanes) + per_row) / length


def step_of(element: Expr, number: int) -> int | None:
    """Return how far apart in memory an axis puts an element's positions, if that is known."""
    slope = ex.slope(_offset(element), number)
    return None if slope is None else slope.known
