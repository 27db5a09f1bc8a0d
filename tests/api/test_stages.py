"""A pass joins the pipeline by one line of `STAGES`."""

import numpy as np
import pytest

import tapec
from tapec.ir.nodes import Call, walk
from tapec.pipeline import driver


def cosines_for_sines(function):
    for call in walk(function.body):
        if isinstance(call, Call) and call.function is np.sin:
            call.function = np.cos


@pytest.mark.parametrize(("place", "slope"), [(1, -np.sin(0.5)), (len(driver.STAGES), np.cos(0.5))])
def test_a_pass_gets_the_function_as_it_is_at_its_place(place, slope, monkeypatch, tmp_path):
    stages = list(driver.STAGES)
    stages.insert(place, driver.on_each_form(cosines_for_sines))
    monkeypatch.setattr(driver, "STAGES", stages)
    monkeypatch.setattr("tapec.api.shelves._shelves", {})
    monkeypatch.setenv("TAPEC_CACHE_DIR", str(tmp_path))
    found = tapec.value_and_grad(lambda x: np.sin(x), backend="numpy")(0.5)
    assert found == pytest.approx((np.cos(0.5), slope))
