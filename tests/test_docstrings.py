"""Every public callable has a docstring in NumPy's style, whose example runs as it is shown."""

import doctest
import inspect
import re

import pytest

import tapec
from tapec import tf
from tapec.api.derivative import Derivative
from tapec.api.sparse.matrices import SparseJacobian
from tapec.inspection.explanation import Explanation

# These follow NumPy's methods, and are documented there.
_ARRAY_METHODS = {"item", "tolist"}
# What the modules of `tf` share among themselves.
_PLUMBING = {"alike", "flag", "integers", "refusing"}


def _public():
    for module in tapec, tapec.rules, tapec.dask:
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    for cls in Derivative, Explanation, tapec.GradientTape, tapec.Tensor, tapec.Variable:
        for name, member in vars(cls).items():
            if name[0] != "_" and inspect.isfunction(member) and name not in _ARRAY_METHODS:
                yield f"{cls.__name__}.{name}", member
    yield "sparsity", SparseJacobian.sparsity
    for module in tf, tf.errors, tf.keras.layers, tf.linalg, tf.math, tf.nest, tf.nn, tf.random:
        for name, member in vars(module).items():
            is_own = str(getattr(member, "__module__", "")).startswith("tapec.tf")
            if is_own and name[0] != "_" and name not in _PLUMBING:
                yield f"{module.__name__}.{name}", member
    yield from (
        (f"tf.image.{name}", getattr(tf.image, name)) for name in dir(tf.image) if "adjust" in name
    )


PUBLIC = {member: name for name, member in _public() if callable(member)}
each_callable = pytest.mark.parametrize("member", PUBLIC, ids=PUBLIC.values())


@each_callable
def test_the_example_runs(member, tmp_path, monkeypatch):
    if member is tapec.dask.value_and_grad:
        pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    assert "\nExamples\n--------\n" in inspect.cleandoc(member.__doc__)
    (example,) = doctest.DocTestFinder(recurse=False).find(member, PUBLIC[member], False, {})
    example.globs["__name__"], report = "example", []
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)


@each_callable
def test_each_parameter_is_described(member):
    if inspect.isclass(member) and (member.__init__ is not vars(member).get("__init__")):
        return
    section = re.search(r"Parameters\n-+\n(.*?)\n\n", inspect.cleandoc(member.__doc__), re.DOTALL)
    heads = re.findall(r"^\S[^:\n]*", section[1] if section else "", re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(heads)))
    assert described == inspect.signature(member).parameters.keys() - {"self"}
