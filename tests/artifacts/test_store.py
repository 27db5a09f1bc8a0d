"""A saved derivative serves a later run of the same program, and never one that has changed.

Most tests stand in for a new process by running the program's files afresh, which makes new
functions, classes and modules, and by forgetting what has been compiled.
"""

import importlib
import math
import os
import shutil
import subprocess
import sys
import textwrap
import traceback
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import tapec
import tapec_runtime
from tapec.artifacts import disk
from tapec.pipeline import driver
from tapec_runtime import registry

BACKENDS = ["numpy", "native"]
X = np.array([0.5, 1.0, 2.0])


class Project:
    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.compiles, self._modules = 0, set()
        self._rules = dict(registry.entries())
        real = driver.compile

        def counted(request):
            self.compiles += 1
            return real(request)

        monkeypatch.setattr(driver, "compile", counted)
        monkeypatch.setattr(registry, "_added", {})
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.setenv("TAPEC_CACHE_DIR", str(folder / "cache"))
        monkeypatch.syspath_prepend(folder)

    def write(self, **modules):
        for name, text in modules.items():
            self._modules.add(name)
            head = "import dataclasses, enum, math, typing\nimport numpy as np\nimport tapec\n"
            (self.folder / f"{name}.py").write_text(head + textwrap.dedent(text))

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def forget(self):
        for name in self._modules:
            sys.modules.pop(name, None)
        # Only the program's rules go. One of tapec's that was imported meanwhile has to stay.
        for spelling in registry.added_spellings():
            registry._rules.pop(spelling, None)
            if spelling in self._rules:
                registry._rules[spelling] = self._rules[spelling]
        registry._added.clear()

    def start(self):
        """Return the module `model` as a new process would have it."""
        self.forget()
        self.compiles = 0
        self._monkeypatch.setattr("tapec.api.shelves._shelves", OrderedDict())
        importlib.invalidate_caches()
        return importlib.import_module("model")

    def slope(self, backend="numpy"):
        """Return the gradient of `model.f`, once it agrees with differences."""
        f = self.start().f
        found = tapec.grad(f, backend=backend)(X)
        differences = [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
        np.testing.assert_allclose(found, differences, rtol=1e-7)
        return found

    def run(self, code, *paths):
        """Run code in a process of its own, and return what it prints."""
        path = os.pathsep.join(map(str, [*paths, self.folder, *sys.path]))
        options = {"capture_output": True, "text": True, "env": os.environ | {"PYTHONPATH": path}}
        done = subprocess.run([sys.executable, "-c", code], cwd=self.folder, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path, monkeypatch)
    yield made
    made.forget()


# Each is a program, and an edit of it that changes the gradient.
EDITS = {
    "the function": ("def f(x): return np.sum(x**2)", "**2", "**3"),
    "a callee": (
        "def g(x): return np.sin(x)\ndef f(x): return np.sum(g(x))",
        "np.sin",
        "np.cos",
    ),
    "a default": ("def f(x, k=2): return np.sum(x**k)", "k=2", "k=3"),
    "a float": ("K = 2.0\ndef f(x): return np.sum(K * x)", "2.0", "3.0"),
    "a flag": ("ON = True\ndef f(x): return np.sum(x**2 if ON else x)", "True", "None"),
    "a string": ("HOW = 'a'\ndef f(x): return np.sum({'a': x, 'b': x**2}[HOW])", "= 'a'", "= 'b'"),
    "a rank": ("W = np.ones(3)\ndef f(x): return np.sum(W * x)", "ones(3)", "ones((2, 3))"),
    "a tuple": ("P = (1, 2)\ndef f(x): return sum(np.sum(x**p) for p in P)", "2)", "2, 3)"),
    "an alias": ("from numpy import sin as g\ndef f(x): return np.sum(g(x))", "sin as", "cos as"),
    "a builtin": ("pass\ndef f(x): return sum(abs(x))", "pass", "abs = np.square"),
    "a closure": (
        "def make(g): return lambda x: np.sum(g(x))\nf = make(np.sin)",
        "np.sin",
        "np.exp",
    ),
    "a method": (
        "class A:\n  def g(self, x): return x * x\na = A()\ndef f(x): return np.sum(a.g(x))",
        "x * x",
        "x + x",
    ),
    "a base class": (
        "class A: k = 2\nclass B: k = 3\nclass C(A): pass\ndef f(x): return np.sum(x ** C().k)",
        "C(A)",
        "C(B)",
    ),
    "a property": (
        "class A:\n  @property\n  def k(self): return 2\ndef f(x): return np.sum(x ** A().k)",
        "return 2",
        "return 3",
    ),
    "a field's default": (
        "@dataclasses.dataclass\nclass A:\n  x: object\n  k: int = 2\n"
        "def f(x): return np.sum(A(x).x ** A(x).k)",
        "= 2",
        "= 3",
    ),
    "a field's factory": (
        "@dataclasses.dataclass\nclass A:\n"
        "  k: int = dataclasses.field(default_factory=lambda: 2)\n"
        "def f(x): return np.sum(x ** A().k)",
        ": 2",
        ": 3",
    ),
    "the order of fields": (
        "class A(typing.NamedTuple):\n  a: object\n  b: object\n"
        "def f(x): return np.sum(A(x, x**2).a)",
        "a: object\n  b:",
        "b: object\n  a:",
    ),
    "an enum's value": (
        "class E(enum.Enum):\n  K = 2\ndef f(x): return np.sum(x**E.K.value)",
        "= 2",
        "= 3",
    ),
    "a registration": (
        "import numbers\nclass A: pass\nnumbers.Real.register(A)\na = A()\n"
        "def f(x): return np.sum(x**2 if isinstance(a, numbers.Real) else x)",
        "numbers.Real.register(A)",
        "pass",
    ),
    "a class's name": (
        "class A: pass\na = A()\ndef f(x): return np.sum(x ** len(type(a).__name__))",
        "class A: pass\na = A()",
        "class AB: pass\na = AB()",
    ),
}


@pytest.mark.parametrize(("text", "old", "new"), EDITS.values(), ids=EDITS)
def test_a_program_is_loaded_until_it_is_edited(project, text, old, new):
    project.write(model=text)
    before = project.slope()
    assert project.compiles == 1
    project.slope()
    assert project.compiles == 0
    project.edit("model", old, new)
    assert not np.allclose(project.slope(), before)
    project.slope()
    assert project.compiles == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_edit_in_another_module(project, backend):
    project.write(
        parts="def g(x):\n  for _ in range(3): x = np.sin(x)\n  return x",
        model="import parts\ndef f(x): return np.sum(parts.g(x))",
    )
    before = project.slope(backend)
    project.edit("parts", "np.sin", "np.tanh")
    assert not np.allclose(project.slope(backend), before)
    project.edit("parts", "np.tanh", "np.sin")
    project.slope(backend)
    assert project.compiles == 0


def test_new_data_needs_no_compile(project):
    project.write(model="W, K = np.ones(3), 2.0\ndef f(x): return np.sum(W * x**K)")
    project.slope()
    project.edit("model", "np.ones(3), 2.0", "np.arange(1.0, 4), 3.0")
    project.slope()
    assert project.compiles == 0


def test_a_gradient_is_of_this_runs_classes(project):
    project.write(
        model="""
        Pair = typing.NamedTuple("Pair", [("a", float), ("b", object)])
        Fit = dataclasses.make_dataclass("Fit", ["pair"], namespace={"__module__": __name__})
        def f(fit): return fit.pair.a * fit.pair.b
        """
    )
    for compiles in 1, 0:
        model = project.start()
        found = tapec.grad(model.f)(model.Fit(model.Pair(2.0, 3.0)))
        assert found == model.Fit((3.0, 2.0)) and type(found.pair) is model.Pair
        assert project.compiles == compiles


def test_loaded_code_sees_later_changes(project):
    project.write(model="class A: k = 2.0\nW = np.ones(3)\ndef f(x): return np.sum(W * x**A.k)")
    project.slope()
    model = project.start()
    df = tapec.grad(model.f, backend="numpy")
    df(X)
    assert project.compiles == 0
    model.W[0], model.A.k = 5.0, 3.0
    np.testing.assert_allclose(df(X), [5, 1, 1] * (3 * X**2))


RULED = """
K = 5.0
def g(x): return x**2
def factor(x): return K * x
# tapec.rules.elementwise(g, lambda c, ans, x: c * factor(x))
def f(x): return np.sum(g(x))
"""


@pytest.mark.parametrize(
    ("old", "new", "slope"),
    [
        ("c * factor(x)", "c * factor(x) * 2", 10 * X),
        ("K * x", "K + x", 5 + X),
        ("5.0", "7.0", 7 * X),
        ("\ntapec.rules", "\n# tapec.rules", 2 * X),
    ],
)
def test_a_users_rule_that_is_added_changed_or_removed(project, old, new, slope):
    def found():
        return tapec.grad(project.start().f, backend="numpy")(X)

    project.write(model=RULED)
    np.testing.assert_allclose(found(), 2 * X)
    project.edit("model", "# ", "")
    for compiles in 1, 0:
        np.testing.assert_allclose(found(), 5 * X)
        assert project.compiles == compiles
    project.edit("model", old, new)
    np.testing.assert_allclose(found(), slope)


def test_a_users_rule_for_an_operator(project):
    project.write(model="import operator\npass\ndef f(x): return np.sum(x * x)")
    project.slope()
    rule = "tapec.rules.elementwise(operator.mul, *[lambda g, ans, a, b: g] * 2)"
    project.edit("model", "pass", rule)
    np.testing.assert_allclose(tapec.grad(project.start().f, backend="numpy")(X), [2, 2, 2])


def test_a_function_with_a_rule_whose_callee_gives_another_rank(project):
    project.write(
        model="""
        def inner(x): return np.sum(x)
        def g(x): return inner(x)
        tapec.rules.adjoint(g)(lambda c, ans, x: np.sum(c) * np.ones_like(x))
        def f(x): return np.sum(g(x) * np.arange(3.0))
        """
    )
    project.slope()
    project.edit("model", "return np.sum(x)", "return np.sum(x) * np.ones((2, 1))")
    project.slope()
    assert project.compiles == 1


@pytest.mark.parametrize("decorator", ["tapec.checkpoint", "tapec.function", "np.errstate()"])
def test_a_wrapped_function_from_another_module(project, decorator):
    project.write(
        parts="def g(x): return x**2",
        model=f"import parts\ng = {decorator}(parts.g)\ng.__module__ = __name__\n"
        "def f(x): return np.sum(g(x))",
    )
    before = project.slope("auto")
    project.edit("parts", "**2", "**3")
    assert not np.allclose(project.slope("auto"), before)


def test_a_set_has_the_order_of_this_process(project, monkeypatch):
    project.write(model="def f(x): return sum(x[i] * len(k) for i, k in enumerate({'a', 'bb'}))")
    code = REPORT.format("auto") + "print(*map(model.f, np.eye(3)))"
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        printed = project.run(code)
        assert printed[:3] == printed[4:]


def test_a_custom_gradient_whose_callee_is_edited(project):
    project.write(
        model="""
        def inner(x): return x**2, lambda c: c * 2 * x
        g = tapec.custom_gradient(lambda x: inner(x))
        def f(x): return np.sum(g(x))
        """
    )
    project.slope("auto")
    project.edit("model", "x**2, lambda c: c * 2 * x", "np.sum(x**3), lambda c: c * 3 * x**2")
    project.slope("auto")


def test_a_library_function_that_has_been_replaced(project, monkeypatch):
    project.write(model="def f(x): return sum(math.sin(a) for a in x)")
    project.slope()
    monkeypatch.setattr(math, "sin", math.tanh)
    project.slope()


TRANSFORMS = {
    "value_and_grad": lambda f, how: tapec.value_and_grad(f, backend=how)(X)[1],
    "vjp": lambda f, how: tapec.vjp(f, backend=how)(X)[1](1.0),
    "jvp": lambda f, how: [tapec.jvp(f, backend=how)(X, tangent=v)[1] for v in np.eye(3)],
    "jacobian": lambda f, how: tapec.jacobian(f, backend=how)(X),
    "hvp": lambda f, how: tapec.hvp(f, backend=how)(X, tangent=X / 2),
    "hessian": lambda f, how: tapec.hessian(f, backend=how)(X) @ X / 2,
    "jacobian of grad": lambda f, how: tapec.jacobian(tapec.grad(f), backend=how)(X) @ X / 2,
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_transform_of_one_function(project, backend):
    project.write(model="def f(x):\n  t = 0.0\n  for a in x: t += a**3\n  return t")
    for is_saved in False, True:
        f = project.start().f
        for transform in TRANSFORMS.values():
            np.testing.assert_allclose(transform(f, backend), 3 * X**2)
        assert (project.compiles == 0) == is_saved


PICKY = """
def f(x, n=3):
    t = 0.0
    for i in range(n):
        t += np.where(x[i] > 0, np.sqrt(x[i]), 0.0)
    return t
"""


@pytest.mark.parametrize("backend", BACKENDS)
@np.errstate(invalid="ignore")
def test_loaded_code_does_all_that_compiled_code_does(project, backend):
    project.write(model=PICKY)
    first = tapec.grad(project.start().f, wrt=0, backend=backend)
    first(X, 3)
    df = tapec.grad(project.start().f, wrt=0, backend=backend)
    np.testing.assert_allclose(df(X, 3), 0.5 / X**0.5)
    np.testing.assert_allclose(df(np.full(5, 4.0), 5), 0.25)
    assert (df.source(), str(df.explain()).count("\n")) == (
        first.source(),
        str(first.explain()).count("\n"),
    )
    with pytest.raises(IndexError) as caught:
        df(X, 4)
    assert "np.where(x[i] > 0" in traceback.extract_tb(caught.tb)[-1].line
    df.export(project.folder / "exported.py")
    assert project.compiles == 0
    np.testing.assert_allclose(df(np.array([4.0, -1.0, 1.0]), 3), [0.25, 0, 0.5])


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_while_the_ir_is_loaded(project, backend, monkeypatch):
    project.write(model=PICKY)
    source = (first := tapec.grad(project.start().f, wrt=0, backend=backend)).source(X, 3)
    first(X, 3)
    df = tapec.grad(project.start().f, wrt=0, backend=backend)
    df(X, 3)

    def interrupt(*address):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tapec.artifacts.pickles.resolved", interrupt)
        df.source()
    assert df.source() == source
    np.testing.assert_allclose(df(np.full(5, 4.0), 5), 0.25)
    assert project.compiles == 0


def test_an_edited_comment_is_quoted_as_it_is_now(project):
    project.write(model="def f(x):\n  return np.sum(x**2)  # old")
    project.slope()
    project.edit("model", "# old", "# new")
    assert "old" not in tapec.grad(project.start().f).source(X)


def test_a_damaged_cache_costs_a_compile(project):
    project.write(model="def f(x): return np.sum(x**2)")
    project.slope()
    (entry,) = disk.entries()
    entry.path.write_bytes(entry.path.read_bytes()[:-5])
    project.slope()
    assert project.compiles == 1


REPORT = """
import sys, numpy as np, tapec, model
print(*tapec.grad(model.f, backend={!r})(np.ones(3)), "tapec.pipeline.driver" in sys.modules)
"""


@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
def test_a_new_process_imports_no_compiler(project, backend):
    # On `native`, this has a callback, a product from the library, and a region that is split.
    project.write(
        model="""
        A = np.eye(3)
        def f(x):
            for _ in range(2):
                x = A @ np.sort(2 * x + np.arange(3))
            return np.sum(np.exp(0 * x) * x)
        """
    )
    code = REPORT.format(backend) + "print(*sys.modules)"
    assert project.run(code)[:4] == ["4.0", "4.0", "4.0", "True"]
    *slope, compiled = project.run(code)[:4]
    assert (slope, compiled) == (["4.0"] * 3, "False")
    parts = ["analysis", "autodiff", "passes", "fallback", "frontend.tracer", "backends.python"]
    parts += [f"backends.native.{x}" for x in ("lowering", "loops", "codegen", "library")]
    heavy = {*(f"tapec.{part}" for part in parts), "tapec_runtime.rules", "gast"}
    assert heavy.isdisjoint(project.run(code))


@pytest.mark.parametrize("package", ["numpy", "scipy"])
def test_an_upgraded_library(project, package):
    pytest.importorskip("scipy")
    project.write(model="from scipy.special import erf\ndef f(x): return np.sum(erf(x))")
    code = REPORT.format("numpy")
    assert [project.run(code)[-1] for _ in range(2)] == ["True", "False"]
    assert project.run(f"import {package}; {package}.__version__ += '.1'{code}")[-1] == "True"


def test_a_changed_tapec(project):
    copy = project.folder / "site"
    for package in tapec, tapec_runtime:
        folder = Path(package.__file__).parent  # Wine lacks what the default `copy2` calls.
        shutil.copytree(folder, copy / package.__name__, copy_function=shutil.copy)
    project.write(model="def f(x): return np.sum(np.exp(x - 1))")
    code = REPORT.format("numpy")
    assert [project.run(code, copy)[::3] for _ in range(2)] == [["1.0", "True"], ["1.0", "False"]]
    with open(copy / "tapec_runtime" / "rules" / "ufunc_methods.py", "a") as rules:
        rules.write("\nfrom tapec_runtime.registry import elementwise\n")
        rules.write("elementwise(np.exp, lambda g, ans, x: 2 * g)\n")
    assert project.run(code, copy)[::3] == ["2.0", "True"]
