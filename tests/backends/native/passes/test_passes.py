"""Each pass does its job on the code that it is for, and the results stay the same."""

import numpy as np
import pytest

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tests.backends.native.comparison import agree, kernels_of, loops_of, normal, optimised
from tests.backends.native.passes import long_loops


def count(kind, derivative):
    return sum(isinstance(statement, kind) for statement in optimised(derivative))


def is_only_a_sum(loop):
    (load,), (total,) = loop.body.statements, loop.body.yields
    return load.value.op == "element" and total is loop.carried[0] + load.variable


def test_both_sweeps_of_an_elementwise_function_are_one_loop():
    derivative = agree(lambda x, y: np.sum(np.exp(x * y) / (1 + x**2)), (normal(100), normal(100)))
    (kernel,) = kernels_of(derivative)
    assert sum(bool(write.buffer.shape) for write in kernel.writes) == 1


def test_a_value_is_read_before_a_store_clobbers_it():
    def f(x):
        u = x.copy()
        before = u * 2.0
        u[1:] = u[:-1] * u[1:]
        u[::-1] += u
        return np.sum(before * u)

    agree(f, (normal(50),), (normal(37),), (normal(1),))


def test_tiny_arrays_in_a_loop_are_never_allocated():
    def f(a, data):
        state = np.ones(3)
        for row in data:
            state = np.tanh(a @ state + row)
        return state @ state

    derivative = agree(f, (normal(3, 3), normal(5, 3)))
    inside = [each for loop in loops_of(derivative) for each in nodes.walk(loop.body)]
    assert inside and not any(isinstance(each, nodes.Allocate | nodes.Push) for each in inside)


def test_a_tiny_array_that_is_written_keeps_its_identity():
    def f(x):
        a, b = x.copy(), 2 * x
        kept = a
        for _ in range(3):
            a[0] += b[1] * a[1]
            a, b = b, a
        return kept @ kept

    agree(f, (normal(2),))


def test_independent_passes_become_kernels():
    def f(x):
        total = 0.0
        for i in range(1, len(x)):
            total += np.exp(x[i] * max(x[i - 1], 0.0))
        return total

    (summing,) = loops_of(agree(f, (normal(100),), (normal(9),)))
    assert is_only_a_sum(summing)


def test_only_the_recurrence_stays_in_a_loop():
    def f(p, y):
        variance, total = np.ones(len(y)), 0.0
        for t in range(1, len(y)):
            variance[t] = 0.1 + p * variance[t - 1] + np.sin(y[t]) ** 2
            total += np.log(variance[t])
        return total

    forward, summing, _ = loops_of(agree(f, (0.7, normal(100)), (0.7, normal(2))))
    assert len(forward.carried) == 1 and is_only_a_sum(summing)
    assert "log" not in {expr.op for each in forward.body.statements for expr in exprs_of(each)}


def test_a_very_long_loop_goes_a_stretch_at_a_time():
    def f(p, y):
        level, total, count = np.zeros(len(y)), 0.0, 0
        for t in range(1, len(y)):
            level[t] = p * level[t - 1] + np.sin(y[t])
            total += np.cos(level[t])
            count += 2
        return total / count

    derivative = agree(f, (0.7, normal(300_000)), (0.7, normal(2**17 + 1)))
    assert [loop.count.known for loop in loops_of(derivative)] == [3, None, None, 3, None]


def exprs_of(statement):
    return ex.walk(source for source in nodes.operands_of(statement) if isinstance(source, ex.Expr))


@pytest.mark.parametrize("shape", [(30, 14), (14, 30)])
def test_a_dynamic_program_runs_along_its_diagonals(shape):
    def f(scores):
        n, m = scores.shape
        best = np.zeros((n + 1, m + 1))
        for i in range(1, n + 1):
            for j in range(1, m + 1):
                gap = np.logaddexp(best[i - 1, j], best[i, j - 1]) - 1.0
                best[i, j] = np.logaddexp(gap, best[i - 1, j - 1] + scores[i - 1, j - 1])
        return best[n, m]

    derivative = agree(f, (normal(*shape),), (normal(3, 20),))
    assert [loop.count.known for loop in loops_of(derivative)] == [sum(shape) - 1] * 2


def test_a_dynamic_program_that_looks_out_for_ties_runs_along_its_diagonals():
    def f(x, y):
        cost = np.full((len(x) + 1, len(y) + 1), 1e10)
        cost[0, 0] = 0.0
        for i in range(len(x)):
            for j in range(len(y)):
                least = min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
                cost[i + 1, j + 1] = np.log1p((x[i] - y[j]) ** 2) + least
        return cost[-1, -1]

    derivative = agree(f, (normal(30), normal(14)))
    assert [loop.count.known for loop in loops_of(derivative)] == [43, 43]


@pytest.mark.parametrize("place", ["variable", "element"])
def test_a_flag_that_passes_only_raise_is_a_reduction(place):
    def in_variable(x):
        y, is_large = np.zeros(len(x)), False
        for i in range(len(x)):
            y[i] = np.sin(x[i])
            is_large |= bool(x[i] > 5.0)
        return np.sum(y) * (2.0 if is_large else 1.0)

    def in_element(x):
        y, is_large = np.zeros(len(x)), np.zeros(1, bool)
        for i in range(len(x)):
            y[i] = np.sin(x[i])
            is_large[0] |= x[i] > 5.0
        return np.sum(y) * (2.0 if is_large[0] else 1.0)

    spikes = [(normal(50) + 9.0 * (np.arange(50) == at),) for at in (0, 31, 49)]
    derivative = agree(in_variable if place == "variable" else in_element, (normal(50),), *spikes)
    assert not loops_of(derivative)


def test_a_stencils_adjoint_gathers():
    def f(u):
        return np.sum((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) ** 2)

    derivative = agree(f, (normal(9, 40),), (normal(30, 5),), (normal(2, 3),))
    large = [kernel for kernel in kernels_of(derivative) if len(kernel.shape) == 2]
    assert not any(write.combine and write.target.axes for k in large for write in k.writes)


def test_a_result_takes_the_memory_of_a_dead_operand():
    derivative = agree(lambda x: np.log(np.sum(np.exp(x))), (normal(5000),))
    assert count(nodes.Alias, derivative) == 1


def test_indices_that_are_provably_in_range_are_not_checked():
    def f(x):
        total = 0.0
        for i in range(1, len(x) - 1):
            for j in range(i):
                total = total * x[j] + x[i + 1] * x[i - j]
        return total

    assert count(nodes.Check, agree(f, (0.3 * normal(12),))) == 0


@pytest.mark.parametrize("columns", range(25, 33))
def test_a_select_in_the_last_partial_vector(columns):
    def f(x, p):
        u = np.cos(x)
        for i in range(1, len(x)):
            u[i] = np.maximum(p - x[i], np.where(p > 0.1, u[i - 1], x[i]))
        return np.sum(u * x)

    agree(f, (normal(5, columns), 0.3))


@pytest.mark.parametrize("seed", range(4))
def test_random_long_loops(seed):
    long_loops.check(seed)


@pytest.mark.parametrize("step", [1, -1])
def test_a_result_takes_its_operands_memory_only_if_it_reads_in_step(step):
    def f(x, a):
        sums = a @ x
        mixed = np.tanh(sums[::step] + sums)
        return np.sum((mixed @ a) ** 2)

    agree(f, (normal(40) / 9, normal(3000, 40)))
