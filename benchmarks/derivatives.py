"""Time `hvp` against the gradient, and `jacobian` and `hessian` against `jax.jit` of JAX's own.

Run it from the project's root, as `python -m benchmarks.derivatives`.
"""

import argparse
import functools
import runpy
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import tapec
from benchmarks import report, run
from benchmarks.processes import workload, workload_names

JACOBIANS = Path(__file__).parent / "jacobians"
#: A workload has a Hessian row if it has at most this many parameters.
MOST_PARAMETERS = 100

Timed = dict[str, tuple[Callable[..., Any], run.Sets]]


def timed(calls: Timed, seconds: float) -> tuple[dict[str, float], dict[str, Any]]:
    """Time the calls in turns. Returns the median of each, and its results."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    results = {name: call(*sets[0]) for name, (call, sets) in calls.items()}
    for name in [*calls] * run.ROUNDS:
        time.sleep(run.PAUSE)
        elapsed, results[name] = run.sample(*calls[name], seconds / run.ROUNDS)
        times[name].append(elapsed)
    return {name: median(each) for name, each in times.items()}, results


def product_row(work: run.Workload, seconds: float) -> run.Row:
    """Time `hvp` and the gradient. The product must match a difference of gradients."""
    sets, wrt = run.input_sets(work), work["WRT"]
    rng = np.random.default_rng(2)
    tangent = tuple(x * rng.uniform(-1, 1, np.shape(x) or None) for x in (sets[0][i] for i in wrt))
    gradient = tapec.grad(work["loss"], wrt, backend="native")
    product = functools.partial(tapec.hvp(work["loss"], wrt, backend="native"), tangent=tangent)
    times, results = timed({"grad": (gradient, sets), "hvp": (product, sets)}, seconds)

    def moved(step: float) -> Any:
        changes = dict(zip(wrt, tangent, strict=True))
        return gradient(*(x + step * changes[i] if i in wrt else x for i, x in enumerate(sets[0])))

    for found, ahead, behind in zip(results["hvp"][0], moved(1e-6), moved(-1e-6), strict=True):
        if not np.max(np.abs(found - (ahead - behind) / 2e-6)) <= 1e-5 * np.max(np.abs(found)):
            raise ValueError("the product disagrees with differences of the gradient")
    return {"seconds": times, "ratio": times["hvp"] / times["grad"]}


def matrix_row(work: run.Workload, transform: str, seconds: float) -> run.Row:
    """Time a Jacobian or a Hessian. It must match JAX's, where that is installed."""
    sets, wrt = run.input_sets(work), work["WRT"]
    key = "function" if transform == "jacobian" else "loss"
    calls: Timed = {"tapec": (getattr(tapec, transform)(work[key], wrt, backend="native"), sets)}
    if find_spec("jax"):
        import jax

        theirs = jax.jacfwd if transform == "jacobian" else jax.hessian
        jitted = jax.jit(theirs(work[f"jax_{key}"](), wrt))

        def call_jax(*args: Any) -> Any:
            found = jitted(*args)
            run.leaves(found)[0].block_until_ready()  # All outputs become ready together.
            return found

        calls["jax"] = call_jax, jax.device_put(run.tree_map(np.asarray, sets))
    times, results = timed(calls, seconds)
    if "jax" in results:
        run.check(results["tapec"], results["jax"], "JAX")
    return {"seconds": times, "ratio": report.ratio(times, "jax", "tapec")}


def measure(seconds: float, only: list[str]) -> dict[str, dict[str, run.Row]]:
    run.set_up(["numpy", *filter(find_spec, ["jax"])])
    products, matrices = {}, {}
    for name in (name for name in workload_names() if name in only or not only):
        print("timing", name, file=sys.stderr)
        work = workload(name)
        args = work["make_args"]()
        if work["GROUP"] == "loops":
            products[name] = product_row(work, seconds)
        if sum(map(np.size, run.leaves([args[i] for i in work["WRT"]]))) <= MOST_PARAMETERS:
            matrices[f"hessian, {name}"] = matrix_row(work, "hessian", seconds)
    for path in (path for path in sorted(JACOBIANS.glob("*.py")) if path.stem in only or not only):
        print("timing", path.stem, file=sys.stderr)
        work = runpy.run_path(str(path))
        matrices[f"jacobian, {path.stem}"] = matrix_row(work, "jacobian", seconds)
    return {"products": products, "matrices": matrices}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.derivatives", description=__doc__)
    parser.add_argument("--only", type=run.comma_list, default=[], metavar="NAME,...")
    parser.add_argument("--seconds", type=float, default=1.0, help="per tool and row")
    options = parser.parse_args()
    results = measure(options.seconds, options.only)
    print("Microseconds per call.", report.products(results), report.matrices(results), sep="\n\n")


if __name__ == "__main__":
    main()
