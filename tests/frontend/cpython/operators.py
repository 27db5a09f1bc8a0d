"""Scenarios of operators on objects: reflection, `NotImplemented`, equality and identity."""

import collections
import functools
from dataclasses import dataclass

import numpy as np

from tests.frontend.cpython.harness import refused

_Point = collections.namedtuple("_Point", "u v")


class _Box:
    def __init__(self, v):
        self.v = v


class _Left(_Box):
    def __add__(self, other):
        return self.v + other.v

    def __radd__(self, other):
        return 100.0

    def __lt__(self, other):
        return self.v < other.v


def the_reflected_method_of_a_subclass_comes_first():
    class Right(_Left):
        def __radd__(self, other):
            return self.v * other.v

    class Heir(_Left):
        pass

    yield lambda x: (_Left(x[0]) + Right(x[1])) + (_Left(x[0]) + Heir(x[2]))


def the_reflected_comparison_of_a_subclass_comes_first():
    class Right(_Left):
        def __gt__(self, other):
            return True

    yield lambda x: x[0] if _Left(x[0]) < Right(x[1]) else x[1]


def one_class_has_no_reflection():
    class Reflecting(_Box):
        def __rmul__(self, other):
            return 2.0

    yield lambda x: x[0] * (Reflecting(1.0) * Reflecting(2.0))


def a_comparison_is_reflected_within_one_class(x):
    return x[0] if _Left(x[0]) > _Left(x[1]) else x[1]


def not_implemented_on_both_sides():
    class Unwilling(_Box):
        def __add__(self, other):
            print("asked")
            return NotImplemented

    yield lambda x: (Unwilling(x[0]) + 1.0).v


def not_implemented_for_some_values():
    class Picky(_Box):
        def __mul__(self, other):
            return NotImplemented if self.v < 0 else 2.0

    class Willing:
        def __rmul__(self, other):
            return 5.0

    yield lambda x: x[0] * (Picky(x[0]) * Willing()) + x[1] * (Picky(x[1]) * Willing())


def an_update_that_is_not_implemented():
    class Total(_Box):
        def __iadd__(self, other):
            return NotImplemented

        def __add__(self, other):
            return Total(self.v + other * other)

    def f(x):
        total = first = Total(x[0])
        total += x[1]
        return total.v * first.v

    yield f


@refused("between a list and this object")
def a_list_that_is_updated_by_an_object():
    class Appending:
        def __radd__(self, other):
            return [*other, 2.0]

    def f(x):
        items = [x[0]]
        items += Appending()
        return items[0] * items[1]

    yield f


def inequality_is_the_inverse_of_equality():
    class Rounded(_Box):
        def __eq__(self, other):
            print("compared")
            return (self.v > 0) == (other.v > 0)

    yield lambda x: x[0] if Rounded(x[0]) != Rounded(x[2]) else x[1]


def a_dataclass_is_not_equal_to_another_class():
    @dataclass
    class Settings:
        k: float

    settings = Settings(2.0)
    yield lambda x: (x[0] if settings == 2.0 else x[1]) + (x[2] if settings != "k" else 0.0)


def objects_are_equal_to_themselves(x):
    boxes = [_Box(x[0]), _Box(x[1]), _Box(x[2])]
    return sum(a.v * b.v for a in boxes for b in boxes if a != b) + (boxes[0] == boxes[0])


def an_object_is_found_in_a_list(x):
    a, b, c = _Box(1.0), _Box(1.0), _Box(1.0)
    return x[0] * (b in [a, b]) + x[1] * (c in (a, b)) + x[2] * [a, b, b].count(b) * [a, b].index(b)


def objects_within_tuples_are_equal_to_themselves(x):
    a = _Box(1.0)
    return x[0] * ((a, 1) == (a, 1))


def an_object_keeps_its_id_and_its_place_in_a_set(x):
    a, b = _Box(1.0), _Box(1.0)
    same, count = id(a) == id(b), len({a, a, b})
    return x[0] * same + x[1] * count + x[2] * len(frozenset([a, a]))


def total_ordering():
    @functools.total_ordering
    class Ordered(_Left):
        def __eq__(self, other):
            return self.v == other.v

    low, high = Ordered(1.0), Ordered(2.0)
    yield lambda x: x[0] * (low >= high) + x[1] * (low <= high)


def an_unknown_object_on_the_left_comes_first():
    class Tagged(int):
        def __add__(self, other):
            return 2.0

    tagged = Tagged(1)

    def f(x):
        k = tagged + _Left(3.0)
        return k * x[0]

    yield f


def a_numpy_scalar_takes_a_sequence_for_an_array():
    class Pair:
        def __len__(self):
            return 2

        def __getitem__(self, i):
            return (2.0, 3.0)[i]

        def __rmul__(self, other):
            return 100.0

    pair, two = Pair(), np.float64(2.0)

    def f(x):
        scaled = two * pair
        return x[0] * np.sum(scaled) + x[1] * (2.0 * pair)

    yield f


def an_object_that_opts_out_of_ufuncs():
    class Diagonal(_Box):
        __array_ufunc__ = None

        def __rmatmul__(self, other):
            return other * self.v

    yield lambda x: np.sum(x @ Diagonal(x[0]))


def a_chained_comparison_gives_its_first_false_result(x):
    return x[0] * ~(x[0] < x[1] < x[2])


@refused("this set")
def an_array_is_no_member_of_a_set(x):
    return x[0] * (np.ones(1) in {1.0, 2.0})


def one_namedtuple_under_two_names():
    points = [_Point(1.0, 2.0), _Point(1.0, 2.0)]
    chosen = points[0]
    yield (f := lambda x: sum(x[i] for i, point in enumerate(points) if point is chosen))
    chosen = points[1]
    yield f


def namedtuples_made_inside_are_told_apart(x):
    points = [_Point(x[0], 1.0), _Point(x[1], 2.0)]
    return sum(p.u * q.v for p in points for q in points if p is not q)


@refused("one object")
def a_tuple_chosen_at_run_time_is_itself(x):
    a, b = (x[0], 1.0), (x[1], 2.0)
    best = a if x[0] > 0 else b
    return x[0] if best is a else x[1]


def one_partial_under_two_names():
    first = second = functools.partial(max, 0.0)
    yield (f := lambda x: x[0] if first is second else x[1])
    second = functools.partial(max, 0.0)
    yield f


def equal_arrays_are_two_objects(x):
    a, b = x + 1, x + 1
    c = np.asarray(a)
    return x[0] * (a is b) + x[1] * (a is c) + x[2] * (x.copy() is x) + x[0] * (x[:] is x)


def an_exception_keeps_its_cause(x):
    if x[0] > 0:
        raise ValueError("positive") from KeyError("x")
    return x[0]


def a_length_must_not_be_negative():
    class Odd:
        def __len__(self):
            return -1

    yield lambda x: x[0] * len(Odd())


def a_truth_value_must_be_a_bool():
    class Odd(_Box):
        def __bool__(self):
            return self.v > 0

    yield lambda x: x[0] if Odd(x[0]) else x[1]


def special_methods_that_are_switched_off():
    class Indexed:
        __iter__ = __contains__ = None

        def __getitem__(self, i):
            return (1.0, 2.0)[i]

    yield lambda x: x[0] * sum(Indexed())
    yield lambda x: x[0] * (1.0 in Indexed())


def a_numpy_scalar_gives_way_to_an_object():
    class V(_Box):
        def __rmul__(self, o):
            return V(self.v * o)

        def __rsub__(self, o):
            return V(o - self.v)

        def __gt__(self, o):
            return self.v > o

    yield lambda x: (x[0] * V(x[1])).v + (x[2] - V(x[0])).v + (V(x[0]) > 0.0)


def not_implemented_for_another_class():
    class V(_Box):
        def __mul__(self, o):
            if not isinstance(o, V):
                return NotImplemented
            return V(self.v * o.v)

    class W(_Box):
        def __rmul__(self, o):
            return W(o.v + self.v)

    yield lambda x: (V(x[0]) * W(x[1])).v * (V(x[0]) * V(x[2])).v


def builtins_ask_the_object():
    class V(_Box):
        def __pow__(self, o, m=None):
            return 2.0 if m is None else 3.0

        def __divmod__(self, o):
            return 4.0, 5.0

        def __round__(self, n=None):
            return 6.0

        def __index__(self):
            return 1

    yield (
        lambda x: (
            x[0] * pow(V(1.0), 2) * pow(V(1.0), 2, 3) * divmod(V(1.0), 2)[1] * round(V(1.0))
            + x[V(1.0)]
            + [1.0, 2.0][V(1.0)]
        )
    )


def printing_may_change_an_object():
    class S:
        n = 0

        def __str__(self):
            self.n += 1
            return "s"

    def f(x):
        s = S()
        print(s)
        text = f"{s}"  # noqa: F841
        return x[0] * s.n

    yield f


def printing_may_change_an_outside_object():
    class S:
        n = 0

        def __str__(self):
            self.n += 1
            return "s"

    s = S()

    def f(x):
        print(s)
        return x[0] * s.n

    yield f


def conversion_to_an_array_may_change_an_object():
    class A:
        n = 0

        def __array__(self, dtype=None, copy=None):
            self.n += 1
            return np.ones(3) * self.n

    def f(x):
        a = A()
        w = np.asarray(a) + np.asarray(a)
        return x @ w + a.n

    yield f


def a_namedtuple_is_a_tuple(x):
    return (
        x[0] * (_Point(1, 2) == (1, 2))
        + x[1] * (_Point(1, 2) != _Point(1, 3))
        + len(_Point(1, 2) + (3,))  # noqa: RUF005
        + (_Point(1, 2)[:1] == (1,))
    )


def a_range_as_an_operand():
    powers = range(1, 4)

    def f(x):
        y = np.abs(x) ** powers + x[0] ** range(3) + np.power(powers, x[1])
        return np.sum(y / powers)

    yield f
    powers = range(2, 8, 2)
    yield f
