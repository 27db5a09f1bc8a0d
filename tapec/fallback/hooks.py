"""Gathers all that instrumented code calls, under the names that `instrument` writes."""

from __future__ import annotations

import sys

from tapec.fallback import (
    adapters,
    calls,
    containers,
    formatting,
    observing,
    offers,
    operators,
    standard,
)
from tapec.fallback.instrument import HOOKS, OBSERVING_HOOKS
from tapec.fallback.session import current
from tapec.frontend import coverage
from tapec_runtime.tape import checkpointing
from tapec_runtime.tape.comparisons import notice_caught

calls.ADAPTERS.update(adapters.ADAPTERS)
calls.PROTOCOL.update(__getattribute__=containers.own_attribute, __setattr__=containers.assign)
calls.REPLACEMENTS.update(standard.REPLACEMENTS)
vars(checkpointing.HOOKS).update(
    function=calls.instrumented_function,
    iterable=lambda source: containers.iterable(source) if current.session else source,
)
HOOKS.update(
    operators.OPERATOR_HOOKS,
    callee=calls.callee,
    getitem=containers.getitem,
    attribute=containers.attribute,
    method=containers.method,
    offer=offers.offer,
    resume=offers.resume,
    count=offers.count,
    int=int,
    taken=coverage.taken.add,
    setitem=containers.setitem,
    assign=containers.assign,
    Storing=containers.Storing,
    Updating=operators.Updating,
    iterable=containers.iterable,
    unpacked=containers.unpacked,
    manager=containers.manager,
    caught=lambda: notice_caught(sys.exception()),
    shown=formatting.shown,
    output=formatting.output,
    is_=operators.is_same,
    is_not=lambda a, b: not operators.is_same(a, b),
    in_=containers.contains,
    not_in=lambda element, container: not containers.contains(element, container),
)
OBSERVING_HOOKS.update(observing.HOOKS)
