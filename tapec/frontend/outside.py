"""Gives the objects that come from outside their traced form, under guard."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import types as builtin_types
from typing import Any

import numpy as np

from tapec.artifacts import guards
from tapec.artifacts.guards import ItemsAre, Truth
from tapec.frontend import classes, implicit_calls, jitted
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Partial, Ref, Value, constant
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Var
from tapec_runtime import packages, registry
from tapec_runtime.dispatch import Traced

#: An outside list, tuple or dict longer than this is read at run time, unless it is watched.
LONGEST_UNPACKED = 16
DICTS = (dict, collections.OrderedDict)
#: Stands in a `functools.partial` for an argument that is yet to come, from Python 3.14.
PLACEHOLDER = getattr(functools, "Placeholder", object())
_SINGLETONS = (None, Ellipsis, NotImplemented, PLACEHOLDER)


def traced(t: Tracer, external: External) -> Value:
    """Return the traced form of an outside object, and guard what that form assumes."""
    if external not in t.outside:
        t.outside[external] = _classify(t, external)
    return t.outside[external]


def _classify(t: Tracer, external: External) -> Value:
    example, externals = external.example, t.externals
    kind = type(example)
    if issubclass(kind, type):
        externals.require_identity(external)
        classes.admit(t, example)
    elif classes.is_users(kind):
        require_class(t, external)
    if issubclass(kind, Traced):
        externals.require_class(external)
        if externals.tensors is None:
            t.refuse(f"`{external.hint}` is a tensor, which only the tape can follow.")
        return _tensor_data(t, external)
    if kind is types.Sketch:
        return externals.variable(external, example.type)
    if isinstance(types.type_of(example), types.Num) or kind is str:
        externals.require_type(external)
        variable = externals.variable(external, types.type_of(example))
        if not isinstance(example, float | complex | np.inexact):
            t.guardable[variable] = (external.term, example)
        if externals.tensors is not None and not external.watched and _is_active(t, external):
            externals.tensors.append((external, variable))
        return variable
    if kind is builtin_types.MethodType and not is_fixed(example):
        externals.require_class(external)
        parts = (externals.attribute(external, name) for name in ("__func__", "__self__"))
        function, receiver = (traced(t, _detached(part)) for part in parts)
        return Partial(function, (receiver,), is_method=True, origin=external)
    if kind is builtin_types.BuiltinMethodType and (method := _with_rule(example)):
        externals.require_class(external)
        externals.require_equal(guards.applied(getattr, external.term, "__name__"), method.__name__)
        receiver = traced(t, _detached(externals.attribute(external, "__self__")))
        return Partial(Const(method), (receiver,), is_method=True, origin=external)
    if kind is functools.partial:
        return _partial(t, external)
    if kind in (slice, range):
        externals.require_class(external)
        ends = (externals.attribute(external, name) for name in ("start", "stop", "step"))
        return Fixed(tuple(_end(t, _detached(end)) for end in ends), kind, external)
    if isinstance(example, np.dtype):
        externals.require_class(external)
        externals.require_equal(external.term, example)
        return constant(example)
    if is_fixed(example):
        bound = isinstance(example, builtin_types.MethodType | builtin_types.BuiltinMethodType)
        if bound:  # Each lookup of a method makes a new object.
            externals.require_class(external)
            externals.require_equal(external.term, example)
        else:
            externals.require_identity(external)
        return NONE if example is None else Const(example)
    externals.require_class(external)
    if kind is tuple or (classes.is_record(kind) and _is_just_its_fields(t, external)):
        return _tuple(t, external)
    if kind in (list, *DICTS, builtin_types.FunctionType) or classes.is_plain(kind):
        return _mutable(t, external)
    if not (jitted.is_jitted(example) or _is_transformed_function(example)):
        t.hooks |= implicit_calls.within(example, t.externals.guard)
    t.has_other_arithmetic |= isinstance(example, np.ndarray) or hasattr(kind, "tocsr")
    return externals.variable(external)


def _is_transformed_function(example: Any) -> bool:
    """Such an object runs the user's code only when it is called."""
    if not (packages.is_own(type(example)) and hasattr(example, "_settings")):
        return False
    is_plain = isinstance(example.primal, builtin_types.FunctionType | builtin_types.MethodType)
    return is_plain or _is_transformed_function(example.primal)


def _with_rule(bound: Any) -> Any:
    """Return the method behind a bound one, such as a factorisation's `solve`, if it has a rule."""
    method = getattr(type(bound.__self__), bound.__name__, None)
    is_numpys = packages.package_of(type(bound.__self__)) == "numpy"
    return method if not is_numpys and registry.lookup(method) else None


def _end(t: Tracer, end: External) -> Value:
    if not isinstance(end.example, int | np.integer):
        return traced(t, end)
    t.externals.require_class(end)
    t.externals.require_equal(end.term, end.example)
    return Const(end.example)


def require_class(t: Tracer, external: External) -> None:
    """Hold an object to its class, where it gets no traced form."""
    t.externals.require_class(external)
    classes.admit(t, type(external.example))


def _is_just_its_fields(t: Tracer, record: External) -> bool:
    """Tell whether a namedtuple has no attributes of its own, as one of a subclass may."""
    if not hasattr(record.example, "__dict__"):
        return True
    is_bare = not vars(record.example)
    t.externals.guard.require(Truth(guards.attribute(record.term, "__dict__"), not is_bare))
    return is_bare


def _is_active(t: Tracer, array: External) -> bool:
    """Tell whether the tape has stored active values in a plain array, and hold it to that."""
    from tapec_runtime.tape.access import is_active

    holds_floats = isinstance(array.example, np.ndarray) and array.example.dtype.kind in "fc"
    return holds_floats and t.externals.require_outcome(is_active, array)


def _tensor_data(t: Tracer, tensor: External) -> Value:
    """Return a tensor's data, which is differentiated if it is floating-point."""
    term, bare = guards.attribute(tensor.term, "_bare"), tensor.example._bare
    t.externals.has_users_tensors |= not tensor.example._mutable
    data = traced(t, t.externals.read(term, bare, tensor.hint, watched=True))
    if isinstance(data, Var) and types.is_differentiable(data.type):
        assert t.externals.tensors is not None
        t.externals.tensors.append((tensor, data))
    return data


def is_fixed(example: Any) -> bool:
    """Tell whether an object is the same for every call that the compiled code should serve."""
    if any(example is each for each in _SINGLETONS):
        return True
    # A lookup hashes it, perhaps by the user's code.
    if callable(example) and registry.lookup(example):
        return True
    if isinstance(example, type | builtin_types.ModuleType | np.ufunc | enum.Enum):
        return True
    if isinstance(example, builtin_types.MethodType | builtin_types.BuiltinMethodType):
        return isinstance(example.__self__, builtin_types.ModuleType | type | None) and (
            packages.is_stable(example)
        )
    is_numpys = packages.package_of(type(example)) == "numpy" and type(example).__name__.endswith(
        ("Dispatcher", "Class", "IndexExpression")
    )
    if getattr(sys.modules.get("numpy.random"), "default_rng", np) is example:
        return True
    is_function = isinstance(example, builtin_types.FunctionType)
    return is_numpys or (is_function and packages.is_stable(example) and not example.__closure__)


def _detached(external: External) -> External:
    """Have the guard pass this object itself, since no reader would look for it in an argument."""
    external.path, external.is_argument = None, False
    return external


def _partial(t: Tracer, external: External) -> Value:
    externals = t.externals
    externals.require_class(external)
    function, args, keywords = (
        _detached(externals.attribute(external, name)) for name in ("func", "args", "keywords")
    )
    externals.require_length(args)
    externals.require_keys(keywords)
    return Partial(
        traced(t, function),
        tuple(traced(t, externals.item(args, i)) for i in range(len(args.example))),
        {name: traced(t, externals.item(keywords, name)) for name in keywords.example},
        origin=external,
    )


def _tuple(t: Tracer, external: External) -> Value:
    example = external.example
    if len(example) > LONGEST_UNPACKED and not external.watched and type(example) is tuple:
        return _sequence_variable(t, external)
    t.externals.require_length(external)
    parts = [t.externals.item(external, position) for position in range(len(example))]
    for part, name in zip(parts, getattr(example, "_fields", ()), strict=False):
        part.hint = name
    return Fixed(tuple(traced(t, part) for part in parts), type(example), external)


def _mutable(t: Tracer, external: External) -> Value:
    example, externals = external.example, t.externals
    kind, site = type(example), ("outside", id(example))
    first = t.identities.setdefault(id(example), external)
    if first is not external and not (external.watched or first.watched):
        externals.require_sameness(external, first)
        return traced(t, first)
    is_container = kind is list or kind in DICTS
    if is_container and not external.watched:
        if ("changed", site) in t.facts.real:
            t.changed.add(external)
            return externals.variable(external, types.Container(kind, types.ANY))
        if site in t.facts.real or (kind is list and len(example) > LONGEST_UNPACKED):
            return _sequence_variable(t, external)
    if kind is list:
        externals.require_length(external)
    return Ref(kind, frozenset([site]), external)


def _sequence_variable(t: Tracer, external: External) -> Var:
    """Return a list, tuple or dict that is read at run time, with the type of its items."""
    example, guard = external.example, t.externals.guard
    is_dict = isinstance(example, dict)
    items = list(example.values() if is_dict else example)
    term = guards.applied(dict.values, external.term) if is_dict else external.term
    item = types.join_all(map(types.type_of, items))
    if types.is_scalar(item):
        guard.require(ItemsAre(term, type, frozenset(map(type, items))))
    elif isinstance(item, types.Num | types.Tuple) and _is_numeric(item):
        guard.require(ItemsAre(term, types.type_of, frozenset(map(types.type_of, items))))
    else:
        item = types.ANY
        t.hooks |= implicit_calls.within(example, t.externals.guard)
    site = ("outside", id(example))
    item = types.join(item, t.facts.items.get(site, types.NEVER))
    return t.externals.variable(external, types.Container(type(example), item, frozenset([site])))


def _is_numeric(kind: types.Type) -> bool:
    if isinstance(kind, types.Tuple):
        return all(map(_is_numeric, kind.items))
    return isinstance(kind, types.Num)


def namespace(t: Tracer, variables: dict[str, Any]) -> Ref:
    """Return the globals of a module, or the attributes of some other constant, as a dict."""
    external = t.externals.constant(variables, "module")
    ref = t.outside.setdefault(external, Ref(dict, external=external))
    assert isinstance(ref, Ref)
    return ref


def cell(t: Tracer, function: External, position: int, name: str) -> Ref:
    """Return a cell of a real function's closure, as an object with `cell_contents`."""
    example = function.example.__closure__[position]
    term = guards.item(guards.attribute(function.term, "__closure__"), position)
    external = t.externals.read(term, example, name)
    first = t.identities.setdefault(id(example), external)
    if first is not external:
        t.externals.require_sameness(external, first)
    if first not in t.outside:
        t.outside[first] = Ref(builtin_types.CellType, external=first)
    ref = t.outside[first]
    assert isinstance(ref, Ref)
    return ref
