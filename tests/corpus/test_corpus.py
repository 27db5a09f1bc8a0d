"""Every corpus program and pitfall, on every backend."""

from pathlib import Path

import pytest

import tapec
from tests.corpus.refusals import REFUSALS, is_refused
from tests.corpus.run import collect

FOLDER = Path(__file__).parent
CASES = collect(FOLDER, "programs") | collect(FOLDER, "pitfalls")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["auto", "tape", "numpy", "native"])
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_right_unless_it_is_a_known_refusal(name, backend):
    if is_refused(name, backend):
        with pytest.raises(tapec.CompileError, match=REFUSALS[name]):
            CASES[name](backend)
    else:
        assert CASES[name](backend) is None
