"""The state of the rewriting: which values are tangents, and the nodes that stand for each."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from tapec.analysis import inference
from tapec.autodiff.batching.lanes import shape_of
from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.seeded import Seeded
from tapec.ir import types
from tapec.ir.nodes import UNDEFINED, Block, Const, Effect, Function, Operand, Pack, Var
from tapec.ir.program import Program
from tapec.ir.types import Form, Num
from tapec_runtime import dependence_graph

DOUBLE = np.dtype(np.float64)
SCALAR = Pack(tuple, ())
#: A scalar with more sources than this gets a node at once, for later ones to share.
_MOST_SOURCES = 16


def node_type(kind: types.Type) -> types.Type:
    match kind:
        case Num(_, ndim, form):
            return Num(DOUBLE, ndim, Form.SCALAR if form is Form.PYTHON else form)
        case types.Container(cls, item):
            return types.Container(cls, node_type(item))
        case types.Tuple(items, cls):
            return types.Tuple(tuple(map(node_type, items)), cls)
    return kind


def holds_nodes(kind: types.Type) -> bool:
    """Tell whether the zeros of a type can be overwritten by nodes, or be mixed with them."""
    match kind:
        case types.Container(_, item):
            return holds_nodes(item)
        case types.Tuple(items):
            return all(map(holds_nodes, items))
    return kind == types.NEVER or (isinstance(kind, Num) and kind.dtype == DOUBLE and kind.is_exact)


class Nodes(Seeded):
    def __init__(
        self,
        b: DerivativeBuilder,
        program: Program,
        seeds: Mapping[Var, Operand],
        graph: Var,
        examine: Var,
    ) -> None:
        super().__init__(b, program, seeds)
        self.graph, self.examine = graph, examine
        #: The values that depend on the point, and so may differ at the next call.
        self.varied = self.downstream_of(program.watched)
        #: For each callee, the positions of its tangents.
        self.passed: dict[Function, set[int]] = {}
        #: The sources of each scalar, as an ordered set. It gets a node only once it needs one.
        self.sources: dict[Operand, dict[Operand, None]] = {}
        self._made: dict[tuple[Block, frozenset[Operand]], Operand] = {}
        self._nodes: dict[Operand, Operand] = {}
        for seed, nodes in seeds.items():
            self.define(seed, nodes)

    is_tangent = Seeded.is_seeded

    def refuse(self, what: str) -> NoReturn:
        self.b.refuse(f"The compiler cannot find the pattern of a derivative through {what}.")

    def define(self, tangent: Var, nodes: Operand) -> None:
        self._nodes[tangent] = nodes
        if types.is_scalar(tangent.type):
            self.sources[tangent] = {nodes: None}

    def phi(self, variable: Var) -> Var:
        """Return what takes the place of a value that a region or a stack hands over."""
        if not self.is_tangent(variable):
            return variable
        self.define(variable, nodes := Var(node_type(variable.type), variable.name))
        return nodes

    def of(self, value: Operand) -> Operand:
        """Return a tangent's nodes. What stands in a tangent's place, but is none, is zero."""
        if value in self._nodes:
            return self._nodes[value]
        if value in self.sources:
            return self._joining(self.sources[value])
        if isinstance(value, Pack):
            return Pack(value.kind, tuple(map(self.of, value.items)))
        if types.is_scalar(value.type):
            return Const(np.float64(0))
        if isinstance(value.type, Num):
            return self.zeros(shape_of(self, value), value.type)
        if not (value is UNDEFINED or value.type == types.NONE or holds_nodes(value.type)):
            self.refuse(f"a {value.type}")
        return value

    def _joining(self, sources: dict[Operand, None]) -> Operand:
        if len(sources) == 1:
            return next(iter(sources))
        key = self.b.block, frozenset(sources)
        if key not in self._made:
            self._made[key] = self.new(SCALAR, *sources)
        return self._made[key]

    def join_scalars(self, result: Var, terms: list[Operand]) -> None:
        sources = {source: None for term in terms for source in self.sources[term]}
        is_few = len(sources) <= _MOST_SOURCES
        self.sources[result] = sources if is_few else {self._joining(sources): None}

    def zeros(self, shape: Operand, like: Num) -> Var:
        return self.b.emit(np.zeros, [shape], Num(DOUBLE, like.ndim, Form.ARRAY))

    def new(self, shape: Operand, *sources: Operand) -> Var:
        """Add nodes of a shape, each of which depends on all that it broadcasts against."""
        rank = len(shape.type.items) if isinstance(shape.type, types.Tuple) else None
        kind = Num(DOUBLE, rank, None if rank is None else Form.ARRAY if rank else Form.NUMPY)
        args = [self.graph, shape, *sources]
        return self.b.emit(dependence_graph.new_nodes, args, kind, Effect.MUTATES)

    def item_type(self, container: Operand) -> Num:
        if not isinstance(kind := getattr(container.type, "item", None), Num):
            self.refuse("these nested containers")
        return kind

    def accumulate(self, target: Operand, index: Operand, tangent: Operand) -> None:
        """Add what stands for `np.add.at(target, index, tangent)`."""
        old = self.call(operator.getitem, target, index)
        terms = [*self.sources.get(tangent, ())] or [self.of(tangent)]
        if inference.is_basic(index):
            self.store(target, index, self.new(shape_of(self, old), old, *terms))
            return
        # Where an index is repeated one of its new nodes stays, and that one gets all the terms.
        self.store(target, index, self.new(shape_of(self, old), old))
        staying = self.call(operator.getitem, target, index)
        for term in terms:
            given = [self.graph, staying, term]
            self.b.emit(dependence_graph.connect, given, types.NONE, Effect.MUTATES)
