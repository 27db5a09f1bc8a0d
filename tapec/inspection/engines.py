"""Says where each of the user's statements runs (machine code, NumPy or the tape), and why."""

from __future__ import annotations

import ast
import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from tapec.artifacts import outcomes
from tapec.artifacts.outcomes import Compiled
from tapec.inspection.marking import Source
from tapec.inspection.report import Engine, Place
from tapec.ir import nodes
from tapec_runtime.errors import CompileError

if TYPE_CHECKING:
    from tapec.fallback import Path


class Placement(NamedTuple):
    #: Each statement's engine, with the reason if that is its own.
    lines: dict[Place, tuple[Engine, str]]
    facts: dict[str, str]


class Code(NamedTuple):
    """A derivative that has been compiled."""

    compiled: Compiled
    #: The IR that runs, as the user reads it, and whether that is reverse mode alone.
    shown: nodes.Function
    is_reverse: bool
    #: Why it runs in NumPy. Empty for machine code.
    why_numpy: str
    #: Gives the code that the next call runs.
    built: Callable[[], outcomes.Code]


def compiled_placement(found: Code) -> Placement:
    functions = nodes.functions_of(found.compiled.primal.function)
    statements = (statement for each in functions for statement in nodes.walk(each.body))
    places = [_place(statement) for statement in statements if statement.span.extent[0]]
    return (
        _in_numpy(places, found.why_numpy) if found.why_numpy else _native_placement(found, places)
    )


def _in_numpy(places: list[Place], why: str) -> Placement:
    return Placement(dict.fromkeys(places, (Engine.NUMPY, "")), {"Runs": f"in NumPy, since {why}"})


def _native_placement(found: Code, places: list[Place]) -> Placement:
    from tapec.backends.native import report
    from tapec.backends.native.reasons import in_users_words

    code, running = found.built()
    if failure := report.failure_of(code):
        return _in_numpy(places, failure)
    verdicts: dict[Place, list[str | None]] = collections.defaultdict(list)
    function = running.get()
    known = report.placements(code)
    statements = list(nodes.walk(function.body))
    hosted: set[Place] = set()
    for statement in dict.fromkeys([*statements, *known]):
        reason = known.get(statement)
        verdicts[_place(statement)].append(reason and in_users_words(statement, reason))
        if reason and isinstance(statement, nodes.Loop):
            hosted.update(map(_place, _outside_native_loops(statement, known)))
    lines = {}
    for place in places:
        distinct = dict.fromkeys(filter(None, verdicts[place]))
        # The other reasons of a line follow from an operation that machine code lacks.
        causes = [why for why in distinct if " has no " in why or "known only" in why]
        reasons = "; ".join(causes or distinct)
        if place in hosted:
            lines[place] = (
                Engine.PYTHON,
                f"in a loop that Python runs{': ' * bool(reasons)}{reasons}",
            )
        elif not reasons:
            lines[place] = Engine.MACHINE, ""
        elif None in verdicts[place]:
            lines[place] = Engine.MACHINE, f"partly in NumPy: {reasons}"
        else:
            lines[place] = Engine.NUMPY, f"in NumPy: {reasons}"
    runs = "as machine code" + (
        ", but where noted" if any(why for _, why in lines.values()) else ""
    )
    if not any(reason is None for reason in known.values()) and known.keys() != {*statements}:
        runs += ". This is the plan: a first call may still leave some operations to NumPy"
    return Placement(lines, {"Runs": runs})


def _outside_native_loops(
    statement: nodes.Statement, reasons: Mapping[nodes.Statement, str | None]
) -> Iterator[nodes.Statement]:
    if not isinstance(statement, nodes.Loop) or reasons.get(statement):
        yield statement
        for inner in (each for block in nodes.blocks_of(statement) for each in block.statements):
            yield from _outside_native_loops(inner, reasons)


def tape_placement(
    backend: str,
    error: CompileError | None,
    paths: Sequence[Path],
    sources: Mapping[CodeType, Source],
    fallback: Engine,
) -> Placement:
    """Place a function that is not compiled, and the callees that its latest call reached.

    The `fallback` is the tape or, if no derivative is wanted, Python.
    """
    there = "on the tape" if fallback is Engine.TAPE else "as plain Python"
    compiled = {path.code for path in paths if path.how == "compiled" and not path.lines}
    lines: dict[Place, tuple[Engine, str]] = {}
    for code, source in sources.items():
        engine = Engine.COMPILED if code in compiled else fallback
        body = source.definition.body
        for node in ast.walk(ast.Module(body, []) if isinstance(body, list) else body):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if (isinstance(node, ast.stmt) and not is_text) or node is body:
                lines[source.file, node.lineno] = engine, ""  # type: ignore[attr-defined]
    for path in paths:
        for line in path.lines or () if path.how == "compiled" else ():
            if (place := (path.code.co_filename, line)) in lines:
                lines[place] = Engine.COMPILED, ""
    for refusal in (*(path.error for path in paths), error):
        if refusal and refusal.location:
            place = refusal.location.file, refusal.location.line
            lines[place] = fallback, f"{there}: {refusal.cause}"
    if error:
        where = f" ({error.location.brief})" if error.location else ""
        but = ", but for the lines that are compiled" * (
            Engine.COMPILED in {x for x, _ in lines.values()}
        )
        runs = f"{there}{but}. {error.cause}{where}"
    elif backend == "tape":
        runs = f'{there}, since backend="tape" asks for it'
    else:
        runs = f"{there}, since it was called on tensors or inside another transform"
    saves = "the operands and the result of each operation on a watched value"
    return Placement(lines, {"Runs": runs} | ({"Saves": saves} if fallback is Engine.TAPE else {}))


def _place(statement: nodes.Statement) -> Place:
    return statement.span.location.file, statement.span.location.line
