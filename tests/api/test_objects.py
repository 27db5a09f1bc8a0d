"""Plain objects, modules, Series and DataFrames as the differentiated argument."""

import collections
import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tapec

T = np.array([0.0, 1.0, 2.0])
Range = collections.namedtuple("Range", "low high")


class Line:
    def __init__(self, slope=2.0, offset=1.0):
        self.slope, self.offset, self.name, self.calls = slope, offset, "line", 0

    def __call__(self, t):
        return self.slope * t + self.offset

    def misfit(self, t):
        self.calls += 1
        return np.sum(self(t) ** 2)


class Stack:
    __slots__ = ("bounds", "layers", "weights")

    def __init__(self):
        self.layers = [Line(), Line(0.5, 0.0)]
        self.weights, self.bounds = {"w": np.array([1.0, 2.0, 3.0])}, (Range(0.5, 2), 3.0)
        self.layers[0].owner = self


def stacked(model):
    first, second = model.layers
    return first.owner.weights["w"] @ second(first(T)) * model.bounds[0].low + model.bounds[1] ** 2


@pytest.mark.parametrize("backend", ["auto", "numpy", "native", "tape", "replay"])
def test_the_gradient_is_an_object_of_the_same_class(backend):
    line, derivative = Line(), tapec.grad(Line.misfit, backend=backend)
    for slope in 2.0, 3.0:
        line.slope = slope
        found = derivative(line, T)
        assert type(found) is Line
        assert (found.slope, found.offset) == (2 * line(T) @ T, 2 * line(T).sum())
        assert found.name is found.calls is None
    assert (line.calls, line.slope) == (2, 3.0)


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
def test_objects_within_objects(backend):
    model = Stack()
    layers, w = model.layers, model.weights["w"]
    found = tapec.grad(stacked, backend=backend)(model)
    assert_allclose(found.weights["w"], 0.25 * (2 * T + 1))
    assert_allclose([found.layers[0].slope, found.layers[1].offset], [0.25 * w @ T, 0.5 * w.sum()])
    assert found.bounds == (Range(0.5 * w @ (2 * T + 1), None), 6.0)
    assert found.layers[0].owner is found
    assert model.layers is layers
    assert layers[0].owner is model


def test_another_name_of_the_object_is_a_constant():
    start = Line()

    def f(line, other):
        return line.slope * start.slope * other.slope

    assert tapec.grad(f)(start, start).slope == 4.0
    assert [each.slope for each in tapec.grad(f, (0, "other"))(start, other=start)] == [4.0, 4.0]


def test_what_the_function_changes_reaches_the_object():
    def f(line):
        line.log.append(line.slope**2)
        line.offset, line.new = 2 * line.offset, line
        del line.name
        return line.offset * line.slope, line

    line = Line()
    log = line.log = []
    found, aux = tapec.grad(f, has_aux=True)(line)
    assert (found.slope, found.offset) == (2.0, 4.0)
    assert aux is line.new is line
    assert (log, line.offset, hasattr(line, "name")) == ([4.0], 2.0, False)


def test_a_list_of_objects_and_an_object_beside_floats():
    lines = tapec.grad(lambda lines: lines[0](lines[1](3.0)))([Line(), Line(0.5)])
    assert [each.slope for each in lines] == [2.5, 6.0]
    assert tapec.grad(lambda p: p["line"](p["t"]))({"line": Line(), "t": 1.0}) == {
        "line": None,
        "t": 2.0,
    }


def test_the_other_transforms():
    line, direction = Line(), Line(1.0, -1.0)
    assert_allclose(tapec.jvp(Line.__call__)(line, T, tangent=direction)[1], T - 1)
    assert_allclose(tapec.jacobian(Line.__call__)(line, T).slope, T)
    assert tapec.vjp(Line.__call__)(line, T)[1](T).slope == T @ T
    assert tapec.hvp(Line.misfit)(line, T, tangent=direction).offset == 2 * T.sum() - 6
    assert tapec.hessian(Line.misfit)(line, T).slope.offset == 2 * T.sum()


def test_an_object_with_no_floats_is_refused():
    with pytest.raises(tapec.ArgumentError, match="a Line, holds nothing"):
        tapec.grad(Line.misfit)(Line(1, 2), T)


class Dense(tapec.Module):
    def __init__(self):
        super().__init__()
        self.w = tapec.Variable([1.0, -1.0, 2.0])
        self.steps = tapec.Variable(0.0, trainable=False)


def test_a_module():
    def loss(model):
        model.steps.assign_add(1.0)
        return (model.w @ T) ** 2 + sum(np.sum(v**2) for v in model.trainable_variables)

    model = Dense()
    for _ in range(2):
        found = tapec.grad(loss)(model)
        assert type(found) is Dense
        assert_allclose(found.w, 6 * T + [2.0, -2.0, 4.0])
    assert (found.steps, model.steps.numpy()) == (None, 2.0)


def test_a_series():
    weights = pd.Series({"b": 3, "a": 2}, name="w")
    found = tapec.grad(lambda w: w["a"] * w.b**2)(weights)
    pd.testing.assert_series_equal(found, pd.Series({"b": 12.0, "a": 9.0}, name="w"))
    direction = pd.Series({"a": 1.0, "b": 0.0})
    assert tapec.jvp(lambda w: w["a"] * w.b**2)(weights, tangent=direction) == (18.0, 9.0)
    assert weights.dtype == int


def test_a_data_frame_beside_a_float():
    table = pd.DataFrame({"site": ["a", "b", "a"], "flow": T + 1, "n": [1, 2, 3]}, [7, 8, 9])
    before = copy.deepcopy(table)

    def f(p):
        return p["k"] * (p["table"].groupby("site").flow.sum() ** 2).sum() * p["table"].n.sum()

    found = tapec.grad(f)({"k": 0.5, "table": table})
    assert found["k"] == 120.0
    assert found["table"].flow.to_dict() == {7: 24.0, 8: 12.0, 9: 24.0}
    assert list(found["table"]) == ["site", "flow", "n"]
    pd.testing.assert_frame_equal(table, before)
