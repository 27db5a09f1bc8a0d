"""Python source as escaped HTML, a string for each line, with classes for syntax and marks."""

from __future__ import annotations

import contextlib
import html
import itertools
import keyword
import tokenize
from collections.abc import Sequence

from tapec.inspection.report import Mark

_MARKS = {Mark.NONE: "", Mark.EXPRESSION: "touches", Mark.NAME: "touches watched"}
_TOKENS = {"COMMENT": "comment", "NUMBER": "number", "STRING": "string", "FSTRING": "string"}


def highlighted(lines: Sequence[str], marks: Sequence[Sequence[Mark]] = ()) -> list[str]:
    rendered = []
    for number, (line, kinds) in enumerate(zip(lines, _token_classes(lines), strict=True)):
        marked = marks[number] if marks else [Mark.NONE] * len(line)
        classes = (
            f"{kind} {_MARKS[mark]}".strip() for kind, mark in zip(kinds, marked, strict=True)
        )
        pieces = []
        for name, run in itertools.groupby(zip(classes, line, strict=True), lambda pair: pair[0]):
            text = html.escape("".join(char for _, char in run))
            pieces.append(f'<span class="{name}">{text}</span>' if name else text)
        rendered.append("".join(pieces))
    return rendered


def _token_classes(lines: Sequence[str]) -> list[list[str]]:
    """Return a class for each character. Past anything that cannot be read, there are none."""
    classes = [[""] * len(line) for line in lines]
    source = (f"{line}\n" for line in lines)
    previous = ""
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(lambda: next(source, "")):
            kind = _TOKENS.get(tokenize.tok_name[token.type].partition("_")[0], "")
            if token.type == tokenize.NAME:
                kind = "keyword" if keyword.iskeyword(token.string) else ""
                kind = "title" if previous == "def" else kind
            previous = token.string
            (first, start), (last, end) = token.start, token.end
            for number, row in enumerate(classes[first - 1 : last] if kind else [], first):
                columns = slice(start if number == first else 0, end if number == last else None)
                row[columns] = [kind] * len(row[columns])
    return classes
