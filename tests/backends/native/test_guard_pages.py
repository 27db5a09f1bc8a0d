"""Machine code touches nothing outside its arrays, with vectors of any width."""

import subprocess
import sys
from pathlib import Path

import pytest

from tapec.backends.native.loading import jit


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(
    ("cpu", "options"),
    [
        (None, "maps gather wavefront --steps 1"),
        ("avx2", "maps --steps 1 --dtype float32"),
        ("sse2", "recurrence --steps -3"),
    ],
)
def test_arrays_may_touch_an_inaccessible_page(cpu, options):
    if cpu and not jit.host().has(cpu):
        pytest.skip(f"needs {cpu}")
    arguments = f"{options} --sizes 19 2 7 8 33 0".split() + ["--cpu", cpu] * bool(cpu)
    command = [sys.executable, "-m", "tests.backends.native.guard_pages", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout.splitlines()[-1:], done.stderr)
