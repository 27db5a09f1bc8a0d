"""Crosses every rule with every back end, dtype and order, against finite differences.

Compiling every sample takes minutes, so the compiled back ends get a seeded slice of the rules.
Set TAPEC_ALL_RULES=1 for the whole.
"""

import os
import random

import numpy as np
import pytest

import tapec
from tests.rules.programs import (
    RULES,
    SPELLINGS,
    Call,
    calls,
    gradient_by_differences,
    quietly,
    samples_of,
    slope,
)

DTYPES = (np.float64, np.float32, np.complex128)
SHARES = {"tape": 1.0, "numpy": 0.15, "native": 0.04}


def crossed(thinning=1):
    for backend, share in SHARES.items():
        names = sorted(RULES)
        if not os.environ.get("TAPEC_ALL_RULES") and share < 1:
            names = random.Random(backend).sample(names, round(share * len(names) / thinning))
        yield from (pytest.param(backend, RULES[name], id=f"{backend}-{name}") for name in names)


def step_for(program):
    return 1e-5 if program.precision < 1e-12 else program.precision ** (1 / 3)


def assert_close(found, wanted, program, dtype):
    """Compare to the accuracy of a central difference at the program's precision."""
    single = dtype is np.float32 or program.precision > 1e-12
    tolerance = max(30 * program.precision ** (2 / 3), 1e-3 if single else 2e-6)
    scale = max(1.0, *(np.max(np.abs(each), initial=0) for each in wanted))
    for got, want in zip(found, wanted, strict=True):
        assert np.shape(got) == np.shape(want), program.source
        np.testing.assert_allclose(got, want, 0, tolerance * scale, False, program.source)


def check_reverse(program, backend, dtype):
    derivative = tapec.value_and_grad(program.function, program.wrt, backend=backend)
    with quietly():
        value, gradients = derivative(*program.inputs)
        assert_close([value], [program.function(*program.inputs)], program, dtype)
    assert_close(gradients, gradient_by_differences(program, step_for(program)), program, dtype)
    assert [np.result_type(g) for g in gradients] == [x.dtype for x in program.inputs]


def check_second_order(program, backend, dtype):
    gradient = tapec.grad(program.function, program.wrt, backend=backend)
    directions = program.directions()

    def directional(*inputs):
        pairs = zip(gradient(*inputs), directions, strict=True)
        return sum([np.sum(np.real(g * np.conj(v))) for g, v in pairs])

    with quietly():
        found = tapec.grad(directional, program.wrt, backend="tape")(*program.inputs)
    assert_close(
        found, slope(gradient, program.inputs, directions, step_for(program)), program, dtype
    )


@pytest.mark.parametrize("name", RULES)
def test_a_rule_has_samples(name):
    rule = RULES[name]
    assert rule.samples
    assert rule.overload is None or rule.overload.samples


@pytest.mark.parametrize("check", [check_reverse])
@pytest.mark.parametrize(("backend", "rule"), list(crossed()))
def test_first_derivatives(check, backend, rule):
    for dtype in DTYPES:
        for call in calls(rule, dtype):
            program = call.program()
            check(program, backend, dtype)
            if program.outputs > 1 and dtype is np.float64:  # The other results go unused.
                check(call.program(slice(1)), backend, dtype)
                check(call.program(slice(-1, None)), backend, dtype)


@pytest.mark.parametrize("check", [check_second_order])
@pytest.mark.parametrize(("backend", "rule"), list(crossed(thinning=2)))
def test_second_derivatives(check, backend, rule):
    for dtype in (np.float64, np.complex128):
        for call in calls(rule, dtype):
            check(call.program(), backend, dtype)


def accepted(rule, spelling):
    """Return the first sample's call that this spelling takes: `math.sin` takes no array."""
    for sample in samples_of(rule):
        call = Call(rule, sample, spelling=spelling)
        try:
            call.result()
        except (TypeError, ValueError, AttributeError):
            continue
        if not sample.caller:
            return call
    return None


@pytest.mark.parametrize(("backend", "rule"), list(crossed()))
def test_other_spellings(backend, rule):
    for spelling in SPELLINGS[rule]:
        if spelling is not rule.function and (call := accepted(rule, spelling)):
            check_reverse(call.program(), backend, np.float64)
