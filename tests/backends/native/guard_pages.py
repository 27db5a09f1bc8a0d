"""Runs derivatives on arrays that touch an inaccessible page, so that a stray access is a crash.

`python -m tests.backends.native.guard_pages [--cpu avx2|sse2] [NAMES]` checks each program against
the plain function and the NumPy back end. It names each call first, in case it is the last.
"""

import argparse
import ctypes
import faulthandler
import itertools
import mmap
import warnings

import numpy as np

import tapec
from tapec.backends.native.loading import jit, region
from tests.backends.native.comparison import assert_same

CPUS = {
    "sse2": ("x86-64", "+sse2"),
    "avx2": ("haswell", "+sse2,+sse4.1,+avx,+avx2,+fma"),
}
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(values, step, at_end):
    """Copy an array, with `step` elements between neighbours, up against one of two guard pages."""
    page, size = mmap.PAGESIZE, values.itemsize
    length = (values.size - 1) * abs(step) + 1 if values.size else 0
    inside = -(-length * size // page) * page + page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for offset in (0, page + inside):
        assert _protect(memory.ctypes.data + offset, page, 0) == 0
    start = page + inside - length * size if at_end else page
    flat = memory[start : start + length * size].view(values.dtype)
    if step == 0:
        flat[:] = values.ravel()[:1]
        return np.broadcast_to(
            flat.reshape([1] * values.ndim if length else values.shape), values.shape
        )
    array = flat[::step].reshape(values.shape)
    array[...] = values
    return array


def maps(x, y, k, a):
    return np.sum(np.where(k > 0, np.exp(x) * y, np.sin(x))) + np.sum(x[::2] * y[::-2])


def stencil(x, y, k, a):
    for _ in range(2):
        y[1:-1] += 0.25 * (x[2:] - y[:-2]) * x[1:-1]
    return np.sum(y * y)


def gather(x, y, k, a):
    y[k] += x
    y[k[:2]] = 1.0
    return np.sum(x[k] * y) + np.sum(x[k + 1] ** 2)


def recurrence(x, y, k, a):
    total = 0.0
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + np.tanh(x[i]) * a[i, 2]
        total += y[i] * x[k[i]]
    return total + x[4]


def products(x, y, k, a):
    return np.sum((a.T @ (a * x[:, None])) ** 2) + np.sum((y @ a) * (x @ a)) + x @ y


def reductions(x, y, k, a):
    return np.sum(np.max(a * x[:, None], axis=0)) + np.cumsum(x) @ y + x[np.argmin(y)]


def masks(x, y, k, a):
    y[x > 0] = x[x > 0] * 2
    return np.sum(x[k > 0] ** 2) + np.sum(np.concatenate([x, y[1:]]) ** 2) + np.roll(x, 2) @ y


def wavefront(x, y, k, a):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = np.tanh(a[i - 1, j] + a[i, j - 1] * x[i] + a[i - 1, j - 1])
    return np.sum(a)


def routines(x, y, k, a):
    gram = a @ a.T + np.diag(1.0 + x * x)
    return y @ np.linalg.solve(gram, x) + np.sum(np.linalg.cholesky(gram))


def signals(x, y, k, a):
    grid = np.arange(len(x)) - 2.0
    return (
        np.sum(np.convolve(x, y) ** 2)
        + np.sum(np.interp(y, grid, x), dtype=x.dtype)
        + np.sort(x) @ y
    )


def windows(x, y, k, a):
    total = 0.0
    for i in range(len(x)):
        total += np.sum(x[k[i] : i + 2] ** 2) + np.sum(x[i : i + 3] * y[i : i + 3]) + a[k[i]] @ a[i]
    return total


PROGRAMS = {
    f.__name__: f
    for f in (
        *(maps, stencil, gather, recurrence, products, reductions),
        *(masks, wavefront, routines, signals, windows),
    )
}


def arguments(n, step, at_end, dtype, reach):
    rng = np.random.default_rng(n)
    x, y, a = (rng.normal(size=shape).astype(dtype) for shape in (n, n, (n, 5)))
    k = rng.integers(-n, max(n - 1, 1), n)
    if reach:
        k[-1:] = reach
    return [fenced(each, step, at_end) for each in (x, y, k, a)]


def outcome(function, args):
    try:
        return function(*args)
    except (ArithmeticError, LookupError, ValueError) as error:
        return type(error)


def check(f, sizes, steps, dtype):
    native, python = (tapec.value_and_grad(f, backend=name) for name in ("native", "numpy"))
    for step, n, at_end in itertools.product(steps, sizes, (True, False)):
        if step == 0 and n < 2:  # Machine code allows an empty write to a read-only array.
            continue
        for reach in (0, n, -n - 1, 2**62, -(2**63)):
            case = n, step, at_end, dtype, reach
            print(f.__name__, *case, flush=True)
            given, plain = arguments(*case), arguments(*case)
            found, value = outcome(native, given), outcome(f, plain)
            assert_same(given, plain)
            if isinstance(value, type):
                assert found is value, (found, value)
            else:
                assert_same(found, (value, python(*arguments(*case))[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--cpu", choices=CPUS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[19, *range(2, 35), 67, 1, 0])
    parser.add_argument("--steps", type=int, nargs="+", default=[1, -1, 3, 0])
    parser.add_argument("--dtype", default="float64")
    options = parser.parse_args()
    if options.cpu:
        target = jit.Target(jit.host().triple, *CPUS[options.cpu])
        jit.host = lambda: target
    region.MOST_VERSIONS = 100  # Otherwise the later cases would run in NumPy.
    faulthandler.enable()
    warnings.simplefilter("ignore", RuntimeWarning)
    for name in options.names:
        check(PROGRAMS[name], options.sizes, options.steps, options.dtype)


if __name__ == "__main__":
    main()
