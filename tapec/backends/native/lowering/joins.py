"""Values that cross the edge of a block: an arm's results, a loop's state, a stack's records.

A `Join` is made from samples of what may arrive. It finds the one form that holds them all, takes
each apart into expressions, and gives a slot only to the parts that differ or cannot be seen from
the other side. So a shape that never changes stays a constant. Numbers of unlike dtypes become a
`Variant`, unless the IR's type for them says that one dtype will do.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loading.records import tag_of
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import OBJECT, Buffer, View, dense_strides, is_tiny
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import (
    Boxed,
    Complex,
    Known,
    Scalar,
    Source,
    Target,
    Value,
    Variant,
)
from tapec.backends.native.lowering.builder import Builder, Unsupported
from tapec.backends.native.lowering.operands import UNDEFINED
from tapec.backends.native.lowering.ufuncs import passes_for_float
from tapec.ir import types
from tapec.system.lean import dataclass

_SIZE = (0, LONGEST)
#: For each sample, whether it is undefined.
_Gaps = tuple[bool, ...]


@dataclass(frozen=True)
class _Part:
    """An expression that is known on both sides, or else what a slot for it holds."""

    dtype: np.dtype
    known: Expr | None
    interval: tuple[int, int] | None = None
    #: Parts with one tag are equal or undefined on the same paths, and share a slot.
    tag: Any = None

    @property
    def filler(self) -> Expr:
        """What an undefined value sends. It too keeps within the interval."""
        return ex.constant(self.interval[0] if self.interval else 0, self.dtype)


@dataclass(frozen=True)
class _Scalar:
    expr: _Part
    python: _Part


@dataclass(frozen=True)
class _Array:
    dtype: np.dtype
    shape: tuple[_Part, ...]
    strides: tuple[_Part, ...]
    writeable: bool | None
    #: It may come to be copied on any path, so there has to be something to copy.
    needs_memory: bool


@dataclass(frozen=True)
class _Window:
    """A view of a buffer that both sides can see, which needs to carry only where it lies."""

    buffer: Buffer
    shape: tuple[_Part, ...]
    start: tuple[_Part, ...]
    steps: tuple[Expr, ...]
    writeable: bool | None


@dataclass(frozen=True)
class _Items:
    items: tuple[_Form, ...]


@dataclass(frozen=True)
class _Complex:
    parts: _Form


@dataclass(frozen=True)
class _Variant:
    tag: _Part
    dtypes: tuple[np.dtype, ...]
    cases: _Form


@dataclass(frozen=True)
class _Same:
    value: Any


@dataclass(frozen=True)
class _Object:
    pass


_Form = _Scalar | _Array | _Window | _Items | _Complex | _Variant | _Same | _Object


class Join:
    def __init__(
        self,
        samples: Sequence[Value],
        depth: int,
        kind: types.Type = types.ANY,
        *,
        carried: bool = False,
    ) -> None:
        """Both sides see what is defined no deeper than `depth`. `kind` is the type in the IR.

        What a loop carries comes round again, so that its samples do not bound it.
        """
        self.samples, self._depth, self._carried = list(samples), depth, carried
        self._kind, self._form = kind, self._form_of(self.samples, kind)

    def widened(self, sample: Value) -> Join:
        """Return this join if it holds the sample, and otherwise one that does."""
        wider = Join([*self.samples, sample], self._depth, self._kind, carried=self._carried)
        return self if wider._form == self._form else wider

    def receive(
        self, depth: int, counters: dict[Expr, Expr] | None = None
    ) -> tuple[Any, list[Target]]:
        """Return the value as it arrives in a block, and the new variables and buffers in it.

        An integer that follows from the sender's `counters` is computed again from their values
        here, so that it is still seen to equal what it did.
        """
        targets: list[Target] = []
        shared: dict[Any, Expr] = {}

        def new(part: _Part) -> Expr:
            if part.known is not None:
                return part.known
            if part.tag is None or part.tag not in shared:
                shared[part.tag] = ex.variable(part.dtype, depth, part.interval)
                targets.append(shared[part.tag])
            if counters and part.dtype == ex.INT and self._follows(sent := part.tag[1], counters):
                return ex.replaced([sent], counters)[0]
            return shared[part.tag]

        return _assemble(self._form, depth, targets, new), targets

    def _follows(self, expr: Expr, counters: dict[Expr, Expr]) -> bool:
        inner = ex.walk([expr], lambda each: each.depth > self._depth)
        return all(each.args or each in counters for each in inner) and not expr.loads

    def send(self, b: Builder, value: Value) -> list[Source]:
        """Return what a value puts in each slot."""
        sources: list[Source] = []
        tags = set()
        for part, source in _take_apart(b, self._form, value):
            if part is None or (part.known is None and (part.tag is None or part.tag not in tags)):
                sources.append(source)
                tags.add(part and part.tag)
        return sources

    def _part(
        self, samples: Sequence[Expr], gaps: _Gaps, interval: tuple[int, int] | None = None
    ) -> _Part:
        first = samples[0]
        if first.depth <= self._depth and all(sample is first for sample in samples):
            return _Part(first.dtype, first)
        if self._carried:
            return _Part(first.dtype, None, interval)
        hull = min(x.interval[0] for x in samples), max(x.interval[1] for x in samples)
        return _Part(first.dtype, None, hull, (gaps, *samples))

    def _parts(
        self, rows: list[tuple[Expr, ...]], gaps: _Gaps, interval: Any = None
    ) -> tuple[_Part, ...]:
        return tuple(self._part(column, gaps, interval) for column in zip(*rows, strict=True))

    def _form_of(
        self, all_samples: list[Any], kind: types.Type = types.ANY, *, are_halves: bool = False
    ) -> _Form:
        samples = [sample for sample in all_samples if sample is not UNDEFINED] or [UNDEFINED]
        first, gaps = samples[0], tuple(sample is UNDEFINED for sample in all_samples)
        if all(map(_is_number, samples)) and not is_uniform(samples, kind):
            return self._variant_form(all_samples, gaps)
        if any(isinstance(sample, Complex) for sample in samples):
            return _Complex(self._form_of([*map(_halves, all_samples)], are_halves=True))
        if any(type(sample) is not type(first) for sample in samples):
            raise Unsupported("a variable holds different kinds of value on different paths")
        match first:
            case Scalar():
                dtype = first.dtype if _have_one_dtype(samples) else np.dtype(kind.dtype)
                expr = self._part([ex.cast(sample.expr, dtype) for sample in samples], gaps)
                python = self._part([sample.python for sample in samples], gaps)
                return _Scalar(_Part(dtype, None) if self._carried else expr, python)
            case View():
                return self._array_form(samples, gaps, are_halves)
            case Boxed():
                return _Object()
            case tuple() if all(len(sample) == len(first) for sample in samples):
                rows = ([x] * len(first) if x is UNDEFINED else x for x in all_samples)
                columns = map(list, zip(*rows, strict=True))
                kinds = itertools.chain(getattr(kind, "items", ()), itertools.repeat(types.ANY))
                form_of = functools.partial(self._form_of, are_halves=are_halves)
                return _Items(tuple(map(form_of, columns, kinds)))
            case Known() if all(sample.value is first.value for sample in samples):
                return _Same(first)
            case _ if not isinstance(first, list | slice) and all(x is first for x in samples):
                return _Same(first)
        raise Unsupported("a variable holds different objects on different paths")

    def _variant_form(self, samples: list[Any], gaps: _Gaps) -> _Variant:
        numbers = [each for each in samples if each is not UNDEFINED]
        found = {
            tag_of(case.dtype): case.dtype for each in numbers for case in _as_variant(each).cases
        }
        dtypes = tuple(found[number] for number in sorted(found))
        tag = self._part(
            [_as_variant(each).tag for each in numbers], gaps, (min(found), max(found))
        )
        cases = [each if each is UNDEFINED else _cases(each, dtypes) for each in samples]
        return _Variant(tag, dtypes, self._form_of(cases))

    def _array_form(self, views: list[View], gaps: _Gaps, is_half: bool) -> _Form:
        first = views[0]
        writeable = first.writeable if len({view.writeable for view in views}) == 1 else None
        if any((view.dtype, view.ndim) != (first.dtype, first.ndim) for view in views):
            raise Unsupported("an array's dtype or rank is different on different paths")
        shape = self._parts([view.shape for view in views], gaps, _SIZE)
        steps = _steps(first)
        depth = max([first.buffer.depth, *(step.depth for step in steps)])
        is_one = all(view.buffer is first.buffer and _steps(view) == steps for view in views)
        if is_one and depth <= self._depth and not self._carried:
            start = self._parts([view.start for view in views], gaps)
            return _Window(first.buffer, shape, start, steps, writeable)
        strides = [view.strides for view in views]
        # A tiny array may be passed by value, and a complex one's halves are woven for Python.
        needs_memory = is_half or is_tiny(first.shape)
        if any(gaps) and needs_memory:
            strides.append(dense_strides(first.shape))
        return _Array(first.dtype, shape, self._parts(strides, gaps), writeable, needs_memory)


def _is_number(value: Value) -> bool:
    return isinstance(value.real if isinstance(value, Complex) else value, Scalar | Variant)


def _have_one_dtype(numbers: Sequence[Any]) -> bool:
    return all(number.dtype == numbers[0].dtype for number in numbers)


def is_uniform(numbers: Sequence[Any], kind: types.Type) -> bool:
    """Tell whether numbers that join in a value of this type can be held in one dtype."""
    if any(isinstance(number, Variant) for number in numbers):
        return False
    if _have_one_dtype(numbers):
        return True
    if types.same_dtype(kind, types.FLOAT):
        return all(isinstance(each, Scalar) and passes_for_float(each) for each in numbers)
    # Only a derivative is given such a type, and it starts as Python's zero.
    others = [each for each in numbers if each.dtype != kind.dtype]
    return types.has_dtype(kind, "fc") and all(
        isinstance(each, Scalar) and each.python is ex.TRUE for each in others
    )


def _as_variant(number: Scalar | Complex | Variant) -> Variant:
    return (
        number
        if isinstance(number, Variant)
        else Variant(ex.constant(tag_of(number.dtype)), (number,))
    )


def _cases(number: Any, dtypes: tuple[np.dtype, ...]) -> tuple[Value, ...]:
    held = {tag_of(case.dtype): case for case in _as_variant(number).cases}
    return tuple(held.get(tag_of(dtype), UNDEFINED) for dtype in dtypes)


def _halves(value: Value) -> Value:
    """Return a complex value's parts. A sum that becomes complex may start from a plain zero."""
    match value:
        case Complex(real, imag):
            return real, imag
        case Scalar(expr, python) if expr.op == "constant" or python is ex.TRUE:
            return Scalar(ex.cast(expr, ex.FLOAT), python), Scalar(ex.constant(0, ex.FLOAT), python)
    if value is not UNDEFINED:
        raise Unsupported("a variable is real on one path and complex on another")
    return value


def _steps(view: View) -> tuple[Expr, ...]:
    return tuple(index - start for index, start in zip(view.index, view.start, strict=True))


def _assemble(
    form: _Form, depth: int, targets: list[Target], new: Callable[[_Part], Expr]
) -> Value:
    match form:
        case _Scalar():
            return Scalar(new(form.expr), new(form.python))
        case _Window():
            shape, start = tuple(map(new, form.shape)), map(new, form.start)
            index = tuple(first + step for first, step in zip(start, form.steps, strict=True))
            return View(form.buffer, shape, index, form.writeable)
        case _Array():
            shape, strides = tuple(map(new, form.shape)), tuple(map(new, form.strides))
            targets.append(buffer := Buffer(form.dtype, shape, strides, depth))
            return buffer.whole(form.writeable)
        case _Object():
            targets.append(buffer := Buffer(OBJECT, (), (), depth))
            return Boxed(buffer)
        case _Complex():
            parts: Any = _assemble(form.parts, depth, targets, new)
            return Complex(*parts)
        case _Variant():
            tag = new(form.tag)
            cases: Any = _assemble(form.cases, depth, targets, new)
            return Variant(tag, cases)
        case _Items():
            return tuple(_assemble(item, depth, targets, new) for item in form.items)
    return form.value


def _take_apart(b: Builder, form: _Form, value: Any) -> Iterator[tuple[_Part | None, Source]]:
    """Pair each part with its expression, and None with each piece of memory."""
    parts: tuple[_Part, ...]
    match form:
        case _Scalar():
            parts = form.expr, form.python
            exprs = (
                None if value is UNDEFINED else (ex.cast(value.expr, parts[0].dtype), value.python)
            )
        case _Window():
            parts = *form.shape, *form.start
            exprs = None if value is UNDEFINED else (*value.shape, *value.start)
        case _Array():
            sizes = [part.known for part in form.shape if part.known is not None]
            if value is UNDEFINED and len(sizes) == len(form.shape) and form.needs_memory:
                value = b.compute(sizes, ex.constant(0, form.dtype))
            parts = *form.shape, *form.strides
            exprs = None if value is UNDEFINED else (*value.shape, *value.strides)
        case _Object():
            yield None, None if value is UNDEFINED else value.buffer.whole()
            return
        case _Complex():
            yield from _take_apart(b, form.parts, _halves(value))
            return
        case _Variant():
            # Whatever boxes it must find a case, even if it is never read.
            if value is UNDEFINED:
                yield form.tag, ex.constant(tag_of(form.dtypes[0]))
            else:
                yield form.tag, _as_variant(value).tag
                value = _cases(value, form.dtypes)
            yield from _take_apart(b, form.cases, value)
            return
        case _Items():
            for k, item in enumerate(form.items):
                yield from _take_apart(b, item, value if value is UNDEFINED else value[k])
            return
        case _:
            return
    yield from zip(parts, exprs or [part.filler for part in parts], strict=True)
    if isinstance(form, _Array):
        yield None, None if value is UNDEFINED else value
