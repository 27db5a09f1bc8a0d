"""Multiples of their argument, in which numbers of unlike dtypes join."""

import numpy as np

READINGS = np.array([1.5, 2.25, 0.125], np.float32)
COUNTS = np.array([1, 2, 100], np.int8)
STAMP = 1.7e9 + 1


def elapsed(x):
    stamp = STAMP
    for i in range(3):
        if READINGS[i] > 5:
            stamp = READINGS[i]
    return x * (stamp - 1.7e9)


def sum_of_nothing(x):
    total, result = 0.0, 0.0
    for i in range(3):
        if READINGS[i] > 5:
            total += READINGS[i]
        result += x * (total + STAMP - 1.7e9)
    return result


def largest(x):
    return sum(x * (max(READINGS[i], STAMP) - 1.7e9) for i in range(3))


def two_precisions(x):
    total = 0.0
    for i in range(3):
        v = READINGS[i] if READINGS[i] > 2 else np.float64(STAMP)
        total += x * float((v + 1e-3) - v)
    return total


def table(x):
    return sum(x * float((STAMP, READINGS[0])[i] + 1 - STAMP) * (i == 0) for i in range(2))


def array_made_of_it(x):
    stamp = READINGS[0] if READINGS[0] > 5 else STAMP
    return x * (np.array([stamp, stamp])[0] + np.full(2, stamp)[1] - 3.4e9)


def array_or_number(x):
    stamp = STAMP
    for i in range(3):
        if READINGS[i] > 5:
            stamp = stamp + READINGS
    return x * np.sum(np.abs(stamp) - 1.7e9)


def beyond_float32(x):
    v = 1e60 * x
    for i in range(3):
        if READINGS[i] > 5:
            v = READINGS[i] * x
    return v * 1e-20


def int_that_a_float_would_round(x):
    total = 0.0
    for i in range(3):
        v = 2**60 + 1 if READINGS[i] > 1 else 1.5
        total += x * (v - 2**60 if v > 2 else v)
    return total


def narrow_int(x):
    total = 0.0
    for i in range(2):
        v = COUNTS[i] if i else 100
        total += x * int(v + v)
    return total


def bool_or_float(x):
    total = 0.0
    for i in range(3):
        v = READINGS[i] > 1 if i != 1 else 1.5
        total += x * float(v + v)
    return total


def real_or_complex(x):
    total = 0.0
    for i in range(3):
        total += x * (1j if READINGS[i] > 5 else 2.0)
    return total


def truncating_array(x):
    total = 0
    for i in range(3):
        if READINGS[i] > 5:
            total += READINGS[i]
    levels = np.full(2, total)
    levels[0] = 7.5
    return levels[0] * x


def two_names_for_int64(x):
    total = 0.0
    for i in range(3):
        v = np.longlong(2) if i == 0 else np.long(3) if i == 1 else READINGS[i]
        total += x * float(v + v)
    return total
