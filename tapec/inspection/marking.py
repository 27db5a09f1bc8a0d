"""Marks the expressions of the user's functions that depend on the differentiated arguments.

The compiler's verdict on an operation decides wherever there is one. For what left no operation in
the IR, such as a name or an inlined call, and for code on the tape, names are followed through
assignments and calls, without regard to order.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field

from tapec.frontend.source import Definition
from tapec.inspection.report import Mark
from tapec.system.lean import dataclass

#: A file, and a `Span.extent` in it.
Extent = tuple[str, tuple[int, int, int]]

_CONSTANT_ATTRIBUTES = frozenset({"shape", "size", "ndim", "dtype"})
_CONSTANT_CALLS = _CONSTANT_ATTRIBUTES | {
    *("len", "range", "int", "bool", "isinstance", "print", "stop_gradient"),
    *("zeros_like", "ones_like", "empty_like", "argmax", "argmin", "argsort"),
}
_GROWING_METHODS = frozenset({"append", "extend", "insert", "update"})


@dataclass(eq=False)
class Source:
    """One of the user's functions, in the lines of its whole file."""

    file: str
    name: str
    definition: Definition
    lines: Sequence[str]
    #: Its variables that hold watched values.
    watched: set[str] = field(default_factory=set)

    @property
    def parameters(self) -> list[str]:
        return [arg.arg for arg in (*self.definition.args.posonlyargs, *self.definition.args.args)]


class Marker:
    def __init__(self, sources: list[Source], verdicts: Mapping[Extent, bool]) -> None:
        self._sources = sources
        self._verdicts = verdicts
        count = -1
        while count != (count := sum(len(source.watched) for source in sources)):
            for source in sources:
                self._spread(source)

    def marks(self, source: Source) -> dict[int, list[Mark]]:
        """Return a mark for each character of each line of a function, by line number."""
        definition = source.definition
        numbers = range(definition.lineno, (definition.end_lineno or 0) + 1)
        marks = {n: [Mark.NONE] * len(source.lines[n - 1].rstrip()) for n in numbers}
        touching = self._touching(source)
        pending: list[ast.AST] = [*ast.iter_child_nodes(definition)]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.arg) and node.arg in source.watched:
                _paint(marks, source, node, Mark.NAME, len(node.arg.encode()))
            elif isinstance(node, ast.expr) and node in touching:
                _paint(marks, source, node, Mark.NAME if _is_name(node) else Mark.EXPRESSION)
            elif isinstance(node, ast.expr) and self._verdict(source, node) is False:
                continue
            pending += ast.iter_child_nodes(node)
        return marks

    def _verdict(self, source: Source, node: ast.expr) -> bool | None:
        match node:
            case ast.Compare() | ast.UnaryOp(op=ast.Not()) | ast.JoinedStr():
                return False
            case ast.Attribute(attr=name) if name in _CONSTANT_ATTRIBUTES:
                return False
            case ast.Call(func=callee) if _last_name(callee) in _CONSTANT_CALLS:
                return False
            case ast.Name() | ast.Tuple() | ast.List():
                return None
        is_one_line = node.end_lineno == node.lineno
        end = node.end_col_offset if is_one_line else len(source.lines[node.lineno - 1])
        return self._verdicts.get((source.file, (node.lineno, node.col_offset, end or 0)))

    def _touching(self, source: Source) -> set[ast.AST]:
        found: set[ast.AST] = set()
        for node in reversed([*ast.walk(source.definition)]):  # Each comes after its parts.
            if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                continue
            verdict = self._verdict(source, node) if isinstance(node, ast.expr) else None
            if verdict is None and isinstance(node, ast.Name):
                verdict = node.id in source.watched
            elif verdict is None:
                verdict = not found.isdisjoint(ast.iter_child_nodes(node))
            if verdict and isinstance(node, ast.expr | ast.keyword | ast.comprehension):
                found.add(node)
        return found

    def _spread(self, source: Source) -> None:
        touching = self._touching(source)
        for node in ast.walk(source.definition):
            match node:
                case ast.Assign(targets=targets, value=value):
                    pairs = [pair for target in targets for pair in _paired(target, value)]
                case ast.AugAssign(target, _, value) | ast.NamedExpr(target, value):
                    pairs = [(target, value)]
                case ast.AnnAssign(target, _, ast.expr() as value):
                    pairs = [(target, value)]
                case ast.For(target, value) | ast.comprehension(target, value):
                    pairs = [*_paired(target, value)]
                case ast.Call(ast.Attribute(target, method), [*_, value]) if (
                    method in _GROWING_METHODS
                ):
                    pairs = [(target, value)]
                case ast.Call():
                    self._pass_on(source, node, touching)
                    continue
                case _:
                    continue
            source.watched.update(*(_holders(to) for to, value in pairs if value in touching))

    def _pass_on(self, caller: Source, call: ast.Call, touching: set[ast.AST]) -> None:
        """Watch the parameters of the user's functions that a call gives watched values."""
        name = _last_name(call.func)
        inner = (
            [
                Source(caller.file, node.name, node, caller.lines, caller.watched)
                for node in caller.definition.body  # type: ignore[union-attr]
                if isinstance(node, ast.FunctionDef)
            ]
            if isinstance(caller.definition, ast.FunctionDef)
            else []
        )
        for callee in (*self._sources, *inner):
            if callee.name != name:
                continue
            given = list(call.args)
            if isinstance(call.func, ast.Attribute) and callee.parameters[:1] == ["self"]:
                given.insert(0, call.func.value)
            pairs = [*zip(callee.parameters, given, strict=False)]
            pairs += [(each.arg, each.value) for each in call.keywords if each.arg]
            callee.watched.update(parameter for parameter, value in pairs if value in touching)


def _is_name(node: ast.AST) -> bool:
    return isinstance(node, ast.Name)


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Match the parts of a target with those of a tuple, or of what `zip` or `enumerate` gives."""
    parts: Iterable[tuple[ast.expr, ast.expr]]
    match target, value:
        case ast.Tuple([_, item]), ast.Call(ast.Name("enumerate"), [sequence, *_]):
            parts = [(item, sequence)]
        case ast.Tuple(targets), ast.Tuple(values) | ast.Call(ast.Name("zip"), values) if len(
            targets
        ) == len(values):
            parts = zip(targets, values, strict=True)
        case _:
            yield target, value
            return
    for pair in parts:
        yield from _paired(*pair)


def _holders(target: ast.expr) -> set[str]:
    """Return the variables that hold what is assigned to a target."""
    match target:
        case ast.Name(name):
            return {name}
        case ast.Subscript(inner) | ast.Attribute(inner) | ast.Starred(inner):
            return _holders(inner)
        case ast.Tuple(parts) | ast.List(parts):
            return set().union(*map(_holders, parts))
    return set()


def _paint(
    marks: dict[int, list[Mark]],
    source: Source,
    node: ast.expr | ast.arg,
    mark: Mark,
    size: int = 0,
) -> None:
    last = node.lineno if size else node.end_lineno or node.lineno
    for number in marks.keys() & range(node.lineno, last + 1):
        line = source.lines[number - 1].rstrip()
        start = node.col_offset if number == node.lineno else len(line) - len(line.lstrip())
        end = start + size if size else node.end_col_offset if number == last else None
        # The tree counts columns in bytes.
        first, stop = (len(line.encode()[:at].decode(errors="ignore")) for at in (start, end))
        marks[number][first:stop] = [max(old, mark) for old in marks[number][first:stop]]
