"""Traces a call of `vmap` as what it means: a loop over the items, and `np.stack` of the results.

Every transform can follow such a loop, and the native back end finds for itself whether its passes
can share vectors and threads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tapec.frontend import calls, loops, numeric, opaque, operands, subscripts, traced_nests
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Closure, Ref, Value, type_of
from tapec.ir import types
from tapec.ir.nodes import NONE, Block, Call, Const, Effect, Method, Operand, Var
from tapec.system.signatures import positional_names
from tapec_runtime import mapped_axes
from tapec_runtime.errors import ArgumentError, ResultError
from tapec_runtime.mapped_axes import Axes, Leaf


def call(
    t: Tracer, f: Value, args: Sequence[Value], kwargs: dict[str, Value], axes: Sequence[Axes]
) -> Value:
    """`axes` holds `in_axes` and `out_axes`."""
    with contextlib.nullcontext() if t.frames else calls.as_caller(t), t.step("vmap"):
        return _Mapping(t, f, axes[0], axes[1], args, kwargs).result()


def _names(t: Tracer, f: Value, count: int) -> list[str]:
    if isinstance(f, Closure):
        names = [arg.id for arg in (*f.node.args.posonlyargs, *f.node.args.args)]
        return [*names, *positional_names(None, count)[len(names) :]][:count]
    external = f.external if isinstance(f, Ref) else t.externals.variables.get(f)  # type: ignore[arg-type]
    return positional_names(external and external.example, count)


class _Mapping:
    def __init__(
        self,
        t: Tracer,
        f: Value,
        in_axes: Axes,
        out_axes: Axes,
        args: Sequence[Value],
        kwargs: dict[str, Value],
    ) -> None:
        self.t, self.f, self.out_axes, self.keywords = t, f, out_axes, list(kwargs)
        self.arguments = [*args, *kwargs.values()]
        names = _names(t, f, len(args))
        with self._raising():
            self.axes = [*mapped_axes.of_arguments(in_axes, names), *[0] * len(kwargs)]
            leaves = [
                leaf
                for given in zip(self.arguments, self.axes, [*names, *kwargs], strict=True)
                for leaf in self._paired(*given, "in_axes")
                if leaf.axis is not None and type_of(leaf.value) != types.NONE
            ]
            if not leaves:
                raise mapped_axes.nothing_mapped()
            #: Each mapped leaf, with its axis first.
            self.batches = [*map(self._batch, leaves)]
        self.count = self._count(leaves)
        #: The containers of the result, and each of its leaves with the list that collects it.
        self.skeleton: Any = None
        self.columns: list[tuple[Leaf, Var | None]] = []

    @contextlib.contextmanager
    def _raising(self) -> Iterator[None]:
        """Have the compiled code raise, if it gets here, what a plain call would."""
        try:
            yield
        except (ArgumentError, ResultError) as error:
            kind, given = type(error), [Const(error.cause), Const(error.advice)]
            self.t.throw(self.t.emit(kind, given, types.Object(kind)))

    def _paired(self, nest: Value, axes: Axes, name: str, option: str) -> Iterator[Leaf]:
        return mapped_axes.paired(nest, axes, name, option, partial(self._children, option))

    def _children(self, option: str, value: Value) -> dict[Any, Value] | None:
        parts = traced_nests.children(self.t, value)
        kind = type_of(value)
        # The type of a result may become known once an active value has opened its call.
        is_awaited = option == "out_axes" and isinstance(value, Var) and kind == types.ANY
        is_awaited &= not isinstance(self.out_axes, tuple)
        is_leaf = isinstance(kind, types.Num) or not types.is_mutable(kind) or is_awaited
        if parts is None and not is_leaf:
            self.t.refuse(f"The compiler cannot tell the structure of what {option} refers to.")
        return parts

    def _batch(self, leaf: Leaf) -> Value:
        kind = type_of(leaf.value)
        if isinstance(kind, types.Num) and kind.ndim is None:
            if leaf.axis:
                self.t.refuse(f"The compiler cannot tell how many axes {leaf.name} has.")
        else:
            mapped_axes.check_axis(leaf, kind.ndim if types.is_array(kind) else None)
        if leaf.axis == 0:
            return leaf.value  # type: ignore[no-any-return]
        return numeric.apply(self.t, np.moveaxis, [leaf.value, Const(leaf.axis), Const(0)], {})

    def _count(self, leaves: list[Leaf]) -> Operand:
        t = self.t
        sizes = [calls.call(t, Const(len), [batch]) for batch in self.batches]
        first = Const(leaves[0].name), sizes[0]
        for leaf, size in zip(leaves[1:], sizes[1:], strict=True):
            calls.inline(t, Const(mapped_axes.check_sizes), [*first, Const(leaf.name), size], {})
        calls.inline(t, Const(mapped_axes.check_filled), first, {})
        return operands.operand(t, sizes[0])

    def result(self) -> Value:
        t, opening = self.t, Block()
        position = len(t.block.statements)
        loops.rolled(t, (Const(0), self.count, Const(1)), partial(self._visit, opening), ())
        t.block.statements[position:position] = opening.statements
        if self.skeleton is None:  # The function always raises, and there is at least one item.
            t.fail(RuntimeError, "unreachable")
        return self._rebuilt(self.skeleton, iter([self._stacked(*x) for x in self.columns]))

    def _visit(self, opening: Block, index: Operand) -> None:
        """Trace one pass. The lists of the last to be traced are made by `opening`."""
        t = self.t
        items = iter([subscripts.load(t, batch, index) for batch in self.batches])
        with t.step("item"):
            given = [self._item(*x, items) for x in zip(self.arguments, self.axes, strict=True)]
        count = len(given) - len(self.keywords)
        keywords = dict(zip(self.keywords, given[count:], strict=True))
        result = calls.call(t, self.f, given[:count], keywords)
        with self._raising():
            leaves = list(self._paired(result, self.out_axes, "result", "out_axes"))
        opening.statements, self.columns = [], []
        for leaf in leaves:
            column = None
            if (kind := type_of(leaf.value)) != types.NONE:
                column = Var(types.Container(list, kind), "results")
                opening.statements.append(Call([column], list, [], {}, t.span))
                t.emit(Method("append"), [column, leaf.value], types.NONE, Effect.MUTATES)
            self.columns.append((leaf, column))
        self.skeleton = self._skeleton(result)

    def _item(self, nest: Value, axes: Axes, items: Iterator[Value]) -> Value:
        t = self.t
        if axes is None or type_of(nest) == types.NONE:
            return nest
        if (parts := traced_nests.children(t, nest)) is None:
            return next(items)
        own = dict(axes) if isinstance(axes, tuple) else dict.fromkeys(parts, axes)
        return traced_nests.build(
            t, nest, {k: self._item(x, own[k], items) for k, x in parts.items()}
        )

    def _skeleton(self, nest: Value) -> tuple[type, dict[Any, Any]] | tuple[()]:
        """Return the containers of a result, in a form that outlives the pass."""
        if (parts := traced_nests.children(self.t, nest)) is None:
            return ()
        return traced_nests.class_of(nest), {key: self._skeleton(x) for key, x in parts.items()}

    def _rebuilt(self, skeleton: Any, leaves: Iterator[Value]) -> Value:
        if not skeleton:
            return next(leaves)
        parts = {key: self._rebuilt(part, leaves) for key, part in skeleton[1].items()}
        return traced_nests.container(self.t, skeleton[0], parts)

    def _stacked(self, leaf: Leaf, column: Var | None) -> Value:
        t, kind = self.t, type_of(leaf.value)
        if column is None:
            return NONE
        has_any_rank = isinstance(kind, types.Num) and kind.ndim is None
        if kind == types.ANY or (has_any_rank and leaf.axis not in (0, -1, None)):
            given: list[Value] = [column, Const(leaf.name.strip("`")), Const(leaf.axis)]
            return opaque.call(t, Const(mapped_axes.stacked), given, {})
        with self._raising():
            mapped_axes.check_out_axis(leaf, 0 if has_any_rank else kind.ndim)
        if kind.ndim != 0:
            calls.sink(t, mapped_axes.check_shapes, [column, Const(leaf.name)], {}, types.NONE)
        batch = numeric.apply(t, np.stack, [column, Const(leaf.axis or 0)], {})
        if leaf.axis is None:
            return calls.inline(t, Const(mapped_axes.shared), [batch, Const(leaf.name)], {})
        return batch
