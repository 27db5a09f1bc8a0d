"""Random loops and stencils, long enough for the passes that the short random programs never reach.

`python -m tests.backends.native.passes.long_loops FIRST STOP` tries a range of seeds.
"""

import os
import random
import sys

import numpy as np

from tests.backends.native.comparison import agree, define, in_small_chunks, same_on_any_threads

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


def nest(rng):
    """Passes that are independent but for totals, and now and then one that is not."""

    def value(*more):
        leaves = ["p", "x[i, j]", "y[i, j]", "x[i, 0]", "y[0, j]", "v[k, j]", "u[k, j]", *more]
        return f"0.4 * ({_expression(rng, lambda: rng.choice(leaves), _SCALAR_FORMS)})"

    def row():
        leaves = ["x[i]", "y[k]", "v[i]", "x[0]", "v[:, 0].sum()", "(x[i] * c)"]
        return f"0.4 * ({_expression(rng, lambda: rng.choice(leaves), _FORMS, 1)} + y[i])"

    inner = [
        lambda: f"c = {value('c', 'c')}",
        lambda: f"c += {value()}",
        lambda: f"c = {rng.choice(['min', 'max'])}(c, {value()})",
        lambda: f"t += {value('c')}",
        lambda: f"{rng.choice(['w[i, j]', 'w[k, j]', 'w[0, j]', 'w[i, 0]'])} += {value('c')}",
        lambda: f"w[i, j] = {value('c', 'w[i, j - 1]')}",
        lambda: f"if x[i, j] > {rng.choice(['c', '0.3'])}:\n{' ' * 16}t += {value('c')}",
    ]
    outer = [
        lambda: (
            f"t += {rng.choice(['c * c', 'np.sin(c)', f'np.sum({row()})', f'np.max({row()})'])}"
        ),
        lambda: f"w[{rng.choice('iik0')}] {rng.choice(['=', '+='])} {row()}",
        lambda: f"w[i, {rng.choice(['1', '-1'])}] = c",
        lambda: f"s = {rng.choice(['s + c', 'max(s, c)', '0.5 * s + c', 'c'])}",
        lambda: f"if c > 0.2:\n{' ' * 12}{rng.choice(['continue', 'continue', 'r += c'])}",
        lambda: f"{rng.choice(['u[i]', 'v[i, 1]', 'u[k, 0]'])} *= np.cos(c)",
    ]
    bound = rng.choice(["m"] * 4 + ["3", "min(i, m)"])
    return 2, [
        "    w = np.zeros((n, m))",
        f"    for i in {rng.choice(['range(n)', 'range(n)', 'range(n - 1, 0, -1)'])}:",
        f"        k, c = {rng.choice(['i', 'i', '(3 * i) % n', 'i // 2'])}, 0.3 * x[i, 1]",
        f"        for j in range({bound}):",
        *(" " * 12 + rng.choice(inner)() for _ in range(rng.randint(1, 3))),
        *(" " * 8 + rng.choice(outer)() for _ in range(rng.randint(0, 3))),
        f"    t += np.sum({rng.choice(['w', 'w * w', 'w[1:, 1] * x[1:, 0]'])})",
    ]


def check(seed, kinds=(_recurrence, _sweep, _stencil, nest)):
    rng = random.Random(seed)
    ndim, lines = rng.choice(kinds)(rng)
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
        same_on_any_threads(agree(define(source), *calls, wrt=(0, 1, 2)), calls[1])
    except Exception as error:
        error.add_note(f"seed {seed}:\n{source}")
        raise


if __name__ == "__main__":
    os.environ["TAPEC_CACHE_DIR"] = os.devnull
    for number in range(*map(int, sys.argv[1:])):
        with in_small_chunks(number % 2):
            check(number)
