"""The mesh for the next step: finer where its error is great, and merged where a front has left."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.galerkin.coarsen import mergers
from rfsolve.adapt.galerkin.estimate import Estimate
from rfsolve.adapt.galerkin.refine import refined, spread_out
from rfsolve.adapt.stepping.allowance import AMPLIFYING
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.mesh import Mesh
from rfsolve.discrete.galerkin.space import Space
from rfsolve.models.polynomials import MOST_DEGREES

# The mesh is refined ahead of need past this share of the allowance: without dissipation, and with.
_EARLY = 0.35, 0.7
# By the dimension, the share of that which refinement aims at.
_AIMS = 0, 0.15, 0.5, 0.7
# By the dimension, how far the degree may rise above the first: every step pays for it.
_RISES = 0, 4, 2, 2
# It may rise so many times as far while no box has been halved twice.
_FEW_CELLS = 3
# The shares of the allowance for what merged cells leave out, and for what they may have spread.
_MERGED_SHARE, _SPREAD_SHARE = 0.3, 0.2
# Merging pays if it saves this share of the cells, without dissipation and with; and so many modes.
_SAVED_SHARES, _LEAST_SAVED = (0.5, 0.3), 400
# It is tried every so many steps: without dissipation, and with it by the dimension.
_MERGING_PERIODS = 8, 8, 2, 1


class Plan(NamedTuple):
    """A mesh and a degree; and for the boxes that were merged, their middles and their losses."""

    mesh: Mesh
    degree: int
    middles: Host | None = None
    losses: Host | None = None


class Remesher(NamedTuple):
    """Plans from a space, whose meshes all refine a ``base``."""

    space: Space
    base: Mesh
    first_degree: int
    tol: float
    is_dissipative: bool

    def finer(self, found: Estimate, excess: float, foldings: float) -> Plan | None:
        """For an error that is so many times its allowance; None if the space will do, or must.

        A disturbance may yet grow by so many e-``foldings``.
        """
        space, early, d = self.space, _EARLY[self.is_dissipative], self.space.form.dimension
        if excess <= early:
            return None
        # Plans from step to step add only cells, so each digit past the tolerance gets its degree.
        digits = max(round(math.log10(self.tol * excess / (found.error or self.tol))), 0)
        least = min(self.first_degree + min(digits, _RISES[d]), MOST_DEGREES[d])
        if space.degree < least and excess > 1:
            return Plan(space.cells.mesh, least)
        # A wide cell spreads its error to where that is amplified.
        may_be_wide = len(space.cells) <= 2**d and foldings < AMPLIFYING
        most = least + _RISES[d] * (_FEW_CELLS if may_be_wide else 1)
        mesh, degree = refined(space, found, _AIMS[d] * early * found.error / excess, most)
        mesh = mesh if self.is_dissipative else spread_out(space.cells.mesh, mesh)
        is_finer = len(mesh.lower) > len(space.cells.mesh.lower) or degree > space.degree
        return Plan(mesh.with_only(self.base.features), degree) if is_finer else None

    def is_due(self, steps: int) -> bool:
        """Whether to try merging after so many steps, even if nothing is refined."""
        return not steps % _MERGING_PERIODS[self.space.form.dimension * self.is_dissipative]

    def merged(
        self, finer: Plan | None, step: Step, found: Estimate, scales: Host, allowed: float
    ) -> Plan | None:
        """The same plan with fewer cells, if that pays. ``scales`` are the fields' sizes."""
        space, count = self.space, len(self.space.cells)
        if count * space.modes < _LEAST_SAVED:
            return finer
        mesh, degree, *_ = finer or Plan(space.cells.mesh, space.degree)
        before, after = space.parts(np.array([step.stack[0], step.states[-1]]))[0] / scales[:, None]
        old, new = (
            (own[..., space.lower_modes :] ** 2).sum(axis=(1, 2)) for own in (before, after)
        )
        # A front is coming where the last modes grow.
        is_free = new < 2 * old + (_SPREAD_SHARE * allowed) ** 4
        is_free &= (mesh.children[space.cells.boxes] < 0) & _are_harmless(found, allowed)
        states = after if step.rule.order == 1 else np.concatenate([before, after], axis=1)
        each = (_MERGED_SHARE * allowed) ** 2 / count
        boxes, losses = mergers(space, states, is_free, len(self.base.lower), each)
        # Along with refinement, the new factors are paid for anyway.
        least = _SAVED_SHARES[self.is_dissipative] / (2 if finer and self.is_dissipative else 1)
        if len(boxes) < least * count or len(boxes) * space.modes < _LEAST_SAVED:
            return finer
        return Plan(mesh.merged(boxes), degree, (mesh.lower + mesh.upper)[boxes] / 2, losses)


def _are_harmless(found: Estimate, allowed: float) -> Host:
    """The cells that spread the least, and together only their share."""
    spread, share = found.pollution.max(axis=1), _SPREAD_SHARE * allowed
    ordered = np.sort(spread)
    first_too_great = ordered[min(int(np.cumsum(ordered).searchsorted(share)), len(spread) - 1)]
    return np.asarray(spread < 0.99 * first_too_great + share / len(spread))
