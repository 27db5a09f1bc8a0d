"""Builtins and container methods, written in the Python that the front end takes.

These are inlined, never called: an active value needs no more than the loops and stores here.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from tapec_runtime.errors import MismatchError
from tapec_runtime.kernels import cast, slice_ends
from tapec_runtime.registry import nondifferentiable


def unchanged(value: Any) -> Any:
    return value


def as_tangent(given: Any, primal: Any, dtype: Any) -> Any:
    if given is None:
        return cast(np.zeros_like(primal)[()], dtype)
    if np.shape(given) != np.shape(primal):
        raise MismatchError(
            f"The tangent has shape {np.shape(given)}, and the argument {np.shape(primal)}.",
            "Give the tangent the same containers and shapes.",
        )
    return cast(given, dtype)


def listed(iterable: Any = ()) -> Any:
    items = []
    for item in iterable:
        items.append(item)
    return items


def concatenated(first: Any, second: Any) -> Any:
    items = listed(first)
    for item in second:
        items.append(item)
    return items


def repeated(sequence: Any, count: Any) -> Any:
    items: list[Any] = []
    for _ in range(count):
        for item in sequence:
            items.append(item)
    return items


def sliced(sequence: Any, part: slice) -> Any:
    start, stop, step = slice_ends(part.start, part.stop, part.step, len(sequence))
    return [sequence[position] for position in range(start, stop, step)]


def extend(items: Any, more: Any) -> None:
    for item in listed(more) if more is items else more:
        items.append(item)


def extend_by_list(items: Any, more: Any) -> None:
    for position in range(len(more)):  # Measured once, since it may be `items` itself.
        items.append(more[position])


def reverse(items: Any) -> None:
    for position in range(len(items) // 2):
        items[position], items[-1 - position] = items[-1 - position], items[position]


def clear(items: Any) -> None:
    for _ in range(len(items)):
        items.pop()


def sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    for position, item in enumerate(in_order(items, key=key, reverse=reverse)):
        items[position] = item


@nondifferentiable
def ranking(keys: Any, reverse: bool) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def in_order(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    items = listed(iterable)
    keys = items if key is None else [key(item) for item in items]
    return [items[position] for position in ranking(keys, reverse)]


def total(iterable: Any, /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def some(iterable: Any) -> bool:
    return any(item for item in iterable)


def every(iterable: Any) -> bool:
    return all(item for item in iterable)


def contains(sequence: Any, wanted: Any) -> bool:
    return any(item is wanted or item == wanted for item in sequence)


# An item may itself be None, so one that is kept for a later pass is kept in a tuple.


def extreme(largest: bool, iterable: Any, default: Any, key: Any) -> Any:
    best: Any = None
    for item in iterable:
        if key is None:
            best = (
                item if best is None else max(best[0], item) if largest else min(best[0], item),
            )
        else:
            score = key(item)
            if best is None or (score > best[1] if largest else score < best[1]):
                best = item, score
    if best is None:
        if not default:
            raise ValueError("iterable argument is empty")
        return default[0]
    return best[0]


def reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    if initial:
        (result,) = initial
        for item in iterable:
            result = function(result, item)
        return result
    held = None
    for item in iterable:
        held = (item if held is None else function(held[0], item),)
    if held is None:
        raise TypeError("reduce() of empty iterable with no initial value")
    return held[0]


def accumulator(function: Any) -> Any:
    """Return the function that takes each item to the running total."""
    held = None

    def step(item: Any) -> Any:
        nonlocal held
        if held is not None:
            item = held[0] + item if function is None else function(held[0], item)
        held = (item,)
        return item

    return step


def filtered(function: Any, iterable: Any) -> Any:
    for item in iterable:
        if item if function is None else function(item):
            yield item


def flattened(iterables: Any) -> Any:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028
            yield item


def successive(iterable: Any) -> Any:
    last = None
    for item in iterable:
        if last is not None:
            yield last[0], item
        last = (item,)


def pairs(items: Any) -> Any:
    for i in range(len(items)):
        for j in range(i + 1, len(items)):
            yield items[i], items[j]


def crossed(pool: Any, *pools: Any) -> Any:
    for item in pool:
        for others in itertools.product(*pools):
            yield (item, *others)


def fetch(items: Any, position: int) -> Any:
    """Stands for the tuple that some zipped `Items` have at a position, or None past their end."""


def zipped(before: Any, generator: Any, after: Any, strict: bool) -> Any:
    """Zip a generator with the arguments before it and after it, where there are any."""
    position = 0
    head = fetch(before, position)
    if head is None and not strict:
        return
    for item in generator:
        tail = fetch(after, position)
        if head is None or tail is None:
            if strict:
                raise ValueError("zip() arguments differ in length")
            return
        yield (*head, item, *tail)
        position += 1
        head = fetch(before, position)
        if head is None and not strict:
            return
    if strict and (head or fetch(after, position)):
        raise ValueError("zip() arguments differ in length")


def mapping(source: Any = (), /, **more: Any) -> Any:
    made: dict[Any, Any] = {}
    update(made, source, **more)
    return made


def update(target: Any, source: Any = (), /, **more: Any) -> None:
    if hasattr(source, "keys"):
        for key in source if isinstance(source, dict) else source.keys():
            target[key] = source[key]
    else:
        for key, value in source:
            target[key] = value
    for key, value in more.items():
        target[key] = value


def get(source: Any, key: Any, default: Any = None, /) -> Any:
    return source[key] if key in source else default  # noqa: SIM401


def setdefault(target: Any, key: Any, default: Any = None, /) -> Any:
    if key not in target:
        target[key] = default
    return target[key]


def pop(target: Any, key: Any, default: Any, /) -> Any:
    return target.pop(key) if key in target else default


def divides_by_zero(x: Any, y: Any) -> Any:
    return y == 0


def is_negative(x: Any) -> Any:
    return x < 0


def is_not_positive(x: Any) -> Any:
    return x <= 0


def is_past_one(x: Any) -> Any:
    return abs(x) > 1


def overflows_exp(x: Any) -> Any:
    return 709.782712893384 < x < math.inf


def lacks(mapping: Any, key: Any) -> Any:
    return key not in mapping


def is_outside(sequence: Any, position: Any) -> Any:
    return not -len(sequence) <= position < len(sequence)


def between(iterable: Any, start: Any, stop: Any) -> Any:
    """`itertools.islice`, which asks for no item past the last that it gives."""
    if start < 0 or (stop is not None and stop < 0):
        raise ValueError("Indices for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
    if stop is None or max(start, stop) > 0:
        for position, item in enumerate(iterable):
            if position >= start:
                yield item
            if stop is not None and position + 1 >= max(start, stop):
                return


def counting(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


def leading(test: Any, iterable: Any) -> Any:
    for item in iterable:
        if not test(item):
            return
        yield item


def own_names(instance: Any) -> Any:
    """Stands for the keys of an instance's `__dict__`."""


def own_value(instance: Any, name: str, *value: Any) -> Any:
    """Stands for reading an entry of an instance's `__dict__` or, given a value, for setting it."""


class Attributes:
    """Stands for the `__dict__` of an instance, so long as it never leaves the compiled code."""

    instance: Any

    def __getitem__(self, name: Any) -> Any:
        return own_value(self.instance, name)

    def __setitem__(self, name: Any, value: Any) -> None:
        own_value(self.instance, name, value)

    def __contains__(self, name: Any) -> bool:
        return name in own_names(self.instance)

    def __len__(self) -> int:
        return len(own_names(self.instance))

    def __iter__(self) -> Any:
        return iter(own_names(self.instance))

    def __eq__(self, other: object) -> Any:
        return real(self) == other

    def __getattr__(self, name: str) -> Any:
        if name in ("keys", "values", "items", "copy"):
            return getattr({key: self[key] for key in self}, name)
        if name in ("get", "setdefault", "update"):
            return functools.partial(DICT_METHODS[name], self)
        return getattr(real(self), name)


def real(value: Any) -> Any:
    """Stands for an object as it exists at run time."""


class DefaultDict:
    """Stands for a `collections.defaultdict` that never leaves the compiled code."""

    factory: Any
    entries: dict[Any, Any]

    def __getitem__(self, key: Any) -> Any:
        if key not in self.entries:
            self.entries[key] = self.factory()
        return self.entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.entries

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Any:
        return iter(self.entries)

    def __eq__(self, other: object) -> Any:
        return real(self) == other

    def __getattr__(self, name: str) -> Any:
        is_shared = name in ("keys", "values", "items", "get", "pop", "setdefault", "update")
        return getattr(self.entries if is_shared else real(self), name)


LIST_METHODS = {"extend": extend, "reverse": reverse, "clear": clear, "sort": sort, "copy": listed}
DICT_METHODS: dict[str, Any] = {
    "get": get,
    "setdefault": setdefault,
    "pop": pop,
    "update": update,
    "copy": mapping,
}
