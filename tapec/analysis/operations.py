"""Classifies calls for the analyses and transforms: container operations, views and rules."""

from __future__ import annotations

import enum
import inspect
import operator
from typing import Any, Literal

import numpy as np

from tapec.analysis import inference
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Const,
    Effect,
    Method,
    Operand,
    Pack,
    Var,
    operands_of,
    variables_in,
)
from tapec_runtime import kernels, registry
from tapec_runtime.registry import Adjoint, Elementwise, Linear, Rule, has_trait
from tapec_runtime.traits import Trait

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
#: The in-place operators, and the plain ones that they apply.
UPDATES = {
    getattr(operator, f"i{name}"): getattr(operator, f"__{name}__")
    for name in (*_ARITHMETIC, "and", "or", "xor", "lshift", "rshift")
}


#: Stands for the members that any use of an object may run, such as `__str__` or `__getattr__`.
ANY_USE = "*"


class Access(enum.Enum):
    """What a call does to a list, tuple or dict that exists at run time."""

    MAKE = "make"  # From items written out.
    CONVERT = "convert"  # From another container.
    LOAD = "load"
    POP = "pop"
    APPEND = "append"
    INSERT = "insert"


def is_one_of(function: Any, functions: Any) -> bool:
    """Like `in`, but by identity, since a user's callable may not compare or hash."""
    return id(function) in map(id, functions)


def is_operator(function: Any) -> bool:
    """Tell whether a function hands its work to a special method of an operand's class."""
    is_ufunc = isinstance(function, np.ufunc)
    return is_ufunc or function is round or getattr(function, "__module__", None) == "_operator"


def may_overload(kind: types.Type) -> bool:
    """Tell whether an object's operators may mean something else than they do on arrays."""
    if not isinstance(kind, types.Object) or not types.is_mutable(kind):
        return False
    return kind.kind is None or not (
        kind.kind in (list, tuple) or kind.kind.__module__.startswith("pandas")
    )


def is_container(kind: types.Type) -> bool:
    """Tell whether a value is a real container that may hold floating-point numbers or arrays."""
    if isinstance(kind, types.Tuple):
        return types.is_differentiable(kind) or types.is_mutable(kind)
    return isinstance(kind, types.Container)


def is_dict(kind: types.Type) -> bool:
    return isinstance(kind, types.Container) and issubclass(kind.kind, dict)


def access_of(call: Call) -> Access | None:
    function = call.function
    if call.args and is_container(call.args[0].type) and not isinstance(call.args[0], Pack):
        if function is operator.getitem:
            return Access.LOAD
        if isinstance(function, Method) and call.effect is Effect.MUTATES:
            return Access(function.name)
        if function is tuple and not call.origin.is_sink:
            return Access.CONVERT
        return None
    is_maker = (
        is_one_of(function, (list, tuple, dict)) or getattr(function, "__name__", "") == "_make"
    )
    return (
        Access.MAKE
        if is_maker and call.effect is Effect.PURE and is_container(call.results[0].type)
        else None
    )


def items_made(call: Call) -> tuple[Operand, ...]:
    """Return the items of a container that a call makes."""
    return call.args[0].items if call.args and isinstance(call.args[0], Pack) else ()


def members_reached(call: Call) -> tuple[str, ...]:
    """Return the names of the members that a call may run, of any object that it is given."""
    function, first = call.function, call.args[:1]
    kinds = [each.type for each in variables_in(*operands_of(call))]
    if call.effect is Effect.MUTATES:
        kinds = [each.type for each in first]
    elif call.effect is not Effect.PURE:
        kinds = [kind.item if isinstance(kind, types.Container) else kind for kind in kinds]
    elif function is not operator.getitem or not isinstance(first[0].type, types.Num):
        return ()
    if not any(map(types.is_mutable_object, kinds)):
        return ()
    if isinstance(function, Method):
        name = function.name
    elif is_one_of(function, (getattr, hasattr)) and isinstance(call.args[1], Const):
        name = call.args[1].value
    elif str(getattr(function, "__module__", "")).startswith("tapec"):
        return ()
    else:
        name = getattr(function, "__name__", "")
    return (ANY_USE, name, f"__{name}__")


def rule_of(call: Call) -> Rule | None:
    """Return the rule for a call, or for the plain form of an in-place operator."""
    function = call.function
    if call.effect is Effect.MUTATES:
        function = next((plain for each, plain in UPDATES.items() if each is function), None)
    elif call.effect is Effect.OPAQUE or call.origin.is_sink:
        return None
    rule = registry.lookup(function)
    return rule.fitting(len(call.args), call.kwargs) if rule else None


def arguments_of(call: Call, rule: Rule) -> dict[str, Operand] | None:
    """Return a call's arguments by the rule's names for them, or None if it does not take them."""
    if isinstance(rule, Elementwise):
        fits = len(call.args) == len(rule.partials) and not call.kwargs
        return {f"x{position}": arg for position, arg in enumerate(call.args)} if fits else None
    if rule.signature is None:
        return None
    try:
        bound = rule.signature.bind(*call.args, **call.kwargs).arguments
    except TypeError:
        return None
    kinds = {name: parameter.kind for name, parameter in rule.signature.parameters.items()}
    return {
        name: value
        if kinds[name] not in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        else Pack(tuple, tuple(value.values() if isinstance(value, dict) else value))
        for name, value in bound.items()
    }


def has_derivative(rule: Rule | None) -> bool:
    return isinstance(rule, Elementwise | Linear | Adjoint)


def view_of(call: Call) -> tuple[Operand, Literal["always", "maybe"]] | None:
    """Return the array whose memory a call's result shares or may share."""
    if not call.results or not types.is_mutable(call.results[0].type):
        return None
    if call.function is kernels.plain or call.function is kernels.still_like:
        return call.args[0], "maybe"
    if is_one_of(call.function, (kernels.project, kernels.checked, kernels.mirror)):
        return call.args[2 if call.function is kernels.mirror else 0], "maybe"
    if call.function is operator.getitem:
        array, index = call.args
        if not isinstance(array.type, types.Num) or inference.is_advanced(index):
            return None
        is_sure = inference.is_basic(index) and types.is_array(call.results[0].type)
        return array, "always" if is_sure else "maybe"
    rule = rule_of(call)
    if not isinstance(rule, Linear) or not rule.view:
        return None
    base = (arguments_of(call, rule) or {}).get(
        rule.operands[0], call.args[0] if call.args else None
    )
    if (
        base is None
        or isinstance(base, Pack)
        or not types.is_mutable(base.type)
        or is_container(base.type)
    ):
        return None
    return base, rule.view if types.is_array(base.type) else "maybe"


def replayed_base(call: Call) -> Var | None:
    """Return the array of which a call takes a view that can be taken of any array of its shape."""
    view, rule = view_of(call), rule_of(call)
    if not (view and rule and view[1] == "always" and has_trait(rule.function, Trait.REPLAYS)):
        return None
    return view[0] if isinstance(view[0], Var) and call.args[:1] == [view[0]] else None


def may_be_view(call: Call) -> bool:
    """Tell whether a result may lack memory of its own, as even a scalar's broadcast does."""
    return bool(view_of(call)) or is_one_of(call.function, (np.broadcast_to, kernels.unreduce))


def makes_exception(call: Call) -> bool:
    return isinstance(call.function, type) and issubclass(call.function, BaseException)


def may_convert(call: Call) -> bool:
    """Tell whether a call makes numbers, and is given what may be their dtype."""
    is_given = any(isinstance(each.type, types.Object) for each in operands_of(call))
    return is_given and isinstance(call.results[0].type, types.Num)


def parameter_names(rule: Rule, count: int) -> list[str]:
    parameters = list(rule.signature.parameters.values()) if rule.signature else []
    names = [each.name for each in parameters if each.kind <= inspect.Parameter.VAR_POSITIONAL]
    return (names + names[-1:] * count + [""] * count)[:count]
