"""The stacks that a region shares with its host, each of which is a `Records` there.

Pushes go to a stack of the region's own, which is deposited as it leaves. If they include arrays,
the region has an arena to itself, and hands over the blocks that are still in use along with the
records. Pops read words that are on loan.
"""

from __future__ import annotations

from tapec.backends.native.codegen import boxing
from tapec.backends.native.codegen.frame import RAISED, Frame
from tapec.backends.native.codegen.stacks import StackCode
from tapec.backends.native.codegen.text import NULL, Code, i64
from tapec.backends.native.loading import objects
from tapec.backends.native.loading.conventions import UNDERFLOW
from tapec.backends.native.loading.records import MEMORY
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.nodes import Program, Stack

DECLARATIONS = """
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare i64 @PyObject_Size(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
"""


def _words(stack: Stack) -> int:
    return sum(2 if slot == MEMORY else 1 for slot in stack.layout[0]) if stack.layout else 0


class Deposit(StackCode):
    """A shared stack that the region pushes to, or only measures."""

    def __init__(self, frame: Frame, stack: Stack, notes: str) -> None:
        super().__init__(frame, _words(stack), notes)
        self._before = self.w.call("i64", "PyObject_Size", frame.w.known[stack][0])

    def count(self) -> Code:
        return self.w.binary("add", super().count(), self._before)

    def words(self) -> Code:
        return self.w.call("ptr", "PyBytes_FromStringAndSize", self.base, self._used())


class Loan:
    """A shared stack that the region pops."""

    def __init__(self, frame: Frame, stack: Stack, mismatch: str) -> None:
        self.w = w = frame.w
        records, self._size = w.known[stack][0], 8 * max(_words(stack), 1)
        lent = w.call("ptr", "PyObject_CallOneArg", frame.constant("lend", stack.layout), records)
        frame.expect(lent, RAISED)
        w.call("void", "Py_DecRef", lent)  # The stack keeps it.
        w.require(w.compare("icmp ne", lent, frame.constant("none")), mismatch)
        self._data, self._block = w.load("ptr", lent, objects.DATA), frame.borrowed(lent)
        self._count = w.cell("i64")
        w.store(w.call("i64", "PyObject_Size", records), self._count)

    def count(self) -> Code:
        return self.w.load("i64", self._count)

    def pop(self, types: list[str]) -> list[Code]:
        w = self.w
        w.require(w.compare("icmp ne", self.count(), 0), UNDERFLOW)
        w.store(left := w.binary("sub", self.count(), 1), self._count)
        record = w.offset(self._data, w.binary("mul", left, self._size))
        words = [w.load(type_, record, 8 * k) for k, type_ in enumerate(types)]
        # An array is an address and a block, and its block of old is gone.
        for k in [k for k, type_ in enumerate(types) if type_ == "ptr"][1::2]:
            words[k] = self._block
        return words


class Sharing:
    def __init__(self, frame: Frame, program: Program) -> None:
        self._frame = frame
        self._users: dict[Stack, set[type]] = {}
        for each in nodes.walk(program.body):
            if isinstance(each, nodes.Push | nodes.Pop | nodes.Measure) and each.stack.shared:
                self._users.setdefault(each.stack, set()).add(type(each))
        self.stacks: dict[Stack, Deposit | Loan] = {}
        pushed = [stack for stack, users in self._users.items() if nodes.Push in users]
        self._keeps_memory = any(MEMORY in stack.layout[0] for stack in pushed)

    def enter(self, mismatch: str, notes: str) -> Code:
        """Guard the layouts of what will be popped, and then return an arena, or null."""
        frame = self._frame
        for stack, users in self._users.items():
            is_popped = nodes.Pop in users
            self.stacks[stack] = (
                Loan(frame, stack, mismatch) if is_popped else Deposit(frame, stack, notes)
            )
        return frame.w.call("ptr", "arena.create" if self._keeps_memory else "arena.enter")

    def changes(self) -> Code | None:
        """Return what has happened to the stacks, as `records.update` takes it."""
        frame, w, changes = self._frame, self._frame.w, []
        for stack, code in self.stacks.items():
            records = w.known[stack][0]
            if isinstance(code, Loan):
                parts = [w.call("ptr", "PyLong_FromLongLong", code.count())]
            elif nodes.Push in self._users[stack]:
                w.call("void", "Py_IncRef", layout := frame.constant("layout", stack.layout))
                parts = [layout, code.words()]
                code.close()
            else:
                continue
            w.call("void", "Py_IncRef", records)
            changes.append(boxing.box_tuple(frame, [records, *parts]))
        return boxing.box_tuple(frame, changes) if changes else None

    def leave(self, result: Code, changes: Code | None, arguments: list[Code]) -> Code:
        """Leave the arena and apply the changes. Return the result, or null if that fails."""
        frame, w = self._frame, self._frame.w
        owned = [result, changes or NULL]
        if self._keeps_memory:
            owned.append(w.call("ptr", "arena.surrender", frame.arena))
        else:
            w.call("void", "arena.leave", frame.arena)
        if changes is None:
            return result
        for item in owned:
            frame.expect(item, RAISED)
        given = owned + arguments * self._keeps_memory
        update = frame.constant("update")
        result = w.call("ptr", "PyObject_Vectorcall", update, w.words(given), i64(len(given)), NULL)
        for item in owned:
            w.call("void", "Py_DecRef", item)
        return result

    def unwind(self) -> None:
        frame, w = self._frame, self._frame.w
        if self._keeps_memory:
            w.call("void", "Py_DecRef", w.call("ptr", "arena.surrender", frame.arena))
        else:
            w.call("void", "arena.leave", frame.arena)
