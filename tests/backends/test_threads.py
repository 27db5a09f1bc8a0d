import numpy as np
import pytest

import tapec
from tapec.system import threads


def test_the_former_limit_is_returned():
    former = tapec.set_num_threads(np.int64(3))
    assert tapec.set_num_threads(10**30) == 3
    assert tapec.set_num_threads(former) == threads.MAX_THREADS


@pytest.mark.parametrize("n", [0, -1, 2.0, "2", None, True])
def test_anything_but_a_positive_integer_is_refused(n):
    with pytest.raises(ValueError, match="positive integer"):
        tapec.set_num_threads(n)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", 16), ("1", 1), ("4,2", 4), ("32", 32), ("99", 48), ("0", 16), ("x", 16)],
)
def test_the_default_follows_the_cores_and_openmp(monkeypatch, setting, expected):
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda pid: range(48), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads._default() == expected
