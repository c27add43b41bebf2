"""Planning for a pressure that is no larger than its own error, as in a flow that only swirls.

It is then the other fields' error, and rough however smooth they are. Cells that were cut for its
sake would never be enough: the others must gain digits, until it stands clear or counts as zero.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.adapt.galerkin.estimate import Estimate
from rfsolve.adapt.galerkin.norms import natural_sizes
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.problem.norms import ZERO_FIELD

# Such a field is below this share of its natural size.
_SLIGHT = 0.1
# The most that a round is to gain, since the field may soon stand clear.
_MOST_GAIN = 300.0


def past_noise(
    estimate: Callable[[Host], Estimate], factors: Factorization, sizes: Host
) -> tuple[Estimate, float | None]:
    """The estimate for some sizes. If a field is noise, one that slights it, and its next aim."""
    found, form = estimate(sizes), factors.system.form
    if len(form.fields) == form.traced:
        return found, None
    natural = natural_sizes(factors.system.space, sizes, factors.at.units)
    is_untraced = np.isin(np.arange(len(sizes)), form.unknown_of[form.traced : len(form.fields)])
    is_noise = is_untraced & (found.errors > 1) & (sizes < _SLIGHT * natural)
    if not is_noise.any():
        return found, None
    found = estimate(np.where(is_noise, natural, sizes))
    gain = 3 * (sizes / natural)[is_noise].max() / ZERO_FIELD
    return found, found.error / min(gain, _MOST_GAIN)
