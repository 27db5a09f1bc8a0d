"""Attitude drift of a biased gyroscope, integrated with a quaternion class."""

import numpy as np


class Quaternion:
    def __init__(self, w, v):
        self.w, self.v = w, v

    def __add__(self, other):
        return Quaternion(self.w + other.w, self.v + other.v)

    def __mul__(self, other):
        if isinstance(other, Quaternion):
            v = self.w * other.v + other.w * self.v + np.cross(self.v, other.v)
            return Quaternion(self.w * other.w - np.dot(self.v, other.v), v)
        return Quaternion(self.w * other, self.v * other)

    def __abs__(self):
        return np.sqrt(self.w**2 + np.dot(self.v, self.v))

    @property
    def unit(self):
        return self * (1 / abs(self))


def loss(bias, gain, rates, dt=0.1):
    q = Quaternion(1.0, np.zeros(3))
    for omega in rates:
        q = (q + q * Quaternion(0.0, gain * (omega - bias)) * (dt / 2)).unit
    return 1 - q.w**2


def make_args():
    rates = np.random.default_rng(44).normal(0.3, 0.8, (12, 3))
    return np.array([0.05, -0.02, 0.1]), np.array([1.02, 0.97, 1.05]), rates


WRT = (0, 1)
