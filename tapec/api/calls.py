"""One call of a derivative, as the code that repeats it needs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tapec.api import arguments
from tapec.api.derivative import Derivative
from tapec.api.directional import Directional
from tapec.system.signatures import Slot


class Call(NamedTuple):
    args: Sequence[Any]
    kwargs: dict[str, Any]
    slots: Sequence[Slot]

    @classmethod
    def of(cls, derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        if isinstance(derivative, Directional):
            args, kwargs = derivative._matched(args, kwargs)
        return cls(*arguments.bind(derivative.primal, derivative._wrt, args, kwargs))

    def at(self, slots: Sequence[Slot]) -> tuple[Any, ...]:
        return tuple(self.kwargs[x] if isinstance(x, str) else self.args[x] for x in slots)

    def replacing(self, slots: Sequence[Slot], values: Sequence[Any]) -> Call:
        given: dict[Slot, Any] = dict([*enumerate(self.args), *self.kwargs.items()])
        given.update(zip(slots, values, strict=True))
        args = [given[position] for position in range(len(self.args))]
        return Call(args, {name: given[name] for name in self.kwargs}, self.slots)


def chain_of(derivative: Derivative) -> list[Derivative]:
    """Return a derivative, and those that it is a derivative of."""
    chain = [derivative]
    while isinstance(inner := chain[-1].primal, Derivative) and inner._differentiates:
        if isinstance(inner, Directional):
            break
        chain.append(inner)
    return chain


def moved_slots(derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Slot]:
    """Return the arguments in which a derivative, or one inside it, differentiates."""
    bound = (arguments.bind(each.primal, each._wrt, args, kwargs) for each in chain_of(derivative))
    given = [*range(len(args)), *kwargs]
    return list(dict.fromkeys(slot for *_, slots in bound for slot in slots if slot in given))
