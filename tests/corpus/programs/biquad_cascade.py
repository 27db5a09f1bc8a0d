"""Output error of cascaded second-order IIR sections that keep their own state."""

import numpy as np


class Biquad:
    def __init__(self, b, a):
        self.b, self.a = b, a
        self.z1 = self.z2 = 0.0

    def process(self, x):
        y = self.b[0] * x + self.z1
        self.z1 = self.b[1] * x - self.a[0] * y + self.z2
        self.z2 = self.b[2] * x - self.a[1] * y
        return y


def loss(sos, signal, wanted):
    stages = [Biquad(row[:3], row[3:]) for row in sos]
    out = []
    for sample in signal:
        for stage in stages:
            sample = stage.process(sample)
        out.append(sample)
    error = np.array(out) - wanted
    return 10 * np.log10(np.mean(error**2))


def make_args():
    x = np.random.default_rng(41).normal(size=30)
    sos = np.array([[0.2, 0.4, 0.2, -0.5, 0.25], [0.5, 0.1, -0.3, -0.2, 0.4]])
    return sos, x, np.convolve(x, np.ones(4) / 4)[:30]


WRT = (0,)
