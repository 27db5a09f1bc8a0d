"""`PerformanceWarning` is given once, at the user's line, and only after much slow work."""

import warnings

import numpy as np
import pandas as pd
import pytest

import tapec
from tapec.api import policy
from tapec.backends.native.loading import meters

X = np.linspace(0.0, 1.0, 300)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(policy, "WORK_BEFORE_WARNING", 3000)
    monkeypatch.setattr(meters, "STATEMENTS_BEFORE_WARNING", 10_000)


def warned_by(derivative, calls, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(calls):
            derivative(X, *args)
    return [each for each in caught if each.category is tapec.PerformanceWarning]


def line_of(warning):
    with open(warning.filename) as file:
        return file.readlines()[warning.lineno - 1].strip()


def dynamic(x):
    total = 0.0
    for value in x:
        total += eval("value**2", {"value": value})
    return total


def test_a_loop_on_the_tape():
    derivative = tapec.grad(dynamic)
    assert not warned_by(derivative, 1)
    (warning,) = warned_by(derivative, 10)
    assert line_of(warning).startswith("total += eval(")
    assert all(part in str(warning.message) for part in ("on the tape", "eval", "Move that out"))


def test_as_an_error_it_is_raised_by_every_slow_call():
    derivative = tapec.grad(dynamic)
    warned_by(derivative, 2)
    with warnings.catch_warnings(action="error", category=tapec.PerformanceWarning):
        for _ in range(2):
            with pytest.raises(tapec.PerformanceWarning):
                [derivative(X) for _ in range(10)]


def test_no_word_if_the_tape_was_asked_for_or_the_loop_is_compiled():
    def around_a_loop(x):
        total = eval("value**2", {"value": x[0]})
        for k in range(30_000):
            total += np.sin(x[k % 300])
        return total

    assert not warned_by(tapec.grad(dynamic, backend="tape"), 10)
    assert not warned_by(tapec.grad(around_a_loop), 30)


def test_an_exception_that_only_the_tape_can_catch():
    def f(x):
        total = 0.0
        for k in range(300):
            try:
                total += x[k : k + 1 + k % 2] @ x[:2]
            except ValueError:
                total += x[k]
        return total

    (warning,) = warned_by(tapec.grad(f), 5)
    assert "cannot catch the ValueError" in str(warning.message)
    assert line_of(warning).startswith("total += x[k :")


def reads_rows(x, table):
    total = 0.0
    for k in range(len(x)):
        total += x[k] * table.at[k % 3, "gain"]
    return total


def test_a_loop_that_python_runs():
    derivative, table = tapec.grad(reads_rows, backend="native"), pd.DataFrame({"gain": X[:3]})
    (warning,) = warned_by(derivative, 20, table)
    assert "runs in Python" in str(warning.message)
    assert line_of(warning).startswith("total += x[k]")
    rows = [
        row for row in derivative.explain().splitlines() if "for k in" in row or "+= x[k]" in row
    ]
    assert all(" Python " in row for row in rows)
    assert "type is known only as the code runs" in " ".join(
        derivative.explain().replace("|", "").split()
    )
