"""Compiles a guard into the Python function that checks each call.

The user's own text enters that Python only as a quoted string or a plain identifier.
"""

from __future__ import annotations

import keyword
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tapec.artifacts.guards import (
    Apply,
    Condition,
    Equals,
    Given,
    HasClass,
    HasKey,
    Is,
    IsArray,
    ItemsAre,
    Known,
    Read,
    Step,
    Term,
    Truth,
)
from tapec_runtime import registry

#: What a check returns for a call that its guard does not admit.
MISS: Any = object()
#: What a step may raise if the call is not like the one that was traced.
FAILURES = (AttributeError, LookupError, TypeError, ValueError)

Entry = Callable[[Any, Sequence[Any], dict[str, Any]], Any]
#: Gives the Python for a leaf of a term, in a form that needs no brackets.
Spell = Callable[[Given | Known | Read], str]

_FORMS: dict[Any, str] = {
    operator.getitem: "{}[{}]", operator.sub: "({} - {})",
    operator.mul: "({} * {})", operator.lt: "({} < {})", operator.le: "({} <= {})",
    int.bit_length: "({}).bit_length()", dict.values: "{}.values()",
}  # fmt: skip
_BUILTINS = (getattr, hasattr, issubclass, len, repr, tuple, type)


def python_of(part: Term | Condition, spell: Spell) -> str:
    """Return a term or a condition as a Python expression."""

    def text(term: Term) -> str:
        return python_of(term, spell)

    def callee(function: Any) -> str:
        return function.__name__ if function in _BUILTINS else spell(Known(function))  # type: ignore[no-any-return]

    match part:
        case Given() | Known() | Read():
            return spell(part)
        case Apply(function, [owner, Known(value=name)]) if function is getattr and _is_name(name):
            return f"{text(owner)}.{name}"
        case Apply(operator.add, operands):  # Of any number of terms.
            return f"({' + '.join(map(text, operands))})"
        case Apply(function, operands) if function in _FORMS:
            return _FORMS[function].format(*map(text, operands))
        case Apply(function, operands):
            return f"{callee(function)}({', '.join(map(text, operands))})"
        case Is(subject, other, holds):
            return f"{text(subject)} {'is' if holds else 'is not'} {text(other)}"
        case Equals(subject, other):
            return f"{text(subject)} == {text(other)}"
        case HasClass(subject, kind):
            return f"type({text(subject)}) is {text(kind)}"
        case IsArray(subject, dtype, unit_axes):
            array = text(subject)
            sizes = [
                f"{array}.shape[{axis}] {'==' if is_unit else '!='} 1"
                for axis, is_unit in enumerate(unit_axes)
            ]
            tests = [f"{array}.dtype == {text(Known(dtype))}", f"{array}.ndim == {len(unit_axes)}"]
            return " and ".join(tests + (sizes if any(unit_axes) else [f"1 not in {array}.shape"]))
        case HasKey(subject, key, holds):
            return f"{text(key)} {'in' if holds else 'not in'} {text(subject)}"
        case ItemsAre(subject, classify, kinds):
            return f"{text(Known(kinds))}.issuperset(map({callee(classify)}, {text(subject)}))"
        case Truth(subject, holds):
            return text(subject) if holds else f"not {text(subject)}"


def _is_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


class Check:
    """A guard as code, which passes the values of some of its terms on.

    `enter(function, args, kwargs)` returns what the code last given to `forward_to` returns for
    those values, and `values` lists them. Both return `MISS` if the guard fails, or if a rule
    has been registered since.
    """

    def __init__(self, guard: Iterable[Step], passed: Sequence[Term]) -> None:
        names: dict[Known, str] = {}

        def spell(leaf: Given | Known | Read) -> str:
            if isinstance(leaf, Known):
                is_short = leaf.is_literal and (type(leaf.value) is str or abs(leaf.value) < 1e18)
                return ascii(leaf.value) if is_short else names.setdefault(leaf, f"c{len(names)}")
            return leaf.name if isinstance(leaf, Given) else f"v{leaf.number}"

        steps = [
            f"{spell(step)} = {python_of(step.term, spell)}"
            if isinstance(step, Read)
            else f"if not ({python_of(step, spell)}): return MISS"
            for step in guard
        ]
        lines = [
            "def entry(function, args, kwargs):",
            "    try:",
            f"        if revision[0] != {registry.revision[0]}: return MISS",
            *(f"        {step}" for step in steps),
            "    except FAILURES:",
            "        return MISS",
            f"    return run({', '.join(python_of(term, spell) for term in passed)})",
        ]
        scope = {name: known.value for known, name in names.items()}
        scope |= {"MISS": MISS, "FAILURES": FAILURES, "revision": registry.revision}
        scope |= {"__name__": __name__, "run": lambda *values: list(values)}
        defined: dict[str, Any] = {}
        exec(compile("\n".join(lines), "<tapec guard>", "exec"), scope, defined)
        self.values: Entry = defined["entry"]
        self._scope = dict(scope)
        self.enter: Entry = types.FunctionType(defined["entry"].__code__, self._scope)

    @property
    def code(self) -> Callable[..., Any]:
        return self._scope["run"]  # type: ignore[no-any-return]

    def forward_to(self, code: Callable[..., Any]) -> None:
        self._scope["run"] = code
