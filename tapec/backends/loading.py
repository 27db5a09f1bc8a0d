"""Turns generated text into a real Python function, which tracebacks, `inspect` and pdb can show.

An exception that passes through the function gains a frame for the user's line. The handler that
adds it costs nothing until then, and is left out of the text.
"""

from __future__ import annotations

import ast
import importlib
import itertools
import linecache
import sys
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tapec.artifacts.deferred import Deferred
from tapec.backends import tracebacks
from tapec.ir.nodes import Span
from tapec_runtime import blame
from tapec_runtime.introspection import position_at

if TYPE_CHECKING:
    from tapec.backends.python.statements import TextLine

_HANDLER = "try: pass\nexcept __Exception__:\n __blame__()\n raise"
_serials = itertools.count(1)


def load(
    name: str,
    source: str,
    modules: dict[str, str],
    objects: dict[str, Any],
    lines: Deferred[list[TextLine]],
) -> Callable[..., Any]:
    """Return the function that a text defines, given its globals. May raise `SyntaxError`.

    The result says how the cache is to save it, along with any attributes that it is given.
    """
    file = f"<tapec {name} {next(_serials)}>"
    code = compile(_with_handlers(ast.parse(source, file)), file, "exec", dont_inherit=True)
    scope: dict[str, Any] = {x: importlib.import_module(module) for x, module in modules.items()}
    scope |= {**objects, "__name__": "tapec.generated", "__Exception__": Exception}
    scope["__blame__"] = lambda: _blame(lines)
    scope[blame.LOCATE] = lambda line: _users_line(lines.get()[line - 1].span)
    exec(code, scope)
    # An entry without a time stamp is one that `linecache.checkcache` leaves alone.
    linecache.cache[file] = len(source), None, [f"{x}\n" for x in source.split("\n")[:-1]], file
    function: Callable[..., Any] = scope[name]
    weakref.finalize(function, linecache.cache.pop, file, None)
    vars(function)["__tapec_recipe__"] = load, (name, source, modules, objects, lines)
    return function


def _users_line(span: Span | None) -> tuple[str, int] | None:
    return (span.location.file, span.extent[0] or span.location.line) if span else None


def _with_handlers(module: ast.Module) -> ast.Module:
    for definition in module.body:
        assert isinstance(definition, ast.FunctionDef)
        start = int(ast.get_docstring(definition) is not None)
        (handler,) = ast.parse(_HANDLER).body
        assert isinstance(handler, ast.Try)
        for node in ast.walk(handler):
            ast.copy_location(node, definition.body[start])
        handler.body, definition.body[start:] = definition.body[start:], [handler]
    return module


def _blame(lines: Deferred[list[TextLine]]) -> None:
    _, error, entry = sys.exc_info()
    # The added frame would keep the variables, and with them all the memory, for good.
    if isinstance(error, MemoryError):
        return
    if entry and (span := _failing_span(lines.get(), entry)):
        tracebacks.insert_frame(entry, span)


def _failing_span(lines: list[TextLine], entry: TracebackType) -> Span | None:
    """Return the user's code behind the very operation that failed, among those of its line."""
    line = lines[entry.tb_lineno - 1]
    first, last, start, end = position_at(entry.tb_frame.f_code, entry.tb_lasti)
    if first and last and start is not None:
        rows = [row.text.encode() for row in lines[first - 1 : last]]
        rows[-1] = rows[-1][:end]
        failing = _essence(b"".join(rows)[start:].decode())
        for node, span in line.origins:
            if _essence(ast.unparse(node)) == failing:
                return span
    return line.span


def _essence(code: str) -> str:
    """Drop what wrapping an expression over several lines may add."""
    return code.translate(str.maketrans("", "", " ,"))
