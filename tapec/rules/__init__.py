"""The decorators that give a function a derivative. One rule serves every back end and mode.

Each checks what it is given, so that a mistake is reported where the rule is written and not where
it is first used, and then files the rule in the registry.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import numpy as np

from tapec_runtime import registry
from tapec_runtime.errors import RuleError
from tapec_runtime.introspection import signature_of
from tapec_runtime.registry import Function

__all__ = ["adjoint", "composite", "elementwise", "linear", "nondifferentiable"]

F = TypeVar("F", bound=Function)

_USAGE = {
    "elementwise": "tapec.rules.elementwise(f, lambda g, ans, x: g * ...)",
    "linear": '@tapec.rules.linear(f, "x")\ndef transpose(g, x): ...',
    "adjoint": "@tapec.rules.adjoint(f)\ndef pullback(g, ans, x): ...",
    "composite": "@tapec.rules.composite(f)\ndef definition(x): ...",
    "nondifferentiable": "tapec.rules.nondifferentiable(f)",
}


def elementwise(
    function: Function,
    /,
    *partials: Function | None,
    also: Iterable[Function] = (),
    discards: bool = False,
    overflows: bool = False,
) -> Function:
    """Give an elementwise function its partial derivatives.

    Parameters
    ----------
    function : callable
        Takes positional arguments, which may broadcast.
    *partials : callable or None
        For each argument, `lambda g, ans, *args` returns `g` times the derivative in it. None
        stands for zero.
    also : iterable of callables
        Other functions that share the rule.
    discards : bool
        Whether the function drops elements, as `np.where` does. What they hold, even inf or NaN,
        then contributes zero.
    overflows : bool
        Whether the derivative can overflow at a finite argument, as that of `np.exp` does.

    Returns
    -------
    callable
        The function, in a form that a bare `GradientTape` block can follow.

    Examples
    --------
    >>> import tapec
    >>> def external_square(x):
    ...     return float(repr(float(x))) ** 2
    >>> _ = tapec.rules.elementwise(external_square, lambda g, ans, x: 2 * g * x)
    >>> print(tapec.grad(lambda x: external_square(2 * x))(3.0))
    24.0
    """
    spellings = _spellings("elementwise", function, also)
    if not any(partials):
        raise _misuse("elementwise", "The rule has no partial derivative.")
    if isinstance(function, np.ufunc) and (function.nin, function.nout) != (len(partials), 1):
        raise _misuse(
            "elementwise",
            f"{registry.name_of(function)} has {function.nin} arguments and {function.nout} "
            f"results, but the rule is for {len(partials)} and 1.",
        )
    for partial in partials:
        if partial is not None:
            _require_positions("elementwise", partial, 2 + len(partials))
    return registry.elementwise(
        function, *partials, also=spellings, discards=discards, overflows=overflows
    )


def linear(
    function: Function,
    operand: str,
    /,
    *,
    also: Iterable[Function] = (),
    view: Literal["always", "maybe"] | None = None,
    discards: bool = False,
    broadcasts: bool = False,
) -> Callable[[F], F]:
    """Give a linear function its transpose.

    Parameters
    ----------
    function : callable
        Linear in one parameter, with no constant term. A product takes a rule for each factor.
    operand : str
        The name of that parameter.
    also, discards
        As for `elementwise`.
    view : {"always", "maybe"}, optional
        Whether the result shares the operand's memory. "maybe" if that depends on the layout.
    broadcasts : bool
        Whether tapec is to sum a cotangent's broadcast axes away.

    Returns
    -------
    callable
        The decorator for `transpose(g, *args)`, which may read the operand's shape but not its
        values.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> def running_total(x):
    ...     return np.cumsum(x)
    >>> @tapec.rules.linear(running_total, "x")
    ... def transpose(g, x):
    ...     return np.cumsum(g[::-1])[::-1]
    >>> print(tapec.grad(lambda x: running_total(x).sum())(np.ones(3)))
    [3. 2. 1.]
    """
    spellings = _spellings("linear", function, also)
    if view not in ("always", "maybe", None):
        raise _misuse("linear", f"view must be 'always', 'maybe' or None, not {view!r}.")

    def decorate(transpose: F) -> F:
        _require_operands("linear", transpose, ("g",), (operand,))
        return registry.linear(
            function, operand, also=spellings, view=view, discards=discards, broadcasts=broadcasts
        )(transpose)

    return decorate


def adjoint(
    function: Function,
    /,
    *operands: str,
    also: Iterable[Function] = (),
    results: int = 1,
    tangent: Function | None = None,
    discards: bool = False,
    broadcasts: bool = False,
) -> Callable[[F], F]:
    """Give any function a pullback.

    Parameters
    ----------
    function : callable
        Changes none of its arguments.
    *operands : str
        The parameters that may carry derivatives. By default, those without a default value.
    also, discards, broadcasts
        As for `linear`.
    results : int
        The length of the tuple that the function returns, if it does. `g` is then a tuple too,
        with None for each unused result.
    tangent : callable, optional
        `tangent(t, ans, *args)`, for forward mode, which otherwise transposes the pullback.

    Returns
    -------
    callable
        The decorator for `pullback(g, ans, *args)`, which returns a cotangent for each operand: a
        tuple, if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> def length(x):
    ...     return np.sqrt(np.sum(x * x))
    >>> @tapec.rules.adjoint(length)
    ... def pullback(g, ans, x):
    ...     return g * x / ans
    >>> print(tapec.grad(lambda x: length(x))(np.array([3.0, 4.0])))
    [0.6 0.8]
    """
    spellings = _spellings("adjoint", function, also)
    if list(_parameters(function) or ())[:2] == ["g", "ans"]:
        raise _misuse("adjoint", "The decorator needs the function that the pullback is for.")
    if type(results) is not int or results < 1:
        raise _misuse("adjoint", f"results must be a positive integer, not {results!r}.")
    if tangent is not None:
        _require_callable("adjoint", tangent)

    def decorate(pullback: F) -> F:
        _require_operands("adjoint", pullback, ("g", "ans"), operands)
        return registry.adjoint(
            function,
            *operands,
            also=spellings,
            results=results,
            tangent=tangent,
            discards=discards,
            broadcasts=broadcasts,
        )(pullback)

    return decorate


def composite(
    function: Function, /, *, also: Iterable[Function] = (), writes: str | None = None
) -> Callable[[F], F]:
    """Define a function by operations that have rules.

    Parameters
    ----------
    function : callable
        The definition runs in its place whenever an argument carries a derivative.
    also
        As for `elementwise`.
    writes : str, optional
        The parameter that the function changes in place.

    Returns
    -------
    callable
        The decorator for the definition, which must give the function's value, and return a view
        exactly when the function does.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> import statistics
    >>> def geometric_mean(x):
    ...     return statistics.geometric_mean(x)
    >>> @tapec.rules.composite(geometric_mean)
    ... def definition(x):
    ...     return np.exp(np.mean(np.log(x)))
    >>> print(tapec.grad(lambda x: geometric_mean(x))(np.array([1.0, 4.0])))
    [1.   0.25]
    """
    spellings = _spellings("composite", function, also)

    def decorate(body: F) -> F:
        _require_operands("composite", body, (), (writes,) if writes else ())
        if body is function:
            raise _misuse("composite", "A function cannot be its own definition.")
        return registry.composite(function, also=spellings, writes=writes)(body)

    return decorate


def nondifferentiable(function: F, /, *, also: Iterable[Function] = ()) -> F:
    """Declare that a function has a derivative of zero, as an index, a count or a flag has.

    Parameters
    ----------
    function : callable
        Has no effects, since the compiler may move or drop a call of it.
    also
        As for `elementwise`.

    Returns
    -------
    callable
        The function itself, so that this works as a decorator.

    Examples
    --------
    >>> import tapec
    >>> @tapec.rules.nondifferentiable
    ... def digits(x):
    ...     return len(f"{x:.0f}")
    >>> print(tapec.grad(lambda x: x * digits(x))(250.0))
    3.0
    """
    spellings = _spellings("nondifferentiable", function, also)
    return registry.nondifferentiable(function, also=spellings)


def _misuse(kind: str, cause: str) -> RuleError:
    usage = _USAGE[kind].replace("\n", "\n    ")
    return RuleError(cause, f"Write the rule like this:\n    {usage}")


def _require_callable(kind: str, function: Any) -> None:
    if not callable(function):
        raise _misuse(kind, f"Expected a function, but got {type(function).__name__}.")


def _spellings(kind: str, function: Any, also: Any) -> list[Function]:
    if not isinstance(also, Iterable):
        raise _misuse(kind, "also= takes a list of functions.")
    spellings = list(also)
    for spelling in (function, *spellings):
        _require_callable(kind, spelling)
    return spellings


def _parameters(function: Function) -> dict[str, inspect.Parameter] | None:
    try:
        return dict(signature_of(function).parameters)
    except (TypeError, ValueError):  # Compiled code need not have a signature.
        return None


def _require_positions(kind: str, partial: Any, count: int) -> None:
    _require_callable(kind, partial)
    try:
        if _parameters(partial) is not None:
            signature_of(partial).bind(*range(count))
    except TypeError:
        raise _misuse(
            kind,
            f"Each partial must take g, ans and the function's {count - 2} argument(s), "
            f"but one takes {signature_of(partial)}.",
        ) from None


def _require_operands(
    kind: str, rule: Any, leading: tuple[str, ...], operands: tuple[Any, ...]
) -> None:
    _require_callable(kind, rule)
    parameters = list((_parameters(rule) or {}).values())
    front, own = parameters[: len(leading)], parameters[len(leading) :]
    if not own or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in front):
        wanted = ", ".join([*leading, "the function's own parameters"])
        raise _misuse(kind, f"The rule must be a Python function that takes {wanted}.")
    names = [each.name for each in own]
    for operand in operands:
        if operand not in names:
            raise _misuse(kind, f"{operand!r} is not among the parameters {', '.join(names)}.")
    if kind == "adjoint" and not operands and all(each.default is not each.empty for each in own):
        raise _misuse(kind, "Every parameter has a default, so the operands must be named.")
