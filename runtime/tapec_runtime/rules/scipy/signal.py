"""Rules for the convolutions and linear filters of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.registry import adjoint, composite, linear, nondifferentiable, overload
from tapec_runtime.rules.axes import along, axes_of
from tapec_runtime.rules.convolutions import MODES, convolution_cotangent
from tapec_runtime.rules.operands import as_array, promoted
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, REAL, case, via

convolve = primitive(signal.convolve)
lfilter = primitive(signal.lfilter)

_IMAGES = [
    case(ANY(*a), ANY(*b), mode) for a, b in (((4, 3), (2, 3)), ((2, 2), (3, 4))) for mode in MODES
]


@linear(
    signal.convolve, "in1", also=[convolve], samples=[*_IMAGES, case(ANY(4), ANY(2), method="fft")]
)
def convolve_in1(g: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolution_cotangent(lambda a, b, how: convolve(a, b, how, method), g, in1, in2, mode)


@linear(signal.convolve, "in2")
def convolve_in2(g: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolution_cotangent(lambda a, b, how: convolve(a, b, how, method), g, in2, in1, mode)


@composite(signal.correlate, samples=_IMAGES)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(as_array(in1), conjugate(np.flip(as_array(in2))), mode, method)


@nondifferentiable
def window(a: Any, b: Any, axes: Any, mode: str) -> tuple[slice, ...]:
    """Return the subscript of the part of a full convolution along `axes` that a mode keeps."""
    if mode not in MODES:
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    kept = []
    for axis, (m, n) in enumerate(zip(a, b, strict=True)):
        convolved = axis in axes and min(m, n) > 1
        full = m + n - 1 if convolved else max(m, n)
        size = m if mode == "same" else abs(m - n) + 1 if mode == "valid" and convolved else full
        kept.append(slice((full - size) // 2, (full - size) // 2 + size))
    return tuple(kept)


@composite(
    signal.fftconvolve,
    samples=[
        *_IMAGES[:3],
        case(REAL(2, 5), REAL(1, 2), "same", axes=-1),
        case(ANY(3, 2), ANY(2, 2), axes=0),
    ],
)
def _fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = as_array(in1), as_array(in2)
    if np.size(a) == 0 or np.size(b) == 0:
        return np.zeros(0)
    if axes is None:
        return convolve(a, b, mode, "fft")
    axes = axes_of(axes, np.ndim(a))
    s = [np.shape(a)[axis] + np.shape(b)[axis] - 1 for axis in axes]
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        full: Any = np.fft.ifftn(np.fft.fftn(a, s, axes) * np.fft.fftn(b, s, axes), s, axes)
    else:
        full = np.fft.irfftn(np.fft.rfftn(a, s, axes) * np.fft.rfftn(b, s, axes), s, axes)
    return np.copy(full[window(np.shape(a), np.shape(b), axes, mode)], "C")


@primitive
def overlap_add(a: Any, b: Any, mode: str) -> Any:
    """Return `oaconvolve(a, b, mode)`, in which a NaN spoils only its own blocks."""
    return signal.oaconvolve(a, b, mode)


@linear(overlap_add, "a", samples=_IMAGES[:3])
def overlap_add_a(g: Any, a: Any, b: Any, mode: str) -> Any:
    return convolution_cotangent(overlap_add, g, a, b, mode)


@linear(overlap_add, "b")
def overlap_add_b(g: Any, a: Any, b: Any, mode: str) -> Any:
    return convolution_cotangent(overlap_add, g, b, a, mode)


@composite(
    signal.oaconvolve, samples=[case(ANY(5), ANY(2), "same"), case(REAL(2, 5), REAL(1, 2), axes=-1)]
)
def _oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = as_array(in1), as_array(in2)
    is_plain = axes is None and np.size(a) > 0 and np.size(b) > 0
    if is_plain and (mode != "valid" or np.ndim(a) == 1):
        return overlap_add(a, b, mode)
    return _fftconvolve(a, b, mode, axes)


def _planar(in1: Any, kernel: Any, mode: str, boundary: str, fillvalue: Any, late: int) -> Any:
    """Convolve an image that is extended at its boundary. `late` moves an even kernel's centre."""
    image = as_array(in1)
    if np.ndim(image) != 2 or np.ndim(kernel) != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if mode not in MODES:
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if mode != "valid":
        full = mode == "full"
        widths = [
            (n - 1, n - 1) if full else ((n - late) // 2, (n - 1 + late) // 2)
            for n in np.shape(kernel)
        ]
        if boundary in ("fill", "pad"):
            image = kernels.cast(image, np.result_type(image, kernel))
            image = np.pad(image, widths, constant_values=fillvalue)
        elif boundary in ("wrap", "circular", "symm", "symmetric"):
            image = np.pad(
                image, widths, "wrap" if boundary in ("wrap", "circular") else "symmetric"
            )
        else:
            raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    return plane_convolution(image, kernel, "valid")


@primitive
def plane_convolution(a: Any, b: Any, mode: str) -> Any:
    """Return `convolve2d(a, b, mode)`, which is quicker than SciPy's direct method for any rank."""
    if mode == "full" and a.size < b.size:
        a, b = b, a
    return signal.convolve2d(a, b, mode)


@linear(plane_convolution, "a", samples=[sample for sample in _IMAGES if "same" not in sample.args])
def plane_convolution_a(g: Any, a: Any, b: Any, mode: str) -> Any:
    return convolution_cotangent(plane_convolution, g, a, b, mode)


@linear(plane_convolution, "b")
def plane_convolution_b(g: Any, a: Any, b: Any, mode: str) -> Any:
    return convolution_cotangent(plane_convolution, g, b, a, mode)


_BOUNDARIES = [
    case(ANY(3, 4), ANY(2, 3), "same", "wrap"),
    case(ANY(3, 4), ANY(3, 2), "same", "symm"),
    case(REAL(3, 3), REAL(2, 2), fillvalue=1.5),
    case(ANY(3, 4), ANY(2, 2), "valid"),
]


@composite(signal.convolve2d, samples=_BOUNDARIES)
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _planar(in1, as_array(in2), mode, boundary, fillvalue, 0)


@composite(signal.correlate2d, samples=_BOUNDARIES)
def _correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    in1, in2 = as_array(in1), as_array(in2)
    found = _planar(in1, conjugate(np.flip(in2)), mode, boundary, fillvalue, 1)
    # SciPy conjugates whichever input is the smaller one.
    is_swapped = np.iscomplexobj(found) and mode == "valid" and np.size(in2) > np.size(in1)
    return np.conj(found) if is_swapped else found


def _lagged_products(u: Any, x: Any, axis: int, like: Any) -> Any:
    """Return the sum over time of `u[t] * x[t - k]`, for each coefficient `k` of `like`."""
    u, x = np.moveaxis(u, axis, 0), np.moveaxis(x, axis, 0)
    lags = [
        np.sum(kernels.absorb(u[k:] * x[: max(len(x) - k, 0)], u[k:])) for k in range(np.size(like))
    ]
    return np.reshape(np.stack(lags), np.shape(like))


_STABLE = ANY(3, prepare=lambda a: 0.2 * a + [2, 0, 0])


def _lfilter_tangent(t: Any, ans: Any, b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    db, da, dx = t
    return lfilter(b, a, dx, axis) + lfilter(db, a, x, axis) - lfilter(da, a, ans, axis)


@adjoint(
    signal.lfilter,
    also=[lfilter],
    tangent=_lfilter_tangent,
    samples=[
        case(ANY(2), _STABLE, ANY(5)),
        case(REAL(4), 2.0, REAL(3, 2), axis=0),
        case([REAL()], [1.0, REAL()], REAL(2, 4)),
        case(ANY(2), _STABLE, ANY(4), zi=ANY(2)),
        case(REAL(4), [2.0, REAL()], REAL(2, 2), 0, REAL(3, 2)),
    ],
)
def _lfilter(g: Any, ans: Any, b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    one = np.ones(1, np.result_type(ans))
    backwards = lfilter(one, a, np.flip(g, axis), axis)
    u, dx = np.flip(backwards, axis), np.flip(lfilter(b, one, backwards, axis), axis)
    return _lagged_products(u, x, axis, b), -_lagged_products(u, ans, axis, a), dx


def _extended(x: Any, count: Any, axis: int) -> Any:
    """Return `x` followed by zeros."""
    shape = [count if k == axis % np.ndim(x) else np.shape(x)[k] for k in range(np.ndim(x))]
    return np.concatenate([x, np.zeros(tuple(shape), np.result_type(x))], axis)


@overload(signal.lfilter)
def _lfilter_from_state(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(as_array(b)), np.atleast_1d(as_array(a)), as_array(x)
    if zi is None:
        return lfilter(b, a, x, axis)
    zi, n, order = as_array(zi), np.shape(x)[axis], max(len(a), len(b)) - 1
    if np.ndim(zi) != np.ndim(x) or np.shape(zi)[axis] != order:
        raise ValueError(f"Unexpected shape for zi: found {np.shape(zi)}.")
    b, a, x = promoted(b, a, x, zi), promoted(a, b, x, zi), promoted(x, b, a, zi)
    # The state is the part of the coming outputs that is already known.
    known = lfilter(b, a[:1], _extended(x, order, axis), axis) + _extended(zi, n, axis)
    y = lfilter(a[:1], a, known[along(axis, slice(n))], axis)
    state = known - lfilter(a, a[:1], _extended(y, order, axis), axis)
    return y, state[along(axis, slice(n, None))]


@nondifferentiable
def leading_zeros(a: Any) -> int:
    """Return how many coefficients of a denominator SciPy drops. It keeps the last."""
    if a[0] == 0:
        signal.lfilter_zi([1.0, 1.0], a)  # From version 1.18 on, it raises instead.
    return min(len(a) - len(np.trim_zeros(a, "f")), len(a) - 1)


@composite(
    signal.lfilter_zi, samples=[case(REAL(2), [2.0, 0.5, 0.3]), case([1.0, 2.0, 1.0], _STABLE)]
)
def _lfilter_zi(b: Any, a: Any) -> Any:
    b, a = np.atleast_1d(as_array(b)), np.atleast_1d(as_array(a))
    a, b = promoted(a[leading_zeros(a) :], b), promoted(b, a)
    size = max(len(a), len(b))
    b, a = _extended(b, size - len(b), 0) / a[0], _extended(a, size - len(a), 0) / a[0]
    if np.sum(a) == 0:
        raise np.linalg.LinAlgError("Singular matrix")
    excess = b - a * (np.sum(b) / np.sum(a))
    return np.copy(np.cumsum(excess[:0:-1])[::-1])


@composite(
    signal.filtfilt,
    samples=[
        case(REAL(2), [2.0, REAL()], REAL(8)),
        case(REAL(2), [2.0, 0.5], REAL(5, 2), 0, "even", 2),
    ],
)
def _filtfilt(
    b: Any, a: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None
) -> Any:
    b, a = np.atleast_1d(as_array(b)), np.atleast_1d(as_array(a))
    y, edge = _padded(
        as_array(x), axis, padtype, 3 * max(len(a), len(b)) if padlen is None else padlen
    )
    rest = _lfilter_zi(b, a)
    for _ in range(2):
        y = _lfilter_from_state(b, a, y, -1, rest * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., edge : np.shape(y)[-1] - edge], -1, axis)


def _padded(x: Any, axis: int, padtype: Any, padlen: int) -> tuple[Any, int]:
    """Return a signal along the last axis, extended at each end, and by how much."""
    x, edge = np.moveaxis(x, axis, -1), 0 if padtype is None else max(padlen, 0)
    if np.shape(x)[-1] <= edge:
        raise ValueError(
            f"The length of the input vector x must be greater than padlen, which is {edge}."
        )
    if padtype not in ("odd", "even", "constant", None):
        raise ValueError(f"Unknown value '{padtype}' given to padtype.")
    before, after = x[..., edge:0:-1], x[..., -2 : -2 - edge : -1]
    if padtype == "odd":
        before, after = 2 * x[..., :1] - before, 2 * x[..., -1:] - after
    elif padtype == "constant":
        before, after = np.repeat(x[..., :1], edge, -1), np.repeat(x[..., -1:], edge, -1)
    return np.concatenate([before, x, after], axis=-1), edge


_SECTIONS = np.array([[0.2, 0.4, 0.2, 1.0, -0.4, 0.2], [1.0, -1.0, 0.5, 1.0, 0.3, 0.1]])
_FREE = 0.1 * (np.arange(6) != 3)


def _sections(sos: Any) -> Any:
    sos = np.atleast_2d(as_array(sos))
    if np.shape(sos)[1] != 6 or np.any(sos[:, 3] != 1):
        raise ValueError("sos must have shape (n_sections, 6), and sos[:, 3] should be all ones")
    return sos


@composite(
    signal.sosfilt, samples=[case(_SECTIONS, ANY(2, 5)), case(_SECTIONS, REAL(4), zi=REAL(2, 2))]
)
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, x = _sections(sos), as_array(x)
    if zi is None:
        for section in sos:
            x = lfilter(section[:3], section[3:], x, axis)
        return x
    states = []
    for section, state in zip(sos, as_array(zi), strict=True):
        x, last = _lfilter_from_state(section[:3], section[3:], x, axis, state)
        states.append(last)
    return x, np.stack(states)


@composite(
    signal.sosfilt_zi, samples=[via(lambda k: signal.sosfilt_zi(_SECTIONS + k * _FREE), REAL())]
)
def _sosfilt_zi(sos: Any) -> Any:
    states, gain = [], 1.0
    for section in as_array(sos):
        states.append(gain * _lfilter_zi(section[:3], section[3:]))
        gain = gain * np.sum(section[:3]) / np.sum(section[3:])
    return np.stack(states)


@nondifferentiable
def usual_padding(sos: Any) -> int:
    """Return by how much `sosfiltfilt` extends a signal, which goes by the filter's true order."""
    unused = min(np.count_nonzero(sos[:, 2] == 0), np.count_nonzero(sos[:, 5] == 0))
    return int(3 * (2 * len(sos) + 1 - unused))


@composite(
    signal.sosfiltfilt,
    samples=[
        via(
            lambda k, x: signal.sosfiltfilt(_SECTIONS + k * _FREE, x, 0, padlen=2),
            REAL(),
            REAL(4, 2),
        )
    ],
)
def _sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = _sections(sos)
    y, edge = _padded(as_array(x), axis, padtype, usual_padding(sos) if padlen is None else padlen)
    rest = np.reshape(_sosfilt_zi(sos), (len(sos), *[1] * (np.ndim(y) - 1), 2))
    for _ in range(2):
        y = _sosfilt(sos, y, -1, rest * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., edge : np.shape(y)[-1] - edge], -1, axis)
