"""Imports go one way, and importing tapec loads nothing heavy."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import gast
import pytest

ROOT = Path(__file__).parents[1]

# The parts of tapec, from the lowest. Each may import only those in earlier rows, and the runtime.
LAYERS = [
    ["system"],
    ["ir"],
    ["analysis", "artifacts"],
    ["passes", "backends"],
    ["frontend", "autodiff"],
    ["pipeline", "fallback"],
    ["export", "inspection", "replay"],
    ["api"],
    ["checking", "dask", "optimize", "rules", "solvers", "tf"],
    ["__init__"],
    ["cli"],
    ["__main__"],
]


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def folder_of(package):
    return (ROOT / "runtime" if package == "tapec_runtime" else ROOT) / package


def imports(package):
    """Yield each module of a package with each name that it imports, in a function or not."""
    for path in sorted(folder_of(package).rglob("*.py")):
        parts = path.relative_to(folder_of(package).parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((".".join(parts), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = ".".join([*parts[: -node.level], *filter(None, [node.module])])
                yield from ((".".join(parts), f"{origin}.{alias.name}") for alias in node.names)


def parts(package):
    """Return the parts of a package, each with the others that it imports."""
    folder = folder_of(package)
    names = {path.relative_to(folder).with_suffix("").parts[0] for path in folder.rglob("*.py")}
    graph = {name: set() for name in names}
    for module, name in imports(package):
        if within(name, package):
            source, target = module.split(".")[1], [*name.split("."), None][1]
            graph[source] |= {target if target in names else "__init__"} - {source}
    return graph


def test_imports_go_down_the_layers():
    height = {part: row for row, names in enumerate(LAYERS) for part in names}
    graph = parts("tapec")
    assert graph.keys() == height.keys()
    assert [(a, b) for a in graph for b in graph[a] if height[b] >= height[a]] == []


def test_the_runtime_has_no_cycle_and_never_imports_the_compiler():
    graphlib.TopologicalSorter(parts("tapec_runtime")).prepare()
    assert [module for module, name in imports("tapec_runtime") if within(name, "tapec")] == []


def test_the_top_of_the_package_holds_only_folders():
    assert {path.name for path in folder_of("tapec").glob("*.py")} == {"__init__.py", "__main__.py"}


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
    # These are imported after the front end has had the rules loaded.
    culprits -= {"tapec.frontend.solvers"}
    assert not {module for module in culprits if not within(module, "tapec.backends")}


FOURIER = """
import sys
import numpy as np
import tapec

def power(x):
    return np.sum(np.abs(np.fft.fft(x)) ** 2)

x = np.array([1.0, 2.0, 4.0])
tapec.grad(lambda x: np.sum(np.sin(x)), backend="numpy")(x)
assert "tapec_runtime.rules.fft" not in sys.modules
# By Parseval's theorem, the power is len(x) times the sum of squares.
np.testing.assert_allclose(tapec.grad(power, backend=sys.argv[1])(x), 6 * x)
"""


@pytest.mark.parametrize("backend", ["numpy", "tape"])
def test_a_family_of_rules_is_loaded_when_a_call_first_reaches_it(backend, tmp_path):
    (script := tmp_path / "fourier.py").write_text(FOURIER)
    subprocess.run([sys.executable, script, backend], check=True)
