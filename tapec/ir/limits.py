"""The limits on a program's size and depth, and the errors past them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from tapec.system import collector
from tapec.system.locks import compiling
from tapec_runtime.errors import USE_AUTO, CompileError, NestError

#: A program that grows past this many statements is given up.
MOST_STATEMENTS = 50_000
_RECURSION_LIMIT = 20_000


class Unavoidable(CompileError):
    """Running some part of the function as plain Python would not help, so nothing is retried."""


class TooLarge(Unavoidable):
    """A limit was passed, and no smaller part of the function is to blame."""


class Postponed(TooLarge):
    is_postponed = True


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Allow for the depth of the compiler's walks, which is a multiple of the user's nesting.

    The collector is paused too: scanning the growing IR again and again doubles the time.
    """
    with compiling, collector.paused():
        limit = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
            yield
        except NestError as error:  # It may be data that the tape has no need to walk.
            raise TooLarge(error.cause, USE_AUTO) from None
        except RecursionError:
            raise TooLarge("The function is nested too deeply to compile.", USE_AUTO) from None
        finally:
            sys.setrecursionlimit(limit)
