"""Turns a listing into a real Python function, which tracebacks, `inspect` and pdb can show.

An exception that passes through the function gains a frame for the user's line. The handler that
adds it costs nothing until then, and is left out of the text.
"""

from __future__ import annotations

import ast
import itertools
import linecache
import sys
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any

from tapec.backends import tracebacks
from tapec.backends.python.listing import Listing, listing_of, too_deep
from tapec.ir.nodes import Function, Span

_HANDLER = "try: pass\nexcept __Exception__:\n __blame__()\n raise"
_serials = itertools.count(1)


def compile_function(function: Function, *, doc: str = "") -> Callable[..., Any]:
    """Return a Python function that does what the IR says.

    Its `listing` attribute holds the text, and the user's code behind each line.
    """
    listing = listing_of(function, doc=doc)
    source, file = listing.source, f"<tapec {listing.name} {next(_serials)}>"
    try:
        code = compile(_with_handlers(ast.parse(source, file)), file, "exec", dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError) as error:
        if isinstance(error, SyntaxError) and "too many" not in error.msg:
            raise
        raise too_deep(function, listing.spans.get(getattr(error, "lineno", 0))) from None
    scope = listing.namespace.globals()
    scope |= {"__Exception__": Exception, "__blame__": lambda: _blame(listing)}
    exec(code, scope)
    # An entry without a time stamp is one that `linecache.checkcache` leaves alone.
    linecache.cache[file] = len(source), None, [f"{line.text}\n" for line in listing.lines], file
    weakref.finalize(listing, linecache.cache.pop, file, None)
    compiled: Callable[..., Any] = scope[listing.name]
    vars(compiled)["listing"] = listing
    return compiled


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


def _blame(listing: Listing) -> None:
    _, error, entry = sys.exc_info()
    # The added frame would keep the variables, and with them all the memory, for good.
    if entry and not isinstance(error, MemoryError) and (span := _failing_span(listing, entry)):
        tracebacks.insert_frame(entry, span)


def _failing_span(listing: Listing, entry: TracebackType) -> Span | None:
    """Return the user's code behind the very operation that failed, among those of its line."""
    line = listing.lines[entry.tb_lineno - 1]
    positions = entry.tb_frame.f_code.co_positions()
    first, last, start, end = next(itertools.islice(positions, entry.tb_lasti // 2, None))
    if first and last and start is not None:
        rows = [row.text.encode() for row in listing.lines[first - 1 : last]]
        rows[-1] = rows[-1][:end]
        failing = _essence(b"".join(rows)[start:].decode())
        for node, span in line.origins:
            if _essence(ast.unparse(node)) == failing:
                return span
    return line.span


def _essence(code: str) -> str:
    """Drop what wrapping an expression over several lines may add."""
    return code.translate(str.maketrans("", "", " ,"))
