"""The user's function as a library's solver calls it, while the tape is recording.

The solver gives and gets plain values. The function may keep what it computes from a trial point,
and that has no derivative, so the point is handed over as a value that raises if one is asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime import faults, kernels
from tapec_runtime.nests import list_leaves
from tapec_runtime.rules.proxies import Proxy
from tapec_runtime.rules.solving import switches
from tapec_runtime.rules.solving.plain_values import bare, unfollowed
from tapec_runtime.tape.access import copied, is_active
from tapec_runtime.tape.graph import plain

# At least this many of the solver's calls are made again, to see that they give the same.
_SAMPLES = 8


class Trials:
    def __init__(self, function: Callable[..., Any], examples: Sequence[Any], moving: Any) -> None:
        self._function, self._is_steered = function, isinstance(moving, int)
        self._moving = moving if self._is_steered else None if moving is None else 0
        self._sources = [*examples] if self._is_steered else [*(moving or ())]
        #: Between them, these depend on every active value that the calls so far have read.
        self.inputs: list[Any] = self._sources
        self._kept = faults.error_for(faults.TRIAL_KEPT)
        self._count, self._stride = 0, 1
        self._samples: list[tuple[list[Any], np.ndarray]] = []

    def __call__(self, *args: Any) -> Any:
        given, before, at = list(args), [*map(copied, args)], self._moving
        link = unfollowed(0.0, self.inputs, self._kept)
        if at is not None:
            sources = self.inputs if self._is_steered else self._sources
            trial = unfollowed(args[at], sources, self._kept)
            given[at] = np.copy(trial) if isinstance(args[at], np.ndarray) else trial
        found, deciders = switches.with_deciders(self._function, *given)
        self.inputs = [link, *filter(is_active, [*list_leaves(found), *deciders])]
        if at is not None and isinstance(args[at], np.ndarray):
            after = bare(given[at])
            if not np.array_equal(after, before[at], equal_nan=True):
                args[at][...] = after
        result = _plain_result(found)
        if at is not None:
            self._sample(before, result)
        return result

    def _sample(self, args: list[Any], result: Any) -> None:
        if self._count % self._stride == 0:
            self._samples.append((args, _numbers_in(result)))
            if len(self._samples) == 2 * _SAMPLES:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._count += 1

    def are_repeatable(self) -> bool:
        """Tell whether the calls give the same in another order, as they do with no memory."""
        samples = [each for each in self._samples[::-1] if np.all(np.isfinite(each[1]))]
        # A boundary-value solver calls with more and more points.
        alike = [[x for _, x in samples if x.shape == result.shape] for _, result in samples]
        sizes = [np.max(np.abs(results), axis=0) for results in alike]
        return all(
            np.all(
                np.abs(_numbers_in(_plain_result(self._function(*args))) - result)
                <= 1e-4 * size + 1e-9 * np.max(size, initial=0)
            )
            for (args, result), size in zip(samples, sizes, strict=True)
        )


def _plain_result(found: Any) -> Any:
    if isinstance(found, Proxy):
        return found._left_behind()
    if type(found) in (tuple, list):
        return type(found)(map(_plain_result, found))
    return copied(plain(found))


def _numbers_in(result: Any) -> np.ndarray:
    parts = [np.ravel(kernels.array(leaf)) for leaf in list_leaves(result)]
    return np.concatenate([np.zeros(0), *(each for each in parts if each.dtype.kind in "biufc")])
