"""Stacks that one function fills and another empties, in machine code or in Python."""

import copy
import gc
import operator
import weakref

import numpy as np
import pytest

import tapec
from tapec.backends import native, python
from tapec.backends.native import report
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime.errors import Location

SPAN = ir.Span(Location(__file__, 1, "test", ""))
BACKENDS = pytest.mark.parametrize("backend", [native, python], ids=["native", "python"])


def var():
    return ir.Var(types.ANY)


def call(body, function, *args):
    operands = [x if isinstance(x, ir.Operand) else ir.Const(x) for x in args]
    body.append(ir.Call([result := var()], function, operands, {}, SPAN))
    return result


def loop(body, count, initial, step):
    """Append a loop that carries one value, whose body `step` writes."""
    index, carried, result, inner = var(), var(), var(), []
    block = ir.Block(inner, [step(inner, index, carried)])
    bounds = ir.Const(0), count, ir.Const(1)
    body.append(
        ir.Loop(
            results=[result],
            index=index,
            bounds=bounds,
            carried=[carried],
            initial=[initial],
            body=block,
            span=SPAN,
        )
    )
    return result


def pushing(opens):
    """Return `f(rows, shadow[, stack])`, which saves numbers, new arrays and views of `shadow`."""
    rows, shadow, stack, body = var(), var(), ir.Var(types.Stack()), []
    if opens:
        body.append(ir.Call([stack], list, [], {}, SPAN))

    def step(inner, i, state):
        row = call(inner, operator.getitem, rows, i)
        new = call(inner, np.sin, call(inner, operator.add, state, row))
        total = call(inner, np.sum, new)
        flag = call(inner, operator.gt, total, 0.0)
        view = call(inner, operator.getitem, shadow, i)
        inner.append(ir.Push(stack, [i, total, flag, state, new, view], SPAN))
        return new

    loop(body, call(body, len, rows), call(body, np.sum, rows, 0), step)
    return ir.Function("forward", [rows, shadow, *[stack] * (not opens)], ir.Block(body, [stack]))


def popping():
    """Return `f(stack, shadow, count)`, which writes through each view and reads `shadow` after."""
    stack, shadow, count, body = ir.Var(types.Stack()), var(), var(), []

    def step(inner, _, so_far):
        i, total, flag, state, new, view = record = [var() for _ in range(6)]
        inner.append(ir.Pop(record, stack, SPAN))
        inner.append(ir.Store(view, ir.Const(...), state, SPAN, accumulate=True))
        seen = call(inner, np.sum, shadow)
        for term in i, total, flag, seen, call(inner, operator.getitem, new, -1):
            so_far = call(inner, operator.add, call(inner, operator.mul, so_far, 0.9), term)
        return so_far

    result = loop(body, count, ir.Const(np.float64(0)), step)
    return ir.Function(
        "backward", [stack, shadow, count], ir.Block(body, [result, call(body, len, stack)])
    )


def expected_records(rows, shadow):
    state, records = rows.sum(0), []
    for i, row in enumerate(rows):
        new = np.sin(state + row)
        records.append((i, new.sum(), new.sum() > 0, state, new, shadow[i]))
        state = new
    return records


def expected_result(records, shadow):
    so_far = 0.0
    for i, total, flag, state, new, view in reversed(records):
        view += state
        for term in i, total, flag, shadow.sum(), new[-1]:
            so_far = 0.9 * so_far + term
    return so_far


def data(n, width, seed=0):
    return np.random.default_rng(seed).normal(size=(n, width)), np.zeros((n, width))


def all_in_machine_code(compiled, kind):
    found = [why for at, why in report.placements(compiled).items() if isinstance(at, kind)]
    return found == [None]


@BACKENDS
def test_records_cross_from_one_function_to_another(backend):
    forward, backward = native.compile_function(pushing(True)), backend.compile_function(popping())
    for n, width in (100, 2), (100, 2), (7, 40), (9, 33), (0, 33):
        (rows, shadow), (_, twin) = data(n, width), data(n, width)
        stack = forward(rows, shadow)
        forward(*data(n, width, seed=1))  # Whatever memory was let go of is now overwritten.
        records = expected_records(rows, twin)
        for _ in range(2):
            result, left = backward(copy.copy(stack), shadow, n)
            assert (result, left) == (pytest.approx(expected_result(records, twin)), 0)
            np.testing.assert_allclose(shadow, twin, rtol=1e-9)
    assert all_in_machine_code(forward, ir.Push)
    assert backend is python or all_in_machine_code(backward, ir.Pop)


def test_python_sees_the_types_that_it_would_have_saved():
    rows, shadow = data(3, 2)
    stack = native.compile_function(pushing(True))(rows, shadow)
    for found, expected in zip(stack, expected_records(rows, shadow), strict=True):
        assert list(map(type, found)) == list(map(type, expected))
        assert np.shares_memory(found[-1], expected[-1])


@pytest.mark.parametrize("second_width", [3, 5], ids=["one layout", "two layouts"])
def test_pushes_and_pops_may_alternate(second_width):
    (rows, shadow), (more, other) = data(6, 3), data(6, second_width, seed=1)
    twin = shadow.copy()
    first, second = expected_records(rows, twin), expected_records(more, other.copy())
    stack, backward = (
        native.compile_function(pushing(True))(rows, shadow),
        native.compile_function(popping()),
    )
    assert backward(stack, shadow, 2) == (pytest.approx(expected_result(first[4:], twin)), 4)
    assert stack.pop()[0] == 3
    native.compile_function(pushing(False))(more, other, stack)
    assert backward(stack, shadow, 9) == (
        pytest.approx(expected_result(first[:3] + second, twin)),
        0,
    )


def test_python_may_add_a_record():
    rows, shadow = data(4, 2)
    stack = native.compile_function(pushing(True))(rows, shadow)
    stack.append("mine")
    assert (len(stack), stack.pop(), stack.pop()[0], len(stack)) == (5, "mine", 3, 3)


def test_popping_too_many_raises():
    rows, shadow = data(4, 2)
    stack = native.compile_function(pushing(True))(rows, shadow)
    with pytest.raises(IndexError):
        native.compile_function(popping())(stack, shadow, 5)


def test_arguments_live_as_long_as_their_views_and_no_longer():
    forward, (rows, shadow) = native.compile_function(pushing(True)), data(4, 2)
    alive, stack = weakref.ref(shadow), forward(rows, shadow)
    view = stack.pop()[-1]
    gc.disable()
    try:
        del shadow, stack
        assert alive() is not None
        del view
        assert alive() is None
    finally:
        gc.enable()


def test_an_error_half_way_lets_go_of_everything():
    forward, rows, short = native.compile_function(pushing(True)), np.ones((9, 2)), np.zeros((4, 2))
    alive = weakref.ref(short)
    with pytest.raises(IndexError):
        forward(rows, short)
    del short
    gc.collect()
    assert alive() is None and len(forward(rows, rows.copy())) == 9


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("n", [2, 9])
def test_a_pullback_repairs_products_that_meet_a_discarded_infinity(n):
    def f(W, rows):
        total = 0.0
        for X in rows:
            total = total + np.sum((X @ W.T)[1:])
        return total

    rows = np.arange(3.0 * n * n).reshape(3, n, n)
    rows[1, 0, 0] = np.inf
    _, pullback = tapec.vjp(f, backend="native")(np.ones((n, n)), rows)
    assert np.array_equal(pullback(1.0), np.tile(rows[:, 1:].sum((0, 1)), (n, 1)))
