"""Modes that no selection of terms need have, and that would amplify a residual unseen."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.problem.laws import Laws, factors_at
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes

# The waves that the equations sustain may have at most this share of the lowest mode's k².
_CLEAR = 0.9
_POINTS = 100


def amplification(problem: Problem, functions: Functions, rng: np.random.Generator) -> float:
    """How many times an error may exceed what its residual suggests. Raise if there is no bound."""
    extent, first = problem.domain.extent, int(problem.domain.extent.has_time)
    if not (laws := Laws.of(problem)):
        raise _unchecked("equations that change from place to place")
    for relation in problem.relations:
        if all(patch.kind == "boundary" for patch in relation.region.patches):
            _require_no_gain(relation, functions, rng)
    points, jets = (
        problem.domain.interior.draw(_POINTS, rng).points,
        nodes.unknown_jets(laws.terms.values()),
    )
    values = functions.jets([jet.payload for jet in jets], points) if jets else ()
    symbol = laws.frozen(points, dict(zip(jets, values, strict=True)))
    sides = extent.box.upper - extent.box.lower
    if first and laws.order(nodes.TIME):
        return float(np.exp(symbol.growth(sides[1:], 1 / sides[0], sides[0]).rate * sides[0]))
    waves = np.array([symbol.wavenumbers(axis, side) for axis, side in enumerate(sides[first:])])
    if not waves.any():
        return 1.0
    # The waves lie on an ellipsoid with those axes, and the lowest mode must lie outside it.
    lowest = np.pi / 2 * _given_ends(problem) / sides[first:]
    share = 1 / (((lowest[:, None] / (waves + UNDERFLOW)) ** 2).sum(axis=0).min() + UNDERFLOW)
    if share > _CLEAR:
        raise _unchecked("a reaction that outweighs the diffusion")
    return float(1 / (1 - share))


def _given_ends(problem: Problem) -> Host:
    """Along each axis, at how many ends the boundary has only values given."""
    assert problem.domain.extent.solid is not None
    counts = np.full(problem.domain.extent.solid.dimension, 2)
    counts[[axis for axis in problem.periods if axis >= 0]] = 0
    sloped = (r for r in problem.relations if any(jet.payload.axes for jet in r.jets))
    patches = [p for r in sloped for p in r.region.patches if p.kind == "boundary"]
    if any(not patch.plane for patch in patches):
        return np.zeros_like(counts)
    for axis, _ in {patch.plane for patch in patches if patch.plane}:
        counts[axis] = max(counts[axis] - 1, 0)
    return counts


def _require_no_gain(condition: Relation, functions: Functions, rng: np.random.Generator) -> None:
    """A wall whose inflow rises with the field binds modes of its own."""
    if len({len(jet.payload.axes) for jet in condition.jets}) < 2:
        return
    sample = condition.region.draw(_POINTS, rng)
    assert sample.normals is not None
    values = functions.jets([jet.payload for jet in condition.jets], sample.points)
    factors = factors_at(condition, sample, dict(zip(condition.jets, values, strict=True)))
    for symbol in {jet.payload.symbol for jet in condition.jets}:
        slopes = (
            factors.get(nodes.jet(symbol, (k,)), 0.0) * n for k, n in enumerate(sample.normals.T)
        )
        if np.any(sum(slopes) * factors.get(nodes.jet(symbol), 0.0) < 0):
            raise _unchecked(f"the gain in {condition}")


def _unchecked(cause: str) -> Stuck:
    return Stuck(
        f"past three dimensions, no check can rule out a resonance with {cause}: "
        "use a symmetry to lower the dimension"
    )
