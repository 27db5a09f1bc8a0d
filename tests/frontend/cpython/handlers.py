"""Scenarios with `try` and `with`: what is caught, what runs afterwards, and in which order."""

import contextlib
import math
import warnings

import numpy as np

from tests.frontend.cpython.harness import refused

_UNCAUGHT = refused("cannot catch this")
_ONLY_ONCE = refused("can be run again")


class _Unstable(ValueError):
    pass


def _checked(value):
    if value < 0:
        raise _Unstable(value)
    return math.sqrt(value)


def nothing_is_raised(x):
    total = 0.0
    for value in x:
        try:
            total += 1.0 / float(2.0 + value**2)
        except ZeroDivisionError:
            return np.inf
    return total


def a_helper_raises_on_some_passes(x):
    total = 0.0
    for value in x:
        try:
            total += value**3
            total += _checked(value)
        except ValueError:
            total -= value**2
        else:
            total *= 1.5
        finally:
            total += np.sin(value)
    return total


@_UNCAUGHT
def the_first_handler_that_fits(x):
    try:
        return _checked(x[1])
    except KeyError:
        return x[0]
    except (TypeError, _Unstable):
        return x[0] * x[2]
    except Exception:
        return x[2]


def errors_of_the_interpreter(x):
    total, table, items = 0.0, {"a": x[0]}, [x[1], x[2]]
    for k in range(4):
        try:
            item = items[k]
            total += item * (1.0 / (k - 1))
        except ZeroDivisionError:
            total *= x[0]
        except IndexError:
            total += x[1] ** 2
    try:
        total += table["b"]
    except KeyError:
        total += table["a"] ** 3
    try:
        total += math.log(x[1])
    except ValueError:
        total *= x[2]
    return total


@_UNCAUGHT
def an_error_of_a_library(x):
    matrix = np.diag(x)
    try:
        return np.linalg.cholesky(matrix).sum()
    except np.linalg.LinAlgError:
        return np.linalg.cholesky(matrix @ matrix).sum()


@_UNCAUGHT
def writes_before_an_error_stay(x):
    out = np.zeros(3)
    try:
        for i in range(5):
            out[i] = x[i] ** 2
            x[i] *= 2
    except IndexError:
        out[0] += x[2]
    return out @ x


def finally_overrides_and_jumps(x):
    total = 0.0
    for value in x:
        try:
            if value < 0:
                continue
            if value < 0.5:
                break
            total += value**2
        finally:
            total += np.cos(value)
    try:
        return total
    finally:
        total = 0.0


def an_error_that_no_handler_fits(x):
    try:
        return _checked(x[1])
    except KeyError:
        return 0.0
    finally:
        x[0] = 5.0


@_ONLY_ONCE
def raised_again_and_from_a_handler(x):
    try:
        try:
            return _checked(x[1])
        except ValueError as error:
            raise KeyError("no") from error
    except KeyError:
        try:
            try:
                return _checked(-x[0])
            except _Unstable:
                x[2] *= 3
                raise
        except ValueError:
            return x @ x


@_ONLY_ONCE
def prints_once_around_an_error(x):
    print("before")
    try:
        total = 1.0 / float(x[0] - x[0])
    except ZeroDivisionError:
        print("caught")
        total = x[1] ** 2
    return total


def an_error_that_comes_only_later():
    scale = [1.0]

    def f(x):
        try:
            return x[0] ** 2 / 1 + 1.0 / scale[0] * x[1]
        except ZeroDivisionError:
            return x[2] ** 3

    yield f
    scale[0] = 0.0
    yield f
    scale[0] = 2.0
    yield f


@_UNCAUGHT
def state_is_changed_once_before_an_error():
    class Model:
        calls, last = 0, 0.0

    model, tally, random = Model(), np.zeros(2), np.random.default_rng(1)

    def f(x):
        model.calls += 1
        tally[0] += 1
        noise = random.normal()
        try:
            return np.linalg.cholesky(np.diag(x)).sum()
        except np.linalg.LinAlgError:
            model.last = noise
            return noise * (x @ x)

    yield f


def suppressed(x):
    total = x[0] ** 2
    with contextlib.suppress(ValueError):
        total += _checked(x[2])
        total += _checked(x[1])
        total += 100 * x[0]
    return total


class _Scaled:
    def __init__(self, holder, factor, swallows=False):
        self.holder, self.factor, self.swallows = holder, factor, swallows

    def __enter__(self):
        self.holder[0] = self.holder[0] * self.factor
        return self.factor**2

    def __exit__(self, kind, error, traceback):
        self.holder[0] = self.holder[0] + (1.0 if kind is None else self.factor)
        return self.swallows


def managers_of_the_user(x):
    holder = [x[0]]
    with _Scaled(holder, x[1]) as square, _Scaled(holder, square, swallows=True):
        holder[0] = np.sin(holder[0])
        holder[0] += _checked(x[1])
    return holder[0]


def a_return_from_inside_a_manager(x):
    holder = [x[0]]

    def inner():
        with _Scaled(holder, x[2]):
            return holder[0] ** 2

    return inner() * holder[0]


@contextlib.contextmanager
def _shifted(array, by):
    array += by
    try:
        yield array * 2
    finally:
        array -= by**2


@_UNCAUGHT
def a_generator_as_a_manager(x):
    y = x * 1.0
    with _shifted(y, x[0]) as twice:
        total = twice @ y
    with contextlib.suppress(ValueError), _shifted(y, x[2]):
        total += _checked(x[1])
    return total + y @ y


def managers_of_libraries(x):
    with np.errstate(all="ignore"), contextlib.nullcontext(2.0) as two, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return two * np.sum(x**3)


@_UNCAUGHT
def numpy_is_asked_to_raise(x):
    try:
        with np.errstate(invalid="raise"):
            return np.sum(np.sqrt(x))
    except FloatingPointError:
        return np.sum(x**3)


def settings_are_changed_and_put_back(x):
    old = np.seterr(invalid="ignore")
    roots = np.sqrt(x)
    np.seterr(**old)
    return np.sum(np.where(x > 0, roots, x)) * len(set(range(3)))
