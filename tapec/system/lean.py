"""`dataclass`, for the compiler's own classes, at a tenth of the cost of defining one.

The standard decorator compiles up to six methods for each class, which was a sixth of a first call.
Here it only collects the fields. `__init__` is compiled when the first instance is made, and the
other methods need no compiling. There is no `__post_init__`, and no keyword-only field.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import reprlib
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def dataclass(cls: type[T], /) -> type[T]: ...
@overload
def dataclass(*, eq: bool = True, frozen: bool = False) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(dataclasses.field,))
def dataclass(cls: Any = None, /, *, eq: bool = True, frozen: bool = False) -> Any:
    if cls is None:
        return functools.partial(dataclass, eq=eq, frozen=frozen)

    def first_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
        cls.__init__ = _initialiser(cls, frozen)
        cls.__init__(self, *args, **kwargs)

    cls.__doc__ = cls.__doc__ or cls.__name__  # Or else one is made from the signature, slowly.
    dataclasses.dataclass(cls, init=False, repr=False, eq=False)
    methods: dict[str, Any] = {"__init__": first_init, "__repr__": _repr}
    if eq:
        key = operator.attrgetter("__class__", *cls.__match_args__)
        methods["__eq__"] = lambda a, b: key(a) == key(b) if type(a) is type(b) else NotImplemented
        methods["__hash__"] = (lambda self: hash(key(self))) if frozen else None
    if frozen:
        methods["__setattr__"] = methods["__delattr__"] = _refuse
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _initialiser(cls: Any, frozen: bool) -> Callable[..., None]:
    names: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": dataclasses.MISSING}
    parameters, lines = ["self"], []
    for field in dataclasses.fields(cls):
        parameter = value = name = field.name
        if field.default is not dataclasses.MISSING:
            names[f"_{name}"], parameter = field.default, f"{name}=_{name}"
        elif field.default_factory is not dataclasses.MISSING:
            names[f"_{name}"], parameter = field.default_factory, f"{name}=_MISSING"
            value = f"_{name}() if {name} is _MISSING else {name}"
        parameters.append(parameter)
        lines.append(f"_set(self, {name!r}, {value})" if frozen else f"self.{name} = {value}")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines) or 'pass'}", names)
    return names["__init__"]


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    shown = (field.name for field in dataclasses.fields(self) if field.repr)
    items = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
    return f"{type(self).__qualname__}({items})"


def _refuse(self: Any, name: str, *value: Any) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")
