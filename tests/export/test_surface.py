"""What has been exported must run for ever. Nothing here, or in old/, is ever regenerated."""

import ast
import collections
import inspect
import runpy
import sys
from pathlib import Path

import numpy as np

from tapec.export.capture import Capture
from tapec_runtime import kernels
from tapec_runtime.exported import v1

VERSION_1 = """
absorb(product, g); absorbing(transpose, g, *args, **kwargs); any_nan(*values)
assigned(value, target); build(kind, keys, parts); cast(x, dtype); check(holds, condition)
check_array(value, name, dtype, ndim, unit_axes); check_type(value, name, kind)
cholesky_cotangent(g, factor); cofactors(a); contract(subscripts, a, b, shape); floating(value)
gradient(cotangent, argument); has_item(items, position); indexable(iterable)
mirror(result, base, base_shadow); real_scalar(value); root(squares); scatter(g, shape, index)
shadow(value); solve_triangular(a, b, lower); unbroadcast(g, shape); unpack_array(text)
unreduce(g, shape, axis, keepdims)
"""
ERRORS = ["ArgumentError", "EscapeError", "NoRuleError", "ResultError", "RuleError"]


def test_version_1_still_takes_the_same_calls():
    calls = [statement.value for statement in ast.parse(VERSION_1).body]
    assert sorted([*ERRORS, *(call.func.id for call in calls)]) == sorted(v1.__all__)
    for call in calls:
        names = [arg.id for arg in call.args if isinstance(arg, ast.Name)]
        signature = inspect.signature(getattr(v1, call.func.id))
        signature.bind(*names)
        assert list(signature.parameters)[: len(names)] == names


def test_every_other_kernel_can_be_copied_into_an_export():
    capture = Capture(None)
    names = [capture.spell(getattr(kernels, name)) for name in kernels.__all__]
    capture.finish()
    scope = {alias: sys.modules[module] for alias, module in capture.modules.items()}
    exec("\n".join(capture.definitions), scope)
    assert all(callable(eval(name, scope)) for name in names)
    assert [module for module in capture.modules.values() if "tapec" in module] == [v1.__name__]


def test_an_export_of_version_1():
    """It is the gradient of this function, with SHIFT = (1, 2):

    scale * sum(range(300)) + n * sum(SHIFT * sqrt(weights) where weights > 0)
    + log(det(a)) / 2 + det(a) + norm(weights)
    """
    gradient = runpy.run_path(str(Path(__file__).with_name("old") / "v1.txt"))["grad_loss"]
    fit = collections.namedtuple("Fit", "scale weights")(1.0, np.array([-3.0, 4.0]))
    with np.errstate(invalid="ignore"):
        dfit, da = gradient(fit, np.diag([2.0, 5.0]), 3)
    assert dfit.scale == 299 * 300 / 2
    np.testing.assert_allclose(dfit.weights, [-0.6, 0.8 + 3 * 2 * 0.25])
    np.testing.assert_allclose(da, np.diag([0.25 + 5, 0.1 + 2]))


def test_an_export_of_version_2():
    """It is the gradient of `1.0 + 3 * k if k != 0 else 1.0`."""
    gradient = runpy.run_path(str(Path(__file__).with_name("old") / "v2.txt"))["grad_optional"]
    np.testing.assert_allclose([gradient(0.0), gradient(1.0)], 3)
