"""Gives each operation its name, and a docstring from its line of `operations.txt`."""

from __future__ import annotations

import inspect
import operator
from importlib import resources
from types import ModuleType

_DOCSTRING = """{summary}.
{parameters}
Examples
--------
>>> from tapec import tf
>>> print({example})
{output}
"""
_PARAMETERS = "\nParameters\n----------\n{names}\n    As for TensorFlow's `tf.{path}`.\n"


def attach(tf: ModuleType) -> None:
    for line in (resources.files(tf) / "operations.txt").read_text("utf-8").splitlines()[1:]:
        path, summary, example, output = line.split(" | ")
        operation = operator.attrgetter(path)(tf)
        names = ", ".join(inspect.signature(operation).parameters)
        parameters = names and _PARAMETERS.format(names=names, path=path)
        operation.__name__ = operation.__qualname__ = path.rpartition(".")[2]
        operation.__doc__ = _DOCSTRING.format(
            summary=summary, parameters=parameters, example=example, output=output
        )
