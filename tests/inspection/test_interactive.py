"""Inspecting a derivative that is in no file: a Jupyter kernel, IPython and the plain prompt."""

import os
import re
import subprocess
import sys

import pytest

DEFINITION = """\
import numpy as np, tapec

@tapec.grad(backend="numpy")
def energy(x, n):
    return np.sin(x[n]) * x[0] if n < 9 else 0.0

"""


def test_jupyter_kernel(tmp_path, monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    for variable in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))

    with manager.run_kernel(kernel_name="python3", cwd=str(tmp_path)) as client:

        def run(cell):
            messages = []
            client.execute_interactive(cell, output_hook=messages.append, timeout=120)
            kinds = ("execute_result", "error")
            return next((each["content"] for each in messages if each["msg_type"] in kinds), None)

        assert run(DEFINITION) is None
        shown = run("energy.explain(np.ones(2), 1)")["data"]
        failure = run("energy(np.ones(2), 5)")
        exported = run(
            "energy.export('made.py'); import made; made.grad_energy(np.zeros(2) + [2, 0], 1)"
        )

    assert "| def energy(x, n):\n" in shown["text/plain"]
    assert '<span class="touches watched">x</span>' in shown["text/html"]
    assert "n &lt; " in shown["text/html"]
    assert "<script" not in shown["text/html"]
    assert failure["ename"] == "IndexError"
    last_frame = re.sub(r"\x1b\[[0-9;]*m", "", failure["traceback"][-2])
    assert re.search(r"In\[1\], line 5.*-> 5 +return np\.sin", last_frame, re.DOTALL)
    assert exported["data"]["text/plain"] == "array([0., 2.])"


def typed(command, lines, folder):
    environment = os.environ | {"IPYTHONDIR": str(folder)}
    run = subprocess.run(
        [sys.executable, *command], input=lines, capture_output=True, text=True, env=environment
    )
    return run.stdout + run.stderr


def test_ipython(tmp_path):
    pytest.importorskip("IPython")
    lines = f"{DEFINITION}energy.explain(np.ones(2), 1)\nenergy?\n"
    output = typed(["-m", "IPython", "--simple-prompt", "--colors=nocolor"], lines, tmp_path)
    assert re.search(r"NumPy \| +return np\.sin\(x\[n\]\)", output)
    assert re.search(r"ignature: +energy\(x, n\)", output)


def test_plain_prompt(tmp_path):
    lines = DEFINITION.replace('(backend="numpy")', "") + (
        "energy(np.array([2.0, 0.0]), 1)\nenergy.explain()\n"
    )
    output = typed(["-i"], lines, tmp_path)
    assert "array([0., 2.])" in output
    assert "grad of energy\n  With respect to:" in output
    assert "Traceback" not in output
