"""What instrumented code formats and prints in place of a value, so that the tape sees the text."""

from __future__ import annotations

from typing import Any

from tapec.fallback import parsing, routes
from tapec.fallback.calls import special
from tapec.fallback.containers import in_python
from tapec_runtime.packages import library_of
from tapec_runtime.tape.access import exposed, is_active
from tapec_runtime.tape.digits import formatted
from tapec_runtime.tape.graph import Value, with_digits
from tapec_runtime.tape.labels import unwrapped


class _Shown:
    """One of the user's objects on its way to being formatted, with its methods instrumented."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def __repr__(self) -> str:
        method = in_python(self._instance, "__repr__")
        return method() if method else repr(self._instance)

    def __str__(self) -> str:
        method = in_python(self._instance, "__str__")
        is_default = special(self._instance, "__str__") is object.__str__
        return repr(self) if is_default else method() if method else str(self._instance)

    def __format__(self, spec: str) -> str:
        if not spec and special(self._instance, "__format__") is object.__format__:
            return str(self)
        method = in_python(self._instance, "__format__")
        return method(spec) if method else format(self._instance, spec)


class _Output:
    """An active value whose text goes straight to a console or a log."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __repr__(self) -> str:
        return formatted(repr(unwrapped(self._value)), self._value, is_output=True)

    def __str__(self) -> str:
        return formatted(str(unwrapped(self._value)), self._value, is_output=True)

    def __format__(self, spec: str) -> str:
        return formatted(format(unwrapped(self._value), spec), self._value, is_output=True)


def shown(value: Any) -> Any:
    """Return what to format in place of `value`."""
    return _Shown(value) if library_of(type(value)) is None else exposed(value)


def output(value: Any) -> Any:
    """Like `shown`, where the text is only printed or logged."""
    is_tensor = isinstance(value, Value) and not value._kind._mutable
    return _Output(value) if is_active(value) and not is_tensor else shown(value)


def print_values(*args: Any, **kwargs: Any) -> None:
    if (stream := kwargs.get("file")) is not None:
        args = tuple([str(output(arg)) for arg in args])
        if with_digits:
            parsing.note_output(stream, args)
    routes.once(print)(*map(output, args), **kwargs)
