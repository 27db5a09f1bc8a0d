"""Private lists of numbers, or of arrays of one shape, as the rows of an array that grows.

A list's variable stands for a `State`, and is bound anew as that changes. Branches and loops carry
it as they do any tuple, so that passes see only arrays. What a list holds is found out by lowering
the region again; so is that it has to be Python's after all.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST, is_supported
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import Buffer, Shape, View
from tapec.backends.native.loops.expressions import BOOL, FALSE, FLOAT, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Program, Scalar, Value
from tapec.backends.native.lowering import list_uses, subscripts
from tapec.backends.native.lowering.broadcasting import check_fits, element_in
from tapec.backends.native.lowering.builder import Builder, Unreachable, Unsupported
from tapec.backends.native.lowering.joins import Join
from tapec.backends.native.lowering.operands import (
    UNDEFINED,
    Number,
    element_of,
    integer,
    python_int,
    shape_of,
    static,
)
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime import kernels, mapped_axes

#: The rows, whether each is a Python number, and how many are in use.
State = tuple[View, View, Scalar]

_FLAGS = {types.Form.PYTHON: TRUE, types.Form.NUMPY: FALSE}


class Item(NamedTuple):
    """What a list holds: arrays of a shape, or without one, numbers."""

    dtype: np.dtype
    shape: Shape = ()


#: Said of a list of Python's that may change while the region runs.
_CHANGING = Item(np.dtype(object))


class Relower(Exception):
    """Something was learnt of a list that changes what has been lowered so far."""


class _Copy(NamedTuple):
    """An array that went into a list or came out, which must not be written from then on."""

    owner: ir.Var
    buffer: Buffer
    is_loaded: bool
    #: How many of the program's writes came before, if those could only be to this very copy.
    earlier: int


class Lists:
    def __init__(
        self, b: Builder, values: dict[ir.Var, Any], private: set[ir.Var], items: dict[ir.Var, Item]
    ) -> None:
        """`private` and `items` are what is believed so far, and are updated for the next try."""
        self.b, self.values, self.private, self._items = b, values, private, items
        #: The buffers that the program itself writes to, in order.
        self.written: list[Buffer] = []
        #: The depth of each loop that is being lowered, and how many writes came before it.
        self.loops: list[tuple[int, int]] = []
        self._symbols = {
            size for view in nodes.buffers_in(list(values.values())) for size in view.shape
        }
        #: The arrays that stand for lists of Python's, which the region only reads.
        self.packed: dict[ir.Var, Value] = {}
        self._held: dict[ir.Var, Item] = {}
        self._derived: set[ir.Var] = set()
        #: The derived lists whose items may be smaller than the primals that they broadcast to.
        self._broadcasting: set[ir.Var] = set()
        self.models: dict[Any, Any] = {}
        self._roomy: set[ir.Var] = set()
        self._copies: list[_Copy] = []

    def lower(self, statement: Any, args: list[Any], kwargs: dict[str, Value]) -> Value:
        """Lower a statement that makes or works on a private list."""
        makes = list_uses.makes_list(statement)
        owner: Any = statement.results[0] if makes else list_uses.subject_of(statement)
        try:
            if makes:
                return self._make(owner, statement, *args)
            return self._operate(owner, statement, args[1:], kwargs)
        except Unsupported:
            raise self.demoted(owner) from None

    def pair(self, owner: ir.Var, parts: Value) -> None:
        if isinstance(parts, tuple) and owner not in self._items:
            self.packed[owner] = parts

    def demoted(self, owner: ir.Var) -> Relower:
        self.private.discard(owner)
        return Relower()

    def resized_in(self, statement: ir.If | ir.Loop) -> list[ir.Var]:
        """List the lists from outside a statement whose lengths it changes."""
        nested = list(ir.walk(ir.Block([statement]))) if self.private else []
        inside = {result for each in nested for result in ir.results_of(each)}
        return [
            x for x in list_uses.changes_in_length(nested) if x in self.private and x not in inside
        ]

    def steady_in(self, loop: ir.Loop, count: Expr | None) -> dict[ir.Var, tuple[State, int]]:
        """Find the lists that change alike in every pass, and make room for all that they gain.

        Their lengths follow from the counter, so the loop need not carry them.
        """
        everywhere = list_uses.changes_in_length(ir.walk(loop.body)) if self.private else {}
        direct, steady = list_uses.changes_in_length(loop.body.statements), {}
        for owner in self.resized_in(loop):
            if self.values[owner] is UNDEFINED:
                raise Unreachable
            changes = everywhere[owner]
            if (
                count is not None
                and not loop.stop
                and direct.get(owner) == changes
                and len(set(changes)) == 1
            ):
                if changes[0] > 0:
                    self._reserve(owner, count * len(changes))
                steady[owner] = self.values[owner], sum(changes)
        return steady

    def advance(
        self, steady: dict[ir.Var, tuple[State, int]], passes: Expr, is_inside: bool
    ) -> None:
        for owner, ((rows, flags, length), change) in steady.items():
            self.values[owner] = rows, flags, python_int(length.expr + passes * change)
            (self._roomy.add if is_inside else self._roomy.discard)(owner)

    def check_copies(self, program: Program) -> None:
        """Give up on a list if anything could tell that it, or an array in it, is a copy."""
        calls = [each for each in nodes.walk(program.body) if isinstance(each, nodes.Callback)]
        if self.packed and any(call.writes for call in calls):
            self._items.update(dict.fromkeys(self.packed, _CHANGING))
            raise Relower
        if not self._copies:
            return
        aliasing = Aliasing(Program(program.parameters, program.body, program.results, True))
        writes = [
            *self.written,
            *(buffer for call in calls for buffer in aliasing.written_by(call)),
        ]
        boxed = aliasing.origins_of(aliasing.boxed)
        for owner, buffer, is_loaded, earlier in self._copies:
            later = (at for k, at in enumerate(writes) if k >= earlier or at is not buffer)
            seen = aliasing.origins_of(later) | (boxed if is_loaded else set())
            if owner in self._derived:  # Its arrays may be shadows, which another region writes.
                seen |= aliasing.shared
            if not seen.isdisjoint(aliasing.origins(buffer)):
                raise self.demoted(owner)

    def _make(self, owner: ir.Var, call: ir.Call, source: Any = (), times: Value = None) -> State:
        b, declared = self.b, _declared(owner)
        item = Item(FLOAT if declared is None or declared.dtype is None else declared.dtype)
        copied = list_uses.subject_of(call)
        if call.span.derived:
            self._derived.add(owner)
        if call.span.derived and (call.args or owner in self.models):
            self._broadcasting.add(owner)
        model: Any = self.models.get(owner, copied)
        known = self._held.get(model) or self._items.get(model)  # An empty list may be made first.
        is_repeat = times is not None and type(source) is list and len(source) == 1
        if model in self.private and known:
            # The zero that a Jacobian's cotangents start from has just the axes of its directions.
            lanes = source[0].shape if is_repeat and isinstance(source[0], View) else ()
            if model is copied or known.shape or lanes:
                item = Item(known.dtype, (*known.shape, *lanes))
        item = self._held[owner] = self._items.get(owner, item)
        if copied in self.private:
            length = self._length(copied)
        elif is_repeat:
            length = ex.minimum(ex.maximum(integer(b, times), 0), LONGEST)
        elif times is None and copied is None and isinstance(source, list | tuple):
            length = ex.constant(len(source))
        else:
            raise Unsupported("only Python can make this list")
        rows, flags = b.allocate(item.dtype, (length, *item.shape)), b.allocate(BOOL, (length,))
        self.values[owner] = state = rows, flags, python_int(length)
        if copied in self.private:
            self._copies += [
                each._replace(owner=owner) for each in self._copies if each.owner is copied
            ]
            for new, old in zip(state[:2], source, strict=False):
                b.assign(new, element_of(old))
        elif is_repeat:
            element, flag = self._element(owner, source[0], rows.shape)
            b.assign(rows, element)
            b.assign(flags, flag)
        else:
            for position, value in enumerate(source):
                self._put(owner, ex.constant(position), value)
        return state

    def _operate(
        self, owner: ir.Var, statement: Any, args: list[Any], kwargs: dict[str, Value]
    ) -> Value:
        b, length = self.b, self._length(owner)
        function = operator.setitem if isinstance(statement, ir.Store) else statement.function
        if function in list_uses.JOINS:
            return self._joined(owner, function, args, kwargs)
        if (addend := list_uses.addend_of(statement)) in self.private:
            args = [self._in_use(addend, args[0][0]), *args[1:]]
        operation: Any = [] if kwargs else [function, *args]
        match operation:
            case [f] if f is len:
                return python_int(length)
            case [mapped_axes.check_shapes, _]:
                pass  # The rows of an array have one shape.
            case [operator.getitem, index]:
                return self._get(owner, self._position(owner, index, "list index out of range"))
            case [operator.setitem, index, value] if not statement.accumulate:
                message = "list assignment index out of range"
                self._put(owner, self._position(owner, index, message), value)
            case [list_uses.APPEND, value]:
                self._reserve(owner, ex.ONE)
                self._put(owner, length, value)
                self._resize(owner, length + 1)
            case [list_uses.POP]:
                b.check(length > 0, IndexError, "pop from empty list")
                self._resize(owner, length - 1)
                return self._get(owner, length - 1)
            case [kernels.add_items, View() as given, *in_place] if not any(map(static, in_place)):
                self._add(owner, given)
            case _:
                raise Unsupported("only Python can do this to a list")
        return None

    def _length(self, owner: ir.Var) -> Expr:
        return self.values[owner][2].expr

    def _resize(self, owner: ir.Var, length: Expr) -> None:
        self.values[owner] = *self.values[owner][:2], python_int(length)

    def _in_use(self, owner: ir.Var, view: View) -> View:
        length = ex.minimum(ex.maximum(self._length(owner), 0), LONGEST)
        return view.seen_as((length, *view.shape[1:]), ex.axes(view.ndim))

    def _position(self, owner: ir.Var, index: Value, message: str) -> Expr:
        position = subscripts.wrapped(integer(self.b, index), self._length(owner))
        self.b.check((position >= 0) & (position < self._length(owner)), IndexError, message)
        return position

    def _reserve(self, owner: ir.Var, more: Expr) -> None:
        b, (*old, length) = self.b, self.values[owner]
        needed, capacity = length.expr + more, old[0].shape[0]
        fits = b.let(needed <= capacity)
        if fits is TRUE or owner in self._roomy:
            return

        def grown() -> tuple[View, ...]:
            b.check(needed <= LONGEST, MemoryError, "a list is too long")
            size = ex.minimum(ex.maximum(needed, capacity * 2), LONGEST)
            views = tuple(b.allocate(view.dtype, (size, *view.shape[1:])) for view in old)
            for new, view in zip(views, old, strict=True):
                b.assign(self._in_use(owner, new), element_of(view))
            return views

        if fits is FALSE or capacity is ZERO:
            self.values[owner] = *grown(), length
            return
        with b.nested() as growing:
            larger = grown()
        join, keeping = Join([tuple(old), larger], b.depth), nodes.Block()
        for block, views in (keeping, tuple(old)), (growing, larger):
            with b.nested(block):
                block.yields = join.send(b, views)
        views, targets = join.receive(b.depth)
        b.emit(nodes.If(targets, fits, keeping, growing))
        self.values[owner] = *views, length

    def _get(self, owner: ir.Var, position: Expr) -> Number:
        (rows, flags, _), shape = self.values[owner], self._held[owner].shape
        element = rows.at([position, *ex.axes(len(shape))])
        if shape:
            loaded = self.b.compute(shape, element)
            self._copies.append(_Copy(owner, loaded.buffer, True, 0))
            return loaded
        declared = _declared(owner)
        flag = _FLAGS.get(declared.form) if declared and declared.form else None
        return self.b.scalar(element, self.b.let(flags.at([position])) if flag is None else flag)

    def _put(self, owner: ir.Var, position: Expr, value: Value) -> None:
        (rows, flags, _), shape = self.values[owner], self._held[owner].shape
        element, flag = self._element(owner, value, shape)
        self.b.write(shape, rows.at([position, *ex.axes(len(shape))]), element)
        self.b.write((), flags.at([position]), flag)

    def _element(self, owner: ir.Var, value: Value, shape: Shape) -> tuple[Expr, Expr]:
        """Return an item's element at each position of a shape, and whether it is Python's."""
        item = self._held[owner]
        if not isinstance(value, Scalar | View) or (isinstance(value, View) and not value.shape):
            raise Unsupported("an item is not a number or an array")
        found = Item(value.dtype, shape_of(value))
        may_broadcast = owner in self._broadcasting
        if may_broadcast and item.shape:
            check_fits(self.b, found.shape, item.shape)
        elif found != item and not self._may_round(owner, value):
            is_fixed = all(size.op == "constant" or size in self._symbols for size in found.shape)
            if owner in self._items or not is_fixed or (found.shape and may_broadcast):
                raise Unsupported("the items differ")
            self._items[owner] = found
            raise Relower
        if isinstance(value, Scalar):
            return value.expr, value.python
        # A loop that repeats this, and not the array's making, also repeats the writes inside it.
        starts = (count for depth, count in self.loops if depth >= value.buffer.depth)
        earlier = next(starts, len(self.written))
        self._copies.append(_Copy(owner, value.buffer, False, earlier))
        return element_in(value, shape), FALSE

    def _may_round(self, owner: ir.Var, value: Number) -> bool:
        """Tell whether a number goes in a list of floats, as it would in such a variable."""
        item, declared = self._held[owner], _declared(owner)
        if not isinstance(value, Scalar) or item.shape or item.dtype.kind != "f":
            return False
        if owner in self._derived:
            return True
        # One Python number among narrower floats would widen an array made of the list.
        is_inferred = declared is not None and declared.dtype is not None
        return is_inferred and item.dtype == FLOAT and value.python is TRUE

    def _add(self, owner: ir.Var, given: View) -> None:
        rows, flags = (self._in_use(owner, view) for view in self.values[owner][:2])
        if given.ndim != rows.ndim:
            raise Unsupported("the cotangents are not shaped as the items are")
        self.b.check(given.shape[0] >= rows.shape[0], IndexError, "too few cotangents")
        check_fits(self.b, given.shape[1:], rows.shape[1:])
        given = given.seen_as((rows.shape[0], *given.shape[1:]), ex.axes(given.ndim))
        self.b.assign(rows, element_in(given, rows.shape), "add")
        self.b.assign(flags, FALSE)

    def _joined(
        self, owner: ir.Var, function: Any, args: list[Any], kwargs: dict[str, Value]
    ) -> Value:
        b, rows = self.b, self._in_use(owner, self.values[owner][0])
        if (rows.shape[0] > 0) is not TRUE:
            if function in (np.stack, np.concatenate):
                b.check(rows.shape[0] > 0, ValueError, "need at least one array to join")
            elif self._held[owner] != Item(FLOAT):
                raise Unsupported("the list may be empty, and then has no dtype or shape")
        if function in (np.array, np.asarray):
            return b.call(np.array, rows, *args, **kwargs)
        if len(args) + len(kwargs) > 1 or kwargs.keys() - {"axis"}:
            raise Unsupported("it has no machine code for these arguments")
        axis = static(args[0] if args else kwargs.get("axis", 0))
        rank = rows.ndim - (function is np.concatenate)
        if type(axis) is not int or not -rank <= axis < rank:
            raise Unsupported("the axis is not valid")
        axis %= rank
        moved = rows.transposed([*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)])
        stacked = b.compute(moved.shape, element_of(moved))
        if function is np.stack:
            return stacked
        shape = [
            *moved.shape[:axis],
            moved.shape[axis] * moved.shape[axis + 1],
            *moved.shape[axis + 2 :],
        ]
        return b.call(np.reshape, stacked, tuple(map(python_int, shape)))


def _declared(owner: ir.Var) -> types.Num | None:
    """Return the type that was inferred for a list's items, if they are sure to be numbers."""
    item = getattr(owner.type, "item", None)
    if not isinstance(item, types.Num) or not item.is_scalar:
        return None
    return item if item.dtype is None or is_supported(item.dtype) else None
