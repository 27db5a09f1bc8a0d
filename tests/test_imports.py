"""Imports go one way, and importing tapec loads nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import gast
import pytest

ROOT = Path(__file__).parents[1]

# The passes that tidy a trace. Unlike the transforms, they inline nothing.
PASSES = [
    f"tapec.transforms.{name}"
    for name in ("dead_code", "lifting", "overlaps", "simplify", "updates")
]

# What each part may import of the compiler, besides itself. The other parts of tapec/ put these
# together behind the public names. They may import anything, and nothing here imports them.
BELOW = {
    "tapec_runtime": [],
    "tapec.ir": [],
    "tapec.analysis": ["tapec.ir"],
    "tapec.tracebacks": ["tapec.ir"],
    **{name: ["tapec.ir", "tapec.analysis", *PASSES] for name in PASSES},
    "tapec.arguments": ["tapec.ir"],
    "tapec.artifacts": [],
    "tapec.checkpoints": [],
    "tapec.lean": [],
    "tapec.locks": [],
    "tapec.reflection": [],
    "tapec.frontend": [
        "tapec.ir",
        "tapec.analysis",
        "tapec.arguments",
        "tapec.artifacts",
        "tapec.checkpoints",
        "tapec.reflection",
        *PASSES,
    ],
    "tapec.transforms": ["tapec.ir", "tapec.analysis", "tapec.frontend"],
    "tapec.backends": ["tapec.ir", "tapec.analysis", "tapec.tracebacks"],
    "tapec.fallback": ["tapec.frontend.source", "tapec.reflection"],
}


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def imports(package):
    """Yield each module of a package with each name that it imports, in a function or not."""
    root = ROOT / "runtime" if package == "tapec_runtime" else ROOT
    place = root.joinpath(*package.split("."))
    paths = sorted(place.rglob("*.py")) if place.is_dir() else [place.with_suffix(".py")]
    for path in paths:
        parts = path.relative_to(root).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((".".join(parts), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = ".".join([*parts[: -node.level], *filter(None, [node.module])])
                yield from ((".".join(parts), f"{origin}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", BELOW)
def test_imports_go_one_way(package):
    allowed = [package, *BELOW[package]] + ["tapec.lean", "tapec.locks"] * within(package, "tapec")
    assert [
        f"{module} imports {name}"
        for module, name in imports(package)
        if within(name, "tapec") and not any(within(name, lower) for lower in allowed)
    ] == []


def test_only_the_front_end_imports_gast():
    users = {module for module, name in imports("tapec") if within(name, "gast")}
    assert [module for module in users if not within(module, "tapec.frontend")] == []


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return {name.partition(".")[0] for name in names}


def test_the_runtime_loads_without_the_compiler():
    loaded = loaded_by("import tapec_runtime.kernels, tapec_runtime.rules, tapec_runtime.dispatch")
    assert not loaded & {"tapec", "gast", "llvmlite", "scipy"}


def test_importing_tapec_loads_nothing_heavy():
    assert not loaded_by("import tapec") & {"llvmlite", "scipy", "dask", "distributed", "pygments"}


def test_a_call_that_compiles_does_not_load_the_tape(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, tapec\n"
        "assert tapec.grad(lambda x: np.sum(np.sin(x)))(np.zeros(2)).tolist() == [1, 1]\n"
        "assert 'tapec_runtime.tape' not in sys.modules\n"
    )
    subprocess.run([sys.executable, script], check=True)


def test_gast_parses_on_this_python():
    text = "def f(x, /, *rest, k=1):\n    return [y[:, None] ** 2 for y in x if (n := len(y))]"
    tree = gast.parse(text)
    assert isinstance(tree.body[0], gast.FunctionDef)
    assert ast.unparse(gast.gast_to_ast(tree)) == text


def test_only_the_registry_imports_the_rules():
    """It holds a lock as it does, so another thread's plain import could deadlock with it."""
    culprits = {
        module
        for package in ("tapec", "tapec_runtime")
        for module, name in imports(package)
        if within(name, "tapec_runtime.rules") and not within(module, "tapec_runtime.rules")
    }
    # The back ends are imported after the front end has had the rules loaded.
    assert not {module for module in culprits if not within(module, "tapec.backends")}
