"""Each batching rule gives, in every lane, what the function gives for that lane alone."""

import numpy as np
import pytest

import tapec
from tapec_runtime import batching, kernels
from tapec_runtime.tape.batches import Batch, Unbatchable

RANDOM = np.random.default_rng(0)
V, M, STACK = (RANDOM.normal(size=shape) for shape in [(3,), (3, 3), (2, 3, 3)])

HAS_SHAPE = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
#: Linear functions, each with the shapes of the arguments that it is tried on.
COVERED = [
    (lambda x: np.reshape(x, (-1, 1)), [(), (2, 3)]),
    (lambda x: np.reshape(x, shape=6) if HAS_SHAPE else np.reshape(x, 6), [(2, 3)]),
    (lambda x: np.ravel(x), [(), (0, 2), (2, 3)]),
    (lambda x: np.broadcast_to(x, (2, 3, 3)), [(), (3, 1)]),
    (lambda x: kernels.unbroadcast(x, (1, 3)), [(3,), (2, 3, 3)]),
    (lambda x: kernels.unreduce(x, (3, 3), -1), [(3,)]),
    (lambda x: kernels.unreduce(x, (3, 3), 0, True), [(1, 3)]),
    (lambda x: kernels.unreduce(x, (3,), 0), [()]),
    (lambda x: kernels.scatter(x, (3, 3), (..., 1)), [(), (3,)]),
    (lambda x: kernels.scatter(x, (3, 2), np.array([0, 0, 2])), [(3, 2)]),
    (lambda x: np.expand_dims(x, (0, -1)), [(), (3,)]),
    (lambda x: np.squeeze(x), [(1,), (1, 3, 1)]),
    (lambda x: np.squeeze(x, -1), [(1, 3, 1)]),
    (lambda x: np.swapaxes(x, 0, -1), [(2, 3, 4)]),
    (lambda x: np.matrix_transpose(x), [(2, 3, 4)]),
    (lambda x: np.moveaxis(x, (0, 1), (-1, 0)), [(2, 3, 4)]),
    (lambda x: np.flip(x), [(3,), (2, 3)]),
    (lambda x: np.flip(x, -2), [(2, 3)]),
    (lambda x: np.transpose(x), [(), (3,), (2, 3, 4)]),
    (lambda x: np.transpose(x, (1, -1, 0)), [(2, 3, 4)]),
    (lambda x: np.diagonal(x, 1, -1, 0), [(3, 2, 3)]),
    (lambda x: np.diag(x), [(3,), (2, 3)]),
    (lambda x: np.sum(x), [(), (3,), (2, 3)]),
    (lambda x: np.sum(x, (0, -1), keepdims=True), [(2, 3, 4)]),
    (lambda x: np.mean(x, -1, np.float64), [(2, 3)]),
    (lambda x: np.cumsum(x), [(3,)]),
    (lambda x: np.cumsum(x, -2), [(2, 3)]),
    *[(lambda x, a=a: x @ a, [(3,), (3, 3), (2, 3, 3), (4, 1, 2, 3)]) for a in (V, M, STACK)],
    *[(lambda x, a=a: a @ x, [(3,), (3, 2), (2, 3, 3), (4, 1, 3, 2)]) for a in (V, M, STACK)],
    *[(lambda x, a=a: np.dot(x, a), [(3,), (2, 3), (2, 2, 3)]) for a in (V, M)],
    *[(lambda x, a=a: np.dot(a, x), [(3,), (3, 2)]) for a in (V, M, STACK)],
    (lambda x: np.outer(x, V), [(2,)]),
    (lambda x: np.outer(V, x), [(2,)]),
    *[(lambda x, a=a: np.linalg.solve(a, x), [(3,), (3, 2), (2, 3, 3)]) for a in (M, STACK)],
    (lambda x: kernels.solve_triangular(M, x, True), [(3,), (3, 2)]),
]
LEFT_TO_EACH_LANE = [
    (lambda x: np.diag(x, 1), [(3,)]),
    (lambda x: np.cumsum(x), [(2, 3)]),
    (lambda x: np.dot(x, STACK), [(2, 3)]),
    (lambda x: np.dot(M, x), [(2, 3, 3)]),
    (lambda x: np.outer(x, M), [(2,)]),
    (lambda x: np.outer(V, x), [(2, 2)]),
]
#: NumPy does not hand these to a batch of the tape's.
ONLY_COMPILED = [
    (lambda x: np.full((2, 3), x), [(), (3,)]),
    (lambda x: np.stack([x, 2 * x], -1), [(), (2, 3)]),
    (lambda x: np.concatenate([x, M], axis=-1), [(3, 2)]),
    (lambda x: np.concatenate([x, M], axis=None), [(3, 2)]),
]


def cases(table):
    return [(function, shape) for function, shapes in table for shape in shapes]


# With three lanes, one that is mistaken for an axis of the data still fits.
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(("function", "shape"), cases(COVERED))
def test_on_the_tape(function, shape, width):
    rows = np.random.default_rng(1).normal(size=(width, *shape))
    expected = np.stack([function(row) for row in rows])
    np.testing.assert_allclose(function(Batch.of_rows(rows)).rows, expected, strict=True)


@pytest.mark.parametrize(("function", "shape"), cases(LEFT_TO_EACH_LANE))
def test_the_tape_is_told_what_is_not_covered(function, shape):
    with pytest.raises(Unbatchable):
        function(Batch(np.ones((*shape, 3))))


@pytest.mark.parametrize(("function", "shape"), cases(COVERED + LEFT_TO_EACH_LANE + ONLY_COMPILED))
def test_compiled(function, shape):
    x = np.zeros(shape)
    columns = [function(unit.reshape(shape)) - function(x) for unit in np.eye(x.size)]
    expected = np.reshape(np.moveaxis(np.array(columns), 0, -1), np.shape(function(x)) + shape)
    np.testing.assert_allclose(tapec.jacobian(function, backend="numpy")(x), expected, atol=1e-12)


def test_a_stack_of_products_is_not_taken_apart():
    source = tapec.jacobian(lambda x: STACK @ x @ STACK, backend="numpy").source(M)
    assert "for lane" not in source


def test_every_rule_is_tried(monkeypatch):
    tried = set()
    extended = batching.extended
    monkeypatch.setattr(
        batching, "extended", lambda rule, *a, **k: tried.add(rule) or extended(rule, *a, **k)
    )
    for function, shape in cases(COVERED):
        function(Batch(np.ones((*shape, 3))))
    untried = {function for (function, _), rule in batching.RULES.items() if rule not in tried}
    assert untried == {np.full, np.stack, np.concatenate, np.any}
