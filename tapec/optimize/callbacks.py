"""Reports progress and calls the user's callback, after each iteration."""

from __future__ import annotations

import copy
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.optimize.objective import Objective
from tapec.optimize.packing import Packing
from tapec.system.signatures import parameters_of
from tapec_runtime.introspection import signature_of

_SECONDS_BETWEEN_REPORTS = 1.0


def unpacked(result: Any, packing: Packing) -> Any:
    """Return a copy of SciPy's result, final or not, with its points and gradient as nests."""
    result = copy.copy(result)
    result.x = packing.unpack(np.ravel(result.x))
    # The one method that has `grad` uses `jac` for its constraints.
    key = "grad" if "grad" in result else "jac"
    if isinstance(result.get(key), np.ndarray) and result[key].shape == (packing.size,):
        result[key] = packing.unpack(result[key], settings=False)
    if "allvecs" in result:
        result.allvecs = list(map(packing.unpack, result.allvecs))
    return result


class Monitor:
    def __init__(
        self, objective: Objective, callback: Callable[..., Any] | None, progress: bool
    ) -> None:
        self._objective, self._callback = objective, callback
        # SciPy's own way of telling its two kinds of callback apart.
        self._wants_result = set(parameters_of(callback)) == {"intermediate_result"}
        self._count = 0
        self._next_report = -math.inf if progress else math.inf

    def callback_for(self, method: str | None) -> Callable[..., Any] | None:
        """Return what SciPy is to call. Only TNC cannot give a result, and must get the vector."""
        if self._callback is None and self._next_report == math.inf:
            return None
        if method == "trust-constr":
            return lambda vector, state: self._iteration(state, has_state=True)
        if method == "tnc" or not self._wants_result:
            return lambda vector, *more: self._iteration(vector, *more)
        return lambda intermediate_result: self._iteration(intermediate_result)

    def _iteration(self, reached: Any, *more: Any, has_state: bool = False) -> Any:
        """Take a vector or an `OptimizeResult`, whichever the method gives."""
        from scipy.optimize import OptimizeResult

        self._count += 1
        result = OptimizeResult(reached if isinstance(reached, dict) else {"x": reached})
        if time.monotonic() >= self._next_report:
            self._report(result.x)
        if self._callback is None:
            return None
        packing = self._objective.packing
        if not self._wants_result:
            if has_state and _takes_two(self._callback):
                more = (unpacked(result, packing),)
            return self._callback(packing.unpack(result.x), *more)
        result.setdefault("nit", self._count)
        if "fun" not in result:
            result.fun, _ = self._objective.state_at(result.x)
        return self._callback(intermediate_result=unpacked(result, packing))

    def _report(self, vector: np.ndarray) -> None:
        value, gradient = self._objective.state_at(vector)
        slope = "" if gradient is None else f"|gradient| {np.linalg.norm(gradient):.2e}"
        line = f"iteration {self._count:<6}value {value:<16.10g}{slope}"
        print(line.rstrip(), file=sys.stderr, flush=True)
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS


def _takes_two(callback: Callable[..., Any]) -> bool:
    try:
        signature_of(callback).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # It has no signature.
        pass
    return True
