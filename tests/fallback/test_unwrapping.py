"""Afterwards, the user's objects hold what they would have held without tapec."""

import collections
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import tapec.fallback
from tests.fallback.checks import on_tape

LATEST = None


class Slotted:
    __slots__ = ("value",)
    shared = None


def test_no_tensor_is_left_in_objects_containers_globals_or_cells():
    state, slotted, table = SimpleNamespace(), Slotted(), {}
    history, recent, cell = [0.0], collections.deque(), None

    def f(x):
        global LATEST
        nonlocal cell
        y = x * x
        LATEST = cell = Slotted.shared = slotted.value = y
        state.nested = {"pair": (y, [y[0]]), "object": SimpleNamespace(y=y)}
        table[y[0]] = float(y[1])
        history.append(y[0])
        history.extend([y[1]])
        recent.append(y)
        return y.sum()

    on_tape(f)(np.array([2.0, 3.0]))
    nested = state.nested
    arrays = [LATEST, cell, Slotted.shared, slotted.value, nested["pair"][0], nested["object"].y]
    assert all(each is recent[0] and type(each) is np.ndarray for each in arrays)
    scalars = [*history, *table, *table.values(), nested["pair"][1][0]]
    assert scalars == [0.0, 4.0, 9.0, 4.0, 9.0, 4.0]
    assert [type(each) for each in scalars] == [float, *[np.float64] * 3, float, np.float64]


def test_an_exception_leaves_no_tensors_either():
    history = []

    def f(x):
        history.append(x * 2)
        raise KeyError(x * 3)

    with pytest.raises(KeyError) as caught:
        on_tape(f)(1.0)
    assert [type(each) for each in (*history, *caught.value.args)] == [float, float]


def test_state_from_an_earlier_call_is_a_constant():
    state = SimpleNamespace(u=np.ones(2), level=1.0)

    def f(x):
        state.u *= x
        state.level *= x
        return state.u.sum() + state.level

    assert [on_tape(f)(2.0) for _ in range(3)] == [3.0, 6.0, 12.0]


@dataclasses.dataclass
class Model:
    weight: float
    log: list


def test_changes_to_a_differentiated_container_reach_the_caller():
    def f(p):
        p["model"].weight *= p["rate"]
        p["model"].log.append(p["rate"] * 2)
        p["total"] = p.pop("rate") + p["model"].weight
        return p["total"]

    model = Model(3.0, [])
    parameters = {"model": model, "rate": 2.0}
    recording = tapec.fallback.record(f, (parameters,), {}, [0])
    assert recording.pullback(1.0) == ({"model": Model(2.0, []), "rate": 4.0},)
    assert parameters == {"model": Model(6.0, [4.0]), "total": 8.0}
    assert parameters["model"] is model
    assert {type(each) for each in (model.weight, model.log[0], parameters["total"])} == {float}


def test_aux_is_plain_whatever_holds_it():
    _, aux = on_tape(lambda x: (x.sum(), SimpleNamespace(y=2 * x)), has_aux=True)(np.ones(2))
    assert type(aux.y) is np.ndarray
