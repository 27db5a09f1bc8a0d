"""Spells a read of written memory in terms of the values that were stored there.

The tape numbers every stored element with a *cell*, and a read lists the cells that it saw. So the
written code needs no writes of its own, and views and aliases are already settled.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec.replay.expressions import Name, Speller
from tapec_runtime.tape.memory import CONSTANT, UNWRITTEN

# A larger array is gathered from each store in turn, and not written out element by element.
_LARGEST_WRITTEN_OUT = 36


class _Stored(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Its cells follow those of its real part, or this many cells further on.
    imaginary_offset: int = 0


class Loads:
    def __init__(
        self, speller: Speller, assign: Callable[[str], Name], emit: Callable[[str], None]
    ):
        self._speller, self._assign, self._emit = speller, assign, emit
        self._starts: list[int] = []
        self._stored: list[_Stored] = []

    def note_store(self, cells: int | slice, name: str, sample: Any, is_complex: bool) -> None:
        first, shape = cells.start if isinstance(cells, slice) else cells, np.shape(sample)
        dtype, size = np.result_type(sample), int(np.size(sample))
        self._starts.append(first)
        self._stored.append(_Stored(name, shape, dtype, size * is_complex))
        if is_complex:
            self._starts.append(first + size)
            self._stored.append(_Stored(f"np.imag({name})", shape, np.real(sample).dtype))

    def spelled(self, cells: list[Any], data: Any, unwritten: str | None) -> str:
        """Return an expression for `data`. `unwritten` is that of the array before any store."""
        data, parts = np.asarray(data), [np.asarray(each) for each in cells]
        if len(parts) == 2 and not self._are_whole(parts[0], parts[1], data):
            real, imaginary = (
                self._assign(self.spelled([part], take(data), unwritten and f"{name}({unwritten})"))
                for part, take, name in zip(
                    parts, (np.real, np.imag), ("np.real", "np.imag"), strict=True
                )
            )
            return f"{real} + 1j * {imaginary}"
        numbers = parts[0].ravel()
        is_old = (numbers == UNWRITTEN) & (unwritten is not None)
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        sources = {k: self._stored[k] for k in np.unique(owners[numbers > CONSTANT]).tolist()}
        if data.dtype.kind != "c":
            sources = {k: _real_part(each) for k, each in sources.items()}
        offsets = numbers - np.take([*self._starts, 0], owners)
        if is_old.any():
            sources[-1] = _Stored(str(unwritten), data.shape, data.dtype)
            offsets[is_old] = np.flatnonzero(is_old)
        owners[(numbers <= CONSTANT) & ~is_old] = -2
        return self._joined(sources, owners, offsets, data)

    def _are_whole(self, real: np.ndarray, imaginary: np.ndarray, data: np.ndarray) -> bool:
        """Tell whether both parts of each complex element came from one store."""
        for first, second, number in zip(real.flat, imaginary.flat, data.flat, strict=True):
            if first <= CONSTANT:
                is_whole = second == first
            elif offset := self._stored[bisect.bisect(self._starts, first) - 1].imaginary_offset:
                is_whole = second == first + offset
            else:
                is_whole = second == CONSTANT and number.imag == 0
            if not is_whole:
                return False
        return True

    def _joined(
        self, sources: dict[int, _Stored], owners: np.ndarray, offsets: np.ndarray, data: np.ndarray
    ) -> str:
        """`owners` has the source of each element, or none of them for a constant."""
        spell, dtype = self._speller.value, self._speller.value(data.dtype.type)
        first = sources.get(owners[0]) if owners.size else None
        is_one_store = (owners == owners[:1]).all() and (offsets == np.arange(data.size)).all()
        if (
            first
            and is_one_store
            and data.ndim
            and (first.shape, first.dtype) == (data.shape, data.dtype)
        ):
            return first.name
        if data.size <= _LARGEST_WRITTEN_OUT:
            elements = data.astype(object).ravel()
            for at, owner in enumerate(owners.tolist()):
                if source := sources.get(owner):
                    index = tuple(map(int, np.unravel_index(offsets[at], source.shape or (1,))))
                    elements[at] = Name(
                        source.name + self._speller.subscript(index) * bool(source.shape)
                    )
            nested = spell(elements.reshape(data.shape).tolist())
            return f"np.array({nested}, {dtype})" if data.ndim else f"{dtype}({nested})"
        # The code has to be the same at every point, so it must not hold the other elements.
        known = np.where(owners == -2, data.ravel(), 0)
        flat = self._assign(f"{spell(known)}.copy()")
        for owner, source in sources.items():
            (places,) = np.nonzero(owners == owner)
            taken = self._speller.subscript(_as_index(offsets[places]))
            value = f"np.ravel({source.name}){taken}" if source.shape else source.name
            self._emit(f"{flat}{self._speller.subscript(_as_index(places))} = {value}")
        return f"{flat}.reshape({data.shape})"


def _real_part(stored: _Stored) -> _Stored:
    if stored.dtype.kind != "c":
        return stored
    return _Stored(f"np.real({stored.name})", stored.shape, np.finfo(stored.dtype).dtype)


def _as_index(positions: np.ndarray) -> Any:
    """Return a slice or one position in place of an array of them, where that is the same."""
    first, steps = int(positions[0]), np.unique(np.diff(positions)).tolist()
    if not steps:
        return first
    is_regular = len(steps) == 1 and steps[0] > 0
    return slice(first, int(positions[-1]) + 1, steps[0]) if is_regular else positions
