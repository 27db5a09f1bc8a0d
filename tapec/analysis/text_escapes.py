"""Escape analysis for text: finds where a differentiated value's text may be parsed again.

Text carries no derivative. If the result depends on a call that is given such a text, or that reads
a file after one has been written, the function is left to the tape, which can see the digits.
"""

from __future__ import annotations

import operator
import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from tapec.analysis import operations
from tapec.analysis.aliases import phi_edges
from tapec.analysis.def_use import DefUse
from tapec.analysis.graphs import reached
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Const,
    Effect,
    Method,
    Operand,
    Statement,
    Store,
    Var,
    operands_of,
    variables_in,
)
from tapec_runtime.registry import Nondifferentiable

#: Tells whether any of some values has a property.
Test = Callable[..., bool]

_TEXTS = (types.Object(str), types.Object(bytes))
# How the names of the functions and modules that read a file, or another program's output, begin.
_READERS = (
    *("open", "read", "load", "genfromtxt", "fromfile", "fromregex", "getvalue", "recv"),
    *("check_output", "communicate", "getenv", "getoutput", "popen", "urlopen", "subprocess"),
)
_LOGS = ("debug", "info", "warning", "error", "critical", "exception", "log")


class Texts:
    """The calls that write a differentiated value out, and where their texts go."""

    def __init__(self, def_use: DefUse, is_varied: Test) -> None:
        self._def_use = def_use
        self._calls = [each for each in def_use.statements if isinstance(each, Call)]
        self._writers = [c for c in self._calls if _may_write(c) and is_varied(*operands_of(c))]
        self._feeds: dict[Var, list[Var]] = defaultdict(list)
        for statement in def_use.statements if self._writers else ():
            for source, target in _flows(statement):
                holders = [v for v in variables_in(target) if not isinstance(v.type, types.Num)]
                for variable in variables_in(source):
                    self._feeds[variable] += holders
        self._holders = reached([v for c in self._writers for v in _written_by(c)], self._feeds)

    def parsed(self, is_useful: Test) -> set[Statement]:
        """Return the writers, if a useful value may have been parsed from what they write."""
        if not self._writers:
            return set()
        given = [each for each in self._def_use.statements if self._holds(*operands_of(each))]
        stores = (each for each in given if isinstance(each, Store))
        filed = [c for c in given if isinstance(c, Call) and not _only_shows(c)]
        logged = [call for call in (*self._writers, *given) if _is_log(call)]
        keys = [key for call in filed if _keeps(call) for key in call.args[1:2]]
        readers = [
            call
            for call in self._calls
            if self._holds(*operands_of(call))
            or (_reads_files(call) and self._may_follow(call, [*filed, *logged]))
            or any(_is_among(key, keys) for key in call.args[:2])
            or (_takes_path(call) and self._may_follow(call, [*filed]))
        ]
        is_parsed = any(is_useful(*call.results) for call in readers) or any(
            isinstance(store.target.type, types.Num) for store in stores
        )
        return set(self._writers) if is_parsed else set()

    def leave(self, results: list[Operand]) -> bool:
        """Tell whether a text is among the results, or is printed to a file."""
        return self._holds(*results) or any("file" in call.kwargs for call in self._writers)

    def _holds(self, *values: Operand) -> bool:
        return not self._holders.isdisjoint(variables_in(*values))

    def _may_follow(self, call: Call, others: list[Statement]) -> bool:
        def_use, point = self._def_use, self._def_use.points[call]
        loops = def_use.loops(point)
        end = def_use.ends[loops[0].body] if loops else point
        return any(
            def_use.points[other].position < end.position
            or def_use.is_in_callee(def_use.points[other])
            for other in others
        )


def _may_write(call: Call) -> bool:
    """Tell whether a call gives text, prints or logs."""
    kind = call.results[0].type if call.results else None
    if call.origin.is_sink:
        return kind in _TEXTS or _only_shows(call) or call.function is print
    if call.function is operator.mod:
        return call.args[0].type in _TEXTS
    is_constant = isinstance(operations.rule_of(call), Nondifferentiable)
    return is_constant and _name_of(call).startswith(("array2string", "array_", "format_float"))


def _is_log(statement: Statement) -> bool:
    return isinstance(statement, Call) and statement.origin.is_sink and _name_of(statement) in _LOGS


def _is_among(key: Operand, keys: list[Operand]) -> bool:
    """Tell whether a name is one that text was stored under, as in `os.environ`."""
    names = [each.value for each in keys if isinstance(each, Const) and each.type in _TEXTS]
    return isinstance(key, Const) and key.type in _TEXTS and key.value in names


def _only_shows(call: Call) -> bool:
    is_print = call.function is print and "file" not in call.kwargs
    return call.origin.is_sink and (_is_log(call) or is_print or call.results[0].type in _TEXTS)


def _name_of(call: Call) -> str:
    function = call.function
    return function.name if isinstance(function, Method) else getattr(function, "__name__", "")


def _reads_files(call: Call) -> bool:
    is_outlined = hasattr(call.function, "definition")  # A statement that runs as plain Python.
    names = (
        call.function.__code__.co_names
        if is_outlined
        else [_name_of(call), str(getattr(call.function, "__module__", ""))]
    )
    return call.effect is not Effect.PURE and any(name.startswith(_READERS) for name in names)


def _takes_path(call: Call) -> bool:
    """Tell whether unknown code is given what may be the name of a file."""
    kinds = [getattr(each.type, "kind", None) for each in operands_of(call)]
    is_function = call.effect is Effect.OPAQUE and not isinstance(call.function, Method)
    return is_function and any(kind and issubclass(kind, (str, os.PathLike)) for kind in kinds)


def _written_by(writer: Call) -> Iterator[Var]:
    if "file" in writer.kwargs:
        yield from variables_in(writer.kwargs["file"])
    elif writer.results[0].type != types.NONE:
        yield writer.results[0]


def _keeps(call: Call) -> bool:
    """Tell whether a call may store its other arguments in its first."""
    function = call.function
    return isinstance(function, Method) or function is operator.setitem or function is setattr


def _flows(statement: Statement) -> Iterator[tuple[Operand, Operand]]:
    """Yield each operand with what it may end up in."""
    yield from phi_edges(statement)
    if isinstance(statement, Store):
        yield statement.value, statement.target
    elif isinstance(statement, Call):
        for source in operands_of(statement):
            targets = (*statement.results, *statement.args[: int(_keeps(statement))])
            yield from ((source, target) for target in targets)
