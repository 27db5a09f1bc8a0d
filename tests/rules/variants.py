"""Varies the samples of a rule, one argument at a time, as the library's own signature allows.

An array becomes empty, gains a NaN, repeats a point or changes its dtype. An option takes each
spelling that the library's docstring quotes, and others that the library may reject.
"""

import contextlib
import copy
import inspect
import re
from dataclasses import dataclass, replace

import numpy as np

from tapec_runtime.samples import REAL, Draw, Sample
from tests.rules.programs import Call, quietly, samples_of


def _with(value, place):
    def change(x):
        x = np.array(x)
        x.flat[place(x.size)] = value
        return x[()]

    return change


def _repeated(x):
    x = np.array(x)
    x.flat[x.size // 2] = x.flat[x.size // 2 - 1]
    return x[()]


def _counts(dtype):
    return lambda x: np.clip(np.abs(np.real(x)) * 100, 1, 250).astype(dtype)[()]


#: What may become of any array.
EDGES = {
    "empty": lambda x: x[:0],
    "no columns": lambda x: x[..., :0],
    "one row": lambda x: x[:1],
    "one column": lambda x: x[..., :1],
    "shorter": lambda x: x[..., :-1],
    "one axis fewer": lambda x: x[0],
    "one axis more": lambda x: np.stack([x, x / 2]),
    "nan": _with(np.nan, lambda size: size // 2),
    "inf": _with(np.inf, lambda size: size // 2),
    "-inf last": _with(-np.inf, lambda size: -1),
    "zero first": _with(0, lambda size: 0),
    "zero last": _with(0, lambda size: -1),
    "zeros": lambda x: 0 * x,
    "repeated": _repeated,
    "reversed": np.flip,
    "negated": np.negative,
    "offset": lambda x: x + 40,
    "list": lambda x: x.tolist() if x.size else x,
}
#: What may become of constant data, beside an array that carries the derivative.
DTYPES = {
    "int": lambda x: np.ceil(3 * np.real(x)).astype(int),
    "uint8": _counts(np.uint8),
    "bool": lambda x: np.real(x) > np.min(np.real(x), initial=9) + 0.3,
    "float32": lambda x: np.real(x).astype(np.float32),
    "float16": lambda x: np.real(x).astype(np.float16),
}

_AXES = [None, 0, 1, -1, -2, 7, -7, np.int64(1), (0,), (1, 0), (-1, 0), (0, 0), (), [0]]
_NUMBERS = [0, 1, 2, 3, -1, -2, 9, np.int64(2), 2.0, 1.5]
_FLAGS = [True, False, 0, 1, np.True_]
_WORDED = "mode order kind method side norm metric boundary padtype casting assume_a trans select"


def _quoted(function):
    """Return the short texts that a docstring quotes, which include the values of its options."""
    return sorted(set(re.findall(r"""['"]([a-zA-Z][\w -]{0,24})['"]""", function.__doc__ or "")))


def spellings(function, name, usual):
    """Return the values to try for an option, given the one that it has in a sample."""
    if name.startswith("ax") or name in ("source", "destination"):
        return _AXES
    if name == "dtype":
        return [None, float, "f4", complex, int]
    if isinstance(usual, bool) or name == "keepdims":
        return _FLAGS
    if isinstance(usual, str) or name in _WORDED.split():
        words = _quoted(function)
        short = [usual.upper(), usual[:1]] if isinstance(usual, str) else []
        return [*words, *short, "nonsense", None, 0, 1, 2]
    if isinstance(usual, list | tuple | np.ndarray):
        with contextlib.suppress(TypeError, ValueError):
            given = np.array(usual)
            if given.dtype.kind in "bif" and given.ndim:
                changed = [given, given[::-1], given[:0], given[:1], given * 1, given * 1.0]
                changed += [given[None], given * -1, given + 9, given > 0]
                return [*changed, *(each.tolist() for each in changed)]
        return []
    return [] if callable(usual) else _NUMBERS


def _is_double(value):
    return getattr(value, "dtype", None) in (np.float64, np.complex128)


@dataclass
class Variant:
    """A call, with the parameter that was changed and the name of the change."""

    parameter: str
    change: str
    args: list
    kwargs: dict
    #: What stands for each draw of the sample.
    inputs: list
    sample: Sample

    def outcome(self, function, writes=False):
        """Return what a function gives, or leaves in its first argument, or raises."""
        args, kwargs = copy.deepcopy((self.args, self.kwargs))
        try:
            with quietly():
                result = function(*args, **kwargs)
        except Exception as error:
            return error
        return args[0] if writes else result

    def fits(self, rule):
        """Tell whether a rule declares these arguments. The engines refuse any other."""
        try:
            return bool(rule.signature.bind(*self.args, **self.kwargs))
        except TypeError:
            return False

    def widened(self):
        """Return the call with its narrow floats as the doubles that they equal."""

        def wide(value):
            if isinstance(value, np.ndarray | np.generic) and value.dtype.char in "ef":
                return value.astype(float)
            return type(value)(map(wide, value)) if type(value) in (list, tuple) else value

        keywords = {name: wide(value) for name, value in self.kwargs.items()}
        return replace(self, args=wide(self.args), kwargs=keywords)

    def as_sample(self):
        """Return the call as a sample, whose draws are the arrays still in double precision."""

        def drawn(value):
            if any(value is each for each in self.inputs) and _is_double(value):
                return REAL(*value.shape, prepare=lambda _: value)
            return type(value)(map(drawn, value)) if type(value) in (list, tuple) else value

        keywords = {name: drawn(value) for name, value in self.kwargs.items()}
        return Sample(drawn(tuple(self.args)), keywords, self.sample.caller)

    def __str__(self):
        return f"{self.parameter}: {self.change}"


def signature_of(rule):
    """Return the library's signature, or the rule's for a function that shows none."""
    with contextlib.suppress(TypeError, ValueError):
        found = inspect.signature(rule.function)
        if not isinstance(rule.function, np.ufunc) and "args" not in found.parameters:
            return found
    return (rule.overload or rule).signature


def _filled(value, inputs):
    if isinstance(value, Draw):
        return next(inputs)
    if type(value) in (list, tuple):
        return type(value)([_filled(item, inputs) for item in value])
    return value


def _draws(value):
    if type(value) in (list, tuple):
        return sum(map(_draws, value))
    return isinstance(value, Draw)


def _of_sample(rule, sample, dtype):
    inputs, signature = Call(rule, sample, dtype).inputs, signature_of(rule)
    names = [each.name for each in signature.parameters.values() if each.kind < each.KEYWORD_ONLY]
    names = [] if sample.caller else names
    names = (names + (names[-1:] or ["data"]) * len(sample.args))[: len(sample.args)]
    given = [*zip(names, sample.args, strict=True), *sample.kwargs.items()]

    def made(parameter, change, arrays=inputs):
        drawn = iter(arrays)
        args = _filled(list(sample.args), drawn)
        kwargs = {name: _filled(value, drawn) for name, value in sample.kwargs.items()}
        return Variant(parameter, change, args, kwargs, arrays, sample)

    yield made("", "as it is")
    owners = [name for name, value in given for _ in range(_draws(value))]
    for position, (name, x) in enumerate(zip(owners, inputs, strict=True)):
        for label, change in (EDGES | DTYPES if len(inputs) > 1 else EDGES).items():
            is_receiver = position == 0 and hasattr(rule.function, "__objclass__")
            is_written = name == getattr(rule, "writes", None) or is_receiver
            with contextlib.suppress(IndexError):
                changed = change(x)
                if not is_written or (isinstance(changed, np.ndarray) and label in EDGES):
                    yield made(name, label, [*inputs[:position], changed, *inputs[position + 1 :]])
    if sample.caller:
        return
    declared = (rule.overload or rule).signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in declared.values())
    for name, parameter in signature.parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_declared = name in declared or name in names or takes_any
        if name in owners or name in ("out", "self") or is_variadic or not is_declared:
            continue
        usual = dict(given).get(name, parameter.default)
        defaults = [] if parameter.default is parameter.empty else [parameter.default]
        for value in [*defaults, *spellings(rule.function, name, usual)]:
            variant = made(name, " ".join(repr(value).split()))
            if name in names:
                variant.args[names.index(name)] = value
            elif value is not np._NoValue:
                variant.kwargs[name] = value
            yield variant


def variants(rule, dtype=np.float64):
    """Yield the variants of each sample. One that goes through a caller varies only its arrays."""
    for sample in samples_of(rule):
        yield from _of_sample(rule, sample, dtype)
