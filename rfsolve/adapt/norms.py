"""The L2 norms of states, and what ``tol`` measures errors against."""

import numpy as np

from rfsolve.arrays import Host, measured_against
from rfsolve.discrete.space import Space

# A field that is this small beside the other terms of its equations is zero, but for their error.
ZERO_FIELD = 1e-7
# The size of a solution that is exactly zero; its square must not underflow.
TINY = 1e-100


def norms(space: Space, states: Host, about_means: bool = False) -> Host:
    """Each unknown's root mean square, along the last axis."""
    form, (cells, _, numbers) = space.form, space.parts(states)
    shares = space.cells.volumes / space.cells.volumes.sum()
    means, numbers = cells[..., 0], numbers[..., : len(form.numbers)]
    if about_means:
        means, numbers = means - (shares @ means)[..., None, :], 0 * numbers
    squares = shares @ (means**2 + np.einsum("...n,...n->...", cells[..., 1:], cells[..., 1:]))
    members = np.eye(len(form.problem.unknowns))[form.unknown_of]
    return np.asarray(np.sqrt(np.concatenate([squares, numbers**2], axis=-1) @ members))


def by_unknown(space: Space, values: Host) -> Host:
    """Values that each unknown's fields or numbers share."""
    found = np.empty(len(space.form.problem.unknowns))
    found[space.form.unknown_of] = values
    return found


def natural_sizes(space: Space, sizes: Host, units: Host) -> Host:
    """The size at which each unknown would weigh as much as the greatest does."""
    units = by_unknown(space, units)
    return np.asarray(units * (sizes / units).max())


def sizes_of(space: Space, state: Host, units: Host) -> Host:
    """What each unknown's error is relative to: its deviation from its mean, unless it has none."""
    sizes = measured_against(norms(space, state, about_means=True), norms(space, state))
    natural = natural_sizes(space, sizes, units)
    # A mean or a multiplier matters only through the fields.
    least = [1.0 if unknown.is_auxiliary else ZERO_FIELD for unknown in space.form.problem.unknowns]
    return np.asarray(np.where(sizes > least * natural, sizes, natural) + TINY)
