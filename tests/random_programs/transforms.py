"""Runs a program under `jit` or `vmap`, or takes its sparse derivatives.

Each runner takes the arguments and what is expected, and gives the value and the derivative that
the oracle knows. What the oracle does not know, it compares with a plain loop or a dense matrix.
"""

import copy
import itertools

import numpy as np

import tapec
from tapec_runtime import nests
from tests.random_programs.oracle import run_briefly

_ITEMS = 3


class Disagreement(Exception):
    """Has a symptom, and the details."""


class Unsuitable(Exception):
    """The other items of a batch cannot be judged."""


def require(holds, symptom, got, want):
    if not holds:
        raise Disagreement(symptom, f"got {got!r}, want {want!r}")


def dot(a, b):
    """Return the real inner product of two nests, in code that compiles."""
    if isinstance(a, dict):
        return sum([dot(a[key], b[key]) for key in a])
    if isinstance(a, list | tuple):
        return sum([dot(a[at], b[at]) for at in range(len(a))])
    return np.sum(np.real(a * np.conj(b)))


def jitted(function, backend):
    """Compile a caller of a function, since `jit` would hand a derivative back as it is."""
    return tapec.jit(lambda *args, **kwargs: function(*args, **kwargs), backend=backend)


def jit(program, backend):
    compiled = tapec.jit(program.f, backend=backend)

    def run(args, expected, tangent):
        value = compiled(*args)
        is_alike = expected.error or type(value) is type(expected.value)
        require(is_alike, "classes differ", value, expected.value)
        return value, None

    return run


def _is_number(leaf):
    return isinstance(leaf, float | np.ndarray)


def _batch(program, point):
    """Return a batch whose first item is the point, and its axes. What overlaps is shared."""
    seed, *sizes = point
    items = [program.make_args(seed + at, *sizes) for at in range(_ITEMS)]
    arrays = [leaf for leaf in items[0] if isinstance(leaf, np.ndarray)]
    pairs = itertools.permutations(arrays, 2)
    overlapping = {id(a) for a, b in pairs if np.shares_memory(a, b)}
    args, axes = [], []
    for position, column in enumerate(zip(*items, strict=True)):
        leaves = list(nests.leaves(column[0]))
        is_mapped = leaves and all(_is_number(x) and id(x) not in overlapping for x in leaves)
        axes.append(-(position % 2) if is_mapped else None)
        stacks = (np.stack(x, axes[-1]) for x in zip(*map(nests.leaves, column), strict=True))
        args.append(nests.unflatten(column[0], stacks) if is_mapped else column[0])
    return args, tuple(axes)


def _item(nest, axis, at):
    return nest if axis is None else nests.map_leaves(lambda x: np.moveaxis(x, axis, 0)[at], nest)


def _looped(program, point):
    """Return the values of a plain loop over a batch, and the arguments after it."""
    args, axes = _batch(program, point)
    calls = ([_item(*each, at) for each in zip(args, axes, strict=True)] for at in range(_ITEMS))
    try:
        with np.errstate(all="raise", under="ignore"):
            return np.stack([run_briefly(program.f, call) for call in calls]), args
    except Exception as error:
        raise Unsuitable from error


def _batched(make):
    """`make(program, axes, backend)` gives a function from a batch to values and gradients."""

    def runner(program, backend):
        made = {}

        def run(args, expected, tangent):
            if expected.error:
                raise Unsuitable
            wanted, written = _looped(program, expected.point)
            if not abs(wanted[0] - expected.value) <= expected.value_tolerance:
                raise Unsuitable  # The function depends on how its arguments lie in memory.
            batch, axes = _batch(program, expected.point)
            values, gradients = made.setdefault(axes, make(program, axes, backend))(*batch)
            tolerance = 1e3 * expected.value_tolerance
            require(values.dtype == wanted.dtype, "dtypes differ", values, wanted)
            for got, want in zip(
                *map(nests.leaves, ([values, batch], [wanted, written])), strict=True
            ):
                if _is_number(want):
                    same = np.allclose(got, want, tolerance, tolerance, equal_nan=True)
                    require(same, "the loop's results differ", got, want)
                elif isinstance(want, np.random.Generator):
                    require(got.random() == want.random(), "draws differ", got, want)
            program.f(*args)
            return values[0], gradients

        return run

    return runner


@_batched
def vmap(program, axes, backend):
    mapped = tapec.vmap(program.f, axes, backend=backend)
    return lambda *batch: (mapped(*batch), None)


@_batched
def vmap_grad(program, axes, backend):
    mapped = tapec.vmap(tapec.value_and_grad(program.f, program.WRT), axes, backend=backend)

    def run(*batch):
        values, gradients = mapped(*batch)
        return values, nests.map_leaves(copy.copy, _item(gradients, 0, 0))

    return run


@_batched
def grad_vmap(program, axes, backend):
    mapped = tapec.vmap(program.f, axes)

    def first(*batch):
        values = mapped(*batch)
        return values[0], values

    derivative = tapec.grad(first, program.WRT, has_aux=True, backend=backend)

    def run(*batch):
        gradients, values = derivative(*batch)
        own = (_item(x, axes[at], 0) for x, at in zip(gradients, program.WRT, strict=True))
        return values, nests.map_leaves(copy.copy, tuple(own))

    return run


def _flat(nest):
    return np.concatenate([np.ravel(leaf) for leaf in nests.leaves(nest)])


def _sparse(transform, f, program, backend):
    """Return a function that gives a sparse matrix, having compared it with the dense one."""
    sparse = transform(f, program.WRT, sparse=True, backend=backend)
    dense = transform(f, program.WRT, backend="tape")

    def run(args, expected):
        point = program.make_args(*expected.point)
        sizes = [np.size(leaf) for at in program.WRT for leaf in nests.leaves(point[at])]
        if any(np.iscomplexobj(leaf) for at in program.WRT for leaf in nests.leaves(point[at])):
            raise Unsuitable
        if not any(sizes):
            raise Unsuitable  # Empty blocks do not tell how many rows there are.
        found = sparse(*args)
        blocks = list(nests.leaves(dense(*point)))
        rows = [blocks[at : at + len(sizes)] for at in range(0, len(blocks), len(sizes))]
        heights = [
            max(x.size // max(n, 1) for x, n in zip(row, sizes, strict=True)) for row in rows
        ]
        shaped = (
            [x.reshape(m, n) for x, n in zip(row, sizes, strict=True)]
            for row, m in zip(rows, heights, strict=True)
        )
        wanted = np.block(list(shaped))
        got, tolerance = found.toarray(), expected.tolerance + expected.curvature_tolerance
        is_finite = np.isfinite(wanted)
        same = got.shape == wanted.shape and np.allclose(
            got[is_finite], wanted[is_finite], tolerance, tolerance
        )
        require(same, "the sparse and the dense matrix differ", got, wanted)
        pattern = sparse.sparsity(*program.make_args(*expected.point))
        is_kept = all(map(np.array_equal, pattern.nonzero(), found.tocoo().coords))
        require(is_kept, "the pattern is not the matrix's", pattern, found)
        return found

    return run


def _like(flat, tangent):
    leaves = list(nests.leaves(tangent))
    parts = np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
    cast = (np.array(x, np.result_type(like)) for x, like in zip(parts, leaves, strict=True))
    pairs = zip(cast, leaves, strict=True)
    return nests.unflatten(tangent, (x.reshape(np.shape(like))[()] for x, like in pairs))


def sparse_jacobian(program, backend):
    def with_written(x, y, w, *rest):
        return program.f(x, y, w, *rest), x, w

    def with_reordered(x, w, *rest):
        return program.f(x, w, *rest), x, w

    is_reordered = program.f.__code__.co_varnames[1] == "w"
    matrix = _sparse(
        tapec.jacobian, with_reordered if is_reordered else with_written, program, backend
    )
    return lambda args, expected, tangent: (
        expected.value,
        _like(matrix(args, expected)[[0]].toarray()[0], tangent),
    )


def sparse_hessian(program, backend):
    matrix = _sparse(tapec.hessian, program.f, program, backend)
    return lambda args, expected, v: (None, _like(matrix(args, expected) @ _flat(v), v))


RUNNERS = {
    "jit": jit,
    "vmap": vmap,
    "vmap_grad": vmap_grad,
    "grad_vmap": grad_vmap,
    "sparse_jacobian": sparse_jacobian,
    "sparse_hessian": sparse_hessian,
}
