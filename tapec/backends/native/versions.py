"""One version of a region: from its IR and a signature to a builtin function."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NamedTuple

from tapec.backends.native import cache, library, limits, table
from tapec.backends.native.codegen import objects, runtime
from tapec.backends.native.inventory import Inventory
from tapec.backends.native.lowering import lower
from tapec.backends.native.signature import Kind, parameter_for
from tapec.ir import nodes as ir
from tapec.system import collector


class Signature(NamedTuple):
    arguments: Kind
    #: The arrays may share memory.
    overlapping: bool


class Version(NamedTuple):
    run: Callable[..., Any]
    #: Holds what `run` calls if the arguments do not suit it.
    following: types.CellType
    #: The statements that call back into Python, and why.
    reasons: dict[ir.Statement, str]


def generate(
    function: ir.Function, arrays: list[Any], inventory: Inventory, signature: Signature
) -> tuple[str, Any]:
    """Return the LLVM text, and what else there is to remember. Raises `Refusal` if it cannot."""
    with collector.importing():  # These are not needed when the code is in the cache.
        from tapec.backends.native.codegen.module import module_of
        from tapec.backends.native.passes import optimise

    program, reasons = lower(function, arrays, parameter_for(signature.arguments))
    program.overlapping = signature.overlapping
    optimise(program)
    program.saved = limits.arguments_to_save(function, program)
    text, descriptions = module_of(program, inventory.numbers)
    numbered = {inventory.numbers[id(at)]: why for at, why in reasons.items()}
    return text, (descriptions, numbered, program.saved)


@collector.paused()
def build(
    function: ir.Function, arrays: list[Any], inventory: Inventory, signature: Signature
) -> Version:
    code, (descriptions, reasons, saved) = cache.cached_code(
        repr((inventory.fingerprint, signature)),
        lambda: generate(function, arrays, inventory, signature),
        library.Symbols(runtime.symbols()),
    )
    following, items = types.CellType(), inventory.items
    entries = [table.entry_for(each, function, items, following) for each in descriptions]
    if saved:
        place = descriptions.index(("python",))
        in_python, entries[place] = entries[place], lambda *args: limits.GIVEN_UP
    run = objects.builtin(function.name, code.address("entry"), [*entries, code])
    run = limits.restoring(run, saved, in_python) if saved else run
    return Version(run, following, {items[place]: why for place, why in reasons.items()})
