"""What a march's errors are relative to: the fields' deviations over all time, as foreseen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Norm
from rfsolve.arrays import Host
from rfsolve.problem.norms import error_scales
from rfsolve.problem.problem import Problem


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
        (means, variances), members = norm.moments(states), norm.levels @ norm.weights
        mean = weights @ means
        return cls(share, mean, weights @ (variances + (means - mean) ** 2 @ members), members)

    def after(self, earlier: Moments | None) -> Moments:
        """Those of both times together."""
        if earlier is None:
            return self
        part, gap = self.share / (self.share + earlier.share), self.means - earlier.means
        within = (1 - part) * earlier.variances + part * self.variances
        variances = within + part * (1 - part) * gap**2 @ self.members
        return Moments(self.share + earlier.share, earlier.means + part * gap, variances, self.members)


@dataclass(frozen=True)
class Outlook:
    """The moments so far, and those of an earlier pass or of one long step over all the span."""

    problem: Problem
    past: Moments | None = None
    whole: Moments | None = None
    nonzero: frozenset[int] = frozenset()

    def sizes(self, present: Moments | None, units: Host) -> Host:
        """Without the whole, the time so far is taken to be typical."""
        known = present.after(self.past) if present else self.past
        assert known is not None
        variances, means = known.variances, known.means
        if self.whole:
            variances, means = np.maximum(self.whole.variances, known.share * variances), self.whole.means
        norms = np.sqrt(variances + means**2 @ known.members)
        return error_scales(self.problem, np.sqrt(variances), norms, units, self.nonzero)

    def then(self, present: Moments) -> Outlook:
        """After one more step."""
        return replace(self, past=present.after(self.past))
