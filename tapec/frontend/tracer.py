"""The state of one trace: the block being written, the heap of variables, and what is known.

Tracing is optimistic. When an assumption fails, say that a list has a fixed length, the lesson is
added to `Facts` and the trace starts again. Facts only grow, so this ends.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, NoReturn, TypeVar

from tapec.analysis import operations
from tapec.artifacts.guards import Term, known
from tapec.artifacts.outcomes import Assumptions, Undoing
from tapec.frontend.effort import LONG_LOOP, Effort
from tapec.frontend.externals import External, Externals
from tapec.frontend.frames import Frame, Unit
from tapec.frontend.values import Heap, Ref, Site, Value
from tapec.ir import types
from tapec.ir.builder import Builder
from tapec.ir.limits import Postponed, TooLarge, Unavoidable
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    Invoke,
    Method,
    Operand,
    Raise,
    Span,
    Statement,
    Var,
    variables_in,
    walk,
)
from tapec.system.lean import dataclass
from tapec_runtime.errors import USE_AUTO, CompileError, Location

T = TypeVar("T")

_DEEPEST_TYPE = 16
# A run-time value of one of these types may be an outside container that is traced as its items.
_MAY_BE_FIXED = [types.Object(kind) for kind in (None, list, dict, OrderedDict)]


@dataclass
class Facts:
    """What earlier traces of the same function have taught."""

    effort: Effort
    assumptions: Assumptions = Assumptions()
    #: Lists, dicts and instances that must exist at run time.
    real: set[Any] = field(default_factory=set)
    #: The type of the items of each real list and dict.
    items: dict[Any, types.Type] = field(default_factory=dict)
    #: Loops to unroll, and those for which that has proved impossible.
    unrolled: set[Site] = field(default_factory=set)
    rolled: set[Site] = field(default_factory=set)
    #: Those of installed packages that run over a few components are all unrolled.
    unrolls_packages: bool = False
    #: Loops whose first pass is traced on its own.
    peeled: set[Site] = field(default_factory=set)
    #: Names that only some passes of a loop bind, and that are read where the latest did not.
    remembered: set[str] = field(default_factory=set)
    #: Calls that an active value reaches, which must be opened up or have their operands checked.
    active: set[Site] = field(default_factory=set)
    #: Powers of Python's numbers whose type must allow for a complex result.
    complex_powers: set[Site] = field(default_factory=set)
    #: The names of the attributes that the function assigns to a class, a module or the like.
    assigned: set[str] = field(default_factory=set)
    #: Functions that call themselves under a run-time condition.
    recursive: set[Any] = field(default_factory=set)
    #: Functions that are compiled once for all their callers, to keep the program small.
    shared: set[Any] = field(default_factory=set)


#: The label in a site for each derivative that is around it.
INNER = "inner"


class Restart(BaseException):
    """`Facts` has grown, so the trace must start again."""


class Unreachable(BaseException):
    """The path being traced always raises."""


class Tracer(Builder):
    def __init__(self, facts: Facts, span: Span) -> None:
        super().__init__(span)
        self.facts = facts
        self.externals = Externals(span)
        #: Has a field for each change to an outside object that waits for the end of the call.
        self.pending = Ref(object)
        self.heap: Heap = {self.pending: {}}
        self.frames: list[Frame] = []
        #: The call nodes that lead to the current frame, and the node being traced.
        self.path: Site = ()
        self.node: Any = None
        #: The sites of the loops that enclose this point and were not unrolled.
        self.loops: list[Site] = []
        self.counters: dict[Value, frozenset[Site]] = {}
        #: How many run-time branches and loops enclose this point.
        self.depth = 0
        #: The conditions whose outcome is known here, and the operand of each `not`.
        self.outcomes: dict[Operand, bool] = {}
        self.negations: dict[Operand, Operand] = {}
        #: The real functions that were inlined.
        self.units: dict[Any, Unit] = {}
        #: The recursive functions being traced, by their definitions.
        self.recursions: dict[Any, Any] = {}
        #: The real tuples of constants and inputs, by their items.
        self.tables: dict[Any, Var] = {}
        #: The shared functions that have been traced, and how often each other one was inlined.
        self.definitions: dict[Any, Any] = {}
        self.inlinings: Counter[Any] = Counter()
        #: Values that the guard can compute, as its term and the value in this call.
        self.guardable: dict[Operand, tuple[Term, Any]] = {}
        #: The traced form of each outside object, and the first one found with each identity.
        self.outside: dict[External, Value] = {}
        self.identities: dict[int, External] = {}
        self.changed: set[External] = set()
        #: The members of each class that has been admitted, by its identity.
        self.classes: dict[int, External] = {}
        #: The types that each loop's variables settled on, which spares passes over inner loops.
        self.settled: dict[Site, dict[str, types.Type]] = {}
        #: Counts the reads of unbound variables, which an earlier pass of a loop might have bound.
        self.unbound_reads = 0
        #: Names that only some passes of a loop bind, and that it does not carry to the next.
        self.forgotten: set[str] = set()
        #: Stand for the reads of `.dtype`, which types may have answered. They are in no block.
        self.dtype_reads: list[Call] = []
        #: The first statement that runs unknown code, and the first that changes an outside object.
        self.first_unknown_code: Span | None = None
        self.first_outside_write: Span | None = None
        #: Some list or dict may have been changed, through a value that the trace cannot identify.
        self.has_blind_write = False
        #: The members that may write, of the objects that the trace does not follow. See `hooks`.
        self.hooks: set[str] = set()
        #: Collects the labels of the pandas objects that met an active value.
        self.labels: Var | None = None
        #: The call that made each frozen distribution.
        self.distributions: dict[Operand, tuple[Call, Sequence[Value], dict[str, Value]]] = {}
        #: Sparse matrices, masked arrays or the like are about, so unknown objects may be such.
        self.has_other_arithmetic = False
        #: The sites of the real lists whose lengths the enclosing loops take to be fixed.
        self.iterated: frozenset[Any] = frozenset()
        #: How many times the trace will be differentiated, and if its code relies on that.
        self.order, self.relies_on_order = 1, False
        #: The statements of each solver's call that no active value is yet known to reach.
        self.plain_solves: list[tuple[Site, list[Statement]]] = []
        #: The code is that of a function which a solver's rule differentiates.
        self.in_callback = False
        #: The callbacks of the solver, with the outside arrays that each fills.
        self.callbacks: dict[Var, list[Var]] = {}
        #: Hears of each call, while a solver's rule lists the decisions of its callback.
        self.listener: Callable[[Any, Sequence[Operand], dict[str, Operand], Var], None] | None
        self.listener = None
        #: What the program has taken for granted, and how a call is undone if that was wrong.
        self.relied_on = Assumptions._make(type(each)() for each in Assumptions())
        self.restart: Undoing | None = None
        #: The exceptions that the function might catch, though the program does not.
        self.caught: set[type[BaseException]] = set()
        #: The heap at each `raise` that a `try` around it might catch.
        self.thrown: dict[Raise, Heap] = {}
        #: The calls that a test ahead of them keeps from raising.
        self.tested: set[Statement] = set()
        #: About how often this point is passed in a call, and the sum of that over long loops.
        self.repeats, self.looped = 1.0, 0.0
        #: For each line that has been traced, the line of the outermost function that led to it.
        self.outermost: dict[Location | None, int] = {}
        self._outermost_line = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def site(self) -> Site:
        return (*self.path, self.node)

    @property
    def in_library(self) -> bool:
        """The code being traced is a rule, or some other part of tapec."""
        return bool(self.frames) and self.frame.unit.library

    @property
    def reached_by_active(self) -> bool:
        """An active value is known to reach the current call, or may inside a rule."""
        return self.in_library or self.span.derived or self.is_active_here

    @property
    def is_active_here(self) -> bool:
        """An active value is known to reach the current call, or may in a solver's callback."""
        return self.in_callback or self.site in self.facts.active

    @property
    def may_restart(self) -> bool:
        """The program may count on being undone. A rule is traced too late for that."""
        return self.facts.assumptions.may_restart and not self.span.derived

    def as_term(self, value: Operand) -> tuple[Term, Any] | None:
        """Return how the guard could compute a value, and what it is in this call."""
        if isinstance(value, Const):
            return known(value.value), value.value
        return self.guardable.get(value)

    @property
    def is_in_package(self) -> bool:
        """The code being traced is that of an installed package, or a rule that it has called."""
        unit = next((x.unit for x in reversed(self.frames) if not x.unit.library), None)
        return unit is not None and self.facts.effort.is_foreign(unit.code)

    def spend(self) -> None:
        """Count a statement of the current frame against the limits on effort."""
        effort, unit = self.facts.effort, self.frame.unit
        self.looped += self.repeats * (self.repeats >= LONG_LOOP)
        if not unit.library and effort.step(unit.code, self.repeats):
            raise Restart
        if effort.allowance < 0:
            self.postpone()
        if cause := effort.excess():
            raise TooLarge(cause, USE_AUTO, self.span.location)

    def postpone(self) -> NoReturn:
        cause = "This function is long, so it is compiled once its calls have earned the wait."
        raise Postponed(cause, 'Use backend="native" to compile it at once.', self.span.location)

    def rely_on(self, assumption: str) -> None:
        self.relied_on = self.relied_on.where(assumption, True)

    def emit(
        self,
        function: Any,
        args: Sequence[Operand],
        kind: types.Type,
        effect: Effect = Effect.PURE,
        kwargs: Mapping[str, Operand] | None = None,
        **origin: Any,
    ) -> Var:
        """Add a call, and note what it may do to the objects that the trace follows."""
        result = super().emit(function, args, kind, effect, kwargs, site=self.site, **origin)
        call = self.last_call
        if self.hooks and not self.hooks.isdisjoint(operations.members_reached(call)):
            call.effect = effect = Effect.OPAQUE
            self.first_unknown_code = self.first_unknown_code or self.span
        if isinstance(kind, types.Object) and _makes_other_arithmetic(function):
            self.has_other_arithmetic = True
        if effect is Effect.OPAQUE or (effect is Effect.MUTATES and args[0].type == types.ANY):
            self._note_growth(self.iterated)
            kinds = (each.type for each in variables_in(*args, *(kwargs or {}).values()))
            self.has_blind_write |= any(kind in _MAY_BE_FIXED for kind in kinds)
        return result

    def throw(self, exception: Operand) -> NoReturn:
        self.add(statement := Raise(exception, self.span))
        if any(frame.catchers for frame in self.frames):
            self.thrown[statement] = dict(self.heap)
        raise Unreachable

    def fail(self, kind: type[Exception], message: Any) -> NoReturn:
        """Have the compiled code raise here, as the plain function would."""
        self.throw(self.emit(kind, [Const(message)], types.Object(kind)))

    def refuse_whole(self, cause: str) -> NoReturn:
        """Refuse what would still be wrong if just this statement were run as plain Python."""
        raise Unavoidable(cause, USE_AUTO, self.span.location)

    def make_real(self, sites: frozenset[Any], why: str) -> NoReturn:
        """Start again with the objects made at these sites existing at run time."""
        if self.loops and self.is_in_package and not self.facts.unrolls_packages:
            self.facts.unrolls_packages = True  # One restart then does for all of its short lists.
            raise Restart
        if sites <= self.facts.real:
            self.refuse(f"The compiler cannot follow an object that {why}.")
        self.facts.real |= sites
        raise Restart

    def widen(self, container: types.Type, item: types.Type) -> None:
        """Note that a real list or dict may hold an item, and start again if that is news."""
        if not isinstance(container, types.Container):
            return
        news = False
        for site in container.sites:
            known = self.facts.items.get(site, types.NEVER)
            wider = types.join(known, item)
            self.facts.items[site] = wider if str(wider).count("[") < _DEEPEST_TYPE else types.ANY
            news |= self.facts.items[site] != known
        if news:
            raise Restart

    def may_grow(self, container: types.Container) -> bool:
        """Tell whether a list changes its length under a loop. If not, watch that it does not."""
        sites = _sites_of(container) if container.kind is list else frozenset()
        if any(("grows", site) in self.facts.real for site in sites):
            return True
        self.iterated |= sites
        return False

    def note_resize(self, container: types.Container) -> None:
        """Start again if this is a list whose length a loop has taken to be fixed."""
        self._note_growth(self.iterated & _sites_of(container))

    def _note_growth(self, sites: frozenset[Any]) -> None:
        if sites:
            self.facts.real |= {("grows", site) for site in sites}
            raise Restart

    @contextlib.contextmanager
    def iterating(self) -> Iterator[None]:
        """Bound the assumptions that `may_grow` makes."""
        outer = self.iterated
        try:
            yield
        finally:
            self.iterated = outer

    def note_dependence(self, value: Var, args: Sequence[Operand]) -> None:
        """Note the loops whose indices an integer or a string is computed from."""
        if not types.is_differentiable(value.type):
            sites = frozenset().union(*(self.counters.get(arg, ()) for arg in args))
            if sites:
                self.counters[value] = sites

    def try_unrolling(self, subscript: Value | None = None) -> None:
        """Start again with an enclosing loop unrolled, if there is one left to try.

        Given a subscript, only the loops that it is computed from are tried.
        """
        for site in reversed(self.loops):
            if subscript is not None and site not in self.counters.get(subscript, ()):
                continue
            if site not in self.facts.rolled and site not in self.facts.unrolled:
                self.facts.unrolled.add(site)
                raise Restart

    def allocate(self, kind: type, fields: dict[Any, Value]) -> Ref:
        ref = Ref(kind, frozenset([self.site]))
        self.heap[ref] = fields
        return ref

    def write(self, ref: Ref, key: Any, value: Value) -> None:
        # Records are never changed in place, so a shallow copy of the heap is a snapshot.
        self.heap[ref] = {**self.heap.get(ref, {}), key: value}

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        self.depth += 1
        try:
            yield
        finally:
            self.block = outer
            self.depth -= 1

    def either(self, first: Callable[[], T], otherwise: Callable[[CompileError], T]) -> T:
        """Trace `first`. If that is refused, take it all back and trace `otherwise`."""
        heap, outcomes, length = dict(self.heap), self.outcomes, len(self.block.statements)
        try:
            return first()
        except Unavoidable:
            raise
        except CompileError as reason:
            self.heap, self.outcomes = heap, outcomes
            del self.block.statements[length:]
            return otherwise(reason)

    def catching(self, error: type[Exception], action: Callable[[], T]) -> T | None:
        """Trace `action`, or return None if it certainly raises `error`. Refuses if it only may."""
        statements, start = self.block.statements, len(self.block.statements)
        result, escapes = None, False
        try:
            result = action()
        except Unreachable:
            last = statements[-1]
            kind = getattr(last.exception.type, "kind", None) if isinstance(last, Raise) else None
            escapes = not (kind and issubclass(kind, error))
            if not escapes:
                statements.pop()
        if any(_may_raise(each, error) for each in walk(Block(statements[start:]))):
            self.refuse(f"The compiler cannot tell whether this raises {error.__name__}.")
        if escapes:
            raise Unreachable
        return result

    @contextlib.contextmanager
    def step(self, label: Any) -> Iterator[None]:
        """Give what is traced inside a site of its own, though it has no node."""
        outer, self.path = self.path, (*self.path, label)
        try:
            yield
        finally:
            self.path = outer

    @contextlib.contextmanager
    def ignoring_errors(self) -> Iterator[None]:
        outer, self.span = self.span, dataclasses.replace(self.span, errstate=(("all", "ignore"),))
        try:
            yield
        finally:
            self.span = outer

    @contextlib.contextmanager
    def at(self, node: Any, is_statement: bool = False) -> Iterator[None]:
        """Attribute what is traced inside to a node of the current frame."""
        outer = self.node, self.span
        self.node, unit = node, self.frame.unit
        is_wrapper = str(unit.namespace.get("__name__")).startswith("tapec.")
        if not (unit.library or is_wrapper or self.span.derived):
            line, location = node.lineno, self.span.location
            if is_statement:
                text = _statement_text(node, unit.lines)
                location = Location(unit.code.co_filename, line, self.frame.name, text)
                self._outermost_line = line if len(self.frames) == 1 else self._outermost_line
                self.outermost[location] = self._outermost_line
            last = node.end_col_offset if node.end_lineno == line else len(unit.lines[line - 1])
            extent = (line, node.col_offset, last)
            self.span = dataclasses.replace(self.span, location=location, extent=extent)
        try:
            yield
        finally:
            self.node, self.span = outer


def _sites_of(container: types.Container) -> frozenset[Any]:
    """Lists that the function did not make have no site, and any of them may be any other."""
    return container.sites or frozenset([None])


def _may_raise(statement: Statement, error: type[Exception]) -> bool:
    """Tell whether a statement may raise an exception that arithmetic never does."""
    if isinstance(statement, Raise):
        kind = getattr(statement.exception.type, "kind", None)
        return not (kind and issubclass(kind, BaseException)) or issubclass(kind, error)
    if isinstance(statement, Call) and statement.effect is not Effect.MUTATES:
        looks_up = statement.function is getattr or isinstance(statement.function, Method)
        return statement.effect is Effect.OPAQUE or (looks_up and not statement.origin.is_sink)
    return isinstance(statement, Invoke)


def _makes_other_arithmetic(function: Any) -> bool:
    """Tell whether a function may return a sparse matrix, a masked array or the like."""
    module, name = (str(getattr(function, each, "")) for each in ("__module__", "__name__"))
    is_listed = module == "numpy" and name in ("matrix", "asmatrix", "bmat", "poly1d")
    return is_listed or module.startswith(("scipy.sparse", "numpy.ma", "numpy.polynomial"))


def _statement_text(node: Any, lines: Sequence[str]) -> str:
    """Return a simple statement on one line, or the first line of a compound one."""
    is_compound = isinstance(getattr(node, "body", None), list)
    last = node.lineno if is_compound else node.end_lineno
    return " ".join(line.strip() for line in lines[node.lineno - 1 : last])
