"""Tells where a compiled function's statements ran, and gives their LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tapec.backends.native.partition import Plan
from tapec.ir import nodes as ir


def placements(compiled: Callable[..., Any]) -> dict[ir.Statement, str | None]:
    """Map each statement to why it runs in Python, or to None if it runs as machine code.

    A region is compiled as it is entered, so the statements of one that has not run are left out.
    """
    found: dict[ir.Statement, str | None] = {}
    for plan in _plans(compiled):
        found.update(plan.reasons)
        for region in plan.regions:
            for version in region.versions.values():
                found.update({at: version.reasons.get(at) for at in ir.walk(region.function.body)})
    return found


def llvm_of(compiled: Callable[..., Any]) -> list[str]:
    """Return the LLVM module, before optimisation, of the latest version of each region."""
    regions = (region for plan in _plans(compiled) for region in plan.regions)
    return [region.llvm(next(reversed(region.versions))) for region in regions if region.versions]


def _plans(compiled: Callable[..., Any]) -> Iterator[Plan]:
    if plan := getattr(compiled, "plan", None):
        yield plan
        for region in plan.regions:
            for host in region.splits.values():
                yield from _plans(host)
