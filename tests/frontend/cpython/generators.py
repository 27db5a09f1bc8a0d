"""Scenarios with generator functions, which run only as far as they are asked to."""

import itertools

import numpy as np

from tests.frontend.cpython.harness import refused


def _levels(x, rate=0.9):
    level = 0.0
    for value in x:
        level = rate * level + np.tanh(value)
        yield level


def read_by_a_loop(x):
    total = 0.0
    for level in _levels(x, rate=x[0]):
        total += level * level
    return total


def read_by_builtins(x):
    stacked = np.array(list(_levels(x)))
    return sum(_levels(x)) * max(_levels(x, 0.1)) + stacked @ x


def interleaved_with_the_writes_of_its_reader(x):
    total = 0.0
    for i, level in enumerate(_levels(x)):
        x[(i + 1) % 3] *= level
        total += level
    return total


def left_early(x):
    def doubling():
        for i in range(3):
            x[i] *= 2
            yield x[i]

    for value in doubling():
        if value < 0:
            break
    return x @ x


def several_yields_and_a_return(x):
    def parts():
        yield x[0] ** 2
        if x[1] < 0:
            yield x[1] ** 3
            yield from _levels(x)
            return
        yield 100.0

    total = 1.0
    for part in parts():
        total = np.sin(total) + part
    return total


def endless(x):
    def powers():
        power = x[0]
        while True:
            yield power
            power = power * x[2]

    first = sum(itertools.islice(powers(), 4))
    return first * sum(itertools.takewhile(lambda power: power > 0.01, powers()))


@refused("only if one loop reads it")
def two_in_step(x):
    return sum(a * b for a, b in zip(_levels(x), _levels(x[::-1], 0.5), strict=True))


@refused("only if one loop reads it")
def advanced_by_hand(x):
    levels = _levels(x)
    first = next(levels)
    return first * sum(levels) + sum(levels)


def never_started(x):
    def noisy():
        print("started")
        yield x[0]

    noisy()
    return x @ x


@refused("cannot be compiled")
def cleans_up_when_it_is_left(x):
    def guarded():
        try:
            yield from x
        finally:
            x[2] *= 3

    for value in guarded():
        if value < 0:
            break
    return x @ x


@refused("`send`")
def is_sent_values(x):
    def averaging():
        mean = 0.0
        while True:
            mean = 0.5 * (mean + (yield mean))

    means = averaging()
    next(means)
    return sum(means.send(value) ** 2 for value in x)


@refused("cannot catch this")
def raises_part_of_the_way(x):
    def checked():
        for value in x:
            if value < 0:
                raise ValueError(value)
            yield value

    total = 0.0
    try:
        for value in checked():
            total += value**2
    except ValueError:
        total *= x[2]
    return total
