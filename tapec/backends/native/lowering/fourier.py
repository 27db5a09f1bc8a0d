"""`numpy.fft`, by calls of the loops that NumPy's own functions call."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tapec.backends.native.loading import routines
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import FOURIER, Complex, Routine, Value
from tapec.backends.native.lowering.broadcasting import memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers, lowers_complex
from tapec.backends.native.lowering.complex_values import part_of
from tapec.backends.native.lowering.operands import array, axis_from, element_of, integer, static
from tapec.backends.native.lowering.views import reshaped
from tapec_runtime.rules import fft

_TWO = ex.constant(2)
# So many rows share one plan. The blocks can go to different threads.
_BLOCK = 32
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _transform(
    name: str, b: Builder, a: Value, n: Value = None, axis: Any = -1, norm: Any = None
) -> Value:
    norm, real = static(norm), array(b, part_of(b, a, "real"))
    if not real.ndim or norm not in _OPPOSITE or (name == "rfft" and isinstance(a, Complex)):
        raise Unsupported("it has no machine code for these arguments")
    along = axis_from(axis, real.ndim)
    given = real.shape[along]
    length = integer(b, n) if n is not None else 2 * (given - 1) if name == "irfft" else given
    b.check(length >= 1, ValueError, "Invalid number of FFT data points ({}) specified.", length)
    length = ex.maximum(length, 1)
    scale = _scale(length, _OPPOSITE[norm] if name.startswith("i") else norm)

    parts = [real] if name == "rfft" else [real, array(b, part_of(b, a, "imag"))]
    order = [*(k for k in range(real.ndim) if k != along), along]
    batch, axes = [real.shape[k] for k in order[:-1]], ex.axes(real.ndim)
    source = b.allocate(FLOAT, [*batch, given, ex.constant(len(parts))])
    for k, part in enumerate(parts):
        half = source.at([*axes, ex.constant(k)])
        b.write([*batch, given], half, element_of(part.transposed(order)))
    size, halves = length // 2 + 1 if name == "rfft" else length, ONE if name == "irfft" else _TWO
    found = b.allocate(FLOAT, [*batch, size, halves])
    rows = ex.product(batch)
    stacks = [reshaped(b, each, (rows, *each.shape[-2:])) for each in (source, found)]
    _run(b, name, length, b.compute((), scale), *stacks)

    shape = [*real.shape[:along], size, *real.shape[along + 1 :]]
    results = [
        b.compute(
            shape, found.at([*(axes[k] for k in order), half]), memory_order([real], real.shape)
        )
        for half in (ZERO, ONE)[: halves.data]
    ]
    return results[0] if name == "irfft" else Complex(*results)


def _scale(length: Expr, norm: str | None) -> Expr:
    points = ex.cast(length, FLOAT)
    if norm == "ortho":
        return 1 / ex.apply("sqrt", points)
    return 1 / points if norm == "forward" else ex.constant(1, FLOAT)


def _run(b: Builder, name: str, length: Expr, scale: View, source: View, found: View) -> None:
    rows, is_even = source.shape[0], (length % 2).equals(0)
    loops = {"rfft_n_even": is_even, "rfft_n_odd": ~is_even} if name == "rfft" else {name: ex.TRUE}
    if not all(map(routines.fourier_loop, loops)):
        raise Unsupported("NumPy's loops were not found")
    for loop, applies in loops.items():
        if applies is ex.FALSE:
            continue
        with b.when(applies), b.loops([(rows + _BLOCK - 1) // _BLOCK]) as (block,):
            first, (i, *rest) = block * _BLOCK, ex.axes(3)
            count = ex.maximum(ex.minimum(rows - first, _BLOCK), 0)
            these, those = (
                each.seen_as([count, *each.shape[1:]], [first + i, *rest])
                for each in (source, found)
            )
            b.emit(Routine(FOURIER, [these, scale], [those], {"loop": loop}))


def _hfft(b: Builder, a: Value, n: Value = None, axis: Any = -1, norm: Any = None) -> Value:
    return _transform("irfft", b, b.call(np.conjugate, a), n, axis, _opposite(norm))


def _ihfft(b: Builder, a: Value, n: Value = None, axis: Any = -1, norm: Any = None) -> Value:
    return b.call(np.conjugate, _transform("rfft", b, a, n, axis, _opposite(norm)))


def _opposite(norm: Value) -> str:
    if static(norm) not in _OPPOSITE:
        raise Unsupported("the norm is not valid")
    return _OPPOSITE[static(norm)]


def _multiplicity(b: Builder, n: Value, axis: Any, spectrum: Value) -> View:
    length, ndim, frequency = integer(b, n), array(b, part_of(b, spectrum, "real")).ndim, ex.axis(0)
    is_single = frequency.equals(0) | (2 * frequency).equals(length)
    shape = [ex.maximum(length // 2 + 1, 0), *[ONE] * (ndim - 1 - axis_from(axis, ndim))]
    return b.compute(shape, ex.select(is_single, ex.constant(1, FLOAT), 2))


def _shifted(sign: int, b: Builder, x: Value, axes: Value = None) -> Value:
    if isinstance(x, Complex):
        return Complex(*(_shifted(sign, b, part, axes) for part in (x.real, x.imag)))  # type: ignore[arg-type]
    view, named = array(b, x), static(axes)
    listed = range(view.ndim) if named is None else fft.listed(named)
    if not view.ndim:
        raise Unsupported("the array has no axes")
    for along in (axis_from(each, view.ndim) for each in listed):
        size, axes_ = view.shape[along], ex.axes(view.ndim)
        result = b.allocate(view.dtype, view.shape, memory_order([view], view.shape))
        moved = size // 2 if sign > 0 else size - size // 2
        for start, source, count in (moved, ZERO, size - moved), (ZERO, size - moved, moved):
            shape = [count if k == along else n for k, n in enumerate(view.shape)]
            to, of = (
                [i + at * (k == along) for k, i in enumerate(axes_)] for at in (start, source)
            )
            b.write(shape, result.at(to), view.at(of))
        view = result
    return view if listed else b.call(np.copy, view)


_LOWERINGS: dict[Any, Any] = {
    **{
        getattr(np.fft, name): functools.partial(_transform, name)
        for name in ("fft", "ifft", "rfft", "irfft")
    },
    np.fft.hfft: _hfft,
    np.fft.ihfft: _ihfft,
    np.fft.fftshift: functools.partial(_shifted, 1),
    np.fft.ifftshift: functools.partial(_shifted, -1),
    fft.multiplicity: _multiplicity,
}
for _function, _lowering in _LOWERINGS.items():
    lowers_complex(_function)(lowers(_function)(_lowering))
