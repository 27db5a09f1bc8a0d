"""The one lock under which anything is compiled.

Compiling changes what all threads share: caches, LLVM, the recursion limit and the filters of
warnings. With one lock there is no order to get wrong. It is held across a fork, so that a child
never inherits a half-finished compile. None of the user's code runs under it.
"""

from __future__ import annotations

import os
import threading

compiling = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )
