"""Programs whose backward sweeps undo writes, run beside the forward sweep, or repeat it."""

import numpy as np


def _matrix(x):
    return np.cos(np.outer(x, np.arange(1.0, len(x) + 1))) + 2 * np.eye(len(x))


def gram_schmidt(x):
    q = _matrix(x)
    for k in range(len(q)):
        q[k] -= (q[:k] @ q[k]) @ q[:k]
        q[k] /= np.linalg.norm(q[k])
    return np.sum(q[:, 0] * x) + q[-1, -1]


def elimination_by_columns(x):
    a = _matrix(x)
    for k in range(1, len(a)):
        a[k:, k] -= 0.1 * np.tanh(a[k:, :k] @ a[:k, k])
    return np.sum(a * a)


def memory_of_the_argument(x):
    for k in range(1, len(x)):
        x[k] = np.sin(x[:k] @ x[:k][::-1]) + 0.5 * x[k]
    return np.sum(x**3)


def undone_under_a_branch(x):
    u = np.cos(x)
    for k in range(len(x)):
        if np.sum(np.sin(u * u)) > 2.9 - k:
            u[k] = 0.1 * (u @ u)
        if k == len(x) - 2:
            break
    return np.sum(u * x)


def written_again_after_the_loop(x):
    u = np.cos(x)
    for k in range(len(x)):
        u[[k, 0, k]] += 0.01 * (u @ u)
    u *= x
    return np.sum(u**2)


def neighbours(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            gap = x[i] - x[j]
            if abs(gap) < 0.75:
                total += np.exp(-gap * gap) * x[j]
    return 3 * total


def total_in_a_function(x):
    return np.log1p(neighbours(x) ** 2)


def total_that_is_read(x):
    total = 0.0
    for i in range(len(x)):
        total += np.sin(x[i] * total) + x[i] ** 2
    return total


def source_written_afterwards(x):
    u, out = np.cos(x), np.empty(len(x))
    for i in range(len(x)):
        out[i] = np.sum(np.sin(u * u[i]) ** 2)
    u[:] = out
    return np.sum(u * x)


def recurrence_in_each_pass(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        u = x[i]
        for _ in range(50):
            u = np.sin(u) + 0.1 * x[i - 1]
        out[i] = u
    return np.sum(out * out)


def list_of_lists(x):
    rows, total = [[x[i] * x[j] for j in range(len(x))] for i in range(len(x))], 0.0
    for i in range(len(x)):
        total += np.sin(rows[i][i - 1])
    return total


def views_in_a_loop(x):
    a, total = np.outer(x, x[:4]), 0.0
    for i in range(len(x)):
        total += a.ravel()[3 * i] * a.T.ravel()[i] * a.reshape(2, -1)[1, i] + a.item(2 * i)
        total += np.broadcast_to(x, (3, len(x)))[1, i] * np.diagonal(a)[i % 4]
        total += np.lib.stride_tricks.sliding_window_view(x, 2)[i // 2, 1] ** 2
        total = np.sin(total) + np.interp(0.4 * i + 0.1 * x[0], np.arange(len(x)), x)
    return total
