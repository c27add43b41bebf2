"""What a march's errors are relative to: the fields' deviations over all time, as foreseen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Norm
from rfsolve.arrays import EPSILON, Host, measured_against
from rfsolve.problem.norms import balanced_sizes, error_scales, slight_unknowns
from rfsolve.problem.problem import Problem

# A multiplier is presumed to have this share of the size at which it would weigh as much as the
# others, until it proves to be so many times its own error.
_PRESUMED, _CLEAR = 0.3, 2.0
# A step that aliases an oscillating load may make the fields up to so many times too great.
_ALIASING = 5.0


class Moments(NamedTuple):
    """Over a share of the span: each symbol's mean, and each unknown's variance about those."""

    share: float
    means: Host
    variances: Host
    members: Host
    """Symbols by unknowns."""

    @classmethod
    def of(cls, norm: Norm, states: Host, weights: Host, share: float) -> Moments:
        """From states at some nodes."""
        means = weights @ states @ norm.averages
        return cls(share, means, weights @ norm.squares(states - means @ norm.levels), norm.members)

    def after(self, earlier: Moments | None) -> Moments:
        """Those of both times together."""
        if earlier is None:
            return self
        share, gap = self.share + earlier.share, self.means - earlier.means
        part = self.share / share
        within = (1 - part) * earlier.variances + part * self.variances
        variances = within + part * (1 - part) * gap**2 @ self.members
        return Moments(share, earlier.means + part * gap, variances, self.members)

    def including(self, part: Moments) -> Moments:
        """Those of the whole span, with no less variance than a part of it adds."""
        return self._replace(variances=np.maximum(self.variances, part.share * part.variances))

    def spreads(self) -> tuple[Host, Host]:
        """Each unknown's deviation, and its norm."""
        return np.sqrt(self.variances), np.sqrt(self.variances + self.means**2 @ self.members)

    @property
    def own_sizes(self) -> Host:
        """What errors are relative to, unless an unknown counts as zero."""
        return measured_against(*self.spreads())


@dataclass(frozen=True)
class Outlook:
    """What is known of the whole span, from an earlier pass or from one long step."""

    problem: Problem
    units: Host
    whole: Moments | None = None
    nonzero: frozenset[int] = frozenset()
    """Unknowns that are slight beside the others, but have proved not to be zero."""
    multipliers: frozenset[int] = frozenset()
    """Those that take up the others' errors, as a pressure does, even if they should be zero."""
    glimpse: Moments | None = None
    """Those to the end of the farthest step that was tried, which damps waves if it is too long."""
    is_aliased: bool = False
    """Whether the step that gave the whole was too long for an oscillation."""
    growth: float = 0.0
    """The mean rate of growth in an earlier pass. What grew may first have decayed as fast."""

    def sizes(self, known: Moments) -> Host:
        """Given the moments so far. Without the whole, those are taken to be typical."""
        if whole := self.whole:
            if self.is_aliased:
                own = known.variances.clip(whole.variances / _ALIASING**2, whole.variances)
                whole = whole._replace(variances=own)
            known = whole.including(known)
        elif self.glimpse and self.glimpse.share > known.share:
            known = known._replace(variances=np.maximum(known.variances, self.glimpse.variances))
        sizes = error_scales(self.problem, *known.spreads(), self.units, self.nonzero)
        if doubted := [*self.multipliers - self.nonzero]:
            sizes[doubted] = np.maximum(sizes, _PRESUMED * balanced_sizes(sizes, self.units))[
                doubted
            ]
        return sizes

    def weights(self, onset: float) -> Host:
        """Those of the unknowns in a step, given that of multipliers."""
        return np.array([onset if k in self.multipliers else 1.0 for k in range(len(self.units))])

    def clear_of_zero(self, known: Moments, sizes: Host, errors: Host) -> frozenset[int]:
        """The unknowns whose errors should not have been relative to more than their own sizes."""
        shares = known.own_sizes / sizes
        is_clear = (shares < 1 - EPSILON**0.5) & (shares > _CLEAR * errors)
        multipliers = self.multipliers.intersection(np.flatnonzero(is_clear).tolist())
        return multipliers | slight_unknowns(self.problem, shares, errors)
