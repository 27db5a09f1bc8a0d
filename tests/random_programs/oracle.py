"""What a program does under plain NumPy, and its derivatives there, with no help from tapec.

Finite differences come first, since they also show whether the program is smooth and well
conditioned at a point. Where it is analytic too, a complex step then gives all the digits.
"""

import dataclasses
import itertools
import re
import sys
import types
import warnings
from typing import Any

import numpy as np

from tests.corpus.oracle import leaves, replaced

_STEP = 1e-4
_SECOND_STEP = 2e-3
_LARGEST = 1e3
_MOST_LINES = 5000
_RAISED = (UnboundLocalError, ArithmeticError, AssertionError, IndexError, ValueError)
_NOT_ANALYTIC = re.compile(r"\dj|\.(real|imag|norm|var|sign|cholesky|eigvalsh|slogdet|log1p)\b")


@dataclasses.dataclass
class Expectation:
    """What must happen at one point. Tolerances are absolute."""

    point: tuple
    written: tuple  # The arguments, after the call.
    error: type[Exception] | None = None
    value: Any = None
    value_tolerance: float = 0.0
    # Each direction holds a change for every differentiated leaf.
    directions: list[list] = dataclasses.field(default_factory=list)
    slopes: list[float] = dataclasses.field(default_factory=list)
    tolerance: float = 0.0
    # The second derivative along the first two directions, where differences can find it.
    curvature: float | None = None
    curvature_tolerance: float = 0.0


class _Replacing(types.SimpleNamespace):
    """NumPy, with some names replaced."""

    def __getattr__(self, name):
        return getattr(np, name)


def _analytic_abs(x):
    return x * np.sign(np.real(x))


_WIDE = {"np": _Replacing(float32=np.float64)}
_ANALYTIC = {
    "np": _Replacing(
        float64=np.complex128,
        zeros=lambda shape: np.zeros(shape, complex),
        ones=lambda shape: np.ones(shape, complex),
        abs=_analytic_abs,
    ),
    "math": np,
    "abs": _analytic_abs,
    "float": lambda x: x + np.float64(0),
}


def _loaded(text, replacements):
    names = {}
    exec(text, names)
    names.update(replacements)
    return types.SimpleNamespace(**names)


def run_briefly(function, args):
    """Call a function, but give up after a fixed number of its lines, the same on any machine."""
    lines = itertools.count()

    def trace(frame, *_):
        if frame.f_globals is not function.__globals__:
            return None
        if next(lines) > _MOST_LINES:
            raise TimeoutError
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        return function(*args)
    finally:
        sys.settrace(previous)


def differentiated(program, args):
    """Return the path and the value of each differentiated leaf."""
    return [pair for position in program.WRT for pair in leaves(args[position], (position,))]


def _moved(program, point, *steps):
    """Return fresh arguments, with the layouts and overlaps that they have at the point, moved."""
    args = program.make_args(*point)
    # Every leaf's new value is found first, so that shared memory moves once.
    goals = [
        (path, leaf, leaf + sum(h * direction[i] for h, direction in steps))
        for i, (path, leaf) in enumerate(differentiated(program, args))
    ]
    for path, leaf, goal in goals:
        if isinstance(leaf, np.ndarray):
            leaf[...] = goal
        else:
            args = replaced(args, path, goal if np.iscomplexobj(goal) else float(goal))
    return args


def _directions(program, point):
    """Return two directions that move every leaf, then one for each leaf alone."""
    rng = np.random.default_rng(0)
    count = len(differentiated(program, program.make_args(*point)))
    directions = []
    for chosen in [range(count), range(count), *([i] for i in range(count))]:
        # Filling real arguments makes leaves that overlap agree on their direction.
        arrays = [
            np.asarray(leaf) for _, leaf in differentiated(program, program.make_args(*point))
        ]
        for array in arrays:
            array[...] = 0
        for array in (arrays[i] for i in chosen):
            real, imaginary = rng.uniform(0.5, 1, (2, *array.shape))
            array[...] = real + 1j * imaginary if np.iscomplexobj(array) else real
            array *= rng.choice([-1, 1], array.shape)
        directions.append([array.copy() if array.ndim else array.item() for array in arrays])
    return directions


def _difference(along, value):
    """Return the slope, and a bound on its error that is large near a kink or a jump."""
    ahead, behind, near_ahead, near_behind = (along(k * _STEP) for k in (1, -1, 0.5, -0.5))
    coarse, fine = (ahead - behind) / (2 * _STEP), (near_ahead - near_behind) / _STEP
    # A central difference alone is blind to a kink at the point itself.
    bend = (ahead + behind - 2 * value) - 4 * (near_ahead + near_behind - 2 * value)
    return (4 * fine - coarse) / 3, max(abs(bend) / _STEP, abs(fine - coarse) * 1e-2)


def _curvature(at, first, second):
    def mixed(h):
        corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        return sum(a * b * at((a * h, first), (b * h, second)) for a, b in corners) / (4 * h * h)

    coarse, middle, fine = (mixed(_SECOND_STEP / k) for k in (1, 2, 4))
    return (4 * fine - middle) / 3, abs((4 * fine - middle) - (4 * middle - coarse)) / 3


def _complex_steps(text, point, directions):
    if _NOT_ANALYTIC.search(text) or "float32" in text:
        return None
    program = _loaded(text, _ANALYTIC)
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            ends = [program.f(*_moved(program, point, (1e-30j, d))) for d in directions]
        except (TypeError, AttributeError, np.exceptions.ComplexWarning):
            return None
    return [float(np.imag(end)) * 1e30 for end in ends]


def _writes_chaotically(program, point, expected):
    """Tell whether rounding changes what is written, in data that the result need not read."""
    args = program.make_args(*point)
    for _, leaf in leaves(args):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f" and leaf.flags.writeable:
            leaf *= 1 + 2**-51
    run_briefly(program.f, args)
    pairs = zip(leaves(args), leaves(expected.written), strict=False)
    return any(
        got.shape == want.shape and not np.allclose(got, want, 1e-11, 1e-11, equal_nan=True)
        for (_, got), (_, want) in pairs
        if isinstance(got, np.ndarray) and isinstance(want, np.ndarray)
    )


def _expectation(text, point, second_order):
    plain, wide = _loaded(text, {}), _loaded(text, _WIDE)
    expected = Expectation(point, plain.make_args(*point))
    expected.directions = _directions(wide, point)
    single = "float32" in text
    expected.value_tolerance = 1e-4 if single else 1e-11
    try:
        expected.value = run_briefly(plain.f, expected.written)
    except _RAISED as error:
        expected.error = type(error)
        return expected
    if np.ndim(expected.value) or np.asarray(expected.value).dtype.kind != "f":
        return None

    if not single and _writes_chaotically(plain, point, expected):
        return None

    def at(*steps):
        return float(wide.f(*_moved(wide, point, *steps)))

    value = at()
    found = [_difference(lambda h, d=d: at((h, d)), value) for d in expected.directions]
    expected.slopes, errors = (list(column) for column in zip(*found, strict=True))
    size = sum(np.size(change) for change in expected.directions[0])
    scale = 1 + abs(value) / 10 + np.max(np.abs(expected.slopes))
    if not (scale < _LARGEST + size and np.max(errors) < 1e-8 * scale):
        return None
    if not abs(value - expected.value) < 1e-5 * scale:
        return None
    expected.value_tolerance *= scale
    expected.tolerance = (3e-4 if single else 1e-7) * scale
    exact = _complex_steps(text, point, expected.directions)
    if exact and np.allclose(exact, expected.slopes, rtol=0, atol=1e-9 * scale):
        expected.slopes, expected.tolerance = exact, 1e-10 * scale
    if second_order:
        curvature, error = _curvature(at, *expected.directions[:2])
        if not error < 1e-7 * (scale + abs(curvature)):
            return None
        expected.curvature = curvature
        expected.curvature_tolerance = (1e-3 if single else 1e-5) * (scale + abs(curvature))
    return expected


def expectations(text, second_order=False):
    """Return what must happen at each of the program's points that can be judged."""
    found = []
    for point in _loaded(text, {}).POINTS:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                found.append(_expectation(text, point, second_order))
            except (TimeoutError, *_RAISED):
                continue  # It runs too long, or raises only when the point is moved.
    return [expected for expected in found if expected]
