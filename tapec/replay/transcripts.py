"""Records one call, and makes a function of the lines."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.fallback import Recording
from tapec.ir.program import RECORDING
from tapec.replay.expressions import Name, Speller
from tapec.replay.recorder import Abandoned, Line, Recorder
from tapec.system.generated import defined
from tapec.system.signatures import Slot
from tapec_runtime import nests
from tapec_runtime.errors import CompileError, Diverged, Location
from tapec_runtime.singular.events import noticing
from tapec_runtime.tape import decisions
from tapec_runtime.tape.graph import Node, with_digits
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.memory import written
from tapec_runtime.tape.repeats import repeating


class Transcript(NamedTuple):
    """A call as the source of a function with the same arguments, and that source's globals."""

    source: str
    globals: dict[str, Any]
    lines: list[Line]
    #: It is equal for two calls just if they did the same, with the same constants.
    digest: str

    def function(self, original: Any) -> Callable[..., Any]:
        file = f"{RECORDING} {self.digest[:12]}>"
        made = defined("recorded", self.source, file, self.globals | {"Diverged": Diverged})
        made.in_place_of = original  # The tape runs that, which needs no checks.
        return made  # type: ignore[no-any-return]

    def parting(self, other: Transcript) -> Location | None:
        """Return the user's line at which two calls first did something different."""
        pairs = zip(self.lines, other.lines, strict=False)
        return next((a.location for a, b in pairs if a.text != b.text), None) or next(
            (line.location for line in self.lines if line.is_check), None
        )


class _Transcribing(Recording):
    def __init__(self) -> None:
        super().__init__(None, is_forward=False)
        self.recorder = self._trace.steps = Recorder()

    def watch(self, argument: Any, name: str) -> Any:
        watched = self._watched(argument)
        paths = _paths(argument, name, self.recorder.speller)
        for path, leaf in zip(paths, self._slots[-1][1], strict=True):
            if leaf:
                self.recorder.define(leaf[1], path, leaf[0])
        return watched

    def _close(self) -> None:
        self._has_text = self._trace in with_digits
        self._has_written = not written.keys().isdisjoint(self._trace.lent)
        super()._close()

    def result(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> str:
        with repeating(), noticing(None), decisions.listening(self.recorder.hear):
            self._call(function, args, kwargs, has_aux=False)
        if self._has_written:
            raise CompileError("The function writes to one of its arguments.")
        if self._has_text and any(isinstance(x, str | bytes) for x in nests.leaves(self.value)):
            raise CompileError("The function returns text, which may have its numbers in it.")
        return _spelled(self.value, map(self._output, self._outputs), self.recorder.speller)

    def _output(self, output: tuple[Any, Node | None]) -> Any:
        found = self.recorder.operand(*output)
        is_array = type(found) is np.ndarray  # Each call has to give one of its own.
        return Name(f"{self.recorder.speller.value(found)}.copy()") if is_array else found


def _paths(nest: Any, path: str, speller: Speller) -> Iterator[str]:
    """Yield the expression that reads each leaf."""
    if (parts := nests.children(nest)) is None:
        yield path
    for key, part in (parts or {}).items():
        is_item = isinstance(nest, list | tuple | dict)
        read = f"{path}[{speller.value(key)}]" if is_item else f"getattr({path}, {key!r})"
        yield from _paths(part, read, speller)


def _spelled(nest: Any, leaves: Iterator[Any], speller: Speller) -> str:
    if has_labels(nest):
        raise CompileError(f"The function returns a {type(nest).__name__}.")
    if (parts := nests.children(nest)) is None:
        return speller.value(next(leaves))
    given = {key: Name(_spelled(part, leaves, speller)) for key, part in parts.items()}
    if type(nest) in (list, tuple, dict):
        return speller.value(given if type(nest) is dict else type(nest)(given.values()))
    if not nests.is_plain_tuple(nest):
        raise CompileError(f"The function returns a {type(nest).__name__}.")
    return speller.call(type(nest), [*given.values()])


def _commented(lines: list[Line]) -> Iterator[str]:
    """Yield the lines, with the place that each run of them came from."""
    for location, run in itertools.groupby(lines, lambda line: line.location):
        if location:
            yield f"# {location.brief!r}"
        yield from (line.text for line in run)


def transcribe(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
) -> Transcript:
    """Call a function, showing nothing. Only the floats at `slots` vary in the transcript.

    Raises `CompileError` if it would not be the whole call, and whatever the call itself does.
    """
    call, positional, named = _Transcribing(), list(args), dict(kwargs)
    recorder = call.recorder
    for slot in slots:
        place: Any = named if isinstance(slot, str) else positional
        place[slot] = call.watch(place[slot], f"kwargs[{slot!r}]" if place is named else f"a{slot}")
    try:
        result = call.result(function, positional, named)
    except Abandoned:
        result = ""
    if recorder.error:
        raise recorder.error
    parameters = [*(f"a{position}" for position in range(len(args))), "**kwargs"]
    body = ["same = True", *_commented(recorder.lines)]
    body += ["if not same:", "    raise Diverged()", f"return {result}"]
    source = "\n    ".join([f"def recorded({', '.join(parameters)}):", *body]) + "\n"
    digest = hashlib.sha256(source.encode())
    for value in recorder.speller.globals.values():
        digest.update(value.tobytes() if type(value) is np.ndarray else b"")
    return Transcript(source, recorder.speller.globals, recorder.lines, digest.hexdigest())
