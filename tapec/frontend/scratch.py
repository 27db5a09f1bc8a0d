"""Compiles a solver's callback that fills an outside array, as in `dy[0] = ...; return dy`.

Such a *buffer* is scratch space if no call can read what an earlier call wrote. Then each copy of
the callback's code gets a buffer of its own. After the solve, the real one is given what SciPy's
last call wrote, with the derivative withheld.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np

from tapec.analysis.aliases import Aliases
from tapec.frontend import calls
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import TRUE, Fixed
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    InnerEnd,
    Loop,
    Operand,
    Pack,
    Statement,
    Store,
    Var,
    Watch,
    blocks_of,
    exits_of,
    is_constant,
    operands_of,
    replace_in,
    results_of,
    used_in,
    variables_in,
    walk,
)
from tapec.ir.program import enclosed
from tapec_runtime import faults, kernels
from tapec_runtime.errors import EscapeError
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait


def is_scratch(buffer: Var, body: Block, parameters: list[Var], aliases: Aliases) -> bool:
    """Tell whether a function overwrites all of an array first, or fills the same elements last."""
    if not (types.is_array(buffer.type) and types.has_dtype(buffer.type, "f")):
        return False
    first = next(each for each in walk(body) if _touches(each, buffer))
    if first in body.statements and _is_plain_store(first, buffer) and _is_whole(first.index):
        return True
    writes = set(aliases.group(buffer).writes)
    end = max(k for k, x in enumerate(body.statements) if not writes.isdisjoint(walk(Block([x]))))
    early = {each for each in walk(Block(body.statements[: end + 1])) if _touches(each, buffer)}
    are_fixed = early == writes <= set(_fixed_stores(body, set(parameters)))
    return are_fixed and all(_is_plain_store(each, buffer) for each in writes)


def _is_query(statement: Statement) -> bool:
    return isinstance(statement, Call) and has_trait(statement.function, Trait.QUERY | Trait.LIKE)


def _touches(statement: Statement, buffer: Var) -> bool:
    own = [*operands_of(statement), *exits_of(statement)]
    return not _is_query(statement) and buffer in variables_in(*own)


def _is_plain_store(x: Statement, buffer: Var) -> TypeGuard[Store]:
    return isinstance(x, Store) and x.target is buffer is not x.value and not x.accumulate


def _is_whole(index: Operand) -> bool:
    if isinstance(index, Pack):
        is_slice = index.kind is slice
        return all(is_constant(x, None) if is_slice else _is_whole(x) for x in index.items)
    return isinstance(index, Const) and (index.value is ... or index.value == slice(None))


def _fixed_stores(block: Block, varying: set[Var]) -> Iterator[Store]:
    """Yield the stores that every call makes, and to the same elements."""
    for each in block.statements:
        if isinstance(each, Store) and varying.isdisjoint(variables_in(each.index)):
            yield each
        elif isinstance(each, Loop) and _is_counted(each, varying):
            varying.update(each.carried, _written_in(each))
            yield from _fixed_stores(each.body, varying)
        varying.update(_written_in(each))
        if not (_is_query(each) or varying.isdisjoint(used_in(Block([each])))):
            varying.update(results_of(each))


def _is_counted(loop: Loop, varying: set[Var]) -> bool:
    return bool(loop.bounds and not loop.stop and varying.isdisjoint(variables_in(*loop.bounds)))


def _written_in(statement: Statement) -> Iterator[Var]:
    stores = (each for each in walk(Block([statement])) if isinstance(each, Store))
    return variables_in(*(each.target for each in stores))


def isolate(t: Tracer, start: int, callbacks: dict[Var, list[Var]]) -> None:
    """Rewrite a solver's code, which is the current block's from `start` on.

    `callbacks` has each function that the library calls, with the buffers that it fills.
    """
    for buffer in dict.fromkeys(each for buffers in callbacks.values() for each in buffers):
        code = Block(t.block.statements[start:])
        inputs = [x for x in enclosed(code, []).inputs if types.has_dtype(x.type, "fc")]
        if buffer not in inputs:
            t.refuse("The solver's function changes something that outlives it.")
        del t.block.statements[start:]
        others = [each for each in inputs if each is not buffer and types.is_array(each.type)]
        flags = dataclasses.replace(buffer.type, dtype=np.dtype(bool))  # type: ignore[arg-type]
        kept, mask = _on_values(t, _borrowed, [buffer, *others], buffer.type, flags)
        source = Var(buffer.type)  # It stands for the buffer where that must not be replaced.
        _Rewriter(t, buffer, source, kept, mask, callbacks).rewrite(code)
        replace_in(code, {buffer: t.emit(np.copy, [buffer], buffer.type), source: buffer})
        t.block.statements += code.statements
        left = _on_values(t, _copies, [kept, mask], buffer.type, flags)
        calls.inline(t, Const(_give_back), [buffer, *left, Fixed(tuple(inputs))], {})


def _on_values(t: Tracer, function: Any, args: list[Var], *kinds: types.Type) -> list[Var]:
    t.emit(function, args, types.Tuple(kinds), Effect.ORDERED, is_sink=True, is_fresh=True)
    return t.unpack(kinds)


@dataclasses.dataclass
class _Rewriter:
    t: Tracer
    buffer: Var
    source: Var
    #: What the library's calls fill in place of the buffer, and which elements they do.
    kept: Var
    mask: Var
    callbacks: dict[Var, list[Var]]

    def rewrite(self, block: Block) -> None:
        """Give each inner function that uses the buffer another one."""
        levels: list[list[Statement]] = [[]]
        for statement in block.statements:
            for inner in blocks_of(statement):
                self.rewrite(inner)
            levels[-1].append(statement)
            if isinstance(statement, Watch):
                levels.append([])
            elif isinstance(statement, InnerEnd):
                body = Block(levels.pop())
                if self.buffer in used_in(body):
                    self._replace(body, statement)
                levels[-1] += body.statements
        (block.statements,) = levels

    def _replace(self, body: Block, end: InnerEnd) -> None:
        filled = self.callbacks.get(end.results[0])
        if filled is None:
            own = Var(self.buffer.type)
            body.statements.insert(0, Call([own], np.copy, [self.source], {}, end.span))
            return replace_in(body, {self.buffer: own})
        if self.buffer not in filled:
            self.t.refuse("The solver's function reads what another one has left behind.")
        self._mark(body)
        return replace_in(body, {self.buffer: self.kept})

    def _mark(self, block: Block) -> None:
        for at, each in reversed(list(enumerate(block.statements))):
            for inner in blocks_of(each):
                self._mark(inner)
            if _is_plain_store(each, self.buffer):
                block.statements.insert(at + 1, Store(self.mask, each.index, TRUE, each.span))


def _borrowed(buffer: np.ndarray, *others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if any(np.shares_memory(buffer, each) for each in others):
        raise EscapeError(
            "The solver's function fills an array that it also reaches under another name.",
            'Use one name for it, or backend="tape".',
        )
    return buffer.copy("K"), np.zeros(buffer.shape, bool)


def _copies(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(each.copy() for each in arrays)


def _give_back(buffer: Any, kept: Any, mask: Any, inputs: tuple[Any, ...]) -> None:
    formula = kept
    for each in inputs:
        formula = formula + np.sum(np.real(each))
    left = kernels.withheld(kernels.valued(kept, formula), faults.TRIAL_KEPT, None, 0.0)
    buffer[...] = np.where(mask, left, buffer)
