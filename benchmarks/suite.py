"""Measure everything, save it as JSON, and rewrite the tables and the chart in docs/ from that."""

import argparse
import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import checkpoints, corpus, derivatives, rates, report, run, scaling, startup, stiff
from benchmarks.pairs import run as pairs
from benchmarks.processes import TEXTBOOK, in_fresh_process, workload, workload_names


def machine() -> dict[str, str]:
    from tapec.backends.native.loading import jit

    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    vectors = f"{8 * jit.host().vector_bytes}-bit vectors"
    return {
        "CPU": f"{cpu} ({jit.host().cpu}, {vectors}), {os.cpu_count()} cores",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "llvmlite": metadata.version("llvmlite"),
    }


def steady_state(names: list[str], seconds: float) -> dict[str, Any]:
    tools = ["numpy", *run.BACKENDS, *filter(find_spec, run.PEERS)]
    setup = run.set_up(tools) | machine()
    rows = each("timing", names, lambda name: run.measure(workload(name), tools, seconds))
    return {"setup": setup, "rows": rows, "rates": rates.measure(seconds)}


def textbook(seconds: float) -> dict[str, Any]:
    tools = ["tapec", *filter(find_spec, ["jax"])]
    run.set_up(tools)
    names = workload_names(TEXTBOOK)
    return each("timing", names, lambda name: run.measure(workload(name, TEXTBOOK), tools, seconds))


def whole_corpus(seconds: float) -> dict[str, Any]:
    return each("timing", corpus.program_names(), lambda name: corpus.measure(name, seconds))


def each(verb: str, names: list[str], measure: Callable[[str], Any]) -> dict[str, Any]:
    found = {}
    for name in names:
        print(verb, name, file=sys.stderr)
        found[name] = measure(name)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="per tool and workload")
    seconds = parser.parse_args().seconds
    names = sorted(workload_names(), key=lambda name: run.GROUPS.index(workload(name)["GROUP"]))
    startup.compile_bytecode()
    with TemporaryDirectory() as cache:
        results = in_fresh_process(cache, steady_state, names, seconds)
        results["textbook"] = in_fresh_process(cache, textbook, seconds)
        results["dispatch"] = in_fresh_process(cache, startup.dispatch_seconds)
        results["corpus"] = in_fresh_process(cache, whole_corpus, seconds / 4)
        results |= in_fresh_process(cache, derivatives.measure, seconds, [])
    results["import"] = startup.import_seconds()
    results["first_calls"] = each("starting", names, startup.first_calls)
    results["scaling"] = each("scaling", names, lambda name: scaling.growth(name, seconds / 2))
    results["checkpoints"] = checkpoints.measure()
    results |= {file: pairs.measure_all(file) for file in pairs.FILES}
    results["stiff"] = stiff.measure()
    report.save(results)
    print(report.summary(results))
    failed = any(row["failures"] for row in results["rows"].values())
    return int(failed or any("failure" in row for row in results["corpus"].values()))
