"""The one lock under which anything is compiled.

Compiling changes what all threads share: caches, LLVM, the recursion limit and the filters of
warnings. With one lock there is no order to get wrong. It is held across a fork, so that a child
never inherits a half-finished compile. None of the user's code runs under it.
"""

from __future__ import annotations

from tapec_runtime.locks import held_across_fork

compiling = held_across_fork()
