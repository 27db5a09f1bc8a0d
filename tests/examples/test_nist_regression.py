"""The NIST example, run as a user runs it. TAPEC_NIST names a folder of NIST's own files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("TAPEC_NIST", ROOT.parent / "shared" / "data" / "nist"))


def run(folder, *options):
    command = [sys.executable, ROOT / "examples" / "nist_regression.py", folder, *options]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.skipif(not FOLDER.is_dir(), reason="NIST's files are not here")
def test_the_certified_values_are_reproduced():
    done = run(FOLDER)
    assert done.returncode == 0, done.stderr
    *_, estimates, deviations = done.stdout.splitlines()
    assert estimates.endswith("27 of 27.")
    assert deviations.endswith(("26 of 27.", "27 of 27."))


def test_a_problem_with_a_known_answer(tmp_path):
    # Noise that is orthogonal to the model's derivatives leaves the estimates where they are.
    x, b = np.linspace(1.0, 2.0, 12), np.array([0.8, 3.5])
    slopes = np.stack([x ** b[1], b[0] * x ** b[1] * np.log(x)], axis=1)
    noise = np.random.default_rng(0).normal(0, 0.05, len(x))
    noise -= slopes @ np.linalg.lstsq(slopes, noise)[0]
    deviations = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes)) * (noise @ noise) / 10)
    lines = [f"  b{i + 1} = 1 1 {b[i]} {deviations[i]}" for i in range(2)]
    lines += ["Data: y x", *map("{} {}".format, b[0] * x ** b[1] + noise, x)]
    (tmp_path / "DanWood.dat").write_text("\n".join(lines))
    assert run(tmp_path, "--plot", tmp_path / "fit.png").stdout.count("1 of 1.") == 2
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
