"""Calls of the library, which takes each matrix as an address and two strides."""

from __future__ import annotations

from tapec.backends.native.codegen.text import Code, i32, suffix_of, type_of
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.library import linalg
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.nodes import DRAW, NONZERO, Routine


def write_routine(values: Values, routine: Routine) -> None:
    def matrix(view: View) -> list[Code]:
        return [values.address(view), *map(values, view.strides)]

    w, (out, *_) = values.w, routine.outputs
    if routine.name == DRAW:
        addresses, *inputs = routine.inputs
        state, function = (w.load("ptr", values.address(addresses), 8 * k) for k in (0, 1))
        args = [state, *(w.load(type_of(each.dtype), values.address(each)) for each in inputs)]
        call = f"call {type_of(out.dtype)} {function.name}({', '.join(map(str, args))})"
        w.store(w.new(type_of(out.dtype), call), values.address(out))
        return
    if routine.name == NONZERO:
        (mask,) = routine.inputs
        args = [values.address(mask), values(mask.size), values.address(out)]
        count = w.call("i64", "tapec.nonzero", *args)
        if routine.status is not None:
            values.bind(routine.status, count)
        return
    matrices = [part for view in (*routine.inputs, out) for part in matrix(view)]
    if routine.name == "matmul":
        sizes = map(values, (*out.shape, routine.inputs[0].shape[1]))
        accumulates = i32(int(routine.options.get("accumulate", False)))
        w.call("void", f"tapec.matmul.{suffix_of(out.dtype)}", *sizes, *matrices, accumulates)
        return
    rows, columns = routine.inputs[-1].shape
    symbol = linalg.symbol_for(routine.name, rows.known, columns.known)
    status = w.call("i32", symbol, values(rows), values(columns), *matrices)
    if routine.status is not None:
        values.bind(routine.status, w.convert("zext", status, "i64"))
