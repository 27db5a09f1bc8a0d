"""A command's output file, which must be none of the files that the command reads."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from tapec.cli.options import UsageError
from tapec.system import files

#: The files that the running command has opened to read.
_read: set[str] | None = None


class Outputs:
    def __init__(self, read: set[str]) -> None:
        # The user's code may change the working directory.
        self._folder, self._read = os.getcwd(), read

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[str]:
        """Give the path to write, unless that is a module or a file that has been read."""
        path = os.path.join(self._folder, name)
        # A module that came from its bytecode has not been opened.
        modules = [
            getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()]
        ]
        files.check_apart(path, [*self._read, *(m for m in modules if isinstance(m, str))])
        try:
            yield path
        except OSError as error:
            raise UsageError(f"cannot write {name}: {error.strerror}") from None


@contextlib.contextmanager
def watching_reads() -> Iterator[Outputs]:
    """Note what is read, by imports, example arguments or the function, to keep it safe."""
    global _read
    _start_listening()
    _read = set()
    try:
        yield Outputs(_read)
    finally:
        _read = None


@functools.cache
def _start_listening() -> None:
    sys.addaudithook(_note)


def _note(event: str, details: tuple[Any, ...]) -> None:
    if event == "open" and _read is not None:
        file, _, flags = details
        if isinstance(file, str | bytes | os.PathLike) and not flags & os.O_WRONLY:
            with contextlib.suppress(OSError):  # The working directory is gone.
                _read.add(os.path.join(os.getcwd(), os.fsdecode(file)))
