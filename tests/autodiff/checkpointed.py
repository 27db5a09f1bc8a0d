"""Functions of a vector of six that use `checkpoint`, which must not change their gradients."""

import numpy as np

from tapec import checkpoint


def scalar_recurrence(x):
    s = x[0]
    for i in checkpoint(range(23)):
        s = np.sin(s * x[i % 6]) + x[1]
    return s


def stencil_in_place(x):
    u = np.outer(x, x)
    inner = u[1:-1]
    for _ in checkpoint(range(11)):
        inner += 0.1 * np.tanh(u[2:] + u[:-2] - 2 * inner) * x
    return np.sum(u**2)


def argument_in_place(x):
    for _ in checkpoint(range(7)):
        x[1:] += 0.2 * np.sin(x[:-1])
    return x @ x


def copy_then_write(x):
    u = x * 1.0
    for _ in checkpoint(range(10)):
        new = u.copy()
        new[1:-1] = np.sin(u[2:]) * u[:-2] + x[0]
        u = new
    return np.sum(u * x)


def swapped_buffers_with_a_record(x):
    now, then, trace, peaks = x.copy(), np.zeros(6), np.zeros(9), []
    for t in checkpoint(range(9)):
        then[1:] = np.sin(now[:-1]) + 0.5 * then[1:]
        now, then = then, now
        trace[t] = now[2] * then[3]
        peaks.append(now.max())
    return np.sum(trace**2) + sum(peaks)


def early_exits(x):
    s = 0.3
    for k, v in enumerate(checkpoint(np.tile(x, 4))):
        if v < -1:
            continue
        s = np.cos(s * v)
        if k == 14:
            break
    else:
        s = 0.0
    for _ in checkpoint(range(9)):
        s = s * 1.5 + x[2] ** 2
        if s > 4:
            return s
    return 0.0


def constants_that_change(x):
    weights, data, y = np.ones(6), np.arange(6.0), x
    for _ in checkpoint(range(8)):
        y = np.sin(y * weights + data)
        weights *= 0.9
    data[:] = 0.0
    return np.sum(y)


def draws_are_replayed(x):
    rng, y = np.random.default_rng(5), x
    np.random.seed(2)
    for _ in checkpoint(range(10)):
        y = np.sin(y * rng.uniform(size=6)) * np.random.uniform(1, 2)
    return np.sum(y) * rng.uniform() * np.random.uniform()


def no_passes(x):
    y = x
    for _ in checkpoint(range(len(x) - 6)):
        y = np.sin(y)
    return np.sum(y**2)


@checkpoint
def _layer(h, w, scale=2.0):
    """A layer."""
    h[0] *= scale
    return np.tanh(h * w), np.sum(h)


def functions(x):
    h, total = x * 1.0, 0.0
    for _ in range(3):
        h, s = _layer(h, x)
        total += s
    return total + checkpoint(lambda: np.sum(np.exp(h) * x))()


def nested(x):
    h = x * 1.0
    for _ in checkpoint(range(5)):
        for _ in checkpoint(range(6)):
            h = _layer(h, x, 1.1)[0] + 0.1
    return np.sum(h)


def a_dict_that_changes_afterwards(x):
    rates = {}
    for i in range(int(x[3]) + 4):
        rates[i] = x[0] + i
    y = x
    for i in checkpoint(range(4)):
        y = np.sin(y) * rates[i]
    for i in range(4):
        rates[i] = 0.5
    return np.sum(y**2)


_RATE = 1.0


def _set_rate(rate):
    globals().update(_RATE=rate)


def a_global_that_unknown_code_has_set(x):
    _set_rate(1.5)
    y = x
    for _ in checkpoint(range(4)):
        y = np.sin(y) * _RATE
    return np.sum(y**2)
