"""Finds the calls that are given a text in which a differentiated value may be written out.

Text carries no derivative. If such a call's result matters, it may have parsed the value, and the
function is left to the tape, which can see the digits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tapec.analysis.aliases import phi_edges
from tapec.analysis.graphs import reached
from tapec.ir import types
from tapec.ir.nodes import Call, Method, Operand, Statement, Store, Var, operands_of, variables_in


def readers_of_text(statements: Sequence[Statement], is_varied: Callable[..., bool]) -> set[Call]:
    calls = [statement for statement in statements if isinstance(statement, Call)]
    texts = [
        text
        for call in calls
        if call.origin.is_sink and is_varied(*operands_of(call))
        for text in _written_by(call)
    ]
    if not texts:
        return set()
    feeds: dict[Var, list[Var]] = defaultdict(list)
    for statement in statements:
        for source, target in _flows(statement):
            holders = [v for v in variables_in(target) if not isinstance(v.type, types.Num)]
            for variable in variables_in(source):
                feeds[variable] += holders
    tainted = reached(texts, feeds)
    return {call for call in calls if not tainted.isdisjoint(variables_in(*operands_of(call)))}


def _written_by(sink: Call) -> Iterator[Var]:
    if sink.results[0].type == types.Object(str):
        yield sink.results[0]
    elif "file" in sink.kwargs:
        yield from variables_in(sink.kwargs["file"])


def _flows(statement: Statement) -> Iterator[tuple[Operand, Operand]]:
    """Yield each operand with what it may end up in."""
    yield from phi_edges(statement)
    if isinstance(statement, Store):
        yield statement.value, statement.target
    elif isinstance(statement, Call):
        receivers = statement.args[:1] if isinstance(statement.function, Method) else []
        for source in operands_of(statement):
            yield from ((source, target) for target in (*statement.results, *receivers))
