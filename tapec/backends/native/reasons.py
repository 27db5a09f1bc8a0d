"""Puts the reason why a statement is not machine code in the user's words."""

from __future__ import annotations

import sys

from tapec.backends.native.loading import routines
from tapec.ir import nodes as ir
from tapec_runtime import kernels, packages
from tapec_runtime.registry import operation_name

_OF_UNKNOWN_TYPE = "it uses a value whose type is known only as the code runs"
_BOOKKEEPING = (sys.getrecursionlimit, routines.draw_addresses, dict)


def in_users_words(statement: ir.Statement, reason: str) -> str | None:
    """Returns None for a statement of tapec's own that takes no time to speak of."""
    if not isinstance(statement, ir.Call):
        return reason
    function = statement.function
    if any(function is each for each in _BOOKKEEPING) and not statement.origin.site:
        return None
    if not reason.startswith("it has "):
        return reason
    if hasattr(function, "name") and not hasattr(function, "__name__"):
        return f".{function.name}(){reason[2:]}"
    if any(function is each for each in (kernels.plain, kernels.indexable, kernels.has_item)):
        return _OF_UNKNOWN_TYPE
    if function is getattr or function is list:
        return (
            "it reads an attribute of a Python object" if function is getattr else "it makes a list"
        )
    if packages.is_own(function):
        is_check = function.__module__ == kernels.pandas_checks.__name__
        return _OF_UNKNOWN_TYPE if is_check else f"a step of its derivative{reason[2:]}"
    return f"{operation_name(function)}{reason[2:]}"
