"""The training loop, and its record."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from rfsolve.arrays import Array, Host, finite_number, whole_number
from rfsolve.errors import ProblemError
from rfsolve.progress import report, showing
from rfsolve.results.solution import Solution
from rfsolve.training.lbfgs import norm
from rfsolve.training.loss import Loss, require_loss
from rfsolve.training.optimizers import Builtin, Optimizer

logger = logging.getLogger("rfsolve")

Status: TypeAlias = Literal["steps", "gtol", "callback", "diverged"]


@dataclass(frozen=True, eq=False)
class Run:
    """The last parameters of a run, and its histories, each with the starting point first.

    ``status`` says what ended it. A small gradient marks a critical point, which need not be a
    solution: nothing here estimates the error.
    """

    theta: Array
    solution: Solution
    loss: Host
    gradient_norm: Host
    parameter_norm: Host
    status: Status

    def __repr__(self) -> str:
        stats = self.solution.stats
        end = f"loss {self.loss[-1]:.3g}, gradient norm {self.gradient_norm[-1]:.3g}"
        return f"<Run of {stats.steps} steps in {stats.seconds:.2g} s ({self.status}): {end}>"

    def plot(self, ax: Any = None) -> Any:
        """Draw the three histories with Matplotlib, and return the figure."""
        from rfsolve.viewing.histories import plot_histories

        norms = {"gradient norm": self.gradient_norm, "parameter norm": self.parameter_norm}
        return plot_histories({"loss": self.loss, **norms}, ax)


def train(
    loss: Loss,
    optimizer: Optimizer,
    steps: int = 100,
    gtol: float = 0.0,
    batch: tuple[int, int] | None = None,
    theta: Any = None,
    callback: Callable[[int, Array], Any] | None = None,
    *,
    progress: bool | None = None,
) -> Run:
    """Take ``steps`` steps from ``theta``, or from ``loss.theta0``.

    The run ends early if the gradient's norm falls below ``gtol``, if ``callback(step, theta)``
    returns True (it is also called at step 0), or if the loss is no longer finite, which is
    recorded and not raised. ``batch=(interior, boundary)`` takes each step on so many of the
    points, drawn afresh; the histories are then those of the batches. ``progress`` is as for
    ``solve``.
    """
    _check(loss, optimizer, batch, callback)
    steps, gtol = whole_number(steps, "steps"), finite_number(gtol, "gtol")
    theta, xp = loss.parameters(loss.theta0 if theta is None else theta), loss.backend.xp
    if gtol < 0 or not bool(xp.all(xp.isfinite(theta))):
        raise ProblemError("gtol must not be negative, and theta must not be NaN or infinite")
    if isinstance(optimizer, Builtin):
        optimizer = dataclasses.replace(optimizer)  # type: ignore[type-var]
    rng, started, history = loss.stream("batches"), time.perf_counter(), []
    status: Status = "steps"
    with showing("train", progress):
        for step in range(steps + 1):
            current = loss if batch is None else loss.batch(*batch, rng)
            with np.errstate(all="ignore"):
                here = current.at(theta)
                slope = norm(here.gradient, xp)
                history.append((here.value, slope, norm(theta, xp)))
            state = f"step {step}, loss {here.value:.3e}, gradient norm {slope:.1e}"
            logger.debug(state)
            report(state, done=step / max(steps, 1))
            stopped = callback is not None and callback(step, loss.parameters(theta))
            diverged = not all(map(math.isfinite, history[-1]))
            if diverged or stopped or slope < gtol:
                status = "diverged" if diverged else "callback" if stopped else "gtol"
                break
            if step < steps:
                with np.errstate(all="ignore"):
                    theta = loss.parameters(optimizer.update(current, theta))
    solution = loss.solution(theta, len(history) - 1, time.perf_counter() - started)
    losses, gradient_norms, parameter_norms = np.array(history).T.copy()
    return Run(theta, solution, losses, gradient_norms, parameter_norms, status)


def _check(loss: Any, optimizer: Any, batch: Any, callback: Any) -> None:
    require_loss(loss)
    if isinstance(optimizer, type) or not callable(getattr(optimizer, "update", None)):
        raise ProblemError(
            f"an optimiser is an object with update(loss, theta), such as rf.GaussNewton(), "
            f"not {optimizer!r}"
        )
    if batch is not None and np.shape(batch) != (2,):
        raise ProblemError(f"batch is (interior, boundary), two numbers of points, not {batch!r}")
    if callback is not None and not callable(callback):
        raise ProblemError(f"callback must be a function of (step, theta), not {callback!r}")
