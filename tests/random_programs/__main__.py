"""Compare tapec with plain NumPy on seeded random programs, and shrink what fails.

Run it from the project's root, as `python -m tests.random_programs`. The exit status is 1 if any
program failed. A refusal is no failure, and is counted apart from agreement.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import sys
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tapec.ir import verifier
from tests.backends.native.comparison import in_small_chunks, unoptimised
from tests.random_programs.comparison import BACKENDS, MODES, SECOND_ORDER, Verdict, judge
from tests.random_programs.oracle import expectations
from tests.random_programs.programs import BRIEF_STATEMENTS, FEATURE_SETS, STATEMENTS, generate
from tests.random_programs.shrinking import shrink

_SECONDS = 120
_OPTIMISED_ONE_IN = 10
# llvmlite keeps some memory from every module, so a process judges only so many programs.
_LIFETIME = 2000
_FORKING = multiprocessing.get_context("fork")


def _judged(text, expected, backend, mode, is_unoptimised, varies_threads):
    with unoptimised(is_unoptimised), in_small_chunks(varies_threads):
        return judge(text, expected, backend, mode, varies_threads)


class _Judge:
    """Judges in another process, so that a hang or a segfault is only one program's failure."""

    def __init__(self):
        self._process, self._calls = None, 0

    def __call__(self, *arguments):
        self._calls += 1
        if self._calls % _LIFETIME == 0:
            self.stop()
        if self._process is None:
            self._pipe, far_end = multiprocessing.Pipe()
            self._process = _FORKING.Process(target=self._serve, args=(far_end,), daemon=True)
            self._process.start()
            far_end.close()
        self._pipe.send(arguments)
        try:
            if self._pipe.poll(_SECONDS):
                return self._pipe.recv()
            symptom = "timed out"
        except (EOFError, ConnectionError):
            symptom = "the process died"
        self.stop()
        return Verdict("failed", symptom)

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _serve(self, pipe):
        self._pipe.close()
        with contextlib.suppress(EOFError):
            while True:
                pipe.send(_judged(*pipe.recv()))


_isolated = _Judge()


def _save(text, verdict, settings, path, shrinks):
    backend, mode, *_ = settings
    errors = {None, *(point.error for point in expectations(text))}

    def still_fails(smaller):
        nonlocal verdict
        try:
            expected = expectations(smaller, mode in SECOND_ORDER)
        except Exception:  # The edit broke the program itself.
            return False
        if not expected or any(point.error not in errors for point in expected):
            return False
        found = _isolated(smaller, expected, *settings)
        if found[:2] == verdict[:2]:
            verdict = found
        return found is verdict

    text = shrink(text, still_fails) if shrinks else text
    remarks = f"{mode} on {backend}: {verdict.symptom}\n{verdict.detail}".splitlines()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"# {line}\n" for line in remarks) + text)
    print(f"    saved as {path}", flush=True)


def _seeds(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop or int(first) + 1))


def _features(name):
    if name not in FEATURE_SETS and name not in FEATURE_SETS["all"]:
        raise argparse.ArgumentTypeError(
            f"choose from {[*FEATURE_SETS, *sorted(FEATURE_SETS['all'])]}"
        )
    return FEATURE_SETS.get(name, {name})


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.random_programs", description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, help="saved programs to judge, in place of seeds")
    add("--seeds", type=_seeds, default=range(200), metavar="FIRST[:STOP]", help="default: 0:200")
    add("--backends", nargs="+", choices=BACKENDS, default=BACKENDS[:3])
    add("--mode", choices=MODES, default="grad", help="nested is the gradient of a gradient")
    sets = f"{', '.join(FEATURE_SETS)} (the default), or single features"
    add("--features", nargs="+", type=_features, default=[FEATURE_SETS["all"]], help=sets)
    add("--shrink", type=int, default=1, metavar="N", help="how many failures of each symptom")
    add("--shrink-refusals", action="store_true", help="save and shrink refusals as well")
    add("--save", type=Path, default=Path("failures"), metavar="FOLDER", help="default: failures")
    add("--statements", type=int, help="about the most in a program")
    add("--brief", action="store_true", help="short programs, which LLVM seldom optimises")
    add("--threads", action="store_true", help="want the same bits from one thread and from two")
    add("--jobs", type=int, default=1, metavar="N", help="how many programs to judge at once")
    add("--minutes", type=float, default=float("inf"), help="start no program after this long")
    add("--show", action="store_true", help="print the programs instead of running them")
    return parser.parse_args()


def _programs(options, job):
    """Yield the name and text of each program in one job's share."""
    features = set().union(*options.features)
    statements = options.statements or (BRIEF_STATEMENTS if options.brief else STATEMENTS)
    for path in options.files[job :: options.jobs]:
        yield path.stem, path.read_text()
    for seed in () if options.files else options.seeds[job :: options.jobs]:
        yield f"seed_{seed}", generate(seed, features, statements, options.brief)


def _sweep(options, job):
    """Judge one job's share. Returns the counts of outcomes, and of symptoms."""
    outcomes, symptoms = Counter(), Counter()
    deadline = time.monotonic() + 60 * options.minutes
    for name, text in _programs(options, job):
        if time.monotonic() > deadline:
            print(f"Out of time before {name}.")
            break
        expected = expectations(text, options.mode in SECOND_ORDER)
        if not expected:
            outcomes["programs", "skipped as ill-conditioned"] += 1
            continue
        is_unoptimised = options.brief and zlib.crc32(name.encode()) % _OPTIMISED_ONE_IN > 0
        settings = options.mode, is_unoptimised, options.threads
        verdicts = {b: _isolated(text, expected, b, *settings) for b in options.backends}
        if all(verdict.outcome == "agreed" for verdict in verdicts.values()):
            raises = all(point.error for point in expected)
            outcomes["programs", "agreed everywhere" + " on an exception alone" * raises] += 1
        for position, (backend, verdict) in enumerate(verdicts.items()):
            outcomes[backend, verdict.outcome] += 1
            repeated = verdict[:2] in [v[:2] for v in list(verdicts.values())[:position]]
            if verdict.outcome in ("agreed", "skipped") or repeated:
                continue
            key = verdict.outcome, backend, verdict.symptom
            symptoms[key] += 1
            if verdict.outcome == "failed" or options.shrink_refusals:
                print(f"{name} {verdict.outcome} on {backend}: {verdict.symptom}", flush=True)
                path = options.save / f"{name}_{options.mode}_{backend}.py"
                shrinks = symptoms[key] <= options.shrink
                _save(text, verdict, (backend, *settings), path, shrinks)
    _isolated.stop()
    return outcomes, symptoms


def main():
    options = _options()
    jobs = range(options.jobs)
    if options.show:
        print(*(text for job in jobs for _, text in _programs(options, job)), sep="\n\n")
        return 0
    verifier.after_every_pass = True
    # No program comes twice, and code that LLVM did not optimise must not be kept.
    os.environ["TAPEC_CACHE_DIR"] = os.devnull
    with ProcessPoolExecutor(options.jobs, _FORKING) as pool:
        shares = list(pool.map(functools.partial(_sweep, options), jobs))
    outcomes, symptoms = (sum(counts, Counter()) for counts in zip(*shares, strict=True))
    for (outcome, backend, symptom), count in sorted(symptoms.items()):
        print(f"{count:6} {outcome} on {backend}: {symptom}")
    for name in [*options.backends, "programs"]:
        counts = [f"{n} {what}" for (each, what), n in sorted(outcomes.items()) if each == name]
        print(f"{name}: {', '.join(counts)}")
    return int(any(outcome == "failed" for _, outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
