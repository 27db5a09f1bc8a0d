"""Finds the reads of a sequence's items that Python would write as `a, b = sequence`.

The sequence's length must be certain: from its type, from the front end, or from a check just
before the reads, which Python's own unpacking then makes.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping

from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, If, Operand, Raise, Span, Statement, Var
from tapec.system.lean import dataclass


@dataclass(eq=False)
class Unpack:
    targets: list[Var]
    sequence: Var
    span: Span


def with_unpacking(
    statements: list[Statement], definitions: Mapping[Operand, Statement]
) -> list[Statement | Unpack]:
    """Return a block's statements, with each run of such reads as one `Unpack`."""
    result: list[Statement | Unpack] = []
    for sequence, run in itertools.groupby(statements, _sequence_read):
        reads = list(run)
        checked = _checked_length(result[-1], sequence, definitions) if result else None
        unpack = _unpack(sequence, reads, checked) if sequence else None
        if unpack and checked:
            result.pop()
        result += [unpack] if unpack else reads
    return result


def _sequence_read(statement: Statement) -> Var | None:
    match statement:
        case Call([_], operator.getitem, [Var(kind) as sequence, Const(int())]):
            is_sequence = isinstance(kind, types.Tuple) or types.is_array(kind)
            is_sequence |= issubclass(getattr(kind, "kind", None) or object, list | tuple)
            return sequence if is_sequence else None
    return None


def _unpack(sequence: Var, reads: list[Statement], checked: int | None) -> Unpack | None:
    items = dict(_positions(reads))
    first = reads[0]
    assert isinstance(first, Call)
    length = len(sequence.type.items) if isinstance(sequence.type, types.Tuple) else None
    length = checked or length or first.origin.length
    if not length or len(items) < len(reads) or not all(0 <= at < length for at in items):
        return None
    mostly_named = sum(bool(var.name) for var in items.values()) > max(length / 2, 1)
    if not (checked or mostly_named):
        return None
    return Unpack([items.get(at, Var(types.ANY)) for at in range(length)], sequence, first.span)


def _positions(reads: list[Statement]) -> Iterator[tuple[int, Var]]:
    for read in reads:
        match read:
            case Call([item], _, [_, Const(position)]):
                yield position, item


def _checked_length(
    statement: Statement | Unpack, sequence: Var | None, definitions: Mapping[Operand, Statement]
) -> int | None:
    """Return `n` if a statement is the front end's `if len(sequence) != n: raise ValueError`."""
    match statement:
        case If([], test, Block([Call(_, error, [Const(str(message))]), Raise()]), Block([])):
            if error is not ValueError or not message.endswith("values to unpack"):
                return None
        case _:
            return None
    match definitions.get(test):
        case Call(_, operator.ne, [size, Const(int(count))]):
            match definitions.get(size):
                case Call(_, function, [measured]) if function is len and measured is sequence:
                    return count
    return None
