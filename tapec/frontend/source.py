"""Finds the syntax tree that a code object was compiled from.

No text is trusted, since a file may change after import. A text counts as a function's source only
if compiling it gives the same bytecode, so what is differentiated is always what was loaded.

A definition's own defaults, annotations and decorators are outside its code object, and so outside
that check: take them from the function object, never from the tree.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import functools
import importlib.util
import inspect
import io
import linecache
import os
import re
import sys
import warnings
import weakref
from collections.abc import Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from tapec.system.locks import compiling
from tapec_runtime.errors import CompileError, Location
from tapec_runtime.introspection import names_in, nested_codes

Definition = ast.FunctionDef | ast.Lambda

# What cloudpickle, since 3.1.3, puts in place of the file name of code that it sends.
PICKLED_FILE = "<dynamic-code>"

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE | inspect.CO_ASYNC_GENERATOR
_STATEMENT = re.compile(r"[\w@]")


class _Match(NamedTuple):
    definition: Definition
    lines: Sequence[str]


class _Twin(NamedTuple):
    """A code object compiled from a text, with the code object that holds it as a constant."""

    code: CodeType
    parent: CodeType


# Keyed on identity, because code objects from different files can compare equal.
_matches: dict[int, _Match] = {}
#: For each instrumented code object, nested ones too, the user's code that it was made from.
origins: dict[int, weakref.ref[CodeType]] = {}
_remembered_codes: set[int] = set()
# For each file name, every text seen under it, oldest first.
_remembered_texts: dict[str, list[str]] = {}


def definition_of(code: CodeType, module_globals: dict[str, Any]) -> Definition:
    """Return the tree of exactly this code object. It is shared, so it must not be modified."""
    return _match(code, module_globals).definition


def lines_of(code: CodeType, module_globals: dict[str, Any]) -> Sequence[str]:
    """Return the lines of the whole text in which `definition_of` found the code."""
    return _match(code, module_globals).lines


def adopt(code: CodeType, definition: Definition, lines: Sequence[str]) -> None:
    """Hear of a function that tapec has compiled itself, from a tree that lies on these lines."""
    _matches[id(code)] = _Match(definition, lines)
    weakref.finalize(code, _matches.pop, id(code), None)


def original(code: CodeType) -> CodeType:
    """Return the user's own code, for that of a function which the tape has instrumented."""
    found = origins[id(code)]() if id(code) in origins else None
    return found if found and found.co_qualname == code.co_qualname else code


def enclosing_class(code: CodeType) -> str | None:
    """Return the name of the innermost class around the code, which mangles its private names."""
    scopes = code.co_qualname.split(".")
    for name, inner in zip(scopes[-2::-1], scopes[::-1], strict=False):
        if name.isidentifier() and inner != "<locals>":
            return name
    return None


def remember(function: Any) -> None:
    """Keep the present text of a callable's file, in case it is edited before the first call."""
    for layer in (function, getattr(function, "__wrapped__", None)):
        code = getattr(layer, "__code__", None)
        if not isinstance(code, CodeType) or id(code) in _remembered_codes:
            continue
        _remembered_codes.add(id(code))
        weakref.finalize(code, _remembered_codes.discard, id(code))
        if text := next(_current_texts(code, getattr(layer, "__globals__", {})), None):
            offer(code.co_filename, text)


def offer(file_name: str, text: str) -> None:
    """Add a text to those that are tried for code from this file."""
    if text not in _remembered_texts.setdefault(file_name, []):
        _remembered_texts[file_name].append(text)


def _match(code: CodeType, module_globals: dict[str, Any]) -> _Match:
    if id(code) not in _matches:
        with compiling, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user saw them on import.
            try:
                _matches[id(code)] = _search(code, module_globals)
            except RecursionError:
                raise _refusal(code, "is in a file that is nested too deeply to read") from None
        weakref.finalize(code, _matches.pop, id(code), None)
    return _matches[id(code)]


def _search(code: CodeType, module_globals: dict[str, Any]) -> _Match:
    is_function = code.co_flags & inspect.CO_OPTIMIZED and (
        code.co_name.isidentifier() or code.co_name == "<lambda>"
    )
    if not is_function or code.co_flags & _ASYNCHRONOUS:
        raise _refusal(code, "is not an ordinary function", "Use a plain `def` or `lambda`.")
    future = code.co_flags & __future__.annotations.compiler_flag
    # Nearly always the file is as it was, and there is no need to compile all of it.
    lines = _lines(next(_current_texts(code, module_globals), ""))
    excerpt = _parsed(_excerpt(lines, code, module_globals), future)
    if excerpt and (node := excerpt.find(code, module_globals, in_place=True)):
        return _Match(node, lines)
    remembered = reversed(_remembered_texts.get(code.co_filename, []))
    texts = dict.fromkeys([*_current_texts(code, module_globals), *remembered])
    files = [file for text in texts if (file := _parsed(text, future))]
    # A text in which the function has merely moved will do, but only if none has it in place.
    for in_place in (True, False):
        for file in files:
            if node := file.find(code, module_globals, in_place):
                return _Match(node, _lines(file.text))
    if not texts or code.co_filename in ("<string>", PICKLED_FILE):
        advice = "Define it in a file or a notebook cell, or use backend='tape'."
        raise _refusal(code, "has no source code that can be found", advice)
    advice = "If its file was edited, reload the module or restart Python."
    raise _refusal(code, "no longer matches its source code", advice)


def _refusal(code: CodeType, problem: str, advice: str = "") -> CompileError:
    # No line is quoted, since whatever the file has there is not known to be this function.
    location = Location(code.co_filename, code.co_firstlineno, code.co_name, "")
    return CompileError(f"`{code.co_qualname}` {problem}.", advice, location)


def _current_texts(code: CodeType, module_globals: dict[str, Any]) -> Iterator[str]:
    """Yield whatever may be the text of the code's file, the freshest first."""
    name = code.co_filename
    # The module's path still holds where the code's is relative, outdated or lost.
    moved = str(module_globals.get("__file__"))
    is_same_file = name == PICKLED_FILE or os.path.basename(moved) == os.path.basename(name)
    for path in dict.fromkeys([name, moved] if is_same_file else [name]):
        with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError):
            yield importlib.util.decode_source(_read(path, module_globals.get("__loader__")))
    # Notebooks, doctests and generated code are only here.
    with contextlib.suppress(SyntaxError, ValueError):
        if lines := linecache.getlines(name, module_globals):
            yield "".join(lines)
    # Later releases of 3.13 file the prompt's input under its code objects instead of a name.
    if lines := getattr(linecache, "_getlines_from_code", lambda _: [])(code):
        yield "".join(lines)
    if name == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]


def _read(path: str, loader: Any) -> bytes:
    if os.path.isfile(path):
        with open(path, "rb") as file:
            return file.read()
    if hasattr(loader, "get_data") and not path.startswith("<"):
        return loader.get_data(path)
    raise FileNotFoundError(path)


@functools.lru_cache(maxsize=32)
def _lines(text: str) -> Sequence[str]:
    # Not `str.splitlines`, which also splits at form feeds and Unicode separators.
    return tuple(io.StringIO(text, newline=None))


def _excerpt(lines: Sequence[str], code: CodeType, module_globals: dict[str, Any]) -> str:
    """Guess which top-level statement holds the code, and return it on its own lines."""
    start = code.co_firstlineno - 1
    end = max(
        start + 1, *(line or 0 for each in nested_codes(code) for *_, line in each.co_lines())
    )
    while 0 < start < len(lines) and not _STATEMENT.match(lines[start]):
        start -= 1
    while end < len(lines) and not _STATEMENT.match(lines[end]):
        end += 1
    # `np.sin(x)` compiles differently if `np` is imported, anywhere in the text.
    modules = sorted(
        name for name in names_in(code) if type(module_globals.get(name)) is ModuleType
    )
    return "".join(["\n" * start, *lines[start:end], *(f"\nimport {name}" for name in modules)])


@functools.lru_cache(maxsize=64)
def _parsed(text: str, future: int) -> _File | None:
    try:
        return _File(text, future)
    except (SyntaxError, ValueError):
        return None


class _File:
    """A text, compiled in each of the ways that Python and its tools compile one."""

    def __init__(self, text: str, future: int) -> None:
        self.text = text
        self._flags = future | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._tree = ast.parse(text)
        self._whole = self._compile(text)
        self._rewritten: dict[str, list[_Twin]] | None = None

    def find(
        self, code: CodeType, module_globals: dict[str, Any], in_place: bool
    ) -> Definition | None:
        """Return the node that compiles to the same code and, if need be, at the same place."""
        meaning = _meaning(code)
        for twin in self._twins(code, module_globals):
            if in_place and not _same_place(twin.code, code):
                continue
            if _meaning(twin.code) == meaning and (node := self._definition(twin)):
                return node
        return None

    def _twins(self, code: CodeType, module_globals: dict[str, Any]) -> Iterator[_Twin]:
        """Yield the code objects that this text can give under the same qualified name."""
        namesakes = self._whole.get(code.co_qualname, [])
        yield from namesakes
        # IPython compiles a statement at a time, and `np.sin(x)` compiles differently when the
        # compiler has not seen `np` imported.
        lines = {twin.code.co_firstlineno for twin in namesakes}
        for statement in self._tree.body:
            if any(_spans(statement, line) for line in lines):
                yield from self._compile(ast.Module([statement], [])).get(code.co_qualname, [])
        if "@pytest_ar" in module_globals:
            yield from self._as_pytest_compiles(module_globals).get(code.co_qualname, [])

    def _definition(self, twin: _Twin) -> Definition | None:
        """Return the node that a twin was compiled from."""
        line = twin.code.co_firstlineno
        wanted = twin.code.co_name, line
        found: list[Definition] = []
        pending: list[ast.AST] = [self._tree]
        while pending:
            node = pending.pop()
            pending += [child for child in ast.iter_child_nodes(node) if _spans(child, line)]
            name = getattr(node, "name", "<lambda>")
            if isinstance(node, Definition) and (name, _first_line(node)) == wanted:
                found.append(node)
        if len(found) > 1:
            # Several lambdas on a line: the instruction that loads each one has its column.
            columns = {
                instruction.positions.col_offset
                for instruction in dis.get_instructions(twin.parent)
                if instruction.argval is twin.code and instruction.positions
            }
            found = [node for node in found if node.col_offset in columns]
        if not found:
            return None
        return _without_asserts(found[0]) if sys.flags.optimize else found[0]

    def _as_pytest_compiles(self, module_globals: dict[str, Any]) -> dict[str, list[_Twin]]:
        if self._rewritten is None:
            tree = ast.parse(self.text)
            config = getattr(module_globals.get("__loader__"), "config", None)
            path = module_globals.get("__file__")
            module_globals["@pytest_ar"].rewrite_asserts(tree, self.text.encode(), path, config)
            self._rewritten = self._compile(tree)
        return self._rewritten

    def _compile(self, source: str | ast.Module) -> dict[str, list[_Twin]]:
        twins: dict[str, list[_Twin]] = {}
        pending = [compile(source, "<source>", "exec", self._flags, dont_inherit=True)]
        while pending:
            parent = pending.pop()
            for constant in parent.co_consts:
                if isinstance(constant, CodeType):
                    twins.setdefault(constant.co_qualname, []).append(_Twin(constant, parent))
                    pending.append(constant)
        return twins


def _first_line(node: Any) -> int:
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno


def _spans(node: Any, line: int) -> bool:
    """Say whether a node may hold the line. Some, such as argument lists, have no position."""
    return not hasattr(node, "lineno") or _first_line(node) <= line <= node.end_lineno


def _same_place(a: CodeType, b: CodeType) -> bool:
    return a.co_firstlineno == b.co_firstlineno and a.co_linetable == b.co_linetable


def _meaning(constant: Any) -> Any:
    """Return what a code object or another constant does, apart from where it was written."""
    match constant:
        case CodeType() as code:
            signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
            names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
            body = code.co_code, code.co_exceptiontable, _meaning(code.co_consts)
            return code.co_name, signature, code.co_flags, names, body
        case tuple() | frozenset():
            return type(constant)(map(_meaning, constant))
        case float() | complex():
            return type(constant), repr(constant)  # Tells -0.0 from 0.0, and equates NaNs.
    return type(constant), constant


def _without_asserts(definition: Definition) -> Definition:
    """Drop the assertions, as `python -O` did from the loaded code."""
    definition = copy.deepcopy(definition)
    for node in ast.walk(definition):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            for position, statement in enumerate(block if isinstance(block, list) else []):
                if isinstance(statement, ast.Assert):
                    getattr(node, field)[position] = ast.copy_location(ast.Pass(), statement)
    return definition
