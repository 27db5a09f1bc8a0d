"""What Python 3.14 and 3.15 have added. The programs are text, which older ones cannot parse."""

import runpy
import sys
import textwrap

import gast
import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, assert_left_to_the_tape, differences

BACKENDS = ["numpy", "native", "tape"]
IMPORTS = "import dataclasses, functools, heapq, math, operator\n"


@pytest.fixture
def define(tmp_path):
    def defined(minor, text):
        if sys.version_info < (3, minor):
            pytest.skip(f"new in Python 3.{minor}")
        (tmp_path / "model.py").write_text(IMPORTS + textwrap.dedent(text))
        return runpy.run_path(tmp_path / "model.py")["f"]

    return defined


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("minor", "value"),
    [
        (14, "functools.reduce(operator.mul, x, initial=x[0])"),
        (14, "x[0] * operator.is_not_none(x) + x[1] * operator.is_none(x[1])"),
        (15, "sum([*p for p in [[x[0], x[1] * x[0]], [x[2] ** 2]]])"),
        (15, "sum([*(x[i] * x[j] for j in range(i)) for i in range(len(x))])"),
        (15, "sum(*p for p in [(x[0], x[1] * x[0]), (x[2] ** 2,)])"),
        (15, "math.prod({**p for p in [{0: x[0], 1: x[1]}, {0: x[2] ** 2}]}.values())"),
        (15, "sum(math.fmax(v, x[0] ** 2) * math.fmin(v, math.nan) for v in x)"),
        (15, "x[0] * math.isnormal(x[1]) + x[2] * math.signbit(x[1]) + math.issubnormal(x[0])"),
    ],
)
def test_it_compiles(define, minor, value, backend):
    assert_agrees(define(minor, f"def f(x): return {value}"), backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_lazy_import_is_made(define, backend):
    text = """
        lazy import numpy as np
        lazy from math import sin
        def f(x): return np.sum(np.cos(x)) * sin(x[0])
    """
    f = define(15, text)
    np.testing.assert_allclose(tapec.grad(f, backend=backend)(POINT), differences(f, POINT))


TEMPLATE = 'def f(x): return math.prod(t"{x[0] * x[1]} and {x[2]:.2f}".values)'


def test_a_template_runs_on_the_tape(define):
    f = define(14, TEMPLATE)
    assert_left_to_the_tape(f, "templatestr" if hasattr(gast, "TemplateStr") else "TemplateStr")


def test_syntax_that_gast_lacks_runs_on_the_tape(define, monkeypatch):
    f = define(11, "def f(x): return (y := x[0]) * y")
    monkeypatch.delattr(gast, "NamedExpr")
    with pytest.raises(tapec.CompileError, match="gast cannot read this NamedExpr"):
        tapec.grad(f, backend="numpy")(POINT)
    monkeypatch.undo()
    assert_agrees(f, "auto")


def test_a_heap_of_maxima_runs_on_the_tape(define):
    text = """
        def f(x):
            heap = []
            for v in x:
                heapq.heappush_max(heap, v * v)
            return heapq.heappop_max(heap)
    """
    assert_left_to_the_tape(define(14, text), "heappush_max")


@pytest.mark.parametrize("backend", BACKENDS)
def test_annotations_need_not_exist(define, backend):
    text = """
        @dataclasses.dataclass
        class Pair:
            first: OnlyForTypeCheckers
        def f(x: OnlyForTypeCheckers, k: math.absent = 2.0) -> OnlyForTypeCheckers:
            return (Pair(x).first ** 2).sum() * k
    """
    f = define(14, text)
    np.testing.assert_allclose(tapec.grad(f, "x", backend=backend)(x=POINT, k=3.0), 6 * POINT)
    tapec.check_grad(f, POINT, backend=backend)


@pytest.mark.parametrize("arguments", ["operator.add, x, 1.0, 2.0", "operator.add, x, start=1.0"])
def test_a_wrong_call_of_reduce_raises_as_in_python(define, arguments):
    with pytest.raises(TypeError, match="reduce"):
        tapec.grad(define(11, f"def f(x): return functools.reduce({arguments})"))(POINT)
