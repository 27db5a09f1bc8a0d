"""Puts other people's functions through the compiler, without running them.

`python -m tests.frontend.survey numpy scipy` takes every pure-Python function of those packages.
"""

import collections
import importlib
import pkgutil
import sys
import traceback
import types
import warnings

import numpy as np

import tapec
from tapec.ir.verifier import verify
from tapec.pipeline import driver
from tapec.pipeline.request import Layer, Request
from tapec_runtime.errors import InternalError

_SKIPPED = ("test", "conftest", "f2py", "distutils", "__main__", "_pyinstaller", "setup")


def modules_of(package):
    yield importlib.import_module(package)
    for found in pkgutil.iter_modules(getattr(sys.modules[package], "__path__", ())):
        if not any(word in found.name for word in _SKIPPED):
            try:
                yield from modules_of(f"{package}.{found.name}")
            except ImportError:
                continue


def functions_of(module):
    for value in list(vars(module).values()):
        for member in list(vars(value).values()) if isinstance(value, type) else [value]:
            function = getattr(member, "_implementation", member) if callable(member) else None
            if isinstance(function, types.FunctionType) and function.__globals__ is vars(module):
                yield function


def outcome(function, argument):
    """Compile a function as if it were the user's own, with `argument` for each required one."""
    code, namespace = function.__code__, {**function.__globals__, "__name__": "users"}
    own = types.FunctionType(code, namespace, None, function.__defaults__, function.__closure__)
    own.__kwdefaults__ = function.__kwdefaults__
    args = [argument] * max(code.co_argcount - len(function.__defaults__ or ()), 1)
    compiled = driver.compile(Request(own, args, {}, (Layer("vjp", (0,)),))).result
    if isinstance(compiled, InternalError):
        raise compiled.__cause__
    if isinstance(compiled, tapec.CompileError):
        return "refused"
    verify(compiled.careful)
    verify(compiled.backward)
    return "compiled"


def main(packages):
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for module in (each for package in packages for each in modules_of(package)):
        for function in dict.fromkeys(functions_of(module)):
            argument = np.ones((3, 3) if counts.total() % 2 else 3)
            try:
                counts[outcome(function, argument)] += 1
            except Exception as error:
                counts["failed"] += 1
                frames = traceback.extract_tb(error.__traceback__)[-2:]
                places = " ".join(f"{each.name}:{each.lineno}" for each in frames)
                print(f"{places} {error!r:.100} in {module.__name__}.{function.__qualname__}")
    print(dict(counts))
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
