import numpy as np
import pytest
from scipy import interpolate

from tests.fallback.checks import check_gradient, programs_in
from tests.rules.scipy.conformance import assert_conforms, assert_refused, cases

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


_VALUES = np.array([1.0, 2.0, 0.5, 3.0])
_AROUND = np.array([-1.5, 0.2, 2.3, 4.6])
_SPLINES = {
    "cubic": lambda y: interpolate.CubicSpline(_KNOTS, y, bc_type="clamped"),
    "columns": lambda y: interpolate.CubicSpline(_KNOTS, np.outer([1, 2j], y), axis=-1),
    "steps": lambda y: interpolate.make_interp_spline(_KNOTS, y, 0),
    "lines": lambda y: interpolate.make_interp_spline(_KNOTS, y, 1),
    "rows": lambda y: interpolate.make_interp_spline(_KNOTS, np.outer([1, 2], y), 2, axis=1),
}
_WITH_COEFFICIENTS = {
    "pchip": lambda y: interpolate.PchipInterpolator(_KNOTS, np.outer([1, 2], y), axis=1),
    "falling": lambda y: interpolate.PPoly(np.outer(y, [1, 2, 3]), _KNOTS[::-1]),
    "b-spline": lambda y: interpolate.BSpline(np.arange(-2, 5), np.outer([1, 2], y), 2, axis=1),
}


@pytest.mark.parametrize("extrapolate", [None, False, "periodic"])
@pytest.mark.parametrize("name", _SPLINES | _WITH_COEFFICIENTS)
def test_a_spline_within_and_beyond_its_knots(name, extrapolate):
    make = (_SPLINES | _WITH_COEFFICIENTS)[name]
    constant = make(_VALUES)

    def program(x):
        splines = make(x), constant
        found = [each(_AROUND + x / 9, nu, extrapolate) for each in splines for nu in (0, 1)]
        return found, [each(x[0], extrapolate=extrapolate) for each in splines]

    assert_conforms(program)


@pytest.mark.parametrize("extrapolate", [True, False, "periodic"])
@pytest.mark.parametrize("name", _SPLINES)
def test_the_calculus_of_a_spline(name, extrapolate):
    def program(x):
        spline = _SPLINES[name](x)
        spline.extrapolate = extrapolate
        integrals = [spline.integrate(x[0], x[1]), spline.integrate(x[1] + 7, -x[0])]
        return integrals, spline.antiderivative(2).derivative()(_AROUND + x / 9)

    assert_conforms(program)


@pytest.mark.parametrize("nu", [0, 1, 2])
@pytest.mark.parametrize("ext", [0, 1, 2, 3, "zeros", "const"])
def test_what_lies_beyond_the_knots_of_fitpack(ext, nu):
    spline = interpolate.UnivariateSpline(_KNOTS, _VALUES, k=2, s=0, ext=ext)
    tck = interpolate.splrep(_KNOTS, _VALUES, k=2)
    assert_conforms(lambda x: (spline(_AROUND + x / 9, nu), spline(x[0] + 4, nu, ext=0)))
    assert_conforms(lambda x: interpolate.splev(_AROUND + x / 9, tck, nu, ext))


@pytest.mark.parametrize("fill", [np.nan, (-1.0, 2.0), [5.0], "extrapolate"], ids=str)
@pytest.mark.parametrize("kind", ["linear", "slinear", 2, "cubic"])
def test_interp1d(kind, fill):
    def make(y, axis=-1):
        return interpolate.interp1d(_KNOTS[[2, 0, 3, 1]], y, kind, axis, True, False, fill)

    constants = make(_VALUES), make(np.outer([1, 2], _VALUES))

    def program(x):
        tables = *constants, make(x), make(np.outer(x, [1, 2]), 0), make(np.outer([1, 2], x))
        return [(each(_AROUND.reshape(2, 2) + x[0]), each(x[1])) for each in tables]

    assert_conforms(program)


def _coefficients_in_a_buffer(x):
    c, total = np.zeros(4), 0.0
    for k in range(2):
        c[:] = _VALUES + k * _KNOTS
        total += interpolate.BSpline(np.arange(-2.0, 5), c, 2)(x[k])
    return total


def _values_in_a_buffer(x):
    y = x**2
    made = [interpolate.make_interp_spline(_KNOTS, y, k) for k in (1, 3)]
    made += [interpolate.CubicSpline(_KNOTS, y), interpolate.RegularGridInterpolator([_KNOTS], y)]
    for kind in ("linear", "slinear", "cubic"):
        made += [interpolate.interp1d(_KNOTS, y, kind, assume_sorted=True)]
    made += [interpolate.interp1d(_KNOTS, y, copy=False, assume_sorted=True)]
    y *= x[0]
    return [each([0.3, 2.2]) for each in made]


def _table_changed(x):
    table = interpolate.interp1d(_KNOTS, x)
    table.bounds_error, table.fill_value = False, (x[0] ** 2, 1.0)
    table.y[1] = x[2] ** 3
    return table(_AROUND)


def _grid_changed(x):
    grid = interpolate.RegularGridInterpolator([_KNOTS[::-1]], x**2)
    grid.bounds_error, grid.fill_value = False, x[0]
    return grid(_AROUND), grid.values, grid.grid


class _Doubled(interpolate.CubicSpline):
    def __call__(self, x):
        return 2 * super().__call__(x)


_DOUBLED = _Doubled(_KNOTS, _VALUES)
_PLANE = np.outer(_VALUES, _KNOTS + 1) ** 2
_SURFACE = interpolate.RectBivariateSpline(_KNOTS, _KNOTS, _PLANE)
_GRID = interpolate.RegularGridInterpolator((_KNOTS, -_KNOTS), _PLANE, bounds_error=False)


@pytest.mark.parametrize(
    "program",
    cases(
        _coefficients_in_a_buffer,
        _values_in_a_buffer,
        _table_changed,
        _grid_changed,
        lambda x: _DOUBLED(x),
        lambda x: interpolate.interp1d([0.0, 1.0, 1.0, 2.0], x)([0.5, 1.0]),
        lambda x: interpolate.interp1d([0.0, 0.0, 2.0, 2.0], x)([0.0, 2.0]),
        lambda x: interpolate.interp1d([0.0, 1.0, 1.0, 2.0], x, fill_value="extrapolate")(1.0),
        lambda x: interpolate.interp1d(_KNOTS, x + np.array([0, np.nan, 0, 0]))([0, 2.5, 3]),
        lambda x: interpolate.interp1d([1.0], x[:1])(1.0),
        lambda x: interpolate.interp1d(x, x**2, "slinear")(1.0),
        lambda x: interpolate.interp1d(_KNOTS, x)(5.0),
        lambda x: interpolate.interp1d(_KNOTS, x[:3]),
        lambda x: interpolate.interp1d(_KNOTS, x, bounds_error=True, fill_value="extrapolate"),
        lambda x: interpolate.interp1d(_KNOTS, x)([]),
        lambda x: interpolate.CubicSpline(_KNOTS, x * np.nan),
        lambda x: interpolate.CubicSpline(_KNOTS, x[:3]),
        lambda x: interpolate.CubicSpline(_KNOTS[:2], x[:2])(0.3),
        lambda x: interpolate.CubicSpline(_KNOTS, x)(0.5, -1),
        lambda x: interpolate.make_interp_spline(_KNOTS, x, 2, [0, 0, 0, 2, 4, 4, 4])(x),
        lambda x: isinstance(interpolate.CubicSpline(_KNOTS, x), interpolate.PPoly),
        lambda x: _SURFACE(np.sort(x) * 3, x[0], dy=1),
        lambda x: _SURFACE(x, x),
        lambda x: _SURFACE.ev(_AROUND + x / 9, x[::-1], dx=1),
        lambda x: (_GRID((x, -x[0])), _GRID([x[0], -x[1]]), _GRID([[x[0], 9], [np.nan, x[1]]])),
        lambda x: _GRID(x[:3]),
        lambda x: interpolate.RegularGridInterpolator([_KNOTS], x)(x[0]),
        lambda x: interpolate.RegularGridInterpolator([_KNOTS], x)([np.nan]),
        lambda x: interpolate.RegularGridInterpolator([[0, 2, 1, 3]], x),
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program)


def _new_coefficients(x):
    spline = interpolate.CubicSpline(_KNOTS, x)
    spline.c = np.ones((4, 3))
    return spline(0.5)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (_new_coefficients, "Assigning `c`"),
        (lambda x: interpolate.CubicSpline(_KNOTS, x).solve(1.0), "`solve` has no rule"),
        (lambda x: interpolate.CubicSpline(_KNOTS + x / 9, x)(1.0), "in its knots"),
        (lambda x: interpolate.interp1d(x, x, "cubic")(1.0), "in its knots"),
        (lambda x: interpolate.interp1d(_KNOTS, x, "nearest")(1.0), "for the kinds"),
        (lambda x: interpolate.interp1d(x, x, assume_sorted=True)(1.0), "out of order"),
        (lambda x: _GRID([x[0], -1], "nearest"), "methods linear"),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)
