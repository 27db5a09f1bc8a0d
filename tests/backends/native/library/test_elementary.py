import ctypes
import functools
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from tapec.backends.native import library
from tapec.backends.native.library import coefficients
from tapec.backends.native.library.builder import I64, POINTER, VOID, Builder, Type
from tapec.backends.native.loading import jit

ULPS = 4
BINARY = {"logaddexp", "power", "whole_power", "arctan2", "hypot"}
# Every lane of a whole power has the same exponent.
LANEWISE = [name for name in library.ELEMENTARY if name != "whole_power"]
HOST = jit.host()
TARGETS = {"host": HOST}
if HOST.is_x86:  # The oldest x86-64 has no fused multiply-add.
    TARGETS["baseline"] = HOST._replace(cpu="x86-64", features="")
WIDER = {"f32": np.float64, "f64": np.longdouble}
DTYPES = {"f32": np.float32, "f64": np.float64}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def mapping_text(names, type_, target):
    """Return a module with a loop over arrays for each function."""
    loops = []
    for name in names:
        b = Builder(target)
        n, out, x, y = b.parameter(I64), *(b.parameter(POINTER) for _ in range(3))
        with b.loop(0, n // (type_.lanes or 1)) as i:
            operands = [p.offset(type_, i).load(type_) for p in (x, y)[: 1 + (name in BINARY)]]
            out.offset(type_, i).store(b.call(type_, f"tapec.{name}.{type_.suffix}", *operands))
        b.finish()
        loops.append(b.define(f"map_{name}", VOID, internal=False))
    return library.link("\n".join(loops), target)


@functools.cache
def compiled(type_, target):
    return jit.load(jit.compile_object(mapping_text(library.ELEMENTARY, type_, target), target))


def apply(name, operands, kind="f64", lanes=4, target=HOST):
    size = len(operands[0])
    padded = [np.resize(np.asarray(x, DTYPES[kind]), size + -size % 16) for x in operands]
    out = np.empty_like(padded[0])
    address = compiled(Type(kind, lanes), target).address(f"map_{name}")
    loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)(address)
    loop(len(out), out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data)
    return out[:size]


def with_neighbours(x):
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    return np.concatenate([x, -x])


def edges(dtype):
    info = np.finfo(dtype)
    small = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 2, 3]
    return with_neighbours(
        np.array([*small, 1 / info.eps, 2 / info.eps, info.max, np.inf, np.nan], dtype)
    )


def samples(name, dtype, rng, n):
    """Return operands from the whole range, crowded where the algorithms are weakest."""
    info = np.finfo(dtype)
    anything = rng.integers(256, size=n * info.dtype.itemsize, dtype=np.uint8).view(dtype)
    anything = np.where(np.isnan(anything), np.nan, anything)  # NumPy's NaNs are quiet.
    log_max, log_min = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    spread = rng.choice([-1, 1], n) * 2.0 ** rng.uniform(-60, 45, n)
    turns = (
        np.round(2.0 ** rng.uniform(0, 42, n // 8)).astype(np.longdouble)
        * 2
        * np.arctan(np.longdouble(1))
    )
    x = np.concatenate(
        [
            anything,
            spread,
            1 + spread / 2**45,
            spread / 2**45 - 1,
            *(rng.uniform(-reach, reach, n) for reach in (1, 4, 40, 1100)),
            *(limit + rng.uniform(-2, 2, n // 4) for limit in (log_max, -log_max, log_min)),
            with_neighbours(turns.astype(dtype)),
            edges(dtype),
        ]
    ).astype(dtype)
    if name not in BINARY:
        return [x]
    first, second = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    # Exponents that take the power to anywhere between underflow and overflow.
    testing = rng.uniform(log_min, log_max, len(x)) / np.log(np.abs(x))
    others = [rng.permutation(x), testing, np.round(testing), x * rng.uniform(-2, 2, len(x))]
    return [
        np.concatenate([*[x] * len(others), first]),
        np.concatenate([*others, second]).astype(dtype),
    ]


def errors(name, operands, found, kind):
    """Return each result's error in ulps, which is infinite where its sign or class is wrong."""
    wide = [x.astype(WIDER[kind]) for x in operands]
    exact = 1 / (1 + np.exp(-wide[0])) if name == "expit" else getattr(np, name)(*wide)
    scale = np.abs(exact)
    if name == "logaddexp":  # As in NumPy, the gap is rounded and the two terms may cancel.
        top, gap = np.maximum(*wide), np.abs(np.subtract(*operands)).astype(exact.dtype)
        exact = np.where(np.isfinite(gap), top + np.log1p(np.exp(-gap)), exact)
        scale = np.fmax.reduce([scale, np.abs(top), np.abs(exact - top)])
    info, rounded = np.finfo(found.dtype), exact.astype(found.dtype)
    ulp = np.maximum(
        np.ldexp(WIDER[kind](info.eps), np.frexp(scale)[1] - 1), info.smallest_subnormal
    )
    ulp[scale == 0] = info.smallest_subnormal
    beyond = 2 * WIDER[kind](2.0 ** (info.maxexp - 1))  # Where infinity would be, were it a number.
    error = (
        np.abs(
            np.clip(found.astype(exact.dtype), -beyond, beyond) - np.clip(exact, -beyond, beyond)
        )
        / ulp
    )
    if name != "logaddexp":
        error[np.signbit(found) != np.signbit(exact)] = np.inf
    error[np.isinf(exact) & (found != rounded)] = np.inf
    error[np.isnan(found) | np.isnan(exact)] = np.inf
    error[np.isnan(found) & np.isnan(exact)] = 0
    return error


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize("name", LANEWISE)
def test_accuracy_over_the_whole_range(name, kind):
    if np.finfo(WIDER[kind]).nmant < np.finfo(DTYPES[kind]).nmant + 10:
        pytest.skip("long double is no wider than double here")
    operands = samples(name, DTYPES[kind], np.random.default_rng(0), 2000)
    for (label, target), lanes in itertools.product(TARGETS.items(), [None, 4]):
        found = apply(name, operands, kind, lanes, target)
        error = errors(name, operands, found, kind)
        worst = np.argmax(error)
        assert error[worst] <= ULPS, (label, lanes, [x[worst] for x in operands], found[worst])


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize("n", [0, 1, 2, 3, 7, 30, 63, 64, 65, 1001, -1, -2, -9, -64, -1001])
def test_whole_powers(n, kind):
    if np.finfo(WIDER[kind]).nmant < np.finfo(DTYPES[kind]).nmant + 10:
        pytest.skip("long double is no wider than double here")
    (x,) = samples("exp", DTYPES[kind], np.random.default_rng(0), 500)
    operands = [x, np.full_like(x, n)]
    for target, lanes in itertools.product(TARGETS.values(), [None, 4]):
        error = errors("power", operands, apply("whole_power", operands, kind, lanes, target), kind)
        assert error.max() <= ULPS, x[np.argmax(error)]


@pytest.mark.parametrize("name", LANEWISE)
def test_bits_depend_on_neither_the_width_nor_the_other_lanes(name):
    rng = np.random.default_rng(1)
    operands = samples(name, np.float64, rng, 200)
    order = rng.permutation(len(operands[0]))
    shuffled = apply(name, [x[order] for x in operands], lanes=8)
    np.testing.assert_array_equal(shuffled, apply(name, operands, lanes=4)[order])


@pytest.mark.parametrize("lanes", [None, 4])
@pytest.mark.parametrize("kind", DTYPES)
def test_the_results_that_people_compare_with_are_exact(kind, lanes):
    def check(name, expected, *operands):
        np.testing.assert_array_equal(apply(name, operands, kind, lanes), expected, err_msg=name)

    whole = np.arange(11.0)
    check("exp2", 2**whole, whole)
    check("log2", whole, 2**whole)
    check("log10", whole, 10**whole)
    bases, exponents = np.indices((16, 7)).reshape(2, -1)
    check("power", bases**exponents, bases, exponents)
    check("power", whole, whole**2, np.full(11, 0.5))
    check("exp", [1, 0], [0, -np.inf])
    check("log", [0], [1])
    check("sin", [0, 1, -1], [0, np.pi / 2, -np.pi / 2])
    check("cos", [1, -1], [0, np.pi])
    check("tanh", [0, 1, -1], [0, 30, -np.inf])
    check("expit", [0.5, 1, 0], [0, 50, -np.inf])


@pytest.mark.parametrize(
    "target",
    [
        jit.Target("arm64-apple-darwin", "apple-m1", ""),
        jit.Target("x86_64-pc-windows-msvc", "haswell", "+avx,+avx2,+fma"),
    ],
)
def test_other_platforms_compile(target):
    text = mapping_text(["sin", "power", "tanh"], Type("f64", target.vector_bytes // 8), target)
    assert "map_power" in jit.compile_object(text, target).exports


def test_the_coefficients_are_those_that_the_script_makes():
    pytest.importorskip("mpmath")
    script = runpy.run_path(str(Path(__file__).parents[4] / "tools" / "fit_polynomials.py"))
    assert script["source"]() + "\n" == Path(coefficients.__file__).read_text()
