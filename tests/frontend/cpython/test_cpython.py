"""Python means to the front end, and to the tape, just what it means to CPython."""

import pytest

from tests.agreement import programs_in
from tests.frontend.cpython import (
    attributes,
    construction,
    containers,
    effects,
    generators,
    handlers,
    harness,
    iterators,
    models,
    operators,
    overwrites,
    state,
)

MODULES = (
    *(attributes, construction, containers, effects, generators, handlers, iterators, models),
    *(operators, overwrites, state),
)
SCENARIOS = [scenario for module in MODULES for scenario in programs_in(module)]


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_agrees_with_cpython(scenario, backend):
    harness.check(scenario, backend)
