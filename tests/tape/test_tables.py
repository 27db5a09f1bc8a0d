"""Tables that are made from active values, stored in, grouped, resampled and rolled over."""

import math

import numpy as np
import pandas as pd
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, differences

DAYS = pd.date_range("2000-01-28", periods=6)
TABLE = pd.DataFrame(
    {
        "site": ["b", "a", "b", None, "a", "b"],
        "plot": [1, 1, 2, 2, 1, 2],
        "dose": [0.5, 0.5, 1.0, 1.0, 2.0, 2.0],
        "flow": [1.0, -2.0, np.nan, 3.0, 0.5, 4.0],
    },
    DAYS,
)


def total(result):
    """Weigh each number by its place, so that a wrong order shows."""
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes("number")
    values = np.ravel(result)
    return np.nansum(values**2 * np.arange(1, len(values) + 1))


def series(x):
    return pd.Series(x, index=DAYS, name="load") * TABLE.flow


def table(x):
    return TABLE.assign(load=x * TABLE.flow, other=np.cos(x))


def stored(x):
    own = TABLE.copy()
    alias = own
    own["load"] = x * own.dose
    own.loc[own.site == "a", "flow"] = x[:2]
    own.at[DAYS[0], "load"] = 0.0
    own.flow = own.flow * x[0]
    own["load"] += own["flow"].fillna(x[3])
    return alias


def filled_by_a_loop(x):
    out = pd.Series(0.0, index=DAYS)
    for i in range(1, 6):
        out.iloc[i] = 0.5 * out.iloc[i - 1] + x[i]
    out[DAYS[1]] = 2.0
    return np.sin(out) + out.to_numpy()[::-1] + sum(out)


def made_from_a_buffer(x):
    buffer = x * 2
    column = pd.Series(buffer, copy=False)
    buffer[0] = x[1] ** 2
    return column.cumsum()


def by_rows(x):
    return [row["load"] * len(row["site"]) for _, row in table(x).dropna().iterrows()]


def by_groups(x):
    return [part.load.sum() * len(part) for _, part in table(x).groupby("site")]


RESULTS = [
    *(series, table, stored, filled_by_a_loop, made_from_a_buffer, by_rows, by_groups),
    lambda x: pd.Series([x[0], 1.0, x[1] ** 2], dtype=float),
    lambda x: pd.Series({"a": x[0], "b": x[2]})[["b", "a"]],
    lambda x: pd.DataFrame(np.outer(x, x[:2]), columns=["p", "q"]).diff(),
    lambda x: pd.DataFrame({"site": TABLE.site, "u": series(x), "v": x[0]}),
    lambda x: pd.DataFrame([{"u": value, "k": k} for k, value in enumerate(x)]),
    lambda x: pd.concat([series(x), TABLE.dose, series(x**2)], axis=1),
    lambda x: pd.concat([table(x), stored(x)]),
    lambda x: table(x).merge(pd.DataFrame({"dose": [0.5, 2.0], "gain": x[:2]}), on="dose"),
    lambda x: table(x).set_index("dose").loc[0.5],
    lambda x: table(x).dropna().pivot(index="dose", columns="site", values="load"),
    lambda x: TABLE.assign(a=lambda t: t.dose * x[0], b=lambda t: math.sin(x[1]) * t.a),
    lambda x: table(x).sum(numeric_only=True),
    lambda x: table(x).sort_values("other", ascending=False, ignore_index=True),
    lambda x: series(x).nlargest(2),
    lambda x: series(x).dropna().pct_change(),
    lambda x: series(x).apply(lambda value: math.tanh(value) * x[0]),
    lambda x: table(x).apply(lambda row: row.other * row["plot"], axis=1),
    lambda x: TABLE.dose.map(lambda dose: x[0] ** dose),
    lambda x: TABLE.site.map({"a": x[0], "b": x[1]}),
    lambda x: (series(x) - TABLE.dose).loc["2000-01-29":].dropna(),
    lambda x: table(x).groupby(["site", "plot"], as_index=False).load.sum(),
    lambda x: table(x).groupby("dose").mean(numeric_only=True),
    lambda x: table(x).groupby("site", dropna=False, sort=False)[["other", "flow"]].agg("std"),
    lambda x: series(x) - series(x).groupby(TABLE.site).transform("mean"),
    lambda x: table(x).groupby("plot").other.apply(lambda part: (part**2).sum() * x[0]),
    lambda x: table(x).groupby("plot").other.transform(lambda part: part / part.sum()),
    lambda x: series(x).groupby(DAYS.month).quantile(0.3),
    lambda x: series(x).resample("12h").sum(),
    lambda x: series(x).rolling("3D", closed="left").mean(),
    lambda x: table(x)[["dose", "load"]].rolling(3, min_periods=2, center=True).var(ddof=0),
    lambda x: series(x).fillna(0).rolling(2).apply(lambda window: window[0] * window[1], raw=True),
]


@pytest.mark.parametrize("result", RESULTS)
def test_it_agrees_with_pandas(result):
    for backend in "tape", "auto":
        assert_agrees(lambda x: total(result(x)), backend)


SPLITS = [
    lambda x: table(x).groupby("site")["load"],
    lambda x: table(x).drop(columns="site").groupby("plot"),
    lambda x: series(x).resample("MS"),
    lambda x: series(x).rolling(3, min_periods=1),
    lambda x: table(x)[["other", "dose", "load"]].rolling(2),
    lambda x: series(x).expanding(),
]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "median", "min", "max"])
def test_statistics(split, name):
    assert_agrees(lambda x: total(getattr(split(x), name)()), "tape")


@pytest.mark.parametrize("split", SPLITS[:2])
@pytest.mark.parametrize("name", ["first", "last", "shift", "diff", "cumsum", "ffill", "head"])
def test_moves_within_groups(split, name):
    assert_agrees(lambda x: total(getattr(split(x), name)()), "tape")


def test_second_order_and_a_table_as_the_result():
    def f(x):
        return total(table(x).groupby("site").load.std()) + total(stored(x))

    slopes = differences(tapec.grad(f), POINT)
    np.testing.assert_allclose(tapec.hessian(f)(POINT), slopes, rtol=1e-6, atol=1e-6)

    def g(x):
        own = TABLE[["dose"]].copy()
        own["fit"] = x**2
        return own

    slopes = differences(lambda x: g(x).to_numpy(), POINT)
    np.testing.assert_allclose(tapec.jacobian(g)(POINT), slopes, atol=1e-8)


def test_a_store_in_the_users_table_is_plain_afterwards():
    own = TABLE.copy()

    def f(x):
        own["fit"] = x * own.dose
        return own.fit.sum()

    for _ in range(2):
        np.testing.assert_allclose(tapec.grad(f)(POINT), TABLE.dose)
    pd.testing.assert_frame_equal(own, TABLE.assign(fit=POINT * TABLE.dose))


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda x: table(x).groupby("other").dose.sum().index[0], "labels of active values"),
        (lambda x: table(x).groupby("site").load.skew(), "skew has no rule"),
        (lambda x: table(x).groupby("site").load.agg(["sum", "mean"]), "list of functions"),
        (lambda x: table(x).to_numpy()[0, -1], "dtype object"),
        (lambda x: stored(x).corr(numeric_only=True), "corr has no rule"),
        (
            lambda x: pd.crosstab(TABLE.site, TABLE["plot"], stored(x).load, aggfunc="sum"),
            "crosstab|pandas",
        ),
    ],
)
def test_what_is_not_followed_is_refused(result, cause):
    with pytest.raises(tapec.TapecError, match=cause):
        tapec.grad(lambda x: total(result(x)))(POINT)
