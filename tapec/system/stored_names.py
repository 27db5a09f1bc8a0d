"""Lets pickles import the modules that they name, where those have moved since they were stored.

A pickled derivative names the functions that restore it. One that cloudpickle made also names
whatever its function refers to, such as `grad` or the inside of a decorator.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "tapec.backends.threads": "tapec.system.threads",
    "tapec.checkpoints": "tapec.frontend.markers",
    "tapec.derivatives": "tapec.api",
    "tapec.derivatives.directional": "tapec.api.directional",
    "tapec.derivatives.gradients": "tapec.api.gradients",
    "tapec.derivatives.jacobians": "tapec.api.jacobians",
    "tapec.derivatives.pullbacks": "tapec.api.pullbacks",
    "tapec.frontend.shipping": "tapec.frontend.pickled_source",
    "tapec.functions": "tapec.api.functions",
    "tapec.pickling": "tapec.api.pickling",
}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        moved = importlib.import_module(_MOVED[module.__name__])
        # An empty path keeps the files of a moved package from being loaded a second time.
        vars(module).update({k: v for k, v in vars(moved).items() if k[:2] != "__"}, __path__=[])


def install() -> None:
    sys.meta_path.append(_Finder())
