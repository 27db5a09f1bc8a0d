"""Steps on single floats, which a loop makes by the million, and the sweep over them.

Each is its own node and holds its operands in slots, so that recording an operation makes one
object. They mean just what the general steps do, and leave every unusual case to those.
"""

from __future__ import annotations

from math import isnan
from typing import Any

from numpy import float64, ndarray

from tapec_runtime.tape.memory import StoreStep
from tapec_runtime.tape.shadows import Shadow
from tapec_runtime.tape.steps import ElementwiseStep, PickStep, RuleStep, Step

#: The classes of a result, and of an operand.
FLOATS = frozenset({float, float64})
REALS = FLOATS | {int}


class ScalarStep(ElementwiseStep):
    """`ans = f(x, y)`, where `left` and `right` are the operands' nodes. `y` is None for `f(x)`."""

    __slots__ = ()
    __init__ = Step.__init__  # type: ignore[assignment]
    # These take over the inherited slots that the properties below leave free.
    left: Any = vars(Step)["node"]
    right: Any = vars(Step)["parents"]
    x: Any = vars(RuleStep)["values"]
    y: Any = vars(RuleStep)["discards"]

    node = property(lambda self: self)  # type: ignore[assignment]
    parents = property(lambda self: [self.left, self.right][: self.plan.count])  # type: ignore[assignment]
    values = property(lambda self: [self.x, self.y][: self.plan.count])  # type: ignore[assignment]
    discards = property(lambda self: self.plan.rule.discards)  # type: ignore[assignment]
    singularity = property(lambda self: self.plan.rule.singularity)  # type: ignore[assignment]


class ElementStep(PickStep):
    """Reads one element of the array whose node is `whole`."""

    __slots__ = ()
    __init__ = Step.__init__  # type: ignore[assignment]
    array: Any = vars(Step)["node"]
    whole: Any = vars(Step)["parents"]

    node = property(lambda self: self)  # type: ignore[assignment]
    parents = property(lambda self: (self.whole,))  # type: ignore[assignment]
    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)


def sweep_scalars(
    steps: list[Step], pending: dict[Any, Any], careful: set[Any], is_probing: bool
) -> None:
    """Pull back through the last steps of a first-order sweep, as long as they are on floats."""
    try:
        while steps:
            step: Any = steps.pop()
            if type(step) is not ScalarStep:
                if not _pulled_element(step, pending, careful):
                    break
                continue
            g, ans = pending.pop(step, None), step.ans
            if type(g) is not float64:
                if g is None and ans == ans:
                    continue
                break
            x, y, left, right = step.x, step.y, step.left, step.right
            first, second, is_plain = step.plan.for_scalars
            dx = dy = g
            if y is None:
                dx = first(g, ans, x)
            else:
                if left is not None and first is not None:
                    dx = first(g, ans, x, y)
                if right is not None and second is not None:
                    dy = second(g, ans, x, y)
            if type(dx) is not float64 or type(dy) is not float64:
                break
            if not is_plain or is_probing or (careful and step in careful):
                if isnan(dx) or isnan(dy) or (is_probing and step.singularity):
                    break
                if step in careful or step.discards:
                    careful.update((left, right))
            if left is not None:
                pending[left] = pending[left] + dx if left in pending else dx
            if right is not None:
                pending[right] = pending[right] + dy if right in pending else dy
        else:
            return
    except (ArithmeticError, TypeError, ValueError):  # Python's floats raise, and NumPy's do not.
        pass
    steps.append(step)
    if type(step) is ScalarStep and g is not None:
        pending[step] = g


def _pulled_element(step: Any, pending: dict[Any, Any], careful: set[Any]) -> bool:
    """Pull back through the read or the store of one element, or tell that this is no such step."""
    if type(step) is ElementStep:
        if step not in pending:
            return True
        shadow, g = pending.get(step.whole), pending[step]
        if (
            type(shadow) is not Shadow
            or type(shadow.array) is not ndarray
            or type(g) is not float64
        ):
            return False
        shadow.array[step.index] += pending.pop(step)
        return True
    return type(step) is StoreStep and step.node not in pending
