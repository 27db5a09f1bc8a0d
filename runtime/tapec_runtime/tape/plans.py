"""Matches the arguments of a call to the parameters of a rule, once for each form of call."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from tapec_runtime import packages
from tapec_runtime.registry import Elementwise, Linear, Rule


class Role(NamedTuple):
    """What one argument is to the rule."""

    name: str
    #: Its place in a `*args` parameter, or its key in a `**kwargs` one.
    item: int | str | None
    is_operand: bool
    #: It may be active without being an operand, because the result is constant in it.
    is_inert: bool


class Plan:
    """A rule with the role of each argument, positional ones first."""

    def __init__(self, rule: Rule, count: int, keywords: tuple[str, ...]) -> None:
        self.rule = rule = rule.fitting(count, keywords)
        self.count, self.keywords = count, keywords
        self.is_library = packages.is_numerical(rule.function)
        self.roles: list[Role] = []
        #: Why the call does not fit the rule's signature, if it does not.
        self.misfit = ""
        try:
            self.roles = _roles(rule, count, keywords)
        except TypeError as error:
            self.misfit = str(error)
        #: The rule needs the arguments' or the result's values, and not only their shapes.
        self.reads_values = True
        #: For a call on one or two floats: each one's partial, and that the rule needs no care.
        self.for_scalars: tuple[Any, Any, bool] | None = None
        if isinstance(rule, Elementwise):
            self.reads_values = any(_reads_beyond_g(each) for each in rule.partials if each)
            if count <= 2 and all(rule.partials):
                # The partials of a sum hand on `g` itself, and need not be called.
                first, second = (
                    None if count == 2 and _is_g(p) else p for p in (rule.partials * 2)[:2]
                )
                self.for_scalars = first, second, not (rule.discards or rule.overflows)
        elif isinstance(rule, Linear):
            self.reads_values = len(rule.operands) > 1

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments among `values`."""
        if not self.keywords:
            return values, {}
        return values[: self.count], dict(zip(self.keywords, values[self.count :], strict=True))


plan_for = functools.lru_cache(maxsize=4096)(Plan)


def _roles(rule: Rule, count: int, keywords: tuple[str, ...]) -> list[Role]:
    if rule.signature is None:
        return []
    numbered = {keyword: count + offset for offset, keyword in enumerate(keywords)}
    roles: dict[int, Role] = {}
    for name, bound in rule.signature.bind(*range(count), **numbered).arguments.items():
        items: Any = {None: bound} if isinstance(bound, int) else bound
        is_operand = name in rule.operands
        is_inert = name in rule.inert or (isinstance(rule, Elementwise) and not is_operand)
        for item, position in enumerate(items) if isinstance(items, tuple) else items.items():
            roles[position] = Role(name, item, is_operand, is_inert)
    return [roles[position] for position in range(len(roles))]


def _reads_beyond_g(partial: Any) -> bool:
    code = getattr(partial, "__code__", None)
    if not inspect.isfunction(partial) or code is None or code.co_cellvars or not code.co_argcount:
        return True
    used = [each.argval for each in dis.get_instructions(code) if each.opcode in dis.haslocal]
    return any(name != code.co_varnames[0] for name in used)


def _is_g(partial: Any) -> bool:
    code = getattr(partial, "__code__", None)
    return code is not None and code.co_code == (lambda g: g).__code__.co_code
