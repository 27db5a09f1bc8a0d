"""Makes values of the bare results of a call, in the class that its arguments decide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.dispatch import first_traced
from tapec_runtime.tape.access import read, record
from tapec_runtime.tape.graph import Node, Value, is_inexact, recorders, wrap
from tapec_runtime.tape.steps import CallStep, Parts, PartStep, RefusedStep, like

Kind = type[Value]


def kind_of(arguments: Any) -> Kind:
    """Return the class of a result of these arguments."""
    kind = None
    for argument in arguments:
        if isinstance(argument, (list, tuple)):
            argument = first_traced(argument)
        if isinstance(argument, Value) and (kind is None or argument._kind._rank > kind._rank):
            kind = argument._kind
    return kind or Value._standin


def converted(nest: Any, kind: Kind, *, constants: bool = False) -> Any:
    """Return the values in lists and tuples as class `kind`, and if asked the arrays too."""
    if isinstance(nest, Value):
        return wrap(kind, *read(nest))
    if isinstance(nest, (list, tuple)):
        return like(nest, [converted(part, kind, constants=constants) for part in nest])
    return kind._constant(nest) if constants else nest


def as_constants(kind: Kind, ans: Any) -> Any:
    if isinstance(ans, (tuple, list)):
        return like(ans, [kind._constant(part) for part in ans])
    return kind._constant(ans)


def parts_of(whole: Node, results: Sequence[Any], kind: Kind) -> list[Any]:
    """Return a step's results, each float one as a value that depends on the node `whole`."""
    values = []
    for position, data in enumerate(results):
        if is_inexact(data):
            node = Node(whole.traces)
            record(PartStep(node, whole, position), whole.traces)
            values.append(wrap(kind, data, node))
        else:
            values.append(kind._constant(data))
    return values


def record_call(
    pullback: Callable[[Parts, list[bool]], Sequence[Any]],
    parents: Sequence[Node | None],
    results: Sequence[Any],
    kind: Kind,
    make_step: type[CallStep] = CallStep,
) -> list[Any]:
    """Record a call with its own pullback as one step, and return its bare results as values."""
    traces = recorders(parents)
    if not traces:
        return [kind._constant(data) for data in results]
    step = make_step(pullback)
    step.node, step.parents = Node(traces), parents
    record(step, traces)
    return parts_of(step.node, results, kind)


def refused(data: Any, parents: Sequence[Node | None], error: Exception) -> Any:
    """Return bare data as a function of the parents that raises `error` if it is differentiated."""
    if not (traces := recorders(parents)):
        return Value._standin._constant(data)
    record(step := RefusedStep(Node(traces), parents, error), traces)
    return wrap(Value._standin, data, step.node)


def tripwire(value: Any, orders: int, error: Exception) -> Any:
    """Return zeros whose first `orders` derivatives in `value` are zero, and whose next raises."""
    data, node = read(value)

    def pull(parts: Parts, wanted: list[bool]) -> Sequence[Any]:
        if not orders:
            raise error
        return [parts[0] * tripwire(wrap(Value._standin, data, node), orders - 1, error)]

    return record_call(pull, [node], [np.zeros_like(data)[()]], kind_of([value]))[0]
