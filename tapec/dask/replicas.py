"""Gives each task on a worker the loss as it was sent, without compiling it for each.

A loss may write to what it captures. So every thread has a replica of its own, which is loaded
again whenever a task has changed it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import pickle
import threading
from collections.abc import Callable, Sequence
from types import CodeType, SimpleNamespace
from typing import Any

import cloudpickle

_MOST_PER_THREAD = 8
_thread = threading.local()


class Loader:
    """Unpickles functions onto the code objects and global dicts that it gave them last time.

    A guard knows a function by those two, so compiled code still serves. The values of the
    globals, cells and defaults are new.
    """

    def __init__(self) -> None:
        self._codes: dict[tuple[CodeType, str], CodeType] = {}
        #: By their order in the pickle, and the first code that uses each.
        self._namespaces: dict[tuple[int, int], dict[str, Any]] = {}

    def load(self, data: bytes, parts: Sequence[Any] = ()) -> Any:
        """Return what was pickled, with `parts` in its gaps."""
        homes: dict[int, dict[str, Any]] = {}

        def rehoused(make: Callable[..., Any], code: CodeType, namespace: Any, *rest: Any) -> Any:
            code = self._codes.setdefault((code, code.co_filename), code)
            if id(namespace) not in homes:
                homes[id(namespace)] = self._namespaces.setdefault(
                    (len(homes), id(code)), namespace
                )
            return make(code, homes[id(namespace)], *rest)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, position: int) -> Any:
                return parts[position]

            def find_class(self, module: str, name: str) -> Any:
                found = super().find_class(module, name)
                makes_functions = module.startswith("cloudpickle") and name == "_make_function"
                return functools.partial(rehoused, found) if makes_functions else found

        return Unpickler(io.BytesIO(data)).load()


class Replica:
    """One thread's copy of a pickled derivative."""

    def __init__(self, code: bytes) -> None:
        self._code, self._loader = code, Loader()
        self._derivative: Any = None
        self._as_loaded: bytes | None = None
        #: For the arguments, whose classes may bring methods with them.
        self.arguments = Loader()

    def pristine(self) -> Any:
        """Return the derivative, with nothing left in it of an earlier task."""
        if self._as_loaded is None or self._as_loaded != _digest(self._derivative.primal):
            self._derivative = self._loader.load(self._code)
            self._as_loaded = _digest(self._derivative.primal)
        return self._derivative


def replica_of(code: bytes) -> Replica:
    """Return this thread's replica."""
    if not hasattr(_thread, "replica_of"):
        _thread.replica_of = functools.lru_cache(_MOST_PER_THREAD)(Replica)
    return _thread.replica_of(code)


class _StatePickler(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        # Code never changes, and a class belongs to the whole process.
        if item is not int and isinstance(item, type | CodeType):
            return int, (id(item),)
        return super().reducer_override(item)


def _digest(function: Any) -> bytes | None:
    """Return a hash of all that a function captures, or None if that no longer pickles."""
    digest = hashlib.sha256()
    with contextlib.suppress(Exception):
        _StatePickler(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL).dump(function)
        return digest.digest()
    return None
