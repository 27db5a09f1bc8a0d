"""Gathers the report on a derivative from its specialisation. None of the user's code runs."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any

import tapec
import tapec_runtime
from tapec import arguments
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.layout import Layout
from tapec.backends import python
from tapec.derivatives.derivative import Derivative
from tapec.derivatives.gradients import Gradient
from tapec.derivatives.specialisation import Specialisation
from tapec.frontend import source as finder
from tapec.inspection.engines import Placement, compiled_placement, tape_placement
from tapec.inspection.explanation import Explanation
from tapec.inspection.marking import Extent, Marker, Source
from tapec.inspection.report import AdjointRow, Excerpt, Place, Report, Row
from tapec.inspection.residuals import saved_values
from tapec.ir import nodes
from tapec.pipeline.compiler import Compiled, deep_recursion
from tapec_runtime.errors import CompileError


def explain(derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> Explanation:
    is_taped = derivative._backend == "tape" or (
        not (args or kwargs or derivative._latest) and derivative._paths is not None
    )
    found = None if is_taped else derivative._described(args, kwargs)
    with deep_recursion():
        return Explanation(_report(derivative, found))


def _report(derivative: Derivative, found: Specialisation | None) -> Report:
    function = _plain_function(derivative.primal)
    paths = (derivative._paths or ()) if found is None or found is derivative._latest else ()
    codes = [getattr(function, "__code__", None), *(path.code for path in paths)]
    sources = _sources(
        [*codes, *(found.sources if found else ())], getattr(function, "__globals__", {})
    )
    watched = _watched_parameters(derivative)
    if sources and codes[0] in sources:
        sources[codes[0]].watched.update(watched)
    facts = {"With respect to": ", ".join(watched)}
    saved: dict[Place, list[str]] = {}
    if found and (compiled := found.compiled):
        placement = compiled_placement(found, derivative._backend)
        if compiled.backward or isinstance(derivative, Gradient):  # The others mix the two modes.
            saved = saved_values(found.function, returns_residuals=compiled.backward is not None)
        verdicts, adjoint = _verdicts(compiled), _adjoint_rows(found.function, compiled.backward)
        facts["With respect to"] = _inputs(compiled) or facts["With respect to"]
    else:
        placement = tape_placement(
            derivative._backend, found.error if found else None, paths, sources
        )
        verdicts, adjoint = {}, []
    marker = Marker(list(sources.values()), verdicts)
    excerpts = [_excerpt(each, marker, placement, saved) for each in sources.values()]
    facts |= placement.facts
    if not excerpts:
        facts["Source"] = "not available"
    return Report(repr(derivative)[1:-1], facts, excerpts, adjoint)


def _plain_function(function: Any) -> Any:
    """Return the Python function inside a method, a partial, a derivative or a callable object."""
    while not inspect.isfunction(function):
        if isinstance(function, Derivative | functools.partial):
            function = function.primal if isinstance(function, Derivative) else function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            return inspect.getattr_static(type(function), "__call__", None)
    return inspect.unwrap(function)


def _watched_parameters(derivative: Derivative) -> list[str]:
    wrt = derivative._wrt if isinstance(derivative._wrt, tuple) else (derivative._wrt,)
    parameters = arguments.parameters_of(derivative.primal).values()
    names = dict(enumerate(each.name for each in parameters if each.kind <= each.VAR_POSITIONAL))
    return [each if isinstance(each, str) else names.get(each, f"argument {each}") for each in wrt]


def _sources(codes: Iterable[CodeType | None], scope: dict[str, Any]) -> dict[CodeType, Source]:
    """Return those of the user's functions whose source is known, leaving out the nested ones."""
    sources: dict[CodeType, Source] = {}
    for code in dict.fromkeys(filter(None, codes)):
        if _is_tapecs(code):
            continue
        with contextlib.suppress(CompileError):
            definition, lines = finder.definition_of(code, scope), finder.lines_of(code, scope)
            known = (each for each in sources.values() if each.file == code.co_filename)
            if not any(definition.lineno in _line_numbers(each) for each in known):
                sources[code] = Source(code.co_filename, code.co_name, definition, lines)
    return sources


def _is_tapecs(code: CodeType) -> bool:
    return code.co_filename.startswith((*tapec.__path__, *tapec_runtime.__path__))


def _line_numbers(source: Source) -> range:
    return range(source.definition.lineno, (source.definition.end_lineno or 0) + 1)


def _inputs(compiled: Compiled) -> str:
    inputs = [f"{var.name}: {var.type}" for var in compiled.primal.watched]
    return textwrap.shorten(", ".join(inputs), 240, placeholder=" ...")


def _verdicts(compiled: Compiled) -> dict[Extent, bool]:
    """Tell, for each of the user's operations, whether its result depends on a watched input."""
    program = compiled.primal
    layout = Layout(program.function)
    activity = Activity(program, Aliases(program, layout))
    verdicts: dict[Extent, bool] = {}
    for statement in layout.statements:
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
