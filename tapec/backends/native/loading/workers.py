"""The memory that the thread pool runs on, and what becomes of its workers at a fork."""

from __future__ import annotations

import ctypes
import functools
import os
import time

from tapec.system import processors, threads

#: The state is lines of so many 64-bit words, which share no cache line. Each thread has one.
LINE_WORDS = 16
HEADER_WORDS = 2 * LINE_WORDS
#: The place in a worker's line of the number that the system knows it by.
NATIVE_ID = 0
_WORDS = HEADER_WORDS + LINE_WORDS * threads.MAX_THREADS
_LONGEST_EXIT_SECONDS = 1.0


@functools.cache
def state() -> ctypes.Array[ctypes.c_int64]:
    """Return an empty pool. It is never freed, since workers outlive Python."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    if not (start := prototype(("PyMem_RawCalloc", ctypes.pythonapi))(_WORDS + LINE_WORDS, 8)):
        raise MemoryError
    return (ctypes.c_int64 * _WORDS).from_address(start + -start % (8 * LINE_WORDS))


def affinity() -> ctypes.Array[ctypes.c_uint64]:
    """Return a size in bytes, and then a mask of the CPUs for workers. With none, they inherit."""
    cpus = processors.before_binding()
    words = max(cpus, default=-1) // 64 + 1
    mask = [sum(1 << cpu % 64 for cpu in cpus if cpu // 64 == word) for word in range(words)]
    return (ctypes.c_uint64 * (1 + words))(8 * words, *mask)


def retire_at_forks(retire: int) -> None:
    """End the workers before each fork, since Python warns of a fork among threads.

    `retire` is the address of the pool's function for that. Each process starts workers anew.
    """
    if not hasattr(os, "register_at_fork"):
        return
    words, run = state(), ctypes.CFUNCTYPE(ctypes.c_int64)(retire)

    def before() -> None:
        count, deadline = run(), time.monotonic() + _LONGEST_EXIT_SECONDS
        # Linux counts a thread for a moment after it has returned.
        for thread in words[HEADER_WORDS + NATIVE_ID :: LINE_WORDS][1 : 1 + count]:
            while os.path.exists(f"/proc/self/task/{thread}") and time.monotonic() < deadline:
                os.sched_yield()

    os.register_at_fork(before=before, after_in_child=lambda: ctypes.memset(words, 0, 8 * _WORDS))
