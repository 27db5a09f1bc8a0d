"""Calls of the library, which takes each matrix as an address and two strides, and of NumPy's."""

from __future__ import annotations

from tapec.backends.native.codegen.text import NULL, Code, i32, i64, suffix_of, type_of
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.library import linalg
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.nodes import ARGSORT, DRAW, FOURIER, LAPACK, NONZERO, Routine


def write_routine(values: Values, routine: Routine) -> None:
    status = _WRITERS.get(routine.name, _factorise)(values, routine)
    if routine.status is not None and status:
        values.bind(routine.status, values.w.convert("zext", status, "i64"))


def _matrices(values: Values, views: list[View]) -> list[Code]:
    return [part for view in views for part in (values.address(view), *map(values, view.strides))]


def _multiply(values: Values, routine: Routine) -> None:
    (left, right), (out,) = routine.inputs, routine.outputs
    sizes, matrices = (
        map(values, (*out.shape, left.shape[1])),
        _matrices(values, [left, right, out]),
    )
    accumulates = i32(int(routine.options.get("accumulate", False)))
    values.w.call("void", f"tapec.matmul.{suffix_of(out.dtype)}", *sizes, *matrices, accumulates)


def _factorise(values: Values, routine: Routine) -> Code:
    matrices = _matrices(values, [*routine.inputs, routine.outputs[0]])
    rows, columns = routine.inputs[-1].shape
    symbol = linalg.symbol_for(routine.name, rows.known, columns.known)
    return values.w.call("i32", symbol, values(rows), values(columns), *matrices)


def _draw(values: Values, routine: Routine) -> None:
    w, (addresses, *inputs), out = values.w, routine.inputs, routine.outputs[0]
    state, function = (w.load("ptr", values.address(addresses), 8 * k) for k in (0, 1))
    args = [state, *(w.load(type_of(each.dtype), values.address(each)) for each in inputs)]
    w.store(_call_at(values, function, type_of(out.dtype), *args), values.address(out))


def _nonzero(values: Values, routine: Routine) -> Code:
    (mask,), (out,) = routine.inputs, routine.outputs
    args = values.address(mask), values(mask.size), values.address(out)
    return values.w.call("i64", "tapec.nonzero", *args)


def _argsort(values: Values, routine: Routine) -> Code:
    (keys,), (order,) = routine.inputs, routine.outputs
    function = values.w.load(
        "ptr", Code("ptr", f"@tapec.data.argsort.{routine.options['routine']}")
    )
    args = values.address(keys), values.address(order), values(keys.size), NULL
    return _call_at(values, function, "i32", *args)


def _fourier(values: Values, routine: Routine) -> None:
    w, (source, scale), (out,) = values.w, routine.inputs, routine.outputs
    loop = Code("ptr", f"@tapec.data.fourier.{routine.options['loop']}")
    addresses = w.words([values.address(each) for each in (source, scale, out)])
    sizes = w.words([*map(values, (*source.shape[:2], out.shape[1]))])
    rows, numbers = (
        [values(8 * each.shape[2] * (each.shape[1] if is_row else 1)) for each in (source, out)]
        for is_row in (True, False)
    )
    steps = w.words([rows[0], i64(0), rows[1], *numbers])
    _call_at(values, w.load("ptr", loop), "void", addresses, sizes, steps, w.load("ptr", loop, 8))


def _lapack(values: Values, routine: Routine) -> None:
    """Call as Fortran does, with the length of each letter at the end."""
    function = Code("ptr", f"@tapec.data.lapack.{routine.options['routine']}")
    lengths = [i64(1) for each in routine.outputs if each.dtype.itemsize == 1]
    arguments = *map(values.address, routine.outputs), *lengths
    _call_at(values, values.w.load("ptr", function), "void", *arguments)


def _call_at(values: Values, function: Code, result: str, *args: Code) -> Code:
    instruction = f"call {result} {function.name}({', '.join(map(str, args))})"
    if result != "void":
        return values.w.new(result, instruction)
    values.w.line(f"  {instruction}")
    return NULL


_WRITERS = {
    "matmul": _multiply,
    DRAW: _draw,
    NONZERO: _nonzero,
    ARGSORT: _argsort,
    FOURIER: _fourier,
    LAPACK: _lapack,
}
