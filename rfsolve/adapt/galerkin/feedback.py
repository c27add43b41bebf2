"""How much a switch in the unknowns, as of a source above a temperature, amplifies an error.

An error moves the switch, which makes more error. The Jacobian lacks that term, a delta, and so
does every estimate that is made with it. Differences of the residual have it.
"""

import numpy as np

from rfsolve.adapt.galerkin.norms import norms
from rfsolve.arrays import EPSILON, Host
from rfsolve.discrete.galerkin.factorization import Factorization

# A trial move is so many tolerances long, which takes a resolved switch past several nodes.
_REACH = 3.0
_POWERS = 4


def feedback_gain(factors: Factorization, state: Host, move: Host, allowed: Host) -> float:
    """The greatest ratio of a move to the correction that answers it, and at least one.

    The power method starts from a smooth ``move``. ``allowed`` is each unknown's error.
    """
    system, gain = factors.system, 1.0

    def size(states: Host) -> Host:
        return np.asarray((norms(system.space, states) / allowed).max(axis=-1))

    for _ in range(_POWERS):
        moves = np.outer([0, 1, -1], move * _REACH / size(move))
        rows = system.residual(state + moves, factors.at)
        answers = factors.solve(rows[1:] - rows[0])
        gain = max(gain, _REACH / max(float(size(answers).min()), EPSILON))
        left = moves[1:] - answers
        # Too little comes back to matter, or the move has left the laws' range.
        if not size(move := left[0] - left[1]) > _REACH / 10:
            break
    return gain
