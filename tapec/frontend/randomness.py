"""Traces NumPy's random draws. They have types, so a loop that draws compiles like any other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference
from tapec.frontend import calls, mutators, operands
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Effect, Method, Operand
from tapec.system.lean import dataclass
from tapec_runtime import packages, registry


@dataclass(frozen=True)
class _Draw:
    """A method of a spare generator, so that inferring its type uses up none of the user's."""

    legacy: bool
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        generator = np.random.RandomState(0) if self.legacy else np.random.default_rng(0)
        return getattr(generator, self.name)(*args, **kwargs)


def call(t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value | None:
    """Trace a function of `np.random`. Returns None for any other."""
    if packages.package_of(function) != "numpy":
        return None
    name = getattr(function, "__name__", "")
    if name in ("default_rng", "RandomState", "Generator"):
        kind = np.random.RandomState if name == "RandomState" else np.random.Generator
        return _emit(t, function, [], args, kwargs, types.Object(kind))
    if type(getattr(function, "__self__", None)).__name__ == "RandomState":
        found = _reparameterised(t, Const(function.__self__), name, args, kwargs)
        return found or _emit(t, function, [], args, kwargs, _Draw(True, name))
    return None


def method(
    t: Tracer, receiver: Operand, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace a method of a generator. Returns None if the receiver is not known to be one."""
    kind = receiver.type.kind if isinstance(receiver.type, types.Object) else None
    if kind is None or packages.package_of(kind) != "numpy":
        return None
    if kind not in (np.random.Generator, np.random.RandomState):
        return None
    draw = _Draw(kind is np.random.RandomState, name)
    found = _reparameterised(t, receiver, name, args, kwargs)
    return found or _emit(t, Method(name), [receiver], args, kwargs, draw)


def _reparameterised(
    t: Tracer, generator: Operand, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace a draw that an active value reaches as a function of one that none does."""
    if t.in_library or t.site not in t.facts.active:
        return None
    if (draw := registry.draw_named(name)) is None:
        return None
    return t.either(
        lambda: calls.inline(t, Const(draw), [generator, *args], kwargs), lambda _: None
    )


def _emit(
    t: Tracer,
    function: Any,
    receiver: list[Operand],
    args: Sequence[Value],
    kwargs: dict[str, Value],
    result: types.Type | _Draw,
) -> Value | None:
    if isinstance(result, _Draw):
        kind = np.random.RandomState if result.legacy else np.random.Generator
        if mutators.method_may_write(kind, result.name, [NONE, *args], kwargs):
            return None
    given = [operands.operand(t, arg) for arg in args]
    keywords = {name: operands.operand(t, arg) for name, arg in kwargs.items()}
    if isinstance(result, _Draw):
        result = inference.type_by_trial(result, given, keywords)
    return t.emit(function, [*receiver, *given], result, Effect.ORDERED, keywords, is_fresh=True)
