"""Sums over shards, on real clusters on the loopback interface."""

import collections
import dataclasses
import os
import signal
import threading
import types
import uuid

import numpy as np
import pytest

import tapec

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
dask_array = pytest.importorskip("dask.array")

# The same clusters serve the file, so its tests stay in one process.
pytestmark = pytest.mark.xdist_group("dask")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 3)), RNG.normal(size=60)
SHARDS = list(zip(np.array_split(X, 5), np.array_split(Y, 5), strict=True))
W = np.array([0.5, -1.0, 2.0])
VALUE, GRADIENT = np.sum((X @ W - Y) ** 2), 2 * X.T @ (X @ W - Y)


def squares(w, shard):
    x, y = shard
    total = 0.0
    for i in range(len(y)):
        total += (x[i] @ w - y[i]) ** 2
    return total


def connected(**sizes):
    where = {"host": "127.0.0.1", "dashboard_address": None}
    where["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Any port for health checks.
    with (
        distributed.LocalCluster(**sizes, **where) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    yield from connected(n_workers=2, threads_per_worker=1)


@pytest.fixture(scope="module")
def threaded():
    yield from connected(n_workers=1, threads_per_worker=2)


@pytest.mark.parametrize("form", ["plain", "futures", "delayed", "pairs of delayed"])
def test_kinds_of_shard(client, form):
    shards = {
        "plain": lambda: iter(SHARDS),
        "futures": lambda: client.scatter(SHARDS, hash=False),
        "delayed": lambda: [dask.delayed(shard) for shard in SHARDS],
        "pairs of delayed": lambda: [(dask.delayed(x), y) for x, y in SHARDS],
    }[form]()
    value, gradient = tapec.dask.value_and_grad(squares, shards, client=client)(W)
    assert value == pytest.approx(VALUE)
    assert gradient == pytest.approx(GRADIENT)


@pytest.mark.parametrize("lazy", ["future", "delayed"])
def test_lazy_parts_of_any_container(client, lazy):
    @dataclasses.dataclass
    class Rows:
        x: np.ndarray

        def __post_init__(self):
            self.scale = 1.0

    def later(x):
        return client.submit(np.copy, x) if lazy == "future" else dask.delayed(np.copy)(x)

    def loss(w, shard):
        return getattr(shard, "scale", 1.0) * np.sum(shard.x @ w)

    pair = collections.namedtuple("Pair", "x name")(later(X), "x")
    shards = [pair, Rows(later(X)), types.SimpleNamespace(x=later(X))]
    _, gradient = tapec.dask.value_and_grad(loss, shards, client=client)(W)
    assert gradient == pytest.approx(3 * X.sum(axis=0))


def test_a_future_among_the_arguments(client):
    both = tapec.dask.value_and_grad(lambda w, x, k: x[k] @ w, [0, 1], client=client)
    assert both(W, client.submit(np.copy, X))[1] == pytest.approx(X[0] + X[1])


@pytest.mark.parametrize("form", ["chunks", "slices", "delayed", "mixed"])
def test_a_task_that_shards_share_runs_once(client, form, tmp_path):
    def shuffled():
        (tmp_path / uuid.uuid4().hex).touch()
        return np.random.default_rng().permutation(X)

    whole = dask.delayed(shuffled)()
    rows = dask_array.from_delayed(whole, X.shape, float)
    shards = {
        "chunks": rows.rechunk((5, 3)),
        "slices": [2 * rows[k : k + 5] / 2 for k in range(0, 60, 5)],
        "delayed": [whole[k : k + 5] for k in range(0, 60, 5)],
        "mixed": [whole[:30], 2 * rows[30:] / 2],
    }[form]
    both = tapec.dask.value_and_grad(lambda w, x: np.sum(x @ w), shards, client=client)
    assert both(W)[1] == pytest.approx(X.sum(axis=0))
    assert len(list(tmp_path.iterdir())) == 1


SCRATCH = np.zeros(3)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_threads_do_not_share_what_the_loss_captures(threaded, backend):
    threaded.run(lambda dask_worker: setattr(dask_worker, "barrier", threading.Barrier(2)))
    cell, holder = np.zeros(3), types.SimpleNamespace(rows=[])

    def loss(w, shard):
        cell[:] = SCRATCH[:] = shard
        holder.rows.append(shard)
        distributed.get_worker().barrier.wait(60)
        return np.sum(w * (cell + SCRATCH + holder.rows[0]))

    shards = [np.full(3, 2.0**k) for k in range(6)]
    both = tapec.dask.value_and_grad(loss, shards, client=threaded, backend=backend)
    assert [both(W)[1].tolist() for _ in range(2)] == [[3 * 63.0] * 3] * 2


def test_each_task_starts_from_the_captured_state_and_is_not_compiled_anew(threaded):
    def compilations():
        from tapec.api import shelves

        return sum(len(shelf.kept) for shelf in shelves._shelves.values())

    total = np.ones(3)

    def loss(w, shard):
        total[:] += shard
        SCRATCH[:] += 1
        return np.sum(w * total * SCRATCH)

    (before,) = threaded.run(compilations).values()
    both = tapec.dask.value_and_grad(loss, [np.full(3, 2.0)] * 10, client=threaded, backend="numpy")
    assert [both(W)[1].tolist() for _ in range(2)] == [[30.0] * 3] * 2
    (after,) = threaded.run(compilations).values()
    assert after - before in (1, 2)  # Once for each thread that had a task.


def test_chunks_of_an_array_with_nests_keywords_and_aux(client):
    def loss(p, rows, *, scale):
        return scale * np.sum(rows @ p["w"]) ** p["power"], len(rows)

    with client.as_current():
        both = tapec.dask.value_and_grad(loss, dask_array.from_array(X, (25, 3)), has_aux=True)
    (value, counts), gradient = both({"w": W, "power": 1}, scale=2.0)
    assert (counts, gradient["power"]) == ([25, 25, 10], None)
    assert value == pytest.approx(2 * np.sum(X @ W))
    assert gradient["w"] == pytest.approx(2 * X.sum(axis=0))


def test_the_order_of_the_sum_is_the_order_of_the_shards(client):
    shards = [1e16, 1.0, -1e16, 3.0, 0.25]
    both = tapec.dask.value_and_grad(lambda x, shard: x * shard, shards, client=client)
    assert [both(1.0) for _ in range(3)] == [(3.25, 3.25)] * 3


def test_captured_values_count_as_they_are_at_the_call(client):
    scale = 2.0
    both = tapec.dask.value_and_grad(lambda x, shard: scale * x * shard, [1.0, 2.0], client=client)
    assert both(1.0)[1] == 6.0
    scale = 5.0
    assert both(1.0)[1] == 15.0


def test_a_workers_exception_reaches_the_caller(client):
    with pytest.raises(IndexError):
        tapec.dask.value_and_grad(lambda w, k: w[k], [0, 7], client=client)(W)


def test_a_fit_survives_the_loss_of_a_worker(client):
    both = tapec.dask.value_and_grad(squares, SHARDS, client=client, backend="native")
    undisturbed = tapec.minimize(both, W, jac=True)
    killed = []

    def kill_a_worker(_):
        if not killed:
            holdings = client.has_what()
            busiest = max(holdings, key=lambda worker: len(holdings[worker]))
            assert any(key.startswith("_shard") for key in holdings[busiest])
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGKILL)

    disturbed = tapec.minimize(both, W, jac=True, callback=kill_a_worker)
    assert killed and disturbed.nit > 2
    assert disturbed.x.tolist() == undisturbed.x.tolist()
    assert disturbed.x == pytest.approx(np.linalg.lstsq(X, Y)[0], abs=1e-6)
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


@pytest.mark.parametrize(
    ("shards", "words"),
    [([], "empty"), (X, "not ndarray"), (3, "not int"), (dask.delayed(SHARDS), "not Delayed")],
)
def test_bad_shards(client, shards, words):
    with pytest.raises(TypeError, match=words):
        tapec.dask.value_and_grad(squares, shards, client=client)


def test_no_client():
    with pytest.raises(tapec.TapecError, match="no Dask client"):
        tapec.dask.value_and_grad(squares, SHARDS)
