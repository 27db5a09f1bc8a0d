"""Seeded histories of classes whose members come and go, read in every way, against CPython.

A read that the guard does not cover shows as a stale answer after a change.
"""

import contextlib
import enum
import functools
import random
import types

import pytest

from tests.frontend.cpython import harness

SEEDS = range(15)
CHANGES = 6


class NonData:
    def __init__(self, k):
        self.k = k

    def __get__(self, instance, owner):
        return self.k + (instance is None)


class Data(NonData):
    def __set__(self, instance, value):
        print("set")


def missing(self):
    raise AttributeError("k")


def members(k):
    """Return the things that a class may bind to a name."""
    return [
        k,
        int(k),
        None,
        property(lambda self: k),
        property(lambda self: k, lambda self, value: print("setter")),
        property(missing),
        NonData(k),
        Data(k),
        lambda self=None: k,
        staticmethod(lambda: k),
        classmethod(lambda cls: k),
        functools.partial(float, k) if not hasattr(functools.partial, "__get__") else k,
    ]


def hooks(k):
    """Return special methods, each of which changes what some read means."""

    def hook(self, name):
        if name == "k":
            return k
        raise AttributeError(name)

    return {
        "__getattr__": hook,
        "__bool__": lambda self: k > 5,
        "__len__": lambda self: int(k) % 2,
        "__eq__": lambda self, other: k > 5,
        "__rmul__": lambda self, other: k * other,
        "__contains__": lambda self, item: k > 5,
        "__call__": lambda self: k,
        "__getitem__": lambda self, key: (k, 1.0)[key],
    }


def stored(x, holder):
    holder.k = 4.0
    return x[0] * number(holder.k)


def number(value):
    return value() if callable(value) else 0.5 if value is None else value


READS = [
    lambda x, holder: x[0] * number(holder.k),
    lambda x, holder: x[0] * number(getattr(holder, "k", 0.25)),
    lambda x, holder: x[0] if hasattr(holder, "k") else x[1],
    lambda x, holder: x[0] * holder.k(),
    lambda x, holder: x[0] * number(type(holder).k),
    lambda x, holder: x[0] if holder else x[1],
    lambda x, holder: x[0] * (holder == 1) + x[1] * (holder != 1) + x[2] * callable(holder),
    lambda x, holder: x[0] * (2.0 * holder),
    lambda x, holder: x[0] * (1.0 in holder),
    stored,
]


def world(kind):
    """Return an object of one kind, and the objects whose attributes decide its own."""
    meta = type("Meta", (type,), {})
    if kind == "enum":
        colour = enum.Enum("Colour", "red", module=__name__)
        return colour.red, [colour, colour.red]
    if kind == "module":
        subclass = type("Settings", (types.ModuleType,), {})
        module = subclass("settings")
        return module, [subclass, module]
    slots = {"__slots__": ("other",)} if kind == "slots" else {}
    base = meta("Base", (), slots)
    derived = meta("Derived", (base,), slots)
    if kind == "class":
        return derived, [meta, base, derived]
    instance = derived()
    return instance, [base, derived] if slots else [base, derived, instance]


def change(rng, owner):
    k = float(rng.randrange(2, 10))
    if not isinstance(owner, type):
        vars(owner).pop("k", None) if rng.random() < 0.4 else vars(owner).update(k=k)
        return
    name, value = "k", rng.choice(members(k))
    if rng.random() < 0.4:
        name, value = rng.choice(list(hooks(k).items()))
    with contextlib.suppress(AttributeError):  # The metaclass may have made the name read-only.
        if name in vars(owner) and rng.random() < 0.4:
            type.__delattr__(owner, name)
        else:
            type.__setattr__(owner, name, value)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_class_that_changes_between_calls(seed):
    def scenario():
        rng = random.Random(seed)
        holder, owners = world(("instance", "slots", "class", "enum", "module")[seed % 5])
        reads = rng.sample(READS, 3)
        for _ in range(CHANGES):
            for read in reads:
                yield read, holder
            for _ in range(2):
                change(rng, rng.choice(owners))

    harness.check(scenario, "auto")
