"""A type that was found on stand-ins also holds for other values."""

import itertools
import operator

import numpy as np
import pytest

from tapec.analysis import inference
from tapec.ir import types
from tapec.ir.nodes import Const, Var
from tapec_runtime import registry

# Each is one operand: a constant, or the values that a variable takes in turn.
OPERANDS = [0, 1, 5, 2.5, [0.25, 7.5], [np.float64(-3), np.float64(7.5)], [1, 3], [False, True]]
ELEMENTWISE = {
    registry.name_of(function): rule
    for function, rule in registry.entries()
    if isinstance(rule, registry.Elementwise)
    and function is rule.function
    and len(rule.partials) <= 2
    and not registry.name_of(function).startswith("scipy")
}


@pytest.mark.filterwarnings("ignore")
def test_no_elementwise_result_that_can_be_a_float_is_taken_for_an_int():
    checked, mistaken = 0, []
    for name, rule in ELEMENTWISE.items():
        for given in itertools.product(OPERANDS, repeat=len(rule.partials)):
            args = [Var(types.type_of(x[0])) if isinstance(x, list) else Const(x) for x in given]
            if not types.has_dtype(inference.result_type(rule.function, args, {}), "biu"):
                continue
            for values in itertools.product(*(x if isinstance(x, list) else [x] for x in given)):
                try:
                    result = rule.function(*values)
                except (ArithmeticError, TypeError, ValueError):
                    continue
                checked += 1
                mistaken += [(name, values)] * (np.asarray(result).dtype.kind not in "biu")
    assert checked and not mistaken


@pytest.mark.parametrize("function", [min, max, operator.add])
def test_ints_alone_give_an_int(function):
    assert inference.result_type(function, [Const(0), Var(types.INT)], {}) == types.INT


def test_a_flag_that_is_not_known_may_be_false():
    matrix = Var(types.type_of(np.ones((2, 2))))
    assert (
        inference.result_type(np.linalg.svd, [matrix], {"compute_uv": Var(types.BOOL)}) == types.ANY
    )


def test_stand_ins_for_index_arrays_stay_in_bounds():
    # SciPy hands pivots to LAPACK unchecked, which would write outside the arrays.
    seen = []
    pivots = Var(types.type_of(np.arange(3)))
    inference.errors_by_trial(lambda piv: seen.append(piv) or 1 / 0, [pivots], {})
    assert 1 in map(len, seen) and all(piv.max(initial=-1) < len(piv) for piv in seen)
