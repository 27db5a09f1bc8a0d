"""One version of a region: from a signature to a builtin function."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tapec.backends.native.loading import cache, objects, symbols, table
from tapec.backends.native.loading.signature import Signature
from tapec.system import collector

if TYPE_CHECKING:
    from tapec.backends.native.loading.region import Region

# What a region with saved arguments returns in place of running in Python.
_GIVEN_UP = object()


class Version(NamedTuple):
    run: Callable[..., Any]
    #: Holds what `run` calls if the arguments do not suit it.
    following: types.CellType
    #: The statements that call back into Python, by their places in the inventory, and why.
    reasons: dict[int, str]


@collector.paused()
def build(region: Region, signature: Signature) -> Version:
    code, (descriptions, reasons, saved) = cache.cached_code(
        repr((region.fingerprint, signature)),
        lambda: region.generate(signature),
        symbols.for_region(),
    )
    following = types.CellType()
    entries = [table.entry_for(each, region, following) for each in descriptions]
    if saved:
        place = descriptions.index(("python",))
        in_python, entries[place] = entries[place], lambda *args: _GIVEN_UP
    run = objects.builtin(region.__name__, code.address("entry"), [*entries, code])
    return Version(_restoring(run, saved, in_python) if saved else run, following, reasons)


def _restoring(
    run: Callable[..., Any], positions: Sequence[int], in_python: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap machine code that may give up after it has written to these arguments."""

    def restored(*args: Any) -> Any:
        arrays = (array for position in positions for array in arrays_in(args[position]))
        saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
        if (result := run(*args)) is not _GIVEN_UP:
            return result
        for array, contents in saved:
            array[...] = contents
        return in_python(*args)

    return restored


def arrays_in(value: Any) -> Iterator[np.ndarray]:
    if type(value) is tuple:
        for item in value:
            yield from arrays_in(item)
    elif type(value) is np.ndarray:
        yield value
