"""Gives the Python source of a function that Numba compiles, for both engines to differentiate.

Numba is never imported. The function that comes back means what the compiled one does: it has the
globals that Numba froze, NumPy's types in place of Numba's, and a loop for `vectorize`.
"""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tapec_runtime.introspection import names_in
from tapec_runtime.packages import package_named

_KINDS = ("CPUDispatcher", "DUFunc")
#: For each compiled function: what its Python form was made from, and that form.
_forms: weakref.WeakKeyDictionary[Any, tuple[list[Any], FunctionType | None]]
_forms = weakref.WeakKeyDictionary()


def is_jitted(function: Any) -> bool:
    kind = type(function)
    return kind.__name__ in _KINDS and package_named(kind.__module__) == "numba"


def is_prange(function: Any) -> bool:
    return function is getattr(sys.modules.get("numba"), "prange", is_prange)


def python_form(jitted: Any) -> FunctionType | None:
    """Return the function's equivalent, or None if its source means something else to Python."""
    dispatcher = getattr(jitted, "_dispatcher", jitted)
    source = dispatcher.py_func
    cells = [cell.cell_contents for cell in source.__closure__ or ()]
    state = [len(dispatcher.overloads), *map(source.__globals__.get, _names(source)), *cells]
    known = _forms.get(dispatcher)
    if known is None or not all(map(operator.is_, known[0], state)):
        form = _translated(dispatcher) if _has_pythons_meaning(dispatcher) else None
        if form and dispatcher is not jitted:
            form = FunctionType(_mapped.__code__, {"__name__": "", "np": np, "kernel": form})
        known = _forms[dispatcher] = state, form
    return known[1]


def _names(source: FunctionType) -> list[str]:
    return _names_in(source.__code__)


_names_in = functools.lru_cache(maxsize=1024)(names_in)


def _has_pythons_meaning(dispatcher: Any) -> bool:
    """Numba has a random stream of its own, and casts to the types that it is told of."""
    if "random" in _names(dispatcher.py_func) or dispatcher.locals:
        return False
    for compiled in list(dispatcher.overloads.values()):
        signature = compiled.signature
        if not getattr(dispatcher, "_can_compile", False) and any(
            str(getattr(kind, "dtype", kind)) in ("float32", "complex64") for kind in signature.args
        ):
            return False
        inferred = getattr(compiled.type_annotation, "typemap", {})
        returned = [str(kind) for name, kind in inferred.items() if "return_value" in name]
        is_rounded = str(signature.return_type).startswith(("int", "uint", "bool"))
        if is_rounded and any("float" in kind for kind in returned):
            return False
    return True


def _translated(dispatcher: Any) -> FunctionType:
    source: FunctionType = dispatcher.py_func
    code = source.__code__
    cells = dict(zip(code.co_freevars, source.__closure__ or (), strict=True))
    now = {name: source.__globals__[name] for name in _names(source) if name in source.__globals__}
    now |= {name: cell.cell_contents for name, cell in cells.items()}
    frozen = {name: value for name, value in _frozen(dispatcher).items() if name in now}
    meant = {name: _for_numpy(value, code) for name, value in (now | frozen).items()}
    changed = {name: value for name, value in meant.items() if value is not now[name]}
    if not changed:
        return source
    closure = [CellType(changed.pop(name)) if name in changed else cells[name] for name in cells]
    twin = FunctionType(code, source.__globals__ | changed, None, None, tuple(closure))
    twin.__defaults__, twin.__kwdefaults__ = source.__defaults__, source.__kwdefaults__
    return twin


def _frozen(dispatcher: Any) -> dict[str, Any]:
    """Return the globals and closure variables as they were when the function was last compiled."""
    compiled = [*dispatcher.overloads.values()][-1:]
    blocks = (b for each in compiled for b in getattr(each.type_annotation, "blocks", {}).values())
    reads = (vars(statement).get("value") for block in blocks for statement in block.body)
    return {each.name: each.value for each in reads if type(each).__name__ in ("Global", "FreeVar")}


def _for_numpy(value: Any, code: Any) -> Any:
    """Return `np.float64` for `numba.float64`, and the like for a module that has such types."""
    if isinstance(value, ModuleType) and package_named(value.__name__) == "numba":
        parts = {name: vars(value)[name] for name in _names_in(code) if name in vars(value)}
        parts.pop(value.__name__.rpartition(".")[2], None)
        meant = {name: _for_numpy(part, code) for name, part in parts.items() if part is not value}
        if all(meant[name] is parts[name] for name in meant):
            return value
        vars(twin := ModuleType("")).update(meant)
        return twin
    is_type = type(value).__module__ == "numba.core.types.scalars"
    return getattr(np, str(value), value) if is_type else value


def _mapped(*args: Any) -> Any:
    """What `vectorize` makes of a `kernel`. It runs as if it were the user's code."""
    arrays = np.broadcast_arrays(*args)
    flat = [np.ravel(array) for array in arrays]
    results = [kernel(*[each[at] for each in flat]) for at in range(np.size(arrays[0]))]  # type: ignore[name-defined]  # noqa: F821
    return np.reshape(np.array(results), np.shape(arrays[0]))[()]
