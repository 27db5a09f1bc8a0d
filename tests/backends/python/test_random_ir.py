"""Random IR must give the same values, writes, effects and exceptions compiled as interpreted."""

import inspect
import operator
import os
import random

import numpy as np
import pytest

from tapec.backends.python import compile_function
from tapec.ir import nodes, types
from tapec.ir.nodes import UNDEFINED, Const, Effect, Pack, Var
from tapec.ir.printer import format_function
from tapec.ir.verifier import verify
from tests.backends.python.reference import F64, VECTOR, Builder, interpret

NAMES = [
    "",
    "",
    "",
    "",
    "",
    "",
    "a",
    "a",
    "b",
    "a_1",
    "np",
    "len",
    "range",
    "_",
    "steps",
    "a.b",
    "if",
]
BATCHES = int(os.environ.get("TAPEC_TEST_BATCHES", "4"))


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.b = Builder()
        self.log = []

    def note(self, value):
        self.log.append(np.copy(value))
        return float(len(self.log))

    def name(self):
        return self.random.choice(NAMES)

    def pick(self, scope, kind):
        """Favour recent values, so that many are read just once and can be folded."""
        found = [var for var in scope if var.type == kind]
        if kind == F64 and self.random.random() < 0.15:
            return Const(self.random.choice([-1.5, 0.5, 2.0]))
        return self.random.choice(found[-3:] if self.random.random() < 0.7 else found)

    def index(self, scope, risky=False):
        counters = [var for var in scope if var.type == types.INT]
        if risky and self.random.random() < 0.03:
            return Const(7)
        return self.random.choice([Const(0), Const(-1), Const(2), *counters])

    def test(self, scope):
        compare = self.random.choice([operator.lt, operator.ge])
        first = self.b.call(compare, self.pick(scope, F64), self.pick(scope, F64), type=types.BOOL)
        match self.random.randrange(8):
            case 0:
                return self.b.branch(first, lambda: [self.test(scope)], lambda: [first])[0]
            case 1:
                fixed = self.random.random() < 0.5
                return self.b.branch(first, lambda: [fixed], lambda: [self.test(scope)])[0]
            case 2:
                return self.b.call(operator.not_, first, type=types.BOOL)
        return first

    def fill(self, scope, depth, kinds):
        scope = list(scope)
        for _ in range(self.random.randrange(7 if depth else 25)):
            scope += self.statement(scope, depth)
        return [self.pick(scope, kind) for kind in kinds], scope

    def statement(self, scope, depth):
        b, choose, name = self.b, self.random.choice, self.name()
        derived = self.random.random() < 0.4
        b.at(choose(["if a:", "a = b"]), self.random.randrange(4), derived=derived)
        scalar, vector = self.pick(scope, F64), self.pick(scope, VECTOR)
        arithmetic = choose([operator.add, operator.sub, operator.mul])
        match self.random.randrange(17 if depth < 3 else 13):
            case 0 | 1:
                return [b.call(arithmetic, scalar, self.pick(scope, F64), name=name)]
            case 2 | 3:
                operands = [vector, self.pick(scope, choose([F64, VECTOR]))]
                self.random.shuffle(operands)
                return [b.call(arithmetic, *operands, type=VECTOR, name=name)]
            case 4:
                return [b.item(vector, self.index(scope, not derived), name=name)]
            case 5:
                flip = Pack(slice, (Const(None), Const(None), Const(-1)))
                return [b.item(vector, flip, type=VECTOR, name=name)]
            case 6:
                b.store(vector, self.index(scope), scalar, accumulate=choose([True, False]))
            case 7:
                b.store(vector, ..., self.pick(scope, VECTOR), accumulate=choose([True, False]))
            case 8:
                function = choose([np.sin, np.copy, np.zeros_like, operator.neg, np.tanh])
                return [b.call(function, vector, type=VECTOR, name=name)]
            case 9:
                return [b.call(np.sum, vector, name=name)]
            case 10:
                b.at("note(a)")
                return [b.call(self.note, choose([scalar, vector]), effect=Effect.ORDERED)]
            case 11:
                b.at("a += b")
                old = choose([scalar, vector])
                kind = VECTOR if old is vector else F64
                change = self.pick(scope, F64)
                return [
                    b.call(operator.iadd, old, change, type=kind, name=name, effect=Effect.MUTATES)
                ]
            case 12:
                return [b.call(np.cos, scalar, name=name)]
            case 13 | 14:
                return self.branch(scope, depth)
            case 15:
                return self.loop(scope, depth)
            case 16:
                return self.sweeps(scope, depth)
        return []

    def kinds(self):
        return self.random.choices([F64, F64, VECTOR], k=self.random.randrange(4))

    def retype(self, results, kinds):
        for var, kind in zip(results, kinds, strict=False):
            var.type, var.name = kind, self.name()
        return results

    def branch(self, scope, depth):
        kinds, test = self.kinds(), self.test(scope)

        def arm():
            return self.fill(scope, depth + 1, kinds)[0]

        def failing():
            self.b.at("raise KeyError")
            self.b.add(nodes.Raise(Const(KeyError), self.b.span))
            return [UNDEFINED] * len(kinds)

        chance = self.random.random()
        if chance < 0.3:  # A second branch reads what only one arm of the first defines.
            partial = self.retype(self.b.branch(test, arm, lambda: [UNDEFINED] * len(kinds)), kinds)
            later = self.b.branch(
                test, lambda: self.fill(scope + partial, depth + 1, kinds)[0], arm
            )
            return self.retype(later, kinds)
        return self.retype(self.b.branch(test, arm, failing if chance > 0.97 else arm), kinds)

    def loop(self, scope, depth):
        kinds, style = self.kinds(), self.random.choice(["for", "stop", "break", "while"])

        def body(index, *carried):
            inner = [*scope, *carried] + [index] * (style != "while")
            if style == "for":
                return self.fill(inner, depth + 1, kinds)[0]
            if style == "stop":
                yields, inner = self.fill(inner, depth + 1, kinds)
                return [*yields, self.test(inner)]
            going = self.b.call(operator.lt, index, 2, type=types.BOOL)
            results = self.b.branch(
                going if style == "while" else self.test(inner),
                lambda: [*self.fill(inner, depth + 1, kinds)[0], False],
                lambda: [*(self.pick(inner, kind) for kind in kinds), True],
            )
            return self.retype(results, kinds)

        count = None if style == "while" else self.random.randrange(4)
        initial = [self.pick(scope, kind) for kind in kinds]
        names = [self.name() for _ in kinds]
        return self.b.loop(count, body, initial, names, stops=style != "for", index=self.name())

    def sweeps(self, scope, depth):
        b, kinds, saved = self.b, self.kinds(), []
        stack = b.stack()

        def forward(index):
            values = self.fill([*scope, index], depth + 1, kinds)[0]
            saved.extend(Var(kind, self.name()) for kind in kinds)
            b.push(stack, *values)
            return []

        def backward(index, total):
            return self.fill([*scope, total, *b.pop(stack, *saved)], depth + 1, [F64])[0]

        b.loop(3, forward)
        count = self.random.choice([3, b.call(len, stack, type=types.INT)])
        return b.loop(count, backward, [0.5], [self.name()], reverse=True)

    def function(self):
        parameters = [Var(F64, "a"), Var(F64, "np"), Var(VECTOR, "x"), Var(VECTOR, self.name())]
        yields, _ = self.fill(parameters, 0, [F64, F64, VECTOR])
        return self.b.function(parameters, *yields)


def outcome(run, log):
    log.clear()
    x = np.array([0.3, -0.7, 1.1])
    args = 0.4, -0.9, x, x[::-1]
    try:
        with np.errstate(all="ignore"):
            result = run(*args)
    except (IndexError, KeyError) as error:
        # Derived writes may be reordered around a failure, so the arguments are not compared.
        return type(error), list(log)
    return result, x, list(log)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_compiled_agrees_with_interpreted(batch):
    for seed in range(50 * batch, 50 * batch + 50):
        generator = Generator(seed)
        function = generator.function()
        verify(function)
        before = format_function(function)
        compiled = compile_function(function)
        assert format_function(function) == before
        expected = outcome(lambda *args, f=function: interpret(f, *args), generator.log)
        np.testing.assert_equal(
            outcome(compiled, generator.log),
            expected,
            f"seed {seed}\n{inspect.getsource(compiled)}",
        )
