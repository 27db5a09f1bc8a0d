"""Lays a report out for a terminal, in plain characters that survive any log or pipe."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterator

from tapec.inspection.report import Engine, Excerpt, Mark, Report, Row

_UNDERLINES = {Mark.NONE: " ", Mark.EXPRESSION: "~", Mark.NAME: "^"}
_WIDTH = 100


def as_text(report: Report) -> str:
    facts = dict(report.facts)
    if any(any(row.marks) for excerpt in report.excerpts for row in excerpt.rows):
        facts["Marks"] = "^^^ a watched value, ~~~ an expression that touches one"
    margin = max(map(len, facts), default=0) + 4
    lines = [report.title]
    for label, fact in facts.items():
        for position, paragraph in enumerate(fact.splitlines()):
            start = "" if position else f"  {label}:"
            lines += _wrapped(paragraph, start.ljust(margin + 1), " " * (margin + 1))
    for excerpt in report.excerpts:
        lines += ["", f"{excerpt.name}, in {excerpt.file}", *_excerpt(excerpt)]
    return "\n".join(_printable(line).rstrip() for line in lines)


def _excerpt(excerpt: Excerpt) -> Iterator[str]:
    digits = len(str(excerpt.rows[-1].number))
    engines = max(len(_label(row.engine)) for row in excerpt.rows)
    blank = f"  {'':{digits}} {'':{engines}} | "
    for row in excerpt.rows:
        yield f"  {row.number:{digits}} {_label(row.engine):{engines}} | {row.text}"
        if any(row.marks):
            yield blank + _underline(row)
        indent = blank + row.text[: len(row.text) - len(row.text.lstrip())]
        for note in row.notes:
            yield from _wrapped(note, f"{indent}-> ", f"{indent}   ")


def _label(engine: Engine | None) -> str:
    return engine.value if engine else ""


def _underline(row: Row) -> str:
    return "".join(
        "\t" if char == "\t" else _UNDERLINES[mark] * _columns(char)
        for char, mark in zip(row.text, row.marks, strict=True)
    )


def _columns(char: str) -> int:
    if unicodedata.combining(char):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    width = max(_WIDTH, len(first) + 40)
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=rest, break_long_words=False
    )


def _printable(line: str) -> str:
    """Keep control characters in the user's text from acting on the terminal."""
    return "".join(char if char.isprintable() or char == "\t" else " " for char in line)
