"""The share of the machine that this process has been given: its CPUs, and a cgroup's quota."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Any of these makes an OpenMP runtime pin the main thread to one core.
_BINDINGS = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"
_OPENMP = re.compile(r"/.*/lib[gi]?omp[^/\n]*$", re.MULTILINE)


def available() -> int:
    """Return how many threads can run at once."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return min([len(before_binding() or os.sched_getaffinity(0)), *quotas()])


def before_binding() -> set[int]:
    """Return the CPUs that OpenMP shares out, if it pins threads. A new thread inherits one."""
    if not (hasattr(os, "sched_getaffinity") and any(map(os.environ.get, _BINDINGS))):
        return set()
    cpus = os.sched_getaffinity(0)
    if len(cpus) != os.cpu_count():  # Asking a runtime that has not started would start it.
        for path in set(_OPENMP.findall(_text_of(Path("/proc/self/maps")))):
            with suppress(OSError, AttributeError):
                cpus.update(_places(ctypes.CDLL(path, os.RTLD_NOLOAD)))
    return cpus


def _places(openmp: ctypes.CDLL) -> Iterator[int]:
    for place in range(openmp.omp_get_num_places()):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        yield from cpus


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limit, in whole CPUs, of the process's cgroup and of each one above it."""
    for line in _text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 has one hierarchy, which names no controllers.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / each
            match " ".join(_text_of(folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))


def _text_of(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
