"""Mutable state for a `GradientTape`: variables, and modules that collect them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, OptionError
from tapec_runtime.tape.graph import Node, Trace, Value, context, plain
from tapec_runtime.tape.tensor import Tensor, numeric_copy

_serial_numbers = itertools.count()


class Variable(Tensor):
    """A tensor that can be assigned to.

    An operation uses the value that it has at the time. No gradient crosses an assignment.

    Parameters
    ----------
    initial_value : array_like
        It is copied.
    trainable : bool
        Whether a tape watches it without being asked to.
    name : str, optional
        For display.
    dtype : dtype, optional
        As for `constant`.

    Examples
    --------
    >>> import tapec
    >>> w = tapec.Variable(3.0)
    >>> with tapec.GradientTape() as tape:
    ...     loss = w * w
    >>> print(tape.gradient(loss, w).numpy())
    6.0
    """

    __slots__ = ("_identity", "_serial_number", "name", "trainable")
    #: The class of what is computed from it outside a `tapec.function`.
    _tensor: type[Value] = Tensor

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = True,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        initial_value = initial_value() if callable(initial_value) else initial_value
        self._set(numeric_copy(initial_value, dtype))
        self._identity = Node()
        self._serial_number = next(_serial_numbers)
        self.trainable = trainable is None or bool(trainable)
        self.name = name or "Variable"

    @property
    def _node(self) -> Node | None:  # type: ignore[override]
        if self._primal.dtype.kind not in "fc":
            return None
        if self.trainable:
            for trace in context.traces:
                if trace.watches_variables:
                    self._be_watched(trace)
        return self._identity

    @property
    def _kind(self) -> type[Value]:  # type: ignore[override]
        return context.kind or self._tensor

    @classmethod
    def _constant(cls, result: Any) -> Any:
        return cls._tensor._constant(result)

    def _be_watched(self, trace: Trace) -> None:
        trace.watch(self._identity)
        trace.variables[self._serial_number] = self

    def _set(self, data: np.ndarray) -> None:
        data.flags.writeable = False  # Under tapec.function, a view of it could take a write.
        self._primal = data

    def assign(self, value: Any) -> Variable:
        """Replace the value.

        Parameters
        ----------
        value : array_like
            Has the variable's shape.

        Returns
        -------
        Variable
            The variable itself.

        Examples
        --------
        >>> import tapec
        >>> print(tapec.Variable(3.0).assign(1.0).numpy())
        1.0
        """
        new = numeric_copy(value)
        if new.shape != self._primal.shape:
            raise OptionError(
                f"Cannot assign a value of shape {new.shape} to {self.name!r}, "
                f"which has shape {self._primal.shape}."
            )
        if not np.can_cast(new.dtype, self._primal.dtype, "same_kind"):
            raise ArgumentError(
                f"Cannot assign a value of {new.dtype} to {self.name!r}, which is {self.dtype}."
            )
        self._set(new.astype(self._primal.dtype, copy=False))
        return self

    def assign_add(self, delta: Any) -> Variable:
        """Add to the value.

        Parameters
        ----------
        delta : array_like
            What to add.

        Returns
        -------
        Variable
            The variable itself.

        Examples
        --------
        >>> import tapec
        >>> print(tapec.Variable(3.0).assign_add(1.0).numpy())
        4.0
        """
        return self.assign(self._primal + np.asarray(plain(delta)))

    def assign_sub(self, delta: Any) -> Variable:
        """Subtract from the value.

        Parameters
        ----------
        delta : array_like
            What to subtract.

        Returns
        -------
        Variable
            The variable itself.

        Examples
        --------
        >>> import tapec
        >>> print(tapec.Variable(3.0).assign_sub(1.0).numpy())
        2.0
        """
        return self.assign(self._primal - np.asarray(plain(delta)))

    def __iadd__(self, other: Any) -> Any:
        raise ArgumentError(
            "An augmented assignment would replace the variable with a tensor.",
            "Use assign_add or assign_sub to change it, or `y = v + ...` for a new tensor.",
        )

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __iadd__

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, name={self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._primal, self.trainable, self.name)

    def __copy__(self) -> Variable:
        return type(self)(self._primal, self.trainable, self.name)


class Module:
    """A base for models, which finds the variables in their attributes and sub-modules.

    Parameters
    ----------
    name : str, optional
        For display.

    Examples
    --------
    >>> import tapec
    >>> class Line(tapec.Module):
    ...     def __init__(self):
    ...         self.slope = tapec.Variable(2.0)
    ...         self.offset = tapec.Variable(1.0, trainable=False)
    >>> len(Line().variables), len(Line().trainable_variables)
    (2, 1)
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The module's own variables by attribute name, and then those of its sub-modules."""
        found = (leaf for module in _family(self, set()) for leaf in _leaves(module))
        return tuple({id(leaf): leaf for leaf in found if isinstance(leaf, Variable)}.values())

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        """Those of its variables that are trainable."""
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """The modules within it, at any depth."""
        return tuple(_family(self, set()))[1:]


def _leaves(module: Module) -> Iterator[Any]:
    for _, attribute in sorted(vars(module).items()):
        yield from [attribute] if isinstance(attribute, Module) else nests.leaves(attribute)


def _family(module: Module, seen: set[int]) -> Iterator[Module]:
    seen.add(id(module))
    yield module
    for leaf in _leaves(module):
        if isinstance(leaf, Module) and id(leaf) not in seen:
            yield from _family(leaf, seen)
