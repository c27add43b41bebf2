"""Derivatives in the inputs, carried through an activation in closed form, and their adjoint.

A layer's units travel with a few *channels*: their values, and linear operators applied to them.
Affine maps act on each channel alone, so only the activation mixes channels. A sum such as
∂t - Δ needs one channel and those of its lower derivatives, not one for each of its terms.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TypeAlias

from rfsolve.arrays import Array
from rfsolve.models.activations import Profile

Derivative: TypeAlias = tuple[int, ...]
"""The sorted columns that a partial derivative is along."""

Operator: TypeAlias = tuple[tuple[Derivative, float], ...]
"""Derivatives with constant coefficients. Only ``VALUE`` has a term of order zero."""

Channels: TypeAlias = dict[Operator, Array]
"""Some operators applied to a layer's units, each as units by points."""

_Products: TypeAlias = list[tuple[float, Operator, Operator]]


def plain(derivative: Derivative) -> Operator:
    """The operator that is one derivative."""
    return ((derivative, 1.0),)


VALUE = plain(())


def _splits(derivative: Derivative) -> Iterator[tuple[int, Derivative, Derivative]]:
    """Each way to share a derivative between two factors, with its binomial coefficient."""
    orders = {column: derivative.count(column) for column in derivative}
    for taken in itertools.product(*(range(order + 1) for order in orders.values())):
        left = tuple(c for c, k in zip(orders, taken, strict=True) for _ in range(k))
        right = tuple(c for c, k in zip(orders, taken, strict=True) for _ in range(orders[c] - k))
        yield math.prod(map(math.comb, orders.values(), taken)), left, right


@lru_cache(maxsize=4096)
def leibniz_rule(operator: Operator) -> _Products:
    """The terms ``(c, A, B)`` of L(f g) = Σ c (A f) (B g)."""
    inner = [
        (coefficient * count, plain(left), plain(right))
        for derivative, coefficient in operator
        for count, left, right in _splits(derivative)
        if left and right
    ]
    return list(dict.fromkeys([(1.0, VALUE, operator), (1.0, operator, VALUE)])) + inner


@lru_cache(maxsize=4096)
def chain_rule(operator: Operator) -> _Products:
    """The terms ``(c, A, B)`` of L σ(z) = Σ c (A σ'(z)) (B z): Faà di Bruno's recurrence."""
    return [(1.0, VALUE, operator)] + [
        (coefficient * count, plain(left), plain(derivative[:1] + right))
        for derivative, coefficient in operator
        for count, left, right in _splits(derivative[1:])
        if left
    ]


def channels_for(operators: Iterable[Operator]) -> list[Operator]:
    """The operators, with all that they need to pass an activation; ``VALUE`` comes first."""
    needed = (part for operator in operators for _, part, _ in leibniz_rule(operator))
    return list(dict.fromkeys([VALUE, *needed]))


class Activated:
    """σ(z) for the channels of z, given σ's derivatives at the values of z."""

    def __init__(self, profile: Profile, arguments: Channels) -> None:
        self._profile, self._arguments = profile, arguments
        self._known: dict[tuple[Operator, int], Array] = {}

    def channel(self, operator: Operator, order: int = 0) -> Array:
        """An operator applied to σ^(order)(z)."""
        if (operator, order) not in self._known:
            self._known[operator, order] = self._compute(operator, order)
        return self._known[operator, order]

    def _compute(self, operator: Operator, order: int) -> Array:
        if operator == VALUE:
            return self._profile(order)
        total: Channels = {}
        for scale, outer, inner in chain_rule(operator):
            _add(total, operator, scale, self.channel(outer, order + 1), self._arguments[inner])
        return total[operator]

    def pull_back(self, sensitivities: Mapping[Operator, Array]) -> Channels:
        """Turn sensitivities to σ(z) into those to z, by Leibniz's rule on δσ = σ'(z) δz."""
        pulled: Channels = {}
        for operator, sensitivity in sensitivities.items():
            for scale, outer, inner in leibniz_rule(operator):
                _add(pulled, inner, scale, self.channel(outer, 1), sensitivity)
        return pulled


def _add(totals: Channels, key: Operator, scale: float, left: Array, right: Array) -> None:
    """Add a scaled product to one of the totals, with a single temporary."""
    product = left * right
    if scale != 1:
        product *= scale
    if key in totals:
        totals[key] += product
    else:
        totals[key] = product
