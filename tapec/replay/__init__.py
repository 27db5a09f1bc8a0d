"""Writes what one call of a function did as straight-line Python, for `backend="replay"`.

The call runs on the tape, with a listener for its decisions. Each operation on a recorded value
becomes an assignment, and each decision a check. Everything else is a constant. The result is an
ordinary function, which goes through the compiler like any other.
"""

from tapec.replay.transcripts import Transcript, transcribe

__all__ = ["Transcript", "transcribe"]
