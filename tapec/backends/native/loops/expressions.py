"""Pure scalar expressions, simplified as they are built.

Equal expressions are the same object, so `is` compares them and common subexpressions are shared.
64-bit integers are kept as sums of terms, which makes `(n - 2) + 1` the same object as `n - 1`. An
expression cannot fail, so it may be computed early, late or in a lane that nobody reads.
Operations have the names and the meaning of NumPy's ufuncs.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import ranges

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
#: No expression has this dtype: a complex number is a pair of floats.
COMPLEX = np.dtype(np.complex128)
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})

_TESTS = COMPARISONS | {"overflows"}
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum"), "bitwise_and"),
}
_FOLDED = COMPARISONS | {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "minimum", "maximum"),
    *("floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "sqrt"),
}
serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
# Index arithmetic makes the same few expressions again and again.
_remembered = functools.lru_cache(maxsize=1024)


class Definition(NamedTuple):
    """How deep a variable's block is nested, and a bound that the variable never passes."""

    depth: int
    ceiling: Expr | None


class Expr:
    __slots__ = (
        *("op", "dtype", "args", "data", "serial", "interval", "may_wrap"),
        *("axes", "loads", "depth", "__weakref__"),
    )

    def __init__(self, op: str, dtype: np.dtype, args: tuple[Expr, ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.serial = next(serials)
        #: A bit for each axis of a kernel that the value varies along.
        self.axes: int = 1 << data if op == "axis" else 0
        #: The value is read from memory, and so means something only within one statement.
        self.loads: bool = op == "element"
        #: How deep the innermost block is whose variables it needs.
        self.depth: int = data.depth if op in ("variable", "element") else 0
        for arg in args:
            self.axes |= arg.axes
            self.loads |= arg.loads
            self.depth = max(self.depth, arg.depth)
        self.interval, self.may_wrap = (0, 0), False
        if dtype.kind != "f":
            exact = (0, LONGEST) if op == "axis" else ranges.exact_interval(self)
            self.may_wrap = exact is not None and not ranges.fits(exact, dtype)
            self.interval = ranges.limits(dtype) if exact is None or self.may_wrap else exact

    @property
    def known(self) -> Any:
        """The value if it is a constant, and otherwise None."""
        return self.data if self.op == "constant" else None

    def _like(self, other: Operand) -> Expr:
        return other if isinstance(other, Expr) else constant(other, self.dtype)

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, self._like(other))

    def __sub__(self, other: Operand) -> Expr:
        return apply("subtract", self, self._like(other))

    def __rsub__(self, other: Operand) -> Expr:
        return apply("subtract", self._like(other), self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("multiply", self, self._like(other))

    def __truediv__(self, other: Operand) -> Expr:
        return apply("divide", self, self._like(other))

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("divide", self._like(other), self)

    def __floordiv__(self, other: Operand) -> Expr:
        return apply("floor_divide", self, self._like(other))

    def __mod__(self, other: Operand) -> Expr:
        return apply("remainder", self, self._like(other))

    def __neg__(self) -> Expr:
        return apply("negative", self)

    def __abs__(self) -> Expr:
        return apply("absolute", self)

    def __and__(self, other: Operand) -> Expr:
        return apply("bitwise_and", self, self._like(other))

    def __or__(self, other: Operand) -> Expr:
        return apply("bitwise_or", self, self._like(other))

    def __invert__(self) -> Expr:
        return apply("invert", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("less", self, self._like(other))

    def __le__(self, other: Operand) -> Expr:
        return apply("less_equal", self, self._like(other))

    def __gt__(self, other: Operand) -> Expr:
        return apply("less", self._like(other), self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("less_equal", self._like(other), self)

    def equals(self, other: Operand) -> Expr:
        return apply("equal", self, self._like(other))

    def differs(self, other: Operand) -> Expr:
        return apply("not_equal", self, self._like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs")


Operand = Expr | int | float


def _intern(op: str, dtype: np.dtype, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
    # As text, a float's key tells the two zeros apart and finds a NaN again.
    key = (op, dtype, args, data.hex() if type(data) is float else data)
    expr = _interned.get(key)
    if expr is None:
        expr = _interned[key] = Expr(op, dtype, args, data)
    return expr


@_remembered
def _integer(value: int, dtype: np.dtype) -> Expr:
    low, high = ranges.limits(dtype)
    return _intern("constant", dtype, (), (value - low) % (high - low + 1) + low)


def constant(value: Any, dtype: np.dtype = INT) -> Expr:
    if dtype.kind in "iu":
        return _integer(int(value), dtype)
    if dtype.kind == "b" or dtype == FLOAT:
        return _intern("constant", dtype, (), bool(value) if dtype.kind == "b" else float(value))
    with np.errstate(all="ignore"):
        return _intern("constant", dtype, (), float(dtype.type(value)))


ZERO, ONE, TRUE, FALSE = constant(0), constant(1), constant(True, BOOL), constant(False, BOOL)


def variable(
    dtype: np.dtype,
    depth: int,
    interval: ranges.Interval | None = None,
    ceiling: Expr | None = None,
) -> Expr:
    """Return a new value, for a statement to define."""
    expr = Expr("variable", dtype, (), Definition(depth, ceiling))
    expr.interval = interval or expr.interval
    return expr


@_remembered
def axis(number: int) -> Expr:
    """Return the position along one axis of a kernel or a view."""
    return _intern("axis", INT, (), number)


def axes(count: int) -> tuple[Expr, ...]:
    return tuple(map(axis, range(count)))


def element(buffer: Any, index: Sequence[Expr]) -> Expr:
    return _intern("element", buffer.dtype, tuple(index), buffer)


def overflows(op: str, a: Expr, b: Expr) -> Expr:
    """Tell whether adding, subtracting or multiplying two 64-bit integers wraps around."""
    if op == "multiply":
        exact = ranges.product_interval(a, b)
    else:
        exact = ranges.sum_interval(0, [(a, 1), (b, 1 if op == "add" else -1)])
    return FALSE if ranges.fits(exact, INT) else _intern("overflows", BOOL, (a, b), op)


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    if expr.dtype == dtype:
        return expr
    if dtype == BOOL:
        return expr.differs(0)
    if expr.op == "constant" and (dtype.kind == "f" or expr.dtype.kind != "f"):
        return constant(expr.data, dtype)
    return _intern("cast", dtype, (expr,))


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    model = a if isinstance(a, Expr) else b if isinstance(b, Expr) else ZERO
    a, b = model._like(a), model._like(b)
    if condition.op == "constant" or a is b:
        return a if condition.data else b
    return _intern("select", a.dtype, (condition, a, b))


def minimum(a: Expr, b: Operand) -> Expr:
    return apply("minimum", a, a._like(b))


def maximum(a: Expr, b: Operand) -> Expr:
    return apply("maximum", a, a._like(b))


def positive_part(count: Expr) -> Expr:
    """Simplify a count for use inside its loop, where `maximum(n, 0)` can only be `n`."""
    return count.args[0] if count.op == "maximum" and count.args[1] is ZERO else count


def product(factors: Iterable[Expr]) -> Expr:
    result = ONE
    for factor in factors:
        result = result * factor
    return result


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in conditions:
        result = result & condition
    return result


def identity_of(combine: str, dtype: np.dtype) -> Expr:
    """Return the value that a reduction starts from."""
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else ranges.limits(dtype)
    starts = {"multiply": 1, "bitwise_and": -1, "maximum": low, "minimum": high}
    return constant(starts.get(combine, 0), dtype)


def operation_for(op: str, dtype: np.dtype) -> str:
    """Return the operation that a ufunc is on a dtype. On bools, arithmetic is logic."""
    return _ON_BOOLS.get(op, op) if dtype == BOOL else op


@_remembered
def apply(op: str, *args: Expr) -> Expr:
    """Return the ufunc `op` of operands that all have one dtype."""
    dtype = args[0].dtype
    op = operation_for(op, dtype)
    simpler = _simplify_integers(op, *args) if dtype == INT else None
    if simpler is not None:
        return simpler
    result = BOOL if op in _TESTS else dtype
    if op in _FOLDED and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(getattr(np, op)(*(dtype.type(arg.data) for arg in args)), result)
    if op in ("add", "multiply", "bitwise_and", "bitwise_or"):
        args = tuple(sorted(args, key=lambda arg: (arg.op == "constant", arg.serial)))
    match op, args:
        case "multiply" | "divide", (a, b) if b.known == 1:
            return a
        case "bitwise_and" | "bitwise_or", (a, b) if a is b:
            return a
        case "bitwise_and" | "bitwise_or", (a, b) if b is TRUE or b is FALSE:
            return a if b.data == (op == "bitwise_and") else b
        case "negative" | "invert", (a,) if a.op == op:
            return a.args[0]
    return _intern(op, result, args)


def _sum(offset: int, parts: Iterable[tuple[Expr, int]]) -> Expr:
    offset, terms = ranges.combined(offset, parts)
    if not terms:
        return constant(offset)
    order = tuple(sorted(terms, key=lambda term: term.serial))
    data = (offset, *(terms[term] for term in order))
    return order[0] if data == (0, 1) else _intern("sum", INT, order, data)


def _at_least(a: Expr, b: Expr, margin: int = 0) -> bool:
    return ranges.is_nonnegative(-margin, [(a, 1), (b, -1)])


def _simplify_integers(op: str, a: Expr, b: Expr = ZERO) -> Expr | None:
    match op:
        case "add" | "subtract":
            return _sum(0, [(a, 1), (b, 1 if op == "add" else -1)])
        case "negative":
            return _sum(0, [(a, -1)])
        case "multiply" if "constant" in (a.op, b.op):
            return _sum(0, [(a, b.data) if b.op == "constant" else (b, a.data)])
        case "minimum" | "maximum" if _at_least(a, b):
            return a if op == "maximum" else b
        case "minimum" | "maximum" if _at_least(b, a):
            return b if op == "maximum" else a
        case "less" | "less_equal" if _at_least(b, a, op == "less"):
            return TRUE
        case "less" | "less_equal" if _at_least(a, b, op != "less"):
            return FALSE
        case "equal" | "not_equal" if a is b or _at_least(a, b, 1) or _at_least(b, a, 1):
            return constant((a is b) == (op == "equal"), BOOL)
        case "floor_divide" | "remainder" if b is ONE:
            return a if op == "floor_divide" else ZERO
        case "absolute" if _at_least(a, ZERO):
            return a
    return None


def rebuilt(expr: Expr, args: Sequence[Expr]) -> Expr:
    """Return the same operation on other operands."""
    match expr.op:
        case _ if tuple(args) == expr.args:
            return expr
        case "sum":
            return _sum(expr.data[0], zip(args, expr.data[1:], strict=True))
        case "element":
            return element(expr.data, args)
        case "cast":
            return cast(args[0], expr.dtype)
        case "select":
            return select(*args)
        case "overflows":
            return overflows(expr.data, *args)
    return apply(expr.op, *args)


def walk(roots: Iterable[Expr], enter: Callable[[Expr], Any] = lambda _: True) -> Iterator[Expr]:
    """Yield each expression once, after its operands, leaving out what `enter` turns down."""
    seen: set[Expr] = set()
    pending: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while pending:
        parent, operands = pending[-1]
        for expr in operands:
            if expr not in seen:
                seen.add(expr)
                if not enter(expr):
                    continue
                if expr.args:
                    pending.append((expr, iter(expr.args)))
                    break
                yield expr
        else:
            pending.pop()
            if parent is not None:
                yield parent


def elements_in(roots: Iterable[Expr]) -> list[Expr]:
    return [expr for expr in walk(roots, lambda expr: expr.loads) if expr.op == "element"]


def rewritten(
    roots: Sequence[Expr], enter: Callable[[Expr], Any], **changes: Callable[[Expr], Expr]
) -> tuple[Expr, ...]:
    """Return the expressions with `changes[expr.op](expr)` in place of what `enter` leads to."""
    new: dict[Expr, Expr] = {}
    for expr in walk(roots, enter):
        same = rebuilt(expr, [new.get(arg, arg) for arg in expr.args])
        new[expr] = changes[expr.op](same) if expr.op in changes else same
    return tuple(new.get(root, root) for root in roots)


def at_position(roots: Sequence[Expr], position: Sequence[Expr]) -> tuple[Expr, ...]:
    """Return the expressions with `position[k]` in place of axis `k`."""
    moved = sum(1 << k for k, new in enumerate(position) if new.op != "axis" or new.data != k)
    if not any(root.axes & moved for root in roots):
        return tuple(roots)
    return rewritten(roots, lambda expr: expr.axes & moved, axis=lambda old: position[old.data])


def with_elements(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Return the expressions with `change(element)` in place of each element that they load."""
    return rewritten(roots, lambda expr: expr.loads, element=change)


def replaced(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    new = dict(replacements)
    for expr in walk(roots, lambda expr: expr not in replacements):
        new[expr] = rebuilt(expr, [new[arg] for arg in expr.args])
    return tuple(new[root] for root in roots)


@_remembered
def slope(expr: Expr, number: int) -> Expr | None:
    """Return how much an integer grows with each step along an axis, if that is always the same."""
    if not expr.axes >> number & 1:
        return ZERO
    if expr.op == "axis":
        return ONE
    if expr.op == "sum":
        slopes = [slope(arg, number) for arg in expr.args]
        known = [part for part in slopes if part is not None]
        return (
            _sum(0, zip(known, expr.data[1:], strict=True)) if len(known) == len(slopes) else None
        )
    if expr.op == "multiply":
        for varying, factor in (expr.args, expr.args[::-1]):
            if not factor.axes and (inner := slope(varying, number)) is not None:
                return inner * factor
    return None
