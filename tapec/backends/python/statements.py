"""Writes a named, tidied tree as lines of text, each with the user's code that it comes from.

In the backward sweep, the user's line is quoted in a comment above its adjoint.
"""

from __future__ import annotations

import ast
import collections
import itertools
import operator
from collections.abc import Hashable

import numpy as np

from tapec.backends.python import layout
from tapec.backends.python.expressions import Speller, is_attribute_name, repeats_nothing
from tapec.backends.python.literals import name, quoted
from tapec.backends.python.operators import BINARY, IN_PLACE, entry
from tapec.backends.python.scalars import maybe_arrays
from tapec.backends.python.tree import (
    Apply,
    Assign,
    Branch,
    Copy,
    Expr,
    Jump,
    Line,
    Repeat,
    Syntax,
    is_constant,
    lines_in,
    operands_if,
)
from tapec.ir.nodes import Const, Effect, Function, Span, Var
from tapec.ir.types import Container, Stack, is_array, is_scalar
from tapec.system.lean import dataclass
from tapec_runtime.errors import Location
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

Errstate = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class TextLine:
    text: str
    span: Span | None = None
    #: The operations of the whole statement, which may come from several of the user's lines.
    origins: tuple[tuple[ast.expr, Span], ...] = ()
    #: The line belongs to the backward sweep.
    backward: bool = False


def write_function(
    title: str, function: Function, body: list[Line], doc: str, speller: Speller
) -> list[TextLine]:
    """Return the text of one `def`."""
    writer = _Writer(speller, maybe_arrays(function))
    signature = ast.Call(name(title), [speller.value(var) for var in function.parameters], [])
    writer.emit("def ", signature, ":", None)
    writer.depth += 1
    if doc:
        writer.lines += map(TextLine, layout.docstring(doc, writer.depth))
    writer.block(body, (), may_turn=True)
    return writer.lines


class _Writer:
    def __init__(self, speller: Speller, maybe_arrays: set[Hashable]) -> None:
        self.speller, self.maybe_arrays = speller, maybe_arrays
        self.lines: list[TextLine] = []
        self.depth = 0
        self.backward = False
        self.quoted: Location | None = None

    def emit(self, before: str, node: ast.expr | None, after: str, span: Span | None) -> None:
        origins = tuple(self.speller.origins)
        self.speller.origins.clear()
        for text in layout.wrap(before, node, after, self.depth):
            self.lines.append(TextLine(text, span, origins, self.backward))

    def suite(self, block: list[Line], errstate: Errstate, may_turn: bool) -> None:
        self.depth += 1
        self.block(block, errstate, may_turn)
        self.depth -= 1

    def block(self, block: list[Line], errstate: Errstate, may_turn: bool) -> None:
        """Write a block. If it `may_turn`, the backward sweep starts after the user's last line."""
        if not block:
            self.emit("pass", None, "", None)
        was_backward = self.backward
        turn = _turning_point(block) if may_turn and not self.backward else None
        for settings, run in itertools.groupby(block, _ErrstateOf(errstate)):
            lines = list(run)
            wraps = settings != errstate
            for line in lines:
                if line is turn:
                    self.backward = True
                    self.separate()
                if wraps and line is lines[0]:
                    self.enter_errstate(settings, line.span)
                is_inside = may_turn and turn is None and isinstance(line, Branch)
                self.line(line, settings, is_inside or _has_own_sweep(line))
            self.depth -= wraps
        self.backward = was_backward

    def separate(self) -> None:
        if self.lines[-1].text and not self.lines[-1].text.endswith((":", '"""')):
            self.lines.append(TextLine("", backward=self.lines[-1].backward))

    def enter_errstate(self, settings: Errstate, span: Span | None) -> None:
        keywords = [ast.keyword(key, name(quoted(value))) for key, value in dict(settings).items()]
        manager = ast.Call(name(self.speller.namespace.spell(np.errstate)), [], keywords)
        self.emit("with ", manager, ":", span)
        self.depth += 1

    def quote(self, line: Line) -> None:
        if not self.backward or line.span is None or _is_bookkeeping(line):
            return
        location = line.span.location
        if location.text.startswith(("def ", "@")):  # It concerns the function as a whole.
            if location != self.quoted:
                self.separate()
            self.quoted = location
        elif location != self.quoted and location.text.strip():
            self.quoted = location
            comment = layout.comment(location.text, self.depth)
            self.lines.append(TextLine(comment, line.span, backward=True))

    def line(self, line: Line, errstate: Errstate, may_turn: bool) -> None:
        self.quote(line)
        match line:
            case Branch():
                self.branch(line, errstate, may_turn)
            case Repeat([], values, span, body):
                test = self.speller.condition(values[0]) if values else ast.Constant(True)
                self.emit("while ", test, ":", span)
                self.suite(body, errstate, may_turn)
            case Repeat(targets, [source], span, body):
                self.emit(f"for {self.targets(targets)} in ", self.speller.value(source), ":", span)
                self.suite(body, errstate, may_turn)
            case Jump(_, values, span, keyword):
                node = self.speller.value(values[0]) if values else None
                self.emit(f"{keyword} " if values else keyword, node, "", span)
            case Copy([_, _, *_] as targets, [Const() as value, *others], span) if all(
                other is value for other in others
            ):
                chain = " = ".join(map(self.speller.name_of, targets))
                self.emit(f"{chain} = ", self.speller.value(value), "", span)
            case Copy([_, _, *_] as targets, values, span):
                node = self.speller.value(Apply(Syntax.TUPLE, values))
                self.emit(f"{self.targets(targets)} = ", node, "", span)
            case Assign([_, _, *_] as targets, [value], span):
                *above, last = layout.targets(self.targets(targets), self.depth)
                self.lines += [TextLine(text, span, backward=self.backward) for text in above]
                self.emit(f"{last} = ", self.speller.value(value), "", span)
            case _:
                before, node = self.assignment(line)
                self.emit(before, node, "", line.span)

    def branch(self, branch: Branch, errstate: Errstate, may_turn: bool) -> None:
        keyword = "if "
        while True:
            self.emit(keyword, self.speller.condition(branch.values[0]), ":", branch.span)
            self.suite(branch.then, errstate, may_turn)
            self.quoted = None
            match branch.orelse:
                case [Branch() as branch] if _ErrstateOf(errstate)(branch) == errstate:
                    keyword = "elif "
                case []:
                    return
                case _:
                    break
        self.emit("else:", None, "", branch.span)
        self.suite(branch.orelse, errstate, may_turn)
        self.quoted = None

    def targets(self, targets: list[Var]) -> str:
        return ", ".join(map(self.speller.name_of, targets))

    def assignment(self, line: Line) -> tuple[str, ast.expr]:
        """Return a simple statement as its start and its last expression."""
        targets, (value,) = line.targets, line.values
        if isinstance(line, Assign) and line.unpacks:
            return f"[{self.targets(targets)}] = ", self.speller.value(value)
        target = self.targets(targets) or "_"
        if isinstance(value, Apply):
            if special := self.update(target, value) or (target == "_" and self.action(value)):
                return special
            if target == "_" and value.effect is not Effect.PURE:
                return "", self.speller.value(value)
        return f"{target} = ", self.speller.value(value)

    def update(self, target: str, call: Apply) -> tuple[str, ast.expr] | None:
        """Spell `x += y`, if a call updates `x` in place or rebinds a number to that."""
        match [] if call.keywords else call.args:
            case [Var() as old, change]:
                current = self.speller.name_of(old)
            case _:
                return None
        symbol = entry(IN_PLACE, call.function)
        if symbol and target == "_" and is_array(old.type):
            target = current
        if is_scalar(old.type) and is_scalar(change.type) and old not in self.maybe_arrays:
            symbol = symbol or entry(BINARY, call.function)
        if symbol is None or target != current:
            return None
        return f"{target} {layout.symbol(symbol)}= ", self.speller.beside(change, old)

    def action(self, call: Apply) -> tuple[str, ast.expr] | None:
        """Spell a call as the statement that Python has for it, if there is one."""
        spell, args = self.speller, call.args
        if call.function is Syntax.STORE:
            return f"{ast.unparse(spell.subscript(args[1], args[2]))} = ", spell.value(args[0])
        if call.function is Syntax.SET_ATTRIBUTE:
            place = spell.value(Apply(getattr, args[1:]))
            if is_attribute_name(args[2]):
                return f"{ast.unparse(place)} = ", spell.value(args[0])
            return "", spell.value(Apply(setattr, [*args[1:], args[0]]))
        if call.function is Syntax.ACCUMULATE:
            return self.accumulation(*args)
        if call.function is operator.delitem:
            return "del ", spell.subscript(*args)
        return None

    def accumulation(self, target: Expr, index: Expr, value: Expr) -> tuple[str, ast.expr]:
        spell = self.speller
        if isinstance(target.type, Container):
            # The item may be an array that others refer to, so it is replaced and not updated.
            total = Apply(operator.add, [Apply(operator.getitem, [target, index]), value])
            return f"{ast.unparse(spell.subscript(target, index))} = ", spell.value(total)
        if not repeats_nothing(index):
            return "", spell.value(Apply(np.add.at, [target, index, value]))
        whole = is_constant(index, ...) and isinstance(target, Var) and is_array(target.type)
        place = ast.unparse(spell.value(target) if whole else spell.subscript(target, index))
        if opposite := operands_if(value, operator.neg, np.negative):
            return f"{place} -= ", spell.value(opposite[0])
        if isinstance(value, Const) and type(value.value) is float and value.value < 0:
            return f"{place} -= ", spell.value(Const(-value.value))
        return f"{place} += ", spell.value(value)


class _ErrstateOf:
    """Gives each line of a block its settings. One that computes nothing keeps the last."""

    def __init__(self, enclosing: Errstate) -> None:
        self.enclosing = self.last = enclosing

    def __call__(self, line: Line) -> Errstate:
        if line.span is not None:
            self.last = line.span.errstate or self.enclosing
        elif any(isinstance(value, Apply) for value in line.values):
            self.last = self.enclosing
        return self.last


def _has_own_sweep(line: Line) -> bool:
    return bool(line.blocks) and any(x.span and x.span.backward for x in lines_in([line]))


def _turning_point(block: list[Line]) -> Line | None:
    """Return the first line of a block that only derived lines follow, if any of them computes."""
    start = len(block)
    while start and all(
        not each.span or each.span.derived or each.span.backward
        for each in lines_in([block[start - 1]])
    ):
        start -= 1
    rest = block[start:]
    return (
        rest[0] if any(line.span and not _is_bookkeeping(line) for line in lines_in(rest)) else None
    )


def _is_bookkeeping(line: Line) -> bool:
    """Tell whether a line only keeps the books of a sweep, and is no part of a line's adjoint."""
    if isinstance(line, Repeat | Branch):
        return True
    match line.values:
        case [Apply() as call]:
            if call.is_one_of(len):
                return isinstance(call.args[0].type, Stack)
            return call.is_one_of(
                Syntax.PUSH, Syntax.POP, list, collections.defaultdict
            ) or has_trait(call.function, Trait.ZEROS)
        case [Var() | Const()]:
            return True
    return False
