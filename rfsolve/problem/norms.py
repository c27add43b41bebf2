"""What ``tol`` measures each unknown's error against."""

from collections.abc import Collection

import numpy as np

from rfsolve.arrays import Host, measured_against
from rfsolve.problem.problem import Problem

# A field that is this small beside those that drive it is zero, but for their error.
ZERO_FIELD = 1e-7
# Round-off leaves a field that is zero up to this large, beside those that drive it.
_NOISE = 1e-11
# A small eigenvalue is sought until its error is `tol` times this share of the others' spread.
_ZERO_VALUE = 1e-3
# The size of a solution that is exactly zero; its square must not underflow.
TINY = 1e-100


def zero_size(spread: float, tol: float) -> float:
    """What the error of a value that may be zero is relative to, given the spectrum's spread."""
    return spread * min(max(_ZERO_VALUE, _NOISE / tol), 1.0)


def slight_unknowns(problem: Problem, shares: Host, errors: Host) -> set[int]:
    """Those that count as zero, though they stand clear of their errors and of round-off.

    ``shares`` are their own sizes over those that the errors are relative to.
    """
    is_slight = (shares <= ZERO_FIELD) & (shares > np.maximum(errors, _NOISE))
    return {i for i in np.flatnonzero(is_slight).tolist() if not problem.unknowns[i].is_auxiliary}


def balanced_units(weights: Host) -> Host:
    """Sizes at which unknowns weigh alike, from each one's weight in each equation."""
    equations, unknowns = np.nonzero(weights > 0)
    # Least squares in the logarithms, with one more unknown for the size of each equation.
    design = np.hstack([np.eye(weights.shape[1])[unknowns], np.eye(len(weights))[equations]])
    logarithms = np.linalg.lstsq(design, -np.log(weights[equations, unknowns]))[0]
    return np.asarray(np.exp(logarithms[: weights.shape[1]]))


def balanced_sizes(sizes: Host, units: Host | float) -> Host:
    """The size at which each unknown would weigh as much as the greatest does."""
    return np.asarray(units * (sizes / units).max() * np.ones_like(sizes))


def error_scales(
    problem: Problem,
    deviations: Host,
    norms: Host,
    units: Host | float,
    nonzero: Collection[int] = (),
    leakage: float = 0.0,
) -> Host:
    """Each unknown's deviation from its mean, unless it has none, or is zero.

    Some are known to be ``nonzero``. The algebra may pass a ``leakage`` of any into any other.
    """
    sizes = measured_against(deviations, norms)
    natural = balanced_sizes(sizes, units)
    is_zero = sizes <= ZERO_FIELD * natural
    is_zero[list(nonzero)] = False
    if (is_zero & (sizes > leakage * natural)).any():
        driven = units * (problem.dependences * sizes / units).max(axis=1)
        is_zero &= sizes <= np.maximum(ZERO_FIELD * driven, leakage * natural)
    # A mean or a multiplier matters only through the fields.
    is_zero |= (sizes < natural) & [unknown.is_auxiliary for unknown in problem.unknowns]
    return np.asarray(np.where(is_zero, natural, sizes) + TINY)
