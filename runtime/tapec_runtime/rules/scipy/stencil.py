"""The derivative of a special function in a parameter for which there is no closed form.

These functions are analytic in the parameter, so a central difference of order eight, with a step
matched to the function's own scale, gives about ten digits. It can be differentiated again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import nondifferentiable

_OFFSETS = np.array([1.0, 2.0, 3.0, 4.0])
_WEIGHTS = np.array([4 / 5, -1 / 5, 4 / 105, -1 / 280])


@nondifferentiable
def step_for(rate: Any) -> Any:
    """Return a power of two, which adds to a parameter with next to no rounding."""
    return np.exp2(
        np.floor(np.log2(0.05 / np.clip(np.nan_to_num(rate), 1e-300, 1e300))), dtype=float
    )


def parameter_slope(function: Any, position: int, args: Any, rate: Any) -> Any:
    """Return the derivative of `function(*args)` in one argument.

    The function changes by a factor of at most e as that argument moves by `1 / rate`.
    """
    step = step_for(rate)
    offsets = np.expand_dims(step, -1) * _OFFSETS
    wide = [np.expand_dims(arg, -1) for arg in args]
    before, after = wide[:position], wide[position + 1 :]
    ahead = function(*before, wide[position] + offsets, *after)
    behind = function(*before, wide[position] - offsets, *after)
    return (ahead - behind) @ _WEIGHTS / step
