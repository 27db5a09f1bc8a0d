"""Value and gradient of a loss that is a sum over shards of data, on a Dask cluster.

The shards stay on the workers: only parameters and gradients travel. Every shard is a task that the
scheduler can run again, so a lost worker costs time and changes nothing else.
"""

from __future__ import annotations

import functools
import operator
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import tapec
from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError

__all__ = ["value_and_grad"]


def value_and_grad(
    f: Callable[..., Any],
    shards: Any,
    *,
    client: Any = None,
    wrt: int | str | tuple[int | str, ...] = 0,
    has_aux: bool = False,
    backend: str = "auto",
) -> Callable[..., Any]:
    """Return a function of `(*args, **kwargs)` for the sum of `f(*args, shard, **kwargs)`.

    It gives the value and the gradient, both added in the order of `shards`, so that they do not
    depend on which worker ran what. With `has_aux` it gives `((value, list of aux), gradient)`.

    `shards` is a Dask array or data frame, whose chunks are the shards, or a list of futures,
    delayed values or plain data. `f` must not write to its shard. `client` defaults to the current
    `distributed.Client`.
    """
    try:
        import distributed
    except ImportError as error:
        error.add_note("tapec.dask needs the `dask` extra: pip install 'dask[distributed]'")
        raise
    derivative = tapec.value_and_grad(f, wrt, has_aux=has_aux, backend=backend)
    try:
        client = client or distributed.get_client()
    except ValueError:
        advice = "Start one with `distributed.Client()`, or pass `client=`."
        raise ArgumentError("There is no Dask client.", advice) from None
    return _ShardedSum(derivative, [_placed(s, client) for s in _listed(shards)], client, has_aux)


class _ShardedSum:
    def __init__(self, derivative: Any, shards: list[Any], client: Any, has_aux: bool) -> None:
        self._derivative, self._shards = derivative, shards
        self._client, self._has_aux = client, has_aux
        self._sent: tuple[bytes, Any] = b"", None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        import cloudpickle

        # Pickled at every call, so that what the function captures counts as it is now, but sent
        # only when it has changed.
        code = cloudpickle.dumps(self._derivative)
        if code != self._sent[0]:
            self._sent = code, _placed(code, self._client)
        # As bytes, the arguments are safe from Dask's search for keys and tasks in containers, and
        # each task has a copy of its own to write to.
        arguments = cloudpickle.dumps((args, kwargs))
        tasks = self._client.map(
            _evaluate, self._shards, code=self._sent[1], arguments=arguments, pure=False
        )
        values, gradients = zip(*self._client.gather(tasks), strict=True)
        if self._has_aux:
            values, aux = zip(*values, strict=True)
            return (_total(values), list(aux)), _total(gradients)
        return _total(values), _total(gradients)


def _listed(shards: Any) -> list[Any]:
    if hasattr(shards, "to_delayed"):
        chunks = shards.to_delayed()
        shards = chunks.ravel() if hasattr(chunks, "ravel") else chunks
    elif hasattr(shards, "shape") or isinstance(shards, dict) or not isinstance(shards, Iterable):
        cause = f"`shards` must be a list or a Dask collection, not {type(shards).__name__}."
        raise ArgumentError(cause, "Split the data first, with `np.array_split` for example.")
    if not (shards := list(shards)):
        raise ArgumentError("`shards` is empty, so there is nothing to add up.")
    return shards


def _placed(shard: Any, client: Any) -> Any:
    """Return a future of the shard. Scattering it instead would lose it along with its worker."""
    import dask
    import distributed

    if isinstance(shard, distributed.Future):
        return shard
    parts = nests.leaves(shard)
    if any(dask.is_dask_collection(part) or isinstance(part, distributed.Future) for part in parts):
        return client.compute(dask.delayed(shard))
    return client.submit(functools.partial(_shard, shard), pure=False)


def _shard(data: Any) -> Any:
    return data


@functools.lru_cache(maxsize=8)
def _unpickled(code: bytes) -> Any:
    """Keep a derivative on its worker, so that it compiles once."""
    return pickle.loads(code)


def _evaluate(shard: Any, code: bytes, arguments: bytes) -> Any:
    args, kwargs = pickle.loads(arguments)
    return _unpickled(code)(*args, _aligned(shard), **kwargs)


def _aligned(shard: Any) -> Any:
    """Copy the arrays that arrived at odd addresses, which machine code would leave to NumPy.

    Otherwise the speed and the last bits would depend on how a shard reached its worker.
    """

    def is_odd(leaf: Any) -> bool:
        return type(leaf) is np.ndarray and not leaf.flags.aligned

    if not any(map(is_odd, nests.leaves(shard))):
        return shard
    return nests.map_leaves(lambda leaf: leaf.copy("K") if is_odd(leaf) else leaf, shard)


def _total(terms: tuple[Any, ...]) -> Any:
    columns = zip(*map(nests.leaves, terms), strict=True)
    # The builtin `sum` rounds Python's floats differently from one version to the next.
    sums = [None if each[0] is None else functools.reduce(operator.add, each) for each in columns]
    return nests.unflatten(terms[0], sums)
