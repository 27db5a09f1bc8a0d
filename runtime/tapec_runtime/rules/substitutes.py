"""The bases of the objects that rules return in place of a library's, which do less than those.

A substitute is right or refuses. It answers `isinstance` as the library's object would, and each
attribute or operator of that object which it does not define raises a `NoRuleError`. A method that
it does define has the library's own parameters.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tapec_runtime.dispatch import ARITHMETIC, BITWISE, COMPARISONS, Transient
from tapec_runtime.errors import NoRuleError

#: The special methods that a library's class may give a meaning of its own.
OPERATORS = [
    f"__{stem}__"
    for stem in (
        *(side + stem for stem in (*ARITHMETIC, *BITWISE, "divmod") for side in ("", "r", "i")),
        *COMPARISONS,
        *("neg", "pos", "abs", "invert", "round", "bool", "call", "iter", "getitem", "setitem"),
    )
]


def refusal(what: str, advice: str = "") -> Exception:
    """Return the error for a use that has no rule. The user's `except` cannot hide it."""
    from tapec_runtime.tape.graph import escaped  # A call that compiles never loads the tape.

    cause = f"{what} has no rule, for an object that was made from an active value."
    return escaped(NoRuleError(cause, advice))


def _refusing(what: str, advice: str = "") -> Any:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise refusal(what, advice)

    return refuse


class Substitute(Transient):
    """Stands for an instance of one of the classes that a subclass lists as `of`."""

    #: One of the library's objects, which has the class and the attributes to answer for.
    _original: Any = None

    def __init_subclass__(cls, of: Iterable[type] = ()) -> None:
        for name in OPERATORS:
            is_theirs = any(name in vars(base) for kind in of for base in kind.__mro__[:-1])
            if is_theirs and name not in vars(cls):
                setattr(cls, name, _refusing(f"The operator `{name}`"))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind = type(self if self._original is None else self._original)
        if not issubclass(kind, dict):
            return kind
        # A dictionary would be taken for a nest of values, so its richest other base answers.
        others = [each for each in kind.__mro__ if not issubclass(each, dict)]
        return max(others, key=lambda each: len(dir(each)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not vars(self):  # A copy is empty at first.
            raise AttributeError(name)
        if not (name[0] != "_" if self._original is None else name in dir(self._original)):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        own = sorted(each for each in {*dir(type(self)), *vars(self)} if not each.startswith("_"))
        refuse = _refusing(f"`{name}`", f"It supports: {', '.join(own)}.")
        # A method is there for `hasattr`, and refuses only when it is called.
        return refuse if callable(getattr(type(self._original), name, None)) else refuse()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (type(self),), vars(self)
