"""One derivative function on many threads, inside itself and across a fork, and what it keeps."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapec

BACKENDS = ["auto", "numpy", "native", "tape"]


def in_a_new_process(function, *args):
    code = f"import {function.__module__} as module; module.{function.__name__}(*{args!r})"
    root = os.path.dirname(os.path.dirname(__file__))
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=root, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr


def guarded_root(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0))


def powers(x):
    y = np.ones_like(x)
    for i in range(len(x)):
        y[i] *= x[i] ** 3
    return np.sum(y)


def race_from_the_first_call(backends):
    """The first calls also import the compiler. Later ones need care, and then turn native."""
    sys.setswitchinterval(1e-5)
    np.seterr(all="ignore")
    settings = sys.getrecursionlimit(), gc.isenabled()
    pairs = [[tapec.grad(f, backend=each) for f in (guarded_root, powers)] for each in backends]
    start = threading.Barrier(8)

    def work(number):
        root, cubes = pairs[number % len(pairs)]
        start.wait()
        for k in range(24):
            x = np.arange(1.0, 4 + (number + k) % 3) + number
            np.testing.assert_allclose(cubes(x), 3 * x**2)
            x[0] *= -1 if k > number else 1
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(root(x), (x > 0) * 0.5 / np.sqrt(abs(x)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert settings == (sys.getrecursionlimit(), gc.isenabled())
    assert ("ignore", None, Warning, None, 0) not in warnings.filters


def test_eight_threads_share_derivatives_from_the_first_call():
    in_a_new_process(race_from_the_first_call, BACKENDS)


def test_a_nan_met_while_another_thread_turns_native(monkeypatch):
    from tapec.backends import native, python

    def f(x):
        return np.sum(np.where(x > 0, np.log(x), 0.0))

    derivative, building, from_other = tapec.grad(f), threading.Event(), []

    def meet_a_nan(x):
        with np.errstate(all="ignore"):
            from_other.append(derivative(x))

    other = threading.Thread(target=meet_a_nan, args=[np.array([0.0, 4.0])])

    def slowly(function):
        if not building.is_set():
            building.set()
            other.start()
            other.join(0.2)
        return python.compile_function(function)  # LLVM would outlast the wait.

    monkeypatch.setattr(native, "compile_function", slowly)
    for _ in range(40):
        np.testing.assert_array_equal(derivative(np.array([2.0, 4.0])), [0.5, 0.25], strict=True)
    other.join()
    np.testing.assert_array_equal(from_other, [[0.0, 0.25]])


class Nested:
    """Calls the derivative again whenever the function prints it."""

    def __init__(self, derivative, depth):
        self.derivative, self.depth, self.found = derivative, depth, []

    def write(self, text):
        if self.depth and text == "\n":
            inner, x = Nested(self.derivative, self.depth - 1), np.full(40, 1.0 + self.depth)
            np.testing.assert_allclose(self.derivative(x, inner), 8 * x**7)
            self.found.append(inner)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_derivative_may_be_called_from_inside_itself(backend):
    def f(x, log):
        for _ in range(3):
            x = x * x
            print(file=log)
        return np.sum(x)

    derivative, x = tapec.grad(f, backend=backend), np.linspace(0.5, 1.5, 40)
    log = Nested(derivative, 2)
    np.testing.assert_allclose(derivative(x, log), 8 * x**7)
    assert [len(inner.found) for inner in log.found] == [3, 3, 3]


def fork_while_others_work():
    tapec.set_num_threads(3)
    large = tapec.grad(lambda x: np.sum(np.sin(x) * x), backend="native")
    x, stop = np.linspace(0, 1, 300_000), threading.Event()
    expected = np.sin(x) + x * np.cos(x)
    large(x)

    def keep_compiling():
        while not stop.is_set():
            large(x)
            tapec.grad(powers, backend="numpy").source()

    busy = threading.Thread(target=keep_compiling)
    busy.start()
    try:
        for backend in BACKENDS:
            if not (child := os.fork()):
                try:
                    np.testing.assert_allclose(large(x), expected)
                    np.testing.assert_allclose(
                        tapec.grad(powers, backend=backend)(x[:5]), 3 * x[:5] ** 2
                    )
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        busy.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_and_compiles():
    in_a_new_process(fork_while_others_work)


def fork_while_the_tapes_locks_are_held():
    from tapec_runtime.tape import graph, memory

    held, done = threading.Event(), threading.Event()

    def hold():
        with graph._watching, memory._lock:
            held.set()
            done.wait()

    def writes(x):
        y = np.zeros(2)
        y[0] = x * x
        return y.sum()

    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(int(tapec.grad(writes, backend="tape")(3.0) != 6.0))
    done.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_record():
    in_a_new_process(fork_while_the_tapes_locks_are_held)


class Model:
    def __init__(self):
        self.weights = np.arange(3.0)

    def loss(self, x):
        return np.sum(self.weights * x * x)


def compiles(x, data, model):
    total = model.loss(x)
    for i in range(len(x)):
        total += x[i] * data["rows"][i]
    return total


def is_refused(x, data, model):
    return compiles(x, data, model) * eval("1.0")


def raises(x, data, model):
    return compiles(x, data, model) + x[len(x)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("transform", [tapec.grad, tapec.vjp, tapec.hessian])
@pytest.mark.parametrize("f", [compiles, is_refused, raises])
def test_no_call_keeps_its_arguments_alive(f, transform, backend):
    derivative = transform(f, backend=backend)
    for _ in range(2):
        x, rows, model = np.ones(3), np.ones(3), Model()
        references = [weakref.ref(each) for each in (x, rows, model, model.weights)]
        outcome = contextlib.nullcontext()
        if f is raises:
            outcome = pytest.raises(IndexError)
        elif f is is_refused and backend in ("numpy", "native"):
            outcome = pytest.raises(tapec.CompileError, match="`eval`")
        with outcome:
            derivative(x, {"rows": rows}, model)
        del x, rows, model, outcome
        gc.collect()
        assert [each() for each in references] == [None] * 4


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_dropped_derivative_does_not_keep_what_its_function_held(backend):
    def closure(data):
        return lambda x: np.sum(x * data)

    data, model = np.ones(3), Model()
    references = [weakref.ref(each) for each in (data, model, model.weights)]
    tapec.grad(closure(data), backend=backend)(np.ones(3))
    tapec.grad(model.loss, backend=backend)(np.ones(3))
    del data, model
    gc.collect()
    assert [each() for each in references] == [None] * 3
