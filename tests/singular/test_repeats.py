"""The calls at the points around a singular one are not seen, and always end."""

import io
import logging
import threading

import numpy as np
import pytest

import tapec

BACKENDS = ["numpy", "native", "tape"]
log = logging.getLogger(__name__)


def optional(k):
    return 1.0 + 3 * k if k != 0 else 1.0


@pytest.mark.parametrize("backend", BACKENDS)
def test_output_happens_once(backend, capsys, caplog):
    stream = io.StringIO()

    def f(k):
        print("called")
        log.warning("logged")
        stream.write("written")
        return optional(k)

    assert tapec.grad(f, backend=backend)(0.0) == pytest.approx(3)
    assert (capsys.readouterr().out, stream.getvalue()) == ("called\n", "written")
    assert caplog.messages == ["logged"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_draws_are_the_same_in_each_repeat_and_are_made_once(backend):
    rng, twin = np.random.default_rng(1), np.random.default_rng(1)

    def f(k):
        return optional(k) * rng.normal()

    df = tapec.grad(f, backend=backend)
    for k in (1.0, 0.0, 0.0):
        assert df(k) == pytest.approx(3 * twin.normal())


@pytest.mark.parametrize("backend", BACKENDS)
def test_outside_state_changes_once(backend):
    class Schedule:
        step = 0

    schedule, history = Schedule(), []

    def f(k):
        schedule.step += 1
        history.append(schedule.step)
        return optional(k) * schedule.step

    df = tapec.grad(f, backend=backend)
    assert [df(k) for k in (1.0, 0.0, 0.0)] == pytest.approx([3, 6, 9])
    assert history == [1, 2, 3]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", [3, 5000])
def test_an_argument_is_written_once(backend, size):
    def f(x):
        x *= 2
        x += 1
        return optional(x[0] - 1)

    df = tapec.grad(f, backend=backend)
    for start in (1.0, 0.0):
        x = np.full(size, start)
        np.testing.assert_allclose(df(x), np.eye(1, size)[0] * 6)
        assert (x == 2 * start + 1).all()


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_a_function_that_writes_files_is_not_repeated(backend, tmp_path):
    path = tmp_path / "calls.txt"

    def f(k):
        with open(path, "a") as file:
            file.write("called")
        return optional(k)

    with pytest.warns(RuntimeWarning, match=r"may be wrong.*test_repeats.py"):
        tapec.grad(f, backend=backend)(0.0)
    assert path.read_text() == "called"


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_an_iterator_is_not_used_up_for_a_degenerate_matrix(backend):
    batches = iter(range(1, 9))

    def f(a):
        w, v = np.linalg.eigh(a)
        return next(batches) * ((v * np.log(w)) @ v.T)[1, 0]

    with pytest.raises(tapec.EscapeError, match=r"np\.linalg\.eigh is degenerate"):
        tapec.grad(f, backend=backend)(np.eye(2))
    assert next(batches) == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_that_only_ends_at_this_point_is_cut_short(backend):
    def f(x):
        total = x
        while x != 1.0:
            x += 0.125
            total = total + x
        return total

    assert tapec.grad(f, backend=backend)(0.5) == 5


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_that_only_this_point_passes_is_no_obstacle(backend):
    def f(p):
        assert np.isclose(np.sum(p), 1.0)
        return p @ p

    np.testing.assert_allclose(tapec.grad(f, backend=backend)(np.array([0.25, 0.75])), [0.5, 1.5])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pullback_is_for_the_point_and_the_data_of_its_call(backend):
    data, k = np.array([1.0, 2.0]), np.zeros(2)
    _, pullback = tapec.vjp(lambda k: optional(k[0]) * data, backend=backend)(k)
    data *= 10
    k += 5
    np.testing.assert_allclose(pullback(np.ones(2)), [9, 0])
    assert (data.tolist(), k.tolist()) == ([10, 20], [5, 5])


def test_threads_settle_their_own_calls():
    df, found = tapec.grad(lambda k, c: c * optional(k)), {}
    threads = [
        threading.Thread(target=lambda c=c: found.update({c: df(0.0, c)})) for c in (1.0, 2.0, 3.0)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == pytest.approx({1: 3, 2: 6, 3: 9})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("far", [1e10, np.inf])
def test_a_tie_between_sentinels_is_no_cause_for_a_repeat(far, backend, monkeypatch):
    def warping(x, y):
        cost = np.full((len(x) + 1, len(y) + 1), far)
        cost[0, 0] = 0.0
        for i in range(len(x)):
            for j in range(len(y)):
                least = min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
                cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + least
        return cost[-1, -1]

    monkeypatch.delattr("tapec.api.singular_points._Case")
    x, y = np.array([0.0, 1.0, 2.0]), np.array([0.1, 1.2, 2.3])
    np.testing.assert_allclose(tapec.grad(warping, wrt=0, backend=backend)(x, y), 2 * (x - y))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_limiter_on_a_gentle_slope_is_no_cause_for_a_repeat(backend, monkeypatch):
    def limited(u):
        a, b = u[1:-1] - u[:-2], u[2:] - u[1:-1]
        return np.sum(np.where(np.abs(a) < np.abs(b), a, b))

    monkeypatch.delattr("tapec.api.singular_points._Case")
    found = tapec.grad(limited, backend=backend)(1e-8 * np.array([0.0, 1.0, 3.0, 7.0]))
    np.testing.assert_allclose(found, [-1, 0, 1, 0])
