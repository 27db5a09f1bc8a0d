"""Decides what a call is, and inlines the ones that are Python."""

from __future__ import annotations

import contextlib
import dis
import logging
import sys
import types as builtin_types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gast

from tapec.analysis import operations
from tapec.artifacts import guards
from tapec.artifacts.guards import Is, Known
from tapec.frontend import (
    binding,
    classes,
    construction,
    containers,
    control,
    effort,
    expressions,
    frames,
    frozen,
    intrinsics,
    iterators,
    jitted,
    libraries,
    names,
    numeric,
    objects,
    opaque,
    operands,
    outside,
    prelude,
    randomness,
    recursion,
    source,
    statements,
    syntax,
    tables,
    transforms,
    twins,
)
from tapec.frontend.externals import External
from tapec.frontend.frames import Frame, Unit
from tapec.frontend.heap_joins import RESULT
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    Closure,
    Fixed,
    Partial,
    Ref,
    Value,
    constant,
    type_of,
)
from tapec.ir import types
from tapec.ir.limits import TooLarge
from tapec.ir.nodes import NONE, Const, Effect, Method, Var
from tapec_runtime import nests, packages, registry
from tapec_runtime.errors import USE_AUTO, CompileError
from tapec_runtime.introspection import is_immutable

#: Calls are inlined to this depth at most.
DEEPEST_CALL = 100
_SOLVING = "tapec_runtime.rules.solving.solves"
# What these do means nothing in compiled code.
_OF_THE_TAPE = ("tapec_runtime.tape.graph", "tapec_runtime.tape.access")
_TEXT = (str, repr, format, ascii)
_LOGGING = frozenset({"debug", "info", "warning", "error", "critical", "exception", "log"})


def call(
    t: Tracer, callee: Value, args: Sequence[Value], kwargs: dict[str, Value] | None = None
) -> Value:
    """Trace `callee(*args, **kwargs)`."""
    kwargs = kwargs or {}
    match callee := twins.opened(t, operands.not_none(t, callee)):
        case Partial(function, first, keywords):
            return call(t, function, binding.completed(t, first, args), keywords | kwargs)
        case Closure():
            return inline(t, callee, args, kwargs)
        case Const(Method(name)):
            return _method(t, name, args[0], args[1:], kwargs)
        case Const(value) if not callable(value):
            t.fail(TypeError, f"{type(value).__name__!r} object is not callable")
        case Const(function):
            return _constant(t, function, args, kwargs)
        case Ref(kind=builtin_types.FunctionType):
            return _inline_or_call(t, callee, args, kwargs)
        case Ref() if (method := objects.special_method(t, callee, "__call__")) is not None:
            return call(t, method, args, kwargs)
        case Var() if (primal := recursion.primal_behind(t, callee)) is not None:
            return call(t, primal, args, kwargs)
        case Var() if _has_custom_gradient(t, callee):
            from tapec.frontend import custom_gradient

            return custom_gradient.call(t, callee, args, kwargs)
        case Var() if (form := _behind_numba(t, callee, args)) is not None:
            return call(t, form, args, kwargs)
        case Var() if transforms.is_made_outside(t, callee):
            return transforms.call_made_outside(t, callee, args, kwargs)
    return opaque.call(t, callee, args, kwargs)


def _constant(t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    function = range if jitted.is_prange(function) else function
    if (result := intrinsics.call(t, function, args, kwargs)) is not None:
        return result
    if registry.lookup(function):
        frozen.note(t, result := numeric.apply(t, function, args, kwargs), function, args, kwargs)
        return result
    if packages.package_of(function) == "tapec" and (own := getattr(function, "_trace", None)):
        # What is built on the compiler, as `implicit` is, says itself how it is traced.
        return own(t, args, kwargs)  # type: ignore[no-any-return]
    if t.in_library and getattr(function, "__module__", "") == _SOLVING:
        from tapec.frontend import solvers

        return solvers.call(t, function, args, kwargs)
    if function is transforms.applied:
        return transforms.call_made_inside(t, args, kwargs)
    if (result := transforms.transformed(t, function, args, kwargs)) is not None:
        return result
    if (result := randomness.call(t, function, args, kwargs)) is not None:
        return result
    if function is print or function is warnings.warn or _is_logging(function):
        sink(t, function, args, kwargs, types.NONE)
        return NONE
    if operations.is_one_of(function, _TEXT):
        return text(t, function, args, kwargs)
    if function is logging.getLogger:
        return sink(t, function, args, kwargs, types.Object(logging.Logger))
    is_set = (function is set or function is frozenset) and not kwargs
    if is_set and operands.literal(t, Fixed(tuple(args))) is not DYNAMIC:
        return sink(t, function, args, kwargs, types.Object(function))
    if isinstance(function, type):
        if issubclass(function, BaseException):
            return sink(t, function, args, kwargs, types.Object(function))
        if (instance := construction.instantiate(t, function, args, kwargs)) is not None:
            return instance
    if isinstance(function, builtin_types.FunctionType) and _is_opened(t, function, args):
        return _inline_or_call(t, Const(function), args, kwargs)
    return opaque.call(t, Const(function), args, kwargs, iterators.why_real(t, function))


def _is_opened(t: Tracer, function: Any, args: Sequence[Value]) -> bool:
    """Tell whether to inline a library's Python function that has no rule."""
    if function.__module__ in _OF_THE_TAPE:
        return False
    if packages.is_own(function):
        # A method of what a rule made, such as a frozen distribution, is part of that rule.
        receiver = args[0] if args else None
        return t.in_library or (
            isinstance(receiver, Ref)
            and any(base.__module__ == function.__module__ for base in receiver.kind.__mro__)
        )
    # SciPy's dispatch among array libraries never compiles, and finding that out takes minutes.
    dispatches = "array_namespace" in function.__code__.co_names
    return t.is_active_here and not dispatches


def _has_custom_gradient(t: Tracer, callee: Var) -> bool:
    custom = sys.modules.get("tapec_runtime.tape.custom")
    external = t.externals.variables.get(callee)
    return bool(custom and external and type(external.example) is custom.CustomGradient)


def _behind_numba(t: Tracer, callee: Var, args: Sequence[Value]) -> Value | None:
    """Return the Python function that Numba has compiled, if that is to be inlined."""
    external = t.externals.variables.get(callee)
    if not (external and jitted.is_jitted(external.example)):
        return None
    kinds = (type_of(arg) for arg in args)
    if not (t.reached_by_active or any(map(types.is_differentiable, kinds))):
        return None  # Numba's integers wrap around, as a hash may need them to.
    term, form = (
        guards.applied(jitted.python_form, external.term),
        jitted.python_form(external.example),
    )
    t.externals.guard.is_portable &= form is getattr(external.example, "py_func", None)
    return outside.traced(t, t.externals.read(term, form, external.hint)) if form else None


def _is_logging(function: Any) -> bool:
    return packages.package_of(function) == "logging" and function.__name__ in _LOGGING


def _method(
    t: Tracer, name: str, receiver: Value, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Call a method of a list, a dict, a string or an object of unknown class."""
    if (result := containers.method(t, receiver, name, args, kwargs)) is not None:
        return result
    is_record = isinstance(receiver, Fixed) and objects.is_instance(receiver)
    if is_record and (result := construction.record_method(t, receiver, name, args, kwargs)):  # type: ignore[arg-type]
        return result
    held = operands.operand(t, receiver)
    if held.type == types.Object(str):
        if name in ("format", "join"):
            return text(t, Method(name), [receiver, *args], kwargs, guard=name == "join")
        known = operands.static(t, Fixed((receiver, *args)))
        if known is not DYNAMIC and not kwargs:
            return folded(t, Method(name), known, {})
    kind = held.type.kind if isinstance(held.type, types.Object) else None
    if kind and issubclass(kind, logging.Logger) and name in _LOGGING:
        sink(t, Method(name), [receiver, *args], kwargs, types.NONE)
        return NONE
    if (result := randomness.method(t, held, name, args, kwargs)) is not None:
        return result
    if (result := tables.method(t, held, name, args, kwargs)) is not None:
        return result
    if (result := frozen.method(t, held, name, args, kwargs)) is not None:
        return result
    if kind and (function := registered_method(t, kind, name)):
        return numeric.apply(t, function, [receiver, *args], kwargs)
    return opaque.method(t, held, name, args, kwargs)


def registered_method(t: Tracer, kind: type, name: str) -> Any:
    """Return a method of a class, if it has a rule."""
    function = getattr(kind, name, None)
    if not registry.lookup(function):
        return None
    if not (t.in_library or is_immutable(kind)) and (part := libraries.read(t, kind, name)):
        t.externals.require_equal(part.term, function)
    return function


def text(
    t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value], guard: bool = False
) -> Value:
    """Call a function that makes a string: now, if that runs no code of the user's."""
    known = operands.literal(t, Fixed(tuple(args)), guard)
    if known is DYNAMIC or kwargs or _has_users_class(known):
        return sink(t, function, args, kwargs, types.Object(str))
    return folded(t, function, known, {})


def _has_users_class(known: Any) -> bool:
    parts = known if isinstance(known, list | tuple) else ()
    return classes.is_users(type(known)) or any(map(_has_users_class, parts))


def sink(
    t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value], result: types.Type
) -> Var:
    """Call a function that may read active values, but passes no derivative on."""
    given = [operands.operand(t, arg) for arg in args]
    keywords = {name: operands.operand(t, arg) for name, arg in kwargs.items()}
    variable = t.emit(function, given, result, Effect.ORDERED, keywords, is_sink=True)
    t.note_dependence(variable, given)
    return variable


def folded(t: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """Call a pure function of constants now."""
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        if type(error).__module__ != "builtins" or len(error.args) != 1:
            t.refuse(f"This raises {type(error).__name__}: {error}")
        t.fail(type(error), error.args[0])
    return _traced_result(t, result)


def _traced_result(t: Tracer, result: Any) -> Value:
    if isinstance(result, list):
        return containers.new_list(t, [_traced_result(t, item) for item in result])
    if nests.is_plain_tuple(result):
        return Fixed(tuple(_traced_result(t, item) for item in result), type(result))
    return NONE if result is None else constant(result)


def closure(t: Tracer, node: Any) -> Value:
    """Trace a `def` or a lambda."""
    t.frame.capture()
    defaults = {
        name: expressions.evaluate(t, each) for name, each in binding.default_nodes(node).items()
    }
    return Closure(node, t.frame, defaults)


def _inline_or_call(
    t: Tracer, callee: Ref | Const, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    def unopened(reason: CompileError) -> Value:
        if isinstance(callee, Const) and not t.in_library:
            return opaque.call(t, callee, args, kwargs)  # Its own lack of a rule says more.
        return opaque.call(t, callee, args, kwargs, reason)

    if not t.order and isinstance(callee, Ref) and all(each.unit.library for each in t.frames):
        return inline(t, callee, args, kwargs)  # It is what `jit` or `vmap` was given.
    spent = t.facts.effort
    if spent.is_over_budget and not t.reached_by_active and spent.is_foreign(_code_of(callee)):
        return opaque.call(t, callee, args, kwargs)
    return t.either(lambda: inline(t, callee, args, kwargs), unopened)


def _code_of(callee: Ref | Const) -> Any:
    if isinstance(callee, Const):
        return callee.value.__code__
    assert callee.external
    return callee.external.example.__code__


def _length_of(code: builtin_types.CodeType) -> int:
    """Return about how many statements a function has, if none is in a loop."""
    is_straight = dis.opmap["JUMP_BACKWARD"] not in code.co_code[::2]
    return len(code.co_code) // 100 if is_straight or len(code.co_code) > 500_000 else 0


def _unit_of(t: Tracer, callee: Ref | Const) -> Unit:
    externals = t.externals
    if isinstance(callee, Const):
        library = packages.is_own(callee.value)
        own = External(callee.value, Known(callee.value), "")
        external = own if library else externals.constant(callee.value, "")
    else:
        assert callee.external
        library, external = False, callee.external
    function = external.example
    code, namespace = function.__code__, function.__globals__
    if not library:
        for name, value in (("__code__", code), ("__globals__", namespace)):
            externals.guard.require(Is(guards.attribute(external.term, name), Known(value)))
    externals.guard.is_portable &= source.original(code) is code
    code = source.original(code)
    unit = Unit(code, namespace, source.lines_of(code, namespace), external, library)
    if not library:
        t.units[code] = unit
    return unit


def inline(
    t: Tracer,
    callee: Closure | Ref | Const,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    consumer: frames.Consumer | None = None,
) -> Value:
    """Trace the body of a Python function in place of its call. A generator needs a `consumer`."""
    if isinstance(callee, Closure):
        node, unit, parent = callee.node, callee.frame.unit, callee.frame
    else:
        unit, parent = _unit_of(t, callee), None
        if _length_of(unit.code) > t.facts.effort.allowance > 0 and t.repeats < effort.LONG_LOOP:
            t.postpone()  # Even reading it would take long.
        node = syntax.tree_of(unit.code, unit.namespace)
        opaque.require_no_frame_reads(t, unit)
    frame = Frame(node, unit, Ref(Frame), parent, consumer=consumer)
    variables = binding.bind(t, frame, callee, args, kwargs)
    if frames.is_generator(node) and not consumer:
        made = iterators.lazy(t, node, [Partial(callee, tuple(args), kwargs)])
        return made or t.refuse(
            f"The compiler can follow the generator `{frame.name}` only if one loop reads it."
        )
    if unit.library and sum(outer.node is node and outer.depth < t.depth for outer in t.frames) > 4:
        t.refuse("The compiler cannot tell how deeply this call's arguments are nested.")
    if consumer:
        if not unit.library and any(x.node is node and x.depth < t.depth for x in t.frames):
            t.refuse(f"The compiler cannot follow the generator `{frame.name}` into itself.")
    elif recursion.is_needed(t, frame, variables):
        return recursion.invoke(t, frame, variables)
    elif recursion.is_shared(t, frame, variables):
        return recursion.invoke_shared(t, frame, variables)
    return enter(t, frame, variables)


def enter(t: Tracer, frame: Frame, variables: dict[str, Value]) -> Value:
    """Trace a function's body, with its parameters bound."""
    if len(t.frames) >= DEEPEST_CALL:
        cause = f"Calls are nested more than {DEEPEST_CALL} deep."
        raise TooLarge(cause, USE_AUTO, t.span.location)
    node, outer_path = frame.node, t.path
    if not frame.unit.library:
        for name, value in variables.items():
            names.suggest(value, name)
    t.heap[frame.scope] = variables | dict.fromkeys(control.FLAGS, FALSE)
    frame.depth = t.depth
    t.frames.append(frame)
    t.path = t.site
    try:
        if isinstance(node, gast.Lambda):
            with t.at(node.body, is_statement=True):
                statements.give(t, expressions.evaluate(t, node.body))
        else:
            statements.run(t, node.body)
            control.unless(t, control.SKIP, lambda: statements.give(t, NONE))
    finally:
        t.frames.pop()
        t.path = outer_path
    record = dict(t.heap.pop(frame.scope))
    result = record.pop(RESULT)
    if frame.captured:
        t.heap[frame.scope] = record
    return operands.bound(t, result, NameError, "")


@contextlib.contextmanager
def as_caller(t: Tracer) -> Iterator[None]:
    """Give a frame to what follows the outermost call, since a branch keeps its flags in one."""
    unit = _unit_of(t, Const(prelude.unchanged))
    node = syntax.tree_of(unit.code, unit.namespace)
    t.frames.append(Frame(node, unit, scope := Ref(Frame)))
    t.heap[scope] = dict.fromkeys(control.FLAGS, FALSE)
    try:
        yield
    finally:
        t.frames.pop()
