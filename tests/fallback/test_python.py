"""Any Python runs on the tape, with the value that it has without tapec and the right gradient."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import heapq
import itertools
import logging
import math
import multiprocessing.pool
import numbers
import operator
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, optimize, sparse, stats

import tapec.fallback
from tests.fallback.checks import check_gradient, check_second_order, on_tape, programs_in


class Shape(abc.ABC):
    def __init__(self, size):
        self.__size = np.zeros(2)
        self.__size[:] = size

    @property
    def size(self):
        return self.__size

    @size.setter
    def size(self, value):
        self.__size[0] = math.sin(value)

    @functools.cached_property
    def diagonal(self):
        return math.hypot(*self.__size)

    @abc.abstractmethod
    def area(self): ...

    def __getitem__(self, index):
        return self.__size[index]

    def __getattr__(self, name):
        if name != "perimeter":
            raise AttributeError(name)
        return 2 * self.__size.sum()

    def __lt__(self, other):
        return math.exp(self.area()) < math.exp(other.area())

    def __float__(self):
        return float(self.area())

    def __repr__(self):
        return f"Shape({float(self):.2f})"


class Rectangle(Shape):
    def __init__(self, *size):
        super().__init__(size)

    @property
    def doubled(self):
        return 2 * super().size

    def area(self):
        return np.prod(self.size)

    @classmethod
    def square(cls, side):
        return cls(side, side)

    def __rmul__(self, factor):
        return Rectangle(*(factor * self.size))

    def __iadd__(self, other):
        self.size[:] += other.size
        return self


def classes(x):
    a, b = Rectangle(x[0], x[1]), Rectangle.square(x[2])
    a.size = x[3]
    b += 2.0 * a
    width, height = b
    assert f"{a}" == repr(a) == str(a)
    return a.diagonal * b.perimeter + float(b) + width / height + (b if a < b else a).doubled[0]


@dataclasses.dataclass(frozen=True, slots=True)
class Spring:
    stiffness: float
    mass: dataclasses.InitVar[float]
    frequency: float = dataclasses.field(init=False)

    def __post_init__(self, mass):
        if not isinstance(self.stiffness, float):
            raise TypeError
        object.__setattr__(self, "frequency", math.sqrt(self.stiffness / mass))


class Pair(NamedTuple):
    left: float
    right: float

    def angle(self):
        return math.atan2(self.left, self.right)


def records(x):
    spring = dataclasses.replace(Spring(x[0], 1.0), mass=x[2])
    pair = Pair(x[1], 1.0)._replace(right=x[3])
    space = SimpleNamespace(u=np.zeros(2))
    space.u[0] = spring.frequency
    return operator.attrgetter("u")(space)[0] * pair.angle()


class Unit(enum.Enum):
    METRE = 1.0
    FOOT = 0.3048

    def convert(self, length):
        return float(length) * self.value


def enumerations(x):
    return Unit(0.3048).convert(x[0] ** 2)


def type_checks(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not np.isscalar(x)
    assert isinstance(x[0], float) and isinstance(x[0], numbers.Real) and np.isscalar(x[0])
    assert type(float(x[0])) is float and not hasattr(float(x[0]), "sum")
    assert np.asarray(x) is x and x.flags.c_contiguous and round(x[2]) == int(x[2]) == 1
    match x[0], x:
        case float(v), np.ndarray():
            return v * np.sum(x**2)


@functools.singledispatch
def _energy(value):
    raise TypeError


@_energy.register
def _(value: float):
    return math.exp(value)


@_energy.register
def _(value: np.ndarray):
    return sum(map(_energy, value))


def dispatch_on_type(x):
    return _energy(x)


def builtins_and_itertools(x):
    y = np.zeros(4)
    y[:] = x**2
    heap = []
    for v in reversed(y):
        heapq.heappush(heap, v)
    ordered = sorted(zip(y, x, strict=True), key=operator.itemgetter(0))
    table = dict(y.reshape(2, 2))
    window = collections.deque(itertools.accumulate(y), maxlen=2)
    products = itertools.starmap(math.pow, y.reshape(2, 2))
    flattened = itertools.chain.from_iterable([y, y])
    return (
        heapq.heappop(heap) * ordered[-1][1]
        + math.prod(table.values()) * window[0]
        + math.fsum(products)
        + functools.reduce(operator.mul, flattened)
        + divmod(max(y), min(x, key=abs))[1]
        + statistics.fmean(y)
    )


def generators(x):
    def smoothed(level):
        while True:
            level = math.tanh(level + (yield level))

    def chained():
        y = np.empty(2)
        y[:] = x[2:]
        yield from y

    smoother = smoothed(x[0])
    next(smoother)
    return sum(smoother.send(v) for v in chained())


class Countdown:
    def __init__(self, value):
        self.value, self.left = value, 3

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        self.value = math.cos(self.value)
        return self.value

    def __enter__(self):
        return np.array([self.value, math.exp(self.value)])

    def __exit__(self, *exception):
        self.value = math.sin(self.value)


@contextlib.contextmanager
def _scaled(array, factor):
    array *= math.exp(factor)
    try:
        yield
    finally:
        array[0] = 0.0


def protocols(x):
    counter, y = Countdown(x[0]), np.ones(3)
    with counter as (a, b), _scaled(y, x[1]):
        total = a * b * y.sum()
    return total + next(counter) + sum(counter) + y.sum()


def exceptions(x):
    y = np.zeros(2)
    try:
        y[0] = x[0] ** 2
        y[1] = math.log(x[1])
    except ValueError:
        try:
            y[1] = float(x[2]) / 0.0
        except ZeroDivisionError:
            y[1] = x[3]
    finally:
        y *= x[2]
    try:
        raise ArithmeticError(y.prod())
    except ArithmeticError as error:
        return error.args[0]


@functools.cache
def _chebyshev(n, t):
    return [1.0, math.sin(t)][n] if n < 2 else 2 * t * _chebyshev(n - 1, t) - _chebyshev(n - 2, t)


def memoised(x):
    return _chebyshev(40, x[0]) + _chebyshev(3, x[0] + 0.0 * x[1]) + _chebyshev(2, 0.1)


class _Record(dict):
    __getattr__ = dict.__getitem__


def entries_as_attributes(x):
    return _Record(rate=x[0]).rate ** 2 * float.__mul__(x[1], x[2])


def scalar_that_is_no_iterable(x):
    def squares(value):
        is_iterable = isinstance(value, collections.abc.Iterable)
        return sum(map(squares, value)) if is_iterable else value**2

    return squares(x)


def rounded_by_formatting(x):
    return float(f"{x[0]:.2f}") * x[1] ** 2


def evaluated_text(x):
    y = np.zeros(2)
    y[0] = x[0]
    space = {"math": math, "x": x}
    exec("z = math.sin(x[2]) * x[3]", space)
    return eval("math.exp(y[0]) * x[1]") + space["z"]


_prompt = {"np": np, "math": math}
exec(
    "def f(x):\n"
    "    y = np.zeros(2)\n"
    "    y[0] = math.sin(x[0])\n"
    "    y += np.array([x[1], x[2] ** 2])\n"
    "    return np.prod(np.asarray(y))",
    _prompt,
)


def no_source(x):
    y = np.zeros(4)
    y[:] = x
    return _prompt["f"](y)


def thread_pool(x):
    y = np.zeros(4)

    def fill(i):
        y[i] = math.sin(x[i]) * x[0]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, range(4)))
        return pool.submit(_energy, y).result()


def threads_of_a_library(x):
    def work(i):
        y = np.zeros(2)
        y[0] = x[i]
        return y.cumsum().prod() + tapec.grad(_scaled_energy)(x[i])

    with multiprocessing.pool.ThreadPool(1) as pool:
        return sum(pool.map(work, range(4)))


def _scaled_energy(t):
    with contextlib.suppress(ValueError):
        return _energy.dispatch(float)(t) * t


def _fill(target, value):
    target[0] = math.exp(value)


def plain_thread(x):
    y = np.ones(2)
    worker = threading.Thread(target=_fill, args=(y, x[0] * x[1]))
    worker.start()
    worker.join()
    return y.sum()


def printing(x):
    y = np.zeros(2)
    y[0] = x[0] ** 2
    print("%.2f %s" % (x[0], y), f"{x[1]:.1e} {x!r}", "{:.1f}".format(y[0]), str(x))  # noqa: UP031, UP032
    logging.getLogger(__name__).warning("%f %s", x[0], y)
    np.testing.assert_allclose(y[0], x[0] ** 2)
    return y[0] * (0.0 not in x) * (x[3] not in {0.0})


def diagnostics_with_no_rule(x):
    assert np.linalg.cond(np.diag(x)) < 1e6 and np.all(np.isfinite(np.sort_complex(x)))
    return np.sum(x**3)


def library_code(x):
    grid = sparse.diags([1.0, 2.0, 3.0, 4.0]).tocsr()
    return optimize.rosen(x) + (grid @ x) @ (x @ grid) + stats.norm(x[0], x[2]).logpdf(0.2)


def inactive_libraries(x):
    y = np.zeros(4)
    y[:] = x
    frame = pd.DataFrame({"t": [1.0, 2.0, 3.0, 4.0]})
    spline = interpolate.CubicSpline(frame["t"], frame["t"] ** 2)
    root = optimize.brentq(lambda t: spline(t) - 5.0, 1.0, 4.0)
    return root * np.sum((frame["t"] * y - frame.t) ** 2) + np.dot(frame["t"], x)


def shuffled_column(x):
    column = pd.Series([1.0, 2.0, 4.0, 3.0], index=[3, 0, 2, 1])
    memory = np.zeros(4)
    shared = pd.Series(memory, index=column.index, copy=False)
    memory[:] = x
    residual = column - np.exp(x) * shared
    kept = residual[column > 1.5] * column[column > 1.5]
    return kept.iloc[0] * residual.values.std() + sum(kept) + np.std(residual) + x[0] * x.std()


class Quantity(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, value):
        self.value = value

    def __array_ufunc__(self, ufunc, method, *inputs):
        return Quantity(ufunc(*[getattr(each, "value", each) for each in inputs]))


class Squares:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values**2


class Vector(list):
    def length(self):
        return math.sqrt(sum(v * v for v in self))


def array_likes(x):
    y, ragged, table = np.zeros(4), np.empty(1, object), {}
    ragged[0] = y
    y[:] = x
    table.update(y.reshape(2, 2))
    return (
        np.sin(x * Quantity(y) + 1).value.sum()
        + np.sum(x * Squares(y) + np.asarray(Squares(y)))
        + np.stack(collections.deque([y, y])).prod()
        + Vector(y).length() * Pair._make(y[:2]).left
        + (2 * ragged)[0][0] * sum(table.values())
        + statistics.stdev(y)
    )


def random_draws(x):
    total = 0.0
    for random in (np.random.default_rng(1), np.random.RandomState(1)):
        total += random.normal(x[:2], x[2], size=(3, 2)).sum() * random.lognormal(sigma=x[0])
        total += random.uniform([x[1], 0.0], x[2]) @ random.choice(x, 2)
        total += random.exponential(x[3]) * random.permutation(x)[0] * random.random()
    return total


def callbacks(x):
    grid = np.outer(x, x)
    rows = np.apply_along_axis(lambda row: math.hypot(*row), 1, grid)
    return np.vectorize(math.sin)(rows).sum() + functools.partial(_energy, x[0])()


def lists_among_arrays(x):
    y = np.zeros(2)
    y[:] = [x[0], x[1] ** 2]
    return np.mean([y, np.ones(2) * [x[2], 1.0]]) + np.exp([x[3], y[1]]).sum() + np.r_[y, x[0]][1]


def inner_gradient_of_a_written_array(x):
    y = np.zeros(4)
    y[:] = x**2

    def inner(z):
        z[0] *= x[1]
        return np.sum(np.sin(z * y))

    return on_tape(inner)(y) @ y


PROGRAMS = programs_in(globals())


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient(program):
    check_gradient(program)


@pytest.mark.parametrize("program", PROGRAMS)
def test_second_order(program):
    check_second_order(program)


def test_an_active_value_can_be_plotted():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()

    def f(x):
        axes.plot(x, x**2)
        return x.sum()

    np.testing.assert_array_equal(on_tape(f)(np.array([1.0, 2.0])), [1.0, 1.0])
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[1.0, 1.0], [2.0, 4.0]])


def test_a_long_expression(tmp_path):
    path = tmp_path / "long.py"
    path.write_text("def f(x):\n    return " + " + ".join(f"{k} * x" for k in range(800)))
    space = {}
    exec(compile(path.read_text(), str(path), "exec"), space)
    recording = tapec.fallback.record(space["f"], (1.0,), {}, [0])
    assert recording.pullback(1.0) == (sum(range(800)),)
    assert [path.how for path in recording.paths] == ["tape"]


def test_a_traceback_shows_the_users_line():
    def f(x):
        return x + [][0]

    with pytest.raises(IndexError) as caught:
        on_tape(f)(1.0)
    (entry,) = [entry for entry in caught.traceback if entry.name == "f"]
    assert "x + [][0]" in str(entry.statement)


def test_eight_threads_share_arguments():
    parameters = {"x": np.array([0.7, -0.4, 1.3, 0.5])}
    gradient = on_tape(lambda p: builtins_and_itertools(p["x"]))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(gradient, [parameters] * 64))
    for each in found:
        np.testing.assert_array_equal(each["x"], gradient(parameters)["x"])
