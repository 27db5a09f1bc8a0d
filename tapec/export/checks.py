"""Turns a specialisation's guard into the checks and inputs of an exported function.

What the guard reads from the arguments is read again at each call. What it reads from anywhere else
is read now, and so frozen, and the conditions on that alone are dropped.
"""

from __future__ import annotations

import ast
import re
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.backends.python.literals import call, literal, name
from tapec.export.capture import Capture
from tapec.frontend.externals import ARGS, FUNCTION, KWARGS, Guard
from tapec.ir import types as ir_types
from tapec_runtime.errors import ExportError
from tapec_runtime.exported import v1 as surface

_CLASS = re.compile(r"type\((\w+)\) is (\w+)")
_DTYPE = re.compile(r"(\w+)\.dtype == (\w+)")
_RANK = re.compile(r"(\w+)\.ndim == (\d+)")
_UNIT_AXIS = re.compile(r"(\w+)\.shape\[(\d+)\] ([=!])= 1")
_KEY = re.compile(r"'.*' (?:not )?in (\w+)")
_NO_UNIT_AXIS = re.compile(r"1 not in (\w+)\.shape")


def slots_of(guard: Guard) -> Iterator[int | str]:
    """Yield the positions and keywords of the call that a guard was made for."""
    for step in guard.steps:
        if found := re.fullmatch(rf"\w+ = (?:{ARGS}|{KWARGS})\[(.*)\]", step):
            yield ast.literal_eval(found[1])


class Checks(ast.NodeTransformer):
    def __init__(
        self, guard: Guard, primal: Any, parameters: dict[int | str, str], capture: Capture
    ) -> None:
        self._capture, self._parameters = capture, parameters
        #: The guard's names for what comes from the arguments, and for what does not.
        self.live: dict[str, ast.expr] = {}
        self.frozen: dict[str, Any] = {**guard.constants, FUNCTION: primal}
        #: How to get at run time each class of the user's that an argument has.
        self.classes: dict[type, ast.expr] = {}
        self._tests: list[str] = []
        for step, is_test in guard.steps.items():
            self._take(step, is_test)

    def _take(self, step: str, is_test: bool) -> None:
        local, _, text = ("", "", step) if is_test else step.partition(" = ")
        node = ast.parse(text, mode="eval").body
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        if not names.isdisjoint({ARGS, KWARGS}):
            if isinstance(node, ast.Subscript):  # The signature stands for the other such steps.
                self.live[local] = name(self._parameters[ast.literal_eval(node.slice)])
        elif names.isdisjoint(self.live):
            self._freeze(local, text)
        elif is_test:
            self._tests.append(text)
        else:
            self.live[local] = self.visit(node)

    def _freeze(self, local: str, text: str) -> None:
        try:
            value = eval(text, {}, self.frozen) if local else bool(eval(text, {}, self.frozen))
        except (AttributeError, LookupError, TypeError, ValueError):
            local, value = "", False
        if local:
            self.frozen[local] = value
        elif not value:
            cause = "What the function reads has changed since its latest call."
            raise ExportError(cause, "Give export some example arguments.")

    def statements(self, unchecked: list[str]) -> Iterator[ast.expr]:
        """Yield the calls that check the arguments. The `unchecked` ones are floats of any rank."""
        for local in unchecked:
            yield self._check(surface.check_array, local, name("np.float64"), ast.Constant(None))
        tests = dict.fromkeys(self._tests)
        while tests:
            test = next(iter(tests))
            del tests[test]
            found = _CLASS.fullmatch(test)
            if found and found[1] in self.live and found[2] in self.frozen:
                yield self._class_check(found[1], self.frozen[found[2]], tests)
            elif not self._is_implied(test):
                condition = self.visit(ast.parse(test, mode="eval").body)
                text = literal(ast.unparse(condition)[:300], self._capture)
                yield call(self._capture.spell(surface.check), condition, text)

    def _is_implied(self, test: str) -> bool:
        """Tell whether a test is for one key of a dict whose keys are all checked."""
        found = _KEY.fullmatch(test)
        return bool(found) and any(
            each.startswith(f"tuple({found and found[1]}) ==") for each in self._tests
        )

    def _check(self, function: Any, local: str, *details: ast.expr) -> ast.expr:
        subject = self.live[local]
        label = literal(ast.unparse(subject), self._capture)
        return call(self._capture.spell(function), subject, label, *details)

    def _class_check(self, local: str, kind: type, tests: dict[str, None]) -> ast.expr:
        if kind is np.ndarray and (details := self._array_details(local, tests)):
            return self._check(surface.check_array, local, *details)
        if kind in (types.FunctionType, types.MethodType):
            raise self._capture.refusal(
                f"the code of the argument `{ast.unparse(self.live[local])}`, a function",
                "Bind it first with functools.partial, and differentiate that.",
            )
        if self._capture.locate(kind):
            return self._check(surface.check_type, local, literal(kind, self._capture))
        self.classes.setdefault(kind, call("type", self.live[local]))
        return self._check(surface.check_type, local, literal(kind.__qualname__, self._capture))

    def _array_details(self, local: str, tests: dict[str, None]) -> list[ast.expr]:
        """Take the tests of an array's dtype, rank and axes of length one, if they come next."""

        def take(pattern: re.Pattern[str]) -> re.Match[str] | None:
            found = pattern.fullmatch(next(iter(tests), ""))
            if found and found[1] == local:
                del tests[found[0]]
                return found
            return None

        if not (dtype := take(_DTYPE)):
            return []
        rank, _ = take(_RANK), take(_NO_UNIT_AXIS)
        assert rank
        units = tuple(
            int(axis[2]) for axis in iter(lambda: take(_UNIT_AXIS), None) if axis[3] == "="
        )
        kind = self.frozen[dtype[2]]
        details = [
            kind.type if kind.isbuiltin == 1 else kind.str,
            int(rank[2]),
            *[units] * bool(units),
        ]
        return [literal(detail, self._capture) for detail in details]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.live:
            return self.live[node.id]
        if node.id not in self.frozen:
            return node
        if self.frozen[node.id] is ir_types.type_of:
            return name(self._capture.spell(kind_of))
        value = self.frozen[node.id]
        if isinstance(value, frozenset) and all(isinstance(each, ir_types.Type) for each in value):
            value = frozenset(map(_kind, value))
        return self._capture.expression(value, "expected")

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return literal(node.value, self._capture)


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
