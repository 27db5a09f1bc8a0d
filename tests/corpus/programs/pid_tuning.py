"""Tracking cost of a saturating PID loop around a lag with dead time."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gains:
    kp: float
    ki: float
    kd: float = 0.0


class PID:
    limit = 2.0

    def __init__(self, gains, dt):
        self.gains, self.dt = gains, dt
        self.integral = 0.0
        self.last = None

    def __call__(self, error):
        self.integral += error * self.dt
        rate = 0.0 if self.last is None else (error - self.last) / self.dt
        self.last = error
        u = self.gains.kp * error + self.gains.ki * self.integral + self.gains.kd * rate
        return max(-self.limit, min(self.limit, u))


def loss(gains, tau, dt=0.1):
    controller = PID(gains, dt)
    pipe = [0.0] * 3
    y = cost = 0.0
    for n in range(40):
        pipe.append(controller(1.0 - y))
        y += dt * (pipe.pop(0) - y) / tau
        cost += n * dt * abs(1.0 - y) * dt
    return np.log(cost)


def make_args():
    return Gains(kp=1.75, ki=1.1, kd=0.12), 1.4


WRT = (0, 1)
