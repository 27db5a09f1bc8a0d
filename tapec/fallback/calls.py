"""Decides what instrumented code calls in place of a callee.

The user's functions are instrumented in turn. A function with a rule is recorded by it. A library's
Python is instrumented only if it could meet an active value, and all else is opaque.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from tapec.fallback import routes, tables
from tapec.fallback.callers import called_from
from tapec.fallback.compiled import compiled_or, solver_or
from tapec.fallback.instrument import instrumented
from tapec.fallback.operands import DISPATCHER
from tapec.fallback.reach import used_by
from tapec.fallback.routes import (
    Function,
    carries,
    is_float_array,
    is_shadowed,
    opaque,
    settled,
    standin,
)
from tapec.fallback.session import Path, Session, current, note, running
from tapec.frontend import jitted
from tapec.frontend.effort import installed_package
from tapec.frontend.reflection import reads_frames, reads_its_caller
from tapec.frontend.source import origins
from tapec_runtime import packages
from tapec_runtime.errors import EscapeError, NoRuleError
from tapec_runtime.introspection import nested_codes
from tapec_runtime.packages import library_of
from tapec_runtime.registry import Rule, advice_for, lookup, name_of, revision
from tapec_runtime.tape.access import exposed
from tapec_runtime.tape.custom import CustomGradient
from tapec_runtime.tape.graph import context, escaped
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.rebinding import Routed, TranslatedModule, is_rebound, rebind, rebound
from tapec_runtime.tape.tensor import Method, Standin

#: What to call for a function of the standard library, by its `id`. `hooks` fills the tables.
REPLACEMENTS: dict[int, Function] = {}
#: The same for a callable of some class, or for a method of one: `adapt(callable) -> replacement`.
ADAPTERS: dict[type, Callable[[Any], Function | None]] = {}

#: What `object.__setattr__` and its kin do, with properties and descriptors instrumented.
PROTOCOL: dict[str, Function] = {}

# These show or check a value, and hand nothing of it back.
_DISPLAY_MODULES = (
    *("logging", "warnings", "pprint", "numpy.testing", "pytest"),
    *("matplotlib.pyplot", "matplotlib.axes", "matplotlib.figure"),
)
_OUTPUT = frozenset({"debug", "info", "warning", "error", "critical", "exception", "log", "pprint"})
_MOST_ROUTES = 4096
_UNBOUND = (MethodDescriptorType, WrapperDescriptorType)
#: Each function that has a rule and no replacement, its route, and the registry's revision then.
routed: dict[Any, tuple[Any, Function, int]] = {}


def callee(function: Any) -> Any:
    """Return what to call for `function`. It is called from the user's frame, as that would be."""
    key = id(function)
    if key in REPLACEMENTS:
        return REPLACEMENTS[key]
    if key in routed and (known := routed[key])[2] == revision[0]:
        return known[1]
    return unreplaced(function)


def unreplaced(function: Any) -> Any:
    """Return the route to a function itself, whether or not it has a replacement."""
    cls = type(function)
    if cls is Method:
        if id(function.function) in REPLACEMENTS:
            return functools.partial(REPLACEMENTS[id(function.function)], function.tensor)
        return functools.partial(_by_rule(function.function, function.rule), function.tensor)
    # A thread that a library started is in no session, but may be working for one.
    session = current.session or (Session(None) if running else None)
    if session is None or not callable(function):
        return function
    if cls is FunctionType and (known := _known_route(function, session)):
        return known
    if cls is MethodType and (known := _known_route(function.__func__, session)):
        is_plain = not (_adapter_for(function.__self__) or has_labels(function.__self__))
        if is_plain and lookup(function) is None:
            return MethodType(known, function.__self__)
    if cls is BuiltinFunctionType or cls is MethodWrapperType:
        adapt = ADAPTERS.get(type(function.__self__))
        if adapt is not None and (adapted := adapt(function)) is not None:
            return adapted
    rule = lookup(function)
    if rule is not None or cls is np.ufunc or cls is DISPATCHER:
        return _by_rule(function, rule)
    if cls is FunctionType:
        return _python_function(function, session)
    if cls is MethodType:
        if has_labels(function.__self__) and library_of(function.__func__) == "pandas":
            return functools.partial(tables.method, callee, function)
        adapt = _adapter_for(function.__self__)
        return (adapt and adapt(function)) or MethodType(
            callee(function.__func__), function.__self__
        )
    if issubclass(cls, type):
        return _class(function)
    if cls is BuiltinFunctionType or cls is MethodWrapperType:
        return _builtin(function)
    if cls in _UNBOUND:
        return lambda self, /, *args, **kwargs: _bound(function, self)(*args, **kwargs)
    return _instance(function)


def _known_route(function: Any, session: Session) -> Function | None:
    """Return the route to one of the user's functions, if it is as when this run last called it."""
    known = session.routes.get(id(function))
    if known is None or known[1] is not function.__code__ or known[2] is not function.__defaults__:
        return None
    session.work += 1
    return known[5] if known[3] is function.__kwdefaults__ and known[4] == revision[0] else None


def special(instance: Any, name: str) -> Any:
    """Return what the class of `instance` has under `name`, without running any descriptor."""
    for base in type(instance).__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def _by_rule(function: Any, rule: Rule | None) -> Function:
    # A bound method is a new object at every use, but equal to the last one.
    is_bound = not isinstance(getattr(function, "__self__", None), (ModuleType, type(None)))
    key = function if is_bound else id(function)
    known = routed.get(key)
    if known is None or known[2] != revision[0]:
        route = routes.by_rule(function, rule, callee, _followed)
        route = solver_or(route, function) if getattr(rule, "solves", False) else route
        known = function, route, revision[0]
        if key not in REPLACEMENTS:
            routed[key] = known
    return known[1]


def _adapter_for(instance: Any) -> Callable[[Any], Function | None] | None:
    for base in type(instance).__mro__:
        if base in ADAPTERS:
            return ADAPTERS[base]
    return None


def _python_function(function: FunctionType, session: Session) -> Function:
    code = function.__code__
    if id(code) in origins or is_rebound(function):
        return function
    package = library_of(function)
    if package is None:
        twin = _twin(function)
        if id(code) not in session.paths:
            session.paths[id(code)] = Path(code, "tape" if twin else "tensors")
        twin = twin or _without_source(function)
        # A package's functions are many and shallow, so only their stretches are offered.
        if session.compiler and not (installed_package(code.co_filename) or reads_frames(code)):
            twin = compiled_or(twin, function, session)
        if len(session.routes) < _MOST_ROUTES and session.compiler is session.first_compiler:
            settings = function.__defaults__, function.__kwdefaults__, revision[0]
            session.routes[id(function)] = function, code, *settings, twin
        return twin
    if package in packages.OWN:
        is_rule = str(function.__module__).startswith("tapec_runtime.rules")
        return routes.exposing(rebound(function) if is_rule else function)
    if str(function.__module__).startswith(_DISPLAY_MODULES):
        shows = routes.displaying(function)
        return routes.once(shows) if function.__name__ in _OUTPUT else shows
    if package == "pandas" and (route := tables.function(function)):
        return route
    if reads_its_caller(function) and (caller := _instrumented_frame()):
        return opaque(called_from(caller, function), takes_tensors=False)
    if package in packages.UNINSTRUMENTED:
        return opaque(function, takes_tensors=package not in packages.WITHOUT_TENSORS)
    return _followed(function)


def instrumented_function(function: Any) -> Any:
    """Return `callee(function)`, for a function that is known not to compile."""
    session = current.session
    if session is None or session.compiler is None:
        return callee(function)
    with session.uncompiled():
        known, session.routes = session.routes, {}
        try:
            return callee(function)
        finally:
            session.routes = known


def _twin(function: FunctionType) -> Function | None:
    found = instrumented(function.__code__, function.__globals__)
    for name in found.stored_globals:
        note(function.__globals__, name)
    for position in found.stored_cells:
        note(function.__closure__[position])  # type: ignore[index]
    if found.code is None:
        return None
    twin = FunctionType(
        found.code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _followed(function: FunctionType) -> Function:
    return functools.partial(_library_call, function)


def _library_call(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    arguments = (*args, *kwargs.values())
    # Its iterations may have a derivative, but that need not be the derivative of its solution.
    is_solver = str(function.__module__).startswith(("scipy.optimize", "scipy.integrate"))
    if not carries((*arguments, function.__closure__), code=not is_solver):
        return opaque(function, takes_tensors=True)(*args, **kwargs)
    name, caller = name_of(function), _instrumented_frame()
    is_outermost = (
        caller is not None and packages.library_named(caller.f_globals.get("__name__")) is None
    )
    never_iterates = function.__qualname__ in ("fixed_quad", "NonlinearConstraint.__init__")
    if is_solver and not never_iterates and any(map(callable, arguments)):
        advice = "Give it the derivative of its solution with tapec.implicit."
        error = NoRuleError(
            f"An active value reaches the solver {name}, which has no rule.", advice
        )
        raise escaped(error)
    try:
        return (_twin(function) or opaque(function, takes_tensors=True))(*args, **kwargs)
    except (EscapeError, NoRuleError) as error:
        # The user can change neither a line of the library nor what that line calls.
        is_own_line = error.location and error.location.file == function.__code__.co_filename
        if not is_outermost or not (is_own_line or library_of(function) in ("numpy", "scipy")):
            raise
        cause = f"{name} has no rule, and its own code cannot be followed. {error.cause}"
        restated = NoRuleError(cause, advice_for(function))
        for trace in context.traces:
            trace.escape = restated if trace.escape is error else trace.escape
        raise restated from error


def _instrumented_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame.f_code) not in origins:
        frame = frame.f_back
    return frame


_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
# How the names begin of the instructions that only gather a call's arguments.
_PASSING = (
    *("RESUME", "PUSH_NULL", "PRECALL", "KW_NAMES", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_CONST"),
    *("BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST", "LIST_", "DICT_", "CALL_INTRINSIC"),
)


def _without_source(function: FunctionType) -> Function:
    """Run it on tensors: every array of floats that it is handed becomes one."""
    forwards = _only_forwards(function)
    if instrumented(function.__code__, function.__globals__).stored_globals:
        runnable, unseen = function, used_by(function)
    elif forwards:
        runnable, unseen = rebind(function, callee), []
    else:
        runnable = rebind(function, _translated, **_parsers_called_by(function))
        unseen = [standin(each) for each in used_by(function) if type(each) is not FunctionType]

    def run(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            note(argument)
        args = tuple(map(standin, args))
        kwargs = {key: standin(arg) for key, arg in kwargs.items()}
        opened = [x for x in (*args, *kwargs.values()) if not forwards or _can_be_unpacked(x)]
        routes.require_none_hidden(function, (unseen, opened))
        result = routes.on_constants(runnable, args, kwargs)
        routes.require_none_hidden(function, (unseen, opened))
        return settled(result)

    return run


def _only_forwards(function: FunctionType) -> bool:
    """Tell whether it returns one call of a Python function, as a generated signature does."""
    code = function.__code__
    steps = list(dis.get_instructions(code))
    loads = [step for step in steps if step.opname == "LOAD_GLOBAL"]
    return (
        len(loads) == len(code.co_names) == 1
        and bool((loads[0].arg or 0) & 1)
        and type(function.__globals__.get(loads[0].argval)) is FunctionType
        and steps[-2].opname in _CALLS
        and all(step.opname.startswith(_PASSING) for step in steps[:-2])
    )


def _can_be_unpacked(argument: Any) -> bool:
    return hasattr(type(argument), "__iter__") or hasattr(type(argument), "__getitem__")


def _parsers_called_by(function: FunctionType) -> dict[str, Function]:
    """Return checked forms of `float` and `complex`, where the code only ever calls them."""
    codes = [
        code for code in nested_codes(function.__code__) if {"float", "complex"} & {*code.co_names}
    ]
    loads = [
        step
        for code in codes
        for step in dis.get_instructions(code)
        if step.opname == "LOAD_GLOBAL"
    ]
    # The low bit of the argument is set for a global that is about to be called.
    as_values = {load.argval for load in loads if not (load.arg or 0) & 1}
    return {
        parser.__name__: lambda *a, _parser=parser, **k: routes.on_constants(_parser, a, k)
        for parser in (float, complex)
        if parser.__name__ not in as_values and parser.__name__ not in function.__globals__
    }


def _translated(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return TranslatedModule(value, _translated)
    if isinstance(value, (FunctionType, MethodType, BuiltinFunctionType, np.ufunc, DISPATCHER)):
        return Routed(value, lambda *a, **k: exposed(standin(callee(value)(*a, **k))), _translated)
    return standin(value)


def _bound(method: Any, instance: Any) -> Function:
    if type(instance) is Standin:
        return callee(getattr(instance, method.__name__))  # type: ignore[no-any-return]
    return callee(method.__get__(instance, type(instance)))  # type: ignore[no-any-return]


def _builtin(function: Any) -> Function:
    owner = function.__self__
    if isinstance(owner, np.ufunc):
        return _by_rule(function, None)
    unbound = special(owner, function.__name__)
    if isinstance(owner, np.ndarray) and "attr" not in function.__name__:
        return ADAPTERS[np.ndarray](function) or function
    if unbound is not None and (rule := lookup(unbound)):
        return functools.partial(_by_rule(unbound, rule), owner)
    if isinstance(owner, type) and function.__name__ == "__call__":
        return functools.partial(_construct, owner)
    adapt = _adapter_for(owner)
    adapted = adapt and adapt(function)
    if adapted:
        return adapted
    if function.__name__ in ("__new__", "__init__"):
        return routes.exposing(function)
    if function.__name__ in PROTOCOL and getattr(function, "__objclass__", None) is object:
        return functools.partial(PROTOCOL[function.__name__], owner)
    if function.__name__ in ("__setattr__", "__getattribute__", "__set__"):
        note(owner)
        return function  # type: ignore[no-any-return]
    return opaque(function, takes_tensors=False)


def _class(cls: type) -> Function:
    call = special(cls, "__call__")
    if isinstance(call, FunctionType):
        return MethodType(callee(call), cls)
    if packages.is_own(cls) or jitted.is_prange(cls):
        return cls
    if route := tables.function(cls):
        return route
    if any(isinstance(each, FunctionType) for each in (cls.__new__, cls.__init__)):  # type: ignore[misc]
        return functools.partial(_construct, cls)
    if issubclass(cls, BaseException):
        return cls
    if library_of(cls) is None:
        return routes.exposing(cls)
    return opaque(cls, takes_tensors=False)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    new = cls.__new__
    if not isinstance(new, FunctionType):
        new = routes.exposing(new)
    elif library_of(new) != "collections":  # A named tuple's only keeps its arguments.
        new = callee(new)
    instance = new(cls, *args, **kwargs)
    if isinstance(instance, cls):
        initialise = special(instance, "__init__")
        if _is_made_by_dataclass(initialise, instance):
            _initialise_dataclass(initialise, instance, args, kwargs)
        elif isinstance(initialise, FunctionType):
            returned = callee(MethodType(initialise, instance))(*args, **kwargs)
            if returned is not None:
                raise TypeError(
                    f"__init__() should return None, not {returned.__class__.__name__!r}"
                )
        else:
            routes.exposing(instance.__init__)(*args, **kwargs)
    return instance


def _is_made_by_dataclass(initialise: Any, instance: Any) -> bool:
    code = getattr(initialise, "__code__", None)
    return (
        dataclasses.is_dataclass(instance) and code is not None and code.co_filename == "<string>"
    )


def _initialise_dataclass(initialise: Function, instance: Any, args: Any, kwargs: Any) -> None:
    """The generated `__init__` has no source, but `__post_init__` can still be instrumented."""
    later: list[Any] = []
    draft = SimpleNamespace(__post_init__=lambda *values: later.append(values))
    initialise(draft, *args, **kwargs)
    del draft.__post_init__
    assign = object.__setattr__ if instance.__dataclass_params__.frozen else callee(setattr)
    for name, value in vars(draft).items():
        assign(instance, name, value)
    for values in later:
        callee(instance.__post_init__)(*values)


def _instance(function: Any) -> Function:
    cls = type(function)
    if cls is CustomGradient:
        return lambda *args, **kwargs: settled(function.run(_for_custom, args, kwargs))
    if jitted.is_jitted(function):
        return functools.partial(_jitted_call, function)
    adapt = _adapter_for(function)
    adapted = adapt and adapt(function)
    if adapted:
        return adapted
    if packages.is_own(cls):
        primal = _primal_if_recursive(function)
        if primal is not function:
            return callee(primal)  # type: ignore[no-any-return]
    call = special(function, "__call__")
    if isinstance(call, FunctionType):
        return MethodType(callee(call), function)
    if packages.is_own(cls):
        return routes.exposing(function)
    return opaque(function, takes_tensors=False)


def _jitted_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run Numba's machine code, unless an active value needs its source."""
    arguments = (*args, *kwargs.values())
    is_followed = carries(arguments) or any(map(is_shadowed, filter(is_float_array, arguments)))
    if is_followed and (form := jitted.python_form(function)):
        return callee(form)(*args, **kwargs)
    return opaque(function, takes_tensors=False)(*args, **kwargs)


def _for_custom(function: Function) -> Function:
    """Instrument one of a custom gradient's two functions. The second runs after the session."""

    def run(*args: Any, **kwargs: Any) -> Any:
        return instrumented_function(function)(*args, **kwargs)

    return functools.wraps(function)(run)


def _primal_if_recursive(function: Any) -> Any:
    """Inside a function that is decorated with a transform, its own name means the primal."""
    derivative, frame = sys.modules.get("tapec.api.derivative"), _instrumented_frame()
    if derivative is None or frame is None:
        return function
    for code in (frame.f_code, origins[id(frame.f_code)]()):
        primal = derivative.primal_for(function, code) if code else function
        if primal is not function:
            return primal
    return function
