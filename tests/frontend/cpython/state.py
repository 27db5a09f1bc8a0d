"""Scenarios in which a class, an enum, a module or a library changes between calls or in one."""

import abc
import builtins
import enum
import fractions
import functools
import math
import os
import sys
import types
import typing
import weakref
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pytest
import scipy.constants
import scipy.special
import scipy.stats

from tests.frontend.cpython.harness import refused


class _Box:
    def __init__(self, v):
        self.v = v


def a_property_and_an_attribute_of_an_enum():
    table = {"iron": 2.0}

    class Material(enum.Enum):
        iron = 1

        @property
        def density(self):
            return table[self.name]

    Material.iron.price = 3.0
    yield (f := lambda x: x[0] * Material.iron.density + x[1] * Material.iron.price)
    table["iron"] = 5.0
    yield f
    Material.iron.price = 7.0
    yield f


def a_method_and_a_mutable_value_of_an_enum():
    class Gas(enum.Enum):
        air = [1.4]  # noqa: RUF012
        argon = [1.67]  # noqa: RUF012

        def speed(self, t):
            return (self.value[0] * t) ** 0.5

    yield (f := lambda x, gas: gas.speed(x[0]) + x[1] * (gas is Gas.air)), Gas.air
    yield f, Gas.argon
    Gas.argon.value[0] = 2.0
    yield f, Gas.argon


def enums_that_are_numbers_or_text():
    class Order(enum.IntEnum):
        first = 1
        second = 2

    class Kind(str, enum.Enum):  # noqa: UP042
        soft = "soft"

    def f(x):
        k = (
            Order.second.value
            + len(Kind.soft.name)
            + (Kind.soft == "soft")
            + len(Kind.soft.upper())
        )
        return k * x[Order.first] ** Order.second * (Order.first < Order.second)

    yield f


def an_enum_with_its_own_operators():
    settings = {"truth": True, "text": "a"}

    class Switch(enum.Enum):
        on = 1

        def __bool__(self):
            return settings["truth"]

        def __str__(self):
            return settings["text"]

        def __eq__(self, other):
            return settings["truth"]

        __hash__ = enum.Enum.__hash__

    def f(x):
        return (x[0] if Switch.on else x[1]) * len(f"{Switch.on}") + x[2] * (Switch.on == 1)

    yield f
    settings.update(truth=False, text="abc")
    yield f


def members_of_an_enum_as_keys_and_items():
    class Axis(enum.Enum):
        u = 0
        v = 1

    weights = {Axis.u: 2.0, Axis.v: 3.0}

    def f(x):
        total = weights[Axis.v] * x[0] * len(Axis) + x[1] * Axis["v"].value + x[2] * Axis(1).value
        for axis in Axis:
            total += x[axis.value] * (axis in (Axis.u,))
        return total

    yield f
    weights[Axis.v] = 5.0
    yield f


def a_property_and_an_attribute_of_a_metaclass():
    table = {"iron": 2.0}

    class Meta(type):
        price = 3.0

        @property
        def density(cls):
            return table["iron"]

    class Config(metaclass=Meta):
        density = 100.0

    yield (f := lambda x: x[0] * Config.density + x[1] * Config.price)
    table["iron"] = 5.0
    yield f
    Meta.price = 7.0
    yield f


def the_hooks_and_operators_of_a_metaclass():
    table = {"k": 2.0}

    class Meta(type):
        def __getattr__(cls, name):
            if name in table:
                return table[name]
            raise AttributeError(name)

        def __len__(cls):
            return len(table)

        def __bool__(cls):
            return "m" in table

    class Config(metaclass=Meta):
        pass

    yield (f := lambda x: x[0] * Config.k * len(Config) + (x[1] if Config else x[2]))
    table.update(k=3.0, m=1.0)
    yield f


def a_metaclass_that_sees_every_read():
    table = {"k": 2.0}

    class Meta(type):
        def __getattribute__(cls, name):
            return table["k"] if name == "k" else super().__getattribute__(name)

    class Config(metaclass=Meta):
        k = 100.0

    def f(x):
        k = Config.k
        return x[0] * k

    yield f
    table["k"] = 3.0
    yield f


def the_hook_of_a_module():
    table = {"iron": 2.0}

    def lookup(name):
        if name in table:
            return table[name]
        raise AttributeError(name)

    settings = types.ModuleType("settings")
    settings.__getattr__ = lookup
    yield (f := lambda x: x[0] * settings.iron + x[1] * getattr(settings, "tin", 0.0))
    table.update(iron=5.0, tin=3.0)
    yield f
    settings.iron = 7.0
    yield f


def a_module_with_a_class_of_its_own():
    table = {"k": 2.0}

    class Settings(types.ModuleType):
        @property
        def k(self):
            return table["k"]

    settings = Settings("settings")
    yield (f := lambda x: x[0] * settings.k)
    table["k"] = 3.0
    yield f


def a_module_that_gains_an_attribute():
    settings = types.ModuleType("settings")
    yield (f := lambda x: x[0] * settings.k)
    settings.k = 2.0
    yield f


def a_module_that_the_function_changes():
    settings = types.ModuleType("settings")
    settings.k = 1.0

    def f(x):
        before = settings.k
        settings.k = 2 * before
        return x[0] * before + x[1] * settings.k

    yield f


def a_constant_of_a_library():
    yield (f := lambda x: x[0] * scipy.constants.g + x[1] * math.tau * np.e)
    with mock.patch.object(scipy.constants, "g", 1.62):
        yield f
    with mock.patch.object(math, "tau", 6.0), mock.patch.object(np, "e", 3.0):
        yield f


def a_constant_of_a_library_that_the_function_changes():
    def f(x):
        before = scipy.constants.g
        scipy.constants.g = before + 1
        return x[0] * before + x[1] * scipy.constants.g

    with mock.patch.object(scipy.constants, "g", 1.0):
        yield f


def a_table_of_a_library():
    table = scipy.constants.physical_constants
    yield (f := lambda x: x[0] * scipy.constants.physical_constants["electron g factor"][0])
    with mock.patch.dict(table, {"electron g factor": (2.0, "", 0.0)}):
        del table
        yield f


def a_library_that_gains_an_attribute():
    yield (f := lambda x: x[0] * hasattr(np, "gain") + x[1] * getattr(math, "gain", 1.0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "gain", 2.0, raising=False)
        patch.setattr(math, "gain", 3.0, raising=False)
        del patch
        yield f


def a_function_of_a_library_that_is_replaced():
    yield (f := lambda x: np.sum(np.sinc(x)) + math.erf(x[0]))
    with mock.patch.object(np, "sinc", lambda v: v * v), mock.patch.object(math, "erf", math.exp):
        yield f


def a_builtin_that_is_replaced():
    yield (f := lambda x: x[0] * ord("a"))
    with mock.patch.object(builtins, "ord", lambda letter: 2):
        yield f


def a_name_that_is_put_among_the_builtins():
    with mock.patch.object(builtins, "GAIN", 2.0, create=True):
        yield (f := lambda x: x[0] * GAIN)  # noqa: F821
        builtins.GAIN = 3.0
        yield f
    yield f


def settings_of_the_standard_library():
    def f(x):
        return x[0] * float(os.environ["TAPEC_TEST_GAIN"]) + x[1] * sys.tracebacklimit

    for gain in (200, 300):
        with (
            mock.patch.dict(os.environ, TAPEC_TEST_GAIN=str(gain)),
            mock.patch.object(sys, "tracebacklimit", gain, create=True),
        ):
            yield f


def a_module_that_is_imported_anew():
    def f(x):
        import tapec_test_settings
        from tapec_test_settings import k

        return x[0] * tapec_test_settings.k + x[1] * k

    for k in (2.0, 3.0):
        settings = types.ModuleType("tapec_test_settings")
        settings.k = k
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, settings.__name__, settings)
            del patch
            yield f


def a_class_that_changes_its_base():
    class Root:
        pass

    class Soft(Root):
        k = 2.0

    class Hard(Root):
        k = 3.0

    class Spring(Soft):
        pass

    spring = Spring()
    yield (f := lambda x: x[0] * spring.k + x[1] * isinstance(spring, Soft))
    Spring.__bases__ = (Hard,)
    yield f
    spring.__class__ = Soft
    yield f


@refused("assignment to `__class__`")
def an_instance_that_changes_its_class_in_the_call():
    class Soft:
        k = 2.0

    class Hard:
        k = 3.0

    spring = Soft()

    def f(x):
        before = spring.k
        spring.__class__ = Hard if isinstance(spring, Soft) else Soft
        return x[0] * before + x[1] * spring.k

    yield f


def a_class_that_is_registered_later():
    class Elastic(abc.ABC):  # noqa: B024
        pass

    class Spring:
        pass

    spring = Spring()
    yield (f := lambda x: x[0] if isinstance(spring, Elastic) else x[1])
    Elastic.register(Spring)
    yield f


def a_metaclass_that_decides_what_is_an_instance():
    class Meta(type):
        def __instancecheck__(cls, instance):
            return instance.k > 0

    class Positive(metaclass=Meta):
        pass

    spring = types.SimpleNamespace(k=1.0)
    yield (f := lambda x: x[0] if isinstance(spring, Positive) else x[1])
    spring.k = -1.0
    yield f


def the_name_of_a_class():
    class Spring:
        pass

    yield (f := lambda x: x[0] * len(Spring.__name__) + x[1] * len(type(Spring()).__name__))
    Spring.__name__ = "S"
    yield f


def a_setter_that_is_replaced():
    class Spring:
        k = property(lambda self: self._k, lambda self, k: setattr(self, "_k", k))

    def f(x):
        spring = Spring()
        spring.k = x[0]
        return spring.k

    yield f
    Spring.k = Spring.k.setter(lambda self, k: setattr(self, "_k", k * k))
    yield f


def an_operator_that_is_added():
    class Box:
        pass

    box = Box()
    yield (f := lambda x: x[0] if box else x[1])
    Box.__len__ = lambda self: 0
    yield f


def an_attribute_of_a_function_and_the_keywords_of_a_partial():
    def scaled(v, k):
        return scaled.gain * k * v

    scaled.gain = 2.0
    step = functools.partial(scaled, k=3.0)
    yield (f := lambda x: step(x[0]))
    scaled.gain = 5.0
    step.keywords["k"] = 7.0
    yield f


def a_default_that_is_a_list():
    def counted(v, seen=[]):  # noqa: B006
        seen.append(1)
        return v * len(seen)

    yield lambda x: counted(x[0])


def a_key_that_is_replaced_by_an_equal_one():
    d = {1: 2.0}
    yield (f := lambda x: sum(x[0] * (k // 2 + isinstance(k, int)) * w for k, w in d.items()))
    d.clear()
    d[1.0] = 2.0
    yield f


def an_object_as_a_key_that_is_replaced_by_an_equal_one():
    @dataclass(frozen=True)
    class K:
        n: int
        w: float = field(compare=False)

    d = {K(1, 2.0): 1.0}
    yield (f := lambda x: sum(x[0] * k.w for k in d))
    d.clear()
    d[K(1, 5.0)] = 1.0
    yield f


def a_default_that_is_replaced_by_an_equal_one():
    def g(v, k=0.0):
        return math.copysign(1.0, k) * v

    yield (f := lambda x: g(x[0]))
    g.__defaults__ = (-0.0,)
    yield f


def a_range_that_is_replaced_by_an_equal_one():
    r = range(0, 1, 1)
    yield (f := lambda x: x[0] * r.step * r.stop)
    r = range(0, 2, 5)
    yield f


def a_slice_that_holds_an_array():
    s = slice(np.array(1), None)
    yield (f := lambda x: np.sum(x[s]))
    s.start[...] = 2
    yield f


def a_protocol_looks_at_the_instance():
    @typing.runtime_checkable
    class HasV(typing.Protocol):
        v: float

    b = _Box(1.0)
    yield (
        f := lambda x: x[0] * isinstance(b, HasV) + x[1] * isinstance(x[0], typing.SupportsFloat)
    )
    del b.v
    yield f


def a_proxy_has_the_class_of_its_target():
    b = _Box(2.0)
    p = weakref.proxy(b)
    yield lambda x: x[0] * p.v + x[1] * isinstance(p, _Box)


def flags():
    class F(enum.Flag):
        a = 1
        b = 2

    on = F.a
    yield (
        f := lambda x: (
            (x[0] if on & F.a else 0.0) + (x[1] if F.b in on else 0.0) + (x[2] if on else 0.0)
        )
    )
    on = F.a | F.b
    yield f
    on = F(0)
    yield f


def an_enum_with_fields():
    class Planet(enum.Enum):
        earth = (2.0, 3.0)

        def __init__(self, m, r):
            self.m, self.r = m, r

        @classmethod
        def default(cls):
            return cls.earth

    yield (f := lambda x: x[0] * Planet.earth.m * Planet.default().r * Planet.earth.value[1])
    Planet.earth.m = 7.0
    yield f


def an_ordered_enum():
    @functools.total_ordering
    class M(enum.Enum):
        a = 1
        b = 2

        def __lt__(self, o):
            return self.value < o.value

    w = {M.a: 2.0, M.b: 3.0}
    yield (
        lambda x: x[0] * (M.a < M.b) + x[1] * (M.a >= M.b) + x[2] * w[max(M.a, M.b)] * (M.a == M.a)
    )


def an_array_in_a_library():
    with mock.patch.object(scipy.constants, "g", np.array([1.0, 2.0, 3.0])):
        yield (f := lambda x: sum(x[i] * scipy.constants.g[i] for i in range(3)))
        scipy.constants.g[1] = 7.0
        yield f


def a_method_of_a_library_that_is_replaced():
    yield (f := lambda x: x[0] * float(fractions.Fraction.from_float(0.5)))
    with mock.patch.object(fractions.Fraction, "from_float", lambda v: 3.0):
        yield f


def functions_with_rules_that_are_replaced():
    yield (
        f := lambda x: scipy.stats.norm.logpdf(x[0]) + scipy.special.expit(x[1]) + np.linalg.norm(x)
    )
    with (
        mock.patch.object(scipy.stats.norm, "logpdf", lambda v: v * 3),
        mock.patch.object(scipy.special, "expit", np.sin),
        mock.patch("numpy.linalg.norm", np.sum),
    ):
        yield f


def a_cell_that_is_filled_and_emptied():
    def f(x):
        return x[0] * k  # noqa: F821

    yield f
    k = 2.0
    yield f
    del k
    yield f


@refused("has added here")
def a_class_that_the_function_adds_to():
    class C:
        pass

    def f(x):
        C.k = 2.0
        return x[0] * C().k

    yield f
