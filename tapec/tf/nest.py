"""`tf.nest`: as in TensorFlow, a dict's leaves come in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tapec.tf.namespaces import refusing
from tapec_runtime import nests
from tapec_runtime.errors import OptionError

__getattr__ = refusing(__name__)


def _keys(structure: Any, parts: dict[Any, Any]) -> list[Any]:
    return sorted(parts) if isinstance(structure, dict) else list(parts)


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    nests.check_depth(structure)
    return _flattened(structure)


def _flattened(structure: Any) -> list[Any]:
    parts = nests.children(structure)
    if parts is None:
        return [structure]
    return [leaf for key in _keys(structure, parts) for leaf in _flattened(parts[key])]


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    def pack(node: Any, leaves: Iterator[Any]) -> Any:
        parts = nests.children(node)
        if parts is None:
            return next(leaves)
        packed = {key: pack(parts[key], leaves) for key in _keys(node, parts)}
        return nests.build(type(node), parts, [packed[key] for key in parts])

    if (count := len(flatten(structure))) != len(flat_sequence):
        raise OptionError(f"The structure has {count} leaves, not {len(flat_sequence)}.")
    return pack(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    outlines = [nests.map_leaves(lambda leaf: None, each) for each in structure]
    if any(outline != outlines[0] for outline in outlines):
        raise OptionError(f"The structures differ: {outlines}.")
    return pack_sequence_as(structure[0], list(map(func, *map(flatten, structure))))
