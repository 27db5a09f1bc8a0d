"""Random loops and stencils, long enough for the passes that the short random programs never reach.

`python -m tests.backends.native.passes.long_loops FIRST STOP` tries a range of seeds.
"""

import random
import sys

import numpy as np

from tests.backends.native.comparison import agree, define

_FORMS = (
    "{} + {}",
    "{} - 0.5 * {}",
    "0.5 * {} * np.tanh({})",
    "np.sin({}) / (2.0 + {} ** 2)",
    "0.3 * {} + 0.4 * {}",
)
_SCALAR_FORMS = (*_FORMS, "max({}, {})", "({} if p > 0.1 else {})")


def _expression(rng, leaf, forms, depth=2):
    if not depth or rng.random() < 0.2:
        return leaf()
    parts = [f"({_expression(rng, leaf, forms, depth - 1)})" for _ in range(2)]
    return rng.choice(forms).format(*parts)


def _range(rng, size):
    return rng.choice([f"range(2, {size} - 2)"] * 3 + [f"range({size} - 3, 1, -1)"])


def _body(rng, element, scalars, indent):
    def value():
        def leaf():
            return rng.choice(scalars) if rng.random() < 0.2 else element("uvxy")

        return f"0.4 * ({_expression(rng, leaf, _SCALAR_FORMS)})"

    lines = []
    for _ in range(rng.randint(1, 3)):
        target = rng.choice(
            [element("uuuvy"), element("uv"), rng.choice(scalars[1:] or ["t"]), "t"]
        )
        operator = "+=" if target == "t" else rng.choice(["=", "=", "+="])
        line = f"{target} {operator} {value()}"
        if rng.random() < 0.15:
            line = f"if {element('xu')} > 0.1:\n{indent}    {line}"
        lines.append(indent + line)
    return lines


def _recurrence(rng):
    def element(names):
        index = rng.choice(
            ["i", "i", "i", "i - 1", "i - 1", "i - 2", "i + 1", "i + 2", "n - i", "0"]
        )
        return f"{rng.choice(names)}[{index}]"

    return 1, [f"    for i in {_range(rng, 'n')}:", *_body(rng, element, ["p", "r", "s"], " " * 8)]


def _sweep(rng):
    def element(names):
        down, across = (rng.choice(["", "", " - 1", " - 1", " + 1"]) for _ in range(2))
        return f"{rng.choice(names)}[i{down}, j{across}]"

    inner = rng.choice([_range(rng, "m")] * 5 + ["range(2, min(i, m - 2))"])
    headers = ["    for _ in range(2):", f"        for i in {_range(rng, 'n')}:"]
    return 2, [*headers, f"            for j in {inner}:", *_body(rng, element, ["p"], " " * 16)]


def _stencil(rng):
    ndim = rng.choice([1, 2])

    def part(names="uuvxy"):
        return f"{rng.choice(names)}[{', '.join(rng.choices(['1:-1', '2:', ':-2'], k=ndim))}]"

    lines = ["    for _ in range(3):"]
    for _ in range(rng.randint(1, 3)):
        value = f"p * ({_expression(rng, part, _FORMS)})"
        lines.append(f"        {part('uuvy')} {rng.choice(['=', '+='])} {value}")
    return ndim, lines + rng.choice([[], ["        u, v = v, u"], ["        v = 0.5 * (u + v)"]])


def check(seed):
    rng = random.Random(seed)
    ndim, lines = rng.choice([_recurrence, _sweep, _stencil])(rng)
    source = "\n".join(
        [
            "def f(x, y, p):",
            "    n, m = x.shape[0], x.shape[-1]",
            f"    u, v, y = 0.5 * x, np.cos(y), {rng.choice(['y', 'y.copy()', 'y.copy()'])}",
            "    r, s, t = 0.5, p, 0.0",
            *lines,
            "    return np.sum(u * v) + np.sum(np.sin(y)) + r * s + t\n",
        ]
    )
    numbers = np.random.default_rng(seed)
    shapes = [(rng.randint(16, 40), rng.randint(16, 45)), (35, 17), (4, 3)]
    calls = [(*numbers.normal(size=(2, *shape[-ndim:])), 0.3) for shape in shapes]
    try:
        agree(define(source), *calls, wrt=(0, 1, 2))
    except Exception as error:
        error.add_note(f"seed {seed}:\n{source}")
        raise


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        check(number)
