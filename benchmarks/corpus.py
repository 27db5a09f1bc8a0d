"""Time the test corpus on the native and numpy back ends: `python -m benchmarks.corpus [NAMES]`.

These programs were written to test the compiler, not to time it, so they show how general it is.
"""

import copy
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.processes import median_time

PROGRAMS = Path(__file__).parents[1] / "tests" / "corpus" / "programs"
BACKENDS = ("numpy", "native")
ROUNDS = 3


def program_names() -> list[str]:
    return sorted(path.stem for path in PROGRAMS.glob("*.py"))


def measure(name: str, seconds: float) -> dict[str, Any]:
    """Return each back end's time and first call, or why there is none. Gradients are checked."""
    import tapec
    from tests.corpus import oracle
    from tests.corpus.run import load

    program = load(PROGRAMS / f"{name}.py")
    args, calls, first_call = program.make_args(), {}, {}
    try:
        for backend in BACKENDS:
            fresh, start = copy.deepcopy(args), time.perf_counter()
            call = calls[backend] = tapec.value_and_grad(program.loss, program.WRT, backend=backend)
            call(*fresh)
            first_call[backend] = time.perf_counter() - start
            if oracle.check(program, lambda *args, call=call: call(*args)[1]) > oracle.PASS_MARK:
                return {"failure": f"{backend} gives a wrong gradient"}
    except tapec.CompileError as error:
        return {"refusal": error.cause}
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {error}"}
    times: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    for backend in BACKENDS * ROUNDS:  # A program may write to its arguments.
        elapsed = median_time(calls[backend], lambda: copy.deepcopy(args), seconds / ROUNDS)
        times[backend].append(elapsed)
    medians = {backend: median(found) for backend, found in times.items()}
    return {
        "seconds": medians,
        "first_call": first_call,
        "ratio": medians["numpy"] / medians["native"],
    }


def main() -> int:
    rows = {}
    for name in sys.argv[1:] or program_names():
        row = rows[name] = measure(name, 0.15)
        if "ratio" in row:
            times = "".join(f"{1e6 * row['seconds'][b]:10,.1f} µs {b}" for b in BACKENDS)
            found = f"{times}{row['ratio']:8.2f}x, first call {row['first_call']['native']:.2f} s"
        else:
            found = " ".join(f"{kind}: {' '.join(why.split())[:120]}" for kind, why in row.items())
        print(f"{name:22}{found}", flush=True)
    if ratios := [row["ratio"] for row in rows.values() if "ratio" in row]:
        print(f"Geometric mean {geometric_mean(ratios):.1f}x, over {len(ratios)} of {len(rows)}")
    return int(any("failure" in row for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
