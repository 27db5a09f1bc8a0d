"""Traces a call of one of tapec's own transforms, made inside the function or outside it.

`jit` changes nothing there, `mapping` makes a loop of `vmap`, and `nesting` marks the code that a
derivative is wanted of. If that is refused, the real callable is called like any unknown code.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from tapec.frontend import (
    calls,
    mapping,
    nesting,
    operands,
    outside,
    repairs,
    traced_nests,
)
from tapec.frontend.tracer import INNER, Tracer
from tapec.frontend.values import DYNAMIC, Fixed, Partial, Value, constant
from tapec.ir.nodes import Const, Var
from tapec_runtime import mapped_axes, packages
from tapec_runtime.errors import OptionError

_NAMES = (*nesting.NAMES, "jit", "vmap")
_COMPILED_BACKENDS = ("auto", "numpy", "native")


def applied(transform: Any, f: Any, options: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a transform of `f`. With the first three arguments given, it stands for that one."""
    return transform(f, **dict(options))(*args, **kwargs)


def transformed(
    t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace `grad(f, ...)` itself, or one of its kin. Returns None for any other call."""
    is_api = str(getattr(function, "__module__", "")).startswith("tapec.api.")
    if not is_api or getattr(function, "__name__", None) not in _NAMES:
        return None
    signature = inspect.signature(function)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return None
    if "f" not in given:
        return None
    defaults = {name: constant(each.default) for name, each in signature.parameters.items()}
    options = defaults | given
    f = options.pop("f")
    pairs = (Fixed((Const(name), value)) for name, value in options.items())
    return Partial(Const(applied), (Const(function), f, Fixed(tuple(pairs))))


def call_made_inside(t: Tracer, given: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Trace a call of `applied`."""
    transform, f, options, *args = given
    assert isinstance(transform, Const) and isinstance(options, Fixed)
    name, real = transform.value.__name__, repairs.RealCall(Const(applied), given, kwargs)
    pairs: list[Any] = [pair.items for pair in options.items]  # type: ignore[union-attr]

    def inlined() -> Value:
        settings = {key.value: _setting(t, key.value, value) for key, value in pairs}
        return _inlined(t, name, f, settings, args, kwargs, real)

    return t.either(inlined, real.opaque(t)) if _is_opened(t, name) else real.opaque(t)(None)


def is_made_outside(t: Tracer, callee: Var) -> bool:
    """Tell whether an input is a transformed function that is to be compiled with its caller."""
    example = getattr(t.externals.variables.get(callee), "example", None)
    name = getattr(example, "_name", "") if packages.package_of(type(example)) == "tapec" else ""
    return name in _NAMES and _is_opened(t, name)


def call_made_outside(
    t: Tracer, callee: Var, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    external, real = t.externals.variables[callee], repairs.RealCall(callee, args, kwargs)
    t.externals.require_settings(external, "_settings")
    name, settings = external.example._name, dict(external.example._settings)
    f = outside.traced(t, t.externals.attribute(external, "primal"))
    return t.either(lambda: _inlined(t, name, f, settings, args, kwargs, real), real.opaque(t))


def _is_opened(t: Tracer, name: str) -> bool:
    """A derivative that no active value reaches is left to itself, except under `jit`."""
    return name not in nesting.NAMES or t.is_active_here or not t.order


def _setting(t: Tracer, name: str, value: Value) -> Any:
    def known(leaf: Value) -> Any:
        if (found := operands.static(t, leaf)) is DYNAMIC:
            t.refuse(f"The compiler cannot tell what `{name}` is for this inner transform.")
        return found

    if not name.endswith("_axes"):
        return known(value)
    try:
        return mapped_axes.frozen(value, name, lambda x: traced_nests.children(t, x), known)
    except OptionError as error:
        t.fail(OptionError, error.cause)


def _inlined(
    t: Tracer,
    name: str,
    f: Value,
    settings: dict[str, Any],
    args: Sequence[Value],
    kwargs: dict[str, Value],
    real: repairs.RealCall,
) -> Value:
    if settings["backend"] not in _COMPILED_BACKENDS or settings.get("sparse"):
        t.refuse("The options of this inner transform keep it from being compiled.")
    if name == "vmap":
        return mapping.call(t, f, args, kwargs, (settings["in_axes"], settings["out_axes"]))
    if name == "jit":
        with t.step(name):
            return calls.call(t, f, args, kwargs)

    def derivative() -> Value:
        return nesting.call(t, name, f, settings["wrt"], settings["has_aux"], args, kwargs)

    is_outermost = not (t.order or t.in_callback or INNER in t.path)
    return repairs.checked(t, derivative, real) if is_outermost else derivative()
