"""How time and peak memory grow when a workload has ten times the work to do."""

import gc
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import run
from benchmarks.processes import in_fresh_process, median_time, workload

FACTOR = 10
# The arguments that grow along their first axis, and the power of its length that the work is.
GROWING = {
    "garch": ([1], 1),
    "gauss_seidel": ([0, 1, 2], 1),
    "gmm": ([4], 1),
    "gp": ([1, 2], 3),
    "heat2d": ([0, 2], 1),
    "kalman": ([4], 1),
    "logistic": ([2, 3], 1),
    "logsumexp": ([0], 1),
    "lotka_volterra": ([2], 1),
    "mlp_large": ([1, 2], 1),
    "mlp_small": ([1, 2], 1),
    "pendulum": ([1], 1),
    "rosenbrock": ([0], 1),
    "soft_dtw": ([0], 1),
}


def growth(name: str, seconds: float) -> dict[str, list[dict[str, float | None]]]:
    """Return the plain function's costs and tapec's, at the usual size and then at the larger."""
    with TemporaryDirectory() as cache:
        for factor in 1, FACTOR:  # Fills the cache, so that LLVM's memory is not counted.
            in_fresh_process(cache, _costs, name, "tapec", factor, 0)
        return {
            tool: [in_fresh_process(cache, _costs, name, tool, f, seconds) for f in (1, FACTOR)]
            for tool in ("numpy", "tapec")
        }


def enlarged(name: str, args: Any, factor: int) -> list[Any]:
    """Return arguments whose data repeat until they make `factor` times the work."""
    positions, power = GROWING[name]
    return [
        np.resize(x, (round(len(x) * factor ** (1 / power)), *x.shape[1:])) if i in positions else x
        for i, x in enumerate(args)
    ]


def _costs(name: str, tool: str, factor: int, seconds: float) -> dict[str, float | None]:
    import tapec

    tapec.grad(_loop, backend="native")(np.ones(100))  # Loads the compiler and LLVM.
    work = workload(name)
    args = enlarged(name, work["make_args"](), factor)
    call, _ = run.prepare(tool, work, [args])
    gc.collect()
    before = peak_bytes(restart=True)
    call(*args)
    call(*args)
    after = peak_bytes()
    peak = after - before if after and before else None
    return {"bytes": peak, "seconds": median_time(call, lambda: args, seconds)}


def peak_bytes(restart: bool = False) -> int | None:
    """Return the peak of resident memory, which only Linux can both tell and restart."""
    with suppress(OSError):
        if restart:
            Path("/proc/self/clear_refs").write_text("5")
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return None


def _loop(x: Any) -> Any:
    total = 0.0
    for value in x:
        total = np.sin(total + value)
    return total
