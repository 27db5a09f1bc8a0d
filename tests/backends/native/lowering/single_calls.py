"""Runs calls of NumPy's functions as machine code, with no front end, beside the functions."""

import copy
import warnings

import numpy as np
import pytest

from tapec.artifacts.deferred import at_hand
from tapec.backends.native.compiling import RegionCompiler
from tapec.backends.native.loading.region import Region
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime.errors import Location

_SPAN = ir.Span(Location(__file__, 1, "test", ""))


def call(function, *args, **kwargs):
    return function, args, kwargs


def as_machine_code(*calls):
    """Return a function that takes calls like these, and gives a tuple of their results.

    Arrays and floats are its inputs, also inside tuples and lists. The rest are constants.
    """

    def refused(function, reasons):
        pytest.fail(f"not lowered: {[(at.function, why) for at, why in reasons.items()]}")

    def operand(x):
        if type(x) in (tuple, list):
            return ir.Pack(type(x), tuple(map(operand, x)))
        return ir.Var(types.type_of(x)) if _is_input(x) else ir.Const(x)

    statements = [
        ir.Call(
            [ir.Var(types.ANY)],
            f,
            list(map(operand, args)),
            {k: ir.Const(x) for k, x in kwargs.items()},
            _SPAN,
        )
        for f, args, kwargs in calls
    ]
    inputs = list(ir.variables_in(*(arg for each in statements for arg in each.args)))
    results = ir.Pack(tuple, tuple(each.results[0] for each in statements))
    function = ir.Function("f", inputs, ir.Block(statements, [results]))
    region = Region(at_hand(RegionCompiler(function, [], refused)))
    return lambda *calls: region.run(*_inputs([args for _, args, _ in calls]))


def check(*rounds):
    """Run lists of calls that differ only in their inputs. New sizes get a version for any size."""
    run = as_machine_code(*rounds[0])
    for calls in rounds:
        twins = copy.deepcopy([args for _, args, _ in calls])
        for (function, args, kwargs), twin, found in zip(calls, twins, run(*calls), strict=True):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                expected = function(*twin, **kwargs)
            label = str((function, [np.shape(x) for x in _inputs(args)], kwargs))
            _assert_same(found, expected, label)
            for ours, theirs in zip(_inputs(args), _inputs(twin), strict=True):
                _assert_same(ours, theirs, label)
                if isinstance(expected, np.ndarray):
                    assert np.shares_memory(found, ours) == np.shares_memory(expected, theirs), (
                        label
                    )


def _assert_same(found, expected, label):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            _assert_same(*pair, label)
        return
    assert type(found) is type(expected), label
    if (
        isinstance(expected, np.ndarray | np.inexact | float)
        and np.result_type(expected).kind == "f"
    ):
        tolerance = 1e-5 if np.result_type(expected) == np.float32 else 1e-12
        np.testing.assert_allclose(
            found, expected, tolerance, tolerance / 10, err_msg=label, strict=True
        )
    else:
        np.testing.assert_array_equal(found, expected, err_msg=label, strict=True)


def _is_input(x):
    return isinstance(x, np.ndarray | np.generic | float)


def _inputs(x):
    if type(x) in (tuple, list):
        return [leaf for item in x for leaf in _inputs(item)]
    return [x] if _is_input(x) else []
