"""Score tapec on the corpus programs and the pitfalls: right, refused, wrong or crashed.

Exit status 1 if any case is wrong or crashes, or if fewer than --at-least are right.
Run it from the project's root, as `python -m tests.corpus.run`.
"""

import argparse
import copy
import importlib.util
import multiprocessing
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import tapec
from tapec_runtime.errors import InternalError
from tests.corpus import oracle

SECONDS_PER_CASE = 60

# A case returns None when the gradient is right, and otherwise what is wrong with it.
Case = Callable[[str], str | None]


@cache
def load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"corpus_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def judge_program(path: Path, backend: str) -> str | None:
    program = load(path)
    both = tapec.value_and_grad(program.loss, wrt=program.WRT, backend=backend)
    value, _ = both(*program.make_args())
    if not np.isclose(value, program.loss(*program.make_args()), rtol=1e-9, atol=0):
        return "the value differs from the plain function's"
    error = oracle.check(program, lambda *args: both(*args)[1])
    return None if error <= oracle.PASS_MARK else f"relative error {error:.1e}"


def judge_pitfall(case: dict[str, Any], backend: str) -> str | None:
    derivative = case["f"]
    for _ in range(case["order"]):
        derivative = tapec.grad(derivative, wrt=case["wrt"], backend=backend)
    got = derivative(*copy.deepcopy(case["args"]))
    if not oracle.matches(got, case["want"]):
        return f"not finite, or the wrong structure: {got!r}"
    found = dict(oracle.leaves(got))
    for path, want in oracle.leaves(case["want"]):
        same_dtype = not isinstance(want, np.ndarray) or np.asarray(found[path]).dtype == want.dtype
        if not (same_dtype and np.allclose(found[path], want, rtol=1e-8, atol=1e-10)):
            return f"got {found[path]!r}, want {want!r}"
    return None


def collect(folder: Path, suite: str) -> dict[str, Case]:
    if suite == "programs":
        return {p.stem: partial(judge_program, p) for p in sorted(folder.glob("programs/*.py"))}
    return {c["f"].__name__: partial(judge_pitfall, c) for c in load(folder / "pitfalls.py").CASES}


def attempt(case: Case, backend: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        fault = case(backend)
        pipe.send(("wrong", fault) if fault else ("right", ""))
    except Exception as error:
        refused = isinstance(error, tapec.TapecError) and not isinstance(error, InternalError)
        outcome = "refused" if refused else "crashed"
        pipe.send((outcome, f"{type(error).__name__}: {error}"))


def isolated(case: Case, backend: str) -> tuple[str, str]:
    """Run a case in a process of its own, so that a hang or a segfault is only its failure."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=attempt, args=(case, backend, sender)
    )
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS_PER_CASE) else ("crashed", "timed out")
    except EOFError:
        return "crashed", "the process died"
    finally:
        process.kill()
        process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["programs", "pitfalls"])
    parser.add_argument("--backend", choices=["auto", "tape", "numpy", "native"], default="auto")
    parser.add_argument("--dir", type=Path, default=Path(__file__).parent)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--at-least", type=int, metavar="N", help="default: all")
    options = parser.parse_args()
    cases = collect(options.dir, options.suite)
    names = options.only or list(cases)
    if not names or set(names) - set(cases):
        parser.error(f"choose from: {', '.join(cases)}")
    counts: Counter[str] = Counter()
    for name in names:
        outcome, detail = isolated(cases[name], options.backend)
        counts[outcome] += 1
        if outcome != "right":
            print(f"{outcome:8}{name}: {' '.join(detail.split())[:160]}", flush=True)
    rest = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("refused", "wrong", "crashed"))
    print(f"{options.suite} on {options.backend}: {counts['right']} of {len(names)} right, {rest}")
    needed = len(names) if options.at_least is None else options.at_least
    return int(counts["right"] < needed or counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
