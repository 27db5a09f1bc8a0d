"""Scenarios in which the function changes outside objects by routes that the trace does not see."""

import bisect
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
