"""Recognising a form with many solutions or none, from its response to a random load."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from rfsolve.adapt.galerkin.estimate import Estimate, estimate, last_modes
from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.adapt.softness import is_floating, require_no_tail
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.kernel import Sampled
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import System
from rfsolve.discrete.galerkin.units import typical_rate
from rfsolve.errors import FreeMultiplier, ProblemError, not_unique
from rfsolve.geometry.placement import Sample
from rfsolve.problem.rows import describe_point
from rfsolve.problem.unknowns import Parameter

# If the diagonal's shifts bear this much of a load, nothing else does.
_UNSUPPORTED = 0.3
# Shifts of this much of the least stiffness that a held body can have may hide it. That stiffness
# is known only in its order of magnitude.
_HIDING = 0.1
# A response with a greater error than this may lack a mode.
_UNRESOLVED = 0.3
# Fields that respond less than this, beside a multiplier, need no more resolving.
_SLIGHT = 1e-3
# An unresolved response of so many times its natural size is a null space.
_UNBOUNDED = 1e11
# The error that an unresolved response is refined towards.
_AIM = 0.05
# An error at a wall is within this times the degree times such a bound.
_PEAK = 3.0
_TOO_SOFT = (
    "round-off in float64 cannot tell the softest mode from a free one, as the coefficients' "
    "contrast or the domain's slenderness is too great: lessen it, or model the stiff or thin part "
    "by a condition or in fewer dimensions; and check that the conditions hold every part"
)


def random_waves(form: Form, rng: np.random.Generator) -> Host:
    """A phase and a wave vector for each law, in each spare load and in the probe's."""
    box = form.problem.domain.extent.box
    waves = rng.normal(size=(form.spare + 1, len(form.fields), 1 + form.dimension))
    waves[..., 1:] *= typical_rate(form) * (box.upper - box.lower).max() / (box.upper - box.lower)
    waves[..., 0] -= waves[..., 1:] @ (box.lower + box.upper) / 2
    return waves


def require_finite_data(system: System) -> None:
    """Raise if a relation's data are NaN or infinite at a node."""
    form = system.form
    laws = [r for r in form.problem.relations if r.is_interior]
    places = [(relation, site) for relation in laws for site in system.space.sites]
    places += (
        (form.conditions[i], part.rim.site) for part in system.boundaries for i in part.active
    )
    for relation, site in places:
        points, normals = (
            None if a is None else a.swapaxes(1, 2).reshape(-1, form.dimension)
            for a in (site.points, site.normals)
        )
        assert points is not None
        relation.at(Sample(points, np.empty(0), normals))


def require_regular(system: System, state: Host, errors: Host) -> None:
    """Raise if a state misses a condition on an axis by more than its unknowns' errors explain."""
    space, form = system.space, system.form
    if not (parts := [part for part in system.boundaries if part.is_axis]):
        return
    channels, (_, traces, numbers) = space.lifted(state[None])[0], space.parts(state[None])
    volumes = space.cells.volumes
    for part in parts:
        site, inputs = part.rim.site, part.inputs(channels, traces, numbers)
        points, normals = site.middles
        stated = form.stated(points + space.cells.mesh.solid.slack * normals, normals)
        # All the error may be in one cell. A series converges more slowly still at a singularity.
        widths = space.cells.mesh.widths[space.cells.boxes[site.cells]]
        rates = np.column_stack([np.ones(len(widths)), space.degree**2 / widths])
        rates *= np.sqrt(volumes.sum() / volumes[site.cells])[:, None]
        bounds = (errors[form.unknown_of[: len(form.fields)], None] * rates[:, None]).reshape(
            len(rates), -1, 1
        )
        bounds = bounds + np.abs(last_modes(space, channels)[site.cells]) @ np.abs(site.table)
        for number in np.flatnonzero(stated[:, : -form.traced].any(axis=0)).tolist():
            sampled = Sampled(form.on_boundary((number,)), site)
            slopes = sampled.slopes(inputs).items()
            allowed = sum(
                np.abs(slope) * bounds[:, k, None]
                for (row, k), slope in slopes
                if not row and k < bounds.shape[1]
            )
            is_missed = np.abs(sampled.values(inputs)[0]) > _PEAK * space.degree * allowed
            if is_missed[stated[:, number]].any():
                raise ProblemError(
                    f"the conditions contradict the equations: {form.conditions[number]} cannot be "
                    "met where those are singular, as on an axis, which needs no condition"
                )


class Probe:
    """A Jacobian's response to one smooth random load, or to another as strong."""

    def __init__(self, factors: Factorization, response: Host | None = None) -> None:
        self._factors, self._space = factors, factors.system.space
        self.response = factors.solve(factors.at.loads[-1:])[0] if response is None else response
        self._units = by_unknown(self._space, factors.at.units)
        self.amplification = self._size(self.response)
        # A random load in a pointwise law may contradict the conditions, and so make its pressure
        # or multiplier infinite at a wall. Only the other fields need be resolved.
        form, relative = self._space.form, norms(self._space, self.response) / self._units
        is_traced = np.isin(np.arange(len(relative)), form.unknown_of[: form.traced])
        size = max(relative[is_traced].max(), _SLIGHT * self.amplification)
        sizes = self._units * np.where(is_traced, size, self.amplification / EPSILON)
        # A mode that is nearly free dominates the adjoint as it does the response.
        self._estimate = estimate(factors, self.response, sizes, adjoint=self.response)
        self.is_resolved = self._estimate.error <= _UNRESOLVED

    def estimate(self) -> tuple[Estimate, float]:
        """That of the response, and the error to refine it towards."""
        return self._estimate, min(_AIM, self._estimate.error / 3)

    def _size(self, state: Host) -> float:
        return float((norms(self._space, state) / self._units).max())

    def require_unique(self) -> None:
        """Raise if the equations leave some function free."""
        before, mode = self.response, self._borne(self.response)
        if is_hidden := self._may_hide(mode):
            # The soft parts' response dwarfs that of a stiff one, however loose that is.
            before, mode = mode, self._borne(mode)
        if self._size(mode) > _UNSUPPORTED * self._size(before):
            self._refuse(mode, is_hidden)
        if self.amplification > _UNBOUNDED and not self.is_resolved:
            self._refuse(self.response, False)

    def _refuse(self, mode: Host, is_hidden: bool) -> NoReturn:
        """Call a mode free, unless something could make it as soft as it seems."""
        space, form = self._space, self._space.form
        if not is_floating(form.problem, [form.fields[own] for own in self._fields(mode)]):
            if is_hidden:
                raise Stuck(_TOO_SOFT)
            if form.is_advective and len(self._fields(mode)):
                own = self._factors.at.stabilisation
                peclet = (own.speeds / (own.diffusivities + UNDERFLOW))[:, self._fields(mode)]
                # The median, since 1/r on an axis is no drift.
                require_no_tail(np.median((peclet @ space.cells.mesh.widths[0]).max(axis=1)))
        raise undetermined(space, mode, self._units)

    def _borne(self, state: Host) -> Host:
        """The response to what the shifts bear of a state: the state itself, if it is free."""
        return np.asarray(self._factors.solve(self._factors.shifted(state[None]))[0])

    def _fields(self, mode: Host) -> Host:
        """The traced fields of the unknown that is greatest in a mode."""
        form, number = self._space.form, (norms(self._space, mode) / self._units).argmax()
        return np.flatnonzero(form.unknown_of[: form.traced] == number)

    def _may_hide(self, mode: Host) -> bool:
        """Whether contrast or slenderness alone could make a mode softer than the shifts."""
        space, form = self._space, self._space.form
        if not len(fields := self._fields(mode)):
            return False
        box, volumes = form.problem.domain.extent.box, space.cells.volumes
        length = (box.upper - box.lower).max()
        least = self._factors.at.stabilisation.diffusivities[:, fields].min() / length**2
        if len(fields) > 1:
            # A solid bends more easily than it stretches, by the square of its slenderness.
            widths = space.cells.mesh.widths[space.cells.boxes].min(axis=1)
            least *= (np.average(widths, weights=volumes) / length) ** 2
        own, borne = (space.parts(a)[0][:, fields] for a in (mode, self._factors.shifted(mode)))
        return bool(np.abs(own * borne).sum() > _HIDING * least * (volumes @ (own**2).sum((1, 2))))

    def imbalance(self, state: Host, sizes: Host) -> float:
        """About how far the spare constraints' loads move the fields, which should be nil."""
        multipliers = self._space.parts(state)[2][len(self._space.form.numbers) :]
        return float(
            np.linalg.norm(multipliers) * (norms(self._space, self.response) / sizes).max()
        )


def contradiction(form: Form) -> ProblemError:
    """The error for constraints that hold only under extra loads."""
    stated = dict.fromkeys(str(r) for r in form.constraints if r not in form.problem.totals)
    return ProblemError(
        f"the conditions contradict each other or the equations: {' and '.join(stated)} cannot be "
        "met as well; where only fluxes are given, they must balance the sources"
    )


def undetermined(space: Space, mode: Host, units: Host) -> ProblemError:
    """The error for a mode that can be added to any solution."""
    form, weights = space.form, norms(space, mode) / units
    number = int(weights.argmax())
    unknown, pairs = form.problem.unknowns[number], zip(form.problem.unknowns, weights, strict=True)
    if free := [
        u.name for u, own in pairs if isinstance(u, Parameter) and own > 1e-3 * weights.max()
    ]:
        cause = f"they cannot determine {' and '.join(free)}: give it a value, or add a condition"
    elif norms(space, mode, about_means=True)[number] < 1e-3 * norms(space, mode)[number]:
        if unknown.is_auxiliary:
            return FreeMultiplier(unknown)
        cause = (
            f"any constant can be added to {unknown}; "
            "pin its value with rf.on(domain.at(point), ...)"
        )
    else:
        cells = space.parts(mode)[0][:, form.unknown_of[: len(form.fields)] == number]
        place = space.cells.inner[(cells**2).sum(axis=(1, 2)).argmax()]
        where = describe_point(form.problem.domain.extent, place)
        cause = (
            f"{unknown} is free to change, most near {where}; "
            "a boundary condition is missing there, or the problem is at a resonance"
        )
    return not_unique(cause)
