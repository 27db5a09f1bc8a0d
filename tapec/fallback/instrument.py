"""Rewrites a function so that its calls, operators, loads and stores go through `hooks`.

A code object goes in, and one with the same scopes, names and line numbers comes out. It runs on
the user's own globals and closure cells: the hooks are among its constants.
"""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import sys
import warnings
import weakref
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from tapec.fallback.stretches import Plan, Stretch
from tapec.frontend import coverage
from tapec.frontend.source import definition_of, enclosing_class, origins
from tapec.system import collector
from tapec.system.locks import compiling
from tapec_runtime import nans
from tapec_runtime.errors import CompileError
from tapec_runtime.introspection import mangled, nested_codes

#: What instrumented code calls. `hooks` fills it, since the hooks instrument callees in turn.
HOOKS: dict[str, Any] = {}
#: Those that are added, or take the place of others, under `debug_nans`.
OBSERVING_HOOKS: dict[str, Any] = {}

#: The name of each operator's hook, which is also the stem of its special method's name.
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is_",
    ast.IsNot: "is_not",
    ast.In: "in_",
    ast.NotIn: "not_in",
}

_PLACEHOLDER = "<the hooks of tapec's fallback>"
_NAME = "<instrumented>"
# Fields that hold no code that runs, or that must keep their form.
_UNTOUCHED = frozenset({"annotation", "returns", "pattern", "type_params"})
_LEAVES = frozenset({ast.Name, ast.Constant, ast.Load, ast.Store, *OPERATORS})
_STORES = frozenset(dis.opmap[name] for name in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF"))
# A mark is an int. Anything else is the results of the compiled stretch.
_OFFER = """
mark = offered
if mark.__class__ is kind:
    try:
        body
    finally:
        counted
        released
if mark.__class__ is not kind:
    """


class Instrumented(NamedTuple):
    #: None if the function has no source.
    code: CodeType | None
    #: The globals and the free variables that it may assign to.
    stored_globals: tuple[str, ...]
    stored_cells: tuple[int, ...]


# These are keyed on identity, because code objects from different files can compare equal.
_instrumented: dict[int, Instrumented] = {}
_observing: dict[int, Instrumented] = {}
_plans: dict[int, Plan] = {}


def plan_of(code: CodeType) -> Plan:
    """Return the stretches of a function's code."""
    if id(code) not in _plans:
        _plans[id(code)] = Plan(weakref.ref(code))
        weakref.finalize(code, _forget, id(code))
    return _plans[id(code)]


def _forget(key: int) -> None:
    _plans.pop(key, None)
    _instrumented.pop(key, None)
    _observing.pop(key, None)


def instrumented(code: CodeType, module_globals: dict[str, Any]) -> Instrumented:
    """Return the instrumented form of a function's code. It is made again if its plan changes."""
    plan, known = plan_of(code), _observing if nans.watching.get() else _instrumented
    if plan.is_outdated:
        plan.is_outdated = False
        _instrumented.pop(id(code), None)
    if (found := known.get(id(code))) is None:
        stores = [each for inner in nested_codes(code) for each in _outer_stores(inner)]
        names = {each.argval for each in stores if each.opname != "STORE_DEREF"}
        cells = {each.argval for each in stores if each.opname == "STORE_DEREF"}
        found = known[id(code)] = Instrumented(
            _rewritten_function(code, module_globals),
            tuple(names),
            tuple(position for position, name in enumerate(code.co_freevars) if name in cells),
        )
    return found


def _outer_stores(code: CodeType) -> list[dis.Instruction]:
    if _STORES.isdisjoint(code.co_code[::2]):
        return []
    return [each for each in dis.get_instructions(code) if each.opcode in _STORES]


@functools.lru_cache(maxsize=256)
def instrumented_text(text: str | bytes, mode: str, caller: CodeType) -> CodeType:
    """Return the instrumented code of a text that is given to `eval` or `exec`."""
    tree = ast.parse(text.lstrip() if mode == "eval" else text, "<string>", mode)
    rewriter = _Rewriter(None, "<string>", None, {})
    return _linked(_compiled(lambda: rewriter.visit(tree), "<string>", mode, 0), caller, "", {})


def _rewritten_function(code: CodeType, module_globals: dict[str, Any]) -> CodeType | None:
    try:
        definition = definition_of(code, module_globals)
    except CompileError:
        return None
    # Nothing is compiled under `debug_nans`, so there are no stretches to plan.
    is_observed, owner = nans.watching.get(), enclosing_class(code)
    plan, constants = (None, dict(OBSERVING_HOOKS)) if is_observed else (plan_of(code), {})

    def module() -> ast.Module:
        # The outer function supplies the free variables. The class mangles private names as the
        # user's did, and its extra underscores keep it from hiding that class.
        text = f"def scope({', '.join(code.co_freevars)}):\n"
        text += f"  class ___{owner}:\n" if owner else ""
        tree: Any = ast.parse(f"{text}    def inner(): pass")
        inner = tree.body[0].body[0].body[0] if owner else tree.body[0].body[0]
        rewritten = _Rewriter(owner, code.co_filename, plan, constants).visit(definition)
        inner.name, inner.args, inner.body = _NAME, rewritten.args, rewritten.body
        inner.args.defaults, inner.args.kw_defaults = [], [None] * len(inner.args.kwonlyargs)
        if isinstance(definition, ast.Lambda):
            inner.body = [ast.copy_location(ast.Return(inner.body), inner.body)]
        ast.copy_location(inner, definition)
        return tree  # type: ignore[no-any-return]

    flags = code.co_flags & __future__.annotations.compiler_flag
    whole = _compiled(module, code.co_filename, "exec", flags)
    found = next(each for each in nested_codes(whole) if each.co_name == _NAME)
    if found.co_freevars != code.co_freevars:
        return None
    return _linked(found.replace(co_name=code.co_name), code, found.co_qualname, constants)


def _compiled(make_tree: Callable[[], Any], file: str, mode: str, flags: int) -> CodeType:
    with compiling, collector.paused(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user saw them on import.
        # A sum of a thousand terms is a tree that deep, and each level takes several frames.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 20_000)
        try:
            return compile(make_tree(), file, mode, flags, dont_inherit=True)  # type: ignore[no-any-return]
        finally:
            sys.setrecursionlimit(limit)


def _linked(
    code: CodeType, origin: CodeType, prefix: str, constants: dict[str, Any], name: str = ""
) -> CodeType:
    """Put the hooks in place of their placeholders, and give back the user's qualified names."""
    outermost = name or origin.co_qualname

    def renamed(text: str) -> str:
        return outermost + text[len(prefix) :] if prefix and text.startswith(prefix) else text

    def linked(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _linked(constant, _counterpart(constant, origin), prefix, constants, outermost)
        if isinstance(constant, str) and constant.startswith(_PLACEHOLDER):
            key = constant.removeprefix(_PLACEHOLDER)
            return constants[key] if key in constants else HOOKS[key]
        return renamed(constant) if isinstance(constant, str) else constant

    result = code.replace(
        co_consts=tuple(map(linked, code.co_consts)), co_qualname=renamed(code.co_qualname)
    )
    origins[id(result)] = weakref.ref(origin)
    weakref.finalize(result, origins.pop, id(result), None)
    return result


def _counterpart(code: CodeType, outer: CodeType) -> CodeType:
    """Return the user's code for an inner function, or else for the one around it."""
    key = code.co_name, code.co_firstlineno, code.co_freevars
    inner = (each for each in outer.co_consts if isinstance(each, CodeType))
    found = [x for x in inner if (x.co_name, x.co_firstlineno, x.co_freevars) == key]
    return found[0] if len(found) == 1 else outer


def _hook(name: str, at: Any, *args: Any) -> Any:
    place = _place(at)
    return ast.Call(ast.Constant(_PLACEHOLDER + name, **place), list(args), [], **place)


def _place(node: Any) -> dict[str, Any]:
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def _constant(value: Any, at: Any) -> ast.Constant:
    return ast.Constant(value, **_place(at))


def _variable(name: str, at: Any, context: Any = ast.Load) -> ast.Name:
    return ast.Name(name, context(), **_place(at))


def _from_template(text: str, at: Any, **parts: Any) -> list[Any]:
    """Parse statements, and put trees in the place of names, or of statements that are a name."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            part = parts.get(node.id, node)
            return _variable(part, at, type(node.ctx)) if isinstance(part, str) else part

        def visit_Expr(self, node: ast.Expr) -> Any:
            is_block = isinstance(parts.get(getattr(node.value, "id", "")), list)
            return parts[node.value.id] if is_block else self.generic_visit(node)  # type: ignore[attr-defined]

    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    return Fill().visit(tree).body  # type: ignore[no-any-return]


def _name_of(node: Any) -> str | None:
    """Return the name of the hook that a rewritten node calls."""
    match node:
        case ast.Call(ast.Constant(str(text))) if text.startswith(_PLACEHOLDER):
            return text.removeprefix(_PLACEHOLDER)
    return None


def _callee(function: Any) -> Any:
    if _name_of(function) == "attribute":
        return _hook("method", function, *function.args)
    return _hook("callee", function, function)


def _mark_output(call: Any) -> None:
    """Have the f-strings that go straight to `print` or to a logger use the hook `output`."""
    is_method = _name_of(call.func) == "attribute"
    name = call.func.args[1].value if is_method else getattr(call.func, "id", None)
    if name in (("debug", "info", "warning") if is_method else ("print",)):
        texts = [arg for arg in call.args if isinstance(arg, ast.JoinedStr)]
        for part in (part for text in texts for part in text.values):
            if isinstance(part, ast.FormattedValue):
                part.value = _hook("output", part.value, *part.value.args)  # type: ignore[attr-defined]


def _shape(target: ast.expr) -> Any:
    """Describe what a target unpacks: None for nothing, else a tuple. A starred part is "*"."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(map(_shape, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _spelling(target: ast.expr) -> str:
    """Return the text of a target that is made of names alone."""
    is_plain = not any(isinstance(part, ast.Call) for part in ast.walk(target))
    return ast.unparse(target) if is_plain else ""


def _may_be_number(node: ast.expr) -> bool:
    return not isinstance(node, ast.Constant) or type(node.value) in (int, float)


class _Rewriter:
    """Returns a rewritten copy of a tree, and leaves the tree as it was."""

    def __init__(
        self, owner: str | None, file: str, plan: Plan | None, constants: dict[str, Any]
    ) -> None:
        """`constants` gets the objects that the code has to hold, by their placeholders."""
        self._owner, self._file, self._plan, self._constants = owner, file, plan, constants
        self._stretches: Mapping[ast.stmt, list[Stretch]] = {}

    def visit(self, original: Any) -> Any:
        kind = type(original)
        if kind is list:
            is_block = original and isinstance(original[0], ast.stmt)
            return self._block(original) if is_block else [self.visit(each) for each in original]
        if kind in _LEAVES or not isinstance(original, ast.AST):
            return original
        if kind is ast.ClassDef or kind is ast.FunctionDef:
            owner = getattr(original, "name", "") if kind is ast.ClassDef else self._owner
            inner = _Rewriter(owner, self._file, self._plan, self._constants)
            if self._plan and kind is ast.FunctionDef:
                inner._stretches = self._plan.stretches(original)
            return inner._copied(original)
        if isinstance(original, ast.AugAssign):
            return self._augmented(original)
        return self._rewritten(self._copied(original))

    def _copied(self, original: Any) -> Any:
        node = ast.AST.__new__(type(original))
        fields = vars(node)
        fields.update(vars(original))
        for name in original._fields:
            if name not in _UNTOUCHED and name in fields:
                fields[name] = self.visit(fields[name])
        return node

    def _block(self, block: list[Any], entered: Stretch | None = None) -> list[Any]:
        """Rewrite statements, with an offer to the compiler around each stretch of them."""
        rewritten, position = [], 0
        while position < len(block):
            found = self._stretches.get(node := block[position], [])
            if found := found[found.index(entered) + 1 :] if entered in found else found:
                count = len(found[0].statements)
                rewritten += self._offered(found[0], block[position : position + count])
            else:
                count, one = 1, self.visit(node)
                rewritten += one if type(one) is list else [one]
            position += count
        return rewritten

    def _offered(self, stretch: Stretch, statements: list[Any]) -> list[Any]:
        first, key = statements[0], f"stretch {len(self._constants)}"
        self._constants[key] = stretch
        held, mark = _constant(_PLACEHOLDER + key, first), f"<{key}>"
        hoisted = [
            ast.Assign([_variable(name, value, ast.Store)], self.visit(value), **_place(value))
            for name, value in stretch.hoisted.items()
        ]
        body = (
            [self.visit(stretch.statements[0])]
            if stretch.is_loop
            else self._block(statements, stretch)
        )
        if type(first) is ast.While and stretch.is_loop:
            again = _hook("resume", first, held, _variable(mark, first))
            test = "(mark := again).__class__ is kind and test"
            parts = {
                "again": again,
                "kind": _constant(_PLACEHOLDER + "int", first),
                "test": body[0].test,
            }
            body[0].test = _from_template(test, first.test, mark=mark, **parts)[0].value
        targets: list[ast.expr] = [_variable(name, first, ast.Store) for name in stretch.outputs]
        return hoisted + _from_template(
            _OFFER + ("return mark[0]" if stretch.is_last else "outputs = mark"),
            first,
            mark=mark,
            offered=_hook(
                "offer", first, held, *(_variable(name, first) for name in stretch.hoisted)
            ),
            kind=_constant(_PLACEHOLDER + "int", first),
            body=body,
            released=[  # A generator that the loop has left must be closed now.
                ast.Delete([_variable(name, first, ast.Del)], **_place(first))
                for name in stretch.hoisted
            ],
            counted=_hook("count", first, held, _variable(mark, first)),
            outputs=ast.Tuple(targets, ast.Store(), **_place(first)),
        )

    def _rewritten(self, node: Any) -> Any:
        match node:
            case ast.Call(func):
                _mark_output(node)
                node.func = _callee(func)
            case ast.BinOp(left, op, right):
                return _hook(OPERATORS[type(op)], node, left, right)
            case ast.UnaryOp(ast.Not(), _) | ast.UnaryOp(_, ast.Constant()):
                pass
            case ast.UnaryOp(op, operand):
                return _hook(OPERATORS[type(op)], node, operand)
            case ast.Compare(left, [op], [right]) if _may_be_number(right):
                return _hook(OPERATORS[type(op)], node, left, right)
            case ast.Subscript(value, index, ast.Load()):
                return _hook("getitem", node, value, index)
            case ast.Subscript(value, _, ast.Store()) | ast.Attribute(value, _, ast.Store()):
                node.value = _hook("Storing", value, value)
            case ast.Attribute(value, name, ast.Load()):
                return _hook("attribute", node, value, _constant(mangled(name, self._owner), node))
            case ast.FormattedValue(value):
                node.value = _hook("shown", value, value)
            case ast.Starred(value, ast.Load()) | ast.YieldFrom(value):
                node.value = _hook("iterable", value, value)
            case ast.For(target, source) | ast.comprehension(target, source, _, 0):
                node.iter = _hook("iterable", source, source, _constant(_shape(target), source))
                if "counted" in self._constants:
                    facts = (_constant(x, source) for x in (target.lineno, _spelling(target)))
                    node.iter = _hook("counted", source, node.iter, *facts)
            case ast.While() if "counted" in self._constants:
                line = _constant(node.lineno, node)
                node.body.insert(0, ast.Expr(_hook("again", node, line), **_place(node)))
                item = ast.withitem(_hook("repeating", node, line), None)
                return ast.With([item], [node], **_place(node))
            case ast.withitem(manager, target):
                shape = _shape(target) if target else None
                node.context_expr = _hook("manager", manager, manager, _constant(shape, manager))
            case ast.If() if self._plan:
                for holds, arm in ((True, node.body), (False, node.orelse)):
                    which = _constant(coverage.arm(self._file, node, holds), node)
                    arm.insert(0, ast.Expr(_hook("taken", node, which), **_place(node)))
            case ast.ExceptHandler():
                node.body.insert(0, ast.copy_location(ast.Expr(_hook("caught", node)), node))
            case ast.Assign(targets, _) if any(_shape(each) is not None for each in targets):
                return self._unpacking(node)
        return node

    def _unpacking(self, node: ast.Assign) -> Any:
        if len(node.targets) == 1:
            shape = _constant(_shape(node.targets[0]), node)
            node.value = _hook("unpacked", node.value, node.value, shape)
            return node
        name = "<assigned>"
        statements = [ast.Assign([_variable(name, node, ast.Store)], node.value)]
        statements += [ast.Assign([target], _variable(name, node)) for target in node.targets]
        return [self._rewritten(ast.copy_location(each, node)) for each in statements]

    def _augmented(self, original: ast.AugAssign) -> ast.stmt:
        value, target = self.visit(original.value), self._copied(original.target)
        if isinstance(target, ast.Name):
            current = ast.copy_location(ast.Name(target.id, ast.Load()), target)
            updated = _hook(f"i{OPERATORS[type(original.op)]}", original, current, value)
            return ast.copy_location(ast.Assign([target], updated), original)
        target.value = _hook("Updating", target, target.value)
        return ast.copy_location(ast.AugAssign(target, original.op, value), original)
