"""A differentiated value may leave through a key, an exception or a text, and come back."""

import array
import ast
import collections
import ctypes
import json
import mmap
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, assert_left_to_the_tape


def keys_of_a_literal(x):
    return sum(key**2 * weight for key, weight in {x[0]: 1, x[1]: 2}.items())


def keys_stored_in_a_loop(x):
    positions = {}
    for i in range(len(x)):
        positions[x[i], "left"] = i
    return sum(key**2 * i for (key, _), i in positions.items())


def key_that_is_computed_again(x):
    totals = collections.defaultdict(float)
    for i in range(len(x)):
        totals[2 * x[i % 2]] += x[i]
    return sum(key * total**2 for key, total in totals.items())


def cache_whose_keys_tie_by_chance(x):
    known = {}

    def sine(angle):
        if angle not in known:
            known[angle] = np.sin(angle)
        return known[angle]

    return sine(0.0) + 2 * sine(x[0] - POINT[0]) + 3 * sine(x[1] - POINT[1])


@pytest.mark.parametrize(
    "f",
    [
        keys_of_a_literal,
        keys_stored_in_a_loop,
        key_that_is_computed_again,
        cache_whose_keys_tie_by_chance,
    ],
)
def test_a_key_keeps_its_derivative(f):
    assert_left_to_the_tape(f, "key of a dict")


def test_a_set_finds_an_element_that_is_read_again():
    def f(x):
        stored, seen = np.zeros(3), set()
        stored[:] = x[:3]
        for i in range(len(x)):
            seen.add(stored[i % 3])
        return sum(value**2 for value in seen)

    assert_agrees(f, "auto")


def test_equal_keys_are_refused_where_only_their_curvature_may_differ():
    def f(x):
        known = {x * x: x * x}
        return known.get(0 * x, 0 * x)

    with pytest.raises(tapec.EscapeError, match="higher derivatives"):
        tapec.hvp(f)(0.0, tangent=1.0)


def test_an_exception_keeps_the_derivatives_of_its_arguments():
    assert_left_to_the_tape(lambda x: ValueError(2 * x[0]).args[0] ** 2, "cannot see into")


def test_an_array_of_objects_truncates_nothing():
    def f(x):
        slots = np.full(2, slice(None))
        slots[0] = 2 * x[0]
        return slots[0] * x[1]

    assert_left_to_the_tape(f, "cannot see into")


@pytest.mark.parametrize("backend", ["auto", "numpy"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: float(str(x)),
        lambda x: float(f"{x}"),
        lambda x: float("%r" % x),  # noqa: UP031
        lambda x: complex(str(x).strip()).real,
        lambda x: np.float64(str(x)),
        lambda x: sum(float(word) for word in " ".join([str(x), "1"]).split()),
        lambda x: float(Decimal(str(x))),
        lambda x: float(Fraction(str(x))),
        lambda x: ast.literal_eval(str(x)),
        lambda x: json.loads(f"[{x}]")[0],
        lambda x: eval(f"2 * {x}", {}),
    ],
)
def test_a_value_that_is_parsed_from_its_text_is_refused(f, backend):
    error = tapec.EscapeError if backend == "auto" else tapec.CompileError
    with pytest.raises(error, match="turned into text"):
        tapec.grad(f, backend=backend)(0.5)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_rounded_text_and_other_text_may_be_parsed(backend):
    def f(x):
        log = [f"at {x}"]
        return x * float(f"{x:.1f}") * float("3.0") * len(log)

    assert tapec.grad(f, backend=backend)(0.52) == 1.5


def _mapped_twice(x):
    memory = mmap.mmap(-1, 48)
    other = np.frombuffer(memory)
    np.frombuffer(memory)[:] = x
    return np.sum(other * x)


def _read_from_its_owner(x):
    memory = array.array("d", [0] * 6)
    np.frombuffer(memory)[:] = x
    return memory[0] * x[1]


def _iterated_by_its_owner(x):
    memory = (ctypes.c_double * 6)()
    np.ctypeslib.as_array(memory)[:] = x
    return sum(memory) * x[1]


@pytest.mark.parametrize("f", [_mapped_twice, _read_from_its_owner, _iterated_by_its_owner])
def test_a_buffer_that_is_read_by_another_way_is_refused(f):
    with pytest.raises(tapec.EscapeError, match="by another way"):
        tapec.grad(f)(np.arange(6.0))


class _Doubler:
    __array_ufunc__ = None

    def __floordiv__(self, other):
        return 2 * other

    __or__ = __lt__ = __rfloordiv__ = __floordiv__


# The compiler does not look into a library's classes.
_LIBRARYS = type("Doubler", (_Doubler,), {"__module__": "numpy"})()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (_LIBRARYS // x[0]) * x[1],
        lambda x: (x[0] // _LIBRARYS) * x[1],
        lambda x: (_LIBRARYS | x[0]) * x[1],
    ],
)
def test_an_objects_own_floor_division_is_not_taken_for_a_step(f):
    assert_left_to_the_tape(f, "its own operators")


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x > _LIBRARYS),
        lambda x: np.floor_divide(np.array([_Doubler()]), x[0])[0],
    ],
)
def test_an_objects_own_comparison_or_ufunc_is_refused(f):
    with pytest.raises(tapec.EscapeError, match="its own"):
        tapec.grad(f)(np.arange(6.0))
