"""The kinds of step on a trace. Each turns its result's cotangent into its parents' cotangents.

`pull` is pure, and does not care whether the cotangent is an array, a tensor that an outer trace
is recording, or a batch. Inside a sweep the cotangent of `x + iy` is `dL/dx - i dL/dy`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, ndarray

from tapec_runtime import kernels
from tapec_runtime.errors import RuleError
from tapec_runtime.registry import Adjoint, Elementwise, Linear, name_of
from tapec_runtime.singular.events import Kind, Singularity, Site, current, past_pole, probes
from tapec_runtime.tape.graph import Node, Value, wrap
from tapec_runtime.tape.plans import Plan
from tapec_runtime.tape.rebinding import rebound
from tapec_runtime.widening import as_precise_as, wide

Wanted = Container[Node | None]
#: The class in which a rule gets the saved values, if the sweep itself is being recorded.
Lift = type[Value] | None

_REAL_SCALARS = (float, float64)


class Picked(NamedTuple):
    """A cotangent that is zero except at `index`, and so costs only its own size."""

    shape: tuple[int, ...]
    dtype: Any
    index: Any
    g: Any


class Parts(dict[int, Any]):
    """The cotangents of a step with several results, by position."""

    def __add__(self, other: Parts) -> Parts:
        return Parts(self | other)


class Step(Node):
    """One operation. `parents` may hold None, for an argument that no trace follows.

    Those in `scalars` serve as their own `node`.
    """

    __slots__ = ("node", "parents")
    __init__ = object.__init__  # type: ignore[assignment]
    node: Node
    parents: Sequence[Node | None]
    #: The parents' cotangents may hold zeros that stand for dropped elements.
    discards = False
    singularity: Singularity | None = None

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        """Return a cotangent or None for each parent. If `careful`, a zero in `g` absorbs NaNs."""
        raise NotImplementedError


class RuleStep(Step):
    """A call of a function with a rule. `values` are the bare arguments, keywords last."""

    __slots__ = ("ans", "discards", "plan", "singularity", "values")

    def __init__(
        self, node: Node, parents: list[Node | None], plan: Plan, values: list[Any], ans: Any
    ) -> None:
        self.node = node
        self.parents = parents
        self.plan = plan
        self.values = values
        self.ans = ans
        self.discards = plan.rule.discards
        self.singularity = plan.rule.singularity

    def singular_elements(self) -> Any:
        assert self.singularity
        args, kwargs = self.plan.split(self.values)
        found = self.singularity.where(self.ans, *args, **kwargs)
        return found[0] == found[1] if self.singularity.kind is Kind.ORDERING else found

    def report(self) -> None:
        """Count the step's singular elements among the events of the call."""
        assert self.singularity
        if current.events and (count := np.count_nonzero(self.singular_elements())):
            kind = Kind.KINK if self.singularity.kind is Kind.ORDERING else self.singularity.kind
            current.events.add(Site(kind, name_of(self.plan.rule.function)), count)

    def _saved(self, lift: Lift) -> list[Any]:
        if lift is None or not self.plan.reads_values:
            return self.values
        pairs = zip(self.values, self.parents, strict=True)
        return [value if node is None else wrap(lift, value, node) for value, node in pairs]


class ElementwiseStep(RuleStep):
    __slots__ = ()

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        rule: Elementwise = self.plan.rule  # type: ignore[assignment]
        ans, args, partials = self.ans, self.values, rule.partials
        if type(ans) is not ndarray and self.plan.reads_values:
            if type(ans) is float and rule.tangents is None:
                args = list(map(_as_real, args))
            # Python's floats raise where NumPy's give inf, and the function itself did not raise.
            ans, args = _as_numpy(ans), list(map(_as_numpy, args))
        if rule.widens:
            args = [as_precise_as(wide(arg), ans) for arg in args]
        if lift is not None:
            partials = tuple([partial and rebound(partial) for partial in partials])
            if self.plan.reads_values:
                pairs = zip(args, self.parents, strict=True)
                args = [arg if node is None else wrap(lift, arg, node) for arg, node in pairs]
                ans = wrap(lift, ans, self.node)
        absorbs = (careful or rule.overflows) and self.plan.reads_values
        is_probing = bool(probes) and current.step is not None and rule.has_known_poles
        has_poles = self.singularity is not None and self.singularity.kind is Kind.POLE
        cotangents: list[Any] = [None] * len(args)
        for position, node in enumerate(self.parents):
            if node in wanted and (partial := partials[position]):
                product = partial(g, ans, *args)
                if (absorbs or is_probing) and _may_hold_nan(product):
                    product = kernels.absorb(product, g)
                    if has_poles and not is_probing:
                        self.report()
                if is_probing and self.singularity and self.singularity.is_edge_for(position):
                    product = rebound(past_pole)(product, self.ans, self.singular_elements())
                cotangents[position] = fit(product, self.values[position])
        return cotangents


class LinearStep(RuleStep):
    __slots__ = ()

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        plan = self.plan
        rule: Linear = plan.rule  # type: ignore[assignment]
        args, kwargs = plan.split(self._saved(lift))
        cotangents: list[Any] = [None] * len(self.parents)
        for position, node in enumerate(self.parents):
            if node not in wanted:
                continue
            name, item, _, _ = plan.roles[position]
            transpose = rule.transposes[name] if lift is None else rebound(rule.transposes[name])
            cotangent = transpose(g, *args, **kwargs)
            if careful and plan.reads_values and _may_hold_nan(cotangent):
                cotangent = kernels.absorbing(transpose, g, *args, **kwargs)
            cotangent = cotangent if item is None else cotangent[item]
            cotangents[position] = _checked(cotangent, self.values[position], rule, name)
        return cotangents


class SequenceStep(Step):
    """A call that is linear in a list of values. `paths` lead from the list to each parent."""

    __slots__ = ("paths", "plan", "position", "values")

    def __init__(self, plan: Plan, values: list[Any], position: int, paths: list[Any]) -> None:
        self.plan, self.values, self.position, self.paths = plan, values, position, paths

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        rule: Linear = self.plan.rule  # type: ignore[assignment]
        transpose = rule.transposes[self.plan.roles[self.position].name]
        args, kwargs = self.plan.split(self.values)
        whole = (transpose if lift is None else rebound(transpose))(g, *args, **kwargs)
        cotangents = []
        for node, path in zip(self.parents, self.paths, strict=True):
            cotangent, value = whole, self.values[self.position]
            if node in wanted:
                for position in path:
                    cotangent, value = cotangent[position], value[position]
            cotangents.append(fit(cotangent, value) if node in wanted else None)
        return cotangents


class AdjointStep(RuleStep):
    """`outputs` has the node of each result, if there are several."""

    __slots__ = ("outputs",)
    outputs: list[Node | None]

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        rule: Adjoint = self.plan.rule  # type: ignore[assignment]
        ans = self.ans
        if type(g) is Parts:
            g = tuple([g.get(position) for position in range(len(ans))])
            if lift is not None:
                pairs = zip(ans, self.outputs, strict=True)
                ans = like(ans, [wrap(lift, part, node) if node else part for part, node in pairs])
        else:
            ans = _as_numpy(ans) if lift is None else wrap(lift, _as_numpy(ans), self.node)
        args, kwargs = self.plan.split([_as_numpy(value) for value in self._saved(lift)])
        found = (rule.pullback if lift is None else rebound(rule.pullback))(g, ans, *args, **kwargs)
        if len(rule.operands) == 1:
            found = (found,)
        elif type(found) not in (tuple, list) or len(found) != len(rule.operands):
            raise RuleError(
                f"The rule of {name_of(rule.function)} must return a tuple with a cotangent "
                f"for each of {', '.join(rule.operands)}."
            )
        cotangents: list[Any] = []
        for node, role, value in zip(self.parents, self.plan.roles, self.values, strict=True):
            cotangent = found[rule.operands.index(role.name)] if node in wanted else None
            if cotangent is not None and role.item is not None:
                cotangent = cotangent[role.item]
            if cotangent is not None:
                cotangent = _checked(cotangent, value, rule, role.name)
            cotangents.append(cotangent)
        return cotangents


class PartStep(Step):
    """Takes one of the results of the step that made its parent."""

    __slots__ = ("position",)

    def __init__(self, node: Node, whole: Node, position: int) -> None:
        self.node, self.parents, self.position = node, (whole,), position

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        return (Parts({self.position: g}),)


class SameStep(Step):
    """Gives a value a second node, so that an inner trace can watch it as an argument."""

    __slots__ = ()

    def __init__(self, node: Node, parent: Node) -> None:
        self.node, self.parents = node, (parent,)

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        return (g,)


class PickStep(Step):
    """Reads `array[index]`."""

    __slots__ = ("dtype", "index", "shape")
    discards = True

    def __init__(self, node: Node, parent: Node, array: Any, index: Any) -> None:
        self.node = node
        self.parents = (parent,)
        self.shape = array.shape
        self.dtype = array.dtype
        self.index = index

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        return (Picked(self.shape, self.dtype, self.index, g),)


class CallStep(Step):
    """A call whose pullback is given as a function: `pullback(parts, wanted) -> cotangents`.

    The pullback gets one cotangent at a time, never a batch.
    """

    __slots__ = ("pullback",)
    discards = True

    def __init__(self, pullback: Callable[[Parts, list[bool]], Sequence[Any]]) -> None:
        self.pullback = pullback

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        asked = [node in wanted for node in self.parents]
        pairs = zip(self.pullback(g, asked), asked, strict=True)
        return [cotangent if is_asked else None for cotangent, is_asked in pairs]


class CompiledStep(CallStep):
    """A call whose pullback the compiler has made."""

    __slots__ = ()


class RefusedStep(Step):
    """Stands for a dependence that is not followed, and raises if a sweep has to cross it."""

    __slots__ = ("error",)

    def __init__(self, node: Node, parents: Sequence[Node | None], error: Exception) -> None:
        self.node, self.parents, self.error = node, parents, error

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        raise self.error


def is_foreign(step: Step) -> bool:
    """Tell whether a step's pullback may be the user's, which need not be differentiable."""
    if not isinstance(step, RuleStep):
        return isinstance(step, CallStep) and type(step) is not CompiledStep
    rule: Any = step.plan.rule
    parts = getattr(rule, "partials", None) or getattr(rule, "transposes", {}).values()
    modules = (getattr(part, "__module__", "") for part in parts or [rule.pullback] if part)
    return not all(str(module).startswith("tapec_runtime.") for module in modules)


def like(container: Any, parts: list[Any]) -> Any:
    """Return `parts` as a list, tuple or named tuple of the container's class."""
    return getattr(type(container), "_make", type(container))(parts)


def fit(g: Any, value: Any) -> Any:
    """Give a cotangent the shape of its value, and make it complex just if the value is."""
    cls = type(g)
    if cls is float64:
        if type(value) in _REAL_SCALARS:
            return g
    elif cls is ndarray and type(value) is cls:
        if g.dtype is value.dtype and g.shape == value.shape:
            return g
    elif cls is ndarray:
        if g.dtype.kind == "f" and type(value) in _REAL_SCALARS:
            return kernels.unbroadcast(g, ())
    elif not hasattr(g, "dtype"):
        g = np.asarray(g)[()]
    if not hasattr(value, "dtype"):
        value = np.asarray(value)
    if g.shape != value.shape:
        g = kernels.unbroadcast(g, value.shape)
    if g.dtype.kind == "c":
        return g if value.dtype.kind == "c" else np.real(g)
    return g + 0j if value.dtype.kind == "c" else g


def _checked(g: Any, value: Any, rule: Linear | Adjoint, operand: str) -> Any:
    """Return a rule's cotangent, fitted. The rule may be the user's own, and wrong."""
    if type(g) is type(value) is ndarray and g.shape == value.shape and g.dtype is value.dtype:
        return g
    shape = g.shape if hasattr(g, "shape") else np.shape(g)
    if shape != getattr(value, "shape", ()) and (
        not rule.broadcasts or len(shape) < np.ndim(value)
    ):
        raise RuleError(
            f"The rule of {name_of(rule.function)} gave a cotangent of shape {shape} "
            f"for `{operand}`, which has shape {np.shape(value)}."
        )
    return fit(g, value)


def _may_hold_nan(g: Any) -> bool:
    cls = type(g)
    if cls is ndarray:
        total = g.dot(g) if g.ndim == 1 else np.vdot(g, g)  # NaN if any term is, and quick.
        return bool(total != total)
    if isinstance(g, Value):
        return kernels.any_nan(g._primal)
    return cls is not float64 or bool(g != g)


def conjugate(g: Any) -> Any:
    """Convert between a sweep's cotangents and the user's, which point uphill."""
    return g if type(g) is float64 or not np.iscomplexobj(g) else np.conj(g)


def _as_real(value: Any) -> Any:
    """Return what a function of `math` read: it drops a NumPy scalar's imaginary part."""
    return value.real if isinstance(value, np.complexfloating) else value


def _as_numpy(value: Any) -> Any:
    cls = type(value)
    return float64(value) if cls is float else np.complex128(value) if cls is complex else value
