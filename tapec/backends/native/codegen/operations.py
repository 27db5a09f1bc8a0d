"""Each operation of the loop IR as LLVM instructions, on scalars or vectors alike.

None of them traps or gives poison, whatever its operands are, and none is allowed any fast-math.
"""

from __future__ import annotations

import numpy as np

from tapec.backends.native import library
from tapec.backends.native.codegen.text import Code, Writer, literal, suffix_of, type_of, vector_of
from tapec.backends.native.loading import jit

_FLOAT_OPCODES = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_FLOAT_PREDICATES = {"less": "olt", "less_equal": "ole", "equal": "oeq", "not_equal": "une"}
_FLOAT_INTRINSICS = {"absolute": "fabs"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}
_INTEGER_OPCODES = {
    **{"add": "add", "subtract": "sub", "multiply": "mul"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
}
_C_NAMES = {
    **{name: name for name in ("erf", "erfc", "lgamma", "tgamma", "cbrt", "hypot")},
    **{name: name for name in ("exp", "exp2", "expm1")},
    **{name: name for name in ("log", "log2", "log10", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("power", "whole_power"), "pow"),
}
_BINARY = ("hypot", "atan2", "pow")

# Each copy of `exp` and its kin slows LLVM down by more than the one before.
_MOST_INLINED = 32
_PURE = "nobuiltin nounwind willreturn memory(none)"

DECLARATIONS = "\n".join(
    f"declare {type_} @{name}{ending}({', '.join([type_] * (1 + (name in _BINARY)))}) {_PURE}"
    for name in dict.fromkeys(_C_NAMES.values())
    for type_, ending in (("double", ""), ("float", "f"))
)


def operate(w: Writer, op: str, dtype: np.dtype, lanes: int | None, *args: Code) -> Code:
    """Emit an operation on operands of one dtype."""
    return (_on_floats if dtype.kind == "f" else _on_integers)(w, op, dtype, lanes, *args)


def _on_floats(w: Writer, op: str, dtype: np.dtype, lanes: int | None, *args: Code) -> Code:
    a, suffix = args[0], suffix_of(dtype, lanes)
    if op in _FLOAT_OPCODES:
        return w.binary(_FLOAT_OPCODES[op], *args)
    if op in _FLOAT_PREDICATES:
        return w.compare(f"fcmp {_FLOAT_PREDICATES[op]}", *args)
    if op in _FLOAT_INTRINSICS:
        return w.call(a.type, f"llvm.{_FLOAT_INTRINSICS[op]}.{suffix}", *args)
    # A scalar outside loops can afford the C library, and then has the bits that it has in Python.
    if op in library.ELEMENTARY and (lanes or w.is_in_loop or op not in _C_NAMES):
        w.inlined += 1
        hint = " noinline" if w.inlined > _MOST_INLINED else ""
        return w.new(
            a.type, f"call {a.type} @tapec.{op}.{suffix}({', '.join(map(str, args))}){hint}"
        )
    match op:
        case "negative":
            return w.new(a.type, f"fneg {a}")
        case "fmod":
            return w.binary("frem", *args)
        case "minimum" | "maximum":
            # The first select is the processor's own instruction, which keeps a NaN only in `b`.
            beats = w.compare("fcmp olt" if op == "minimum" else "fcmp ogt", *args)
            return w.select(w.compare("fcmp uno", a, a), a, w.select(beats, *args))
    name, scalar = _C_NAMES[op] + "f" * (dtype.itemsize == 4), type_of(dtype)
    if lanes is None:
        return w.call(scalar, name, *args)
    for lane in range(lanes):
        items = [w.new(scalar, f"extractelement {arg}, i32 {lane}") for arg in args]
        a = w.new(a.type, f"insertelement {a}, {w.call(scalar, name, *items)}, i32 {lane}")
    return a


def _on_integers(w: Writer, op: str, dtype: np.dtype, lanes: int | None, *args: Code) -> Code:
    a, b = args[0], args[-1]
    sign = "s" if dtype.kind == "i" else "u"

    def number(value: int) -> Code:
        return literal(value, dtype, lanes)

    if op in _INTEGER_OPCODES:
        return w.binary(_INTEGER_OPCODES[op], a, b)
    match op:
        case "less" | "less_equal":
            return w.compare(f"icmp {sign}{'lt' if op == 'less' else 'le'}", a, b)
        case "equal" | "not_equal":
            return w.compare("icmp eq" if op == "equal" else "icmp ne", a, b)
        case "minimum" | "maximum":
            return w.select(
                w.compare(f"icmp {sign}{'lt' if op == 'minimum' else 'gt'}", a, b), a, b
            )
        case "negative":
            return w.binary("sub", number(0), a)
        case "invert":
            return w.binary("xor", a, number(-1))
        case "absolute":
            return w.call(a.type, f"llvm.abs.{suffix_of(dtype, lanes)}", a, Code("i1", "false"))
        case "left_shift" | "right_shift":
            bits = 8 * dtype.itemsize
            is_within = w.compare("icmp ult", b, number(bits))
            if op == "right_shift" and sign == "s":
                return w.binary("ashr", a, w.select(is_within, b, number(bits - 1)))
            shifted = w.binary("shl" if op == "left_shift" else "lshr", a, b)
            return w.select(is_within, shifted, number(0))
    return _divide(w, op, dtype, lanes, a, b)


def _divide(w: Writer, op: str, dtype: np.dtype, lanes: int | None, a: Code, b: Code) -> Code:
    """Round towards minus infinity, and give zero for a division by zero, as NumPy does."""
    zero, one, minus_one = (literal(value, dtype, lanes) for value in (0, 1, -1))
    by_zero = w.compare("icmp eq", b, zero)
    if dtype.kind == "u":
        opcode = "udiv" if op == "floor_divide" else "urem"
        return w.select(by_zero, zero, w.binary(opcode, a, w.select(by_zero, one, b)))
    # The most negative integer over -1 would trap too.
    traps = w.binary("or", by_zero, w.compare("icmp eq", b, minus_one))
    divisor = w.select(traps, one, b)
    left = w.binary("srem", a, divisor)
    opposed = w.compare("icmp slt", w.binary("xor", left, b), zero)
    rounds_up = w.binary("and", opposed, w.compare("icmp ne", left, zero))
    if op == "remainder":
        return w.binary("add", left, w.select(rounds_up, b, zero))
    quotient = w.binary("sub", w.binary("sdiv", a, divisor), w.select(rounds_up, one, zero))
    return w.select(traps, w.binary("mul", a, b), quotient)


def _truncated(w: Writer, value: Code, old: np.dtype, new: np.dtype, lanes: int | None) -> Code:
    """Make a float an integer. One that is NaN or does not fit gets what the CPU gives NumPy."""

    def saturated(dtype: np.dtype) -> Code:
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{suffix_of(dtype, lanes)}"
        return w.call(type_of(dtype, lanes), f"{name}.{suffix_of(old, lanes)}", value)

    wide = np.dtype(np.int32 if np.can_cast(new, np.int32) else np.int64)
    if not jit.host().is_x86:
        return w.convert("trunc", saturated(wide if new.itemsize < 4 else new), type_of(new, lanes))
    least = -(1 << 8 * wide.itemsize - 1)
    size = w.call(value.type, f"llvm.fabs.{suffix_of(old, lanes)}", value)
    fits = w.compare("fcmp olt", size, literal(-least, old, lanes))
    exact = w.convert("fptosi", value, type_of(wide, lanes))
    result = w.select(fits, exact, literal(least, wide, lanes))
    if new == np.uint64:
        result = w.select(
            w.compare("fcmp ogt", value, literal(0, old, lanes)), saturated(new), result
        )
    return w.convert("trunc", result, type_of(new, lanes))


def cast(w: Writer, value: Code, old: np.dtype, new: np.dtype, lanes: int | None) -> Code:
    type_ = type_of(new, lanes)
    widens = old.kind == "b" or new.itemsize > old.itemsize
    if old.kind == new.kind == "f":
        return w.convert("fpext" if widens else "fptrunc", value, type_)
    if old.kind == "f":
        return _truncated(w, value, old, new, lanes)
    if new.kind == "f":
        return w.convert("sitofp" if old.kind == "i" else "uitofp", value, type_)
    return w.convert("trunc" if not widens else "sext" if old.kind == "i" else "zext", value, type_)


def overflows(w: Writer, op: str, lanes: int | None, a: Code, b: Code) -> Code:
    flags, suffix = vector_of("i1", lanes), suffix_of(np.dtype(np.int64), lanes)
    pair = w.call(f"{{{a.type}, {flags}}}", f"llvm.s{op[:3]}.with.overflow.{suffix}", a, b)
    return w.new(flags, f"extractvalue {pair}, 1")
