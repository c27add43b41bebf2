"""What an optimiser is, and the explicit ones."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from rfsolve.arrays import Array, finite_number
from rfsolve.errors import ProblemError
from rfsolve.training.loss import Loss


class Optimizer(Protocol):
    """Anything that ``train`` can step with."""

    def update(self, loss: Loss, theta: Array) -> Array:
        """The parameters after one step."""


class Builtin:
    """A dataclass whose ``init=False`` fields are its memory. ``train`` starts each run without."""


def positive(value: Any, what: str) -> float:
    """Convert to one finite float above zero."""
    number = finite_number(value, what)
    if number <= 0:
        raise ProblemError(f"{what} must be positive, not {number:g}")
    return number


@dataclass(eq=False)
class GradientDescent(Builtin):
    """θ ← θ - η ∇J(θ), which diverges once η exceeds 2 over the largest curvature."""

    step_size: float

    def __post_init__(self) -> None:
        self.step_size = positive(self.step_size, "step_size")

    def update(self, loss: Loss, theta: Array) -> Array:
        """The parameters after one step."""
        here = loss.at(theta)
        return here.theta - self.step_size * here.gradient


@dataclass(eq=False)
class Adam(Builtin):
    """Kingma and Ba's method, with their defaults and their correction for bias."""

    step_size: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    _moments: tuple[Array, Array] = field(default=(0.0, 0.0), init=False, repr=False)
    _steps: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        self.step_size = positive(self.step_size, "step_size")
        self.epsilon = positive(self.epsilon, "epsilon")
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise ProblemError(f"betas must be two numbers in [0, 1), not {self.betas!r}")

    def update(self, loss: Loss, theta: Array) -> Array:
        """The parameters after one step."""
        here, (mean, square), (fast, slow) = loss.at(theta), self._moments, map(float, self.betas)
        mean = fast * mean + (1 - fast) * here.gradient
        square = slow * square + (1 - slow) * here.gradient**2
        self._moments, self._steps = (mean, square), self._steps + 1
        spread = loss.backend.xp.sqrt(square / (1 - slow**self._steps)) + self.epsilon
        return here.theta - self.step_size / (1 - fast**self._steps) * mean / spread
