"""Loads and stores of scalars and vectors, for any stride. Only the active lanes touch memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tapec.backends.native.codegen.text import (
    Code,
    Writer,
    counting,
    i64,
    suffix_of,
    type_of,
    vector_of,
)

# Up to this stride, loading the whole span and dropping the gaps beats loading each lane.
WIDEST_SPAN = 4


class Place(NamedTuple):
    dtype: np.dtype
    base: Code
    #: The offset of the first lane, in elements.
    start: Code
    #: The stride from lane to lane, or else a vector with the offset of each.
    step: int | Code
    #: None for a scalar.
    lanes: int | None
    #: So many of the first lanes, or those of a mask.
    active: int | Code
    notes: str

    @property
    def scalar(self) -> str:
        return type_of(self.dtype, stored=True)

    @property
    def suffix(self) -> str:
        return f", align {self.dtype.itemsize}{self.notes}"


def mask_of(active: int | Code, lanes: int) -> Code:
    if isinstance(active, Code):
        return active
    return counting([int(lane < active) for lane in range(lanes)], "i1")


def load(w: Writer, place: Place) -> Code:
    first = w.offset(place.base, place.start, place.scalar)
    if place.lanes is None or place.step == 0:
        value = w.load(place.scalar, first, notes=place.suffix)
        value = value if place.lanes is None else w.splat(value, place.lanes)
    else:
        value = _load_vector(w, place, first, place.lanes)
    if place.dtype.kind == "b":
        return w.compare("icmp ne", value, Code(value.type, "zeroinitializer"))
    return value


def _load_vector(w: Writer, place: Place, first: Code, lanes: int) -> Code:
    step, active, type_ = place.step, place.active, vector_of(place.scalar, lanes)
    if isinstance(active, int) and isinstance(step, int) and abs(step) <= WIDEST_SPAN:
        # The gaps lie between elements of the array, and so inside its allocation.
        reach = (active - 1) * step
        low = w.offset(first, min(reach, 0), place.scalar)
        span = w.load(vector_of(place.scalar, abs(reach) + 1), low, notes=place.suffix)
        # Idle lanes get zeros. LLVM 22 miscompiles a shuffle that repeats the last lane into them.
        zero = abs(reach) + 1
        picks = [lane * step - min(reach, 0) if lane < active else zero for lane in range(lanes)]
        return span if step == 1 and active == lanes else w.shuffle(span, picks)
    zeros, suffix = Code(type_, "zeroinitializer"), suffix_of(place.dtype, lanes)
    if step == 1:
        return w.call(type_, f"llvm.masked.load.{suffix}.p0", *_masked(place, first, lanes), zeros)
    if isinstance(active, int):
        for lane in range(active):
            item = w.load(place.scalar, _lane_address(w, place, first, lane), notes=place.suffix)
            zeros = w.new(type_, f"insertelement {zeros}, {item}, i32 {lane}")
        return zeros
    offsets = step if isinstance(step, Code) and step.type != "i64" else None
    if offsets is None:
        stride = w.splat(i64(step) if isinstance(step, int) else step, lanes)
        offsets = w.binary("mul", stride, counting(range(lanes), "i64"))
    addresses = w.new(vector_of("ptr", lanes), f"getelementptr {place.scalar}, {first}, {offsets}")
    name = f"llvm.masked.gather.{suffix}.v{lanes}p0"
    return w.call(type_, name, *_masked(place, addresses, lanes), zeros)


def _masked(place: Place, address: Code, lanes: int) -> tuple[Code, Code, Code]:
    return address, Code("i32", str(place.dtype.itemsize)), mask_of(place.active, lanes)


def _lane_address(w: Writer, place: Place, first: Code, lane: int) -> Code:
    step = place.step
    if isinstance(step, int):
        return w.offset(first, step * lane, place.scalar)
    if step.type == "i64":
        return w.offset(first, w.binary("mul", step, lane), place.scalar)
    return w.offset(first, w.new("i64", f"extractelement {step}, i32 {lane}"), place.scalar)


def store(w: Writer, place: Place, value: Code, combine: Callable[..., Code] | None) -> None:
    """Store a value, or `combine(lanes, old, value)`. Lanes that may coincide go one by one."""
    lanes, active = place.lanes, place.active
    first = w.offset(place.base, place.start, place.scalar)
    if lanes is None or place.step == 1:
        here = place._replace(base=first, start=i64(0))
        value = combine(lanes, load(w, here), value) if combine else value
        value = w.convert("zext", value, vector_of(place.scalar, lanes))
        if lanes is None or active == lanes:
            w.store(value, first, notes=place.suffix)
        elif isinstance(active, int):
            w.store(w.shuffle(value, range(active)), first, notes=place.suffix)
        else:
            name = f"llvm.masked.store.{suffix_of(place.dtype, lanes)}.p0"
            w.call("void", name, value, *_masked(place, first, lanes))
        return

    def store_lane(lane: int) -> None:
        single = place._replace(base=_lane_address(w, place, first, lane), start=i64(0), lanes=None)
        store(
            w, single, w.new(type_of(place.dtype), f"extractelement {value}, i32 {lane}"), combine
        )

    for lane in range(active if isinstance(active, int) else lanes):
        if isinstance(active, int):
            store_lane(lane)
        else:
            is_active = w.new("i1", f"extractelement {active}, i32 {lane}")
            with w.unless(w.binary("xor", is_active, 1)):
                store_lane(lane)
