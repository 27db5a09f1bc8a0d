import functools
import os
import random
import types

import pytest

import tapec


def pytest_generate_tests(metafunc):
    """Under `make cross` a test runs on every back end."""
    if "on" in metafunc.fixturenames and os.environ.get("TAPEC_CROSS"):
        metafunc.parametrize("on", ["tape", "numpy", "native"], indirect=True)


@pytest.fixture
def on(request):
    """The transforms, for one back end: by default, a seeded choice."""
    (chosen,) = random.Random(request.node.name).choices(["tape", "numpy", "native"], [9, 9, 2])
    backend = getattr(request, "param", chosen)
    names = "grad", "value_and_grad", "jvp", "jacobian", "hessian"
    bound = {name: functools.partial(getattr(tapec, name), backend=backend) for name in names}
    return types.SimpleNamespace(backend=backend, **bound)
