"""`interp1d`: SciPy's own value, with derivatives in the point, the values and the fill value.

A linear table has them in its knots too.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import interp1d

from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.interpolate import (
    KNOTS,
    Coefficients,
    along,
    sampled,
    spline_value,
    unchanging,
)
from tapec_runtime.samples import REAL, via
from tapec_runtime.tape.access import peeked


class Table(Proxy, of=[interp1d]):
    """Stands for an `interp1d`. Its `x` and `y` have the memory of the original's."""

    _SETTINGS = ("bounds_error", "fill_value")
    bounds_error, axis = described("bounds_error"), described("axis")

    def __init__(self, original: Any, x: Any, y: Any, fill_value: Any) -> None:
        self._original = original
        vars(self).update(x=x, y=y, fill_value=fill_value)
        # The object has no public record of its kind.
        self._degree = original._spline.k if original._kind == "spline" else 0
        if not self._degree and original._kind != "linear":
            raise NoRuleError(
                "interp1d has a derivative for the kinds 'linear', 'quadratic' and 'cubic'."
            )
        if self._degree > 1 and isinstance(x, Traced):
            raise NoRuleError("A spline has no derivative in its knots.", "A linear table has.")
        self._values = np.moveaxis(y, self.axis, 0) if self.axis else y
        self._coefficients = None
        if self._degree and isinstance(y, Traced):  # A spline is made once, of a copy.
            self._values = np.copy(self._values)
            if self._degree > 1:
                self._coefficients = Coefficients.through(x, self._values, self._degree)

    def __call__(self, x: Any) -> Any:
        x, fill = as_reals(x), self.fill_value
        value = interp1d.__call__(self._original, peeked(x))
        trailing = (..., *[None] * (np.ndim(self.y) - 1))
        if self._coefficients is not None:
            found = self._coefficients.at(x, 0, True)
        elif self._degree > 1:
            found = spline_value(unchanging(self._original._spline), x, 0)
            found = np.reshape(found, np.shape(x) + np.shape(self._values)[1:])
        else:
            found = self._linear(x, trailing)
        if not isinstance(fill, str) and not self.bounds_error:
            is_pair = isinstance(fill, tuple) and len(fill) == 2
            low, high = (as_array(each) for each in (fill if is_pair else (fill, fill)))
            below, above = np.asarray(x < self.x[0]), np.asarray(x > self.x[-1])
            found = np.where(below[trailing], low, np.where(above[trailing], high, found))
        return valued(value, along(found, np.ndim(x), self.axis))

    def _linear(self, x: Any, trailing: Any) -> Any:
        knots, y = self.x, self._values
        k, places = np.searchsorted(knots, x), peeked(knots)
        if np.any(places[1:] < places[:-1]):
            raise NoRuleError("interp1d has no derivative if its knots are out of order.")
        # Some tables go to np.interp, which takes the last value of a knot that is repeated.
        if self._original._call is interp1d._call_linear_np:
            after = np.searchsorted(places, peeked(x), "right")
            k = np.where(after > k + 1, after, k)
        k = np.minimum(np.maximum(k, 1), len(knots) - 1)
        start, first = knots[k - 1], y[k - 1]
        width = knots[k] - start
        if np.any(is_point := peeked(width) == 0):
            share = np.where(is_point, 1.0, (x - start) / np.where(is_point, 1.0, width))
        else:
            share = (x - start) / width
        return first + (share if np.ndim(y) == 1 else share[trailing]) * (y[k] - first)


@composite(
    interp1d, needs_tape=True, samples=[sampled(interp1d), sampled(interp1d, kind="cubic", axis=0)]
)
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Any:
    x, y = as_reals(x), as_array(y)
    settings = kind, axis, copy, bounds_error, peeked(fill_value), assume_sorted
    original = interp1d(peeked(x), peeked(y), *settings)
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], np.take(y, order, axis)
    x, y = (
        own if np.may_share_memory(theirs, peeked(own)) else valued(theirs, own)
        for theirs, own in ((original.x, x), (original.y, y))
    )
    return Table(original, x, y, fill_value)


_TABLE = interp1d(KNOTS[:4], np.sin(KNOTS[:4]), fill_value="extrapolate")


@composite(interp1d.__call__, samples=[via(lambda x: _TABLE(x), REAL(4))])
def _call(self: Any, x: Any) -> Any:
    if not isinstance(self, interp1d):
        raise NoRuleError(f"{type(self).__name__} has no derivative.")
    return Table(self, self.x, self.y, self.fill_value)(x)
