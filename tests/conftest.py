"""The tests' environment: a cache of machine code that is not the user's, and one BLAS thread."""

import signal
import tempfile
import threading

import pytest


def pytest_configure(config):
    # Not a fixture, since importing a test module may already compile something.
    cache = tempfile.TemporaryDirectory(prefix="tapec-tests-")
    environment = pytest.MonkeyPatch()
    environment.setenv("TAPEC_CACHE_DIR", cache.name)
    # With a test process on every core, BLAS's spinning threads slow small problems a hundredfold.
    environment.setenv("OPENBLAS_NUM_THREADS", "1")
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture
def ctrl_c():
    """Give a timer that interrupts the main thread, shortly after it is started."""
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    # A job that a shell has put in the background ignores the signal, and would loop for ever.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    signal.signal(signal.SIGINT, former)
