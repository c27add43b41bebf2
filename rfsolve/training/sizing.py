"""One implicit step of a size that the Hessian can be trusted with, and the size of the next.

Sizes are held as the stiffness 1/η. One factorisation serves the Gauss-Newton or Newton step and
two kinds of correction, each of which costs only a gradient.
"""

from collections.abc import Callable
from itertools import islice

from rfsolve.arrays import Array
from rfsolve.training.curvature import Curvature
from rfsolve.training.lbfgs import Iterate, Proximal, lbfgs

# The shares of the predicted decrease below which η shrinks and above which it grows, and the
# factor by which it does. A factor of 10 took about twice as long on networks.
_POOR_GAIN, _GOOD_GAIN, _RESIZE = 0.25, 0.75, 4.0
# A share that is not worth correcting. A prediction this close lets η leap.
_NEGLIGIBLE, _LEAP = 0.02, 100.0
_MOST_RETRIES = 20
# Chord steps are this much stiffer than the step, so that they move only across the valley: at
# the step's own stiffness they diverge. With them a network's loss falls ten times further.
_FIRMNESS = 100.0
_MOST_CHORDS, _MOST_SECANTS = 8, 20


def sized_step(
    objective: Proximal, start: Iterate, curvature: Curvature, stiffness: float, tol: float
) -> tuple[Iterate | None, float]:
    """A step on an objective, at this total stiffness or more, and the stiffness for the next.

    It is refined until its own Eq. 10 holds to ``tol``, or refining no longer pays. None means
    that round-off hides anything better than the start.
    """
    gradient, least = objective.gradient(start), objective.stiffness
    for _ in range(_MOST_RETRIES):
        local, inverse = objective.stiffened(stiffness, start.theta), curvature.inverse(stiffness)
        move = -inverse(gradient)
        predicted = -local.dot(gradient, move) / 2
        if predicted <= local.noise(start):
            # The values can no longer tell, but the gradients can.
            end = _secant_steps(local, start, inverse, tol)
            flatter = local.slope(end) < local.slope(start)
            return end if flatter else None, max(stiffness / _RESIZE, least)
        end = _by_chord(local, start, start.theta + move)
        is_exact = abs(local.value(start) - local.value(end) - predicted) < _NEGLIGIBLE * predicted
        if not is_exact:
            end = _chord_steps(local, start, end, curvature, _NEGLIGIBLE * predicted)
        if local.value(end) < local.value(start):
            end = _secant_steps(local, local.at(end.theta), inverse, tol)
        gain = (local.value(start) - local.value(end)) / predicted
        if gain > _GOOD_GAIN:
            return end, max(stiffness / (_LEAP if is_exact else _RESIZE), least)
        if not gain > _POOR_GAIN:
            stiffness *= _RESIZE
        if gain > 0:
            return end, stiffness
    return None, stiffness


def _by_chord(objective: Proximal, start: Iterate, theta: Array) -> Iterate:
    """The loss at some parameters, with the gradient that the Jacobian at the start gives.

    With the new Jacobian, a stiff direction that has turned a little would leak into the soft
    ones, which the inverse Hessian amplifies.
    """
    moved = objective.loss.at(theta)
    gradient = moved.chord_gradient(start.theta)
    return Iterate(moved.theta, moved.value, gradient)


def _chord_steps(
    objective: Proximal, start: Iterate, point: Iterate, curvature: Curvature, slack: float
) -> Iterate:
    """After a straight move along a bent valley, come back down to its floor."""
    inverse = curvature.inverse(_FIRMNESS * objective.stiffness)
    for _ in range(_MOST_CHORDS):
        trial = _by_chord(objective, start, point.theta - inverse(objective.gradient(point)))
        gained = objective.value(point) - objective.value(trial)
        point = trial if gained > 0 else point
        if not gained > slack:
            break
    return point


def _secant_steps(
    objective: Proximal, point: Iterate, inverse: Callable[[Array], Array], tol: float
) -> Iterate:
    """Supply what the Hessian lacks, while the value falls or, within its noise, the slope."""
    for found in islice(lbfgs(objective, point, inverse, step_size=1.0), _MOST_SECANTS):
        gained, noise = objective.value(point) - objective.value(found), objective.noise(point)
        if gained < -noise or (
            gained <= noise and objective.slope(found) >= objective.slope(point)
        ):
            break
        point = found
        if objective.is_solved(point, tol):
            break
    return point
