"""Functions of a vector of six, one for each piece of Python that the compiler takes."""

import abc
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import operator
import sys
import time
import types
from typing import NamedTuple

import numpy as np
from scipy import stats

_log = logging.getLogger(__name__)
_WEIGHTS = {"a": 0.5, "b": 2.0}
_TABLE = [0.1 * k for k in range(40)]
_Significance = type(stats.spearmanr([0, 1, 2], [0, 2, 1]))
_FIT = stats.linregress([1.0, 2.0, 3.0], [2.0, 4.0, 7.0])
_PAIRS = [(k % 6, (k * 5 + 1) % 6) for k in range(30)]


# Control flow.


def elif_chain_with_returns(x):
    total = 0.0
    for v in x:
        if v > 1.5:
            return total * v
        elif v > 0.5:
            total += v * v
        elif v < -1:
            continue
        else:
            total -= np.sin(v)
        total *= 1.1
    return total


def return_from_two_loops_deep(x):
    s = x[0]
    for i in range(6):
        for j in range(i):
            s = s + x[i] * x[j]
            if s < -2.5:
                return s * x[j]
    return s


def nested_while_with_breaks(x):
    s, i = 1.0, 0
    while True:
        j = 0
        while j < 6:
            if j > i:
                break
            s = np.tanh(s * x[j] + x[i])
            j += 1
        else:
            s = s * 2
        i += 1
        if i == 6:
            break
    return s


def loop_else_with_continue_outside(x):
    s = 0.0
    for i in range(6):
        for j in range(i):
            if x[j] > x[i]:
                break
        else:
            s += x[i] ** 2
            continue
        s *= x[j]
    return s


def bound_in_an_earlier_pass(x):
    s = 0.0
    for i in range(6):
        if i > 0:
            s += previous * x[i]  # noqa: F821
        previous = np.sin(x[i])  # noqa: F841
    return s


def none_until_first_pass(x):
    last, s = None, 0.0
    for row in x.reshape(3, 2):
        if last is not None:
            s += np.sum(last * row)
        last = np.exp(row)
    return s + last[0]


def scalar_grows_into_an_array(x):
    total = 0
    for k in range(1, 4):
        total += x**k
    return np.sum(total * x)


def real_grows_complex_in_a_loop_that_may_not_run(x):
    z = 1.0
    for v in x[x > 0]:
        z = z * np.exp(1j * v * x[:2])
        if v > 1.5:
            break
    else:
        z = 0.0
    return np.sum(np.real(z))


def short_circuits_as_values(x):
    scale = 0 or x[0]
    return (scale and x[1] * scale) + (x[2] if 0 < x[2] < 1 < x[3] else 0.0)


def walrus(x):
    if (y := x[0] * x[1]) < 0:
        return sum([z := v * y for v in x]) + z
    return y


def stepped_ranges(x):
    s = 1.0
    for i in range(5, -1, -2):
        s = s * x[i] + 1
    for i in reversed(range(1, 5)):
        s = np.sin(s) + x[i]
    for i in reversed(range(0, 6, 2)):
        s = s * x[i]
    return s


def errstate_block(x):
    with np.errstate(invalid="ignore", divide="ignore"):
        y = np.log(x)
    return np.sum(np.where(x > 0, y, 0.0))


def assertions_and_messages(x):
    assert x.ndim == 1, f"got {x.shape}"
    if len(x) < 2:
        raise ValueError("need %d, got %s" % (2, x))  # noqa: UP031
    _log.debug("at %s, sum %.3f", x, x.sum())
    return x @ x


# Iteration.


def zips_and_enumerates(x):
    s = 0.0
    for k, (a, b, c) in enumerate(zip(x, x[1:], (1.0, 2.0, 3.0), strict=False), start=2):
        s += k * a * b * c
    for a, b in zip(reversed(x), x, strict=True):
        s += np.sin(a) * b
    return s


def itertools_loops(x):
    s = 0.0
    for i, j in itertools.product(range(2), range(len(x))):
        s += x[i] * x[j] ** 2
    for a, b in itertools.pairwise(x):
        s += a / (2 + b)
    for i, j in itertools.combinations(range(len(x)), 2):
        s += x[i] * np.sin(x[j])
    for i, j in np.ndindex(2, 3):
        s *= 1 + 0.1 * x[3 * i + j]
    return s


def builtin_reductions(x):
    squares = [v * v for v in x if v > 0]
    low = min(x, key=abs)
    return sum(squares, x[1]) + max(squares) * low + min(x[0], x[2], 5) + math.prod(x[:3])


def any_and_all(x):
    if any(v > 1 for v in x) and not all(np.log(v) < 0 for v in x[[0, 3, 1]]):
        return x[0] * x[1]
    return x[2]


def sorting(x):
    ordered = sorted(x, key=lambda v: -v * v)
    values = list(x)
    values.sort()
    return ordered[0] * 3 + sorted(x, reverse=True)[1] ** 2 + values[0] * values[-2]


def maps_and_reduce(x):
    return functools.reduce(operator.mul, map(lambda v, w: v + w, x, x[::-1])) + sum(
        map(math.sin, x)
    )


def generator_expressions_read_later(x):
    squares = (v * v for v in x)
    positive = (v * w for v in x if v > 0 for w in x[:2])
    s = 0.0
    for k, square in enumerate(squares):
        s += k * square
        if s > 5:
            break
    return s + sum(positive) + _three(*np.exp(x[3:]))


def itertools_on_active_values(x):
    running = list(itertools.accumulate(x, operator.mul))
    s = sum(a * b for a, b in itertools.combinations(x, 2))
    for v in itertools.chain(filter(lambda v: v > 0, x), running):
        s = np.sin(s) + v
    return s


def star_unpacking(x):
    first, *middle, last = x
    (a, b), c = middle[:2], middle[2]
    return _three(*x[:3]) + first * last + a * b * c + sum([*middle, last])


def star_unpacking_of_unknown_length(x):
    first, *middle, last = x[x > 0]
    return first * last + sum(v * v for v in middle) + x[np.index_exp[1] + (None,)][0]


def _three(a, b, c):
    return a * b + c**2


def loops_over_long_outside_lists(x):
    s = 0.0
    for i, j in _PAIRS:
        s += x[i] * x[j] * _TABLE[i + j]
    return s


# Containers.


def list_as_a_queue(x):
    queue, s = [x[0]], 0.0
    for v in x[1:]:
        queue.append(v * queue[0])
        queue.insert(1, np.sin(v))
        if len(queue) > 3:
            s += queue.pop(0) * queue.pop(-2)
    del queue[0]
    return s + np.sum(np.array(queue) ** 2)


def list_grows_under_its_loop(x):
    work = [x[0], x[1]]
    for v in work:
        if len(work) < 7:
            work.append(v * x[len(work) - 1])
    return sum(work)


def list_of_arrays(x):
    states = [x]
    for _ in range(len(x)):
        states.append(np.tanh(states[-1] * states[0]))
    return np.sum(np.stack(states) ** 2) + np.concatenate(states[1:3]).sum()


def list_of_records(x):
    history = []
    for i in range(len(x)):
        history.append((i, x[i] ** 2, x * x[i]))
    s = 0.0
    for i, square, row in history:
        s += i * square + row[i]
    return s + history[2][1]


def table_of_lists(x):
    n = len(x)
    table = [[0.0] * n for _ in range(n)]
    for i in range(n):
        for j in range(n):
            table[i][j] = x[i] * x[j] + 0.5 * table[i - 1][j - 1]
    return table[-1][-1] + np.sum(np.array(table) ** 2)


def list_rebound_each_pass(x):
    level = list(x)
    while len(level) > 1:
        level = [np.sin(a) * b for a, b in zip(level, level[1:])]  # noqa: B905, RUF007
    return level[0]


def fixed_list_rebound_each_pass(x):
    state = [x[0], x[1]]
    for v in x:
        state = [state[1] * v, np.sin(state[0])]
    return state[0] + state[1]


def lists_of_written_arrays(x):
    buffers = [np.zeros(3) for _ in range(len(x) // 3)]
    for i in range(6):
        buffers[i % 2][i // 2] = x[i] * buffers[1 - i % 2][0] + x[i]
    return np.sum(buffers[0] * buffers[1]) + np.sum(np.array(buffers))


def dict_with_run_time_keys(x):
    memo = {}
    for i in range(len(x)):
        memo[i % 4] = memo.get(i % 4, 1.0) * x[i]
    memo.pop(3)
    return sum(k * v for k, v in memo.items()) + (memo[0] ** 2 if 0 in memo else 0.0)


def fixed_dicts(x):
    p = {name: x[i] * w for i, (name, w) in enumerate(_WEIGHTS.items())}
    q = dict(p, c=x[2])
    q.update({"d": x[3]})
    q.setdefault("a", 0.0)
    for v in x:
        q["a"] += v * q["b"]
    return _three(**{k: v for k, v in {**q}.items() if k != "d"}) * q["d"]


def default_dict(x):
    totals = collections.defaultdict(float)
    for i, v in enumerate(x):
        totals[i % 2] += v * v
    return totals[0] * totals[1]


def tuple_indexed_at_run_time(x):
    choices = (x[0], x[1] ** 2, 3.0)
    return sum(choices[i % 3] * x[i] for i in range(len(x)))


def layers_by_position_and_by_name(x):
    layers = [np.outer(x[:2], x), np.outer(x[:3], x[:2])]
    biases = {"b0": x[:2], "b1": x[3:]}
    h = x
    for k in range(len(layers)):
        h = np.tanh(layers[k] @ h + biases[f"b{k}"])
    return np.sum(h)


def tuple_state_in_a_loop(x):
    state = (x[:3], 0.0)
    for v in x:
        state = (state[0] * v, state[1] + state[0].sum())
    return state[1]


# Functions.


def closures_share_a_cell(x):
    def make(start):
        count = start

        def add(v):
            nonlocal count
            count = count * 0.5 + v

        return add, lambda: count

    add, read = make(x[0])
    for v in x:
        if v > 0:
            add(v * read())
    return read()


def late_binding_and_defaults(x):
    late = [lambda: x[i] for i in (0, 1, 2)]  # noqa: B023
    early = [lambda i=i: x[i] ** 2 for i in (0, 1, 2)]
    return sum(f() for f in late + early)


def functions_made_in_a_range_loop(x):
    terms = []
    for k in range(3):
        terms.append(lambda v, k=k: v**k * x[k])
    return sum(term(x[5]) for term in terms)


def _scaled(factor):
    def decorate(f):
        @functools.wraps(f)
        def wrapper(*args, **kwargs):
            return factor * f(*args, **kwargs)

        return wrapper

    return decorate


def decorators_and_partials(x):
    @_scaled(x[0])
    def square(v, /, *, shift=0.0):
        return (v + shift) ** 2

    return functools.partial(square, shift=x[1])(x[2])


def _power(v, n):
    if n == 0:
        return 1.0
    half = _power(v, n // 2)
    return half * half * (v if n % 2 else 1.0)


def recursion_on_a_count(x):
    return _power(x[0], len(x) + 5) + _power(x[1], 3)


def recursion_over_halves(x):
    def fold(part):
        if len(part) == 1:
            return part[0], part[0] ** 2
        a, b = fold(part[: len(part) // 2])
        c, d = fold(part[len(part) // 2 :])
        return np.sin(a) * c + x[0], b + d * a

    a, b = fold(x)
    return a * b


def _fill(out, x, i):
    if i < len(x):
        for j in range(i + 1):
            out[i] += out[j - 1] * x[j] + x[i]
        _fill(out, x, i + 1)


def recursion_that_writes(x):
    out = np.zeros(len(x))
    _fill(out, x, 0)
    return np.sum(np.sin(out))


def _descend(x, depth):
    s = x[depth]
    for v in x:
        if v > 1.5:
            break
        if depth < 2:
            s = np.sin(s * v + _descend(x, depth + 1))
    return s


def recursion_in_a_loop_that_stops(x):
    return _descend(x, len(x) - 6)


def _even(v, n):
    return v if n == 0 else _odd(np.sin(v), n - 1)


def _odd(v, n):
    return -v if n == 0 else _even(v * 1.5, n - 1)


def mutual_recursion(x):
    return _even(x[0], len(x))


def imports_inside(x):
    import math as m

    import numpy.linalg
    from numpy import cos, linalg

    return m.exp(x[0]) + cos(x[1]) + linalg.norm(x) * numpy.linalg.norm(x[:2])


# Objects.


class _Point(NamedTuple):
    u: float
    v: float = 2.0

    def scaled(self, k):
        return _Point(self.u * k, self.v * k)

    @property
    def area(self):
        return self.u * self.v


def named_tuples(x):
    p = _Point(x[0])
    for v in x[1:3]:
        p = p.scaled(v)._replace(v=p.v + v)
    u, v = p
    return p.area + u * v + p[0] + p._asdict()["u"]


@dataclasses.dataclass
class _State:
    position: np.ndarray
    speed: float = 1.0
    trail: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.energy = self.speed**2


def dataclass_with_state(x):
    state = _State(x[:2].copy(), speed=x[2])
    for v in x:
        state.position += state.speed * v
        state.speed *= 0.9
        state.trail.append(state.position[0] * state.energy)
    return np.sum(state.trail) + dataclasses.replace(state, speed=x[4]).energy


class _Shape(abc.ABC):
    __slots__ = ("__size",)
    unit = 1.5

    def __init__(self, size):
        self.__size = size

    @property
    def size(self):
        return self.__size * self.unit

    @size.setter
    def size(self, value):
        self.__size = value

    @abc.abstractmethod
    def area(self): ...

    @classmethod
    def doubled(cls, size):
        return cls(2 * size)


class _Square(_Shape):
    def __init__(self, size, extra=0.25):
        super().__init__(size + extra)

    def area(self):
        return self.size**2

    def __rmul__(self, k):
        return _Square(k * self.size)

    def __getitem__(self, i):
        return self.size * i

    def __len__(self):
        return 2


def inheritance(x):
    square = 3.0 * _Square.doubled(x[0])
    square.size = square.size * x[1]
    return square.area() + square[len(square)] + getattr(square, "missing", x[2])


def namespace_and_copy(x):
    config = types.SimpleNamespace(gain=x[0], data=copy.copy(x))
    config.data[0] = config.gain**2
    return np.sum(config.data * x)


class _Mode(enum.Enum):
    FAST = 1
    SLOW = 2


def enums_and_strings(x, mode=_Mode.SLOW, kind="Huber"):
    y = x**2 if mode is _Mode.SLOW else x
    if kind.lower() in {"huber", "l1"} and mode == _Mode.SLOW:
        return np.sum(y * np.abs(x)) * mode.value
    return 0.0


def match_statement(x, kind="cubic"):
    match kind:
        case "linear":
            return np.sum(x)
        case "quadratic" | "cubic":
            return np.sum(x**3)
        case _:
            raise ValueError(kind)


# Inactive code of which the compiler has no model.


def _counts():
    yield from (1, 2, 3)


def inactive_statements(x):
    try:
        scale = float("2.5")
    except ValueError:
        scale = 1.0
    chosen = sorted({i % 4 for i in range(9)})

    class Local:
        shift = 0.5

    s = 0.0
    for k in _counts():
        s += k * scale * x[chosen[k]] ** 2 + Local.shift * x[0]
    return s


def inactive_callback(x):
    centre = 0.3
    grid = np.fromfunction(lambda i: (i - centre) ** 2, (6,))
    return np.sum(grid * np.sin(x))


def random_draws(x):
    rng = np.random.default_rng(3)
    y = x.copy()
    for _ in range(3):
        noise = rng.normal(size=y.shape)
        noise *= y
        y += noise * rng.uniform()
        y = y[rng.permutation(len(y))]
    return np.sum(y**2)


def machine_constants(x):
    return np.sum(np.sqrt(x**2 + np.finfo(float).eps)) + np.sum(x[np.s_[1:3]]) * math.pi


class _Lazily:
    def __init__(self, x):
        self.x = x

    @functools.cached_property
    def energy(self):
        return np.sum(self.x**2)


def cached_property_is_computed_once(x):
    model = _Lazily(x)
    first = model.energy
    model.x = 2 * x
    return first * model.energy + model.x[0]


def sorted_names_as_keys(x):
    named = dict(zip(sorted({"b": 0, "a": 1}), x[:2], strict=True))
    return named["a"] * named["b"] ** 2


def flattened_and_starmapped(x):
    terms = itertools.chain.from_iterable([(x[0], x[1]), (x[2],)])
    return sum(terms) * sum(itertools.starmap(lambda a, b: a * b, [(x[0], x[1]), (x[2], x[3])]))


def dict_of_generated_pairs(x):
    named = dict((name, x[k] ** 2) for k, name in enumerate("ab"))  # noqa: C402
    return named["a"] * dict(zip("cd", x, strict=False))["d"]


def tuples_that_are_more_than_their_items(x):
    major, *_ = sys.version_info
    scale = major if sys.version_info >= (3, 11) else 0
    slope, intercept, *_ = _FIT
    line = slope * x[0] + intercept + _FIT.intercept_stderr * x[1]
    days = time.gmtime(1e6).tm_mday * stats.linregress([0, 1, 2], [0, 1, 3]).slope
    return scale * line**2 + days * np.sqrt(x[2] ** 2 + sys.float_info.epsilon * sys.float_info[8])


def calls_with_no_arguments(x):
    nothing = [*np.broadcast_arrays(), *np.broadcast_shapes(), *np.ix_(), *np.meshgrid()]
    return np.sum(x**2) * (len(nothing) + math.hypot() + math.lcm())


def result_tuple_made_by_hand(x):
    result = _Significance(2.0, 0.25)
    statistic, _ = result
    return np.sum(x**statistic) * result.pvalue


def name_that_only_earlier_passes_bind(x):
    for i in range(len(x)):
        if x[i] < 0:
            latest, head = x[i] ** 2, np.sin(x[: i + 1])
    return latest * head.sum()


def name_bound_after_a_break_or_continue(x):
    for value in x:
        if value > 1.5:
            break
        before = value**3
    for value in x:
        if value > 0:
            continue
        negative = np.exp(value)
    return before * negative


def name_read_in_passes_that_do_not_bind_it(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            held = x[i] ** 2
        total += held * x[i]
    return total


def name_that_only_an_earlier_inner_loop_binds(x):
    for i in range(len(x)):
        for j in range(i, 3):
            product = x[i] * x[j] ** 2
    return product


def name_of_unknown_rank_that_a_loop_binds(x):
    sums = 0
    for row in np.outer(x, x):
        sums += row
    for value in sums:
        last = value * x[0]
        if value < 0:
            negative = value * x[1]
    return last * negative


def name_that_uncompiled_code_finds_from_the_pass_before(x):
    total = 0.0
    for i in range(len(x)):
        try:
            weight = former + 1
        except NameError:
            weight = 1
        former = weight  # noqa: F841
        total += weight * x[i] ** 2
    return total


def builtin_extremes_with_int_bounds(x):
    penalty = sum(min(0, value) ** 2 for value in x)
    return penalty + max(1, x[3]) ** 2 + max(5 * x[5], 5) ** 2 + max(-1, min(x[0], 1)) * x[1]


def builtin_extremes_with_other_bounds(x):
    narrow = np.float32(0.25)
    return max(True, x[3]) ** 2 + min(len(x), x[0]) ** 3 + max(narrow, x[5]) * max(x[1], False)


def dtype_that_is_chosen_at_run_time(x):
    whole, real = (int, float) if x[0] > 0 else (float, int)
    return (3.3 * x).astype(whole) @ x + np.array(x, real) @ x + np.asarray(3.3 * x, whole) @ x


def written_array_that_is_of_ints_on_one_path(x):
    levels = np.arange(6) if x[0] > 0 else 2 * x
    levels[0] = 3 * x[3]
    return levels @ x


def numbers_told_from_arrays_by_their_attributes(x):
    def squared(value):
        if hasattr(value, "__len__") or hasattr(value, "__iter__"):
            return value @ value
        return value**3 * getattr(value, "size", 5)

    return squared(x) + squared(x[0]) + squared(float(x[1])) + x[2] * (x.__class__ is np.ndarray)


def name_of_unknown_dtype_that_a_loop_binds(x):
    for value in x:
        if value > 1.5:
            break
        latest = np.sin(value) if value > 0 else 1j * value
    return np.real(latest**2)


def indices_of_no_dimensions(x):
    total = 0.0
    for shape in ((), x.shape):
        for index in np.ndindex(shape):
            total += np.sum(np.sin(x[index]))
    return total


def no_return_after_the_last_branch(x):
    if x[0] > 0:
        return x[0] * x[1]
    elif x[0] < 0:
        return x[2]


def no_return_after_a_loop(x):
    root = x[0]
    for step in range(50):
        root = np.cos(root) * x[2]
        if step > 3:
            return root


def keyword_that_numpy_takes_as_not_given(x):
    return np.sum(x.reshape(2, 3) ** 2, axis=1, keepdims=np._NoValue) @ x[:2]


def tiled_by_a_truth_value(x):
    return np.prod(np.tile(x, True))


if np.lib.NumpyVersion(np.__version__) >= "2.3.0":

    def roll_by_a_rounded_number(x):
        return np.sum(np.roll(x, np.round(2.2)) * np.sin(x))

    def out_asks_for_an_array(x):
        product = np.multiply(x[0], x[1], out=...)
        np.add(product, x[2], out=product)
        return np.sin(product) * np.sum(np.exp(x, out=...))
