"""A composite stands in for its function, so nothing that a program can observe may differ."""

import numpy as np
import pytest

from tapec_runtime.registry import Composite
from tests.rules.programs import RULES, calls, leaves

COMPOSITES = [name for name, rule in RULES.items() if isinstance(rule, Composite) or rule.overload]


def sharing(y, inputs):
    return [np.shares_memory(y, x) for x in inputs]


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_gives_the_same_values_types_and_views(name):
    for dtype in (np.float64, np.float32, np.complex128):
        for call in calls(RULES[name], dtype):
            rule = call.rule.fitting(len(call.sample.args), call.sample.kwargs)
            if call.sample.caller or not isinstance(rule, Composite):
                continue
            wanted, found = dict(leaves(call.result())), dict(leaves(call.result(rule.body)))
            assert list(found) == list(wanted)
            for path, want in wanted.items():
                got, context = found[path], f"{path} of {call.args} {call.keywords} in {dtype}"
                assert np.shape(got) == np.shape(want), context
                tolerance = 1e-4 if dtype is np.float32 else 1e-11
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=context)
                assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray), context
                assert sharing(got, call.inputs) == sharing(want, call.inputs), context
                if isinstance(want, np.ndarray | np.generic):
                    assert np.result_type(got) == want.dtype, context
                if isinstance(want, np.ndarray) and want.flags.c_contiguous:
                    assert got.flags.c_contiguous, f"layout: {context}"
