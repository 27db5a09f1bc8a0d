"""Score calls into installed packages: right, refused, wrong or crashed, and how fast.

Times are CPU times on one thread. Each program has its own process, and each back end starts with
an empty cache. Calls alternate between two points, and the gradient is judged at both.
"""

import argparse
import copy
import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np

import tapec
from benchmarks import report, startup
from benchmarks.processes import in_fresh_process
from benchmarks.run import Row, comma_list
from tests.corpus import oracle
from tests.corpus.run import load

PROGRAMS = Path(__file__).parent / "programs"
WARM_CALLS, WARM_SECONDS = 70, 10.0
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def program_names() -> list[str]:
    return sorted(path.stem for path in PROGRAMS.glob("*.py"))


def nearby(program: ModuleType) -> Any:
    """Return the arguments, with each differentiated number moved by up to a thousandth."""
    args, rng = program.make_args(), np.random.default_rng(1)
    for position in program.WRT:
        for path, leaf in list(oracle.leaves(args[position], (position,))):
            moved = leaf * rng.uniform(0.999, 1.001, np.shape(leaf) or None)
            args = oracle.replaced(args, path, moved)
    return args


def timings(call: Callable[..., Any], points: list[Any], calls: int, budget: float) -> list[float]:
    seconds: list[float] = []
    while len(seconds) < calls and sum(seconds) < budget:
        start = time.process_time()
        call(*points[len(seconds) % 2])
        seconds.append(time.process_time() - start)
    return seconds


def is_right(program: ModuleType, args: Any, result: tuple[float, Any]) -> bool:
    """Compare the value with the plain function's, and the gradient with finite differences."""
    there = ModuleType(program.__name__)
    vars(there).update(loss=program.loss, WRT=program.WRT, make_args=lambda: copy.deepcopy(args))
    is_same = np.isclose(result[0], program.loss(*args), rtol=1e-9, atol=0)
    return bool(is_same and oracle.check(there, lambda *_: result[1]) <= oracle.PASS_MARK)


def measure(name: str, backend: str) -> Row:
    warnings.simplefilter("ignore")
    program = load(PROGRAMS / f"{name}.py")
    points = [program.make_args(), nearby(program)]
    program.loss(*points[0])
    leaves = [leaf for i in program.WRT for _, leaf in oracle.leaves(points[0][i])]
    row = {"parameters": sum(int(np.size(leaf)) for leaf in leaves)}
    try:
        start = time.process_time()
        both = tapec.value_and_grad(program.loss, program.WRT, backend=backend)
        result = both(*points[0])
        first = time.process_time() - start
        longest = max(first, *timings(both, points, WARM_CALLS, WARM_SECONDS))
        results = [result, both(*points[1])]
        steady, plain = (median(timings(f, points, 30, 0.1)) for f in (both, program.loss))
    except Exception as error:
        outcome = "refused" if isinstance(error, tapec.TapecError) else "crashed"
        return row | {"outcome": outcome, "cause": f"{type(error).__name__}: {error}"[:80]}
    if not all(is_right(program, *each) for each in zip(points, results, strict=True)):
        return row | {"outcome": "wrong"}
    return row | {"outcome": "right", "ratio": steady / plain, "longest": longest}


def measure_all(names: list[str], backend: str) -> dict[str, Row]:
    rows = {}
    with TemporaryDirectory() as cache:
        for name in names:
            rows[name] = in_fresh_process(cache, measure, name, backend)
            print(backend, name, rows[name], file=sys.stderr)
            rows[name].pop("cause", None)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packages", description=__doc__)
    parser.add_argument("names", nargs="*", help="with none, docs/performance.md is rewritten")
    parser.add_argument("--backends", type=comma_list, default=["auto", "replay"])
    options = parser.parse_args()
    if unknown := set(options.names) - set(program_names()):
        parser.error(f"no program is called {', '.join(sorted(unknown))}")
    os.environ.update(dict.fromkeys(THREADS, "1"), MPLBACKEND="Agg")
    startup.compile_bytecode()
    names = options.names or program_names()
    results = {"packages": {each: measure_all(names, each) for each in options.backends}}
    print(report.packages(results))
    if not options.names:
        report.save(results)
    outcomes = {row["outcome"] for rows in results["packages"].values() for row in rows.values()}
    return int(not outcomes <= {"right", "refused"})
