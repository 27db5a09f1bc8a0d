"""Traces expressions, in Python's order of evaluation."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import gast

from tapec.frontend import (
    binding,
    calls,
    classes,
    comprehensions,
    containers,
    control,
    introspection,
    iteration,
    names,
    objects,
    operands,
    operators,
    subscripts,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import FALSE, NEW, TRUE, Fixed, Lazy, Maybe, Value, constant
from tapec.ir.nodes import NONE, Const, Method, Operand

_WORDS = {"SetComp": "set", "Set": "set"}


def evaluate(t: Tracer, node: Any) -> Value:
    if isinstance(node, gast.Constant):
        return NONE if node.value is None else constant(node.value)
    with t.at(node):
        return _evaluate(t, node)


def _evaluate(t: Tracer, node: Any) -> Value:
    match node:
        case gast.Name(id=name):
            return names.load(t, name)
        case gast.BinOp():
            return _arithmetic(t, node)
        case gast.UnaryOp(op=gast.Not()):
            return operators.negation(t, condition(t, node.operand))
        case gast.UnaryOp(op=op):
            return operators.unary(t, type(op), evaluate(t, node.operand))
        case gast.Compare():
            return _comparisons(t, node, evaluate(t, node.left), 0, False)
        case gast.BoolOp():
            return _short_circuit(t, node, 0)
        case gast.IfExp(test=test, body=body, orelse=orelse):
            arms = partial(evaluate, t, body), partial(evaluate, t, orelse)
            return control.choose(t, condition(t, test), *arms)
        case gast.NamedExpr(target=target):
            value = evaluate(t, node.value)
            names.store(t, target.id, value)
            return value
        case gast.Attribute(attr=name):
            return objects.attribute(t, evaluate(t, node.value), t.frame.unit.mangled(name))
        case gast.Subscript():
            return subscripts.load(t, evaluate(t, node.value), evaluate(t, node.slice))
        case gast.Slice(lower=lower, upper=upper, step=step):
            ends = (evaluate(t, part) if part else NONE for part in (lower, upper, step))
            return Fixed(tuple(ends), slice)
        case gast.Call():
            return _call(t, node)
        case gast.Tuple(elts=parts):
            return Fixed(tuple(_items(t, parts)), tuple, NEW)
        case gast.List(elts=parts):
            return containers.new_list(t, _items(t, parts))
        case gast.Dict():
            return containers.new_dict(t, _pairs(t, node))
        case gast.Lambda():
            return calls.closure(t, node)
        case gast.ListComp() | gast.DictComp():
            return comprehensions.collected(t, node)
        case gast.GeneratorExp():
            return comprehensions.generator(t, node)
        case gast.JoinedStr():
            return _formatted(t, node)
    word = _WORDS.get(type(node).__name__, type(node).__name__.lower())
    t.refuse(f"The compiler cannot differentiate through this {word}.")


def condition(t: Tracer, node: Any) -> Operand:
    """Evaluate an expression for its truth alone."""
    if isinstance(node, gast.Compare):
        with t.at(node):
            return operands.truth(t, _comparisons(t, node, evaluate(t, node.left), 0, True))
    if not isinstance(node, gast.BoolOp):
        value = evaluate(t, node)
        with t.at(node):
            return operands.truth(t, value)

    def rest(position: int) -> Value:
        first = condition(t, node.values[position])
        if position == len(node.values) - 1:
            return first
        if isinstance(node.op, gast.And):
            return control.choose(t, first, partial(rest, position + 1), lambda: FALSE)
        return control.choose(t, first, lambda: TRUE, partial(rest, position + 1))

    return operands.operand(t, rest(0))


def _arithmetic(t: Tracer, node: Any) -> Value:
    # A long sum nests to the left, and is walked without recursion.
    chain = []
    while isinstance(node, gast.BinOp):
        chain.append(node)
        node = node.left
    value = evaluate(t, node)
    for link in reversed(chain):
        right = evaluate(t, link.right)
        with t.at(link):
            value = operators.binary(t, type(link.op), value, right)
    return value


def _comparisons(t: Tracer, node: Any, left: Value, position: int, as_truth: bool) -> Value:
    other = node.comparators[position]
    if isinstance(other, gast.Set) and isinstance(node.ops[position], gast.In | gast.NotIn):
        right: Value = Fixed(tuple(_items(t, other.elts)))
        if not all(_hashes_as_it_compares(t, each) for each in (left, right)):
            t.refuse("The compiler cannot differentiate through this set.")
    else:
        right = evaluate(t, other)
    result = operators.compare(t, type(node.ops[position]), left, right)
    if position == len(node.ops) - 1:
        return result
    rest = partial(_comparisons, t, node, right, position + 1, as_truth)
    return control.choose(t, operands.truth(t, result), rest, lambda: FALSE if as_truth else result)


def _hashes_as_it_compares(t: Tracer, value: Value) -> bool:
    """Tell whether a search of a tuple for this value finds what a search of a set would."""
    if isinstance(value, Fixed) and value.kind is tuple:
        return all(_hashes_as_it_compares(t, item) for item in value.items)
    kinds = introspection.classes_of(t, value.value if isinstance(value, Maybe) else value)
    return all(issubclass(kind, Hashable) and classes.is_inert(kind) for kind in kinds or ())


def _short_circuit(t: Tracer, node: Any, position: int) -> Value:
    first = evaluate(t, node.values[position])
    if position == len(node.values) - 1:
        return first
    rest, truth = partial(_short_circuit, t, node, position + 1), operands.truth(t, first)
    if isinstance(node.op, gast.And):
        return control.choose(t, truth, rest, lambda: first)
    return control.choose(t, truth, lambda: operands.not_none(t, first), rest)


def _items(t: Tracer, nodes: list[Any]) -> list[Value]:
    items = []
    for node in nodes:
        if isinstance(node, gast.Starred):
            items += iteration.all_items(t, _exhausted(t, node.value))
        else:
            items.append(evaluate(t, node))
    return items


def _exhausted(t: Tracer, node: Any) -> Value:
    """Evaluate an iterable that is about to be read to its end."""
    if isinstance(node, gast.GeneratorExp):
        with t.at(node):
            return comprehensions.collected(t, node)
    return evaluate(t, node)


def _pairs(t: Tracer, node: Any) -> list[tuple[Value, Value]]:
    pairs: list[tuple[Value, Value]] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            mapping = containers.fixed_mapping(t, evaluate(t, value))
            pairs += [(constant(name), item) for name, item in mapping.items()]
        else:
            pairs.append((evaluate(t, key), evaluate(t, value)))
    return pairs


def _call(t: Tracer, node: Any) -> Value:
    callee = _callee(t, node)
    if (reduced := comprehensions.reduced(t, callee, node)) is not None:
        return reduced
    return calls.call(t, callee, *_arguments(t, node, callee))


def parts_of_call(t: Tracer, node: Any) -> tuple[Value, list[Value], dict[str, Value]]:
    """Evaluate the function of a call and its arguments."""
    callee = _callee(t, node)
    return callee, *_arguments(t, node, callee)


def _callee(t: Tracer, node: Any) -> Value:
    if not isinstance(node.func, gast.Attribute):
        return evaluate(t, node.func)
    return objects.method(t, evaluate(t, node.func.value), t.frame.unit.mangled(node.func.attr))


def _arguments(t: Tracer, node: Any, callee: Value) -> tuple[list[Value], dict[str, Value]]:
    args: list[Value] = []
    # CPython unpacks a lone starred argument only once it has the keywords.
    is_lone = len(node.args) == 1 and node.keywords and isinstance(node.args[0], gast.Starred)
    lone = evaluate(t, node.args[0].value) if is_lone else None
    for arg in () if lone else node.args:
        if isinstance(arg, gast.Starred):
            args += iteration.spread(t, _exhausted(t, arg.value), _starred_count(callee, node))
        else:
            args.append(evaluate(t, arg))
    kwargs: dict[str, Value] = {}
    for keyword in node.keywords:
        value = evaluate(t, keyword.value)
        given = {keyword.arg: value} if keyword.arg else containers.fixed_mapping(t, value)
        if repeated := kwargs.keys() & given.keys():
            t.fail(TypeError, f"got multiple values for keyword argument {repeated.pop()!r}")
        kwargs |= given
    args = iteration.all_items(t, lone) if lone else args
    if args and isinstance(args[0], Lazy) and comprehensions.exhausts(callee):
        with t.step("exhausted"):
            args[0] = calls.call(t, Const(list), args[:1])
    return args, kwargs


def _starred_count(callee: Value, call: Any) -> int | None:
    """Return how many items a call's one starred argument must have for the call to succeed."""
    count = binding.positional_count(callee)
    stars = sum(isinstance(arg, gast.Starred) for arg in call.args)
    if count is None or stars != 1 or call.keywords:
        return None
    return max(count - len(call.args) + 1, 0)


def _formatted(t: Tracer, node: Any) -> Value:
    """Trace an f-string as a call of `str.format`."""
    values: list[Value] = []

    def template(joined: Any) -> str:
        text = ""
        for part in joined.values:
            if isinstance(part, gast.Constant):
                text += part.value.replace("{", "{{").replace("}", "}}")
                continue
            values.append(evaluate(t, part.value))
            conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
            spec = f":{template(part.format_spec)}" if part.format_spec else ""
            text += f"{{{conversion}{spec}}}"
        return text

    text = template(node)
    return calls.text(t, Method("format"), [Const(text), *values], {})
