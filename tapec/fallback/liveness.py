"""Tells which of a function's variables a piece of it needs, and which it leaves for the rest.

It errs on the side of more: a name that may be read before it is next assigned is live.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)


def read_in(*nodes: Any) -> set[str]:
    """Return the names that some code may read, at any depth."""
    found = set()
    for node in (part for each in nodes if each for part in ast.walk(each)):
        if type(node) is ast.Name and type(node.ctx) is not ast.Store:
            found.add(node.id)
        elif type(node) is ast.AugAssign and type(node.target) is ast.Name:
            found.add(node.target.id)
    return found


def assigned_in(nodes: Iterable[Any]) -> set[str]:
    """Return the names that some statements may bind in their own scope."""
    found, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if type(node) is ast.Name and type(node.ctx) is not ast.Load:
            found.add(node.id)
        elif isinstance(node, (*SCOPES, *_COMPREHENSIONS)):
            found |= {x.target.id for x in ast.walk(node) if type(x) is ast.NamedExpr}
        else:
            pending += ast.iter_child_nodes(node)
        if isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            found.add(getattr(node, "asname", None) or name.partition(".")[0])
    return found


def _bound_by(*targets: Any) -> set[str]:
    """Return the names that an assignment certainly binds."""
    parts = (part for target in targets for part in getattr(target, "elts", ()))
    return {each.id for each in targets if type(each) is ast.Name}.union(*map(_bound_by, parts))


class Liveness:
    """`after[statement]` has what is live as each of the `wanted` statements ends."""

    def __init__(self, wanted: Iterable[ast.stmt] = ()) -> None:
        self.after: dict[ast.stmt, set[str]] = {each: set() for each in wanted}

    def before(
        self, block: Sequence[Any], live: Iterable[str], at_jumps: frozenset[str] = frozenset()
    ) -> set[str]:
        """Return what is live as a block starts. `at_jumps` is live wherever it is left early."""
        live = set(live)
        for node in reversed(block):
            if node in self.after:
                self.after[node] |= live | at_jumps
            match node:
                case ast.If(test, body, orelse):
                    arms = (self.before(each, live, at_jumps) for each in (body, orelse))
                    live = read_in(test).union(*arms)
                case ast.For() | ast.While():
                    live = self._before_loop(node, live, at_jumps)
                case ast.Assign(targets):
                    live -= _bound_by(*targets)
                    live |= read_in(node)
                case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                    live = read_in(node) | at_jumps
                case _:
                    live |= read_in(node)
                    for inner in blocks_of(node):
                        self.before(inner, live, at_jumps | live)
        return live

    def _before_loop(self, loop: Any, live: set[str], at_jumps: frozenset[str]) -> set[str]:
        target, test = getattr(loop, "target", None), getattr(loop, "test", None)
        again = live | self.before(loop.orelse, live, at_jumps) | read_in(test, target)
        again |= Liveness().before(loop.body, ()) - _bound_by(target)
        if self.after:
            self.before(loop.body, again, at_jumps | again)
        return again | read_in(getattr(loop, "iter", None))


def blocks_of(node: Any) -> list[list[Any]]:
    """Return the lists of statements that a statement runs in its own scope."""
    if isinstance(node, SCOPES) or not (hasattr(node, "body") or type(node) is ast.Match):
        return []
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    own = [getattr(node, name, None) for name in ("body", "orelse", "finalbody")]
    return [block for block in (*own, *(clause.body for clause in clauses)) if block]
