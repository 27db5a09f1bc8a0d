"""Copies a Python function that a derivative calls into the exported module.

Its globals, closure cells and defaults become globals of that module, as they are now. Its
decorators are left out, since the function object is already what they made or were given.
"""

from __future__ import annotations

import ast
import builtins
import copy
import dis
import types
from typing import TYPE_CHECKING, Any

from tapec.frontend import source
from tapec_runtime.errors import CompileError
from tapec_runtime.introspection import nested_codes

if TYPE_CHECKING:
    from tapec.export.capture import Capture

_UNBOUND = object()


def copied(function: types.FunctionType, title: str, capture: Capture) -> str:
    """Return the `def` of a function under the name `title`."""
    if function.__globals__.get("__name__") == "tapec_runtime.dispatch":
        function = vars(function)["__wrapped__"]  # No tensor will reach an exported module.
    definition = _definition(function, title, capture)
    body = _Rebinder(function, capture).visit(ast.Module(definition.body, [])).body
    arguments = definition.args
    arguments.defaults = [
        capture.expression(value, "default") for value in function.__defaults__ or ()
    ]
    given = function.__kwdefaults__ or {}
    arguments.kw_defaults = [
        capture.expression(given[each.arg], each.arg) if each.arg in given else None
        for each in arguments.kwonlyargs
    ]
    definition.body = body
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.unparse(ast.fix_missing_locations(definition))


def _definition(function: types.FunctionType, title: str, capture: Capture) -> ast.FunctionDef:
    try:
        found = vars(function).get("definition")
        found = found or source.definition_of(function.__code__, function.__globals__)
    except CompileError as error:
        raise capture.refusal(f"the function `{title}`. {error.cause.rstrip('.')}") from None
    (definition,) = ast.parse(f"def {title}(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    found = copy.deepcopy(found)
    definition.args = found.args
    definition.body = [ast.Return(found.body)] if isinstance(found, ast.Lambda) else found.body
    return definition


class _Rebinder(ast.NodeTransformer):
    """Points the names that a function takes from outside at the exported module's globals."""

    def __init__(self, function: types.FunctionType, capture: Capture) -> None:
        self.capture, self.title = capture, function.__name__
        codes = list(nested_codes(function.__code__))
        self.locals = frozenset(
            name for code in codes for name in code.co_varnames + code.co_cellvars
        )
        self.outside: dict[str, Any] = {}
        for name, cell in zip(codes[0].co_freevars, function.__closure__ or (), strict=True):
            self.outside[name] = cell.cell_contents
        cells = set(self.outside) - self.locals
        for step in (step for code in codes for step in dis.get_instructions(code)):
            action, _, scope = step.opname.partition("_")
            if action != "LOAD" and (
                scope == "GLOBAL" or (scope == "DEREF" and step.argval in cells)
            ):
                raise self.refusal(f"assigns the outside variable `{step.argval}`")
            if step.opname == "LOAD_GLOBAL":
                self.outside[step.argval] = function.__globals__.get(step.argval, _UNBOUND)
        if shadowed := self.locals & self.outside.keys():
            raise self.refusal(f"has both a local and a global `{min(shadowed)}`")

    def refusal(self, why: str) -> Exception:
        return self.capture.refusal(
            f"the function `{self.title}`, which {why}", "Rewrite that part."
        )

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self.outside.get(node.id, _UNBOUND)
        if value is not _UNBOUND:
            return ast.Name(self.capture.reference(value, node.id, self.locals), node.ctx)
        if node.id in self.outside and not hasattr(builtins, node.id):
            raise self.refusal(f"reads the undefined name `{node.id}`")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Take what is read from a module that cannot be imported, in place of the module."""
        module = self.outside.get(node.value.id) if isinstance(node.value, ast.Name) else None
        is_local = isinstance(module, types.ModuleType) and not self.capture.can_import(
            module.__name__
        )
        if is_local and isinstance(node.ctx, ast.Load) and hasattr(module, node.attr):
            title = self.capture.reference(getattr(module, node.attr), node.attr, self.locals)
            return ast.Name(title, node.ctx)
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self.visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Pass()

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        is_from = isinstance(node, ast.ImportFrom)
        origin = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
        for module in [origin] if is_from else [alias.name for alias in node.names]:
            if not self.capture.can_import(module):
                raise self.refusal(f"imports {module}")
        return node

    visit_ImportFrom = visit_Import
