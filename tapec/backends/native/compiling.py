"""Makes what a region needs from its IR: LLVM text for a signature, or Python for a part of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tapec.backends import python
from tapec.backends.native import deoptimisation
from tapec.backends.native.inventory import Inventory
from tapec.backends.native.loading.signature import ANY_OBJECT, Items, Signature
from tapec.backends.native.lowering import Refusal, lower
from tapec.backends.native.lowering.callbacks import inputs_of
from tapec.backends.native.lowering.parameters import parameter_for
from tapec.ir import nodes as ir
from tapec.system import collector

Run = Callable[..., Any]


class RegionCompiler:
    def __init__(
        self,
        function: ir.Function,
        arrays: list[np.ndarray],
        split: Callable[[ir.Function, Mapping[ir.Statement, str]], Run],
    ) -> None:
        """The last parameters stand for the constant `arrays`, whose contents may change.

        `split` compiles the function again, with some statements left to Python.
        """
        self.function, self.arrays, self._split = function, arrays, split
        #: The smaller hosts that took over where lowering was refused, by the statement refused.
        self.splits: dict[ir.Statement, Run] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "inventory"}  # It has `id`s.

    @functools.cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.function)

    def generate(self, signature: Signature) -> tuple[str, Any]:
        """Return the LLVM text, and what else there is to remember. May raise `Refusal`."""
        with collector.importing():  # These are not needed when the code is in the cache.
            from tapec.backends.native.codegen.module import module_of
            from tapec.backends.native.passes import optimise

        program, reasons = lower(self.function, self.arrays, parameter_for(signature.arguments))
        program.overlapping = signature.overlapping
        optimise(program)
        program.saved = deoptimisation.arguments_to_save(self.function, program)
        text, descriptions = module_of(program, self.inventory.numbers)
        numbered = {self.inventory.numbers[id(at)]: why for at, why in reasons.items()}
        return text, (descriptions, numbered, program.saved)

    def in_python(self, place: int | None) -> Run:
        """Compile the whole region, or the one statement at a place, which then gives a tuple."""
        if place is None:
            return python.compile_function(self.function)
        statement = self.inventory.items[place]
        results = ir.Pack(tuple, tuple(ir.results_of(statement)))
        step = ir.Function("step", inputs_of(statement), ir.Block([statement], [results]))
        return python.compile_function(step)

    def around(self, refusal: Exception, arguments: Items) -> Run | None:
        """Compile the region anew without a refused statement, or any that needs an odd input.

        Returns None for an exception that is no refusal.
        """
        if not isinstance(refusal, Refusal):
            return None
        if refusal.statement not in self.splits:
            kinds = zip(self.function.parameters, arguments.items, strict=True)
            odd = {parameter for parameter, kind in kinds if kind == ANY_OBJECT}
            reasons: dict[ir.Statement, str] = {
                statement: "an operand is not a real number or a plain array of them"
                for statement in self.function.body.statements
                if isinstance(statement, ir.Call | ir.Store)
                if odd.intersection(ir.variables_in(*ir.operands_of(statement)))
            }
            reasons |= dict.fromkeys((refusal.statement, *refusal.others), refusal.reason)
            self.splits[refusal.statement] = self._split(self.function, reasons)
        return self.splits[refusal.statement]
