"""What ``tol`` measures each unknown's error against."""

import numpy as np

from rfsolve.arrays import Host, measured_against
from rfsolve.problem.problem import Problem

# A field that is this small beside the other terms of its equations is zero, but for their error.
ZERO_FIELD = 1e-7
# The size of a solution that is exactly zero; its square must not underflow.
TINY = 1e-100


def balanced_sizes(sizes: Host, units: Host | float) -> Host:
    """The size at which each unknown would weigh as much as the greatest does."""
    return np.asarray(units * (sizes / units).max() * np.ones_like(sizes))


def error_scales(problem: Problem, deviations: Host, norms: Host, units: Host | float) -> Host:
    """Each unknown's deviation from its mean, unless it has none."""
    sizes = measured_against(deviations, norms)
    natural = balanced_sizes(sizes, units)
    # A mean or a multiplier matters only through the fields.
    least = [1.0 if unknown.is_auxiliary else ZERO_FIELD for unknown in problem.unknowns]
    return np.asarray(np.where(sizes > least * natural, sizes, natural) + TINY)
