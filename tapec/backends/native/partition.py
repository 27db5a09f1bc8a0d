"""Splits a function into regions of machine code, and a host in Python that calls them.

Each maximal run of statements that might be lowered becomes a region. A loop or a branch that holds
a statement which must stay in Python stays there too, with regions in its blocks. The function
itself is not changed: host and regions share its statements.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from tapec.artifacts.deferred import at_hand
from tapec.backends import python
from tapec.backends.native.compiling import RegionCompiler
from tapec.backends.native.loading.conventions import is_supported, packed
from tapec.backends.native.loading.meters import Meter
from tapec.backends.native.loading.records import Records
from tapec.backends.native.loading.region import Region
from tapec.backends.native.lowering import data_lists, list_uses, obstacle, opens_stack
from tapec.backends.native.lowering.builder import complex_lowering_of
from tapec.backends.native.reasons import in_users_words
from tapec.ir import nodes as ir
from tapec.ir import types, verifier
from tapec_runtime import kernels

# A region may be split, and its parts again, this many times over.
_MOST_SPLITS = 24
# What a run without a loop must do to be worth compiling, in operations on scalars.
_WORTHWHILE, _ARRAY_OPERATION, _ARRAY_FUNCTION = 8, 3, 5
_TOO_LITTLE = "it is too little work to be worth compiling"


class Partition(NamedTuple):
    """What became of a function's statements."""

    regions: list[Region]
    #: The statements that the host runs itself, and why.
    reasons: dict[ir.Statement, str]


class _Partitioner:
    def __init__(
        self, function: ir.Function, refused: Mapping[ir.Statement, str], splits: int
    ) -> None:
        self.regions: list[Region] = []
        self.reasons: dict[ir.Statement, str] = {}
        self._refused, self._splits = refused, splits
        originals = ir.functions_of(function)
        self._hosts = {old: ir.Function(old.name, old.parameters, ir.Block()) for old in originals}
        for old, host in self._hosts.items():
            self._uses = _uses_in(old.body.statements) + Counter(ir.variables_in(*old.body.yields))
            self._lists = list_uses.private_lists(old)
            # Packing a list takes time by its length, so it is not done on every pass of a loop.
            self._top = old.body if old is function else None
            paired: set[Any] = {each.args[0] for each in old.body.statements if _is_pairing(each)}
            self._data = paired if splits else data_lists.read_in_loops(old)
            # A list is machine code's only if that leaves all that is done to it in one region.
            regions, reasons = self.regions[:], dict(self.reasons)
            body = self._block(old.body)
            while crossing := self._lists.intersection(_uses_in(body.statements)):
                self._lists -= crossing
                self.regions, self.reasons = regions[:], dict(reasons)
                body = self._block(old.body)
            host.body = body
        self.host = self._hosts[function]

    def _block(self, block: ir.Block) -> ir.Block:
        statements: list[ir.Statement] = []
        run: list[ir.Statement] = []
        defined: set[ir.Var] = set()
        is_pure = True
        # A stack or an empty list is made by the one region that uses it, or else by the host.
        unopened = list(filter(self._opens, block.statements))
        data = self._data if block is self._top else set()
        for statement in itertools.filterfalse(self._opens, block.statements):
            if _is_pairing(statement):
                continue
            reads_data = (
                data_lists.is_reading(statement) and list_uses.subject_of(statement) in data
            )
            reason = self._refused.get(statement) if reads_data else self._reason(statement)
            if reason is None:
                run.append(statement)
                defined.update(ir.results_of(statement))
                is_pure &= _is_pure(statement)
                continue
            self.reasons[statement] = reason
            # What needs nothing from the run, and cannot be told from it, goes ahead of it.
            if not (is_pure and _is_pure(statement) and defined.isdisjoint(_uses_in([statement]))):
                statements += self._region(run, unopened, data)
                run, defined, is_pure = [], set(), True
            statements.append(self._hosted(statement))
        statements += self._region(run, unopened, data)
        return ir.Block([*map(self._opening, unopened), *statements], block.yields)

    def _opens(self, statement: Any) -> bool:
        is_list = list_uses.makes_list(statement) and not statement.args
        is_private = is_list and statement.results[0] in self._lists
        return opens_stack(statement) or (is_private and statement not in self._refused)

    def _opening(self, call: Any) -> ir.Statement:
        pushes = (each for each in self.reasons if isinstance(each, ir.Push))
        is_pythons = not opens_stack(call) or any(push.stack in call.results for push in pushes)
        return (
            call
            if is_pythons
            else dataclasses.replace(call, function=Records, effect=ir.Effect.ORDERED)
        )

    def _hosted(self, statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.If(then=then, orelse=orelse):
                return dataclasses.replace(
                    statement, then=self._block(then), orelse=self._block(orelse)
                )
            case ir.Loop():
                body = self._block(statement.body)
                body.statements[:0] = self._metering(statement)
                return dataclasses.replace(statement, body=body)
            case ir.Invoke():
                return dataclasses.replace(statement, callee=self._hosts[statement.callee])
        return statement

    def _metering(self, loop: ir.Loop) -> list[ir.Statement]:
        """Count the passes of a user's loop, unless inner loops or large arrays do its work."""
        inside = list(ir.walk(loop.body))
        results = [result for each in inside for result in ir.results_of(each)]
        has_arrays = 2 * sum(types.is_array(each.type) for each in results) > len(results)
        if loop.span.derived or has_arrays or any(isinstance(each, ir.Loop) for each in inside):
            return []
        known = ((x, self._refused.get(x) or self.reasons.get(x)) for x in inside)
        causes = ((x, in_users_words(x, why)) for x, why in known if why and why != _TOO_LITTLE)
        culprit, cause = next((x for x in causes if x[1]), (loop, self.reasons[loop]))
        meter = ir.Const(Meter(len(inside) + 1, str(cause), culprit.span.location))
        return [ir.Call([], ir.Method("count"), [meter], {}, loop.span, ir.Effect.ORDERED)]

    def _reason(self, statement: ir.Statement) -> str | None:
        """Say why a statement cannot be in a region, as far as can be told before it runs."""
        if self._splits > _MOST_SPLITS:
            return "too much of the code around it has no machine code"
        if statement in self._refused:
            return self._refused[statement]
        if list_uses.concerns(statement, self._lists):
            return None
        if not ir.blocks_of(statement):
            return obstacle(statement) or _odd_type(statement)
        for inner in ir.walk(ir.Block([statement])):
            if inner in self._refused or isinstance(inner, ir.Invoke):
                return f"line {inner.span.location.line} inside it runs in Python"
        nested = list(ir.walk(ir.Block([statement])))
        odd = list(filter(None, map(_odd_dtype, nested)))
        # Lowering would refuse so many callbacks, and leave a detour on every call.
        return odd[0] if 3 * len(odd) > len(nested) else obstacle(statement)

    def _region(
        self, run: list[ir.Statement], unopened: list[ir.Statement], data: set[Any]
    ) -> list[ir.Statement]:
        uses = _uses_in(run)
        own = [
            call
            for call in unopened
            if all(0 < uses[stack] == self._uses[stack] for stack in ir.results_of(call))
        ]
        unopened[:] = [call for call in unopened if call not in own]
        run = own + run
        nested = list(ir.walk(ir.Block(run)))
        if sum(map(_weight, nested)) < _WORTHWHILE:
            self.reasons.update(dict.fromkeys(nested, _TOO_LITTLE))
            return run
        defined = {var for statement in nested for var in _defined_by(statement)}
        inputs = [var for var in uses if var not in defined]
        span = ir.Span(run[0].span.location)
        packs = [
            ir.Call([ir.Var(types.ANY)], packed, [x], {}, span, ir.Effect.ORDERED)
            for x in inputs
            if x in data
        ]
        inputs += [pack.results[0] for pack in packs]
        pairs = [
            ir.Call([], data_lists.pair, [*pack.args, *pack.results], {}, span) for pack in packs
        ]
        results = [var for statement in run for var in ir.results_of(statement)]
        outputs = [var for var in results if self._uses[var] > uses[var]]
        arrays = list({id(array): array for array in _constant_arrays(nested)}.values())
        parameters = [*inputs, *(ir.Var(types.type_of(array)) for array in arrays)]
        function = ir.Function("region", parameters, ir.Block([*pairs, *run], list(outputs)))
        split = functools.partial(compile_host, splits=self._splits + 1)
        self.regions.append(region := Region(at_hand(RegionCompiler(function, arrays, split))))
        args: list[ir.Operand] = [ir.Const(region), *inputs, *map(ir.Const, arrays)]
        return [
            *packs,
            ir.Call(outputs, ir.Method("run"), args, {}, span, ir.Effect.OPAQUE, len(outputs) > 1),
        ]


def compile_host(
    function: ir.Function, refused: Mapping[ir.Statement, str], splits: int = 0, doc: str = ""
) -> Callable[..., Any]:
    """Return the host as a Python function, whose deferred `partition` says what runs where."""
    parts = _Partitioner(function, refused, splits)
    verifier.after_pass(parts.host, *(region.compiler.function for region in parts.regions))
    compiled = python.compile_function(parts.host, doc=doc)
    vars(compiled)["partition"] = at_hand(Partition(parts.regions, parts.reasons))
    return compiled


def _is_pairing(statement: ir.Statement) -> TypeGuard[ir.Call]:
    return isinstance(statement, ir.Call) and statement.function is data_lists.pair


def _operands_in(statements: Iterable[ir.Statement]) -> list[ir.Operand]:
    return [x for each in statements for x in (*ir.operands_of(each), *ir.exits_of(each))]


def _uses_in(statements: list[ir.Statement]) -> Counter[ir.Var]:
    return Counter(ir.variables_in(*_operands_in(ir.walk(ir.Block(statements)))))


def _defined_by(statement: ir.Statement) -> list[ir.Var]:
    inner = [statement.index, *statement.carried] if isinstance(statement, ir.Loop) else []
    return [*ir.results_of(statement), *inner]


def _constant_arrays(statements: list[ir.Statement]) -> Iterable[np.ndarray]:
    operands = _operands_in(statements)
    for operand in operands:
        if isinstance(operand, ir.Pack):
            operands += operand.items
        elif isinstance(operand, ir.Const) and isinstance(operand.value, np.ndarray):
            yield operand.value


def _is_pure(statement: ir.Statement) -> bool:
    return not any(
        isinstance(each, ir.Store | ir.Push | ir.Pop | ir.Raise | ir.Invoke)
        or (isinstance(each, ir.Call) and each.effect != ir.Effect.PURE)
        for each in ir.walk(ir.Block([statement]))
    )


def _odd_dtype(statement: ir.Statement) -> str | None:
    for value in (*ir.operands_of(statement), *ir.results_of(statement)):
        match value.type:
            case types.Num(dtype) if dtype is not None and dtype == np.complex128:
                is_call = (
                    isinstance(statement, ir.Call) and statement.function is not kernels.absorbing
                )
                if is_call and not complex_lowering_of(statement.function):  # type: ignore[union-attr]
                    return "it has no machine code for complex numbers"
            case types.Num(dtype) if dtype is not None and not is_supported(dtype):
                return f"there is no machine code for {dtype}"
    return None


def _odd_type(statement: ir.Statement) -> str | None:
    operands = ir.operands_of(statement)
    if reason := _odd_dtype(statement):
        return reason
    if any(isinstance(x.type, types.Container) for x in (*operands, *ir.results_of(statement))):
        return "it works on a list or a dict"
    is_lookup = isinstance(statement, ir.Call) and statement.function in (
        operator.getitem,
        len,
        tuple,
    )
    if is_lookup and isinstance(operands[0], ir.Var) and isinstance(operands[0].type, types.Object):
        return "it looks into a Python object"
    return None


def _weight(statement: ir.Statement) -> int:
    if isinstance(statement, ir.Loop):
        return _WORTHWHILE
    values = [*ir.variables_in(*ir.operands_of(statement)), *ir.results_of(statement)]
    is_lookup = isinstance(statement, ir.Call) and statement.function in (
        operator.getitem,
        len,
        np.shape,
    )
    if is_lookup or all(types.is_scalar(x.type) for x in values):
        return 1
    # NumPy runs most of its functions, unlike its operators, an element at a time.
    is_function = isinstance(statement, ir.Call) and isinstance(statement.function, np.ufunc)
    return _ARRAY_FUNCTION if is_function else _ARRAY_OPERATION
