"""Remembers the digits with which active numbers have been written out.

Text carries no derivative, and is passed around unseen. So each trace keeps these digits, and the
fallback refuses to differentiate through what is parsed from them.

Digits are *dormant* if they were rounded, since `round` has no derivative to lose, or went only to
a console or a log. They are woken once they turn up in a file.
"""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tapec_runtime.nests import builtin_leaves
from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.graph import Node, plain, recorders, with_digits

NUMBER = re.compile(r"(?<![A-Za-z\d.])\d+\.?\d*(?:[eE][-+]?\d+)?")
# A format, or a conversion of `%`, with at most four decimals.
_ROUNDING = re.compile(r"\.[0-4][efgEFG%]?$|[di]$")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_CONVERSION = re.compile(r"%(?:\([^)]*\))?[-+ #\d.*]*[a-zA-Z]")


class Digits:
    """The digits of one trace's numbers. Texts are searched only when a parser has run."""

    def __init__(self) -> None:
        #: When the first number was written out, by the clock of files.
        self.since = time.time()
        #: The nodes of the numbers.
        self.nodes: dict[Node, None] = {}
        #: Some have been written to a file; some may have reached another program.
        self.are_filed = self.are_abroad = False
        #: By `id`, the objects of uninstrumented classes that were given some, or made from them.
        self.holders: dict[int, Any] = {}
        self._awake: set[str] = set()
        self._dormant: set[str] = set()
        self._values: set[float] = set()
        self._pending: list[tuple[Callable[[], Iterable[str]], bool]] = []

    def add(self, find: Callable[[], Iterable[str]], is_dormant: bool) -> None:
        self._pending.append((find, is_dormant))

    @property
    def awake(self) -> set[str]:
        pending, self._pending = self._pending, []
        for find, is_dormant in pending:
            (self._dormant.update if is_dormant else self._wake)(find())
        return self._awake

    def _wake(self, numbers: Iterable[str]) -> None:
        for number in numbers:
            self._awake.add(number)
            value = float(number)
            self._values.update((value, float(np.float32(min(value, _LARGEST_FLOAT32)))))

    def spell_any(self, floats: np.ndarray) -> bool:
        """Tell whether an element of this array is what some of the digits that are awake mean."""
        sizes = np.abs(floats.real).ravel()
        if len(sizes) > len(self._values):
            return bool(np.isin(sizes, list(self._values)).any())
        return not self._values.isdisjoint(sizes.tolist())

    def are_in(self, text: str, *, wake: bool = False) -> bool:
        awake, found = self.awake, NUMBER.findall(text)
        if wake:
            self._wake(self._dormant.intersection(found))
        return bool(found) if self.are_abroad else not awake.isdisjoint(found)


def _numbers_in(text: str, data: Any, is_whole_text: bool) -> Iterator[str]:
    """Yield the numbers in a text that may be `data`, and not a count, a label or a constant."""
    parts = [abs(data.real), abs(data.imag)] if np.ndim(data) == 0 else []
    for number in NUMBER.findall(text):
        if number.isdigit():
            is_data = float(number) in parts[:1] or (bool(parts) and len(number) > 4)
        else:
            mantissa, _, exponent = number.lower().partition("e")
            unit = float(f"1e{int(exponent or 0) - len(mantissa.partition('.')[2])}")
            is_near = any(abs(float(number) - part) <= unit for part in parts)
            is_data = is_whole_text or is_near or not parts
        if is_data:
            yield number


def _note(text: Callable[[], str], value: Any, is_whole_text: bool, is_dormant: bool) -> None:
    data, node = read(value)
    for trace in recorders((node,)):
        assert node is not None
        digits = with_digits.get(trace) or with_digits.setdefault(trace, Digits())
        digits.nodes[node] = None
        digits.add(lambda: _numbers_in(text(), data, is_whole_text), is_dormant)


def formatted(text: str, value: Any, spec: str = "", *, is_output: bool = False) -> str:
    """Remember the text that `format(value, spec)` gave, and return it."""
    _note(lambda: text, value, True, is_output or bool(_ROUNDING.search(spec)))
    return text


def formatted_unseen(value: Any) -> None:
    """Remember a number that uninstrumented code gives to `%`, with an unknown precision."""
    number = float(value._primal)
    specs = (f".{precision}{style}" for precision in range(5, 18) for style in "efg")
    texts = (format(number, spec) for spec in specs)
    joined = functools.cache(lambda: " ".join(text for text in texts if len(text) > 6))
    _note(joined, value, True, False)


def interpolated(text: str, values: Any, template: str = "") -> str:
    """Remember a text that shows these values among other things, perhaps by `template % ...`."""
    conversions = _CONVERSION.findall(template)
    is_rounded = bool(conversions) and all(map(_ROUNDING.search, conversions))
    for value in filter(is_active, builtin_leaves(values)):
        _note(lambda: text, value, False, is_rounded)
    return text


def logged(arguments: tuple[Any, ...]) -> None:
    """Remember what a call that prints or logs these arguments may write."""
    values = list(filter(is_active, builtin_leaves(arguments)))
    bare = plain(arguments) if values else ()

    def text() -> str:
        start = next((at for at, each in enumerate(bare) if type(each) is str), 0)
        rest = bare[start + 1 :]
        try:
            return str(bare[start] % (rest[0] if [*map(type, rest)] == [dict] else rest))
        except (TypeError, ValueError, LookupError):
            return " ".join(map(str, bare))

    for value in values:
        _note(text, value, False, True)
