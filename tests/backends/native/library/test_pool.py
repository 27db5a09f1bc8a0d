import ctypes
import ctypes.util
import functools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapec
from tapec.backends.native import library
from tapec.backends.native.loading.symbols import Symbols
from tests.backends.native.library.calling import compile_text

BODY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
TEXT = """
define void @tally(ptr %counts, i64 %chunk) {
  %p = getelementptr i64, ptr %counts, i64 %chunk
  atomicrmw add ptr %p, i64 1 seq_cst
  ret void
}
define void @nested(ptr %counts, i64 %chunk) {
  call void @tapec.parallel_for(ptr @tally, ptr %counts, i64 5, ptr null)
  ret void
}
define void @run(ptr %body, ptr %context, i64 %chunks) {
  call void @tapec.parallel_for(ptr %body, ptr %context, i64 %chunks, ptr null)
  ret void
}
"""


@functools.cache
def code():
    return compile_text(library.link(TEXT), Symbols())


def parallel_for(body, context, chunks, prototype=ctypes.CFUNCTYPE):
    run = prototype(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(code().address("run"))
    run(body, context, chunks)


def tally(chunks, body="tally", **options):
    counts = np.zeros(chunks + 1, np.int64)
    parallel_for(code().address(body), counts.ctypes.data, chunks, **options)
    return counts.tolist()


def threads_that_meet(count):
    """Run chunks that each wait for all the others, and return how many threads took part."""
    barrier, met = threading.Barrier(count, timeout=20), set()

    def meet(context, chunk):
        barrier.wait()
        met.add(threading.get_ident())

    parallel_for(BODY(meet), None, count)
    return len(met)


@pytest.fixture(autouse=True)
def four_threads():
    former = tapec.set_num_threads(4)
    yield
    tapec.set_num_threads(former)


@pytest.mark.parametrize("prototype", [ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE], ids=["free", "gil"])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_chunk_runs_once(threads, prototype):
    tapec.set_num_threads(threads)
    for chunks in [0, 1, 2, 3, 8, 101] * 200:
        assert tally(chunks, prototype=prototype) == [1] * chunks + [0]


def test_sleeping_workers_are_woken():
    for _ in range(3):
        assert threads_that_meet(4) == 4
        time.sleep(0.02)


def test_one_thread_means_the_caller_alone():
    tapec.set_num_threads(1)
    seen = set()
    parallel_for(BODY(lambda context, chunk: seen.add(threading.get_ident())), None, 200)
    assert seen == {threading.get_ident()}


def test_loops_may_nest():
    assert tally(9, "nested") == [9] * 5 + [0] * 5


def test_callers_may_race():
    code()
    sizes = [2, 3, 50, 1000] * 300
    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(lambda n: tally(n) == [1] * n + [0], sizes))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_workers_of_its_own():
    assert threads_that_meet(3) == 3
    if (child := os.fork()) == 0:
        met = 0
        try:
            met = threads_that_meet(3)
        finally:
            os._exit(met)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert threads_that_meet(3) == 3


def in_a_new_process(code, first="", **environment):
    script = f"{first}\nfrom {__name__} import *\ntapec.set_num_threads(3)\n{code}"
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_no_worker_is_left_at_a_fork():
    code = """
count = lambda: len(os.listdir("/proc/self/task"))
alone = count()
for _ in range(20):
    assert tally(50) == [1] * 50 + [0] and count() == alone + 2
    if not (child := os.fork()):
        os._exit(0)
    assert count() == alone
    os.waitpid(child, 0)
"""
    in_a_new_process(code)


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinities")
def test_workers_are_not_confined_to_the_core_that_openmp_pins():
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2 or not (openmp := ctypes.util.find_library("gomp")):
        pytest.skip("needs two cores, and GNU's OpenMP")
    code = """
barrier, seen = threading.Barrier(2, timeout=20), []
def look(context, chunk):
    barrier.wait()
    seen.append(len(os.sched_getaffinity(0)))
parallel_for(BODY(look), None, 2)
print(*sorted(seen))
"""
    first = f"import ctypes; ctypes.CDLL({openmp!r}).omp_get_num_places()"
    assert in_a_new_process(code, first, OMP_PROC_BIND="true") == f"1 {len(cpus)}"


def test_python_exits_cleanly_while_workers_poll():
    in_a_new_process("tally(99)")
