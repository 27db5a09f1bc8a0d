import re
import runpy
import sys
from pathlib import Path

import pytest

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
