"""Saves the state that some functions can reach, so that it can be put back after a call."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import io
import operator
import pickle
import random
from collections.abc import Callable, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from tapec_runtime import packages
from tapec_runtime.introspection import names_in, nested_codes
from tapec_runtime.tape.access import ATOMS, copied, read, store
from tapec_runtime.tape.graph import Value, plain, wrap
from tapec_runtime.tape.tensor import Standin

# Anything larger is taken for data: an array is not copied, and a container is not searched.
_LARGEST = 4096
# Functions that reach more objects than this are a whole library, which is not saved.
_MOST_OBJECTS = 5_000
_ABSENT: Any = object()


class Snapshot:
    """What some functions could change. Only the globals and attributes that they name count.

    Large arrays and tables are left out, unless it is `whole` or they are listed in `also`, or for
    arrays with `every_array`. With `all_or_none`, it stays empty if the functions reach something
    that cannot be saved.
    """

    def __init__(
        self,
        roots: Any,
        *,
        whole: bool = False,
        also: Sequence[Any] = (),
        all_or_none: bool = True,
        every_array: bool = False,
    ) -> None:
        #: For each thing that was saved, a test that it is unchanged and a way to put it back.
        self._saved: dict[Any, tuple[Callable[[], Any], Callable[[], Any]]] = {}
        self._is_whole, self._also = whole, set(map(id, also))
        self._largest_array = np.inf if whole or every_array else _LARGEST
        #: The names that the functions use, and whether they reach state that cannot be saved.
        self.names: set[str] = set()
        self.reaches_outside = False
        #: Each module, class or instance that was reached, by its `id`.
        self._spaces: dict[int, _Space] = {}
        pending, seen = [*roots, *also], {}
        while pending:
            thing = pending.pop()
            if id(thing) not in seen and (type(thing) not in ATOMS or type(thing) is type):
                seen[id(thing)] = thing
                pending += self._save(thing)
            self.reaches_outside |= len(self._spaces) > _MOST_OBJECTS
            if all_or_none and self.reaches_outside:
                self._saved, self._spaces = {}, {}
                return
            if not pending:
                pending = [x for space in self._spaces.values() for x in space.named(self.names)]

    def changes(self) -> list[Any]:
        """Return a key for each thing that has changed. Snapshots agree on the keys."""
        spaces = self._spaces.items()
        attributes = [
            (key, name) for key, x in spaces for name in x.changes() if name in self.names
        ]
        return [key for key, (is_same, _) in self._saved.items() if not is_same()] + attributes

    def covers(self, key: Any) -> bool:
        if type(key) is tuple:
            return key[0] in self._spaces and key[1] in self.names
        return key in self._saved

    def restore(self) -> bool:
        """Put back whatever has changed, and tell whether anything had."""
        changed = self.changes()
        for key in changed:
            if type(key) is tuple:
                self._spaces[key[0]].restore(key[1])
            else:
                self._saved[key][1]()
        return bool(changed)

    def _keep(self, key: Any, get: Callable[[], Any], put: Any, same: Any = operator.is_) -> Any:
        saved = get()
        self._saved[key] = lambda: same(get(), saved), lambda: put(saved)
        return saved

    def _save(self, thing: Any) -> list[Any]:
        """Save one object's own state, and return the objects that it leads to."""
        cls, key = type(thing), id(thing)
        if issubclass(cls, (Value, np.ndarray)):
            self._save_array(thing)
        elif cls is FunctionType:
            return self._save_function(thing)
        elif cls in (MethodType, staticmethod, classmethod):
            return [thing.__func__, getattr(thing, "__self__", None)]
        elif cls is BuiltinFunctionType:
            return [thing.__self__]
        elif cls is property:
            return [thing.fget, thing.fset]
        elif cls is functools.partial:
            return [thing.func, thing.args, thing.keywords]
        elif issubclass(cls, (list, dict, set, collections.deque, tuple)):
            return self._save_container(thing)
        elif cls is np.random.Generator:
            return [thing.bit_generator]
        elif issubclass(cls, np.random.BitGenerator):
            put = functools.partial(setattr, thing, "state")
            self._keep(key, lambda: thing.state, put, _same_state)
        elif cls is np.random.RandomState:
            self._keep(key, functools.partial(thing.get_state, False), thing.set_state, _same_state)
        elif cls is random.Random:
            self._keep(key, thing.getstate, thing.setstate, operator.eq)
        elif thing is np:
            return [np.random] if "random" in self.names else []
        elif thing is np.random or thing is random:
            return [thing.random.__self__]
        elif issubclass(cls, (type, ModuleType)):
            if self._is_users(thing.__module__ if issubclass(cls, type) else thing.__name__):
                self._add_space(thing)
                # Operators and constructors run an object's special methods without naming them.
                members = vars(thing).items() if issubclass(cls, type) else ()
                special = [x for name, x in members if name[:2] == "__" and name != "__repr__"]
                return [*getattr(thing, "__bases__", ()), *filter(inspect.isfunction, special)]
        elif issubclass(cls, io.IOBase):
            self.reaches_outside |= not issubclass(cls, (io.TextIOWrapper, io.StringIO))
        elif self._is_users(cls.__module__) or cls is SimpleNamespace:
            self._add_space(thing)
            return [cls]
        elif hasattr(cls, "__next__"):
            self.reaches_outside = True
        elif self._is_whole and hasattr(cls, "_update_inplace"):  # A Series or a DataFrame.
            self._keep(
                key, thing.copy, lambda saved: thing._update_inplace(saved.copy()), cls.equals
            )
        elif cls.__dictoffset__:  # A derivative, or some other wrapper.
            return [vars(thing).get("__wrapped__")]
        return []

    def _add_space(self, holder: Any) -> None:
        if id(holder) not in self._spaces:
            self._spaces[id(holder)] = _Space(holder)

    def _is_users(self, module: Any) -> bool:
        package = packages.package_named(module)
        if package in packages.UNSAVED or packages.is_standard(package):
            self.reaches_outside |= package.lstrip("_") not in packages.CONTAINED
            return False
        return True

    def _save_array(self, array: Any) -> None:
        data = plain(array)
        is_mutable = type(data) is np.ndarray and getattr(array, "_mutable", True)
        is_wanted = id(array) in self._also or np.size(data) <= self._largest_array
        if is_mutable and is_wanted and data.dtype.kind in "biufc":
            held, node = read(array)
            saved = wrap(Standin, copied(held), node)
            self._saved[id(array)] = (
                lambda: data.tobytes() == saved._primal.tobytes(),
                lambda: store(array, ..., saved),
            )

    def _save_function(self, function: FunctionType) -> list[Any]:
        if not self._is_users(function.__globals__.get("__name__")):
            return [getattr(function, "__wrapped__", None)]
        self.names |= _names_in(function.__code__)
        self._add_space(function.__globals__)
        self._add_space(vars(function))
        found = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable is unbound.
                get = functools.partial(getattr, cell, "cell_contents")
                put = functools.partial(setattr, cell, "cell_contents")
                found.append(self._keep(id(cell), get, put))
        return found

    def _save_container(self, container: Any) -> list[Any]:
        is_dict, length = isinstance(container, dict), len(container)
        if type(container) is list and length > _LARGEST and not self._is_whole:  # A long log.
            trim = functools.partial(container.__delitem__, slice(length, None))
            self._saved[id(container)] = lambda: len(container) == length, trim
            return []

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

        items = self._keep(id(container), contents, refill, same)
        return items if len(items) <= _LARGEST else []


class _Space:
    """The variables of a module, or the attributes of a class or an instance, as they were."""

    def __init__(self, holder: Any) -> None:
        self._holder, cls = holder, type(holder)
        bases = (vars(base) for base in cls.__mro__ if "__slots__" in vars(base))
        self._slots = [
            x for base in bases for x in base.values() if type(x) is MemberDescriptorType
        ]
        self._saved = self._now()
        self._unvisited = set(self._saved)

    def _now(self) -> dict[str, Any]:
        """Read them, without running any of the user's code."""
        holder = self._holder
        if type(holder) is dict:
            return holder.copy()
        found = dict(vars(holder)) if type(holder).__dictoffset__ else {}
        for slot in self._slots:
            with contextlib.suppress(AttributeError):  # It is empty.
                found[slot.__name__] = slot.__get__(holder)
        return found

    def named(self, names: set[str]) -> list[Any]:
        """Return the values that have these names, each only the first time it is asked for."""
        fresh = self._unvisited & names
        self._unvisited -= fresh
        return [self._saved[name] for name in fresh]

    def changes(self) -> list[str]:
        now, saved = self._now(), self._saved
        if len(now) == len(saved) and all(map(operator.is_, now.values(), saved.values())):
            return []
        return [key for key in now | saved if now.get(key, _ABSENT) is not saved.get(key, _ABSENT)]

    def restore(self, name: str) -> None:
        holder = self._holder
        owner: Any = type if isinstance(holder, type) else object
        if name not in self._saved:
            (dict.pop if type(holder) is dict else owner.__delattr__)(holder, name)
        else:
            put = dict.__setitem__ if type(holder) is dict else owner.__setattr__
            put(holder, name, self._saved[name])


def _same_state(first: Any, second: Any) -> bool:
    """Compare two states of a NumPy generator, which are nests of numbers and arrays."""
    return pickle.dumps(first) == pickle.dumps(second)


@functools.lru_cache(maxsize=8192)
def _names_in(code: CodeType) -> frozenset[str]:
    """Instrumented code has the names of attributes among its constants."""
    constants = (each for inner in nested_codes(code) for each in inner.co_consts)
    return frozenset(
        [*names_in(code), *(x for x in constants if type(x) is str and x.isidentifier())]
    )
