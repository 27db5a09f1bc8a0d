"""How far each large workload is from the machine's rate of arithmetic, or its bandwidth."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.processes import median_time

#: The floating-point operations in the matrix products and factorisations of both sweeps.
OPERATIONS = {
    "gmm": 2 * 2 * 25 * 1000 * 10 * 10,
    "gp": 400**3,
    "mlp_large": 2 * 256 * (2 * 784 * 256 + 3 * 256 * 256 + 3 * 256 * 10),
}
#: The bytes moved in finding the maximum, writing the exponentials, and scaling them.
BYTES = {"logsumexp": (1 + 2 + 2) * 8 * 10**6}
_SIDE, _COPIED, _COPIES = 1500, 10**6, 20


def operations_per_second(seconds: float) -> float:
    matrix = np.random.default_rng(0).random((_SIDE, _SIDE))
    return 2 * _SIDE**3 / median_time(np.matmul, lambda: (matrix, matrix), seconds)


def bytes_per_second(seconds: float) -> float:
    """Have every core copy its share of an array as large as that of `logsumexp`."""
    cores = os.cpu_count() or 1
    sources, targets = (np.array_split(np.ones(_COPIED), cores) for _ in range(2))

    def copy(target: Any, source: Any) -> None:
        for _ in range(_COPIES):
            np.copyto(target, source)

    with ThreadPoolExecutor(cores) as pool:
        elapsed = median_time(lambda: list(pool.map(copy, targets, sources)), tuple, seconds)
    return 2 * 8 * _COPIED * _COPIES / elapsed


def measure(seconds: float) -> dict[str, dict[str, Any]]:
    """Return each row's least work, and the machine's rate for work of that kind."""
    bandwidth, arithmetic = bytes_per_second(seconds), operations_per_second(seconds)
    kinds = ("flop", OPERATIONS, arithmetic), ("B", BYTES, bandwidth)
    return {
        name: {"unit": unit, "work": work, "rate": rate}
        for unit, rows, rate in kinds
        for name, work in rows.items()
    }
