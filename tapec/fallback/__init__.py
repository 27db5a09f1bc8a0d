"""The fallback: differentiates any Python by running it, instrumented, on the tape.

`instrument` rewrites a function so that what it does goes through `hooks`. Those follow active
values through plain arrays and into callees, and `record` turns one such run into a pullback.
"""

import tapec.fallback.hooks  # noqa: F401
from tapec.fallback.calls import callee
from tapec.fallback.instrument import plan_of
from tapec.fallback.recording import Recording, is_recording, record
from tapec.fallback.run import call_on_tape
from tapec.fallback.session import CompiledCall, Order, Path

__all__ = [
    "CompiledCall",
    "Order",
    "Path",
    "Recording",
    "call_on_tape",
    "callee",
    "is_recording",
    "plan_of",
    "record",
]
