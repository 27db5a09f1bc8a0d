"""Rules for `scipy.fft`: Fourier transforms by NumPy's rules, and cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.fft import grid_samples, line_samples, listed, passes, resized
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, POSITIVE, REAL, Domain, case


def _line(name: str, domain: Domain) -> None:
    transform = getattr(np.fft, name)

    @composite(getattr(fft, name), samples=line_samples(domain)[1:2])
    def body(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(as_array(x), n, axis, norm)


def _grid(name: str, usual_axes: Any, samples: Any) -> None:
    transform = getattr(np.fft, name)

    @composite(getattr(fft, name), samples=samples)
    def body(
        x: Any,
        s: Any = None,
        axes: Any = usual_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(as_array(x), listed(s), listed(axes), norm)


for _name, _domain in (("fft", ANY), ("ifft", ANY), ("rfft", REAL), ("irfft", ANY)):
    _line(_name, _domain)
    _grid(f"{_name}n", None, grid_samples(_domain)[1:])
    _grid(f"{_name}2", (-2, -1), [_domain(2, 3, 4)])
_line("hfft", ANY)
_line("ihfft", REAL)


@composite(fft.fftshift, samples=[ANY(3)])
def _fftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(as_array(x), axes)


@composite(fft.ifftshift, samples=[ANY(3)])
def _ifftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(as_array(x), axes)


@composite(fft.fftfreq, samples=[case(5, POSITIVE())])
def _fftfreq(n: int, d: Any = 1.0) -> Any:
    return np.fft.fftfreq(n, d)


@composite(fft.rfftfreq, samples=[case(5, POSITIVE())])
def _rfftfreq(n: int, d: Any = 1.0) -> Any:
    return np.fft.rfftfreq(n, d)


#: The ends of its input that a transform counts once, where it counts the other elements twice.
_SINGLE_ENDS = {("cos", 1): [0, -1], ("cos", 3): [0], ("sin", 3): [-1]}
_TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


@nondifferentiable
def input_weights(wave: str, kind: int, like: Any, axis: int) -> Any:
    weights = np.full(like.shape[axis], 2, like.real.dtype)
    weights[_SINGLE_ENDS.get((wave, kind), [])] = 1
    return weights.reshape((-1,) + (1,) * (like.ndim - 1 - axis % like.ndim))


def _real_transform(name: str, wave: str, inverse: bool) -> None:
    """Register a transform. Its weights aside, it is the transpose of the one of the other type."""
    function = getattr(fft, name)
    traced = primitive(function)
    samples = [case(REAL(4), kind) for kind in (1, 2, 3, 4)]
    samples += [case(ANY(3, 2), kind, 4, 0, "ortho") for kind in (1, 2)]

    @linear(function, "x", also=[traced], samples=samples)
    def transpose(
        g: Any,
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        *,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        if np.iscomplexobj(x) and orthogonalize not in (None, norm == "ortho"):
            raise NoRuleError(
                "SciPy may ignore `orthogonalize` for complex data.",
                "Transform the real and the imaginary part separately.",
            )
        other = _TRANSPOSED_TYPE[type]
        if norm == "ortho" if orthogonalize is None else orthogonalize:
            return resized(traced(g, other, axis=axis, norm=norm, orthogonalize=True), x, n, axis)
        g = g / input_weights(wave, type if inverse else other, g, axis)
        g = traced(g, other, axis=axis, norm=norm, orthogonalize=False)
        return resized(g * input_weights(wave, other if inverse else type, g, axis), x, n, axis)

    @composite(
        getattr(fft, f"{name}n"), samples=[REAL(2, 3), case(REAL(2, 3), 3, (4,), (0,), "ortho")]
    )
    def over_axes(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        orthogonalize: Any = None,
    ) -> Any:
        x = as_array(x)
        for n, axis in passes(x, s, axes):
            x = traced(x, type, n, axis, norm, orthogonalize=orthogonalize)
        return x


_real_transform("dct", "cos", False)
_real_transform("idct", "cos", True)
_real_transform("dst", "sin", False)
_real_transform("idst", "sin", True)
