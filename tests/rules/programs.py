"""Turns the samples of the registered rules into programs, with inputs and true derivatives.

A program is a function with source text, as a user would write it. It makes the sample's call and
folds what comes back into a real number, nonlinearly so that second derivatives say something.
"""

import ast
import contextlib
import hashlib
import importlib
import inspect
import linecache
import types
import warnings
import zlib
from dataclasses import dataclass

import numpy as np

from tapec_runtime import registry
from tapec_runtime.samples import Draw, Sample, case

SCIPY = """
    special linalg fft signal ndimage interpolate spatial spatial.distance sparse sparse.linalg
    integrate stats
"""
for _module in SCIPY.split():
    with contextlib.suppress(ImportError):
        importlib.import_module(f"scipy.{_module}")


def _is_built_in(rule):
    code = [getattr(rule, name, None) for name in ("body", "pullback")]
    code += [*getattr(rule, "partials", ()), *getattr(rule, "transposes", {}).values()]
    return any(getattr(each, "__module__", "").startswith("tapec_runtime.") for each in code)


def _collect():
    spellings = {}
    for spelling, rule in registry.entries():
        if _is_built_in(rule):
            spellings.setdefault(rule, []).append(spelling)
    named = {}
    for rule in spellings:
        name = registry.name_of(rule.function)
        named[name + "'" * sum(other.rstrip("'") == name for other in named)] = rule
    return spellings, named


#: Every built-in differentiable rule's spellings, and those rules by name.
SPELLINGS, RULES = _collect()


def samples_of(rule):
    """Return the samples of a rule, and of its overload."""
    listed = (*rule.samples, *(rule.overload.samples if rule.overload else ()))
    return [sample if isinstance(sample, Sample) else case(sample) for sample in listed]


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _drawn(draw, dtype, rng):
    low, high, may_be_complex = draw.domain
    value = rng.uniform(low, high, draw.shape)
    if may_be_complex and dtype is np.complex128:
        value = value + 1j * rng.uniform(-0.5, 0.5, draw.shape)
    if draw.prepare:
        value = draw.prepare(value)
    value = np.asarray(value)
    if dtype is np.float32:
        value = value.astype(np.complex64 if np.iscomplexobj(value) else dtype)
    return value if value.ndim else value[()]


def _is_literal(value):
    try:
        return type(ast.literal_eval(repr(value))) is type(value) and "np." not in repr(value)
    except (ValueError, SyntaxError):
        return False


def leaves(result, path="y"):
    """Yield the expression and value of each number or array in a result."""
    if isinstance(result, list | tuple):
        for position, item in enumerate(result):
            yield from leaves(item, f"{path}[{position}]")
    elif isinstance(result, np.ndarray | np.generic | int | float | complex):
        yield path, result


def _as_users(caller):
    """Return a sample's caller as if a user had written it, since the runtime's code is trusted."""
    if not isinstance(caller, types.FunctionType):
        return caller
    names = caller.__globals__ | {"__name__": "sample"}
    return types.FunctionType(caller.__code__, names, None, caller.__defaults__, caller.__closure__)


class Call:
    """One sample's call, under one spelling, with its draws made in one dtype."""

    def __init__(self, rule, sample, dtype=np.float64, spelling=None):
        self.rule, self.sample, self.dtype = rule, sample, dtype
        self.rng = np.random.default_rng(zlib.crc32(registry.name_of(rule.function).encode()))
        self.inputs, self.names = [], {"np": np}
        self.args = [self._text(arg) for arg in sample.args]
        self.keywords = [f"{name}={self._text(arg)}" for name, arg in sample.kwargs.items()]
        self.function = _as_users(sample.caller) or spelling or rule.function

    def _named(self, value):
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def _text(self, value):
        if isinstance(value, Draw):
            self.inputs.append(_drawn(value, self.dtype, self.rng))
            return f"x{len(self.inputs) - 1}"
        if _is_literal(value):
            return repr(value)
        if type(value) in (list, tuple):
            items = "".join(f"{self._text(item)}, " for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        return self._named(value)

    def _lines(self, function):
        args, writes = list(self.args), getattr(self.rule, "writes", None)
        writes = writes and not self.sample.caller
        if writes:
            args[0] = "y"
        if getattr(function, "__objclass__", None) is not np.ndarray:
            call = f"{self._named(function)}({', '.join(args + self.keywords)})"
        elif inspect.isdatadescriptor(function):
            call = f"({args[0]}).{function.__name__}"
        else:
            call = f"({args[0]}).{function.__name__}({', '.join(args[1:] + self.keywords)})"
        return [f"y = np.copy({self.args[0]})", call] if writes else [f"y = {call}"]

    def _defined(self, lines):
        parameters = ", ".join(f"x{position}" for position in range(len(self.inputs)))
        source = f"def program({parameters}):\n" + "".join(f"    {line}\n" for line in lines)
        file = f"<sample {hashlib.sha1(source.encode()).hexdigest()[:12]}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        module = types.ModuleType("sample")
        vars(module).update(self.names)
        exec(compile(source, file, "exec"), vars(module))
        return module.program, source

    def result(self, function=None, inputs=None):
        """Return what the call gives, or what `function` gives for the same arguments."""
        program, _ = self._defined([*self._lines(function or self.function), "return y"])
        with quietly():
            return program(*inputs or self.inputs)

    def program(self, outputs=slice(None)):
        """Return the program whose loss reads the chosen ones of the floating-point results."""
        terms, precision = [], np.finfo(float).eps
        result = self.result(inputs=[_widened(x) for x in self.inputs])
        inexact = [(path, y) for path, y in leaves(result) if np.result_type(y).kind in "fc"]
        for path, y in inexact[outputs]:
            weights = self.rng.uniform(0.5, 1.5, np.shape(y)) / (1 + np.abs(y))
            precision = max(precision, np.finfo(np.result_type(y)).eps)
            term = f"{path} * ({path} + 3)"
            if np.iscomplexobj(y):
                terms.append(f"np.sum(np.real({self._named(weights * (1 + 0.7j))} * {term}))")
            else:
                terms.append(f"np.sum({self._named(weights)} * {term})")
        lines = [*self._lines(self.function), f"return {' + '.join(terms)}"]
        function, source = self._defined(lines)
        return Program(function, source, self.inputs, float(precision), len(inexact))


@dataclass
class Program:
    function: types.FunctionType
    source: str
    inputs: list
    #: The rounding error of the least precise result, when the inputs have double precision.
    precision: float
    outputs: int

    @property
    def wrt(self):
        return tuple(range(len(self.inputs)))

    def directions(self):
        """Return a random direction in each input."""
        rng = np.random.default_rng(0)

        def direction(x):
            real, imaginary = rng.uniform(-1, 1, (2, *np.shape(x)))
            found = real + 1j * imaginary if np.iscomplexobj(x) else real
            return np.asarray(found, x.dtype)[()]

        return [direction(x) for x in self.inputs]


def _widened(x):
    return x.astype(np.result_type(x, np.float64))


def slope(function, inputs, directions, step):
    """Return the central difference of a function along one direction, in double precision."""
    pairs = list(zip(map(_widened, inputs), directions, strict=True))
    with quietly():
        ahead = function(*[x + step * v for x, v in pairs])
        behind = function(*[x - step * v for x, v in pairs])
    if isinstance(ahead, tuple):
        return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
    return (ahead - behind) / (2 * step)


def gradient_by_differences(program, step):
    """Return the gradient in each input, as dL/dx + i dL/dy for a complex one."""
    gradients = [np.zeros_like(_widened(x)) for x in program.inputs]
    directions = [np.zeros_like(gradient) for gradient in gradients]
    for gradient, direction in zip(gradients, directions, strict=True):
        for index in np.ndindex(gradient.shape):
            for unit in (1, 1j) if np.iscomplexobj(gradient) else (1,):
                direction[index] = unit
                gradient[index] += unit * slope(program.function, program.inputs, directions, step)
            direction[index] = 0
    return gradients


def calls(rule, dtype):
    """Yield the call of each sample that has something to draw in this dtype."""
    for sample in samples_of(rule):
        call = Call(rule, sample, dtype)
        if dtype is not np.complex128 or any(map(np.iscomplexobj, call.inputs)):
            yield call
