"""Pickles a guard or compiled code so that it holds no object of the user's or of a library's.

The user's go by their numbers in a census. A library's go by their addresses, with fingerprints
that are checked before anything is loaded. Only plain data and tapec's own records go by value.
"""

from __future__ import annotations

import ast
import enum
import functools
import io
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.artifacts.addresses import Address, address_of, resolved, singletons_of
from tapec.artifacts.deferred import Deferred
from tapec.artifacts.guards import Known
from tapec.artifacts.identities import ATOMS, Census, Unportable, is_librarys
from tapec.ir.nodes import Const, Origin
from tapec.ir.types import Container
from tapec.system.locks import compiling
from tapec_runtime import packages

#: The address and the fingerprint of each library object, and then the pickles.
Stream = tuple[list[tuple[Address, bytes]], bytes]

_MUTABLE = (dict, list, set)
_PLAIN = ATOMS | {tuple, frozenset, slice, functools.partial}
_COPIED = (np.generic, np.dtype, ast.AST, pickle.PickleBuffer)
# The parts of tapec whose instances are records, of which a copy is as good.
_RECORDS = ("tapec.ir.", "tapec.artifacts.", "tapec.backends.")


class Writer(pickle.Pickler):
    """Each `dump` may raise `Unportable`."""

    def __init__(self, census: Census) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, 5)
        self._numbers = census.numbers
        self._foreign: dict[int, tuple[int, Any, Address]] = {}
        self._deferred: list[Deferred[Any]] = []
        #: The classes met so far whose instances all go by value.
        self._copied = set(_PLAIN)

    def finish(self) -> Stream:
        for each in self._deferred:
            self.dump(each.get())
        foreign = [(at, _fingerprint(thing)) for _, thing, at in self._foreign.values()]
        return foreign, self._file.getvalue()

    def persistent_id(self, thing: Any) -> Any:
        if (number := self._numbers.get(id(thing))) is not None:
            return number
        kind: Any = type(thing)
        if kind in self._copied:
            return None
        if kind is Deferred:
            self._deferred.append(thing)
            return "deferred", len(self._deferred) - 1
        if issubclass(kind, _COPIED) or (_is_record(kind) and not singletons_of(kind)):
            self._copied.add(kind)
            return None
        if id(thing) in self._foreign:
            return "foreign", self._foreign[id(thing)][0]
        if kind in _MUTABLE or kind is np.ndarray:
            return None
        if _is_record(kind):  # Such as `UNDEFINED`, which is told by its identity.
            address = singletons_of(kind).get(id(thing))
            return address and ("own", *address)
        if kind is types.MethodType and thing.__name__ == "_make" and _is_class(thing.__self__):
            return None  # A namedtuple's, which pickle finds through the class.
        if kind is types.FunctionType and "__tapec_recipe__" in vars(thing):
            return None
        if not packages.is_own(thing if kind is types.FunctionType or _is_class(thing) else kind):
            return self._refer_to_foreign(thing)
        address = address_of(thing)
        if address and packages.package_named(address[0]) in packages.OWN:
            return "own", *address
        raise Unportable(thing if kind is types.FunctionType else kind)

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Known or kind is Const:
            self._require_shared(thing.value, kind is Known)
        elif kind is Origin:  # Only the front end reads the sites, which hold syntax trees.
            return Origin, (None, thing.reason, thing.is_sink, thing.is_fresh, thing.length)
        elif kind is Container:
            return Container, (thing.kind, thing.item)
        elif kind is types.FunctionType:
            attributes = dict(vars(thing))
            return *attributes.pop("__tapec_recipe__"), attributes
        elif issubclass(kind, np.dtype) and thing.isbuiltin == 1:
            return np.dtype, (thing.char,)  # Or else it would be a copy of NumPy's own.
        return NotImplemented

    def _require_shared(self, value: Any, may_change: bool) -> None:
        """Refuse a copy of an object whose changes the code or its guard has to see."""
        if id(value) in self._numbers:
            return
        if type(value) in (tuple, frozenset):
            for item in value:
                self._require_shared(item, may_change)
        elif type(value) in _MUTABLE or (may_change and type(value) is np.ndarray):
            self._refer_to_foreign(value)

    def _refer_to_foreign(self, thing: Any) -> Any:
        if id(thing) not in self._foreign:
            address = address_of(thing) if type(thing) is dict or is_librarys(thing) else None
            if address is None:
                raise Unportable(type(thing))
            self._foreign[id(thing)] = len(self._foreign), thing, address
        return "foreign", self._foreign[id(thing)][0]


class Reader(pickle.Unpickler):
    """Raises `Unportable` if a library's object is not as it was."""

    def __init__(self, stream: Stream, census: Census, foreign: Sequence[Any] = ()) -> None:
        self._file = io.BytesIO(stream[1])
        super().__init__(self._file)
        self._stream, self._census = stream, census
        self._foreign = foreign or [_checked(*each) for each in stream[0]]
        self._deferred: list[Any] | None = None
        self._has_begun_deferred = False

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case "deferred", place:
                return Deferred(functools.partial(self._undeferred, place))
            case "foreign", place:
                return self._foreign[place]
            case "own", *address:
                return resolved(*address)
        return self._census.objects[reference]

    def _undeferred(self, place: int) -> Any:
        with compiling:
            if self._deferred is None:
                reader = self
                if self._has_begun_deferred:  # Ctrl-C has left this one in the middle of a record.
                    reader = Reader(self._stream, self._census, self._foreign)
                    reader.load()
                self._has_begun_deferred, found = True, []
                while reader._file.tell() < len(self._stream[1]):
                    found.append(reader.load())
                self._deferred = reader._deferred = found
            return self._deferred[place]


def _is_class(thing: Any) -> bool:
    return issubclass(type(thing), type)


@functools.cache
def _is_record(kind: type) -> bool:
    is_value = issubclass(kind, tuple | enum.Enum | Exception)
    return packages.is_own(kind) and (is_value or kind.__module__.startswith(_RECORDS))


def _fingerprint(thing: Any) -> bytes:
    return b"" if type(thing) is dict else Census().of_identity(thing)


def _checked(address: Address, fingerprint: bytes) -> Any:
    package = packages.package_named(address[0])
    # A program that has not imported the package is not the one that was compiled.
    if package in sys.modules or package in sys.stdlib_module_names:
        thing = resolved(*address)
        if _fingerprint(thing) == fingerprint:
            return thing
    raise Unportable(".".join(address))
