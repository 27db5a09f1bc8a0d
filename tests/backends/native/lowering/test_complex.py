"""Complex numbers as machine code, against NumPy and the Python back end."""

import numpy as np
import pytest

import tapec
from tests.backends.native.comparison import agree, define, in_python, normal


def waves(*shape):
    return normal(*shape) + 1j * np.cos(3 * normal(*shape))


def impedance(x, frequencies):
    total = 0
    for w in frequencies:
        z = x[0] + 1 / (1j * w * x[1] + 1 / (x[2] + 2j))
        total += z * np.exp(-1j * w) - np.conj(z) ** 2
    return abs(total) + np.angle(total)


def transfer(x, phases):
    m = np.eye(2, dtype=complex)
    for phi in phases * x[0] + 0.1j * x[1]:
        m = m @ np.array([[np.cos(phi), -1j * np.sin(phi)], [x[2] * np.sin(phi), 1]]) / 2
    return np.sum(np.abs(m) ** 2)


def schroedinger(potential, start):
    psi = start.copy()
    for _ in range(4):
        psi[1:-1] += 0.1j * (psi[2:] - 2 * psi[1:-1] + psi[:-2] - potential[1:-1] * psi[1:-1])
        psi[0] = potential[0]
    return np.sum(psi.real * psi.imag)


def in_place(x, z):
    for i in range(1, len(z)):
        z[i] = z[i - 1] * x[i] / (2 - z[i])
    z[0] = 1j * x[0]
    return np.real(z @ z)


CASES = {
    impedance: lambda n: (np.array([1.0, 0.5, 2.0]), normal(n)),
    transfer: lambda n: (normal(3), normal(n)),
    schroedinger: lambda n: (normal(n), waves(n)),
    in_place: lambda n: (normal(n), waves(n)),
}


@pytest.mark.parametrize("f", CASES)
def test_complex_loops_are_machine_code(f):
    assert not in_python(agree(f, CASES[f](30), CASES[f](5)))


STEPS = [
    "np.fft.fft(z)",
    "np.fft.ifft(z, axis=0, norm='ortho')",
    "np.fft.fft(z, z.shape[1] + 3, norm='forward')[:, 3:]",
    "np.fft.irfft(np.fft.rfft(z.real) * z[0, 0], z.shape[1])",
    "np.fft.ifftshift(np.fft.fftshift(z, 0) * z)",
    "np.fft.ihfft(z.imag, 2 * z.shape[1] - 1)",
    "np.sqrt(z) + np.log(z)",
    "np.sinh(z) / np.cosh(z)",
    "np.where(np.isfinite(z), z, 0) * complex(x[0, 0], x[0, 1])",
    "np.tensordot(z, np.tensordot(x, z, (0, 0)), 1) / 9",
    "z * np.convolve(z[0], z[1], 'same')",
    "z * z.ravel()[3]",
]


@pytest.mark.parametrize("step", STEPS)
def test_complex_functions_in_a_loop(step):
    f = define(f"""def f(x, n):
    z = x + 0.5j * np.cos(x)
    for _ in range(n):
        z = 0.3 * ({step}) + 0.1j * x
    return np.sum(z.real * x + z.imag ** 2)
""")
    assert not in_python(agree(f, (normal(3, 8), 3), (normal(40, 7), 2)))


@pytest.mark.parametrize("name", ["sqrt", "log"])
def test_roots_and_logarithms_at_cuts_and_limits(name):
    f = tapec.jit(define(f"def f(z): return np.{name}(z)"), backend="native")
    parts = np.array([0, 5e-324, 1e-300, 1e-9, 0.6, 0.8, 1, 3, 1e300, np.inf])
    z = np.empty((20, 20), complex)
    z.real, z.imag = np.meshgrid(*[np.concatenate([parts, -parts])] * 2)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(f(z), getattr(np, name)(z), 1e-14, 1e-16 * (name == "log"))


def test_a_complex_gradient_and_a_callback():
    def f(z, scale):
        for _ in range(3):
            z = np.fft.fft(z * np.exp(scale * z / 9)) / 4 + z[::-1] * z / 7
        return np.sum(np.abs(z) ** 2)

    agree(f, (waves(8), 0.5j), (waves(12)[::2], np.complex128(0.2 + 1j)), wrt=(0, 1))


def test_pythons_complex_division_by_zero_raises():
    def f(x, c):
        for k in range(3):
            x = x * abs(1 / (c - k))
        return x

    agree(f, (2.0, 1 + 1j), (2.0, 1 + 0j))


def test_absorbing_a_complex_cotangent_leaves_a_real_product_real():
    def f(x):
        y = np.zeros(4)
        y[np.arange(3)] += np.angle(1 + 1j * x)
        return np.sum(y)

    x = normal(3)
    _, slope = tapec.jvp(f, backend="native")(x, tangent=np.ones(3))
    assert slope == pytest.approx(np.sum(1 / (1 + x**2)))
