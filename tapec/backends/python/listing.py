"""The back end's stages, from an IR function to its text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tapec.artifacts.deferred import at_hand
from tapec.backends import loading
from tapec.backends.python.algebra import simplify_expressions
from tapec.backends.python.alias_groups import Memory
from tapec.backends.python.buffers import reuse_buffers
from tapec.backends.python.expressions import Speller
from tapec.backends.python.folding import fold
from tapec.backends.python.lowering import lower
from tapec.backends.python.namespace import Namespace, locate
from tapec.backends.python.naming import choose_names
from tapec.backends.python.scheduling import schedule
from tapec.backends.python.statements import TextLine, write_function
from tapec.backends.python.tidying import tidy
from tapec.backends.python.tree import Apply, Line, Syntax, lines_in, parts_of
from tapec.ir.nodes import Const, Function, Span, functions_of, outlined_by, results_of, walk
from tapec.system.lean import dataclass
from tapec_runtime.errors import CompileError


@dataclass(frozen=True, eq=False)
class Listing:
    """Generated Python: a `def` called `name`, then one for each function that it invokes."""

    name: str
    lines: list[TextLine]
    namespace: Namespace

    @property
    def source(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)

    @property
    def spans(self) -> dict[int, Span]:
        """The user's code behind each line, by line number."""
        return {number: line.span for number, line in enumerate(self.lines, 1) if line.span}


def source_of(function: Function, *, doc: str = "") -> str:
    """Return a function as Python source."""
    return listing_of(function, doc=doc).source


def compile_function(function: Function, *, doc: str = "") -> Callable[..., Any]:
    """Return a Python function that does what the IR says."""
    listing = listing_of(function, doc=doc)
    modules, objects = listing.namespace.modules, listing.namespace.objects
    try:
        return loading.load(listing.name, listing.source, modules, objects, at_hand(listing.lines))
    except (SyntaxError, RecursionError, MemoryError) as error:
        if isinstance(error, SyntaxError) and "too many" not in error.msg:
            raise
        raise too_deep(function, listing.spans.get(getattr(error, "lineno", 0))) from None


def listing_of(function: Function, *, doc: str = "", namespace: Namespace | None = None) -> Listing:
    """Generate the Python for a function and all that it invokes. The IR is left as it was."""
    functions = _with_outlined(function)
    namespace = namespace or Namespace()
    namespace.avoid(_names_in(functions))
    titles = [namespace.define(each) for each in functions]
    lines: list[TextLine] = []
    try:
        for each, title in zip(functions, titles, strict=True):
            lines += [TextLine("")] * (2 if lines else 0)
            lines += _generate(each, title, doc if each is function else "", namespace)
    except RecursionError:
        raise too_deep(function, None) from None
    return Listing(titles[0], lines, namespace)


def _with_outlined(entry: Function) -> list[Function]:
    """Return a function, its callees, and the functions that any of them makes a callable of."""
    found = functions_of(entry)
    for function in found:
        for outlined in filter(None, map(outlined_by, walk(function.body))):
            found += [each for each in functions_of(outlined) if each not in found]
    return found


def _generate(function: Function, title: str, doc: str, namespace: Namespace) -> list[TextLine]:
    body = lower(function)
    memory = Memory(function)
    body = fold(body, memory)
    simplify_expressions(body)
    schedule(function.parameters, body, memory)
    _reserve_builtins(body, namespace)
    names = choose_names(function.parameters, body, namespace.reserved)
    namespace.avoid(names.values())
    reuse_buffers(function, body, names)
    body = tidy(function.parameters, body, names, _computes)
    speller = Speller(namespace, names.__getitem__)
    return write_function(title, function, body, doc, speller)


def _reserve_builtins(body: list[Line], namespace: Namespace) -> None:
    """Keep the locals from hiding a builtin that the code calls or mentions."""
    for line in lines_in(body):
        for part in parts_of(*line.values):
            if isinstance(part, Apply | Const):
                namespace.reserve(part.function if isinstance(part, Apply) else part.value)


def _computes(call: Apply) -> bool:
    return isinstance(call.function, Syntax) or locate(call.function) is not None


def _names_in(functions: list[Function]) -> set[str]:
    names = {var.name for each in functions for var in each.parameters}
    statements = (statement for each in functions for statement in walk(each.body))
    return names | {var.name for statement in statements for var in results_of(statement)}


def too_deep(function: Function, span: Span | None) -> CompileError:
    span = span or next((statement.span for statement in walk(function.body)), None)
    return CompileError(
        "With its callees inlined, this code nests more deeply than Python can compile.",
        'Flatten some of its loops or branches, or use backend="tape".',
        span.location if span else None,
    )
