"""The modes of a weak form: A u = λ M u, by the eigenvalues 1 / (λ - σ) of (A - σ M)⁻¹ M.

The eigenvalue is one of the form's numbers, held by its last constraint. So the Jacobian at zero
fields is A - σ M, and the usual estimate covers each value with its mode.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rfsolve.adapt.context import Context
from rfsolve.adapt.cycle import adapt
from rfsolve.adapt.estimate import Estimate, combined, estimate
from rfsolve.adapt.loop import Round
from rfsolve.adapt.newton import factorise
from rfsolve.adapt.norms import ZERO_FIELD, natural_sizes, norms
from rfsolve.adapt.posedness import random_waves
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.discrete.form import Form, weak_form
from rfsolve.discrete.functions import transferred
from rfsolve.discrete.galerkin import System
from rfsolve.discrete.mesh import Features
from rfsolve.discrete.meshing import graded
from rfsolve.discrete.space import Space
from rfsolve.errors import ProblemError
from rfsolve.linalg.krylov import CLUSTER, leading
from rfsolve.problem.pencil import NO_LOWEST, Pencil
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.answer import Answer
from rfsolve.symbolic import nodes

# The residual at (ε u, 1 / ε) is -M u + ε A u. A power of two changes no digit.
_FAINT = 2.0**-200
# Modes past the wanted ones that are watched, in case one of them belongs lower.
_GUARDS = 2
# The iteration's share of the tolerance.
_SHARE = 0.05
# The shift stays below the lowest value by between these fractions of the spread of the wanted
# ones: further is slow to converge, and nearer loses digits.
_NEAREST, _USUAL, _FURTHEST = 1e-4, 0.1, 1.0
_MOST_MOVES, _MOST_DESCENTS, _MOST_SLICES = 12, 8, 3
# No common fraction, so that the shift is not the very value asked for.
_ASIDE = 1 / 71
# A value is zero, or real, if it or its imaginary part is within so many errors of zero.
_ZERO = 10.0
# A cell that may hold a mode has at most so many radians of it for each degree.
_RADIANS = 1.5


def modal_form(problem: Problem, pencil: Pencil, eigenvalue: Parameter) -> Form | None:
    """The form of a real pencil whose spectrum starts above its potential; else None."""
    pins = (Relation(problem.domain.interior, nodes.jet(s), s.name) for s in eigenvalue.symbols)
    held = problem.with_relations(pins)
    if any(unknown.is_complex for unknown in problem.unknowns) or not (form := weak_form(held)):
        return None
    fluxes = nodes.unknown_jets(part for law in form.laws for part in law.flux)
    return None if eigenvalue.nodes[0] in fluxes or pencil.binds_modes else form


@dataclass(frozen=True)
class _Spectrum:
    values: Host
    modes: Host
    wanted: int
    residual: float


class _Resolvent:
    """A system, factorised at a shift."""

    def __init__(self, system: System, number: int, shift: float, context: Context) -> None:
        self.system, self.shift, self._context = system, shift, context
        self.place = system.space.number_start + number
        """That of the eigenvalue in a state."""
        if not (factors := factorise(system, self._zero(shift), 0.0, context)):
            raise Stuck(f"the equations are singular or not finite at the value {shift:g}")
        self.factors, self._is_refined = factors, True
        space, width = system.space, system.form.dimension + 1
        self.masses = system.linearise(self._zero(1 / _FAINT)).interior
        self.weights = np.zeros(space.size)
        traced = slice(system.form.traced)
        shares = space.cells.volumes[:, None] / factors.at.units[traced] ** 2
        space.parts(self.weights)[0][:, traced] = shares[..., None]
        self._values = [(field * width,) * 2 for field in range(system.form.traced)]

    def _zero(self, value: float) -> Host:
        state = np.zeros(self.system.space.size)
        state[self.place] = value
        return state

    def __call__(self, states: Host) -> Host:
        self._context.budget.require()
        factors, faint = self.factors, _FAINT * states
        faint[:, self.place] = 1 / _FAINT
        loads = -self.system.residual(faint, factors.at)
        self.system.space.parts(loads)[2][...] = 0.0
        responses = factors.solve(loads)
        if self._is_refined:
            better = factors.solve(loads - self.system.change(responses, factors.at))
            change = np.sqrt((better**2 @ self.weights) / (responses**2 @ self.weights + UNDERFLOW))
            self._is_refined = change.max() > _SHARE**2 * self._context.tol
            responses += better
        return responses

    def spectrum(self, start: Host, count: int, is_final: bool = True) -> _Spectrum:
        """The values nearest the shift, from some states.

        Those that lie close together and far from it converge slowly, and get a shift of their own.
        """
        accuracy, size = _SHARE * self._context.tol, len(start)
        found = leading(self, start, self.weights, count, accuracy)
        for _ in range(_MOST_SLICES * is_final):
            if not (slow := np.flatnonzero(found.errors > accuracy)).size:
                break
            values = self.shift + 1 / found.values.real[slow[0] :]
            shift = values[0] - _ASIDE * (values[-1] - values[0])
            nearer = _Resolvent(
                self.system, self.place - self.system.space.number_start, shift, self._context
            )
            more = leading(
                nearer, found.vectors[:size], self.weights, len(slow), accuracy * CLUSTER
            )
            found = leading(
                self, np.vstack([found.vectors[:size], more.vectors]), self.weights, count, accuracy
            )
        values = self.shift + 1 / found.values[:size]
        return _Spectrum(
            values, found.vectors[:size], len(found.errors), found.errors.max(initial=0.0)
        )

    def potentials(self) -> tuple[Host, Host]:
        """In each cell, the least value that may oscillate, and the most mass over diffusivity."""
        space, at = self.system.space, self.factors.at
        least, slowness = np.full(len(space.cells), np.inf), np.zeros(len(space.cells))
        for site, slopes, masses in zip(space.sites, at.interior, self.masses, strict=True):
            for field, pair in enumerate(self._values):
                stiffness, mass = (np.asarray(own.get(pair, 0.0)) for own in (slopes, masses))
                mass = (stiffness - mass) * _FAINT + np.zeros((len(site.cells), 1, 1))
                sign, diffusivity = (
                    at.stabilisation.signs[field],
                    at.stabilisation.diffusivities[site.cells, field],
                )
                ratios = np.where(sign * mass > 0, self.shift + stiffness / mass, np.inf)
                least[site.cells] = np.minimum(least[site.cells], ratios.min(axis=(1, 2)))
                slowness[site.cells] = np.maximum(
                    slowness[site.cells], np.abs(mass).max(axis=(1, 2)) / diffusivity.min(axis=1)
                )
        return least, slowness


class _Finder:
    """Finds so many modes on one space after another: the lowest, or those nearest a value."""

    def __init__(
        self,
        form: Form,
        pencil: Pencil,
        eigenvalue: Parameter,
        count: int,
        near: float | None,
        context: Context,
    ) -> None:
        self._count, self._near, self._context = count, near, context
        self._number, self._waves = (
            form.numbers.index(eigenvalue.symbols[0]),
            random_waves(form, context.rng),
        )
        self._block = count + _GUARDS + max(4, count // 3)
        outline = pencil.outline(pencil.problem.relations, form.problem.domain.extent.box)
        self._shift = (
            outline.bottom - _ASIDE * outline.spacing
            if near is None
            else near + _ASIDE * outline.slowest
        )
        self._floor, self._descents, self._modes = outline.bottom, 0, np.empty(0)
        self.pairs: list[tuple[Host, Estimate]] = []

    def __call__(self, space: Space, last: Round | None) -> Round:
        system, rng = System(space, self._waves), self._context.rng
        start = rng.normal(size=(self._block, space.size))
        if last and len(self._modes):
            # The last rows stay noise, which brings in any mode that was missed.
            kept = self._modes[: self._block - _GUARDS]
            start[: len(kept)] = transferred(space, last.space, kept)
        fine, found = self._settled(system, start)
        self._modes, lower_system = (
            found.modes,
            System(Space(space.form, space.traces, space), self._waves),
        )
        coarse = _Resolvent(lower_system, self._number, self._shift, self._context)
        lower = coarse.spectrum(lower_system.space.nested(space, found.modes), found.wanted)
        if min(found.wanted, lower.wanted) < self._count + _GUARDS:
            return self._too_few(space, found, last)
        order = np.argsort(np.abs(found.values[: found.wanted] - self._target), kind="stable")
        for value in found.values[order[: self._count]]:
            doubt = np.abs(lower.values - value).min() + self._context.tol * abs(
                value - self._shift
            )
            if abs(value.imag) > _ZERO * doubt:
                raise ProblemError(
                    f"the eigenvalue {value:.6g} is complex: give the fields dtype=complex"
                )
        self.pairs, weights, edge = [], [], abs(found.values[order[self._count - 1]] - self._target)
        for j in order[: self._count + _GUARDS].tolist():
            self.pairs.append(self._pair(fine, coarse, found, lower, j))
            margin = (abs(found.values[j] - self._target) - edge) / abs(
                found.values[j] - self._shift
            )
            weights.append(self._context.tol / max(self._context.tol, margin / 2))
        checked = combined([own for _, own in self.pairs], weights)
        if checked.error > self._context.tol:
            return Round(space, self.pairs[0][0], checked)
        if found.residual > self._context.tol / 2:
            raise Stuck(ROUND_OFF)
        values = found.values[order[: self._count]]
        return Round(
            space, self.pairs[0][0], checked, missed=self._hiding_places(fine, values.real.max())
        )

    @property
    def _target(self) -> float:
        return self._shift if self._near is None else self._near

    def _settled(self, system: System, start: Host) -> tuple[_Resolvent, _Spectrum]:
        """The spectrum, at a shift that is neither on a value nor far from the wanted ones."""
        resolvent = _Resolvent(system, self._number, self._shift, self._context)
        floor = resolvent.potentials()[0].min()
        if self._near is None and floor < self._floor - CLUSTER * abs(self._floor - self._shift):
            # These cells see a deeper well, which may hold a lower mode.
            self._shift, self._floor = floor + self._shift - self._floor, floor
        for _ in range(_MOST_MOVES):
            if resolvent.shift != self._shift:
                resolvent = _Resolvent(system, self._number, self._shift, self._context)
            found = resolvent.spectrum(start, self._count + _GUARDS, is_final=False)
            if found.wanted < self._count + _GUARDS or not self._move(
                found.values[: found.wanted], found.residual
            ):
                break
            start = np.vstack([found.modes[: len(start) - _GUARDS], start[-_GUARDS:]])
        self._shift = resolvent.shift
        if found.residual > _SHARE * self._context.tol:
            found = resolvent.spectrum(found.modes, self._count + _GUARDS)
        return resolvent, found

    def _move(self, values: Host, residual: float) -> bool:
        distances = np.abs(values - self._shift)
        if self._near is not None:
            is_far = (
                abs(self._shift - self._near) > (distances.max() - distances[self._count - 1]) / 2
            )
            step = _ASIDE * distances.max() / len(values)
            if is_far and abs(self._shift - self._near) > 2 * step:
                self._shift = self._near + step
            elif distances.min() < _NEAREST * step:
                self._shift += step
            return bool(distances[0] != abs(values[0] - self._shift))
        lowest, spread = values.real.min(), np.ptp(values.real)
        if _NEAREST * spread <= lowest - self._shift <= _FURTHEST * spread:
            return False
        self._descents += bool(lowest < self._shift)
        if self._descents >= _MOST_DESCENTS:
            raise ProblemError(NO_LOWEST)
        # A value that has not converged may still fall.
        self._shift = lowest - max(_USUAL * spread, min(residual, 0.5) * (lowest - self._shift))
        return True

    def _pair(
        self, fine: _Resolvent, coarse: _Resolvent, found: _Spectrum, lower: _Spectrum, j: int
    ) -> tuple[Host, Estimate]:
        """A mode with its value, and their estimate."""
        space, lower_space, value = fine.system.space, coarse.system.space, found.values[j]
        mode, gaps = found.modes[j].copy(), np.abs(lower.values - value)
        for other, _ in self.pairs:
            if abs(other[fine.place] - value) <= self._context.tol * abs(value - self._shift):
                mode -= other * ((other * mode) @ fine.weights) / (other**2 @ fine.weights)
        mode[fine.place], partner = 0.0, lower.values[min(j, len(gaps) - 1)]
        shift = max(abs(partner - value), 1e-14 * abs(found.values[found.wanted - 1] - self._shift))
        span = lower.modes[gaps <= 3 * shift + CLUSTER * abs(value - self._shift)]
        inner = span * coarse.weights
        nearest = (
            np.linalg.lstsq(inner @ span.T, inner @ lower_space.nested(space, mode[None])[0])[0]
            @ span
        )
        sizes = norms(space, mode)
        natural = natural_sizes(space, sizes, fine.factors.at.units)
        sizes = np.where(sizes > ZERO_FIELD * natural, sizes, natural)
        is_zero = abs(value) <= _ZERO * shift
        sizes[space.form.unknown_of[len(space.form.fields) + self._number]] = (
            np.ptp(found.values[: found.wanted].real) if is_zero else abs(value)
        )
        mode[fine.place], nearest[coarse.place] = value.real, partner.real
        return mode, estimate(fine.factors, coarse.factors, mode, nearest, sizes, adjoint=mode)

    def _too_few(self, space: Space, found: _Spectrum, last: Round | None) -> Round:
        """Ask for smaller cells everywhere."""
        if last and last.missed and len(space.cells) > 100 * self._block:
            raise Stuck(f"only {found.wanted} modes were found: ask for fewer")
        mesh, nothing = space.cells.mesh, np.zeros((len(space.cells), 1))
        halves = Features.smooth(
            mesh.lower[:1], mesh.upper[:1], mesh.widths[space.cells.boxes].max(axis=0)[None] / 2
        )
        state = np.zeros(space.size)
        return Round(
            space,
            state,
            Estimate(nothing + 1, nothing, nothing[:, 0], state, 1.0, nothing),
            missed=halves,
        )

    def _hiding_places(self, resolvent: _Resolvent, highest: float) -> Features | None:
        """Cells that are too coarse, or too suddenly large, for a mode that may lie in them."""
        space, (least, slowness) = resolvent.system.space, resolvent.potentials()
        mesh, is_open = space.cells.mesh, least < highest
        boxes = space.cells.boxes[is_open]
        waves = _RADIANS * space.degree / np.sqrt((highest - least) * slowness)[is_open, None]
        widths = np.minimum(waves, mesh.widths[boxes] * (np.inf if is_open.all() else space.degree))
        features = Features.smooth(mesh.lower[boxes], mesh.upper[boxes], widths)
        is_enough = (mesh.widths[boxes] <= widths).all() and is_open.all()
        return (
            None
            if is_enough or len(graded(mesh.with_features(features)).lower) == len(mesh.lower)
            else features
        )


def find_modes(
    space: Space,
    pencil: Pencil,
    eigenvalue: Parameter,
    count: int,
    near: float | None,
    context: Context,
) -> tuple[Host, list[Answer]]:
    """The values in ascending order, and their modes of unit norm."""
    finder = _Finder(space.form, pencil, eigenvalue, count, near, context)
    last = adapt(space, finder, context)
    space = last.space
    place = space.number_start + space.form.numbers.index(eigenvalue.symbols[0])
    pairs, answers = sorted(finder.pairs[:count], key=lambda pair: pair[0][place]), []
    for mode, found in pairs:
        squares = (space.parts(mode)[0][:, : space.form.traced] ** 2).sum(axis=(1, 2))
        scales = np.full(space.size, (squares @ space.cells.volumes) ** -0.5)
        scales[place] = 1.0
        answers.append(
            last.answer(scales * mode, replace(found, difference=scales * found.difference))
        )
    return np.array([mode[place] for mode, _ in pairs]), answers
