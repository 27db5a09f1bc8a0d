"""The source that has to travel with a pickled function.

cloudpickle sends lambdas, local functions and those of a script or a notebook as bytecode, and a
worker may have no file or cell to find their text in. Other functions it imports, text and all.
"""

from __future__ import annotations

import collections
import contextlib
import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from tapec.frontend import source
from tapec_runtime.errors import CompileError
from tapec_runtime.introspection import names_in

# Functions are found near the start of the search. What lies further on is data.
_MOST_OBJECTS = 20_000


class Sources:
    """Pickles as the texts of those functions, within a callable's reach, that go as bytecode.

    Unpickling it makes those texts known to the new process, and gives None.
    """

    def __init__(self, function: Any) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        texts = set()
        for function in _unimportable_functions(self._function):
            with contextlib.suppress(CompileError):
                lines = source.lines_of(function.__code__, function.__globals__)
                texts.add((function.__code__.co_filename, "".join(lines)))
        return _receive, (sorted(texts),)


def _receive(texts: list[tuple[str, str]]) -> None:
    for file_name, text in texts:
        source.offer(file_name, text)
        source.offer(source.PICKLED_FILE, text)


def _unimportable_functions(root: Any) -> Iterator[FunctionType]:
    pending, seen = collections.deque([root]), {id(root)}
    while pending:
        item = pending.popleft()
        if isinstance(item, FunctionType):
            parts: list[Any] = [item.__closure__, item.__defaults__, item.__kwdefaults__]
            if item.__globals__.get("__name__") == "__main__" or "<" in item.__qualname__:
                yield item
                parts += map(item.__globals__.get, names_in(item.__code__))
        elif isinstance(item, type):
            is_importable = item.__module__ != "__main__" and "<" not in item.__qualname__
            parts = [] if is_importable else [*vars(item).values(), *item.__bases__]
        else:
            is_searched = not isinstance(item, ModuleType) and len(seen) < _MOST_OBJECTS
            parts = gc.get_referents(item) if is_searched else []
        for part in parts:
            if gc.is_tracked(part) and id(part) not in seen:
                seen.add(id(part))
                pending.append(part)
