"""Finds the scalars that may really be arrays of rank 0, which `x += y` would write to.

`np.where` makes such an array of two scalars. A transform hands it on as a scalar's derivative,
and that is sound as long as nothing updates it in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from tapec.analysis.aliases import phi_edges
from tapec.analysis.graphs import reached
from tapec.backends.python.operators import is_elementwise
from tapec.ir import nodes
from tapec.ir.nodes import Call, Function, Invoke, Operand, Pop
from tapec.ir.types import Form, Num, is_mutable


def maybe_arrays(function: Function) -> set[Hashable]:
    seeds: list[Operand] = list(filter(_is_either_kind, function.parameters))
    feeds: dict[Hashable, list[Hashable]] = defaultdict(list)
    for statement in nodes.walk(function.body):
        edges = list(phi_edges(statement))
        if isinstance(statement, Call) and is_elementwise(statement.function):
            continue
        if isinstance(statement, Call | Pop | Invoke):
            seeds += filter(_is_either_kind, statement.results)
        if isinstance(statement, Call) and statement.span.derived:
            given = (arg for arg in statement.args if getattr(arg.type, "ndim", None) == 0)
            edges += [(arg, result) for arg in given for result in statement.results]
        for source, target in edges:
            feeds[source].append(target)
            seeds += [source] * is_mutable(source.type)
    return reached(seeds, feeds)


def _is_either_kind(value: Operand) -> bool:
    """Tell whether a value has the type that a scalar's derivative is given unseen."""
    return isinstance(value.type, Num) and value.type.form is Form.SCALAR
