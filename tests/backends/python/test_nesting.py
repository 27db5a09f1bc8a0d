"""Code whose inlined form is nested more deeply than what its author wrote."""

import runpy

import pytest

import tapec


def load(tmp_path, text):
    (tmp_path / "deep.py").write_text(text)
    return runpy.run_path(str(tmp_path / "deep.py"))["f"]


def test_loops_beyond_pythons_limit_are_refused_or_run_another_way(tmp_path, capsys):
    level = (
        "def g{0}(x):\n    for i in range(1):\n        for j in range(1):\n"
        "            x = g{1}(x) * 2\n            print(end='.')\n    return x\n"
    )
    levels = "".join(level.format(depth, depth + 1) for depth in range(11))
    f = load(tmp_path, f"{levels}def g11(x): return x * x\ndef f(x): return g0(x)\n")
    with pytest.raises(tapec.CompileError, match="nests more deeply"):
        tapec.grad(f, backend="numpy")(3.0)
    assert tapec.grad(f)(3.0) == 6.0 * 2**11
    assert capsys.readouterr().out == "." * 11


def test_long_chain_of_elifs(tmp_path):
    arms = "".join(f"    elif x < {n}: y = x * {n}\n" for n in range(1, 200))
    f = load(tmp_path, f"def f(x):\n    if x < 0: y = x\n{arms}    else: y = x\n    return y\n")
    assert tapec.grad(f, backend="numpy")(149.5) == 150.0
