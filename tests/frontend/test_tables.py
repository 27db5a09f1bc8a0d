"""Reads from outside DataFrames and Series, which the guard makes so that they have types."""

import numpy as np
import pandas as pd
import pytest

import tapec
from tests.agreement import POINT, assert_agrees
from tests.backends.native.comparison import in_python


def table():
    rain = [1.0, np.nan, 0.5, 2.0]
    return pd.DataFrame({"rain": rain, "site": [2, 0, 1, 2], "dose": [0.1, 0.2, 0.3, 0.4]})


def bucket(x, data):
    store = total = 0.0
    for rain in data["rain"].fillna(0).to_numpy():
        store = x[0] * (store + rain)
        total += store**2 / data.dose.mean()
    return total


def by_group(x, data):
    return np.sum((x[data.site] * data["dose"] - data[["dose", "site"]].values[:, 1]) ** 2)


@pytest.mark.parametrize("f", [bucket, by_group])
@pytest.mark.parametrize("backend", ["auto", "native"])
def test_each_call_reads_the_table_afresh(f, backend):
    data = table()
    assert_agrees(f, backend, POINT, data)
    data.loc[0, ["rain", "dose"]] = 7.0
    assert_agrees(f, backend, POINT, data)
    assert_agrees(f, backend, POINT, data.astype({"site": "int8"}).assign(rain=[1, 2, 3, 4]))
    assert_agrees(f, backend, POINT, data.iloc[:1])
    with pytest.raises((KeyError, AttributeError)):
        tapec.grad(f, backend=backend)(POINT, data.drop(columns="dose"))


def test_a_loop_over_a_column_is_machine_code():
    derivative = tapec.grad(bucket)
    derivative(POINT, table())
    assert not in_python(derivative)


def replaces_a_column(x, data):
    total = 0.0
    for k in range(2):
        total += x[:4] @ data["dose"].to_numpy()
        data["dose"] = data["dose"] * (k + 2)
    return total


def writes_to_a_copy(x, data):
    total = 0.0
    for k in range(2):
        dose = data["dose"].to_numpy(copy=True)
        dose[k] = 5.0
        total += x[:4] @ dose
    return total


def fills_in_place(x, data):
    before = data["rain"].count()
    data.fillna(1.5, inplace=True)
    return before * (x[:4] @ data["rain"].values)


def asks_for_the_class(x, data):
    return np.sum(x[0] * data.dose) * (1 + isinstance(x[0] * data.dose, np.ndarray))


@pytest.mark.parametrize(
    "f", [replaces_a_column, writes_to_a_copy, fills_in_place, asks_for_the_class]
)
def test_a_function_that_could_tell(f):
    assert_agrees(f, "auto", POINT, table())


def test_an_exported_module_reads_the_table_that_it_is_given(tmp_path):
    def f(x, data):
        return x * data["dose"].to_numpy().sum()

    derivative, scope = tapec.grad(f), {}
    derivative(1.0, table())
    derivative.export(tmp_path / "made.py", 1.0, table())
    exec((tmp_path / "made.py").read_text(), scope)
    assert scope["grad_f"](1.0, table().iloc[:2]) == pytest.approx(0.3)
