"""Where a store repeats an element, NumPy's choice of value can depend on how the arrays lie."""

import numpy as np
import pytest

import tapec
from tests.agreement import differences
from tests.backends.native.comparison import define, normal

BACKENDS = ["tape", "numpy", "native"]
X = normal(4, 3)


def program(store):
    lines = [
        "t, k = np.zeros((6, 12)), np.arange(4)[:, None] + np.arange(3)",
        store,
        "return np.sum(t * t * np.arange(12))",
    ]
    return define("def f(x):\n" + "".join(f"    {line}\n" for line in lines))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "store",
    [
        "t[1][k.T] = x.T",
        "t[k.T, k.T] += x.T",
        "t[1, k.T] = x[:, 0]",
        "t[1][k[::-1]] = x[::-1]",
        "j = (k[:, 0] // 2)[::-1]; t[j, j] = x[::-1, 0]",
    ],
)
def test_an_order_that_numpy_leaves_open_is_an_error(store, backend):
    with pytest.raises(tapec.EscapeError, match="names an element more than once"):
        tapec.grad(program(store), backend=backend)(X)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "store",
    [
        "t[1][np.ascontiguousarray(k.T)] = x.T",
        "t[1][k.T] = x.T.copy()",
        "t[1][k.T] = np.ones((3, 4)) + x[0, 0] * np.arange(4)",
        "t[1][k.T] = x[0, 0]",
        "t[1][np.arange(12).reshape(4, 3).T] = x.T",
        "t[1][(k[:, 0] // 2)[::-1]] = x[::-1, 0]",
        "t[k[0, :, None] // 2, k[:, 0] // 2] = x.T",
    ],
)
def test_any_other_store_has_a_derivative(store, backend):
    f = program(store)
    wanted = differences(f, X)
    value, gradient = tapec.value_and_grad(f, backend=backend)(X)
    assert value == pytest.approx(f(X))
    np.testing.assert_allclose(gradient, wanted, atol=1e-6)
    assert tapec.jvp(f, backend=backend)(X, tangent=X)[1] == pytest.approx(np.sum(wanted * X))


def test_a_hessian_follows_the_value_that_is_kept():
    f = program("t[1][k.T] = x.T.copy()")
    hessian = tapec.hessian(f, backend="numpy")(X)
    np.testing.assert_allclose(np.tensordot(hessian, X), differences(f, X), atol=1e-6)


def test_machine_code_leaves_such_a_store_of_data_to_numpy():
    f = program("t[1][k.T] = np.cos(np.arange(12.0)).reshape(4, 3).T; t = t * x[0, 0]")
    assert tapec.value_and_grad(f, backend="native")(X)[0] == pytest.approx(f(X))
