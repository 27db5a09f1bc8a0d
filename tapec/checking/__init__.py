"""`check_grad`: compares each mode's derivative with finite differences, order by order.

Order two is order one of the gradient, and so on. Every call gets its own copy of the arguments.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec.api import arguments
from tapec.api.arguments import Wrt
from tapec.api.directional import jvp
from tapec.api.directions import is_inexact
from tapec.api.gradients import grad
from tapec.api.pullbacks import vjp
from tapec.checking import vectors
from tapec.checking.differences import Differences
from tapec.system.signatures import Slot, parameters_of
from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, GradientCheckError, OptionError, ResultError
from tapec_runtime.vectors import numbers_in, precision

_MODES = ("reverse", "forward")
# A leaf is checked in at most this many directions, and a result under this many cotangents.
_MOST_DIRECTIONS, _MOST_COTANGENTS = 24, 24


def check_grad(
    f: Callable[..., Any],
    /,
    *args: Any,
    wrt: Wrt | None = None,
    order: int = 2,
    modes: str | Sequence[str] = _MODES,
    has_aux: bool = False,
    backend: str = "auto",
    rtol: float | None = None,
    atol: float = 0.0,
    step: float | None = None,
    kwargs: dict[str, Any] | None = None,
) -> None:
    """Compare the derivatives of `f` with finite differences.

    Every call gets its own copy of the arguments, and the same state of `np.random`. An array of
    more than 24 elements is checked along random directions. A kink at the point, or a
    `stop_gradient`, counts as a disagreement.

    Parameters
    ----------
    f : callable
        Returns a number, an array or a nest of them.
    *args
        The point to check at.
    wrt : int, str or tuple of them, optional
        As for `grad`. By default, every argument that holds floats.
    order : int
        The highest order to check.
    modes : str or sequence of str
        "reverse", "forward" or both.
    has_aux, backend
        As for `grad`. Past first order, what does not compile runs on the tape.
    rtol, atol : float, optional
        Allowed on top of the differences' own estimated error. `rtol` is 1e-6 by default, or 1e-3
        in single precision.
    step : float, optional
        Relative to each element's size, or to 1 if that is larger. By default it is searched for.
    kwargs : dict, optional
        Keyword arguments for `f`.

    Raises
    ------
    GradientCheckError
        If they disagree. It names the mode, the order and the element.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> tapec.check_grad(lambda x, k: np.cumsum(np.sin(k * x)), np.arange(3.0), 0.5)
    """
    modes = (modes,) if isinstance(modes, str) else modes
    if not callable(f):
        raise ArgumentError(f"check_grad takes a function, not {f!r:.60}.")
    if not isinstance(modes, Sequence) or not modes or any(mode not in _MODES for mode in modes):
        raise OptionError(f"modes must be 'reverse', 'forward' or both, not {modes!r}.")
    if type(order) is not int or order < 1:
        raise OptionError(f"order must be a positive integer, not {order!r}.")
    for name, number in {"rtol": rtol, "atol": atol, "step": step}.items():
        is_fine = isinstance(number, int | float | np.floating) and 0 <= number < np.inf
        if number is not None and (not is_fine or (name == "step" and not number)):
            raise OptionError(f"{name} must be a positive number, not {number!r}.")
    given: dict[Slot, Any] = dict([*enumerate(args), *(kwargs or {}).items()])
    if wrt is None:
        wrt = tuple(s for s, arg in given.items() if any(map(is_inexact, nests.leaves(arg)))) or 0
    point = _Point(f, *arguments.bind(f, arguments.checked_wrt(f, wrt), args, kwargs or {}))
    check = _Check(point, f, has_aux, 1, backend, tuple(modes), rtol, atol or 0.0, step)
    try:
        for _ in range(order - 1):
            check.run()
            check = check.next_order()
        check.run()
    finally:
        np.random.set_state(point.draws)


class _Point:
    """The call at which derivatives are checked, which can be made again and again."""

    def __init__(
        self, f: Any, args: Sequence[Any], kwargs: dict[str, Any], slots: tuple[Slot, ...]
    ) -> None:
        self.slots, self.draws = slots, np.random.get_state(legacy=False)
        self._given: dict[Slot, Any] = dict([*enumerate(args), *kwargs.items()])
        self.inputs = tuple(self._given[slot] for slot in slots)
        self.vector = vectors.vector_of(self.inputs, self.inputs)
        parameters = parameters_of(f).items()
        self._names = [name for name, each in parameters if each.kind < each.VAR_POSITIONAL]

    def call(self, function: Any, at: np.ndarray | None = None, **more: Any) -> Any:
        given = {slot: _copied(value) for slot, value in self._given.items()}
        if at is not None:
            old = nests.leaves([given[slot] for slot in self.slots])
            pairs = zip(old, vectors.leaves_from(at, self.inputs), strict=True)
            leaves = iter([kept if new is None else new for kept, new in pairs])
            given |= {slot: nests.refill(given[slot], leaves) for slot in self.slots}
        np.random.set_state(self.draws)
        keywords = {name: value for name, value in given.items() if isinstance(name, str)}
        return function(
            *(v for slot, v in given.items() if slot not in keywords), **keywords, **more
        )

    def name(self, position: int) -> tuple[str, str]:
        """Return the argument, and the element of it, at a position in the vector."""
        for slot, nest in zip(self.slots, self.inputs, strict=True):
            if position < (size := sum(map(len, vectors.spans(nest)))):
                is_named = isinstance(slot, int) and slot < len(self._names)
                name = slot if isinstance(slot, str) else f"args[{slot}]"
                name = self._names[int(slot)] if is_named else name
                argument = f"{slot} ({name})" if is_named else repr(slot)
                return argument, name + vectors.element_name(nest, position)
            position -= size
        raise IndexError(position)


@dataclasses.dataclass
class _Check:
    """The first derivatives of `function`, which are those of the user's at `order`."""

    point: _Point
    function: Any
    has_aux: bool
    order: int
    backend: str
    modes: tuple[str, ...]
    rtol: float | None
    atol: float
    step: float | None
    #: The function's result is like the arguments, as a gradient is.
    is_gradient: bool = False

    def _value(self, at: np.ndarray | None = None) -> Any:
        result = self.point.call(self.function, at)
        if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ResultError("With has_aux=True the function must return a pair (value, extras).")
        return result[0] if self.has_aux else result

    def _transformed(self, transform: Any) -> Any:
        return transform(
            self.function, self.point.slots, has_aux=self.has_aux, backend=self.backend
        )

    def run(self) -> None:
        self.value, self._rng = self._value(), np.random.default_rng(self.order)
        self._centre = vectors.vector_of(self.value, self.value)
        if self.order == 1:
            self._require_checkable()
        self._eps = precision(numbers_in(self._value(self.point.vector)))
        self._jvp, size = self._transformed(jvp), len(self._centre)
        self._weights = np.eye(size) if size <= _MOST_COTANGENTS else self._random(4, size)
        if "reverse" in self.modes:
            _, pullback = self.point.call(self._transformed(vjp))
            gradients = [pullback(vectors.nest_from(row, self.value)) for row in self._weights]
            self._rows = np.array([vectors.vector_of(g, self.point.inputs) for g in gradients])
        for span in vectors.spans(self.point.inputs):
            width = max(1, -(-len(span) // _MOST_DIRECTIONS))
            for start in range(0, len(span), width):
                if error := self._narrowed(span[start : start + width]):
                    raise error

    def _require_checkable(self) -> None:
        if not any(map(is_inexact, nests.leaves(self.value))):
            raise ResultError(f"The result, {self.value!r:.60}, has nothing to differentiate.")
        if not np.isfinite(self._centre).all():
            raise ResultError("The result is not finite at these arguments.", "Try another point.")
        if not np.allclose(vectors.vector_of(self._value(), self.value), self._centre, 1e-9, 0):
            raise ResultError(
                "Two calls with the same arguments give different results.",
                "Seed the function's random generator, or pass it as an argument.",
            )

    def _random(self, *shape: int) -> np.ndarray:
        return self._rng.uniform(0.5, 1, shape) * self._rng.choice([-1, 1], shape)  # type: ignore[no-any-return]

    def _narrowed(self, span: range) -> GradientCheckError | None:
        """Check a direction within `span`. If it is wrong, find an element that is to blame."""
        with np.errstate(all="ignore"):
            error = next(self._disagreements(span), None)
        if error and len(span) > 1:
            half = len(span) // 2
            return self._narrowed(span[:half]) or self._narrowed(span[half:])
        return error

    def _disagreements(self, span: range) -> Iterator[GradientCheckError]:
        x, inputs = self.point.vector, self.point.inputs
        scales, direction = np.maximum(np.abs(x[span]), 1), np.zeros(len(x))
        direction[span] = scales * self._random(len(span)) if len(span) > 1 else scales

        def along(t: float) -> np.ndarray:
            # A long step may leave the function's domain.
            with contextlib.suppress(ValueError, ArithmeticError, AssertionError):
                found = vectors.vector_of(self._value(x + t * direction), self.value)
                if found.shape == self._centre.shape:
                    return found
            return self._centre * np.nan

        smallest = np.min(np.abs(x[span]), initial=1, where=x[span] != 0)
        shortest = max(1e-13 * smallest / scales.max(), 1e-14 * (smallest == 1))
        differences = Differences(along, shortest, self._eps, self.step)
        eps = precision(numbers_in((inputs, self.value)))
        rtol = self.rtol if self.rtol is not None else max(1e-6, 3 * eps**0.5)
        rounding = 32 * eps * differences.magnitude(self._centre)
        for mode in self.modes:
            if mode == "reverse":
                weights, claimed = self._weights, self._rows[:, span] @ direction[span]
                atol = np.abs(weights) @ rounding + 32 * eps * (
                    np.abs(self._rows[:, span]) @ scales
                )
            else:
                tangent = vectors.nest_from(direction, inputs)
                found = self.point.call(self._jvp, tangent=tangent)[1]
                weights, claimed, atol = None, vectors.vector_of(found, self.value), rounding
            wrong, best = differences.judge(claimed, weights, rtol, atol + self.atol * scales.max())
            if wrong.any():
                row = int(wrong.argmax())
                is_mixed = mode == "reverse" and len(self._centre) > _MOST_COTANGENTS
                numbers = claimed[row] / scales[0], best[row] / scales[0]
                yield self._error(mode, span[0], None if is_mixed else row, *numbers)

    def _error(
        self, mode: str, position: int, row: int | None, claimed: float, estimate: float
    ) -> GradientCheckError:
        argument, element = self.point.name(position)
        whole = "the result" if self.order == 1 else f"the derivative of order {self.order - 1}"
        if row is None:
            output = f"a random sum over {whole}"
        elif self.is_gradient:
            output = f"{whole} in {self.point.name(row)[1]}"
        else:
            part = vectors.element_name(self.value, row)
            output = f"element {part} of {whole}" if part else whole
        return GradientCheckError(
            f"In {mode} mode, the derivative of order {self.order} disagrees with finite "
            f"differences in argument {argument}, at element {element}.\n"
            f"For {output}, tapec gives {claimed:.9g} and finite differences give {estimate:.9g}.",
            "Check the custom rules and gradients that it uses. A kink or a jump at this point, or "
            "a stop_gradient, has the same effect.",
        )

    def next_order(self) -> _Check:
        """Return the check of a first derivative: the gradient, or one in a random direction."""
        is_reverse, has_aux = "reverse" in self.modes, False
        if (
            is_reverse
            and is_inexact(self.value)
            and not np.ndim(self.value)
            and np.isrealobj(self.value)
        ):
            function, has_aux = self._transformed(grad), self.has_aux
        elif is_reverse:
            cotangent = vectors.nest_from(self._random(len(self._centre)), self.value)
            function = functools.partial(_pulled, self._transformed(vjp), cotangent)
        else:
            tangent = vectors.nest_from(self._random(len(self.point.vector)), self.point.inputs)
            function = functools.partial(_pushed, self._jvp, tangent)
        return dataclasses.replace(
            self,
            function=function,
            has_aux=has_aux,
            order=self.order + 1,
            # Not every nesting compiles, and that is no fault of the derivative.
            backend="tape" if self.backend == "tape" else "auto",
            is_gradient=is_reverse,
        )


def _pulled(derivative: Any, cotangent: Any, /, *args: Any, **kwargs: Any) -> Any:
    return derivative(*args, **kwargs)[1](cotangent)


def _pushed(derivative: Any, tangent: Any, /, *args: Any, **kwargs: Any) -> Any:
    return derivative(*args, **kwargs, tangent=tangent)[1]


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error, RecursionError):  # It holds a file or a lock, or is deep.
        return value if nests.children(value) is None else nests.map_leaves(_copied, value)
