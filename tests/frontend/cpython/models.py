"""Scenarios with model objects: copies, hooks on attributes, and state that a loss leaves."""

import copy
import dataclasses

import numpy as np

from tests.frontend.cpython.harness import refused


class _Validated:
    def __init__(self):
        self.memory, self.weights = 0.5, np.array([1.0, 2.0, 3.0])
        self.same = self.weights

    def __setattr__(self, name, value):
        if name == "memory" and not 0 <= value < 1:
            raise ValueError("unstable")
        super().__setattr__(name, value * 2 if name == "gain" else value)


def a_hook_checks_and_changes_what_is_stored():
    model = _Validated()

    def f(x, i):
        model.gain, model.memory = x[2], x[i]
        return model.gain * model.memory

    yield f, 0
    yield f, 1


def a_shallow_copy_shares_its_arrays():
    template = _Validated()

    def f(x):
        own = copy.copy(template)
        own.memory = x[0]
        own.weights[0] += 1
        return own.memory * (own.same @ x) + template.memory

    yield f


def a_deep_copy_keeps_two_names_of_one_array():
    template = _Validated()

    def f(x):
        own = copy.deepcopy(template)
        own.weights *= x
        return own.same @ x + template.weights @ x

    yield f
    template.same = template.weights.copy()
    yield f


@refused("cannot see into")
def a_copy_by_the_objects_own_method(x):
    class Doubling:
        def __init__(self, value):
            self.value = value

        def __copy__(self):
            return Doubling(2 * self.value)

    return copy.copy(Doubling(x[0])).value * copy.deepcopy([Doubling(x)])[0].value[1]


@dataclasses.dataclass(frozen=True)
class _Settings:
    rate: float = 1.0
    steps: int = 3
    square: float = dataclasses.field(init=False, default=0.0)

    def __post_init__(self):
        object.__setattr__(self, "square", self.rate**2)


def replace_runs_the_constructor():
    usual = _Settings()

    def f(x):
        changed = dataclasses.replace(usual, rate=x[0])
        return changed.square * changed.steps + usual.square * x[1]

    yield f


class _Interned:
    def __new__(cls, value):
        if value < 0:
            return value**2
        made = super().__new__(cls)
        made.twice = 2 * value
        return made

    def __init__(self, value):
        self.cube = value**3


@refused("reaches _Interned")
def new_decides_what_is_made(x):
    made = _Interned(x[0])
    return made.twice * made.cube + _Interned(-2.0) * x[1]


def parameters_go_through_the_dict():
    class Model:
        a = b = 1.0

    model = Model()

    def f(x):
        model.__dict__.update(a=x[0], c=x[2])
        vars(model)["b"] = x[1]
        return model.a * model.b**2 * model.c

    yield f


def an_attribute_that_only_some_calls_assign():
    class Best:
        value, count = 0, 0

    best = Best()

    def f(x, limit):
        total = x @ x
        if total < limit:
            best.value, best.count = total, best.count + 1
            best.first = getattr(best, "first", 7)
        return total

    yield f, 0.0
    yield f, 10.0
    yield f, 0.0


def a_store_runs_through_a_loop():
    class Bucket:
        store = 0

        def run(self, rains):
            total = 0.0
            for rain in rains:
                self.store += rain**2
                flow = self.rate * self.store
                self.store -= flow
                total += flow * flow
            return total

    model = Bucket()

    def f(x, rains):
        model.rate, model.store = x[0], 0
        return model.run(rains) + x[1]

    yield f, np.array([1.0, 2.0])
    yield f, np.zeros(0)


def changes_before_an_error_stay():
    class Model:
        a = b = 0.0

    model = Model()

    def f(x):
        model.a = x[0]
        model.b = [1.0][len(x)]
        return model.a

    yield f
