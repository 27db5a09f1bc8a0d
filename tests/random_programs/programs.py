"""From a seed to the text of a module that stands alone.

The module has a function `f`, the positions `WRT` to differentiate, and the `POINTS` to do it at.
`make_args(*point)` gives fresh arguments, of other values and sizes at each point.
"""

import ast
import random

from tests.random_programs.scopes import M, N, Scope, Variable
from tests.random_programs.statements import STATE, Statements, suite

_CORE = {"branches", "loops", "exits", "writes", "aliases", "calls", "overlaps"}
_ARRAYS = _CORE | {"ufuncs", "arrays", "fancy", "linalg", "layouts"}
_PYTHON = _CORE | {"closures", "containers", "objects", "recursion", "effects", "nests", "idioms"}
_EDGES = {"dtypes", "complex", "discards", "faults", "degenerate"}
_NUMBERS = {"bools", "repeats", "scalars"}
FEATURE_SETS = {
    "core": _CORE,
    "arrays": _ARRAYS,
    "python": _PYTHON,
    "numbers": _CORE | _NUMBERS,
    "all": _ARRAYS | _PYTHON | _NUMBERS | _EDGES,
    # Arrays big enough for tiles and threads. It is slow, and so no part of "all".
    "large": _ARRAYS | {"large"},
}

#: About the most that a program has.
STATEMENTS, BRIEF_STATEMENTS = 30, 5

# The share of brief programs that are called at a second size, and so compiled for any size.
_RESIZED = 0.2

_PREAMBLE = "import math\nimport numpy as np\nGAIN = 0.7"


def generate(seed, features, statements=STATEMENTS, brief=False):
    """Return a program that uses some of the features, so that rare ones get room to meet.

    A `brief` one is cheap to compile. Its result reads little but what its statements name, and
    for most seeds it is called at one size, so that one version of its machine code is made.
    """
    rng = random.Random(seed)
    share = {name: 0.85 if name in _CORE else 0.25 if name in _EDGES else 0.55 for name in features}
    share |= {"large": 1.0} if "large" in features else {}
    features = {name for name in sorted(features) if rng.random() < share[name] or len(share) < 6}
    writer = Statements(rng, features)

    scope, functions = Scope(), []
    for _ in range(rng.randint(0, 1 + (statements > 10)) if "calls" in features else 0):
        writer.budget = statements // 4
        text, callee = writer.function(scope.callees)
        functions.append(text)
        scope.callees.append(callee)
    arguments, wrt, scope.variables = _arguments(rng, features)
    names = ", ".join(arguments)
    writer.budget = statements - len(functions) * (statements // 4)
    body = writer.block(scope, rng.randint(2, 8))
    result = writer.brief_result(scope, body) if brief else writer.result(scope)
    functions.append(suite(f"def f({names})", f"n, m = w.shape\n{body}\n{result}"))
    points = _points(rng, features)
    if brief:
        points = rng.sample(points[1:], 1 + (rng.random() < _RESIZED))
    if any("State(" in text for text in functions):
        functions.insert(0, STATE)

    making = [f"{name} = {text}" for name, text in arguments.items()]
    making = ["rng = np.random.default_rng(seed)", *making, f"return {names}"]
    module = [
        _PREAMBLE,
        *functions,
        suite("def make_args(seed, n, m)", "\n".join(making)),
        f"WRT = {tuple(i for i, name in enumerate(arguments) if name in wrt)}",
        f"POINTS = {points}",
    ]
    return ast.unparse(ast.parse("\n".join(module))) + "\n"


def _points(rng, features):
    # The longer sizes fill a vector register or several, and leave a tail.
    sizes = [(rng.randint(4, 6), rng.randint(3, 4))] * 2
    sizes.append((rng.choice([4, 7, 8, 9, 17, 35]), rng.choice([3, 5, 9])))
    if "large" in features:
        sizes[1] = rng.choice([(67, 41), (131, 259), (300, 3), (5, 300)])
    if "degenerate" in features:
        sizes += [(rng.randint(0, 2), 3), (rng.choice([1, 4]), rng.randint(0, 1))]
    return [(rng.randrange(1000), n, m) for n, m in sizes]


def _arguments(rng, features):
    """Return how to make each argument, the names to differentiate, and what `f` can name."""

    def sometimes(feature, probability):
        return feature in features and rng.random() < probability

    def array(shape, cut=""):
        dtype = "np.float32" if sometimes("dtypes", 0.3) else "np.float64"
        return f"rng.uniform(-1, 1, {shape}).astype({dtype}){cut}"

    vectors = [("n",), ("n", "[::-1]"), ("2 * n", "[::2]"), ("(n, 3)", "[:, 1]")]
    matrices = [("(n, m)",), ("(m, n)", ".T"), ("(n, m + 2)", "[::-1, 1:-1]")]
    x, y, data, w = (
        array(*(rng.choice(layouts) if sometimes("layouts", 0.6) else layouts[0]))
        for layouts in (vectors, vectors, vectors, matrices)
    )
    if sometimes("layouts", 0.3):
        numbers = "rng.uniform(-1, 1, n)"
        unaligned = f"np.frombuffer(bytearray(b' ' + {numbers}.tobytes()), offset=1)"
        odd = rng.choice([unaligned, f"{numbers}.astype('>f8')"])
        y, data = rng.choice([(odd, data), (y, odd)])
    arguments = {"x": x, "y": y, "w": w, "s": "rng.uniform(-1, 1)", "data": data}
    variables = [Variable(name, (N,)) for name in ("data", "y", "x")]
    variables += [Variable("w", (N, M)), Variable("s")]
    wrt = {name for name in ("x", "y", "w", "s") if rng.random() < 0.6} or {"x"}

    if sometimes("overlaps", 0.12):
        owner, arguments["y"] = rng.choice([("x", "x"), ("x", "x[::-1]"), ("w", "w[:, 0]")])
        arguments["y"] = arguments.pop("y")
        # With one differentiated and not the other, a write would leave the gradient undefined.
        wrt = wrt | {owner, "y"} if rng.random() < 0.7 else wrt - {owner, "y"} | {"s"}
    if sometimes("nests", 0.5):
        arguments["params"] = f"{{'bias': {array('m')}, 'pair': [0.4, {array('n')}]}}"
        variables += [Variable("params['bias']", (M,)), Variable("params['pair'][1]", (N,))]
        wrt.add("params")
    if sometimes("complex", 0.5):
        arguments["z"] = "rng.uniform(-1, 1, n) + 1j * rng.uniform(-1, 1, n)"
        variables.append(Variable("z", (N,), "complex"))
        wrt.add("z")
    if sometimes("fancy", 0.6):
        arguments["picks"] = "rng.integers(0, max(n, 1), m)"
        variables.append(Variable("picks", (M,), "index", N))
    if "effects" in features:
        arguments |= {"log": "[]", "noise": "np.random.default_rng(seed)"}
    return arguments, wrt, variables
