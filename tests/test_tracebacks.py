"""A derivative under Python's own tools: tracebacks, `inspect`, `help` and pdb."""

import inspect
import io
import pdb
import pydoc
import traceback

import numpy as np
import pytest

import tapec


def pick(x, position):
    return 2.0 * x[position]


def total(x, count=2, *, scale=1.0):
    """Add up some of the elements."""
    s = 0.0
    for i in range(count):
        s += scale * np.sin(pick(x, i))
    return s


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_exception_shows_the_users_line(backend):
    with pytest.raises(IndexError) as caught:
        tapec.grad(total, backend=backend)(np.ones(2), 3)
    innermost = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][
        -1
    ]
    assert (innermost.name, innermost.line) == ("pick", "return 2.0 * x[position]")
    assert (innermost.colno, innermost.end_colno) == (17, 28)


def test_signature_and_help():
    derivative = tapec.grad(total)
    assert str(inspect.signature(derivative)) == "(x, count=2, *, scale=1.0)"
    text = pydoc.plain(pydoc.render_doc(derivative))
    assert "total(x, count=2, *, scale=1.0)" in text
    assert "Add up some of the elements." in text


def debugger(*commands):
    output = io.StringIO()
    session = pdb.Pdb(
        stdin=io.StringIO("\n".join(commands)), stdout=output, nosigint=True, readrc=False
    )
    return session, output


def test_post_mortem_sees_the_users_variables():
    with pytest.raises(IndexError) as caught:
        tapec.value_and_grad(total, backend="numpy")(np.zeros(2), 3)
    session, output = debugger("p ('state', i, float(s))", "up", "list", "quit")
    session.reset()
    session.interaction(None, caught.tb)
    assert "return 2.0 * x[position]" in output.getvalue()
    assert "('state', 2, 0.0)" in output.getvalue()
    assert "def value_and_grad_total(" in output.getvalue()


def test_stepping_through_the_adjoint():
    derivative = tapec.grad(total, backend="numpy")
    derivative(np.ones(2))
    session, output = debugger(*["step"] * 60, "continue")
    np.testing.assert_allclose(session.runcall(derivative, np.zeros(2)), [2.0, 2.0])
    assert "grad_total()\n-> dx = np.zeros_like(x)" in output.getvalue()
