"""Writes to arrays, through every kind of alias, give the right first and second derivatives."""

import copy
import itertools
import operator
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tapec.fallback
from tests.fallback.checks import check_gradient, check_second_order, on_tape, programs_in

WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0])


def view_taken_before_the_write(x):
    grid = np.zeros((4, 4))
    column, flat = grid[:, 1], grid.ravel()
    grid[2] = x**2
    column += x
    return np.sum(np.sin(flat))


def argument_is_overwritten(x):
    before = np.sin(x)
    x[1:] *= x[:-1]
    x[0] = 2.0
    return before @ x


def shifted_update(x):
    y = x * x
    y[1:] += y[:-1]
    y[::-1] *= y
    return y @ WEIGHTS


def repeated_indices(x):
    y = np.ones(3)
    y[[0, 2, 0, 2]] += x**2
    np.add.at(y, [1, 1, 0, 1], np.cos(x))
    return np.sum(y**3)


def reshape_that_copies(x):
    grid = np.outer(x, WEIGHTS)
    copied, viewed = grid.T.reshape(-1), grid.reshape(-1)
    copied[:3] = 0.0
    viewed[5:] *= x[0]
    return np.sum(grid**2) + np.sum(copied**3)


def parts_of_a_complex_array(x):
    z = np.zeros(4, complex)
    z.real = x
    z.imag[1:] = x[:-1] ** 2
    z[0] *= np.exp(1j * x[3])
    part = z.imag
    z *= z
    return np.sum(np.abs(z + 1) ** 2) + part @ WEIGHTS


def complex_array_viewed_as_floats(x):
    z = np.zeros(2, complex)
    pairs = z.view(float)
    pairs[:] = x**2
    return np.abs(z[0] * z[1] + 1j)


def broadcast_and_window_views(x):
    y = np.zeros(4)
    spread, windows = np.broadcast_to(y, (3, 4)), sliding_window_view(y, 2)
    y[:] = np.sin(x)
    return np.sum(spread**2) + np.sum(np.prod(windows, axis=1))


def out_and_where(x):
    y = np.full(4, 2.0)
    same = np.divide(1.0, x, out=y, where=x > 0)
    np.multiply(y, x[::-1], y)
    total = np.zeros(())
    np.sum(np.square(y), out=total)
    return total[()] * (same is y)


def methods_that_write(x):
    y = np.empty(4)
    y.fill(x[0])
    y.put([1, 2], x[2:] ** 2)
    y.sort()
    x.clip(0.0, None, out=x)
    return y @ WEIGHTS + np.sum(x**2)


def flat_iterator(x):
    grid = np.ones((3, 3))
    grid.flat[::4] += x[:3] ** 2
    grid.flat[1] = x[3]
    return np.linalg.det(grid) + sum(grid.flat)


def rows_change_during_iteration(x):
    y = np.ones(5)
    total = 0.0
    for i, previous in enumerate(y[:-1]):
        y[i + 1] = np.sin(previous * x[i])
    for a, b in itertools.pairwise(y):
        total += a * b
    return total


def numpys_iterators(x):
    grid, row = np.ones((2, 3)), np.zeros(4)
    for (i, j), value in np.ndenumerate(grid[:, :-1]):
        grid[i, j + 1] = np.sin(value * x[2 * i + j])
    with np.nditer(row, op_flags=["readwrite"]) as cells:
        for i, cell in enumerate(cells):
            cell[...] = x[i] ** 2
    return grid.prod() + row @ WEIGHTS


def nested_unpacking(x):
    points = [np.zeros(2), np.zeros(2)]
    points[0][:], points[1][:] = x[:2] ** 2, x[2:] ** 3
    total = 0.0
    for k, (a, b) in enumerate(points):
        total += (k + 1) * a * b
    (first, *_), _ = both = points
    return total + first * max(*both[1]) + sum(points) @ sum(map(operator.neg, points))


def constant_changes_after_use(x):
    index, scale = np.array([0, 1]), np.full(5000, 2.0)
    total = np.sum(x[index] ** 2) + np.sum(scale * x[0] ** 2)
    index += 2
    np.random.default_rng(0).random(out=scale)
    return total + np.sum(x[index] ** 3) + np.sum(scale * x[1] ** 2)


def swap_rows(x):
    grid = np.outer(x, x)
    grid[[0, 1]] = grid[[1, 0]]
    grid[2], grid[3] = grid[3], grid[2]
    return np.sum(grid * np.arange(16).reshape(4, 4))


def copies_are_independent(x):
    state = {"u": np.zeros(4)}
    state["u"] += x**2
    shallow, deep = copy.copy(state["u"]), copy.deepcopy(state)
    state["u"] *= x
    return shallow @ deep["u"] + state["u"].sum() + np.array(state["u"]).tolist()[1]


def zero_dimensional(x):
    total = np.array(0.0)
    alias = total
    for v in x:
        total += v**3
    return alias * total.item()


def several_results_are_written(x):
    values, vectors = np.linalg.eigh(np.diag(x) + 0.3)
    vectors *= vectors
    values[0] = 1.0
    return np.sum(vectors * values * WEIGHTS[:, None])


def shape_is_assigned(x):
    y, z = x**2, np.zeros(4)
    z[:] = y
    y.shape = z.shape = (2, 2)
    return np.linalg.det(y + z.T)


def overwritten_nan(x):
    with np.errstate(invalid="ignore"):
        y = np.sqrt(x)
        y[:] = np.log(x)
    y[x < 0] = 0.0
    return np.sum(y**2)


def array_of_objects(x):
    cells = np.empty(2, object)
    cells[0], cells[1] = x[0] * x[1], x[2] ** 2
    return cells[0] * cells[1]


PROGRAMS = programs_in(globals())


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient(program):
    check_gradient(program)


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("program", PROGRAMS)
def test_second_order(program):
    check_second_order(program)


def test_overlapping_arguments_keep_their_own_gradients():
    def f(a, b):
        a[1] = 3.0 * a[0] * b[1]  # a[1] is b[0].
        return b[0] + b[1] ** 2

    memory = np.array([2.0, 5.0, 7.0])
    da, db = on_tape(f, wrt=(0, 1))(memory[:2], memory[1:])
    np.testing.assert_array_equal(da, [21.0, 0.0])
    np.testing.assert_array_equal(db, [0.0, 20.0])
    np.testing.assert_array_equal(memory, [2.0, 42.0, 7.0])


@pytest.mark.parametrize(
    "write",
    [
        lambda alias: operator.setitem(alias, 0, 5.0),
        lambda alias: alias[:1].fill(5.0),
        lambda alias: np.add(2.0, 3.0, out=alias[:1]),
        lambda alias: np.copyto(alias[:1], 5.0),
    ],
)
def test_a_constant_written_through_another_name_cuts_the_gradient(write):
    def f(x, alias):
        before = x[0] ** 2
        write(alias)
        return before + np.sum(x**2)

    x = np.array([1.0, 2.0])
    np.testing.assert_array_equal(on_tape(f)(x, x), [2.0, 4.0])


@pytest.mark.parametrize("dtype", [">f8", np.float32, np.longdouble])
def test_any_layout_can_be_written(dtype):
    def f(x):
        x[0] *= x[1]
        return np.sum(x**2)

    x = np.array([[3.0, 0.0], [2.0, 0.0]], dtype)[::-1, 0]
    np.testing.assert_array_equal(on_tape(f)(x), [36.0, 30.0])


def test_an_overlapping_store_is_refused_just_where_numpy_does_not_buffer_it():
    def f(x):
        a = np.arange(10.0) * x[0] + np.arange(10.0) ** 2 * x[1]
        a[::2] = a[1:6]
        return a @ a

    trial = np.arange(10.0)
    trial[::2] = trial[1:6]  # Which of the two happens depends on NumPy's version.
    if trial[::2].tolist() == [1, 2, 3, 4, 5]:
        check_gradient(f)
    else:
        with pytest.raises(tapec.EscapeError, match="reads what it has just written"):
            on_tape(f)(np.ones(4))


def test_a_read_only_argument_raises_as_numpy_does():
    x = np.ones(2)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        on_tape(argument_is_overwritten)(x)


def test_a_pullback_is_not_disturbed_by_later_writes():
    x = np.array([1.0, 2.0])
    recording = tapec.fallback.record(lambda x: np.exp(x) * x, (x,), {}, [0])
    x[:] = recording.value[:] = 0.0
    (gradient,) = recording.pullback(np.ones(2))
    np.testing.assert_allclose(gradient, [2 * np.e, 3 * np.e**2])


def test_writes_and_reads_allocate_their_own_size():
    def f(x, big):
        for i in range(200):
            big[i] = x * big[i - 1]
        return big[199]

    big = np.ones(1_000_000)
    tracemalloc.start()
    gradient = on_tape(f)(1.0, big)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert gradient == 200.0
    assert peak < 3 * big.nbytes


class _OwnBase(bytearray):
    """Lends its memory as Cython's arrays do, which name themselves as their base."""

    @property
    def base(self):
        return self


def test_data_whose_lender_is_its_own_base():
    def f(x):
        lent = np.ndarray(3, float, _OwnBase(24))
        lent[:] = x * x
        return np.sum(lent * x)

    x = np.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(tapec.grad(f, backend="tape")(x), 3 * x**2)
