"""Notices numbers that come back from the text of active ones, through any uninstrumented call.

Once a trace has written a number out, each such call is looked at afterwards. If it was given the
digits, as text or in a file, the floats that it returns raise when a derivative has to cross them.
So do all that are parsed after the digits may have reached another program, whose answer they may
be. Printing and logging are never refused.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import numbers
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError
from tapec_runtime.nests import map_builtins
from tapec_runtime.tape.digits import NUMBER, Digits
from tapec_runtime.tape.graph import Value, escaped, is_inexact, with_digits
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.results import refused
from tapec_runtime.tape.tensor import NUMBERS

_WITHOUT_TEXT = NUMBERS | {np.ufunc, np.random.Generator, np.random.RandomState, type, type(None)}
_WRITERS = frozenset({"write", "writelines", "write_text", "write_bytes", "writerow", "writerows"})
_OTHER_PROGRAMS = ("subprocess", "urllib.request", "http.client", "socket", "_socket")
_STARTERS = frozenset({"system", "popen", "spawnv", "spawnvp", "posix_spawn", "posix_spawnp"})
# File systems stamp a file with a coarse clock, and some only with every other second.
_CLOCK_LAG, _COARSEST_CLOCK = 0.02, 2.0
_MOST_BYTES, _MOST_OBJECTS = 1 << 26, 20_000


def _recording() -> list[Digits]:
    return [digits for trace, digits in list(with_digits.items()) if trace.is_recording()]


def _error() -> EscapeError:
    return EscapeError(
        "An active value is turned into text and parsed again, which loses its derivative.",
        "Use the value itself, or give the code that reads it a rule with tapec.rules.adjoint. If "
        "it should\ncount as a constant, apply tapec.stop_gradient where it is turned into text.",
    )


def require_no_digits(text: Any) -> None:
    """Raise if an active number is about to be read from a text, or a list or array of them."""
    for digits in _recording():
        if any(map(digits.are_in, _texts([text], deep=isinstance(text, np.ndarray)))):
            raise escaped(_error())


def is_holder(thing: Any) -> bool:
    """Tell whether an object, such as a CSV reader, was made from the digits."""
    return any(id(thing) in digits.holders for digits in _recording())


def note_output(stream: Any, texts: Iterable[Any]) -> None:
    """Hear of texts that are written to a stream, or to a path."""
    if stream is None or stream is sys.stdout or stream is sys.stderr:
        return
    for digits in _recording():
        if [text for text in _texts(texts) if digits.are_in(text, wake=True)]:
            digits.are_filed = True
            with contextlib.suppress(AttributeError, OSError, ValueError):
                digits.are_abroad |= stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode)


def checked(function: Any, arguments: Sequence[Any], result: Any) -> Any:
    """Return the result of an uninstrumented call, unless that may have parsed active numbers."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if owner is not None and not isinstance(owner, ModuleType):
        arguments = (owner, *arguments)
    if all(map(_is_numeric, arguments)):
        return result
    if name in _WRITERS and arguments:
        note_output(arguments[0], arguments[1:])
        return result
    if isinstance(result, io.IOBase) and not result.closed and not result.readable():
        return result
    module = str(getattr(function, "__module__", None) or type(owner).__module__)
    starts_program = module.startswith(_OTHER_PROGRAMS) or name in _STARTERS
    for digits in _recording():
        if starts_program:
            is_given = any(digits.are_in(text, wake=True) for text in _texts(arguments))
            digits.are_abroad |= digits.are_filed or is_given
        if _is_parsed(digits, arguments, result):
            return map_builtins(functools.partial(_without_derivative, digits=digits), result)
    return result


def spells_active(key: Any) -> bool:
    """Tell whether a dict's key has the digits of an active number, as that of a cache may."""
    texts = filter(NUMBER.search, _texts([key]))
    return any(digits.are_in(text) for text in texts for digits in _recording())


def _is_numeric(argument: Any) -> bool:
    cls = type(argument)
    return cls in _WITHOUT_TEXT or (cls is np.ndarray and argument.dtype.kind in "biufc")


def _is_parsed(digits: Digits, arguments: Sequence[Any], result: Any) -> bool:
    in_files = [text for text in _files(arguments, digits) if digits.are_in(text, wake=True)]
    if not (digits.awake or digits.are_abroad):
        return False
    floats = list(_floats(result))
    is_held = any(id(each) in digits.holders for each in arguments)
    if in_files or is_held or any(map(digits.are_in, _texts(arguments))):
        kept = [each for each in (result, *arguments[:1]) if _may_keep_text(each)]
        digits.holders.update({id(each): each for each in kept})
        return bool(floats)
    if not floats:
        return False
    # A search of all that the arguments hold is slow, so a result must first be one of the numbers.
    if not (digits.are_abroad or any(map(digits.spell_any, floats))):
        return False
    if any(isinstance(each, (GeneratorType, map)) for each in arguments):  # They leave no trace.
        return True
    within = list(_within(arguments))
    return any(map(digits.are_in, (*_texts(within, deep=True), *_files(within, digits))))


def _may_keep_text(thing: Any) -> bool:
    """Tell whether an object may hold digits in a form that cannot be searched."""
    is_plain = type(thing).__module__ in ("builtins", "numpy") or isinstance(thing, os.PathLike)
    return not (is_plain or _is_stream(thing) or has_labels(thing) or isinstance(thing, Value))


def _without_derivative(result: Any, digits: Digits) -> Any:
    if is_inexact(result) and (type(result) is np.ndarray or np.isscalar(result)):
        return refused(result, list(digits.nodes), _error())
    if next(_floats(result), None) is not None:
        raise escaped(_error())
    return result


def _floats(result: Any) -> Iterator[np.ndarray]:
    """Yield the numbers of a result that could have had a derivative."""
    if isinstance(result, (Value, str, numbers.Integral)):
        return
    if has_labels(result):
        columns = [result] if result.ndim == 1 else [column for _, column in result.items()]
        yield from (np.asarray(each, float) for each in columns if each.dtype.kind == "f")
    elif isinstance(result, np.ndarray) and result.dtype.names:
        yield from _floats([result[name] for name in result.dtype.names])
    elif is_inexact(result):
        yield np.asarray(result)
    elif isinstance(result, numbers.Number):
        yield np.asarray(complex(result))  # type: ignore[call-overload]
    elif isinstance(result, (list, tuple, set, dict)):
        for part in result.values() if isinstance(result, dict) else result:
            yield from _floats(part)


def _texts(things: Iterable[Any], deep: bool = False) -> Iterator[str]:
    """Yield the texts among things and their lists. With `deep`, those of arrays too."""
    for thing in things:
        if isinstance(thing, str):
            yield thing
        elif isinstance(thing, (bytes, bytearray)):
            yield thing.decode("latin-1")
        elif type(thing) in (list, tuple) and not {float, int}.issuperset(map(type, thing)):
            yield from _texts(thing, deep)
        elif (
            deep
            and not isinstance(thing, Value)
            and (type(thing) is np.ndarray or has_labels(thing))
        ):
            array = np.asarray(thing)
            yield from _texts(array.ravel().tolist() if array.dtype.kind in "OSTU" else ())


def _files(things: Iterable[Any], digits: Digits) -> Iterator[str]:
    """Yield the contents of the streams and paths that may have been written since the digits."""
    oldest = digits.since - (_COARSEST_CLOCK if digits.are_filed else _CLOCK_LAG)
    for thing in things:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            if isinstance(thing, (io.StringIO, io.BytesIO)):
                yield from _texts([thing.getvalue()])
            elif isinstance(thing, (str, os.PathLike)):
                if _is_fresh(os.stat(thing), oldest):
                    with open(thing, "rb") as file:
                        yield from _texts([file.read(_MOST_BYTES)])
            elif _is_stream(thing) and _is_fresh(status := os.fstat(thing.fileno()), oldest):
                yield from _texts([_contents(thing.fileno(), status.st_size)])


def _is_stream(thing: Any) -> bool:
    return isinstance(thing, io.IOBase) or type(thing).__module__ == "tempfile"


def _is_fresh(status: os.stat_result, oldest: float) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_mtime >= oldest


def _contents(descriptor: int, size: int) -> bytes:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    try:
        os.lseek(descriptor, 0, os.SEEK_SET)
        return os.read(descriptor, min(size, _MOST_BYTES))
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


def _within(roots: Iterable[Any]) -> Iterator[Any]:
    """Yield the objects that are nearest to these, through containers and attributes."""
    found = {id(root): root for root in roots}
    queue = list(found.values())
    for thing in queue:
        yield thing
        is_closed = isinstance(thing, (type, ModuleType, FunctionType, Value))
        if len(queue) < _MOST_OBJECTS and not is_closed:
            parts = {id(part): part for part in gc.get_referents(thing) if id(part) not in found}
            found.update(parts)
            queue += parts.values()
