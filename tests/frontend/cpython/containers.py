"""Scenarios of lists, dicts and arrays that are shared, viewed, or changed under a loop."""

import collections
import functools
import heapq
import math

import numpy as np

from tests.frontend.cpython.harness import refused


class _Box:
    def __init__(self, v):
        self.v = v


def enumerate_sees_later_stores(x):
    tanks = [x[0], x[1], x[2]]
    for i, level in enumerate(tanks):
        if i < 2:
            tanks[i + 1] += 0.5 * level
    return tanks[2]


def zip_and_reversed_see_later_stores(x):
    tanks = [x[0], x[1], x[2]]
    for i, level in zip((2, 1), reversed(tanks), strict=False):
        tanks[i - 1] *= level
    return tanks[0]


def a_generator_sees_stores_made_after_it(x):
    tanks = [x[0], x[1]]
    squares = (v * v for v in tanks)
    tanks[1] = x[2]
    tanks.append(x[1])
    return sum(squares)


def reversed_keeps_the_length_that_it_found(x):
    tanks = [x[0], x[1]]
    backward = reversed(tanks)
    tanks.append(x[2])
    return sum(k * v for k, v in enumerate(backward))


def a_list_that_grows_under_enumerate(x):
    queue, total = [x[0]], 0.0
    for i, v in enumerate(queue):
        total += v
        if i < 2:
            queue.append(v * x[i + 1])
    return total


def a_list_that_grows_by_its_values(x):
    queue, total = [x[0]], 0.0
    for i, v in enumerate(queue):
        total += i * v
        if v > 0.1:
            queue.append(v * x[2])
    return total


def a_list_that_shrinks_under_zip_and_reversed(x):
    stack, total = [x[0], x[1], x[2], 2.0], 0.0
    for v, w in zip(stack, x, strict=False):
        total += v * w * stack.pop()
    stack += [x[2], x[0]]
    for v in reversed(stack):
        total *= v + stack.pop(0) + stack.pop(0)
    return total


def a_list_from_an_array_that_grows(x):
    items, total = np.arange(2.0).tolist(), 0.0
    for v in items:
        total += (v + 1) * x[0]
        if len(items) < 4:
            items.append(v + 2)
    return total


def removal_under_a_loop_skips_items(x):
    weights, total = [1.0, 2.0, 3.0, 4.0], 0.0
    for w in weights:
        total += w * x[0]
        weights.remove(w)
    return total


def a_heap_that_grows_under_a_loop(x):
    times, total = [1.0], 0.0
    for time in times:
        total += time * x[0]
        if len(times) < 3:
            heapq.heappush(times, time + 1)
    return total


def an_outside_list_that_grows_under_a_loop():
    work = [1.0]

    def f(x):
        total = 0.0
        for w in work:
            total += w * x[0]
            if len(work) % 3:
                work.append(2.0)
        return total

    yield f


def a_long_list_sees_later_stores(x):
    levels, total = [x[0]] * 15 + [x[1]] * 15 + [x[2]] * 15, 0.0
    for level in levels:
        total += level
        levels[40] = 0.1 * total
    return total


def a_list_extended_from_itself(x):
    powers = [x[0]]
    powers.extend(powers[-1] * x[1] for _ in range(3))
    powers.extend(powers)
    return sum(powers)


def items_see_later_stores(x):
    stock, flows_to = {"a": x[0], "b": x[1], "c": x[2]}, {"a": "b", "b": "c"}
    for name, amount in stock.items():
        if name in flows_to:
            stock[flows_to[name]] += 0.5 * amount
    return stock["c"]


def items_of_a_dict_built_at_run_time_see_later_stores(x):
    stock = {}
    for i in range(len(x)):
        stock[i] = x[i]
    for i, amount in stock.items():
        if i < 2:
            stock[i + 1] += 0.5 * amount
    return stock[2]


def views_follow_their_dict(x):
    terms = {"a": x[0]}
    keys, values, items = terms.keys(), terms.values(), terms.items()
    terms["b"] = x[1] * x[2]
    return sum(values) * len(keys) + sum(v for _, v in items) * ("b" in keys) + bool(values)


def keys_compare_as_sets(x):
    a, b = {"u": x[0], "v": x[1]}, {"v": x[2], "u": 1.0, "w": 2.0}
    del b["w"]
    return (
        x[0] * (a.keys() == b.keys()) + x[1] * len(a.keys() & ["u"]) + x[2] * (a.keys() == ("u",))
    )


def a_view_is_no_sequence(x):
    values = {"a": x[0]}.values()
    return x[1] * isinstance(values, tuple | list)


def a_view_has_no_subscripts(x):
    return x[0] * {"a": 2.0}.values()[0]


def a_dict_that_grows_under_a_loop(x):
    terms = {"a": x[0]}
    for name in terms:
        terms[name + "b"] = x[1]
    return terms["a"]


def a_dict_that_shrinks_under_a_loop(x):
    terms = {"a": x[0], "b": x[1]}
    for name, _ in terms.items():
        del terms[name]
    return x[2]


def a_dict_that_changes_just_before_a_break(x):
    terms = {"a": x[0], "b": x[1]}
    for name in terms:
        del terms[name]
        break
    return sum(terms.values())


def a_dict_built_at_run_time_that_grows_under_a_loop(x):
    terms = {}
    for i in range(len(x)):
        terms[i] = x[i]
    for i in terms:
        terms[2 * i] = x[0]
    return terms[0]


def a_dict_is_reversed_and_sorted(x):
    terms = {"b": x[0], "a": x[1], "c": x[2]}
    backward = sum(k * v for k, v in enumerate(reversed(terms.values())))
    return backward * sum(k * terms[name] for k, name in enumerate(sorted(terms.keys())))


def a_list_is_no_key(x):
    return {[1]: x[0]}[[1]]


def get_takes_no_keywords(x):
    return {"a": x[0]}.get("b", default=x[1])


def a_defaultdict_is_a_dict(x):
    totals = collections.defaultdict(float)
    totals["ab"] += x[0]
    plain = dict(totals)
    return plain["ab"] * isinstance(totals, dict) + x[1] * len(plain) * bool(totals)


@refused("unknown code can read")
def a_copy_of_a_defaultdict_has_its_factory(x):
    totals = collections.defaultdict(float)
    totals["a"] += x[0]
    copied = totals.copy()
    copied["b"] += x[1]
    return copied["a"] * copied["b"] * len(totals)


def a_defaultdict_equals_a_dict_and_may_have_no_factory(x):
    totals = collections.defaultdict(None)
    totals["a"] = 2.0
    print(totals == {"a": 2.0})
    return x[0] * totals["b"]


def a_dict_is_made_from_anything_with_keys():
    class Table:
        def keys(self):
            return ["ab"]

        def __getitem__(self, key):
            return 2.0

        def __iter__(self):
            return iter(["ab"])

    yield lambda x: x[0] * dict(Table())["ab"]


def a_slice_of_a_long_tuple_is_a_tuple():
    weights = tuple(np.linspace(0.0, 1.0, 20).tolist())
    yield lambda x: x[0] * isinstance(weights[2:], tuple)


def none_among_the_items_of_max(x):
    return max([None, x[0]])


def none_among_the_items_of_reduce(x):
    return functools.reduce(lambda a, b: 2 * b if a is None else a + b, [None, x[0], x[1]])


def max_takes_no_other_keywords(x):
    return max([x[0], x[1]], axis=0)


def an_array_sees_later_stores(x):
    for i, (a, b) in enumerate(zip(x, x[1:], strict=False)):  # noqa: RUF007
        x[i + 1] = a * b
    return np.sum(x)


def a_list_of_one_buffer_is_summed_at_the_end(x):
    buffer = np.zeros(3)

    def step():
        buffer[:] += x
        return buffer

    return np.sum(sum([step() for _ in range(3)]) ** 2)


def a_generator_of_one_buffer_is_summed_as_it_goes(x):
    buffer = np.zeros(3)

    def step():
        buffer[:] += x
        return buffer

    return np.sum(sum((step() for _ in range(3) if len(x)), np.ones(3)) ** 2)


def rows_that_are_one_list(x):
    grid = [[0.0] * 2] * 2
    grid[0][0] = x[0]
    return grid[1][0] * x[1]


def a_list_in_a_tuple_is_updated_before_the_error():
    pair = ([1.0], 2.0)

    def f(x):
        pair[0] += [3.0]
        return x[0]

    yield f


def a_list_plus_an_array_is_an_array(x):
    items = [x[0], x[1], x[2]]
    m = items
    items += x
    return np.sum(np.array(items) ** 2) + len(m)


@refused("what _operator.add returns")
def a_list_is_no_array_to_a_float(x):
    return np.sum([x[0], x[1]] + 2.0)


def a_list_has_no_negative(x):
    return np.sum(-[x[0], x[1]])


@refused("builtins.abs")
def a_list_has_no_absolute_value(x):
    return np.sum(abs([x[0], x[1]]))


def a_lone_starred_argument_is_unpacked_last(x):
    items = [x[0], x[1]]

    def g(*a, k):
        return sum(a) * k

    return g(*items, k=items.pop())


def starred_arguments_are_unpacked_in_turn(x):
    items = [x[0], x[1]]

    def pop():
        return items.pop()

    def g(*a):
        return sum((k + 1) * v for k, v in enumerate(a))

    return g(*items, pop(), *items)


def a_list_that_is_sorted_under_a_loop(x):
    items = [x[0], x[1], x[2]]
    total = 0.0
    for v in items:
        total = 2 * total + v
        items.sort()
    return total


def an_insertion_under_enumerate(x):
    items = [x[0], x[1]]
    total = 0.0
    for k, v in enumerate(items):
        total = 2 * total + v
        if k == 0:
            items.insert(0, x[2])
    return total


def a_list_that_is_added_to_under_a_loop(x):
    items = [x[0], x[1]]
    total = 0.0
    for v in items:
        if len(items) < 4:
            items += [v * v]
        total += v
    return total


def a_comprehension_that_shrinks_its_list(x):
    items = [x[0], x[1], x[2]]
    return sum([v * items.pop() for v in items])


def a_field_sees_later_stores(x):
    b = _Box([x[0], x[1]])
    total = 0.0
    for i, v in enumerate(b.v):  # noqa: B007
        b.v[1] = v * x[2]
        total += v
    return total


def an_outside_list_sees_later_stores():
    items = [1.0, 2.0, 3.0]

    def f(x):
        total = 0.0
        for i, v in enumerate(items):
            total += v * x[i]
            items[2] = v + 1
        return total

    yield f


def an_outside_dict_sees_later_stores():
    d = {"a": 1.0, "b": 2.0}

    def f(x):
        total = 0.0
        for k, v in d.items():  # noqa: B007
            total += v * x[0]
            d["b"] = v + 1
        return total

    yield f


def an_outside_dict_that_grows_under_a_loop():
    d = {"a": 1.0}

    def f(x):
        total = 0.0
        for k, v in d.items():
            total += v * x[0]
            d[k + "b"] = v + 1
        return total

    yield f


def rows_see_later_stores(x):
    a = np.outer(x, x)
    total = 0.0
    for i, row in enumerate(a):
        if i < 2:
            a[i + 1] += row
        total += row @ x
    return total


def ndenumerate_sees_later_stores(x):
    total = 0.0
    for (i,), v in np.ndenumerate(x):  # noqa: B007
        total += v * v
        x[2] = total
    return total


def tolist_does_not_see_later_stores(x):
    total = 0.0
    for v in x.tolist():
        total += v * v
        x[2] = total
    return total


def views_are_read_by_every_route(x):
    d = {"a": x[0], "b": x[1]}
    a, b = d.values()
    (k, v), _ = d.items()
    ks, vs = zip(*d.items())  # noqa: B905, RUF059
    return (
        a * b
        + v * len(k)
        + vs[1]
        + np.sum(np.array(list(d.values())))
        + math.fsum(d.values())
        + np.fromiter(d.values(), float)[0]
        + max(d.values())
        + np.stack([*d.values()])[1]
        + (x[0] in d.values())
        + len(", ".join(d.keys()))
        + len(set(d.keys()))
        + math.prod(d.values())
    )


def a_view_is_one_object_to_numpy(x):
    return x[0] * np.ndim(np.array({"a": 1.0}.values()))


def objects_as_keys(x):
    a, b = _Box(1.0), _Box(1.0)
    d = {a: 2.0, b: 3.0}
    return x[0] * d[a] + x[1] * d[b] + x[2] * (a in d)
