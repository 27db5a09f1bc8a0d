"""Series and DataFrames keep pandas's meaning in compiled code, or the tape takes over."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tapec
from tests.agreement import assert_agrees

POINT = np.array([0.31, 1.23, 0.7])
TABLE = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [4.0, 5, 7, 2], "c": [1, 0, 2, 3]})
A, B = TABLE.a, TABLE.b
SHUFFLED = pd.Series([1.0, 2, 4, 3], index=[3, 0, 2, 1])
GAPPED = pd.Series([1.0, np.nan, 4, 3])
DATED = pd.Series([1.0, 2, 4, 3], index=pd.date_range("2020-01-01", periods=4))
SITES = TABLE.assign(site=list("uvuv"))
COMPILED = ["numpy", "native"]


def by_group(x):
    total = 0.0
    for _, group in SITES.groupby("site"):
        total += ((group.b - x[0] * group.a) ** 2).sum()
    return total


def over_dates(x):
    total = 0.0
    for value in DATED * x[0]:
        total = total * x[1] + value
    return total


def accumulated(x):
    predicted = np.zeros(4)
    predicted += x[0] * A
    predicted += x[1] * B
    predicted[predicted > 7] = x[2]
    return (predicted**2).sum()


def constant_that_changes(x):
    column = A.copy()
    scaled = column * x[0] * x[1]
    column[0] = 9.0
    return (scaled * column).sum()


@pytest.mark.parametrize("backend", [*COMPILED, "tape"])
@pytest.mark.parametrize(
    "f",
    [
        *(by_group, over_dates, accumulated, constant_that_changes),
        lambda x: ((TABLE["b"] - x[0] * TABLE.a) ** 2).mean() + np.std(A * x[1]) + (A * x[2])[1],
        lambda x: (((A * x[0])[A > 1] - B[A > 1]) ** 2).sum(),
        lambda x: ((TABLE @ x - B) ** 2).sum() + (TABLE.T @ (A * x[0])).sum(),
        lambda x: ((TABLE * x).sum(axis=1) * A).sum() + ((TABLE * x) ** 2).sum().sum(),
        lambda x: (SHUFFLED * x[0]).values.std() + (SHUFFLED * x[1]).to_numpy()[0],
        lambda x: (GAPPED * x[0] - B)[GAPPED.notna()].sum() + np.nansum(GAPPED * x[1]),
        lambda x: ((np.diff(A * x[0]) - B[1:]) ** 2).sum() + (x * A.mean()).std(),
        lambda x: stats.norm.logpdf(SHUFFLED, loc=A * x[0], scale=x[1]).std(),
    ],
)
def test_what_means_the_same_on_arrays_is_compiled(f, backend):
    assert_agrees(f, backend, POINT)


def written_after_slicing(x):
    scaled = A * x[0]
    tail = scaled[1:]
    scaled *= x[1]
    return (tail**2).sum() + scaled.sum()


def added_to_an_array(x):
    total = np.zeros(4)
    total += SHUFFLED * x[0]
    return total.std()


def kept_in_a_list(x):
    parts = []
    for factor in x:
        parts.append(SHUFFLED * factor)
    return parts[1][0] * parts[2][1]


def label_after_filter(x):
    scaled = TABLE["a"] * x[0]
    return scaled[TABLE["a"] > 1][1]


def aligned_slices(x):
    scaled = TABLE["a"] * x[0]
    return (scaled[1:] - scaled[:-1]).sum()


def carried_between_groups(x):
    last = total = 0.0
    for _, group in SITES.groupby("site"):
        now = x[0] * group.a
        total, last = total + (now - last).sum(), now
    return total


@tapec.custom_gradient
def doubled(column):
    return 2 * column, lambda g: 2 * g


# Some show in the trace, and the others only as the code runs.
EARLY, LATE = tapec.CompileError, tapec.EscapeError
DIFFERENT = [
    (lambda x: (x[0] * pd.Series([1.0, np.nan])).sum(), LATE, "skips missing"),
    (lambda x: (x[0] * pd.Series([1.0, 2.0, 4.0])).std(), LATE, r"on \.std"),
    (lambda x: (x[0] * pd.Series([1.0, 2.0], index=[1, 0]))[0], LATE, "by their labels"),
    (
        lambda x: (x[0] * pd.Series([1.0, 2.0], index=[1, 0]) * pd.Series([3.0, 5.0])).sum(),
        *(LATE, "aligns"),
    ),
    (lambda x: (B - x[0]).std() * x[1], EARLY, r"on \.std"),
    (lambda x: np.clip(A * x[0], 0.5, 1.0).copy().var(), EARLY, r"on \.var"),
    (lambda x: ((TABLE * x).sum() ** 2).sum(), EARLY, "column by column"),
    (lambda x: (GAPPED * x[0]).mean(), EARLY, "skips missing"),
    (lambda x: np.maximum(A * x[1], SHUFFLED).sum(), EARLY, "aligns"),
    (lambda x: (np.flip(A * x[0]) * B).sum(), EARLY, "its own flip"),
    (lambda x: hasattr(TABLE * x, "iloc") * x[1], EARLY, "class of its own"),
    (lambda x: doubled(A * x[0]).std(), EARLY, "class of its own"),
    (lambda x: np.sqrt(A - x[1]).sum(), LATE, "skips missing"),
    (lambda x: (A * x[0])[SHUFFLED > 2].sum(), LATE, "aligns"),
    (lambda x: B[SHUFFLED * x[0] > 0.7].sum() * x[1], LATE, "aligns"),
    (lambda x: ((TABLE @ x - SHUFFLED) ** 2).sum(), LATE, "aligns"),
    (lambda x: (A * x[0]) @ SHUFFLED, LATE, "aligns"),
    (lambda x: (DATED * x[0])["2020-01-02":].sum(), LATE, "by their labels"),
    pytest.param(
        *(written_after_slicing, EARLY, "copies what is written"),
        marks=pytest.mark.skipif(pd.__version__ < "3", reason="needs copy on write"),
    ),
    (added_to_an_array, EARLY, r"on \.std"),
    (kept_in_a_list, LATE, "by their labels"),
    (label_after_filter, LATE, "by their labels"),
    (aligned_slices, LATE, "aligns"),
    (carried_between_groups, LATE, "aligns"),
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("f", "error", "habit"), DIFFERENT)
def test_what_differs_is_left_to_the_tape(f, error, habit):
    for backend in ("auto", "auto", "tape"):
        assert_agrees(f, backend, POINT)
    for backend in COMPILED:
        with pytest.raises(error, match=habit) as caught:
            tapec.grad(f, backend=backend)(POINT)
        assert caught.value.location.file == __file__


def test_a_masked_array_is_left_to_the_tape():
    def f(k):
        return np.sum(k * np.ma.array([1.0, 2.0], mask=[0, 1]))

    assert tapec.grad(f)(2.0) == tapec.grad(f, backend="tape")(2.0) == 1.0
    for backend in COMPILED:
        with pytest.raises(tapec.CompileError, match="meets a"):
            tapec.grad(f, backend=backend)(2.0)


def test_each_call_is_checked_on_its_own_data(capsys):
    def f(k, column):
        total = (k * column * A).sum()
        print("once")
        return total

    gradient = tapec.grad(f)
    for column in (B, GAPPED, SHUFFLED, B):
        assert gradient(2.0, column) == (column * A).sum()
    assert capsys.readouterr().out == "once\n" * 4


def test_a_call_that_has_had_effects_is_not_repeated(capsys):
    def f(k, column):
        print("once")
        return (k * column).sum()

    gradient = tapec.grad(f)
    assert gradient(2.0, B) == B.sum()
    with pytest.raises(tapec.EscapeError, match="skips missing"):
        gradient(2.0, GAPPED)
    assert capsys.readouterr().out == "once\n" * 2


def test_a_write_to_an_argument_is_not_repeated():
    def f(k, counts, column):
        counts += 1
        return (k * column).sum()

    gradient, counts = tapec.grad(f), np.zeros(2)
    assert gradient(2.0, counts, B) == B.sum()
    with pytest.raises(tapec.EscapeError, match="skips missing"):
        gradient(2.0, counts, GAPPED)
    assert counts.tolist() == [2.0, 2.0]


def test_every_transform_starts_again_on_the_tape():
    def f(x):
        return ((x[0] * A)[1:] * (x[1] * B)[:-1]).sum()

    total = (A * B)[1:-1].sum()
    np.testing.assert_allclose(tapec.jvp(f)([2.0, 3.0], tangent=[1, 0])[1], 3 * total)
    np.testing.assert_allclose(tapec.hvp(f)(np.ones(2), tangent=np.array([1, 0])), [0, total])
    np.testing.assert_allclose(tapec.hessian(f)(np.ones(2)), [[0, total], [total, 0]])
    np.testing.assert_allclose(tapec.vjp(f)(np.ones(2))[1](1.0), [total, total])


def test_gaps_that_are_there_from_the_start_choose_the_tape_before_any_effect(capsys):
    def f(k):
        print("once")
        return (k * GAPPED).sum()

    assert tapec.grad(f)(2.0) == 8.0
    assert capsys.readouterr().out == "once\n"


@pytest.mark.parametrize("column", [lambda: A, functools.cache(lambda: A.to_numpy())])
def test_no_check_is_left_in_a_loop_over_elements(column):
    def f(x):
        scaled, total = column() * x[0], 0.0
        for i in range(len(scaled)):
            total = total * x[1] + scaled[i]
        return total

    assert_agrees(f, "native", POINT)
    before, _, after = tapec.grad(f).source(POINT).partition("for i in")
    assert "pandas_checks.require_positions" in before
    assert "pandas_checks" not in after


def test_unknown_code_may_return_a_series():
    column = functools.cache(lambda: A)
    assert_agrees(lambda x: ((column() * x[0] - B) ** 2).sum(), "numpy", POINT)
    with pytest.raises(tapec.EscapeError, match=r"on \.std"):
        tapec.grad(lambda x: (column() * x[0]).std())(POINT)


def test_a_compiled_callee_does_not_lose_labels():
    def scaled(k):
        return SHUFFLED * k

    def spread(column):
        return column.std()

    def f(x):
        try:
            return scaled(x[0])[0] * spread(scaled(x[1]))
        except ValueError:
            return 0.0

    assert_agrees(f, "auto", POINT)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_what_the_function_leaves_behind_is_a_series(backend):
    kept = {}

    def f(k):
        kept["residual"] = residual = SHUFFLED - k
        return residual.sum(), 2 * residual

    gradient, aux = tapec.grad(f, has_aux=True, backend=backend)(1.0)
    assert gradient == -4.0
    pd.testing.assert_series_equal(aux, 2 * (SHUFFLED - 1.0))
    pd.testing.assert_series_equal(kept["residual"], SHUFFLED - 1.0)
