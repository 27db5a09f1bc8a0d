"""A builder of IR by hand, and an interpreter that says what the IR means."""

import itertools
import operator

import numpy as np

from tapec.ir import nodes, types
from tapec.ir.nodes import Block, Const, Effect, Pack, Span, Var
from tapec_runtime.errors import Location

F64 = types.Num(np.dtype(float), 0, types.Form.SCALAR)
VECTOR = types.Num(np.dtype(float), 1, types.Form.ARRAY)


def operand(value):
    return value if isinstance(value, Var | Const | Pack) else Const(value)


class Builder:
    """Appends statements to the innermost open block. An arm or a body is a Python function."""

    def __init__(self):
        self.statements = []
        self.at("")

    def at(self, text, line=1, **traits):
        self.span = Span(Location("model.py", line, "f", text), **traits)

    def add(self, statement):
        self.statements.append(statement)
        return statement

    def call(self, function, *args, type=F64, name="", effect=Effect.PURE, **kwargs):
        result = Var(type, name)
        keywords = {key: operand(value) for key, value in kwargs.items()}
        args = list(map(operand, args))
        self.add(nodes.Call([result], function, args, keywords, self.span, effect))
        return result

    def item(self, array, index, **traits):
        return self.call(operator.getitem, array, index, **traits)

    def store(self, target, index, value, accumulate=False):
        self.add(nodes.Store(target, operand(index), operand(value), self.span, accumulate))

    def stack(self):
        return self.call(list, type=types.Stack())

    def push(self, stack, *values):
        self.add(nodes.Push(stack, list(values), self.span))

    def pop(self, stack, *like):
        results = [Var(var.type, var.name) for var in like]
        return self.add(nodes.Pop(results, stack, self.span)).results

    def block(self, fill, *args):
        outer, self.statements = self.statements, []
        yields = [operand(value) for value in fill(*args)]
        block, self.statements = Block(self.statements, yields), outer
        return block

    def branch(self, condition, then, orelse, names=()):
        span, arms = self.span, (self.block(then), self.block(orelse))
        pairs = zip(arms[0].yields, arms[1].yields, strict=True)
        results = [Var(types.join(a.type, b.type)) for a, b in pairs]
        for var, name in zip(results, names, strict=False):
            var.name = name
        return self.add(nodes.If(results, condition, *arms, span)).results

    def loop(self, count, body, initial=(), names=(), stops=False, reverse=False, index="i"):
        """If it `stops`, the body's last value is the stop flag."""
        span, initial = self.span, list(map(operand, initial))
        kinds = [
            F64 if value.type in (types.FLOAT, types.NEVER) else value.type for value in initial
        ]
        carried = [Var(kind, name) for kind, name in zip(kinds, names, strict=True)]
        counter = Var(types.INT, index)
        block = self.block(body, counter, *carried)
        stop = block.yields.pop() if stops else None
        bounds = None if count is None else (Const(0), operand(count), Const(1))
        results = [Var(var.type, var.name) for var in carried]
        self.add(nodes.Loop(results, counter, bounds, carried, initial, block, span, stop, reverse))
        return results

    def function(self, parameters, *yields, name="f"):
        return nodes.Function(name, parameters, Block(self.statements, list(map(operand, yields))))


def interpret(function, *args):
    values = _run(function.body, dict(zip(function.parameters, args, strict=True)))
    return values[0] if len(values) == 1 else tuple(values)


def _read(value, env):
    if isinstance(value, Pack):
        items = [_read(item, env) for item in value.items]
        return slice(*items) if value.kind is slice else value.kind(items)
    return env[value] if isinstance(value, Var) else value.value


def _run(block, env):
    for statement in block.statements:
        operands = [_read(value, env) for value in nodes.operands_of(statement)]
        results = _execute(statement, operands, env)
        env.update(zip(nodes.results_of(statement), results, strict=False))
    return [_read(value, env) for value in block.yields]


def _execute(statement, operands, env):
    match statement:
        case nodes.Call(_, function, args, kwargs):
            keywords = dict(zip(kwargs, operands[len(args) :], strict=True))
            with np.errstate(**dict(statement.span.errstate)):
                result = function(*operands[: len(args)], **keywords)
            return result if statement.unpacks else [result]
        case nodes.Store():
            (np.add.at if statement.accumulate else operator.setitem)(*operands)
        case nodes.If():
            return _run(statement.then if operands[0] else statement.orelse, env)
        case nodes.Loop():
            passes = range(*operands[:3]) if statement.bounds else itertools.count()
            values = operands[3:] if statement.bounds else operands
            for index in reversed(passes) if statement.reverse else passes:
                env.update(
                    zip([statement.index, *statement.carried], [index, *values], strict=True)
                )
                values = _run(statement.body, env)
                if statement.stop and _read(statement.stop, env):
                    break
            return values
        case nodes.Push():
            operands[0].append(operands[1:])
        case nodes.Pop():
            return operands[0].pop()
        case nodes.Raise():
            raise operands[0]
        case nodes.Invoke():
            return _run(
                statement.callee.body, dict(zip(statement.callee.parameters, operands, strict=True))
            )
    return []
