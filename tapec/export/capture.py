"""Writes out the objects that an exported derivative needs, as definitions in its module.

Libraries are imported, and so is the listed surface of the runtime. Data is written as it is now,
the user's functions are copied, and anything else is refused.
"""

from __future__ import annotations

import ast
import base64
import functools
import io
import site
import sys
import types
import zlib
from typing import Any

import numpy as np

from tapec.backends.python import layout
from tapec.backends.python.literals import call, literal, name, quoted
from tapec.backends.python.namespace import Namespace, locate
from tapec.export import callees
from tapec_runtime import packages
from tapec_runtime.errors import ExportError, Location, NeedsCare, SpeculationError
from tapec_runtime.exported import v1 as surface
from tapec_runtime.tape.custom import stop_gradient

# A larger array is packed, since nobody would read it.
_MOST_ELEMENTS = 200


class Capture(Namespace):
    def __init__(self, location: Location | None) -> None:
        super().__init__({surface.__name__: "kernels"})
        #: The module's statements, each after those that it needs.
        self.definitions: list[str] = []
        self._location = location
        self._written: set[str] = set()
        self._first_names: dict[int, tuple[Any, str]] = {}
        self._unfinished: set[int] = set()

    def refusal(self, what: str, advice: str = "") -> ExportError:
        advice = advice or "Pass it as an argument, or replace it by plain numbers and arrays."
        return ExportError(f"The export cannot capture {what}.", advice, self._location)

    def locate(self, value: Any) -> tuple[str, str] | None:
        if value is stop_gradient:  # With no tensor about, all that it does is to copy.
            return "copy", "deepcopy"
        if value is SpeculationError or value is NeedsCare:  # A module cannot be compiled anew.
            return surface.__name__, "ArgumentError"
        for listed in surface.__all__:
            if getattr(surface, listed) is value:
                return surface.__name__, listed
        module, path = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        found = locate(value)
        if not found and isinstance(module, str) and isinstance(path, str):
            is_there = getattr(sys.modules.get(module), path, None) is value
            found = (module, path) if is_there else None
        return found if found and self.can_import(found[0]) else None

    @staticmethod
    def can_import(module: str) -> bool:
        """Tell whether a module is a library, and not the user's own code or the compiler."""
        package = module.partition(".")[0]
        if package in packages.OWN or package == "__main__":
            return False
        if package in sys.stdlib_module_names:
            return packages.is_standard(package)
        file = getattr(sys.modules.get(package), "__file__", None)
        installed = (*site.getsitepackages(), site.getusersitepackages())
        return package in ("numpy", "scipy") or (file is not None and file.startswith(installed))

    def constant(self, value: Any, hint: str) -> str:
        """Define a global for a value. Only the entry function reads it, so locals may hide it."""
        title = self.fresh(hint)
        self.reserved.remove(title)
        self.avoid([title])
        self._define(title, value)
        return title

    def reference(self, value: Any, hint: str, hidden: frozenset[str]) -> str:
        """Return a name for a value that none of the `hidden` names hides."""
        self.avoid(hidden)
        if isinstance(value, types.ModuleType):
            text = ast.unparse(self.expression(value, hint))
        else:
            text = self.spell(value, hint)
        if text.partition(".")[0] not in hidden:
            return text
        alias = self.fresh(hint)
        self.objects[alias] = value
        return alias

    def finish(self) -> None:
        """Define every object that has been given a name, and all that those need in turn."""
        while waiting := [title for title in self.objects if title not in self._written]:
            for title in waiting:
                if title not in self._written:
                    self._define(title, self.objects[title])

    def expression(self, value: Any, hint: str) -> ast.expr:
        """Return an expression for a value, having defined the names in it."""
        if isinstance(value, types.ModuleType):
            if not self.can_import(value.__name__):
                raise self.refusal(f"the module {value.__name__}, which is not a library")
            return name(self.module(value.__name__))
        if type(value) is tuple:
            return ast.Tuple([self.expression(item, hint) for item in value], ast.Load())
        if not self.locate(value) and not _is_number_or_text(value):
            self.spell(value, hint)
        node = literal(value, self)
        for part in ast.walk(node):
            title = getattr(part, "id", "")
            if title in self.objects and title not in self._written:
                self._define(title, self.objects[title])
        if (
            id(value) in self._unfinished
            and not _is_number_or_text(value)
            and not self.locate(value)
        ):
            raise self.refusal(f"`{hint}`, which holds itself")
        return node

    def _define(self, title: str, value: Any) -> None:
        self._written.add(title)
        if id(value) in self._first_names and not _is_number_or_text(value):
            self.definitions.append(f"{title} = {self._first_names[id(value)][1]}")
            return
        self._first_names[id(value)] = value, title
        if isinstance(value, types.FunctionType) and not self.locate(value):
            self.definitions.append(callees.copied(value, title, self))
            return
        self._unfinished.add(id(value))
        node = self._contents(value, title)
        self._unfinished.discard(id(value))
        self.definitions.append("\n".join(layout.wrap(f"{title} = ", node, "", 0)))

    def _contents(self, value: Any, title: str) -> ast.expr:
        part = functools.partial(self.expression, hint=f"{title}_item")
        kind = type(value)
        if kind is np.ndarray or (isinstance(value, np.generic) and not _is_number_or_text(value)):
            return self._array(value, title)
        if kind in (list, tuple):
            return (ast.List if kind is list else ast.Tuple)([*map(part, value)], ast.Load())
        if kind is dict:
            return ast.Dict([*map(part, value)], [*map(part, value.values())])
        if kind in (set, frozenset):
            return call(kind.__name__, ast.List([*map(part, sorted(value, key=repr))], ast.Load()))
        if kind is types.SimpleNamespace:
            return self._call(kind, [], vars(value), title)
        if kind is functools.partial:
            return self._call(kind, [value.func, *value.args], value.keywords, title)
        if kind.__module__.startswith("scipy.sparse") and kind.__name__[:3] in ("csr", "csc"):
            arrays = value.data, value.indices, value.indptr
            return self._call(kind, [arrays, value.shape], {}, title)
        if value is type(None) or value is type(...):
            return call("type", ast.Constant(value()))
        if kind is types.BuiltinMethodType and type(value.__self__) in (
            dict,
            list,
            str,
            np.ndarray,
        ):
            return ast.Attribute(part(value.__self__), value.__name__, ast.Load())
        if kind in (str, bytes, int):
            return name(quoted(value)) if kind is str else ast.Constant(value)
        if isinstance(value, np.dtype) and not value.fields:
            return call(self.spell(np.dtype), part(value.str))
        if isinstance(value, types.ModuleType) or self.locate(value) or _is_number_or_text(value):
            return self.expression(value, title)
        if getattr(value, "__module__", "").startswith("tapec_runtime.rules.solving"):
            cause = "The derivative of this solver plans its own steps, so it cannot be exported."
            raise ExportError(cause, "Keep using tapec itself.", self._location)
        what = "a class" if isinstance(value, type) else f"an object of type {kind.__name__}"
        raise self.refusal(f"`{title}`, {what}")

    def _call(self, function: Any, args: list[Any], kwargs: dict[str, Any], title: str) -> ast.expr:
        given = [self.expression(arg, f"{title}_part") for arg in args]
        named = ast.Dict(
            [literal(key, self) for key in kwargs],
            [self.expression(value, key) for key, value in kwargs.items()],
        )
        return ast.Call(
            name(self.spell(function)), given, [ast.keyword(None, named)] * bool(kwargs)
        )

    def _array(self, array: np.ndarray, title: str) -> ast.expr:
        if array.dtype.hasobject:
            raise self.refusal(f"`{title}`, an array of objects")
        is_plain = array.dtype.isnative and array.dtype.char in "?bBhHiIlLqQefdFD"
        if is_plain and 0 < array.size <= _MOST_ELEMENTS and array.flags.c_contiguous:
            dtype = name(self.spell(array.dtype.type))
            return call(self.spell(np.array), self._nested(array.tolist()), dtype)
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        text = base64.b64encode(zlib.compress(file.getvalue())).decode()
        rows = "".join(f"    {text[at : at + 92]}\n" for at in range(0, len(text), 92))
        scalar = "[()]" * isinstance(array, np.generic)
        return name(f'{self.spell(surface.unpack_array)}("""\n{rows}"""){scalar}')

    def _nested(self, items: Any) -> ast.expr:
        if isinstance(items, list):
            return ast.List([*map(self._nested, items)], ast.Load())
        return literal(items, self)


def _is_number_or_text(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.char in "?bBhHiIlLqQefdFD"
    plain = (bool, int, float, complex, str, bytes, slice, range, type(None), type(...))
    return type(value) in plain or (isinstance(value, np.dtype) and value.isbuiltin == 1)
