"""Makes an exception from compiled code show the user's own line, as if their function had run.

A frame for that line is added to the traceback. It underlines the failing expression, and holds the
variables of the generated code, which keep the user's names, for a debugger to look at.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping
from types import TracebackType
from typing import Any, NoReturn

from tapec.ir.nodes import Span

# The global that holds the exception in a made-up frame, and so marks such a frame.
_ERROR = "__tapec_error__"


def raise_at(error: BaseException, span: Span) -> NoReturn:
    """Raise `error`, with the code of `span` as the innermost frame."""
    raise error.with_traceback(_frame_at(span, {}))


def insert_frame(entry: TracebackType, span: Span) -> None:
    """Put the user's line after a traceback's entry for generated code, unless it is known."""
    deeper = entry.tb_next
    while deeper:
        if _ERROR in deeper.tb_frame.f_globals:
            return
        deeper = deeper.tb_next
    frame = _frame_at(span, entry.tb_frame.f_locals)
    frame.tb_next, entry.tb_next = entry.tb_next, frame


def _frame_at(span: Span, variables: Mapping[str, Any]) -> TracebackType:
    line, start, end = span.extent
    if not line or end <= start:
        line, start, end = max(span.location.line, 1), -1, -1
    # From 3.13 on, `inspect` takes a frame's source to start at its code's first line.
    first = line if sys.version_info >= (3, 13) else 1
    line -= first - 1
    place = {"lineno": line, "end_lineno": line, "col_offset": start, "end_col_offset": end}
    statement = ast.Raise(ast.Name(_ERROR, ast.Load()), None)
    vars(statement).update(place)
    module = ast.fix_missing_locations(ast.Module([statement], []))
    code = compile(module, span.location.file, "exec", dont_inherit=True)
    name = span.location.function
    code = code.replace(co_name=name, co_qualname=name, co_firstlineno=first)
    try:
        exec(code, {_ERROR: LookupError}, dict(variables))
    except LookupError as marker:
        entry = marker.__traceback__
    assert entry and entry.tb_next
    return entry.tb_next
