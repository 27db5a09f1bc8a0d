"""`GradientTape`: TensorFlow's interface to a trace, for a `with` block of the user's own."""

from __future__ import annotations

import contextlib
import enum
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, OptionError, TapecError
from tapec_runtime.tape.access import read
from tapec_runtime.tape.graph import Node, Trace, Value, is_inexact, plain, wrap
from tapec_runtime.tape.jacobians import pull_rows
from tapec_runtime.tape.memory import forget
from tapec_runtime.tape.singular_points import settled, settled_sweep
from tapec_runtime.tape.steps import Step
from tapec_runtime.tape.sweep import owned, seed_for
from tapec_runtime.tape.variables import Variable
from tapec_runtime.thread_state import restoring


class UnconnectedGradients(enum.Enum):
    """What a tape gives for a source that the target does not depend on: `NONE` or `ZERO`.

    Examples
    --------
    >>> import tapec
    >>> x, y = tapec.Variable(1.0), tapec.Variable(2.0)
    >>> with tapec.GradientTape() as tape:
    ...     z = x * x
    >>> print(tape.gradient(z, y, unconnected_gradients=tapec.UnconnectedGradients.ZERO).numpy())
    0.0
    """

    NONE = "none"
    ZERO = "zero"


class TapeStateError(TapecError, RuntimeError):
    """The tape holds no record that could answer the request."""


class GradientTape:
    """Records the operations on watched tensors, on this thread, while its `with` block is open.

    Parameters
    ----------
    persistent : bool
        Whether it may answer more than once. If not, it frees its memory as it answers.
    watch_accessed_variables : bool
        Whether it watches each trainable variable that is used.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> w = tapec.Variable([1.0, 2.0])
    >>> with tapec.GradientTape() as tape:
    ...     loss = np.sum(w**2)
    >>> print(tape.gradient(loss, w).numpy())
    [2. 4.]
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watches_variables = watch_accessed_variables
        self._trace: Trace | None = None
        self._last_variables: dict[int, Variable] = {}

    def __enter__(self) -> GradientTape:
        if self._is_open():
            raise OptionError("This tape is already recording.", "Nest a second GradientTape.")
        self._current().start(threading.get_ident())
        return self

    def __exit__(self, *exception: object) -> None:
        if self._trace is not None:
            self._trace.stop()
            forget(self._trace)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        # Variables refer to the trace, and may live much longer than the tape.
        if getattr(self, "_trace", None) is not None and not is_finalizing():
            self._discard()

    def watch(self, tensor: Any) -> None:
        """Follow a tensor from now on.

        Parameters
        ----------
        tensor : Tensor, Variable or nest of them
            What to follow.

        Examples
        --------
        >>> import tapec
        >>> x = tapec.constant(3.0)
        >>> with tapec.GradientTape() as tape:
        ...     tape.watch(x)
        ...     y = x * x
        >>> print(tape.gradient(y, x).numpy())
        6.0
        """
        leaves = list(nests.leaves(tensor))
        for leaf in leaves:
            if not isinstance(leaf, Value):
                raise OptionError(
                    f"Only tensors and variables can be watched, not a {type(leaf).__name__}.",
                    "Make one with tapec.constant or tapec.Variable.",
                )
        trace = self._current()
        for leaf in leaves:
            if isinstance(leaf, Variable):
                leaf._be_watched(trace)
            elif is_inexact(leaf._primal):
                leaf._node = leaf._node or Node()
                trace.watch(leaf._node)

    def watched_variables(self) -> tuple[Variable, ...]:
        """Return the variables that the tape follows.

        Returns
        -------
        tuple of Variable
            In the order of their creation.

        Examples
        --------
        >>> import tapec
        >>> used, unused = tapec.Variable(1.0, name="used"), tapec.Variable(2.0)
        >>> with tapec.GradientTape() as tape:
        ...     y = 2 * used
        >>> [each.name for each in tape.watched_variables()]
        ['used']
        """
        variables = self._last_variables if self._trace is None else self._trace.variables
        return tuple(variables[serial] for serial in sorted(variables))

    def reset(self) -> None:
        """Forget all that was recorded and watched, and go on recording.

        Examples
        --------
        >>> import tapec
        >>> x = tapec.Variable(3.0)
        >>> with tapec.GradientTape() as tape:
        ...     y = x * x
        ...     tape.reset()
        ...     y = y + x
        >>> print(tape.gradient(y, x).numpy())
        1.0
        """
        if not self._is_open():
            raise OptionError("Only a tape that is recording can be reset.")
        self._discard()
        self.__enter__()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pause this tape for the length of a `with` block.

        Examples
        --------
        >>> import tapec
        >>> x = tapec.Variable(3.0)
        >>> with tapec.GradientTape() as tape:
        ...     with tape.stop_recording():
        ...         y = x * x
        ...     y = y * x
        >>> print(tape.gradient(y, x).numpy())
        9.0
        """
        trace = self._recorded()
        if not self._is_open():
            raise OptionError("Only a tape that is recording can be paused.")
        trace.stop()
        try:
            yield
        finally:
            if trace is self._trace:
                trace.start(threading.get_ident())

    @restoring
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """Return the gradient of the sum of `target`.

        Parameters
        ----------
        target : Tensor or nest of them
            What to differentiate.
        sources : Tensor, Variable or nest of them
            What to differentiate in.
        output_gradients : Tensor or nest of them, optional
            Weights for the terms of the sum, in the structure of `target`.
        unconnected_gradients : {"none", "zero"}
            What to give for a source that the target does not depend on.

        Returns
        -------
        Tensor, None or nest of them
            In the structure of `sources`. An integer source gets None.

        Examples
        --------
        >>> import tapec
        >>> x, y = tapec.Variable(2.0), tapec.Variable(3.0)
        >>> with tapec.GradientTape() as tape:
        ...     z = x * y
        >>> print(*(each.numpy() for each in tape.gradient(z, [x, y])))
        3.0 2.0
        """
        trace = self._recorded()
        zeros = _wants_zeros(unconnected_gradients)
        targets, leaves = _tensors(target, "target"), _tensors(sources, "sources")
        seeds = []
        for each, weight in zip(targets, _weights(target, output_gradients), strict=True):
            data, node = read(each)
            if weight is not None and np.shape(plain(weight)) != np.shape(data):
                raise OptionError(
                    f"An output gradient has shape {np.shape(plain(weight))}, "
                    f"but its target has shape {np.shape(data)}."
                )
            if node is not None:
                seeds.append((node, seed_for(data, weight)))
        nodes = [_node_of(leaf) for leaf in leaves]
        with self._answering() as steps:
            found = settled_sweep(
                trace, steps, seeds, _by_node(leaves), output_gradients is not None
            )
        gradients = [
            _result(found.get(node) if node else None, leaf, leaf.shape, zeros)
            for leaf, node in zip(leaves, nodes, strict=True)
        ]
        return nests.unflatten(sources, gradients)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """Return the derivative of each element of `target`.

        Parameters
        ----------
        target : Tensor
            What to differentiate.
        sources, unconnected_gradients
            As for `gradient`.
        parallel_iterations : int, optional
            How many rows each backward pass may carry.
        experimental_use_pfor : bool
            If False, the rows go one by one, which needs a persistent tape.

        Returns
        -------
        Tensor, None or nest of them
            For each source, shaped `target.shape + source.shape`.

        Examples
        --------
        >>> import numpy as np
        >>> import tapec
        >>> x = tapec.Variable([2.0, 3.0])
        >>> with tapec.GradientTape() as tape:
        ...     y = np.cumprod(x)
        >>> print(tape.jacobian(y, x).numpy())
        [[1. 0.]
         [3. 2.]]
        """
        zeros, leaves = _wants_zeros(unconnected_gradients), _tensors(sources, "sources")
        stacks = self._rows(target, leaves, 0, parallel_iterations, experimental_use_pfor)
        jacobians = [
            _result(rows, leaf, (*target.shape, *leaf.shape), zeros)
            for rows, leaf in zip(stacks, leaves, strict=True)
        ]
        return nests.unflatten(sources, jacobians)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """Return the Jacobian of each `target[i]` in `source[i]`, for independent examples.

        Parameters
        ----------
        target, source : Tensor
            Their first axes run over the same examples.
        unconnected_gradients, parallel_iterations, experimental_use_pfor
            As for `jacobian`.

        Returns
        -------
        Tensor or None
            Shaped `target.shape + source.shape[1:]`.

        Examples
        --------
        >>> import tapec
        >>> x = tapec.Variable([[2.0], [3.0]])
        >>> with tapec.GradientTape() as tape:
        ...     y = x * x
        >>> tape.batch_jacobian(y, x).numpy().tolist()
        [[[4.0]], [[6.0]]]
        """
        self._recorded()
        zeros = _wants_zeros(unconnected_gradients)
        shapes = _tensor(target, "target").shape, _tensor(source, "source").shape
        if min(map(len, shapes)) < 2 or shapes[0][0] != shapes[1][0]:
            raise OptionError(
                "batch_jacobian needs a target and a source of rank 2 or more with the same first "
                f"axis, not shapes {tuple(shapes[0])} and {tuple(shapes[1])}."
            )
        (rows,) = self._rows(target, [source], 1, parallel_iterations, experimental_use_pfor)
        rows = None if rows is None else np.swapaxes(rows, 0, 1)
        return _result(rows, source, (*shapes[0], *shapes[1][1:]), zeros)

    @restoring
    def _rows(
        self, target: Any, sources: list[Any], shared_axes: int, chunk: int | None, batched: bool
    ) -> list[Any]:
        trace = self._recorded()
        _tensor(target, "target")
        if chunk is not None and (not isinstance(chunk, (int, np.integer)) or chunk < 1):
            raise OptionError(f"parallel_iterations must be a positive integer, not {chunk!r}.")
        if not batched and not self._persistent:
            raise TapeStateError("experimental_use_pfor=False needs GradientTape(persistent=True).")
        (data, node), wanted = read(target), _by_node(sources)

        def pull(trace: Trace, steps: list[Step], targets: Any, nodes: Any, _: Any) -> list[Any]:
            end = wrap(target._kind, data, targets[0])
            starts = [
                wrap(target._kind, *pair) for pair in zip(wanted.values(), nodes, strict=True)
            ]
            return pull_rows(
                trace, steps, end, starts, shared_axes=shared_axes, chunk=chunk, batched=batched
            )

        with self._answering() as steps:
            found = dict(zip(wanted, settled(pull, trace, steps, [node], wanted), strict=True))
        return [found.get(_node_of(each)) for each in sources]  # type: ignore[arg-type]

    def _is_open(self) -> bool:
        return self._trace is not None and self._trace.owner is not None

    def _current(self) -> Trace:
        if self._trace is None:
            self._trace = Trace(
                watches_variables=self._watches_variables, records_itself=self._persistent
            )
        return self._trace

    def _recorded(self) -> Trace:
        if self._trace is None:
            raise TapeStateError(
                "This tape holds no record: it was never entered, or has already been used.",
                "To ask one tape more than once, make it with GradientTape(persistent=True).",
            )
        return self._trace

    @contextlib.contextmanager
    def _answering(self) -> Iterator[list[Step]]:
        """Yield steps for a sweep to use up: the tape's own, unless it is persistent."""
        trace = self._recorded()
        if trace.escape is not None:
            raise trace.escape
        if self._persistent:
            yield list(trace.steps)
            return
        trace.stop()
        trace.holders, trace.snapshots = {}, {}
        try:
            yield trace.steps
        finally:
            self._discard()

    def _discard(self) -> None:
        trace, self._trace = self._recorded(), None
        self._last_variables = trace.variables
        trace.stop()
        forget(trace)
        trace.release()


def _node_of(source: Value) -> Node | None:
    # Asking for a variable's gradient does not count as using it.
    return source._identity if isinstance(source, Variable) else source._node


def _by_node(sources: list[Any]) -> dict[Node, Any]:
    return {node: each._primal for each in sources if (node := _node_of(each))}


def _wants_zeros(mode: UnconnectedGradients | str) -> bool:
    try:
        return UnconnectedGradients(mode) is UnconnectedGradients.ZERO
    except ValueError:
        raise OptionError(
            f"unconnected_gradients must be 'none' or 'zero', not {mode!r}."
        ) from None


def _tensor(leaf: Any, name: str) -> Any:
    if not isinstance(leaf, Value):
        raise ArgumentError(
            f"`{name}` must hold tensors or variables, not a {type(leaf).__name__}.",
            "A plain value has left the tape, perhaps through .numpy().",
        )
    return leaf


def _tensors(nest: Any, name: str) -> list[Any]:
    return [_tensor(leaf, name) for leaf in nests.leaves(nest)]


def _weights(target: Any, weights: Any) -> list[Any]:
    """Return the output gradient of each leaf of the target. Dicts pair up by key."""
    parts = nests.children(target)
    if parts is None:
        is_wrapped = isinstance(weights, (list, tuple)) and len(weights) == 1
        return [weights[0] if is_wrapped and isinstance(weights[0], Value) else weights]
    given = dict.fromkeys(parts) if weights is None else nests.children(weights)
    if given is None and len(parts) == 1:
        given = dict.fromkeys(parts, weights)
    if given is None or given.keys() != parts.keys():
        raise OptionError(
            f"output_gradients must have the target's entries, {list(parts)}, "
            f"but has {list(given or ())}."
        )
    return [weight for key, part in parts.items() for weight in _weights(part, given[key])]


def _result(g: Any, source: Any, shape: Any, zeros: bool) -> Any:
    kind = source._tensor if isinstance(source, Variable) else source._kind
    if g is None:
        return wrap(kind, np.zeros(shape, source.dtype), None) if zeros else None
    return wrap(kind, *owned(g if np.shape(g) == shape else np.reshape(g, shape), source._primal))
