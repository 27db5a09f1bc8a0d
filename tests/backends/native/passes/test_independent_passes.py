"""Loops whose passes share vector lanes or threads give what they give one after another."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tapec
from tapec.backends.native.loops import nodes
from tests.backends.native.comparison import loops_of, normal, optimised


def native(f):
    return tapec.jit(f, backend="native")


def has_lanes(compiled):
    """Tell whether a loop of no set length runs a kernel in each pass."""
    searches = [loop for loop in loops_of(compiled) if loop.count is None]
    inner = (each for loop in searches for each in nodes.walk(loop.body))
    return any(isinstance(each, nodes.Kernel) and each.shape for each in inner)


def has_threads(compiled):
    return any(isinstance(x, nodes.Loop) and x.independent for x in optimised(compiled))


def roots(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        guess = x[i]
        while abs(guess * guess - x[i]) > 1e-9:
            guess = (guess + x[i] / guess) / 2
        out[i] = guess
    return out


def escapes(x):
    out = np.zeros(len(x), int)
    for i in range(len(x)):
        if x[i] > 0.3:
            z = 0.0
            for _ in range(int(20 * x[i])):
                z = z * z + x[i] / 3
                while z > 5:
                    z /= 7
                if z > 2:
                    break
            out[i] = int(100 * z)
    return out


def inverses(x, out):
    for i in range(len(x)):
        z, count = float(x[i]), 0
        while count < x[i]:
            z, count = 1 / (z - 3.0), count + 1
        out[i] = z


@pytest.mark.parametrize("f", [roots, escapes])
def test_searches_share_lanes_at_any_length(f):
    compiled = native(f)
    for length in (100, 37, 1, 0, 2):
        x = np.abs(normal(length)) + 0.01
        assert_array_equal(compiled(x), f(x))
    assert has_lanes(compiled)


def test_an_error_in_a_lane_leaves_the_earlier_writes_and_no_later_one():
    x, ours, plain = np.linspace(0.1, 2.6, 50), np.zeros(50), np.zeros(50)
    x[[21, 23]] = 3
    with pytest.raises(ZeroDivisionError):
        inverses(x, plain)
    with pytest.raises(ZeroDivisionError):
        native(inverses)(x, ours)
    assert_array_equal(ours, plain)


def test_a_check_ahead_of_a_search_keeps_it_from_running():
    def f(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            z = x[i]
            if z == np.inf:
                raise ValueError("infinite")
            while z > 1:
                z /= 2
            out[i] = z
        return out

    x = np.full(40, 3.0)
    x[30] = np.inf
    with pytest.raises(ValueError, match="infinite"):
        native(f)(x)


def rows(a, picks):
    out, total = np.empty(len(a)), 0
    for i in range(len(a)):
        out[i] = np.sum(np.sin(a[i] * picks[i]) ** 2) + a[i, picks[i]]
        total += int(picks[i])
    return out, total


A, PICKS = normal(4000, 200), np.arange(4000) % 7


def test_passes_share_threads():
    compiled = native(rows)
    for count in (4000, 33, 0):
        (out, total), (wanted, wanted_total) = (f(A[:count], PICKS) for f in (compiled, rows))
        assert_allclose(out, wanted)
        assert total == wanted_total


def test_the_first_failure_is_the_one_that_is_raised():
    picks, mapped = PICKS.copy(), tapec.vmap(lambda row, k: np.sum(np.sin(row)) + row[k])
    picks[[2500, 3900]] = 500, 900
    with pytest.raises(IndexError, match="index 500 "):
        mapped(A, picks)
    assert_allclose(mapped(A, PICKS), np.sin(A).sum(1) + A[np.arange(4000), PICKS])
    assert has_threads(mapped)


def test_passes_that_meet_keep_their_order():
    def smeared(a):
        out = np.zeros((len(a) + 1, a.shape[1]))
        for i in range(len(a)):
            out[i + 1] = np.sin(out[i] + a[i])
        return out

    compiled = native(smeared)
    assert_allclose(compiled(A), smeared(A), atol=1e-9)
    assert not has_threads(compiled)


def test_ctrl_c_stops_the_threads(ctrl_c):
    def forever(row):
        total = 0.0
        while total > -1:
            total = np.sum(np.abs(np.sin(row + total))) * row[0] - (row[0] == 0)
        return total

    mapped, batch = tapec.vmap(forever), np.zeros((4000, 200))
    assert_array_equal(mapped(batch), -1)
    batch[3000:] = 1
    ctrl_c.start()
    with pytest.raises(KeyboardInterrupt):
        mapped(batch)


GRADIENT = """
import numpy as np, tapec
a = np.random.default_rng(0).normal(size=(4000, 200))
each = tapec.vmap(lambda w, row: np.sum(np.sin(w * row)), (None, 0))
print(repr(tapec.grad(lambda w: np.sum(each(w, a) ** 2))(0.7)))
"""


def test_results_do_not_depend_on_the_number_of_threads(tmp_path):
    (script := tmp_path / "script.py").write_text(GRADIENT)
    settings = ({**os.environ, "OMP_NUM_THREADS": count} for count in "13")
    assert len({subprocess.check_output([sys.executable, script], env=x) for x in settings}) == 1
