"""Loads the function that the command line names, and evaluates its example arguments."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tapec.cli.options import UsageError


class Target(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def load(target: str, arguments: Sequence[str]) -> Target:
    where, _, path = target.rpartition(":")
    if not where or not path:
        raise UsageError(f"expected FILE.py:FUNCTION, not {target!r}")
    call = _parsed(arguments)
    module = _module(where)
    try:
        function = functools.reduce(getattr, path.split("."), module)
    except AttributeError:
        own = (name for name, value in vars(module).items() if _is_defined_in(value, module))
        raise UsageError(f"{where} has no {path}; its functions are: {', '.join(own)}") from None
    if not callable(function):
        raise UsageError(f"{path} is not a function")
    scope = {"np": np, **vars(module), "__arguments__": lambda *args, **kwargs: (args, kwargs)}
    return Target(function, *eval(compile(call, "<arguments>", "eval"), scope))


def _parsed(arguments: Sequence[str]) -> ast.Expression:
    text = ", ".join(arguments)
    try:
        call = ast.parse(f"__arguments__({text})", mode="eval")
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"cannot read the arguments {text!r}: {error.args[0]}") from None
    if not isinstance(call.body, ast.Call) or not isinstance(call.body.func, ast.Name):
        raise UsageError(f"cannot read the arguments {text!r}")
    return call


def _module(where: str) -> ModuleType:
    file = Path(where)
    if not file.is_file():
        sys.path.insert(0, str(Path.cwd()))
        is_name = all(map(str.isidentifier, where.split("."))) and file.suffix != ".py"
        if not is_name or not importlib.util.find_spec(where.partition(".")[0]):
            raise UsageError(f"there is no {'module' if is_name else 'file'} {where}")
        return importlib.import_module(where)
    # As for a script, its neighbours can be imported. Its `__main__` block does not run.
    sys.path.insert(0, str(file.resolve().parent))
    name = f"{file.stem}_" if file.stem in sys.modules else file.stem
    loader = importlib.machinery.SourceFileLoader(name, str(file.absolute()))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _is_defined_in(value: Any, module: ModuleType) -> bool:
    return (
        callable(value)
        and not inspect.isclass(value)
        and getattr(value, "__module__", None) == module.__name__
    )
