"""Locks that a forked child never finds held by a thread that it does not have."""

from __future__ import annotations

import os
import threading


def held_across_fork() -> threading.RLock:
    """Return a lock that a fork waits for. It takes such locks from the newest to the oldest."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def freed_by_fork() -> threading.RLock:
    """Return a lock for work that matters only to its own thread, and so may be left half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


#: Held while a family of rules is imported. That may happen in a compile, whose lock is newer.
loading = held_across_fork()
