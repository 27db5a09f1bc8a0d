import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    def run(name):
        plot = tmp_path / "plot.png"
        monkeypatch.setattr(sys, "argv", [name, "--plot", str(plot)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert plot.read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return run


def test_the_true_rates_are_within_three_standard_errors(output_of):
    rows = re.findall(r"(\S+) \+- (\S+) +\(true (\S+)\)", output_of("stiff_kinetics.py"))
    assert len(rows) == 3
    for found, error, true in (map(float, row) for row in rows):
        assert abs(found - true) < 3 * error < 0.1 * true


def test_the_conductivity_is_recovered(output_of):
    text = output_of("fem_inverse.py")
    before, after = map(float, re.findall(r"rms error ([\d.]+)", text))
    assert after < before / 4


def test_the_sampler_finds_the_posterior_s_means(output_of):
    """With the schools' own effects integrated out, two dimensions are left for a grid."""
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    mean, spread = np.meshgrid(np.linspace(-25, 35, 300), np.arange(0.05, 80, 0.1))
    likelihood = stats.norm.pdf(effects, mean[..., None], np.hypot(errors, spread[..., None]))
    weights = likelihood.prod(-1) * stats.norm.pdf(mean, 0, 5) * stats.cauchy.pdf(spread, 0, 5)
    found = re.findall(r"(\S+) \+- ", output_of("hamiltonian_monte_carlo.py"))
    wanted = [np.average(each, weights=weights) for each in (mean, spread)]
    assert [*map(float, found)] == pytest.approx(wanted, abs=0.1)


def test_the_planned_torques_swing_the_pendulum_up(output_of):
    angle, speed = re.findall(r"angle (\S+) and speed (\S+)\.", output_of("swing_up.py"))[0]
    assert (float(angle), float(speed)) == pytest.approx((np.pi, 0), abs=0.1)
