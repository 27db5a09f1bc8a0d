import gc

import pytest

from tapec.backends import collector


def test_a_pause_ends_even_with_an_error():
    with pytest.raises(KeyError), collector.paused():
        with collector.paused():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


def test_a_collector_that_the_user_stopped_stays_stopped():
    gc.disable()
    try:
        with collector.paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
