"""A bug in the compiler costs speed and a warning, and never passes for a refusal."""

import warnings

import numpy as np
import pytest

import tapec
from tapec.backends import python
from tapec.passes import simplify
from tapec_runtime.errors import InternalError


@pytest.fixture(params=[(simplify, "simplify"), (python, "compile_function")], ids=["pass", "code"])
def f(request, monkeypatch, crashes):
    """Give a function that has not been compiled, and a compiler with a bug."""
    monkeypatch.setattr(*request.param, lambda *args: 1 / 0)
    monkeypatch.setattr("tapec.api.shelves._shelves", {})
    monkeypatch.setattr("tapec.api.callees._specialisations", {})
    yield lambda x: np.sum(x**2)
    assert crashes
    crashes.clear()


def test_auto_warns_once_and_takes_the_tape(f):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for x in (3.0, np.array([1.0, 2.0]), np.ones((2, 2))):
            np.testing.assert_allclose(tapec.grad(f)(x), 2 * x)
    (warning,) = heard
    assert warning.filename == __file__
    assert "a bug in tapec: ZeroDivisionError" in str(warning.message)


def test_a_strict_back_end_raises(f):
    with pytest.raises(InternalError, match="a bug in tapec"):
        tapec.grad(f, backend="numpy")(3.0)


def test_a_pass_that_breaks_the_ir_is_caught_at_once(monkeypatch, crashes):
    def drops_a_definition(program):
        del program.function.body.statements[0]

    monkeypatch.setattr(simplify, "simplify", drops_a_definition)
    with pytest.raises(InternalError, match="read out of scope"):
        tapec.grad(lambda x: np.sin(np.cos(x)), backend="numpy")(3.0)
    crashes.clear()
