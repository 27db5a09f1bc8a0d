"""A number that is an int on one path and a float on another goes to the tape where that shows."""

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, assert_left_to_the_tape


def sum_of_large(x):
    total = 0
    for value in x:
        if value > 5:
            total += value
    return total


def truncating_array(x):
    levels = np.full(3, 2 * sum_of_large(x) + 1)[1:]
    levels[0] = 3 * x[0]
    return levels[0] * x[1]


def class_test(x):
    return x[0] if isinstance(sum_of_large(x), int) else x[0] ** 2


def class_of_a_maximum(x):
    return sum(value if type(max(0, value)) is int else value**2 for value in x)


def subscript(x):
    return x[sum_of_large(x)] ** 2


def count(x):
    return sum(x[i] ** 2 for i in range(2 + sum_of_large(x)))


def array_of_a_list(x):
    levels = [0] * 3
    for i in range(3):
        if x[i] > 5:
            levels[i] = x[i]
    levels = np.array(levels)
    levels[0] = x[3]
    return levels[0] * x[0]


def array_of_a_power(x):
    levels = np.arange(1, 4) * 2 ** (len(x) - 6)
    levels[0] = x[3]
    return levels.prod() * x[0]


def remainder_of_a_large_power(x):
    return sum(x[0] ** 2 * (3**k % 7) for k in range(len(x) + 34))


def rows_whose_first_result_is_an_int(x):
    rows = np.apply_along_axis(lambda row: 3 * row[0] if row[0] < 0.5 else 2, 1, x.reshape(3, 2))
    return rows @ x[:3]


def _smallest_multiple(lengths):
    best = np.inf
    for length in lengths:
        best = min(best, 4 * length)
    return best


def size_from_a_search(x):
    return np.sum(np.abs(np.fft.fft(x, n=_smallest_multiple(range(2, len(x))))))


def argument_of_unknown_code(x):
    return x[0] ** 2 * len(bytes(_smallest_multiple(range(2, len(x)))))


PROGRAMS = [truncating_array, class_test, class_of_a_maximum, subscript, count]
PROGRAMS += [array_of_a_list, array_of_a_power, remainder_of_a_large_power]
PROGRAMS += [rows_whose_first_result_is_an_int, size_from_a_search, argument_of_unknown_code]


@pytest.mark.parametrize("f", PROGRAMS)
def test_the_compiler_refuses_it_and_the_tape_is_right(f):
    assert_left_to_the_tape(f, "an int or a float")


@pytest.mark.parametrize("large", [1.0, 5.0])
def test_a_compiled_callee_gives_an_int_where_the_plain_one_does(large):
    def total_above(x):
        total = 0
        for value in x:
            if value > large:
                total += value
        return total

    def f(x):
        try:
            levels = np.full(2, total_above(x))
        except ValueError:
            return 0.0
        levels[0] = 3 * x[0]
        return levels[0] * x[1] + levels[1]

    assert_agrees(f, "auto")


def test_it_compiles_once_it_has_met_a_float():
    def f(x):
        levels = np.full(3, sum_of_large(x) / 2)
        levels[0] = 3 * x[0]
        return levels[0] * x[1] + np.sum(np.full(3, max(0, x[2])))

    assert_agrees(f, "native")


def test_powers_of_two_may_be_subscripts_and_divisors():
    def f(x):
        return sum((-1) ** k * x[2**k] * x[5 % 2**k + 2**k // 2] for k in range(len(x) - 3))

    assert_agrees(f, "native")


MIXED = [1, 2.5, 3] * 10


def last_of_a_mixed_list(x):
    found = 0.5
    for level in MIXED:
        if level > x[0]:
            found = level
    return found


def item_of_an_array(x):
    return np.array([sum_of_large(x), 2]).item(1)


def part_of_a_listed_pair(x):
    pairs = []
    for value in x:
        pairs.append((2, value) if value < 5 else (value, value))
    return pairs[int(x[3])][0]


@pytest.mark.parametrize("level", [last_of_a_mixed_list, item_of_an_array, part_of_a_listed_pair])
def test_an_int_that_comes_out_of_a_container(level):
    def direct(x):
        levels = np.full(2, level(x))
        levels[0] = 7.5 * x[0]
        return levels[0] * x[1] + levels[1]

    def as_a_compiled_callee(x):
        try:
            return x[0] * (1 + isinstance(level(x), int))
        except ValueError:
            return 0.0

    assert_left_to_the_tape(direct, "an int or a float")
    assert_agrees(as_a_compiled_callee, "auto")


def test_an_int_that_is_returned_alongside_stays_one():
    def f(x):
        best, position = np.inf, np.inf
        for i in range(len(x)):
            if x[i] < best:
                best, position = x[i], i
        return best * best, position

    position = tapec.grad(f, has_aux=True, backend="native")(POINT)[1]
    assert type(position) is int and position == np.argmin(POINT)
