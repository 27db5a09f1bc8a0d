"""`jacobian` and `hessian`: the derivative of every element of a result in every input element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from tapec.api.arguments import Wrt
from tapec.api.derivative import Derivative, transform
from tapec.system.signatures import Slot

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from tapec.api.sparse.matrices import SparseHessian, SparseJacobian

T = TypeVar("T")


class Jacobian(Derivative):
    _name = "jacobian"
    _layers = ("jacobian",)
    _is_transparent = True

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import sweeps

        recording = self._record(args, kwargs, slots, delayed=False, is_forward=True)
        found = sweeps.jacobian(recording, isinstance(self._wrt, tuple))
        return (found, recording.aux) if self._has_aux else found


class Hessian(Derivative):
    _name = "hessian"
    _layers = ("grad", "jacobian")
    _is_transparent = True

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import sweeps

        recording, self._paths = sweeps.recorded_gradient(self, args, kwargs, slots)
        several = isinstance(self._wrt, tuple)
        found = sweeps.jacobian(recording, several)
        found = found if several else found[0]
        return (found, recording.aux) if self._has_aux else found


def _kind(dense: type[Derivative], sparse: bool) -> type[Derivative]:
    if not sparse:
        return dense
    try:
        from tapec.api.sparse.matrices import SparseHessian, SparseJacobian
    except ModuleNotFoundError as error:
        error.add_note("sparse=True needs SciPy: pip install scipy")
        raise
    return SparseHessian if dense is Hessian else SparseJacobian


_Decorator = Callable[[Callable[..., Any]], T]


@overload
def jacobian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    has_aux: Literal[False] = False,
    backend: str = "auto",
    sparse: Literal[True],
) -> SparseJacobian[csr_array]: ...
@overload
def jacobian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    has_aux: Literal[True],
    backend: str = "auto",
    sparse: Literal[True],
) -> SparseJacobian[tuple[csr_array, Any]]: ...
@overload
def jacobian(
    *, wrt: Wrt = 0, has_aux: bool = False, backend: str = "auto", sparse: Literal[True]
) -> _Decorator[SparseJacobian[Any]]: ...
@overload
def jacobian(
    f: Any = None,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    sparse: bool = False,
) -> Any: ...
def jacobian(
    f: Any = None,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    sparse: bool = False,
) -> Any:
    """Return a function that gives every first derivative of `f`.

    Forward or reverse mode is chosen from the sizes.

    Parameters
    ----------
    f : callable
        Returns a number, an array or a nest of them.
    wrt, has_aux, backend
        As for `grad`.
    sparse : bool
        Whether to give one `scipy.sparse.csr_array`, over the flattened leaves of the output and of
        the input. Its pattern is found from the code.

    Returns
    -------
    callable
        Gives `jacobian`, shaped `output.shape + input.shape`, or `(jacobian, aux)`. If the output
        is a nest, so is the Jacobian, and each of its leaves is a nest like the input.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> print(tapec.jacobian(np.cumprod)(np.array([2.0, 3.0])))
    [[1. 0.]
     [3. 2.]]
    """
    return transform(_kind(Jacobian, sparse), f, wrt, has_aux, backend)


@overload
def hessian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    has_aux: Literal[False] = False,
    backend: str = "auto",
    sparse: Literal[True],
) -> SparseHessian[csr_array]: ...
@overload
def hessian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    has_aux: Literal[True],
    backend: str = "auto",
    sparse: Literal[True],
) -> SparseHessian[tuple[csr_array, Any]]: ...
@overload
def hessian(
    *, wrt: Wrt = 0, has_aux: bool = False, backend: str = "auto", sparse: Literal[True]
) -> _Decorator[SparseHessian[Any]]: ...
@overload
def hessian(
    f: Any = None,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    sparse: bool = False,
) -> Any: ...
def hessian(
    f: Any = None,
    wrt: Wrt = 0,
    *,
    has_aux: bool = False,
    backend: str = "auto",
    sparse: bool = False,
) -> Any:
    """Return a function that gives every second derivative of `f`: the Jacobian of its gradient.

    Parameters
    ----------
    f, wrt, has_aux, backend
        As for `grad`.
    sparse : bool
        As for `jacobian`.

    Returns
    -------
    callable
        Gives `hessian`, shaped `input.shape + input.shape`, or `(hessian, aux)`.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> print(tapec.hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0])))
    [[6. 4.]
     [4. 0.]]
    """
    return transform(_kind(Hessian, sparse), f, wrt, has_aux, backend)
