"""Runs a program through tapec and compares it with plain NumPy.

One derivative function is called at all of a program's points, and the results are judged only
afterwards, so that state kept between calls and memory shared between results both show.
"""

import contextlib
import itertools
import linecache
import os
import sys
import traceback
import types
import warnings
from typing import NamedTuple

import numpy as np

import tapec
from tapec_runtime.errors import InternalError
from tapec_runtime.nests import build
from tests.backends.native.comparison import threads
from tests.corpus import oracle as nests
from tests.random_programs import transforms
from tests.random_programs.oracle import differentiated
from tests.random_programs.transforms import Disagreement, Unsuitable, require

BACKENDS = ("numpy", "native", "tape", "auto")
_DERIVATIVES = ("grad", "vjp", "jvp", "hvp", "hessian", "nested")
MODES = (*_DERIVATIVES, "jit_grad", "jit_jvp", "jit_hvp", "jit_hessian", *transforms.RUNNERS)
SECOND_ORDER = ("hvp", "hessian", "nested", "jit_hvp", "jit_hessian", "sparse_hessian")

_numbers = itertools.count()


class Verdict(NamedTuple):
    outcome: str  # "agreed", "refused", "failed", or "skipped" if no point suits the mode.
    # What went wrong, in words that do not change as a program shrinks.
    symptom: str = ""
    detail: str = ""


def judge(text, expectations, backend, mode="grad", varies_threads=False):
    with _loaded(text) as program:
        return _judged(program, expectations, backend, mode, varies_threads)


def _judged(program, expectations, backend, mode, varies_threads):
    calls = []
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "tapec could not make machine code")
        run = _runner(program, backend, mode)
        run = _on_one_thread_and_two(program, run) if varies_threads else run
        for expected in expectations:
            args, result = program.make_args(*expected.point), None
            tangent = _nested(program, program.make_args(*expected.point), expected.directions[0])
            try:
                result = run(args, expected, tangent)
            except Unsuitable:
                continue
            except Disagreement as error:
                return Verdict("failed", error.args[0], f"at {expected.point}: {error.args[1]}")
            except Exception as error:
                if isinstance(error, InternalError):
                    crash = _crash(error.__cause__ or error, expected)
                    return Verdict("failed", crash, traceback.format_exc(-8))
                if isinstance(error, tapec.TapecError):
                    return Verdict("refused", f"{type(error).__name__}: {error.cause}", str(error))
                if not isinstance(error, expected.error or ()):
                    return Verdict("failed", _crash(error, expected), traceback.format_exc(-8))
            else:
                if expected.error:
                    return Verdict(
                        "failed", f"no {expected.error.__name__}", f"at {expected.point}"
                    )
            calls.append((expected, args, result))
        for expected, args, result in calls:
            try:
                _compare(program, expected, args, result, mode)
            except Disagreement as error:
                return Verdict("failed", error.args[0], f"at {expected.point}: {error.args[1]}")
    return Verdict("agreed" if calls else "skipped")


@contextlib.contextmanager
def _loaded(text):
    name = f"random_program_{next(_numbers)}"
    module = sys.modules[name] = types.ModuleType(name)
    linecache.cache[f"<{name}>"] = len(text), None, text.splitlines(keepends=True), f"<{name}>"
    exec(compile(text, f"<{name}>", "exec"), vars(module))
    yield module
    del sys.modules[name]
    linecache.cache.pop(f"<{name}>", None)


def _runner(program, backend, mode):
    """Return a function from arguments to the value, or None, and the mode's derivative."""
    if mode in transforms.RUNNERS:
        return transforms.RUNNERS[mode](program, backend)
    is_jitted, mode = mode.startswith("jit_"), mode.removeprefix("jit_")
    transform = getattr(tapec, {"grad": "value_and_grad", "nested": "grad"}.get(mode, mode))
    is_inner = is_jitted or mode == "nested"
    derivative = transform(program.f, program.WRT, backend="auto" if is_inner else backend)
    derivative = transforms.jitted(derivative, backend) if is_jitted else derivative

    def slope(*args, tangent):
        return transforms.dot(derivative(*args), tangent)

    curvature = tapec.grad(slope, program.WRT, backend=backend)

    def run(args, expected, tangent):
        if mode == "grad":
            return derivative(*args)
        if mode == "jvp":
            return derivative(*args, tangent=tangent)
        if mode == "hvp":
            return None, derivative(*args, tangent=tangent)
        if mode == "hessian":
            return None, _times(derivative(*args), tangent, tangent)
        if mode == "vjp":
            value, pullback = derivative(*args)
            pullback(-2.5)  # A pullback may be called again.
            return value, pullback(1.0)
        return None, curvature(*args, tangent=tangent)

    return run


def _on_one_thread_and_two(program, run):
    def checked(args, expected, tangent):
        for _ in range(2):  # A first call at new sizes may leave more to NumPy than later ones.
            with threads(1), contextlib.suppress(expected.error or ()):
                alone = run(program.make_args(*expected.point), expected, tangent)
        with threads(2):
            shared = run(args, expected, tangent)
        if not expected.error:
            bits = [[np.asarray(x).tobytes() for _, x in nests.leaves(r)] for r in (alone, shared)]
            require(bits[0] == bits[1], "threads change the result", shared, alone)
        return shared

    return checked


def _nested(program, args, direction):
    for (path, leaf), change in zip(differentiated(program, args), direction, strict=True):
        args = nests.replaced(args, path, change.astype(leaf.dtype) if np.ndim(leaf) else change)
    return tuple(args[position] for position in program.WRT)


def _times(hessian, tangent, part):
    """Multiply the rows of a Hessian that belong to a part of the tangent by the whole of it."""
    if (parts := nests.children(part)) is not None:
        rows = nests.children(hessian)
        return build(type(part), parts, [_times(rows[key], tangent, parts[key]) for key in parts])
    pairs = zip(nests.leaves(hessian), nests.leaves(tangent), strict=True)
    total = sum(np.tensordot(block, v, np.ndim(v)) for (_, block), (_, v) in pairs)
    return np.array(total, np.asarray(part).dtype)[()]


def _inner_product(gradient, direction):
    pairs = zip(nests.leaves(gradient), direction, strict=True)
    return sum(np.sum(np.real(leaf * np.conj(change))) for (_, leaf), change in pairs)


def _crash(error, expected):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if f"{os.sep}tapec" in frame.filename]
    place = f" in {os.path.basename(ours[-1].filename)}:{ours[-1].name}" if ours else ""
    instead = f" instead of {expected.error.__name__}" if expected.error else ""
    return f"{type(error).__name__}{instead}{place}"


def _close(got, want, tolerance):
    return np.shape(got) == np.shape(want) and np.allclose(got, want, tolerance, tolerance, True)


def _compare(program, expected, args, result, mode):
    written, wanted = dict(nests.leaves(args)), dict(nests.leaves(expected.written))
    require(written.keys() == wanted.keys(), "effects differ", args, expected.written)
    for path, want in wanted.items():
        got = written[path]
        if isinstance(want, np.random.Generator):
            got, want = got.bit_generator.state, want.bit_generator.state
            require(got == want, "effects differ", got, want)
            continue
        plain = isinstance(got, np.ndarray | np.generic | int | float)
        same = plain and _close(got, want, 10 * expected.value_tolerance)
        require(same, "written arguments differ", {path: got}, want)
    if expected.error:
        return

    value, derivative = result
    if mode not in SECOND_ORDER:
        same = abs(value - expected.value) <= expected.value_tolerance
        require(same, "values differ", value, expected.value)
    if mode in ("jit", "vmap"):
        return
    if mode.endswith("jvp"):
        got, want, tolerance = derivative, expected.slopes[0], expected.tolerance
    else:
        _compare_structure(program, expected, args, derivative)
        slopes = [_inner_product(derivative, direction) for direction in expected.directions]
        got, want, tolerance = slopes, expected.slopes, expected.tolerance
        if mode in SECOND_ORDER:
            got, want, tolerance = slopes[1], expected.curvature, expected.curvature_tolerance
    require(np.isfinite(got).all(), "derivative is not finite", derivative, want)
    require(np.allclose(got, want, 0, tolerance), "derivative is wrong", np.array(got), want)


def _compare_structure(program, expected, args, gradient):
    def outline(nest):
        return [(path, np.shape(x), np.asarray(x).dtype.name) for path, x in nests.leaves(nest)]

    fresh = program.make_args(*expected.point)
    got, want = outline(gradient), outline(tuple(fresh[position] for position in program.WRT))
    require(got == want, "shapes or dtypes of the gradient differ", got, want)
    arrays = [leaf for _, leaf in nests.leaves(gradient) if isinstance(leaf, np.ndarray)]
    others = [leaf for _, leaf in nests.leaves(args) if isinstance(leaf, np.ndarray)]
    for position, array in enumerate(arrays):
        shared = any(np.shares_memory(array, other) for other in arrays[:position] + others)
        owned = array.flags.writeable and not shared
        require(owned, "the caller does not own the gradient", position, "a fresh array")
