"""Finds the user's own words for the expression that a span marks."""

from __future__ import annotations

import ast
import linecache

from tapec.ir.nodes import Span


def expression_at(span: Span) -> str:
    """Return a span's expression, or nothing if it is not a whole one on that line of the file."""
    number, start, end = span.extent
    line = linecache.getline(span.location.file, number)
    text = line.encode(errors="replace")[start:end].decode(errors="replace")
    try:
        ast.parse(text, mode="eval")
    except (SyntaxError, ValueError):
        return ""
    # The file may have been edited since the function was loaded.
    return text if text in span.location.text else ""
