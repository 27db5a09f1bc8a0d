"""On the tape, a Series or a DataFrame has pandas's own value, and its derivative."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import special

import tapec
from tapec_runtime.tape import pandas_formulas
from tests.agreement import assert_agrees, differences

POINT = np.array([0.31, 1.23, 0.7])
TABLE = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [4.0, np.nan, 7, 2], "c": [1, 6, 2, 3]})
A, GAPPED = TABLE.a, TABLE.b
SHUFFLED = pd.Series([1.0, 2, 4, 3], index=[3, 0, 2, 1])
NAMED = pd.Series([1.0, 2, 3], index=list("cab"))
NULLABLE = pd.Series([1.0, None, 4, 3], dtype="Float64")
REPEATED = pd.Series([1.0, 2, 3, 4], index=[0, 0, 1, 1])


def _total(result):
    """Weigh each element by its place, so that a wrong order shows."""
    values = np.ravel(result)
    return np.nansum(values * np.arange(1, len(values) + 1))


_ARGUMENTS = {
    "astype": (float,),
    "clip": (0.5, 3.0),
    "dot": (np.arange(4.0),),
    "quantile": ([0.3, 0.6],),
}


@pytest.mark.parametrize("name", pandas_formulas.FORMULAS)
def test_every_formula_on_a_series_with_a_gap_and_on_a_frame(name):
    accepted = pandas_formulas.FORMULAS[name][1]

    def on_series(x):
        other = (SHUFFLED[1:] * x[1],) if "other" in accepted else ()
        column = (A if name == "dot" else GAPPED) * x[0]
        return _total(getattr(column, name)(*_ARGUMENTS.get(name, other)))

    assert_agrees(on_series, "tape", POINT)
    for axis in (0, 1) if "axis" in accepted else ():

        def on_frame(x, axis=axis):
            other = ((NAMED if axis else SHUFFLED) * x[1],) if "other" in accepted else ()
            return _total(getattr(TABLE * x, name)(*_ARGUMENTS.get(name, other), axis=axis))

        assert_agrees(on_frame, "tape", POINT)


def aliased_in_place(x):
    column = A * x[0]
    alias = column
    column += SHUFFLED[1:] * x[1]
    return alias


def stored_by_label(x):
    column = SHUFFLED * x[0]
    column.loc[3], column.iloc[1], column[7] = x[1], 0.0, x[2]
    column[column > 1.2] *= x[1]
    return column


def given_columns(x):
    frame = TABLE * x
    frame["d"] = frame.a * x[1]
    frame.b = SHUFFLED * x[2]
    return frame


def filled_in_place(x):
    column = GAPPED * x[0]
    column.fillna(x[1], inplace=True)
    column.index = list("wxyz")
    return column["x"] * column.w


@pytest.mark.parametrize(
    "f",
    [
        *(aliased_in_place, stored_by_label, given_columns, filled_in_place),
        lambda x: TABLE * x[0] * (NAMED * x),
        lambda x: (TABLE * x).loc[1:, ["c", "a"]].T,
        lambda x: (TABLE * x).iloc[2, 1] * (TABLE * x).at[0, "c"] * (TABLE * x).b,
        lambda x: (NAMED * x)["a":] * (NAMED * x).c,
        lambda x: (GAPPED * x[0]).dropna().shift(1, fill_value=x[1]),
        lambda x: (GAPPED * x[0]).ffill().where(lambda column: column > 1, SHUFFLED * x[1]),
        lambda x: (SHUFFLED * x[0]).sort_index().reindex([1, 5, 0]).combine_first(A * x[1]),
        lambda x: (A * x[0]).add(GAPPED[1:], fill_value=x[1]),
        lambda x: A.where(A > 2, x[1]) * GAPPED.fillna(x[2]) * A.clip(upper=2 * x[1]),
        lambda x: TABLE.fillna(0.0) @ (NAMED * x),
        lambda x: np.hypot(A * x[0], SHUFFLED[1:]) + special.expit(SHUFFLED * x[1]),
        lambda x: np.cumsum(GAPPED * x[0]) * np.var(GAPPED * x[1]) * np.max(GAPPED * x[2]),
        lambda x: np.column_stack([SHUFFLED * x[0], A * x[1]]) * np.dot(A * x[0], SHUFFLED),
        lambda x: np.argmax(GAPPED * x[0]) * (SHUFFLED * x[0]).idxmax() * x,
        lambda x: (NULLABLE * x[0]).sum() * (NULLABLE * x[1]).std(),
        lambda x: (GAPPED * x[0])[pd.notna(GAPPED * x[1])],
        lambda x: (REPEATED * x[0] * REPEATED)[1],
        lambda x: sum(label * value for label, value in (SHUFFLED * x[0]).items()),
        lambda x: copy.deepcopy(SHUFFLED * x[0])[0] * isinstance(A * x[0], pd.Series),
        lambda x: np.abs(A * x[0] * 1j + x[1]).std(),
    ],
)
def test_it_agrees_with_pandas(f):
    assert_agrees(lambda x: _total(f(x)), "tape", POINT)


def written_under_a_view(x):
    column = A * x[0]
    values = column.values
    column[0] = x[1]
    return values


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: (A * x[0]).ewm(2).mean(), "ewm has no rule"),
        (lambda x: (A * x[0]).quantile(0.3, interpolation="lower"), "`interpolation`"),
        (lambda x: (A * x[0]).set_axis(A * x[1]), "with respect to `labels`"),
        (lambda x: (A * x[0]).astype(str), "have no derivative"),
        (lambda x: REPEATED * x[0] * A, "repeated labels"),
        (written_under_a_view, "a view may share"),
    ],
)
def test_what_has_no_formula_is_refused(f, cause):
    with pytest.raises(tapec.TapecError, match=cause):
        tapec.grad(lambda x: _total(f(x)), backend="tape")(POINT)


def test_an_error_is_pandas_own():
    with pytest.raises(KeyError):
        tapec.grad(lambda k: (NAMED * k)["z"], backend="tape")(1.0)


def test_second_derivatives_skip_gaps_too():
    def f(x):
        return (np.exp(GAPPED * x[0]) * (SHUFFLED - x[1])).std() * x[2]

    expected = differences(tapec.grad(f), POINT)
    np.testing.assert_allclose(tapec.hessian(f)(POINT), expected, rtol=1e-6, atol=1e-8)


def test_a_bare_tape_follows_labels():
    slope = tapec.Variable(2.0)
    spread = tapec.function(lambda column: column.std())
    with tapec.GradientTape(persistent=True) as tape:
        residual = slope * SHUFFLED - GAPPED
        loss, scale = np.mean(residual**2), spread(slope * A)
    errors = 2.0 * SHUFFLED - GAPPED
    assert loss.numpy() == (errors**2).mean()
    assert tape.gradient(loss, slope).numpy() == pytest.approx((2 * errors * SHUFFLED).mean())
    assert tape.gradient(scale, slope).numpy() == pytest.approx(A.std())
    np.testing.assert_array_equal(residual.numpy(), errors)
