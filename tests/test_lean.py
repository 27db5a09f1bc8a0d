"""The compiler's own `dataclass` behaves as the standard one does."""

import copy
import dataclasses

import pytest

from tapec.system import lean

pytestmark = pytest.mark.parametrize("decorator", [dataclasses.dataclass, lean.dataclass])


def classes(decorator, **options):
    @decorator(**options)
    class Base:
        name: str

    @decorator(**options)
    class Node(Base):
        size: int = dataclasses.field(default=1, repr=False)
        parts: tuple = dataclasses.field(default_factory=tuple)

    return Base, Node


@pytest.mark.parametrize("frozen", [False, True])
def test_fields_defaults_and_patterns(decorator, frozen):
    base, node = classes(decorator, frozen=frozen)
    assert vars(node("a", parts=(2,))) == {"name": "a", "size": 1, "parts": (2,)}
    assert repr(node("a")).endswith(".Node(name='a', parts=())")
    assert dataclasses.replace(node("a"), size=2) == node("a", 2) != node("a") != base("a")
    assert copy.deepcopy(node("a")) == node("a")
    assert node.__match_args__ == ("name", "size", "parts")
    with pytest.raises(TypeError):
        node()


def test_hashing_follows_equality(decorator):
    node = classes(decorator, frozen=True)[1]
    assert len({node("a"), node("a"), node("b")}) == 2
    node = classes(decorator, eq=False)[1]
    assert len({node("a"), node("a")}) == 2
    with pytest.raises(TypeError):
        hash(classes(decorator)[1]("a"))


def test_a_frozen_instance_cannot_change(decorator):
    instance = classes(decorator, frozen=True)[1]("a")
    with pytest.raises(dataclasses.FrozenInstanceError):
        instance.size = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del instance.name
