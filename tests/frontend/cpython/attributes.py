"""Scenarios of attribute lookup: descriptors, slots, `__getattr__`, `hasattr` and methods."""

import functools
import types

from tests.frontend.cpython.harness import refused


class _Model:
    @property
    def prior(self):
        return self._prior


class _Slotted:
    __slots__ = ("other", "prior")


def hasattr_of_a_property_that_raises():
    model = _Model()
    yield (f := lambda x, model: x[0] * x[1] + (x[2] if hasattr(model, "prior") else 0.0)), model
    model._prior = 2.0
    yield f, model


def getattr_with_a_default_of_a_property_that_raises():
    model = _Model()
    yield (f := lambda x: x[0] * x[1] * getattr(model, "prior", 1.5))
    model._prior = 2.0
    yield f


def a_slot_that_is_filled_and_emptied():
    model = _Slotted()
    yield (f := lambda x: x[0] * getattr(model, "prior", 1.5) + x[1] * hasattr(model, "prior"))
    model.prior = 2.0
    yield f
    del model.prior
    yield f


def slots_of_an_instance_made_inside(x):
    model = _Slotted()
    before = hasattr(model, "prior")
    model.prior = x[0]
    return getattr(model, "prior", 0.0) * getattr(model, "other", x[1]) + before


def a_store_to_a_name_that_is_no_slot(x):
    model = _Slotted()
    model.typo = x[0]
    return model.typo


def a_store_to_a_property_with_no_setter(x):
    model = _Model()
    model.prior = x[0]
    return x[1]


def hasattr_runs_a_property_once():
    class Counted:
        reads = 0

        @property
        def gain(self):
            self.reads += 1
            return 2.0

    model = Counted()
    yield lambda x: x[0] * hasattr(model, "gain") + x[1] * getattr(model, "gain", 0.0)


def hasattr_lets_other_exceptions_out():
    class Broken:
        @property
        def gain(self):
            raise KeyError("gain")

    yield lambda x: x[0] * hasattr(Broken(), "gain")


@refused("AttributeError")
def a_property_that_raises_for_some_values():
    class Positive:
        def __init__(self, level):
            self.level = level

        @property
        def root(self):
            if self.level < 0:
                raise AttributeError("root")
            return self.level**0.5

    yield lambda x: getattr(Positive(x[0]), "root", 1.0) * getattr(Positive(x[1]), "root", x[2])


def a_property_that_raises_falls_back_on_the_hook():
    class Forgiving(_Model):
        def __getattr__(self, name):
            if name == "prior":
                return 4.0
            raise AttributeError(name)

    model = Forgiving()
    yield (f := lambda x: x[0] * model.prior + x[1] * hasattr(model, "absent"))
    model._prior = 2.0
    yield f


def a_hook_that_delegates():
    class Proxy:
        def __init__(self, target):
            self.target = target

        def __getattr__(self, name):
            return getattr(self.target, name)

    def f(x):
        proxy = Proxy(types.SimpleNamespace(k=x[0]))
        return proxy.k * getattr(proxy, "m", x[1]) + hasattr(proxy, "k")

    yield f


class _Doubled:
    """A data descriptor that keeps its value under its own name, as validators do."""

    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        return 2 * instance.__dict__[self.name]

    def __set__(self, instance, value):
        instance.__dict__[self.name] = value


def a_data_descriptor_comes_before_the_instance():
    class Spring:
        k = _Doubled()

    spring = Spring()
    spring.k = 3.0
    yield lambda x: x[0] * spring.k


def a_descriptor_with_a_private_field():
    class Halved:
        def __get__(self, instance, owner):
            return instance._k / 2

        def __set__(self, instance, value):
            instance._k = value * value

    class Spring:
        k = Halved()

    def f(x):
        spring = Spring()
        spring.k = x[0]
        spring.k += x[1]
        return spring.k

    yield f


def a_descriptor_read_from_its_class():
    class ClassProperty:
        def __get__(self, instance, owner):
            return 3 * owner.base

    class Units:
        base = 2.0
        metre = ClassProperty()

    yield (f := lambda x: x[0] * Units.metre + x[1] * Units().metre)
    Units.base = 5.0
    yield f


def a_subclass_of_property():
    class Scaled(property):
        def __get__(self, instance, owner=None):
            return 10 * self.fget(instance)

    class Spring:
        @Scaled
        def k(self):
            return 2.0

    spring = Spring()

    def f(x):
        k = spring.k
        return x[0] * k

    yield f


def a_cached_property():
    class Table:
        made = 0

        @functools.cached_property
        def scale(self):
            self.made += 1
            return 2.0 * self.made

    table = Table()

    def f(x):
        own = Table()
        scale = table.scale
        return x[0] * scale + x[1] * own.scale * own.scale

    yield f
    del table.scale
    yield f


def special_methods_are_looked_up_on_the_class():
    class Sized:
        def __len__(self):
            return 2

    sized = Sized()
    sized.__len__ = lambda: 5
    yield lambda x: x[0] * len(sized) + x[1] * sized.__len__()


def class_and_static_methods_by_every_route():
    class Base:
        k = 2.0

        @classmethod
        def scaled(cls, v):
            return cls.k * v

        @staticmethod
        def squared(v):
            return v * v

    class Derived(Base):
        k = 3.0

        @classmethod
        def scaled(cls, v):
            return super().scaled(v) + cls.squared(v)

    yield lambda x: Base.scaled(x[0]) + Derived().scaled(x[1]) * Derived.squared(x[2])


def super_in_a_diamond():
    class Root:
        @property
        def k(self):
            return 2.0

        def f(self, v):
            return v

    class Left(Root):
        def f(self, v):
            return 2 * super().f(v)

    class Right(Root):
        def f(self, v):
            return super().f(v) ** 2 * super().k

    class Both(Left, Right):
        pass

    yield lambda x: Both().f(x[0]) + Left().f(x[1])


def super_lacks_the_attribute():
    class Lonely:
        def f(self, v):
            return v * hasattr(super(), "f") + super().f(v)

    yield lambda x: Lonely().f(x[0])


def bound_methods_are_equal_and_have_names():
    class Model:
        def fast(self, v):
            return v

        def slow(self, v):
            return v * v

    model = Model()
    model.chosen = model.slow

    def f(x):
        k = 2.0 if model.chosen == model.slow else 3.0
        return k * model.chosen(x[0]) + len(model.fast.__name__) * x[1]

    yield f
    model.chosen = model.fast
    yield f


def a_partial_has_attributes():
    def scaled(v, k):
        return k * v

    step = functools.partial(scaled, k=2.0)
    step.weight = 3.0
    yield lambda x: step(x[0]) * step.keywords["k"] * step.weight


@refused("attribute of a function")
def a_function_made_inside_has_attributes(x):
    def square(v):
        square.calls += 1
        return v * v

    square.calls = 0
    return square(x[0]) + square(x[1]) * square.calls


@refused("attribute of a function")
def a_wrapper_has_the_name_of_what_it_wraps(x):
    def square(v):
        return v * v

    @functools.wraps(square)
    def doubled(v):
        return 2 * square(v)

    return doubled(x[0]) * len(doubled.__name__)


def a_class_attribute_that_the_function_counts_in():
    class Counter:
        calls = 0

    counter = Counter()

    def f(x):
        before = counter.calls
        Counter.calls += 1
        return x[0] * before + x[1] * counter.calls + x[2] * Counter.calls

    yield f


def an_attribute_that_is_deleted():
    class Spring:
        k = 2.0

    spring = Spring()

    def f(x):
        before = spring.k
        del spring.k
        return x[0] * before + x[1] * spring.k

    spring.k = 3.0
    yield f


def an_attribute_set_on_some_paths_hides_the_class(x):
    class_level = _Model()
    if x[0] > 0:
        class_level._prior = x[1]
    return class_level.prior * x[2]


def a_missing_method_of_a_string(x):
    unit = "m"
    _ = unit.absent
    return x[0]


def a_missing_attribute_of_a_list(x):
    return x[0] * hasattr([x[1]], "append") + x[1] * hasattr((x[2],), "append") + [1.0].size


def callable_asks_the_class():
    class Plain:
        pass

    plain = Plain()
    yield (f := lambda x: x[0] * callable(plain) + x[1] * callable(Plain))
    Plain.__call__ = lambda self: None
    yield f


def hasattr_of_what_an_earlier_pass_stored():
    class F:
        def step(self, v):
            if not hasattr(self, "prev"):
                self.prev = v
            out = v * self.prev
            self.prev = v
            return out

    def f(x):
        g = F()
        total = 0.0
        for v in x:
            total += g.step(v)
        return total

    yield f
    g = F()
    yield lambda x: g.step(2.0) * x[0]


def a_private_name_by_getattr():
    class A:
        def __init__(self, v):
            self.__v = v

        def get(self):
            return getattr(self, "__v", 2.0) * self.__v * hasattr(self, "_A__v")

    yield lambda x: A(x[0]).get()
