"""Whether the noise that observations state can explain how far a fit misses them."""

from __future__ import annotations

import numpy as np

from rfsolve.problem.noise import greatest_squares
from rfsolve.problem.problem import Problem
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Sum
from rfsolve.solvers.fitting.misfit import UNEXPLAINED
from rfsolve.solvers.fitting.readings import Readings

# A stated noise is often rough, and no model is perfect. It may be too small by this factor.
_UNDERSTATED = 2.0
# A solve's error at the sensors may be so many times its estimate.
_MARGIN = 3.0


class Verdict:
    """On an answer. The part of its misfit that may be its own error does not count."""

    def __init__(self, problem: Problem, answer: Answer) -> None:
        self.answer, readings = answer, Readings(problem, has_priors=False)
        misfits, factors = readings.linearised(answer.expansion)
        self._explains = True
        terms = answer.error_terms
        errors = readings.change(Sum(terms), factors) if terms else 0 * misfits
        self.excess, self.complaint, self.cost = 0.0, "", 0.0
        """The least factor by which the noise of the worst observations must be understated."""
        for measurement, part in zip(problem.measurements, readings.parts, strict=True):
            norm = float(np.linalg.norm(misfits[rows := readings.rows[measurement]]))
            spread = np.linalg.norm(part.weights * (part.values - part.values.mean()))
            blur = _MARGIN * max(np.linalg.norm(errors[rows]), answer.error * spread)
            excess = float((norm - blur) / np.sqrt(greatest_squares(len(rows))))
            self.cost += norm**2
            self._explains &= measurement.noise is not None or norm**2 < UNEXPLAINED * spread**2
            if measurement.noise is not None and excess > self.excess:
                self.excess = excess
                self.complaint = (
                    f"the best fit that was found misses {measurement} by "
                    f"{norm / np.sqrt(len(rows)):.3g} times their noise (chi-squared is "
                    f"{norm**2:.3g} for {len(rows)} values)"
                )

    @property
    def is_believable(self) -> bool:
        """Whether the stated noise explains the misfit, and the fit explains the other readings."""
        return self.excess <= 1 and self._explains

    @property
    def is_refused(self) -> bool:
        """Whether the misfit is far too large."""
        return self.excess > _UNDERSTATED
