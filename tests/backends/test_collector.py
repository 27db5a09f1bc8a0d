import gc
import subprocess
import sys

import pytest

from tapec.system import collector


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


FIRST_CALL = """
import gc, weakref, numpy as np, tapec

def f(x):
    total = 0.0
    for value in x:
        total = np.sin(total + value)
    return total

{before}
frozen, x = gc.get_freeze_count(), np.ones(3)
tapec.grad(f)(x)
argument = weakref.ref(x)
del x
gc.collect(1)
assert argument() is None
assert gc.get_freeze_count() > frozen // 2 or not frozen
"""


@pytest.mark.parametrize("before", ["", "gc.freeze()"])
def test_importing_the_compiler_neither_keeps_an_argument_nor_thaws_the_users_objects(before):
    subprocess.run([sys.executable, "-c", FIRST_CALL.format(before=before)], check=True)
