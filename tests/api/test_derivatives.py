"""How `vjp`, `jvp`, `hvp`, `jacobian` and `hessian` are called, and what they give back."""

import ast
import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tapec
from tapec import grad, hessian, hvp, jacobian, jvp, vjp

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -1.0])
TRANSFORMS = (vjp, jvp, hvp, jacobian, hessian)


@pytest.fixture(params=["numpy", "tape"])
def backend(request):
    return request.param


def cubes(x):
    return np.sum(x**3)


def along(transform, v=V):
    return {"tangent": v} if transform in (jvp, hvp) else {}


@dataclasses.dataclass
class Line:
    slope: float
    offsets: np.ndarray
    label: str = "a"


class Pair(NamedTuple):
    total: float
    parts: dict


def line_at(line, t):
    y = line.slope * t + line.offsets**2
    return Pair(np.sum(y), {"y": y, "count": 3, "label": None})


def test_a_jacobian_nests_the_arguments_inside_the_result(backend):
    found = jacobian(line_at, wrt=(0, "t"), backend=backend)(Line(2.0, X), t=3)
    assert type(found) is Pair and type(found.total[0]) is Line
    assert found.parts["label"] is None and found.total[0].label is None
    assert (found.total[0].slope, found.total[1]) == (9.0, 6.0)
    assert_array_equal(found.total[0].offsets, 2 * X)
    assert_array_equal(found.parts["y"][0].offsets, np.diag(2 * X))
    assert_array_equal(found.parts["y"][1], [2.0, 2.0, 2.0])
    assert_array_equal(found.parts["count"][0].offsets, np.zeros(3))


def test_products_take_and_give_nests(backend):
    _, found = jvp(line_at, backend=backend)(Line(2.0, X), 3.0, tangent=Line(1, [1, 2, -1]))
    assert_array_equal(found.parts["y"], 3 + 2 * X * V)
    assert found.total == np.sum(3 + 2 * X * V) and found.parts["count"] == 0
    _, pullback = vjp(line_at, wrt=(0, 1), backend=backend)(Line(2.0, X), 3.0)
    line, t = pullback((None, {"y": V, "count": None, "label": None}))
    assert (line.slope, line.label, t) == (6.0, None, 4.0)
    assert_array_equal(line.offsets, 2 * X * V)


def test_a_hessian_has_a_block_for_each_pair_of_leaves(backend):
    (aa, ab), (ba, bb) = hessian(lambda a, b: a**2 * np.sum(b**2), (0, 1), backend=backend)(
        3.0, np.ones((2, 3))
    )
    assert aa == 12.0 and bb.shape == (2, 3, 2, 3)
    assert_array_equal(ab, np.full((2, 3), 12.0))
    assert_array_equal(ba, ab)
    assert_array_equal(bb.reshape(6, 6), 18 * np.eye(6))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_aux_is_passed_along(transform, backend):
    result = transform(lambda x: (cubes(x), {"top": x.max()}), has_aux=True, backend=backend)(
        X, **along(transform)
    )
    assert (result[0][1] if transform in (vjp, jvp) else result[1]) == {"top": 2.0}


@pytest.mark.parametrize("transform", [jvp, hvp, jacobian, hessian])
def test_results_keep_single_precision_and_belong_to_the_caller(transform, backend):
    x, v = X.astype(np.float32), V.astype(np.float32)
    f = (lambda x: x) if transform in (jvp, jacobian) else lambda x: 0.5 * x @ x
    derivative = transform(f, backend=backend)
    for _ in range(2):
        found = derivative(x, **along(transform, v))
        found = found[1] if transform is jvp else found
        assert found.dtype == np.float32
        assert_array_equal(found, V if along(transform) else np.eye(3))
        found[...] = 7
    assert_array_equal(v, V)


@pytest.mark.parametrize("size", [3, 80])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_effects_happen_once(transform, size, backend, capsys):
    def noisy(x, rng, calls):
        print("ran")
        calls += 1
        y = rng.normal() * x**2
        return y[:2] if transform is jacobian else np.sum(y)

    rng, reference, calls = np.random.default_rng(0), np.random.default_rng(0), np.zeros(1)
    found = transform(noisy, backend=backend)(
        np.ones(size), rng, calls, **along(transform, np.ones(size))
    )
    draw = reference.normal()
    assert capsys.readouterr().out == "ran\n" and calls == 1 and rng.normal() == reference.normal()
    if transform in (jacobian, hessian):
        assert_allclose(found[:2], 2 * draw * np.eye(2, size))


def test_many_directions_go_in_batches(backend):
    x = np.linspace(0.1, 1.0, 301)
    found, aux = hessian(
        lambda x: (np.sum(x) ** 2 + cubes(x), x[3]), has_aux=True, backend=backend
    )(x)
    assert_allclose(found, 2 + np.diag(6 * x))
    assert aux == x[3]


def test_the_mode_follows_the_sizes():
    def pairwise(x, rows):
        return np.sin(rows @ x)

    x, derivative = np.linspace(0, 1, 40), jacobian(pairwise, backend="numpy")
    for count, seeded in ((3, "sin"), (200, "x")):
        rows = np.random.default_rng(0).normal(size=(count, 40))
        assert_allclose(derivative(x, rows), np.cos(rows @ x)[:, None] * rows)
        assert f"len({seeded})" in derivative.source()


@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_empty_arrays(shape):
    assert jacobian(np.sin)(np.zeros(shape)).shape == shape + shape
    assert jacobian(lambda x: x[:0] * 2)(np.ones(40)).shape == (0, 40)


def test_complex_numbers(backend):
    z, v = X + 1j * V, V - 2j
    assert_allclose(
        jvp(lambda z: z**2 + np.conj(z), backend=backend)(z, tangent=v)[1], 2 * z * v + v.conj()
    )
    assert_allclose(vjp(lambda z: z**2, backend=backend)(z)[1](v), np.conj(2 * z) * v)
    assert_allclose(hvp(lambda z: np.sum(np.abs(z) ** 2), backend=backend)(z, tangent=v), 2 * v)
    assert_allclose(
        jacobian(lambda x: np.exp(1j * x), backend=backend)(X), np.diag(1j * np.exp(1j * X))
    )
    assert_allclose(jacobian(lambda z: np.abs(z) ** 2, backend=backend)(z), np.diag(2 * z))
    with pytest.raises(tapec.ResultError, match="holomorphic"):
        jacobian(lambda z: z * z, backend=backend)(z)


def test_a_singular_element_spoils_no_other(backend):
    with np.errstate(all="ignore"):
        found = jacobian(np.sqrt, backend=backend)(np.array([0.0, 4.0]))
    assert_array_equal(found, [[np.inf, 0.0], [0.0, 0.25]])


def test_a_tangent_may_be_the_argument_that_is_written(backend):
    def scaled(x, y):
        y *= 2.0
        return x * y

    y = V.copy()
    assert_array_equal(jvp(scaled, backend=backend)(X, y, tangent=y)[1], 2 * V * V)


def test_a_pullback_outlives_writes_to_the_arguments_and_the_value(backend):
    x = X.copy()
    value, pullback = vjp(lambda x: np.exp(x) * x, backend=backend)(x)
    x[:], value[:] = 0, 0
    assert_allclose(pullback(V), V * np.exp(X) * (1 + X))
    assert_allclose(grad(lambda u: pullback(u) @ X)(V), X * np.exp(X) * (1 + X))


@pytest.mark.parametrize(
    ("tangent", "shown"),
    [
        ({"w": np.ones(4), "b": 1.0}, r"at \['w'\].*\n.*shape \(3,\).*\n.*shape \(4,\)"),
        ({"w": 1.0, "b": 1.0}, r"\{'w': float64, 'b': float64\}"),
        ({"w": V}, r"'b': float64\}\n.*\{'w': float64 of shape \(3,\)\}"),
        ({"w": 1j * V, "b": 1.0}, "complex128"),
        ([V, 1.0], r"\[float64 of shape \(3,\), float64\]"),
    ],
)
def test_a_mismatch_shows_both_nests(tangent, shown, backend):
    def scaled(p):
        return {"w": p["w"] * p["b"], "b": p["b"]}

    params, forwards = {"w": X, "b": 2.0}, jvp(scaled, backend=backend)
    forwards(params, tangent=params)
    with pytest.raises(tapec.ArgumentError, match=shown):
        forwards(params, tangent=tangent)
    with pytest.raises(ValueError, match=shown):
        vjp(scaled, backend=backend)(params)[1](tangent)


def test_other_misuse(backend):
    with pytest.raises(tapec.ArgumentError, match="tangent=v"):
        hvp(cubes, backend=backend)(X)
    with pytest.raises(tapec.ResultError, match="jacobian"):
        hessian(lambda x: x * x, backend=backend)(X)
    with pytest.raises(tapec.TapecError, match=r"no derivative|structure"):
        jacobian(lambda x: slice(x[0]), backend=backend)(X)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_source_is_python_before_and_after_a_call(transform):
    derivative = transform(cubes)
    for text in (derivative.source(), derivative.source(X)):
        assert any(isinstance(node, ast.FunctionDef) for node in ast.parse(text).body)


@pytest.mark.parametrize(
    ("transform", "wanted"),
    [(jvp, (7.125, -5.25)), (hvp, 6 * X * V), (jacobian, 3 * X**2), (hessian, np.diag(6 * X))],
)
def test_pickling(transform, wanted):
    assert_allclose(pickle.loads(pickle.dumps(transform(cubes)))(X, **along(transform)), wanted)


def test_code_that_needs_the_tape_gets_it():
    def dynamic(x):
        return eval("cubes(x)")

    assert_allclose(hessian(dynamic)(X), np.diag(6 * X))
    assert jvp(dynamic)(X, tangent=V)[1] == -5.25
    with pytest.raises(tapec.CompileError, match="eval"):
        hessian(dynamic, backend="numpy")(X)


@tapec.custom_gradient
def opaque_square(x):
    slope = 2 * tapec.stop_gradient(x)
    return x * x, lambda g: tapec.stop_gradient(g) * slope


def test_a_pullback_that_the_tape_cannot_follow_is_not_a_zero():
    def repeated(x):
        return np.tile(opaque_square(x), 4)

    assert_allclose(jvp(repeated)(X, tangent=V)[1], np.tile(2 * X * V, 4))
    assert_allclose(jacobian(repeated)(X), np.tile(np.diag(2 * X), (4, 1)))
