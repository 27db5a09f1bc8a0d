"""Tells whether the methods that Python calls unasked, such as properties, may change anything.

Compiled code prints, compares and indexes objects that the trace does not follow. If one of those
steps can run code of the user's that writes, it counts as unknown code, and what the function reads
afterwards is read again. A method is taken to be quiet only if it plainly is.
"""

from __future__ import annotations

import ast
import gc
import logging
import re
import sys
import types as builtin_types
from collections.abc import Iterable
from typing import Any

import numpy as np

from tapec.analysis import operations
from tapec.artifacts.guards import Guard
from tapec.frontend import classes, effort, mutators, source
from tapec_runtime import packages
from tapec_runtime.errors import CompileError

# The special methods that a library calls on what it is given, and those that a program asks for.
_CONVERSIONS = re.compile(
    r"__(str|repr|format|array|index|int|float|bool|len|getitem|iter|contains|eq|ne|[lg][te]|hash)__"
)
_ASKED_FOR = re.compile(
    r"__(new|.*init.*|(set|del).*|i(?!n[tdv]|ter).*|call|enter|exit|next"
    r"|.*copy|getstate|reduce.*|replace|class_getitem|annotate.*)__"
)
# Through these an object holds the whole program.
_CLOSED = (
    *(type, logging.Logger, builtin_types.ModuleType),
    *(builtin_types.FunctionType, builtin_types.FrameType),
)
_DEEPEST = 4


def write_when_converted(kind: type) -> bool:
    """Tell whether printing, converting or comparing an instance may change anything."""
    members = classes.members(kind)
    return _Search(members).any_writes(filter(_CONVERSIONS.fullmatch, members))


def within(example: Any, guard: Guard) -> set[str]:
    """Return the names of the members that may write, of an object and of those that it holds."""
    parts = _parts(example)
    names = set().union(*map(_hooks_of, set(map(type, parts))))
    # A library's object may call a function that it holds, as a `LinearOperator` does.
    functions = (each for each in parts if type(each) is builtin_types.FunctionType)
    held = {
        str(id(f)): f for f in functions if not effort.installed_package(f.__code__.co_filename)
    }
    # No step of the guard covers the code that is read here.
    guard.is_portable &= not (held or any(map(classes.is_users, set(map(type, parts)))))
    return names | {operations.ANY_USE} if _Search(held).any_writes(held) else names


def _hooks_of(kind: type) -> set[str]:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    members = {} if effort.installed_package(file) else classes.members(kind)
    # A library's class may call any method of a subclass.
    is_driven = any(packages.package_of(base) in packages.FUNCTIONAL for base in kind.__mro__)
    unasked = {
        name
        for name in members
        if (is_driven or name[:2] == "__") and not _ASKED_FOR.fullmatch(name)
    }
    names = {
        name
        for name in members.keys() - unasked
        if callable(members[name]) or _Search(members).any_writes([name])
    }
    return names | {operations.ANY_USE} if _Search(members).any_writes(unasked) else names


def _parts(example: Any) -> list[Any]:
    """Return an object and those that it holds, down to a few levels."""
    seen: dict[int, Any] = {}
    level = [example]
    for _ in range(2 * _DEEPEST):  # An instance holds its attributes through a dict.
        holders = (each for each in level if gc.is_tracked(each) or type(each) is np.ndarray)
        new = {id(each): each for each in holders if id(each) not in seen}
        seen.update(new)
        level = [each for each in new.values() if not issubclass(type(each), _CLOSED)]
        tables = (each for each in level if type(each) is np.ndarray and each.dtype == object)
        level = [*gc.get_referents(*level), *(item for table in tables for item in table.flat)]
    return list(seen.values())


class _Search:
    """Reads some members of a class, and those that they mention in turn."""

    def __init__(self, members: dict[str, Any]) -> None:
        self._members = members
        self._pending: list[str] = []

    def any_writes(self, names: Iterable[str]) -> bool:
        self._pending.extend(names)
        unread = dict(self._members)
        while self._pending:
            if self._member_writes(unread.pop(self._pending.pop(), None)):
                return True
        return False

    def _member_writes(self, raw: Any) -> bool:
        if isinstance(raw, property):
            raw = raw.fget
        raw = raw.__func__ if isinstance(raw, staticmethod | classmethod) else raw
        if not isinstance(raw, builtin_types.FunctionType):
            has_getter = hasattr(type(raw), "__get__") and classes.is_users(type(raw))
            return has_getter or type(raw).__name__ == "cached_property"
        if packages.is_stable(raw):
            return False
        try:
            body = source.definition_of(raw.__code__, raw.__globals__).body
        except CompileError:
            return "__dataclass_fields__" not in self._members or raw.__name__[:2] != "__"
        parts = body if isinstance(body, list) else [body]
        return any(self._node_writes(node, raw) for part in parts for node in ast.walk(part))

    def _node_writes(self, node: ast.AST, function: Any) -> bool:
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AugAssign() | ast.With() | ast.Name("super"):
                return True
            case ast.Attribute(ctx=ast.Load(), attr=name):
                self._pending.append(name)
            case ast.Attribute() | ast.Subscript():
                return not isinstance(node.ctx, ast.Load)
            case ast.keyword(arg=name):
                return name is None or name.startswith(mutators.OPTIONS)
            case ast.Call(func=callee):
                return not self._only_reads(callee, function)
        return False

    def _only_reads(self, callee: ast.expr, function: Any) -> bool:
        path = []
        while isinstance(callee, ast.Attribute):
            path.append(callee.attr)
            callee = callee.value
        root = callee.id if isinstance(callee, ast.Name) else ""
        code = function.__code__
        if len(path) == 1 and (root,) == code.co_varnames[:1] and path[0] in self._members:
            return isinstance(self._members[path[0]], builtin_types.FunctionType)
        is_global = root not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        found = function.__globals__.get(root, function.__builtins__.get(root))
        if (is_global and isinstance(found, builtin_types.ModuleType)) or (is_global and not path):
            is_functional = packages.package_of(found) in (*packages.FUNCTIONAL, "builtins")
            return found is not None and is_functional and (path or [root])[0] not in mutators.NAMES
        return bool(path) and path[0] in mutators.READERS
