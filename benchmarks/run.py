"""Time value-and-gradient of each workload with tapec and its peers; print a Markdown table."""

import argparse
import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

BACKENDS = {"tapec": "native", "tapec-numpy": "numpy", "tapec-tape": "tape"}
PEERS = ("jax", "torch", "autograd")
GROUPS = ("loops", "small", "large")
ROUNDS, PAUSE, TOLERANCE = 5, 0.15, 1e-8
# Lets XLA use the widest vectors and compile a whole loop into one kernel, which is often
# several times faster. Run with XLA_FLAGS="" to time JAX with its default flags.
XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512 "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)

Workload = dict[str, Any]
Row = dict[str, Any]
Sets = list[list[Any]]


def tree_map(f: Callable[[Any], Any], tree: Any) -> Any:
    return type(tree)(tree_map(f, x) for x in tree) if isinstance(tree, list | tuple) else f(tree)


def leaves(tree: Any) -> list[Any]:
    return [y for x in tree for y in leaves(x)] if isinstance(tree, list | tuple) else [tree]


def input_sets(work: Workload) -> Sets:
    """Return fresh arguments, and a copy in which the differentiated ones are perturbed."""
    rng, other = np.random.default_rng(1), list(work["make_args"]())
    for i in work["WRT"]:
        other[i] = tree_map(lambda x: x * rng.uniform(0.999, 1.001, np.shape(x) or None), other[i])
    return [list(work["make_args"]()), other]


def prepare(tool: str, work: Workload, sets: Sets) -> tuple[Callable[..., Any], Sets]:
    """Return a function giving (value, gradients), and the input sets in the tool's own types."""
    wrt = work["WRT"]
    if tool == "numpy":
        return work["loss"], sets
    if tool in BACKENDS:
        import tapec

        return tapec.value_and_grad(work["loss"], wrt=wrt, backend=BACKENDS[tool]), sets
    if tool == "autograd":
        import autograd

        return autograd.value_and_grad(work["autograd_loss"](), wrt), sets
    if tool == "jax":
        import jax

        jitted = jax.jit(jax.value_and_grad(work["jax_loss"](), wrt))

        def call_jax(*args: Any) -> Any:
            value, gradients = jitted(*args)
            return value.block_until_ready(), gradients  # All outputs become ready together.

        return call_jax, jax.block_until_ready(jax.device_put(tree_map(np.asarray, sets)))
    import torch

    loss = work["torch_loss"]()

    def call_torch(*args: Any) -> Any:
        value = loss(*args)
        return value.detach(), torch.autograd.grad(value, leaves([args[i] for i in wrt]))

    sets = tree_map(lambda x: torch.tensor(x, dtype=torch.float64), sets)
    tree_map(torch.Tensor.requires_grad_, [args[i] for args in sets for i in wrt])
    return call_torch, sets


def check(found: Any, expected: Any, source: str, rtol: float = TOLERANCE) -> None:
    """Raise unless every array agrees, relative to its largest expected entry."""
    for a, b in zip(leaves(found), leaves(expected), strict=True):
        a, b = (x if hasattr(x, "nnz") else np.asarray(x) for x in (a, b))
        if a.shape != b.shape or not abs(a - b).max() <= rtol * abs(b).max():
            raise ValueError(f"disagrees with {source}")


def sample(call: Callable[..., Any], sets: Sets, seconds: float) -> tuple[float, list[Any]]:
    """Alternate between the input sets; return the median time and the last result for each."""
    times: list[float] = []
    results: list[Any] = [None] * len(sets)
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        for i, args in enumerate(sets):
            start = time.perf_counter()
            results[i] = call(*args)
            times.append(time.perf_counter() - start)
    return median(times), results


def measure(work: Workload, tools: list[str], seconds: float) -> Row:
    """Time and check the tools. Values must match NumPy's, gradients the first working peer's."""
    row: Row = {"group": work["GROUP"], "first_call": {}, "rounds": {}, "failures": {}}
    values = [work["loss"](*args) for args in input_sets(work)]
    ready, reference = {}, None
    for tool in sorted(tools, key=lambda tool: tool not in PEERS) * ROUNDS:
        if tool in row["failures"] or (tool in PEERS and f"{tool}_loss" not in work):
            continue
        time.sleep(PAUSE)  # Lets the previous tool's threads stop spinning.
        try:
            if tool not in ready:
                sets, start = input_sets(work), time.perf_counter()
                call, sets = ready[tool] = prepare(tool, work, sets)
                call(*sets[0])
                row["first_call"][tool] = time.perf_counter() - start
            elapsed, results = sample(*ready[tool], seconds / ROUNDS)
            row["rounds"].setdefault(tool, []).append(elapsed)
            if tool != "numpy":
                check([value for value, _ in results], values, "the NumPy loss")
                reference = reference or (tree_map(lambda x: np.asarray(x).copy(), results), tool)
                check(results, *reference)
        except Exception as error:
            row["failures"][tool] = f"{type(error).__name__}: {error}"
    times = {tool: median(s) for tool, s in row["rounds"].items() if tool not in row["failures"]}
    peers = [times[tool] for tool in PEERS if tool in times]
    ratio = min(peers) / times["tapec"] if peers and "tapec" in times else None
    return row | {"seconds": times, "ratio": ratio}


def report(rows: dict[str, Row], tools: list[str]) -> None:
    compilers = [tool for tool in tools if tool in ("tapec", "jax")]
    header = ["workload", "group", *tools, "fastest peer / tapec"]
    header += [f"{tool} first call (s)" for tool in compilers]
    table = [header, ["---"] * 2 + ["---:"] * (len(header) - 2)]
    for name, row in rows.items():
        cells = {tool: f"{1e6 * seconds:,.1f}" for tool, seconds in row["seconds"].items()}
        cells |= dict.fromkeys(row["failures"], "FAILED")
        numbers = [row["ratio"], *map(row["first_call"].get, compilers)]
        table.append([name, row["group"], *(cells.get(tool, "-") for tool in tools)])
        table[-1] += ["-" if x is None else f"{x:.2f}" for x in numbers]
    print("Microseconds per value and gradient; numpy is the loss alone.\n")
    print(*("| " + " | ".join(line) + " |" for line in table), sep="\n", end="\n\n")
    for group in (*GROUPS, "overall"):
        ratios = [row["ratio"] for row in rows.values() if group in (row["group"], "overall")]
        if known := [ratio for ratio in ratios if ratio]:
            mean = geometric_mean(known)
            print(f"- Geometric mean, {group}: {mean:.2f} ({len(known)} of {len(ratios)} rows)")
    for name, row in rows.items():
        for tool, message in row["failures"].items():
            print(f"- FAILED {name}, {tool}: {message}")


def set_up(tools: list[str]) -> dict[str, str]:
    """Import and configure the tools; return their versions and settings."""
    flags = os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
    modules = [import_module(tool.split("-")[0]) for tool in tools]
    setup = {m.__name__: metadata.version(m.__name__) for m in modules}
    if "jax" in tools:
        jax, setup["XLA_FLAGS"] = import_module("jax"), flags
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # Saves a thread hand-over.
        jax.jit(abs)(1.0)  # Keeps the runtime's start-up out of the first row.
    if find_spec("threadpoolctl"):
        pools = import_module("threadpoolctl").threadpool_info()
        kernels = {(p["architecture"], p["num_threads"]) for p in pools if "architecture" in p}
        setup["BLAS kernel"] = "; ".join(f"{name}, {n} threads" for name, n in kernels) or "unknown"
    return setup


def comma_list(text: str) -> list[str]:
    return text.split(",")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(__file__).parent / "workloads")
    parser.add_argument("--only", type=comma_list, default=[], metavar="NAME,...")
    parser.add_argument("--group", choices=GROUPS)
    parser.add_argument("--tools", type=comma_list, default=[*BACKENDS, *PEERS], metavar="TOOL,...")
    parser.add_argument("--seconds", type=float, default=1.0, help="per tool and workload")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    works = {path.stem: runpy.run_path(str(path)) for path in sorted(options.dir.glob("*.py"))}
    if unknown := ({*options.only} - {*works}) | ({*options.tools} - {*BACKENDS, *PEERS}):
        parser.error(f"unknown workload or tool: {', '.join(sorted(unknown))}")
    chosen = [n for n in options.only or works if options.group in (None, works[n]["GROUP"])]
    if not chosen:
        parser.error("no workloads selected")

    tools = ["numpy", *(tool for tool in options.tools if find_spec(tool.split("-")[0]))]
    setup = set_up(tools)
    print(*(f"- {key}: {value}" for key, value in setup.items()), sep="\n", end="\n\n", flush=True)

    chosen.sort(key=lambda name: GROUPS.index(works[name]["GROUP"]))
    rows = {}
    for name in chosen:
        print(f"timing {name}", file=sys.stderr)
        rows[name] = measure(works[name], tools, options.seconds)
    report(rows, tools)
    if options.json:
        options.json.write_text(json.dumps({"setup": setup, "rows": rows}, indent=2) + "\n")
    return int(any(row["failures"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
