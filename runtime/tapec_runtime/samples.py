"""Describes the inputs on which the test suite checks a rule. Nothing is drawn here.

    samples=(ANY(2, 3), case(ANY(2, 3), axis=0), case(POSITIVE(), 2))

A `Draw` stands for a random array, and every draw in a sample is differentiated, even inside a
list or a keyword. All else is passed as it is. A lone draw is a call with one argument.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Draw(NamedTuple):
    """A random array with no ties, or a scalar if the shape is empty."""

    domain: Domain
    shape: tuple[int, ...]
    #: Conditions the values before the test begins, as by making a matrix positive definite.
    prepare: Callable[[Any], Any] | None = None


class Domain(NamedTuple):
    """The range of a draw's real part. Calling a domain with a shape gives a draw."""

    low: float
    high: float
    #: The rule is also checked with an imaginary part added.
    complex: bool = False

    def __call__(self, *shape: int, prepare: Callable[[Any], Any] | None = None) -> Draw:
        return Draw(self, shape, prepare)


ANY = Domain(-2.0, 2.0, complex=True)
REAL = Domain(-2.0, 2.0)
POSITIVE = Domain(0.3, 2.5)
RIGHT_HALF = Domain(0.3, 2.5, complex=True)
UNIT = Domain(0.1, 0.9)
CENTRAL = Domain(-0.8, 0.8, complex=True)


class Sample(NamedTuple):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: Called in place of the rule's function, which it uses.
    caller: Callable[..., Any] | None = None


def case(*args: Any, **kwargs: Any) -> Sample:
    """Describe a call of the rule's function."""
    return Sample(args, kwargs)


def via(caller: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Sample:
    """Describe a call of `caller`, say to fix the sign of an eigenvector or to use a method."""
    return Sample(args, kwargs, caller)


def over(*domains: Domain) -> tuple[Sample, ...]:
    """Describe calls of an elementwise function on scalars, and on arrays that broadcast."""
    shapes = [(2, 3)] if len(domains) == 1 else [(2, 1), (3,), (), (1, 3)]
    arrays = (domain(*shapes[position % 4]) for position, domain in enumerate(domains))
    return case(*arrays), case(*(domain() for domain in domains))
