"""Finds the values in derived code that depend on its seeds, for a pass that rewrites just them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases, handovers
from tapec.analysis.def_use import DefUse
from tapec.analysis.graphs import reached
from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.writing import Writer
from tapec.ir.nodes import Call, Effect, Operand, Statement, Store, Var, operands_of, variables_in
from tapec.ir.program import Program
from tapec_runtime import kernels
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait


def terms_of(call: Call) -> list[Operand]:
    """Return the operands whose values reach a call's result."""
    given = operands_of(call)
    if has_trait(call.function, Trait.QUERY | Trait.LIKE):
        return given[1:]
    if operations.is_one_of(call.function, (kernels.gradient, kernels.assigned, kernels.absorb)):
        return given[:1]
    return [] if call.function is kernels.any_nan else given


def _flows(statement: Statement, def_use: DefUse) -> Iterator[tuple[Operand, Operand]]:
    yield from handovers(statement, def_use)
    if isinstance(statement, Store):
        yield statement.value, statement.target
    elif isinstance(statement, Call):
        targets = [*statement.results, *statement.args[: statement.effect is Effect.MUTATES]]
        yield from ((source, target) for source in terms_of(statement) for target in targets)


class Seeded(Writer):
    def __init__(self, b: DerivativeBuilder, program: Program, seeds: Iterable[Var]) -> None:
        super().__init__(b, program)
        self.def_use = DefUse(program.function)
        self.aliases = Aliases(program, self.def_use)
        self._feeds: dict[Hashable, list[Hashable]] = defaultdict(list)
        for statement in self.def_use.statements:
            for source, target in _flows(statement, self.def_use):
                for variable in variables_in(source):
                    self._feeds[self._holder(variable)].append(self._holder(target))
        self._seeded = self.downstream_of(seeds)

    def _holder(self, value: Operand) -> Hashable:
        is_memory = isinstance(value, Var) and self.aliases.is_written(value)
        return self.aliases.group(value) if is_memory else value  # type: ignore[arg-type]

    def downstream_of(self, values: Iterable[Var]) -> set[Hashable]:
        return reached(map(self._holder, values), self._feeds)

    def is_in(self, found: set[Hashable], *values: Operand) -> bool:
        return any(self._holder(each) in found for each in variables_in(*values))

    def is_seeded(self, *values: Operand) -> bool:
        return self.is_in(self._seeded, *values)
