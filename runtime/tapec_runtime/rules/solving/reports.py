"""A solver's report of its work, such as an `OptimizeResult`, with active values in some fields.

The tape sets the fields of the library's own object. Compiled code keeps them beside it, and makes
the real object only where it leaves that code.
"""

from __future__ import annotations

import copy
import dataclasses
import operator
from typing import Any

import numpy as np

from tapec_runtime import faults, nests
from tapec_runtime.dispatch import Sealed, Transient
from tapec_runtime.rules.proxies import Proxy
from tapec_runtime.rules.solving.plain_values import unfollowed
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.rules.solving.trajectories import Trajectory
from tapec_runtime.tape.access import is_active

SEALED = Sealed(None)


class Unreal(Transient):
    """Stands for a library's object in compiled code. Any use that it lacks is left to the tape."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """That it has this makes the compiler refuse to answer `isinstance` for it."""
        return type(self)

    def __getattr__(self, name: str) -> Any:
        Solve().needs_tape("This use of a library's object")
        raise AttributeError(name)


@dataclasses.dataclass(repr=False)
class Amended(Unreal):
    _report: Sealed
    _changes: dict[str, Any]
    #: The fields that depend on the `_solution` in a way that is not followed.
    _by_products: tuple[str, ...]
    _solution: Any

    def _has_no_derivative(self, name: str) -> bool:
        """Tell whether the library's own attribute will do. A method could reach any field."""
        return not hasattr(dict, name) and name not in self._by_products

    def __getattr__(self, name: str) -> Any:
        if name in self._changes:
            return self._changes[name]
        if not self._has_no_derivative(name):
            Solve().needs_tape("This use of a solver's result")
        return getattr(self._report.contents, name)

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str) or name in self._by_products:  # A loop over it gives ints.
            Solve().needs_tape("This use of a solver's result")
        return self._changes[name] if name in self._changes else self._report.contents[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            Solve().needs_tape("A change to a solver's result")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return repr(self._real())

    def _real(self) -> Any:
        report = copy.copy(self._report.contents)
        for name, value in self._changes.items():
            report[name] = _unless_empty(made_real(value), report[name])
        for name in self._by_products if is_active(self._solution) else ():
            if report.get(name) is not None:
                report[name] = _withheld(report[name], self._solution)
        return report


class _ByProduct(Proxy):
    """Stands for an object, such as an operator, of which no use has a derivative."""

    def __init__(self, original: Any) -> None:
        self._original = original


def _withheld(part: Any, solution: Any) -> Any:
    if type(part) in (list, tuple):
        return type(part)(_withheld(each, solution) for each in part)
    if isinstance(part, np.ndarray | float):
        return unfollowed(part, [solution], faults.error_for(faults.BY_PRODUCT))
    return _ByProduct(part)


def amended(
    solve: Any, report: Any, changes: dict[str, Any], by_products: Any = (), solution: Any = 0.0
) -> Any:
    """Return a library's report as the user's code gets it."""
    return solve.shown(
        Amended(solve.on_values(SEALED, Sealed, report), changes, by_products, solution)
    )


def _unless_empty(new: Any, old: Any) -> Any:
    """A library may give an empty result another shape or class than a full one."""
    if type(new) is list:
        return list(map(_unless_empty, new, old))
    return old if isinstance(old, np.ndarray | list) and not np.size(old) else new


def holds_plan(nest: Any) -> bool:
    """Tell whether a result has arrays that mean something only on the steps of this very run."""
    parts = nests.children(nest) or {}
    return type(nest) is Trajectory or any(map(holds_plan, parts.values()))


def made_real(nest: Any) -> Any:
    """Return a result with the real report in place of each `Amended`."""
    if issubclass(type(nest), Amended):
        return nest._real()
    parts = nests.children(nest) or {}
    real = [made_real(part) for part in parts.values()]
    is_same = all(map(operator.is_, real, parts.values()))
    return nest if is_same else nests.build(type(nest), parts, real)
