"""Custom derivatives: `stop_gradient` blocks one and `custom_gradient` replaces it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, EscapeError, OptionError
from tapec_runtime.introspection import signature_of
from tapec_runtime.registry import nondifferentiable
from tapec_runtime.singular.events import current
from tapec_runtime.tape.access import copied, is_active, read
from tapec_runtime.tape.graph import (
    EVERY_THREAD,
    Trace,
    Value,
    context,
    is_inexact,
    plain,
    recorders,
    wrap,
)
from tapec_runtime.tape.labels import has_labels, numbers_of, unwrapped
from tapec_runtime.tape.results import kind_of, record_call
from tapec_runtime.tape.steps import Parts, conjugate, fit
from tapec_runtime.tape.tensor import Standin
from tapec_runtime.tape.variables import Variable


def _note_steering() -> None:
    if current.events:
        current.events.is_steered = True


@functools.partial(nondifferentiable, steers=True)
def stop_gradient(value: Any) -> Any:
    """Return a copy of a value, through which no derivative flows.

    Parameters
    ----------
    value : number, array, tensor or nest
        What is to count as a constant.

    Returns
    -------
    number, array, tensor or nest
        The copy.

    Examples
    --------
    >>> import tapec
    >>> print(tapec.grad(lambda x: x * tapec.stop_gradient(x))(3.0))
    3.0
    """
    _note_steering()

    def stopped(leaf: Any) -> Any:
        if has_labels(leaf):
            return unwrapped(leaf).copy()
        if isinstance(leaf, Value) and not leaf._kind._mutable:
            return wrap(leaf._kind, leaf._primal, None)
        return copied(plain(leaf))

    return nests.map_leaves(stopped, value)


class CustomGradient:
    """A function whose derivative is given by the function that it returns with its value."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ArgumentError(f"custom_gradient takes a function, not {function!r:.60}.")
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(lambda function: function, args, kwargs)

    def run(self, prepare: Callable[[Any], Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Call it, with the user's two functions each passed through `prepare`."""
        _note_steering()
        name = getattr(self.function, "__name__", "the function")
        if any(is_active(leaf) for leaf in nests.leaves(kwargs) if not isinstance(leaf, Variable)):
            raise ArgumentError(f"Pass the active arguments of {name} by position, not by keyword.")
        leaves = list(nests.leaves(args))
        kind = kind_of(leaves) if any(isinstance(leaf, Value) for leaf in leaves) else None
        inputs = [read(leaf) for leaf in leaves]
        traces = recorders(node for _, node in inputs)
        # Unless the derivative will be differentiated too, the function is off the tape, and so
        # may call anything.
        tapes = [trace for trace in context.traces if trace.owner not in (None, EVERY_THREAD)]
        is_followed = len({*traces, *tapes}) > 1 or any(tape.records_itself for tape in tapes)
        given = [
            _like(
                leaf, _passed(data, node if is_followed else None, getattr(leaf, "_kind", Standin))
            )
            if isinstance(leaf, Value) or node
            else leaf
            for leaf, (data, node) in zip(leaves, inputs, strict=True)
        ]
        with _collecting_variables([] if is_followed else tapes) as variables:
            returned = prepare(self.function)(*nests.unflatten(args, given), **kwargs)
        value, backward = _pair(returned, name)
        variables = [v for v in variables if not any(v is leaf for leaf in leaves)]
        if variables and not _takes_variables(backward):
            raise ArgumentError(
                f"{name} uses variables, so its gradient function needs a `variables` parameter.",
                "Return (the arguments' gradients, the variables' gradients) from it.",
            )
        outputs = list(nests.leaves(value))
        if not (is_followed or variables) and any(
            getattr(leaf, "_kind", Standin) is Standin and is_active(leaf) for leaf in outputs
        ):
            raise EscapeError(
                f"{name} has a custom gradient, but uses an active value that is not an argument.",
                "Pass that value as an argument, or wrap it in tapec.stop_gradient.",
            )
        inputs += [read(variable) for variable in variables]
        kind = kind or (kind_of(variables) if variables else Standin if traces else None)
        if kind is None:
            return value
        results = [copied(_numbers(leaf)) for leaf in outputs]
        pullback = functools.partial(
            _pull, prepare(backward), name, args, variables, inputs, value, results, kind
        )
        parents = [node for _, node in inputs]
        recorded = record_call(pullback, parents, list(map(copied, results)), kind)
        return nests.unflatten(value, map(_like, outputs, recorded))

    def run_plainly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """For compiled code: return the value, and a pullback from its leaves to the arguments'."""
        name = getattr(self.function, "__name__", "the function")
        value, backward = _pair(self.function(*args, **kwargs), name)
        inputs = [(leaf, None) for leaf in nests.leaves(args)]
        results = [copied(plain(leaf)) for leaf in nests.leaves(value)]
        wanted = [is_inexact(leaf) for leaf, _ in inputs]

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            parts = Parts({at: g for at, g in enumerate(cotangents) if g is not None})
            found = _pull(backward, name, args, [], inputs, value, results, Standin, parts, wanted)
            pairs = zip(found, inputs, strict=True)
            return [np.zeros(np.shape(x))[()] if g is None else g for g, (x, _) in pairs]

        return nests.unflatten(value, map(copied, results)), pullback


def _numbers(leaf: Any) -> Any:
    return numbers_of(unwrapped(leaf)) if has_labels(leaf) else plain(leaf)


def _like(leaf: Any, array: Any) -> Any:
    """Return an array with the labels of `leaf`, if that has any."""
    if not has_labels(leaf):
        return array
    from tapec_runtime.tape.labelled import relabelled

    return relabelled(unwrapped(leaf), array)


def _pair(returned: Any, name: str) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        raise ArgumentError(f"{name} must return its value and a function for its gradient.")
    return returned


def custom_gradient(function: Callable[..., Any]) -> CustomGradient:
    """Decorate a function that returns its own gradient function beside its value.

    Parameters
    ----------
    function : callable
        Returns `(value, gradient)`. `gradient` gets a cotangent for each result, and returns one,
        or None, for each positional argument. If the function reads variables, `gradient` also
        takes `variables=`, and returns `(argument gradients, variable gradients)`.

    Returns
    -------
    callable
        Gives the value alone.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> @tapec.custom_gradient
    ... def rounded(x):
    ...     return np.round(x), lambda upstream: upstream
    >>> print(tapec.grad(lambda x: 3 * rounded(x))(1.2))
    3.0
    """
    return CustomGradient(function)


@contextlib.contextmanager
def _collecting_variables(paused: list[Trace]) -> Iterator[list[Variable]]:
    """Yield a list that, after the block, holds the trainable variables that it used."""
    variables: list[Variable] = []
    collector = Trace(watches_variables=True)
    collector.start(None)
    for tape in paused:
        tape.owner = None
    try:
        yield variables
    finally:
        for tape in paused:
            tape.owner = threading.get_ident()
        collector.stop()
        variables += [variable for _, variable in sorted(collector.variables.items())]
        collector.release()


def _passed(data: Any, node: Any, kind: type[Value]) -> Any:
    if not kind._mutable:
        return wrap(kind, data, node)
    return copied(data) if node is None else wrap(kind, copied(data), node)


def _takes_variables(backward: Callable[..., Any]) -> bool:
    parameters = signature_of(backward).parameters.values()
    return any(each.name == "variables" or each.kind is each.VAR_KEYWORD for each in parameters)


def _pull(
    backward: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    variables: list[Variable],
    inputs: list[tuple[Any, Any]],
    value: Any,
    results: list[Any],
    kind: type[Value],
    parts: Parts,
    wanted: list[bool],
) -> Sequence[Any]:
    upstream = []
    for position, result in enumerate(results):
        g = parts[position] if position in parts else np.zeros_like(result)[()]
        data, node = read(conjugate(g))
        data = np.array(data, np.result_type(result))[()] if is_inexact(result) else data
        upstream.append(_passed(data, node, kind))
    cotangent = nests.unflatten(value, upstream)
    cotangents = cotangent if isinstance(value, (tuple, list)) else (cotangent,)
    found = backward(*cotangents, **({"variables": variables} if variables else {}))
    found, for_variables = found if variables else (found, [])
    gradients = _flattened(args, found) + list(for_variables)
    if len(gradients) != len(inputs):
        raise OptionError(
            f"The gradient function of {name} returned {len(gradients)} gradients, "
            f"for {len(inputs)} arguments and variables."
        )
    pulled: list[Any] = []
    for gradient, (data, _), is_wanted in zip(gradients, inputs, wanted, strict=True):
        if gradient is None or not is_wanted:
            pulled.append(None)
            continue
        g, node = read(gradient)
        shape, expected = np.shape(g), np.shape(data)
        if len(shape) < len(expected) or any(
            n not in (1, m) for n, m in zip(expected[::-1], shape[::-1], strict=False)
        ):
            raise OptionError(
                f"The gradient function of {name} returned shape {shape} "
                f"for an argument of shape {expected}."
            )
        pulled.append(conjugate(fit(wrap(Standin, g, node) if recorders((node,)) else g, data)))
    return pulled


def _flattened(args: tuple[Any, ...], found: Any) -> list[Any]:
    """Return a gradient for each leaf of the arguments. One for a method's `self` is optional."""
    gradients = list(nests.leaves(found))
    leaves = list(nests.leaves(args))
    numeric = [np.asarray(plain(leaf)).dtype.kind in "biufc" for leaf in leaves]
    if len(gradients) == sum(numeric):
        remaining = iter(gradients)
        return [next(remaining) if is_numeric else None for is_numeric in numeric]
    return gradients
