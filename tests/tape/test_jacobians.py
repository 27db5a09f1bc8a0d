"""Batched Jacobians agree with finite differences, and take as few passes as they promise."""

import numpy as np
import pytest

import tapec
from tapec import GradientTape, Variable, rules

RANDOM = np.random.default_rng(3)
X, M = RANDOM.normal(size=(3, 3)) + 3 * np.eye(3), RANDOM.normal(size=(2, 3, 3))


@tapec.function
def with_writes(x):
    y = np.zeros((3, 3), complex)
    try:  # This keeps it on the tape.
        y[0], y[[2, 1], 1:] = x[1] ** 2, 1j * x[0, :2]
    finally:
        y[1:] *= y[:-1] + x[2, 2]
    return np.abs(y + 1)


@tapec.custom_gradient
def doubled(x):
    return 2 * x, lambda g: 2 * g


FUNCTIONS = [
    lambda x: np.tanh(x @ x[0] + x.T @ x) * x.sum(0),
    lambda x: M @ x + x @ M + (x[0] @ M)[:, None],
    lambda x: np.outer(x[0], x[:, 1]) + np.dot(x[1], x[2]),
    lambda x: x[[0, 0, 2], None, [1, 1, 0]] * x[..., 1] + x[x > 0].mean(),
    lambda x: np.moveaxis(np.stack([x, x**2], -1), 0, 1).reshape(2, -1).cumsum(1),
    lambda x: np.concatenate([x, x[:1] ** 2]).max(1, keepdims=True) * x.var(),
    lambda x: np.linalg.solve(x, x[0]) + np.linalg.solve(x, x.T) + np.linalg.inv(x),
    lambda x: np.linalg.eigh(x + x.T)[0] * np.linalg.svd(x)[1] * np.linalg.det(x),
    lambda x: np.abs(np.fft.rfft(x)) + np.einsum("ij,kj->ik", x, x)[:, :2],
    lambda x: np.sort(x, 0) * doubled(x**2),
    with_writes,
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "options", [{}, {"parallel_iterations": 2}, {"experimental_use_pfor": False}]
)
def test_against_differences(function, options):
    x = Variable(X)
    with GradientTape(persistent=True) as tape:
        y = function(x)
    steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
    columns = [(function(X + step) - function(X - step)) / 2e-6 for step in steps]
    expected = np.moveaxis(columns, 0, -1).reshape(*y.shape, 3, 3)
    np.testing.assert_allclose(tape.jacobian(y, x, **options), expected, rtol=1e-6, atol=1e-6)


@pytest.fixture
def counted():
    """Return a function that triples, and the list of its backward passes."""
    passes = []

    def partial(g, ans, x):
        passes.append(None)
        return 3 * g

    return rules.elementwise(lambda x: 3 * x, partial), passes


@pytest.mark.parametrize(("chunk", "count"), [(None, 1), (4, 3)])
def test_rows_go_in_chunks(counted, chunk, count):
    triple, passes = counted
    x = Variable(np.ones(10))
    with GradientTape() as tape:
        y = np.sort(triple(x) * np.arange(10))
    jacobian = tape.jacobian(y, x, parallel_iterations=chunk)
    np.testing.assert_array_equal(jacobian, np.diag(3.0 * np.arange(10)))
    assert len(passes) == count


@pytest.mark.parametrize("batch", [2, 200_000])
def test_a_larger_batch_costs_no_more_passes(counted, batch):
    triple, passes = counted
    x = Variable(np.ones((batch, 3)))
    with GradientTape() as tape:
        y = triple(x) @ X
    np.testing.assert_allclose(tape.batch_jacobian(y, x)[[0, -1]], [3 * X.T] * 2)
    assert len(passes) == 1


def test_an_infinite_derivative_stays_in_its_own_row():
    x = Variable([0.0, 4.0])
    with GradientTape() as tape:
        y = np.sqrt(x)
    np.testing.assert_array_equal(tape.jacobian(y, x), [[np.inf, 0.0], [0.0, 0.25]])


def test_a_jacobian_can_be_differentiated():
    x = Variable([2.0, 3.0])
    with GradientTape() as outer:
        with GradientTape() as inner:
            y = x**2 * x[0]
        jacobian = inner.jacobian(y, x)
    expected = [[[12.0, 0.0], [0.0, 0.0]], [[0.0, 6.0], [6.0, 4.0]]]
    np.testing.assert_allclose(outer.jacobian(jacobian, x), expected)


def test_complex_rows_are_conjugated_as_gradients_are():
    z = Variable([1 + 2j, 3j])
    with GradientTape() as tape:
        y = z * z
    np.testing.assert_allclose(tape.jacobian(y, z), np.diag([2 - 4j, -6j]))


@pytest.mark.parametrize("chunk", [0, -1, 1.5])
def test_parallel_iterations_is_a_positive_integer(chunk):
    x = Variable(1.0)
    with GradientTape() as tape, pytest.raises(ValueError, match="parallel_iterations"):
        tape.jacobian(x * x, x, parallel_iterations=chunk)
