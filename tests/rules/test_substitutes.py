import inspect
import re

import numpy as np
import pytest
from scipy import integrate, interpolate, optimize, sparse, stats
from scipy.sparse import linalg
from scipy.spatial.transform import Rotation

import tapec
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Composite
from tapec_runtime.rules.substitutes import OPERATORS, Substitute
from tests.fallback.checks import POINT, check_gradient, programs_in
from tests.rules.programs import RULES

_PLACES = [0, 1, 1, 0], [0, 2, 1, 1]


def sums_of_a_sparse_matrix(x):
    old, new = sparse.csr_matrix((x, _PLACES)), sparse.csr_array((x, _PLACES))
    rows = np.asarray(old.sum(axis=1)).ravel()
    return rows @ new.sum(-1) * old.sum() + old.sum(0).A1 @ new.sum(0)


def krylov_solver_that_stops_early(x):
    matrix = sparse.diags([-1.0, 3 + x[0] * np.ones(4), -1.0], [-1, 0, 1], (4, 4))
    b = 1 + (x - POINT)  # At the point it is symmetric, so two steps solve it.
    return linalg.cg(matrix, b, rtol=1e-12)[0] @ np.arange(4)


def fixed_quadrature(x):
    return integrate.fixed_quad(lambda t: np.sin(x[0] * t), x[1], x[2])[0]


def cheapest_assignment(x):
    costs = np.reshape(x, (2, 2)) ** 2
    return costs[optimize.linear_sum_assignment(costs)].sum()


@pytest.mark.parametrize("f", programs_in(globals()), ids=lambda f: f.__name__)
def test_agrees_with_differences(f):
    check_gradient(f)


@pytest.mark.parametrize("backend", ["auto", "numpy"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.polynomial.Legendre(x).trim()(0.5),
        lambda x: interpolate.CubicSpline(np.arange(4), x).c.sum(),
        lambda x: sparse.csr_matrix((x, _PLACES)).max(),
        lambda x: np.sum(sparse.csr_matrix((x, _PLACES)).todense() * np.ones((3, 3))),
    ],
)
def test_what_a_substitute_lacks_is_refused(f, backend):
    with pytest.raises(tapec.TapecError):
        tapec.grad(f, backend=backend)(POINT)


_KNOTS = np.arange(4.0)
_MAKERS = {
    "csr_array": lambda x: sparse.csr_array((x, _PLACES)),
    "coo_matrix": lambda x: sparse.coo_matrix((x, _PLACES)),
    "dia_matrix": lambda x: sparse.diags(x),
    "lil_array": lambda x: sparse.diags_array(x, format="lil"),
    "splu": lambda x: linalg.splu(sparse.diags(x, format="csc")),
    "CubicSpline": lambda x: interpolate.CubicSpline(_KNOTS, x),
    "BSpline": lambda x: interpolate.make_interp_spline(_KNOTS, x),
    "interp1d": lambda x: interpolate.interp1d(_KNOTS, x),
    "grid": lambda x: interpolate.RegularGridInterpolator([_KNOTS], x),
    "Rotation": lambda x: Rotation.from_quat(x),
    "OdeSolution": lambda x: integrate.solve_ivp(lambda t, y: -y, (0, 1), x, dense_output=True).sol,
    "norm": lambda x: stats.norm(x),
    "poisson": lambda x: stats.poisson(x**2),
    "multivariate_normal": lambda x: stats.multivariate_normal(x),
    "multivariate_t": lambda x: stats.multivariate_t(x),
    "dirichlet": lambda x: stats.dirichlet(x**2),
    "multinomial": lambda x: stats.multinomial(3, x**2 / (x @ x)),
    "Polynomial": lambda x: np.polynomial.Polynomial(x),
    "Hermite": lambda x: np.polynomial.Hermite(x),
}


_POSITIONAL_ONLY = inspect.Parameter.POSITIONAL_ONLY


def _made(name):
    """Return the library's object, and the substitute for it."""
    found = []

    def keep(x):
        found.append(_MAKERS[name](x))
        return x[0]

    with tapec.GradientTape():  # While a tape is open, the substitute is not replaced.
        tapec.grad(keep, backend="tape")(POINT)
    return _MAKERS[name](POINT), found[0]


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, _default(each)) for each in parameters]


def _default(parameter):
    """Return a default as text, but an empty sequence or a private marker as None."""
    default = parameter.default
    is_blank = type(default) is object or (type(default) in (list, tuple) and not default)
    return repr(None if is_blank else default)


@pytest.mark.parametrize("name", _MAKERS)
def test_each_attribute_is_there_with_the_same_parameters_or_is_refused(name):
    real, substitute = _made(name)
    assert issubclass(type(substitute), Substitute)
    assert isinstance(substitute, type(real))
    public = [each for each in {*dir(real), *dir(type(substitute))} if each[0] != "_"]
    for attribute in [*public, *vars(substitute), "__call__"]:
        if attribute != "__call__" and attribute[0] == "_":
            continue
        if attribute not in dir(real):
            assert not hasattr(substitute, attribute)
        elif attribute not in {*dir(type(substitute)), *vars(substitute)}:
            with pytest.raises(NoRuleError, match=f"`{attribute}` has no rule"):
                getattr(substitute, attribute)()
        elif inspect.ismethod(method := getattr(real, attribute)) and attribute != "tobsr":
            ours = _parameters(getattr(substitute, attribute))
            is_passed_on = [name for name, *_ in ours] == ["args", "kwargs"]
            assert is_passed_on or ours == _parameters(method), attribute


@pytest.mark.parametrize("name", _MAKERS)
def test_no_operator_falls_back_on_python_s_default(name):
    real, substitute = _made(name)
    for each in OPERATORS:
        if any(each in vars(base) for base in type(real).__mro__[:-1]):
            assert any(each in vars(base) for base in type(substitute).__mro__[:-1]), each


@pytest.mark.parametrize("name", _MAKERS)
@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_what_outlives_the_call_is_the_library_s_own(name, backend):
    kept, make = [], _MAKERS[name]

    def keep(x):
        kept.append(make(x))
        return x[0]

    tapec.grad(keep, backend=backend)(POINT)
    assert type(kept[0]) is type(make(POINT))


_FAMILIES = re.compile(
    r".*\.(series|sparse\w*|iterative|interpolate|tables|grids|roots|ode|quad|rotations|\w+variate)$"
)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, rule in RULES.items()
        if isinstance(rule, Composite)
        and _FAMILIES.match(rule.body.__module__)
        and not name.startswith("scipy.stats.") | name.endswith("SuperLU.solve")
    ],
)
def test_a_rule_takes_its_arguments_in_the_library_s_order(name):
    ours, theirs = (_parameters(each) for each in (RULES[name].body, RULES[name].function))
    positional = [each for each in ours if each[1] <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    for (name, kind, default), own in zip(theirs, positional, strict=False):
        assert own == (name, kind, default) or (kind, default) == (_POSITIONAL_ONLY, own[2])
    assert len(positional) <= len(theirs)
