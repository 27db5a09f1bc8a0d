"""Stands fingerprints in for the identities that a guard holds fixed, which no process shares.

Within a process, a guard says that a class or a function is the very one that was traced. In
another, the object in its place will do if it is built alike. Fingerprinting also numbers all that
it meets, so equal fingerprints pair off the objects of two processes, and saved code refers to the
user's objects by those numbers.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import gc
import hashlib
import inspect
import itertools
import marshal
import os
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tapec.artifacts.addresses import address_of
from tapec.system.versions import stamp_of
from tapec_runtime import packages, registry
from tapec_runtime.introspection import is_immutable, names_in

#: Their `repr` says all.
ATOMS = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range}
)
# Library classes whose instances only hold other things together.
_HOLDERS = (
    *(property, staticmethod, classmethod, functools.cached_property, functools.partial),
    *(types.MethodType, types.CellType, dataclasses.Field, dataclasses._DataclassParams),  # type: ignore[attr-defined]
)
_MAPPINGS = (dict, collections.OrderedDict, types.MappingProxyType)
# A fingerprint of more objects than this would take as long as a compile.
_MOST_OBJECTS = 20_000


class Unportable(Exception):
    """Another process could not tell whether it has the same object."""


class Census:
    def __init__(self) -> None:
        self.objects: list[Any] = []
        #: The latest place of each object among them, by its `id`.
        self.numbers: dict[int, int] = {}
        # The objects of which only the class is known.
        self._vague: set[int] = set()
        self._followed: set[int] = set()
        self._budget = _MOST_OBJECTS

    def add(self, thing: Any) -> None:
        self.numbers[id(thing)] = len(self.objects)
        self.objects.append(thing)

    def of_identity(self, thing: Any) -> bytes:
        """Return the fingerprint of an object that a guard holds fixed, and number it."""
        described = self._namespace(thing) if type(thing) is dict else self._describe(thing)
        is_descriptor = hasattr(type(thing), "__get__")  # Its class has said all about it.
        if type(thing) in (list, set) or (id(thing) in self._vague and not is_descriptor):
            raise Unportable(f"an instance of {type(thing).__qualname__}")
        if thing is not None:
            self.add(thing)
        return _digest(described)

    def of_rule(self, function: Any) -> bytes:
        """Return the fingerprint of the rule that the user has given a function, if any."""
        rule = registry.added_rule(function) if callable(function) else None
        return _digest(self._describe(rule, follows=True)) if rule else b""

    def of_library_rules(self) -> bytes:
        """The same for every library's function, which tapec's own rules may call unguarded."""
        functions = (each for each in registry.added_spellings() if is_librarys(each))
        return _digest([(self._describe(each), self.of_rule(each)) for each in functions])

    def _describe(self, thing: Any, follows: bool = False) -> Any:
        """Return plain data. If it `follows`, that covers what the user's functions would call.

        The compiler runs a function that has a rule, to learn the type of its result.
        """
        kind = type(thing)
        self._budget -= 1
        if self._budget < 0:
            raise Unportable("too many objects")
        if kind in ATOMS:
            return thing
        if issubclass(kind, np.dtype):
            return repr(thing)
        if issubclass(kind, np.generic):
            return repr(thing.dtype), thing.tobytes()
        if issubclass(kind, np.ndarray):
            self._vague.add(id(thing))
            return kind.__name__, repr(thing.dtype), thing.shape
        if kind in (set, frozenset):
            return sorted(repr(each) if type(each) in ATOMS else "" for each in thing)
        if kind in (tuple, list) or kind in _MAPPINGS:
            items = thing if kind in (tuple, list) else thing.items()
            return kind.__name__, *[self._describe(each, follows) for each in list(items)]
        if id(thing) in self.numbers and (not follows or id(thing) in self._followed):
            return [self.numbers[id(thing)]]
        self.add(thing)
        return [self._describe(part, follows) for part in self._parts(thing, follows)]

    def _parts(self, thing: Any, follows: bool) -> Iterator[Any]:
        kind = type(thing)
        if follows:
            self._followed.add(id(thing))
        if kind is types.CodeType:
            yield marshal.dumps(thing, 2)  # Later versions depend on reference counts.
            yield _text_of(thing)
        elif is_librarys(thing) and (address := address_of(thing)):
            yield address, _stamps(address[0]), _stamps(getattr(thing, "__module__", None))
            if issubclass(kind, types.ModuleType):
                self.add(vars(thing))
            elif kind is types.FunctionType and not packages.is_own(thing):
                yield marshal.dumps(thing.__code__, 2)
        elif kind is types.FunctionType:
            yield self._namespace(thing.__globals__)
            yield thing.__code__, thing.__defaults__, thing.__kwdefaults__, thing.__closure__
            if follows and not packages.is_stable(thing):
                yield _named_by(thing)
        elif issubclass(kind, types.ModuleType):
            yield self._namespace(vars(thing))
        elif issubclass(kind, type):
            yield thing.__name__, thing.__qualname__, kind, thing.__mro__[1:], vars(thing)
            yield _stamps(vars(thing).get("__module__")) if is_librarys(thing) else None
        elif issubclass(kind, enum.Enum):
            yield kind, vars(thing)
        elif issubclass(kind, registry.Rule):
            names = (each.name for each in dataclasses.fields(thing) if each.name != "samples")
            yield kind, {name: getattr(thing, name) for name in names}
        elif kind in _HOLDERS or (follows and (packages.is_own(kind) or not is_librarys(thing))):
            yield kind, gc.get_referents(thing)
        else:
            if not follows:
                self._vague.add(id(thing))
            yield kind

    def _namespace(self, names: dict[str, Any]) -> Any:
        """A guard reads a module's variables for itself. All that counts here is whose they are."""
        name, earlier = names.get("__name__"), self.numbers.get(id(names))
        if name is None and "__builtins__" not in names:
            raise Unportable("a dict")
        self.add(names)
        return str(name), earlier, _stamps(name) if packages.library_named(str(name)) else None


def is_librarys(thing: Any) -> bool:
    """Tell whether the compiler takes an object as it is: a stable package's, or one made in C."""
    kind = type(thing)
    if kind is types.MethodType:
        return is_librarys(thing.__self__)
    if _is_wrapper_of_users(thing):
        return False
    if issubclass(kind, types.FunctionType | types.ModuleType):
        return packages.is_stable(thing)
    owner = thing if issubclass(kind, type) else kind
    return is_immutable(owner) or packages.is_stable(owner)


def _is_wrapper_of_users(thing: Any) -> bool:
    """Tell whether a library's decorator has put an object in the place of a user's function."""
    inner = inspect.getattr_static(thing, "__wrapped__", None)
    return type(inner) is types.FunctionType and not is_librarys(inner)


def _stamps(module: Any) -> tuple[object, ...]:
    package = packages.package_named(module)
    if module is None or package in packages.OWN or packages.is_standard(package):
        return ()  # The whole cache is keyed on these.
    return stamp_of(package), stamp_of(str(module))


def _text_of(code: types.CodeType) -> bytes:
    """Return the lines of a function, which generated code and errors quote with their comments."""
    last = max((line or 0 for _, _, line in code.co_lines()), default=0)
    if os.path.isfile(code.co_filename):
        with suppress(OSError), open(code.co_filename, "rb") as file:
            return b"".join(itertools.islice(file, max(code.co_firstlineno - 1, 0), last))
    return b""


def _named_by(function: types.FunctionType) -> dict[Any, Any]:
    """Return the globals that a function mentions, and the variables of the user's modules too."""
    names, scopes, found = names_in(function.__code__), [function.__globals__], {}
    for place, scope in enumerate(scopes):
        for name in filter(scope.__contains__, names):
            value = found[place, name] = scope[name]
            is_users = type(value) is types.ModuleType and not packages.is_stable(value)
            if is_users and not any(vars(value) is each for each in scopes):
                scopes.append(vars(value))
    return found


def _digest(description: Any) -> bytes:
    return hashlib.blake2b(repr(description).encode(), digest_size=16).digest()
