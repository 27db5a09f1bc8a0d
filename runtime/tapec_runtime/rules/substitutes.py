"""The base of the objects that rules return in place of a library's, which do less than those."""

from __future__ import annotations

from typing import Any

from tapec_runtime.errors import NoRuleError


class NoAttributeRuleError(NoRuleError, AttributeError):
    """An attribute has no rule. To `hasattr` it is merely absent."""


class Substitute:
    """Turns the use of an attribute that it lacks into a refusal that lists those it has."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        known = [each for each in dir(self) if not each.startswith("_")]
        raise NoAttributeRuleError(
            f"`{name}` has no rule, for an object that was made from an active value.",
            f"It supports: {', '.join(known)}.",
        )

    def _refuse_operator(self, other: Any) -> Any:
        # Without this, the library's operator would take the object for a number.
        raise NoRuleError("This operator has no rule, for an object made from an active value.")

    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse_operator
