"""The rate at which disturbances grow during a pass, and the steps that it allows."""

from __future__ import annotations

import math

import numpy as np

from rfsolve.adapt.stepping.allowance import Allowance
from rfsolve.adapt.stepping.lines import Lines
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import EPSILON, UNDERFLOW
from rfsolve.discrete.radau import Radau

# The share of the tolerance for each step's error in a growing mode.
_GROWTH_SHARE = 0.05
# A step may be so many times as long as growth allows.
_OVERGROWN = 1.3
# Growth is looked at so many times over the span, and at most so many in one step, along which it
# is smooth. Factors that were made for less may converge, if what grows is too slight to slow them.
_LOOKS, _STEP_LOOKS = 10, 3
# What shows only in factors serves for this share of the span; any rate, for so many foldings.
_SHELF_LIFE, _SHELF_FOLDINGS = 0.2, 20.0


class GrowthBound:
    """A longer step would damp a mode that is still too small to show."""

    def __init__(self, span: tuple[float, float], rule: Radau, least: float) -> None:
        """Steps allow for a ``least`` rate."""
        self._first, self._span = span[0], span[1] - span[0]
        self._stages, self._least = rule.stages, least
        self.rate = 0.0
        """That of the last step to be judged."""

    @property
    def shelf_life(self) -> float:
        """For how long a rate that shows only in factors may serve."""
        return min(_SHELF_LIFE * self._span, _SHELF_FOLDINGS / (max(self.rate, 0.0) + UNDERFLOW))

    def longest(self, allowance: Allowance) -> float:
        """The length that keeps the error of Padé's approximant within an allowance."""
        s, factorial = self._stages, math.factorial
        pade = factorial(s) * factorial(s - 1) / (factorial(2 * s) * factorial(2 * s - 1))
        tol = max(allowance.tol * allowance.passed, EPSILON)
        foldings = min((_GROWTH_SHARE * tol / pade) ** (1 / (2 * s)), 0.8 * s)
        return float(foldings / (max(self.rate, self._least) + UNDERFLOW))

    def forbids(self, step: Step, allowance: Allowance) -> bool:
        """Whether a step is too long for the rate."""
        return step.length > _OVERGROWN * self.longest(allowance)

    def revise(self, lines: Lines, step: Step, peaks: list[int]) -> None:
        """Along a converged step, whose factors know the gain of a guess or of an older step.

        ``peaks`` are the checks at which it may be brief.
        """
        if lines.is_constant or not (looks := max(self._looks_due(step), bool(peaks))):
            return
        factors, stages = step.iteration.factors, step.rule.stages
        shift = abs(step.rule.shifts[0]) / step.length
        chosen = np.linspace(-1, stages - 1, min(looks, stages) + 1)[1:].round().astype(int)
        stencils = [*map(step.stencils[1].at, peaks), *map(step.stencils[0].at, chosen)]
        gains = [lines.gain(step.stack, stencil, shift) for stencil in stencils]
        factors.linearised, factors.looked = factors.linearised._replace(gain=gains[-1]), step.stop
        self.rate = max(self.rate, *(gain.rate for gain in gains))

    def _looks_due(self, step: Step) -> int:
        marks = np.floor(_LOOKS * (np.array([step.start, step.stop]) - self._first) / self._span)
        is_stale = self.rate * (step.stop - step.iteration.factors.looked) > _SHELF_FOLDINGS
        return int(np.clip(marks[1] - marks[0], is_stale, _STEP_LOOKS))
