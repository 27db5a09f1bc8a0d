import pytest

from tests.agreement import assert_agrees, programs_in
from tests.transforms import writes


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize("f", programs_in(writes), ids=lambda f: f.__name__)
def test_agrees_with_differences(f, backend):
    assert_agrees(f, backend)
