"""What is paid before the steady state: importing, first calls, and the overhead of each call."""

import compileall
import subprocess
import sys
import time
import timeit
from importlib.util import find_spec
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import run
from benchmarks.processes import in_fresh_process, workload

REPEATS = 3
_IMPORT = (
    "import time, numpy; start = time.perf_counter(); import tapec; "
    "print(time.perf_counter() - start)"
)


def compile_bytecode() -> None:
    """Do what installing does, so that a clone's imports are not timed parsing their source."""
    import tapec
    import tapec_runtime

    for package in tapec, tapec_runtime:
        compileall.compile_dir(package.__path__[0], quiet=1)


def import_seconds() -> float:
    """Return what `import tapec` adds to `import numpy`."""
    command = [sys.executable, "-c", _IMPORT]
    return median(float(subprocess.check_output(command)) for _ in range(9))


def dispatch_seconds() -> float:
    """Return the whole time of a gradient of three arrays that has next to nothing to compute."""
    import tapec

    names = {"f": tapec.grad(_next_to_nothing, backend="native"), "x": np.ones(2)}
    return min(timeit.repeat("f(x, x, x)", globals=names, number=500, repeat=400)) / 500


def first_calls(name: str) -> dict[str, float]:
    """Time first calls in new processes: tapec's with its cache empty and full, and JAX's."""
    times: dict[str, list[float]] = {}
    for _ in range(REPEATS):
        with TemporaryDirectory() as cache:
            for label, tool in ("cold", "tapec"), ("warm", "tapec"), ("jax", "jax"):
                if find_spec(tool):
                    elapsed = in_fresh_process(cache, _first_call, name, tool)
                    times.setdefault(label, []).append(elapsed)
    return {label: median(found) for label, found in times.items()}


def _first_call(name: str, tool: str) -> float:
    run.set_up([tool])
    work = workload(name)
    sets, start = run.input_sets(work), time.perf_counter()
    call, sets = run.prepare(tool, work, sets)
    call(*sets[0])
    return time.perf_counter() - start


def _next_to_nothing(a: Any, b: Any, c: Any) -> Any:
    return np.sum(a * b + c)
