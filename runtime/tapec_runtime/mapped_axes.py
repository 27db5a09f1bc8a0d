"""What the axes of `vmap` mean, for real nests and for those that the compiler traces.

Both walks are given a function that opens a container, as `nests.children` does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime import nests, registry
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import MismatchError, OptionError, ResultError
from tapec_runtime.traits import Trait

#: An axis for all the leaves of a nest, None for none, or else each key with the axes of its part.
Axes = int | None | tuple[tuple[Any, "Axes"], ...]
Children = Callable[[Any], dict[Any, Any] | None]

_NUMBERS = (int, float, complex, np.number, np.bool_, np.ndarray, Traced)


class Leaf(NamedTuple):
    value: Any
    #: What an error calls it, such as "`params['w']`".
    name: str
    axis: int | None


def frozen(
    axes: Any,
    option: str,
    children: Children = nests.children,
    known: Callable[[Any], Any] = lambda leaf: leaf,
) -> Axes:
    """Return `in_axes` or `out_axes` as it was written, in a form that can be compared and kept."""
    if (parts := children(axes)) is not None:
        return tuple((key, frozen(part, option, children, known)) for key, part in parts.items())
    axis = known(axes)
    if axis is not None and (type(axis) is bool or not isinstance(axis, int | np.integer)):
        raise OptionError(
            f"{option} must be an integer, None, or a nest of them, but it holds {axis!r:.60}."
        )
    return None if axis is None else int(axis)


def of_arguments(in_axes: Axes, names: Sequence[str]) -> list[Axes]:
    """Return the axes of each positional argument."""
    if not isinstance(in_axes, tuple):
        return [in_axes] * len(names)
    if [key for key, _ in in_axes] != list(range(len(names))):
        raise MismatchError(
            f"in_axes has {len(in_axes)} entries, but the call has {len(names)} positional "
            f"arguments: {', '.join(names)}.",
            "Give a tuple with an entry for each. Keyword arguments are always mapped on axis 0.",
        )
    return [axes for _, axes in in_axes]


def paired(
    nest: Any, axes: Axes, name: str, option: str, children: Children = nests.children
) -> Iterator[Leaf]:
    """Yield each leaf with its axis. An argument's part that is not mapped counts as one leaf."""
    parts = None if axes is None and option == "in_axes" else children(nest)
    if isinstance(axes, tuple) and (parts is None or parts.keys() != dict(axes).keys()):
        held = "is no container" if parts is None else f"has the parts {list(parts)}"
        raise MismatchError(
            f"{option} has the parts {list(dict(axes))} for `{name}`, which {held}.",
            "Give it the same containers, or one axis for all the leaves.",
        )
    if parts is None:
        yield Leaf(nest, f"`{name}`", axes)  # type: ignore[arg-type]
        return
    for key, part in parts.items():
        own = dict(axes)[key] if isinstance(axes, tuple) else axes
        yield from paired(part, own, f"{name}[{key!r}]", option, children)


def check_axis(leaf: Leaf, ndim: int | None) -> None:
    """Raise unless an argument with so many axes can be mapped. None: it is not an array."""
    assert leaf.axis is not None
    if ndim is None or not -ndim <= leaf.axis < ndim:
        held = "is not an array" if ndim is None else f"has {ndim} ax{'i' if ndim == 1 else 'e'}s"
        raise MismatchError(
            f"vmap cannot map axis {leaf.axis} of {leaf.name}, which {held}.",
            "Give None in in_axes for an argument that all the items share. A list is a nest of "
            "leaves, so convert a batch with np.asarray.",
        )


def check_out_axis(leaf: Leaf, ndim: int | None) -> None:
    """Raise unless results with so many axes can be stacked. None: they are not numbers."""
    if ndim is None:
        raise ResultError(
            f"vmap cannot stack {leaf.name}, which is not a number or an array.",
            "Return numbers and arrays, or lists, tuples, dicts and dataclasses of them.",
        )
    if leaf.axis is not None and not -ndim - 1 <= leaf.axis <= ndim:
        raise MismatchError(
            f"out_axes asks for axis {leaf.axis} of {leaf.name}, whose batch has only {ndim + 1}."
        )


def nothing_mapped() -> MismatchError:
    return MismatchError("vmap has no argument to map.", "Give at least one an axis in in_axes.")


def check_sizes(first: str, count: int, other: str, size: int) -> None:
    if count != size:
        raise MismatchError(
            f"vmap got batches of different sizes: {first} has {count} items, {other} has {size}.",
            "Give None in in_axes for an argument that all the items share.",
        )


def check_filled(name: str, count: int) -> None:
    if count == 0:
        raise MismatchError(f"vmap has no items in {name}, so its results have no shape.")


def check_shapes(items: list[Any], name: str) -> None:
    shapes = [np.shape(item) for item in items]
    if odd := next((at for at, shape in enumerate(shapes) if shape != shapes[0]), None):
        raise ResultError(
            f"vmap cannot stack {name}: it has shape {shapes[0]} for item 0, and {shapes[odd]} "
            f"for item {odd}.",
            "Pad the results to one shape, or use a Python loop.",
        )


registry.declare(Trait.CHECKS, check_shapes)


def shared(batch: Any, name: str) -> Any:
    """Return the one value of a result whose `out_axes` is None, given it for each item."""
    first = batch[0]
    if not np.all((batch == first) | ((batch != batch) & (first != first))):
        raise ResultError(f"out_axes is None for {name}, but it differs between the items.")
    return first


def stacked(items: list[Any], name: str, axes: Axes, stack: Callable[..., Any] = np.stack) -> Any:
    """Return one nest of batches, given the result for each item."""
    rows = [list(paired(item, axes, name, "out_axes")) for item in items]
    forms = [[(leaf.name, leaf.value is None) for leaf in row] for row in rows]
    if odd := next((at for at, form in enumerate(forms) if form != forms[0]), None):
        raise ResultError(
            f"vmap cannot stack `{name}`: item {odd} has other containers or leaves than item 0.",
            "Return the same structure for every item.",
        )
    return nests.unflatten(items[0], [_batch(column, stack) for column in zip(*rows, strict=True)])


def _batch(column: Sequence[Leaf], stack: Callable[..., Any]) -> Any:
    first, values = column[0], [leaf.value for leaf in column]
    if first.value is None:
        return None
    are_numbers = all(isinstance(each, _NUMBERS) for each in values)
    check_out_axis(first, np.ndim(first.value) if are_numbers else None)
    check_shapes(values, first.name)
    batch = stack(values, first.axis or 0)
    return shared(batch, first.name) if first.axis is None else batch
