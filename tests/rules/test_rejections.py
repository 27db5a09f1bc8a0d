"""A call that NumPy or SciPy rejects raises the same exception under a derivative."""

import numpy as np
import pytest
from scipy import fft, linalg, ndimage, special, stats

import tapec
from tapec_runtime import validation
from tests.agreement import POINT, assert_agrees

pytestmark = [
    pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning"),
    pytest.mark.parametrize("backend", ["numpy", "native", "tape"]),
]


def rows(x):
    return x.reshape(2, 3)


REJECTED = {
    "cumsum into more axes": lambda x: np.cumsum(x, out=np.zeros((2, 6))),
    "sum into a vector": lambda x: np.sum(x, out=np.zeros(3)),
    "max into a longer axis": lambda x: np.max(rows(x), 1, np.zeros((2, 3)), keepdims=True),
    "method into more axes": lambda x: rows(x).mean(0, out=np.zeros((2, 3))),
    "sum into fewer axes": lambda x: np.sum(rows(x), 0, keepdims=True, out=np.zeros(3)),
    "ufunc into fewer axes": lambda x: np.sin(x[None], out=np.zeros(6)),
    "take into a longer axis": lambda x: np.take(x, [1], out=np.zeros(3)),
    "dot into more axes": lambda x: np.dot(rows(x), x[:3], out=np.zeros((2, 2))),
    "matmul into more columns": lambda x: np.matmul(rows(x), x[:3, None], out=np.zeros((2, 4))),
    "concatenate into more axes": lambda x: np.concatenate([x, x], out=np.zeros((2, 12))),
    "reduce into a vector": lambda x: np.add.reduce(x, out=np.zeros(2)),
    "repeated axis": lambda x: np.flip(rows(x), (0, 0)),
    "axis out of range": lambda x: np.diff(x, axis=1),
    "axis that would wrap": lambda x: ndimage.sobel(rows(x), axis=3),
    "option of another mode": lambda x: np.pad(x, 1, "edge", constant_values=2.0),
    "two spellings of an option": lambda x: np.var(x, ddof=1, correction=1),
    "mask of floats": lambda x: np.select([x], [x]),
    "fold over two axes": lambda x: np.subtract.reduce(rows(x), None),
    "complex scale": lambda x: stats.norm.pdf(x, scale=x[0] + 1j),
    "no workers": lambda x: np.real(fft.fft(x, workers=0)),
    "unknown driver": lambda x: linalg.eigvalsh(np.outer(x, x), driver="nonsense"),
    "fractional dimension": lambda x: special.multigammaln(x + 9, 1.5),
}

ACCEPTED = {
    "cumsum": lambda x: np.cumsum(x, out=np.zeros(6)),
    "sum": lambda x: np.sum(x, out=np.zeros(())),
    "ufunc that broadcasts": lambda x: np.sin(x, out=np.zeros((2, 6))),
    "clip that broadcasts": lambda x: np.clip(x, -1.0, 1.0, out=np.zeros((2, 6))),
    "outer that broadcasts": lambda x: np.outer(x, x[:1], out=np.zeros((6, 2))),
    "matmul that broadcasts": lambda x: np.matmul(rows(x), rows(x).T, out=np.zeros((3, 2, 2))),
    "method of a scalar": lambda x: x[0].item() * x[1].copy() * x[2].reshape(1) * x[3].clip(0, 1),
    "attribute": lambda x: rows(x).mT[0],
    "swapaxes by keyword": lambda x: np.swapaxes(rows(x), axis1=0, axis2=1)[0],
    "swapaxes by one keyword": lambda x: np.swapaxes(rows(x), 0, axis2=1)[0],
    "bounds that no stand-in suits": lambda x: linalg.eigvalsh(
        np.diag(x), subset_by_value=(0.0, 1.5)
    ),
}


def squares_of(function):
    return lambda x: np.sum(function(x) ** 2)


@pytest.mark.parametrize("name", REJECTED)
def test_the_exception_is_the_librarys(name, backend):
    f = squares_of(REJECTED[name])
    with pytest.raises((ValueError, TypeError)) as plain:
        f(POINT)
    derivative = tapec.grad(f, backend=backend)
    for _ in range(2):
        with pytest.raises(plain.type):
            derivative(POINT)


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_the_library_accepts_is_differentiated(name, backend):
    assert_agrees(squares_of(ACCEPTED[name]), backend)


def test_a_rejected_output_is_left_as_it_was(backend):
    def f(x, out):
        return np.sum(np.cumsum(x, out=out))

    out = np.zeros((2, 6))
    with pytest.raises(ValueError, match="output parameter"):
        tapec.grad(f, backend=backend)(POINT, out)
    assert not out.any()


def test_asking_the_library_writes_nothing(backend, monkeypatch):
    def f(x):
        y = x.copy()
        np.add.at(y, [0, 0], x[1])
        return np.sum(y**2)

    monkeypatch.setattr(validation, "_accepted", set())
    assert_agrees(f, backend)
