"""Where the user's code is as an operation runs: its calls, and the pass of each loop in them."""

from __future__ import annotations

import ast
import contextlib
import itertools
import linecache
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from tapec_runtime.errors import Location, user_frames
from tapec_runtime.introspection import position_at

_MOST_CALLS = 10


class Pass(NamedTuple):
    """One pass of the loop on a line, counted from 1, and the item that its target got."""

    line: int
    number: int
    target: str = ""
    item: Any = None


class Call(NamedTuple):
    """A frame of the user's, at one instruction."""

    code: CodeType
    instruction: int
    line: int
    passes: tuple[Pass, ...]

    @property
    def location(self) -> Location:
        file = self.code.co_filename
        text = linecache.getline(file, self.line).strip()
        return Location(file, self.line, self.code.co_name, text)

    def expression(self) -> ast.AST | None:
        """Return the expression or statement that was running, if its source can be read."""
        first, last, start, end = position_at(self.code, self.instruction)
        if not (first and last):
            return None
        lines = [
            linecache.getline(self.code.co_filename, n).encode() for n in range(first, last + 1)
        ]
        lines[-1] = lines[-1][:end]
        text = b"".join(lines)[start:].decode(errors="replace")
        for spelling, mode in ((f"({text})", "eval"), (text, "exec")):
            with contextlib.suppress(SyntaxError, ValueError):
                match ast.parse(spelling, mode=mode):
                    case ast.Expression(node) | ast.Module([node]) if text:
                        return node
        return None


#: From the outermost call to the operation itself.
Place = tuple[Call, ...]

# For each frame that is in loops, by its `id`, their passes from the outermost.
_passes: dict[int, dict[object, Pass]] = {}


def here(outermost: int) -> Place:
    """Return the present place, as far out as the frame with this `id`."""
    calls = []
    for frame in itertools.islice(user_frames(), _MOST_CALLS):
        passes = tuple(_passes[id(frame)].values()) if id(frame) in _passes else ()
        calls.append(Call(frame.f_code, frame.f_lasti, frame.f_lineno, passes))
        if id(frame) == outermost:
            break
    return tuple(reversed(calls))


@contextlib.contextmanager
def _loop_in(frame: int, key: object) -> Iterator[dict[object, Pass]]:
    passes = _passes.setdefault(frame, {})
    try:
        yield passes
    finally:
        passes.pop(key, None)
        if not passes:
            _passes.pop(frame, None)


def counted(items: Iterable[Any], line: int, target: str) -> Iterator[Any]:
    """Return the items of a `for`, whose passes count in the frame that asks for them."""

    def passing(iterator: Iterator[Any], key: object) -> Iterator[Any]:
        with _loop_in(id(sys._getframe(1)), key) as passes:
            for number, item in enumerate(iterator, 1):
                passes[key] = Pass(line, number, target, item)
                yield item

    return passing(iter(items), object())


def repeating(line: int) -> contextlib.AbstractContextManager[Any]:
    """Return a block for the caller's `while` loop, each pass of which calls `again`."""
    return _loop_in(id(sys._getframe(1)), line)


def again(line: int) -> None:
    passes = _passes[id(sys._getframe(1))]
    passes[line] = Pass(line, passes[line].number + 1 if line in passes else 1)
