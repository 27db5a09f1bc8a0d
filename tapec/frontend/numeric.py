"""Traces calls of the functions that have rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference, operations, powers
from tapec.artifacts import guards
from tapec.frontend import (
    calls,
    exceptions,
    labelled,
    library_errors,
    mutators,
    opaque,
    operands,
    subscripts,
)
from tapec.frontend.folding import known_result
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import DYNAMIC, Closure, Fixed, Partial, Ref, Value, constant, type_of
from tapec.ir import types
from tapec.ir.nodes import Const, Operand, Pack, Var, is_constant
from tapec.passes.typed_calls import add_call
from tapec.system.signatures import parameters_of
from tapec_runtime import kernels, registry, validation
from tapec_runtime.errors import USE_AUTO, CompileError
from tapec_runtime.registry import (
    NOT_GIVEN,
    Composite,
    Elementwise,
    Linear,
    Nondifferentiable,
    Rule,
)
from tapec_runtime.widening import follows_dtype, wide

# An outside int or string given for one of these decides a rank or a formula, so it is held fixed.
_SETTINGS = frozenset(
    {"axis", "axes", "axis1", "axis2", "source", "destination"}
    | {"keepdims", "ndmin", "ord", "mode", "order"}
)
_RANGE = types.Object(range)
_INTEGER_OPERATORS = {operator.add, operator.sub, operator.mul}
_MOST_LEAVES = 32

# The passes take these operations' operands for granted. A function need not be hashable.
_OPERAND_COUNTS = {id(len): 1, id(operator.getitem): 2, id(operator.contains): 2}


def apply(t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Trace a call of a registered function."""
    rule = registry.lookup(function)
    assert rule
    kwargs = {name: arg for name, arg in kwargs.items() if not is_constant(arg, NOT_GIVEN)}
    if (count := _OPERAND_COUNTS.get(id(function))) and (kwargs or len(args) != count):
        t.fail(TypeError, f"{function.__name__}() takes exactly {count} positional argument(s)")
    if args and _position_of_out(function, len(args)) == len(args) - 1:
        args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
    if "out" in kwargs or (_is_elementwise_ufunc(function) and kwargs):
        return _with_ufunc_keywords(t, function, args, kwargs)
    rule = rule.fitting(len(args), kwargs)
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    if not isinstance(rule, Nondifferentiable) and not _fits(rule, args, kwargs):
        # The arguments that the rule does not know might make the function write to one.
        return opaque.call(t, Const(function), args, kwargs, may_write=True)
    if rule.function == np.add.at and len(args) == 3 and subscripts.add_at(t, *args):
        return constant(None)
    subtracts = rule.function == np.subtract.at and len(args) == 3
    is_exact = (
        subtracts and types.has_dtype(type_of(args[2]), "f") and isinstance(args[2], Var | Const)
    )
    if is_exact and subscripts.add_at(t, args[0], args[1], apply(t, np.negative, args[2:], {})):
        return constant(None)
    if isinstance(rule, Composite):
        takes_code = any(map(_is_code, (*args, *kwargs.values())))
        if is_method or rule.writes or rule.solves or takes_code or t.reached_by_active:
            return _expand(t, rule, function, args, kwargs)
        if mutators.has_writing_option(function, args, kwargs):
            return opaque.call(t, Const(function), args, kwargs, may_write=True)
        if _is_hot(t, args) and not rule.needs_tape:
            return _expand(t, rule, function, args, kwargs)
    if is_method and not isinstance(rule, Composite):
        function = rule.function
    if (result := known_result(t, function, rule, args, kwargs)) is not None:
        return result
    is_conversion = function in (np.asarray, np.asanyarray) and not t.labels
    if is_conversion and _is_unchanged_by_asarray(t, args, kwargs):
        return args[0]

    names = operations.parameter_names(rule, len(args))
    if getattr(function, "__self__", None) is math:
        pairs = zip(names, args, strict=True)
        args = [_as_math_reads(t, arg) if name in rule.operands else arg for name, arg in pairs]
    given = [_argument(t, rule, name, arg) for name, arg in zip(names, args, strict=True)]
    keywords = {name: _argument(t, rule, name, arg) for name, arg in kwargs.items()}
    if isinstance(rule, Elementwise) and any(each.type == _RANGE for each in given):
        is_numpys = isinstance(function, np.ufunc) or any(types.is_numpys(x.type) for x in given)
        given = [as_array(t, each) if is_numpys and each.type == _RANGE else each for each in given]
    return emit(t, function, given, keywords)


def _is_hot(t: Tracer, args: Sequence[Value]) -> bool:
    """Tell a call on floats in a loop, which machine code would leave to Python."""
    kinds = (type_of(arg) for arg in args)
    return bool(t.loops) and any(types.has_dtype(kind, "fc") for kind in kinds)


def _as_math_reads(t: Tracer, value: Value) -> Value:
    """Spell out that `math` takes the real part of a NumPy complex, which a rule must not see."""
    if not isinstance(value, Var | Const) or not isinstance(value.type, types.Num):
        return value
    return value if types.has_dtype(value.type, "biuf") else apply(t, float, [value], {})


def _position_of_out(function: Any, count: int) -> int | None:
    """Return where a function takes `out`, if a call with this many arguments may reach it."""
    if isinstance(function, np.ufunc):
        return function.nin if function.nout == 1 else None
    if count < 3 or not inference.is_trusted(function):
        return None
    names = list(parameters_of(function))
    return names.index("out") if "out" in names else None


def _is_elementwise_ufunc(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def emit(t: Tracer, function: Any, args: Sequence[Operand], kwargs: dict[str, Operand]) -> Value:
    """Add a call of a registered function to the IR."""
    if operations.is_operator(function) and type(registry.lookup(function)) is Nondifferentiable:
        args = [
            operands.operand(t, labelled.as_plain(t, arg))
            if operations.may_overload(arg.type)
            else arg
            for arg in args
        ]
    is_tested = exceptions.spell_out(t, function, args)
    result = add_call(t, function, args, kwargs)
    if is_tested:
        t.tested.add(t.last_call)
    if t.site in t.facts.complex_powers and powers.is_power(function) and not t.span.derived:
        result.type = types.Num(None, result.type.ndim, result.type.form)
    kind = result.type
    _note_guardable(t, result, function, args)
    t.note_dependence(result, args)
    if t.listener and not isinstance(kind, types.Tuple):
        t.listener(function, args, kwargs, result)
    if not isinstance(kind, types.Tuple) or function in (np.shape, np.broadcast_shapes):
        return result
    return Fixed(tuple(t.unpack(kind.items)) if kind.items else (), kind.kind)


def emit_item(t: Tracer, container: Operand, index: Operand, kind: types.Type) -> Var:
    """Add a read from an array or a real list, tuple or dict to the IR."""
    is_tested = exceptions.spell_out(t, operator.getitem, [container, index])
    item = t.emit(operator.getitem, [container, index], kind)
    if is_tested:
        t.tested.add(t.last_call)
    if kind == types.INT:
        _note_guardable(t, item, operator.getitem, [container, index])
    return item


def _is_code(value: Value) -> bool:
    is_object = isinstance(value, Ref) and not issubclass(value.kind, list | dict)
    return is_object or isinstance(value, Closure | Partial) or mutators.is_mutator(value)


def _fits(rule: Rule, args: Sequence[Value], kwargs: dict[str, Value]) -> bool:
    try:
        return rule.signature is None or bool(rule.signature.bind(*args, **kwargs))
    except TypeError:
        return False


def _expand(
    t: Tracer, rule: Composite, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    if rule.needs_tape:
        cause = f"{registry.name_of(function)} can be differentiated only on the tape."
        reason = CompileError(cause, USE_AUTO, t.span.location)
        return opaque.call(t, Const(function), args, kwargs, reason)
    if rule.solves:
        from tapec.frontend import solvers

        return solvers.expand(t, rule, function, args, kwargs)
    names = operations.parameter_names(rule, len(args))
    args = [*(operands.not_none(t, arg) for arg in args[:1]), *args[1:]]
    args = [_setting(t, name, arg) for name, arg in zip(names, args, strict=True)]
    kwargs = {name: _setting(t, name, arg) for name, arg in kwargs.items()}
    if t.site in t.facts.active and args:
        is_owner = _is_own_method(function, args[0])
        args = [
            arg if is_owner and not i else labelled.as_plain(t, arg) for i, arg in enumerate(args)
        ]
        kwargs = {name: labelled.as_plain(t, arg) for name, arg in kwargs.items()}
    library_errors.check(t, rule, function, args, kwargs)
    return t.either(
        lambda: labelled.expand(t, function, rule.body, args, kwargs),
        lambda reason: opaque.call(t, Const(function), args, kwargs, reason),
    )


def _is_own_method(function: Any, receiver: Value) -> bool:
    kind = getattr(getattr(receiver, "type", None), "kind", None)
    return kind is not None and getattr(kind, getattr(function, "__name__", ""), None) is function


def _setting(t: Tracer, name: str, value: Value) -> Value:
    is_text = isinstance(value, Var) and value.type == types.Object(str)
    if (name in _SETTINGS or is_text) and (known := operands.static(t, value)) is not DYNAMIC:
        return value if isinstance(known, list) else constant(known)
    return value


def _argument(t: Tracer, rule: Rule, name: str, value: Value) -> Operand:
    if name not in rule.operands and not isinstance(rule, Elementwise):
        return operands.operand(t, _setting(t, name, value))
    value = labelled.as_plain(t, operands.not_none(t, value))
    held = operands.operand(t, value)
    if isinstance(rule, Linear) and rule.sequence:
        return _plain_items(t, held)
    if isinstance(held, Pack) or isinstance(held.type, types.Container | types.Tuple):
        return as_array(t, held)
    return held


def _plain_items(t: Tracer, sequence: Operand) -> Operand:
    if isinstance(sequence, Pack):
        return Pack(sequence.kind, tuple(_plain_items(t, item) for item in sequence.items))
    return operands.operand(t, labelled.as_plain(t, sequence))


def as_array(t: Tracer, sequence: Operand) -> Operand:
    """Return the array that NumPy would make of a list or tuple."""
    return operands.operand(t, emit(t, np.array, [_plain_items(t, sequence)], {}))


def _with_ufunc_keywords(
    t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Trace `out=`, and a ufunc's `where=` and `dtype=`, as a computation and then a store."""
    rest = dict(kwargs)
    out, where, result_dtype = rest.pop("out", None), None, None
    if isinstance(out, Fixed) and len(out.items) == 1:
        out = out.items[0]
    if out is not None and is_constant(out, ...):  # It asks for an array, even of no dimensions.
        return apply(t, np.asarray, [apply(t, function, args, rest)], {})
    if _is_elementwise_ufunc(function):
        where, dtype = rest.pop("where", None), rest.pop("dtype", None)
        if rest or function.nout > 1 or len(args) != function.nin:
            return opaque.call(t, Const(function), args, kwargs)
        if dtype is not None and not is_constant(dtype, None):
            follows = follows_dtype(function)
            pairs = zip(args, follows, strict=True)
            args = [
                apply(t, kernels.cast, [a, dtype], {}) if cast else _wide(t, a) for a, cast in pairs
            ]
            result_dtype = None if all(follows) else dtype
    has_out = out is not None and not is_constant(out, None)
    if has_out and not isinstance(getattr(out, "type", None), types.Num):
        return opaque.call(t, Const(function), args, kwargs)
    if where is None or is_constant(where, True):
        result = apply(t, function, args, rest)
    else:
        with t.ignoring_errors():  # NumPy would not have computed the other elements.
            result = apply(t, function, args, rest)
        result = apply(t, np.where, [where, result, out if out and has_out else Const(0)], {})
    if result_dtype is not None:
        result = apply(t, kernels.cast, [result, result_dtype], {})
    if out is None or not has_out:
        return result
    fixed = Const(validation.fixed_axes(function))
    calls.inline(t, Const(validation.check_output), [result, out, fixed], {})
    subscripts.overwrite(t, out, result)
    return out


def _wide(t: Tracer, value: Value) -> Value:
    is_integer = isinstance(value, Var | Const) and types.has_dtype(value.type, "i")
    return calls.inline(t, Const(wide), [value], {}) if is_integer else value


def _is_unchanged_by_asarray(t: Tracer, args: Sequence[Value], kwargs: dict[str, Value]) -> bool:
    array, dtypes = args[0] if args else None, [*args[1:], *kwargs.values()]
    if not isinstance(array, Var) or not types.is_array(array.type) or kwargs.keys() - {"dtype"}:
        return False
    assert isinstance(array.type, types.Num)
    wanted = operands.literal(t, dtypes[0]) if len(dtypes) == 1 else DYNAMIC if dtypes else None
    return wanted is None or (
        wanted is not DYNAMIC and array.type.dtype is not None and array.type.dtype == wanted
    )


def _note_guardable(t: Tracer, result: Var, function: Any, args: Sequence[Operand]) -> None:
    """Record how the guard could compute a size, in case it has to be held fixed."""
    known = list(map(t.as_term, args))
    if not known or not all(known):
        return
    terms, examples = zip(*known, strict=True)
    is_array = isinstance(examples[0], np.ndarray) and examples[0].ndim > 0
    if len(args) == 1 and is_array and function in (len, np.shape, np.size):
        name = function.__name__
        term = guards.applied(len, *terms) if function is len else guards.attribute(terms[0], name)
    elif function in _INTEGER_OPERATORS and all(type(each) is int for each in examples):
        term = guards.applied(function, *terms)
    elif function is operator.getitem and type(examples[0]) is tuple and isinstance(args[1], Const):
        term = guards.item(terms[0], int(examples[1]))
    else:
        return
    if len(list(guards.leaves_of(term))) <= _MOST_LEAVES:
        t.guardable[result] = (term, function(*examples))
