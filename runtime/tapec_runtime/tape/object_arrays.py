"""Arrays of objects, whose elements may be recorded values.

Such an array is never a value itself: it is NumPy's own, and holds one value for each element. A
call that meets one, or asks for one, runs on the bare elements for its result. If they are all
numbers, the function's rule on arrays of floats then gives the derivative. If not, NumPy's loops
over objects call the values' own operators.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.nests import map_lists
from tapec_runtime.registry import Linear, Nondifferentiable, Rule
from tapec_runtime.tape.access import ATOMS, exposed, is_active, read
from tapec_runtime.tape.graph import Value, is_inexact, plain, wrap

Function = Callable[..., Any]

_OBJECT_DTYPE = type(np.dtype(object))
_NUMBERS = (float, complex, int, np.number, np.bool_)
_CONVERSIONS = frozenset({"array", "asarray", "asanyarray", "astype"})
_JOINS = frozenset({"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"})


def is_object_array(thing: Any) -> bool:
    return type(thing) is np.ndarray and type(thing.dtype) is _OBJECT_DTYPE


def _is_object_dtype(thing: Any) -> bool:
    cls = type(thing)
    return thing is object or cls is _OBJECT_DTYPE or (cls is str and thing in ("O", "object"))


def are_involved(arguments: Iterable[Any]) -> bool:
    """Tell whether a call is given an array of objects, or their dtype."""
    for argument in arguments:
        cls = type(argument)
        if cls is np.ndarray:
            if type(argument.dtype) is _OBJECT_DTYPE:
                return True
        elif cls is list or cls is tuple:
            if np.ndarray in map(type, argument) and any(map(is_object_array, argument)):
                return True
        elif _is_object_dtype(argument):
            return True
    return False


def holds_active(objects: np.ndarray) -> bool:
    elements = objects.ravel().tolist()
    return not ATOMS.issuperset(map(type, elements)) and any(map(is_active, elements))


def _mapped(function: Function, argument: Any) -> Any:
    """Return an argument with `function` applied to what its lists and arrays of objects hold."""
    if type(argument) is list or type(argument) is tuple:
        return type(argument)(_mapped(function, part) for part in argument)
    if not is_object_array(argument):
        return function(argument)
    twin = np.empty_like(argument)
    for index in np.ndindex(argument.shape):
        twin[index] = _mapped(function, argument[index])
    return twin


def boxed(nest: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return `np.array(nest, dtype=object)`, for values and lists of them."""
    objects = np.empty(np.array(plain(nest), object).shape if shape is None else shape, object)
    for index in np.ndindex(objects.shape):
        element = nest
        for position in index:
            is_numeric = isinstance(element, np.ndarray) and element.dtype != object
            element = (element if type(element) in (list, tuple) else exposed(element))[position]
            if is_numeric and np.ndim(plain(element)) == 0:
                element = element.item()
        objects[index] = element
    return objects


def unboxed(objects: np.ndarray) -> Any:
    """Return an array of objects as the array of numbers that it holds, or else as it is."""
    from tapec_runtime.tape.operations import as_array

    elements = objects.ravel().tolist()
    if not all(isinstance(plain(each), _NUMBERS) for each in elements):
        return objects
    numbers = as_array(elements)
    return objects if is_object_array(numbers) else numbers.reshape(objects.shape)


def _for_loops(argument: Any) -> Any:
    """Return an argument as NumPy's loops over objects can take it."""
    return boxed(argument) if isinstance(argument, Value) or is_active(argument) else argument


def _for_rules(argument: Any) -> Any:
    if _is_object_dtype(argument):
        return None
    return unboxed(argument) if is_object_array(argument) else argument


def call(
    apply: Function, function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule
) -> Any:
    """`apply`, where arrays of objects are involved."""

    def given(convert: Function) -> tuple[list[Any], dict[str, Any]]:
        keywords = {name: map_lists(convert, each) for name, each in kwargs.items()}
        return map_lists(convert, list(args)), keywords

    def by_numpy(convert: Function) -> Any:
        positional, named = given(convert)
        return function(*positional, **named)

    name, first = getattr(function, "__name__", ""), args[0] if args else None
    if getattr(rule, "writes", None):
        if is_object_array(first) and name == "fill":
            return np.copyto(args[0], boxed(args[1], ()))
        if is_object_array(first):
            return by_numpy(_for_loops)
        return apply(function, *given(_for_rules), rule)
    result = by_numpy(lambda argument: _mapped(plain, argument))
    if isinstance(rule, Nondifferentiable):
        return result
    if is_object_array(result):
        is_view = isinstance(rule, Linear) and rule.view
        if is_object_array(first) and (is_view or name in _CONVERSIONS):
            return by_numpy(lambda argument: argument)
        if name in _CONVERSIONS and "ndmin" not in kwargs:
            return boxed(first, result.shape)
    positional, named = given(_for_rules)
    if name in _JOINS and positional and is_object_array(positional[0]):
        positional[0] = map_lists(_for_rules, list(positional[0]))
    if are_involved((*positional, *named.values())):
        return by_numpy(lambda argument: _for_loops(_with_exposed(argument)))
    return _like(result, apply(function, positional, named, rule))


def _with_exposed(argument: Any) -> Any:
    """NumPy's loops would read unseen an element that is an array with active values in it."""
    return _mapped(exposed, argument) if is_object_array(argument) else argument


def _like(result: Any, numbers: Any) -> Any:
    """Return NumPy's result, each element with the derivative of the same one of `numbers`."""
    if type(result) is list or type(result) is tuple:
        return type(result)(map(_like, result, numbers))
    if is_object_array(result):
        objects = np.empty_like(result)
        for index in np.ndindex(result.shape):
            objects[index] = _like(result[index], numbers[index] if index else numbers)
        return objects
    if not isinstance(numbers, Value) or not is_inexact(result):
        return result
    return wrap(numbers._kind, result, read(numbers)[1])
