"""Tells where a compiled function's statements ran, and gives their LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tapec.backends.native.partition import Partition
from tapec.ir import nodes as ir


def placements(compiled: Callable[..., Any]) -> dict[ir.Statement, str | None]:
    """Map each statement to why it runs in Python, or to None if it runs as machine code.

    A region is compiled as it is entered, so the statements of one that has not run are left out.
    """
    found: dict[ir.Statement, str | None] = {}
    for partition in _partitions(compiled):
        found.update(partition.reasons)
        for region in partition.regions:
            for failure in region.failures.values():
                found.update(dict.fromkeys(ir.walk(region.compiler.function.body), failure))
            for version in region.versions.values():
                items = region.compiler.inventory.items
                found.update(dict.fromkeys(ir.walk(region.compiler.function.body)))
                found.update({items[place]: why for place, why in version.reasons.items()})
    return found


def failure_of(compiled: Callable[..., Any]) -> str:
    """Say why all of a function runs in NumPy, if no region that was entered could be compiled."""
    regions = [region for partition in _partitions(compiled) for region in partition.regions]
    failures = (why for region in regions for why in region.failures.values())
    return "" if any(region.versions for region in regions) else next(failures, "")


def llvm_of(compiled: Callable[..., Any]) -> list[str]:
    """Return the LLVM module, before optimisation, of the latest version of each region."""
    regions = (region for partition in _partitions(compiled) for region in partition.regions)
    return [each.generate(next(reversed(each.versions)))[0] for each in regions if each.versions]


def _partitions(compiled: Callable[..., Any]) -> Iterator[Partition]:
    if deferred := getattr(compiled, "partition", None):
        yield (partition := deferred.get())
        for region in partition.regions:
            for host in region.compiler.splits.values():
                yield from _partitions(host)
