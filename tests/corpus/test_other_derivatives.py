"""Forward mode and second order on every corpus program, against the gradient and its differences.

Crossing all the programs with all the transforms and back ends takes many minutes, so some of those
get a seeded slice. Set TAPEC_ALL_PROGRAMS=1 for the whole.
"""

import functools
import os
import random
from pathlib import Path

import numpy as np
import pytest

import tapec
from tapec_runtime import nests
from tests.corpus.refusals import REFUSALS, is_refused
from tests.corpus.run import load

PROGRAMS = sorted(Path(__file__).parent.glob("programs/*.py"))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def crossed(**shares):
    for backend, share in shares.items():
        count = len(PROGRAMS) * (1 if os.environ.get("TAPEC_ALL_PROGRAMS") else share)
        for path in sorted(random.Random(backend).sample(PROGRAMS, round(count))):
            yield pytest.param(path, backend, id=f"{backend}-{path.stem}")


def flat(nest):
    return np.concatenate([np.ravel(leaf) for leaf in nests.leaves(nest)])


def direction(program):
    rng, args = np.random.default_rng(1), program.make_args()
    return nests.map_leaves(
        lambda leaf: rng.uniform(-1, 1, np.shape(leaf) or None) * (np.mean(np.abs(leaf)) or 1.0),
        tuple(args[position] for position in program.WRT),
    )


def gradient_at(program, step):
    args = list(program.make_args())
    for position, change in zip(program.WRT, direction(program), strict=True):
        pairs = zip(nests.leaves(args[position]), nests.leaves(change), strict=True)
        args[position] = nests.unflatten(args[position], [x + step * v for x, v in pairs])
    return flat(tapec.grad(program.loss, program.WRT, backend="tape")(*args))


@functools.cache
def curvature(program, step=1e-6):
    """Return the Hessian times the direction, by differences of the gradient."""
    wide, narrow = (
        (gradient_at(program, h) - gradient_at(program, -h)) / (2 * h) for h in (2 * step, step)
    )
    return (4 * narrow - wide) / 3


def derivative(transform, program, backend, **tangent):
    """Where the gradient needs the tape, check the refusal and use the default back end."""
    name, args = Path(program.__file__).stem, program.make_args()
    if is_refused(name, backend):
        with pytest.raises(tapec.CompileError, match=REFUSALS[name]):
            transform(program.loss, program.WRT, backend=backend)(*args, **tangent)
        backend = "auto"
    return transform(program.loss, program.WRT, backend=backend)(*args, **tangent)


@pytest.mark.parametrize(("path", "backend"), list(crossed(numpy=1, tape=0.1, native=0.02)))
def test_jvp_agrees_with_the_gradient(path, backend):
    program = load(path)
    value, slope = derivative(tapec.jvp, program, backend, tangent=direction(program))
    terms = gradient_at(program, 0.0) * flat(direction(program))
    assert value == pytest.approx(program.loss(*program.make_args()), rel=1e-9)
    assert slope == pytest.approx(np.sum(terms), abs=1e-9 * np.sum(np.abs(terms)))


@pytest.mark.parametrize(("path", "backend"), list(crossed(numpy=0.6, tape=0.1, native=0.02)))
def test_hvp_agrees_with_differences_of_the_gradient(path, backend):
    program = load(path)
    tangent, wanted = direction(program), curvature(program)
    product = derivative(tapec.hvp, program, backend, tangent=tangent)
    np.testing.assert_allclose(flat(product), wanted, 0, 1e-5 * np.max(np.abs(wanted)))


@pytest.mark.parametrize(("path", "backend"), list(crossed(numpy=0.2, tape=0.04, native=0)))
def test_the_hessian_agrees_with_differences_of_the_gradient(path, backend):
    program = load(path)
    parts, wanted = list(nests.leaves(direction(program))), curvature(program)
    blocks = list(nests.leaves(derivative(tapec.hessian, program, backend)))
    rows = [blocks[start : start + len(parts)] for start in range(0, len(blocks), len(parts))]
    found = [sum(map(lambda h, v: np.tensordot(h, v, np.ndim(v)), row, parts)) for row in rows]
    np.testing.assert_allclose(flat(found), wanted, 0, 1e-5 * np.max(np.abs(wanted)))
