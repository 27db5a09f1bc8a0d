"""The one table of rules, keyed on the function object.

A rule is runnable NumPy plus a kind. The tape calls it, the compiler inlines it, and the native
back end lowers what was inlined. The engines promise a rule the following:

- `g` has the shape of `ans`. For a function that returns a tuple both are tuples, and the
  cotangent of an unused output is None.
- Operands are scalars or arrays. A list given for an operand is made an array first, unless the
  rule takes a `sequence`.
- `out=` is theirs to handle, for every function, and so are a ufunc's `where=` and `dtype=`.
- They take the real part of a real operand's cotangent, and conjugate on the way in and out. So
  holomorphic rules are written as for real numbers, and in the others the cotangent of
  `x + iy` is `dL/dx - i dL/dy`.

A rule promises to change none of its arguments, and to use only registered operations on values
that carry a derivative, which gives higher orders.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.introspection import signature_of
from tapec_runtime.locks import loading
from tapec_runtime.packages import OWN, package_named
from tapec_runtime.singular.events import Singularity
from tapec_runtime.traits import Trait

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

#: NumPy's default for many keywords, which its own functions pass on. The engines leave it out.
NOT_GIVEN: Any = np._NoValue  # type: ignore[attr-defined]


@dataclass(eq=False, kw_only=True)
class Rule:
    """What is known of one function, under any of its spellings."""

    function: Any
    #: The parameters that can carry a derivative.
    operands: tuple[str, ...] = ()
    #: Other parameters that may be active, because only their shape or dtype is read.
    inert: tuple[str, ...] = ()
    #: The cotangent may be zero where an operand's element was dropped, as by `where` or `max`.
    discards: bool = False
    #: The result's dtype or rank depends on values or sizes, as for `eig` and `squeeze`.
    unstable_type: bool = False
    #: The points at which the chain rule may fail on a smooth program that calls the function.
    singularity: Singularity | None = None
    #: What else the compiler may assume of the function, under any of its spellings.
    traits: Trait = Trait.NONE
    #: Its derivative is chosen by hand, so differences of values say nothing about it.
    steers: bool = False
    #: Inputs on which the test suite checks the rule.
    samples: tuple[Any, ...] = ()
    #: Takes the calls that do not fit the signature, so that the usual ones stay direct.
    overload: Rule | None = None

    @property
    def signature(self) -> inspect.Signature | None:
        """The arguments that the rule supports. Any other keyword is refused."""
        return None

    def fitting(self, count: int, keywords: Iterable[str] = ()) -> Rule:
        """Return the rule for a call with `count` positional arguments and these keywords."""
        if self.overload is not None and self.signature is not None:
            try:
                self.signature.bind(*range(count), **dict.fromkeys(keywords))
            except TypeError:
                return self.overload
        return self


@dataclass(eq=False, kw_only=True)
class Elementwise(Rule):
    """`partials[i](g, ans, *args)` is `g` times the derivative in argument `i`, or is None.

    Arguments are positional and broadcast; the engines sum the broadcast axes away.
    """

    partials: tuple[Function | None, ...]
    #: Forward mode's own partials, for a function that is not holomorphic.
    tangents: tuple[Function | None, ...] | None = None
    #: The derivative can be infinite at a finite argument just because it is too large.
    overflows: bool = False

    @functools.cached_property
    def widens(self) -> bool:
        """The partials get narrow integers as `int64`. NumPy's own see to that where it matters."""
        function = self.function
        return isinstance(function, np.ufunc) and function is not vars(np).get(function.__name__)

    @functools.cached_property
    def has_known_poles(self) -> bool:
        """Its slope is finite at every finite argument that its `singularity` does not mark."""
        is_numpys = isinstance(self.function, np.ufunc) and not self.widens
        return is_numpys or self.singularity is not None

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_ONLY
        positions = range(len(self.partials))
        return inspect.Signature([inspect.Parameter(f"x{each}", kind) for each in positions])


@dataclass(eq=False, kw_only=True)
class Linear(Rule):
    """Linear in each operand while the others are held: `transposes[name](g, *args, **kwargs)`."""

    transposes: dict[str, Function] = field(default_factory=dict)
    #: The result shares the operand's memory: always, or depending on its layout and type.
    view: Literal["always", "maybe"] | None = None
    #: The operand may be a list or tuple, nested or not. Its cotangent is indexed in the same way.
    sequence: bool = False
    #: The engines sum a cotangent's broadcast axes away.
    broadcasts: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return _signature_after(next(iter(self.transposes.values())), 1)


@dataclass(eq=False, kw_only=True)
class Adjoint(Rule):
    """`pullback(g, ans, *args, **kwargs)` gives a cotangent per operand: a tuple, if several."""

    pullback: Function
    #: `tangent(t, ans, *args, **kwargs)`, with `t` shaped like the pullback's result and zeros
    #: filled in. Without it, forward mode transposes the pullback in `g`.
    tangent: Function | None = None
    #: How many numbers or arrays a function returns, if the compiler cannot run it to find out.
    #: Several come as a tuple.
    results: int | None = None
    #: The engines sum a cotangent's broadcast axes away.
    broadcasts: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return _signature_after(self.pullback, 2)


@dataclass(eq=False, kw_only=True)
class Composite(Rule):
    """`body` computes the function from simpler ones, with the same views and copies."""

    body: Function
    #: The parameter that the function writes to in place, as `np.put` does.
    writes: str | None = None
    #: The body makes objects that only the tape follows.
    needs_tape: bool = False
    #: The function is a solver, which calls back into the user's code: see `rules.solving`.
    solves: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.body)


@dataclass(eq=False, kw_only=True)
class Nondifferentiable(Rule):
    """Piecewise constant, or reads only shapes. It has no effects, and its result is no view."""


_rules: dict[Any, Rule] = {}
# Functions from ctypes cannot be hashed, so they are kept alive here and found by identity.
_unhashable: dict[int, tuple[Any, Rule]] = {}
# By `id`. They are facts about a function, and so outlast a rule that a user replaces.
_traits: dict[int, Trait] = {}
#: See `draw_named`.
draws: dict[str, Function] = {}
# Families of rules, by the module whose import makes them wanted. SciPy is never imported for them.
_pending: list[tuple[str, str]] = [("numpy", "tapec_runtime.rules")]
_awaited = {"numpy"}
_depth = 0
#: Counts the rules that users have given, so that compiled code can expire.
revision = [0]
# Those rules, with their spellings.
_added: dict[Rule, list[Any]] = {}


def when_imported(library: str, family: str) -> None:
    """Have the module `family` register its rules once the user has imported `library`."""
    _pending.append((library, family))
    _awaited.add(library)


def _is_importing_rules() -> bool:
    """Tell whether a module of rules is half imported, so that others cannot build on it yet."""
    frame: types.FrameType | None = sys._getframe()
    while frame and not (
        frame.f_code.co_name == "<module>"
        and str(frame.f_globals.get("__name__")).startswith("tapec_runtime.rules")
    ):
        frame = frame.f_back
    return frame is not None


def _load_families() -> None:
    global _depth
    with loading:
        if _depth or _is_importing_rules():
            return
        _depth += 1
        try:
            while entry := next((entry for entry in _pending if entry[0] in sys.modules), None):
                importlib.import_module(entry[1])
                _pending.remove(entry)
                if all(library != entry[0] for library, _ in _pending):
                    _awaited.remove(entry[0])
        finally:
            _depth -= 1


def lookup(function: Any) -> Rule | None:
    """Return the rule of a function. Methods and attributes go by `np.ndarray.sum` and the like."""
    try:
        rule = _rules.get(function)
    except (TypeError, AttributeError, ValueError):  # As for a half-built object or a memoryview.
        return _unhashable[id(function)][1] if id(function) in _unhashable else None
    if rule is not None:
        return rule
    if not sys.modules.keys().isdisjoint(_awaited):
        _load_families()
    # Another thread may have finished loading since the first look.
    return _rules.get(function)


def draw_named(method: str) -> Function | None:
    """Return the differentiable form of a method of NumPy's generators, which takes one first."""
    _load_families()
    return draws.get(method)


def has_trait(function: Any, traits: Trait) -> bool:
    """Tell whether a function has any of these traits."""
    lookup(function)
    return id(function) in _traits and bool(_traits[id(function)] & traits)


def declare(traits: Trait, *functions: Any) -> None:
    """State traits apart from a rule, for kernels that have none."""
    for function in functions if traits else ():
        _traits[id(function)] = _traits.get(id(function), traits) | traits


def entries() -> Iterator[tuple[Any, Rule]]:
    """Yield every registered spelling with its rule."""
    _load_families()
    yield from [*_rules.items(), *_unhashable.values()]


def register(rule: Rule, also: Iterable[Any] = (), method: str | None = None) -> None:
    """File a rule under its function, the spellings in `also`, and the array method `method`."""
    _load_families()
    also, methods = list(also), [getattr(np.ndarray, method)] if method else []
    spellings = [rule.function, *also, *methods]
    declare(rule.traits, rule.function, *also)
    for spelling in spellings:
        try:
            _rules[spelling] = rule
        except TypeError:
            _unhashable[id(spelling)] = spelling, rule
    if _is_called_by_user():
        _added.setdefault(rule, []).extend(spellings)
        revision[0] += 1


def _is_called_by_user() -> bool:
    frame: Any = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    module = frame.f_globals.get("__name__")
    return module == "tapec.rules" or package_named(module) not in OWN


def added_spellings() -> list[Any]:
    """Return the functions that users have given rules."""
    return [each for spellings in list(_added.values()) for each in spellings]


def added_rule(function: Any) -> Rule | None:
    """Return a function's rule if a user gave it. Without any such rules, none are loaded."""
    rule = lookup(function) if _added else None
    return rule if rule in _added else None


def name_of(function: Any) -> str:
    """Return a function's name as a user would write it."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if type(function).__module__.startswith("scipy.stats"):  # A distribution is an instance.
        return f"scipy.stats.{getattr(function, 'name', type(function).__name__)}"
    if type(owner).__module__.startswith("scipy.stats"):
        return f"{name_of(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    if isinstance(function, np.ufunc):
        if getattr(sys.modules.get("scipy.special"), name, None) is function:
            return f"scipy.special.{name}"
        return f"np.{name}" if getattr(np, name, None) is function else name
    module = getattr(function, "__module__", None) or ""
    if module.partition(".")[0] in ("numpy", "scipy"):
        public = module.partition("._")[0]
        return f"{public.replace('numpy', 'np', 1)}.{name}"
    return f"{module}.{name}" if isinstance(owner, types.ModuleType) and module else name


def operation_name(function: Any) -> str:
    """Return the name of a function, or NumPy's for an operator."""
    rule = lookup(function)
    is_operator = getattr(function, "__module__", None) == "_operator"
    name = name_of(rule.function if rule and is_operator else function)
    return name.removeprefix("_operator.").removeprefix("builtins.")


def advice_for(function: Any) -> str:
    """Return the text that shows the least that would let a derivative through `function`."""
    name = name_of(function)
    opening = "Wrap the argument in tapec.stop_gradient if it should count as a constant"
    if not all(part.isidentifier() and not part.startswith("_") for part in name.split(".")):
        return (
            f"{opening}. Otherwise put the\ncall that leads here in a function of your own, "
            "and give that a derivative with tapec.custom_gradient."
        )
    first, *others = _required_parameters(function)
    cotangents = (
        f"g * ...  # the cotangent of {first}"
        if not others
        else ", ".join(["g * ..."] * (len(others) + 1)) + "  # a cotangent for each"
    )
    return (
        f"{opening}, or add a rule:\n"
        f"    @tapec.rules.adjoint({name})\n"
        f"    def pullback(g, ans, {', '.join([first, *others])}):\n"
        f"        return {cotangents}"
    )


def _required_parameters(function: Any) -> list[str]:
    if isinstance(function, np.ufunc):
        return list("xyzw"[: function.nin]) if function.nin <= 4 else ["*args"]
    try:
        parameters = signature_of(function).parameters.values()
    except (TypeError, ValueError):
        return ["x"]
    names = [x.name for x in parameters if x.default is x.empty and x.kind < x.VAR_POSITIONAL]
    return names or ["x"]


def _signature_after(function: Function, skipped: int) -> inspect.Signature:
    return inspect.Signature(list(signature_of(function).parameters.values())[skipped:])


def elementwise(
    function: Function,
    *partials: Function | None,
    also: Iterable[Any] = (),
    method: str | None = None,
    **traits: Any,
) -> Function:
    """Register an elementwise function by one `lambda g, ans, *args` for each argument.

    Returns the function in a form that tensors can intercept, which a function from outside NumPy
    needs in a bare `GradientTape` block.
    """
    operands = tuple(f"x{position}" for position, partial in enumerate(partials) if partial)
    rule = Elementwise(function=function, operands=operands, partials=partials, **traits)
    intercepted = function if isinstance(function, np.ufunc) else primitive(function)
    register(rule, [*also, intercepted], method)
    return intercepted


def linear(
    function: Any,
    operand: str,
    *,
    also: Iterable[Any] = (),
    method: str | None = None,
    **traits: Any,
) -> Callable[[F], F]:
    """Register the decorated `transpose(g, *args)` of a function that is linear in `operand`.

    A product such as `matmul` is registered once for each factor; the first gives the traits.
    """

    def decorate(transpose: F) -> F:
        rule = lookup(function)
        if not isinstance(rule, Linear) or operand in rule.transposes:
            rule = Linear(function=function, **traits)
        rule.transposes[operand] = transpose
        rule.operands = tuple(rule.transposes)
        register(rule, also, method)
        return transpose

    return decorate


def adjoint(
    function: Any,
    *operands: str,
    also: Iterable[Any] = (),
    method: str | None = None,
    **traits: Any,
) -> Callable[[F], F]:
    """Register the decorated `pullback(g, ans, *args)`, which returns the operands' cotangents.

    The operands are the parameters without a default, unless they are named.
    """

    def decorate(pullback: F) -> F:
        rule = Adjoint(function=function, operands=operands, pullback=pullback, **traits)
        if not operands:
            parameters = rule.signature.parameters.values()
            rule.operands = tuple(each.name for each in parameters if each.default is each.empty)
        register(rule, also, method)
        return pullback

    return decorate


def composite(
    function: Any, *, also: Iterable[Any] = (), method: str | None = None, **traits: Any
) -> Callable[[F], F]:
    """Register the decorated function as the definition of `function` by simpler operations."""

    def decorate(body: F) -> F:
        rule = Composite(function=function, body=body, **traits)
        register(rule, also, method)
        return body

    return decorate


def overload(function: Any, **traits: Any) -> Callable[[F], F]:
    """Register the decorated composite for the calls that the function's own rule does not take."""

    def decorate(body: F) -> F:
        _rules[function].overload = Composite(function=function, body=body, **traits)
        return body

    return decorate


def nondifferentiable(
    function: F, *, also: Iterable[Any] = (), method: str | None = None, **traits: Any
) -> F:
    """Register a function whose derivative is zero wherever it exists. Works as a decorator."""
    register(Nondifferentiable(function=function, **traits), also, method)
    return function
