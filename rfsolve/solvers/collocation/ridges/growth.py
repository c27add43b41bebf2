"""Choosing the next terms: those that a fit found significant, and their likely neighbours."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.geometry.partition import leaves
from rfsolve.results.expansion import Basis
from rfsolve.solvers.collocation.ridges import terms
from rfsolve.solvers.collocation.ridges.cloud import Cloud
from rfsolve.solvers.collocation.ridges.defects import Defect
from rfsolve.solvers.collocation.ridges.products import Products
from rfsolve.solvers.collocation.ridges.terms import Term
from rfsolve.symbolic.nodes import Symbol

# Solves for the residuals with random signs, whose scatter is the noise in the coefficients.
_RESAMPLINGS = 12
# A coefficient or a correlation is significant at this many times its noise.
SIGNIFICANT = 3.0
# The most candidates that are screened in one round, and at once.
_MOST_SCREENED, _SCREENED_AT_ONCE = 24_000, 2000
# Past this many, likely terms are too many to try.
_MOST_LIKELY = 8000


def coefficients_and_noise(fit: Fit) -> dict[Symbol, tuple[Host, Host]]:
    """Each symbol's coefficients, and how far the residual would scatter them were it noise."""
    factors, context = fit.factors, fit.system.context
    count, fetch = len(factors.weights), context.backend.to_host
    freedom = max(count - factors.system.elements[0].size, 1)
    residuals = fit.step.residuals * np.sqrt(count / freedom)
    draws = []
    for _ in range(_RESAMPLINGS):
        expansion, _ = factors.respond(residuals * context.rng.choice([-1.0, 1.0], count))
        draws += [piece.coefficients for piece in leaves(expansion.tree)]
    return {
        symbol: (fetch(own), np.sqrt(np.mean([fetch(draw[symbol]) ** 2 for draw in draws], axis=0)))
        for symbol, own in fit.pieces[0].coefficients.items()
    }


def supported(live: Mapping[Term, float], widening: bool = True) -> list[Term]:
    """The new terms with a live one just beneath them along every direction, likeliest first.

    Unless ``widening``, they are along no more directions than their parents.
    """
    present, likely = terms.closure(live), dict[Term, float]()
    steps: dict[Term, set[tuple[int, int]]] = defaultdict(set)
    for term in present:
        for i, own in term:
            for step in range(1, min(own, 2) + 1):
                steps[terms.raised(term, i, -step)].add((i, step))
    for parent in sorted(filter(None, live), key=live.__getitem__, reverse=True):
        allowed = (
            steps[terms.raised(parent, i, -1)]
            | steps[terms.raised(parent, i, -2)]
            | {(i, 1), (i, 2)}
            for i, _ in parent
        )
        for pair in sorted(set.intersection(*allowed)):
            is_wanted = widening or pair[0] in dict(parent)
            if is_wanted and (term := terms.raised(parent, *pair)) not in present:
                # A product's amplitude is about its parent's times that of its new factor.
                likely.setdefault(term, live[parent] * live.get((pair,), 0.0))
        if len(likely) > _MOST_LIKELY:
            break
    return sorted(likely, key=likely.__getitem__, reverse=True)


def screened(
    cloud: Cloud,
    defects: Sequence[Defect],
    parents: Iterable[Term],
    present: set[Term],
    frame: Host,
) -> tuple[list[Term], float]:
    """The parents' new neighbours that correlate with some residual, the strongest first.

    Also how many would do so by chance.
    """
    candidates: set[Term] = set()
    for parent in parents:
        candidates.update(terms.neighbours(parent, range(sum(frame.shape))))
        if len(candidates) > _MOST_SCREENED + len(present):
            break
    ordered, scores = sorted(candidates - present, key=len), dict[Term, float]()
    for start in range(0, len(ordered), _SCREENED_AT_ONCE):
        features = cloud.products(ordered[start : start + _SCREENED_AT_ONCE], frame)
        cloud.footprint.screen(features, max(len(defect.residuals) for defect in defects))
        best = np.max([_correlations(cloud, features, defect) for defect in defects], axis=0)
        scores.update(zip(features.terms, best.tolist(), strict=True))
    strong = [term for term, score in scores.items() if score > SIGNIFICANT]
    by_chance = len(scores) * len(defects) * math.erfc(SIGNIFICANT / 2**0.5)
    return sorted(strong, key=scores.__getitem__, reverse=True), by_chance


def _correlations(cloud: Cloud, features: Products, defect: Defect) -> Host:
    """Each feature's correlation with a residual, over its noise, for the symbol that it suits."""
    extent, xp, scores = cloud.form.extent, cloud.context.backend.xp, np.zeros(features.size)
    basis = Basis(features, extent.box, extent.axes, extent.axes)
    table, weighted = basis.at(defect.sample.points), defect.factors * defect.residuals
    weighted /= np.abs(weighted).max()
    for symbol in dict.fromkeys(jet.symbol for jet in defect.jets):
        rows = [row for row, jet in enumerate(defect.jets) if jet.symbol is symbol]
        matrix = basis.matrix(table, tuple(defect.jets[row].axes for row in rows), weighted[rows])
        sums, squares = (
            cloud.context.backend.to_host(xp.sum(m, axis=1)) for m in (matrix, matrix * matrix)
        )
        scores = np.fmax(scores, np.abs(sums) / np.sqrt(squares))
    return scores
