"""Type inference: the type of a NumPy call's result, from the types of its operands.

NumPy's promotion and shape rules are not written out again. The function is run on tiny stand-ins
for its operands, in several sizes, and only what all the runs agree on is believed.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.ir import types
from tapec.ir.nodes import Const, Operand, Pack
from tapec.ir.types import ANY, FLOAT, INT, Container, Form, Num, Object, Tuple, Type
from tapec_runtime import nests, packages, registry
from tapec_runtime.traits import Trait

_LARGEST_SIZE = 64
# What a real number of unknown dtype is tried as. The character for int64 depends on the platform.
_REAL_DTYPES = f"df{np.dtype(np.int64).char}"
_known: dict[Hashable, Type] = {}


class _Trial(NamedTuple):
    """The choices that make one set of stand-ins."""

    size: int
    integer: int
    rank: int
    dtype: str
    python: bool
    #: Constant sizes become one too, which lets `reshape` and its kin succeed.
    shrunk: bool = False


class _NoStandIn(Exception):
    """An operand's type says too little to make a stand-in for it."""


def result_type(function: Any, args: Sequence[Operand], kwargs: Mapping[str, Operand]) -> Type:
    """Return the type of `function(*args, **kwargs)`, which is `ANY` if nothing is certain."""
    if function is operator.getitem:
        return item_type(args[0].type, args[1])
    if function is len or function is np.ndim or function is np.size:
        return INT
    if registry.has_trait(function, Trait.SAME_TYPE):
        return args[0].type
    if function in (operator.pow, pow) and args[0].type == INT == args[1].type:
        exponent = args[1]
        return INT if isinstance(exponent, Const) and exponent.value >= 0 else FLOAT
    if (function is min or function is max) and len(args) > 1 and not kwargs:
        return types.join_all(arg.type for arg in args)  # A trial would show only its own winner.
    try:
        key = (function, *map(_key, args), *((name, _key(arg)) for name, arg in kwargs.items()))
        if key not in _known:
            _known[key] = _infer(function, args, kwargs)
        return _known[key]
    except TypeError:  # A constant that cannot be hashed.
        return _infer(function, args, kwargs)


def _key(operand: Operand) -> object:
    match operand:
        case Const(value):
            return (type(value), None if isinstance(value, float | complex) else value)
        case Pack(kind, items):
            return (kind, *map(_key, items))
    return operand.type


def _infer(function: Any, args: Sequence[Operand], kwargs: Mapping[str, Operand]) -> Type:
    rule = registry.lookup(function)
    if not is_trusted(function):
        if isinstance(rule, registry.Adjoint) and rule.results:
            return Num() if rule.results == 1 else Tuple((Num(),) * rule.results)
        numeric = all(isinstance(arg.type, Num) for arg in args)
        if isinstance(rule, registry.Elementwise) and numeric:
            broadcast = result_type(np.add, [args[0], args[-1]], {}) if len(args) < 3 else Num()
            return Num(None, broadcast.ndim) if isinstance(broadcast, Num) else Num()
        return ANY
    result = type_by_trial(function, args, kwargs)
    return _blurred(result, dtype=True) if rule and rule.unstable_type else result


def type_by_trial(function: Any, args: Sequence[Operand], kwargs: Mapping[str, Operand]) -> Type:
    """Return the type on which runs of a harmless function agree."""
    leaves = [leaf for operand in (*args, *kwargs.values()) for leaf in _leaf_types(operand)]
    for shrunk in (False, True):
        found = _run_trials(function, args, kwargs, _trials(leaves, shrunk))
        if found:
            break
    else:
        return ANY
    result = functools.reduce(_agreed, found.values())
    if shrunk and not isinstance(result, Num):
        return ANY
    numbers = [leaf for leaf in leaves if isinstance(leaf, Num)]
    if any(leaf.ndim is None for leaf in numbers) and len({trial.rank for trial in found}) < 2:
        return _blurred(result, dtype=False)
    # A vector of ints may be a shape, whose length is the rank. One length does not show that.
    is_shape = any(leaf.ndim == 1 and types.has_dtype(leaf, "iu") for leaf in numbers)
    if is_shape and len({trial.size for trial in found}) < 2:
        return _blurred(result, dtype=False)
    return result


def is_trusted(function: Any) -> bool:
    """Tell whether a registered function is safe to run while compiling."""
    if isinstance(function, np.ufunc):
        return True
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or getattr(owner, "__module__", None)
    package = packages.package_named(module)
    return isinstance(owner, np.ufunc) or package in packages.NUMERICAL or package in packages.OWN


def _leaf_types(operand: Operand) -> Iterator[Type]:
    if isinstance(operand, Pack):
        for item in operand.items:
            yield from _leaf_types(item)
    elif not isinstance(operand, Const):
        kind = operand.type
        while isinstance(kind, Container):
            kind = kind.item
        yield kind


def _trials(leaves: list[Type], shrunk: bool) -> list[_Trial]:
    numbers = [leaf for leaf in leaves if isinstance(leaf, Num)]
    scalars = all(leaf.is_scalar and not types.has_dtype(leaf, "iub") for leaf in numbers)
    sizes = [(1, 1)] if shrunk or scalars else [(1, 1), (3, 1), (2, 0)]
    ranks = range(4) if any(leaf.ndim is None for leaf in numbers) else [0]
    is_open = any(leaf.dtype is None for leaf in numbers) or len(numbers) < len(leaves)
    is_real = all(types.is_real(leaf) for leaf in leaves if leaf.dtype is None)
    dtypes = (_REAL_DTYPES + "D" * (not is_real)) if is_open else "d"
    loose = any(leaf.form in (Form.SCALAR, None) for leaf in numbers)
    return [
        _Trial(size, integer, rank, dtype, python, shrunk)
        for size, integer in sizes
        for rank in ranks
        for dtype in dtypes
        for python in ((False, True) if loose else (False,))
    ]


def _run_trials(
    function: Any, args: Sequence[Operand], kwargs: Mapping[str, Operand], trials: list[_Trial]
) -> dict[_Trial, Type]:
    found = {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for trial in trials:
            try:
                values = [_stand_in(arg, trial) for arg in args]
                keywords = {name: _stand_in(arg, trial) for name, arg in kwargs.items()}
                found[trial] = _type_of_result(function(*values, **keywords))
            except Exception:  # These stand-ins do not suit the function; others may.
                continue
    return found


def errors_by_trial(
    function: Any, args: Sequence[Operand], kwargs: Mapping[str, Operand]
) -> list[type] | None:
    """Return what a harmless function raises on each set of stand-ins, or None if one suits it."""
    leaves = [leaf for operand in (*args, *kwargs.values()) for leaf in _leaf_types(operand)]
    trials, errors = _trials(leaves, False), []

    def noting(*values: Any, **keywords: Any) -> None:
        try:
            function(*values, **keywords)
        except Exception as error:
            errors.append(type(error))
            raise

    for trial in (*trials, trials[0]._replace(size=12)):
        if _run_trials(noting, args, kwargs, [trial]):
            return None
    return errors


def _type_of_result(value: Any) -> Type:
    if nests.is_plain_tuple(value):
        return Tuple(tuple(map(_type_of_result, value)), type(value))
    if isinstance(value, list) and value:
        return Container(list, types.join_all(map(_type_of_result, value)))
    return types.type_of(value)


def _stand_in(operand: Operand, trial: _Trial) -> Any:
    match operand:
        case Const(value) if type(value) is int and value > (1 if trial.shrunk else _LARGEST_SIZE):
            return trial.size
        case Const(np.ndarray()) if trial.shrunk:
            return _value_of_type(operand.type, trial)
        case Const(value):
            return 0.5 if type(value) is float else value
        case Pack(kind, items):
            parts = [_stand_in(item, trial) for item in items]
            return slice(*parts) if kind is slice else kind(parts)
    return _value_of_type(operand.type, trial)


def _value_of_type(kind: Type, trial: _Trial) -> Any:
    match kind:
        case Tuple(items):
            return tuple(
                trial.size if item == INT else _value_of_type(item, trial) for item in items
            )
        case Container(cls, item) if cls is list:
            return [_value_of_type(item, trial)] * trial.size
        case Num(dtype, ndim, form, real):
            if dtype is None:
                dtype = np.dtype("d" if real and trial.dtype == "D" else trial.dtype)
            ndim = trial.rank if ndim is None else ndim
            fill = trial.integer if dtype.kind in "iub" else 0.5
            if ndim and dtype.kind in "iu":  # As pivots, LAPACK would follow them out of bounds.
                fill = min(fill, trial.size - 1)
            value = np.full((trial.size,) * ndim, fill, dtype)
            if ndim >= 2 and dtype.kind in "fc":  # Positive definite, for linear algebra.
                value += np.eye(trial.size, dtype=dtype)
            if ndim or form is Form.ARRAY:
                return value
            python = trial.python and form is not Form.NUMPY and dtype in types.PYTHON_DTYPES
            return value.item() if form is Form.PYTHON or python else value[()]
        case Object(cls) if cls and issubclass(cls, np.dtype):
            return np.dtype(trial.dtype)
    raise _NoStandIn


def _agreed(a: Type, b: Type) -> Type:
    """Join two trials' results, keeping a dtype only if both have it."""
    joined = types.join(a, b)
    if isinstance(a, Num) and isinstance(b, Num) and isinstance(joined, Num):
        dtype = a.dtype if types.same_dtype(a, b) else None
        return Num(dtype, joined.ndim, a.form if a.form is b.form else joined.form, joined.real)
    if isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        return Tuple(tuple(map(_agreed, a.items, b.items)), a.kind)
    return joined


def _blurred(kind: Type, dtype: bool) -> Type:
    """Forget the ranks in a type, and the dtypes too if asked."""
    match kind:
        case Num():
            return Num(None if dtype else kind.dtype)
        case Tuple(items, cls):
            return Tuple(tuple(_blurred(item, dtype) for item in items), cls)
    return ANY


def index_parts(index: Operand) -> list[Type]:
    """Return the type of each part of a subscript."""
    kind = index.type
    return list(kind.items) if isinstance(kind, Tuple) else [kind]


def _is_position(part: Type) -> bool:
    # A scalar that joins an int with a float is an int here, or the subscript raises.
    return types.is_scalar(part) and types.has_dtype(part, "iuf")


def is_basic(index: Operand) -> bool:
    """Tell whether a subscript certainly selects a view or one element."""
    plain = (Object(slice), types.NONE, Object(type(Ellipsis)))
    return all(part in plain or _is_position(part) for part in index_parts(index))


def is_advanced(index: Operand) -> bool:
    """Tell whether a subscript certainly makes a copy."""
    return any(
        types.is_array(part)
        or types.has_dtype(part, "b")
        or isinstance(part, Container | Tuple)
        or part in (Object(list), Object(range))
        for part in index_parts(index)
    )


def item_type(base: Type, index: Operand) -> Type:
    """Return the type of `base[index]`."""
    match base:
        case Tuple(items) if isinstance(index, Const) and type(index.value) is int:
            return items[index.value] if -len(items) <= index.value < len(items) else ANY
        case Tuple(items) if _is_position(index.type):
            return types.join_all(items)
        case Container(kind, item):
            return base if kind is list and index.type == Object(slice) else item
        case Num(dtype, ndim, _, real):
            rank = None if ndim is None else _indexed_rank(ndim, index)
            if rank is None:
                parts = index_parts(index)
                keeps_axis = Object(slice) in parts or types.NONE in parts
                return Num(dtype, None, Form.ARRAY if keeps_axis else None, real)
            is_element = rank == 0 and Object(type(Ellipsis)) not in index_parts(index)
            return Num(dtype, rank, Form.NUMPY if is_element else Form.ARRAY, real)
    return ANY


def _indexed_rank(ndim: int, index: Operand) -> int | None:
    parts = index.items if isinstance(index, Pack) and index.kind is tuple else None
    kinds = index_parts(index)
    if parts is not None or isinstance(index, Pack):
        kinds = [_as_array_type(part) for part in parts or (index,)] if kinds else []
    advanced = 0
    for part in kinds:
        if isinstance(part, Container):
            part = Num(part.item.dtype, 1, Form.ARRAY) if types.is_scalar(part.item) else ANY
        if part == types.NONE:
            ndim += 1
        elif isinstance(part, Num) and part.dtype is not None and part.ndim is not None:
            is_mask = part.dtype.kind == "b"
            ndim -= part.ndim if is_mask else 1
            advanced = max(advanced, 1 if is_mask else part.ndim)
        elif part not in (Object(slice), Object(type(Ellipsis))):
            return None
    return ndim + advanced if ndim >= 0 else None


def _as_array_type(part: Operand) -> Type:
    if isinstance(part, Pack) and part.kind is not slice:
        return result_type(np.array, [part], {})
    return part.type


def may_overrun(target: Operand, index: Operand, value: Operand) -> bool:
    """Tell whether `np.add.at` into a vector may broadcast a vector over a table of indices.

    There NumPy reads past the end of the vector instead.
    """
    is_table = not is_basic(index) and index.type.ndim != 1
    return is_table and all(each.type.ndim in (1, None) for each in (target, value))
