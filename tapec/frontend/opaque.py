"""Opaque calls: code with no model, which runs once, as it is, and gives results of any type.

That is right so long as no active value reaches it, which the activity analysis checks later.
"""

from __future__ import annotations

import ast
import functools
import operator
import types as builtin_types
from collections.abc import Sequence
from typing import Any, NoReturn

import gast
import numpy as np

from tapec.analysis import operations
from tapec.frontend import classes, containers, frames, mutators, names, operands, reflection
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import UNBOUND, Closure, Maybe, Partial, Ref, Value, may_be_unbound
from tapec.ir import types
from tapec.ir.limits import Unavoidable
from tapec.ir.nodes import NONE, Const, Effect, Method, Operand, Var
from tapec_runtime import packages
from tapec_runtime.errors import USE_AUTO, CompileError

_FUNCTIONAL_BUILTINS = frozenset({"sorted", "set", "frozenset", "hash", "id", "ord", "chr", "type"})
_BOUND_TO_THE_FRAME = frozenset(
    {"super", "locals", "vars", "dir", "eval", "exec", *reflection.NAMES}
)
# The names of the functions and methods that keep no generator or function that they are given.
_CONSUMERS = frozenset(
    {"sum", "min", "max", "any", "all", "next", "list", "tuple", "set", "frozenset", "dict"}
    | {"sorted", "sort", "join", "extend", "update", "reduce", "prod", "fsum", "fromiter"}
)


def call(
    t: Tracer,
    callee: Value,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    reason: CompileError | None = None,
    may_write: bool = False,
) -> Var:
    """Call a function without looking into it. `reason` says why it was not inlined."""
    function = callee.value if isinstance(callee, Const) else None
    if function is None:
        return _emit(t, operator.call, [callee, *args], kwargs, Effect.OPAQUE, True, reason)
    name, package = getattr(function, "__name__", ""), packages.package_of(function)
    if _needs_the_frame(function, len(args)):
        _refuse_reflection(t, name)
    functional = package in packages.FUNCTIONAL or package.removeprefix("_") == "bisect"
    functional |= package == "builtins" and name in _FUNCTIONAL_BUILTINS
    may_write = may_write or not functional or name.startswith("insort")
    may_write = may_write or mutators.may_write(function, args, kwargs)
    effect = Effect.OPAQUE if may_write else Effect.ORDERED
    if args and (name.startswith(("insort", "heap")) or name in mutators.NAMES):
        containers.expect_change(t, args[0])
    # These change an object's attributes, or give the dict that does.
    unknown = not packages.is_stable(function) or name.strip("_") in ("setattr", "delattr", "vars")
    if isinstance(function, np.ufunc):  # One from `np.frompyfunc` calls Python.
        unknown |= all("O" in each for each in function.types)
    if functional and not isinstance(function, type):  # It calls what it is given, and forgets it.
        unknown |= any(map(_may_call_back, (*args, *kwargs.values())))
        args = [_lent(t, arg) for arg in args]
        kwargs = {key: _lent(t, arg) for key, arg in kwargs.items()}
    return _emit(t, function, args, kwargs, effect, unknown, reason)


def _lent(t: Tracer, value: Value) -> Value:
    return function(t, value, is_brief=True) if isinstance(value, Closure) else value


def method(
    t: Tracer, receiver: Operand, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Var:
    """Call a method of an object that exists at run time."""
    if name in reflection.NAMES and args and _is_text(args[0]):
        _refuse_reflection(t, name)
    if name == "resize" and isinstance(receiver.type, types.Num):
        t.refuse_whole("The compiler cannot follow an array whose size is changed in place.")
    if args and name in mutators.NAMES:
        containers.expect_change(t, args[0])
    kind = receiver.type.kind if isinstance(receiver.type, types.Object) else np.ndarray
    functional = kind is not None and packages.package_of(kind) in packages.FUNCTIONAL
    unknown = name not in mutators.READERS if kind is None else not packages.is_stable(kind)
    args = [receiver, *args]
    may_write = not (functional or name in mutators.READERS)
    may_write = may_write or mutators.method_may_write(kind or np.ndarray, name, args, kwargs)
    effect = Effect.OPAQUE if may_write else Effect.ORDERED
    return _emit(t, Method(name), args, kwargs, effect, unknown, None)


def _needs_the_frame(function: Any, count: int) -> bool:
    """Tell whether a call with this many arguments reads its caller's variables."""
    if function is eval or function is exec:
        return count < 2
    if operations.is_one_of(function, (locals, globals, vars, dir)):
        return count == 0
    return reflection.reads_its_caller(function)


def _is_text(value: Value) -> bool:
    return getattr(value, "type", None) == types.Object(str)


def _refuse_reflection(t: Tracer, name: str) -> NoReturn:
    t.refuse(f"`{name}` looks up the caller's variables by name, which compiled code lacks.")


def require_no_frame_reads(t: Tracer, unit: frames.Unit) -> None:
    """Refuse a function that reads a frame's variables. Its callers' would be missing too."""
    code = unit.code
    if reflection.reads_frames(code) and not t.facts.effort.is_foreign(code):
        raise Unavoidable(
            f"`{code.co_name}` reads the variables of a frame, which compiled code lacks.",
            USE_AUTO,
            t.span.location,
        )


def _emit(
    t: Tracer,
    function: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    effect: Effect,
    unknown: bool,
    reason: CompileError | None,
) -> Var:
    unknown |= any(map(_may_call_back, (*args, *kwargs.values())))
    if unknown:
        effect = Effect.OPAQUE
    kept = effect is Effect.OPAQUE
    held = functools.partial(operands.operand, kept=True) if kept else operands.original
    given = [held(t, arg) for arg in args]
    keywords = {name: held(t, arg) for name, arg in kwargs.items()}
    if kept:
        for value in (*given, *keywords.values()):
            t.widen(value.type, types.ANY)
    result = t.emit(function, given, types.ANY, effect, keywords, reason=reason)
    if unknown:
        t.first_unknown_code = t.first_unknown_code or t.span
    return result


def _may_call_back(value: Value) -> bool:
    """Tell whether a value brings code with it that may write."""
    if isinstance(value, Ref):
        return value.kind is builtin_types.FunctionType or not classes.is_inert(value.kind)
    return isinstance(value, Closure | Partial) or mutators.is_mutator(value)


def statement(t: Tracer, node: Any, reason: CompileError) -> None:
    """Run a statement as plain Python, and bind what it binds. Raises `reason` if it jumps."""
    if _jumps(node):
        raise reason
    assigned = [
        name
        for name in dict.fromkeys(frames.bound_names(node))
        if name not in frames.declared_global(t.frame.node)
    ]
    if not all(map(t.frame.owner, assigned)):
        raise reason
    snapshot = ast.Call(ast.Name("locals", ast.Load()), [], [])
    found, bound = _run(t, t.frame, node, [gast.gast_to_ast(node), ast.Return(snapshot)], reason)
    found.type, found.name = types.Object(dict), "bound"
    deletes = any(isinstance(part, gast.Delete | gast.ExceptHandler) for part in gast.walk(node))
    for name in assigned:
        value: Value = t.emit(Method("get"), [found, Const(name)], types.ANY, Effect.ORDERED)
        if deletes or (name not in bound and not isinstance(node, gast.Assign)):
            present = t.emit(operator.contains, [found, Const(name)], types.BOOL, Effect.ORDERED)
            value = Maybe(present, value, UNBOUND)
        names.store(t, name, value)


def expression(t: Tracer, node: Any, reason: CompileError) -> Var:
    """Evaluate an expression as plain Python."""
    if _jumps(node) or frames.bound_names(node):
        raise reason
    return _run(t, t.frame, node, [ast.Return(gast.gast_to_ast(node))], reason)[0]


def function(t: Tracer, closure: Closure, is_brief: bool = False) -> Var:
    """Make a real function of a closure, over the values that its free variables have now.

    Unless it `is_brief`, and called only at once, none of them may be assigned again.
    """
    reason = CompileError(
        "A function that uses a differentiated value is handed to code that cannot be compiled.",
        USE_AUTO,
        t.span.location,
    )
    node = closure.node
    defaults = closure.defaults.values()
    if any(isinstance(part, gast.Nonlocal) for part in gast.walk(node)):
        raise reason
    definition = gast.gast_to_ast(node)
    arguments = definition.args
    given = {f"default_{i}": operands.operand(t, value, True) for i, value in enumerate(defaults)}
    loads = dict(zip(closure.defaults, (ast.Name(name, ast.Load()) for name in given), strict=True))
    positional = [arg.arg for arg in (*arguments.posonlyargs, *arguments.args)]
    arguments.defaults = [loads[name] for name in positional if name in loads]
    arguments.kw_defaults = [loads.get(arg.arg) for arg in arguments.kwonlyargs]
    body: list[Any] = [ast.Return(definition)]
    if isinstance(definition, ast.FunctionDef):
        definition.decorator_list = []
        body = [definition, ast.Return(ast.Name(definition.name, ast.Load()))]
    return _run(t, closure.frame, node, body, reason, given, is_brief)[0]


def _jumps(node: Any) -> bool:
    """Tell whether control can leave a statement other than by its end or an exception."""
    if isinstance(node, gast.Return | gast.Yield | gast.YieldFrom | gast.Await):
        return True
    if isinstance(node, gast.Break | gast.Continue):
        return True
    if isinstance(node, frames.SCOPES):
        return False
    if isinstance(node, gast.For | gast.While):
        returns = any(isinstance(part, gast.Return | gast.Yield) for part in frames.own_nodes(node))
        return returns or any(map(_jumps, node.orelse))
    return any(map(_jumps, gast.iter_child_nodes(node)))


def _run(
    t: Tracer,
    frame: frames.Frame,
    node: Any,
    body: list[Any],
    reason: CompileError,
    extra: dict[str, Operand] | None = None,
    is_brief: bool = False,
) -> tuple[Var, set[str]]:
    """Call a new function with this body, passing it the variables that `node` mentions.

    Returns its result, and those of the variables that were certainly bound.
    """
    if frame.unit.library or t.span.derived:
        raise reason
    given, certain = dict(extra or {}), set()
    for name in _free_names(node, frame, reason, is_brief):
        value = names.current(t, frame, name)
        if value is None or (isinstance(value, Closure) and value.node is node):
            continue
        if may_be_unbound(value):
            given[flag := f"_{name}_is_bound_"] = value.present
            body = [*ast.parse(f"if not {flag}: del {name}").body, *body]
            value = Maybe(value.present, value.value, NONE)
        else:
            certain.add(name)
        given[name] = operands.operand(t, value, kept=True)

    title = f"line_{node.lineno}"
    parameters = ast.arguments([], [ast.arg(name) for name in given], None, [], [], None, [])
    if declared := sorted(frames.declared_global(frame.node)):
        body = [ast.Global(declared), *body]
    definition = ast.FunctionDef(title, parameters, body, [], lineno=node.lineno)
    definition.end_lineno, definition.col_offset, definition.end_col_offset = node.end_lineno, 0, 0
    module = ast.fix_missing_locations(ast.Module([definition], []))
    made: dict[str, Any] = {}
    try:
        exec(compile(module, frame.unit.code.co_filename, "exec"), frame.unit.namespace, made)
    except SyntaxError:
        raise reason from None
    made[title].definition = definition  # An export copies it, and it is in no file.
    result = _emit(t, made[title], list(given.values()), {}, Effect.OPAQUE, True, reason)
    return result, certain


def _free_names(node: Any, frame: frames.Frame, reason: CompileError, is_brief: bool) -> list[str]:
    """Return the names in a piece of code that may be variables of the enclosing functions."""
    found: dict[str, None] = {}
    brief = {node} if is_brief else set()

    def visit(part: Any, hidden: frozenset[str], late: bool) -> None:
        if isinstance(part, gast.Call):
            brief.update(_read_at_once(part))
        if isinstance(part, gast.FunctionDef | gast.Lambda):
            for default in (*part.args.defaults, *filter(None, part.args.kw_defaults)):
                visit(default, hidden, late)
            hidden, late = hidden | frames.local_names(part), late or part not in brief
        elif isinstance(part, frames.COMPREHENSIONS):
            visit(part.generators[0].iter, hidden, late)
            hidden |= set(frames.bound_names(*(each.target for each in part.generators)))
            late |= isinstance(part, gast.GeneratorExp) and part not in brief
        elif isinstance(part, gast.Attribute | gast.Name):
            name = part.attr if isinstance(part, gast.Attribute) else part.id
            if (
                isinstance(part, gast.Name)
                and name == frame.unit.code.co_name
                and not frame.owner(name)
            ):
                raise reason  # Outside the function itself, its name may mean its derivative.
            if name in _BOUND_TO_THE_FRAME or frame.unit.mangled(name) != name:
                raise reason
            if isinstance(part, gast.Name) and name not in hidden:
                # A real closure would see later assignments, and this copy of the value does not.
                if late and _is_assigned_after(name, frame, node):
                    raise reason
                found[name] = None
        for child in gast.iter_child_nodes(part):
            visit(child, hidden, late)

    visit(node, frozenset(), False)
    return list(found)


def _read_at_once(call: Any) -> list[Any]:
    """Return the arguments that a call is done with when it returns, going by its spelling."""
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    return [*call.args, *(each.value for each in call.keywords)] if name in _CONSUMERS else []


def _is_assigned_after(name: str, frame: frames.Frame, node: Any) -> bool:
    """Tell whether a variable may be assigned after `node`: below, in a loop, or by a call."""
    owner = frame.owner(name)
    if owner is None:
        return False
    for part in frames.own_nodes(*frames.body_of(owner.node)):
        is_around = isinstance(part, gast.For | gast.While) and (
            part.lineno <= node.lineno <= part.end_lineno
        )
        is_later = getattr(part, "lineno", 0) > node.end_lineno  # Not every name has a line.
        if (is_around or is_later) and name in frames.bound_names(part):
            return True
    nested = (part for part in gast.walk(owner.node) if isinstance(part, gast.Nonlocal))
    return any(name in part.names for part in nested)
