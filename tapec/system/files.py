"""Writes an output file whole or not at all, and never over a file that it was made from."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import threading
from collections.abc import Iterable

from tapec_runtime.errors import OptionError

Path = str | os.PathLike[str]


def check_apart(output: Path, inputs: Iterable[Path]) -> None:
    """Raise if writing `output` would replace one of `inputs`, by whatever name or link."""
    target = os.path.realpath(output)
    for each in inputs if os.path.isfile(target) else ():
        if os.path.isfile(each) and os.path.samefile(target, each):
            raise OptionError(
                f"Writing {os.fspath(output)} would overwrite the input {os.fspath(each)}.",
                "Choose another name for the output.",
            )


def write_whole(output: Path, content: bytes, inputs: Iterable[Path]) -> None:
    """Write a file, through any link to it. A failure leaves what was there before."""
    check_apart(output, inputs)
    try:
        if os.path.exists(output) and not os.path.isfile(output):  # A device or a pipe.
            with open(output, "wb") as file:
                file.write(content)
        else:
            _replace(os.path.realpath(output), content)
    except OSError as failure:
        raise type(failure)(failure.errno, failure.strerror, os.fspath(output)) from None


def _replace(target: str, content: bytes) -> None:
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    name = f".tapec-{os.getpid()}-{threading.get_ident()}.partial"
    partial = os.path.join(os.path.dirname(target), name)
    try:
        with open(partial, "wb") as file:
            file.write(content)
        if os.path.exists(target):
            shutil.copymode(target, partial)
        os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
