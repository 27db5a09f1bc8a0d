"""How many threads machine code may use. Importing this loads nothing heavy."""

from __future__ import annotations

import ctypes
import numbers
import os

from tapec.system import processors
from tapec_runtime.errors import OptionError

MAX_THREADS = 64
_DEFAULT_CAP = 16  # Memory bandwidth runs out well before the cores of a large machine do.


def _default() -> int:
    # Schedulers and process pools set this to share a machine out. It may be a list.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cap = int(asked) if asked.isdecimal() and int(asked) else _DEFAULT_CAP
    return min(processors.available(), cap, MAX_THREADS)


# Machine code reads this as each parallel loop starts.
count = ctypes.c_int64(_default())


def set_num_threads(n: int) -> int:
    """Set how many threads machine code may use. Results do not depend on it.

    The default is the number of CPUs that the process's affinity and cgroup allow, up to 16 or to
    `OMP_NUM_THREADS`. NumPy's BLAS keeps its own setting.

    Parameters
    ----------
    n : int
        At least 1. More than 64 count as 64.

    Returns
    -------
    int
        The former limit.

    Examples
    --------
    >>> import tapec
    >>> former = tapec.set_num_threads(1)
    >>> tapec.set_num_threads(former)
    1
    """
    if isinstance(n, bool) or not isinstance(n, numbers.Integral) or n < 1:
        raise OptionError(f"The number of threads must be a positive integer, not {n!r}.")
    former, count.value = count.value, min(int(n), MAX_THREADS)
    return former
