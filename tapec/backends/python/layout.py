"""Lays statements out as lines of at most 100 columns, and keeps quoted text from becoming code.

`ast.unparse` prints each piece. A piece that is too long is broken as formatters break it: inside
its outermost brackets, or before its loosest operators.
"""

from __future__ import annotations

import ast
import textwrap
from typing import Any

WIDTH = 100
_INDENT = "    "
# More plain names or numbers than this fill their lines, and do not get one each.
_FEW = 4
_WHOLE: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
_LEVELS = ((ast.Add, ast.Sub), (ast.Mult, ast.Div, ast.MatMult, ast.FloorDiv, ast.Mod))


def symbol(operator: type[ast.operator]) -> str:
    return ast.unparse(ast.BinOp(ast.Name("a"), operator(), ast.Name("b")))[2:-2]


def comment(text: str, depth: int) -> str:
    """Return the user's text as one comment line, whatever characters it holds."""
    words = "".join(char if char.isprintable() else " " for char in text).split()
    line = f"{_INDENT * depth}# {' '.join(words)}"
    return line if len(line) <= WIDTH else f"{line[: max(WIDTH - 4, 4 * depth + 40)]} ..."


def docstring(text: str, depth: int) -> list[str]:
    lines = [
        "".join(char if char.isprintable() and char != "\\" else repr(char)[1:-1] for char in line)
        for line in text.strip().split("\n")
    ]
    body = "\n".join(lines).replace('"""', '\\"\\"\\"')
    closing = '\n"""' if len(lines) > 1 or body.endswith('"') else '"""'
    return [_INDENT * depth * bool(line) + line for line in f'"""{body}{closing}'.split("\n")]


def targets(names: str, depth: int) -> list[str]:
    """Return the lines of a list of names to assign. The last is left for the caller to finish."""
    if 4 * depth + len(names) <= WIDTH - len(" = steps_1.pop()"):
        return [names]
    return [f"{_INDENT * depth}(", *_filled(f"{names},", depth + 1), ")"]


def _filled(items: str, depth: int) -> list[str]:
    indent = _INDENT * depth
    return [indent + line for line in textwrap.wrap(items, max(WIDTH - len(indent), 40), **_WHOLE)]


def wrap(before: str, node: ast.expr | None, after: str, depth: int) -> list[str]:
    """Return the lines of a statement that is `node` between two pieces of text."""
    indent = _INDENT * depth
    if node is None:
        return [indent + before + after]
    text = ast.unparse(node)
    if isinstance(node, ast.Tuple) and len(node.elts) > 1:
        text = text[1:-1]
    if len(line := indent + before + text + after) <= WIDTH:
        return [line]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and _brackets(node.operand):
        return _broken(f"{before}-", node.operand, after, depth)
    if _receiver(node) or _brackets(node):
        return _broken(before, node, after, depth)
    if not _terms(node):
        return [line]
    return [f"{indent}{before}(", *_broken("", node, "", depth + 1), f"{indent}){after}"]


def _broken(before: str, node: ast.expr, after: str, depth: int) -> list[str]:
    """Lay out an expression that stands inside brackets, or brings its own."""
    indent = _INDENT * depth
    if len(line := indent + before + ast.unparse(node) + after) <= WIDTH:
        return [line]
    if receiver := _receiver(node):
        rest = ast.unparse(node).removeprefix(f"({ast.unparse(receiver)})")
        inside = _broken("", receiver, "", depth + 1)
        return [f"{indent}{before}(", *inside, f"{indent}){rest}{after}"]
    if brackets := _brackets(node):
        opening, items, closing = brackets
        together = indent + _INDENT + ", ".join(key + ast.unparse(item) for key, item in items)
        if len(together) <= WIDTH and (len(items) > 1 or not closing.startswith(")")):
            inside = [together]
        elif len(items) > _FEW and not any(" " in ast.unparse(item) or key for key, item in items):
            inside = _filled(f"{together.lstrip()},", depth + 1)
        else:
            inside = [text for key, item in items for text in _broken(key, item, ",", depth + 1)]
        return [indent + before + opening, *inside, indent + closing + after]
    lines: list[str] = []
    terms = _terms(node)
    for position, (sign, term, enclosed) in enumerate(terms):
        start = sign if position else before
        end = after if position == len(terms) - 1 else ""
        if not enclosed:
            lines += _broken(start, term, end, depth)
        elif len(text := f"{indent}{start}({ast.unparse(term)}){end}") <= WIDTH:
            lines.append(text)
        else:
            lines += [f"{indent}{start}(", *_broken("", term, "", depth + 1), f"{indent}){end}"]
    return lines or [line]


def _receiver(node: ast.expr) -> ast.expr | None:
    """Return `a + b` from `(a + b).sum()` and the like."""
    match node:
        case ast.Call(ast.Attribute(ast.BinOp() as receiver)):
            return receiver
    return None


def _brackets(node: ast.expr) -> tuple[str, list[tuple[str, ast.expr]], str] | None:
    """Return the opening, the items with their keywords, and the closing of a call or display."""
    match node:
        case ast.Tuple([_, *_] as items) | ast.List([_, *_] as items):
            opening, closing = "()" if isinstance(node, ast.Tuple) else "[]"
            return opening, [("", item) for item in items], closing
        case ast.Dict([_, *_] as keys, values):
            labels = [f"{ast.unparse(key)}: " for key in keys if key]
            return "{", list(zip(labels, values, strict=True)), "}"
        case ast.Call(function, [ast.Tuple() | ast.List() as only], []) if inner := _brackets(only):
            return ast.unparse(ast.Call(function, [], []))[:-1] + inner[0], inner[1], f"{inner[2]})"
        case ast.Call(function, args, keywords) if args or keywords:
            named = [(f"{each.arg}=" if each.arg else "**", each.value) for each in keywords]
            opening = ast.unparse(ast.Call(function, [], []))[:-1]
            return opening, [*(("", arg) for arg in args), *named], ")"
    return None


def _terms(node: ast.expr) -> list[tuple[str, ast.expr, bool]]:
    """Split at the loosest operators: each one's text, its operand, and if that is bracketed."""
    match node:
        case ast.BinOp(left, operator, right):
            level = next((ops for ops in _LEVELS if isinstance(operator, ops)), ())
            last = (f"{symbol(type(operator))} ", right, _is_enclosed(right, node, "right"))
            if isinstance(left, ast.BinOp) and isinstance(left.op, level):
                return [*_terms(left), last]
            return [("", left, _is_enclosed(left, node, "left")), last]
        case ast.BoolOp(operator, values):
            word = "and " if isinstance(operator, ast.And) else "or "
            return [(word, v, isinstance(v, ast.BoolOp | ast.IfExp)) for v in values]
        case ast.Compare(left, [comparison], [right]):
            sign = ast.unparse(ast.Compare(ast.Name("a"), [comparison], [ast.Name("b")]))[2:-1]
            loose = (ast.Compare, ast.BoolOp, ast.IfExp, ast.UnaryOp)
            return [
                (word, side, isinstance(side, loose)) for word, side in (("", left), (sign, right))
            ]
        case ast.IfExp(test, then, orelse):
            parts = ("", then), ("if ", test), ("else ", orelse)
            return [(word, part, isinstance(part, ast.IfExp)) for word, part in parts]
    return []


def _is_enclosed(operand: ast.expr, parent: ast.BinOp, side: str) -> bool:
    other = ast.Name("a")
    pair = (operand, other) if side == "left" else (other, operand)
    bare = len(ast.unparse(operand)) + len(f" {symbol(type(parent.op))} a")
    return len(ast.unparse(ast.BinOp(pair[0], parent.op, pair[1]))) > bare
