"""Calls the library functions that look names up in their caller's frame, as pandas's `query` does.

Between them and the user's frame lie tapec's own, so each gets a frame with the user's variables.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import FrameType
from typing import Any

from tapec.fallback.routes import Function, is_float_array
from tapec_runtime.tape.access import exposed

_CALL = compile("__tapec_function__(*__tapec_args__, **__tapec_kwargs__)", "<tapec call>", "eval")


def called_from(frame: FrameType, function: Function) -> Function:
    """Return `function`, to be called as if by `frame`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        own = {"__tapec_function__": function, "__tapec_args__": args, "__tapec_kwargs__": kwargs}
        return eval(_CALL, _exposed(frame.f_globals), _exposed(frame.f_locals) | own)

    return call


def _exposed(variables: Mapping[str, Any]) -> dict[str, Any]:
    """A plain array that holds active values becomes a tensor, which cannot escape unseen."""
    return {name: exposed(x) if is_float_array(x) else x for name, x in variables.items()}
