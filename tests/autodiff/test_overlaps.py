"""NumPy does not buffer a store between vectors of one array that differ in their strides."""

import numpy as np
import pytest

import tapec


def through_a_strided_view(y):
    y[::2][:] = y[:3]
    return np.sum(y)


def from_a_branch(y):
    source = y[:3] if y[0] > 0 else y[2:]
    y[::2] = source
    return np.sum(y)


def from_a_list(y):
    views = [y[:3] for _ in range(int(y[1]))]
    y[::2] = views[int(y[0])]
    return np.sum(y)


def row_into_column(y):
    a = np.outer(y, y)
    row, column = a[1], a[:, 3]
    column[:] = row[:]
    return np.sum(a)


def swapped_and_sliced(y):
    old, new, table = y * y, np.zeros(5), np.outer(y, y)
    for i in range(1, len(y)):
        new[1:] = old[:-1]
        old, new = new, old
        row = table[i]
        row[1:] = table[i - 1, :-1]
        table[:, i] = table[:, i - 1]
    return np.sum(old) + np.sum(table)


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize("f", [through_a_strided_view, from_a_branch, from_a_list])
def test_a_store_that_reads_what_it_wrote_is_refused(f, backend):
    with pytest.raises(tapec.EscapeError, match="overlaps its source"):
        tapec.grad(f, backend=backend)(np.arange(1.0, 6.0))


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_so_is_one_between_overlapping_arguments(backend):
    def f(every_other, first):
        every_other[:] = first
        return np.sum(every_other)

    y = np.arange(1.0, 6.0)
    with pytest.raises(tapec.EscapeError, match="overlaps its source"):
        tapec.grad(f, (0, 1), backend=backend)(y[::2], y[:3])


def test_only_views_that_may_differ_are_checked():
    def source(f):
        return tapec.grad(f, backend="numpy").source(np.ones(5))

    assert "check_overlap" in source(row_into_column)
    assert "check_overlap" not in source(swapped_and_sliced)
