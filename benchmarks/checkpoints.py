"""Peak memory and time of a long stencil's gradient, without and with checkpoints."""

import argparse
import gc
import time
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tapec
from benchmarks import report, run
from benchmarks.processes import in_fresh_process
from benchmarks.scaling import peak_bytes

STEPS, SIDE = 10_000, 128


def _advance(u: Any, k: float) -> None:
    c = u[1:-1, 1:-1]
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * c
    c += k * laplacian + 0.01 * c * (1 - c * c)


def stencil(start: Any, k: float, steps: int) -> Any:
    u = start.copy()
    for _ in range(steps):
        _advance(u, k)
    return np.sum(u**2)


def checkpointed_stencil(start: Any, k: float, steps: int) -> Any:
    u = start.copy()
    for _ in tapec.checkpoint(range(steps)):
        _advance(u, k)
    return np.sum(u**2)


def measure(steps: int = STEPS) -> dict[str, list[dict[str, float | None]]]:
    """Return, for each compiled back end, the costs without checkpoints and then with them."""
    found = {}
    with TemporaryDirectory() as cache:
        for backend in "native", "numpy":
            (kept, expected), (marked, gradient) = (
                in_fresh_process(cache, _costs, function, backend, steps)
                for function in (stencil, checkpointed_stencil)
            )
            run.check(gradient, expected, "the gradient without checkpoints")
            found[backend] = [kept, marked]
    return found


def _costs(function: Any, backend: str, steps: int) -> tuple[dict[str, float | None], list[Any]]:
    derivative = tapec.grad(function, (0, 1), backend=backend)
    start = np.random.default_rng(0).random((SIDE, SIDE))
    for few in 5, 6, 7:  # A second count of steps may be compiled for anew.
        derivative(start, 0.2, few)
    gc.collect()
    before, peaks, times = peak_bytes(restart=True), [], []
    for _ in range(3):
        began = time.perf_counter()
        gradient = derivative(start, 0.2, steps)
        times.append(time.perf_counter() - began)
        peaks.append(peak_bytes())
    peak = peaks[0] - before if peaks[0] and before else None
    return {"bytes": peak, "seconds": min(times)}, list(gradient)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checkpoints", description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    print(report.checkpoints({"checkpoints": measure(parser.parse_args().steps)}))
