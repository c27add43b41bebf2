"""The gradient flow θ' = -∇J(θ) (the paper's Eq. 9), by a stiff integrator.

Linearly implicit Euler steps are extrapolated to length zero. The order holds for any matrix in
place of the Hessian, so it is no error that a network's own curvature is left out; it only makes
the steps shorter.
"""

from dataclasses import dataclass, field

from rfsolve.arrays import EPSILON, Array
from rfsolve.errors import ConvergenceError
from rfsolve.training.curvature import Curvature
from rfsolve.training.lbfgs import norm
from rfsolve.training.loss import Loss
from rfsolve.training.optimizers import Builtin, positive

# The most Euler steps into which one step is cut, which is also the highest order. Extrapolating
# further amplifies round-off more than it gains.
_ORDER = 7
# The bounds on the factor by which the step changes, and the margin that spares most rejections.
_SHRINK, _GROW, _SAFETY = 0.1, 5.0, 0.8
_MOST_STEPS = 10_000


@dataclass(eq=False)
class GradientFlow(Builtin):
    """The continuous flow, recorded every ``step_size`` of time.

    The integrator chooses its own steps in between, each with an estimated error of ``tol``
    times the distance from the last record.
    """

    step_size: float
    tol: float = 1e-7
    _length: float | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.step_size, self.tol = positive(self.step_size, "step_size"), positive(self.tol, "tol")

    def update(self, loss: Loss, theta: Array) -> Array:
        """The parameters ``step_size`` of time later."""
        theta, left, curvature = loss.parameters(theta), self.step_size, None
        origin = theta
        for _ in range(_MOST_STEPS):
            curvature = curvature or Curvature(loss.at(theta), newton=True)
            self._length = self._length or 1 / max(curvature.trace, 1 / left)
            length = min(self._length, left)
            moved, error, order = self._extrapolate(loss, origin, theta, curvature, length)
            factor = _SAFETY * error ** (-1 / order) if error else _GROW
            if error <= 1:
                theta, left, curvature = theta + moved, left - length, None
                factor = _GROW if order < _ORDER - 1 else max(factor, 1.0)
            if length == self._length or not error <= 1:
                self._length = length * (min(factor, _GROW) if factor > _SHRINK else _SHRINK)
            if left <= 0:
                return theta
            if left - self._length == left and not error <= 1:
                # No step is short enough: the flow leaves every bound in a finite time.
                return theta * float("nan")
        raise ConvergenceError(
            f"the gradient flow took {_MOST_STEPS} steps for {self.step_size - left:g} of "
            f"{self.step_size:g} units of time: record it more often, or raise its tol"
        )

    def _extrapolate(
        self, loss: Loss, origin: Array, theta: Array, curvature: Curvature, length: float
    ) -> tuple[Array, float, int]:
        """The move over one step, its error over what is allowed, and the order that it took."""
        xp, first = loss.backend.xp, loss.at(theta).gradient
        row: list[Array] = []
        for count in range(1, _ORDER + 1):
            inverse = curvature.inverse(count / length)
            moved = -inverse(first)
            for _ in range(count - 1):
                moved -= inverse(loss.at(theta + moved).gradient)
            previous, row = row, [moved]
            for back, earlier in enumerate(previous, start=1):
                row.append(row[-1] + (row[-1] - earlier) * (count - back) / back)
            if previous:
                noise = _ORDER**2 * EPSILON * norm(theta, xp)
                gap = norm(row[-1] - row[-2], xp)
                error = (
                    gap / (self.tol * norm(theta + row[-1] - origin, xp) + noise) if gap else 0.0
                )
                if error <= 1:
                    break
        return row[-1], error, count
