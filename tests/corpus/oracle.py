"""Judge a claimed gradient of a corpus program against finite differences."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

PASS_MARK = 1e-5
STEP = 5e-5
DIRECTIONS = 3

Path = tuple[Any, ...]


def children(node: Any) -> dict[Any, Any] | None:
    """Return the parts of a nest by key, or None for a leaf."""
    if isinstance(node, dict):
        return dict(node)
    if isinstance(node, (list, tuple)):
        return dict(enumerate(node))
    if dataclasses.is_dataclass(node):
        return {f.name: getattr(node, f.name) for f in dataclasses.fields(node)}
    return None


def leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every leaf of a nest with the keys that lead to it."""
    parts = children(node)
    if parts is None:
        yield path, node
    else:
        for key, part in parts.items():
            yield from leaves(part, (*path, key))


def replaced(node: Any, path: Path, leaf: Any) -> Any:
    """Return the nest with the leaf at ``path`` exchanged."""
    parts = children(node)
    if parts is None:
        return leaf
    parts[path[0]] = replaced(parts[path[0]], path[1:], leaf)
    if isinstance(node, dict):
        return parts
    if dataclasses.is_dataclass(node):
        return type(node)(**parts)
    return getattr(type(node), "_make", type(node))(parts.values())


def matches(claim: Any, value: Any) -> bool:
    """Tell whether ``claim`` is finite, real, and nested and shaped like ``value``."""
    got, want = children(claim), children(value)
    if got is None and want is None:
        array = np.asarray(claim)
        return (
            array.dtype.kind in "fi"
            and array.shape == np.shape(value)
            and bool(np.isfinite(array).all())
        )
    if got is None or want is None or type(claim) is not type(value) or got.keys() != want.keys():
        return False
    return all(matches(got[key], want[key]) for key in want)


def slopes(module: ModuleType, step: float = STEP) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    """Yield, for each differentiated leaf, its path, some directions and the slope along each."""
    args = module.make_args()
    rng = np.random.default_rng(0)

    def central(path: Path, leaf: Any, direction: np.ndarray, h: float) -> float:
        moved = (leaf + s * direction for s in (h, -h))
        points = (
            replaced(args, path, x if isinstance(leaf, np.ndarray) else float(x)) for x in moved
        )
        ahead, behind = (float(module.loss(*copy.deepcopy(point))) for point in points)
        return (ahead - behind) / (2 * h)

    for position in module.WRT:
        for path, leaf in leaves(args[position], (position,)):
            shape = (DIRECTIONS if np.size(leaf) > 1 else 1, *np.shape(leaf))
            directions = rng.uniform(0.5, 1.0, shape) * rng.choice([-1.0, 1.0], shape)
            h = step * max(1.0, float(np.mean(np.abs(leaf))))
            found = [
                (4 * central(path, leaf, d, h / 2) - central(path, leaf, d, h)) / 3
                for d in directions
            ]
            yield path, directions, np.array(found)


@functools.cache
def known_slopes(module: ModuleType) -> list[tuple[Path, np.ndarray, np.ndarray]]:
    """Return the slopes, found once for all the backends."""
    return list(slopes(module))


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """Return the largest difference over the largest magnitude; infinite if not finite."""
    scale = max(np.abs(got).max(), np.abs(want).max(), np.finfo(float).tiny)
    error = float(np.abs(got - want).max() / scale)
    return error if math.isfinite(error) else math.inf


def check(module: ModuleType, gradient_fn: Callable[..., Any]) -> float:
    """Return the worst relative error, over leaves, of ``gradient_fn(*module.make_args())``.

    The gradient is a tuple with one entry per position in ``module.WRT``. Each leaf is judged
    on its own scale. A wrong structure or shape, or a value that is not finite, gives infinity.
    """
    args = module.make_args()
    claim = gradient_fn(*copy.deepcopy(args))
    if not matches(claim, tuple(args[position] for position in module.WRT)):
        return math.inf
    claimed = dict(leaves(dict(zip(module.WRT, claim, strict=True))))
    return max(
        relative_error(np.array([np.sum(np.asarray(claimed[path]) * d) for d in directions]), found)
        for path, directions, found in known_slopes(module)
    )
