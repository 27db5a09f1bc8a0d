"""Overlap of a condensate with a target after split-step Fourier propagation."""

import numpy as np

x = np.linspace(-6, 6, 32, endpoint=False)
dx = x[1] - x[0]
k = 2 * np.pi * np.fft.fftfreq(x.size, d=dx)


def loss(trap_centre, g, dt=0.1):
    psi = np.exp(-(x**2) / 2).astype(np.complex128)
    psi /= np.sqrt(np.sum(np.abs(psi) ** 2) * dx)
    kinetic = np.exp(-0.5j * dt * k**2)
    for x0 in trap_centre:
        psi *= np.exp(-1j * dt * (0.5 * (x - x0) ** 2 + g * (psi * psi.conj()).real))
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
    target = np.pi**-0.25 * np.exp(-((x - 1) ** 2) / 2)
    return 1 - np.abs(np.vdot(target, psi) * dx) ** 2


def make_args():
    return np.linspace(0.2, 1.3, 12), 0.7


WRT = (0, 1)
