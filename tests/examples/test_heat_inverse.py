import re
import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "heat_inverse.py"


def test_the_diffusivity_is_recovered_and_plotted(tmp_path, monkeypatch, capsys):
    plot = tmp_path / "heat.png"
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "--plot", str(plot)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    before, after = map(float, re.findall(r"rms error ([\d.]+)", capsys.readouterr().out))
    assert after < before / 10
    assert plot.read_bytes().startswith(b"\x89PNG")
