"""Finding a function's source, however it was saved and loaded."""

import __future__

import ast
import doctest
import functools
import importlib.util
import linecache
import os
import py_compile
import subprocess
import sys
import zipfile
import zipimport

import pytest

from tapec.frontend import source
from tapec.frontend.source import definition_of, enclosing_class, lines_of, remember
from tapec_runtime.errors import CompileError


def tree(function):
    return definition_of(function.__code__, function.__globals__)


def last(function):
    """Return a lambda's body, or a function's last statement, as text."""
    body = tree(function).body
    return ast.unparse(body[-1] if isinstance(body, list) else body)


def execute(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.py"


@pytest.fixture
def load(path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def save_and_import(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return execute(importlib.util.spec_from_file_location("model", path))

    return save_and_import


SAVED = {
    "crlf": (b"# a\r\ndef f(x):\r\n    return x + 1\r\n", 3, "x + 1"),
    "cr": (b"# a\rdef f(x):\r    return x + 1\r", 3, "x + 1"),
    "tabs": ("if True:\n\tdef f(x):\n\t\treturn x + 1\n", 3, "x + 1"),
    "bom": (b"\xef\xbb\xbfdef f(x):\n    return x + 1\n", 2, "x + 1"),
    "latin-1": (b"# coding: latin-1\ndef f(x):\n    return x['\xe9']\n", 3, "x['é']"),
    "non-ascii": ("def f(θ, ﬁ):\n    return θ * ﬁ\n", 2, "θ * fi"),
    "semicolons": ("def f(x): y = x; z = y; return z\n", 1, "z"),
    "continuation": ("def \\\n  f(x):\n    return x \\\n+ 1\n", 3, "x + 1"),
    "flush left": ('class A:\n  def f(s):\n    """a\nb"""\n# c\n    return s\nf = A.f', 6, "s"),
    "form feed": ("\x0c\ns = '\u2028\x1c'\ndef f(x):\n    return x\n", 4, "x"),
    "decorated": ("d = lambda f: f\n@d\n@(\n  d\n)\ndef f(x):\n    return x\n", 7, "x"),
    "redefined": ("def f(x):\n    return 1\ndef f(x):\n    return 1\n", 4, "1"),
    "nan": ("def f(x):\n    return 1e999 * 0\n", 2, "1e309 * 0"),
    "set": ("def f(x):\n    return x in {'a', 2}\n", 2, "x in {'a', 2}"),
    "future": (
        "from __future__ import annotations\ndef f():\n  def g(y: Y): 1\n  return g",
        4,
        "g",
    ),
}


@pytest.mark.parametrize(("text", "line", "result"), SAVED.values(), ids=SAVED)
def test_ways_of_saving(load, text, line, result):
    f = load(text).f
    assert last(f) == f"return {result}"
    assert tree(f).body[-1].lineno == line
    assert "return" in lines_of(f.__code__, f.__globals__)[line - 1]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters(load):
    f = load("class A[T]:\n    def f[U](self, x: U):\n        return x\n").A.f
    assert (last(f), enclosing_class(f.__code__)) == ("return x", "A")


def test_lambdas_on_one_line(load):
    module = load("é = 'é'; fs = [lambda x: x + 1, lambda x: x + 2, lambda x: x + 1, lambda: 0]")
    assert [last(f) for f in module.fs] == ["x + 1", "x + 2", "x + 1", "0"]
    assert tree(module.fs[0]).col_offset < tree(module.fs[2]).col_offset


def test_nested_lambdas(load):
    f = load("f = lambda a, g=lambda: 1: lambda b: lambda c: a * b * c").f
    assert last(f.__defaults__[0]) == "1"
    assert last(f(1)) == "lambda c: a * b * c"
    assert last(f(1)(2)) == "a * b * c"


def test_lambda_in_a_decorator_and_in_a_comprehension(load):
    module = load("@(lambda f: [lambda: k for k in (1, 2)])\ndef fs(): pass\n")
    assert last(module.fs[1]) == "k"


def test_a_wrapper_is_not_mistaken_for_what_it_wraps():
    def inner(x):
        return x

    @functools.wraps(inner)
    def negated(x):
        return -inner(x)

    assert last(negated) == "return -inner(x)"
    assert tree(negated) is tree(negated)


def test_zip_import(tmp_path):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("model.py", b"# coding: latin-1\r\ndef f(x):\r\n    return x['\xe9']\r\n")
    module = execute(zipimport.zipimporter(str(tmp_path / "models.zip")).find_spec("model"))
    assert last(module.f) == "return x['é']"


def test_only_bytecode(path):
    path.write_text("\ndef f(x):\n    return x\n")
    compiled = py_compile.compile(path, path.with_suffix(".pyc"))
    path.unlink()
    with pytest.raises(CompileError, match="`f` has no source") as caught:
        tree(execute(importlib.util.spec_from_file_location("model", compiled)).f)
    assert caught.value.location[:3] == (str(path), 2, "f")


def test_eval_has_no_source():
    with pytest.raises(CompileError, match="no source"):
        tree(eval("lambda x: x + 17"))


def test_coroutines_are_refused(load):
    with pytest.raises(CompileError, match="not an ordinary function"):
        tree(load("async def f(x):\n    return x\n").f)


EDITS = [
    ("x * 2", "x * 3"),
    ("x * 2", "x * 2.0"),
    ("x * 1", "x * True"),
    ("x * 0.0", "x * -0.0"),
    ("x * 2", "x + 2"),
    ("a(x)", "b(x)"),
    ("lambda: x + 1", "lambda: x + 2"),
    ("lambda k=1: x", "lambda k=2: x"),
    ("x", "x +"),
]


@pytest.mark.parametrize(("before", "after"), EDITS)
def test_an_edited_function_is_refused(load, path, before, after):
    f = load(f"def f(x):\n    return {before}\n").f
    path.write_text(f"def f(x):\n    return {after}\n")
    with pytest.raises(CompileError, match="no longer matches"):
        tree(f)


def test_an_edit_elsewhere_does_no_harm(load, path):
    f = load("k = 1\ndef f(x):\n    return x * k\n").f
    path.write_text("k = 2\n\n\ndef f(x):\n    # A note.\n    return (x * k)\n")
    assert (last(f), tree(f).lineno) == ("return x * k", 4)


@pytest.mark.parametrize("edit", [lambda path: path.write_text("def f(x): return 3"), os.remove])
def test_remembered_text_outlives_the_file(load, path, edit):
    module = load("def g(x):\n    return x + 1\ndef f(x):\n    return g(x) * 2\n")
    remember(module.f)
    edit(path)
    assert (last(module.f), last(module.g)) == ("return g(x) * 2", "return x + 1")


def test_remember_takes_any_callable():
    for function in (len, functools.partial(max, 0), dict):
        assert remember(function) is None


def test_both_versions_of_a_reloaded_module(load, path):
    old = load("def f(x):\n    return x * 2\n").f
    linecache.getlines(str(path))
    new = load("\ndef f(x):\n    return x * 3\n").f
    assert (last(new), last(old)) == ("return x * 3", "return x * 2")


def test_future_flag_inherited_from_elsewhere(path):
    path.write_text("def f():\n    def g(y: Y): pass\n    return g\n")
    names = {}
    exec(compile(path.read_text(), path, "exec", __future__.annotations.compiler_flag), names)
    assert last(names["f"]) == "return g"


def test_function_that_pytest_rewrote():
    def f(x):
        assert x > 0, "must be positive"
        return x

    assert ast.unparse(tree(f).body[0]) == "assert x > 0, 'must be positive'"


def test_doctest():
    text = ">>> import math\n>>> def f(x):\n...     return math.sin(x)\n>>> print(last(f))\n"
    test = doctest.DocTestParser().get_doctest(
        text + "return math.sin(x)\n", {"last": last}, "example", None, 0
    )
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 3)


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


SHOW = """
import ast
from tapec.frontend.source import definition_of
def show(f):
    print(*[ast.unparse(line) for line in definition_of(f.__code__, f.__globals__).body], sep=";")
"""


def test_ipython_cells_run_again(path, tmp_path):
    pytest.importorskip("IPython")
    cell = (
        "import asyncio, math\n%xmode Plain\nawait asyncio.sleep(0)\ndef f(x):\n  return math.{}(x)"
    )
    cells = [cell.format("sin"), "old = f", cell.format("cos"), SHOW, "show(old); show(f)"]
    path.write_text(
        "from IPython import InteractiveShell\n"
        f"for cell in {cells!r}:\n"
        "    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()\n"
    )
    output = python(path, IPYTHONDIR=str(tmp_path))
    assert output.splitlines()[-2:] == ["return math.sin(x)", "return math.cos(x)"]


def test_optimised_python_has_no_assertions(path):
    path.write_text(SHOW + "def f(x):\n    'Text.'\n    assert x\n    return x\nshow(f)\n")
    assert python("-OO", path).endswith("pass;return x\n")


def test_command_given_with_dash_c():
    assert python("-c", SHOW + "def f(x): return -x\nshow(f)", "argument") == "return -x\n"


def test_enclosing_class():
    class Outer:
        class Inner:
            def method(self):
                return next(lambda: self for _ in (1,))

        def method(self):
            def nested():
                pass

            return nested

    assert enclosing_class(Outer.method.__code__) == "Outer"
    assert enclosing_class(Outer().method().__code__) == "Outer"
    assert enclosing_class(Outer.Inner().method().__code__) == "Inner"
    assert enclosing_class(test_enclosing_class.__code__) is None


def test_only_the_statement_that_holds_a_function_is_compiled(load, monkeypatch):
    parsed, parse = [], source._parsed
    monkeypatch.setattr(source, "_parsed", lambda *args: parsed.append(args[0]) or parse(*args))
    text = (
        "import math\nbefore = 1\nclass A:\n    def f(x):\n        return math.sin(x)\nafter = 2\n"
    )
    function = load(text).A.f
    assert last(function) == "return math.sin(x)"
    assert "".join(lines_of(function.__code__, function.__globals__)) == text
    assert ["before" in each or "after" in each for each in parsed] == [False]


@pytest.mark.parametrize(
    "text",
    [
        "from fractions import Fraction\ndef f(x):\n    return Fraction.from_float(x)\n",
        "if False:\n    pass\nelse:\n    def f(x):\n        return x + 1\n",
        "class A:\n    '''\ntext\n'''\n    def f(x):\n        return x + 1\nf = A.f\n",
    ],
)
def test_a_function_that_its_statement_does_not_explain_is_found_in_the_whole_file(load, text):
    assert last(load(text).f) in text
