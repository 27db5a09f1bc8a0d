"""Runs one function on values: computes the result on the bare data, and records a step.

`apply` keeps the promises that `registry` makes to the rules about lists, `out=` and keywords.
A function with no rule still gives its result, and raises if a sweep has to cross it.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import ArgumentError, EscapeError, NoRuleError
from tapec_runtime.registry import (
    Adjoint,
    Composite,
    Elementwise,
    Linear,
    Nondifferentiable,
    advice_for,
    lookup,
    name_of,
)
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
from tapec_runtime.tape.rebinding import first_traced, rebound
from tapec_runtime.tape.steps import (
    AdjointStep,
    CallStep,
    ElementwiseStep,
    LinearStep,
    Parts,
    PartStep,
    SequenceStep,
    like,
)

Function = Callable[..., Any]
Kind = type[Value]

_UFUNC_OPTIONS = frozenset({"where", "dtype", "casting", "order", "subok"})


def apply(function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Any = None) -> Any:
    """Return `function(*args, **kwargs)`, recorded. Some argument, or list in one, has a value."""
    rule = rule or lookup(function)
    if kwargs and ("out" in kwargs or (type(function) is np.ufunc and _UFUNC_OPTIONS & {*kwargs})):
        return _with_options(function, args, dict(kwargs), rule)
    if rule is None:
        return _without_rule(function, args, kwargs, f"{name_of(function)} has no rule.")
    plan = plan_for(rule, len(args), tuple(kwargs))
    arguments = (*args, *kwargs.values()) if kwargs else args
    if plan.misfit:
        return _with_misfit(function, args, kwargs, plan)
    rule = plan.rule
    if type(rule) is Nondifferentiable:
        args, kwargs = plan.split(plain(list(arguments)))
        return _constants(kind_of(arguments), function(*args, **kwargs))
    if type(rule) is Composite:
        try:
            return _expand(function, plan, arguments)
        except NoRuleError as error:
            escaped(error)
            raise
    if function is operator.getitem and isinstance(args[0], Value):
        return pick(*args)
    return _primitive(function, plan, arguments)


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
        if cls not in ATOMS:
            if (cls is list or cls is tuple) and role.is_operand:
                if type(rule) is Linear and rule.sequence:
                    return _sequence(function, plan, arguments, len(values))
                argument = as_array(argument)
            if isinstance(argument, Value):
                if kind is None or argument._kind._rank > kind._rank:
                    kind = argument._kind
                argument, node = read(argument) if loads else (argument._data, argument._node)
            elif isinstance(argument, np.ndarray):
                if cls not in ORDINARY_ARRAYS and cls is not list and cls is not tuple:
                    raise unusual_array(argument)
                if loads:
                    argument, node = read(argument)
            elif role.is_operand and hasattr(cls, "__array__"):
                argument = _foreign_array(argument)
            elif not role.is_inert and any(map(is_active, _leaves(argument))):
                return _refuse_parameter(function, plan, arguments, role.name)
            else:
                argument = plain(argument)
            if node is not None and not role.is_operand:
                if not role.is_inert and recorders((node,)):
                    return _refuse_parameter(function, plan, arguments, role.name)
                node = None
        values.append(argument)
        nodes.append(node)
    if plan.keywords:
        args, kwargs = plan.split(values)
        ans = function(*args, **kwargs)
    else:
        ans = function(*values)
    kind = kind or kind_of(arguments)
    if ans is values[0] and kind._mutable and type(arguments[0]) is kind and not loads:
        return arguments[0]
    return recorded(function, plan, values, nodes, ans, kind)


def recorded(
    function: Function, plan: Plan, values: list[Any], nodes: list[Any], ans: Any, kind: Kind
) -> Any:
    """Record a call of a rule's function on bare `values`, and return its result `ans` as `kind`."""
    traces = recorders(nodes)
    several = type(ans) is not np.ndarray and isinstance(ans, (tuple, list))
    if not traces or not (several or is_inexact(ans)):
        return _unfollowed(function, ans, nodes, kind)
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


def _unfollowed(function: Function, ans: Any, nodes: list[Node | None], kind: Kind) -> Any:
    """Return a result that has no derivative, unless it only hides one from the tape."""
    if isinstance(ans, np.ndarray) and ans.dtype.kind in "OV":
        return _refusal(function, ans, nodes, kind, f"An array of {ans.dtype} has no derivative.")
    return _constants(kind, ans)


def _protect(values: list[Any], nodes: list[Any], plan: Plan, traces: tuple[Trace, ...]) -> None:
    """Copy the arguments that could change unseen: those that no recording trace follows."""
    for position, node in enumerate(nodes):
        if node is not None and (node.traces is traces or recorders((node,))):
            continue
        if plan.reads_values or not plan.roles[position].is_operand:
            values[position] = snapshot(values[position], traces[0])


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
        return _unfollowed(function, ans, nodes, kind)
    step = SequenceStep(plan, values, position, paths)
    step.node, step.parents = Node(traces), nodes
    record(step, traces)
    return wrap(kind, ans, step.node)


def as_array(sequence: Any) -> Any:
    """Return a list or tuple as an array, which is a value if any of its elements is."""
    if first_traced(sequence) is None and not (written and any(map(is_active, _leaves(sequence)))):
        return np.array(sequence)
    return apply(np.array, (sequence,), {})


def _foreign_array(column: Any) -> np.ndarray:
    array = np.asarray(column)
    if hasattr(column, "isna") and array.dtype.kind == "f" and np.isnan(array).any():
        error = ArgumentError(
            f"A {type(column).__name__} with missing values met an active value. The result would "
            "be an array, which does not skip them.",
            "Drop or fill the missing values, or use its to_numpy method.",
        )
        raise escaped(error)
    return array


def _expand(function: Function, plan: Plan, arguments: Sequence[Any]) -> Any:
    """Run a composite's body, on values that behave as arrays do."""
    rule: Composite = plan.rule  # type: ignore[assignment]
    kind, standin = kind_of(arguments), Value._standin
    if rule.writes:
        roles = zip(arguments, plan.roles, strict=True)
        writable(next(argument for argument, role in roles if role.name == rule.writes), function)
    if kind is standin:
        args, kwargs = plan.split(exposed(tuple(arguments)))
        return rebound_body(rule)(*args, **kwargs)
    args, kwargs = plan.split([converted(argument, standin) for argument in arguments])
    return converted(rebound_body(rule)(*args, **kwargs), kind, constants=True)


def rebound_body(rule: Composite) -> Function:
    return rebound(rule.body) if lookup(rule.body) is None else rule.body


def converted(nest: Any, kind: Kind, *, constants: bool = False) -> Any:
    """Return the values in lists and tuples as class `kind`, and if asked the arrays too."""
    if isinstance(nest, Value):
        return wrap(kind, *read(nest))
    if isinstance(nest, (list, tuple)):
        return like(nest, [converted(part, kind, constants=constants) for part in nest])
    return kind._constant(nest) if constants else nest


def kind_of(arguments: Any) -> Kind:
    """Return the class of a result of these arguments."""
    kind = None
    for argument in arguments:
        if type(argument) is list or type(argument) is tuple:
            argument = first_traced(argument)
        if isinstance(argument, Value) and (kind is None or argument._kind._rank > kind._rank):
            kind = argument._kind
    return kind or Value._standin


def _constants(kind: Kind, ans: Any) -> Any:
    if isinstance(ans, (tuple, list)):
        return like(ans, [kind._constant(part) for part in ans])
    return kind._constant(ans)


def parts_of(whole: Node, results: Sequence[Any], kind: Kind) -> list[Any]:
    """Return a step's results, each float one as a value that depends on the node `whole`."""
    values = []
    for position, data in enumerate(results):
        if is_inexact(data):
            node = Node(whole.traces)
            record(PartStep(node, whole, position), whole.traces)
            values.append(wrap(kind, data, node))
        else:
            values.append(kind._constant(data))
    return values


def record_call(
    pullback: Callable[[Parts, list[bool]], Sequence[Any]],
    parents: Sequence[Node | None],
    results: Sequence[Any],
    kind: Kind,
) -> list[Any]:
    """Record a call with its own pullback as one step, and return its bare results as values."""
    traces = recorders(parents)
    if not traces:
        return [kind._constant(data) for data in results]
    step = CallStep(pullback)
    step.node, step.parents = Node(traces), parents
    record(step, traces)
    return parts_of(step.node, results, kind)


def _leaves(argument: Any) -> list[Any]:
    if isinstance(argument, (list, tuple)):
        return [leaf for part in argument for leaf in _leaves(part)]
    return [argument]


# Writes.


def writable(target: Any, function: Function) -> None:
    """Raise unless the tape can follow a write of `function` to `target`."""
    if isinstance(target, Value):
        if not target._mutable:
            raise ArgumentError(
                f"{name_of(function)} cannot write to a tensor, which is immutable.",
                "Compute a new one, or move the code to a function under @tapec.function.",
            )
    elif is_inexact(target):
        error = EscapeError(
            f"{name_of(function)} would write a tensor to a plain array, where it is not followed.",
            "Write `a = a + t` for `a += t`, or move the code to a function under @tapec.function.",
        )
        raise escaped(error)


def update(function: Function, target: Value, operand: Any) -> Any:
    """Carry out an augmented assignment on a mutable array, and return the array."""
    result = apply(function, (target, operand), {})
    _check_output(result, target)
    store(target, WHOLE, result, "same_kind")
    return target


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
    outs = out if isinstance(out, tuple) else (out,)
    if isinstance(function, np.ufunc):
        options = {name: kwargs.pop(name) for name in _UFUNC_OPTIONS & {*kwargs}}
        mask, casting = plain(options.get("where", True)), options.get("casting", casting)
        if (dtype := options.get("dtype")) is not None and not isinstance(rule, Nondifferentiable):
            args = [kernels.cast(as_array(a) if type(a) is list else a, dtype) for a in args]
    # What the mask leaves out is computed here too, and must not warn.
    with contextlib.nullcontext() if mask is True else np.errstate(all="ignore"):
        if any(map(is_active, _leaves([*args, *kwargs.values()]))) or out is None:
            result = apply(function, args, kwargs, rule)
        else:
            result = function(*plain(list(args)), **{k: plain(v) for k, v in kwargs.items()})
    results = list(result) if len(outs) > 1 else [result]
    for position, (part, target) in enumerate(zip(results, outs, strict=True)):
        if target is None:
            results[position] = part if mask is True else np.where(mask, part, np.zeros_like(part))
            continue
        if isinstance(target, Value) or is_active(part):
            writable(target, function)
        _check_output(part, target)
        store(target, WHOLE, part if mask is True else np.where(mask, part, target), casting)
        results[position] = target
    return tuple(results) if len(outs) > 1 else results[0]


# Calls that no rule covers.


def _with_misfit(function: Function, args: Any, kwargs: dict[str, Any], plan: Plan) -> Any:
    """Name the positional arguments that the rule lacks and drop defaults, or else refuse."""
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        return apply(function, args[: function.nin], {**kwargs, "out": tuple(args[function.nin :])})
    if function is np.where and len(args) == 1:
        return apply(np.nonzero, args, kwargs)
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(function)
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
    return _without_rule(function, args, kwargs, cause)


def _refuse_parameter(function: Function, plan: Plan, arguments: Sequence[Any], name: str) -> Any:
    cause = f"{name_of(function)} has no derivative with respect to `{name}`."
    return _without_rule(function, *plan.split(arguments), cause)


def _without_rule(function: Function, args: Any, kwargs: dict[str, Any], cause: str) -> Any:
    nodes: list[Node | None] = []

    def unpack(argument: Any) -> Any:
        if type(argument) is list or type(argument) is tuple:
            return type(argument)(map(unpack, argument))
        data, node = read(argument)
        nodes.append(node)
        # The function might write to its argument, which a step may hold.
        return data.copy("K") if isinstance(argument, Value) and type(data) is np.ndarray else data

    kind = kind_of((*args, *kwargs.values()))
    if not any(map(is_active, _leaves([*args, *kwargs.values()]))):
        unpack = plain if kind._mutable else unpack
    ans = function(*map(unpack, args), **{key: unpack(value) for key, value in kwargs.items()})
    return _refusal(function, ans, nodes, kind, cause)


def _refusal(function: Function, ans: Any, nodes: list[Any], kind: Kind, cause: str) -> Any:
    """Return the result of a call that cannot be crossed, as a step that raises if it is."""
    if not (traces := recorders(nodes)):
        return _constants(kind, ans)
    error = NoRuleError(cause, advice_for(function))
    several = isinstance(ans, (tuple, list))
    results = ans if several else [ans]
    if not all(map(_is_followed_or_discrete, results)):
        raise escaped(error, traces)

    def pullback(parts: Parts, wanted: list[bool]) -> Sequence[Any]:
        raise error

    values = record_call(pullback, nodes, results, kind)
    return like(ans, values) if several else values[0]


def _is_followed_or_discrete(result: Any) -> bool:
    if isinstance(result, np.ndarray):
        return type(result) is np.ndarray and result.dtype.kind in "biufcUS"
    return isinstance(result, (int, float, complex, str, np.number, np.bool_, np.dtype))
