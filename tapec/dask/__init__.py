"""Value and gradient of a loss that is a sum over shards of data, on a Dask cluster.

The shards stay on the workers: only parameters and gradients travel. Every shard is a task that the
scheduler can run again, so a lost worker costs time and changes nothing else.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tapec.api import gradients
from tapec_runtime import nests
from tapec_runtime.detaching import detached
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
    """Return a function for the value and gradient of a sum over shards of data, on a Dask cluster.

    Parameters
    ----------
    f : callable
        `f(*args, shard, **kwargs)` is one shard's term. It must not write to the shard.
    shards : list, Dask array or Dask data frame
        Futures, delayed values, plain data or nests of them. A collection's chunks are its shards.
    client : distributed.Client, optional
        By default, the current one.
    wrt, has_aux, backend
        As for `tapec.grad`.

    Returns
    -------
    callable
        Takes `(*args, **kwargs)`, and gives `(value, gradient)` or `((value, list of aux),
        gradient)`. The terms are added in the order of `shards`, whichever workers ran them.

    Examples
    --------
    >>> import tapec
    >>> from distributed import Client
    >>> with Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
    ...     total = tapec.dask.value_and_grad(lambda w, y: (w - y) ** 2, [1.0, 2.0])
    ...     print(*total(0.0))
    5.0 -6.0
    """
    try:
        import distributed
    except ImportError as error:
        error.add_note("tapec.dask needs the `dask` extra: pip install 'dask[distributed]'")
        raise
    derivative = gradients.value_and_grad(f, wrt, has_aux=has_aux, backend=backend)
    try:
        client = client or distributed.get_client()
    except ValueError:
        advice = "Start one with `distributed.Client()`, or pass `client=`."
        raise ArgumentError("There is no Dask client.", advice) from None
    return _ShardedSum(derivative, _placed(_listed(shards), client), client, has_aux)


class _ShardedSum:
    def __init__(self, derivative: Any, shards: list[Any], client: Any, has_aux: bool) -> None:
        self._derivative, self._shards = derivative, shards
        self._client, self._has_aux = client, has_aux
        self._sent: tuple[bytes, Any] = b"", None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        import cloudpickle

        from tapec.dask.parcels import packed

        # Pickled at every call, so that what the function captures counts as it is now, but sent
        # only when it has changed.
        code, sent = cloudpickle.dumps(self._derivative), self._sent
        if code != sent[0]:
            sent = self._sent = code, _placed([code], self._client)[0]
        ((arguments, parts),) = packed([(args, kwargs)], self._client)
        tasks = self._client.map(
            _evaluate, self._shards, code=sent[1], arguments=arguments, parts=parts, pure=False
        )
        values, gradients = zip(*self._client.gather(tasks), strict=True)
        if self._has_aux:
            values, aux = zip(*values, strict=True)
            return (_total(values), list(aux)), _total(gradients)
        return _total(values), _total(gradients)


def _listed(shards: Any) -> list[Any]:
    if hasattr(type(shards), "to_delayed"):  # A delayed value claims to have every attribute.
        chunks = shards.to_delayed()
        shards = chunks.ravel() if hasattr(chunks, "ravel") else chunks
    elif hasattr(shards, "shape") or isinstance(shards, dict) or not isinstance(shards, Iterable):
        cause = f"`shards` must be a list or a Dask collection, not {type(shards).__name__}."
        raise ArgumentError(cause, "Split the data first, with `np.array_split` for example.")
    if not (shards := list(shards)):
        raise ArgumentError("`shards` is empty, so there is nothing to add up.")
    return shards


def _placed(shards: list[Any], client: Any) -> list[Any]:
    """Return a future of each shard. Scattering one instead would lose it along with its worker."""
    import distributed
    from dask.delayed import Delayed

    from tapec.dask.parcels import packed

    return [
        parts[0]
        if isinstance(shard, distributed.Future | Delayed)
        else client.submit(_shard, data, *parts, pure=False)
        for shard, (data, parts) in zip(shards, packed(shards, client), strict=True)
    ]


def _shard(data: bytes, *parts: Any) -> Any:
    from tapec.dask.replicas import Loader

    return Loader().load(data, parts)


def _evaluate(shard: Any, code: bytes, arguments: bytes, parts: list[Any]) -> Any:
    from tapec.dask.replicas import replica_of

    replica = replica_of(code)
    derivative = replica.pristine()
    args, kwargs = replica.arguments.load(arguments, copy.deepcopy(parts))
    return derivative(*args, _aligned(shard), **kwargs)


def _aligned(shard: Any) -> Any:
    """Copy a shard with arrays at odd addresses, which machine code would leave to NumPy.

    Otherwise the speed and the last bits would depend on how a shard reached its worker.
    """

    def is_odd(leaf: Any) -> bool:
        return type(leaf) is np.ndarray and not leaf.flags.aligned

    return detached(shard) if any(map(is_odd, nests.reachable(shard))) else shard


def _total(terms: tuple[Any, ...]) -> Any:
    columns = zip(*map(nests.leaves, terms), strict=True)
    # The builtin `sum` rounds Python's floats differently from one version to the next.
    sums = [None if each[0] is None else functools.reduce(operator.add, each) for each in columns]
    return nests.unflatten(terms[0], sums)
