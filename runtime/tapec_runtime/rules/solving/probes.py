"""The probe: one arbitrary mixture of a function's derivatives, for a plan to be made by.

Steps that suit a solution need not suit its derivatives. The state may be at rest, or two controls
may be equal, so that it sees no switch between them. The mixture has no such coincidences.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime.kernels import constant

Rate = Callable[[Any, Any], Any]


def blocks_for(order: int) -> int:
    """Return how many times as long a probed state is. Probes stop at the second order."""
    return 2 if order == 1 else 4


def probed(solve: Any, rate: Rate) -> Rate:
    """Return the rate of a state that has its probes after it, as a constant."""
    once = _doubled(solve, rate)
    whole = once if solve.order == 1 else _doubled(solve, once)

    def probed_rate(t: Any, z: Any) -> Any:
        slopes = constant(whole(t, z))
        count = len(slopes) // blocks_for(solve.order)
        # An infinite slope is the formula's to find. Here it would only stop the plan.
        slopes[count:] = np.where(np.isfinite(slopes[count:]), slopes[count:], 0.0)
        return slopes

    return probed_rate


def _doubled(solve: Any, rate: Rate) -> Rate:
    def doubled(t: Any, z: Any) -> Any:
        n = len(z) // 2
        return np.concatenate(solve.pushed(lambda y: rate(t, y), (z[:n],), (z[n:],), True))

    return doubled
