"""Traces `copy.copy` and `copy.deepcopy`, of arrays, containers and the user's plain objects."""

from __future__ import annotations

import types as builtin_types
from typing import Any

import numpy as np

from tapec.frontend import classes, containers, contents, numeric, objects
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import NEW, Fixed, Ref, Value, is_tuple
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Var, walk

_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__")
_HOOKS = (*_PICKLING, "__getnewargs_ex__", "__new__", "__slots__", "__getattr__")


class _NoModel(Exception):
    """Something in the original is copied in a way of its own."""


def shallow(t: Tracer, value: Value, /) -> Value | None:
    if (own := objects.special(t, value, "__copy__")) is not None:
        return own
    if isinstance(value, Var) and (containers.is_list(value) or containers.is_dict(value)):
        return containers.method(t, value, "copy", [], {})
    return _Copier(t, is_deep=False).run(value)


def deep(t: Tracer, value: Value, /) -> Value | None:
    return _Copier(t, is_deep=True).run(value)


class _Copier:
    def __init__(self, t: Tracer, is_deep: bool) -> None:
        self._t, self._is_deep = t, is_deep
        self._copies: dict[Any, Value] = {}

    def run(self, value: Value) -> Value | None:
        t, start = self._t, len(self._t.block.statements)
        try:
            return None if t.site in t.facts.real else self._copy(value)
        except _NoModel:
            del t.block.statements[start:]
            return None

    def _part(self, value: Value) -> Value:
        return self._copy(value) if self._is_deep else value

    def _copy(self, value: Value) -> Value:
        if value in self._copies:
            return self._copies[value]
        match value:
            case Var(types.Num() as kind) if types.is_array(kind):
                return self._array(value)
            case Var(kind) if not types.is_mutable(kind):
                return value
            case Const(constant) if callable(constant) or not types.is_mutable(value.type):
                return value
            case Fixed(items, kind) if is_tuple(value):
                return Fixed(tuple(map(self._part, items)), kind, NEW) if self._is_deep else value
            case Ref(kind=builtin_types.FunctionType):
                return value
            case Ref():
                return self._object(value)
        raise _NoModel

    def _array(self, array: Var) -> Value:
        """Two names of one array get one copy, so those that get two must be known to differ."""
        t, outside = self._t, self._t.externals.variables
        for other in (each for each in self._copies if isinstance(each, Var)):
            if array in outside and other in outside:
                if t.externals.require_sameness(outside[array], outside[other]):
                    return self._copies[other]
            else:
                made = {x.results[0] for x in walk(t.block) if isinstance(x, Call)}
                if not all(each in made or each in outside for each in (array, other)):
                    raise _NoModel
        self._copies[array] = numeric.apply(t, np.copy, [array], {})
        return self._copies[array]

    def _object(self, original: Ref) -> Value:
        t, kind = self._t, original.kind
        if containers.is_list(original) or kind is dict:
            parts = contents.fields(t, original)
        else:
            hooks = (*_HOOKS, "__deepcopy__" if self._is_deep else "__copy__")
            if not classes.is_plain(kind) or classes.defines(kind, hooks):
                raise _NoModel
            names: Any = objects.own_names(t, original).items
            parts = {name.value: objects.own_value(t, original, name) for name in names}
        twin = self._copies[original] = t.allocate(kind, {})
        t.heap[twin] = {key: self._part(part) for key, part in parts.items()}
        return twin
