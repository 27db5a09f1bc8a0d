"""The subcommands. Each takes the parsed options, and returns a status and the text to print."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable

import tapec
from tapec.api.derivative import Derivative
from tapec.api.gradients import Gradient, ValueAndGradient
from tapec.backends.python.hints import identifier
from tapec.cli.options import Status, UsageError, message_of
from tapec.cli.outputs import watching_reads
from tapec.cli.target import Target, load
from tapec.inspection.explanation import Explanation
from tapec.ir.printer import format_function
from tapec_runtime.introspection import signature_of

Outcome = tuple[Status, str]


def _show(options: Namespace) -> Outcome:
    if options.html:
        return _write_page(options, "auto")
    derivative, (_, args, kwargs) = _derivative(options, "native" if options.llvm else "numpy")
    if options.ir:
        return Status.DONE, format_function(derivative._described(args, kwargs).function)
    if not options.llvm:
        return Status.DONE, derivative.source(*args, **kwargs)
    from tapec.backends.native import report

    _need_arguments(options, "--llvm")
    derivative(*args, **kwargs)
    modules = report.llvm_of(derivative._described((), {}).built().run)
    return Status.DONE, "\n".join(modules) or "; No part of this derivative runs as machine code."


def _explain(options: Namespace) -> Outcome:
    if options.html:
        return _write_page(options, options.backend)
    return Status.DONE, _explanation(options, options.backend)


def _explanation(options: Namespace, backend: str | None) -> Explanation:
    derivative, (_, args, kwargs) = _derivative(options, backend)
    if not getattr(options, "run", False):
        return derivative.explain(*args, **kwargs)
    _need_arguments(options, "--run")
    derivative(*args, **kwargs)
    return derivative.explain()


def _write_page(options: Namespace, backend: str | None) -> Outcome:
    with watching_reads() as outputs:
        explanation = _explanation(options, backend)
        with outputs.writing(options.html) as path:
            explanation.write_html(path)
    return Status.DONE, f"Wrote {options.html}"


def _check(options: Namespace) -> Outcome:
    _need_arguments(options, "check")
    derivative, (_, args, kwargs) = _derivative(options, options.backend)
    try:
        tapec.check_grad(
            derivative.primal,
            *args,
            wrt=derivative._wrt,
            order=options.order,
            has_aux=derivative._has_aux,
            backend=derivative._backend,
            kwargs=kwargs,
        )
    except tapec.TapecError as error:
        if not isinstance(error, AssertionError):
            raise
        return Status.WRONG, message_of(error)
    return Status.DONE, f"Derivatives up to order {options.order} agree with finite differences."


def _export(options: Namespace) -> Outcome:
    with watching_reads() as outputs:
        derivative, (_, args, kwargs) = _derivative(options, "numpy")
        function = identifier(options.target.rpartition(":")[2])
        name = options.output or f"{derivative._name}_{function}.py"
        with outputs.writing(name) as path:
            derivative.export(path, *args, **kwargs)
    return Status.DONE, f"Wrote {name}"


def _cache(options: Namespace) -> Outcome:
    from tapec.artifacts import disk

    if disk.is_turned_off():
        return Status.DONE, "The cache is turned off, by TAPEC_CACHE_DIR."
    entries = disk.entries()
    size = sum(entry.size for entry in entries) / 2**20
    total = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {size:.1f} MiB"
    if options.action == "clear":
        disk.clear()
        if left := disk.entries():
            raise UsageError(f"cannot remove {left[0].path}")
        return Status.DONE, f"Removed {total}, from {disk.directory()}"
    rows = [
        f"{entry.path.name[:16]} {entry.size / 2**10:8.1f} KiB  "
        f"{time.strftime('%Y-%m-%d %H:%M', time.localtime(entry.used))}"
        for entry in entries
    ]
    rows.append(f"{total}, in {disk.directory()}")
    if why := disk.obstacle(disk.directory()):
        rows.append(f"The cache cannot be used: {why}.")
    return Status.DONE, "\n".join(rows)


def _derivative(options: Namespace, backend: str | None) -> tuple[Derivative, Target]:
    """Return the derivative asked for. One in the file keeps what no option changes."""
    target = load(options.target, options.arguments)
    given = target.function
    if not isinstance(given, Derivative):
        given = Gradient(given, 0, False, "auto")
    if options.arguments and isinstance(given, Gradient):
        _check_signature(given.primal, target)
    kind = ValueAndGradient if getattr(options, "value", False) else type(given)
    wrt = given._wrt if options.wrt is None else options.wrt
    return kind(
        given.primal, wrt, options.has_aux or given._has_aux, backend or given._backend
    ), target


def _check_signature(function: Callable[..., object], target: Target) -> None:
    try:
        signature = signature_of(function)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*target.args, **target.kwargs)
    except TypeError as error:
        raise UsageError(f"the arguments do not fit {signature}: {error}") from None


def _need_arguments(options: Namespace, asker: str) -> None:
    if not options.arguments:
        raise UsageError(f"{asker} calls the function, so it needs example arguments")


COMMANDS: dict[str, Callable[[Namespace], Outcome]] = {
    "show": _show,
    "explain": _explain,
    "check": _check,
    "export": _export,
    "cache": _cache,
}
