"""Implicit gradient descent, θ' = θ - η ∇J(θ') (the paper's Eq. 10), with η given or chosen."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice

from rfsolve.arrays import Array, whole_number
from rfsolve.errors import ProblemError
from rfsolve.training.curvature import Curvature
from rfsolve.training.lbfgs import Iterate, Proximal, lbfgs
from rfsolve.training.loss import Loss
from rfsolve.training.optimizers import Builtin, positive
from rfsolve.training.sizing import sized_step

# Inner iterations by default: the paper's longest L-BFGS loop, and for the exact solvers a bound
# that only a network with a huge step comes near.
_INNER_STEPS = {"gauss-newton": 500, "newton": 500, "lbfgs": 40}
# L-BFGS iterations between the factorisations of an exact step that is converging slowly.
_LEARNING_STEPS = 60
# The relative defect in Eq. 10 at which an exact step stops, and that past which it is reported.
_EXACT, _INEXACT = 1e-11, 1e-6
_ROUND_OFF_MARGIN = 100.0
# The defect at which a self-sized step stops: it then sets the gradient's norm to a digit.
_ROUGH = 0.1
# 1 / η over the trace of the Hessian: at the first self-sized step, and at the least. The floor is
# the square of the damping below which a QR in float64 sees only noise.
_FIRST_STIFFNESS, _LEAST_STIFFNESS = 1e-4, 1e-28
# Once the gradient is round-off, longer steps only inflate the weights, and that round-off with
# them. They are worth it while they lower a sum of squares by this share.
_WORTHWHILE = 0.01


@dataclass(eq=False)
class ImplicitGD(Builtin):
    """Implicit gradient descent with step size η. No step raises the loss that it is taken on.

    Each step minimises ``η J(ξ) + |ξ - θ|² / 2`` with at most ``inner_steps`` iterations of:

    - ``"gauss-newton"``: damped QR solves, in the dual form if parameters outnumber points.
      By default they go on until Eq. 10 holds to round-off. An energy takes Newton steps.
    - ``"newton"``: the same, with the second derivatives of the residuals.
    - ``"lbfgs"``: the paper's Algorithm 1, with steps of ``inner_step_size``, or a line search if
      that is None. It needs only gradients, so it suits large networks; it is not exact.
      Unlike the paper's, it ends at the best inner iterate if the last one raises the loss.
    """

    step_size: float
    inner: str = "gauss-newton"
    inner_steps: int | None = None
    inner_step_size: float | None = None

    def __post_init__(self) -> None:
        self.step_size = positive(self.step_size, "step_size")
        if not isinstance(self.inner, str) or self.inner not in _INNER_STEPS:
            raise ProblemError(
                f"inner must be one of {', '.join(_INNER_STEPS)}, not {self.inner!r}"
            )
        if self.inner_steps is not None:
            self.inner_steps = whole_number(self.inner_steps, "inner_steps", 1)
        if self.inner_step_size is not None:
            self.inner_step_size = positive(self.inner_step_size, "inner_step_size")
            if self.inner != "lbfgs":
                raise ProblemError(
                    "inner_step_size is for inner='lbfgs'; other solvers set their own"
                )

    def update(self, loss: Loss, theta: Array) -> Array:
        """The parameters after one step."""
        objective = Proximal(loss, loss.parameters(theta), 1 / self.step_size)
        start, steps = objective.at(objective.anchor), self.inner_steps or _INNER_STEPS[self.inner]
        if self.inner == "lbfgs":
            end = _descend(objective, start, steps, step_size=self.inner_step_size)
        else:
            end = self._exactly(objective, start, steps)
        return loss.parameters(end.theta if end.loss <= start.loss else start.theta)

    def _exactly(self, objective: Proximal, point: Iterate, steps: int) -> Iterate:
        """Where the step is too long to take at once, approach it by shorter implicit steps."""
        loss, stiffness, traces = objective.loss, objective.stiffness, []
        for _ in range(steps):
            if objective.is_solved(point, _EXACT):
                return point
            curvature = Curvature(loss.at(point.theta), self.inner == "newton" or loss.is_ritz)
            traces.append(curvature.trace)
            objective, before = replace(objective, curvature=curvature.trace), point
            found, stiffness = sized_step(objective, point, curvature, stiffness, _EXACT)
            point = found or point
            if objective.is_flat(point):
                break
            if objective.slope(point) > objective.slope(before) / 2:
                # A network's own curvature is missing from the Hessian, so let L-BFGS learn it.
                point = _descend(objective, point, _LEARNING_STEPS, curvature.inverse(stiffness))
            if point is before:
                break
        # Round-off excuses a defect, but not round-off that the step itself has blown up.
        excused = replace(objective, curvature=_ROUND_OFF_MARGIN * traces[0]).is_flat(point)
        if self.inner_steps is None and not (excused or objective.is_solved(point, _INEXACT)):
            warnings.warn(
                f"an implicit step of size {self.step_size:g} lowered the loss but did not reach "
                f"Eq. 10: set inner_steps, or take smaller steps",
                RuntimeWarning,
                stacklevel=4,
            )
        return point


@dataclass(eq=False)
class GaussNewton(Builtin):
    """Implicit steps whose size grows while the Hessian predicts the loss, and shrinks if not.

    Each costs one QR of the Jacobian, or for an energy of its Hessian's root. This is the
    fastest way to a critical point whenever that QR is affordable.
    """

    _stiffness: float | None = field(default=None, init=False, repr=False)
    _stuck: tuple[Loss, Array] | None = field(default=None, init=False, repr=False)

    def update(self, loss: Loss, theta: Array) -> Array:
        """The parameters after one step, or the same ones if round-off hides any better."""
        theta = loss.parameters(theta)
        if self._stuck and self._stuck[0] is loss and loss.backend.xp.all(self._stuck[1] == theta):
            return theta
        curvature = Curvature(loss.at(theta), loss.is_ritz)
        objective = Proximal(loss, theta, 0.0, curvature.trace)
        start = objective.at(theta)
        scale = curvature.trace or 1.0
        stiffness = max(self._stiffness or _FIRST_STIFFNESS * scale, _LEAST_STIFFNESS * scale)
        found, self._stiffness = sized_step(objective, start, curvature, stiffness, _ROUGH)
        required = _WORTHWHILE * start.loss if objective.is_flat(start) and not loss.is_ritz else 0
        if found is None or found.loss > start.loss - required:
            self._stuck, self._stiffness, found = (loss, theta), stiffness, start
        return loss.parameters(found.theta)


def _descend(
    objective: Proximal,
    start: Iterate,
    steps: int,
    inverse: Callable[[Array], Array] | None = None,
    step_size: float | None = None,
) -> Iterate:
    """The last of some L-BFGS iterates; or the best, if steps of a fixed size have overshot."""
    last = best = start
    for last in islice(lbfgs(objective, start, inverse, step_size), steps):
        best = min(best, last, key=objective.value)
        if objective.is_solved(last, _EXACT):
            break
    return best if step_size and last.loss > start.loss else last
