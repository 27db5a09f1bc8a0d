"""Rewrites a function so that its calls, operators, loads and stores go through `hooks`.

A code object goes in, and one with the same scopes, names and line numbers comes out. It runs on
the user's own globals and closure cells: the hooks are among its constants.
"""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import sys
import warnings
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from tapec.frontend.source import definition_of, enclosing_class
from tapec.system.locks import compiling
from tapec_runtime.errors import CompileError
from tapec_runtime.introspection import mangled, nested_codes

#: What instrumented code calls. `hooks` fills it, since the hooks instrument callees in turn.
HOOKS: dict[str, Any] = {}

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


class Instrumented(NamedTuple):
    #: None if the function has no source.
    code: CodeType | None
    #: The globals and the free variables that it may assign to.
    stored_globals: tuple[str, ...]
    stored_cells: tuple[int, ...]


# Both are keyed on identity, because code objects from different files can compare equal.
_instrumented: dict[int, Instrumented] = {}
#: For each instrumented code object, nested ones too, the user's code that it was made from.
origins: dict[int, weakref.ref[CodeType]] = {}


def instrumented(code: CodeType, module_globals: dict[str, Any]) -> Instrumented:
    """Return the instrumented form of a function's code, which is made once."""
    found = _instrumented.get(id(code))
    if found is None:
        stores = [each for inner in nested_codes(code) for each in dis.get_instructions(inner)]
        names = {each.argval for each in stores if each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")}
        cells = {each.argval for each in stores if each.opname == "STORE_DEREF"}
        found = _instrumented[id(code)] = Instrumented(
            _rewritten_function(code, module_globals),
            tuple(names),
            tuple(position for position, name in enumerate(code.co_freevars) if name in cells),
        )
        weakref.finalize(code, _instrumented.pop, id(code), None)
    return found


def instrumented_text(text: str | bytes, mode: str, caller: CodeType) -> CodeType:
    """Return the instrumented code of a text that is given to `eval` or `exec`."""
    tree = ast.parse(text.lstrip() if mode == "eval" else text, "<string>", mode)
    return _linked(_compiled(lambda: _Rewriter(None).visit(tree), "<string>", mode, 0), caller, "")


def _rewritten_function(code: CodeType, module_globals: dict[str, Any]) -> CodeType | None:
    try:
        definition = definition_of(code, module_globals)
    except CompileError:
        return None
    owner = enclosing_class(code)

    def module() -> ast.Module:
        # The outer function supplies the free variables. The class mangles private names as the
        # user's did, and its extra underscores keep it from hiding that class.
        text = f"def scope({', '.join(code.co_freevars)}):\n"
        text += f"  class ___{owner}:\n" if owner else ""
        tree: Any = ast.parse(f"{text}    def inner(): pass")
        inner = tree.body[0].body[0].body[0] if owner else tree.body[0].body[0]
        rewritten = _Rewriter(owner).visit(definition)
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
    return _linked(found.replace(co_name=code.co_name), code, found.co_qualname)


def _compiled(make_tree: Callable[[], Any], file: str, mode: str, flags: int) -> CodeType:
    with compiling, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user saw them on import.
        # A sum of a thousand terms is a tree that deep, and each level takes several frames.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 20_000)
        try:
            tree = ast.fix_missing_locations(make_tree())
            return compile(tree, file, mode, flags, dont_inherit=True)  # type: ignore[no-any-return]
        finally:
            sys.setrecursionlimit(limit)


def _linked(code: CodeType, origin: CodeType, prefix: str) -> CodeType:
    """Put the hooks in place of their placeholders, and give back the user's qualified names."""

    def renamed(name: str) -> str:
        return (
            origin.co_qualname + name[len(prefix) :] if prefix and name.startswith(prefix) else name
        )

    def linked(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _linked(constant, origin, prefix)
        if isinstance(constant, str):
            is_hook = constant.startswith(_PLACEHOLDER)
            return HOOKS[constant.removeprefix(_PLACEHOLDER)] if is_hook else renamed(constant)
        return constant

    constants = tuple(map(linked, code.co_consts))
    result = code.replace(co_consts=constants, co_qualname=renamed(code.co_qualname))
    origins[id(result)] = weakref.ref(origin)
    weakref.finalize(result, origins.pop, id(result), None)
    return result


def _hook(name: str, at: ast.AST, *args: Any) -> Any:
    return ast.copy_location(ast.Call(ast.Constant(_PLACEHOLDER + name), list(args), []), at)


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


def _may_be_number(node: ast.expr) -> bool:
    return not isinstance(node, ast.Constant) or type(node.value) in (int, float)


class _Rewriter:
    """Returns a rewritten copy of a tree, and leaves the tree as it was."""

    def __init__(self, owner: str | None) -> None:
        self._owner = owner

    def visit(self, original: Any) -> Any:
        if isinstance(original, list):
            visited = [self.visit(each) for each in original]
            return [one for each in visited for one in (each if type(each) is list else [each])]
        if not isinstance(original, ast.AST):
            return original
        if isinstance(original, ast.ClassDef):
            return _Rewriter(original.name)._copied(original)
        if isinstance(original, ast.AugAssign):
            return self._augmented(original)
        return self._rewritten(self._copied(original))

    def _copied(self, original: Any) -> Any:
        node = copy.copy(original)
        for name, field in ast.iter_fields(original):
            if name not in _UNTOUCHED:
                setattr(node, name, self.visit(field))
        return node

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
                return _hook("attribute", node, value, ast.Constant(mangled(name, self._owner)))
            case ast.FormattedValue(value):
                node.value = _hook("shown", value, value)
            case ast.Starred(value, ast.Load()) | ast.YieldFrom(value):
                node.value = _hook("iterable", value, value)
            case ast.For(target, source) | ast.comprehension(target, source, _, 0):
                node.iter = _hook("iterable", source, source, ast.Constant(_shape(target)))
            case ast.withitem(manager, target):
                shape = _shape(target) if target else None
                node.context_expr = _hook("manager", manager, manager, ast.Constant(shape))
            case ast.ExceptHandler():
                node.body.insert(0, ast.copy_location(ast.Expr(_hook("caught", node)), node))
            case ast.Assign(targets, _) if any(_shape(each) is not None for each in targets):
                return self._unpacking(node)
        return node

    def _unpacking(self, node: ast.Assign) -> Any:
        if len(node.targets) == 1:
            shape = ast.Constant(_shape(node.targets[0]))
            node.value = _hook("unpacked", node.value, node.value, shape)
            return node
        name = "<assigned>"
        statements = [ast.Assign([ast.Name(name, ast.Store())], node.value)]
        statements += [ast.Assign([target], ast.Name(name, ast.Load())) for target in node.targets]
        return [self._rewritten(ast.copy_location(each, node)) for each in statements]

    def _augmented(self, original: ast.AugAssign) -> ast.stmt:
        value, target = self.visit(original.value), self._copied(original.target)
        if isinstance(target, ast.Name):
            current = ast.copy_location(ast.Name(target.id, ast.Load()), target)
            updated = _hook(f"i{OPERATORS[type(original.op)]}", original, current, value)
            return ast.copy_location(ast.Assign([target], updated), original)
        target.value = _hook("Updating", target, target.value)
        return ast.copy_location(ast.AugAssign(target, original.op, value), original)
