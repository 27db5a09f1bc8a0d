"""Nests that are reshaped for vectors, or shared among threads, give what they gave as written."""

import os
from unittest import mock

import numpy as np
import pytest

import tapec
from tapec.backends.native.codegen import parallel
from tapec.backends.native.loops import nodes
from tests.backends.native.comparison import (
    agree,
    in_python,
    in_small_chunks,
    kernels_of,
    loops_of,
    normal,
    same_on_any_threads,
    threads,
)
from tests.backends.native.passes import long_loops


def pair_potential(x):
    gaps = x[:, None, :3] - x[None, :, :3]
    return np.sum(1 / (1 + np.sum(gaps**2, axis=-1)))


def orbits(x):
    total = 0.0
    for i in range(len(x)):
        u = x[i, 0]
        for _ in range(40):
            u = np.sin(u) + 0.1 * x[i, 1]
        total += u * u
    return total


def down_the_columns(x):
    q = np.cos(x)
    for k in range(q.shape[1]):
        for j in range(k):
            q[:, k] -= (q[:, j] @ q[:, k]) / len(q) * q[:, j]
    return np.sum(q * x)


def scattered(x):
    bins = np.zeros(7)
    for i in range(len(x)):
        bins[i % 7] += np.sum(np.sin(x[i] * x[i - 1]) ** 2)
    return np.sum(bins**2)


def nearest(x):
    total = 0.0
    for i in range(len(x)):
        total += np.min(np.sum((x[i] - 1.1 * x) ** 2, axis=1))
    return total


def masked(x):
    return np.sum(x[x > 0.2] ** 2) + np.sum(np.histogram(x, 9, (-3, 3), weights=x**2)[0] ** 2)


def whole_powers(x):
    total = 0.0
    for n in range(-2, 7):
        total += np.sum((2 + np.sin(x)) ** n)
    return total


def filtered(x):
    signal = x.ravel()
    return np.sum(np.correlate(signal, signal[:17], "valid") ** 2)


def ranked(x):
    total = 0.0
    for row in x:
        total += np.sort(row)[1] * np.median(row)
    return total


NESTS = [pair_potential, orbits, down_the_columns, scattered, nearest, masked, whole_powers]


@pytest.mark.parametrize("f", [*NESTS, filtered, ranked])
def test_a_nest_is_machine_code_and_agrees_on_any_threads(f):
    calls = [(normal(*shape),) for shape in [(403, 37), (70, 4), (6, 3)]]
    derivative = agree(f, *calls)
    assert not in_python(derivative)
    same_on_any_threads(derivative, calls[0])


def test_a_short_last_axis_is_written_out():
    derivative = agree(pair_potential, (normal(200, 3),))
    assert max(len(kernel.shape) for kernel in kernels_of(derivative)) == 2


def test_recurrences_of_different_passes_share_lanes():
    steps = [x for x in loops_of(agree(orbits, (normal(500, 2),))) if x.count.data == 40]
    assert any(isinstance(x, nodes.Kernel) and x.shape for x in nodes.walk(steps[0].body))


@pytest.mark.parametrize("f", [nearest, scattered])
def test_passes_that_only_add_share_threads(f):
    assert any(loop.independent for loop in loops_of(agree(f, (normal(900, 200),))))


def test_a_users_total_rounds_as_written_on_two_threads():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            u = x[i]
            for _ in range(100):
                u = 0.5 * u + 1 / (1 + u * u)
            total += u * x[i] * 10.0 ** (i % 9)
        return total

    x = normal(4000)
    with threads(2):
        assert tapec.value_and_grad(f, backend="native")(x)[0] == f(x)


@pytest.mark.parametrize("seed", range(4))
def test_random_nests_in_small_chunks(seed, monkeypatch):
    monkeypatch.setenv("TAPEC_CACHE_DIR", os.devnull)
    with in_small_chunks():
        long_loops.check(seed, [long_loops.nest])


def chunked_kernels(f, x):
    with mock.patch.object(parallel, "write_in_chunks", wraps=parallel.write_in_chunks) as written:
        np.testing.assert_allclose(tapec.jit(f, backend="native")(x), f(x))
    return written.call_count


def test_a_light_kernel_stays_on_the_core_of_the_loop_that_reads_it():
    def filtered(x):
        drive, level = np.log(2 + x * x), 0.0
        for i in range(len(x)):
            level = np.tanh(level + drive[i])
        return level

    def glanced_at(x):
        drive, level = np.log(2 + x * x), 0.0
        for i in range(100):
            level = np.tanh(level + drive[i])
        return level, *np.sort(drive)[:1]

    x = normal(100_000)
    assert chunked_kernels(filtered, x) == 0
    assert chunked_kernels(glanced_at, x) > 0


def test_a_function_of_an_array_expression_is_worth_compiling():
    def shifted(x):
        return np.exp(x - 4.0)

    compiled, x = tapec.jit(shifted, backend="native"), normal(50)
    np.testing.assert_allclose(compiled(x), shifted(x))
    assert len(kernels_of(compiled)) == 1


def test_a_covariance_in_a_loop_is_machine_code():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += np.sum(np.cov(x[i]) ** 2)
        return total

    assert not in_python(agree(f, (normal(5, 3, 8),)))


def test_a_wavefront_whose_rows_add_their_totals_to_an_array():
    def f(x):
        u, totals = np.cos(x), np.zeros(len(x))
        for i in range(1, len(x)):
            for j in range(1, x.shape[1]):
                u[i, j] = np.tanh(u[i - 1, j] * x[i, 0] + u[i, j - 1])
        for i in range(1, len(x)):
            row = 0.0
            for j in range(1, x.shape[1]):
                u[i, j] = np.sin(u[i - 1, j] + u[i, j - 1])
                row += u[i, j]
            totals[i] += row
        return np.sum(totals**2)

    agree(f, (normal(40, 30) / 3,), (normal(5, 4),))


def springs(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += (x[i + 1] - x[i]) ** 4
    return total


def bending(x):
    total = 0.0
    for i in range(2, len(x) - 1):
        total += (x[i + 1] - 2 * x[i] + x[i - 2]) ** 3 if x[i] > 0 else x[i - 2]
    return total + np.sum(np.sin(x))


def springs_in_rows(x):
    total = 0.0
    for k in range(3):
        row = x * (k + 1)
        for i in range(len(x) - 1, 0, -1):
            total += row[i] * row[i - 1] ** 2
    return total


def relaxing(x):
    for _ in range(3):
        force = np.zeros_like(x)
        for i in range(len(x) - 1):
            pull = (x[i + 1] - x[i]) ** 3
            force[i] += pull
            force[i + 1] -= pull
        x = x + 0.01 * force
    return np.sum(x**2)


def two_chains(x):
    y, total = np.cos(x), 0.0
    for i in range(len(x) - 1):
        total += x[i] * y[i + 1] - (x[i + 1] * y[i]) ** 2
    return total**2


def downwards_and_from_the_start(x):
    total = 0.0
    for i in range(len(x) - 2, -1, -1):
        total += np.sum(x[:3]) * x[i] * x[i + 1]
    return total**2


@pytest.mark.parametrize(
    "f", [springs, bending, springs_in_rows, relaxing, two_chains, downwards_and_from_the_start]
)
def test_a_loop_over_neighbours_is_right_at_any_length(f):
    agree(f, *((normal(n),) for n in (40, 33, 2, 3, 4, 5, 1, 100_003)))


@pytest.mark.parametrize("f", [springs, relaxing, two_chains])
def test_the_additions_of_a_loop_over_neighbours_are_gathered(f):
    for kernel in kernels_of(agree(f, (normal(41),))):
        assert len({write.buffer for write in kernel.writes}) == len(kernel.writes)
