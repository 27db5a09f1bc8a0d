"""Finds where it matters that a value whose type says float may be an int.

After `total = 0` and a loop that adds floats, `max(0, x)` or `2 ** k`, a number is one or the
other. Its type says float, which most arithmetic cannot tell from the truth. An array that is made
of it can, since it truncates what is stored in it, and so can a test of its class.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.aliases import phi_edges
from tapec.analysis.graphs import reached
from tapec.analysis.operations import Access
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Const,
    Effect,
    InnerEnd,
    Loop,
    Operand,
    Statement,
    Store,
    Var,
    operands_of,
    substituted,
    variables_in,
)
from tapec_runtime.registry import Elementwise

Picker = Callable[[Statement], Iterable[Operand]]


def first_reliance(statements: Sequence[Statement]) -> Statement | None:
    """Return a statement that would act differently if one of its floats were an int."""
    checks: list[tuple[Picker, list[Picker]]] = [
        (_mixtures, [_revealing, _counting, _passing_on]),
        (_powers, [_revealing]),
        (_rounded_powers, [_dividends]),
    ]
    for sources, uses in checks:
        doubtful = _spread(statements, sources)
        for statement in statements if doubtful else ():
            if any(not doubtful.isdisjoint(variables_in(*use(statement))) for use in uses):
                return statement
    return None


def maybe_integers(statements: Sequence[Statement]) -> set[Operand]:
    """Return the floats that may be ints in the plain function."""
    return _spread(statements, lambda each: [*_mixtures(each), *_powers(each)])


def keep_exact(statements: Sequence[Statement], differentiated: Sequence[Operand]) -> None:
    """Take the dtype off each such float that no derivative depends on, so that an int stays one.

    It is only printed, tested or returned alongside. The others are worth the speed of one dtype.
    """
    if not (doubtful := maybe_integers(statements)):
        return
    sources: dict[Operand, list[Operand]] = defaultdict(list)
    for statement in statements:
        for source, target in _choices(statement):
            sources[target].append(source)
        if isinstance(statement, Call | Store | InnerEnd):
            for made in [statement.target] if isinstance(statement, Store) else statement.results:
                sources[made] += variables_in(*operands_of(statement))
    for value in doubtful - reached(variables_in(*differentiated), sources):
        if isinstance(value, Var) and isinstance(value.type, types.Num):
            value.type = types.Num(None, value.type.ndim, value.type.form, real=True)


def _spread(statements: Sequence[Statement], sources: Picker) -> set[Operand]:
    """Return the floats that are ints if the sources are."""
    doubtful: set[Operand] = set()
    found = [value for statement in statements for value in sources(statement)]
    readers = _readers(statements) if found else {}
    while news := set(filter(_says_float, found)) - doubtful:
        doubtful |= news
        affected = {statement for value in news for statement in readers.get(value, ())}
        found = [value for statement in affected for value in _following(statement, doubtful)]
    return doubtful


def _readers(statements: Sequence[Statement]) -> dict[Operand, list[Statement]]:
    readers: dict[Operand, list[Statement]] = defaultdict(list)
    for statement in statements:
        handed_over = (source for source, _ in phi_edges(statement))
        for variable in variables_in(*operands_of(statement), *handed_over):
            readers[variable].append(statement)
    return readers


def _numbers_in(value: Operand) -> types.Type:
    return value.type.item if isinstance(value.type, types.Container) else value.type


def _says_float(value: Operand) -> bool:
    return types.has_dtype(_numbers_in(value), "f")


def _calls(statement: Statement, *functions: object) -> Call | None:
    is_match = isinstance(statement, Call) and operations.is_one_of(statement.function, functions)
    return statement if is_match else None  # type: ignore[return-value]


def _choices(statement: Statement) -> Iterator[tuple[Operand, Operand]]:
    """Yield each value that may become another, or one of its items, just as it is."""
    yield from phi_edges(statement)
    if call := _calls(statement, min, max):
        yield from ((arg, call.results[0]) for arg in call.args)
    elif isinstance(statement, Store) and operations.is_container(statement.target.type):
        yield statement.value, statement.target
    elif isinstance(statement, Call) and (access := operations.access_of(statement)):
        if access is Access.MAKE:
            yield from ((item, statement.results[0]) for item in operations.items_made(statement))
        elif access in (Access.APPEND, Access.INSERT):
            yield statement.args[-1], statement.args[0]
        else:
            yield from ((statement.args[0], result) for result in statement.results)


def _following(statement: Statement, doubtful: set[Operand]) -> Iterator[Operand]:
    yield from (target for source, target in _choices(statement) if source in doubtful)
    if not isinstance(statement, Call) or len(statement.results) != 1:
        return
    if operations.rule_of(statement) and doubtful & {*variables_in(*operands_of(statement))}:
        is_integer = types.has_dtype(_result_with(statement, doubtful), "biu")
        yield from statement.results if is_integer else ()


def _result_with(call: Call, integers: Collection[Operand]) -> types.Type:
    """Return the type that a call's result would have if some of its operands were ints."""

    def as_integer(value: Var) -> Var:
        kind = _numbers_in(value)
        if value not in integers or not isinstance(kind, types.Num):
            return value
        kind = types.Num(np.dtype(int), kind.ndim, kind.form)
        return Var(kind if isinstance(value.type, types.Num) else types.Container(list, kind))

    return inference.result_type(
        operations.UPDATES[call.function] if _calls(call, *operations.UPDATES) else call.function,
        [substituted(arg, as_integer) for arg in call.args],
        {name: substituted(arg, as_integer) for name, arg in call.kwargs.items()},
    )


# Where such floats come from.


def _mixtures(statement: Statement) -> list[Operand]:
    """Return what an int joins here, or has joined in a container that this reads."""
    joined = [to for given, to in _choices(statement) if types.has_dtype(_numbers_in(given), "biu")]
    loaded = statement.results if isinstance(statement, Call) else []
    return [*joined, *(each for each in loaded if getattr(_numbers_in(each), "joins_int", False))]


def _powers(statement: Statement) -> Sequence[Operand]:
    call = _calls(statement, operator.pow, pow)
    return call.results if call and all(arg.type == types.INT for arg in call.args) else []


def _rounded_powers(statement: Statement) -> Sequence[Operand]:
    match statement:
        case Call(args=[Const(int(-2 | -1 | 1 | 2)), _]):  # A float holds these exactly.
            return []
    return _powers(statement)


# Where they show.


def _revealing(statement: Statement) -> list[Operand]:
    if isinstance(statement, Store) and isinstance(statement.target.type, types.Num):
        return [] if types.has_dtype(statement.value.type, "biu") else [statement.target]
    call = _calls(statement, isinstance, type)
    return call.args[:1] if call else []


def _counting(statement: Statement) -> list[Operand]:
    match statement:
        case Store():
            return [statement.index]
        case Loop():
            return list(statement.bounds or ())
    call = _calls(statement, operator.getitem, operator.index)
    return call.args[-1:] if call else []


def _passing_on(statement: Statement) -> list[Operand]:
    """Return what is given to a function that may insist on an int, as for a size."""
    if not isinstance(statement, Call) or statement.origin.is_sink or not statement.results:
        return []
    rule, given = operations.rule_of(statement), operands_of(statement)
    if rule is None:
        return [] if statement.effect in (Effect.PURE, Effect.MUTATES) else given
    if isinstance(rule, Elementwise):
        return []
    scalars = [each for each in variables_in(*given) if types.is_scalar(each.type)]
    if not any(map(_says_float, scalars)) or _result_with(statement, ()) != types.ANY:
        return []
    return given if _result_with(statement, scalars) != types.ANY else []


def _dividends(statement: Statement) -> list[Operand]:
    call = _calls(statement, operator.mod, operator.floordiv, divmod)
    return call.args[:1] if call else []
