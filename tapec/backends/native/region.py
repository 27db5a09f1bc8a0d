"""A run of statements that is compiled for the real types of its inputs, as it is entered.

Versions form a chain, oldest first. Each passes on the arguments that do not suit it, and the chain
ends here, in Python, which adds a version. Where lowering refuses a statement, the region is split
around that statement instead.
"""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tapec.backends import python
from tapec.backends.native import limits, table, versions
from tapec.backends.native.inventory import Inventory
from tapec.backends.native.library import special
from tapec.backends.native.lowering import Refusal
from tapec.backends.native.signature import ANY_OBJECT, Items, Kind, generalised, kind_of, outline
from tapec.backends.native.versions import Signature, Version
from tapec.ir import nodes as ir
from tapec.system.locks import compiling
from tapec_runtime.errors import InternalError

Run = Callable[..., Any]

MOST_VERSIONS = 12
# Choosing takes some microseconds. While it keeps ending in Python, which is right for any
# arguments, it is done half as often each time, down to once in so many calls.
_LONGEST_DETOUR = 256


class Region:
    def __init__(
        self,
        function: ir.Function,
        arrays: list[np.ndarray],
        split: Callable[[ir.Function, Mapping[ir.Statement, str]], Run],
    ) -> None:
        """The last parameters stand for the constant `arrays`, whose contents may change.

        `split` compiles the function again, with some statements left to Python.
        """
        self.function, self.__name__ = function, function.name
        self.arrays, self._split = arrays, split
        #: What the host calls.
        self.run: Run = self._dispatch
        self.versions: dict[Signature, Version] = {}
        #: The smaller hosts that took over where lowering was refused, by the statement refused.
        self.splits: dict[ir.Statement, Run] = {}
        self._refused: dict[Kind, Run] = {}
        self._detour_run: Run
        self._detour_length = self._detour_left = 0
        self._retrying: set[int] = set()

    @functools.cached_property
    def _inventory(self) -> Inventory:
        return Inventory(self.function)

    @functools.cached_property
    def _in_python(self) -> Run:
        return python.compile_function(self.function)

    def llvm(self, signature: Signature) -> str:
        with compiling:
            return versions.generate(self.function, self.arrays, self._inventory, signature)[0]

    def _dispatch(self, *args: Any) -> Any:
        if self._detour_left > 0:
            self._detour_left -= 1
            return self._detour_run(*args)
        thread = threading.get_ident()
        with compiling:
            is_quiet = table.is_quiet() and special.is_quiet()
            run = self._choose(args, thread in self._retrying) if is_quiet else self._in_python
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
        if self.versions and not has_retried:
            return None
        earlier = [old.arguments for old in self.versions if outline(old.arguments) == form]
        signature = Signature(generalised(exact, earlier), False)
        if any(generalised(exact, [old]) == old for old in earlier) and _overlap(args):
            signature = signature._replace(overlapping=True)
        if signature in self.versions or len(self.versions) == MOST_VERSIONS:
            return self._detour(self._in_python)
        try:
            version = versions.build(self.function, self.arrays, self._inventory, signature)
        except Refusal as refusal:
            self._refused[form] = self._around(refusal, exact)
            return self._detour(self._refused[form])
        except Exception as error:
            # Nothing has run yet, and the same statements in Python give the same results.
            cause = f"tapec could not make machine code, and uses NumPy instead: {error!r}"
            location = self.function.body.statements[0].span.location
            warnings.warn(str(InternalError(cause, "Please report it.", location)), stacklevel=1)
            self._refused[form] = self._in_python
            return self._detour(self._in_python)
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

    def _around(self, refusal: Refusal, arguments: Items) -> Run:
        """Compile the region anew without the statement, or any other that needs an odd input."""
        if refusal.statement not in self.splits:
            kinds = zip(self.function.parameters, arguments.items, strict=True)
            odd = {parameter for parameter, kind in kinds if kind == ANY_OBJECT}
            reasons: dict[ir.Statement, str] = {
                statement: "an operand is not a real number or a plain array of them"
                for statement in self.function.body.statements
                if isinstance(statement, ir.Call | ir.Store)
                if odd.intersection(ir.variables_in(*ir.operands_of(statement)))
            }
            reasons |= dict.fromkeys((refusal.statement, *refusal.others), refusal.reason)
            self.splits[refusal.statement] = self._split(self.function, reasons)
        return self.splits[refusal.statement]


def _overlap(args: tuple[Any, ...]) -> bool:
    return any(
        np.may_share_memory(a, b) for a, b in itertools.combinations(limits.arrays_in(args), 2)
    )
