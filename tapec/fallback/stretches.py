"""Finds the parts of a taped function that can be compiled apart, and makes functions of them.

A *stretch* is a loop, or a run of statements between two that the compiler has refused.
Instrumented code offers each one as it gets there. So one dynamic line costs its own time, and the
code after it is compiled for the types that the line really gave.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

from tapec.fallback.liveness import SCOPES, Liveness, assigned_in, blocks_of, read_in
from tapec.frontend import reflection, source
from tapec_runtime.errors import CompileError, Unforeseen

# A run with fewer operations than this, and no call, is not worth a look.
_LEAST_OPERATIONS = 12
# Past this many lines, looking for stretches would delay the first call.
_LONGEST = 3000
_LOOPS = (ast.For, ast.While)
_LAZY = frozenset({"range", "zip", "enumerate", "reversed"})
_WITH_ALL_VARIABLES = frozenset({"locals", "vars", "dir", "f_locals"})
_PINNED = (
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal, ast.Delete),
    *(ast.ClassDef, ast.Import, ast.ImportFrom, ast.AsyncFor, ast.AsyncWith),
)


class Stretch:
    """Some statements, as a function of the variables that they read."""

    def __init__(self, plan: Plan, statements: Sequence[Any], is_loop: bool, is_last: bool) -> None:
        self.plan, self.is_loop = plan, is_loop
        self.statements = list(statements)
        self.lines = range(statements[0].lineno, statements[-1].end_lineno + 1)
        #: It ends the function, and gives its result.
        self.is_last = is_last
        #: What a `for` loop's header evaluates ahead of the stretch, by a name for each.
        self.hoisted: dict[str, ast.expr] = {}
        if is_loop and type(loop := statements[0]) is ast.For:
            self.statements = [copy.copy(loop)]
            self.statements[0].iter = self._hoisting(loop.iter)
        #: The variables that are read afterwards.
        self.outputs: list[str] = []
        self.size = _operations_in(statements)
        self.has_return = any(type(x) is ast.Return for x in _own_nodes(statements))
        #: How often it has run on the tape, the work that it did there, and how many times the
        #: work that it must do has been doubled.
        self.entries = self.work = self.threshold = 0
        #: How many steps the tape had when it last came to the stretch.
        self.first_step = 0
        #: How often it has run compiled, and how often that code has given the call back.
        self.hits = self.misses = 0
        self.error: CompileError | None = None
        self._functions: dict[tuple[str, ...], CodeType] = {}
        self._inputs: list[str] | None = None

    def _hoisting(self, node: Any) -> ast.expr:
        is_lazy = type(node) is ast.Call and getattr(node.func, "id", None) in _LAZY
        if (
            is_lazy
            and not any(type(each) is ast.Starred for each in node.args)
            and all(type(each.value) is ast.Constant for each in node.keywords)
        ):
            node = copy.copy(node)
            node.args = list(map(self._hoisting, node.args))
            return node  # type: ignore[no-any-return]
        name = f"_items_{self.lines.start}_{len(self.hoisted)}"
        self.hoisted[name] = node
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def call(self, frame: Any) -> tuple[FunctionType, list[Any]] | None:
        """Return the stretch as a function, and its arguments in the frame that has come to it."""
        if self._inputs is None:
            self._inputs = sorted(Liveness().before(self.statements, self.outputs))
        variables, code = frame.f_locals, frame.f_code
        own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        names = tuple([name for name in self._inputs if name in variables])
        given = [variables[name] for name in names]
        if type(variables) is dict:  # Before Python 3.13 this copy would keep their values alive.
            for name in own:
                variables.pop(name, None)
        if names not in self._functions:
            if own.intersection(self._inputs) - {*names} - assigned_in(self.statements):
                return None  # An unbound variable would be taken for a global.
            self._functions[names] = self._outlined(names, frame.f_globals)
        return FunctionType(self._functions[names], frame.f_globals), [*given, Unforeseen]

    def _outlined(self, names: Sequence[str], namespace: dict[str, Any]) -> CodeType:
        origin, body = self.plan.code(), self.statements
        assert origin
        if not self.is_last:
            body = (
                [_GivingWay().visit(copy.deepcopy(each)) for each in body]
                if self.has_return
                else body
            )
            results = ast.Tuple([ast.Name(name, ast.Load()) for name in self.outputs], ast.Load())
            body = [*body, ast.copy_location(ast.Return(results), body[-1])]
        tree: Any = ast.parse(f"def stretch({', '.join([*names, '_unforeseen_'])}): pass")
        definition = ast.copy_location(tree.body[0], body[0])
        definition.name, definition.body = origin.co_name.strip("<>"), body
        definition.end_lineno, definition.end_col_offset = (
            body[-1].end_lineno,
            body[-1].end_col_offset,
        )
        whole = compile(
            ast.fix_missing_locations(tree), origin.co_filename, "exec", dont_inherit=True
        )
        code = next(each for each in whole.co_consts if isinstance(each, CodeType))
        code = code.replace(co_qualname=origin.co_qualname)
        source.adopt(code, definition, source.lines_of(origin, namespace))
        return code


class _GivingWay(ast.NodeTransformer):
    """Leaves a `return` from the middle of a function to the tape."""

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        error = ast.Call(ast.Name("_unforeseen_", ast.Load()), [ast.Constant("")], [])
        return ast.fix_missing_locations(ast.copy_location(ast.Raise(error), node))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node


class Plan:
    """The stretches of one function and of those inside it. They outlast each instrumenting."""

    def __init__(self, code: Any) -> None:
        #: A weak reference to the function's code.
        self.code = code
        #: The lines at which the compiler has refused it.
        self.dynamic: set[int] = set()
        #: A line has been added since the function was last instrumented.
        self.is_outdated = False
        self._known: dict[Any, Stretch] = {}

    def blame(self, line: int) -> None:
        """Hear that a statement cannot be compiled, so that later calls try those around it."""
        if line and line not in self.dynamic:
            self.dynamic.add(line)
            self.is_outdated = True

    def stretches(self, function: Any) -> Mapping[ast.stmt, list[Stretch]]:
        """Return the stretches in a function's own scope, by their first statements."""
        if function.end_lineno - function.lineno > _LONGEST:
            return {}
        nodes = list(ast.walk(function))
        mentioned = {getattr(x, "id", None) or getattr(x, "attr", None) for x in nodes}
        if mentioned & _WITH_ALL_VARIABLES:
            return {}
        found = list(_Search(self, function).in_block(function.body, makes_runs=True))
        liveness = Liveness(last for _, _, last in found)
        liveness.before(function.body, ())
        always = read_in(*(x for x in nodes[1:] if isinstance(x, SCOPES)))
        if any(map(_looks_names_up, nodes)):
            always = assigned_in(function.body)
        by_first: dict[ast.stmt, list[Stretch]] = {}
        for stretch, first, last in found:
            live = liveness.after[last] | always
            stretch.outputs = (
                [] if stretch.is_last else sorted(assigned_in(stretch.statements) & live)
            )
            by_first.setdefault(first, []).append(stretch)
        return by_first

    def stretch(self, statements: Sequence[Any], is_loop: bool, is_last: bool) -> Stretch:
        key = statements[0], statements[-1], is_loop
        if key not in self._known:
            self._known[key] = Stretch(self, statements, is_loop, is_last)
        return self._known[key]


class _Search:
    def __init__(self, plan: Plan, function: Any) -> None:
        self._plan, self._body = plan, function.body
        nodes = list(_own_nodes(function.body))
        self._declared = {
            n for x in nodes if type(x) in (ast.Global, ast.Nonlocal) for n in x.names
        }
        #: The functions inside, which may read a variable at any time.
        self._scopes = [(x, read_in(x) | _nonlocals(x)) for x in nodes if isinstance(x, SCOPES)]

    def in_block(self, block: list[Any], makes_runs: bool) -> Iterator[tuple[Stretch, Any, Any]]:
        """Yield each stretch, with its first and last statement, ahead of those inside it."""
        is_static = self._is_static if makes_runs else lambda _: False
        for is_run, group in itertools.groupby(block[_is_docstring(block[0]) :], is_static):
            run = list(group)
            is_last = run[-1] is self._body[-1]
            if is_run and _is_worth_a_look(run) and self._stands_alone(run, is_last):
                yield self._plan.stretch(run, False, is_last), run[0], run[-1]
            for node in run:
                is_loop = type(node) in _LOOPS and not (type(node) is ast.While and node.orelse)
                if is_loop and self._stands_alone([node], False):
                    yield self._plan.stretch([node], True, False), node, node
                for inner in blocks_of(node):
                    yield from self.in_block(inner, makes_runs and not is_run)

    def _is_static(self, node: Any) -> bool:
        is_blamed = any(node.lineno <= line <= node.end_lineno for line in self._plan.dynamic)
        return not is_blamed and not _is_pinned([node])

    def _stands_alone(self, run: list[Any], is_last: bool) -> bool:
        """Tell whether statements would do the same on copies of the function's variables."""
        nodes, assigned = set(_own_nodes(run)), assigned_in(run)
        if _is_pinned(run) or assigned & self._declared:
            return False
        inner = [names for scope, names in self._scopes if scope in nodes]
        outer = [names for scope, names in self._scopes if scope not in nodes]
        tries = (each for each in nodes if isinstance(each, ast.Try | ast.With))
        hides_return = any(type(x) is ast.Return for x in _own_nodes(tries))
        keeps_closure = (
            bool(inner) and not is_last and any(type(x) is ast.FunctionDef for x in nodes)
        )
        return all(map(assigned.isdisjoint, outer)) and (
            is_last or not (hides_return or keeps_closure)
        )


def _own_nodes(roots: Any) -> Iterator[Any]:
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def _nonlocals(scope: Any) -> set[str]:
    return {name for x in ast.walk(scope) if type(x) is ast.Nonlocal for name in x.names}


def _is_pinned(statements: Sequence[Any]) -> bool:
    """Tell whether statements belong to their own frame, or jump out of a loop around them."""
    return any(map(_jumps, statements)) or any(
        isinstance(node, _PINNED) or _looks_names_up(node) or getattr(node, "id", None) == "super"
        for node in _own_nodes(statements)
    )


def _jumps(node: Any) -> bool:
    blocks = [node.orelse] if type(node) in _LOOPS else blocks_of(node)
    return type(node) in (ast.Break, ast.Continue) or any(_jumps(x) for b in blocks for x in b)


def _looks_names_up(node: Any) -> bool:
    if type(node) is not ast.Call:
        return False
    if getattr(node.func, "id", None) in ("eval", "exec"):
        return len(node.args) < 2
    return (getattr(node.func, "id", None) or getattr(node.func, "attr", None)) in reflection.NAMES


def _operations_in(statements: Sequence[Any]) -> int:
    kinds = (ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.Subscript, ast.Call)
    return sum(isinstance(part, kinds) for each in statements for part in ast.walk(each))


def _is_worth_a_look(run: list[Any]) -> bool:
    if len(run) == 1 and type(run[0]) in _LOOPS:
        return False
    has_more = any(isinstance(x, (ast.Call, *_LOOPS)) for each in run for x in ast.walk(each))
    return has_more or _operations_in(run) >= _LEAST_OPERATIONS


def _is_docstring(node: Any) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant
