"""What a recording is made of: nodes name values, and a trace lists the steps between them.

Several traces may follow one node, and each then holds the same step. That is all that nesting
needs.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tapec_runtime import blame, nans
from tapec_runtime.dispatch import Traced
from tapec_runtime.locks import freed_by_fork
from tapec_runtime.nans.culprits import PlacedSteps
from tapec_runtime.thread_state import ThreadState

if TYPE_CHECKING:
    from tapec_runtime.tape.steps import Step

#: The owner of a trace that records on every thread.
EVERY_THREAD = object()
#: Cell numbers below this one stand for no recorded value; see `memory`.
FIRST_CELL = 2

_NUMPY_VALUES = (np.ndarray, np.generic)
_watching = freed_by_fork()


class Node:
    """The identity of one value, and the traces that follow it."""

    __slots__ = ("key", "traces")
    #: The hash of its value, once that has been asked for; see `keys`.
    key: int

    def __init__(self, traces: tuple[Trace, ...] = ()) -> None:
        self.traces = traces


class Trace:
    """The steps of one tape, in the order in which they ran."""

    def __init__(self, *, watches_variables: bool = False, records_itself: bool = False) -> None:
        self.steps: list[Step] = PlacedSteps() if nans.watching.get() else []
        #: The thread that is being recorded, `EVERY_THREAD`, or None.
        self.owner: object = None
        self.released = False
        self.watches_variables = watches_variables
        #: A sweep may run while this trace is still recording.
        self.records_itself = records_itself
        self.variables: dict[int, Any] = {}
        #: The first conversion that was refused, in case that error was swallowed.
        self.escape: Exception | None = None
        #: The allocations behind the watched arguments, by `id`.
        self.lent: dict[int, np.ndarray] = {}
        #: Stands for every element that was stored in an array, each in a numbered cell.
        self.cells = Node((self,))
        self.cell_count = FIRST_CELL
        self.scalar_cells: dict[int, Node] = {}
        #: For each allocation, the steps before `indexed` that hold a view of it.
        self.holders: dict[int, list[Step]] = {}
        self.indexed = 0
        #: Copies of large constants, which later steps share while the constant is unchanged.
        self.snapshots: dict[Any, np.ndarray] = {}
        #: By value, the first number that was hashed, and those that tie with it; see `keys`.
        self.keys: dict[Any, tuple[Node, dict[Any, Node]]] = {}
        #: What puts back the things that were changed for the time of the recording.
        self.at_stop: list[Callable[[], None]] = []

    def start(self, owner: object) -> None:
        self.owner = owner
        context.traces.append(self)
        self.at_stop.append(blame.start())

    def stop(self) -> None:
        self.owner = None
        while self.at_stop:
            self.at_stop.pop()()
        with_digits.pop(self, None)
        if self in context.traces:
            context.traces.remove(self)

    def release(self) -> None:
        """Free the steps. The trace never records again."""
        self.owner, self.released = None, True
        self.steps, self.escape, self.cells.traces = [], None, ()
        self.variables, self.lent, self.scalar_cells = {}, {}, {}
        self.holders, self.snapshots = {}, {}
        self.keys = {}
        with_digits.pop(self, None)

    def watch(self, node: Node) -> None:
        if self not in node.traces:
            with _watching:
                node.traces = (*(trace for trace in node.traces if not trace.released), self)

    def is_recording(self) -> bool:
        return self.owner is EVERY_THREAD or self.owner == threading.get_ident()


class _Context(ThreadState):
    #: The class of what is computed from a variable, where `tapec.function` overrides it.
    kind: type[Value] | None = None
    #: The user's code is running only for its derivative, and must show nothing; see `repeats`.
    is_repeating = False
    #: The sweep that is running is not recorded, even by a trace that follows its steps.
    is_silent = False
    #: How many of the calls that are running will have their pullbacks recorded, for tangents.
    transposes = 0

    def __init__(self) -> None:
        #: The traces that are open on this thread, outermost first.
        self.traces: list[Trace] = []

    def save(self) -> dict[str, Any]:
        return {**self.__dict__, "traces": self.traces[:]}

    def restore(self, saved: dict[str, Any]) -> None:
        traces = saved.get("traces", [])
        for trace in self.traces[::-1]:
            if trace not in traces:
                trace.stop()
        super().restore({**saved, "traces": [trace for trace in traces if trace.owner]})


context = _Context()
#: The recording traces whose numbers have been written out as text; see `digits`.
with_digits: dict[Trace, Any] = {}


def recorders(nodes: Iterable[Node | None]) -> tuple[Trace, ...]:
    """Return the traces that follow any of the nodes and are recording on this thread."""
    traces: tuple[Trace, ...] = ()
    for node in nodes:
        if node is not None and node.traces is not traces:
            traces = tuple(dict.fromkeys(traces + node.traces)) if traces else node.traces
    for trace in traces:
        if trace.owner is not EVERY_THREAD:
            return tuple([trace for trace in traces if trace.is_recording()])
    return traces


def escaped(error: Exception, traces: Iterable[Trace] | None = None) -> Exception:
    """Have traces remember an error, since NumPy or the user's `except` may swallow it.

    Unless they are given, they are those of the transforms that are running.
    """
    if traces is None:
        traces = [trace for trace in context.traces if trace.owner is EVERY_THREAD]
    for trace in traces:
        trace.escape = trace.escape or error
    return error


class Value(Traced):
    """A scalar or an array, with the node under which traces know it, if any does."""

    __slots__ = ("__weakref__", "_node", "_primal")
    #: The bare data. Its name is not `_data`, which `np.ma` reads from whatever it is given.
    _primal: Any
    _node: Node | None

    #: The class of results. Among an operation's operands, the highest `_rank` decides.
    _kind: ClassVar[type[Value]]
    _rank: ClassVar[int] = 0
    #: It shares memory and takes writes as the array that it stands for does.
    _mutable: ClassVar[bool] = False
    #: The mutable class, on which rules run whatever the class of their arguments.
    _standin: ClassVar[type[Value]]

    @property
    def _bare(self) -> Any:
        """The data as compiled code takes it: a user's tensor of rank zero is a scalar."""
        return self._primal if self._mutable else self._primal[()]

    @classmethod
    def _constant(cls, result: Any) -> Any:
        """Return what an operation on this class gives for a result that no trace follows."""
        raise NotImplementedError


def wrap(kind: type[Value], data: Any, node: Node | None) -> Any:
    """Make a value of class `kind` around `data`, which is not copied."""
    value = object.__new__(kind)
    value._primal = data
    value._node = node
    return value


def plain(argument: Any) -> Any:
    """Return the argument with each value, in containers and slices too, as its bare data."""
    cls = type(argument)
    if cls is list or cls is tuple:
        return cls([plain(part) for part in argument])
    if cls is dict:
        return {key: plain(part) for key, part in argument.items()}
    if cls is slice:
        return slice(plain(argument.start), plain(argument.stop), plain(argument.step))
    return argument._primal if isinstance(argument, Value) else argument


def is_inexact(data: Any) -> bool:
    """Tell whether bare data is a float or complex scalar or array, so can have a derivative."""
    if isinstance(data, _NUMPY_VALUES):
        return data.dtype.kind in "fc"
    return isinstance(data, (float, complex))


def root_of(array: np.ndarray) -> np.ndarray:
    """Return the array that stands for the allocation of which `array` is a view."""
    root, base = array, array.base
    lenders: tuple[Any, ...] = ()
    while base is not None:
        if isinstance(base, np.ndarray):
            root, base = base, base.base
            continue
        if any(base is each for each in lenders):  # Cython's own array is its own base.
            break
        lenders += (base,)
        if type(base) is np.nditer:
            base = _operand_of(base, root)
        else:
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return root


def _operand_of(iterator: np.nditer, view: np.ndarray) -> np.ndarray | None:
    try:
        return next((each for each in iterator.operands if np.may_share_memory(each, view)), None)
    except ValueError:  # The iterator has been closed.
        return None
