import operator

import numpy as np
import pytest

from tapec.ir import nodes, types
from tapec.ir.nodes import UNDEFINED, Const, Pack, Var
from tapec.ir.verifier import InvalidIRError, verify
from tests.backends.python.reference import F64, Builder


def defined_twice(b, x):
    b.call(np.sin, x)
    b.statements[-1].results = [x]


def read_before_definition(b, x):
    b.call(np.sin, b.call(np.cos, x))
    b.statements.reverse()


def read_outside_its_arm(b, x):
    b.branch(x, lambda: [b.call(np.sin, x)], lambda: [x])
    b.call(np.cos, Pack(tuple, tuple(b.statements[-1].then.yields)))


def index_read_after_loop(b, x):
    b.loop(3, lambda i: [])
    b.call(float, b.statements[-1].index)


def stop_out_of_scope(b, x):
    b.loop(3, lambda i: [Var(types.BOOL)], stops=True)


def arm_yields_too_few(b, x):
    b.branch(x, lambda: [x], lambda: [x])
    b.statements[-1].orelse.yields = []


def body_yields_too_many(b, x):
    b.loop(3, lambda i, s: [s, s], [x], ["s"])


def endless_and_reversed(b, x):
    b.loop(None, lambda i: [], reverse=True)


def pushed_twice(b, x):
    stack = b.stack()
    b.push(stack, x)
    b.push(stack, x)


def records_differ(b, x):
    stack = b.stack()
    b.push(stack, x)
    b.pop(stack, x, x)


def not_a_stack(b, x):
    b.push(x, x)


def code_after_raise(b, x):
    b.add(nodes.Raise(Const(KeyError), b.span))
    b.call(np.sin, x)


def raw_value_as_operand(b, x):
    b.call(operator.mul, x, x)
    b.statements[-1].args[1] = 2.0


def invoked_with_too_few(b, x):
    y = Var(F64)
    b.add(nodes.Invoke([Var(F64)], Builder().function([y], y), [], b.span))


def callee_is_faulty(b, x):
    b.add(nodes.Invoke([Var(F64)], Builder().function([], x, name="g"), [], b.span))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (defined_twice, "%x is defined twice"),
        (read_before_definition, "out of scope"),
        (read_outside_its_arm, "out of scope"),
        (index_read_after_loop, "%i is read out of scope"),
        (stop_out_of_scope, "out of scope"),
        (arm_yields_too_few, "0 yields for 1 results"),
        (body_yields_too_many, "2 yields for 1 carried"),
        (endless_and_reversed, "without bounds is reversed"),
        (pushed_twice, "pushed in two places"),
        (records_differ, "2 results for 1 pushed"),
        (not_a_stack, "not typed as a stack"),
        (code_after_raise, "follow a raise"),
        (raw_value_as_operand, "not an operand: 2.0"),
        (invoked_with_too_few, "0 arguments for 1 parameters"),
        (callee_is_faulty, "In g: %x is read out of scope"),
    ],
)
def test_fault_is_named(build, message):
    b, x = Builder(), Var(F64, "x")
    build(b, x)
    with pytest.raises(InvalidIRError, match=message):
        verify(b.function([x], UNDEFINED))
