"""Sparse multi-indices: which degree a product has along each of a few directions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

Term: TypeAlias = tuple[tuple[int, int], ...]
"""Pairs of a direction and a positive degree, in order. The empty term is the constant."""


def degree(term: Term) -> int:
    """The total degree."""
    return sum(own for _, own in term)


def raised(term: Term, direction: int, step: int) -> Term:
    """The term with one degree changed, though not below zero."""
    degrees = dict(term)
    degrees[direction] = degrees.get(direction, 0) + step
    return tuple(sorted(pair for pair in degrees.items() if pair[1] > 0))


def dense(directions: Sequence[int], each: int, total: int) -> set[Term]:
    """All terms along some directions, up to a degree along each and a total degree."""
    terms: set[Term] = {()}
    for direction in directions:
        terms |= {
            raised(term, direction, step)
            for term in terms
            for step in range(1, min(each, total - degree(term)) + 1)
        }
    return terms


def among(directions: Sequence[int], most: int) -> set[Term]:
    """Products of degrees 1 and 2 along some directions, to as high a total degree as fits."""
    terms: set[Term] = set()
    for total in range(1, 2 * len(directions) + 1):
        if len(more := dense(directions, 2, total)) > most:
            break
        terms = more
    return terms


def beneath(term: Term) -> Iterator[Term]:
    """The terms of the same parity whose degrees are no higher, the term itself included."""
    choices = [[(i, lower) for lower in range(own, -1, -2)] for i, own in term]
    return (tuple(pair for pair in pairs if pair[1]) for pairs in itertools.product(*choices))


def closure(terms: Iterable[Term]) -> set[Term]:
    """The terms and all that are beneath them."""
    closed: set[Term] = set()
    for term in sorted(terms, key=degree, reverse=True):
        if term not in closed:
            closed.update(beneath(term))
    return closed


def deeper(terms: Iterable[Term]) -> list[Term]:
    """The next terms of the same parity along the same directions, in their parents' order."""
    return list(dict.fromkeys(raised(term, i, 2) for term in terms for i, _ in term))


def neighbours(term: Term, directions: Iterable[int]) -> Iterator[Term]:
    """The terms one or two degrees higher along one direction."""
    return (raised(term, direction, step) for direction in directions for step in (1, 2))
