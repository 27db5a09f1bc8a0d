"""Random expressions of a wanted shape, made by filling the holes of forms."""

import contextlib
import itertools
import re

from tests.random_programs import forms, scopes
from tests.random_programs.scopes import ONE, THREE, TWO, DeadEnd, M, N, Size, Variable, pick

_KINDS = {"z": "complex", "mask": "mask", "index": "index"}


class Expressions:
    def __init__(self, rng, features):
        self.rng, self.features = rng, features
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def constant(self):
        # The last digit keeps thresholds away from the values that constants alone can make.
        return f"{self.rng.choice('+-')}0.{self.rng.randrange(10, 90)}3"

    def size(self):
        return self.rng.choice([N, N, N, M, M, TWO, THREE])

    def shape(self, scope, arrays_only=False):
        """Return a shape, most often one that something in scope has."""
        arrays = [v for v in scope.variables if v.shape]
        if not arrays_only and self.chance(0.35):
            return ()
        if not arrays or self.chance(0.15):
            return tuple(self.size() for _ in range(self.rng.choice([1, 1, 2])))
        chosen = self.rng.choice(arrays)
        return (scopes.view(self.rng, scope, chosen) if self.chance(0.3) else chosen).shape

    def real(self, scope, shape, depth):
        callees = [callee for callee in scope.callees if callee.result == shape]
        if callees and depth > 0 and self.chance(0.25):
            with contextlib.suppress(DeadEnd):
                return self.fill(self.rng.choice(callees).call, scope, shape, {}, depth)
        if depth > 0 and self.chance(0.85):
            return self.choose(forms.REAL, scope, shape, depth)
        return self._leaf(scope, shape)

    def complex(self, scope, shape, depth):
        named = [v.text for v in scope.variables if (v.shape, v.kind) == (shape, "complex")]
        if named and (depth <= 0 or self.chance(0.5)):
            return self.rng.choice(named)
        if depth > 0:
            return self.choose(forms.COMPLEX, scope, shape, depth)
        return f"np.exp(1j * {self._leaf(scope, shape)})"

    def condition(self, scope, depth=1):
        if depth <= 0:
            return f"{self._leaf(scope, ())} > {self.constant()}"
        return self.choose(forms.CONDITIONS, scope, (), depth)

    def choose(self, table, scope, shape, depth):
        """Fill in a form that gives `shape`, or with None, any form."""
        usable = [form for form in table if form.features <= self.features]
        while True:
            form = self.rng.choice(usable)
            own = shape
            if own is None:
                own = self.shape(scope, arrays_only=form.shape == "+") if form.shape else ()
            sizes = _matched(form.shape, own)
            if sizes is not None:
                try:
                    return self.fill(form.text, scope, own, sizes, depth)
                except DeadEnd:
                    continue

    def fill(self, text, scope, shape, sizes, depth):
        """Fill each hole of a form. New names enter the scope only once all are filled."""
        named, defined = {}, []

        def filled(match):
            if match[1] in named and match[1]:
                return named[match[1]]
            label, _, words = match[1].rpartition("=")
            named[label] = f"({self._hole(words.split(), scope, shape, sizes, depth - 1, defined)})"
            return named[label]

        text = re.sub(r"\{([^{}]*)\}", filled, text)
        scope.variables += defined
        return text

    def _hole(self, words, scope, shape, sizes, depth, defined):
        def shape_of(words):
            return shape if words == ["*"] else tuple(self._size(word, sizes) for word in words)

        match words:
            case ["c"]:
                return self.constant()
            case ["?"]:
                return self.condition(scope, depth)
            case ["~"]:
                return self.real(scope, self._broadcastable(shape), depth)
            case ["#", "*"]:
                return ", ".join(map(str, shape))
            case ["#", word]:
                return str(self._size(word, sizes))
            case ["@", word]:
                return scopes.index(self.rng, scope, self._size(word, sizes))
            case ["idx", *rest]:
                return self._indices(scope, *shape_of(rest))
            case ["z", *rest]:
                return self.complex(scope, shape_of(rest), depth)
            case ["mask", *rest]:
                return self._mask(scope, shape_of(rest), depth)
            case ["&" | "$" | "new" as way, *rest]:
                kind = _KINDS[rest.pop(0)] if rest and rest[0] in _KINDS else "real"
                if way != "new":
                    wanted = shape if rest == ["*"] else rest
                    return self._existing(scope, wanted, sizes, kind, views=way == "&")
                into = self._size(rest.pop(0), sizes) if kind == "index" else None
                name = self.fresh(kind[0] if kind != "real" else "a" if shape_of(rest) else "t")
                defined.append(Variable(name, shape_of(rest), kind, into))
                return name
        return self.real(scope, shape_of(words), depth)

    def _size(self, word, sizes):
        base, offset = _parsed(word)
        if base in ("p", "q", "r"):
            size = sizes.setdefault(base, self.size()).plus(offset)
            if size.least < 1:
                raise DeadEnd
            return size
        return Size(base, offset)

    def _broadcastable(self, shape):
        if self.chance(0.4):
            return shape
        if "arrays" not in self.features or self.chance(0.4):
            return ()
        trailing = shape[self.rng.randint(0, len(shape)) :]
        return tuple(ONE if self.chance(0.3) else size for size in trailing)

    def _existing(self, scope, wanted, sizes, kind, views):
        """Return a variable or a view that has the shape `wanted`, or that fits it as a pattern."""
        variables = [v for v in scope.variables if v.kind == kind and len(v.shape) >= len(wanted)]
        for _ in range(40):
            # Later variables are likelier, so that what is made gets used.
            variable = pick(self.rng, variables + variables[-4:])
            if views and variable.shape and self.chance(0.4):
                variable = scopes.view(self.rng, scope, variable)
            if variable.shape == wanted:
                return variable.text
            if isinstance(wanted, list):
                found = _matched(" ".join(wanted), variable.shape, sizes)
                if found is not None:
                    sizes.update(found)
                    return variable.text
        raise DeadEnd

    def _leaf(self, scope, shape):
        try:
            if shape or self.chance(0.5):
                return self._existing(scope, shape, {}, "real", views=bool(shape))
            if self.chance(0.15):
                return self.rng.choice([self.constant(), "GAIN"])
            array = pick(self.rng, [v for v in scope.variables if v.shape and v.kind == "real"])
            indices = [scopes.index(self.rng, scope, size) for size in array.shape]
            return f"{array.text}[{', '.join(indices)}]"
        except DeadEnd:
            if not shape:
                return self.constant()
        if len(shape) > 1:
            return f"({self._leaf(scope, shape[:-1])}[..., None] * {self._leaf(scope, shape[-1:])})"
        return f"np.cos(np.arange({shape[0]}) + {self._leaf(scope, ())})"

    def _mask(self, scope, shape, depth):
        named = [v.text for v in scope.variables if (v.shape, v.kind) == (shape, "mask")]
        if named and self.chance(0.7):
            return self.rng.choice(named)
        return f"({self.real(scope, shape, depth - 1)}) {self.rng.choice('<>')} {self.constant()}"

    def _indices(self, scope, into, count):
        named = [v.text for v in scope.variables if (v.into, v.shape) == (into, (count,))]
        if named and self.chance(0.8):
            return self.rng.choice(named)
        return f"(np.arange({count}) ** 2 + {self.rng.randrange(3)}) % {into}"


def hole(shape, prefix=""):
    """Return the hole that an expression of exactly this shape fills."""
    words = (f"{size.base.replace(' ', '')}{size.offset:+}" for size in shape)
    return f"{{{prefix} {' '.join(words)}}}"


def _parsed(word):
    base, offset = re.fullmatch(r"(.*?)([+-]\d+|^\d+)?", word).groups()
    return base.replace("+", " + ").replace("//", " // "), int(offset or 0)


def _matched(pattern, shape, sizes=()):
    """Return the sizes that make a pattern into `shape`, or None if there are none."""
    if pattern in ("*", "+"):
        return {} if shape or pattern == "*" else None
    sizes, words = dict(sizes), pattern.split()
    if len(words) != len(shape):
        return None
    for word, size in zip(words, shape, strict=True):
        is_letter = word in ("p", "q", "r")
        if size != (sizes.setdefault(word, size) if is_letter else Size(*_parsed(word))):
            return None
    return sizes
