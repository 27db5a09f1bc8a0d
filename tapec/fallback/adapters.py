"""What instrumented code calls for the methods and instances of classes that it cannot see into.

An adapter gets a callable instance of its class, or a method of one. It returns the replacement,
or None to leave the call to the usual rules.
"""

from __future__ import annotations

import collections
import concurrent.futures
import copy
import functools
import io
import itertools
import operator
import queue
import threading
from collections.abc import Callable
from types import BuiltinMethodType, GeneratorType, MappingProxyType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from tapec.fallback import buffers, subclasses
from tapec.fallback.calls import callee
from tapec.fallback.containers import append, attribute, getitem, iterable
from tapec.fallback.operators import OPERATOR_HOOKS
from tapec.fallback.routes import (
    Function,
    as_callback,
    carries,
    is_shadowed,
    on_constants,
    once,
    settled,
)
from tapec.fallback.session import current, note
from tapec.fallback.standard import adapted, as_is, pairs
from tapec_runtime.packages import library_of
from tapec_runtime.registry import draw_named, lookup
from tapec_runtime.tape.access import exposed
from tapec_runtime.tape.graph import context
from tapec_runtime.tape.object_arrays import is_object_array
from tapec_runtime.tape.tensor import Method, Standin

Adapter = Callable[[Any], Function | None]

ADAPTERS: dict[type, Adapter] = {}

_IN_C = (BuiltinMethodType, MethodWrapperType)
_ADDING = frozenset({"append", "appendleft", "insert", "add", "setdefault", "__setitem__"})
_MOVING = frozenset({"pop", "remove", "reverse", "sort", "__delitem__"})


def _adapts(*classes: type) -> Callable[[Adapter], Adapter]:
    def decorate(adapt: Adapter) -> Adapter:
        ADAPTERS.update(dict.fromkeys(classes, adapt))
        return adapt

    return decorate


@_adapts(list, dict, set, collections.deque)
def _container_method(method: Any) -> Function | None:
    if not isinstance(method, _IN_C):
        return None
    holder, name, session = method.__self__, method.__name__, current.session
    if name == "append" and isinstance(holder, list):
        return functools.partial(append, holder)
    if name in ("extend", "extendleft", "update", "__init__"):
        note(holder)
        return adapted(method, pairs if isinstance(holder, dict) else iterable)
    is_noted = session is not None and id(holder) in session.holders.places
    if name in _ADDING or (name in _MOVING and is_noted):
        note(holder)
    return adapted(method, as_is) if name == "sort" else method


@_adapts(str)
def _text_method(method: Any) -> Function | None:
    if not isinstance(method, _IN_C):
        return None
    if method.__name__ not in ("format", "format_map"):
        return method
    return lambda *args, **kwargs: method(*exposed(args), **exposed(kwargs))


@_adapts(tuple, frozenset, GeneratorType, MappingProxyType, queue.SimpleQueue)
def _harmless_method(method: Any) -> Function | None:
    return method if isinstance(method, _IN_C) else None


@_adapts(io.TextIOWrapper, io.TextIOBase, io.StringIO)
def _stream_method(method: Any) -> Function | None:
    is_output = getattr(method, "__name__", None) in ("write", "writelines")
    return once(method) if is_output and context.is_repeating else None


@_adapts(memoryview)
def _memoryview_method(method: Any) -> Function | None:
    if method.__name__ == "tolist":
        return functools.partial(buffers.tolist, method.__self__)
    is_harmless = method.__name__ in ("cast", "release", "toreadonly", "__enter__", "__exit__")
    return method if is_harmless else None


@_adapts(type)
def _class_method(method: Any) -> Function | None:
    if method == itertools.chain.from_iterable:
        return lambda sources: method(iterable(sources, ()))
    return method if method == dict.fromkeys else None


@_adapts(np.ndarray)
def _array_method(method: Any) -> Function | None:
    if not isinstance(method, _IN_C):
        return None
    array: Any = method.__self__
    name = method.__name__
    if name == "__array_namespace__":
        return method
    if name in ("view", "tobytes"):
        return functools.partial(callee(getattr(np.ndarray, name)), array)
    if subclasses.is_subclassed(array):
        return _inherited_method(array, name)
    if name in ("__getitem__", "__setitem__") or name.strip("_") in OPERATOR_HOOKS:
        return functools.partial(callee(getattr(operator, name)), array)
    if name == "__iter__":
        return lambda: iter(iterable(array))

    def call(*args: Any, **kwargs: Any) -> Any:
        spelling = getattr(np.ndarray, name, None)
        rule = lookup(spelling)
        target = array if getattr(rule, "writes", None) else kwargs.get("out")
        is_followed = (
            isinstance(target, np.ndarray) and type(target) is np.ndarray and is_shadowed(target)
        )
        if not (is_followed or carries((array, *args, *kwargs.values()))):
            return on_constants(method, args, kwargs)
        if is_object_array(array) and (rule is None or hasattr(Standin, name)):
            return method(*args, **kwargs)
        if spelling is None or hasattr(Standin, name):
            return settled(getattr(exposed(array), name)(*args, **kwargs))
        return callee(Method(spelling, array, rule))(*args, **kwargs)

    return call


def _inherited_method(array: Any, name: str) -> Function:
    """Return the route to a method that an array of a subclass has from `np.ndarray`."""
    real = getattr(np.ndarray, name)
    is_update = name[:3] == "__i" and f"__{name[3:]}" in vars(np.ndarray)

    def recorded(base: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name[:3] == "__r" and name[3:-2] in OPERATOR_HOOKS:
            return OPERATOR_HOOKS[name[3:-2]](*args, base)
        return callee(getattr(base, name))(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        base = subclasses.as_base(array)
        if name == "__array_ufunc__":
            ufunc = args[0] if args[1] == "__call__" else getattr(args[0], args[1])
            return callee(ufunc)(*args[2:], **kwargs)
        if name == "__array_function__":
            return callee(getattr(args[0], "__wrapped__", args[0]))(*args[2], **args[3])
        writes = is_update or name == "__setitem__" or getattr(lookup(real), "writes", None)
        if not (carries((base, *args, *kwargs.values())) or (writes and is_shadowed(base))):
            return real(array, *args, **kwargs)
        if name.startswith("__array"):  # It returns a view, or keeps one.
            return real(array, *map(subclasses.held, args), **kwargs)
        if not writes:
            return subclasses.call(real, recorded, (array, *args), kwargs)
        result = recorded(base, *map(subclasses.as_base, args), **kwargs)
        return array if is_update else result

    return call


@_adapts(functools.partial)
def _partial(partial: Any) -> Function | None:
    if not isinstance(partial, functools.partial):
        return None
    return functools.partial(callee(partial.func), *partial.args, **partial.keywords)


@_adapts(staticmethod)
def _static(method: Any) -> Function | None:
    return callee(method.__func__) if isinstance(method, staticmethod) else None


@_adapts(operator.itemgetter, operator.attrgetter)
def _getter(getter: Any) -> Function | None:
    if isinstance(getter, _IN_C):
        return None

    def one(source: Any, key: Any) -> Any:
        if isinstance(getter, operator.itemgetter):
            return getitem(source, key)
        return functools.reduce(attribute, key.split("."), source)

    keys = getter.__reduce__()[1]
    if len(keys) == 1:
        return lambda source: one(source, keys[0])
    return lambda source: tuple([one(source, key) for key in keys])


@_adapts(operator.methodcaller)
def _method_caller(caller: Any) -> Function | None:
    if isinstance(caller, _IN_C):
        return None
    # Its name and arguments are private. With keywords, they are bound to what `maker` is.
    reduced: Any = caller.__reduce__()
    maker = reduced[0]
    call = getattr(maker, "args", ()) + reduced[1]
    keywords = getattr(maker, "keywords", {})
    return lambda source: callee(attribute(source, call[0]))(*call[1:], **keywords)


@_adapts(type(functools.cache(len)))
def _cached(cached: Any) -> Function | None:
    """Results that carry derivatives go in a cache that lasts only as long as they do."""
    session = current.session
    if session is None or isinstance(cached, _IN_C):
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        if not carries((*args, *kwargs.values(), cached.__wrapped__)):
            return on_constants(cached, args, kwargs)
        key = cached, _by_identity((args, tuple(kwargs.items())))
        if key not in session.cached:
            # The arguments are kept, so that nothing else gets their identities.
            session.cached[key] = callee(cached.__wrapped__)(*args, **kwargs), args, kwargs
        return session.cached[key][0]

    return call


def _by_identity(argument: Any) -> Any:
    """Return a key in which an active number equals only itself. A miss does a cache no harm."""
    if type(argument) is Standin:
        hash(argument._primal)
        return Standin, id(argument)
    return tuple(map(_by_identity, argument)) if type(argument) is tuple else argument


@_adapts(np.vectorize)
def _vectorized(vectorized: Any) -> Function | None:
    if not isinstance(vectorized, np.vectorize):
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        if not carries((*args, *kwargs.values(), vectorized.pyfunc)):
            return on_constants(vectorized, args, kwargs)
        twin = copy.copy(vectorized)
        twin.pyfunc = as_callback(vectorized.pyfunc, callee)
        return callee(np.vectorize.__call__)(twin, *args, **kwargs)

    return call


@_adapts(np.random.Generator, np.random.RandomState)
def _random_method(method: Any) -> Function | None:
    draw = draw_named(method.__name__)
    if draw is None:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        if not carries((*args, *kwargs.values())):
            return method(*args, **kwargs)
        return callee(draw)(method.__self__, *args, **kwargs)

    return call


# Threads. What the user hands to one runs instrumented there, as part of the same session.


def _is_library_method(method: Any) -> bool:
    return isinstance(method, MethodType) and library_of(method.__func__) is not None


@_adapts(threading.Thread)
def _thread_method(method: Any) -> Function | None:
    session = current.session
    if session is None or not _is_library_method(method):
        return None
    thread = method.__self__
    if method.__name__ == "start":
        is_users = not _is_library_method(thread.run)
        thread.run = session.carried(callee(thread.run) if is_users else thread.run)
    if method.__name__ != "__init__":
        return method  # type: ignore[no-any-return]

    def initialise(*args: Any, **kwargs: Any) -> None:
        method(*map(callee, args), **{name: callee(value) for name, value in kwargs.items()})

    return initialise


@_adapts(concurrent.futures.ThreadPoolExecutor)
def _pool_method(method: Any) -> Function | None:
    session = current.session
    if session is None or not _is_library_method(method):
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):
            rest = map(iterable, args[1:]) if method.__name__ == "map" else args[1:]
            args = (session.carried(callee(args[0])), *rest)
        return method(*args, **kwargs)

    return call


@_adapts(concurrent.futures.Future, queue.Queue)
def _handing_over(method: Any) -> Function | None:
    return method if _is_library_method(method) else None
