"""`np.einsum`, as a chain of products of two factors.

The plan depends on the subscripts and ranks alone, so the compiler works it out in advance. A step
that is not a matrix product is a broadcast product and a sum, which fuses with its neighbours.
"""

from __future__ import annotations

import itertools
import string
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array, promoted
from tapec_runtime.samples import ANY, case

Axes = tuple[int, ...]
#: A factor's change of axes: subscripts that take diagonals, then axes to sum, an order, and axes
#: to add. None stands for nothing to do.
Move = tuple[str | None, Axes | None, Axes | None, Axes | None]
#: Two places in the list of factors, their moves, and subscripts to contract or None to multiply.
Step = tuple[int, int, Move, Move, str | None]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@composite(
    np.einsum,
    samples=[
        case("ij,ij->i", ANY(2, 3), ANY(2, 3)),
        case("ij,jk", ANY(2, 3), ANY(3, 2)),
        case("iij,j->i", ANY(2, 2, 3), ANY(3)),
        case("ii", ANY(3, 3)),
        case("kji,", ANY(2, 1, 3), ANY()),
        case("...ij, ...kj -> k...i", ANY(2, 1, 2, 3), ANY(2, 2, 3), optimize=True),
        case("ik,jl,kl->ji", ANY(2, 3), ANY(2, 2), ANY(3, 2)),
        case(ANY(2, 3), [..., 1], ANY(3, 2), [1, 0], [0, ...]),
    ],
)
def einsum(
    *operands: Any,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Any:
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:
        output = operands[-1] if len(operands) % 2 else None
        subscripts, arrays = spelled(operands[1::2], output), operands[:-1:2]
    factors = tuple(as_array(a) for a in arrays)
    if dtype is not None:
        factors = tuple(kernels.cast(factor, dtype) for factor in factors)
    elif len(factors) > 1:  # A step may sum or multiply narrow factors before it meets a wide one.
        factors = tuple(promoted(factor, *factors) for factor in factors)
    steps, last = einsum_plan(subscripts, tuple(np.ndim(factor) for factor in factors))
    for i, j, move_a, move_b, contraction in steps:
        a, b = _moved(factors[i], move_a), _moved(factors[j], move_b)
        product = a * b if contraction is None else kernels.contract(contraction, a, b)
        factors = (*factors, product)
    return _moved(factors[-1], last)


def _moved(a: Any, move: Move) -> Any:
    diagonal, summed, order, added = move
    if diagonal is not None:
        a = kernels.diagonals(a, diagonal)
    if summed is not None:
        a = np.sum(a, axis=summed)
    if order is not None:
        a = np.transpose(a, order)
    return a if added is None else np.expand_dims(a, added)


@nondifferentiable
def spelled(sublists: Any, output: Any) -> str:
    """Return the subscripts that einsum's lists of numbers stand for."""

    def term(sublist: Any) -> str:
        return "".join("..." if label is ... else _LETTERS[label] for label in sublist)

    return ",".join(map(term, sublists)) + ("" if output is None else f"->{term(output)}")


@nondifferentiable
def einsum_plan(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[Step, ...], Move]:
    """Return the steps, each of which appends a factor, and the move that finishes the last."""
    terms, output = _parse(subscripts, ndims)
    waiting = list(range(len(terms)))
    steps: list[Step] = []

    def needed_after(pair: tuple[int, int]) -> str:
        wanted = output + "".join(terms[k] for k in waiting if k not in pair)
        return _among(wanted, terms[pair[0]] + terms[pair[1]])

    while len(waiting) > 1:
        i, j = min(itertools.combinations(waiting, 2), key=lambda pair: len(needed_after(pair)))
        kept = needed_after((i, j))
        a, b = _among(terms[i], kept + terms[j]), _among(terms[j], kept + terms[i])
        if set(a) - set(b) and set(b) - set(a) and set(a) - set(kept):
            steps.append((i, j, _move(terms[i], a), _move(terms[j], b), f"{a},{b}->{kept}"))
            terms.append(kept)
        else:
            both = _among(a + b if len(a) >= len(b) else b + a, a + b)
            both = kept if len(kept) == len(both) else both
            steps.append((i, j, _move(terms[i], both), _move(terms[j], both), None))
            terms.append(both)
        waiting = [k for k in waiting if k not in (i, j)] + [len(terms) - 1]
    return tuple(steps), _move(terms[-1], output)


def _among(labels: str, allowed: str) -> str:
    """Return the allowed labels, once each, in order."""
    return "".join(label for label in dict.fromkeys(labels) if label in allowed)


def _move(term: str, target: str) -> Move:
    """Return the move after which a factor labelled `term` broadcasts as one labelled `target`."""
    distinct = _among(term, term)
    kept, ordered = _among(term, target), _among(target, term)
    summed = tuple(axis for axis, label in enumerate(distinct) if label not in target)
    trailing = target[target.index(ordered[0]) :] if ordered else ""
    added = tuple(axis for axis, label in enumerate(trailing) if label not in term)
    return (
        None if distinct == term else f"{term}->{distinct}",
        summed or None,
        None if kept == ordered else tuple(map(kept.index, ordered)),
        added or None,
    )


def _parse(subscripts: str, ndims: tuple[int, ...]) -> tuple[list[str], str]:
    """Return the labels of each operand and of the result, with letters for every ellipsis."""
    np.einsum(subscripts, *(np.ones((1,) * ndim) for ndim in ndims))  # NumPy's own complaints.
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    unnamed = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims, strict=True)]
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)[: max(unnamed)]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, unnamed, strict=True)]
    return terms, output.replace("...", spare)


@nondifferentiable
def solved_for(subscripts: str, side: int) -> str:
    """Return the subscripts that give a factor's cotangent from `g` and the other factor."""
    inputs, output = subscripts.split("->")
    terms = inputs.split(",")
    return f"{output},{terms[1 - side]}->{terms[side]}"


@linear(
    kernels.contract,
    "a",
    samples=[
        case("bij,bjk->bik", ANY(1, 2, 3), ANY(2, 1, 2)),
        case("ij,jk->ik", ANY(2, 3), ANY(3, 1), (1, 2)),
    ],
)
def contract_a(g: Any, subscripts: str, a: Any, b: Any, shape: Any = None) -> Any:
    return kernels.contract(solved_for(subscripts, 0), g, b, np.shape(a))


@linear(kernels.contract, "b")
def contract_b(g: Any, subscripts: str, a: Any, b: Any, shape: Any = None) -> Any:
    return kernels.contract(solved_for(subscripts, 1), g, a, np.shape(b))


@nondifferentiable
def diagonal_index(shape: tuple[int, ...], subscripts: str) -> tuple[Any, ...]:
    """Return the index that selects what `kernels.diagonals` does."""
    term, output = subscripts.split("->")
    grid = np.ix_(*(np.arange(shape[term.index(label)]) for label in output))
    return tuple(grid[output.index(label)] for label in term)


@linear(kernels.diagonals, "a", view="always", samples=[case(ANY(2, 3, 2), "iji->ij")])
def diagonals_a(g: Any, a: Any, subscripts: str) -> Any:
    return kernels.scatter(g, np.shape(a), diagonal_index(np.shape(a), subscripts))
