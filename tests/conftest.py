"""The tests' environment: a cache of their own, one BLAS thread, and a compiler that is checked."""

import gc
import signal
import tempfile
import threading
import traceback

import pytest

from tapec.ir import verifier
from tapec.system import notices
from tapec_runtime.errors import InternalError


def pytest_configure(config):
    # Not a fixture, since importing a test module may already compile something.
    cache = tempfile.TemporaryDirectory(prefix="tapec-tests-")
    environment = pytest.MonkeyPatch()
    environment.setenv("TAPEC_CACHE_DIR", cache.name)
    # With a test process on every core, BLAS's spinning threads slow small problems a hundredfold.
    environment.setenv("OPENBLAS_NUM_THREADS", "1")
    environment.setattr(verifier, "after_every_pass", True)
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Hide what earlier modules left from the collector, whose searches would take seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def crashes():
    """Fail a test in which the compiler crashes, even if it takes that for a refusal.

    A test that provokes a crash empties this list.
    """
    found = []

    def noted(error, *args):
        super(InternalError, error).__init__(*args)
        found.append(f"{error}\n{traceback.format_exc()}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InternalError, "__init__", noted)
        patch.setattr(notices, "_given", set())  # A warning may have been given in another test.
        yield found
    assert not found, found[0]


@pytest.fixture
def ctrl_c():
    """Give a timer that interrupts the main thread, shortly after it is started."""
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    # A job that a shell has put in the background ignores the signal, and would loop for ever.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    signal.signal(signal.SIGINT, former)
