"""Lays a report out as HTML: a fragment for a notebook, or a page with the adjoint beside it.

Both are self-contained, and all the user's text in them is escaped. The fragment has no script.
"""

from __future__ import annotations

import string
from collections.abc import Iterable
from html import escape
from importlib import resources

from tapec.inspection.highlight import highlighted
from tapec.inspection.report import Excerpt, Place, Report

_LEGEND = (
    '<code><span class="touches watched">name</span></code> a watched value, '
    '<code><span class="touches">expression</span></code> touches one'
)


def as_fragment(report: Report) -> str:
    layout = _Layout(report)
    style = f"<style>{_asset('report.css')}</style>"
    return f'{style}<div class="tapec">{layout.heading("h4")}{layout.source()}</div>'


def as_page(report: Report) -> str:
    layout = _Layout(report)
    return string.Template(_asset("page.html")).substitute(
        title=escape(report.title),
        style=_asset("report.css"),
        heading=layout.heading("h1"),
        source=layout.source(),
        adjoint=layout.adjoint(),
    )


def _asset(name: str) -> str:
    return resources.files("tapec.inspection").joinpath(name).read_text("utf-8")


def _code(line: str, content: str) -> str:
    """Return a line's element, in which what wraps is indented further than the line."""
    hang = len(line) - len(line.lstrip()) + 2
    return f'<code style="padding-left: {hang}ch; text-indent: -{hang}ch">{content}</code>'


class _Layout:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.keys: dict[Place, int] = {}

    def heading(self, tag: str) -> str:
        facts = {label: escape(fact) for label, fact in self.report.facts.items()}
        if any(any(row.marks) for excerpt in self.report.excerpts for row in excerpt.rows):
            facts["Marks"] = _LEGEND
        entries = "".join(
            f"<dt>{escape(label)}</dt><dd>{fact}</dd>" for label, fact in facts.items()
        )
        return f"<{tag}>{escape(self.report.title)}</{tag}><dl>{entries}</dl>"

    def source(self) -> str:
        return "\n".join(map(self.excerpt, self.report.excerpts))

    def excerpt(self, excerpt: Excerpt) -> str:
        texts = highlighted([row.text for row in excerpt.rows], [row.marks for row in excerpt.rows])
        lines = [f'<div class="caption"><b>{escape(excerpt.name)}</b> {escape(excerpt.file)}</div>']
        for row, text in zip(excerpt.rows, texts, strict=True):
            name, label = (row.engine.name.lower(), row.engine.value) if row.engine else ("", "")
            engine = f'<span class="engine {name}">{label}</span>'
            notes = "".join(f'<span class="note">{escape(note)}</span>' for note in row.notes)
            lines.append(self.row(row.number, [row.place], engine + _code(row.text, text + notes)))
        return "\n".join(lines)

    def adjoint(self) -> str:
        rows = self.report.adjoint
        lines = ['<div class="caption"><b>Adjoint</b> generated Python</div>']
        if not rows:
            lines.append('<p class="note">None: the tape records this function as it runs.</p>')
        texts = highlighted([row.text for row in rows])
        for number, (row, text) in enumerate(zip(rows, texts, strict=True), 1):
            sweep = "backward" if row.backward else ""
            lines.append(self.row(number, row.places, _code(row.text, text), sweep))
        return "\n".join(lines)

    def row(self, number: int, places: Iterable[Place], content: str, kind: str = "") -> str:
        keys = " ".join(str(self.keys.setdefault(place, len(self.keys))) for place in places)
        gutter = f'<span class="gutter">{number}</span>'
        return f'<div class="row {kind}" data-places="{keys}">{gutter}{content}</div>'
