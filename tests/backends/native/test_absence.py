"""Where there is no machine code, derivatives are right, and tapec says so once."""

import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np, tapec

def total(x):
    return sum(v**2 for v in x)

for backend in "numpy", "auto", "native":
    for df in tapec.grad(total, backend=backend), tapec.jacobian(total, backend=backend):
        assert df(np.arange(3.0)).tolist() == [0, 2, 4]
    print(df.explain())
"""


@pytest.mark.parametrize(
    ("setting", "why"),
    [
        ("sys.modules['llvmlite'] = None", "llvmlite is not installed"),
        ("sys.version += ' free-threading build'", "this Python is free-threaded"),
    ],
)
def test_it_runs_in_numpy_and_says_so_once(tmp_path, setting, why):
    def run(first):
        (tmp_path / "model.py").write_text(f"import sys, numpy; {first}{PROGRAM}")
        command = [sys.executable, "-W", "always::UserWarning", tmp_path / "model.py"]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    assert run("").stderr == ""  # The cache now holds machine code.
    done = run(setting)
    assert done.stderr.count("Warning") == 1
    assert f"model.py:9: PerformanceWarning: tapec has no machine code, since {why}" in done.stderr
    assert done.stdout.count(f"in NumPy, since {why}") == 2
    assert "machine code" not in done.stdout
