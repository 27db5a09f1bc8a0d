"""Scenarios of iterators: each item is made when it is asked for, and only once."""

import functools
import itertools
import math
import operator

import numpy as np

import tapec
from tests.frontend.cpython.harness import refused


class _Box:
    def __init__(self, v):
        self.v = v


def _noisy(v):
    print("item")
    return v * v


def an_iterator_is_used_up(x):
    pairs = zip((1.0, 2.0), (3.0, 4.0), strict=True)
    first = sum(a * b for a, b in pairs)
    second = sum(a * b for a, b in pairs)
    return x[0] * first + x[1] * second


@refused("read twice")
def an_iterator_of_differentiated_values_is_used_up(x):
    pairs = zip(x, x, strict=True)
    return sum(a * b for a, b in pairs) + sum(a for a, _ in pairs)


def an_iterator_goes_on_after_a_break(x):
    numbers, total = enumerate((1.0, 2.0, 3.0)), 0.0
    for _, w in numbers:
        total += w * x[0]
        break
    for _, w in numbers:
        total += w * x[1]
    return total


def next_advances_an_iterator(x):
    numbers = map(float, (1, 2, 3))
    first = next(numbers)
    second = next(numbers)
    return x[0] * first + x[1] * second + x[2] * sum(numbers)


def one_iterator_zipped_with_itself(x):
    numbers = iter([1.0, 2.0, 3.0, 4.0])
    return sum(x[0] * a + x[1] * b for a, b in zip(numbers, numbers, strict=True))


def an_iterator_read_in_every_pass(x):
    weights, total = reversed((1.0, 2.0)), 0.0
    for v in x:
        for w in weights:
            total += v * w
    return total


def zip_takes_one_item_too_many(x):
    return sum(a * b for a, b in zip(map(_noisy, x), x[1:], strict=False))


def a_strict_zip_fails_only_at_its_end(x):
    for a, b in zip(x, x[1:], strict=True):  # noqa: RUF007
        if b > 0:
            return a * b
    return x[0]


def a_strict_zip_runs_its_passes_first(x):
    for i, _ in zip(range(2), x, strict=True):
        x[i] = 0.0
    return x[0]


def filter_is_lazy(x):
    limit, total = 0.0, 0.0
    for v in filter(lambda v: v > limit, x):
        total += v * v
        limit = -2.0
    return total


def filter_stops_with_its_loop(x):
    for v in filter(lambda v: math.sqrt(v) > 0, x):
        return v * v
    return x[1]


def filter_is_counted_and_zipped(x):
    total = sum(k * v for k, v in enumerate(filter(lambda v: v > 0, x), 1))
    for w, v, u in zip((2.0, 3.0, 4.0), filter(lambda v: v > 0, x), x, strict=False):
        total += w * v * u
    return total


def zip_stops_before_it_asks_a_filter(x):
    return sum(w * v for w, v in zip([2.0], filter(_noisy, x), strict=False))


def filter_is_unpacked(x):
    a, b = filter(lambda v: v > 0, x)
    return a * b


def an_unpacked_comprehension_sees_later_stores(x):
    pair = x[:2].copy()

    def doubled(v):
        pair[1] += v
        return 2 * v

    a, b = [doubled(v) for v in pair]
    return a * b


def chain_sees_later_stores(x):
    total = 0.0
    for v in itertools.chain(x, [2.0], x):
        total += v
        x[2] = 0.5 * total
    return total


@refused("zipped with another")
def chains_are_zipped(x):
    left, right = itertools.chain([0.0], x), itertools.chain(x, [1.0])
    return sum((b - a) ** 2 for a, b in zip(left, right, strict=True))


def a_flattened_loop_is_left_at_once(x):
    total = 0.0
    for v in itertools.chain.from_iterable(np.outer(x, x)):
        if v < 0:
            continue
        total += v
        if total > 1:
            break
    else:
        total = 0.0
    return total


def accumulate_sees_later_stores(x):
    for i, total in enumerate(itertools.accumulate(x, initial=1.0)):
        if i < 3:
            x[i] *= total
    return np.sum(x)


def accumulations_are_zipped(x):
    sums, products = itertools.accumulate(x), itertools.accumulate(x, lambda a, b: a * b)
    return sum(a * b for a, b in zip(sums, products, strict=True))


def starmap_stops_with_its_loop(x):
    for v in itertools.starmap(lambda a, b: _noisy(a) * b, zip(x, x, strict=True)):
        if v < 0:
            break
    return v


def pairwise_keeps_the_item_that_it_read(x):
    total = 0.0
    for i, (a, b) in enumerate(itertools.pairwise(x)):
        total += a * b
        x[i + 1] = 0.0
    return total


def pairwise_makes_each_item_once(x):
    return sum(a * b for a, b in itertools.pairwise(map(_noisy, x)))


def pairwise_of_a_filter_and_of_nothing(x):
    none = sum(a * b for a, b in itertools.pairwise(x[:0]))
    return none + sum(a * b for a, b in itertools.pairwise(v for v in x if v > 0))


def product_reads_its_arguments_first(x):
    total, weights = 0.0, [1.0, 2.0]
    for a, b in itertools.product(x, weights):
        total += a * b
        x[2] = weights[1] = 5.0
    return total


def product_makes_each_item_once(x):
    return sum(a * b for a, b in itertools.product(map(_noisy, x), x))


def combinations_read_their_argument_first(x):
    pairs = itertools.combinations(x, 2)
    x[0] = 0.0
    return sum(a * b for a, b in pairs)


def a_generator_with_a_condition_is_lazy(x):
    total = 0.0
    for v in (a * b for a in x if total < 0.2 for b in x):
        total += v * v
    return total


def a_generator_is_left_by_return(x):
    for k, v in enumerate(_noisy(a) for a in x if a != 0):
        if v > 1:
            return k * v
    return x[0]


def any_stops_a_named_generator(x):
    large = (_noisy(v) > 1 for v in x if v != 0)
    return x[0] * any(large)


def reduce_interleaves_with_its_generator(x):
    scale = [1.0]

    def step(total, v):
        scale[0] *= 2
        return total + v

    return functools.reduce(step, (scale[0] * v for v in x))


def max_interleaves_with_its_generator(x):
    return max((_noisy(v) for v in x), key=lambda v: print("key") or -v)


def a_generator_reads_variables_late(x):
    k = 1.0
    scaled = (k * v for v in x)
    k = x[0]
    return sum(scaled)


def a_variable_of_a_loop_over_a_filter_outlives_it(x):
    for v in filter(lambda v: v > 0, x):
        last = [v, v * v]
    return last[1] * v


class _Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if not self.n:
            raise StopIteration
        self.n -= 1
        return self.n


def an_object_that_is_its_own_iterator(x):
    countdown = _Countdown(3)
    return sum(x[0] * n for n in countdown) + x[1] * countdown.n


def an_object_that_iterates_over_its_field():
    class Bag:
        def __init__(self, items):
            self.items = items

        def __iter__(self):
            print("started")
            return iter(self.items)

    def f(x):
        numbered = enumerate(Bag([x[0], x[1]]))
        print("made")
        return sum((k + 1) * v for k, v in numbered)

    yield f


def iter_must_give_an_iterator():
    class Bag:
        def __iter__(self):
            return [1.0, 2.0]

    yield lambda x: x[0] * sum(Bag())


def reversed_asks_the_object():
    class Odd:
        def __iter__(self):
            return iter((1.0, 2.0))

        def __reversed__(self):
            return iter((5.0, 7.0))

    yield lambda x: sum(x[k] * v for k, v in enumerate(reversed(Odd())))


@refused("passed on")
def an_iterator_cannot_be_reversed(x):
    return sum(a * b for a, b in reversed(zip(x, x, strict=True)))


def an_iterator_has_no_length(x):
    return x[0] * len(map(float, (1, 2)))


def membership_uses_an_iterator_up_to_the_match(x):
    numbers = iter((1.0, 2.0, 3.0))
    return x[0] * (2.0 in numbers) * sum(numbers)


@refused("function")
def closures_that_are_kept_share_their_variable():
    hooks = set()

    def f(x):
        hooks.clear()
        for k in range(3):
            hooks.add(lambda: k)  # noqa: B023
        return x[0] * sum(hook() for hook in hooks)

    yield f


@refused("function")
def a_kept_closure_sees_what_another_assigns():
    hooks = set()

    def f(x):
        def bump():
            nonlocal k
            k = 5.0

        k = 1.0
        hooks.clear()
        hooks.add(lambda: k)
        bump()
        return x[0] * sum(hook() for hook in hooks)

    yield f


def zip_takes_one_more_from_a_counter(x):
    c = itertools.count(1)
    return sum(v * w for w, v in zip(c, x)) * next(c)  # noqa: B905


def an_outside_iterator_goes_on_between_calls():
    it = iter(range(100))
    yield lambda x: sum(v * w for w, v in zip(it, x))  # noqa: B905


def closures_from_a_generator_share_its_variable(x):
    fs = list(lambda: v for v in (x[0], x[1]))  # noqa: B023, C400
    return fs[0]() + 2 * fs[1]()


def a_generator_read_in_either_branch(x):
    g = (v * v for v in x)
    if x[0] > 0:
        return sum(g)
    return 2 * max(g)


@refused("generator expression")
def a_generator_that_one_branch_uses_up(x):
    g = (v * v for v in x)
    total = 0.0
    if x[0] > 0:
        total = sum(g)
    return total + 2 * sum(g)


def a_generator_that_a_function_returns(x):
    def sq(a):
        return (v * v for v in a if v > 0)

    return sum(sq(x)) + max(sq(x))


def loops_over_generators_nest(x):
    total = 0.0
    for v in itertools.chain(filter(None, x), (a for a in x if a > 0), [2.0]):
        for w in filter(lambda w: w < v, x):
            if w > 0:
                break
            total += v * w
        else:
            total *= 1.5
    return total


def a_list_returned_from_a_loop_over_a_filter(x):
    def first(a):
        for v in filter(lambda v: v < 0, a):
            return [v, v * v]
        return [0.0, 0.0]

    return first(x)[1] + first(x * x)[0]


def a_filter_over_checkpoints(x):
    total = 0.3
    for v in filter(lambda v: v > 0, tapec.checkpoint(np.tile(x, 5))):
        total = np.sin(total * v + 1)
        if total > 5:
            break
    return total


def a_filter_over_objects(x):
    bs = [_Box(x[0]), _Box(x[1]), _Box(x[2])]
    return sum(k * b.v for k, b in enumerate(filter(lambda b: b.v > 0, bs), 1))


def a_chain_of_unlike_arrays_is_zipped(x):
    return sum(
        np.sum(a) * len(n)
        for n, a in zip(("a", "bb", "ccc"), itertools.chain([x, np.outer(x, x)], (x[0],)))  # noqa: B905
    )


def combinations_of_objects(x):
    bs = [_Box(x[0]), _Box(x[1]), _Box(x[2])]
    return sum((a.v - b.v) ** 2 for a, b in itertools.combinations(bs, 2))


def a_product_of_names_and_positions(x):
    d = {"a": x[0], "b": x[1]}
    return sum(d[k] * x[i] for k, i in itertools.product("ab", range(len(x))))


def accumulate_from_an_initial_value(x):
    return np.array(list(itertools.accumulate(x, operator.mul, initial=1)))[1:] @ x


def an_iterator_of_unknown_class_is_read_once_though_a_nan_is_discarded():
    blocks = [iter([1.0 + i, 2.0]) for i in range(40)]
    position = np.zeros((), int)

    def reading(read):
        def f(x):
            with np.errstate(invalid="ignore"):
                return np.sum(np.where(x > 0, np.sqrt(x), x * x)) * read(blocks[position])

        return f

    yield reading(lambda block: 1.0 + math.fsum(block))
    position += 1
    yield reading(lambda block: 1.0 + (2.0 in block))
    position += 1
    yield reading(lambda block: np.fromiter(block, float, 1)[0])
