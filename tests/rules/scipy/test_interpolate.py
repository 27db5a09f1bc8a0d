import numpy as np
import pytest
from scipy import interpolate

from tests.fallback.checks import check_gradient, programs_in

_KNOTS = np.array([0.0, 1.0, 2.5, 4.0])


def monotone_cubic(x):
    return np.sum(interpolate.PchipInterpolator(_KNOTS, np.cumsum(x * x))([0.5, 3.0, 4.2]) ** 2)


def hermite_with_moving_knots(x):
    spline = interpolate.CubicHermiteSpline(_KNOTS + x / 5, x, np.cos(x))
    return spline(x[2]) * spline(2.0, 1)


def b_spline_of_control_points(x):
    spline = interpolate.BSpline([0, 0, 0, 0.5, 1, 1, 1], x, 2)
    return np.sum(spline([0.2, 0.9]) ** 2) + spline(x[0], 1)


def moving_grid(x):
    table = interpolate.RegularGridInterpolator(
        (_KNOTS + x / 5, [1.0, -1.0]), np.outer(x, x[:2]), bounds_error=False, fill_value=None
    )
    return np.sum(table([[x[0], x[1]], [5.0, x[2]]]))


@pytest.mark.parametrize("f", programs_in(globals()), ids=lambda f: f.__name__)
def test_agrees_with_differences(f):
    check_gradient(f)
