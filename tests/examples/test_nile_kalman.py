"""The Nile example, run as a user runs it."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "nile_kalman.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pytest.importorskip("statsmodels")
    plot = tmp_path_factory.mktemp("nile") / "nile.png"
    done = subprocess.run([sys.executable, SCRIPT, "--plot", plot], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, plot


@pytest.mark.parametrize(("name", "published"), [("noise", 15099), ("level", 1469.1)])
def test_variances_are_durbin_and_koopmans(run, name, published):
    estimate = float(re.search(rf"^{name} variance +([\d.]+)", run[0], re.MULTILINE)[1])
    assert estimate == pytest.approx(published, rel=1e-4)


def test_standard_errors_match_second_differences_of_the_loss(run):
    from statsmodels.datasets import nile

    loss, flows = runpy.run_path(str(SCRIPT))["loss"], np.array(nile.load().data["volume"], float)
    variances, steps = np.array([15099, 1469.1]), 1e-3 * np.eye(2)

    def at(step):
        return loss(np.log(variances) + step, flows)

    hessian = [
        [(at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / 4e-6 for a in steps] for b in steps
    ]
    printed = re.search(r"^standard errors +([\d.]+) and ([\d.]+)", run[0], re.MULTILINE).groups()
    wanted = variances * np.sqrt(np.diag(np.linalg.inv(hessian)))
    assert list(map(float, printed)) == pytest.approx(wanted, rel=1e-3)


def test_the_adjoint_is_short_python(run):
    adjoint = run[0].partition("Fitted with")[0]
    assert any(isinstance(node, ast.For) for node in ast.walk(ast.parse(adjoint)))
    code = [line for line in adjoint.splitlines() if line.strip()[:1] not in ("", "#")]
    assert len(code) < 60


def test_the_plot_is_saved(run):
    assert run[1].read_bytes().startswith(b"\x89PNG")
