"""Time each case of a file against its yardstick: `python -m benchmarks.pairs FILE [NAMES]`."""

import argparse
import copy
import itertools
import time
import warnings
from collections.abc import Callable
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tapec
from benchmarks import report, run
from benchmarks.pairs import idioms, kernels, solvers, transforms
from benchmarks.processes import in_fresh_process, median_time

WARM_CALLS, WARM_SECONDS, ROUNDS, ROUND_SECONDS = 40, 2.0, 5, 0.1
FILES = {"idioms": idioms, "kernels": kernels, "solvers": solvers, "transforms": transforms}


def case_names(file: str) -> list[str]:
    return [name.removeprefix("case_") for name in vars(FILES[file]) if name.startswith("case_")]


def warm(call: Callable[..., Any], arguments: Callable[[], Any]) -> None:
    """Call until "auto" has had the time to choose its back end."""
    call(*arguments())
    deadline = time.perf_counter() + WARM_SECONDS
    for _ in range(WARM_CALLS):
        if time.perf_counter() < deadline:
            call(*arguments())


def measure(file: str, name: str) -> run.Row:
    """Time both sides in turns, alternating between two points. Their results must agree."""
    warnings.simplefilter("ignore", tapec.PerformanceWarning)
    pair = getattr(FILES[file], f"case_{name}")()
    first, *rest = pair.args
    moved = first * np.random.default_rng(1).uniform(0.999, 1.001, first.shape)
    points = itertools.cycle([first, moved])

    def arguments() -> tuple[Any, ...]:
        return next(points).copy(), *rest

    sides = {"ours": pair.ours, "yardstick": pair.yardstick}
    for call in sides.values():
        warm(call, arguments)
    there = arguments()
    got, want = (f(*copy.deepcopy(there)) for f in (pair.ours, pair.want or pair.yardstick))
    run.check(got, want, "its yardstick", pair.rtol)
    rounds = [
        {side: median_time(call, arguments, ROUND_SECONDS) for side, call in sides.items()}
        for _ in range(ROUNDS)
    ]
    seconds = {side: median(each[side] for each in rounds) for side in sides}
    ratio = seconds["ours"] / seconds["yardstick"]
    return {"seconds": seconds, "ratio": ratio, "budget": pair.at_most}


def measure_all(file: str, names: list[str] | None = None) -> dict[str, run.Row]:
    with TemporaryDirectory() as cache:
        return {
            name: in_fresh_process(cache, measure, file, name) for name in names or case_names(file)
        }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pairs", description=__doc__)
    parser.add_argument("file", choices=FILES)
    parser.add_argument("names", nargs="*", help="with none, docs/performance.md is rewritten")
    options = parser.parse_args()
    file, names = options.file, options.names
    if unknown := set(names) - set(case_names(file)):
        parser.error(f"no case is called {', '.join(sorted(unknown))}")
    results = {file: measure_all(file, names)}
    print(report.SECTIONS[file][0](results))
    if not names:
        report.save(results)
    return 0
