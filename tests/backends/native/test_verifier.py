"""The verifier of the loop IR catches each kind of fault, and names the pass that made it."""

import numpy as np
import pytest

import tapec
from tapec.backends.native import passes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import BOOL, FLOAT, ONE, TRUE, ZERO
from tapec.backends.native.loops.nodes import (
    Allocate,
    Block,
    Check,
    If,
    Kernel,
    Let,
    Loop,
    Open,
    Pop,
    Program,
    Push,
    Release,
    Stack,
    Write,
)
from tapec.backends.native.loops.verifier import Verifier
from tapec.ir.verifier import InvalidIRError

SHAPE, HALF, J, STACK = (ex.constant(9),), ex.constant(0.5, FLOAT), ex.axis(0), Stack(0)
X, Y, K = ex.variable(FLOAT, 0), ex.variable(FLOAT, 0), ex.variable(ex.INT, 0)
A, MASK = (Buffer(dtype, SHAPE, (ONE,), 0) for dtype in (FLOAT, BOOL))


def a(index):
    return ex.element(A, [index])


def verify(*statements):
    Verifier(Program([], Block([Allocate(A), Allocate(MASK), *statements]), [])).after("a pass")


@pytest.mark.parametrize(
    ("statements", "complaint"),
    [
        ([Let(X, Y), Let(Y, HALF)], "used where it is not defined"),
        ([If([], TRUE, Block([Let(Y, HALF)]), Block()), Let(X, Y)], "not defined"),
        ([Let(X, HALF), Let(X, HALF)], "defined twice"),
        ([Let(X, ONE)], "changes the dtype"),
        ([Let(X, a(J))], "an axis that is not there"),
        ([Check(a(ZERO) > 0, None)], "read outside a Let"),
        ([Release(A), Let(X, a(ZERO))], "buffer is not there"),
        ([If([], TRUE, Block([Release(A)]), Block())], "not its own"),
        ([If([X], TRUE, Block([], [HALF]), Block())], "differ in number"),
        ([Loop([X], K, ONE, [Y], [HALF], Block([], [K]))], "mixes dtypes"),
        ([Push(STACK, [HALF])], "not open"),
        ([Open(STACK), Push(STACK, [A.whole()]), Pop([X], STACK)], "numbers and memory"),
        ([Kernel(SHAPE, [Write(ex.element(MASK, [J]), TRUE, "add")])], "bool combines by add"),
        ([Kernel(SHAPE, [Write(a(J), a(J - 1))])], "reads what another writes"),
    ],
)
def test_a_fault_is_named(statements, complaint):
    with pytest.raises(InvalidIRError, match=f"After a pass: .*{complaint}"):
        verify(*statements)


def test_a_faulty_pass_fails_a_test(monkeypatch, tmp_path):
    def forgetful(program):
        program.body.statements = [x for x in program.body.statements if type(x) is not Allocate]

    monkeypatch.setenv("TAPEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(passes, "PASSES", (forgetful, *passes.PASSES))
    with pytest.raises(RuntimeWarning, match="After forgetful"):
        tapec.grad(lambda x: np.sum(np.sin(x) * np.exp(x)), backend="native")(np.ones(30))
