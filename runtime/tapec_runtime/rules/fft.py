"""Rules for `numpy.fft`. The Fourier matrix is symmetric, so a transform is its own transpose."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.axes import along
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, POSITIVE, REAL, Domain, Sample, case


def line_samples(domain: Domain) -> list[Sample]:
    """Describe transforms of odd and even length that crop and pad their input."""
    return [
        case(domain(4)),
        case(domain(5, 2), 3, 0, "ortho"),
        case(domain(2, 3), n=8, norm="forward"),
    ]


def grid_samples(domain: Domain) -> list[Sample]:
    return [case(domain(2, 3, 4)), case(domain(4, 2, 3), s=(5, 3), axes=(2, 0), norm="ortho")]


def resized(g: Any, a: Any, n: Any, axis: int) -> Any:
    """Undo the cropping or padding of `a` that a transform of length `n` begins with."""
    if n is None:
        return g
    size = min(np.shape(a)[axis], np.shape(g)[axis])
    common = along(axis, slice(size))
    return kernels.scatter(g[common], np.shape(a), common)


@linear(np.fft.fft, "a", samples=line_samples(ANY))
def _fft(g: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return resized(np.fft.fft(g, axis=axis, norm=norm), a, n, axis)


@linear(np.fft.ifft, "a", samples=line_samples(ANY))
def _ifft(g: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return resized(np.fft.ifft(g, axis=axis, norm=norm), a, n, axis)


@nondifferentiable
def multiplicity(n: int, axis: int, spectrum: Any) -> Any:
    """Return how often each frequency of a half spectrum occurs in the whole, of length `n`."""
    frequency = np.arange(n // 2 + 1)
    counts = np.where((frequency == 0) | (2 * frequency == n), 1, 2).astype(spectrum.real.dtype)
    return counts.reshape((-1,) + (1,) * (spectrum.ndim - 1 - axis % spectrum.ndim))


@linear(np.fft.rfft, "a", samples=line_samples(REAL))
def _rfft(g: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    length = np.shape(a)[axis] if n is None else n
    return resized(np.fft.hfft(g / multiplicity(length, axis, g), length, axis, norm), a, n, axis)


@linear(np.fft.ihfft, "a", samples=line_samples(REAL))
def _ihfft(g: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    length = np.shape(a)[axis] if n is None else n
    return resized(np.fft.irfft(g / multiplicity(length, axis, g), length, axis, norm), a, n, axis)


@linear(np.fft.irfft, "a", samples=line_samples(ANY))
def _irfft(g: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    spectrum = np.fft.ihfft(g, axis=axis, norm=norm)
    return resized(spectrum * multiplicity(np.shape(g)[axis], axis, spectrum), a, n, axis)


@linear(np.fft.hfft, "a", samples=line_samples(ANY))
def _hfft(g: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    spectrum = np.fft.rfft(g, axis=axis, norm=norm)
    return resized(spectrum * multiplicity(np.shape(g)[axis], axis, spectrum), a, n, axis)


def listed(setting: Any) -> Any:
    """Return a lone length or axis, which SciPy allows, as a tuple."""
    return (setting,) if isinstance(setting, (int, np.integer)) else setting


def passes(a: Any, s: Any, axes: Any) -> Any:
    """Return the length and axis of each one-dimensional pass of a transform over several axes."""
    s = listed(s)
    if axes is None:
        axes = tuple(range(-(np.ndim(a) if s is None else len(s)), 0))
    axes = listed(axes)
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(np.shape(a)[axes[k]] if s[k] == -1 else s[k], axes[k]) for k in range(len(axes))]


def _by_passes(transform: Any, a: Any, steps: Any, norm: Any) -> Any:
    for n, axis in steps:
        a = transform(a, n, axis, norm)
    return a


def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    a = as_array(a)
    return _by_passes(np.fft.fft, a, passes(a, s, axes)[::-1], norm)


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    a = as_array(a)
    return _by_passes(np.fft.ifft, a, passes(a, s, axes)[::-1], norm)


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    a = as_array(a)
    steps = passes(a, s, axes)[::-1]
    return _by_passes(np.fft.fft, _by_passes(np.fft.rfft, a, steps[:1], norm), steps[1:], norm)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    a = as_array(a)
    steps = passes(a, s, axes)
    return _by_passes(np.fft.irfft, _by_passes(np.fft.ifft, a, steps[:-1], norm), steps[-1:], norm)


def _planar(transform: Callable[..., Any]) -> Callable[..., Any]:
    def over_two_axes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return transform(a, s, axes, norm)

    return over_two_axes


for _name, _body, _domain in (
    ("fft", fftn, ANY),
    ("ifft", ifftn, ANY),
    ("rfft", rfftn, REAL),
    ("irfft", irfftn, ANY),
):
    composite(getattr(np.fft, f"{_name}n"), samples=grid_samples(_domain))(_body)
    composite(getattr(np.fft, f"{_name}2"), samples=[_domain(2, 3, 4)])(_planar(_body))


@linear(np.fft.fftshift, "x", samples=[ANY(3, 4), case(ANY(2, 5), axes=1)])
def _fftshift(g: Any, x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(g, axes)


@linear(np.fft.ifftshift, "x", samples=[ANY(3, 4), case(ANY(5, 2), (0,))])
def _ifftshift(g: Any, x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(g, axes)


@composite(np.fft.fftfreq, samples=[case(5, POSITIVE())])
def _fftfreq(n: int, d: Any = 1.0) -> Any:
    return ((np.arange(n) + n // 2) % n - n // 2) * (1.0 / (n * d))


@composite(np.fft.rfftfreq, samples=[case(6, d=POSITIVE())])
def _rfftfreq(n: int, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))
