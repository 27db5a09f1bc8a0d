"""Crosses every rule with every back end, dtype, mode and order, against finite differences.

The whole cross takes too long for every run. By default every rule's gradient is checked on the
tape, and the other cells get a seeded slice of the rules. Set TAPEC_ALL_RULES=1 for the whole.
"""

import contextlib
import os
import random
import re

import numpy as np
import pytest
import threadpoolctl

import tapec
from tapec_runtime.errors import CompileError
from tapec_runtime.registry import name_of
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

DOUBLES = (np.float64, np.complex128)
DTYPES = (*DOUBLES, np.float32)
# Besides the rules marked `needs_tape`, the compiler may refuse these, for the objects involved.
MAY_NEED_THE_TAPE = re.compile(
    r"np\.(fromiter|histogram2d|histogramdd|ndenumerate)|.*\.__call__|.*_frozen"
    r"|(spline|surface)_value"
    r"|scipy\.sparse\._spbase\.__truediv__"
)


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    # On a busy machine, waking BLAS's threads costs a hundred times a 3 x 3 problem.
    with threadpoolctl.threadpool_limits(1):
        yield


def chosen(label, share):
    """Return the names of a share of the rules. Adding a rule does not change the others' lot."""
    share = 1.0 if os.environ.get("TAPEC_ALL_RULES") else share
    return [name for name in RULES if random.Random(f"{label} {name}").random() < share]


def refusals(rule, backend):
    is_marked = getattr(rule, "needs_tape", False)
    allowed = backend != "tape" and (is_marked or MAY_NEED_THE_TAPE.match(name_of(rule.function)))
    return contextlib.suppress(CompileError) if allowed else contextlib.nullcontext()


def step_for(program):
    return 1e-6 if program.precision < 1e-12 else program.precision ** (1 / 3)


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


def check_forward(program, backend, dtype):
    directions = tuple(program.directions())
    derivative = tapec.jvp(program.function, program.wrt, backend=backend)
    with quietly():
        _, found = derivative(*program.inputs, tangent=directions)
    wanted = slope(program.function, program.inputs, directions, step_for(program))
    assert_close([found], [wanted], program, dtype)


def curvature(gradient, program):
    """Difference a gradient. A rule may hold differences itself, so extrapolate from long steps."""
    step = max(1e-5, step_for(program))
    near, far = (slope(gradient, program.inputs, program.directions(), k * step) for k in (1, 2))
    return [(4 * a - b) / 3 for a, b in zip(near, far, strict=True)]


def check_hvp(program, backend, dtype):
    derivative = tapec.hvp(program.function, program.wrt, backend=backend)
    with quietly():
        found = derivative(*program.inputs, tangent=tuple(program.directions()))
    gradient = tapec.grad(program.function, program.wrt, backend="tape")
    assert_close(found, curvature(gradient, program), program, dtype)


def check_hessian(program, backend, dtype):
    if dtype is not np.float64:  # Complex arguments have no one Hessian.
        return
    with quietly():
        rows = tapec.hessian(program.function, program.wrt, backend=backend)(*program.inputs)
    directions = program.directions()
    found = [sum(map(lambda h, v: np.tensordot(h, v, np.ndim(v)), row, directions)) for row in rows]
    gradient = tapec.grad(program.function, program.wrt, backend="tape")
    assert_close(found, curvature(gradient, program), program, dtype)


def check_reverse_twice(program, backend, dtype):
    gradient = tapec.grad(program.function, program.wrt, backend=backend)
    directions = program.directions()

    def directional(*inputs):
        pairs = zip(gradient(*inputs), directions, strict=True)
        return sum([np.sum(np.real(g * np.conj(v))) for g, v in pairs])

    with quietly():
        found = tapec.grad(directional, program.wrt, backend="tape")(*program.inputs)
    assert_close(found, curvature(gradient, program), program, dtype)


def unsampled(rule):
    reached = {rule.fitting(len(each.args), each.kwargs) for each in samples_of(rule)}
    return not rule.samples or (rule.overload and rule.overload not in reached)


def test_every_rule_and_overload_has_a_sample():
    bare = [name for name, rule in RULES.items() if unsampled(rule)]
    assert not bare


#: The share of the rules that each check gets by default, on each back end.
SHARES = {
    check_reverse: {"tape": 1.0, "numpy": 0.04, "native": 0.01},
    check_forward: {"tape": 0.1, "numpy": 0.01, "native": 0.004},
    check_hvp: {"tape": 0.03, "numpy": 0.01, "native": 0.004},
    check_hessian: {"tape": 0.01, "numpy": 0.02, "native": 0.002},
    check_reverse_twice: {"tape": 0.1},
}


def crossed():
    for check, shares in SHARES.items():
        for backend, share in shares.items():
            label = f"{check.__name__.removeprefix('check_')}-{backend}"
            for name in chosen(label, share):
                yield pytest.param(check, backend, RULES[name], id=f"{label}-{name}")


@pytest.mark.parametrize(("check", "backend", "rule"), list(crossed()))
def test_derivatives(check, backend, rule):
    for dtype in DTYPES if check in (check_reverse, check_forward) else DOUBLES:
        for call in calls(rule, dtype):
            program = call.program()
            with refusals(rule, backend):
                check(program, backend, dtype)
                if program.outputs > 1 and dtype is np.float64:  # The other results go unused.
                    check(call.program(slice(1)), backend, dtype)
                    check(call.program(slice(-1, None)), backend, dtype)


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


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        (backend, name)
        for backend, share in (("tape", 1.0), ("numpy", 0.1), ("native", 0.02))
        for name in chosen(backend, share)
        if len(SPELLINGS[RULES[name]]) > 1
    ],
)
def test_other_spellings(backend, name):
    rule = RULES[name]
    for spelling in SPELLINGS[rule]:
        if spelling is not rule.function and (call := accepted(rule, spelling)):
            with refusals(rule, backend):
                check_reverse(call.program(), backend, np.float64)
