"""The bytes of an active array, which may serve as the key of a cache and as nothing else.

A cache must not take an active array for a constant that has its numbers. So the key, and any
digest of it, equals only that of the same recorded values.
"""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np

from tapec_runtime.dispatch import Transient
from tapec_runtime.packages import package_of
from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.graph import Node, Value, context, plain
from tapec_runtime.tape.memory import memory_of

_HASHING = frozenset(
    {"hashlib", "_hashlib", "_blake2", "_sha3", "_md5", "xxhash", "_xxhash", "mmh3"}
)


class ActiveBytes(Value, Transient):
    def __init__(self, data: bytes, node: Node | None, source: bytes) -> None:
        self._primal, self._node = data, node
        #: The bytes, and what tells them from equal ones of other values.
        self.salted = data + source

    def __hash__(self) -> int:
        return hash(self.salted)

    def __eq__(self, other: object) -> bool:
        return type(other) is ActiveBytes and self.salted == other.salted

    def __len__(self) -> int:
        return len(self._primal)

    def _left_behind(self) -> Any:
        return self._primal


ActiveBytes._kind = Value._standin


def tobytes(array: Any, /, *args: Any, **kwargs: Any) -> Any:
    data = plain(array)
    found = np.ndarray.tobytes(data, *args, **kwargs)
    if not is_active(array):
        return found
    memory, trace = memory_of(data), context.traces[-1]
    salt = trace.keys.setdefault(ActiveBytes, secrets.token_bytes(16))  # type: ignore[arg-type]
    cells = memory.cells(trace, data) if memory and trace in memory.layers else []
    source = (salt, id(getattr(array, "_node", None)), [part.tobytes() for part in cells])
    return ActiveBytes(found, read(array)[1], repr(source).encode())


def salted(function: Any, argument: Any) -> Any:
    """Return an argument as a function that computes a digest is to get it."""
    is_hashed = type(argument) is ActiveBytes and package_of(function) in _HASHING
    return argument.salted if is_hashed else argument
