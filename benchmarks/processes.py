"""What the measurements have in common: the workloads, and fresh processes to run them in."""

import multiprocessing
import os
import runpy
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")
WORKLOADS, TEXTBOOK = (Path(__file__).parent / name for name in ("workloads", "textbook"))


def workload_names(folder: Path = WORKLOADS) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.py"))


def workload(name: str, folder: Path = WORKLOADS) -> dict[str, Any]:
    return runpy.run_path(str(folder / f"{name}.py"))


def in_fresh_process(cache: str, function: Callable[..., T], *args: Any) -> T:
    """Call a function in a new interpreter, in which tapec's cache is the folder `cache`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_cache, cache, function, *args).result()


def median_time(call: Callable[..., Any], make_args: Callable[[], Any], seconds: float) -> float:
    """Call at least five times, and for about so many seconds. Making arguments is not timed."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        args = make_args()
        start = time.perf_counter()
        call(*args)
        times.append(time.perf_counter() - start)
    return median(times)


def _with_cache(cache: str, function: Callable[..., T], *args: Any) -> T:
    os.environ["TAPEC_CACHE_DIR"] = cache
    return function(*args)
