"""Shadow memory: follows values through writes to arrays, whichever views are read later.

The data always stays in the user's own memory. Beside an allocation that was written, each trace
keeps a layer of cell numbers, one for each real element. A store gives the elements of its value
new cells and writes their numbers just as it writes the data, so NumPy itself settles broadcasting
and repeated indices. A load copies the data and the numbers. Both cost their own size.

No step ever sees a write: before an allocation's first one, the steps that hold a view of it get
copies, and after it every read is a copy.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tapec_runtime.dispatch import adopters
from tapec_runtime.errors import EscapeError
from tapec_runtime.locks import freed_by_fork
from tapec_runtime.tape.decisions import listeners
from tapec_runtime.tape.graph import FIRST_CELL, Node, Trace, context, escaped, recorders, root_of
from tapec_runtime.tape.steps import Lift, Picked, RuleStep, SameStep, Step, Wanted, fit, like

#: The element still is what it was when the tensor that is being read was made.
UNWRITTEN = 0
#: The element was overwritten with a constant.
CONSTANT = 1
#: The index of a read or a store of a whole view.
WHOLE = ...

_CELL = np.dtype(np.intp)
_lock = freed_by_fork()


class Memory:
    """An allocation that was written, with a layer for each trace that has seen a write."""

    def __init__(self, root: np.ndarray) -> None:
        self.root, self.shape = root, root.shape
        self.start, stop = byte_bounds(root)
        self.unit = root.real.itemsize
        self.size = (stop - self.start) // self.unit
        self.layers: dict[Trace, np.ndarray] = {}
        self._whole: dict[Trace, list[np.ndarray]] = {}
        #: The node of the latest store, if that was of the whole allocation.
        self.latest: Node | None = None

    def add_layer(self, trace: Trace) -> None:
        self.layers[trace], self.latest = np.zeros(self.size, _CELL), None
        self._whole[trace] = [self._cells_of(trace, part) for part in _parts(self.root)]

    def drop_layer(self, trace: Trace) -> None:
        del self.layers[trace], self._whole[trace]
        self.latest = None

    def cells(self, trace: Trace, view: np.ndarray) -> list[np.ndarray]:
        """Return views of the cell numbers of the real part and, if any, the imaginary part."""
        if view is self.root and view.shape == self._whole[trace][0].shape:
            return self._whole[trace]
        return [self._cells_of(trace, part) for part in _parts(view)]

    def _cells_of(self, trace: Trace, view: np.ndarray) -> np.ndarray:
        if not view.size:
            return np.zeros(view.shape, _CELL)
        offset, unit = view.__array_interface__["data"][0] - self.start, self.unit
        if view.itemsize != unit or offset % unit or view.dtype.kind != "f":
            error = EscapeError(
                f"An array of {self.root.dtype} with active values is viewed as {view.dtype}.",
                "Convert it with astype.",
            )
            raise escaped(error)
        strides = [stride // unit * _CELL.itemsize for stride in view.strides]
        start = offset // unit * _CELL.itemsize
        return np.ndarray(view.shape, _CELL, self.layers[trace], start, strides)

    def holds_active(self, view: np.ndarray) -> bool:
        """Tell whether a value that is being recorded was stored in the view."""
        traces = [trace for trace in list(self.layers) if trace.is_recording()]
        if self.latest is not None and view.size and self.latest.traces == tuple(traces):
            return True
        if view.dtype.kind not in "fc":
            view = self.root
        return any((part >= FIRST_CELL).any() for t in traces for part in self.cells(t, view))


#: The allocations that were written, by the `id` of their root. While it is empty, reads are free.
written: dict[int, Memory] = {}
#: Those of them that belong to another object, such as a `bytearray` or an `mmap`.
borrowed: weakref.WeakSet[Memory] = weakref.WeakSet()


def memory_of(array: np.ndarray) -> Memory | None:
    if array.base is None:
        return written.get(id(array))
    root = root_of(array)
    memory = written.get(id(root))
    if memory is None and borrowed:
        require_not_lender(array)
        require_unmapped(getattr(root, "filename", None) or "")
    if memory is None and root.base is not None and _is_raw(root.base):
        require_unfollowed(byte_bounds(array)[0], array.nbytes)
    return memory


def require_not_lender(thing: Any) -> None:
    """Raise if active values were stored, through an array, in the buffer of this object."""
    try:
        view = thing if isinstance(thing, np.ndarray) else np.frombuffer(thing, np.uint8)
    except (TypeError, ValueError, BufferError):
        return
    for memory in list(borrowed):
        if np.may_share_memory(memory.root, view) and memory.holds_active(memory.root):
            raise _other_way()


def require_unmapped(path: Any) -> None:
    """Raise if active values were stored in an `np.memmap` of this file."""
    for memory in list(borrowed):
        with contextlib.suppress(OSError, ValueError):
            mapped = getattr(memory.root, "filename", None)
            if mapped and os.path.samefile(mapped, path) and memory.holds_active(memory.root):
                raise _other_way()


def _is_raw(owner: Any) -> bool:
    """Tell whether an array's base may be another array's memory, without saying whose."""
    owner = owner.obj if type(owner) is memoryview else owner
    return type(owner).__name__ == "PyCapsule" or hasattr(type(owner), "_b_base_")


def require_unfollowed(address: int, size: int) -> None:
    """Raise if any of these bytes belong to an array that holds active values."""
    for memory in list(written.values()):
        overlaps = memory.start - size < address < memory.start + memory.size * memory.unit
        if overlaps and memory.holds_active(memory.root):
            raise _other_way()


def _other_way() -> Exception:
    error = EscapeError(
        "Active values were stored in an array, and its memory is reached by another way.",
        "Use that same array, or a view of it.",
    )
    return escaped(error)


class LoadStep(Step):
    """Its parents are the node of what is unwritten, and the trace's cells for each part."""

    __slots__ = ("cells", "data", "trace")
    discards = True
    #: What was read. It is there only for a listener, and only as the step is added.
    data: Any

    def __init__(self, node: Node, parent: Node | None, trace: Trace, cells: list[Any]) -> None:
        self.node, self.trace, self.cells = node, trace, cells
        self.parents = (parent, *[trace.cells] * len(cells))

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        parts = [g] if len(self.cells) == 1 else [np.real(g), np.imag(g)]
        pairs = list(zip(self.cells, parts, strict=True))
        unwritten = None
        if self.parents[0] in wanted:
            kept = [np.where(cells == UNWRITTEN, part, 0.0) for cells, part in pairs]
            unwritten = kept[0] if len(kept) == 1 else kept[0] + 1j * kept[1]
        if self.trace.cells not in wanted:
            return (unwritten, *[None] * len(pairs))
        # A cell holds dL/dx for its own real number, whichever part of a complex one that is.
        pairs[1:] = [(cells, -part) for cells, part in pairs[1:]]
        shape = (self.trace.cell_count,)
        return (unwritten, *[Picked(shape, np.float64, cells, part) for cells, part in pairs])


class StoreStep(Step):
    """Puts a value in the cells at `index`. Its cotangent is that of those cells alone."""

    __slots__ = ("index", "is_complex", "sample")
    discards = True

    def __init__(self, trace: Trace, parent: Node, index: Any, value: Any, is_complex: bool):
        self.node, self.parents, self.index = trace.cells, (parent,), index
        self.sample, self.is_complex = value, is_complex

    def pull(self, g: Any, wanted: Wanted, careful: bool, lift: Lift) -> Sequence[Any]:
        shape = np.shape(self.sample)
        if self.is_complex:
            g = np.reshape(g, (2, *shape))
            g = g[0] - 1j * g[1]
        elif shape:
            g = np.reshape(g, shape)
        return (fit(g, self.sample),)


def load(memory: Memory, view: np.ndarray, index: Any, node: Node | None) -> Node | None:
    """Return the node of a copy of `view[index]`. `node` is that of its unwritten elements."""
    followers = recorders((node,)) if node is not None else ()
    layered = [trace for trace in list(memory.layers) if trace.is_recording()]
    is_whole = view is memory.root and index is WHOLE
    if (
        is_whole
        and view.shape == memory.shape
        and memory.latest is not None
        and memory.latest.traces == tuple(layered)
    ):
        return memory.latest
    loaded = Node()
    for trace in layered:
        cells = [part[index] for part in memory.cells(trace, view)]
        if type(cells[0]) is not np.ndarray:
            lowest, highest = min(cells), max(cells)
            stored = trace.scalar_cells.get(highest)
            if (
                stored is not None
                and len(layered) == len(cells) == 1
                and followers in ((), (trace,))
            ):
                return stored
        else:
            cells = [part.copy() for part in cells]
            lowest = min([part.min(initial=CONSTANT) for part in cells]) if followers else CONSTANT
            highest = max([part.max(initial=CONSTANT) for part in cells])
        parent = node if lowest == UNWRITTEN and trace in followers else None
        if parent is not None or highest >= FIRST_CELL:
            loaded.traces += (trace,)
            step = LoadStep(loaded, parent, trace, cells)
            step.data = view[index] if listeners else None
            trace.steps.append(step)
    for trace in followers:
        if node is not None and trace not in layered:
            loaded.traces += (trace,)
            trace.steps.append(SameStep(loaded, node))
    return loaded if loaded.traces else None


#: The library's object from which an array was read, by the `id` of the allocation; see `adopters`.
owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def prepare_store(view: np.ndarray, nodes: Iterable[Node | None]) -> Memory | None:
    """Get ready for a write to `view`, given its node and the value's. None: no trace cares."""
    root = root_of(view)
    memory = written.get(id(root))
    traces = [*recorders(nodes), *(trace for trace in context.traces if id(root) in trace.lent)]
    if memory is not None and all(trace in memory.layers for trace in traces):
        return memory
    if not traces:
        return None
    if root.dtype.kind not in "fc":
        error = EscapeError(
            f"An active value cannot be stored in memory that belongs to an array of {root.dtype}.",
            "Keep it in an ordinary array of floats.",
        )
        raise escaped(error)
    if type(root.base) is np.nditer:
        error = EscapeError(
            "An active value cannot be stored in the buffer of an np.nditer.",
            "Loop over np.ndindex.",
        )
        raise escaped(error)
    owner = owners.pop(id(root), None) if owners else None
    if owner is not None and type(owner) in adopters and root_of(owner.data) is root:
        adopters[type(owner)](owner, True)
    with _lock:
        if id(root) not in written:
            for trace in {*traces, *context.traces}:
                preserve(trace, root)
            written[id(root)] = Memory(root)
            if root.base is not None:
                borrowed.add(written[id(root)])
        memory = written[id(root)]
        for trace in traces:
            if trace not in memory.layers:
                memory.add_layer(trace)
    return memory


def new_cells(trace: Trace, count: int) -> int:
    """Return the first of some consecutive cell numbers that have not been used."""
    with _lock:
        trace.cell_count += count
        return trace.cell_count - count


def note_store(memory: Memory, view: np.ndarray, index: Any, value: Any, node: Node | None) -> None:
    """Record that `view[index] = value` has just been carried out."""
    followers = recorders((node,)) if node is not None else ()
    is_whole = view is memory.root and index is WHOLE and type(value) is np.ndarray
    is_alike = is_whole and value.shape == view.shape == memory.shape and value.dtype == view.dtype
    memory.latest = node if is_alike and len(memory.layers) == 1 else None
    for trace in list(memory.layers):
        parts = memory.cells(trace, view)
        numbers: Any = (CONSTANT, CONSTANT)
        if node is not None and trace in followers:
            is_complex = len(parts) == 2 and np.iscomplexobj(value)
            shape = getattr(value, "shape", ())
            count = getattr(value, "size", 1) * (1 + is_complex)
            first = new_cells(trace, count)
            if shape or is_complex:
                where: Any = slice(first, first + count)
                numbers = (
                    *np.arange(first, first + count).reshape(1 + is_complex, *shape),
                    CONSTANT,
                )
            else:
                where, numbers = first, (first, CONSTANT)
                if len(followers) == 1 and not np.iscomplexobj(value):
                    trace.scalar_cells[first] = node
            trace.steps.append(StoreStep(trace, node, where, value, is_complex))
        for part, number in zip(parts, numbers, strict=False):
            part[index] = number


def hold(array: np.ndarray, node: Node | None) -> None:
    """Have a plain array's memory hold the value of a node, whose numbers are there already."""
    if (recorders((node,)) or memory_of(array)) and (memory := prepare_store(array, (node,))):
        note_store(memory, array, WHOLE, array, node)


def forget(trace: Trace) -> None:
    """Drop the layers of a trace that has stopped, so that its arrays are plain again."""
    if written:
        with _lock:
            for key, memory in list(written.items()):
                if trace in memory.layers:
                    memory.drop_layer(trace)
                    if not memory.layers:
                        del written[key]


def release(root: np.ndarray) -> None:
    """Drop every layer of an allocation that will not be used again."""
    written.pop(id(root), None)


def preserve(trace: Trace, root: np.ndarray) -> None:
    """Give copies to the trace's steps that hold a view of `root`, which is about to change."""
    fresh = trace.steps[trace.indexed :]
    trace.indexed += len(fresh)
    for step in fresh:
        if isinstance(step, RuleStep) and step.plan.reads_values:
            several = isinstance(step.ans, (tuple, list))
            for held in (*step.values, *step.ans) if several else (*step.values, step.ans):
                if type(held) is np.ndarray:
                    trace.holders.setdefault(id(root_of(held)), []).append(step)
    copies: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def kept(held: Any) -> Any:
        if type(held) is not np.ndarray or root_of(held) is not root:
            return held
        if id(held) not in copies:
            copies[id(held)] = held, held.copy("K")
        return copies[id(held)][1]

    for holder in trace.holders.pop(id(root), ()):
        assert isinstance(holder, RuleStep)
        holder.values, ans = [kept(held) for held in holder.values], holder.ans
        several = isinstance(ans, (tuple, list))
        holder.ans = like(ans, [kept(part) for part in ans]) if several else kept(ans)


def _parts(array: np.ndarray) -> tuple[np.ndarray, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)
