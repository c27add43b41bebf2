"""The Łojasiewicz exponent of a run, and the rate that Proposition 1 draws from it."""

import math
from dataclasses import dataclass

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.errors import ProblemError
from rfsolve.training.run import Run

# A drop in the loss must be this many round-offs to have the three digits that a fit needs.
_ROUND_OFFS = 1e3
_FEWEST_STEPS = 4
# The powers p = 1 / (1 - ε) that are tried: well past both ends of ε in (0, 1/2].
_POWERS = 0.25, 8.0
# A fitted exponent this near one half counts as one half; the other rate would be t^-12 or faster.
_HALF_WITHIN = 0.02
# A fit is trusted if it explains this much of the variance, over this fall of the gradient.
_GOOD_QUALITY, _LEAST_FALL = 0.99, 1.5


@dataclass(frozen=True)
class Lojasiewicz:
    """The ε with ``|∇J| ≈ C (J - J*)^(1 - ε)`` at the end of a run."""

    exponent: float
    rate: float
    """``|θ - θ*|`` falls like ``t^-rate``: ε / (1 - 2ε), or infinity for exponential decay."""
    quality: float
    """R², on a logarithmic scale, of the drops in the loss that the fit predicts."""
    resolved: bool
    """Whether the fit is good, spans enough of a fall, and has an exponent that can be."""
    steps: range
    """The steps that were fitted."""


def lojasiewicz(run: Run) -> Lojasiewicz:
    """Fit the exponent to the later half of a full-batch run's descent, above round-off.

    If ``J = J* + A |∇J|^p``, each drop in J is A times the drop in ``|∇J|^p``. Fitting the drops
    needs neither the limit J* nor the sizes of the steps.
    """
    from scipy.optimize import minimize_scalar

    if not hasattr(run, "gradient_norm"):
        raise ProblemError("lojasiewicz takes the Run that rf.train returns")
    losses, slopes = np.asarray(run.loss, float), np.asarray(run.gradient_norm, float)
    steps = _descent(losses, slopes)
    drops = np.log(-np.diff(losses[steps.start : steps.stop + 1]))
    logs = np.log(slopes[steps.start : steps.stop + 1])

    def misfit(power: float) -> float:
        return float(np.var(drops - power * logs[:-1] - np.log(-np.expm1(power * np.diff(logs)))))

    power = float(minimize_scalar(misfit, bounds=_POWERS, options={"xatol": 1e-9}).x)
    exponent, quality = 1 - 1 / power, 1 - misfit(power) / max(float(np.var(drops)), EPSILON)
    rate = math.inf if exponent > 0.5 - _HALF_WITHIN else max(0.0, exponent / (1 - 2 * exponent))
    possible = 0 < exponent < 0.5 + _HALF_WITHIN
    good = quality > _GOOD_QUALITY and logs[0] - logs[-1] > math.log(_LEAST_FALL)
    return Lojasiewicz(exponent, rate, quality, bool(possible and good), steps)


def _descent(losses: Host, slopes: Host) -> range:
    """The later half of the longest stretch of steps that lower both the loss and its gradient."""
    with np.errstate(all="ignore"):
        # A sum of squares that tends to zero is uncertain by its residuals times their round-off.
        sizes = np.abs(losses[1:])
        noise = _ROUND_OFFS * EPSILON * np.maximum(sizes, np.sqrt(sizes * abs(losses[0])))
        falls = (-np.diff(losses) > noise) & (np.diff(np.log(slopes)) < 0) & (slopes[1:] > 0)
    starts, stops = np.flatnonzero(np.diff(np.r_[False, falls, False])).reshape(-1, 2).T
    length, stop = max(zip((stops - starts).tolist(), stops.tolist(), strict=True), default=(0, 0))
    if length < _FEWEST_STEPS:
        raise ProblemError(
            f"a fit needs {_FEWEST_STEPS} steps in a row that lower both the loss and its gradient "
            f"by more than round-off, and this run has {length}: take more, smaller steps "
            "on the full batch"
        )
    return range(stop - max(_FEWEST_STEPS, length // 2), stop)
