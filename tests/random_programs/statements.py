"""Random statements: control flow, functions and containers around the simple forms."""

import ast
import re
import textwrap

from tests.random_programs import forms
from tests.random_programs.expressions import Expressions, hole
from tests.random_programs.scopes import Callee, Counter, DeadEnd, Scope, Size, Variable, pick

_DEEPEST = 3

STATE = """
class State:
    def __init__(self, level, buffer):
        self.level = level
        self.buffer = buffer

    def step(self, rate):
        self.level = np.sin(self.level + rate * self.buffer[0])
        self.buffer[-1] *= np.cos(self.level)
        return self.level

    @property
    def energy(self):
        return self.level * np.mean(self.buffer)
"""


def suite(header, body):
    return f"{header}:\n{textwrap.indent(body, '    ')}"


def _changed_in(body):
    """Return the names that are bound or stored into, or given to a call made for its effect."""
    places = []
    for node in ast.walk(ast.parse(body)):
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        places += ast.walk(node) if is_target or isinstance(node, ast.Expr) else []
    return {node.id for node in places if isinstance(node, ast.Name)}


class Statements(Expressions):
    def __init__(self, rng, features):
        super().__init__(rng, features)
        #: Statements still to write. Once there are none, each open block gets one simple one.
        self.budget = 0

    def block(self, scope, count):
        statements = [self._statement(scope)]
        while len(statements) < count and self.budget > 0:
            statements.append(self._statement(scope))
        return "\n".join(statements)

    def result(self, scope):
        """Return a `return` whose value depends on most of what is in scope."""
        if scope.result is None:
            return "return"
        if scope.result:
            return f"return {self.real(scope, scope.result, self.rng.randint(0, 2))}"
        terms = [f"({self.real(scope, (), 1)})"]
        for variable in scope.variables:
            if variable.kind in ("real", "complex") and self.chance(
                0.7 if scope.depth == 0 else 0.2
            ):
                text = variable.text
                text = f"np.real((1 + 2j) * {text})" if variable.kind == "complex" else text
                term = f"np.sin({text} + {self.constant()})"
                terms.append(f"np.sum({term})" if variable.shape else term)
            elif variable.kind == "mask" and "bools" in self.features:
                terms.append(f"np.sum({variable.text}) * {self.constant()}")
        for items in scope.lists:
            joined = self.rng.choice(["sum({})", "np.array({})", "np.stack({})"]).format(items.text)
            terms.append(f"np.sum(np.sin({joined}))")
        return f"return {' + '.join(terms)}"

    def brief_result(self, scope, body):
        """Return a cheap `return` that depends on what some statements may have changed."""
        changed = _changed_in(body)
        terms = [self.real(scope, (), 0)]
        for text, shape, kind, _ in scope.variables:
            if kind != "index" and re.match(r"\w+", text)[0] in changed:
                text = f"np.real((1 + 2j) * {text})" if kind == "complex" else text
                term = f"({text} + {self.constant()}) ** 2"
                terms.append(f"np.sum({term})" if shape else term)
        return f"return {' + '.join(terms)}"

    def function(self, callees):
        """Return a function of the module, and how to call it."""
        name = self.fresh("callee")
        shapes = [self.shape(Scope()) for _ in range(self.rng.randint(1, 2))]
        shapes += [(self.size(),), ()]
        parameters = [Variable(self.fresh("a" if shape else "t"), shape) for shape in shapes]
        result = self.rng.choice([(), (), None, shapes[-2]])
        scope = Scope(list(parameters), callees=list(callees), result=result, depth=1)
        names = [parameter.text for parameter in parameters]
        holes = [hole(shape, "&" if shape and self.chance(0.5) else "") for shape in shapes]
        holes[-1] = self.rng.choice([holes[-1], f"{names[-1]}={holes[-1]}"])
        context = "n, m, log, noise" if "effects" in self.features else "n, m"
        body = self.block(scope, self.rng.randint(1, 3))
        if "recursion" in self.features and self.chance(0.4):
            again = ", ".join(hole(shape) for shape in shapes)
            again = self.fill(f"{name}({context}, left - 1, {again})", scope, (), {}, 2)
            again = again if result is None else f"return {self.constant()} * {again}"
            body += "\n" + suite("if left > 0", again)
            names, holes = ["left", *names], [self.rng.choice(["2", "m % 3"]), *holes]
        text = suite(f"def {name}({context}, {', '.join(names)})", f"{body}\n{self.result(scope)}")
        return text, Callee(f"{name}({context}, {', '.join(holes)})", result)

    def _statement(self, scope):
        self.budget -= 1
        nests = scope.depth < _DEEPEST and self.budget > 0
        choices = [
            (self._simple, None, 12),
            (self._branch, "branches", 2 * nests),
            (self._for, "loops", 3 * nests * (scope.loops < 2)),
            (self._while, "loops", nests * (scope.loops < 2)),
            (self._exit, "exits", 3 if scope.loops else 0.3),
            (self._call, None, 2 * bool(scope.callees)),
            (self._closure, "closures", nests and scope.depth < 2),
            (self._record, "containers", 0.7),
            (self._list, "containers", 3 if scope.lists else 0.7),
            (self._object, "objects", 0.7),
        ]
        weights = [weight * (need is None or need in self.features) for _, need, weight in choices]
        while True:
            try:
                return self.rng.choices(choices, weights)[0][0](scope)
            except DeadEnd:
                continue

    def _simple(self, scope):
        return self.choose(forms.STATEMENTS, scope, None, self.rng.randint(2, 3))

    def _body(self, scope, most=3):
        return self.block(scope, self.rng.randint(1, most))

    def _branch(self, scope):
        headers = [f"if {self.condition(scope, 2)}"]
        headers += [f"elif {self.condition(scope)}"] * self.chance(0.2) + ["else"] * self.chance(
            0.6
        )
        # A name that every arm defines outlives the branch.
        shared = Variable(self.fresh("b"), self.shape(scope))
        defines = headers[-1] == "else" and self.chance(0.5)
        arms = []
        for header in headers:
            inner = scope.inner()
            body = self._body(inner, 2)
            if defines:
                body += (
                    f"\n{shared.text} = {self.real(inner, shared.shape, self.rng.randint(0, 2))}"
                )
            arms.append(suite(header, body))
        scope.variables += [shared] * defines
        return "\n".join(arms)

    def _for(self, scope):
        inner = scope.inner(loops=scope.loops + 1)
        i, size = self.fresh("i"), self.size()
        if self.chance(0.25):
            array = pick(self.rng, [v for v in scope.variables if v.shape and v.kind == "real"])
            item = Variable(self.fresh("v"), array.shape[1:])
            inner.variables.append(item)
            header = f"for {item.text} in {array.text}"
            if self.chance(0.5):
                header = f"for {i}, {item.text} in enumerate({array.text})"
                inner.counters.append(Counter(i, 0, array.shape[0]))
        else:
            ranges = [
                (f"range({size})", 0, size),
                (f"range(1, {size})", 1, size),
                (f"range({size} - 1)", 0, size.plus(-1)),
                (f"range({size} - 1, 0, -1)", 1, size),
                (f"reversed(range({size}))", 0, size),
                (f"range(1, {size}, 2)", 1, size),
                ("(2, 0)", 0, Size("", 3)),
            ]
            ranges += [(f"range({c.text})", 0, c.stop) for c in scope.counters] * 2
            text, start, stop = self.rng.choice(ranges)
            header = f"for {i} in {text}"
            inner.counters.append(Counter(i, start, stop))
        return suite(header, self._body(inner, 4)) + self._otherwise(scope)

    def _while(self, scope):
        k, limit = self.fresh("k"), self.size()
        inner = scope.inner(loops=scope.loops + 1)
        inner.counters.append(Counter(k, 1, limit.plus(1)))
        header, step = f"while {k} < {limit}", f"{k} += 1"
        if self.chance(0.6):
            header += f" and ({self.condition(scope)})"
        elif "exits" in self.features and self.chance(0.5):
            header, step = "while True", f"{step}\nif {k} > {limit}: break"
        loop = suite(header, f"{step}\n{self._body(inner)}") + self._otherwise(scope)
        scope.counters.append(Counter(k, 0, limit.plus(2)))
        return f"{k} = 0\n{loop}"

    def _otherwise(self, scope):
        if "exits" in self.features and self.chance(0.2):
            return "\n" + suite("else", self._body(scope.inner(), 2))
        return ""

    def _exit(self, scope):
        inner = scope.inner()
        before = f"{self._simple(inner)}\n" if self.chance(0.3) else ""
        leaves_loop = scope.loops and self.chance(0.85)
        jump = self.rng.choice(["break", "continue"]) if leaves_loop else self.result(inner)
        return suite(f"if {self.condition(scope, 2)}", before + jump)

    def _call(self, scope):
        callee = self.rng.choice(scope.callees)
        target = "" if callee.result is None else f"{hole(callee.result, 'new')} = "
        return self.fill(target + callee.call, scope, (), {}, 2)

    def _closure(self, scope):
        name, parameter = self.fresh("inner"), Variable(self.fresh("e"), self.shape(scope))
        inner = scope.inner(loops=0, result=self.rng.choice([(), None, parameter.shape]))
        inner.variables.append(parameter)
        body = f"{self._body(inner)}\n{self.result(inner)}"
        nodes = ast.walk(ast.parse(body))
        stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        if rebound := sorted(stored & {variable.text for variable in scope.variables}):
            body = f"nonlocal {', '.join(rebound)}\n{body}"
        scope.callees.append(Callee(f"{name}({hole(parameter.shape)})", inner.result))
        return suite(f"def {name}({parameter.text})", body)

    def _record(self, scope):
        name, shapes = self.fresh("d"), [self.shape(scope), self.shape(scope)]
        first, second = (self.real(scope, shape, self.rng.randint(0, 1)) for shape in shapes)
        text, keys = self.rng.choice(
            [(f"{{'u': {first}, 'v': {second}}}", ["u", "v"]), (f"[{first}, {second}]", [0, 1])]
        )
        scope.variables += map(Variable, [f"{name}[{key!r}]" for key in keys], shapes)
        return f"{name} = {text}"

    def _list(self, scope):
        if not scope.lists or self.chance(0.15):
            items = Variable(self.fresh("items"), self.shape(scope))
            text = f"{items.text} = [{self.real(scope, items.shape, 1)}]"
            scope.lists.append(items)
            scope.variables.append(Variable(f"{items.text}[-1]", items.shape))
            return text
        name, shape = self.rng.choice(scope.lists)[:2]
        item, target = hole(shape), hole(shape, "$")
        edits = [f"{name}.append({item})"] * 5 + [
            f"{name}.extend([{item}, {item}])",
            f"if len({name}) > 1: {target} = {name}.pop()",
            f"{target} = {name}[len({name}) // 2]",
            f"for item in {name}[:3]: {target} = np.sin(item + {item})",
        ]
        return self.fill(self.rng.choice(edits), scope, shape, {}, self.rng.randint(1, 2))

    def _object(self, scope):
        name, shape = self.fresh("state"), (self.size(),)
        text = self.fill(f"{name} = State({{}}, {hole(shape)})", scope, (), {}, 1)
        scope.variables += [Variable(f"{name}.level"), Variable(f"{name}.buffer", shape)]
        scope.callees += [Callee(f"{name}.step({{}})", ()), Callee(f"{name}.energy", ())]
        return text
