"""Writes tiny kernels out as scalar statements, and hands stored scalars straight to their readers.

A tiny array that is then never loaded from is dead, and its elements are left in registers.
"""

from __future__ import annotations

from collections.abc import Container

from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing, ways_of_use
from tapec.backends.native.loops.buffers import Buffer, is_tiny, points, static_size
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write

#: For each tiny buffer, the values that its elements are known to have.
Contents = dict[Buffer, dict[Expr, Expr]]

_MOST_TERMS, _MOST_TERMS_RUN_ONCE = 64, 4
# Beyond this many calls of `exp` and its kin, one call on a vector is quicker.
_MOST_ELEMENTARY = 4


def unroll_tiny_kernels(program: Program) -> None:
    _Unroller(Aliasing(program), {}, 0).rewrite(program.body)


def _is_worth_unrolling(kernel: Kernel, depth: int) -> bool:
    size = static_size(kernel.shape)
    if size is None or size > (_MOST_TERMS if depth else _MOST_TERMS_RUN_ONCE):
        return False
    if size > _MOST_ELEMENTARY and costs.per_position(kernel) >= costs.ELEMENTARY:
        return False
    touched = ex.elements_in(kernel.exprs)
    return is_tiny(kernel.shape) or all(is_tiny(element.data.shape) for element in touched)


def _is_tracked(element: Expr) -> bool:
    return all(index.op == "constant" for index in element.args) and is_tiny(element.data.shape)


class _Unroller:
    def __init__(
        self, aliasing: Aliasing, contents: Contents, depth: int, totals: Container[Buffer] = ()
    ) -> None:
        """The loop around only combines into the `totals`, so their elements need not be known."""
        self._aliasing, self._contents, self._depth = aliasing, contents, depth
        self._totals = totals
        self._added: dict[Expr, Write] = {}
        self._statements: list[Statement] = []

    def rewrite(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Kernel) and _is_worth_unrolling(statement, self._depth):
                self._unroll(statement)
                continue
            if isinstance(statement, nodes.Let):
                statement.value = self._forwarded(statement.value)
            # A branch starts from what is known now, but a loop's later passes do not.
            known = dict(self._contents) if isinstance(statement, nodes.If) else self._contents
            self._forget(self._aliasing.clobbered_by(statement))
            for inner in nodes.blocks_of(statement):
                own = {buffer: dict(values) for buffer, values in known.items()}
                totals = self._totals if isinstance(statement, nodes.If) else self._totals_of(inner)
                _Unroller(self._aliasing, own, self._depth + 1, totals).rewrite(inner)
            self._statements.append(statement)
        block.statements = [*self._statements, *(Kernel((), [x]) for x in self._added.values())]

    def _totals_of(self, body: Block) -> set[Buffer]:
        ways, aliasing = ways_of_use(body), self._aliasing
        return {
            buffer
            for buffer, found in ways.items()
            if found == {"add"} and buffer.depth <= self._depth and is_tiny(buffer.shape)
            if aliasing.visible.isdisjoint(aliasing.origins(buffer))
            if aliasing.aliases([buffer]) & ways.keys() == {buffer}
        }

    def _forget(self, buffers: set[Buffer]) -> None:
        for buffer in buffers:
            self._contents.pop(buffer, None)

    def _let(self, value: Expr) -> Expr:
        if not value.args and not value.loads:
            return value
        variable = ex.variable(value.dtype, self._depth)
        self._statements.append(nodes.Let(variable, value))
        return variable

    def _load(self, element: Expr) -> Expr:
        if not _is_tracked(element):
            return element
        values = self._contents.setdefault(element.data, {})
        if element not in values:
            values[element] = self._let(element)
        return values[element]

    def _forwarded(self, expr: Expr) -> Expr:
        return ex.with_elements([expr], self._load)[0]

    def _unroll(self, kernel: Kernel) -> None:
        (write,) = kernel.writes
        pending: dict[Expr, Expr] = {}
        for point in points(kernel.shape):
            value, *index = ex.at_position([write.value, *write.target.args], point)
            target = ex.element(write.buffer, [self._forwarded(each) for each in index])
            value = self._forwarded(value)
            if not _is_tracked(target):
                self._flush(pending)
                self._statements.append(Kernel((), [Write(target, value, write.combine)]))
                self._forget(self._aliasing.aliases([write.buffer]))
                continue
            if write.buffer in self._totals:
                so_far = self._added.get(target)
                value = self._let(so_far.value + value if so_far else value)
                self._added[target] = Write(target, value, write.combine)
                continue
            if write.combine:
                value = write._replace(value=value).onto(self._load(target))
            pending[target] = self._contents.setdefault(write.buffer, {})[target] = self._let(value)
        self._flush(pending)
        self._forget(self._aliasing.aliases([write.buffer]) - {write.buffer})

    def _flush(self, pending: dict[Expr, Expr]) -> None:
        self._statements += [Kernel((), [Write(*pair)]) for pair in pending.items()]
        pending.clear()
