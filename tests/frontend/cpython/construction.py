"""Scenarios that make instances: of plain classes, dataclasses and namedtuples."""

import abc
import collections
import dataclasses
import typing
from dataclasses import InitVar, dataclass, field

from tests.frontend.cpython.harness import refused


@dataclass
class _Spring:
    k: float


_Point = collections.namedtuple("_Point", "u v")


def post_init_of_a_subclass_that_is_no_dataclass():
    class Stiff(_Spring):
        def __post_init__(self):
            self.k = 5 * self.k

    yield lambda x: Stiff(x[0]).k ** 2


def post_init_that_a_subclass_overrides():
    @dataclass
    class Base:
        k: float

        def __post_init__(self):
            self.k = 2 * self.k

    class Stiff(Base):
        def __post_init__(self):
            super().__post_init__()
            self.k = self.k**2

    yield lambda x: Stiff(x[0]).k + Base(x[1]).k


def a_dataclass_that_keeps_the_init_of_its_base():
    @dataclass(init=False)
    class Damped(_Spring):
        c: float = 3.0

    yield (f := lambda x: Damped(x[0]).k * Damped(x[1]).c)
    Damped.c = 4.0
    yield f


@refused("Stiff, which has no rule")
def an_init_that_calls_the_generated_one():
    class Stiff(_Spring):
        def __init__(self, k):
            super().__init__(5 * k)

    yield lambda x: Stiff(x[0]).k * x[1]


def a_keyword_only_field_given_by_position():
    @dataclass
    class Damped:
        k: float
        c: float = field(default=1.0, kw_only=True)

    yield lambda x: Damped(x[0], c=x[1]).c
    yield lambda x: Damped(x[0], x[1]).c


def init_variables():
    @dataclass
    class Scaled:
        k: float
        scale: InitVar[float]
        shift: InitVar[float] = 1.0

        def __post_init__(self, scale, shift):
            self.k = self.k * scale + shift

    yield lambda x: Scaled(x[0], x[1]).k * Scaled(x[0], 2.0, shift=x[2]).k


def fields_that_init_does_not_take():
    @dataclass
    class Tally:
        k: float
        offset: float = field(default=1.0, init=False)
        terms: list = field(default_factory=list, init=False)

    def f(x):
        a, b = Tally(x[0]), Tally(x[1])
        a.terms.append(x[2])
        return a.k * a.offset + b.k * len(b.terms) + a.terms[0]

    yield f
    Tally.offset = 2.0
    yield f


def defaults_that_are_replaced():
    @dataclass
    class Damped:
        k: float
        c: float = 1.0

    yield (f := lambda x: x[1] * Damped(x[0]).c)
    Damped.c = 7.0
    yield f
    Damped.__init__.__defaults__ = (3.0,)
    yield f


def a_field_that_is_a_property():
    @dataclass
    class Clipped:
        k: float

    Clipped.k = property(lambda self: self._k, lambda self, k: setattr(self, "_k", k * k))
    yield lambda x: Clipped(x[0]).k


def frozen_dataclasses_with_slots():
    @dataclass(frozen=True, slots=True)
    class Frozen:
        k: float
        twice: float = field(init=False)
        c: float = field(default=2.0, init=False)

        def __post_init__(self):
            object.__setattr__(self, "twice", 2 * self.k)

    def changes(x):
        frozen = Frozen(1.0)
        frozen.k = 2.0
        return x[0]

    yield lambda x: Frozen(x[0]).twice * Frozen(x[1]).c
    yield changes


def replace_runs_post_init_again():
    @dataclass
    class Doubling:
        k: float
        c: float
        total: float = field(init=False)

        def __post_init__(self):
            self.k = 2 * self.k
            self.total = self.k + self.c

    yield lambda x: dataclasses.replace(Doubling(x[0], x[1]), c=x[2]).total


def replace_of_a_field_that_init_does_not_take():
    @dataclass
    class Derived:
        k: float
        total: float = field(default=0.0, init=False)

    def f(x):
        changed = dataclasses.replace(Derived(1.0), total=2.0)
        return x[0] * changed.total

    yield f


def replace_is_not_for_namedtuples(x):
    point = dataclasses.replace(_Point(1.0, 2.0), u=3.0)
    return point.u * x[0]


def an_init_that_is_replaced():
    class Spring:
        def __init__(self, k):
            self.k = k

    yield (f := lambda x: Spring(x[0]).k)
    Spring.__init__ = lambda self, k: setattr(self, "k", k * k)
    yield f


def an_init_of_a_dataclass_that_is_replaced():
    @dataclass
    class Spring:
        k: float

    yield (f := lambda x: Spring(x[0]).k)
    Spring.__init__ = lambda self, k: setattr(self, "k", k * k)
    yield f


def an_init_that_returns_a_value():
    class Odd:
        def __init__(self, k):
            self.k = k
            return k

    yield lambda x: Odd(x[0]).k


def an_abstract_class():
    class Shape(abc.ABC):
        k = 2.0

        @abc.abstractmethod
        def area(self): ...

    yield lambda x: Shape().k * x[0]


def a_class_that_gains_a_hook():
    class Spring:
        def __init__(self, k):
            self.k = k

    def f(x):
        k = Spring(2.0).k
        return k * x[0]

    yield f
    Spring.__setattr__ = lambda self, name, value: object.__setattr__(self, name, 3 * value)
    yield f
    Spring.__getattribute__ = lambda self, name: 7.0
    yield f


def a_metaclass_that_gains_a_call():
    class Meta(type):
        pass

    class Spring(metaclass=Meta):
        def __init__(self, k):
            self.k = k

    def f(x):
        k = Spring(2.0).k
        return k * x[0]

    yield f
    Meta.__call__ = lambda cls, k: type.__call__(cls, 5 * k)
    yield f


def defaults_of_a_namedtuple_set_the_old_way():
    Point = collections.namedtuple("Point", "u v")
    Point.__new__.__defaults__ = (2.0,)
    yield (f := lambda x: Point(x[0]).u * Point(x[1]).v)
    Point.__new__.__defaults__ = (5.0,)
    yield f


def a_namedtuple_with_an_init():
    class Checked(_Point):
        def __init__(self, u, v):
            print("made")

    yield lambda x: Checked(1.0, 2.0).v * x[0]


def replace_of_a_namedtuple_skips_new():
    class Doubling(_Point):
        def __new__(cls, u, v):
            return super().__new__(cls, 2 * u, v)

    point = Doubling(1.0, 2.0)
    yield lambda x: point._replace(v=x[0]).u * point._replace(v=x[1]).v


def replace_of_a_field_that_a_namedtuple_lacks(x):
    return _Point(1.0, 2.0)._replace(w=3.0).u * x[0]


def a_namedtuple_that_overrides_a_field_and_a_method():
    class Polar(_Point):
        @property
        def u(self):
            return 3 * self[0]

        def _asdict(self):
            return {"u": self[1]}

    yield lambda x: Polar(x[0], x[1]).u * Polar(x[0], x[1])._asdict()["u"]


def a_namedtuple_that_overrides_iteration():
    class Swapped(_Point):
        def __iter__(self):
            return iter((self.v, self.u))

    point = Swapped(2.0, 3.0)

    def f(x):
        a, b = point
        return a * x[0] + b * x[1]

    yield f


def a_namedtuple_that_may_be_false():
    class Vector(typing.NamedTuple):
        u: float
        v: float

        def __bool__(self):
            return bool(self.u > 0)

    yield lambda x: (x[0] if Vector(x[0], 0.0) else 0.0) + (0.0 if Vector(x[1], 0.0) else x[1])


def a_namedtuple_with_attributes_of_its_own():
    class Weighted(_Point):
        weight = 1.0

    point = Weighted(2.0, 3.0)
    yield (f := lambda x: x[0] * point.u * point.weight)
    point.weight = 4.0
    yield f


@refused("attribute of a namedtuple")
def an_attribute_stored_on_a_namedtuple():
    class Weighted(_Point):
        weight = 1.0

    def f(x):
        point = Weighted(2.0, 3.0)
        point.weight = 4.0
        return x[0] * point.weight

    yield f


def the_helpers_of_a_namedtuple(x):
    point = _Point(x[0], x[1])._replace(v=x[2])
    return sum(point._asdict().values()) * len(point._fields) + point.index(point.v)


def a_field_that_is_a_descriptor():
    class Pos:
        def __set_name__(self, o, n):
            self.n = "_" + n

        def __get__(self, i, o):
            return 1.5 if i is None else getattr(i, self.n)

        def __set__(self, i, v):
            setattr(i, self.n, v * v)

    @dataclass
    class C:
        k: Pos = Pos()  # noqa: RUF009

    yield lambda x: C(x[0]).k * C().k


def fields_that_a_subclass_declares_again():
    @dataclass
    class A:
        a: float
        b: float = 1.0

    @dataclass
    class B(A):
        c: float = 2.0
        a: float = 5.0

    yield lambda x: B(x[0], x[1]).b * B().a * B(c=x[2]).c


def a_class_variable_is_no_field():
    @dataclass
    class A:
        n: typing.ClassVar[float] = 2.0
        a: float = 1.0

    yield (f := lambda x: A(x[0]).a * A.n * dataclasses.replace(A(), a=x[1]).a)
    A.n = 3.0
    yield f


def dataclasses_are_compared_by_their_fields():
    @dataclass(order=True)
    class A:
        a: float

    yield lambda x: x[0] * (A(1.0) == A(1.0)) + x[1] * (A(1.0) < A(2.0)) + x[2] * (A(1.0) != A(1.0))


def a_generic_class():
    T = typing.TypeVar("T")

    class G(typing.Generic[T]):
        def __init__(self, v):
            self.v = v

    yield lambda x: G(x[0]).v * G[float](2.0).v
