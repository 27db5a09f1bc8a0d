"""Runs a function's derivative as machine code, beside the function and the Python back end."""

import contextlib
import copy
import itertools
import linecache
import pickle
import warnings
from unittest import mock

import numpy as np

import tapec
from tapec.backends.native import report
from tapec.backends.native.codegen import parallel, shared_loops
from tapec.backends.native.loading import jit
from tapec.backends.native.loops import nodes
from tapec.backends.native.lowering import lower
from tapec.backends.native.lowering.parameters import parameter_for
from tapec.backends.native.passes import independence, optimise
from tapec.ir import nodes as ir

_files = itertools.count()


def normal(*shape):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape)


def define(source):
    """Return the function `f` of a source text."""
    name = f"<generated {next(_files)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = {"np": np}
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def unoptimised(is_wanted=True):
    """Return a context in which every pass runs, but LLVM's code generator does not optimise.

    LLVM's own passes must stay. Without `instruction_combine`, which users' code always gets,
    LLVM 22 miscompiles a sum over a vector whose idle lanes are zeros.
    """
    machine = jit._machine
    return mock.patch.object(
        jit, "_machine", lambda target, is_unoptimised: machine(target, is_unoptimised or is_wanted)
    )


@contextlib.contextmanager
def in_small_chunks(is_wanted=True):
    """Compile so that threads share even the smallest loops. The cache must not keep such code."""
    settings = (
        {"CHUNK_COST": 4, "WORK_PER_ELEMENT": 0, "MANY_PASSES": 2, "_MOVING": 0}
        if is_wanted
        else {}
    )
    with contextlib.ExitStack() as stack:
        for module, name in itertools.product([parallel, shared_loops, independence], settings):
            if hasattr(module, name):
                stack.enter_context(mock.patch.object(module, name, settings[name]))
        yield


@contextlib.contextmanager
def threads(count):
    former = tapec.set_num_threads(count)
    try:
        yield
    finally:
        tapec.set_num_threads(former)


def outcome(function, args):
    """Return the result or the exception's type, and the arguments as the call left them."""
    args = copy.deepcopy(args)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*args), args
        except (ArithmeticError, LookupError, ValueError) as error:
            return type(error), args


def assert_same(found, expected):
    if isinstance(expected, type):
        assert found is expected
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        tolerance = 1e-4 if np.result_type(expected) == np.float32 else 1e-10
        scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, strict=True)


def agree(f, *calls, wrt=0):
    """Check each call, and return the derivative. Later sizes get a version for any size."""
    native, python = (tapec.value_and_grad(f, wrt, backend=name) for name in ("native", "numpy"))
    for args in calls:
        (found, written), (value, expected) = outcome(native, args), outcome(f, args)
        assert_same(written, expected)
        if isinstance(value, type):
            assert found is value
        else:
            assert_same(found, (value, outcome(python, args)[0][1]))
    return native


def same_on_any_threads(derivative, args):
    found = set()
    for count in 1, 2, 3:
        with threads(count):
            found.add(pickle.dumps(outcome(derivative, args)[0]))
    assert len(found) == 1


def regions(derivative):
    return derivative._latest.built().run.partition.get().regions


def in_python(derivative):
    """Return the reasons why loops, or statements in them, are not machine code."""
    placements = report.placements(derivative._latest.built().run)
    loops = [statement for statement in placements if isinstance(statement, ir.Loop)]
    return {placements.get(each) for each in ir.walk(ir.Block(loops))} - {None}


def optimised(derivative):
    """Return the statements of the loop IR that the only region first ran as."""
    (region,) = regions(derivative)
    signature = next(iter(region.versions))
    program, _ = lower(
        region.compiler.function, region.compiler.arrays, parameter_for(signature.arguments)
    )
    optimise(program)
    return list(nodes.walk(program.body))


def kernels_of(derivative):
    return [x for x in optimised(derivative) if isinstance(x, nodes.Kernel) and x.shape]


def loops_of(derivative):
    return [x for x in optimised(derivative) if isinstance(x, nodes.Loop)]
