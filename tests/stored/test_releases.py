"""What each release stored still loads, and gives the same numbers. Its folder has its commit."""

import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tapec
from tests.stored import models
from tests.stored.models import X

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/by_reference.pickle"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@every_release
def test_standard_pickles(release):
    stored = pickle.loads((release / "by_reference.pickle").read_bytes())
    slopes = [
        *(stored[name](X) for name in ("grad", "jacobian", "decorated")),
        stored["value_and_grad"](X)[1],
        stored["vjp"](X)[1](1.0),
        [stored["jvp"](X, tangent=each)[1] for each in np.eye(3)],
        stored["hvp"](X, tangent=X / 2),
        stored["hessian"](X) @ X / 2,
    ]
    np.testing.assert_allclose(slopes, [3 * X**2] * len(stored))


@every_release
@pytest.mark.parametrize("name", models.by_value())
def test_cloudpickles(release, name):
    pytest.importorskip("cloudpickle")
    file = release / f"by_value.{sys.implementation.cache_tag}.pickle"
    if not file.exists():
        pytest.skip("cloudpickle's files hold the bytecode of one version of Python")
    derivative = pickle.loads(file.read_bytes())[name]
    np.testing.assert_allclose(derivative(X), 3 * X**2)
    np.testing.assert_allclose(tapec.grad(derivative.primal, backend="tape")(X), 3 * X**2)


@every_release
@pytest.mark.parametrize(("file", "name"), [("cubes", "cubes"), ("kernels", "with_kernels")])
def test_exported_modules(release, file, name):
    gradient = runpy.run_path(str(release / f"{file}.txt"))[f"grad_{name}"]
    np.testing.assert_allclose(gradient(X), 3 * X**2)
