"""The tape's examples, run as a user runs them."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_tour_prints_what_calculus_gives(capsys):
    runpy.run_path(str(ROOT / "examples" / "tape_tour.py"), run_name="__main__")
    assert [line[44:] for line in capsys.readouterr().out.splitlines()] == [
        "[-18.0, -26.0]",
        "None",
        "12.0",
        "12.0",
        "(2, 2, 2, 2)",
        "[2.0, 1.0]",
        "2.7",
        "6.0",
        "[0.0, -1.0, -2.0, -3.0]",
    ]


def test_the_network_learns_the_digits(capsys, monkeypatch, tmp_path):
    pytest.importorskip("sklearn")
    monkeypatch.setattr("sys.argv", ["digits_network.py", "--plot", str(tmp_path / "loss.png")])
    runpy.run_path(str(ROOT / "examples" / "digits_network.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
