"""Runs one function on values: computes the result on the bare data, and records a step.

`apply` keeps the promises that `registry` makes to the rules about lists, `out=` and keywords.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from types import MethodDescriptorType
from typing import Any

import numpy as np

from tapec_runtime import kernels, packages, validation
from tapec_runtime.dispatch import first_traced
from tapec_runtime.errors import NoRuleError
from tapec_runtime.introspection import signature_of
from tapec_runtime.nests import list_leaves
from tapec_runtime.registry import (
    NOT_GIVEN,
    Adjoint,
    Composite,
    Elementwise,
    Linear,
    Nondifferentiable,
    advice_for,
    lookup,
    name_of,
)
from tapec_runtime.tape import labels, object_arrays
from tapec_runtime.tape.access import (
    ATOMS,
    ORDINARY_ARRAYS,
    exposed,
    is_active,
    pick,
    read,
    record,
    snapshot,
    store,
    unusual_array,
)
from tapec_runtime.tape.comparisons import compares, notice, solving
from tapec_runtime.tape.decisions import announce, listeners, unseen
from tapec_runtime.tape.graph import (
    Node,
    Trace,
    Value,
    escaped,
    is_inexact,
    plain,
    recorders,
    root_of,
    wrap,
)
from tapec_runtime.tape.memory import WHOLE, memory_of, written
from tapec_runtime.tape.plans import Plan, plan_for
from tapec_runtime.tape.rebinding import rebound
from tapec_runtime.tape.refusals import refuse_parameter, unfollowed, without_rule, writable
from tapec_runtime.tape.results import Kind, as_constants, converted, kind_of, parts_of
from tapec_runtime.tape.steps import AdjointStep, ElementwiseStep, LinearStep, SequenceStep, like
from tapec_runtime.widening import follows_dtype

Function = Callable[..., Any]

_UFUNC_OPTIONS = frozenset({"where", "dtype", "casting", "order", "subok"})


def apply(
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    rule: Any = None,
    heeds_labels: bool = True,
) -> Any:
    """Return `function(*args, **kwargs)`, recorded. Some argument, or list in one, has a value."""
    rule = rule or lookup(function)
    if listeners:
        announce(function if not rule or lookup(function) else rule.function, *args, **kwargs)
    if kwargs:
        kwargs = {name: value for name, value in kwargs.items() if value is not NOT_GIVEN}
    if kwargs and ("out" in kwargs or (type(function) is np.ufunc and _UFUNC_OPTIONS & {*kwargs})):
        return _with_options(function, args, dict(kwargs), rule)
    arguments = (*args, *kwargs.values()) if kwargs else args
    if heeds_labels and labels.any_has_labels(arguments):
        from tapec_runtime.tape import pandas_functions

        return pandas_functions.call_function(function, args, kwargs, rule)
    if rule is None:
        if object_arrays.are_involved(arguments) and first_traced(arguments) is None:
            return function(*args, **kwargs)  # Each element defends itself.
        return without_rule(function, args, kwargs, f"{name_of(function)} has no rule.")
    if object_arrays.are_involved(arguments) and _takes_only_numbers(function, arguments):
        return object_arrays.call(apply, function, args, kwargs, rule)
    plan = plan_for(rule, len(args), tuple(kwargs))
    if plan.misfit:
        return _with_misfit(function, args, kwargs, plan)
    rule = plan.rule
    if type(rule) is Nondifferentiable:
        args, kwargs = plan.split(plain(list(arguments)))
        ans = function(*args, **kwargs)
        if compares(rule):
            notice(rule, ans, arguments[: plan.count])
        return as_constants(kind_of(arguments), ans)
    if type(rule) is Composite:
        try:
            with solving() if rule.needs_tape or rule.solves else contextlib.nullcontext():
                return _expand(function, plan, arguments)
        except NoRuleError as error:
            escaped(error)
            raise
    if function is operator.getitem and isinstance(args[0], Value):
        return pick(*args)
    if type(rule) is Elementwise and compares(rule):
        notice(rule, None, arguments)
    return _primitive(function, plan, arguments)


def _takes_only_numbers(function: Function, arguments: Sequence[Any]) -> bool:
    """Tell whether a function is a library's, and hands none of its arguments to a callback."""
    has_callback = any(callable(each) and not isinstance(each, type) for each in arguments)
    return packages.is_numerical(function) and not has_callback


def _primitive(function: Function, plan: Plan, arguments: Sequence[Any]) -> Any:
    rule = plan.rule
    values: list[Any] = []
    nodes: list[Node | None] = []
    kind = None
    loads = bool(written) and not (
        type(rule) is Linear and rule.view and _views(function, plan, arguments)
    )
    for argument, role in zip(arguments, plan.roles, strict=True):
        cls, node = type(argument), None
        if cls is range and type(rule) is Elementwise:
            argument = np.array(argument)
        elif cls not in ATOMS:
            is_sequence = isinstance(argument, (list, tuple)) and (
                cls is list or cls is tuple or first_traced(argument) is not None
            )
            if is_sequence and (role.is_operand or type(rule) is Elementwise):
                if type(rule) is Linear and rule.sequence:
                    return _sequence(function, plan, arguments, len(values))
                argument = as_array(argument)
            if isinstance(argument, Value):
                if kind is None or argument._kind._rank > kind._rank:
                    kind = argument._kind
                argument, node = read(argument) if loads else (argument._primal, argument._node)
            elif isinstance(argument, np.ndarray):
                if type(argument) not in ORDINARY_ARRAYS:
                    raise unusual_array(argument)
                if loads:
                    argument, node = read(argument)
            elif role.is_operand and hasattr(cls, "__array__"):
                argument, node = read(
                    argument if is_active(argument) else labels.foreign_array(argument)
                )
            elif not role.is_inert and any(map(is_active, list_leaves(argument))):
                return refuse_parameter(function, plan, arguments, role.name)
            else:
                argument = plain(argument)
            if node is not None and not role.is_operand:
                if not role.is_inert and recorders((node,)):
                    return refuse_parameter(function, plan, arguments, role.name)
                node = None
        values.append(argument)
        nodes.append(node)
    try:
        if plan.keywords:
            args, kwargs = plan.split(values)
            ans = function(*args, **kwargs)
        else:
            ans = function(*values)
    except (ArithmeticError, ValueError, Warning) as error:
        if listeners and recorders(nodes):
            unseen(f"The {type(error).__name__} of {name_of(function)}")
        raise
    kind = kind or kind_of(arguments)
    if ans is values[0] and kind._mutable and type(arguments[0]) is kind and not loads:
        return arguments[0]
    return recorded(function, plan, values, nodes, ans, kind)


def recorded(
    function: Function, plan: Plan, values: list[Any], nodes: list[Any], ans: Any, kind: Kind
) -> Any:
    """Record a call on bare `values`, and return its result `ans` in the class `kind`."""
    traces = recorders(nodes)
    several = type(ans) is not np.ndarray and isinstance(ans, (tuple, list))
    if not traces or not (several or is_inexact(ans)):
        if traces and listeners:  # A conversion to integers.
            announce(int, wrap(kind, values[0], nodes[0]))
        return unfollowed(function, ans, nodes, kind)
    if len(nodes) > 1:
        _protect(values, nodes, plan, traces)
    node = Node(traces)
    step = STEPS[type(plan.rule)](node, nodes, plan, values, ans)
    for trace in traces:
        trace.steps.append(step)
    if not several:
        return wrap(kind, ans, node)
    results = parts_of(node, ans, kind)
    if type(step) is AdjointStep:
        step.outputs = [each._node if isinstance(each, Value) else None for each in results]
    return like(ans, results)


STEPS: dict[type, Any] = {Elementwise: ElementwiseStep, Linear: LinearStep, Adjoint: AdjointStep}


def _protect(values: list[Any], nodes: list[Any], plan: Plan, traces: tuple[Trace, ...]) -> None:
    """Copy the arguments that could change unseen: those that no recording trace follows."""
    for position, node in enumerate(nodes):
        if node is not None and (node.traces is traces or recorders((node,))):
            continue
        if plan.reads_values or not plan.roles[position].is_operand:
            values[position] = snapshot(values[position], traces[0], plan.is_library)


def _views(function: Function, plan: Plan, arguments: Sequence[Any]) -> bool:
    """Tell whether the result is a view of written memory, which must not be read yet."""
    values = plain(list(arguments))
    roles = zip(values, plan.roles, strict=True)
    operand = next(value for value, role in roles if role.is_operand)
    if type(operand) is not np.ndarray or (memory := memory_of(operand)) is None:
        return False
    args, kwargs = plan.split(values)
    ans = function(*args, **kwargs)
    return type(ans) is np.ndarray and root_of(ans) is memory.root


def _sequence(function: Function, plan: Plan, arguments: Sequence[Any], position: int) -> Any:
    nodes: list[Node | None] = []
    paths: list[tuple[int, ...]] = []

    def unpack(part: Any, path: tuple[int, ...]) -> Any:
        if isinstance(part, (list, tuple)):
            return [unpack(each, (*path, index)) for index, each in enumerate(part)]
        data, node = read(part)
        if node is not None:
            nodes.append(node)
            paths.append(path)
        elif isinstance(data, np.ndarray) and type(data) not in ORDINARY_ARRAYS:
            raise unusual_array(data)
        return data

    values = [
        unpack(each, ()) if at == position else plain(each) for at, each in enumerate(arguments)
    ]
    args, kwargs = plan.split(values)
    ans, kind, traces = function(*args, **kwargs), kind_of(arguments), recorders(nodes)
    if not traces or not is_inexact(ans):
        return unfollowed(function, ans, nodes, kind)
    step = SequenceStep(plan, values, position, paths)
    step.node, step.parents = Node(traces), nodes
    record(step, traces)
    return wrap(kind, ans, step.node)


def as_array(sequence: Any) -> Any:
    """Return a list or tuple as an array, which is a value if any of its elements is."""
    if first_traced(exposed(sequence)) is None:
        return np.array(sequence)
    return apply(np.array, (sequence,), {})


def _expand(function: Function, plan: Plan, arguments: Sequence[Any]) -> Any:
    """Run a composite's body, on values that behave as arrays do."""
    rule: Composite = plan.rule  # type: ignore[assignment]
    kind, standin = kind_of(arguments), Value._standin
    if not rule.writes and all(map(_is_constant, list_leaves(arguments))):
        args, kwargs = plan.split(plain(list(arguments)))
        return as_constants(kind, function(*args, **kwargs))
    if rule.writes:
        roles = zip(arguments, plan.roles, strict=True)
        writable(next(argument for argument, role in roles if role.name == rule.writes), function)

    def run() -> Any:
        if kind is standin:
            args, kwargs = plan.split(exposed(tuple(arguments)))
            return _body(rule)(*args, **kwargs)
        args, kwargs = plan.split([converted(argument, standin) for argument in arguments])
        return converted(_body(rule)(*args, **kwargs), kind, constants=True)

    if not validation.can_validate(rule):
        return run()
    return validation.validated(function, *plan.split(plain(list(arguments))), run)


def _is_constant(argument: Any) -> bool:
    if isinstance(argument, (Value, np.ndarray)):
        return not is_active(argument)
    return type(argument) in ATOMS or isinstance(argument, (np.dtype, slice))


def _body(rule: Composite) -> Function:
    return rebound(rule.body) if lookup(rule.body) is None else rule.body


# Writes.


def update(function: Function, target: Value, operand: Any) -> Any:
    """Carry out an augmented assignment on a mutable array, and return the array."""
    result = apply(function, (target, operand), {})
    _check_output(result, target)
    store(target, WHOLE, result, "same_kind")
    return result if labels.has_labels(result) else target  # As pandas has it.


def _check_output(result: Any, out: Any) -> None:
    shape, wanted = np.shape(plain(result)), np.shape(plain(out))
    if shape != wanted and np.broadcast_shapes(shape, wanted) != wanted:
        raise ValueError(
            f"non-broadcastable output operand with shape {wanted} "
            f"doesn't match the broadcast shape {shape}"
        )


def _with_options(function: Function, args: Any, kwargs: dict[str, Any], rule: Any) -> Any:
    """Apply a function without `out=`, or a ufunc's other options, and then honour them."""
    out, mask, casting = kwargs.pop("out", None), True, "same_kind"
    result_dtype = order = None
    if out is ...:  # It asks for an array, even of no dimensions.
        result = apply(function, args, kwargs, rule)
        return apply(np.asarray, (result,), {}) if isinstance(result, Value) else np.asarray(result)
    outs = out if isinstance(out, tuple) else (out,)
    if rule is None and getattr(function, "signature", None) and any(map(is_active, args)):
        # Only `out` may say how large its results are.
        raise escaped(NoRuleError(f"{name_of(function)} has no rule.", advice_for(function)))
    if isinstance(function, np.ufunc):
        options = {name: kwargs.pop(name) for name in _UFUNC_OPTIONS & {*kwargs}}
        mask, casting = plain(options.get("where", True)), options.get("casting", casting)
        order = options.get("order")
        if (dtype := options.get("dtype")) is not None:
            args = [as_array(a) if type(a) is list else a for a in args]
            follows = follows_dtype(function)
            pairs = zip(args, follows, strict=True)
            args = [kernels.cast(a, dtype) if is_cast else a for a, is_cast in pairs]
            result_dtype = None if all(follows) or function.nout > 1 else dtype
    # What the mask leaves out is computed here too, and must not warn.
    with contextlib.nullcontext() if mask is True else np.errstate(all="ignore"):
        if any(map(is_active, list_leaves([*args, *kwargs.values()]))) or out is None:
            result = apply(function, args, kwargs, rule)
        else:
            result = function(*plain(list(args)), **{k: plain(v) for k, v in kwargs.items()})
    if result_dtype is not None:
        result = kernels.cast(result, result_dtype)
    if order in ("C", "c", "F", "f") and not isinstance(result, tuple) and np.ndim(result) > 1:
        result = np.copy(result, order)
    results = list(result) if len(outs) > 1 else [result]
    for position, (part, target) in enumerate(zip(results, outs, strict=True)):
        if target is None:
            results[position] = part if mask is True else np.where(mask, part, np.zeros_like(part))
            continue
        if isinstance(target, Value) or is_active(part):
            writable(target, function)
        validation.check_output(plain(part), plain(target), validation.fixed_axes(function))
        _check_output(part, target)
        store(target, WHOLE, part if mask is True else np.where(mask, part, target), casting)
        results[position] = part if labels.has_labels(part) else target
    return tuple(results) if len(outs) > 1 else results[0]


def _with_misfit(function: Function, args: Any, kwargs: dict[str, Any], plan: Plan) -> Any:
    """Name the positional arguments that the rule lacks and drop defaults, or else refuse."""
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        return apply(function, args[: function.nin], {**kwargs, "out": tuple(args[function.nin :])})
    if function is np.where and len(args) == 1:
        return apply(np.nonzero, args, kwargs)
    with contextlib.suppress(TypeError, ValueError):
        # Before NumPy 2.4, an array's methods have no signatures, but their functions do.
        is_bare = type(function) is MethodDescriptorType and not function.__text_signature__  # type: ignore[attr-defined]
        signature = signature_of(plan.rule.function if is_bare else function)
        parameters = list(signature.parameters.values())
        named = dict(kwargs)
        if (
            args
            and len(args) > 1
            and parameters[len(args) - 1].kind.name == "POSITIONAL_OR_KEYWORD"
        ):
            named[parameters[len(args) - 1].name], args = args[-1], args[:-1]
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
        kept = {key: value for key, value in named.items() if value is not defaults.get(key, ...)}
        if kept.keys() != kwargs.keys() or len(args) != plan.count:
            kwargs, plan = kept, None  # type: ignore[assignment]
    if plan is None:
        return apply(function, args, kwargs)
    cause = f"The rule of {name_of(function)} does not cover this call: {plan.misfit}."
    return without_rule(function, args, kwargs, cause)
