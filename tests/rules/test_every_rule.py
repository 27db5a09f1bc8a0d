"""Crosses every rule with every back end, dtype, mode and order, against finite differences.

The whole cross takes too long for every run. By default every rule's gradient is checked on the
tape, and the other cells get a seeded share of the rules. The tape gets all of a
rule's samples and dtypes, and each compiled cell a seeded one of them. `make cross` sets
TAPEC_CROSS: "rules" puts every rule in every cell, and "samples" also gives the compiled cells all
the samples and dtypes.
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
from tests.backends.native.comparison import unoptimised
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
CROSS = os.environ.get("TAPEC_CROSS", "")
assert CROSS in ("", "rules", "samples"), 'TAPEC_CROSS must be "rules" or "samples"'
#: Besides the rules marked `needs_tape`, the compiler refuses these, and why.
REFUSED = {
    r"np\.histogram(2d|dd)": "cannot tell what np.linspace returns",
    r"spline_(value|integral)": r"cannot tell what \w+ returns",
    r".*\.__call__": "reaches an object",
    r"triplet_solution|orthant": "only on the tape",  # Their samples come by way of such rules.
}
#: And these, only where forward mode follows reverse mode.
REFUSED_TWICE = {r"ndarray\.tolist": "cannot follow the adjoint of these nested containers"}
NEEDS_TAPE = "only on the tape|cannot see into|code that cannot be compiled"


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    # On a busy machine, waking BLAS's threads costs a hundred times a 3 x 3 problem.
    with threadpoolctl.threadpool_limits(1):
        yield


def chosen(label, share):
    """Return the names of a share of the rules. Adding a rule does not change the others' lot."""
    share = 1.0 if CROSS else share
    return [name for name in RULES if random.Random(f"{label} {name}").random() < share]


def refusal(rule, backend, check):
    """Return why a back end refuses a rule, or None if it must not."""
    known = REFUSED | (REFUSED_TWICE if check in (check_hvp, check_hessian) else {})
    reasons = [why for name, why in known.items() if re.fullmatch(name, name_of(rule.function))]
    reason = NEEDS_TAPE if getattr(rule, "needs_tape", False) else next(iter(reasons), None)
    return None if backend == "tape" else reason


def outcome(rule, backend, check):
    reason = refusal(rule, backend, check)
    return pytest.raises(CompileError, match=reason) if reason else contextlib.nullcontext()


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


#: The dtypes of each check, and the share of the rules that it gets by default on each back end.
CHECKS = {
    check_reverse: (DTYPES, {"tape": 1.0, "numpy": 0.6, "native": 0.2}),
    check_forward: (DTYPES, {"tape": 0.3, "numpy": 0.15, "native": 0.04}),
    check_hvp: (DOUBLES, {"tape": 0.1, "numpy": 0.08, "native": 0.01}),
    # Complex arguments have no one Hessian.
    check_hessian: (DOUBLES[:1], {"tape": 0.1, "numpy": 0.04, "native": 0.01}),
    check_reverse_twice: (DOUBLES, {"tape": 0.1, "numpy": 0.02, "native": 0.01}),
}


def crossed():
    for check, (_, shares) in CHECKS.items():
        for backend, share in shares.items():
            label = f"{check.__name__.removeprefix('check_')}-{backend}"
            for name in chosen(label, share):
                yield pytest.param(check, backend, RULES[name], id=f"{label}-{name}")


def programs_of(rule, dtypes):
    """Yield each of a rule's programs, with its dtype."""
    for dtype in dtypes:
        for call in calls(rule, dtype):
            yield (program := call.program()), dtype
            if program.outputs > 1 and dtype is np.float64:  # The other results go unused.
                yield call.program(slice(1)), dtype
                yield call.program(slice(-1, None)), dtype


@pytest.mark.parametrize(("check", "backend", "rule"), list(crossed()))
def test_derivatives(check, backend, rule, request):
    programs = list(programs_of(rule, CHECKS[check][0]))
    if refusal(rule, backend, check):
        programs = programs[:1]
    elif backend != "tape" and CROSS != "samples":
        programs = [random.Random(request.node.name).choice(programs)]
    # LLVM's optimiser would take half the time, so it sees only the gradients of a cross.
    with unoptimised(not CROSS or check is not check_reverse):
        for program, dtype in programs:
            with outcome(rule, backend, check):
                check(program, backend, dtype)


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
            with outcome(rule, backend, check_reverse):
                check_reverse(call.program(), backend, np.float64)
