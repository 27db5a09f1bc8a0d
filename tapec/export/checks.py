"""Turns a specialisation's guard into the checks and inputs of an exported function.

What the guard reads from the arguments is read again at each call. What it reads from anywhere else
is read now, and so frozen, and the conditions on that alone are dropped.
"""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.artifacts import guards
from tapec.artifacts.checks import MISS, Check, python_of
from tapec.artifacts.guards import (
    ARGS,
    FUNCTION,
    KWARGS,
    Apply,
    Condition,
    Equals,
    Given,
    Guard,
    HasClass,
    HasKey,
    IsArray,
    ItemsAre,
    Known,
    Read,
    Step,
    Term,
)
from tapec.backends.python.literals import call, literal, name
from tapec.export.capture import Capture
from tapec.ir import types as ir_types
from tapec_runtime.errors import ExportError
from tapec_runtime.exported import v1 as surface


def slots_of(guard: Guard) -> dict[Read, int | str]:
    """Return the reads of a call's arguments, each with its position or keyword."""
    slots = {}
    for step in guard:
        match step:
            case Read(Apply(_, [holder, Known(value=slot)])) if holder in (ARGS, KWARGS):
                slots[step] = slot
    return slots


class Checks:
    def __init__(
        self, guard: Guard, primal: Any, parameters: dict[int | str, str], capture: Capture
    ) -> None:
        self._capture = capture
        #: The Python for each read that comes from the arguments.
        self._live = {read: parameters[slot] for read, slot in slots_of(guard).items()}
        self._conditions: list[Condition] = []
        #: How to get at run time each class of the user's that an argument has.
        self.classes: dict[type, ast.expr] = {}
        from_arguments: dict[Step | Term, None] = dict.fromkeys(self._live)
        others: list[Step] = []
        for step in guard:
            leaves = set(guards.leaves_of(step.term if isinstance(step, Read) else step))
            if leaves & {ARGS, KWARGS}:  # The signature stands for these steps.
                continue
            if leaves.isdisjoint(from_arguments):
                others.append(step)
            else:
                from_arguments[step] = None
        #: The value of each read that does not.
        self.frozen = _evaluated(others, primal)
        for each in from_arguments:
            if isinstance(each, Condition):
                self._conditions.append(each)
            elif isinstance(each, Read) and each not in self._live:
                self._live[each] = python_of(each.term, self._spell)

    def expression(self, part: Term | Condition) -> ast.expr:
        """Return the Python for a term or a condition, in the exported function."""
        node = ast.parse(python_of(part, self._spell), mode="eval").body
        return _Literals(self._capture).visit(node)  # type: ignore[no-any-return]

    def _spell(self, leaf: Given | Known | Read) -> str:
        if isinstance(leaf, Read) and leaf in self._live:
            return self._live[leaf]
        value = leaf.value if isinstance(leaf, Known) else self.frozen[leaf]
        if value is kind_of:
            return self._capture.spell(kind_of)
        return f"({ast.unparse(self._capture.expression(value, 'expected'))})"

    def statements(self, unchecked: list[Term]) -> Iterator[ast.expr]:
        """Yield the calls that check the arguments. The `unchecked` ones are floats of any rank."""
        for term in unchecked:
            yield self._check(surface.check_array, term, name("np.float64"), ast.Constant(None))
        arrays = {each.subject: each for each in self._conditions if isinstance(each, IsArray)}
        compared = {each.subject for each in self._conditions if isinstance(each, Equals)}
        for condition in self._conditions:
            match condition:
                case HasClass(subject, kind) if kind.value is np.ndarray and subject in arrays:
                    yield self._array_check(arrays.pop(subject))
                case HasClass(subject, kind):
                    yield self._class_check(subject, kind.value)
                case IsArray(subject) if subject not in arrays:
                    pass
                case HasKey(subject) if guards.applied(tuple, subject) in compared:
                    pass  # All of the dict's keys are checked.
                case ItemsAre(subject, ir_types.type_of, kinds):
                    yield self._test(ItemsAre(subject, kind_of, frozenset(map(_kind, kinds))))
                case _:
                    yield self._test(condition)

    def _test(self, condition: Condition) -> ast.expr:
        test = self.expression(condition)
        text = literal(ast.unparse(test)[:300], self._capture)
        return call(self._capture.spell(surface.check), test, text)

    def _check(self, function: Any, term: Term, *details: ast.expr) -> ast.expr:
        subject = self.expression(term)
        label = literal(ast.unparse(subject), self._capture)
        return call(self._capture.spell(function), subject, label, *details)

    def _class_check(self, term: Term, kind: type) -> ast.expr:
        if kind in (types.FunctionType, types.MethodType):
            raise self._capture.refusal(
                f"the code of the argument `{ast.unparse(self.expression(term))}`, a function",
                "Bind it first with functools.partial, and differentiate that.",
            )
        if self._capture.locate(kind):
            return self._check(surface.check_type, term, literal(kind, self._capture))
        self.classes.setdefault(kind, call("type", self.expression(term)))
        return self._check(surface.check_type, term, literal(kind.__qualname__, self._capture))

    def _array_check(self, array: IsArray) -> ast.expr:
        dtype = array.dtype.type if array.dtype.isbuiltin == 1 else array.dtype.str
        units = tuple(axis for axis, is_unit in enumerate(array.unit_axes) if is_unit)
        details = [dtype, len(array.unit_axes), *[units] * bool(units)]
        spelled = (literal(detail, self._capture) for detail in details)
        return self._check(surface.check_array, array.subject, *spelled)


class _Literals(ast.NodeTransformer):
    """Spells constants as the rest of the module does."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return literal(node.value, self._capture)


def _evaluated(steps: list[Step], primal: Any) -> dict[Term, Any]:
    """Return the values of the reads among some steps that need no arguments."""
    reads: list[Term] = [FUNCTION, *(step for step in steps if isinstance(step, Read))]
    values = Check(steps, reads).values(primal, (), {})
    if values is MISS:
        cause = "What the function reads has changed since its latest call."
        raise ExportError(cause, "Give export some example arguments.")
    return dict(zip(reads, values, strict=True))


def kind_of(value: Any) -> Any:
    """Return what an exported derivative depends on of a number, an array or a tuple of them."""
    if type(value) is tuple:
        return tuple(map(kind_of, value))
    if type(value) is np.ndarray:
        return value.dtype.name, value.ndim
    return type(value).__name__


def _kind(kind: ir_types.Type) -> Any:
    """Return what `kind_of` gives for the values of a type."""
    if isinstance(kind, ir_types.Tuple):
        return tuple(map(_kind, kind.items))
    assert isinstance(kind, ir_types.Num) and kind.dtype is not None
    return (kind.dtype.name, kind.ndim) if ir_types.is_array(kind) else str(kind)
