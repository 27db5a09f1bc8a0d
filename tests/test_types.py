"""What a type checker makes of the callables that `jit`, `vmap` and `sparse=True` give."""

from pathlib import Path

from mypy import api

PROGRAM = """
from typing import Any, assert_type

from numpy.typing import NDArray

import tapec


def scaled(x: float, *, times: int = 1) -> float:
    return x * times


assert_type(tapec.jit(scaled)(1.0, times=2), float)
assert_type(tapec.jit(backend="native")(scaled)(1.0), float)
assert_type(tapec.jit(scaled).source(), str)
assert_type(tapec.vmap(scaled)([1.0]), NDArray[Any])
matrix, aux = tapec.jacobian(scaled, sparse=True, has_aux=True)(1.0)
tapec.hessian(scaled, sparse=True).sparsity(1.0)
tapec.jit(scaled)("text")  # type: ignore[arg-type]
tapec.jacobian(scaled, sparse=True).pattern(1.0)  # type: ignore[attr-defined]
"""


def test_types_are_precise(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parents[1])
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, errors, status = api.run(["--warn-unused-ignores", str(program)])
    assert status == 0, report + errors
