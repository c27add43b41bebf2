"""Bounds on random formulas hold all their values, and close in on them."""

import numpy as np
import pytest
from scipy import special

import rfsolve as rf
from rfsolve.problem.narrow.views import Boxes, View

SQUARE = rf.Box((-2, -2), (2, 2))
UNARY = (
    *(np.sin, np.cos, np.tanh, np.arctan, np.abs, np.negative, np.floor, special.erf),
    lambda a: np.exp(-(a**2)),
    lambda a: a**3,
    lambda a: a % 0.7,
    lambda a: 2 ** np.sin(a),
    lambda a: np.sqrt(1 + a * a),
    lambda a: np.log(0.1 + abs(a)),
    lambda a: 1 / np.cosh(np.arctan(a)),
    lambda a: np.real(np.exp(1j * a)),
)
BINARY = (
    *(np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.hypot, np.arctan2),
    lambda a, b: a / (0.3 + b**2),
    lambda a, b: rf.where((a < b) | (a > 1), a, -b),
)


def formula(rng, depth):
    if not depth:
        return SQUARE.coords[rng.integers(2)] * rng.normal() + rng.normal()
    if rng.random() < 0.5:
        return UNARY[rng.integers(len(UNARY))](formula(rng, depth - 1))
    return BINARY[rng.integers(len(BINARY))](formula(rng, depth - 1), formula(rng, depth - 1))


@pytest.mark.parametrize("is_tight", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_every_value_and_shrink_with_the_box(seed, is_tight):
    rng = np.random.default_rng(seed)
    view = View(formula(rng, 3).nodes, SQUARE.interior, is_tight)
    lower = rng.uniform(-2, 1, (40, 2))
    boxes = Boxes(lower, lower + 10 ** rng.uniform(-3, 0, lower.shape))
    shares = rng.random((50, 2))
    values = view.at(boxes.parts(shares, shares).lower).reshape(-1, 40, 50)
    low, high = view.bounds(boxes)
    assert (low <= values.min(axis=2) + 1e-12).all()
    assert (high >= values.max(axis=2) - 1e-12).all()
    assert np.median(view.widths(Boxes(lower, lower + 1e-9))) < 1e-6
