"""`nonzero(mask, count, found)`: writes the position of each true byte, and returns how many.

It tests a block of bytes at once, so a sparse mask costs little more than reading it.
"""

from __future__ import annotations

from tapec.backends.native.library.builder import BOOL, I64, POINTER, Builder, Type, Value, Variable
from tapec.backends.native.loading.jit import Target

PARAMETERS = (POINTER, I64, POINTER)
_BYTE, _BLOCK = Type("i8"), 64


def define(symbol: str, target: Target) -> str:
    b = Builder(target)
    mask, count, found = map(b.parameter, PARAMETERS)
    cursor, whole = Variable(b.value(I64, 0)), count & -_BLOCK

    def note(position: Value) -> None:
        found.offset(I64, cursor.get()).store(position)
        cursor.set(cursor.get() + 1)

    with b.loop(0, whole, _BLOCK) as start:
        are_true = ~mask.offset(_BYTE, start).load(Type("i8", _BLOCK)).equals(0)
        bits = Variable(b.emit(I64, f"bitcast {are_true} to i64"))
        with b.forever() as done:
            left = bits.get()
            b.leave(done, left.equals(0))
            note(start + b.call(I64, "llvm.cttz.i64", left, b.value(BOOL, 1)))
            bits.set(left & (left - 1))
    with b.loop(whole, count) as at, b.when(~mask.offset(_BYTE, at).load(_BYTE).equals(0)):
        note(at)
    b.finish(cursor.get())
    return b.define(symbol, I64, "noinline")
