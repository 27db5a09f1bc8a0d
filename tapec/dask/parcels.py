"""Sends shards and arguments to the workers, with the futures and lazy values in them filled in.

Dask's own search of containers misses some classes, and takes strings for keys and tuples for
tasks. So a value travels as bytes, with a gap for each part that the cluster is to supply.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import dask
import distributed
from dask.delayed import Delayed

from tapec_runtime import nests

_ALWAYS_FILLED = (distributed.Future, Delayed)


class Parcel(NamedTuple):
    #: A pickle whose persistent ids are positions in `parts`.
    data: bytes
    parts: list[distributed.Future]


def packed(values: Sequence[Any], client: distributed.Client) -> list[Parcel]:
    """Return a parcel of each value, and start to compute the lazy values in them."""
    pickles = [_with_gaps(value) for value in values]
    lazy = {
        id(part): part
        for _, parts in pickles
        for part in parts
        if not isinstance(part, distributed.Future)
    }
    # A task that several values share must run once, since it may be random. So they make one
    # graph, and it is not optimised: each class of collection would fuse a copy of that task.
    futures = client.compute(list(lazy.values()), optimize_graph=False) if lazy else []
    started = dict(zip(lazy, futures, strict=True))
    return [Parcel(data, [started.get(id(p), p) for p in parts]) for data, parts in pickles]


def _with_gaps(value: Any) -> tuple[bytes, list[Any]]:
    # An object that keeps a Dask array of its own also knows when to compute it.
    collections = {id(each) for each in nests.reachable(value) if dask.is_dask_collection(each)}
    parts: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if id(item) in collections or isinstance(item, _ALWAYS_FILLED):
                parts.append(item)
                return len(parts) - 1
            return None

    file = io.BytesIO()
    Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue(), parts
