import numpy as np
import pytest

import tapec
from tapec_runtime.tape.steps import RuleStep
from tests.agreement import POINT, differences, programs_in
from tests.autodiff import checkpointed

COMPILED = checkpointed.scalar_recurrence, checkpointed.argument_in_place


@pytest.mark.parametrize(
    ("f", "backend"),
    [*((f, "tape") for f in programs_in(checkpointed)), *((f, "auto") for f in COMPILED)],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_other_transforms(f, backend):
    v, gradient = np.cos(np.arange(6.0)), tapec.grad(f, backend="tape")
    _, slope = tapec.jvp(f, backend=backend)(POINT.copy(), tangent=v)
    np.testing.assert_allclose(slope, differences(f, POINT) @ v, rtol=1e-5, atol=1e-8)
    row = tapec.jacobian(f, backend=backend)(POINT.copy())
    np.testing.assert_allclose(row @ v, slope, atol=1e-10)
    expected = (gradient(POINT + 1e-6 * v) - gradient(POINT - 1e-6 * v)) / 2e-6
    product = tapec.hvp(f, backend=backend)(POINT.copy(), tangent=v)
    np.testing.assert_allclose(product, expected, rtol=1e-5, atol=1e-6)
    matrix = tapec.hessian(f, backend=backend)(POINT.copy())
    np.testing.assert_allclose(matrix @ v, product, atol=1e-9)


def test_a_bare_tape_gives_up_its_arrays_and_has_them_back():
    def run(mark):
        w, rng = tapec.Variable(POINT), np.random.default_rng(0)
        with tapec.GradientTape(persistent=True) as tape:
            h = w * 1.0
            for _ in mark(range(4)):
                h = mark(lambda h: np.sin(np.roll(h, 1) * w) * rng.uniform(size=6))(h)
        whole = sum(isinstance(step, RuleStep) for step in tape._trace.steps)
        w.assign(np.zeros(6))
        return whole, [tape.gradient(h, w).numpy() for _ in range(2)]

    (few, found), (many, expected) = run(tapec.checkpoint), run(lambda target: target)
    assert few == 1 < many
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_the_users_code_runs_once(capsys):
    @tapec.checkpoint
    def noisy(x):
        print("once")
        return np.sin(x).sum()

    np.testing.assert_allclose(tapec.grad(noisy, backend="tape")(POINT), np.cos(POINT))
    assert capsys.readouterr().out == "once\n"
