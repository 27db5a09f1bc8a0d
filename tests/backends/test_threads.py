import os

import numpy as np
import pytest

import tapec
from tapec.system import processors, threads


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
    monkeypatch.setattr(processors, "available", lambda: 48)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads._default() == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, [4]),
        ("0::/a:b", {"cpu.max": "1000 100000"}, [1]),
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/docker/hidden\n0::/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_are_read_from_either_version_of_cgroups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(processors.quotas(tmp_path)) == expected


@pytest.mark.parametrize(("quotas", "expected"), [([], 48), ([8, 3], 3), ([64], 48)])
def test_the_least_of_the_affinity_and_the_quotas_counts(monkeypatch, quotas, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(48)), raising=False)
    monkeypatch.setattr(processors, "quotas", lambda: quotas)
    assert processors.available() == expected
