"""Present value of a prepaying mortgage pool whose cash flows come from a generator."""

from itertools import accumulate
from operator import mul

import numpy as np


def cash_flows(balance, coupon, rates, speed):
    for left, market in zip(range(len(rates), 0, -1), rates):
        payment = balance * coupon / (1 - (1 + coupon) ** -left)
        balance = balance * (1 + coupon) - payment
        prepaid = balance * speed * (1 + 2 / np.pi * np.arctan(40 * (coupon - market)))
        balance -= prepaid
        yield payment + prepaid


def loss(rates, coupon, speed):
    discounts = accumulate((1 / (1 + r) for r in rates), mul)
    return sum(map(mul, cash_flows(100.0, coupon, rates, speed), discounts))


def make_args():
    return np.linspace(0.03, 0.06, 15), 0.05, 0.08


WRT = (0, 1, 2)
