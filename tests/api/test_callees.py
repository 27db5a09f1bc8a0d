"""A callee that compiles stays compiled, in the fallback and in the user's own tape."""

import dataclasses
import math
import runpy

import numpy as np
import pytest

import tapec
from tapec import GradientTape, Module, Variable, fallback
from tapec.api.callees import compiled_call
from tests.agreement import differences
from tests.fallback import test_python
from tests.fallback.checks import POINT, check_gradient


def recurrence(x, rate=0.5):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = math.sin(x[i]) + rate * y[i - 1] * x[0]
    return y


def how_it_ran(function):
    """Check the gradient, and return how each function ran, by name."""
    recording = fallback.record(function, (POINT.copy(),), {}, [0], compile_callees=compiled_call)
    np.testing.assert_allclose(recording.value, function(POINT.copy()))
    expected = differences(function, POINT)
    np.testing.assert_allclose(recording.pullback(1.0)[0], expected, rtol=1e-6, atol=1e-8)
    return {path.code.co_name: path.how for path in recording.paths}


@dataclasses.dataclass
class Filter:
    gain: float

    def apply(self, x):
        return {"out": recurrence(x, self.gain), "count": len(x), "ones": np.ones(2)}


def roots(x):
    return np.sqrt(x), np.log(x), 1j * x**2


def scaled_in_place(y, factor):
    y *= factor
    return y.sum()


def first_half(y):
    return y[:2]


def remember(holder, x):
    holder.gain = x[0] ** 2


def total(values):
    result = 0.0
    for value in values:
        result += value**2
    return result


def checked(x):
    if x[0] > 0:
        raise ValueError(x[0] ** 2)
    return x[0]


def changes_inputs_and_results_afterwards(x):
    y = np.zeros(4)
    y[:] = x**2
    z = recurrence(y, rate=x[1])
    y[:] = 1.0
    z *= z
    return z.sum()


def reads_an_attribute(x):
    found = Filter(x[2] ** 2).apply(x)
    return found["out"].sum() * found["count"] * len(bytes(found["ones"]))


def discards_part_of_a_result(x):
    with np.errstate(invalid="ignore"):
        root, _, z = roots(x)
    return np.sum(np.where(x > 0, root, 0.0)) + np.abs(z * (1 + 2j) + 1).sum()


def callee_writes(x):
    y = x**2
    return scaled_in_place(y, x[0]) * y[1]


def callee_returns_a_view(x):
    y = x**2
    first_half(y)[:] *= x[3]
    return y @ y


def callee_changes_an_object(x):
    holder = Filter(0.0)
    remember(holder, x)
    return holder.gain * x[1]


def callee_gets_a_long_list(x):
    return total([x[i % 4] * i for i in range(40)])


def callee_reads_a_stored_value(x):
    holder = Filter(np.zeros(()))
    holder.gain[...] = x[1]
    return gain_times(holder, x[0])


def gain_times(holder, factor):
    return holder.gain * factor


def callee_raises_a_value(x):
    try:
        return checked(x)
    except ValueError as error:
        return error.args[0]


@pytest.mark.parametrize(
    ("program", "callee"),
    [
        (changes_inputs_and_results_afterwards, "recurrence"),
        (reads_an_attribute, "apply"),
        (discards_part_of_a_result, "roots"),
        (callee_writes, "scaled_in_place"),
        (callee_returns_a_view, "first_half"),
        (callee_changes_an_object, "remember"),
        (callee_reads_a_stored_value, "gain_times"),
    ],
)
def test_a_callee_is_compiled(program, callee):
    assert how_it_ran(program)[callee] == "compiled"


@pytest.mark.parametrize(
    "program",
    [
        callee_gets_a_long_list,
        callee_raises_a_value,
    ],
)
def test_a_callee_with_other_ways_in_or_out_runs_on_the_tape(program):
    assert set(how_it_ran(program).values()) == {"tape"}


@pytest.mark.parametrize("program", test_python.PROGRAMS)
def test_auto_is_right_on_the_fallbacks_programs(program):
    check_gradient(program, backend="auto")


class Model(Module):
    def __init__(self):
        self.rate, self.shifts = Variable(0.5), [Variable(POINT), Variable(1.0, trainable=False)]

    @tapec.function
    def __call__(self, x):
        return recurrence(x + self.shifts[0] * self.shifts[1], self.rate).sum()


@pytest.mark.parametrize("persistent", [False, True])
def test_function_gives_gradients_for_the_variables_that_it_reads(persistent):
    model, x = Model(), tapec.constant(POINT)
    for rate in (0.5, 0.25):
        model.rate.assign(rate)
        with GradientTape(persistent) as tape:
            tape.watch(x)
            y = model(x)
        assert type(y) is tapec.Tensor and y == pytest.approx(recurrence(2 * POINT, rate).sum())
        assert persistent or len(tape._trace.steps) == 2  # The call, and taking its one result.
        dx, drate, dshifts = tape.gradient(y, [x, model.rate, model.shifts])
        expected = differences(lambda p: recurrence(p[:4], p[4]).sum(), np.r_[2 * POINT, rate])
        np.testing.assert_allclose(np.r_[dx.numpy(), drate.numpy()], expected, rtol=1e-6)
        np.testing.assert_array_equal(dshifts[0], dx)
        assert dshifts[1] is None


def test_function_under_nested_tapes():
    x = Variable(0.3)
    with GradientTape() as outer:
        with GradientTape() as inner:
            y = tapec.function(lambda t: math.exp(2 * t))(x)
        slope = inner.gradient(y, x)
    assert outer.gradient(slope, x) == pytest.approx(4 * math.exp(0.6))


def test_function_may_assign_variables_and_never_changes_a_tensor():
    calls, x = Variable(0), Variable([1.0, 2.0])

    @tapec.function
    def step(y):
        calls.assign_add(1)
        y *= y
        return y

    with GradientTape() as tape:
        doubled = 2 * x
        squared = step(doubled)
    assert calls == 1 and doubled.numpy().tolist() == [2.0, 4.0]
    np.testing.assert_array_equal(tape.gradient(squared, x), [8.0, 16.0])


def test_function_may_hold_a_whole_training_step():
    weight = Variable(3.0)

    @tapec.function
    def step(x):
        with GradientTape() as tape:
            tape.watch(x)
            loss = math.exp(weight * x)
        dweight, dx = tape.gradient(loss, [weight, x])
        weight.assign_sub(dweight.numpy() / math.exp(6.0))
        return dx

    assert step(tapec.constant(2.0)).numpy() == pytest.approx(3 * math.exp(6.0))
    assert weight.numpy() == pytest.approx(1.0)


def test_function_cannot_leave_a_tensor_in_a_plain_array():
    with GradientTape(), pytest.raises(tapec.EscapeError, match="outlives"):
        tapec.function(scaled_in_place)(np.ones(2), Variable(2.0))


@pytest.mark.parametrize("backend", ["auto", "tape", "numpy"])
def test_function_is_the_plain_function_elsewhere(backend):
    decorated = tapec.function(recurrence)
    assert type(decorated(POINT)) is np.ndarray
    check_gradient(lambda x: decorated(x).sum(), backend)


def test_a_compiled_callee_in_an_integrand():
    quad = pytest.importorskip("scipy.integrate").quad

    def decay(t, rate):
        return np.exp(-rate * t)

    slope = tapec.grad(lambda rate: quad(lambda t: 2 * decay(t, rate), 0, 1)[0])(1.5)
    assert slope == pytest.approx(2 * (math.exp(-1.5) * 2.5 - 1) / 1.5**2)


def test_a_run_offers_only_so_many_callees_to_the_compiler(tmp_path):
    helpers = "".join(f"def add_{k}(x):\n    return np.sin(x) + {k}\n" for k in range(50))
    calls = "".join(f"    total += add_{k}(x).sum()\n" for k in range(50))
    path = tmp_path / "wide.py"
    path.write_text(
        f"import numpy as np\n{helpers}def f(x):\n    total = eval('x[0]')\n{calls}    return total"
    )
    f = runpy.run_path(str(path))["f"]
    np.testing.assert_allclose(tapec.grad(f)(POINT), 50 * np.cos(POINT) + np.eye(4)[0])
    ran = how_it_ran(f)
    assert (ran["add_0"], ran["add_49"]) == ("compiled", "tape")
