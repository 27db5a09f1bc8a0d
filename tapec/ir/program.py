"""A traced function, with what the transforms need to know of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from tapec.ir.copying import copy_function
from tapec.ir.nodes import (
    Block,
    Function,
    Loop,
    Operand,
    Var,
    exits_of,
    operands_of,
    results_of,
    variables_in,
    walk,
)
from tapec.system.lean import dataclass

#: How the name of the file starts, for a function that was written from a recording.
RECORDING = "<tapec recording"


@dataclass(frozen=True)
class Input:
    """What is known of a value that comes from outside."""

    #: It is one of the call's own arguments, which unknown code has no name for.
    is_argument: bool = False
    #: For an array, whether each axis has length one. The entry guard holds this fixed.
    unit_axes: tuple[bool, ...] | None = None


@dataclass
class Program:
    function: Function
    #: The parameters, and the parts of them that the function's first statements read.
    inputs: dict[Var, Input]
    #: The inputs to differentiate with respect to.
    watched: list[Var]
    #: How many of the function's yields are differentiated. The rest are passed along.
    outputs: int = 1
    #: Objects that hold watched inputs, and so must not reach unknown code.
    holders: list[Var] = field(default_factory=list)
    #: Pairs of inputs that share memory.
    overlaps: list[tuple[Var, Var]] = field(default_factory=list)
    #: After these exceptions the function may go on, though the program does not.
    recoverable: tuple[type[BaseException], ...] = ()

    def copy(self) -> Program:
        new: dict[Var, Var] = {}
        function = copy_function(self.function, new)
        return Program(
            function,
            {new[each]: known for each, known in self.inputs.items() if each in new},
            [new[each] for each in self.watched],
            self.outputs,
            [new[each] for each in self.holders if each in new],
            [(new[a], new[b]) for a, b in self.overlaps if a in new and b in new],
            self.recoverable,
        )


def enclosed(body: Block, watched: list[Var], also: Sequence[Operand] = ()) -> Program:
    """Return part of a function as a program, whose inputs are the outer values that it uses."""
    used, defined = [*watched, *variables_in(*body.yields, *also)], set()
    for statement in walk(body):
        used += variables_in(*operands_of(statement), *exits_of(statement))
        defined.update(results_of(statement))
        if isinstance(statement, Loop):
            defined.update([statement.index, *statement.carried])
    inputs = {each: Input(is_argument=True) for each in used if each not in defined}
    return Program(Function("", list(inputs), body), inputs, watched, len(body.yields))
