"""Turns a definition's syntax tree into gast's, in which newer syntax has an older spelling."""

from __future__ import annotations

import ast
import copy
import functools
from types import CodeType
from typing import Any

import gast

from tapec.frontend import source
from tapec_runtime.errors import USE_AUTO, CompileError, Location


def tree_of(code: CodeType, module_globals: dict[str, Any]) -> Any:
    """Return the gast form of a function's definition. Its nodes identify sites, so it is kept."""
    found = _converted(source.definition_of(code, module_globals))
    if not isinstance(found, gast.FunctionDef | gast.Lambda):
        text = source.lines_of(code, module_globals)[found.lineno - 1].strip()
        raise CompileError(
            f"The installed gast cannot read this {type(found).__name__}.",
            f"Upgrade gast. {USE_AUTO}",
            Location(code.co_filename, found.lineno, code.co_name, text),
        )
    return found


@functools.lru_cache(maxsize=1024)
def _converted(definition: source.Definition) -> Any:
    """Return the tree, or else the first of Python's nodes that gast lacks."""
    nodes = [node for node in ast.walk(definition) if isinstance(node, ast.stmt | ast.expr)]
    for node in nodes:
        if not hasattr(gast, type(node).__name__):
            return node
    if any(map(_unpacks, nodes)):
        definition = copy.deepcopy(definition)
        for comprehension in filter(_unpacks, list(ast.walk(definition))):
            _flatten(comprehension)
    return gast.ast_to_gast(definition)


def _unpacks(node: ast.AST) -> bool:
    if isinstance(node, ast.DictComp):
        return node.value is None
    return isinstance(getattr(node, "elt", None), ast.Starred)


def _flatten(node: Any) -> None:
    """Respell `[*part for ...]` or `{**part for ...}`, of Python 3.15, with one more loop."""
    is_dict = isinstance(node, ast.DictComp)
    text = (
        "{_key_: _item_ for _key_, _item_ in {**_}.items()}"
        if is_dict
        else "[_item_ for _item_ in _]"
    )
    template: Any = ast.parse(text, mode="eval").body
    for part in ast.walk(template):
        ast.copy_location(part, node)
    node.generators.append(clause := template.generators[0])
    if is_dict:
        clause.iter.func.value.values = [node.key]
        node.key, node.value = template.key, template.value
    else:
        clause.iter, node.elt = node.elt.value, template.elt
