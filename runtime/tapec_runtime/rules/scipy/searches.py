"""Searches for neighbours. Which points they choose is piecewise constant."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import spatial

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_reals
from tapec_runtime.rules.solving.plain_values import bare
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import REAL, via
from tapec_runtime.tape.access import peeked


class Tree(Substitute):
    """Stands for a k-d tree of points that carry a derivative."""

    def __init__(self, tree: Any, data: Any) -> None:
        self._tree, self.data, self.n, self.m = tree, data, tree.n, tree.m

    def query_pairs(self, *args: Any, **kwargs: Any) -> Any:
        return self._tree.query_pairs(*peeked(args), **peeked(kwargs))

    def query_ball_point(self, *args: Any, **kwargs: Any) -> Any:
        return self._tree.query_ball_point(*peeked(args), **peeked(kwargs))

    def query(self, x: Any, k: Any = 1, eps: float = 0, p: Any = 2, **options: Any) -> Any:
        if self._tree.boxsize is not None:
            raise NoRuleError("The distances of a periodic k-d tree have no derivative.")
        x = as_reals(x)
        distances, places = self._tree.query(bare(x), k, eps, p, **peeked(options))
        # A point's distance from itself stays zero, and that of a missing neighbour infinite.
        varies = np.asarray((distances > 0) & (places < self.n))
        x = x if np.ndim(places) < np.ndim(x) else x[..., None, :]
        gaps = np.where(varies[..., None], x - self.data[np.minimum(places, self.n - 1)], 1.0)
        return np.where(varies, np.linalg.norm(gaps, p, axis=-1), distances)[()], places


def _register(kind: Any) -> None:
    @composite(
        kind,
        needs_tape=True,
        samples=[
            via(lambda a: kind(a).query(a, 2)[0], REAL(4, 2)),
            via(lambda a, x: kind(a).query(x)[0], REAL(4, 2), REAL(2)),
        ],
    )
    def tree(data: Any, *args: Any, **kwargs: Any) -> Any:
        data = np.copy(as_reals(data))
        return Tree(kind(bare(data), *args, **peeked(kwargs)), data)


_register(spatial.KDTree)
_register(spatial.cKDTree)
