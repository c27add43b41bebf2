"""Whether noise can explain how far a fit misses its readings."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.geometry.placement import Quadrature
from rfsolve.problem.noise import PLAUSIBLE, greatest_squares
from rfsolve.problem.observations import Measurement, density_of
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Sum
from rfsolve.solvers.fitting.misfit import BETTER, UNEXPLAINED
from rfsolve.solvers.fitting.readings import VOLUME_NODES, Readings

# A stated noise is often rough, and no model is perfect. It may be too small by this factor.
_UNDERSTATED = 2.0
# A solve's error at the sensors may be so many times its estimate.
_MARGIN = 3.0
# A fit follows its readings if it leaves less than this share of their variance.
_FOLLOWING = 0.5
# Misfits have a pattern if neighbours correlate more than by chance, which is taken between these.
_PATTERN = 0.5, 0.8
# Fewer show none.
_LEAST_COUNT = 10


class Cost(NamedTuple):
    """Twice the negative logarithm of the posterior, and the least fall of it that counts."""

    value: float
    margin: float

    def is_below(self, other: Cost) -> bool:
        """Whether by more than rough solves could make it."""
        return self.value < other.value - other.margin


@dataclass(frozen=True, eq=False)
class _Miss:
    """That of one measurement, in units of any stated noise."""

    measurement: Measurement
    misfits: Host
    spread: float
    """The norm of the readings' deviations from their mean."""
    blur: float
    """That of the part which may be the solve's own error."""

    @property
    def is_stated(self) -> bool:
        return self.measurement.noise is not None

    @property
    def squares(self) -> float:
        return float(self.misfits @ self.misfits)

    @property
    def _least(self) -> float:
        return float(max(np.sqrt(self.squares) - self.blur, 0.0) ** 2)

    @property
    def excess(self) -> float:
        """The least factor by which the stated noise must be too small."""
        return float(self.is_stated * np.sqrt(self._least / greatest_squares(len(self.misfits))))

    def leaves(self, share: float) -> bool:
        """Whether it leaves more than so much of the readings' variance."""
        return self._least > share * self.spread**2

    @cached_property
    def has_pattern(self) -> bool:
        """Whether each misfit is much like that of the nearest reading, as noise is not."""
        if not self._least or len(self.misfits) < _LEAST_COUNT:
            return False
        from scipy.spatial import KDTree

        points = self.measurement.points - self.measurement.points[0]
        points /= np.ptp(points, axis=0) + UNDERFLOW
        pairs = self.misfits[KDTree(points).query(points, 2)[1]]
        threshold = np.clip(PLAUSIBLE * np.sqrt(2 / len(points)), *_PATTERN)
        return bool(pairs.prod(axis=1).sum() > threshold * self.squares)

    @property
    def is_most_of_the_signal(self) -> bool:
        return self.leaves(_FOLLOWING) and (self.excess > 1 if self.is_stated else self.has_pattern)

    @property
    def cost(self) -> Cost:
        """A noise that is not stated is that which the misfit shows."""
        if self.is_stated:
            return Cost(self.squares, (1 - BETTER) * self.squares)
        count = len(self.misfits)
        return Cost(count * float(np.log(self.squares + UNDERFLOW)), (1 - BETTER) * count)


class Verdict:
    """On an answer."""

    def __init__(self, problem: Problem, answer: Answer) -> None:
        self._problem, self.answer, self._misses = problem, answer, list[_Miss]()
        readings, terms = Readings(problem, has_priors=False), answer.error_terms
        misfits, factors = readings.linearised(answer.expansion)
        errors = readings.change(Sum(terms), factors) if terms else 0 * misfits
        for part, (measurement, rows) in zip(readings.parts, readings.rows.items(), strict=True):
            assert isinstance(measurement, Measurement)
            spread = float(np.linalg.norm(part.weights * (part.values - part.values.mean())))
            blur = _MARGIN * max(float(np.linalg.norm(errors[rows])), answer.error * spread)
            self._misses.append(_Miss(measurement, misfits[rows], spread, blur))

    @cached_property
    def cost(self) -> Cost:
        """With the regularisers."""
        rule, energy = Quadrature(VOLUME_NODES), 0.0
        for penalty in self._problem.penalties:
            sample, volume = penalty.region.nodes(rule), self._problem.domain.interior.nodes(rule)
            jets = self.answer.expansion.jets([jet.payload for jet in penalty.jets], sample.points)
            weights = sample.weights * density_of(penalty, float(volume.weights.sum()))
            energy += float(weights @ penalty.at(sample).linearise(jets)[0] ** 2)
        value, margin = np.sum([miss.cost for miss in self._misses], axis=0).tolist()
        return Cost(value + energy, margin + (1 - BETTER) * energy)

    def beats(self, other: Verdict) -> bool:
        """Whether it is clearly the better fit."""
        return self.cost.is_below(other.cost)

    @property
    def is_doubtful(self) -> bool:
        """Whether some misfit is not noise, so that another valley may be lower."""
        return any(
            miss.excess > 1 if miss.is_stated else miss.leaves(UNEXPLAINED) or miss.has_pattern
            for miss in self._misses
        )

    @property
    def misses_the_signal(self) -> bool:
        """Whether it leaves most of some readings' variance, and that is not noise."""
        return any(miss.is_most_of_the_signal for miss in self._misses)

    def complaint(self, has_one_valley: bool) -> str:
        """Why it is no answer, if it is none."""
        worst = max(self._misses, key=lambda miss: miss.excess)
        if worst.excess > _UNDERSTATED:
            count = len(worst.misfits)
            regulariser = ", the regulariser" if self._problem.penalties else ""
            return (
                f"the best fit that was found misses {worst.measurement} by "
                f"{np.sqrt(worst.squares / count):.3g} times their noise (chi-squared is "
                f"{worst.squares:.3g} for {count} values): check the model, the stated "
                f"noise{regulariser} and the guesses"
            )
        for miss in self._misses:
            if not has_one_valley and not miss.is_stated and miss.is_most_of_the_signal:
                return (
                    "the best fit that was found leaves most of the variance of "
                    f"{miss.measurement}, in a pattern that is not noise, and a better one may lie "
                    "elsewhere: check the model and the guesses, or state the noise"
                )
        return ""
