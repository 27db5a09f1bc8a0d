"""Dispatches a call whose callee is not instrumented: by its rule, or checked as opaque.

A tensor defends itself, since converting it raises. A plain array that was given active values
cannot, so before such a call it is wrapped as a tensor, and failing that the call raises.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from tapec.fallback import buffers, digests, parsing, subclasses
from tapec.fallback.operands import DISPATCHER, USUAL, Resolve, as_operand, overridden
from tapec.fallback.reach import active_within
from tapec.fallback.session import note
from tapec.system.signatures import parameters_of
from tapec_runtime.dispatch import Transient
from tapec_runtime.errors import EscapeError, NoRuleError
from tapec_runtime.nests import list_leaves
from tapec_runtime.packages import library_of
from tapec_runtime.registry import Composite, Nondifferentiable, Rule, advice_for, lookup, name_of
from tapec_runtime.tape import shortcuts
from tapec_runtime.tape.access import ATOMS, ORDINARY_ARRAYS, exposed, is_active, read
from tapec_runtime.tape.comparisons import compares, notice
from tapec_runtime.tape.decisions import announce, listeners
from tapec_runtime.tape.digits import interpolated, logged
from tapec_runtime.tape.graph import Value, context, escaped, recorders, root_of, with_digits, wrap
from tapec_runtime.tape.labels import unwrapped
from tapec_runtime.tape.memory import memory_of, written
from tapec_runtime.tape.object_arrays import holds_active, is_object_array
from tapec_runtime.tape.operations import STEPS, apply
from tapec_runtime.tape.rebinding import is_rebound
from tapec_runtime.tape.refusals import require_stepwise
from tapec_runtime.tape.tensor import Standin

Function = Callable[..., Any]

_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, functools.partial, DISPATCHER)


def is_float_array(thing: Any) -> bool:
    return type(thing) in ORDINARY_ARRAYS and thing.dtype.kind in "fc"


def standin(thing: Any) -> Any:
    """Return a plain array of floats as a tensor on the same memory, and all else as it is."""
    return wrap(Standin, thing, None) if is_float_array(thing) else thing


def settled(result: Any) -> Any:
    """Undo `standin`. Instrumented code follows plain arrays itself, and they are faster."""
    cls = type(result)
    if cls is Standin:
        return result._primal if result._node is None else result
    if (cls is tuple or cls is list) and any(type(p) is Standin and not p._node for p in result):
        return cls(map(settled, result))
    return result


def is_shadowed(array: np.ndarray) -> bool:
    """Tell whether the tape has to hear of a write to the array, even of a constant."""
    if written and memory_of(array):
        return True
    key = id(root_of(array))
    return any(key in trace.lent for trace in context.traces)


def carries(arguments: Iterable[Any], code: bool = False) -> bool:
    """Tell whether a tensor, or an array that holds active values, is within the arguments.

    With `code`, any function or class of the user's is taken to lead to one, which spares a search.
    """
    for argument in arguments:
        cls = type(argument)
        if cls in ATOMS:
            continue
        if cls is np.ndarray:
            if (
                holds_active(argument)
                if argument.dtype.kind == "O"
                else written and is_active(argument)
            ):
                return True
        elif cls is list or cls is tuple:
            if not ATOMS.issuperset(map(type, argument)) and carries(argument, code):
                return True
        elif issubclass(cls, Value) or next(active_within([argument], code), None) is not None:
            return True
    return False


def by_rule(function: Function, rule: Rule | None, resolve: Resolve, followed: Resolve) -> Function:
    """Return the route to a function of NumPy's, or to any other that has a rule.

    `resolve` gives the route to any function, and `followed` instruments one whatever its rule.
    """
    targets = _written_parameters(function, rule)
    # The object whose `__call__` has a rule is no callback, even if its class is the user's.
    is_call = getattr(function, "__name__", None) == "__call__"
    takes_functions = isinstance(rule, Composite) and not is_call
    is_primitive = type(rule) in STEPS and lookup(function) is rule

    def converted(args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        # Where there is a callback, the other arguments may be meant for it and not for NumPy.
        has_callback = takes_functions and any(map(_is_callback, (*args, *kwargs.values())))

        extra = _position_of(function, "args") if has_callback else None

        def convert(place: int | str, argument: Any) -> Any:
            if not has_callback:
                return as_operand(argument, resolve)
            if place in (extra, "args"):
                return argument
            if type(argument) is dict and any(map(_is_callback, argument.values())):
                return {key: convert(key, each) for key, each in argument.items()}
            if type(argument) in (list, tuple) and any(map(_holds_callback, argument)):
                return type(argument)([convert(place, each) for each in argument])
            return as_callback(argument, resolve) if _is_callback(argument) else argument

        args = tuple([convert(place, arg) for place, arg in enumerate(args)])
        kwargs = {key: convert(key, arg) for key, arg in kwargs.items()}
        if written and not has_callback:  # A rule takes a sparse matrix, say, to be constant.
            leaves = list_leaves([*args, *kwargs.values()])
            require_none_hidden(
                function, [each for each in leaves if not isinstance(each, np.ndarray)]
            )
        return args, kwargs

    def route(*args: Any, **kwargs: Any) -> Any:
        positions, names = targets
        if (kwargs and not names.isdisjoint(kwargs)) or not positions.isdisjoint(range(len(args))):
            args = tuple(_room(arg) if at in positions else arg for at, arg in enumerate(args))
            kwargs = {key: _room(arg) if key in names else arg for key, arg in kwargs.items()}
        elif not carries((*args, *kwargs.values()) if kwargs else args):
            return (
                on_constants(function, args, kwargs) if with_digits else function(*args, **kwargs)
            )
        if kwargs or not USUAL.issuperset(map(type, args)):
            if with_digits and is_primitive:
                parsing.require_no_digits(args)
            if (result := overridden(function, args, kwargs, resolve)) is not NotImplemented:
                return result
            if subclasses.are_among(arguments := (*args, *kwargs.values())):
                return with_subclasses(args, kwargs, arguments)
            args, kwargs = converted(args, kwargs)
        return settled(apply(function, args, kwargs, rule))

    def with_subclasses(args: Any, kwargs: dict[str, Any], arguments: Sequence[Any]) -> Any:
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            args, kwargs = args[: function.nin], kwargs | {"out": args[function.nin :]}
        if source := subclasses.implementation(function, arguments):
            return followed(source)(*args, **kwargs)
        if getattr(rule, "writes", None):
            named = {name: subclasses.as_base(each) for name, each in kwargs.items()}
            return route(*map(subclasses.as_base, args), **named)
        return subclasses.call(function, route, args, kwargs)

    def on_plain_values(*args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or not targets[0].isdisjoint(range(len(args))):
            return route(*args, **kwargs)
        if any(isinstance(arg, Value) and not arg._kind._mutable for arg in args):
            return function(*args, **kwargs)
        if listeners:
            announce(function, *args, **kwargs)
        result = function(*unwrapped(args), **unwrapped(kwargs))
        if compares(rule):
            notice(rule, result, (*args, kwargs["decimals"]) if "decimals" in kwargs else args)
        if len(args) > 1 and type(function) is np.ufunc:
            require_stepwise(function, result, args)
        if type(result) is str:
            return interpolated(result, args)
        return (
            parsing.checked(function, (*args, *kwargs.values()), result) if with_digits else result
        )

    def for_writes(*args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values())
        if carries(arguments) or any(
            is_float_array(a) and is_shadowed(a) for a in map(subclasses.as_base, arguments)
        ):
            return route(*args, **kwargs)
        if with_digits:
            parsing.require_no_digits(arguments)
        return function(*args, **kwargs)

    on_two = shortcuts.binary(function, route)

    def on_several(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not (kwargs or with_digits or 1 in targets[0]):
            return on_two(args[0], args[1])
        return route(*args, **kwargs)

    if isinstance(rule, Nondifferentiable):
        return on_plain_values
    if is_primitive:
        return shortcuts.unary(function, on_several)
    return for_writes if getattr(rule, "writes", None) else route


def on_constants(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a call that is given no active value, though perhaps the text of one."""
    result = function(*args, **kwargs)
    return parsing.checked(function, (*args, *kwargs.values()), result) if with_digits else result


def _is_callback(argument: Any) -> bool:
    return isinstance(argument, _FUNCTIONS) or (
        callable(argument)
        and (library_of(type(argument)) is None or hasattr(type(argument), "matvec"))
        and not hasattr(argument, "__array__")
    )


def _holds_callback(argument: Any) -> bool:
    """A minimiser's constraint is a dict with a function in it."""
    return any(map(_is_callback, argument.values() if type(argument) is dict else [argument]))


@functools.cache
def _position_of(function: Function, name: str) -> int | None:
    parameters = parameters_of(function).values()
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return positional.index(name) if name in positional else None


def _arrays(arguments: Iterable[Any]) -> list[Any]:
    return [argument for argument in arguments if type(argument) in ORDINARY_ARRAYS]


def _room(target: Any) -> Any:
    if is_object_array(target):
        note(target)
    return tuple(map(standin, target)) if type(target) is tuple else standin(target)


def _written_parameters(function: Function, rule: Rule | None) -> tuple[set[int], set[str]]:
    """Return the positions and the names of the parameters that a function may write to."""
    if isinstance(function, np.ufunc):
        return set(range(function.nin, function.nargs)), {"out"}
    if isinstance(rule, Composite) and rule.writes and rule.signature:
        names, order = {rule.writes}, list(rule.signature.parameters.values())
    else:
        names, order = {"out"}, list(parameters_of(function).values())
    positional = [each.name for each in order if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return {position for position, name in enumerate(positional) if name in names}, names


def as_callback(callback: Function, resolve: Callable[[Any], Any]) -> Function:
    """Return a callback for a rule's body: instrumented inside, and giving tensors outside."""
    resolved = resolve(callback)

    @functools.wraps(callback, assigned=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return exposed(resolved(*args, **kwargs))

    return call


def opaque(function: Function, *, takes_tensors: bool) -> Function:
    """Return the route to code that is not instrumented and has no rule.

    Python code `takes_tensors`, and its operations on them are recorded. Machine code does not.
    """

    def route(*args: Any, **kwargs: Any) -> Any:
        args = tuple([exposed(settled(digests.salted(function, arg))) for arg in args])
        kwargs = {key: exposed(settled(arg)) for key, arg in kwargs.items()}
        arguments = (*args, *kwargs.values())
        if not takes_tensors and (active := _active_among(arguments)):
            cause = f"An active value is passed to {name_of(function)}, which has no rule."
            raise _remembered(NoRuleError(cause, advice_for(function)), active)
        require_none_hidden(function, (function, *arguments))
        if written:
            buffers.require_no_way_in(function, arguments)
        lent = [(a, a.copy()) for a in _arrays(arguments) if is_float_array(a) and is_shadowed(a)]
        result = function(*args, **kwargs)
        if not all(np.array_equal(now, before, equal_nan=True) for now, before in lent):
            error = EscapeError(
                f"{name_of(function)} wrote to the memory of an active array, and has no rule.",
                "Give it a copy, and assign that to the array afterwards.",
            )
            raise escaped(error)
        return parsing.checked(function, arguments, result) if with_digits else result

    return route


def _active_among(arguments: Iterable[Any]) -> list[Any]:
    found = []
    for argument in arguments:
        parts = argument.values() if type(argument) is dict else argument
        if type(argument) in (list, tuple, dict) and not ATOMS.issuperset(map(type, parts)):
            found += _active_among(parts)
        elif isinstance(argument, Value) and is_active(argument):
            found.append(argument)
    return found


def hidden_within(roots: Iterable[Any]) -> list[np.ndarray]:
    """Return the plain arrays that hold active values and can be reached from `roots`."""
    return [each for each in active_within(roots) if not isinstance(each, Value)] if written else []


def require_none_hidden(function: Any, roots: Iterable[Any]) -> None:
    """Raise if `function` could reach, from `roots`, a plain array that holds active values."""
    if hidden := hidden_within(roots):
        error = EscapeError(
            f"{name_of(function)} can reach an array that holds active values, and tapec cannot "
            "see what it does with them.",
            "Pass the array to it directly, or give it a rule with tapec.rules.adjoint.",
        )
        raise _remembered(error, hidden)


def _remembered(error: Exception, operands: list[Any]) -> Exception:
    return escaped(error, recorders(read(operand)[1] for operand in operands))


def exposing(function: Function) -> Function:
    """Return the route to code that is safe with tensors, such as tapec's own."""
    # A rule only reads its lists, so it may be given copies in which the arrays are exposed.
    is_rule = type(function) is FunctionType and is_rebound(function)

    def route(*args: Any, **kwargs: Any) -> Any:
        if written:
            for arg in args if is_rule else ():
                if issubclass(type(arg), Transient):  # It may keep an array that was written since.
                    vars(arg).update(exposed(vars(arg)))
            args = tuple([exposed(arg) if is_rule or is_float_array(arg) else arg for arg in args])
            kwargs = {
                k: exposed(v) if is_rule or is_float_array(v) else v for k, v in kwargs.items()
            }
        return settled(function(*args, **kwargs))

    return route


def displaying(function: Function) -> Function:
    """Return the route to a function that only shows or checks its arguments."""

    def route(*args: Any, **kwargs: Any) -> Any:
        result = function(*unwrapped(args), **unwrapped(kwargs))
        if type(result) is str:
            return interpolated(result, args)
        logged(args)
        return result

    return route


def once(function: Function) -> Function:
    """Return the route to a function that only gives output, which a repeated call leaves out."""
    return (lambda *args, **kwargs: None) if context.is_repeating else function
