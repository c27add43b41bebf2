"""The PINN and Deep Ritz losses of a problem, as functions of a model's parameters."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Array, Host, finite_number, real_array, whole_number
from rfsolve.backend import Backend, backend_of, get_backend, to_host
from rfsolve.errors import ProblemError
from rfsolve.models.networks import Model, Network, RandomFeatures
from rfsolve.problem.problem import Problem
from rfsolve.results.solution import Solution, Stats
from rfsolve.training.blocks import Block, Linearised, blocks_of
from rfsolve.training.parameters import Layout
from rfsolve.training.points import Group, Placer, subsample
from rfsolve.training.terms import terms_of

# The value keeps its forward passes, for the gradient that often follows, if there are no more
# blocks than this: a mini-batch has that few. Otherwise memory holds one block at a time.
_MOST_KEPT_BLOCKS = 4


class Points(NamedTuple):
    """The points of a loss, as ``(n, d)`` arrays in the order of its residuals."""

    interior: Host
    boundary: Host


class Loss:
    """The loss of a model on a problem, at fixed points.

    With equations only it is the PINN loss, the paper's Eq. 6: half the mean squared residual in
    the interior, plus ``penalty`` times the same over all conditions together. If the problem
    minimizes an energy it is the Deep Ritz loss, Eq. 3: the energy, plus ``penalty`` times the
    integral of each squared residual. Neither coordinates nor rows are scaled.

    ``interior`` and ``boundary`` are each a count, an array of points, or a mapping from regions
    to either. A count is shared among the regions by measure. ``quadrature`` places it at
    ``"random"``, the default for a PINN, or as a ``"gauss"`` rule, the default for an energy.

    Each real scalar field has its own copy of the model and each Parameter is one number;
    ``theta`` holds them one after another, in the order of ``problem.symbols``. Arrays of
    parameters, residuals and derivatives live on the backend.
    """

    def __init__(
        self,
        problem: Problem,
        model: Model,
        interior: Any = 10_000,
        boundary: Any = None,
        penalty: float = 1.0,
        seed: int = 0,
        backend: str | Backend = "numpy",
        *,
        quadrature: str | None = None,
    ) -> None:
        if not isinstance(problem, Problem) or not isinstance(model, RandomFeatures | Network):
            raise ProblemError(
                "a Loss takes an rf.Problem, then an rf.RandomFeatures or rf.Network"
            )
        if quadrature not in (None, "random", "gauss"):
            raise ProblemError(f"quadrature must be 'random' or 'gauss', not {quadrature!r}")
        self.penalty = finite_number(penalty, "penalty")
        if self.penalty < 0:
            raise ProblemError(f"penalty must not be negative, not {self.penalty:g}")
        self.problem, self.backend = problem, get_backend(backend)
        self.seed, self.is_ritz = whole_number(seed, "seed"), bool(problem.energies)
        self.terms = terms_of(problem)
        gauss = self.is_ritz if quadrature is None else quadrature == "gauss"

        def place(name: str, given: Any) -> list[Group]:
            terms = [t for t in self.terms if t.stated.is_interior == (name == "interior")]
            placer = Placer(name, problem.domain, terms, self.is_ritz, gauss, self.stream(name))
            return placer.groups(given)

        self.interior, self.boundary = place("interior", interior), place("boundary", boundary)
        requests = boundary.values() if isinstance(boundary, Mapping) else [boundary]
        self.is_boundary_random = not gauss and all(r is None or np.isscalar(r) for r in requests)
        """Whether the boundary's points were drawn at random, not given or placed by a rule."""
        if not self.interior and not self.boundary:
            raise ProblemError("a Loss needs at least one point")
        self._adopt(model)

    def _adopt(self, model: Model) -> None:
        self.model = model
        self.layout = Layout(self.problem, model, self.stream("model"), self.backend)
        self._assemble()

    def _assemble(self) -> None:
        inside, outside = (2 * self.penalty,) * 2 if self.is_ritz else (1.0, self.penalty)
        self.interior_blocks = blocks_of(self.interior, inside, self.layout)
        self.boundary_blocks = blocks_of(self.boundary, outside, self.layout)
        self._latest: Evaluation | None = None

    def stream(self, purpose: str) -> np.random.Generator:
        """Random numbers for one purpose, so that more points do not change the model."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def __repr__(self) -> str:
        kind, (inside, outside) = "Deep Ritz" if self.is_ritz else "PINN", map(len, self.points)
        sizes = f"{self.layout.size} parameters, {inside} + {outside} points"
        return f"<{kind} loss of {self.model} on {self.problem.domain}; {sizes}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}

    @property
    def theta0(self) -> Array:
        """The initial parameters, as a new flat array."""
        return self.backend.asarray(self.layout.initial)

    @property
    def points(self) -> Points:
        """The interior and the boundary points."""
        none = np.empty((0, len(self.problem.domain.coords)))
        sides = self.interior, self.boundary
        return Points(*(np.vstack([none, *(g.sample.points for g in side)]) for side in sides))

    def __call__(self, theta: Any) -> float:
        """The loss."""
        return self.at(theta).value

    def gradient(self, theta: Any) -> Array:
        """The gradient of the loss."""
        return self.backend.xp.asarray(self.at(theta).gradient, copy=True)

    def residuals(self, theta: Any) -> Array:
        """The residuals of which a PINN loss is half the squared norm.

        They follow ``points``, interior first, with all the equations of a point together.
        """
        return self.backend.asarray(np.concatenate([p.residuals() for p in self._squares(theta)]))

    def jacobian(self, theta: Any) -> Array:
        """The Jacobian of ``residuals``, with a column for each parameter."""
        parts = [part.jacobian(part.block.scales) for part in self._squares(theta)]
        return self.backend.xp.concat(parts, axis=0)

    def solution(self, theta: Any, steps: int = 0, seconds: float = 0.0) -> Solution:
        """The fields at these parameters. Nothing checks them, so there is no error estimate."""
        problem, stats = self.problem, Stats(1, self.layout.size, steps, seconds)
        functions = self.layout.trained(self.parameters(theta))
        return Solution(
            problem.domain, problem.unknowns, functions, stats, has_cutoff=problem.has_cutoff
        )

    def batch(self, interior: int, boundary: int, rng: np.random.Generator) -> Loss:
        """The loss on so many of these points, drawn without repeats; its mean is this loss."""
        part = copy.copy(self)
        part.interior = subsample(self.interior, _batch_size(interior, self.interior), rng)
        part.boundary = subsample(self.boundary, _batch_size(boundary, self.boundary), rng)
        part._assemble()
        return part

    def with_model(self, model: Model) -> Loss:
        """The loss of another model at the same points."""
        other = copy.copy(self)
        other._adopt(model)
        return other

    def parameters(self, theta: Any) -> Array:
        """A checked float64 copy of some parameters, on the backend."""
        xp = self.backend.xp
        if backend_of(theta).xp is not xp or getattr(theta, "dtype", None) != xp.float64:
            theta = self.backend.asarray(real_array(to_host(theta), "theta"))
        if theta.shape != (self.layout.size,):
            raise ProblemError(
                f"theta must be {self.layout.size} numbers, as theta0 is, not shape {theta.shape}"
            )
        return xp.asarray(theta, copy=True)

    def at(self, theta: Any) -> Evaluation:
        """The loss at these parameters. Asking twice in a row shares the work."""
        theta, latest = self.parameters(theta), self._latest
        if latest is None or not bool(self.backend.xp.all(latest.theta == theta)):
            latest = Evaluation(self.interior_blocks + self.boundary_blocks, theta, self.backend)
            self._latest = latest
        return latest

    def _squares(self, theta: Any) -> Iterator[Linearised]:
        if self.is_ritz:
            raise ProblemError("a Deep Ritz loss is not a sum of squares, so it has no residuals")
        return self.at(theta).parts()


class Evaluation:
    """A loss at fixed parameters, which computes each thing when it is first asked for."""

    def __init__(self, blocks: Sequence[Block], theta: Array, backend: Backend) -> None:
        self.theta, self.backend, self._blocks = theta, backend, blocks
        self._kept: list[Linearised] = []
        self._values: dict[Block, float] = {}

    def parts(self) -> Iterator[Linearised]:
        """Each block in turn."""
        kept, self._kept = self._kept, []
        for part in kept or (Linearised(block, self.theta) for block in self._blocks):
            if part.block not in self._values:
                self._values[part.block] = part.value()
            yield part

    @property
    def value(self) -> float:
        """The loss. It is free after ``gradient``."""
        if len(self._values) < len(self._blocks):
            few = len(self._blocks) <= _MOST_KEPT_BLOCKS
            self._kept = [part for part in self.parts() if few]
        return sum(self._values.values())

    @cached_property
    def gradient(self) -> Array:
        """The gradient."""
        total = self.backend.zeros(self.theta.shape[0])
        for part in self.parts():
            part.add_gradient(total)
        return total

    def chord_gradient(self, origin: Array) -> Array:
        """``J(origin)ᵀ r(θ)``: the gradient, with the Jacobian of other parameters."""
        total = self.backend.zeros(self.theta.shape[0])
        for part in self.parts():
            Linearised(part.block, origin).add_gradient(total, part)
        return total


def require_loss(loss: Any) -> Loss:
    """The argument, which must be a Loss."""
    if not isinstance(loss, Loss):
        raise ProblemError(f"expected an rf.Loss(problem, model), not a {type(loss).__name__}")
    return loss


def _batch_size(count: Any, groups: Sequence[Group]) -> int:
    return whole_number(count, "a batch's number of points", least=1 if groups else 0)
