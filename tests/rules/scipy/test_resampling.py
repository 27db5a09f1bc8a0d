"""Resampled images, spline surfaces, filters and densities agree with SciPy's own."""

import numpy as np
import pytest
from scipy import interpolate, ndimage, signal, stats

import tapec
from tests.rules.scipy.conformance import assert_conforms, assert_refused, cases

IMAGE = np.cos(np.arange(240.0) ** 2).reshape(15, 16)
DOWN, ACROSS = np.linspace(0, 3, 15) ** 1.2, np.linspace(-1, 2, 16)
MODES = [
    "constant",
    "grid-constant",
    "nearest",
    "reflect",
    "grid-mirror",
    "mirror",
    "wrap",
    "grid-wrap",
]


def image(x):
    return np.sin(IMAGE * x[0]) + x[1] * IMAGE**2


@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("mode", MODES)
def test_map_coordinates_within_and_beyond_the_edges(mode, order):
    def program(x):
        points = np.outer(x[2:], [0.3, 5.1, -1.7, 11.3, 43.0]) + 0.011
        return ndimage.map_coordinates(image(x), points, order=order, mode=mode, cval=x[0])

    assert_conforms(program)


def surface(x, **options):
    return interpolate.RectBivariateSpline(DOWN, ACROSS, image(x), **options)


def table(x, method):
    return interpolate.RegularGridInterpolator((DOWN, ACROSS), image(x), method)


FIXED = surface(np.ones(2))
SMOOTH = interpolate.SmoothBivariateSpline(*np.cos(np.arange(90.0) ** 2).reshape(3, 30), s=40)
SECTIONS = signal.butter(4, 0.2, output="sos")
COVARIANCE = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(
    "program",
    cases(
        lambda x: ndimage.shift(image(x), x[2:]),
        lambda x: ndimage.shift(IMAGE, x[0], order=1, mode="nearest"),
        lambda x: surface(x)(np.sort(x), x[[2, 0]]),
        lambda x: surface(x, kx=1, ky=5).ev(x * 3, x[::-1] - 2.5),
        lambda x: (surface(x).ev(x, x[0], dx=1), FIXED(x, x[0], dy=2, grid=False)),
        lambda x: SMOOTH.ev(x / 3, x[0]),
        lambda x: table(x, "slinear")(x.reshape(2, 2)),
        lambda x: signal.sosfiltfilt(SECTIONS, image(x).ravel()),
        lambda x: signal.sosfiltfilt(SECTIONS, image(x), axis=0, padtype="even", padlen=4),
        lambda x: signal.sosfiltfilt(SECTIONS * [x[0], 1, 1, 1, 1, x[0]], IMAGE[0], padlen=3),
        lambda x: signal.sosfilt(SECTIONS, x, zi=signal.sosfilt_zi(SECTIONS) * x[0]),
        lambda x: stats.gaussian_kde(image(x)[0])(x),
        lambda x: stats.gaussian_kde(image(x)[:2], "silverman").logpdf(x.reshape(2, 2)),
        lambda x: stats.gaussian_kde(IMAGE[0, :4], x[0], weights=x).pdf([0.1, 0.5]),
        lambda x: stats.gaussian_kde(image(x)[0]).integrate_box_1d(0, x[0]),
        lambda x: stats.multivariate_normal.cdf(x[:2], x[2:], COVARIANCE * x[0] + x[1]),
        lambda x: stats.multivariate_normal(x[:2], COVARIANCE).logcdf(x.reshape(2, 2)),
        lambda x: stats.multivariate_normal([0, 0], COVARIANCE).cdf(x[:2], lower_limit=-x[2:]),
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program)


def test_a_cubic_table_reproduces_a_cubic():
    def f(x):
        values = x[0] * DOWN[:, None] ** 3 * ACROSS**2
        return interpolate.RegularGridInterpolator((DOWN, ACROSS), values, "cubic")(x[1:])[0]

    wanted = [1.5**3 * 0.4**2, 2 * 3 * 1.5**2 * 0.4**2, 2 * 1.5**3 * 0.8]
    np.testing.assert_allclose(tapec.grad(f)(np.array([2.0, 1.5, 0.4])), wanted)


def test_an_orthant_in_three_dimensions():
    """Its probability is 1/8 plus the arcsines of the correlations over 4 pi."""

    def f(r):
        cov = np.array([[1, r[0], r[1]], [r[0], 1, r[2]], [r[1], r[2], 1]])
        return stats.multivariate_normal.cdf(np.zeros(3), cov=cov)

    r = np.array([0.3, -0.2, 0.5])
    np.testing.assert_allclose(tapec.grad(f)(r), 1 / (4 * np.pi * np.sqrt(1 - r**2)))


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: surface(x, s=1.0).ev(1.0, 1.0), "smoothing spline"),
        (lambda x: interpolate.RectBivariateSpline(DOWN * x[0], ACROSS, IMAGE)(1, 1), "knots"),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)
