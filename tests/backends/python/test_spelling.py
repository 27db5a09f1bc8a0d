"""How hand-built IR is written, and that what is written means the same."""

import ast
import inspect
import itertools
import math
import operator
import traceback

import numpy as np
import pytest
import scipy.special

from tapec.backends.python import compile_function, source_of
from tapec.ir import nodes, types
from tapec.ir.nodes import Const, Effect, Method, Pack, Var
from tapec_runtime import kernels
from tapec_runtime.errors import CompileError
from tests.backends.python.reference import F64, VECTOR, Builder, interpret

MATRIX = types.Num(np.dtype(float), 2, types.Form.ARRAY)
INDICES = types.Num(np.dtype(np.int64), 1, types.Form.ARRAY)
X, M, S = Var(VECTOR, "x"), Var(MATRIX, "m"), Var(F64, "s")
K, ANYTHING = Var(INDICES, "k"), Var(types.ANY, "thing")
TAIL = Pack(slice, (Const(1), Const(None), Const(None)))


def body_of(b, *yields):
    lines = source_of(b.function([X, M, S, K, ANYTHING], *yields)).splitlines()[1:]
    return "\n".join(line[4:] for line in lines)


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "text"),
    [
        (operator.pow, (-2.0, S), {}, "(-2.0) ** s"),
        (operator.mul, (X, np.float64(2)), {}, "x * 2.0"),
        (operator.mul, (S, np.float64(2)), {}, "s * np.float64(2.0)"),
        (operator.contains, (ANYTHING, "a"), {}, '"a" in thing'),
        (operator.is_, (ANYTHING, None), {}, "thing is None"),
        (operator.getitem, (M, Pack(tuple, (TAIL, Const(None)))), {}, "m[1:, None]"),
        (operator.getitem, (ANYTHING, (0,)), {}, "thing[0,]"),
        (dict, (Pack(list, (Pack(tuple, (Const("a"), S)),)),), {}, '{"a": s}'),
        (tuple, (Pack(list, (S,)),), {}, "(s,)"),
        (np.sum, (M, None, np.dtype("f4")), {"keepdims": False}, "m.sum(dtype=np.float32)"),
        (operator.call, (ANYTHING, S), {"a b": 1}, 'thing(s, **{"a b": 1})'),
        (Method("item"), (ANYTHING, 0), {}, "thing.item(0)"),
        (getattr, (ANYTHING, "size"), {}, "thing.size"),
        (getattr, (ANYTHING, "a()"), {}, 'getattr(thing, "a()")'),
        (np.shape, (X,), {}, "x.shape"),
        (np.shape, (S,), {}, "np.shape(s)"),
        (np.transpose, (M,), {}, "m.T"),
        (np.copy, (X,), {}, "x.copy()"),
        (np.copy, (M,), {}, "np.copy(m)"),
        (np.sum, (M,), {"axis": 0}, "m.sum(axis=0)"),
        (np.sum, (ANYTHING,), {}, "np.sum(thing)"),
        (np.zeros, (3,), {"dtype": np.dtype("f4")}, "np.zeros(3, dtype=np.float32)"),
        (np.linalg.solve, (M, X), {}, "np.linalg.solve(m, x)"),
        (np.logaddexp.reduce, (X,), {}, "np.logaddexp.reduce(x)"),
        (math.sin, (S,), {}, "math.sin(s)"),
        (scipy.special.expit, (X,), {}, "special.expit(x)"),
        (kernels.scatter, (X, (3,), TAIL), {}, "kernels.scatter(x, (3,), np.s_[1:])"),
        (lambda value: value, (np.ones(2),), {}, "function(ARRAY)"),
    ],
)
def test_call(function, args, kwargs, text):
    b = Builder()
    assert body_of(b, b.call(function, *args, **kwargs)) == f"return {text}"


@pytest.mark.parametrize(
    ("index", "text"),
    [(..., "x -= s"), (TAIL, "x[1:] -= s"), (0, "x[0] -= s"), (K, "np.add.at(x, k, -s)")],
)
def test_accumulation(index, text):
    b = Builder()
    b.store(X, index, b.call(operator.neg, S), accumulate=True)
    assert body_of(b, X) == f"{text}\nreturn x"


def test_statements_that_python_has_syntax_for():
    b = Builder()
    b.call(setattr, ANYTHING, "size", S, effect=Effect.MUTATES)
    b.call(operator.delitem, ANYTHING, 0, effect=Effect.MUTATES)
    b.call(operator.imul, X, S, type=VECTOR, effect=Effect.MUTATES)
    b.call(np.linalg.inv, M)
    first, second = Var(F64, "a"), Var(F64, "b")
    b.add(nodes.Call([first, second], divmod, [S, Const(2)], {}, b.span, unpacks=True))
    assert body_of(b, second).splitlines() == [
        "thing.size = s",
        "del thing[0]",
        "x *= s",
        "_ = np.linalg.inv(m)",
        "_, b = divmod(s, 2)",
        "return b",
    ]


@pytest.mark.parametrize(
    "value",
    [
        *(-0.0, math.inf, -math.inf, math.nan, math.pi, 1e-320, -(2**70), 10**400),
        *(2j, -2j, complex(-0.0, 1), complex(1, math.nan), True, None, ..., b"\0'"),
        *("it's", 'a "b"\n\\', "\ud800", (), (1, (2.0,)), slice(1, None), range(3)),
        *(np.float32(0.1), np.int8(-3), np.longlong(3), np.bool_(True), np.complex64(1 - 2j)),
        *(np.longdouble(1) / 3, np.dtype(">f8"), np.dtype("i2"), np.float64, float, ValueError),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_constant_is_exact(value):
    found = compile_function(Builder().function([], value))()
    assert (type(found), repr(found)) == (type(value), repr(value))


def test_read_does_not_pass_a_store_through_a_view():
    b = Builder()
    view = b.item(X, TAIL, type=VECTOR, name="view")
    old = b.item(X, 1)
    b.store(view, 0, 5.0)
    function = b.function([X], b.call(operator.neg, old))
    assert compile_function(function)(np.ones(2)) == -1.0


def test_first_exception_wins():
    b = Builder()
    first, second = b.item(X, 9), b.call(operator.truediv, 1.0, S, name="ratio")
    function = b.function([X, S], b.call(operator.add, first, second))
    with pytest.raises(IndexError):
        compile_function(function)(np.ones(2), 0.0)


def test_swap_is_parallel():
    b = Builder()
    results = b.loop(3, lambda i, a, c: [c, a], [1.0, 2.0], ["a", "b"])
    function = b.function([], *results)
    assert "a, b = b, a" in source_of(function)
    assert compile_function(function)() == (2.0, 1.0)


def test_errstate_covers_just_its_statements():
    b = Builder()
    b.at("", errstate=(("divide", "ignore"),))
    quiet = b.call(np.log, X, type=VECTOR)
    b.at("")
    function = b.function([X], b.call(np.sqrt, quiet))
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match="sqrt"):
        compile_function(function)(np.zeros(1))


def test_recursion_is_a_further_def():
    n, b = Var(types.INT, "n"), Builder()
    callee = nodes.Function("np", [n], nodes.Block())

    def recurse():
        call = nodes.Invoke([Var(types.INT)], callee, [b.call(operator.sub, n, 1)], b.span)
        return [b.call(operator.mul, n, *b.add(call).results)]

    callee.body = b.block(lambda: b.branch(n, recurse, lambda: [1]))
    entry = b.function([], *b.add(nodes.Invoke([Var(F64)], callee, [Const(5)], b.span)).results)
    assert compile_function(entry)() == 120


def test_user_text_stays_text():
    b = Builder()
    b.at("y = x\nraise SystemExit\rraise SystemExit\0", derived=True)
    function = b.function([S], b.call(np.sin, S, name="a = 1; b"), name="<lambda>")
    doc = 'Says """ and \\N{ and ends in "'
    compiled = compile_function(function, doc=doc)
    assert compiled(0.0) == 0.0
    assert inspect.getdoc(compiled).strip() == doc
    assert "    # y = x raise SystemExit raise SystemExit\n" in inspect.getsource(compiled)


def test_traceback_ends_at_the_line_of_the_failing_operation():
    b = Builder()
    b.at("return x[9]", line=7)
    item = b.item(X, 9)
    b.at("return -pick(x)", line=3)
    with pytest.raises(IndexError) as caught:
        compile_function(b.function([X], b.call(operator.neg, item)))(np.ones(2))
    generated, users = traceback.extract_tb(caught.tb)[-2:]
    assert generated.line == "return -x[9]"
    assert (users.filename, users.lineno, users.name) == ("model.py", 7, "f")


def test_long_expression_is_wrapped_and_keeps_its_meaning():
    b, total = Builder(), S
    operations = itertools.cycle([operator.add, operator.mul, operator.sub, operator.truediv])
    for term, operation in zip(range(1, 501), operations, strict=False):
        total = b.call(operation, total, b.call(np.hypot, S, 1 / term))
    function = b.function([S], total)
    source = source_of(function)
    assert max(map(len, source.splitlines())) <= 100
    assert len(ast.parse(source).body[0].body) < 100
    assert compile_function(function)(0.9) == interpret(function, 0.9)


@pytest.mark.parametrize("depth", [25, 120])
def test_nesting_beyond_python_is_refused(depth):
    b = Builder()

    def nest(level):
        return b.loop(1, lambda i: nest(level - 1)) if level else b.store(X, 0, 1.0) or []

    nest(depth)
    with pytest.raises(CompileError, match="nests more deeply"):
        compile_function(b.function([X], X))


def doubled_after(use):
    """Return the source and result of `y = x + 1; use(y); y = exp(y * 2)`."""
    b = Builder()
    y = b.call(operator.add, X, 1.0, type=VECTOR, name="y")
    seen = use(b, y)
    y = b.call(operator.mul, y, 2.0, type=VECTOR, name="y")
    function = b.function([X], b.call(np.exp, y, type=VECTOR, name="y"), seen)
    found, expected = compile_function(function)(np.zeros(2)), interpret(function, np.zeros(2))
    np.testing.assert_equal(found, expected)
    return source_of(function)


def test_dead_buffer_is_reused():
    source = doubled_after(lambda b, y: b.call(np.sum, y, name="total"))
    assert "y *= 2.0\n    y = np.exp(y, out=y)" in source


@pytest.mark.parametrize(
    "use",
    [
        lambda b, y: b.item(y, TAIL, type=VECTOR, name="view"),
        lambda b, y: b.call(np.asarray, y, type=VECTOR, name="same"),
        lambda b, y: b.call(list, Pack(list, (y,)), type=types.Object(list), name="held"),
    ],
)
def test_buffer_with_another_name_is_left_alone(use):
    assert "y = y * 2.0" in doubled_after(use)


def test_buffer_that_may_grow_is_left_alone():
    b, other = Builder(), Var(VECTOR, "other")
    y = b.call(np.sin, X, type=VECTOR, name="y")
    function = b.function([X, other], b.call(operator.add, y, other, type=VECTOR, name="y"))
    np.testing.assert_equal(compile_function(function)(np.zeros(1), np.ones(3)), np.ones(3))
