"""Functions with a line that cannot be compiled, among lines that can."""

import types

import numpy as np


def _dynamic(value):
    return eval("np.cos(value)", {"np": np, "value": value})


def between_two_loops(x):
    y = np.zeros(len(x))
    for t in range(1, len(x)):
        y[t] = 0.9 * y[t - 1] + np.tanh(x[t])
    gain = _dynamic(y[-1])
    for t in range(1, len(x)):
        y[t] = np.sin(gain * y[t] + 0.5 * y[t - 1])
    return y @ y


def inside_an_outer_loop(x):
    total = 0.0
    for k in range(3):
        gain = _dynamic(total)
        for value in x:
            total = 0.5 * total + np.sin(gain * value + k)
    return total


def through_views_and_the_argument(x):
    y = x * _dynamic(x[0])
    even = y[::2]
    for i in range(len(even)):
        even[i] *= x[i]
        x[i] += even[i]
    y[1] *= _dynamic(even[0])
    return y @ x


def state_of_an_object(x):
    model = types.SimpleNamespace(store=0, rate=_dynamic(x[0]), peak=0.0)
    for value in x:
        model.store = model.rate * model.store + value
        if model.store > model.peak:
            model.peak = model.store
    return _dynamic(model.store) * model.peak


def jumps(x):
    total = _dynamic(x[1])
    for value in x:
        if value < -1.0:
            continue
        if value > 1.5:
            break
        total = np.sin(total + value)
    else:
        total = total**2
    for value in x:
        total = total * value
        if value < -1.5:
            return total**2
    return total * value


def until_it_settles(x):
    root, target = 1.0, 3 + _dynamic(x @ x)
    while abs(root * root - target) > 1e-14:
        root -= (root * root - target) / (2 * root)
    return root * x[0]


def lists_and_closures(x):
    scale, rows = _dynamic(x[2]), []

    def scaled(value):
        return scale * value

    total = 0.0
    for i, (a, b) in enumerate(zip(x, x[::-1], strict=True)):
        total += scaled(a) * b * i
    scale = scale * 2
    for value in x:
        rows.append(scaled(value) * total)
    return np.sum(np.array(rows) ** 2)


def an_error_is_caught_outside(x):
    y = x * _dynamic(x[0])
    for i in range(len(x)):
        y[i] = np.sin(y[i])
    try:
        for i in range(len(x) + 1):
            y[i] *= y[i - 1]
    except IndexError:
        y[0] *= i
    return y @ x
