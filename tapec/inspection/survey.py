"""Gathers the report on a derivative from its IR. None of the user's code runs."""

from __future__ import annotations

import ast
import contextlib
import sys
import textwrap
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.artifacts.outcomes import Compiled
from tapec.backends import python
from tapec.frontend import source as finder
from tapec.inspection.engines import Code, Placement, compiled_placement, tape_placement
from tapec.inspection.explanation import Explanation
from tapec.inspection.marking import Extent, Marker, Source
from tapec.inspection.report import AdjointRow, Engine, Excerpt, Place, Report, Row
from tapec.inspection.residuals import saved_values
from tapec.ir import nodes
from tapec.ir.limits import deep_recursion
from tapec.system.signatures import Slot, parameters_of
from tapec_runtime import packages
from tapec_runtime.errors import CompileError

if TYPE_CHECKING:
    from tapec.fallback import Path

_OWN_FOLDERS = tuple(folder for name in packages.OWN for folder in sys.modules[name].__path__)


class Subject(NamedTuple):
    """A derivative, and what is known of how one kind of call of it runs."""

    title: str
    #: The callable that is differentiated, and the Python function inside it.
    primal: Any
    function: Any
    wrt: tuple[Slot, ...]
    backend: str
    #: How each function ran, if the latest call was of this kind and went to the tape.
    paths: Sequence[Path]
    #: The functions that the compiler inlined, and its code or its reason for making none.
    inlined: Sequence[CodeType]
    code: Code | None
    error: CompileError | None
    facts: dict[str, str]


def explain(subject: Subject) -> Explanation:
    with deep_recursion():
        return Explanation(_report(subject))


def _report(subject: Subject) -> Report:
    function, paths, code = subject.function, subject.paths, subject.code
    codes = [getattr(function, "__code__", None), *(path.code for path in paths)]
    sources = _sources([*codes, *subject.inlined], getattr(function, "__globals__", {}))
    watched = _watched_parameters(subject)
    if sources and codes[0] in sources:
        sources[codes[0]].watched.update(watched)
    facts = {"With respect to": ", ".join(watched)}
    saved: dict[Place, list[str]] = {}
    if code:
        compiled, placement = code.compiled, compiled_placement(code)
        if code.is_reverse:
            saved = saved_values(code.shown, returns_residuals=compiled.backward is not None)
        verdicts, adjoint = _verdicts(compiled), _adjoint_rows(code.shown, compiled.backward)
        facts["With respect to"] = _inputs(compiled) or facts["With respect to"]
    else:
        engine = Engine.TAPE if subject.wrt else Engine.PYTHON
        placement = tape_placement(subject.backend, subject.error, paths, sources, engine)
        verdicts, adjoint = {}, []
    marker = Marker(list(sources.values()), verdicts)
    excerpts = [_excerpt(each, marker, placement, saved) for each in sources.values()]
    facts = {label: fact for label, fact in facts.items() if fact} | subject.facts | placement.facts
    if not excerpts:
        facts["Source"] = "not available"
    return Report(subject.title, facts, excerpts, adjoint)


def _watched_parameters(subject: Subject) -> list[str]:
    wrt = subject.wrt
    parameters = parameters_of(subject.primal).values()
    names = dict(enumerate(each.name for each in parameters if each.kind <= each.VAR_POSITIONAL))
    return [each if isinstance(each, str) else names.get(each, f"argument {each}") for each in wrt]


def _sources(codes: Iterable[CodeType | None], scope: dict[str, Any]) -> dict[CodeType, Source]:
    """Return those of the user's functions whose source is known, leaving out the nested ones."""
    sources: dict[CodeType, Source] = {}
    for code in dict.fromkeys(filter(None, codes)):
        if code.co_filename.startswith(_OWN_FOLDERS):
            continue
        with contextlib.suppress(CompileError):
            definition, lines = finder.definition_of(code, scope), finder.lines_of(code, scope)
            known = (each for each in sources.values() if each.file == code.co_filename)
            if not any(definition.lineno in _line_numbers(each) for each in known):
                sources[code] = Source(code.co_filename, code.co_name, definition, lines)
    return sources


def _line_numbers(source: Source) -> range:
    return range(source.definition.lineno, (source.definition.end_lineno or 0) + 1)


def _inputs(compiled: Compiled) -> str:
    inputs = [f"{var.name}: {var.type}" for var in compiled.primal.watched]
    return textwrap.shorten(", ".join(inputs), 240, placeholder=" ...")


def _verdicts(compiled: Compiled) -> dict[Extent, bool]:
    """Tell, for each of the user's operations, whether its result depends on a watched input."""
    program = compiled.primal
    def_use = DefUse(program.function)
    activity = Activity(program, Aliases(program, def_use))
    verdicts: dict[Extent, bool] = {}
    for statement in def_use.statements:
        if isinstance(statement, nodes.Call):
            key = statement.span.location.file, statement.span.extent
            verdicts[key] = verdicts.get(key, False) or activity.is_varied(*statement.results)
    return verdicts


def _adjoint_rows(*functions: nodes.Function | None) -> list[AdjointRow]:
    rows: list[AdjointRow] = []
    for function in filter(None, functions):
        rows += [AdjointRow("", [], False)] * (2 if rows else 0)
        for line in python.listing_of(function).lines:
            spans = filter(None, [line.span, *(span for _, span in line.origins)])
            places = dict.fromkeys((span.location.file, span.location.line) for span in spans)
            rows.append(AdjointRow(line.text, list(places), line.backward))
    return rows


def _excerpt(
    source: Source, marker: Marker, placement: Placement, saved: dict[Place, list[str]]
) -> Excerpt:
    starts: dict[int, int] = {}
    for node in ast.walk(source.definition):
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            starts |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), node.lineno)
    ends = {start: number for number, start in sorted(starts.items())}
    rows = []
    marks = marker.marks(source)
    first = source.lines[source.definition.lineno - 1]
    indent = first[: len(first) - len(first.lstrip())]
    for number in _line_numbers(source):
        place = source.file, starts.get(number, number)
        whole = source.lines[number - 1].rstrip()
        text = whole.removeprefix(indent)
        row = Row(number, text, place, marks[number][len(whole) - len(text) :])
        row.engine, reason = placement.lines.get(place, (None, ""))
        if ends.get(place[1], number) == number:  # Notes go under a statement's last line.
            row.saved, row.reason = saved.get(place, []), reason
        rows.append(row)
    return Excerpt(source.file, source.name, rows)
