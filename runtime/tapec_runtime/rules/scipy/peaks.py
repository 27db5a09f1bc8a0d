"""Searches for the peaks of a signal, whose places are piecewise constant."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.solving.plain_values import bare, unfollowed
from tapec_runtime.samples import REAL, via
from tapec_runtime.tape.access import peeked


def _sampled(x: Any) -> Any:
    _, found = signal.find_peaks(x / 9 + np.array([0, 2, 0, 3, 1]), height=0, prominence=0)
    return found["peak_heights"] * found["prominences"]


@composite(signal.find_peaks, needs_tape=True, samples=[via(_sampled, REAL(5))])
def _find_peaks(x: Any, *args: Any, **kwargs: Any) -> Any:
    x = as_array(x)
    peaks, found = signal.find_peaks(bare(x), *peeked(args), **peeked(kwargs))
    for name, values in found.items():
        if name == "peak_heights":
            found[name] = x[peaks]
        elif name == "prominences":
            found[name] = x[peaks] - np.maximum(x[found["left_bases"]], x[found["right_bases"]])
        elif values.dtype.kind == "f":
            refusal = NoRuleError(f"The `{name}` of find_peaks have no derivative.")
            found[name] = unfollowed(values, [x, *args, *kwargs.values()], refusal)
    return peaks, found
