"""Functions of a vector of six, one for each way in which memory can be shared and written."""

import numpy as np


def second_name(x):
    a = x * 2
    b = a
    b += x**2
    return np.sum(a * b)


def overlapping_slices(x):
    a = np.sin(x)
    a[1:] += a[:-1]
    a[:-2] *= a[2:]
    a[::-1] = a
    return np.sum(a * np.arange(6))


def strided_copies_onto_itself(x):
    a = np.outer(x[:3], x[3:])
    for i in range(3):
        a[i, :] = a[:, i]
    b = np.exp(x)
    b[:3] = b[::2]
    return np.sum(a**2 * x[:3]) + np.sum(b * x)


def argument_written(x):
    x[0] = x[1] * x[2]
    x *= x
    x[3] = 7.0
    return np.sum(x)


def view_outlives_writes(x):
    a = x.copy()
    tail = a[3:]
    before = tail.sum()
    a[4] *= a[0]
    return before * np.sum(tail**2)


def element_is_a_copy(x):
    a = x.copy()
    first = a[0]
    a[0] = a[1] ** 2
    return first * a[0]


def swapped_elements(x):
    a = np.exp(x)
    for i in range(3):
        a[i], a[5 - i] = a[5 - i] * a[i], a[i]
    return np.sum(a * np.arange(6))


def swapped_buffers(x):
    now, then = x.copy(), np.zeros(6)
    for _ in range(4):
        then[1:] = np.sin(now[:-1]) * then[1:] + now[1:]
        now, then = then, now
    return np.sum(now * then)


def buffer_chosen_by_a_branch(x):
    a, b = x.copy(), x * x
    for i in range(6):
        target = a if x[i] > 0 else b
        target[i] *= a[i - 1] + b[i - 1]
    return np.sum(a) + np.sum(b**2)


def reshape_that_is_a_view(x):
    a = x * 1.5
    grid = a.reshape(2, 3)
    grid[0] *= grid[1]
    a[5] = a[0] ** 2
    return np.sum(grid**2)


def reshape_that_is_a_copy(x):
    a = (x * 1.5).reshape(2, 3)
    flat = a.T.reshape(6)
    flat[1] *= a[0, 0]
    a[1, 1] = flat[1] ** 2
    return np.sum(flat * np.arange(6)) + np.sum(a**2)


def ravel_of_a_strided_view(x):
    a = np.outer(x, x)
    every_other = a[::2, ::2]
    copied, row = every_other.ravel(), every_other[1].ravel()
    copied[0] *= 3
    a[2, 2] = np.sin(copied[0])
    return np.sum(copied) + np.sum(row) + np.sum(a)


def asarray_of_the_argument(x):
    y = np.asarray(x, dtype=float)
    y[0] *= y[1]
    return np.sum(x**2)


def fancy_stores(x):
    a, where = np.zeros(4), np.array([0, 2, 0, 3, 2, 2])
    a[where] = x
    a[where] += x**2
    np.add.at(a, where, np.sin(x))
    return np.sum(a**2)


def mask_changed_after_use(x):
    mask, index = x > 0, np.array([0, 1])
    s = 0.0
    for i in range(3):
        s += np.sum(x[mask] ** 2) * np.sum(x[index])
        mask[i] = not mask[i]
        index += 1
    return s


def constant_shuffled_by_unknown_code(x):
    weights, rng = np.arange(6.0), np.random.default_rng(0)
    s = 0.0
    for _ in range(3):
        s += np.sum(weights * x**2)
        rng.shuffle(weights)
    return s


def _axpy(out, scale, v):
    out += scale * v
    out[0] = 0.0


def callee_writes_to_a_view(x):
    grid = np.outer(x[:3], x[3:])
    _axpy(grid[1], x[0], grid[0])
    _axpy(grid[:, 2], grid[1, 1], grid[1])
    return np.sum(grid**2)


def out_arguments(x):
    work = np.empty(6)
    np.exp(x, out=work)
    np.multiply(work, work[::-1], work)
    np.sqrt(x, out=work, where=x > 0)
    np.cumsum(work, out=work)
    return np.sum(work**2)


def out_given_by_position(x):
    work, weights = np.ones(6), np.array([1.0, np.nan, 2.0, 3.0, 4.0, 5.0])
    before = np.sum(np.where(np.isnan(weights), 0.0, weights * x))
    np.nan_to_num(weights, copy=False)
    np.clip(x, -1.0, 1.0, work)
    return before + np.sum(work**2 * weights)


def fill_and_friends(x):
    a = np.outer(x[:3], x[3:])
    np.fill_diagonal(a, x[0] ** 2)
    a[0].fill(x[1])
    a[2].sort()
    np.copyto(a[:, 1], a[:, 0] * x[2])
    return np.sum(a * np.arange(9).reshape(3, 3))


def carried_array_updated_in_place(x):
    position, speed = x[:3].copy(), x[3:] * 1.0
    for _ in range(5):
        speed -= 0.1 * np.sin(position)
        position += 0.1 * speed
    return position @ speed


def kept_before_an_update(x):
    y, best = x * 1.0, x * 0.0
    for i in range(4):
        y *= 0.9
        if i == 1:
            best = y
    return np.sum(best * x)


def appended_before_an_update(x):
    y, seen = x * 1.0, []
    for _ in range(len(x) - 3):
        y *= np.cos(x)
        seen.append(y)
    return np.sum(np.array(seen) * x)


def zero_dimensional_array(x):
    total = np.array(0.0)
    same = total
    for v in x:
        total += v * total + v
    return same * 2


def scalar_or_array_by_path(x):
    a = x[0] if x[1] > 0 else x * 2
    b = a
    a += x[2]
    c = x[0] if x[1] < 0 else x * 2
    d = c
    c *= x[3]
    return np.sum(b * x) + np.sum(d * c)


def broadcast_stores(x):
    a = np.ones((2, 3, 2))
    a[0] = x[:2]
    a[1, :, :] *= x[:3, None]
    a[:, 1] = x[5]
    a[0, 0] = x[None, None, 2:4]
    return np.sum(a**2)


def complex_parts(x):
    z = x[:3] * np.exp(1j * x[3:])
    z[0] *= z[1]
    z.real[2] = x[0] ** 2
    return np.sum(np.abs(z) ** 2 + z.imag)


def growing_window(x):
    y = np.zeros(6)
    for t in range(6):
        y[t] = x[t] + np.dot(np.sin(y[:t]), x[:t]) + y[:t] @ y[:t]
    return y[-1]


def row_views_in_loops(x):
    a = np.outer(x[:3], x[3:])
    for row in a:
        row /= 1 + row @ row
    for i in range(1, 3):
        a[i] -= a[i, 0] * a[i - 1]
    return np.sum(a**2)


def update_through_a_name_that_each_pass_binds_again(x):
    state, total = 2.0 * x, 0.0
    for _ in range(len(x)):
        same = state
        same *= x
        total += np.sum(same)
    return total
