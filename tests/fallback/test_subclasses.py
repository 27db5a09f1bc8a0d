"""Masked arrays, matrices and users' subclasses keep their own behaviour, and carry derivatives."""

import numpy as np
import pytest

import tapec
from tests.fallback.checks import POINT, check_gradient, check_second_order, programs_in

RECORD = np.ma.masked_equal([1.5, -999.0, 0.5, 2.0], -999.0)
TABLE = np.ma.masked_invalid([[1.0, np.nan, 2.0, 0.5], [0.3, 0.7, np.nan, 1.1]])
ZERO_UNDER_THE_MASK = np.ma.array([1.0, 0.0, 2.0, 3.0], mask=[0, 1, 0, 0])

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


class Tagged(np.ndarray):
    def __new__(cls, values, tag=1.0):
        made = np.asarray(values).view(cls)
        made.tag = tag
        return made

    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)

    def energy(self):
        return self.tag * (self**2).sum()


class Doubling(np.ndarray):
    def sum(self, *args, **kwargs):
        return 2 * super().sum(*args, **kwargs)

    def __getitem__(self, index):
        return 3 * np.asarray(self)[index]


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        inputs = [100 * each.view(np.ndarray) if type(each) is Metres else each for each in inputs]
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)


def masked_product(x):
    return (RECORD * x).sum() + np.sum(x * RECORD**2) + (x[0] * RECORD).mean()


def masked_misfit(x):
    return ((x[0] + x[1] * np.arange(4.0) - RECORD) ** 2).mean()


def masked_moments(x):
    scaled = TABLE * x
    return np.var(scaled) + scaled.std(axis=1).sum() + np.mean(scaled, axis=0) @ x + scaled.max()


def a_masked_zero_does_not_count(x):
    return np.sum(ZERO_UNDER_THE_MASK * x + x - x[1]) + np.average(ZERO_UNDER_THE_MASK + x)


def masked_by_value(x):
    return np.ma.masked_less(x, 0).sum() + np.ma.masked_where(x > 1, x**2).mean()


def masked_domain(x):
    return np.ma.log(x).sum() + np.ma.sqrt(x).filled(2.0) @ x + (1 / np.ma.array(x)).sum()


def masked_ufunc(x):
    return np.sin(RECORD * x).sum() + np.cos(RECORD / x).compressed() @ x[1:]


def masked_writes(x):
    values = np.ma.zeros(4)
    values[:2] = x[2:] ** 2
    values[2] = x[0]
    values[1] = np.ma.masked
    values += x
    values *= RECORD
    return values.sum() + values[0] + float(values[2]) + values.cumsum()[-1]


def masked_products(x):
    return np.ma.dot(TABLE, x).sum() + np.ma.concatenate([RECORD * x, x]).mean()


def masked_iteration(x):
    return sum(each for each in RECORD * x if each is not np.ma.masked)


def view_as_a_subclass(x):
    return Tagged(x, 2.0).energy() + Tagged(np.sin(x))[1:].energy()


def subclass_keeps_its_class(x):
    doubled = np.cos(2 * Tagged(x, 3.0) + x).reshape(2, 2).T.copy()
    return doubled.energy() + np.linalg.det(doubled) + doubled[0, 1] + (-doubled).mean()


def write_through_a_subclass(x):
    y = x * 1.0
    view = y.view(Tagged)
    view[0] = view[1] * view[2]
    view *= x
    np.sin(view, out=view)
    return y @ y


def overridden_methods(x):
    return float(np.sum(x.view(Doubling))) * x.view(Doubling)[2]


def overridden_ufuncs(x):
    return np.sum(np.sin(x.view(Metres)) + x.view(Metres) * x)


def matrices(x):
    m = np.matrix(x.reshape(2, 2))
    return (m * m.T + m.I).sum() + (m**2)[0, 1] + float((m[0] * m[:, 1])[0, 0])


@pytest.mark.parametrize("backend", ["tape", "auto"])
@pytest.mark.parametrize("program", programs_in(globals()))
def test_gradient(program, backend):
    check_gradient(program, backend)


@pytest.mark.parametrize("program", [masked_misfit, masked_writes, subclass_keeps_its_class])
def test_second_order(program):
    check_second_order(program)


def test_a_masked_argument_is_data():
    def misfit(w, record):
        return ((w[0] + w[1] * np.arange(3.0) - record) ** 2).mean()

    record = np.ma.masked_equal([0.0, -999.0, 2.0], -999.0)
    np.testing.assert_allclose(tapec.grad(misfit)(np.array([1.0, 2.0]), record), [4, 6])


def test_a_meaning_that_cannot_be_followed_is_refused():
    class Rounded(np.ndarray):
        def __array_wrap__(self, result, context=None, return_scalar=False):
            return np.round(np.asarray(result)).view(Rounded)

    with pytest.raises(tapec.NoRuleError, match=r"gives np\.sin a meaning"):
        tapec.grad(lambda x: np.sum(np.sin(x.view(Rounded))))(POINT)
