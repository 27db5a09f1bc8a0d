"""A nest is as deep as the stated limit, or a named error."""

import dataclasses
import functools
import sys

import pytest

import tapec
from tapec import tf
from tapec_runtime import nests


@dataclasses.dataclass
class Box:
    item: object


def wrapped(x, depth):
    for level in range(depth):
        x = [[x], {0: x}, (x,), Box(x)][level % 4]
    return x


def cyclic(x):
    found = [x]
    found += [found, found]
    return found


def square(x):
    while isinstance(x, list | dict | tuple | Box):
        x = x.item if isinstance(x, Box) else x[0]
    return x * x


def through_a_tape(nest):
    v = tapec.Variable(1.5)
    with tapec.GradientTape() as tape:
        y = v * v
    return tape.gradient(y, nest(v))


@pytest.fixture(autouse=True)
def _default_recursion_limit():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_the_deepest_nest(backend):
    x = wrapped(1.5, 400)
    assert list(nests.leaves(tapec.grad(square, backend=backend)(x))) == [3.0]
    assert list(nests.leaves(tapec.hvp(square, backend=backend)(x, tangent=x))) == [3.0]


def test_the_limit_follows_pythons():
    sys.setrecursionlimit(2000)
    assert list(nests.leaves(tapec.grad(square, backend="tape")(wrapped(1.5, 800)))) == [3.0]


USES = {
    "argument": lambda nest: tapec.grad(square)(nest(1.5)),
    "argument, natively": lambda nest: tapec.grad(square, backend="native")(nest(1.5)),
    "argument, on the tape": lambda nest: tapec.hessian(square, backend="tape")(nest(1.5)),
    "result": lambda nest: tapec.vjp(nest, backend="tape")(1.5),
    "tangent": lambda nest: tapec.jvp(square)(1.5, tangent=nest(1.5)),
    "cotangent": lambda nest: tapec.vjp(square)(1.5)[1](nest(1.5)),
    "check_grad": lambda nest: tapec.check_grad(square, nest(1.5)),
    "minimize": lambda nest: tapec.minimize(square, nest(1.5)),
    "sources": through_a_tape,
    "tf.nest": lambda nest: tf.nest.flatten(nest(1.5)),
}


@pytest.mark.parametrize("use", USES)
def test_a_nest_that_is_too_deep_or_cyclic(use):
    with pytest.raises(tapec.NestError, match="too deep: it has more than 400 levels") as caught:
        USES[use](lambda x: wrapped(x, 2000))
    assert caught.value.location.file == __file__
    with pytest.raises(tapec.NestError, match="list contains itself"):
        USES[use](cyclic)


@pytest.mark.parametrize("backend", ["auto", "tape", "numpy"])
@pytest.mark.parametrize("data", [[2.0, wrapped(1.0, 2000)], cyclic(2.0)], ids=["deep", "cyclic"])
def test_data_may_be_deep_or_cyclic(backend, data):
    def f(x, data):
        return data[0] * x * x

    assert tapec.grad(f, backend=backend)(3.0, data) == 12
    assert tapec.hessian(f, backend=backend)(3.0, data) == 4


def test_the_compiler_leaves_a_long_chain_of_data_to_the_tape():
    def f(x, link):
        total = 0.0
        while link is not None:
            total, link = total + x * link[0], link[1]
        return total

    chain = functools.reduce(lambda rest, _: (1.5, rest), range(3000), None)
    assert tapec.grad(f)(1.0, chain) == 4500
    # Early releases of Python 3.12 run out of their fixed C stack before the compiler's limit.
    with pytest.raises(tapec.CompileError, match=r"400 levels deep|nested too deeply"):
        tapec.grad(f, backend="numpy")(1.0, chain)


def test_auxiliary_results_that_are_too_deep_to_search():
    chain = functools.reduce(lambda rest, _: (rest,), range(3000), None)
    with pytest.raises(tapec.NestError, match="too deep"):
        tapec.grad(lambda x: (x, chain), has_aux=True, backend="tape")(1.0)


@pytest.mark.parametrize("convert", [tf.constant, tf.Variable, tf.stop_gradient])
def test_a_list_that_contains_itself_is_no_tensor(convert):
    cycle = [1.0]
    cycle.append(cycle)
    with pytest.raises(tapec.NestError, match="contains itself"):
        convert(cycle)
