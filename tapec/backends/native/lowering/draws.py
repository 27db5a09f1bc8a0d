"""Draws from a NumPy `Generator` inside loops, by the C functions that its own methods call.

So the stream is NumPy's, whatever else draws from it in between. The legacy `RandomState` does not
export its functions, and is called back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.backends.native.loading import routines
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, Expr
from tapec.backends.native.loops.nodes import DRAW, Routine, Scalar, Value
from tapec.backends.native.lowering.broadcasting import check_fits, common_shape, element_in
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers_family
from tapec.backends.native.lowering.operands import (
    array,
    element_of,
    integer,
    number,
    shape_from,
    shape_of,
    value_of,
)
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec.ir.copying import copy_function
from tapec.system.lean import dataclass

_UNIT = ex.constant(1, FLOAT)
# What NumPy asks of a parameter, as the test that fails and its message.
Constraint = tuple[Callable[[Expr], Expr], str]
_SIGNED: Constraint = lambda x: x.equals(x) & (ex.apply("copysign", _UNIT, x) < 0), "{} < 0"
_POSITIVE: Constraint = lambda x: x <= 0, "{} <= 0"
_RATE: Constraint = lambda x: ~((x >= 0) & (x <= 9.2e18)), "{} < 0, is NaN or is too large"


class _Parameter(NamedTuple):
    name: str
    default: float | None = None
    constraint: Constraint | None = None


_LOCATED = _Parameter("loc", 0.0), _Parameter("scale", 1.0, _SIGNED)
_SHAPE = _Parameter("shape", None, _SIGNED)
#: The parameters of each method, before `size`.
_METHODS: dict[str, tuple[_Parameter, ...]] = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ()),
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _LOCATED),
    **dict.fromkeys(("exponential", "rayleigh"), _LOCATED[1:]),
    **dict.fromkeys(("chisquare", "standard_t"), (_Parameter("df", None, _POSITIVE),)),
    "lognormal": (_Parameter("mean", 0.0), _Parameter("sigma", 1.0, _SIGNED)),
    "standard_gamma": (_SHAPE,),
    "gamma": (_SHAPE, _LOCATED[1]),
    "beta": (_Parameter("a", None, _POSITIVE), _Parameter("b", None, _POSITIVE)),
    "poisson": (_Parameter("lam", 1.0, _RATE),),
    "uniform": (_Parameter("low", 0.0), _Parameter("high", 1.0)),
    "integers": (_Parameter("low"), _Parameter("high")),
}
_SYMBOLS = {"random": "standard_uniform", "integers": "bounded_uint64"}
# Every draw counts as a write to this, so that none passes another, or a callback.
_STREAM = np.zeros((1, 1))


@dataclass(frozen=True)
class Draw:
    """A generator's method, with two more arguments that only machine code uses."""

    name: str

    def __call__(
        self, generator: Any, addresses: Any, stream: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        return getattr(generator, self.name)(*args, **kwargs)


def with_direct_draws(function: ir.Function) -> ir.Function:
    """Return a function whose loops call `Draw`s. The original is kept."""
    if not _draws_in_loops(function):
        return function
    function = copy_function(function)
    blocks = [function.body, *(x for each in ir.walk(function.body) for x in ir.blocks_of(each))]
    for call in _draws_in_loops(function):
        generator, name = call.args[0], call.function.name
        addresses, symbol = ir.Var(types.Num(INT, 1, types.Form.ARRAY)), ir.Const(_symbol(name))
        places = (
            (block, position + 1)
            for block in blocks
            for position, each in enumerate(block.statements)
            if generator in ir.results_of(each)
        )
        block, position = next(places, (function.body, 0))
        span = ir.Span(call.span.location, derived=True)
        lookup = ir.Call([addresses], routines.draw_addresses, [generator, symbol], {}, span)
        block.statements.insert(position, lookup)
        call.function, call.args[1:1] = Draw(name), [addresses, ir.Const(_STREAM)]
    return function


def _symbol(method: str) -> str:
    return f"random_{_SYMBOLS.get(method, method)}"


def _draws_in_loops(function: ir.Function) -> list[ir.Call]:
    loops = [each for each in ir.walk(function.body) if isinstance(each, ir.Loop)]
    calls = {x: None for loop in loops for x in ir.walk(loop.body) if isinstance(x, ir.Call)}
    carried = {each for loop in loops for each in loop.carried}
    return [
        call
        for call in calls
        if type(call.function) is ir.Method
        and call.function.name in _METHODS
        and call.origin.is_fresh
        and getattr(call.args[0].type, "kind", None) is np.random.Generator
        and call.args[0] not in carried
        and routines.draw_routine(_symbol(call.function.name))
    ]


@lowers_family
def _lowering_for(function: Any) -> Callable[..., Value] | None:
    return functools.partial(_draw, function.name) if type(function) is Draw else None


def _draw(
    name: str, b: Builder, _: Value, addresses: View, stream: View, /, *args: Any, **kwargs: Any
) -> Value:
    parameters, addresses = _METHODS[name], array(b, addresses)
    names = [*(each.name for each in parameters), "size"]
    given = dict(zip(names, args, strict=False)) | kwargs
    if len(given) != len(args) + len(kwargs) or not given.keys() <= {*names}:
        raise Unsupported("it has no machine code for these arguments")
    values = [given.get(each.name, value_of(each.default)) for each in parameters]
    if name == "integers":
        values = _integer_range(b, *values)
    operands = [number(b, each) for each in values]
    shape = common_shape(b, (), *map(shape_of, operands))
    if (size := given.get("size")) is not None:
        own, shape = shape, shape_from(b, size)
        if len(own) > len(shape):
            raise Unsupported("the size has too few axes")
        check_fits(b, own, shape)
    dtype = INT if name == "integers" else FLOAT
    elements = [ex.cast(element_in(each, shape), dtype) for each in operands]
    if name == "uniform":
        elements[1] -= elements[0]
    with b.loops(shape) as position:
        _check(b, name, [b.let(each) for each in ex.at_position(elements, position)])
    result = b.allocate(INT if name in ("integers", "poisson") else FLOAT, shape)
    with b.loops(shape) as position:
        inputs = [b.compute((ONE, ONE), each) for each in ex.at_position(elements, position)]
        b.emit(Routine(DRAW, [addresses, *inputs], [result.seen_as((ONE, ONE), position), stream]))
    if shape or size is not None:
        return result
    return b.scalar(element_of(result), ex.FALSE if name == "integers" else ex.TRUE)


def _integer_range(b: Builder, low: Value, high: Value) -> list[Value]:
    """Return the arguments of the C function: the least value, the width, and no mask."""
    if not all(isinstance(each, Scalar | None) for each in (low, high)):
        raise Unsupported("its bounds are arrays")
    start, stop = (integer(b, each) for each in ((0, low) if high is None else (low, high)))
    b.check(start < stop, ValueError, "high <= 0" if high is None else "low >= high")
    return [Scalar(each, ex.TRUE) for each in (start, stop - start - 1, ex.ZERO, ex.ZERO)]


def _check(b: Builder, name: str, elements: Sequence[Expr]) -> None:
    if name == "uniform":
        b.check(abs(elements[1]) < np.inf, OverflowError, "high - low range exceeds valid bounds")
        b.check(~_SIGNED[0](elements[1]), ValueError, "high - low < 0")
    for parameter, element in zip(_METHODS[name], elements, strict=False):
        if parameter.constraint:
            fails, message = parameter.constraint
            b.check(~fails(element), ValueError, message.format(parameter.name))
