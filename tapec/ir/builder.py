"""The IR builder: adds statements at the end of a block, and gives each its place in the source."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tapec.ir import types
from tapec.ir.limits import MOST_STATEMENTS, TooLarge
from tapec.ir.nodes import Block, Call, Const, Effect, Operand, Origin, Pack, Span, Statement, Var
from tapec_runtime import nests
from tapec_runtime.errors import USE_AUTO, CompileError


class Builder:
    def __init__(self, span: Span, block: Block | None = None) -> None:
        #: Where statements go, and where in the user's code they come from.
        self.block, self.span = block or Block(), span
        #: How many have been added.
        self.size = 0

    def add(self, statement: Statement) -> None:
        self.size += 1
        if self.size > MOST_STATEMENTS:
            raise TooLarge(
                f"The function has more than {MOST_STATEMENTS:,} operations once it is inlined.",
                'Use backend="auto", or write repeated code as a loop over an array.',
                self.span.location,
            )
        self.block.statements.append(statement)

    def emit(
        self,
        function: Any,
        args: Sequence[Operand],
        kind: types.Type,
        effect: Effect = Effect.PURE,
        kwargs: Mapping[str, Operand] | None = None,
        **origin: Any,
    ) -> Var:
        """Add a call with one result. The other keywords are the fields of its `Origin`."""
        result, keywords = Var(kind), dict(kwargs or {})
        self.add(
            Call([result], function, [*args], keywords, self.span, effect, False, Origin(**origin))
        )
        return result

    @property
    def last_call(self) -> Call:
        call = self.block.statements[-1]
        assert isinstance(call, Call)
        return call

    def unpack(self, kinds: Sequence[types.Type], name: str = "") -> list[Var]:
        """Have the last call give a sequence of values of these types, and return them."""
        call = self.last_call
        call.results, call.unpacks = [Var(kind, name) for kind in kinds], True
        return list(call.results)

    def container(self, kind: type, keys: tuple[Any, ...], parts: tuple[Operand, ...]) -> Operand:
        """Return a new list, tuple, dict, namedtuple or dataclass."""
        if kind in (list, tuple):
            return Pack(kind, parts)
        result = types.Object(kind)
        if kind is dict:
            pairs = (Pack(tuple, (Const(key), part)) for key, part in zip(keys, parts, strict=True))
            return self.emit(dict, [Pack(list, tuple(pairs))], result)
        if issubclass(kind, tuple) and hasattr(kind, "_make"):
            return self.emit(kind._make, [Pack(tuple, parts)], result)
        return self.emit(nests.build, [Const(kind), Const(keys), Pack(list, parts)], result)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def refuse(self, cause: str, advice: str = USE_AUTO) -> NoReturn:
        raise CompileError(cause, advice, self.span.location)
