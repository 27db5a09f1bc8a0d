"""Scenarios in which the function changes outside objects by routes that the trace does not see."""

import bisect
import collections
import enum
import heapq
import operator

import numpy as np

from tests.frontend.cpython.harness import refused


class _Box:
    def __init__(self, v):
        self.v = v


def two_lists_that_become_one():
    a = [1.0, 2.0]
    b = [3.0, 4.0]

    def f(x):
        a[0] = 5.0
        return x[0] * b[0]

    yield f
    b = a
    a[0] = 1.0
    yield f


@refused("under two names")
def an_object_and_its_dict():
    o = _Box(1.0)
    d = vars(o)

    def f(x):
        o.v = o.v + 1
        return x[0] * d["v"]

    yield f


@refused("under two names")
def two_objects_with_one_dict():
    state = {"v": 1.0}
    a, b = _Box(0), _Box(0)
    a.__dict__ = b.__dict__ = state

    def f(x):
        a.v += 1
        return x[0] * b.v

    yield f


def an_array_of_a_class_is_updated_through_an_instance():
    class C:
        w = np.ones(3)

        def go(self):
            self.w += 1
            return self.w

    def f(x):
        a = C().go()
        return x @ (a * C.w)

    yield f


def a_number_of_a_class_is_hidden_by_an_update():
    class C:
        w = 1.0

        def go(self):
            self.w += 1
            return self.w

    c = C()
    yield lambda x: x[0] * c.go() * C.w * C().go()


def a_class_that_counts_its_instances():
    class C:
        n = 0

        def __init__(self):
            type(self).n += 1
            self.i = self.n

    def f(x):
        a = C()
        b = C()
        return x[0] * a.i + x[1] * b.i

    yield f


def a_class_that_counts_passes():
    class C:
        n = 0

    def f(x):
        total = 0.0
        for v in x:
            total += v * C.n
            C.n += 1
        return total

    yield f


def an_attribute_of_an_enum_member_is_updated():
    class E(enum.Enum):
        a = 1

    E.a.k = 1.0

    def f(x):
        E.a.k += 1
        return x[0] * E.a.k

    yield f


def unknown_code_stores_an_item():
    items = [1.0]

    def grow():
        try:
            items[0] += 1
        finally:
            pass

    def f(x):
        a = items[0]
        grow()
        return x[0] * a + x[1] * items[0]

    yield f


def unknown_code_changes_a_flag_and_a_text():
    o = _Box(True)
    o.s = "a"

    def flip():
        try:
            o.v = not o.v
            o.s += "a"
        finally:
            pass

    def f(x):
        flip()
        return (x[0] if o.v else x[1]) * len(o.s)

    yield f


def an_object_is_changed_through_a_long_list():
    os_ = [_Box(1.0) for _ in range(20)]
    first = os_[0]

    def f(x):
        for e in os_:
            e.v += 1
        return x[0] * first.v

    yield f


def a_list_is_changed_through_a_long_list():
    rows = [[1.0] for _ in range(20)]
    first = rows[0]

    def f(x):
        for r in rows:
            r[0] += 1
        return x[0] * first[0]

    yield f


def heapq_changes_an_outside_list():
    h = [3.0, 5.0]

    def f(x):
        heapq.heapreplace(h, h[0] + 4)
        return x[0] * h[0]

    yield f


def a_generator_shuffles_an_outside_list():
    h = [1.0, 2.0, 3.0]
    r = np.random.default_rng(1)

    def f(x):
        r.shuffle(h)
        return x[0] * h[0] + x[1] * h[1]

    yield f


def insort_changes_an_outside_list():
    h = [1.0, 2.0]

    def f(x):
        bisect.insort(h, h[0] - 1)
        return x[0] * h[0]

    yield f


def an_outside_list_loses_an_item():
    h = [1.0, 2.0, 3.0, 4.0]

    def f(x):
        h.remove(h[0])
        return x[0] * h[0]

    yield f


def setitem_changes_an_outside_dict():
    h = {"a": 1.0}

    def f(x):
        operator.setitem(h, "a", h["a"] + 1)
        return x[0] * h["a"]

    yield f


def an_outside_dict_is_cleared():
    h = {"a": 1.0}

    def f(x):
        v = h.get("a", 3.0)
        h.clear()
        return x[0] * h.get("a", 2.0) * v

    yield f


def delattr_uncovers_the_class():
    class Weighted:
        w = 5.0

    o = Weighted()
    o.w = 2.0

    def f(x):
        if "w" in vars(o):
            delattr(o, "w")
        return x[0] * o.w

    yield f


def a_property_of_an_unknown_object_changes_another():
    class Hooked:
        def __setattr__(self, n, v):
            object.__setattr__(self, n, v)

        @property
        def tick(self):
            o.v += 1
            return 1.0

    o = _Box(1.0)
    h = Hooked()

    def f(x):
        a = h.tick
        return x[0] * o.v * a

    yield f


def operators_of_an_unknown_object_change_another():
    class Hooked(int):
        def __add__(self, k):
            o.v += 1
            return 1.0

        def __getitem__(self, k):
            o.v += 1
            return 1.0

        def __len__(self):
            o.v += 1
            return 1

        def __bool__(self):
            o.v += 1
            return True

    o = _Box(1.0)
    h = Hooked()

    def f(x):
        a = h + 1  # noqa: F841
        return x[0] * o.v

    yield f

    def f(x):
        a = h[0]  # noqa: F841
        return x[0] * o.v

    yield f

    def f(x):
        a = len(h)  # noqa: F841
        if h:
            pass
        return x[0] * o.v

    yield f


@refused("size is changed in place")
def an_array_is_resized():
    a = np.ones(3)

    def f(x):
        n = len(a)
        a.resize(n + 1, refcheck=False)
        return x[0] * len(a) * n

    yield f


@refused("assignment to `shape`")
def a_shape_is_assigned():
    def f(x):
        a = np.arange(6.0)
        a.shape = (2, 3)
        return x[0] * a.ndim + np.sum(a[1] * x)

    yield f


def a_generator_method_changes_its_object():
    class S:
        def __init__(self):
            self.n = 0

        def __iter__(self):
            for k in range(3):
                self.n += 1
                yield k

    s = S()

    def f(x):
        total = 0.0
        for k in s:
            total += x[k] * s.n
        return total

    yield f


def a_list_chosen_by_a_branch_is_changed_by_its_own_name():
    a, b = [1.0], [2.0]

    def f(x):
        c = a if x[0] > 0 else b
        a[0] += 1
        return c[0] * x[1]

    yield f


def hooks_that_write_through_a_helper():
    k = 1.0

    def bump():
        nonlocal k
        k += 0.25

    class Counted:
        def __del__(self):  # The trace does not follow such an object.
            pass

        def __str__(self):
            bump()
            return "counted"

        def __eq__(self, other):
            bump()
            return False

        def __bool__(self):
            bump()
            return True

        __hash__ = None

    counted = Counted()

    def f(x):
        y = k * x[0]
        print(counted)
        y = y * k * (2.0 if counted == 3 else 1.0)
        return y * k * x[1] if counted else y

    yield f


def a_printed_object_that_appends_through_a_method():
    class Log:
        def __init__(self):
            self.seen = np.ones(1)

        def note(self):
            np.add(self.seen, 1.0, out=self.seen)

        def __repr__(self):
            self.note()
            return "log"

    log = Log()

    def f(x):
        y = np.sum(log.seen * x) ** 2
        print(log)
        return y * log.seen[0]

    yield f


class _Row:
    def __init__(self, buffer, value):
        self.buffer, self.value = buffer, value

    def refresh(self):
        self.buffer.fill(self.value)

    @property
    def row(self):
        self.refresh()
        return self.buffer


def a_long_list_whose_properties_refill_one_buffer():
    buffer = np.zeros(3)
    rows = [_Row(buffer, 0.1 * i) for i in range(40)]

    def f(x):
        total = 0.0
        for each in rows:
            total += np.sum(each.row * x) ** 2
        return total

    yield f


def properties_that_refill_a_buffer_inside_a_library_container():
    buffer = np.zeros(3)
    queue = collections.deque([_Row(buffer, 1.0), _Row(buffer, 2.0)])

    def f(x):
        return np.sum(queue[0].row * x) * np.sum(queue[1].row * x)

    yield f


@refused("an object of unknown class")
def properties_that_refill_a_buffer_inside_an_array_of_objects():
    buffer = np.zeros(3)
    table = np.array([_Row(buffer, 3.0), _Row(buffer, 4.0)])

    def f(x):
        return np.sum(table[0].row * x) * np.sum(table[1].row * x)

    yield f


def _unfollowed(**members):
    """Return an object that the trace does not follow, since its class has a `__del__`."""
    return type("Unfollowed", (), {"__del__": lambda self: None, **members})()


def stores_and_updates_of_an_object_that_write_elsewhere():
    w, k = np.ones(3), 1.0

    def bump(self, *ignored):
        nonlocal k
        k += 0.25
        w[:] += 0.5
        return self

    direct = _unfollowed(__setitem__=bump, __iadd__=bump, __format__=lambda *a: repr(bump(0)))
    held = collections.deque([_unfollowed(get=bump, sum=bump)])

    def f(x):
        other, y = direct, np.sum(w * x) ** 2 * k
        direct[0] = 1
        y = y + np.sum(w * x) ** 2 * k
        other += 1
        y = y + np.sum(w * x) ** 2 * k
        print(f"{direct:3}")
        return y + np.sum(w * x) ** 2 * k

    def g(x):
        y = np.sum(w * x) ** 2 * k
        held[0].get(1)
        y = y + np.sum(w * x) ** 2 * k
        held[0].sum()
        return y + np.sum(w * x) ** 2 * k

    yield f
    yield g


class _Cursor:
    def __init__(self):
        self.i = 0

    def __index__(self):
        return self.i


@refused("code that may read it")
def an_index_object_that_moves_on():
    cursor = _Cursor()

    def f(x):
        cursor.i, total, table = 0, 0.0, np.outer(x, x * x)
        for k in range(2):
            total += x[cursor] ** 2 + np.sum(x[cursor:] ** 2) + k * table[cursor, 1]
            total += np.sum(table, axis=cursor) @ np.arange(3.0)
            cursor.i += 1
        return total

    yield f


def sequences_that_change_after_they_were_indices():
    rows = _unfollowed(__len__=lambda self: 2, __getitem__=lambda self, i: self.v[i])
    queue, numbers = collections.deque([0, 1]), np.array([0, 1])
    table = _unfollowed(__array__=lambda self, dtype=None, copy=None: self.v)
    pair = collections.namedtuple("Pair", "a b")(np.array([0, 1]), np.array([1, 2]))
    view = memoryview(numbers)

    def f(x):
        rows.v, table.v, queue[0], numbers[0], pair.a[0] = [0, 1], np.array([0, 1]), 0, 0, 0
        parts = x[rows], x[table], x[queue], x[view], np.outer(x, x)[pair]
        rows.v, table.v, queue[0], numbers[0], pair.a[0] = [2, 2], np.array([2, 2]), 2, 2, 2
        return sum([np.sum(part**2) for part in parts])

    yield f


def a_slice_whose_end_is_an_array_that_changes():
    def f(x):
        start = np.array(0)
        tail = x[start:]
        start += 1
        return np.sum(tail**2)

    yield f


def a_closure_for_unknown_code_in_a_function_that_names_an_exception():
    def f(x):
        k = 2.0
        scale = _unfollowed(run=lambda self, g: g()).run(lambda: k)
        try:
            int("a")
        except ValueError as error:
            print(error)
        return scale * x[0] ** 2

    yield f


@refused("may have its own operators")
def an_operand_of_unknown_class_among_objects_whose_operators_write():
    table = np.array([_unfollowed(__mul__=lambda self, x: print("scaled") or seen.append(1) or x)])
    seen = []

    def f(x):
        return np.sum((table[0] * x) ** 2)

    yield f
