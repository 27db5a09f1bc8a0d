"""Every public callable of NumPy is accounted for, so that a gap is a decision."""

import cmath
import math

import numpy as np
import pytest

from tapec_runtime import registry
from tests.rules.function_table import PAGE, UNSUPPORTED, page

# These take sizes, integers, text or settings, so a value with a derivative has no way in.
TAKES_NO_FLOATS = """
    bartlett base_repr binary_repr blackman broadcast_shapes busday_count busday_offset
    datetime_as_string datetime_data diag_indices einsum_path empty eye fromfile fromfunction
    fromregex fromstring genfromtxt get_include get_printoptions getbufsize geterr geterrcall
    hamming hanning identity indices info is_busday isdtype isnat issubdtype load loadtxt
    mask_indices mintypecode ones printoptions promote_types ravel_multi_index set_printoptions
    setbufsize seterr seterrcall show_config show_runtime test tri tril_indices triu_indices
    typename unravel_index zeros
    bytes_ busdaycalendar character complexfloating datetime64 dtype errstate finfo flatiter
    flexible floating generic iinfo inexact integer ndindex number signedinteger str_ timedelta64
    ufunc unsignedinteger vectorize LinAlgError
"""
# The tape follows `flat` with a class of its own. The rest are remnants of NumPy 1.
NEEDS_NO_RULE = [
    f"np.ndarray.{name}" for name in ("flat", "itemset", "newbyteorder", "ptp", "tostring")
]


def public_callables():
    for prefix, owner in (
        ("np", np),
        ("np.linalg", np.linalg),
        ("np.fft", np.fft),
        ("np.ndarray", np.ndarray),
        ("math", math),
        ("cmath", cmath),
    ):
        for name in dir(owner):
            if not name.startswith("_") and (owner is np.ndarray or callable(getattr(owner, name))):
                yield f"{prefix}.{name}", getattr(owner, name)


def test_every_public_callable_has_a_rule_or_a_reason():
    excused = {name for names in UNSUPPORTED.values() for name in names.split()}
    known = [function for name, function in public_callables() if name in excused]
    missing = [
        name
        for name, function in public_callables()
        if registry.lookup(function) is None
        and name.rpartition(".")[2] not in TAKES_NO_FLOATS.split()
        and name not in NEEDS_NO_RULE
        and not any(function is alias for alias in known)
    ]
    assert not missing


def test_nothing_listed_as_unsupported_has_a_rule():
    excused = {name for names in UNSUPPORTED.values() for name in names.split()}
    assert not [name for name, f in public_callables() if name in excused and registry.lookup(f)]


CONSTANTS = {
    registry.name_of(rule.function): rule.function
    for _, rule in registry.entries()
    if isinstance(rule, registry.Nondifferentiable)
    and any(rule.function is function for _, function in public_callables())
}


def attempts():
    matrix = np.array([[0.3, 1.4], [2.7, -0.6]])
    for x in (matrix, matrix[0], np.float64(0.3)):
        yield from ([x], [x, x * 0.83 + 0.41])


@pytest.mark.filterwarnings("ignore")
def test_no_function_marked_nondifferentiable_passes_a_value_through():
    moved, tried = [], 0
    for name, function in CONSTANTS.items():
        for args in attempts():
            if isinstance(function, np.ufunc) and len(args) != function.nin:
                continue
            try:
                before, after = function(*args), function(*[x + 1e-7 for x in args])
                changed = not np.array_equal(np.asarray(before, float), np.asarray(after, float))
            except (TypeError, ValueError, AttributeError):
                continue
            tried += 1
            if changed and not isinstance(before, str) and function is not np.empty_like:
                moved.append(name)
    assert tried > len(CONSTANTS)
    assert not moved


def test_the_table_of_functions_is_current():
    pytest.importorskip("scipy")
    stale = "Run `python -m tests.rules.function_table`."
    assert PAGE.read_text(encoding="utf-8") == page(), stale
