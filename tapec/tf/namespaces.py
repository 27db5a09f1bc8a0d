"""Makes a missing name say that this is not all of TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from tapec_runtime.errors import TapecError


class MissingNameError(TapecError, AttributeError):
    """TensorFlow may have this name, but `tapec.tf` does not."""


def refusing(module: str) -> Callable[[str], NoReturn]:
    """Return the `__getattr__` of one of the package's modules."""

    def missing(name: str) -> NoReturn:
        raise MissingNameError(
            f"{module.removeprefix('tapec.')}.{name} is not here: tapec.tf is not all of "
            "TensorFlow, only GradientTape and the operations that are usual with it.",
            "NumPy's functions work on these tensors too, and are recorded.",
        )

    return missing
