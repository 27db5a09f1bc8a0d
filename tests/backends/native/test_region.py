"""Which statements become machine code, and how many versions they get."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import tapec
from tapec.backends.native import report
from tapec.backends.native.loading import region, versions
from tests.backends.native.comparison import agree, define, in_python, normal, regions


def decay(x, steps):
    for _ in range(steps):
        x = x - 0.1 * np.tanh(x)
    return np.sum(x[1:] * x[:-1])


def new_decay():
    """Return a function that shares its compiled code with no other test's."""
    return define(inspect.getsource(decay).replace("decay", "f"))


def test_a_sweep_over_sizes_compiles_twice():
    derivative = agree(new_decay(), *((normal(size), size + 3) for size in range(2, 30)))
    assert [len(each.versions) for each in regions(derivative)] == [2]


def test_versions_are_bounded(monkeypatch):
    monkeypatch.setattr(region, "MOST_VERSIONS", 2)
    derivative = agree(new_decay(), *((normal(size), 2) for size in (1, 0, 5, 6) * 10))
    assert [len(each.versions) for each in regions(derivative)] == [2]


def test_an_operation_with_no_lowering_is_called_back_from_its_loop():
    def f(x, data):
        for row in data:
            x = np.tanh(x * np.i0(row) + 0.5 * x) - row * x
        return np.sum(x)

    derivative = agree(f, (normal(5), normal(4, 5)), (normal(30), normal(3, 30)))
    assert len(regions(derivative)) == 1
    placements = report.placements(derivative._latest.built().run)
    assert [statement.function for statement, why in placements.items() if why] == [np.i0]


def test_effects_happen_once_and_in_order(capsys):
    def f(x):
        for i in range(3):
            x = np.sin(x) * x + np.cos(x) - 1.0
            print(i, f"{x:.3f}")
        return x

    f(2.0)
    expected = capsys.readouterr().out
    tapec.grad(f, backend="native")(2.0)
    assert capsys.readouterr().out == expected


def test_a_raise_inside_a_loop_stays_inside_it():
    def f(x):
        total = 0.0
        for value in x:
            if value > 2:
                raise ValueError(f"{value} is too large")
            total += value * value
        return total

    derivative = agree(f, (np.ones(20),))
    assert in_python(derivative) <= {
        "it raises",
        "it has no machine code",
        "an operand is not a real number or a plain array of them",
    }
    with pytest.raises(ValueError, match=r"^3\.0 is too large$"):
        derivative(np.arange(20.0))


def test_a_loop_that_cannot_be_typed_keeps_its_inner_loops_native():
    def f(x, count):
        rng, total = np.random.default_rng(0), 0.0
        for size in range(count):
            for value in np.asarray(rng.normal(size=size + 2).tolist()):
                total = 0.9 * total + np.sin(x * value)
        return total

    placements = report.placements(agree(f, (0.3, 10))._latest.built().run)
    calls = {getattr(statement, "function", None): why for statement, why in placements.items()}
    assert calls[np.sin] is None and calls[np.cos] is None


def test_a_fault_in_the_back_end_costs_only_speed(monkeypatch):
    monkeypatch.setattr(versions, "build", lambda *args: 1 / 0)
    derivatives = [tapec.value_and_grad(new_decay(), backend="native") for _ in range(2)]
    with pytest.warns(RuntimeWarning, match="uses NumPy instead") as heard:
        values = [each(normal(5), 3)[0] for each in derivatives]
    assert len(heard) == 1 and values == [decay(normal(5), 3)] * 2
    explanation = derivatives[1].explain()
    assert "in NumPy, since machine code could not be made (ZeroDivisionError" in explanation
    assert " machine code |" not in explanation


def test_a_constant_array_counts_as_it_is_at_the_call():
    weights = np.ones(20)
    derivative = tapec.grad(lambda x: np.sum(np.sin(x) * weights + x), backend="native")
    derivative(np.zeros(20))
    weights[3] = 5.0
    np.testing.assert_array_equal(derivative(np.zeros(20)), weights + 1)


def test_results_are_the_callers_own():
    derivative = tapec.grad(decay, backend="native")
    first = derivative(normal(50), 3)
    kept = first.copy()
    derivative(2 * normal(50), 3)
    assert first.flags.owndata and first.flags.writeable
    np.testing.assert_array_equal(first, kept)


def test_the_llvm_text_is_available():
    derivative = agree(new_decay(), (normal(50), 3))
    (text,) = report.llvm_of(derivative._latest.built().run)
    assert "define ptr @entry" in text and "tanh" in text


_SCRIPT = """
import sys, numpy as np, tapec

def f(x, k):
    total = 0.0
    for value in x:
        total += np.i0(k) * value * value + x[k] + {shift}
    return total

derivative = tapec.value_and_grad(f, backend="native")
print(derivative(np.arange(3.0), 0)[0], "tapec.backends.native.passes" in sys.modules)
try:
    derivative(np.arange(2.0), 2)
except IndexError as error:
    print(error)
"""


def test_another_process_loads_the_code_unless_the_program_differs(tmp_path):
    def run(shift):
        (tmp_path / "model.py").write_text(_SCRIPT.format(shift=shift))
        command = [sys.executable, "-B", tmp_path / "model.py"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(
            "\n"
        )

    message = "index 2 is out of bounds for axis 0 with size 2"
    assert run(1.0) == ["8.0 True", message, ""]
    assert run(1.0) == ["8.0 False", message, ""]
    assert run(2.0) == ["11.0 True", message, ""]
