"""Composites that copy elements to new places: rolling, tiling, repeating, inserting, padding.

Where the pattern is intricate, NumPy's own function is applied to positions, which are gathered.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Function, composite, nondifferentiable
from tapec_runtime.rules.axes import along, count
from tapec_runtime.rules.indexing import gathered
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, REAL, case


@nondifferentiable
def _positions(function: Function, length: int, *args: Any) -> Any:
    return function(np.arange(length), *args)


def _rolled(a: Any, shift: Any, axis: int) -> Any:
    cut = -int(shift) % max(np.shape(a)[axis], 1)
    return np.concatenate(
        [a[along(axis, slice(cut, None))], a[along(axis, slice(None, cut))]], axis=axis
    )


@composite(
    np.roll,
    samples=[
        case(ANY(4), 1),
        case(ANY(2, 3), -2),
        case(ANY(2, 3), 3, axis=-1),
        case(ANY(3, 3), (1, -1), (0, 1)),
        case(ANY(3, 3), 1, (0, 1)),
    ],
)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None and np.ndim(a) != 1:
        return np.reshape(_roll(np.ravel(a), shift, 0), np.shape(a))
    shifts = list(shift) if np.ndim(shift) else [shift]
    axes = list(axis) if np.ndim(axis) else [axis or 0]
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    axes = axes * len(shifts) if len(axes) == 1 else axes
    for step, each in zip(shifts, axes, strict=True):
        a = _rolled(a, step, each)
    return a


@composite(
    np.tile, samples=[case(ANY(2), 2), case(ANY(2), (2, 1)), case(ANY(2, 2), 2), case(ANY(), 3)]
)
def _tile(A: Any, reps: Any) -> Any:
    a = as_array(A)
    counts = tuple(reps) if np.ndim(reps) else (reps,)
    sizes = (1,) * (len(counts) - np.ndim(a)) + np.shape(a)
    pairs = list(zip((1,) * (np.ndim(a) - len(counts)) + counts, sizes, strict=True))
    spaced = np.reshape(a, tuple([n for _, size in pairs for n in (1, size)]))
    tiles = np.copy(np.broadcast_to(spaced, tuple([+n for pair in pairs for n in pair])), "C")
    return np.reshape(tiles, tuple([times * size for times, size in pairs]))


@composite(
    np.repeat,
    method="repeat",
    samples=[case(ANY(2, 2), 2), case(ANY(2, 3), [2, 0, 1], axis=1), case(ANY(), 3)],
)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a = as_array(a)
    a = np.reshape(a, (1,)) if np.ndim(a) == 0 else a
    length = count(a, axis)
    if isinstance(repeats, int) and repeats > 0:
        return gathered(a, np.arange(length * repeats) // repeats, axis)
    return gathered(a, _positions(np.repeat, length, repeats), axis)


@composite(np.resize, samples=[case(ANY(2, 2), (2, 3)), case(ANY(3), 2), case(ANY(), ())])
def _resize(a: Any, new_shape: Any) -> Any:
    a = as_array(a)
    if np.size(a) == 0:
        return np.zeros(new_shape, np.result_type(a))
    places = _positions(np.resize, np.size(a), new_shape)
    return np.reshape(np.ravel(a)[np.ravel(places)], new_shape)


@composite(
    np.delete,
    samples=[case(ANY(2, 2), 1), case(ANY(2, 3), [0, 2], 1), case(ANY(4, 2), np.s_[::2], axis=0)],
)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr = as_array(arr)
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool) and np.ndim(arr):
        arr, axis = (np.ravel(arr), 0) if axis is None else (arr, axis)
        length = np.shape(arr)[axis]
        if not -length <= obj < length:
            raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {length}")
        cut = obj % length
        parts = [arr[along(axis, slice(None, cut))], arr[along(axis, slice(cut + 1, None))]]
        return np.concatenate(parts, axis=axis)
    return gathered(arr, _positions(np.delete, count(arr, axis), obj), axis)


@nondifferentiable
def _inserted(shape: tuple[int, ...], obj: Any, added: tuple[int, ...], axis: Any) -> Any:
    size = int(np.prod(shape))
    new = size + np.arange(int(np.prod(added))).reshape(added)
    return np.insert(np.arange(size).reshape(shape), obj, new, axis)


@composite(
    np.insert,
    samples=[case(ANY(3), 0, 1.0), case(ANY(2, 2), 1, ANY(2), axis=1), case(ANY(3), [1, 1], ANY())],
)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr, values = as_array(arr), as_array(values)
    pool = np.append(arr, kernels.cast(values, np.result_type(arr)))
    return pool[_inserted(np.shape(arr), obj, np.shape(values), axis)]


# Padding goes an axis at a time, so the corners come from the last.

_STATISTICS: dict[str, Function] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _sides(setting: Any, axis: int) -> tuple[Any, Any]:
    """Return the values before and after an axis, from any of the forms that `np.pad` takes."""
    if isinstance(setting, dict):
        return _sides(setting.get(axis, 0), 0)
    if not isinstance(setting, (list, tuple)) and np.ndim(setting) == 0:
        return setting, setting
    if isinstance(setting[0], (list, tuple)) or np.ndim(setting[0]):
        setting = setting[axis if len(setting) > 1 else 0]
    if len(setting) > 2:
        raise ValueError("np.pad takes one or two values for each axis")
    return setting[0], setting[-1]


def _margin(a: Any, axis: int, width: Any, mode: str, setting: Any, before: bool) -> Any:
    if width < 0:
        raise ValueError("index can't contain negative values")
    if mode == "linear_ramp":
        edge = a[along(axis, 0 if before else -1)]
        ramp = np.linspace(setting, edge, width, endpoint=False, dtype=np.result_type(a), axis=axis)
        return ramp if before else np.flip(ramp, axis)
    if mode in _STATISTICS:
        near = slice(setting) if before or setting is None else slice(-setting, None)
        fill = _STATISTICS[mode](a[along(axis, near)], axis, keepdims=True)
    else:
        fill = kernels.cast(setting, np.result_type(a))
    return np.broadcast_to(fill, (*np.shape(a)[:axis], width, *np.shape(a)[axis + 1 :]))


@nondifferentiable
def _odd_weights(length: int, widths: Any, mode: Any, dtype: Any) -> Any:
    """Return the weights of the first, the last and the mirrored element in an odd reflection."""
    places = np.arange(length)
    basis = [
        places == 0,
        (places == length - 1) & (places > 0),
        (places > 0) & (places < length - 1),
    ]
    return np.pad(np.array(basis, dtype), ((0, 0), widths), mode, reflect_type="odd")


def _reflected(a: Any, axis: int, widths: Any, mode: str, is_odd: bool) -> Any:
    length = np.shape(a)[axis]
    even = gathered(a, _positions(np.pad, length, widths, mode), axis)
    if not is_odd:
        return even
    weights = _odd_weights(length, widths, mode, np.result_type(a))
    first, last, inner = weights[(...,) + (None,) * (np.ndim(a) - 1 - axis)]
    terms = (
        (first, a[along(axis, slice(1))]),
        (last, a[along(axis, slice(-1, None))]),
        (inner, even),
    )
    return sum([weight * np.where(weight == 0, 0, values) for weight, values in terms])


@composite(
    np.pad,
    samples=[
        case(ANY(2, 2), 1),
        case(ANY(2, 2), ((0, 1), (2, 1)), constant_values=((ANY(), 1.0), (2.0, ANY()))),
        *(case(ANY(3, 2), (1, 3), mode) for mode in ("edge", "wrap", "reflect", "symmetric")),
        *(case(ANY(4, 1), (5, 1), mode, reflect_type="odd") for mode in ("reflect", "symmetric")),
        case(REAL(2, 2), 2, "linear_ramp", end_values=(REAL(), 1.0)),
        case(REAL(3, 2), 1, "mean", stat_length=2),
        case(REAL(4), [1], "maximum"),
    ],
)
def _pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Any:
    a = as_array(array)
    if isinstance(pad_width, dict):
        pad_width = {axis % np.ndim(a): widths for axis, widths in pad_width.items()}
    settings = {"constant": constant_values, "empty": 0, "linear_ramp": end_values}
    for axis in range(np.ndim(a)):
        widths = _sides(pad_width, axis)
        if mode in ("edge", "wrap", "reflect", "symmetric"):
            a = _reflected(a, axis, widths, mode, reflect_type == "odd")
        elif mode in settings or mode in _STATISTICS:
            first, last = _sides(settings.get(mode, stat_length), axis)
            before = _margin(a, axis, widths[0], mode, first, True)
            after = _margin(a, axis, widths[1], mode, last, False)
            a = np.concatenate([before, a, after], axis=axis)
        else:
            raise NoRuleError(f"np.pad has no derivative with the mode {mode!r}.")
    return a
