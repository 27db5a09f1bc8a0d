"""What `backend="auto"` does about a kind of call that does not compile whole, as its calls add up.

The first gradient comes by the cheapest sure way. Compiling is tried again, with more effort and
with what the tape has seen, in proportion to the work that the tape has done.
"""

from __future__ import annotations

from tapec_runtime.errors import CompileError

#: The tape's work, in operations, before the second attempt, and what that may trace.
WORK_BEFORE_RETRY, SECOND_ALLOWANCE = 25_000, 6_000
#: The work for each statement that a later attempt may trace.
_WORK_PER_STATEMENT = 300
#: The tape's work, about a second of it, before it is worth a word, and that of a slow call.
WORK_BEFORE_WARNING, LEAST_SLOW_WORK = 200_000, 500
#: About what a unit of that work takes in library code. It counts towards machine code too.
SECONDS_PER_WORK = 2e-5
# A call that takes less is not worth a trial of another engine.
_NOTICEABLE_SECONDS = 1e-3


class Record:
    """What the calls of one specialisation have cost."""

    def __init__(self, allowance: float, has_rival: bool) -> None:
        """With `has_rival`, it is compiled, but the tape's stretches may be quicker."""
        self.allowance, self.work, self.misses = allowance, 0, 0
        #: The times of its own calls, and of the tape's in their place. None once one has won.
        self.race: tuple[list[float], list[float]] | None = ([], []) if has_rival else None
        self.prefers_tape = False

    def next_allowance(self, error: CompileError, has_left_out: bool) -> float | None:
        """Return the effort for another attempt, if the calls have earned one that may succeed."""
        if self.allowance < SECOND_ALLOWANCE:
            return SECOND_ALLOWANCE if self.work >= WORK_BEFORE_RETRY else None
        if has_left_out:  # The tape has now taken more branches.
            return (
                self.allowance if self.work >= _WORK_PER_STATEMENT * self.allowance / 30 else None
            )
        wanted = 4 * self.allowance
        is_earned = error.is_postponed and self.work >= _WORK_PER_STATEMENT * wanted
        return wanted if is_earned else None

    def timed(self, seconds: float) -> None:
        """Hear how long a call took. The first two of each engine may have compiled something."""
        if self.race is None:
            return
        own, taped = self.race
        (taped if self.prefers_tape else own).append(seconds)
        if len(taped) == 3 or (taped and sum(taped) > 1 + 10 * sum(own)):
            self.prefers_tape, self.race = min(taped) < min(own), None
        elif len(own) >= 2 and not taped:
            self.prefers_tape = min(own[1:][-2:]) > _NOTICEABLE_SECONDS
            del own[:-2]
