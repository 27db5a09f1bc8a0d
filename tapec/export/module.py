"""Puts an exported module together, and writes it whole or not at all."""

from __future__ import annotations

import ast
import inspect
import itertools
import operator
import os
import re
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tapec.analysis.effects import can_run_twice
from tapec.artifacts.outcomes import Compiled, Outcome
from tapec.autodiff import singular_checks
from tapec.backends import python
from tapec.backends.python import layout
from tapec.backends.python.hints import identifier
from tapec.backends.python.literals import call, name
from tapec.export.capture import Capture
from tapec.export.checks import Checks, slots_of
from tapec.ir import nodes
from tapec.ir import types as ir_types
from tapec.ir.copying import copy_function
from tapec.ir.limits import deep_recursion
from tapec.ir.nodes import Call, Const, Function, Method, Operand, Pack, Var
from tapec.system import files
from tapec.system.signatures import Slot, parameters_of
from tapec_runtime import __version__
from tapec_runtime.errors import ExportError
from tapec_runtime.exported import v1 as surface
from tapec_runtime.exported import v2
from tapec_runtime.singular.events import Kind

# The builtins that the entry function may call, which its parameters must not hide.
_BUILTINS = {
    "type",
    "len",
    "tuple",
    "list",
    "dict",
    "getattr",
    "map",
    "float",
    "int",
    "bool",
    "str",
}
_HEADER = """\
Exported by tapec {version}. The constants below are as they were at the time.
It runs on this and every later release of tapec_runtime."""


class Subject(NamedTuple):
    """A derivative, as its module describes and calls it."""

    transform: str
    primal: Any
    #: The options of the transform, as they would be written.
    options: str
    #: The arguments whose examples hold whole numbers, which a derivative takes as floats.
    converted: list[Slot]
    #: Gives the arguments of a call in which it, or a derivative inside it, differentiates.
    moved: Callable[[Sequence[Any], dict[str, Any]], list[Slot]]
    #: Where the derivative is in the result, if only that part is a derivative.
    position: int | None


def export(derivative: Subject, found: Outcome, path: str | os.PathLike[str]) -> None:
    with deep_recursion():
        text = _module_text(derivative, found)
    files.write_whole(path, text.encode(), [code.co_filename for code in found.sources])


def _module_text(derivative: Subject, found: Outcome) -> str:
    compiled = found.result
    assert isinstance(compiled, Compiled)
    kinds = _settled_kinds(compiled)
    careful = compiled.careful
    adjoint = (
        singular_checks.flagged(careful)
        if kinds
        else copy_function(singular_checks.without_notes(careful))
    )
    first = next(nodes.walk(compiled.primal.function.body), None)
    capture = Capture(first.span.location if first else None)
    if compiled.backward:
        raise capture.refusal("a pullback", "Export grad or value_and_grad.")
    if any(not compiled.primal.inputs[v].is_argument for p in compiled.primal.overlaps for v in p):
        raise capture.refusal("a constant that shares memory with an array that is written")
    title, adjoint.name = capture.fresh(adjoint.name), f"_{adjoint.name}"
    parameters, signature = _parameters(derivative, found, capture)
    checks = Checks(found.guard, derivative.primal, parameters, capture)
    inputs = [
        name(capture.constant(_stand_in(checks.frozen[each.term], var, adjoint), each.name))
        if each.term in checks.frozen
        else checks.expression(each.term)
        for each, var in zip(found.captures, adjoint.parameters, strict=True)
    ]
    sketched = [
        each.term
        for each, var in zip(found.captures, adjoint.parameters, strict=True)
        if isinstance(var.type, ir_types.Num) and var.type.form is None
    ]
    statements = list(checks.statements(sketched))
    inputs += _take_classes(adjoint, checks.classes)
    listing = python.listing_of(adjoint, namespace=capture)
    primal = adjoint.name.removeprefix(f"_{derivative.transform}_")
    subject = f"{derivative.transform}({primal}, {derivative.options})"
    entry = [
        *_decorator(derivative, parameters, kinds, capture),
        *layout.wrap("def ", call(title, *map(name, signature)), ":", 0),
        *layout.docstring(f"Return what `tapec.{subject}` did.", 1),
        *(
            f"    {parameters[slot]} = {capture.spell(surface.floating)}({parameters[slot]})"
            for slot in derivative.converted
        ),
        *(line for each in statements for line in layout.wrap("", each, "", 1)),
        *layout.wrap("return ", call(listing.name, *inputs), "", 1),
    ]
    capture.finish()
    header = layout.docstring(
        f"The derivative `tapec.{subject}`.\n\n{_HEADER.format(version=__version__)}", 0
    )
    parts = ["\n".join(header), *_imports(capture), f'__all__ = ["{title}"]', *capture.definitions]
    text = _joined([*parts, "\n".join(entry), listing.source.rstrip()])
    ast.parse(text)
    return text


def _settled_kinds(compiled: Compiled) -> list[str]:
    """Return the kinds of singular point that the module is to look out for, if it safely can."""
    kinds = {site.kind for site in singular_checks.sites_in(compiled.careful)}
    functions = nodes.functions_of(compiled.primal.function)
    loops = [each for each in nodes.walk(functions[0].body) if isinstance(each, nodes.Loop)]
    always_ends = len(functions) == 1 and all(loop.bounds for loop in loops)
    if kinds <= {Kind.POLE, Kind.SEARCH} or not (always_ends and can_run_twice(compiled.primal)):
        return []
    return sorted(kind.name for kind in kinds - {Kind.SEARCH})


def _decorator(
    derivative: Subject, parameters: dict[Slot, str], kinds: list[str], capture: Capture
) -> list[str]:
    if not kinds:
        return []
    count = sum(isinstance(slot, int) for slot in parameters)
    given = [0.0] * count, {slot: 0.0 for slot in parameters if isinstance(slot, str)}
    moved = tuple(parameters[slot] for slot in derivative.moved(*given))
    alias = capture.module(v2.__name__)
    return [f"@{alias}.settling({moved!r}, {derivative.position}, {tuple(kinds)!r})"]


def _parameters(
    derivative: Subject, found: Outcome, capture: Capture
) -> tuple[dict[int | str, str], list[str]]:
    """Name each argument of the call, and return those names with the signature that takes them."""
    declared = parameters_of(derivative.primal).values()
    positional = [each.name for each in declared if each.kind < inspect.Parameter.VAR_POSITIONAL]
    names: dict[int | str, str] = {}
    for slot in slots_of(found.guard).values():
        wanted = slot if isinstance(slot, str) else [*positional[slot:], f"arg{slot}"][0]
        title = identifier(wanted) or "arg"
        while title in {*_BUILTINS, *capture.reserved, *names.values()}:
            title += "_"
        names[slot] = title
    capture.avoid(names.values())
    count = sum(isinstance(slot, int) for slot in names)
    signature = [names[position] for position in range(count)]
    keywords = {slot: title for slot, title in names.items() if isinstance(slot, str)}
    for following in positional[count:]:
        if following not in keywords:
            break
        signature.append(keywords.pop(following))
    return names, [*signature, *["*"] * bool(keywords), *keywords.values()]


def _stand_in(value: Any, var: Var, adjoint: Function) -> Any:
    """Return just the parts that the code reads of a module's globals, a cell or an instance."""
    is_globals = type(value) is dict and "__builtins__" in value
    if not (is_globals or isinstance(value, types.CellType) or hasattr(value, "__dict__")):
        return value
    read = operator.getitem if is_globals else getattr
    parts = {}
    for statement in (each for f in nodes.functions_of(adjoint) for each in nodes.walk(f.body)):
        match statement:
            case Call(_, function, [holder, Const(key)]) if holder is var and function is read:
                parts[key] = read(value, key)
            case _ if var in nodes.variables_in(
                *nodes.operands_of(statement), *nodes.exits_of(statement)
            ):
                if is_globals:
                    cause = "The export cannot capture a function that assigns a global variable."
                    raise ExportError(cause, "Return the value instead.", statement.span.location)
                return value
    if var in nodes.variables_in(*adjoint.body.yields):
        return value
    return parts if is_globals else types.SimpleNamespace(**parts)


def _take_classes(adjoint: Function, classes: dict[type, ast.expr]) -> list[ast.expr]:
    """Have the code take the user's classes as parameters, and return what to pass for them."""
    taken: dict[type, Var] = {}

    def replaced(operand: Operand) -> Operand:
        if isinstance(operand, Pack):
            return Pack(operand.kind, tuple(map(replaced, operand.items)))
        kind = operand.value if isinstance(operand, Const) else None
        if isinstance(kind, type) and kind in classes:
            return taken.setdefault(kind, Var(ir_types.Object(type), kind.__name__))
        return operand

    for statement in nodes.walk(adjoint.body):
        if isinstance(statement, Call):
            function, args = statement.function, [*map(replaced, statement.args)]
            owner = replaced(Const(getattr(function, "__self__", None)))
            if isinstance(owner, Var):
                function, args = Method(function.__name__), [owner, *args]
            statement.function, statement.args = function, args
    adjoint.parameters += taken.values()
    return [classes[kind] for kind in taken]


def _imports(capture: Capture) -> list[str]:
    groups: tuple[list[str], list[str]] = [], []
    for alias, module in sorted(capture.modules.items(), key=lambda pair: pair[1]):
        package, _, last = module.rpartition(".")
        line = f"from {package} import {last}" if package else f"import {last}"
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        groups[not is_standard].append(line if alias == last else f"{line} as {alias}")
    return [
        "\n".join(sorted(group, key=lambda line: line.startswith("from")))
        for group in groups
        if group
    ]


def _joined(parts: list[str]) -> str:
    """Set functions two lines apart, constants of one line together, and other parts one apart."""
    text = parts[0]
    for pair in itertools.pairwise(parts):
        if any(part.startswith(("def ", "@")) for part in pair):
            text += "\n\n"
        elif not all(re.fullmatch(r"(?!__all__)\w+ = .*", part) for part in pair):
            text += "\n"
        text += f"\n{pair[1]}"
    return f"{text}\n"
