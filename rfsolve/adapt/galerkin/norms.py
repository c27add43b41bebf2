"""The L2 norms of states, and what ``tol`` measures errors against."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.space import Space
from rfsolve.problem.norms import balanced_sizes, error_scales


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
    return balanced_sizes(sizes, by_unknown(space, units))


def sizes_of(space: Space, state: Host, units: Host) -> Host:
    """What each unknown's error is relative to: its deviation from its mean, unless it has none."""
    deviations, whole = norms(space, state, about_means=True), norms(space, state)
    form = space.form
    return error_scales(form.problem, deviations, whole, by_unknown(space, units), form.nonzero)
