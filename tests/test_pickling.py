"""Derivative functions in other processes."""

import copy
import functools
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tapec

cloudpickle = pytest.importorskip("cloudpickle")

BACKENDS = ["auto", "numpy", "native", "tape"]
X = np.array([0.5, -1.0, 2.0])


def cubes(x, scale=1.0):
    total = 0.0
    for i in range(len(x)):
        total += scale * x[i] ** 3
    return total


@tapec.grad(backend="native")
def decorated(x):
    return cubes(x)


class Model:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, x):
        return cubes(x, self.scale)


def through(module, derivative):
    return module.loads(module.dumps(derivative))


@pytest.mark.parametrize("module", [pickle, cloudpickle])
@pytest.mark.parametrize("backend", BACKENDS)
def test_before_and_after_a_call(module, backend):
    derivative = tapec.value_and_grad(cubes, wrt=("scale", 0), backend=backend)
    for _ in range(2):
        value, (by_scale, by_x) = through(module, derivative)(X, 2.0)
        assert (value, by_scale, by_x.tolist()) == (14.25, 7.125, [1.5, 6.0, 24.0])
        derivative(X, 1.0)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
@pytest.mark.parametrize(
    "f", [Model(2.0), Model(2.0).__call__, functools.partial(cubes, scale=2.0)]
)
def test_other_callables(module, f):
    assert through(module, tapec.grad(f))(X) == pytest.approx(6 * X**2)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_decorated_function_and_its_derivative(module):
    assert through(module, decorated)(X) == pytest.approx(3 * X**2)
    assert through(module, tapec.value_and_grad(decorated.primal))(X)[0] == 7.125


def test_a_closure():
    scale = 2.0
    derivative = tapec.grad(lambda x: cubes(x, scale), backend="native")
    assert through(cloudpickle, derivative)(X) == pytest.approx(6 * X**2)


def test_deepcopy():
    assert copy.deepcopy(tapec.grad(cubes))(X) == pytest.approx(3 * X**2)


SCRIPT = """
import multiprocessing, sys
import numpy as np
import tapec

def cubes(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 3
    return total

@tapec.grad(backend="native")
def decorated(x):
    return 2 * cubes(x)

if __name__ == "__main__":
    points = [np.arange(4.0) + k for k in range(3)]
    for derivative, factor in [(tapec.grad(cubes, backend="native"), 3), (decorated, 6)]:
        derivative(points[0])  # The workers start from a process that has machine code.
        if sys.argv[1] == "joblib":
            import joblib
            found = joblib.Parallel(2)(joblib.delayed(derivative)(x) for x in points)
        else:
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                found = pool.map_async(derivative, points).get(timeout=120)
        np.testing.assert_allclose(found, factor * np.square(points))
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("pool", ["fork", "spawn", "joblib"])
def test_pools_in_a_script(pool, tmp_path):
    if pool == "joblib":
        pytest.importorskip("joblib")
    elif pool not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform has no {pool}")
    (tmp_path / "fit.py").write_text(SCRIPT)
    python(tmp_path / "fit.py", pool)


CELLS = [
    "import cloudpickle, numpy as np, tapec",
    "def cube(t):\n    return t**3",
    "class Model:\n    def loss(self, x):\n        return np.sum(cube(x))",
    "model = Model()\n@tapec.grad(backend='numpy')\ndef slope(x):\n    return 2 * model.loss(x)",
    "with open('slope.pickle', 'wb') as file:\n    cloudpickle.dump(slope, file)",
]


def test_notebook_cells_compile_in_a_process_that_never_saw_them(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    run = "InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"
    python("-c", f"from IPython import InteractiveShell\nfor cell in {CELLS}: {run}", cwd=tmp_path)
    slope = pickle.loads((tmp_path / "slope.pickle").read_bytes())
    assert slope(X) == pytest.approx(6 * X**2)
