"""A round of the adaptive loop on a weak form: its estimate, and the space that follows."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rfsolve.adapt.galerkin.estimate import Estimate
from rfsolve.adapt.galerkin.norms import norms
from rfsolve.adapt.galerkin.planning import first_degree
from rfsolve.adapt.galerkin.refine import refined
from rfsolve.arrays import EPSILON, Host, measured_against
from rfsolve.budget import TOO_FINE, Stalled
from rfsolve.context import Best, Context
from rfsolve.discrete.galerkin.axes import with_axes
from rfsolve.discrete.galerkin.bases import CellBasis
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.functions import Stored
from rfsolve.discrete.galerkin.mesh import SINGULAR, Features, Mesh
from rfsolve.discrete.galerkin.meshing import first_mesh, graded, integrable, like
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.traces import Traces
from rfsolve.discrete.galerkin.tractions import matched
from rfsolve.problem.norms import TINY
from rfsolve.problem.rows import describe_point
from rfsolve.progress import report
from rfsolve.results.answer import WEAK_FORM, Answer
from rfsolve.results.solution import Solution

logger = logging.getLogger("rfsolve")

# An estimate above this comes from cells too coarse to show their own error.
_LOOSEST = 0.03
# The share of the tolerance that storing the answer may lose.
_STORAGE_SHARE = 0.1
# It loses about so many roundings of its coefficients.
_ROUNDINGS = 4.0
# The share of the tolerance that a smooth solid is planned for: peak stresses lose 2 or 3 digits.
_STRESS_SHARE = 0.2


@dataclass(frozen=True)
class Round:
    """A state on one space, and its estimate."""

    space: Space
    state: Host
    estimate: Estimate
    aim: float | None = None
    """If something else is still unresolved, the error that its estimate is to reach."""
    missed: Features | None = None
    """Features of the data that no node has landed on."""

    @cached_property
    def stored(self) -> Stored:
        """What turns the space's states into functions."""
        return Stored(self.space)

    def answer(self, state: Host, found: Estimate) -> Answer:
        """A state of the space and its estimate, as functions."""
        multiple = found.error / found.distance if found.distance else 0.0
        functions, error = map(self.stored.expansion, (state, multiple * found.difference))
        functions.plan = self.space.cells.mesh, self.space.degree
        return Answer(functions, found.error, [error], formulation=WEAK_FORM)

    @property
    def bound(self) -> float:
        """What refinement must lower."""
        return self.estimate.error

    @property
    def is_restart(self) -> bool:
        """Whether the next space sees data that this one missed."""
        return self.missed is not None

    def delay(self, stalls: int) -> float:
        """Every round counts alike."""
        return 1.0

    def refined(self, context: Context, stalls: int) -> Space | None:
        """The next space, or None if this one meets the tolerance."""
        space, missed, tol = self.space, self.missed, min(context.tol, _LOOSEST)
        is_met = self._is_complete and self.estimate.error <= tol
        if is_met and not (missed := _unstorable(self, tol)):
            return None
        if missed:
            mesh, degree = graded(space.cells.mesh.with_features(missed)), space.degree
        else:
            mesh, degree = refined(space, self.estimate, self.aim or _aim_for(space, tol))
        if len(mesh.lower) == len(space.cells.mesh.lower) and degree == space.degree:
            raise Stalled(TOO_FINE)
        # The tables of a space take several times what its cells' matrices will.
        context.budget.require(8 * len(mesh.leaves) * space.modes**2)
        return space_on(space.form, mesh, degree, tol)

    @property
    def _is_complete(self) -> bool:
        return self.aim is None and self.missed is None

    def note(self, context: Context) -> None:
        """Report on it, and keep its answer if that is the best so far."""
        space, cells, error = self.space, self.space.cells, self.estimate.error
        report(f"{len(cells)} cells, error about {error:.0e}")
        logger.debug(
            "%.3f s: %d cells (%d cut) of degree %d, %d unknowns: error %.1e",
            *(context.budget.seconds(), len(cells), len(cells) - cells.whole_count),
            *(space.degree, space.size, error),
        )
        if self._is_complete and context.is_best(error):
            point = cells.inner[self.estimate.indicators.argmax()]
            context.place = (
                f"the cells near {describe_point(space.form.problem.domain.extent, point)}"
            )
            context.best = Best(self._unchecked, error)

    def _unchecked(self) -> Answer:
        return Answer(self.stored.expansion(self.state), self.bound, formulation=WEAK_FORM)


def _aim_for(space: Space, tol: float) -> float:
    """The error to plan for. A solid's stresses are wanted too, unless some are infinite."""
    form, strengths = space.form, space.cells.mesh.features.strengths
    is_solid = form.dimension == form.traced == len(form.fields) > 1 == len(set(form.unknown_of))
    return tol * (_STRESS_SHARE if is_solid and not (strengths == SINGULAR).any() else 1.0)


def space_on(form: Form, mesh: Mesh, degree: int, tol: float) -> Space:
    """The space of a degree on a mesh."""
    cells = integrable(mesh, form, degree, tol)
    # Upwinding needs traces of the cells' own degree.
    return Space(form, Traces(CellBasis(cells, degree), lag=int(not form.is_advective)))


def first_space(
    form: Form, tol: float, guess: Solution | None = None, spare: int = 0
) -> Space | None:
    """The space to start from, unless the conditions do not close the form."""
    form = with_axes(form)
    if not (mesh := first_mesh(form)):
        return None
    return matched(
        space_on(form, *lent(mesh, first_degree(form.dimension, tol) + spare, guess), tol)
    )


def lent(mesh: Mesh, degree: int, guess: Solution | None) -> tuple[Mesh, int]:
    """A mesh and a degree that are also as fine as an earlier solution's."""
    match getattr(guess and guess.functions, "plan", None):
        case (Mesh() as earlier, int(reached)) if earlier.solid.dimension == mesh.solid.dimension:
            return like(mesh, earlier), max(degree, reached)
    return mesh, degree


def _unstorable(found: Round, tol: float) -> Features | None:
    """Cut cells so thin and bent that the basis of a box cannot hold their polynomials."""
    space, mesh = found.space, found.space.cells.mesh
    sizes = measured_against(norms(space, found.state, about_means=True), norms(space, found.state))
    noise = (
        _ROUNDINGS
        * EPSILON
        * np.linalg.norm(found.stored.coefficients(found.state)[..., 1:], axis=2)
    )
    misfits = noise / (sizes[space.form.unknown_of[: len(space.form.fields)]] + TINY)
    misfits[: space.cells.whole_count] = 0.0
    errors = misfits.max(axis=1) * np.sqrt(space.cells.volumes / space.cells.volumes.sum())
    if np.linalg.norm(errors) <= _STORAGE_SHARE * tol:
        return None
    boxes = space.cells.boxes[~(errors <= _STORAGE_SHARE * tol / np.sqrt(len(errors)))]
    return halves_of(mesh, boxes)


def halves_of(mesh: Mesh, boxes: Host) -> Features:
    """Features that have some boxes halved."""
    middles = (mesh.lower + mesh.upper)[boxes] / 2
    return Features.smooth(middles, middles, mesh.widths[boxes] / 2)
