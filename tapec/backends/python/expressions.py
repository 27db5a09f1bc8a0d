"""Spells the tree's expressions as nodes of Python's own tree.

Operators, attributes and subscripts get their syntax. A NumPy function of a known array becomes
its method or attribute where that means the same, since those skip NumPy's dispatch.
"""

from __future__ import annotations

import ast
import dataclasses
import keyword
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.backends.python.literals import literal, name
from tapec.backends.python.namespace import Namespace
from tapec.backends.python.operators import BINARY, COMPARISONS, UNARY, entry
from tapec.backends.python.tree import Apply, Expr, Syntax, is_constant, negated, operands_if
from tapec.ir.nodes import Const, Function, Method, Span, Var
from tapec.ir.types import Form, Num, has_dtype, is_array, is_numpys, is_scalar
from tapec_runtime import kernels

_ATTRIBUTES: dict[Any, str] = {
    np.shape: "shape",
    np.ndim: "ndim",
    np.size: "size",
    np.transpose: "T",
    np.real: "real",
    np.imag: "imag",
}
# The methods that take the same arguments as the function, after the array.
_METHODS = {
    getattr(np, method): method
    for method in (
        *("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin", "cumsum"),
        *("ravel", "squeeze", "trace", "diagonal", "repeat", "take"),
    )
}
# The methods that do so only for this many arguments, all positional.
_METHODS_BY_COUNT: dict[Any, tuple[str, int]] = {
    np.reshape: ("reshape", 2),
    np.transpose: ("transpose", 2),
    np.dot: ("dot", 2),
    np.swapaxes: ("swapaxes", 3),
}
_REDUCTIONS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys([np.sum, np.mean, np.prod], ("axis", "dtype")),
    **dict.fromkeys([np.max, np.min, np.any, np.all], ("axis",)),
}
_DEFAULTS = {"axis": None, "dtype": None, "keepdims": False}
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Is: ast.IsNot,
    ast.In: ast.NotIn,
    ast.Eq: ast.NotEq,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def is_attribute_name(value: Expr) -> bool:
    text = value.value if isinstance(value, Const) else None
    return (
        type(text) is str and text.isidentifier() and text.isascii() and not keyword.iskeyword(text)
    )


class Speller:
    def __init__(self, namespace: Namespace, name_of: Callable[[Var], str]) -> None:
        self.namespace = namespace
        self.name_of = name_of
        #: The operations spelled so far, each with the user's code that it comes from.
        self.origins: list[tuple[ast.expr, Span]] = []

    def value(self, value: Expr) -> ast.expr:
        if isinstance(value, Var):
            return name(self.name_of(value))
        if isinstance(value, Const):
            return literal(value.value, self.namespace)
        value = _without_defaults(value)
        node = self._syntax(value) or self._operator(value) or self._member(value)
        node = node or self._call(name(self._callee(value.function)), value, 0)
        if value.span:
            self.origins.append((node, value.span))
        return node

    def condition(self, test: Expr) -> ast.expr:
        """Spell a value of which only the truth matters."""
        if operands := operands_if(test, bool, operator.truth):
            return self.condition(operands[0])
        if operands := operands_if(test, Syntax.AND, Syntax.OR):
            assert isinstance(test, Apply)
            return _boolean(test.function, *map(self.condition, operands))
        if operands := operands_if(test, Syntax.CHOICE):
            first, then, orelse = operands
            for fixed, other, gate in (then, orelse, negated(first)), (orelse, then, first):
                if is_constant(fixed, False):
                    return self._gated(Syntax.AND, gate, other)
                if is_constant(fixed, True):
                    return self._gated(Syntax.OR, negated(gate), other)
        return self.value(test)

    def subscript(self, target: Expr, index: Expr) -> ast.Subscript:
        if len(items := _tuple_items(index)) == 1 and is_array(target.type) and _is_basic(items[0]):
            index = items[0]
        return ast.Subscript(self.value(target), self._index(index), ast.Load())

    def _gated(self, syntax: Syntax, gate: Expr, other: Expr) -> ast.expr:
        if is_constant(other, syntax is Syntax.AND):
            return self.condition(gate)
        return _boolean(syntax, self.condition(gate), self.condition(other))

    def _callee(self, function: Any) -> str:
        if isinstance(function, Function):
            return self.namespace.define(function)
        return self.namespace.spell(abs if function is operator.abs else function)

    def _index(self, index: Expr, outermost: bool = True) -> ast.expr:
        if bounds := _slice_bounds(index):
            return ast.Slice(*(None if is_constant(b, None) else self.value(b) for b in bounds))
        if outermost and (items := _tuple_items(index)):
            return ast.Tuple([self._index(item, False) for item in items], ast.Load())
        return self.value(index)

    def _argument(self, value: Expr, is_numpys: bool) -> ast.expr:
        if any(map(_slice_bounds, _tuple_items(value) or [value])):
            slicer = name(f"{self.namespace.module('numpy')}.s_")
            return ast.Subscript(slicer, self._index(value), ast.Load())
        if is_numpys and isinstance(value, Const) and isinstance(value.value, np.dtype):
            node = self.value(value)
            return node.args[0] if isinstance(node, ast.Call) else node
        return self.value(value)

    def _call(self, callee: ast.expr, call: Apply, skipped: int) -> ast.expr:
        split = len(call.args) - len(call.keywords)
        # NumPy takes a scalar type wherever it takes a dtype.
        is_numpys = getattr(call.function, "__module__", None) == "numpy" or call.is_one_of(
            kernels.cast
        )
        keywords = []
        for key, value in zip(call.keywords, call.args[split:], strict=True):
            node = self._argument(value, is_numpys)
            if is_attribute_name(Const(key)):
                keywords.append(ast.keyword(key, node))
            else:
                keywords.append(ast.keyword(None, ast.Dict([self.value(Const(key))], [node])))
        return ast.Call(
            callee, [self._argument(a, is_numpys) for a in call.args[skipped:split]], keywords
        )

    def _syntax(self, call: Apply) -> ast.expr | None:
        if not isinstance(call.function, Syntax):
            return None
        if call.function is Syntax.CHOICE:
            test, then, orelse = call.args
            return ast.IfExp(self.condition(test), self.value(then), self.value(orelse))
        items = [self.value(arg) for arg in call.args]
        match call.function:
            case Syntax.TUPLE:
                return ast.Tuple(items, ast.Load())
            case Syntax.LIST:
                return ast.List(items, ast.Load())
            case Syntax.SLICE:
                return ast.Call(name("slice"), items, [])
            case Syntax.IN:
                return ast.Compare(items[0], [ast.In()], items[1:])
            case Syntax.PUSH | Syntax.POP:
                method = "append" if call.function is Syntax.PUSH else "pop"
                return ast.Call(ast.Attribute(items[0], method, ast.Load()), items[1:], [])
        return _boolean(call.function, *items)

    def _operator(self, call: Apply) -> ast.expr | None:
        function = call.function
        match [] if call.keywords else call.args:
            case [] if function is list and not call.args:
                return ast.List([], ast.Load())
            case [] if function is dict and not call.args:
                return ast.Dict([], [])
            case [Apply(Syntax.LIST, pairs)] if function is dict and all(map(_is_pair, pairs)):
                keys, values = zip(*map(_tuple_items, pairs), strict=True) if pairs else ((), ())
                return ast.Dict([*map(self.value, keys)], [*map(self.value, values)])
            case [Apply(Syntax.LIST | Syntax.TUPLE, items)] if call.is_one_of(list, tuple):
                display = ast.List if function is list else ast.Tuple
                return display([*map(self.value, items)], ast.Load())
            case [operand] if function is operator.not_:
                return self._not(operand)
            case [operand] if unary := entry(UNARY, function):
                return ast.UnaryOp(unary(), self.value(operand))
            case [target, index] if function is operator.getitem:
                return self.subscript(target, index)
            case [left, right] if binary := entry(BINARY, function):
                return ast.BinOp(self.beside(left, right), binary(), self.beside(right, left))
            case [left, right] if comparison := entry(COMPARISONS, function):
                literals = [a for a in call.args if isinstance(a, Const) and not _is_singleton(a)]
                if not (literals and comparison in (ast.Is, ast.IsNot)):  # Python warns of those.
                    return ast.Compare(self.value(left), [comparison()], [self.value(right)])
        return None

    def beside(self, operand: Expr, other: Expr) -> ast.expr:
        """Spell an operand. Beside a float64, a Python float means the same and costs less."""
        is_double = is_numpys(other.type) and getattr(other.type, "dtype", None) == np.float64
        if isinstance(operand, Const) and type(operand.value) is np.float64:
            plain = is_double and not isinstance(other, Const)
            operand = Const(float(operand.value)) if plain else operand
        return self.value(operand)

    def _not(self, operand: Expr) -> ast.expr:
        node = self.condition(operand)
        if isinstance(node, ast.Compare) and isinstance(operand, Apply) and len(node.ops) == 1:
            comparison = type(node.ops[0])
            # `not a < b` differs from `a >= b` where there can be a NaN.
            plain = entry(COMPARISONS, operand.function) and all(
                arg.type == Num(np.dtype(np.int64), 0, Form.PYTHON) for arg in operand.args
            )
            if plain or comparison in (ast.Is, ast.IsNot, ast.In, ast.NotIn):
                node.ops = [_OPPOSITES[comparison]()]
                return node
        return ast.UnaryOp(ast.Not(), node)

    def _member(self, call: Apply) -> ast.expr | None:
        """Spell a call as an attribute or a method of its first operand, if it is one."""
        function, args = call.function, call.args
        if len(args) == len(call.keywords):
            return None
        if function is operator.call:
            return self._call(self.value(args[0]), call, 1)
        method = attribute = None
        if function is getattr and len(args) == 2 and is_attribute_name(args[1]):
            assert isinstance(args[1], Const)
            attribute = args[1].value
        elif isinstance(function, Method) and is_attribute_name(Const(function.name)):
            method = function.name
        elif len(args) == 1 and is_numpys(args[0].type) and entry(_ATTRIBUTES, function):
            attribute = _ATTRIBUTES[function]
        elif is_array(args[0].type):
            method = _array_method(call)
        if not (method or attribute):
            return None
        member = ast.Attribute(self.value(args[0]), method or attribute or "", ast.Load())
        skipped = len(args) if function is np.copy else 1
        return self._call(member, call, skipped) if method else member


def _without_defaults(call: Apply) -> Apply:
    """Drop the options that a rule spelled out for a reduction, and name the others."""
    names = entry(_REDUCTIONS, call.function)
    split = len(call.args) - len(call.keywords)
    if names is None or not 1 <= split <= len(names) + 1:
        return call
    options = {
        key: value
        for key, value in zip((*names[: split - 1], *call.keywords), call.args[1:], strict=True)
        if not (key in _DEFAULTS and is_constant(value, _DEFAULTS[key]))
    }
    return dataclasses.replace(call, args=[call.args[0], *options.values()], keywords=(*options,))


def _array_method(call: Apply) -> str | None:
    function, kind = call.function, call.args[0].type
    if getattr(function, "__objclass__", None) is np.ndarray and callable(function):
        return str(function.__name__)
    if function is np.copy and len(call.args) == 2 and is_constant(call.args[1], "C"):
        return "copy"
    if function is np.copy and len(call.args) == 1:
        # The function keeps the layout and the method does not, which a later `ravel` could show.
        derived = call.span is not None and call.span.derived
        return "copy" if derived or (isinstance(kind, Num) and kind.ndim in (0, 1)) else None
    method, count = entry(_METHODS_BY_COUNT, function) or (None, 0)
    if len(call.args) == count and not call.keywords:
        return method
    return entry(_METHODS, function)


def _is_pair(value: Expr) -> bool:
    return len(_tuple_items(value)) == 2


def _is_singleton(constant: Const) -> bool:
    return not isinstance(constant.value, int | float | complex | str | bytes | tuple) or (
        isinstance(constant.value, bool)
    )


def _boolean(syntax: Syntax, *operands: ast.expr) -> ast.expr:
    kind = ast.And if syntax is Syntax.AND else ast.Or
    values: list[ast.expr] = []
    for node in operands:
        alike = isinstance(node, ast.BoolOp) and isinstance(node.op, kind)
        values += node.values if isinstance(node, ast.BoolOp) and alike else [node]
    match values:
        case [
            ast.Compare(comparators=[*_, ast.Name(middle)]) as first,
            ast.Compare(ast.Name(same)) as second,
        ] if middle == same and kind is ast.And:
            return ast.Compare(
                first.left, first.ops + second.ops, first.comparators + second.comparators
            )
    # `ast.unparse` would put needless brackets around these, from the second or third on.
    tight = (ast.Compare, ast.UnaryOp, ast.BinOp)
    return ast.BoolOp(kind(), [name(ast.unparse(v)) if isinstance(v, tight) else v for v in values])


def _slice_bounds(value: Expr) -> list[Expr]:
    if isinstance(value, Const) and type(value.value) is slice:
        return [Const(value.value.start), Const(value.value.stop), Const(value.value.step)]
    bounds = operands_if(value, Syntax.SLICE, slice)
    return bounds if len(bounds) == 3 else []


def _tuple_items(value: Expr) -> list[Expr]:
    if isinstance(value, Const) and type(value.value) is tuple:
        return [Const(item) for item in value.value]
    return operands_if(value, Syntax.TUPLE)


def repeats_nothing(index: Expr) -> bool:
    """Tell whether an index certainly selects no element twice, so that `+=` adds all there is."""
    parts = _tuple_items(index) or [index]
    return all(map(_is_basic, parts)) or (
        sum(not _is_basic(part) for part in parts) == 1
        and any(has_dtype(part.type, "b") for part in parts)
    )


def _is_basic(part: Expr) -> bool:
    if is_scalar(part.type):
        return has_dtype(part.type, "iu")
    kind = getattr(part.type, "kind", None)
    return (
        bool(_slice_bounds(part))
        or kind in (slice, type(None), type(Ellipsis))
        or (is_constant(part, ()))
    )
