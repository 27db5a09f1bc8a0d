"""The tests' environment: a cache of machine code that is not the user's, and one BLAS thread."""

import tempfile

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
