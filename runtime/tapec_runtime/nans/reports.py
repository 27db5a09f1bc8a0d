"""Words the error of `debug_nans`: the operation, its operands, the place, and what to do."""

from __future__ import annotations

import ast
import operator
import os
from typing import Any

import numpy as np

from tapec_runtime.errors import NonFiniteError
from tapec_runtime.nans import flaw_in
from tapec_runtime.nans.culprits import Culprit, Role
from tapec_runtime.nans.places import Pass
from tapec_runtime.registry import Elementwise, lookup, operation_name

_OPERATORS = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.remainder, ast.MatMult: np.matmul},
}
_LONGEST_QUOTE = 80

_DATA = (
    "It was there before this line. Mend the data, or leave those elements out with a mask "
    "such as np.isfinite(data)."
)
_OVERFLOW = (
    "The result is too large for a float. Rescale the values, or work with their logarithms, "
    "as np.logaddexp and scipy.special.logsumexp do."
)
_GROWTH = "If the values grow from pass to pass, the loop is unstable: shorten its step."
_POLE = (
    "The function has a pole there. Keep the operand away from it, as by adding a small "
    "constant, or leave those elements out with np.where."
)
_DOMAIN = (
    "That is outside the function's domain. Bound the parameters, fit the logarithm of one that "
    "must be positive, or leave those elements out with np.where."
)
_SLOPE = (
    "The value is finite, but the slope there is not. Start from another point, move the operand "
    "off it by a small constant, or leave those elements out with np.where."
)
_PRODUCT = (
    "The slope is finite, but its product with those of the later operations overflows. The "
    "result is too sensitive to this value: rescale it, or differentiate fewer steps."
)
_DEGENERATE = (
    "The operands may be degenerate, as a singular matrix, tied eigenvalues or an empty selection "
    "are. Start from another point, or add a small multiple of the identity to a matrix."
)
_PULLBACK = "Look at what its gradient function returns here, and try tapec.check_grad on it."


def error_for(flaw: str, culprit: Culprit | None, repeats: int = 0) -> NonFiniteError:
    """`repeats` is how often the same operation had run before, for where no loop was counted."""
    if culprit is None:
        return NonFiniteError(
            f"The gradient holds {flaw}, from a sum of cotangents that overflowed."
        )
    case = _Case(culprit)
    link = "" if case.flaw == flaw else f" which comes from {case.flaw}"
    loops = [
        _in_words(each, call.code.co_filename) for call in culprit.place for each in call.passes
    ]
    lines = [f"The gradient holds {flaw},{link} {case.source()}.", case.operands()]
    if loops:
        lines.append(f"That is in {', and in '.join(loops)}.")
    elif repeats:
        lines.append(f"That is run {repeats + 1} of this operation.")
    calls = [call.location for call in culprit.place]
    advice = case.advice()
    advice += f" {_GROWTH}" if advice is _OVERFLOW and (loops or repeats) else ""
    cause = "\n".join(str(line) for line in (*lines, *calls[:-1]) if line)
    return NonFiniteError(cause, advice, calls[-1] if calls else None)


def _in_words(loop: Pass, file: str) -> str:
    words = f"pass {loop.number} of the loop at {os.path.basename(file)}:{loop.line}"
    shown = _item(loop.item)
    return f"{words}, where {loop.target} = {shown}" if loop.target.strip("_") and shown else words


def _item(item: Any) -> str:
    """Show a loop's item, if it is a number, a short text or a tuple of them."""
    item = getattr(item, "_primal", item)
    if type(item) is tuple:
        return f"({', '.join(_item(each) or '...' for each in item)})"
    if issubclass(type(item), int | float | np.number):
        return str(item)
    return repr(item[:_LONGEST_QUOTE]) if type(item) is str else ""


class _Case:
    """A culprit, narrowed down to one element where that can be done."""

    def __init__(self, culprit: Culprit) -> None:
        self._culprit, self._rule = culprit, lookup(culprit.function)
        self._is_elementwise = isinstance(self._rule, Elementwise)
        self._node = culprit.place[-1].expression() if culprit.place else None
        self._names = self._operand_names()
        #: The array whose elements are at fault, and which of them reach the gradient.
        self._faulty = self._slopes() if culprit.role is Role.DERIVATIVE else culprit.value
        self._mask = _flawed(self._faulty)
        if type(culprit.cotangent) is np.ndarray and culprit.cotangent.shape == self._mask.shape:
            live = self._mask & (culprit.cotangent != 0)
            self._mask = live if live.any() else self._mask
        self._index = tuple(np.argwhere(self._mask)[0].tolist()) if self._mask.any() else None
        is_one = self._index is not None and culprit.role is not Role.DERIVATIVE
        self.flaw = flaw_in(np.asarray(self._faulty)[self._index] if is_one else culprit.value)

    def _slopes(self) -> Any:
        culprit = self._culprit
        if not isinstance(self._rule, Elementwise):
            return culprit.value
        partial: Any = self._rule.partials[culprit.position]
        result, *operands = (np.asarray(x)[()] for x in (culprit.result, *culprit.operands))
        with np.errstate(all="ignore"):
            return np.broadcast_to(partial(np.ones_like(result), result, *operands), result.shape)

    def _operand_names(self) -> list[str]:
        """Quote the operands, unless the operation is only a part of what the user called."""
        function = self._rule.function if self._rule else self._culprit.function
        parts: list[Any] = []
        match self._node:
            case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
                parts = [left, right] if _OPERATORS.get(type(op)) is function else []
            case ast.Call(ast.Attribute(owner, name), []) if _is_called(function, name):
                parts = [owner]
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), args):
                is_plain = _is_called(function, name) and ast.Starred not in map(type, args)
                parts = args if is_plain else []
            case ast.Subscript() if function is operator.getitem:
                parts = [self._node]
        names = ["" if isinstance(part, ast.Constant) else _quoted(part) for part in parts]
        count = len(self._culprit.operands)
        rest = range(len(names), count)
        return names + ["its operand" if count == 1 else f"operand {n + 1}" for n in rest]

    def source(self) -> str:
        role, function = self._culprit.role, self._culprit.function
        name = operation_name(function) if function else "a function with its own pullback"
        where = f", in {_quoted(self._node)}" if self._node else ""
        if role is not Role.OPERAND:
            return f"made by {'the derivative of ' * (role is Role.DERIVATIVE)}{name}{where}"
        if "`" in (operand := self._names[self._culprit.position]):
            return f"given in {operand}, an argument or a constant"
        return f"given to {name} in an argument or a constant{where}"

    def operands(self) -> str:
        """Say what the operands were, at the first element that is at fault."""
        culprit, index = self._culprit, self._index
        named = dict(zip(self._names, culprit.operands, strict=False))
        if culprit.role is Role.OPERAND:
            named = {self._names[culprit.position] or "it": culprit.value}
        elif not self._is_elementwise:
            index = None
        facts = " and ".join(
            f"{name} is {_summary(x) if index is None else self._element(x)}"
            for name, x in named.items()
            if name and _is_numeric(x)
        )
        if not (facts and index):
            return facts and f"Here {facts}."
        count = np.count_nonzero(self._mask)
        others = f" In all, {count} of the {self._mask.size} elements are affected."
        return f"At element {list(index)}, {facts}.{others if count > 1 else ''}"

    def _element(self, operand: Any) -> Any:
        return np.broadcast_to(operand, self._mask.shape)[self._index]

    def advice(self) -> str:
        culprit = self._culprit
        if culprit.role is Role.OPERAND:
            return _DATA
        if culprit.function is None:
            return _PULLBACK
        if not self._is_elementwise:
            is_linear_algebra = "linalg" in operation_name(culprit.function)
            if self.flaw == "a NaN" or is_linear_algebra:
                return _DEGENERATE
            return _PRODUCT if culprit.role is Role.DERIVATIVE else _OVERFLOW
        if self._index is None:
            return _PRODUCT
        if culprit.role is Role.DERIVATIVE:
            return _SLOPE
        sizes = [abs(self._element(x)) for x in culprit.operands if _is_numeric(x)]
        if self.flaw == "a NaN":
            return _POLE if not any(sizes) else _DOMAIN
        # Poles lie at zero and at small whole numbers, and nothing overflows there.
        return _POLE if 0 in sizes or all(x == int(x) and x < 50 for x in sizes) else _OVERFLOW


def _is_called(function: Any, name: str) -> bool:
    return name == getattr(function, "__name__", None) or vars(np).get(name) is function


def _flawed(value: Any) -> np.ndarray:
    return np.asarray(~np.isfinite(value) if _is_numeric(value) else False)


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
    return is_array or isinstance(value, int | float | complex)


def _summary(value: Any) -> str:
    if not np.ndim(value):
        return str(value)
    extent = f", from {value.min():.6g} to {value.max():.6g}" if value.size else ""
    return f"an array of shape {value.shape}{extent}"


def _quoted(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"
