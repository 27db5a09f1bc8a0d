"""Hides the calls of a user's function that only its derivative needs.

A solver's rule first lets the solver call the function, as it would without tapec. Further calls
start from the state that the first ones started from, show nothing, and are undone afterwards.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tapec_runtime.tape.access import ATOMS, copied, read, store
from tapec_runtime.tape.graph import Value, context, plain, wrap

# Anything larger is taken for data: an array is not copied, and a container is not searched.
_LARGEST = 4096
_LIBRARIES = frozenset({"tapec", "tapec_runtime", "numpy", "scipy", "pandas", "matplotlib"})
_ABSENT: Any = object()


class Repeats:
    """Made before a solver runs, from the functions and the arguments that it is given."""

    def __init__(self, *roots: Any) -> None:
        self._roots = () if context.is_repeating else roots
        self._before = _Snapshot(self._roots)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        after, was_repeating = _Snapshot(self._roots), context.is_repeating
        # A function that changed nothing is left alone, so that other threads' changes stand.
        has_effects = self._before.restore()
        context.is_repeating = True
        try:
            yield
        finally:
            context.is_repeating = was_repeating
            if has_effects:
                after.restore()


class _Snapshot:
    """What some functions could change. Only the globals and attributes that they name count."""

    def __init__(self, roots: Any) -> None:
        #: For each thing that was saved, a test that it is unchanged and a way to put it back.
        self._saved: list[tuple[Callable[[], Any], Callable[[], Any]]] = []
        self._names: set[str] = set()
        #: Each module, class or instance that was reached, with the names already saved.
        self._spaces: list[tuple[Any, set[str]]] = []
        pending, seen = list(roots), {}
        while pending:
            thing = pending.pop()
            if id(thing) not in seen and (type(thing) not in ATOMS or type(thing) is type):
                seen[id(thing)] = thing
                pending += self._save(thing)
            if not pending:
                pending = [part for space in self._spaces for part in self._save_names(*space)]

    def restore(self) -> bool:
        """Put back whatever has changed, and tell whether anything had."""
        changed = [put_back for is_same, put_back in self._saved if not is_same()]
        for put_back in changed:
            put_back()
        return bool(changed)

    def _keep(self, get: Callable[[], Any], put: Any, same: Any = operator.is_) -> Any:
        saved = get()
        self._saved.append((lambda: same(get(), saved), lambda: put(saved)))
        return saved

    def _save(self, thing: Any) -> list[Any]:
        """Save one object's own state, and return the objects that it leads to."""
        cls = type(thing)
        if issubclass(cls, (Value, np.ndarray)):
            self._save_array(thing)
        elif cls is FunctionType:
            return self._save_function(thing)
        elif cls in (MethodType, staticmethod, classmethod):
            return [thing.__func__, getattr(thing, "__self__", None)]
        elif cls is property:
            return [thing.fget, thing.fset]
        elif cls is functools.partial:
            return [thing.func, thing.args, thing.keywords]
        elif issubclass(cls, (list, dict, set, collections.deque, tuple)):
            return self._save_container(thing)
        elif cls is np.random.Generator:
            bits = thing.bit_generator
            self._keep(lambda: bits.state, functools.partial(setattr, bits, "state"), _same_state)
        elif cls is np.random.RandomState or thing is np.random:
            self._keep(thing.get_state, thing.set_state, _same_state)
        elif cls is random.Random or thing is random:
            self._keep(thing.getstate, thing.setstate, operator.eq)
        elif thing is np:
            return [np.random] if "random" in self._names else []
        elif issubclass(cls, (type, ModuleType)):
            if _is_users(thing.__module__ if issubclass(cls, type) else thing.__name__):
                self._spaces.append((thing, set()))
                return list(getattr(thing, "__bases__", ()))
        elif _is_users(cls.__module__) or cls.__name__ == "SimpleNamespace":
            self._spaces.append((thing, set()))
            self._names.add("__call__")
            return [cls]
        return []

    def _save_array(self, array: Any) -> None:
        data = plain(array)
        is_mutable = type(data) is np.ndarray and getattr(array, "_mutable", True)
        if is_mutable and data.size <= _LARGEST and data.dtype.kind in "biufc":
            held, node = read(array)
            saved = wrap(Value._standin, copied(held), node)
            before = data.tobytes()
            self._saved.append((lambda: data.tobytes() == before, lambda: store(array, ..., saved)))

    def _save_function(self, function: FunctionType) -> list[Any]:
        if not _is_users(function.__globals__.get("__name__")):
            return [getattr(function, "__wrapped__", None)]
        self._names |= _names_in(function.__code__)
        self._spaces += [(function.__globals__, set()), (vars(function), set())]
        found = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable is unbound.
                get = functools.partial(getattr, cell, "cell_contents")
                found.append(self._keep(get, functools.partial(setattr, cell, "cell_contents")))
        return found

    def _save_container(self, container: Any) -> list[Any]:
        is_dict = isinstance(container, dict)

        def contents() -> list[Any]:
            return [*container, *container.values()] if is_dict else list(container)

        def refill(saved: list[Any]) -> None:
            container.clear()
            if is_dict:
                for key, value in zip(saved, saved[len(saved) // 2 :], strict=False):
                    container[key] = value
            else:
                (container.update if isinstance(container, set) else container.extend)(saved)

        def same(now: list[Any], saved: list[Any]) -> bool:
            return len(now) == len(saved) and all(map(operator.is_, now, saved))

        items = self._keep(contents, refill, same)
        return items if len(items) <= _LARGEST else []

    def _save_names(self, holder: Any, done: set[str]) -> list[Any]:
        names = self._names - done
        done |= names
        return [
            self._keep(functools.partial(_own, holder, name), functools.partial(_put, holder, name))
            for name in names
        ]


def _same_state(first: Any, second: Any) -> bool:
    """Compare two states of a NumPy generator, which are nests of numbers and arrays."""
    return pickle.dumps(first) == pickle.dumps(second)


def _own(holder: Any, name: str) -> Any:
    """Return a global or an attribute, without running any of the user's code."""
    if type(holder) is dict:
        return holder.get(name, _ABSENT)
    if type(getattr(type(holder), name, None)).__name__ == "member_descriptor":
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(holder, name)
    return vars(holder).get(name, _ABSENT) if type(holder).__dictoffset__ else _ABSENT


def _put(holder: Any, name: str, value: Any) -> None:
    owner: Any = type if isinstance(holder, type) else object
    if value is _ABSENT:
        (dict.pop if type(holder) is dict else owner.__delattr__)(holder, name)
    else:
        (dict.__setitem__ if type(holder) is dict else owner.__setattr__)(holder, name, value)


def _is_users(module: Any) -> bool:
    package = str(module).partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


@functools.lru_cache(maxsize=256)
def _names_in(code: CodeType) -> frozenset[str]:
    """Instrumented code has the names of attributes among its constants."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    texts = [each for each in code.co_consts if type(each) is str and each.isidentifier()]
    return frozenset(code.co_names).union(texts, *inner)
