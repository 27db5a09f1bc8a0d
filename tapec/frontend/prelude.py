"""Builtins and container methods, written in the Python that the front end takes.

These are inlined, never called: an active value needs no more than the loops and stores here.
"""

from __future__ import annotations

from typing import Any

from tapec_runtime.kernels import slice_ends
from tapec_runtime.registry import nondifferentiable


def unchanged(value: Any) -> Any:
    return value


def listed(iterable: Any = ()) -> Any:
    items = []
    for item in iterable:
        items.append(item)
    return items


def concatenated(first: Any, second: Any) -> Any:
    items = listed(first)
    extend(items, second)
    return items


def repeated(sequence: Any, count: Any) -> Any:
    items: list[Any] = []
    for _ in range(count):
        extend(items, sequence)
    return items


def sliced(sequence: Any, part: slice) -> Any:
    start, stop, step = slice_ends(part.start, part.stop, part.step, len(sequence))
    return [sequence[position] for position in range(start, stop, step)]


def extend(items: Any, more: Any) -> None:
    for item in listed(more) if more is items else more:
        items.append(item)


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


def extreme(largest: bool, iterable: Any, /, *, key: Any = None, **options: Any) -> Any:
    best = score = None
    for item in iterable:
        if key is None:
            best = item if best is None else max(best, item) if largest else min(best, item)
        else:
            found = key(item)
            if score is None or (found > score if largest else found < score):
                best, score = item, found
    if best is None:
        if "default" not in options:
            raise ValueError("iterable argument is empty")
        return options["default"]
    return best


def reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    result = initial[0] if initial else None
    for item in iterable:
        result = item if not initial and result is None else function(result, item)
    if not initial and result is None:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def filtered(function: Any, iterable: Any, /) -> Any:
    return [item for item in iterable if (item if function is None else function(item))]


def accumulated(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    totals = [] if initial is None else [initial]
    for item in iterable:
        if len(totals) > 0:
            item = totals[-1] + item if func is None else func(totals[-1], item)
        totals.append(item)
    return totals


def chained(*iterables: Any) -> Any:
    return flattened(iterables)


def flattened(iterables: Any, /) -> Any:
    return [item for iterable in iterables for item in iterable]


def starmapped(function: Any, iterable: Any, /) -> Any:
    return [function(*item) for item in iterable]


def pairs(iterable: Any) -> Any:
    items = listed(iterable)
    return [(items[i], items[j]) for i in range(len(items)) for j in range(i + 1, len(items))]


def mapping(source: Any = (), /, **more: Any) -> Any:
    made: dict[Any, Any] = {}
    update(made, source, **more)
    return made


def update(target: Any, source: Any = (), /, **more: Any) -> None:
    for key, value in source.items() if isinstance(source, dict) else source:
        target[key] = value
    for key, value in more.items():
        target[key] = value


def get(source: Any, key: Any, default: Any = None) -> Any:
    return source[key] if key in source else default  # noqa: SIM401


def setdefault(target: Any, key: Any, default: Any = None) -> Any:
    if key not in target:
        target[key] = default
    return target[key]


def pop(target: Any, key: Any, default: Any) -> Any:
    return target.pop(key) if key in target else default


def values(source: Any) -> Any:
    return [source[key] for key in source]


def items(source: Any) -> Any:
    return [(key, source[key]) for key in source]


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
        return self.entries

    def __getattr__(self, name: str) -> Any:
        return getattr(self.entries, name)


LIST_METHODS = {"extend": extend, "reverse": reverse, "clear": clear, "sort": sort, "copy": listed}
DICT_METHODS = {
    "get": get,
    "setdefault": setdefault,
    "pop": pop,
    "update": update,
    "copy": mapping,
    "values": values,
    "items": items,
}
