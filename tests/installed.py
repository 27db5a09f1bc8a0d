"""Checks an installed tapec, away from the checkout and with no optional package beside it."""

import importlib.util
import math
import os
import sys
from pathlib import Path

import numpy as np

import tapec


def recurrence(rate, inputs):
    level = 0.0
    for value in inputs:
        level = rate * level + math.sin(value)
    return level


assert Path(tapec.__file__).is_relative_to(sys.prefix), tapec.__file__
assert Path(tapec.__file__).with_name("py.typed").exists()
assert importlib.util.find_spec("scipy") is None, "this environment is not bare"

inputs = np.linspace(0.0, 3.0, 1000)
powers = np.arange(len(inputs))[::-1]
expected = np.sum(powers * 0.9 ** (powers - 1.0) * np.sin(inputs))
for backend in ("numpy", "tape", "native", "auto"):
    np.testing.assert_allclose(tapec.grad(recurrence, backend=backend)(0.9, inputs), expected)

cache = Path(os.environ["TAPEC_CACHE_DIR"])
assert any(path.is_file() for path in cache.rglob("*")), "no machine code was compiled"
print(f"tapec {tapec.__version__} works in {sys.prefix}")
