"""Computes expressions, each once, and outside any loop that does not affect it.

Inside a kernel every axis has been replaced by a loop counter, except that `LANE` counts the lanes
of a vector. So an expression is a vector exactly if it still mentions an axis.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tapec.backends.native.codegen import access, operations
from tapec.backends.native.codegen.text import Code, Writer, counting, literal, type_of
from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer, View
from tapec.backends.native.loops.expressions import INT, ZERO, Expr

LANE = ex.axis(0)
#: An integer, and its weight in a sum.
Term = tuple[Code, int]


class Values:
    def __init__(self, w: Writer, notes: dict[Buffer, str]) -> None:
        """`notes` has the metadata that tells LLVM which buffers cannot alias."""
        self.w, self.notes = w, notes
        self.lanes = 1
        #: The lanes that lie inside the array: so many of the first ones, or those of a mask.
        self.active: int | Code = 1
        # Memory may change outside this level, so that no load is moved further out.
        self._floor = 0
        self._passing: list[object] = []

    def bind(self, variable: Expr, code: Code) -> None:
        self.w.remember(variable, code)

    def counter(self, code: Code) -> Expr:
        """Return a new variable for a position along an axis."""
        self.bind(variable := ex.variable(INT, 0, (0, LONGEST)), code)
        return variable

    @contextmanager
    def statement(self, lanes: int = 1) -> Iterator[None]:
        """Keep what was loaded, and vectors of this many lanes, for the length of one statement."""
        self.lanes = self.active = lanes
        self._floor = self.w.level
        yield
        for key in self._passing:
            self.w.known.pop(key, None)
        self._passing.clear()

    def __call__(self, expr: Expr) -> Code:
        return self.find(expr)[0]

    def find(self, root: Expr) -> tuple[Code, int]:
        """Return an expression's operand, and the level of the scope that defines it."""
        known = self.w.known
        if root.op == "constant":
            return literal(root.data, root.dtype), 0
        if root is LANE:
            return counting(range(self.lanes), "i64"), 0

        def enter(expr: Expr) -> bool:
            if expr.op == "element" and expr not in known:
                self._load(expr)
            return expr not in known and bool(expr.args)

        for expr in ex.walk([root], enter):
            if expr not in known:  # It may have been needed for an address in the meantime.
                self._compute(expr)
        return known[root]

    def vector(self, expr: Expr) -> Code:
        return self._find_vector(expr)[0]

    def _find_vector(self, expr: Expr) -> tuple[Code, int]:
        if expr.op == "constant":
            return literal(expr.data, expr.dtype, self.lanes), 0
        if expr.axes:
            return self._operand(expr)
        key = expr, self.lanes
        if key not in self.w.known:
            code, needed = self.find(expr)
            with self.w.placed(level := self.w.outermost(needed)):
                self._keep(key, self.w.splat(code, self.lanes), level, expr.loads)
        return self.w.known[key]

    def _operand(self, expr: Expr) -> tuple[Code, int]:
        return self.w.known.get(expr) or self.find(expr)

    def _keep(self, key: object, code: Code, level: int, is_passing: bool) -> None:
        self.w.remember(key, code, level)
        if is_passing:
            self._passing.append(key)

    def _compute(self, expr: Expr) -> None:
        w, lanes = self.w, self.lanes if expr.axes else None
        found = [self._find_vector(arg) if lanes else self._operand(arg) for arg in expr.args]
        args = [code for code, _ in found]
        with w.placed(level := w.outermost(max(level for _, level in found))):
            match expr.op:
                case "sum":
                    terms = list(zip(args, expr.data[1:], strict=True))
                    if not lanes:
                        terms = self._grouped(terms, [at for _, at in found], level)
                    code = self._sum(expr.data[0], terms, lanes)
                case "whole_power" if expr.args[1].axes:
                    code = operations.operate(w, "power", expr.dtype, lanes, *args)
                case "select":
                    code = w.select(*args)
                case "cast":
                    code = operations.cast(w, args[0], expr.args[0].dtype, expr.dtype, lanes)
                case "overflows":
                    code = operations.overflows(w, expr.data, lanes, *args)
                case _:
                    code = operations.operate(w, expr.op, expr.args[0].dtype, lanes, *args)
        self._keep(expr, code, level, expr.loads or bool(expr.axes))

    def _sum(self, offset: int, terms: Iterable[Term], lanes: int | None) -> Code:
        code = literal(offset, INT, lanes)
        for arg, weight in terms:
            term = arg if weight == 1 else self.w.binary("mul", arg, _wrapped(weight, lanes))
            code = term if code == literal(0, INT, lanes) else self.w.binary("add", term, code)
        return code

    def _grouped(self, terms: list[Term], levels: list[int], level: int) -> list[Term]:
        """Make one term of those that the loop at `level` does not affect, outside that loop.

        It is frozen, or else LLVM's strength reduction would try every other grouping.
        """
        w = self.w
        outer = {k: at for k, at in enumerate(levels) if w.outermost(at) < level}
        if len(outer) < 2:
            return terms
        key = tuple(terms[k] for k in outer)
        if key not in w.known:
            with w.placed(place := w.outermost(max(outer.values()))):
                w.remember(key, w.new("i64", f"freeze {self._sum(0, key, None)}"), place)
        return [(w.known[key][0], 1), *(term for k, term in enumerate(terms) if k not in outer)]

    def address(self, view: View) -> Code:
        """Return the address of a view's first element."""
        base, _ = self.w.known[view.buffer]
        offset = self(view.buffer.offset(view.start))
        return self.w.offset(base, offset, type_of(view.dtype, stored=True))

    def locate(self, element: Expr) -> tuple[access.Place, int]:
        """Return where an element's lanes lie, and the level from which that is so."""
        buffer: Buffer = element.data
        offset = buffer.offset(element.args)
        stride = ex.slope(offset, 0)
        base, base_level = self.w.known[buffer]
        first = ZERO if stride is None else ex.at_position([offset], [ZERO])[0]
        found = [self.find(first), self.find(offset if stride is None else stride)]
        needed = max(self._floor, base_level, *(level for _, level in found))
        (start, _), (spread, _) = found
        known = None if stride is None else stride.known
        lanes = self.lanes if element.axes else None
        step = spread if known is None else known
        notes = self.notes.get(buffer, "")
        return access.Place(buffer.dtype, base, start, step, lanes, self.active, notes), needed

    def _load(self, element: Expr) -> None:
        place, needed = self.locate(element)
        if place.lanes and isinstance(place.active, Code):
            needed = self.w.level
        with self.w.placed(level := self.w.outermost(needed)):
            self._keep(element, access.load(self.w, place), level, True)


def _wrapped(weight: int, lanes: int | None) -> Code:
    return literal(ex.constant(weight).data, INT, lanes)
