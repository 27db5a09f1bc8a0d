"""Overwrites an array whose new value takes its name: `dx += g`, `y = np.exp(y, out=y)`.

That is safe if the name is the only way to the memory, and the new value has the old one's shape
and dtype. NumPy itself already reuses the unnamed temporaries of large expressions.
"""

from __future__ import annotations

import collections
import functools
import operator

import numpy as np

from tapec.analysis.shapes import Shapes
from tapec.backends.python.alias_groups import allocates
from tapec.backends.python.operators import entry
from tapec.backends.python.tree import (
    Apply,
    Assign,
    Copy,
    Expr,
    Jump,
    Line,
    Syntax,
    lines_in,
    parts_of,
)
from tapec.ir.nodes import Effect, Function, Var
from tapec.ir.program import Program
from tapec.ir.types import has_dtype, is_array, is_mutable

_UPDATES = {
    operator.add: operator.iadd,
    operator.sub: operator.isub,
    operator.mul: operator.imul,
    operator.truediv: operator.itruediv,
}


def reuse_buffers(function: Function, body: list[Line], names: dict[Var, str]) -> None:
    lines = list(lines_in(body))
    shapes = functools.cache(lambda: Shapes(Program(function, {}, [])))
    shared = _shared(function.parameters, lines, names)
    for line in lines:
        match line:
            case Line([new], [Apply(_, [Var() as old, *others]) as call]) if call.result:
                if line.blocks or names[new] != names[old] or not _could_overwrite(call, old):
                    continue
                is_whole = all(getattr(other.type, "ndim", None) == 0 for other in others)
                if old not in shared and (is_whole or shapes().fills(old, call.result)):
                    _overwrite(call, old)


def _could_overwrite(call: Apply, old: Var) -> bool:
    is_unary = isinstance(call.function, np.ufunc) and len(call.args) == 1
    if not (is_unary or entry(_UPDATES, call.function)) or not _is_new(call):
        return False
    return is_array(old.type) and has_dtype(old.type, "fc") and call.type == old.type


def _overwrite(call: Apply, old: Var) -> None:
    if update := entry(_UPDATES, call.function):
        call.function = update
    else:
        call.args.append(old)
        call.keywords = ("out",)


def _is_new(value: Expr) -> bool:
    return isinstance(value, Apply) and allocates(value.function, value.args, value.keywords)


def _shared(parameters: list[Var], lines: list[Line], names: dict[Var, str]) -> set[Var]:
    """Return the variables whose memory may have another name, be saved, or be seen by a view."""
    pending = list(parameters)
    copies: dict[Var, list[Var]] = collections.defaultdict(list)
    for line in lines:
        if isinstance(line, Jump):  # Nothing is overwritten after it.
            continue
        is_plain = isinstance(line, Copy) or (isinstance(line, Assign) and not line.unpacks)
        if not is_plain:
            pending += [*line.targets, *(v for v in line.values if isinstance(v, Var))]
        for var, value in zip(line.targets if is_plain else [], line.values, strict=False):
            if isinstance(value, Var) and names[value] == names[var]:
                copies[var].append(value)
                copies[value].append(var)
            elif not _is_new(value):
                pending += [var, value] if isinstance(value, Var) else [var]
        for part in parts_of(*line.values):
            if isinstance(part, Apply) and not _only_reads(part):
                pending += (arg for arg in part.args if isinstance(arg, Var))
    found: set[Var] = set()
    while pending:
        if (var := pending.pop()) not in found:
            found.add(var)
            pending += copies[var]
    return found


def _only_reads(call: Apply) -> bool:
    """Tell whether an operation keeps no reference to its operands, and returns none."""
    if call.is_one_of(Syntax.STORE, Syntax.ACCUMULATE):
        return is_array(call.args[call.function is Syntax.STORE].type)
    return _is_new(call) or (call.effect is Effect.PURE and not is_mutable(call.type))
