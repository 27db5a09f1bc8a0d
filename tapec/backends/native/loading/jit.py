"""LLVM IR text in, callable machine code out.

Compiling gives an `ObjectCode`, which holds no address and so can be kept on disk. Loading links it
into this process by the names of its external symbols. llvmlite is imported on first use.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from tapec.backends.native.loading import windows
from tapec.system.locks import compiling

# The text comes vectorised and unrolled, with its invariants hoisted and nothing computed twice. On
# the benchmark, LLVM's -O2 made compiling 1.7 times as slow as these passes do, and gained nothing.
_PASSES = (
    *("always_inliner", "global_dead_code_eliminate", "sroa", "simplify_cfg"),
    *("loop_rotate", "instruction_combine", "simplify_cfg"),
)
_FEWEST_PASSES = _PASSES[:3]

# A finaliser may run on any thread, under any lock, so it only queues its code for the next load.
_unused: list[Any] = []
_library_numbers = itertools.count()


class LinkError(RuntimeError):
    """Object code could not be linked into this process."""


class Target(NamedTuple):
    """A CPU to generate code for, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.is_arm


class ObjectCode(NamedTuple):
    """A relocatable object file, with the functions it defines and the symbols it declares."""

    image: bytes
    exports: tuple[str, ...]
    imports: tuple[str, ...]


class Code:
    """Loaded machine code. Its addresses are valid for as long as this object lives."""

    def __init__(self, tracker: Any, exports: tuple[str, ...]) -> None:
        self._tracker, self._exports = tracker, exports
        self._discard = _unused.append

    def address(self, name: str) -> int:
        return self._tracker[name]

    def addresses(self) -> dict[str, int]:
        return {name: self._tracker[name] for name in self._exports}

    def __del__(self) -> None:
        self._discard(self._tracker)


def obstacle() -> str:
    """Say why this process cannot make and run code with llvmlite, or nothing if it can."""
    try:
        with compiling:
            _llvm().check_jit_execution()
            _linker()
    except ModuleNotFoundError:
        return "llvmlite is not installed"
    except (ImportError, OSError, RuntimeError) as error:
        return f"llvmlite does not work here ({' '.join(str(error).split())})"
    return ""


@functools.cache
def host() -> Target:
    """Return the CPU that this process runs on."""
    with compiling:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # Some systems do not say, and then the CPU's name implies them.
            features = ""
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def versions() -> str:
    """Return the versions of llvmlite and of the LLVM inside it."""
    import llvmlite

    with compiling:
        return f"llvmlite {llvmlite.__version__}, LLVM {_llvm().llvm_version_info}"


def compile_object(
    text: str, target: Target | None = None, *, unoptimised: bool = False
) -> ObjectCode:
    """Optimise a module and generate its code. It exports each function that is not internal.

    An `unoptimised` compile suits code that does little but make calls.
    """
    with _optimized(text, target, unoptimised) as (module, machine):
        external = _llvm().Linkage.external
        functions = [f for f in module.functions if not f.name.startswith("llvm.")]
        exports = [f.name for f in functions if not f.is_declaration and f.linkage == external]
        imports = [v.name for v in (*functions, *module.global_variables) if v.is_declaration]
        return ObjectCode(machine.emit_object(module), tuple(exports), tuple(imports))


def load(code: ObjectCode, symbols: Mapping[str, int] | None = None) -> Code:
    """Link object code, finding what it declares in `symbols` or else in the process."""
    symbols = {} if symbols is None else symbols
    given = windows.c_functions(code.imports) if sys.platform == "win32" else {}
    given |= {name: symbols[name] for name in code.imports if name in symbols}
    with compiling:
        while _unused:
            _unused.pop().close()
        builder = _llvm().JITLibraryBuilder().add_object_img(code.image).add_current_process()
        for name, address in given.items():
            builder.import_symbol(name, address)
        for name in code.exports:
            builder.export_symbol(name)
        try:
            return Code(builder.link(_linker(), f"tapec{next(_library_numbers)}"), code.exports)
        except RuntimeError as error:
            sought = ", ".join(name for name in code.imports if name not in given) or "nothing"
            raise LinkError(f"{error} (sought in the process: {sought})") from None


@contextmanager
def _optimized(
    text: str, target: Target | None, unoptimised: bool = False
) -> Iterator[tuple[Any, Any]]:
    with compiling:
        machine = _machine(target or host(), unoptimised)
        header = f'target datalayout = "{machine.target_data}" target triple = "{machine.triple}" '
        # Where LLVM 22's SROA merges vector stores, it may put a shuffle ahead of its operand.
        # Generating code from that would abort the process, so the passes' work is verified too.
        passes = _FEWEST_PASSES if unoptimised else _PASSES
        for names in (passes, [name for name in passes if name != "sroa"]):
            # A context never frees its constants and types, so each module gets one of its own.
            with (
                _llvm().create_context() as context,
                _llvm().parse_assembly(header + text, context) as module,
            ):
                module.verify()
                _run_passes(names, module, machine)
                if _is_valid(module):
                    yield module, machine
                    return
        raise RuntimeError("LLVM's passes made invalid code.")


def _run_passes(names: Iterable[str], module: Any, machine: Any) -> None:
    llvm = _llvm()
    with (
        llvm.create_pipeline_tuning_options(speed_level=2) as tuning,
        llvm.create_pass_builder(machine, tuning) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        for name in names:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)


def _is_valid(module: Any) -> bool:
    try:
        module.verify()
    except RuntimeError:
        return False
    return True


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _machine(target: Target, unoptimised: bool) -> Any:
    llvm, features = _llvm(), target.features
    if target.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    if target.has("avx512f"):
        features += ",-prefer-256-bit"  # LLVM's default for Intel CPUs halves our arithmetic.
    # JITLink keeps an object's sections together, so that constants are one short offset away.
    layout = {"reloc": "pic", "codemodel": "small"} if _has_jit_link(target) else {}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=0 if unoptimised else 2, jit=True, **layout
    )


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(
        _machine(host(), False), use_jit_link=_has_jit_link(host()), suppress_errors=True
    )


def _has_jit_link(target: Target) -> bool:
    return (target.is_x86 or target.is_arm) and "windows" not in target.triple
