"""Folded products and arrays stored by columns give what the Python back end gives."""

import numpy as np
import pytest

import tapec
from tapec.backends.native import passes
from tapec.backends.native.loops import nodes


def centred(mean, W, X):
    return np.sum(np.tanh((X - mean) @ W))


def centred_by_columns(mean, W, X):
    return np.sum(np.tanh(W.T @ (X.T - mean[:, None])))


def shared_weights(mean, W, X):
    total = 0.0
    for k in range(3):
        total += np.sum(np.sin((X * mean[k]) @ W[::-1]) @ W.T[:, ::-1] * X)
    return total


def mixture(mean, W, X):
    total = np.zeros(len(X))
    for k in range(len(mean)):
        z = (X - k * mean) @ W
        total += np.exp(-0.01 * np.sum(z**2, axis=1))
    return np.sum(np.log1p(total))


def moving(mean, W, X):
    """The loop writes what it reads, and a reshape looks at how an array lies."""
    points = X + mean
    for _ in range(3):
        steps = np.tanh(points @ W)
        points += steps / np.sqrt(1 + np.sum(steps**2, axis=1, keepdims=True))
    return np.sum((points * 2).reshape(-1)[::3] ** 2)


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """Collect each program as the passes leave it."""
    seen = []
    monkeypatch.setenv("TAPEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, seen.append))
    return seen


def compare(f, *sizes):
    rng = np.random.default_rng(0)
    native, plain = (tapec.value_and_grad(f, (0, 1), backend=b) for b in ("native", "numpy"))
    for n in sizes:
        args = rng.normal(size=5), 0.3 * rng.normal(size=(5, 5)), rng.normal(size=(n, 5))
        (value, gradients), (wanted, expected) = native(*args), plain(*args)
        assert value == pytest.approx(wanted, rel=1e-12)
        for found, gradient in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(found, gradient, rtol=1e-9, atol=1e-10)


def products(program):
    return [each for each in nodes.walk(program.body) if isinstance(each, nodes.Routine)]


@pytest.mark.parametrize("f", [centred, centred_by_columns])
def test_a_product_that_is_only_summed_is_not_computed(f, programs):
    compare(f, 130, 67)
    assert [len(products(program)) for program in programs] == [2, 2]


def test_a_product_that_is_only_added_is_accumulated(programs):
    compare(lambda mean, W, X: mixture(mean, W[::-1], X), 130)
    assert any(each.options.get("accumulate") for each in products(programs[0]))


def test_thin_temporaries_lie_by_columns(programs):
    compare(mixture, 203, 131, 2)
    for program in programs:
        assert products(program)[0].outputs[0].strides[0].known == 1


@pytest.mark.parametrize("f", [shared_weights, moving])
def test_views_and_writes_are_respected(f):
    compare(f, 130, 67)
