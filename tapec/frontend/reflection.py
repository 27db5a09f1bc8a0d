"""Tells which functions look names up in the frame of the code that calls them."""

from __future__ import annotations

from types import CodeType
from typing import Any

_READERS = {
    "pandas": ("eval", "query"),
    "numexpr": ("evaluate",),
    "patsy": ("dmatrix", "dmatrices"),
    "statsmodels": ("from_formula",),
}
#: All their names, for a method whose class is not known.
NAMES = frozenset(name for names in _READERS.values() for name in names)


def reads_its_caller(function: Any) -> bool:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package in _READERS and getattr(function, "__name__", "") in _READERS[package]


def reads_frames(code: CodeType) -> bool:
    """Tell whether code reads the variables of some frame, which may be any caller's."""
    return not {"f_locals", "f_globals"}.isdisjoint(code.co_names)
