"""Scenarios of lists, dicts and arrays that are shared, viewed, or changed under a loop."""

import collections
import functools
import heapq

import numpy as np

from tests.frontend.cpython.harness import refused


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
