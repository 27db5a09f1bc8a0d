"""Ctrl-C, exceptions and exhausted memory or stack, all of which a derivative survives."""

import itertools
import math
import sys

import numpy as np
import pytest

import tapec
from tapec_runtime.singular import events
from tests.test_concurrency import BACKENDS, in_a_new_process


def counts_up(x, counts, limit):
    while counts[0] < limit:
        counts[0] += 1
        x = np.sin(x)
    return np.sum(x)


def spins(x, counts, limit):
    k = 0.5
    while k < limit:
        k = 3.9 * k * (1 - k)
    return np.sum(x) * k


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [counts_up, spins])
def test_ctrl_c_ends_an_endless_loop(f, backend, ctrl_c):
    derivative, x = tapec.grad(f, backend=backend), np.array([0.5, 1.0])
    before = derivative(x, np.zeros(1), 0.9)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        derivative(x, np.zeros(1), math.inf)
    ctrl_c.join()
    np.testing.assert_array_equal(derivative(x, np.zeros(1), 0.9), before)
    np.testing.assert_allclose(before, np.cos(x) if f is counts_up else [0.975, 0.975])


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_at_any_stage_of_a_first_call_leaves_the_derivative_usable(backend):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] ** 3
        return total

    derivative, x = tapec.grad(f, backend=backend), np.arange(3.0)
    limit = sys.getrecursionlimit()
    for stage in itertools.count():
        calls = itertools.count(-int(1.7**stage))

        def interrupt(frame, event, argument, calls=calls):
            if "tapec" in frame.f_globals.get("__name__", "") and next(calls) == 0:
                raise KeyboardInterrupt

        try:
            sys.settrace(interrupt)
            found = derivative(x)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
    np.testing.assert_array_equal([found, derivative(x)], [3 * x**2] * 2)
    assert stage > 5
    assert sys.getrecursionlimit() == limit


def squared_norm(x):
    return np.sqrt(np.sum(x * x)) ** 2 + x[0]


def by_pullback(x):
    return tapec.vjp(squared_norm, backend="tape")(x)[1](1.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From `__del__`.
@pytest.mark.parametrize(
    "derivative",
    [
        tapec.grad(squared_norm, backend="tape"),
        tapec.grad(squared_norm, backend="numpy"),
        by_pullback,
    ],
    ids=["tape", "numpy", "pullback"],
)
def test_ctrl_c_in_any_clean_up_leaves_the_thread_at_rest(derivative):
    """At zero the call is repeated at the points around, so it has much to put back."""
    x, entered, held = np.zeros(2), [], []
    compiled = tapec.grad(lambda x: np.sum(x * eval("x")), backend="numpy")

    def call(stop_at=None):
        def interrupt(frame, event, argument):
            entered.append(frame.f_code)
            if len(entered) == stop_at:
                raise KeyboardInterrupt

        entered.clear()
        with np.errstate():
            try:
                sys.settrace(interrupt)
                derivative(x)
            except KeyboardInterrupt as error:
                held[:] = [error]  # As a notebook does, which keeps its generators unfinished.
            finally:
                sys.settrace(None)

    for _ in range(3):
        call()
    last_entries = {code: count for count, code in enumerate(entered, 1)}
    exits = [n for n, code in enumerate(entered, 1) if code.co_name == "__exit__"]
    assert len(exits) > 1
    for stop_at in {*last_entries.values(), *exits}:
        call(stop_at)
        with pytest.raises(tapec.CompileError, match="`eval`"):  # An open tape would run it.
            compiled(x)
        assert tapec.grad(lambda x: x**2, backend="tape")(3.0) == 6.0
        assert not (events.probes or events.current.events)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_exception_leaves_the_arguments_as_the_function_would(backend):
    def f(x, y):
        for i in range(len(x)):
            y[i] = 2 * x[i]
            if x[i] > 10:
                raise ValueError(f"too large at {i}")
            y[i] += 1
        return x @ y

    derivative, y = tapec.grad(f, backend=backend), np.zeros(20)
    with pytest.raises(ValueError, match="too large at 11"):
        derivative(np.arange(20.0), y)
    assert y.tolist() == [*range(1, 23, 2), 22, *[0] * 8]
    np.testing.assert_array_equal(derivative(np.ones(20), y), np.full(20, 5.0))


@pytest.mark.parametrize("backend", BACKENDS)
def test_runaway_recursion_is_a_recursion_error(backend):
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    derivative = tapec.grad(lambda x, n: power(x, n), backend=backend)
    with pytest.raises(RecursionError):
        derivative(1.0, -1)
    assert derivative(1.0, 200) == 200


def exhaust_memory(backends):
    import resource

    def f(x, n):
        for _ in range(n):
            x = np.sin(x)
        return np.sum(x)

    x, hard = np.ones(100_000), resource.getrlimit(resource.RLIMIT_AS)[1]
    for backend in backends:
        derivative = tapec.grad(f, backend=backend)
        derivative(x, 2), derivative(x, 3)
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20, hard))
        with pytest.raises(MemoryError) as caught:
            derivative(x, 10_000)
        assert "tapec.checkpoint" in str(caught.value)
        np.ones(50 * 2**20, np.uint8)  # The memory is back, though the exception is still held.
        np.testing.assert_allclose(derivative(x, 2), np.cos(np.sin(x)) * np.cos(x))
        resource.setrlimit(resource.RLIMIT_AS, (hard, hard))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_running_out_of_memory_points_to_checkpoint_and_gives_the_memory_back():
    in_a_new_process(exhaust_memory, ["numpy", "native", "tape"])
