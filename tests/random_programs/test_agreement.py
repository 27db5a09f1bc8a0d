"""A quick slice of the random programs, and every program that has ever failed."""

from pathlib import Path

import pytest

from tests.random_programs.comparison import BACKENDS, MODES, SECOND_ORDER, judge
from tests.random_programs.oracle import expectations
from tests.random_programs.programs import FEATURE_SETS, generate

SLICE = [("grad", features, seed) for features in FEATURE_SETS for seed in range(2)]
SLICE += [(mode, "core", seed) for seed, mode in enumerate(MODES[1:-2], start=4)]
SLICE += [(mode, "core", seed) for mode in ("jit", "vmap", *MODES[-2:]) for seed in (4, 5, 6)]
REGRESSIONS = sorted(Path(__file__).with_name("regressions").glob("*.py"))


def check(text, mode):
    expected = expectations(text, mode in SECOND_ORDER)
    assert expected, "the program cannot be judged at any of its points"
    for backend in BACKENDS:
        verdict = judge(text, expected, backend, mode)
        assert verdict.outcome == "agreed", f"{backend}: {verdict.symptom}\n{verdict.detail}"


@pytest.mark.parametrize(("mode", "features", "seed"), SLICE)
def test_random_program(mode, features, seed):
    check(generate(seed, FEATURE_SETS[features], statements=8), mode)


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_regression(path):
    check(path.read_text(), "grad")
