"""Every corpus program and pitfall, on every backend."""

from pathlib import Path

import pytest

import tapec
from tapec_runtime.errors import InternalError
from tests.corpus.run import collect

FOLDER = Path(__file__).parent
CASES = collect(FOLDER, "programs") | collect(FOLDER, "pitfalls")

# The strict backends may refuse these, and no others.
NEED_THE_TAPE = {
    "callee_without_source",
    "global_rebound_between_calls",
    "jitter_after_failed_cholesky",
    "mortgage_pool",
    "predator_prey",
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["auto", "tape", "numpy", "native"])
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_right(name, backend):
    try:
        assert CASES[name](backend) is None
    except InternalError:
        raise
    except tapec.CompileError:
        if name not in NEED_THE_TAPE or backend not in ("numpy", "native"):
            raise
        pytest.skip("only the tape can run this")
