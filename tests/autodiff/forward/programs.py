"""Functions of six floats, each with something that forward mode or batching must get right."""

import math

import numpy as np

import tapec

MATRIX = np.array([[2.0, 0.3, -0.1], [0.2, 1.5, 0.4], [-0.3, 0.1, 1.8]])
PICKS = np.array([4, 0, 4, 2])


def recurrence(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = np.sin(x[i]) + y[i - 1] * x[i]
    return y


def sum_with_a_constant_then_a_write(x):
    u = x * x
    before = u + 1.0
    u[:3] = x[3:] ** 3
    return before * u


def scalar_spread_over_data_then_a_write(x):
    spread, filled = x[0] - MATRIX[0], np.full(3, x[1])
    spread[:2] += x[2] * x[3]
    filled[1] = x[4]
    return np.sin(spread) * filled


def scalar_that_a_loop_selects_and_a_branch_updates(x):
    level = x[0]
    for _ in range(len(x)):
        level = np.maximum(level, 0.5)
    if level:
        level += np.sum(np.cos(np.arange(3) + level))
    return np.sin(level)


def modulus_of_a_complex_scalar_from_a_branch(x):
    z = 1j * x[1] + x[0] if x[2] > 0 else 2j * x[3]
    return np.abs(z)


def equal_products_of_which_one_is_written(x):
    a, b = np.sin(x), np.sin(x)
    a[2] = a[1] * x[0]
    return a * b


def element_read_before_it_is_overwritten(x):
    u = x**2
    for i in range(5):
        held = u[i]
        u[i] = u[i + 1] * x[i]
        u[i + 1] = held
    return u


def write_to_the_argument(x):
    x[1:] *= x[:-1].copy()
    return np.cos(x)


def write_through_a_reshape(x):
    u = np.exp(x)
    grid = u.reshape(2, 3)
    grid[0] *= grid[1]
    return u


def reshape_that_copies(x):
    u = np.asfortranarray(np.sin(x).reshape(2, 3))
    flat = u.reshape(6)
    flat[0] = x[1] ** 2
    return u * flat.reshape(2, 3)


def swapped_buffers(x):
    old, new = x.copy(), np.zeros(6)
    for _ in range(3):
        new[1:-1] = 0.3 * old[2:] * old[:-2] + np.tanh(old[1:-1])
        old, new = new, old
    return old[1:3]


def repeated_indices(x):
    u = np.ones(6)
    u[PICKS] = x[:4] ** 2
    np.add.at(u, PICKS, x[2:] * x[0])
    return u[PICKS] * u[u > 0.2].sum()


def early_exit(x):
    s = 0.1
    while s < 3.0:
        s = s + math.exp(0.1 * s * x[0]) + (x[1] ** 2 if s > 1.0 else max(x[2], s) ** 2)
    return s


def growing_list(x):
    items = [1.0]
    for i in range(len(x)):
        items.append(items[-1] * np.cos(x[i]) + x[i - 1])
    return np.array(items)


def list_of_arrays(x):
    states = [x[:3]]
    for i in range(len(x) - 3):
        states.append(np.tanh(MATRIX @ states[i]) * x[3 + i])
    return np.stack(states)


def _nested_sines(x, n):
    return x if n == 0 else np.sin(_nested_sines(x, n - 1)) * x


def recursion(x):
    return _nested_sines(x[0] * x[1], len(x) // 2)


def broadcasts(x):
    return (x[0] + MATRIX) * np.outer(x[:3], x[3:]).T + x[:3, None] * x[None, 3:] + x[1]


def reductions(x):
    a = x.reshape(2, 3) ** 2
    return np.concatenate(
        [a.sum(-1), a.mean(0), np.max(a, axis=1), [np.prod(x)], np.cumsum(a, -1)[1]]
    )


def linear_algebra(x):
    a = MATRIX + 0.1 * np.outer(x[:3], x[3:])
    factor = np.linalg.cholesky(a @ a.T)
    return np.linalg.solve(a, factor) @ x[:3] * np.linalg.det(a) + np.diagonal(np.linalg.inv(a))


def through_complex_numbers(x):
    z = np.fft.fft(np.exp(1j * x) * x)
    return np.abs(z) * np.angle(z[1]) + (z * np.conj(z[2])).imag


def discarded_singularities(x):
    with np.errstate(all="ignore"):
        return np.where(x > 0, np.sqrt(x) * np.log(x), x**2)


def singular_at_a_constant(x):
    u = np.zeros(4)
    u[1:3] = x[:2] ** 2 + 1.0
    return np.sqrt(u) * x[2:]


def absorbed_overflow(x):
    with np.errstate(over="ignore"):
        return x**2 + x / (np.exp(2000 * x) + 1)


def checkpointed(x):
    u = x.copy()
    for _ in tapec.checkpoint(range(7)):
        u[1:] += 0.1 * np.sin(u[:-1])
    return u
