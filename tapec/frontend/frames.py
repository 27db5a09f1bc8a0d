"""The static side of a function that is being inlined: its tree, and what its names refer to."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gast

from tapec.frontend import source
from tapec.frontend.externals import External
from tapec.frontend.values import Ref, Value
from tapec.system.lean import dataclass
from tapec_runtime.introspection import mangled

SCOPES = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda, gast.ClassDef)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Unit:
    """A real function, whose definition holds all the closures that it makes."""

    code: types.CodeType
    namespace: dict[str, Any]
    lines: Sequence[str]
    #: The function object, whose cells and defaults are read through guards.
    function: External
    #: It is part of tapec: its globals are constants, and its lines are never quoted.
    library: bool

    def mangled(self, name: str) -> str:
        """Return the name by which a class body knows a private `__name`."""
        return mangled(name, source.enclosing_class(self.code)) if name[:2] == "__" else name


class Consumer(NamedTuple):
    """The frame that loops over a generator, and the way to trace that loop's body for an item."""

    frame: Frame
    receive: Callable[[Value], None]
    #: It is a `with` block, whose exceptions the generator gets at its `yield`.
    is_managed: bool = False


@dataclass(eq=False)
class Frame:
    """One inlined call. Its variables are the fields of `scope`."""

    node: Any
    unit: Unit
    scope: Ref
    parent: Frame | None = None
    #: A closure may outlive the call, so the scope must too.
    captured: bool = False
    #: How many run-time branches and loops enclose the call.
    depth: int = 0
    consumer: Consumer | None = None
    #: The `try` and `with` blocks that are being traced, from the outermost. See `exceptions`.
    catchers: tuple[Any, ...] = ()

    @property
    def looping_scopes(self) -> list[Ref]:
        """The scopes whose statements a loop of this frame repeats: its own and its consumers'."""
        return [self.scope, *(self.consumer.frame.looping_scopes if self.consumer else ())]

    @property
    def name(self) -> str:
        name = getattr(self.node, "name", "<lambda>")
        return self.parent.name if self.parent and not name else name

    def capture(self) -> None:
        """Note that something made in this frame may read its variables after it has returned."""
        self.captured = True
        if self.parent:
            self.parent.capture()

    def owner(self, name: str) -> Frame | None:
        """Return the frame to which a variable belongs, or None if it is from outside."""
        frame: Frame | None = self
        while frame and name not in declared_global(frame.node):
            if name in local_names(frame.node):
                return frame
            frame = frame.parent
        return None


def own_nodes(*roots: Any) -> Iterator[Any]:
    """Yield the nodes under `roots` that belong to their scope, nested scopes' headers included."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, COMPREHENSIONS):
            pending.extend(n.target for n in gast.walk(node) if isinstance(n, gast.NamedExpr))
        elif not isinstance(node, SCOPES):
            pending.extend(gast.iter_child_nodes(node))


def bound_names(*roots: Any) -> list[str]:
    """Return the names that these statements bind or delete, in a fixed order."""
    names = []
    for node in own_nodes(*roots):
        match node:
            case gast.Name(id=name, ctx=context) if not isinstance(context, gast.Load):
                names.append(name)
            case gast.alias(name=name, asname=alias):
                names.append(alias or name.partition(".")[0])
            case gast.FunctionDef() | gast.ClassDef() | gast.MatchAs() | gast.MatchStar():
                names.append(node.name)
            case gast.MatchMapping(rest=name):
                names.append(name)
    return [name for name in reversed(names) if name]


def body_of(function: Any) -> list[Any]:
    return function.body if isinstance(function.body, list) else [function.body]


def parameters_of(function: Any) -> list[str]:
    args = function.args
    nodes = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [node.id for node in nodes if node]


def _declared(function: Any, keyword: Any) -> frozenset[str]:
    nodes = own_nodes(*body_of(function))
    return frozenset(name for node in nodes if isinstance(node, keyword) for name in node.names)


@functools.lru_cache(maxsize=4096)
def declared_global(function: Any) -> frozenset[str]:
    return _declared(function, gast.Global)


@functools.lru_cache(maxsize=4096)
def local_names(function: Any) -> frozenset[str]:
    outer = declared_global(function) | _declared(function, gast.Nonlocal)
    return frozenset([*parameters_of(function), *bound_names(*body_of(function))]) - outer


@functools.lru_cache(maxsize=4096)
def is_generator(function: Any) -> bool:
    nodes = own_nodes(*body_of(function))
    return any(isinstance(node, gast.Yield | gast.YieldFrom | gast.Await) for node in nodes)
