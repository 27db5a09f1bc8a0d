"""The tracing budget: bounds the work on one function, so that a call never seems to hang.

One call into an installed package may lead to thousands of its functions. They are inlined like the
user's own while that is cheap, then only where an active value goes, and then not at all.

Under `backend="auto"` there is also an *allowance*. The tape runs a statement some hundred times in
the time that it takes to compile one, so only those in long loops are cheap at the first call.
"""

from __future__ import annotations

import functools
import math
import re
from typing import Any

#: How many statements may be traced, counting each time that one is traced again.
MOST_STEPS = 200_000
#: How many of those may be installed packages': before they are opened only at need, and in all.
CHEAP_VISITS, MOST_VISITS = 2_000, 20_000
#: The allowance of a first call, which takes about a second to use up.
FIRST_ALLOWANCE = 2_500
#: A statement that runs this often in a call is worth compiling at once.
LONG_LOOP = 100
_COST_IN_LONG_LOOP = 0.05
# The later stages take about as long for each operation as tracing does for this many statements.
_COST_OF_OPERATION = 1.6


class Effort:
    def __init__(self, file: str, allowance: float = math.inf) -> None:
        """If the differentiated function's `file` is installed, its package is the user's own."""
        self.steps = self.visits = 0
        self.allowance = self._granted = allowance
        self._home = installed_package(file)

    @property
    def is_over_budget(self) -> bool:
        is_earned = FIRST_ALLOWANCE < self._granted < math.inf
        return self.visits >= (self._granted if is_earned else CHEAP_VISITS)

    def is_foreign(self, code: Any) -> bool:
        return installed_package(code.co_filename) not in ("", self._home)

    def step(self, code: Any, repeats: float) -> bool:
        """Count a statement of `code` that runs about so often in each call.

        Tells whether that has just used up the budget.
        """
        was_over_budget = self.is_over_budget
        self.steps += 1
        self.visits += self.is_foreign(code)
        self.allowance -= _COST_IN_LONG_LOOP if repeats >= LONG_LOOP else 1
        return self.is_over_budget and not was_over_budget

    def can_finish(self, operations: int, looped: float) -> bool:
        """Tell whether a traced program is small, or runs long enough to be worth its size."""
        is_small = operations * _COST_OF_OPERATION <= self._granted
        return is_small or looped >= LONG_LOOP * operations / 10

    def excess(self) -> str | None:
        """Say which limit has been passed, if any."""
        if self.visits > MOST_VISITS:
            return "A differentiated value goes too far into an installed package to compile."
        if self.steps > MOST_STEPS:
            return f"The compiler has traced {MOST_STEPS:,} statements, and is not done."
        return None


@functools.cache
def installed_package(path: str) -> str:
    """Return the top-level name under which a file is installed, or nothing if it is not."""
    found = re.search(r"[\\/](?:site|dist)-packages[\\/](\w+)", path)
    return found[1] if found else ""
