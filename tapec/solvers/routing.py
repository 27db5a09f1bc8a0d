"""Decides, from the two signatures, which of a solver's arguments its residual gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, TypeVar

from tapec.system.signatures import parameters_of
from tapec_runtime.errors import ArgumentError

T = TypeVar("T")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Routing(NamedTuple):
    #: The solver's positional parameters.
    names: tuple[str, ...]
    #: The solver's parameters that go to the residual by position. None: those given by position.
    by_position: tuple[str, ...] | None
    #: Those that go by keyword, if the call or the solver's defaults have them.
    by_keyword: tuple[str, ...]
    #: The residual takes any other keyword too.
    takes_any: bool
    #: The solution's position among the residual's arguments: after `self`, in a method.
    solution_at: int

    def arguments(
        self, args: Sequence[T], kwargs: dict[str, T], default: Callable[[str], T]
    ) -> tuple[list[T], dict[str, T]]:
        """Return the residual's arguments, but for the solution. `default` may raise KeyError."""
        given: dict[str, Any] = dict(zip(self.names, args, strict=False)) | kwargs
        if self.by_position is None:
            positional, used = list(args), self.names[: len(args)]
        else:
            used = self.by_position
            positional = [given[name] if name in given else default(name) for name in used]
        keywords = {}
        for name in (*self.by_keyword, *(given if self.takes_any else ())):
            if name not in used:
                try:
                    keywords[name] = given[name] if name in given else default(name)
                except KeyError:
                    continue
        return positional, keywords

    def with_solution(self, solution: T, args: Sequence[T]) -> list[T]:
        return [*args[: self.solution_at], solution, *args[self.solution_at :]]


def routing(solver: Any, residual: Any) -> Routing:
    """Pair the parameters by name where the residual uses the solver's, and else by position."""
    offered, taken = parameters_of(solver), list(parameters_of(residual).values())
    names = tuple(name for name, each in offered.items() if each.kind < each.VAR_POSITIONAL)
    kinds = {each.kind for each in taken}
    takes_any = not taken or Parameter.VAR_KEYWORD in kinds
    leading = [each for each in taken if each.kind < each.VAR_POSITIONAL]
    at = int(len(leading) > 1 and leading[0].name in ("self", "cls") and leading[0].name in names)
    solution = leading.pop(at) if leading else None
    if taken and not solution and Parameter.VAR_POSITIONAL not in kinds:
        raise _mismatch("The residual has no positional parameter for the solution.")
    named = tuple(each.name for each in taken if each.kind not in _VARIADIC and each != solution)
    is_open = not offered or any(each.kind is each.VAR_POSITIONAL for each in offered.values())
    if is_open or not taken or Parameter.VAR_POSITIONAL in kinds:
        return Routing(names, None, named, takes_any, at)

    required = [each.name for each in leading if each.default is each.empty]
    needed = [name for name in names if offered[name].default is Parameter.empty]
    pairs = list(zip(leading, names, strict=False))
    is_renamed = any(
        each.name not in offered and name in needed and name not in named for each, name in pairs
    )
    has_keywords = any(each.kind is each.VAR_KEYWORD for each in offered.values())
    is_in_order = all(each.name == name or each.name not in offered for each, name in pairs)
    fits = is_in_order and len(needed) <= len(leading) and len(required) <= len(names)
    if fits and (is_renamed or not offered.keys() >= set(required)):
        by_position = names[: len(leading)]
    elif offered.keys() >= set(required) or (has_keywords and not is_renamed):
        by_position = tuple(required)
    else:
        raise _mismatch(
            f"It is unclear which of the solver's arguments ({', '.join(offered)}) the residual's "
            f"({', '.join(named)}) stand for."
        )
    return Routing(names, by_position, named[len(by_position) :], takes_any, at)


def _mismatch(cause: str) -> ArgumentError:
    advice = "Write residual(solution, ...) with the solver's own parameters, or some, by name."
    return ArgumentError(cause, advice)
