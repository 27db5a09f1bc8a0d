"""Keeps object code in the cache on disk, for this CPU and this LLVM."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from tapec.artifacts import disk
from tapec.backends.native.loading import jit

Metadata = TypeVar("Metadata")


def cached_code(
    key: str,
    make: Callable[[], tuple[str, Metadata]],
    symbols: Mapping[str, int] | None = None,
    *,
    unoptimised: bool = False,
) -> tuple[jit.Code, Metadata]:
    """Return the code and metadata for `key`, calling `make` for IR text and metadata on a miss.

    The key must determine what `make` returns, given the CPU and the software in use. The metadata
    must be something that `marshal` can write.
    """
    whole_key = tuple(jit.host()), jit.versions(), key
    if found := disk.read(whole_key):
        fields, metadata = marshal.loads(found)
        with suppress(jit.LinkError):
            return jit.load(jit.ObjectCode(*fields), symbols), metadata
    text, metadata = make()
    compiled = jit.compile_object(text, unoptimised=unoptimised)
    code = jit.load(compiled, symbols)
    entry: Any = tuple(compiled), metadata
    disk.write(whole_key, marshal.dumps(entry))
    return code, metadata
