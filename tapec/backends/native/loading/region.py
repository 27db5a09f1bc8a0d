"""A run of statements that is compiled for the real types of its inputs, as it is entered.

Versions form a chain, oldest first. Each passes on the arguments that do not suit it, and the chain
ends here, in Python, which adds a version. Where lowering refuses a statement, the region is split
around that statement instead.

A region keeps what it has had from its compiler. So one that is loaded from the cache needs no
compiler, and no IR, to do what it did before it was saved.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.artifacts.deferred import Deferred
from tapec.backends.native.loading import routines, table, versions
from tapec.backends.native.loading.signature import (
    Items,
    Kind,
    Signature,
    generalised,
    kind_of,
    outline,
)
from tapec.backends.native.loading.versions import Version
from tapec.system import notices
from tapec.system.locks import compiling

if TYPE_CHECKING:
    from tapec.backends.native.compiling import RegionCompiler

Run = Callable[..., Any]

MOST_VERSIONS = 12
# Choosing takes some microseconds. While it keeps ending in Python, which is right for any
# arguments, it is done half as often each time, down to once in so many calls.
_LONGEST_DETOUR = 256


class Region:
    def __init__(self, compiler: Deferred[RegionCompiler]) -> None:
        self._compiler, self.__name__ = compiler, "region"
        self._fingerprint: str | None = None
        #: By their places in the inventory. The whole region in Python is at None.
        self._constants: dict[int, Any] = {}
        self._pythons: dict[int | None, Run] = {}
        #: The smaller hosts that take over from it, by the outline of the arguments.
        self._refused: dict[Kind, Run] = {}

        #: What the host calls.
        self.run: Run = self._dispatch
        self.versions: dict[Signature, Version] = {}
        #: Why no machine code could be made, by the outline of the arguments.
        self.failures: dict[Kind, str] = {}
        self._detour_run: Run
        self._detour_length = self._detour_left = 0
        self._retrying: set[int] = set()

    def __reduce__(self) -> Any:
        kept = "_fingerprint", "_constants", "_pythons", "_refused"
        return Region, (self._compiler,), {name: vars(self)[name] for name in kept}

    @property
    def compiler(self) -> RegionCompiler:
        return self._compiler.get()

    @property
    def fingerprint(self) -> str:
        self._fingerprint = self._fingerprint or self.compiler.inventory.fingerprint
        return self._fingerprint

    def generate(self, signature: Signature) -> tuple[str, Any]:
        with compiling:
            assert self.fingerprint == self.compiler.inventory.fingerprint
            return self.compiler.generate(signature)

    def constant(self, place: int) -> Any:
        if place not in self._constants:
            self._constants[place] = self.compiler.inventory.items[place]
        return self._constants[place]

    def in_python(self, place: int | None = None) -> Run:
        """Return the region, or one statement of it, as Python."""
        if place not in self._pythons:
            with compiling:
                self._pythons[place] = self.compiler.in_python(place)
        return self._pythons[place]

    def _dispatch(self, *args: Any) -> Any:
        if self._detour_left > 0:
            self._detour_left -= 1
            return self._detour_run(*args)
        thread = threading.get_ident()
        with compiling:
            is_quiet = table.is_quiet() and routines.is_special_quiet()
            run = self._choose(args, thread in self._retrying) if is_quiet else self.in_python()
        if run is not None:
            return run(*args)
        # A version that suits has just been added, perhaps by another thread.
        self._retrying.add(thread)
        try:
            return self.run(*args)
        finally:
            self._retrying.discard(thread)

    def _choose(self, args: tuple[Any, ...], has_retried: bool) -> Run | None:
        """Return what to run, or None if the chain is worth trying again."""
        exact = Items(tuple(map(kind_of, args)))
        form = outline(exact)
        if form in self._refused:
            return self._detour(self._refused[form])
        if form in self.failures:
            return self._detour(self.in_python())
        if self.versions and not has_retried:
            return None
        earlier = [old.arguments for old in self.versions if outline(old.arguments) == form]
        signature = Signature(generalised(exact, earlier), False)
        if any(generalised(exact, [old]) == old for old in earlier) and _overlap(args):
            signature = signature._replace(overlapping=True)
        if signature in self.versions or len(self.versions) == MOST_VERSIONS:
            return self._detour(self.in_python())
        try:
            version = versions.build(self, signature)
        except Warning:  # The user has made it an error.
            raise
        except Exception as error:
            if host := self.compiler.around(error, exact):
                self._refused[form] = host
                return self._detour(host)
            # Nothing has run yet, and the same statements in Python give the same results.
            self.failures[form] = f"machine code could not be made ({error!r})"
            cause = f"tapec could not make machine code, and uses NumPy instead: {error!r}"
            location = self.compiler.function.body.statements[0].span.location
            notices.warn_once(f"{cause}\nPlease report it.", RuntimeWarning, location)
            return self._detour(self.in_python())
        version.following.cell_contents = self._dispatch
        if self.versions:
            next(reversed(self.versions.values())).following.cell_contents = version.run
        else:
            self.run = version.run
        self.versions[signature], self._detour_length = version, 0
        return version.run

    def _detour(self, run: Run) -> Run:
        self._detour_run, self._detour_left = run, self._detour_length
        self._detour_length = min(2 * self._detour_length + 1, _LONGEST_DETOUR)
        return run


def _overlap(args: tuple[Any, ...]) -> bool:
    pairs = itertools.combinations(versions.arrays_in(args), 2)
    return any(np.may_share_memory(a, b) for a, b in pairs)
