"""Holds a derivative to what CPython does with the plain function, call after call.

A scenario is a function of `x`, or a generator that sets up some state, yields such a function, and
may then change the state and yield again. It may yield further arguments after the function.
Whatever it yields is called twice. After each call the value or the exception's class, what was
printed, the argument and the scenario's own variables must be as they are without tapec, and the
gradient must be that of finite differences.
"""

import contextlib
import inspect
import io
import itertools
import types

import numpy as np
import pytest

import tapec
from tests.agreement import differences

POINT = np.array([0.7, -1.3, 0.4])


def refused(reason):
    """Mark a scenario that the strict back ends refuse, with a message that holds `reason`."""

    def mark(scenario):
        scenario.refusal = reason
        return scenario

    return mark


def check(scenario, backend):
    reason = getattr(scenario, "refusal", None)
    if reason and backend in ("numpy", "native"):
        with pytest.raises(tapec.CompileError, match=reason):
            _compare(scenario, backend)
    else:
        _compare(scenario, backend)


def _compare(scenario, backend):
    gradients = {}

    def differentiated(number, f, x, *rest):
        value, gradients[number] = tapec.value_and_grad(f, backend=backend)(x, *rest)
        return value

    expected = list(_history(scenario, lambda number, f, *args: f(*args)))
    found = list(_history(scenario, differentiated))
    for number, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        differing = [(a, b) for a, b in zip(got, wanted, strict=True) if a != b]
        assert not differing, f"call {number}: {differing}"
    for number, gradient in gradients.items():
        slopes = differences(_replay(scenario, number), POINT)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-8, err_msg=f"call {number}")


def _replay(scenario, wanted):
    """Return one call's value as a function of its `x`, with the calls before it as they were."""

    def value_at(point):
        values = []

        def call(number, f, x, *rest):
            values.append(f(point.copy() if number == wanted else x, *rest))
            return values[-1]

        with contextlib.closing(_history(scenario, call)) as history:
            next(itertools.islice(history, wanted, None))
        return values[-1]

    return value_at


def _history(scenario, call):
    steps = scenario() if inspect.isgeneratorfunction(scenario) else (f for f in [scenario])
    numbers = itertools.count()
    with contextlib.closing(steps):
        for step in steps:
            f, *rest = step if isinstance(step, tuple) else (step,)
            for _ in range(2):
                x, printed = POINT.copy(), io.StringIO()
                try:
                    with contextlib.redirect_stdout(printed):
                        outcome = _described(call(next(numbers), f, x, *rest))
                except tapec.TapecError:
                    raise
                except Exception as error:
                    outcome = type(error).__name__, type(error.__cause__).__name__
                state = {k: v for k, v in steps.gi_frame.f_locals.items() if k.isidentifier()}
                yield outcome, printed.getvalue(), _described(x), _described(state)


def _described(value, depth=0):
    """Return a value as plain data that can be compared between two runs of a scenario."""
    if isinstance(value, np.ndarray | np.generic):
        return _described(value.tolist(), depth)
    if isinstance(value, float):
        return f"{value + 0.0:.10g}"
    if isinstance(value, int | str | None):
        return repr(value)
    if depth > 4:
        return type(value).__name__
    if isinstance(value, list | tuple):
        return type(value).__name__, [_described(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return [(_described(k, depth + 1), _described(v, depth + 1)) for k, v in value.items()]
    if isinstance(value, type | types.ModuleType):
        members = {k: v for k, v in vars(value).items() if isinstance(v, int | float | list)}
        return _described({k: v for k, v in members.items() if k[0] != "_"}, depth + 1)
    return type(value).__name__, _described(object.__getstate__(value), depth + 1)
