"""Hides the calls of a user's function that only its derivative needs.

The function is first called as it would be without tapec. Further calls start from the state that
the first ones started from, show nothing, and are undone afterwards.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tapec_runtime.singular.events import OUTPUT_NAMES
from tapec_runtime.tape.graph import context
from tapec_runtime.tape.snapshots import Snapshot

# A function that uses one of these names may do something that cannot be undone.
_LASTING = frozenset(
    {"open", "input", "exec", "eval", "read", "readline", "readlines", "seek", "seterr", "stdin"}
    | {"save", "savez", "savez_compressed", "savetxt", "savemat", "save_npz", "tofile", "dump"}
    | {"to_csv", "to_excel", "to_hdf", "to_json", "to_parquet", "to_pickle", "to_sql", "plot"}
    | {"assign", "assign_add", "assign_sub", "os", "subprocess", "shutil", "pathlib", "matplotlib"}
)


@contextlib.contextmanager
def repeating() -> Iterator[None]:
    was_repeating, context.is_repeating = context.is_repeating, True
    try:
        yield
    finally:
        context.is_repeating = was_repeating


def can_undo(snapshot: Snapshot) -> bool:
    return not snapshot.reaches_outside and _LASTING.isdisjoint(snapshot.names)


def may_print(snapshot: Snapshot) -> bool:
    return not OUTPUT_NAMES.isdisjoint(snapshot.names - {"log"})


class Repeats:
    """For a solver's rule. Made before it runs, from the functions and arguments that it gets."""

    def __init__(self, *roots: Any) -> None:
        self._roots = () if context.is_repeating else roots
        self._before = Snapshot(self._roots, all_or_none=False, every_array=True)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        # A function that changed nothing is left alone, so that other threads' changes stand.
        has_effects = bool(self._before.changes())
        after = Snapshot(self._roots * has_effects, all_or_none=False, every_array=True)
        if has_effects:
            self._before.restore()
        try:
            with repeating():
                yield
        finally:
            after.restore()


class Rewinds:
    """For a whole call. Made after it, from a snapshot before it if the function changes state."""

    def __init__(self, roots: Any, before: Snapshot | None) -> None:
        self._before, self._after = before, Snapshot(roots, whole=True)
        #: Everything that the function may do can be held back or undone.
        self.is_possible = can_undo(self._after)
        #: The latest block changed something whose state before the call is not known.
        self.is_unsure = False
        self.may_print = may_print(self._after)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Run a block from the state before the call, and go back to that after it."""
        try:
            if self._before:
                self._before.restore()
            with repeating():
                yield
        finally:
            changes = self._after.changes()
            self._after.restore()
            self.is_unsure = not all(self._before and self._before.covers(x) for x in changes)
