"""Random subscripts: the plan must give einsum's value, and the exact gradient of each factor."""

import random

import numpy as np
import pytest

import tapec

SIZES = dict(zip("ijkL", (2, 3, 2, 4), strict=True))


def problem(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    terms, factors = [], []
    for _ in range(choose.randint(1, 4)):
        labels = choose.choices("ijkL", k=choose.randint(0, 3))
        sizes = {label: 1 if choose.random() < 0.1 else SIZES[label] for label in labels}
        shape = [sizes[label] for label in labels]
        if choose.random() < 0.3:
            at = choose.randint(0, len(labels))
            labels.insert(at, "...")
            shape[at:at] = choose.choice([(), (3,), (2, 1), (2, 3)])
        terms.append("".join(labels))
        factors.append(rng.normal(size=shape))
    used = sorted(set("".join(terms)) - {"."})
    output = [*choose.sample(used, choose.randint(0, len(used))), "..."]
    choose.shuffle(output)
    return ",".join(terms) + choose.choice(["", "->" + "".join(output)]), factors


@pytest.mark.parametrize(
    ("backend", "seed"), [*(("tape", k) for k in range(120)), *(("numpy", k) for k in range(10))]
)
def test_random_subscripts(backend, seed):
    subscripts, factors = problem(seed)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=np.shape(np.einsum(subscripts, *factors)))

    def loss(factors):
        return np.sum(weights * np.einsum(subscripts, *factors))

    value, gradients = tapec.value_and_grad(loss, backend=backend)(factors)
    assert value == pytest.approx(loss(factors))
    for k, gradient in enumerate(gradients):  # The loss is linear in each factor.
        direction = rng.normal(size=factors[k].shape)
        wanted = loss([*factors[:k], direction, *factors[k + 1 :]])
        assert np.sum(gradient * direction) == pytest.approx(wanted), subscripts


def test_a_diagonal_is_a_view_that_takes_writes():
    def loss(a, shift):
        b = a * 1.0
        diagonal = np.einsum("ii->i", b)
        diagonal += shift
        return np.sum(b * b)

    da, dshift = tapec.grad(loss, (0, 1))(np.ones((2, 2)), 2.0)
    np.testing.assert_allclose(da, [[6, 2], [2, 6]])
    assert dshift == pytest.approx(12)


@pytest.mark.parametrize("subscripts", ["ij,j->k", "ij->i", "ijk,j"])
def test_bad_subscripts_raise_as_in_numpy(subscripts):
    with pytest.raises(ValueError, match=r"einstein sum|operand"):
        tapec.grad(lambda a: np.sum(np.einsum(subscripts, a, a[0])))(np.ones((2, 2)))
