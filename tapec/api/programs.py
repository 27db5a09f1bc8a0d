"""`jit` and `vmap`: they compile a function for its own result, with the derivatives it calls."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from tapec.api import slow_paths
from tapec.api.derivative import Derivative
from tapec.system.signatures import Slot, positional_names
from tapec_runtime import nests
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import ExportError, OptionError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tapec.api.specialisation import Specialisation
    from tapec_runtime.mapped_axes import Axes

    _Numbers = complex | np.number[Any] | np.bool_ | NDArray[Any]

P = ParamSpec("P")
R = TypeVar("R")

#: How long a function runs as plain Python before that is worth a word.
_SECONDS_BEFORE_WARNING = 1.0


class _Program(Derivative):
    """Plain Python takes the place of the tape, unless a tape is recording."""

    _differentiates = False
    _first_allowance = math.inf  # Compiling is all that the user has asked for.
    _plain_seconds = 0.0

    def __init__(self, primal: Any, wrt: Any, has_aux: bool, backend: str, *options: Any) -> None:
        if backend == "replay":
            raise OptionError(f'{self._name} has no backend="replay", which records derivatives.')
        super().__init__(primal, wrt, has_aux, backend, *options)

    def _plain(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return the function, the arguments and the keywords that mean the same as a call."""
        raise NotImplementedError

    def _taped(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        function, args, kwargs = self._plain(args, kwargs)
        if "tapec_runtime.tape" not in sys.modules:
            return function(*args, **kwargs)
        from tapec import fallback
        from tapec.api.callees import compiled_call

        return fallback.call_on_tape(
            function, args, kwargs, compiled_call if self._is_auto else None
        )

    def _counted(self, found: Specialisation | None, caught: Exception | None, *call: Any) -> Any:
        start = time.perf_counter()
        result = self._taped(*call)
        self._plain_seconds += time.perf_counter() - start
        error = caught or (found.error if found else None)
        if error and self._plain_seconds > _SECONDS_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            slow_paths.warn_of_python(self.primal, error)
        return result

    def export(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        raise ExportError(
            f"Only a derivative can be exported, and {self._name} does not give one.",
            "Export the derivatives that it calls.",
        )


class Jitted(_Program, Generic[P, R]):
    _name = "jit"
    _layers = ("jit",)

    def _keywords(self) -> dict[str, Any]:
        return {"backend": self._backend}

    def _plain(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return self.primal, args, kwargs

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...  # type: ignore[override]


class Mapped(_Program, Generic[R]):
    _name = "vmap"
    _layers = ("vmap",)

    def _keywords(self) -> dict[str, Any]:
        in_axes, out_axes = self._options
        return {"in_axes": in_axes, "out_axes": out_axes, "backend": self._backend}

    def _plain(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return _looped, (self.primal, args, kwargs), {"axes": lambda: self._options}

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> R: ...


def _looped(
    f: Any, args: Sequence[Any], kwargs: dict[str, Any], axes: Callable[[], tuple[Axes, Axes]]
) -> Any:
    """Call `f` for each item. If the tape is following, it hears of each step."""
    from tapec_runtime import mapped_axes

    followed = sys.modules["tapec.fallback"].callee if "tapec.fallback" in sys.modules else _itself
    (in_axes, out_axes), names = axes(), positional_names(f, len(args))
    arguments, own = [*args, *kwargs.values()], mapped_axes.of_arguments(in_axes, names)
    own += [0] * len(kwargs)
    batches: dict[tuple[int, Any], Any] = {}
    sizes: list[tuple[str, int]] = []
    for given in zip(arguments, own, [*names, *kwargs], strict=True):
        for leaf in mapped_axes.paired(*given, "in_axes"):
            if leaf.axis is not None and (batch := leaf.value) is not None:
                is_array = isinstance(batch, np.ndarray | Traced)
                mapped_axes.check_axis(leaf, np.ndim(batch) if is_array else None)
                batch = followed(np.moveaxis)(batch, leaf.axis, 0) if leaf.axis else batch
                batches[id(leaf.value), leaf.axis] = batch
                sizes.append((leaf.name, len(batch)))
                mapped_axes.check_sizes(*sizes[0], *sizes[-1])
    if not sizes:
        raise mapped_axes.nothing_mapped()
    mapped_axes.check_filled(*sizes[0])

    def item(nest: Any, axes: Axes, index: int) -> Any:
        if axes is None or nest is None:
            return nest
        if (parts := nests.children(nest)) is None:
            return followed(operator.getitem)(batches[id(nest), axes], index)
        own = dict(axes) if isinstance(axes, tuple) else dict.fromkeys(parts, axes)
        return nests.build(type(nest), parts, [item(x, own[k], index) for k, x in parts.items()])

    results = []
    for index in range(sizes[0][1]):
        items = [item(*each, index) for each in zip(arguments, own, strict=True)]
        keywords = dict(zip(kwargs, items[len(args) :], strict=True))
        results.append(followed(f)(*items[: len(args)], **keywords))
    return mapped_axes.stacked(results, "result", out_axes, followed(np.stack))


def _itself(function: Any) -> Any:
    return function


@overload
def jit(f: Callable[P, R], *, backend: str = "auto") -> Jitted[P, R]: ...
@overload
def jit(*, backend: str = "auto") -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(f: Any = None, *, backend: str = "auto") -> Any:
    """Return `f` itself, compiled together with the derivatives that it calls.

    It works as `jit(f)`, `@jit` and `@jit(backend=...)`. Under a transform or a tape, it changes
    nothing.

    Parameters
    ----------
    f : callable
        Any function.
    backend : {"auto", "numpy", "native", "tape"}
        Under "auto", a function that cannot be compiled runs as plain Python.

    Returns
    -------
    callable
        Has the results, the exceptions and the effects of `f`.

    Examples
    --------
    >>> import tapec
    >>> @tapec.jit
    ... def descend(x, steps):
    ...     for _ in range(steps):
    ...         x -= 0.25 * tapec.grad(lambda x: (x - 1) ** 2)(x)
    ...     return x
    >>> print(descend(9.0, 3))
    2.0
    """
    if f is None:
        return functools.partial(jit, backend=backend)
    if isinstance(f, Derivative) and backend in ("auto", f._backend):
        return f  # It is compiled already.
    return Jitted(f, (), False, backend)


@overload
def vmap(
    f: Callable[..., _Numbers], in_axes: Any = 0, out_axes: int = 0, *, backend: str = "auto"
) -> Mapped[NDArray[Any]]: ...
@overload
def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, backend: str = "auto"
) -> Mapped[Any]: ...
@overload
def vmap(
    *, in_axes: Any = 0, out_axes: Any = 0, backend: str = "auto"
) -> Callable[[Callable[..., Any]], Mapped[Any]]: ...
def vmap(f: Any = None, in_axes: Any = 0, out_axes: Any = 0, *, backend: str = "auto") -> Any:
    """Return a function that calls `f` for each item of a batch, and stacks the results.

    Parameters
    ----------
    f : callable
        Any function. Its branches and trip counts may differ between the items.
    in_axes : int, None or a nest of them
        The axis of each positional argument that runs over the items, or None for an argument that
        they share. One value serves for all beneath it. Keyword arguments are mapped on axis 0.
    out_axes : int, None or a nest of them
        Where that axis goes in the result. None is for a result that is the same for every item.
    backend : {"auto", "numpy", "native", "tape"}
        As for `jit`.

    Returns
    -------
    callable
        Gives what a loop over the batch and `np.stack` would.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> slopes = tapec.vmap(tapec.grad(lambda x, k: x**k), in_axes=(0, None))
    >>> print(slopes(np.array([1.0, 2.0, 3.0]), 2))
    [2. 4. 6.]
    """
    from tapec_runtime.mapped_axes import frozen

    if f is None:
        return functools.partial(vmap, in_axes=in_axes, out_axes=out_axes, backend=backend)
    return Mapped(f, (), False, backend, frozen(in_axes, "in_axes"), frozen(out_axes, "out_axes"))
