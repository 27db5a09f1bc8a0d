"""A composite stands in for its function, so nothing that a program can observe may differ."""

import collections
import inspect
import re

import numpy as np
import pytest
import scipy

from tapec_runtime import validation
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Composite
from tests.rules.programs import RULES, calls, leaves
from tests.rules.variants import DTYPES, signature_of, variants

COMPOSITES = [name for name, rule in RULES.items() if isinstance(rule, Composite) or rule.overload]


def sharing(y, inputs):
    return [np.shares_memory(y, x) for x in inputs]


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_gives_the_same_values_types_and_views(name):
    for dtype in (np.float64, np.float32, np.complex128):
        for call in calls(RULES[name], dtype):
            rule = call.rule.fitting(len(call.sample.args), call.sample.kwargs)
            if call.sample.caller or not isinstance(rule, Composite):
                continue
            wanted, found = dict(leaves(call.result())), dict(leaves(call.result(rule.body)))
            assert list(found) == list(wanted)
            for path, want in wanted.items():
                got, context = found[path], f"{path} of {call.args} {call.keywords} in {dtype}"
                assert np.shape(got) == np.shape(want), context
                tolerance = 1e-4 if dtype is np.float32 else 1e-11
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=context)
                assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray), context
                assert sharing(got, call.inputs) == sharing(want, call.inputs), context
                if isinstance(want, np.ndarray | np.generic):
                    assert np.result_type(got) == want.dtype, context
                if isinstance(want, np.ndarray) and want.flags.c_contiguous:
                    assert got.flags.c_contiguous, f"layout: {context}"


def module_of(rule):
    parts = [getattr(rule, name, None) for name in ("body", "pullback")]
    parts += [*getattr(rule, "partials", ()), *getattr(rule, "transposes", {}).values()]
    return next(part for part in parts if part).__module__.rpartition(".")[2]


# Distributions, solvers and other objects are held to SciPy by tests of their own. The methods of
# all ufuncs come from one template.
_OBJECTS = """
    univariate multivariate interpolate tables grids sparse sparse_proxy iterative roots ode quad
    rotations series
"""
_TEMPLATES = re.compile(
    r"np\.(?!add|subtract|hypot|maximum|sin\.|linalg)\w+\.(at|outer|reduce|accum)"
)
FUNCTIONS = [
    name
    for name, rule in RULES.items()
    if module_of(rule) not in _OBJECTS.split() and not _TEMPLATES.match(name)
]


EITHER = inspect.Parameter.POSITIONAL_OR_KEYWORD


def misread(rule):
    """Yield each parameter that a rule has in another place than the library, or defaults apart."""
    theirs = signature_of(rule).parameters
    for each in filter(None, (rule, rule.overload)):
        for position, (name, ours) in enumerate(each.signature.parameters.items()):
            if name not in theirs or ours.kind in (ours.VAR_POSITIONAL, ours.VAR_KEYWORD):
                continue
            is_positional = max(ours.kind, theirs[name].kind) < inspect.Parameter.KEYWORD_ONLY
            if is_positional and list(theirs).index(name) != position:
                yield f"the place of {name}"
            defaults = ours.default, theirs[name].default
            is_open = any(d is None or d is np._NoValue or d is ours.empty for d in defaults)
            if not is_open and defaults[0] != defaults[1]:
                yield f"the default of {name}"
        for ours, other in zip(each.signature.parameters.values(), theirs.values(), strict=False):
            is_option = ours.kind == other.kind == EITHER and other.default is not other.empty
            if is_option and ours.name != other.name:
                yield f"{ours.name} for {other.name}"


def test_rules_read_their_arguments_as_the_librarys_signatures_do():
    found = {name: list(misread(RULES[name])) for name in FUNCTIONS}
    assert {name: faults for name, faults in found.items() if faults} == {}


UNCOVERED = "does not cover this call"
_OTHER_METRICS = "(?:braycurtis|canberra|dice|hamming|jaccard|jensenshannon|matching|yule"
_OTHER_METRICS += "|rogerstanimoto|russellrao|sokalsneath|mahalanobis|seuclidean)"
_LOST = "A setting is not finite, and which results stay so depends on the formula."

#: By function and variant, the calls that the library takes and the rule refuses, with the reason.
REFUSED = {
    (r"linalg\.(lu|\w+_banded|\w+_tridiagonal|block_diag|khatri_rao)", ".*axis more"): "a stack",
    (r"linalg\.lu_solve", "lu_and_piv: one axis more"): "a stack",
    (r"linalg\.(toeplitz|circulant|hankel|companion)", ".*axis more"): "from vectors",
    (r"linalg\.solve_toeplitz", "c_or_cr: one axis more"): "from vectors",
    (r"linalg\.lu", "a: (empty|no columns)"): "empty matrix",
    (r"linalg\.(cho|lu)_solve", r"\w+_and_\w+: zero.*"): "Singular",
    (r"linalg\.eigvals|np\.linalg\.cond", "[bx]: zeros"): "Singular",
    (r"linalg\.eig(vals)?h", r"type: (?!1$|np.int64\(1).*"): "type=1",
    (r"linalg\.eig(vals)?h", r"subset_by_\w+: \[\]|subset_by_index: 0"): UNCOVERED,
    (r"linalg\.eigh", "subset_by_value: 0"): UNCOVERED,
    (r"linalg\.qr", "mode: 'raw'"): "mode='raw'",
    (r"linalg\.solveh_banded", "ab: one axis fewer"): UNCOVERED,
    (r"np\.linalg\.norm", "x: (empty|no columns)"): UNCOVERED,
    (r"np\.linalg\.matrix_norm", "x: no columns"): UNCOVERED,
    (r"np\.linalg\.tensorsolve", r"axes: \(0, 0\)"): UNCOVERED,
    (r"np\.(polymul|roots)", "(a1|p): (zero first|zeros)|a1: bool"): "leading zero",
    (r"np\.polydiv", "u: (zero first|zeros|bool)"): "vanishing coefficient",
    (r"np\.polydiv", "u: one axis more"): "one dimension",
    (r"np\.polydiv", "v: (inf|zero first|zeros|bool)"): "Singular",
    (r"np\.polyfit", "x: bool|deg: 9"): "rank-deficient",
    (r"np\.(var|std)", "dtype: <class 'int'>"): "integers",
    (r"np\.(tri[lu]|rot90)", "k: 1.5"): "whole",
    (r"np\.array_split", "ary: list"): "a list's rows",
    (r"np\.fromiter", "count: -2"): "count",
    (r"np\.histogram(dd)?", r"bins: (array\()?\[\].*|sample: empty"): UNCOVERED,
    (r"np\.cumulative_\w+", r"axis: \(0,\)"): UNCOVERED,
    (r"np\.(kaiser|rollaxis)", r"(M|start): \d\.\d"): UNCOVERED,
    (r"np\.tile", r"reps: array\(\[ True.*"): UNCOVERED,
    (r"ndarray\.astype", "casting: 'same_value'"): UNCOVERED,
    (r"cmath\.log", "z: (zero.*|bool)"): UNCOVERED,
    (r"special\.multigammaln", r"d: (0|-\d)"): "1 or more",
    (r"fft\.\w+n", r"axes: \(\)|s: \[True, True\]"): UNCOVERED,
    (r"fft\.(irfft|hfft)", "n: 0"): UNCOVERED,
    (r"fft\.irfft2", "x: one column"): UNCOVERED,
    (r"ndimage\.(map_coordinates|shift)", "input: (int|uint8)"): "integers",
    (r"ndimage\.map_coordinates", "input: (empty|no columns)"): UNCOVERED,
    (r"ndimage\.shift", "shift: one axis more"): UNCOVERED,
    (r"signal\.\w+2d", r"in\d: (empty|no columns)"): UNCOVERED,
    (r"signal\.fftconvolve", "in1: one column"): UNCOVERED,
    (r"signal\.filtfilt", "x: no columns"): UNCOVERED,
    (r"integrate\.trapezoid", r"x: ([-\d.]+|np\.int64.*|one column|one axis fewer)"): UNCOVERED,
    (r"spatial\.distance\.[cp]dist", f"metric: '({_OTHER_METRICS})'"): "The distance",
    (r"spatial\.distance\.cdist", "metric: '(s|minkowski|c\\w+)'"): "with these arguments",
    (r"spatial\.distance\.(cdist|chebyshev)", "(X.|u|v): nan"): "skips a NaN",
    (r"spatial\.distance\.cdist", "VI: (empty|no columns|one .*|shorter)"): "square matrix",
    (r"spatial\.distance\.\w*euclidean", "[uv]: one axis more"): "a stack",
    (r"spatial\.distance\.cosine", "[uv]: (uint8|bool)"): "overflows",
    (r"spatial\.distance\.squareform", "X: one axis fewer"): UNCOVERED,
}

#: The calls on which a rule departs from the library, and why that is left so.
DEPARTURES = {
    (r"np\.pad", "mode: 'empty'"): "The margin is whatever was in memory.",
    (r"signal\.lfilter", "x: (empty|no columns)"): "So is the final state.",
    (r"linalg\.eigh", "a: bool"): "At a tie, any basis of eigenvectors will do.",
    (r"np\.histogram", "weights: uint8"): "The counts overflow, and carry no derivative.",
    (r"ndimage\.shift", "(shift|cval): (nan|.?inf.*)|input: (empty|no columns)"): "SciPy crashes.",
    (r"ndimage\.shift", "shift: uint8"): "SciPy negates it, which overflows.",
    (r"ndimage\.\w+", "input: bool"): "The result is of bools, and carries no derivative.",
    (r"np\.(mean|var|std)", "where: 1.5"): "NumPy's count truncates the mask.",
    (r"np\.apply_over_axes", "a: list|axes: None"): "Trying it would call the user's function.",
    (r"np\.piecewise", "x: (empty|no columns)"): "Trying it would call the user's function.",
    (r"np\.unwrap", "period: (0|nan|.?inf.*|zero.*|bool)"): _LOST,
    (r"np\.(gradient|kaiser|geomspace|polydiv)", "(varargs|beta|start|v): (nan|.?inf.*)"): _LOST,
    (r"signal\.oaconvolve", "in.: (nan|.?inf.*)"): "With `axes`, a gap spoils the whole line.",
    (r"linalg\.lu_solve", "lu_and_piv: nan"): "How far it spreads depends on the LAPACK.",
    (r"np\.linalg\.cond", "x: (nan|.?inf.*)"): "Some versions raise, and some give NaN.",
    (r"signal\.lfilter(_zi)?", "(a|b|zi): (nan|inf)"): _LOST,
}


def pinned(table, name, variant):
    matches = (key for key in table if re.fullmatch(key[0], name.removeprefix("scipy.")))
    return next((table[key] for key in matches if re.fullmatch(key[1], str(variant))), None)


def is_narrow(variant, wanted, function):
    """Tell whether the library computes a part in the precision of its narrow data."""
    if variant.change not in ("float32", "float16"):
        return variant.change == "'f4'"
    return difference(variant.widened().outcome(function), wanted, 1e-13, False) is not None


def difference(found, wanted, tolerance, in_dtype=True):
    """Return how two results differ, if they do. Which of inf and NaN comes out is left open."""
    found, wanted = dict(leaves(found)), dict(leaves(wanted))
    if list(found) != list(wanted):
        return "structure"
    for path, want in wanted.items():
        got, dtype = found[path], np.result_type(want)
        if np.shape(got) != np.shape(want):
            return f"shape {np.shape(got)} for {np.shape(want)}"
        bound = max(tolerance, 300 * np.finfo(dtype).eps if dtype.kind in "fc" else 0)
        finite = np.isfinite(want)
        a, b = (np.where(finite, each, 0) * np.float64(1) for each in (got, want))
        is_close = np.allclose(a, b, bound, bound * np.max(np.abs(b), initial=1))
        if not is_close or np.any(np.isfinite(got) != finite):
            return f"{got} for {want}"
        if in_dtype and dtype.kind in "fc" and np.result_type(got) != dtype:
            return f"{np.result_type(got)} for {dtype}"
    return None


def fault_of(name, rule, variant):
    """Return how a composite, run as the tape runs it, departs from its function on one call.

    That is "rejected" if both raise alike, and "refused" if it is refused as `REFUSED` says.
    """

    def composite(*args, **kwargs):
        return validation.validated(rule.function, args, kwargs, lambda: rule.body(*args, **kwargs))

    wanted = variant.outcome(rule.function, rule.writes)
    found = variant.outcome(composite, rule.writes)
    if isinstance(wanted, Exception):
        return "rejected" if isinstance(found, type(wanted)) else f"{found!r} for {wanted!r}"
    reason = pinned(REFUSED, name, variant)
    if reason and isinstance(found, NoRuleError) and re.search(reason, found.cause):
        return "refused"
    if isinstance(found, Exception):
        return repr(found)[:90]
    if not is_narrow(variant, wanted, rule.function):
        return difference(found, wanted, 1e-10, variant.change not in DTYPES)
    return difference(found, wanted, 2e-2 if variant.change == "float16" else 1e-5, False)


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.0"
    or np.lib.NumpyVersion(scipy.__version__) < "1.17.0",
    reason="older versions have other accidents at these edges, and some corrupt their heap",
)
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name in COMPOSITES])
def test_a_composite_follows_its_function_through_every_variant(name, monkeypatch):
    monkeypatch.setattr(validation, "_accepted", set())
    outcomes = collections.defaultdict(set)
    for variant in variants(RULES[name]):
        rule = RULES[name].fitting(len(variant.args), variant.kwargs)
        is_direct = isinstance(rule, Composite) and not variant.sample.caller
        if is_direct and variant.fits(rule) and not pinned(DEPARTURES, name, variant):
            outcomes[str(variant)].add(fault_of(name, rule, variant))
    faults = {label: found - {None, "rejected", "refused"} for label, found in outcomes.items()}
    assert {label: found for label, found in faults.items() if found} == {}
    taken = [label for label, found in outcomes.items() if found - {"rejected"}]
    refused = [label for label in taken if "refused" in outcomes[label]]
    assert set(refused) == {label for label in taken if pinned(REFUSED, name, label)}
