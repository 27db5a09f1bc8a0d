"""`vmap` gives what a Python loop and `np.stack` give."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapec
from tapec import grad, vmap
from tests.backends.native.comparison import in_python, normal

EVERY = pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
ROWS, W = normal(5, 3), normal(3)


@dataclasses.dataclass
class Line:
    slope: object
    height: object


def halvings(x):
    count = 0
    while abs(x) > 0.01:
        x, count = x / 2 if x > 0 else -x / 3, count + 1
    return x, count


def loss(w, x):
    return np.tanh(w @ x) ** 2


def slopes(w, rows):
    t = np.tanh(rows @ w)
    return (2 * t * (1 - t * t))[:, None] * rows


@EVERY
def test_branches_and_trip_counts_differ_between_items(backend):
    x = 10 * normal(37)
    ends, counts = vmap(halvings, backend=backend)(x)
    assert list(zip(ends, counts, strict=True)) == [halvings(each) for each in x]
    assert counts.dtype == np.int64


@EVERY
@pytest.mark.parametrize(("in_axis", "out_axis"), [(0, 0), (1, 2), (-1, -1), (2, 1), (-3, -2)])
def test_axes(backend, in_axis, out_axis):
    x = normal(2, 3, 4)
    wanted = np.stack([np.cumsum(each, 0) for each in np.moveaxis(x, in_axis, 0)], out_axis)
    assert_allclose(vmap(lambda a: np.cumsum(a, 0), in_axis, out_axis, backend=backend)(x), wanted)


@EVERY
def test_nests_of_arguments_and_of_results(backend):
    def apply(line, data, *, shift):
        return {"y": line.slope * data["x"] + line.height + shift, "kept": (data["k"], None)}

    axes = Line(0, None), {"x": 1, "k": None}
    mapped = vmap(apply, axes, {"y": 1, "kept": None}, backend=backend)
    found = mapped(Line(W, 2.0), {"x": ROWS, "k": 7}, shift=W)
    assert_allclose(found["y"], W * ROWS + 2 + W)
    assert found["kept"] == (7, None)


@EVERY
def test_writes_reach_the_batch_and_shared_arguments_in_order(backend):
    def step(row, total):
        total *= 2
        total += row
        row[0] = 0
        return total.sum()

    rows, total = ROWS.copy(), np.zeros(3)
    found = vmap(step, (0, None), backend=backend)(rows, total)
    wanted_rows, wanted_total = ROWS.copy(), np.zeros(3)
    assert_allclose(found, [step(row, wanted_total) for row in wanted_rows])
    assert_allclose(rows, wanted_rows)
    assert_allclose(total, wanted_total)


@EVERY
def test_a_result_that_is_overwritten_later_is_what_np_stack_sees(backend):
    scratch = np.empty(3)

    def fill(row):
        scratch[:] = row
        return scratch

    assert_allclose(vmap(fill, backend=backend)(ROWS), np.stack([fill(row) for row in ROWS]))


@EVERY
def test_it_composes_with_every_transform(backend):
    wanted, mapped = slopes(W, ROWS), vmap(loss, (None, 0))
    assert_allclose(vmap(grad(loss), (None, 0), backend=backend)(W, ROWS), wanted)
    assert_allclose(tapec.jacobian(mapped, backend=backend)(W, ROWS), wanted)
    assert_allclose(grad(lambda w: mapped(w, ROWS).sum(), backend=backend)(W), wanted.sum(0))
    assert_allclose(tapec.jvp(mapped, backend=backend)(W, ROWS, tangent=W)[1], wanted @ W)
    assert_allclose(tapec.vjp(mapped, backend=backend)(W, ROWS)[1](ROWS[:, 0]), ROWS[:, 0] @ wanted)
    curvatures = vmap(tapec.hessian(lambda x: np.sum(x**3)), backend=backend)(ROWS)
    assert_allclose(curvatures, [np.diag(6 * row) for row in ROWS])
    table = vmap(vmap(lambda a, b: a - b, (None, 0)), (0, None), backend=backend)(W, ROWS[:, 0])
    assert_allclose(table, np.subtract.outer(W, ROWS[:, 0]))


def test_gradients_of_nests_for_each_example_are_machine_code():
    def miss(p, x):
        return (p["w"] @ x + p["b"][0]) ** 2

    mapped = vmap(grad(miss), (None, 0))
    found, residuals = mapped({"w": W, "b": [0.5]}, ROWS), ROWS @ W + 0.5
    assert_allclose(found["w"], 2 * residuals[:, None] * ROWS)
    assert_allclose(found["b"][0], 2 * residuals)
    assert not in_python(mapped)


def test_a_result_whose_rank_the_compiler_does_not_know():
    mapped = vmap(np.cross, (0, None))
    assert_allclose(mapped(ROWS, W), np.cross(ROWS, W))
    assert not in_python(mapped)
    outer = tapec.jit(lambda rows: vmap(np.sum)(np.squeeze(rows[None])), backend="native")
    assert_allclose(outer(ROWS), ROWS.sum(1))


@EVERY
def test_one_item_at_a_singular_point(backend):
    rows = ROWS * (np.arange(5) != 2)[:, None]
    assert_allclose(vmap(grad(lambda x: np.linalg.norm(x) ** 2), backend=backend)(rows), 2 * rows)


def test_under_a_gradient_tape():
    with tapec.GradientTape() as tape:
        total = vmap(loss, (None, 0))(w := tapec.Variable(W), ROWS).sum()
    assert_allclose(tape.gradient(total, w), slopes(W, ROWS).sum(0))


def test_what_cannot_be_compiled_runs_as_python():
    assert_allclose(vmap(lambda x: eval("x * 2"))(ROWS), 2 * ROWS)


MISTAKES = {
    "`w` has 3 items, `x` has 5": (0, 0, loss, (W, ROWS)),
    "axis 2 of `x`, which has 2 axes": ((None, 2), 0, loss, (W, ROWS)),
    "axis 0 of `w`, which is not an array": (0, 0, loss, (1.0, ROWS)),
    "in_axes has 3 entries, but the call has 2": ((0, 0, 0), 0, loss, (W, ROWS)),
    "no argument to map": (None, 0, loss, (W, W)),
    "no items in `x`": ((None, 0), 0, loss, (W, ROWS[:0])),
    r"`p\['b'\]` has 5": (0, 0, lambda p: p["a"], ({"a": W, "b": ROWS},)),
    "in_axes has the parts .* for `p`": (({"c": 0},), 0, lambda p: p["a"], ({"a": W},)),
    "axis 2 of `result`": ((None, 0), 2, loss, (W, ROWS)),
    r"`result\[1\]`: it has shape \(1,\) for item 0, and \(2,\) for item 1": (
        *(0, 0, lambda n: (n, np.ones(n))),
        (np.arange(1, 4),),
    ),
    "out_axes is None for `result`, but it differs": (0, None, lambda x: x, (W,)),
    "`result`, which is not a number": (0, 0, lambda x: "text", (W,)),
}


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_name_the_argument(message, backend):
    in_axes, out_axes, f, args = MISTAKES[message]
    with pytest.raises(tapec.TapecError, match=message):
        vmap(f, in_axes, out_axes, backend=backend)(*args)


@pytest.mark.parametrize("axes", ["0", 1.0, True, (0, "x")])
def test_an_axis_must_be_an_integer(axes):
    with pytest.raises(tapec.OptionError, match="in_axes must be an integer"):
        vmap(loss, axes)


def test_source_explanation_and_pickle():
    mapped = pickle.loads(pickle.dumps(vmap(grad(loss), (None, 0), 1)))
    assert_allclose(mapped(W, ROWS), slopes(W, ROWS).T)
    assert "np.stack" in mapped.source() and "np.stack" in vmap(lambda x: 2 * x).source()
    assert "np.tanh(w @ x) ** 2" in mapped.explain()
