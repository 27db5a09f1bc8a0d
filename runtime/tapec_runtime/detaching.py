"""The edge of a call that runs undifferentiated: copies go in, and checked leaves come out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import ResultError


def detached(nest: Any) -> Any:
    """Return a nest with plain copies of its arrays and tensors. Other containers are shared."""
    return nests.map_copying(_plain_copy, nest)


def _plain_copy(leaf: Any) -> Any:
    data = leaf._bare if isinstance(leaf, Traced) else leaf  # type: ignore[attr-defined]
    return data.copy("K") if isinstance(data, np.ndarray) else data


def expected_leaves(result: Any, forms: Sequence[Any], name: str) -> list[Any]:
    """Return a result's leaves in the types that compiled code expects, or raise."""
    leaves = list(nests.leaves(result))
    if len(leaves) != len(forms) or not all(map(_has_form, leaves, forms)):
        raise ResultError(
            f"{name} returns {result!r:.60}, which its source did not tell the compiler.",
            'Have it return an array, or a tuple or dict written out; or use backend="tape".',
        )
    return [np.asarray(leaf, dtype)[()] for leaf, (dtype, _) in zip(leaves, forms, strict=True)]


def _has_form(leaf: Any, form: tuple[str | None, int | None]) -> bool:
    dtype, rank = form
    if not is_number(leaf) or rank not in (None, np.ndim(leaf)):
        return False
    return dtype is None or np.result_type(leaf).kind == np.dtype(dtype).kind


def is_number(leaf: Any) -> bool:
    is_numpys = isinstance(leaf, np.ndarray | np.generic)
    return leaf.dtype.kind in "biufc" if is_numpys else isinstance(leaf, int | float | complex)
