"""Adds the checks that arrays do what the pandas objects that they stand for would.

A trace comes in with `kernels.plain` wherever an object of unknown class meets an active value.
Each such call is a *source* of labels, and so is each subscript, product or reduction that gives
other labels. This pass finds the sources that every value may have its labels from. Before each
operation on which pandas may differ it puts a call of `pandas_checks`, which raises if it does.
An operation that is not known to agree is taken to differ.
"""

from __future__ import annotations

import operator
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases, phi_edges
from tapec.analysis.def_use import DefUse
from tapec.analysis.effects import is_outward, may_consume
from tapec.analysis.operations import Access
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    If,
    Loop,
    Method,
    Operand,
    Origin,
    Pack,
    Statement,
    Store,
    Var,
    Watch,
    operands_of,
    variables_in,
    walk,
)
from tapec.ir.program import Program
from tapec.system.lean import dataclass
from tapec_runtime import kernels, packages, registry
from tapec_runtime.errors import USE_AUTO, CompileError, EscapeError
from tapec_runtime.kernels import pandas_checks as checks

Sources = frozenset[int]
#: The Series and DataFrames among the inputs.
Tables = dict[Var, Any]
#: A kernel, with its arguments after `labels`. Sets of sources become tuples.
Check = tuple[Any, ...]

# Functions, by their names. One with a rule that is in none of these takes its operands as arrays.
_ELEMENTWISE = frozenset(
    {
        *("abs", "around", "astype", "cast", "clip", "copy", "divmod", "fix", "isneginf"),
        *("isposinf", "lambertw", "pow", "round", "softplus", "stop_gradient", "zeta"),
    }
)
_REDUCTIONS = frozenset(
    {"all", "amax", "amin", "any", "max", "mean", "min", "prod", "ptp", "reduce", "std", "sum"}
    | {"var", "argmax", "argmin"}
)
_SCANS = frozenset({"accumulate", "argsort", "cumprod", "cumsum"})
_RELABELLING = frozenset(
    {"array_split", "contains", "flip", "repeat", "rollaxis", "split", "squeeze", "take"}
    | {"trim_zeros", "reshape", "swapaxes", "moveaxis"}
)
_TRIED_EARLY = (checks.require_aligned, checks.require_complete, checks.require_rank_below)
_HARMLESS = (len, bool, float, int, complex, operator.not_, operator.is_)
# The methods of pandas that write, draw or call back.
_EFFECTS = (
    *("to_", "sample", "plot", "hist", "boxplot", "info", "pop", "insert", "update", "isetitem"),
    *("apply", "map", "pipe", "agg", "transform", "filter", "eval", "__"),
)


def differs(array: Any, rank: int, habit: str) -> None:
    """Marks an operation that means something else on a pandas object of at least this rank."""


def reduces_by_method(array: Any) -> None:
    """Marks `array.sum` and its kin, whose default axis on a DataFrame is not NumPy's."""


@dataclass(eq=False)
class Expansion:
    """Marks the end of a composite's `body`, which was inlined for this `call`."""

    call: Call
    body: set[Statement]


def insert(program: Program, labels: Var, inputs: Tables, returns_arrays: bool) -> None:
    """Add the checks. With `returns_arrays`, a differentiated result may lose its labels.

    `inputs` has the value of each of the program's inputs in this call.
    """
    tables = {name: value for name, value in inputs.items() if _is_table(value)}
    flow = _Flow(program, tables)
    results = program.function.body.yields[program.outputs * returns_arrays :]
    additions: dict[Statement | None, list[Check]] = defaultdict(list)
    for statement in flow.statements:
        for check in flow.checks(statement):
            _refuse_if_certain(flow, statement, check)
            place, check = _placed(flow, statement, check)
            additions[place] += [check] * (check not in additions[place])
    if lost := flow.of(*results):
        additions[None].append((checks.require_rank_below, lost, 1, "returns its own object"))
    if additions:
        for statement in _with_effects(program, flow.def_use, tables):
            loops = flow.def_use.loops(flow.def_use.points[statement])
            additions[loops[0] if loops else statement].append((checks.note_effect,))
    for block in flow.def_use.ends:
        _rewrite(block, flow, additions, labels, block is program.function.body)


def ignores_labels(function: Any) -> bool:
    """Tell whether a function with a rule is not the user's, which might look at labels."""
    return packages.is_numerical(function) or packages.is_own(function)


def _is_of_pandas(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("pandas")


def _gives_array(call: Statement | None) -> bool:
    """Tell whether a value of unknown class comes from `.values` or the like."""
    match call:
        case Call(function=Method("to_numpy")):
            return True
        case Call(function=function, args=[_, Const("values")]):
            return function is getattr
    return False


def _is_table(value: Any) -> bool:
    return _is_of_pandas(type(value)) and hasattr(type(value), "iloc")


class _Flow:
    """The sources of every value. A source's number is that of its call among the statements."""

    def __init__(self, program: Program, tables: Tables) -> None:
        self.def_use = def_use = DefUse(program.function)
        calls = [each for each in def_use.statements if isinstance(each, Call)]
        bodies = [call.function.body for call in calls if isinstance(call.function, Expansion)]
        inlined = set().union(*bodies)
        self.statements = [each for each in def_use.statements if each not in inlined]
        self.numbers = {call: number for number, call in enumerate(calls, 1)}
        self.examples = {
            self.numbers[call]: _example_of(call.args[0], def_use, tables)
            for call in calls
            if call.function is kernels.plain
        }
        #: There is a sign of pandas, and not only objects of unknown class.
        self.has_pandas = bool(tables) or any(_is_of_pandas(call.function) for call in calls)
        self._receivers = {call.args[0] for call in calls if call.function is reduces_by_method}
        #: The sources whose values may outlast their next run, and those that are in containers.
        self.lasting: set[int] = set()
        self._stored: Sources = frozenset()
        self._sources: dict[Var, Sources] = defaultdict(frozenset)
        #: Where memory with labels from each source is first shared with another value.
        self._viewed: dict[int, int] = {}
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            for statement in self.statements:
                self.checks(statement)

    def of(self, *values: Operand) -> Sources:
        found = [
            self._stored if operations.is_container(each.type) else self._sources[each]
            for each in variables_in(*values)
        ]
        return frozenset().union(*found)

    def converts_within(self, loop: Loop) -> bool:
        return any(getattr(each, "function", None) is kernels.plain for each in walk(loop.body))

    def made_within(self, loop: Loop) -> set[int]:
        return {self.numbers[each] for each in walk(loop.body) if isinstance(each, Call)}

    def _give(self, sources: Sources, *targets: Var) -> None:
        for target in targets:
            if operations.is_container(target.type):
                self._store(sources)
            elif types.is_mutable(target.type) and not sources <= self._sources[target]:
                self._sources[target] |= sources
                self._has_grown = True

    def _store(self, sources: Sources) -> None:
        self._has_grown |= not sources <= self._stored
        self._stored |= sources
        self.lasting |= sources

    def _new(self, marked: Call, call: Call) -> int:
        self._give(frozenset([self.numbers[marked]]), *call.results)
        return self.numbers[marked]

    def checks(self, statement: Statement) -> list[Check]:
        """Pass a statement's labels on to its results, and return what must hold before it."""
        for value, target in phi_edges(statement):
            self._give(self.of(value), target)
            if not isinstance(statement, If):
                self.lasting |= self.of(value)
        if isinstance(statement, Store):
            return list(self._for_store(statement))
        if isinstance(statement, Watch) and (sources := self.of(*statement.args)):
            return [(checks.require_rank_below, sources, 1, "cannot be differentiated")]
        if not isinstance(statement, Call):
            return []
        function = statement.function
        call = function.call if isinstance(function, Expansion) else statement
        if function is kernels.plain:
            self._give(self.of(call.args[0]), *call.results)
            if not _gives_array(self.def_use.definitions.get(call.args[0])):
                self._new(call, call)
            return []
        return list(self._for_call(statement, call)) if self.of(*operands_of(call)) else []

    def _start_of(self, statement: Statement) -> int:
        """Return the earliest position that may run after the statement."""
        loops = self.def_use.loops(self.def_use.points[statement])
        return self.def_use.points[loops[0] if loops else statement].position

    def _note_view(self, statement: Statement, *values: Operand) -> None:
        for source in self.of(*values):
            self._viewed.setdefault(source, self._start_of(statement))

    def _for_write(self, statement: Statement, target: Operand) -> Iterator[Check]:
        position = self.def_use.points[statement].position
        shared = {each for each in self.of(target) if self._viewed.get(each, position) < position}
        if shared:
            yield checks.require_rank_below, frozenset(shared), 1, "copies what is written to"

    def _for_store(self, store: Store) -> Iterator[Check]:
        if operations.is_container(store.target.type):
            self._store(self.of(store.value))
        elif sources := self.of(store.target):
            yield checks.note_subscript, 0, sources, store.index, self.of(store.index)
            yield from self._for_write(store, store.target)
            if values := self.of(store.value):
                yield checks.require_rank_below, values, 1, "aligns what is stored"

    def _for_call(self, marked: Call, call: Call) -> Iterator[Check]:
        function, given = call.function, operands_of(call)
        name = function.name if isinstance(function, Method) else getattr(function, "__name__", "")
        sources, first = self.of(*given), self.of(*call.args[:1])
        rule = registry.lookup(function)
        is_known = rule is not None or isinstance(function, Method)
        if function is differs:
            yield checks.require_rank_below, sources, *[arg.value for arg in call.args[1:]]  # type: ignore[union-attr]
        elif (access := operations.access_of(call)) or function is kernels.add_items:
            self._store(sources)
            if access in (Access.LOAD, Access.POP):
                self._give(self._stored, *call.results)
        elif call.origin.is_sink or operations.is_one_of(function, _HARMLESS):
            if call.origin.is_sink and not _only_shows(call):
                yield checks.require_rank_below, sources, 1, "has a class of its own"
        elif function is operator.getitem:
            yield from self._for_subscript(marked, call)
        elif is_known and name in ("matmul", "dot") and len(call.args) == 2:
            left, right = call.args
            yield checks.note_product, self._new(marked, call), first, self.of(right), left, right
        elif is_known and name in ("transpose", "permute_dims") and len(given) == 1:
            yield checks.note_transpose, self._new(marked, call), sources
            self._note_view(marked, *given, *call.results)
        elif is_known and (name in _REDUCTIONS or name in _SCANS):
            yield from self._for_reduction(marked, call, name)
        elif name in _RELABELLING or name in ("transpose", "permute_dims"):
            if first:
                yield checks.require_rank_below, first, 1, f"has its own {name}"
        elif operations.is_operator(function) or (is_known and name in _ELEMENTWISE):
            yield from self._for_elementwise(marked, call)
        elif rule is None or not ignores_labels(function):
            yield checks.require_rank_below, sources, 1, "gives an object, and this code may know"
        elif name in ("asarray", "asanyarray", "ravel"):
            self._note_view(marked, *given)

    def _for_elementwise(self, marked: Call, call: Call) -> Iterator[Check]:
        given = operands_of(call)
        parts = [self.of(each) for each in given if self.of(each)]
        objects = [each for each in variables_in(*given) if operations.may_overload(each.type)]
        sources = self.of(*given)
        if objects or len(set(parts)) > 1 or (len(parts) > 1 and sources & self.lasting):
            yield checks.require_aligned, sources, *objects
        if call.effect is Effect.MUTATES:
            yield from self._for_write(marked, call.args[0])
        self._give(sources, *call.results)

    def _for_subscript(self, marked: Call, call: Call) -> Iterator[Check]:
        array, key = call.args
        if not isinstance(array.type, types.Num):
            yield checks.require_same_rows, self.of(key), array
        if not (sources := self.of(array)):
            return
        source = 0 if types.is_scalar(key.type) else self._new(marked, call)
        yield checks.note_subscript, source, sources, key, self.of(key)
        if key.type == types.Object(slice) or getattr(key, "kind", None) is slice:
            self._note_view(marked, array, *call.results)

    def _for_reduction(self, marked: Call, call: Call, name: str) -> Iterator[Check]:
        if not (sources := self.of(*call.args[:1])):
            return
        yield checks.require_complete, sources, call.args[0]
        axis = call.kwargs.get("axis", call.args[1] if len(call.args) > 1 else Const(None))
        has_axis = axis.type != types.NONE and name not in ("argmax", "argmin")
        if name in _SCANS:
            self._give(sources, *call.results)
        elif has_axis:
            yield checks.note_reduction, self._new(marked, call), sources, axis
        if not has_axis and not self._is_total(call, name):
            yield checks.require_rank_below, sources, 2, "reduces a DataFrame column by column"

    def _is_total(self, call: Call, name: str) -> bool:
        """Tell whether a reduction with no axis covers all of a DataFrame, as in `.sum().sum()`."""
        is_function = call.args[0] not in self._receivers and name not in (*_SCANS, "reduce")
        if is_function and _pandas_version() >= 3:
            return True
        users = [use.user for each in call.results for use in self.def_use.uses.get(each, ())]
        return (
            name in ("all", "any", "max", "mean", "min", "prod", "sum")
            and len(users) == 1
            and getattr(users[0], "function", None) is call.function
        )


def _pandas_version() -> int:
    return int(getattr(sys.modules.get("pandas"), "__version__", "0").partition(".")[0])


def _only_shows(sink: Call) -> bool:
    """Tell whether a sink prints, formats or checks, and so keeps nothing that had labels."""
    if operations.is_one_of(sink.function, (setattr, operator.setitem)):
        return False
    return sink.results[0].type in (types.NONE, types.Object(str)) or operations.makes_exception(
        sink
    )


def _example_of(value: Operand, def_use: DefUse, tables: Tables) -> Any:
    """Return what a value is in this call, if it is one of the tables or a column of one."""
    match def_use.definitions.get(value):
        case Call(function=function, args=[Var() as table, Const(str(name))]) if table in tables:
            frame = tables[table]
            is_read = function is operator.getitem or (
                function is getattr and not hasattr(type(frame), name)
            )
            return frame[name] if is_read and frame.ndim == 2 and name in frame else None
    return tables.get(value) if isinstance(value, Var) else None


def _refuse_if_certain(flow: _Flow, statement: Statement, check: Check) -> None:
    """Try a check on the tables as they are now, so as to choose the tape before anything runs."""
    owners = map(flow.def_use.owners.get, flow.def_use.points[statement].blocks)
    kernel, *args = check
    if any(isinstance(owner, If) for owner in owners) or kernel not in _TRIED_EARLY:
        return
    found = {each: flow.examples[each] for each in args[0] if flow.examples.get(each) is not None}
    labels = {source: example.axes for source, example in found.items()}
    if kernel is checks.require_complete:
        args[1] = np.nan if any(each.isna().to_numpy().any() for each in found.values()) else 0.0
    try:
        kernel(labels, *args)
    except EscapeError as error:
        raise CompileError(error.cause, USE_AUTO, statement.span.location) from None


def _placed(flow: _Flow, statement: Statement, check: Check) -> tuple[Statement, Check]:
    """Move a check out of the loops that could be machine code, making it stricter if need be."""
    loops = flow.def_use.loops(flow.def_use.points[statement])
    loop = next((each for each in loops if not flow.converts_within(each)), None)
    if loop is None:
        return statement, check
    kernel, *args = check
    sources = flow.of(*operands_of(getattr(getattr(statement, "function", 0), "call", statement)))
    if not sources & flow.made_within(loop):
        if kernel is checks.note_subscript and args[0] == 0:
            return loop, (checks.require_positions, args[1])
        if kernel is checks.require_rank_below or (
            kernel is checks.require_aligned and not args[1:]
        ):
            return loop, check
    if flow.has_pandas:
        return statement, check
    return loop, (checks.require_rank_below, sources, 1, "keeps its labels in this loop")


def _with_effects(program: Program, def_use: DefUse, tables: Tables) -> Iterator[Statement]:
    """Yield the statements after which the function could not run again unseen."""
    for group in Aliases(program, def_use).groups:
        if group.external or group.foreign:
            yield from group.writes
    from_pandas = set(tables)
    for call in (each for each in def_use.statements if isinstance(each, Call)):
        if _only_reads_pandas(call, from_pandas):
            from_pandas.update(call.results)
        elif is_outward(call):
            yield call


def _only_reads_pandas(call: Call, from_pandas: set[Var]) -> bool:
    function = call.function
    constants = [each.value for each in operands_of(call) if isinstance(each, Const)]
    calls_back = any(callable(each) and not isinstance(each, type) for each in constants)
    if calls_back or "inplace" in call.kwargs:
        return False
    if not call.args or call.args[0] not in from_pandas:
        pandas = sys.modules.get("pandas")
        return pandas is not None and operations.is_one_of(
            function, (pandas.Series, pandas.DataFrame, pandas.concat, pandas.read_csv)
        )
    if isinstance(function, Method):
        pandas, name = sys.modules["pandas"], function.name
        is_method = hasattr(pandas.Series, name) or hasattr(pandas.DataFrame, name)
        return is_method and (name == "to_numpy" or not name.startswith(_EFFECTS))
    is_read = may_consume(call) or function in (kernels.indexable, kernels.has_item)
    return is_read or not is_outward(call)


def _rewrite(
    block: Block,
    flow: _Flow,
    additions: dict[Statement | None, list[Check]],
    labels: Var,
    is_last: bool,
) -> None:
    """Put the checks in a block, and take the marks out."""

    def operand(argument: Any, is_source: bool = False) -> Operand:
        if isinstance(argument, frozenset):
            return Const(tuple(operand(each, True).value for each in sorted(argument)))  # type: ignore[union-attr]
        if isinstance(argument, Var | Const | Pack):
            return argument
        return Const(-argument if is_source and argument in flow.lasting else argument)

    def call(check: Check, at: Statement) -> Call:
        kernel, *rest = check
        args = [operand(each, not position) for position, each in enumerate(rest)]
        origin = Origin(is_sink=True)
        return Call(
            [Var(types.NONE)], kernel, [labels, *args], {}, at.span, Effect.ORDERED, origin=origin
        )

    statements: list[Statement] = []
    has_noted = False
    for statement in block.statements:
        for check in additions.get(statement, ()):
            if check[0] is not checks.note_effect or not has_noted:
                statements.append(call(check, statement))
            has_noted |= check[0] is checks.note_effect
        function = getattr(statement, "function", None)
        if isinstance(statement, Call) and function is kernels.plain:
            statement.args[2:] = [operand(flow.numbers[statement], True)]
        if not operations.is_one_of(function, (differs, reduces_by_method)) and not isinstance(
            function, Expansion
        ):
            statements.append(statement)
    if is_last and statements:
        statements += [call(check, statements[-1]) for check in additions.get(None, ())]
    block.statements = statements
