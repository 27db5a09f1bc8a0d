"""The functions behind the stored files. Each has the gradient `3 * x**2`.

Pickles name these, so they keep their names. Run this file with a release of tapec on the path, to
store that release's files in the folder given.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import tapec

X = np.array([0.5, 1.0, 2.0])


def cubes(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 3
    return total


@tapec.grad(backend="native")
def decorated(x):
    return cubes(x)


def with_kernels(x):
    y = x.copy()
    y[[0, 1]] *= x[:2]
    y[2] = np.linalg.det(np.diag(x[[2, 2]]))
    return np.sum(np.where(x > 0, y * x, np.log(x)))


def by_reference():
    """What the standard `pickle` takes."""
    transforms = ["grad", "value_and_grad", "vjp", "jvp", "hvp", "jacobian", "hessian"]
    return {name: getattr(tapec, name)(cubes) for name in transforms} | {"decorated": decorated}


def by_value():
    """What only cloudpickle takes, which names the insides of tapec's decorators."""
    scale = 0.5

    @tapec.custom_gradient
    def cube(x):
        return x**3, lambda g: 3 * g * x**2

    @tapec.implicit(lambda root, x: root - x**3)
    def solved(x):
        return x**3

    checkpointed = tapec.checkpoint(lambda x: x**3)
    routed = tapec.function(lambda x: x**3)
    inner = tapec.grad(lambda x: np.sum(x**4) / 4)
    functions = {
        "closure": lambda x: np.sum(2 * scale * x**3),
        "custom_gradient": lambda x: np.sum(cube(x)),
        "implicit": lambda x: np.sum(solved(x)),
        "checkpoint": lambda x: np.sum(checkpointed(x)),
        "function": lambda x: np.sum(routed(x)),
        "nested": lambda x: np.sum(inner(x)),
        "stop_gradient": lambda x: np.sum(x**3 + tapec.stop_gradient(x)),
    }
    return {name: tapec.grad(each) for name, each in functions.items()}


def store(folder):
    import cloudpickle

    (folder / "by_reference.pickle").write_bytes(pickle.dumps(by_reference()))
    tag = sys.implementation.cache_tag  # These hold bytecode.
    (folder / f"by_value.{tag}.pickle").write_bytes(cloudpickle.dumps(by_value()))
    for name, derivative in [("cubes", tapec.grad(cubes)), ("kernels", tapec.grad(with_kernels))]:
        derivative.export(folder / "export.py", X)
        (folder / "export.py").rename(folder / f"{name}.txt")


if __name__ == "__main__":
    from tests.stored import models

    models.store(Path(sys.argv[1]))
