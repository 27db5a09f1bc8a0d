"""Keeps the tests' machine code out of the user's own cache, and the user's out of the tests."""

import tempfile

import pytest


def pytest_configure(config):
    # Not a fixture, since importing a test module may already compile something.
    cache = tempfile.TemporaryDirectory(prefix="tapec-tests-")
    environment = pytest.MonkeyPatch()
    environment.setenv("TAPEC_CACHE_DIR", cache.name)
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)
