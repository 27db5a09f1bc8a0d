"""Takes apart an argument that holds plain objects, modules, Series or DataFrames.

The call gets a *twin* of it, so that other names for the original stay constants. Whatever the
function changes in the twin is afterwards changed in the original.
"""

from __future__ import annotations

import collections
import inspect
import types
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.frontend.classes import is_plain
from tapec_runtime import nests, vectors
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import ArgumentError
from tapec_runtime.tape.access import node_of
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.variables import Module, Variable


class _Place(NamedTuple):
    """Where a float was: its position in the flat list, and for a table, that table."""

    position: int
    table: Any = None


def is_object(value: Any) -> bool:
    return isinstance(value, Module) or (is_plain(type(value)) and not isinstance(value, Traced))


def _parts(node: Any) -> dict[Any, Any] | None:
    if type(node) is _Place:
        return None
    if isinstance(node, list | tuple | dict) or not is_object(node):
        return nests.children(node)
    slots = inspect.getmembers_static(type(node), inspect.ismemberdescriptor)
    filled = {name: getattr(node, name) for name, _ in slots if hasattr(node, name)}
    return {**getattr(node, "__dict__", {}), **filled}


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, list | dict):
        holder[key] = value
    else:
        object.__setattr__(holder, key, value)


def _rebuilt(
    node: Any, convert: Callable[[Any, bool], Any], made: dict[int, Any], is_inner: bool = False
) -> Any:
    """Copy a graph of containers and objects. `convert(leaf, is_in_object)` gives each new leaf."""
    if id(node) in made:
        return made[id(node)][1]
    if (parts := _parts(node)) is None:
        return convert(node, is_inner)
    is_inner |= is_object(node)
    if isinstance(node, tuple):
        items = [_rebuilt(each, convert, made, is_inner) for each in parts.values()]
        return nests.build(type(node), parts, items) if nests.is_plain_tuple(node) else node
    twin = nests.build(type(node), parts, parts.values())
    if isinstance(node, collections.defaultdict):
        twin.default_factory = node.default_factory
    made[id(node)] = node, twin
    for key, part in parts.items():
        _put(twin, key, _rebuilt(part, convert, made, is_inner))
    return twin


def _float_columns(table: Any) -> list[int]:
    return [at for at, dtype in enumerate(table.dtypes) if dtype.kind in "fc"]


def _numbers_of(table: Any, like: Any) -> np.ndarray:
    return np.array(
        table if like.ndim == 1 else table.iloc[:, _float_columns(like)].infer_objects()
    )


class Opened:
    """One argument, taken apart."""

    def __init__(self, argument: Any) -> None:
        self.leaves: list[Any] = []
        self._places: dict[int, _Place] = {}
        self._copies: dict[int, Any] = {}
        self.skeleton = _rebuilt(argument, self._place_of, {})
        self.twin = types.SimpleNamespace(value=_rebuilt(argument, self._twin_of, self._copies))
        #: The user's own object for each twin, by `id`.
        self.originals = {id(twin): original for original, twin in self._copies.values()}
        self._before = {key: _parts(twin) for key, (_, twin) in self._copies.items()}

    def _place_of(self, leaf: Any, is_in_object: bool) -> _Place | None:
        if id(leaf) in self._places:
            return self._places[id(leaf)]
        place = _Place(len(self.leaves))
        if has_labels(leaf) and not isinstance(leaf, Traced):
            if is_in_object:
                return None
            is_whole = all(
                x.kind in "iu" for x in (leaf.dtypes if leaf.ndim == 2 else [leaf.dtype])
            )
            place = place._replace(table=leaf.astype(float) if is_whole else leaf.copy())
            self._places[id(leaf)] = place
            self.leaves.append(_numbers_of(place.table, place.table))
        elif vectors.numbers_in(leaf) and getattr(leaf, "trainable", True):
            if isinstance(leaf, Variable):
                self._places[id(leaf)] = place
            self.leaves.append(leaf)
        else:
            return None
        return place

    def _twin_of(self, leaf: Any, is_in_object: bool) -> Any:
        if id(leaf) not in self._places or (is_in_object and has_labels(leaf)):
            return leaf
        if id(leaf) not in self._copies:
            table = self._places[id(leaf)].table
            self._copies[id(leaf)] = leaf, leaf.__copy__() if table is None else table.copy()
        return self._copies[id(leaf)][1]

    def assignments(self, leaves: str, holders: list[Any]) -> Iterator[str]:
        """Yield the lines that put the list `leaves` in the twin, whose parts go in `holders`."""

        def held(thing: Any) -> str:
            holders.append(thing)
            return f"twins[{len(holders) - 1}]"

        def spelled(form: Any, twin: Any, own: str) -> Generator[str, None, str | None]:
            """Yield the lines for one part, and return its new value, if it has to be replaced."""
            if type(form) is _Place:
                leaf = f"{leaves}[{form.position}]"
                if form.table is not None:
                    columns = f", {_float_columns(twin)}" if twin.ndim == 2 else ""
                    yield f"{held(twin)}.iloc[:{columns}] = {leaf}"
                elif isinstance(twin, Variable):
                    yield f"lend({held(twin)}, {leaf})"
                else:
                    return leaf
            elif isinstance(form, tuple):
                items = []
                for at, pair in enumerate(zip(form, twin, strict=True)):
                    items.append((yield from spelled(*pair, f"{own}[{at}]")) or f"{own}[{at}]")
                if any(leaves in each for each in items):
                    joined = f"({', '.join(items)},)"
                    if "_make" not in vars(type(twin)) and type(twin) is not tuple:
                        return (
                            f"type({own})._make({joined})"  # A subclass may have its own `__new__`.
                        )
                    return joined if type(twin) is tuple else f"type({own}){joined}"
            elif id(form) not in seen and (forms := _parts(form)):
                seen.add(id(form))
                name, is_indexed = held(twin), isinstance(twin, list | dict)
                for key, part in (_parts(twin) or {}).items():
                    spelt = repr(key) if type(key) in (int, str) else held(key)
                    read = f"{name}[{spelt}]" if is_indexed else f"getattr({name}, {spelt})"
                    if value := (yield from spelled(forms[key], part, read)):
                        setter = f"object.__setattr__({name}, {spelt}, {value})"
                        yield f"{read} = {value}" if is_indexed else setter
            return None

        seen: set[int] = set()
        yield from spelled(types.SimpleNamespace(value=self.skeleton), self.twin, "")

    def like(self, found: Sequence[Any]) -> Any:
        """Return an object of the argument's form with these leaves, and None for its settings."""

        def leaf_for(place: Any, _: bool) -> Any:
            if type(place) is not _Place:
                return None
            leaf, table = found[place.position], place.table
            if table is None or np.shape(leaf) != np.shape(self.leaves[place.position]):
                return leaf
            if table.ndim == 1:
                return type(table)(leaf, table.index, name=table.name)
            columns = dict.fromkeys(range(table.shape[1]))
            columns |= zip(_float_columns(table), np.transpose(leaf), strict=True)
            return type(table)(columns, table.index).set_axis(table.columns, axis=1)

        return _rebuilt(self.skeleton, leaf_for, {})

    def flattened(self, tangent: Any) -> list[Any]:
        found: dict[int, Any] = {}
        pending, seen = [(self.skeleton, tangent)], set()
        while pending:
            form, given = pending.pop()
            if type(form) is _Place:
                is_table = form.table is not None and has_labels(given)
                found[form.position] = (
                    _numbers_of(given.reindex_like(form.table), form.table) if is_table else given
                )
            elif given is not None and id(form) not in seen and (forms := _parts(form)):
                seen.add(id(form))
                if (parts := _parts(given)) is None:
                    raise ArgumentError(
                        f"The tangent has a {type(given).__name__} for a {type(form).__name__}."
                    )
                pending += [(part, parts.get(key)) for key, part in forms.items()]
        return [found.get(position) for position in range(len(self.leaves))]

    def restored(self, value: Any) -> Any:
        """Return a nest with the user's own objects in place of their twins."""
        if id(value) in self.originals:
            return self.originals[id(value)]
        return nests.map_copying(lambda leaf: self.originals.get(id(leaf), leaf), value)

    def pass_changes_on(self) -> None:
        for key, (original, twin) in self._copies.items():
            if isinstance(twin, Variable):
                if not np.array_equal(plain(twin), plain(original), equal_nan=True):
                    original.assign(plain(twin))
            elif has_labels(twin):
                if not twin.equals(self._places[key].table):
                    original._update_inplace(twin)
            else:
                self._pass_on(original, self._before[key] or {}, _parts(twin) or {})

    def _pass_on(self, original: Any, before: dict[Any, Any], now: dict[Any, Any]) -> None:
        changed = {
            k: self.restored(v)
            for k, v in now.items()
            if k not in before or not _is_same(v, before[k])
        }
        if isinstance(original, list) and len(now) != len(before):
            original[:] = map(self.restored, now.values())
            return
        for key in before.keys() - now.keys():
            (dict.__delitem__ if isinstance(original, dict) else object.__delattr__)(original, key)
        for key, value in changed.items():
            _put(original, key, value)


def _is_same(now: Any, before: Any) -> bool:
    """Floats and tuples were put back by the call, and so may be new objects."""
    if now is before or type(now) is not type(before):
        return now is before
    if isinstance(now, tuple):
        return len(now) == len(before) and all(map(_is_same, now, before))
    return isinstance(now, float | complex | np.inexact) and bool(now == before)


def lend(variable: Variable, leaf: Any) -> None:
    """Have a variable of a twin stand for a differentiated value."""
    variable._identity = node_of(leaf) or variable._identity
