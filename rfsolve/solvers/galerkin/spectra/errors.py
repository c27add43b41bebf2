"""The errors of modes and their values, by perturbation theory on the factors that found them.

A load f on (A - λ M) u = 0 changes u by x and λ by δ, where with μ = λ - σ

    (1 - μ T) x = (A - σ M)⁻¹ f + δ u / μ.

That is diagonal in the modes that were found. Beyond them μ T is a contraction.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from rfsolve.adapt.galerkin.consistency import completed
from rfsolve.adapt.galerkin.estimate import SPREAD_MARGIN, Estimate, estimate
from rfsolve.adapt.galerkin.noise import past_noise
from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.linalg.krylov import CLUSTER
from rfsolve.problem.norms import error_scales, zero_size
from rfsolve.solvers.galerkin.sensitivity import held_owners
from rfsolve.solvers.galerkin.spectra.resolvent import Resolvent, Spectrum

# Two values are one, and a value is zero or real, if the difference is within so many of the
# derivatives by log τ.
_DOUBT = 30.0
# The cells' shares in the mixing of two modes may cancel by chance. So it counts as at least this
# much of its bound, the geometric mean of the values' errors.
_LEAST_MIXING = 0.1
# The rounding of a value, beside the distance of the last from the shift.
_ROUNDING = 1e-13
# Modes that are more nearly dependent than this are taken as one.
_DEPENDENT = 1e-10
# The rest of Neumann's series is summed as a geometric one, with a ratio of at most this.
_SLOWEST = 0.9
# It starts at a term that adds less than this share to the found modes.
_SETTLED = 0.2
_MOST_POLISHES, _MOST_TERMS = 3, 30
# A value with a greater condition number may be much less exact than its residual is.
_SENSITIVE = 10.0


class Pairs:
    """A spectrum's wanted pairs, and then its guards. Modes of one value are made orthogonal."""

    def __init__(
        self, resolvent: Resolvent, found: Spectrum, chosen: Host, count: int, tol: float
    ) -> None:
        self._count = count
        self._resolvent, self._found, self._chosen, self._tol = resolvent, found, chosen, tol
        self._all = found.values + 0j if resolvent.is_complex else found.values.real
        self.values, self._basis = self._all[chosen], resolvent.embedded(found.modes.copy())
        distances = np.abs(self.values - resolvent.shift)
        gaps = np.abs(self.values[:, None] - self._all)
        self._orthogonalise(
            gaps[:, chosen]
            <= tol * np.minimum(distances, abs(self.values)).clip(CLUSTER * distances)
        )
        self._seen = np.flatnonzero(resolvent.weights)
        roots = np.sqrt(resolvent.weights[self._seen])
        inverse = np.linalg.pinv(self._basis[:, self._seen] * roots, _DEPENDENT)
        self._dual, conditions = roots[:, None] * inverse, np.linalg.norm(inverse, axis=0)[chosen]
        self.modes = self._basis[chosen].real.copy()

        factors, every = resolvent.factors, np.arange(len(chosen))
        rows = factors.system.penalty_rows(self.modes, factors.at)
        amounts, rest = self._split(-factors.solve(rows), every)
        rounding = _ROUNDING * abs(self._all[found.wanted - 1] - resolvent.shift)
        self._doubts = np.full(len(self._all), rounding)
        self._doubts[chosen] += _DOUBT * distances * np.abs(amounts[every, chosen])
        # Round-off mixes modes by itself over their gap, so it cannot part those that are closer.
        least = np.maximum(tol * abs(self.values), np.minimum(_ROUNDING / tol, CLUSTER) * distances)
        # Values that are in doubt of being one are so only while their errors ask for more anyway.
        own = self._doubts[chosen] - rounding
        is_vague = (SPREAD_MARGIN / _DOUBT * own > tol * abs(self.values))[:, None]
        self._is_same = gaps <= least[:, None] + np.where(
            is_vague, self._doubts + self._doubts[chosen, None], 2 * rounding
        )
        own, mixing = np.sqrt(np.abs(amounts[every, chosen])), amounts[:, chosen]
        floors = _LEAST_MIXING * np.outer(own, own) * ~self._is_same[:, chosen]
        amounts[:, chosen] = np.where(np.abs(mixing) < floors, floors, mixing)
        self._responses = self._moves(amounts, rest, every)
        self.rounding = self._polish(
            np.flatnonzero((abs(self.values) < distances / 2) | (conditions > _SENSITIVE))
        )
        """The relative error that the iteration leaves in the wanted values."""

    def _orthogonalise(self, is_same: Host) -> None:
        for j, k in np.argwhere(np.tril(is_same, -1)).tolist():
            mode, other = (self._basis[self._chosen[i]] for i in (j, k))
            weighted = other.conj() * self._resolvent.weights
            mode -= other * (weighted @ mode) / (weighted @ other)
        self._basis /= self._resolvent.lengths(self._basis)[:, None]

    def _split(self, responses: Host, own: Host) -> tuple[Host, Host]:
        """For loads on some modes: what drives each found mode, and the change beyond those."""
        resolvent = self._resolvent
        offsets = (self.values[own] - resolvent.shift)[:, None]
        term, amounts, rest = resolvent.embedded(responses), np.zeros((1, 1)), np.zeros((1, 1))
        for count in range(_MOST_TERMS):
            # Unless the found modes are orthogonal to all others, each term brings more of them.
            more = term[:, self._seen] @ self._dual
            amounts, term = amounts + more, term - more @ self._basis
            sizes = np.linalg.norm(amounts, axis=1) + (resolvent.lengths(rest) if count else 0.0)
            if count and (np.linalg.norm(more, axis=1) <= _SETTLED * sizes).all():
                break
            rest, term = rest + term, offsets * resolvent.embedded(resolvent(term.real))
        ratios = np.minimum(np.abs(offsets / (self._all[-1] - resolvent.shift)), _SLOWEST)
        return amounts, rest + term / (1 - ratios)

    def _moves(self, amounts: Host, rest: Host, own: Host) -> Host:
        """The modes' changes, with the modulus of each value's."""
        resolvent, is_same = self._resolvent, self._is_same[own]
        gains = (self._all - resolvent.shift) / (self._all - self.values[own, None])
        moves = (rest + np.where(is_same, 0.0, gains * amounts) @ self._basis).real
        offsets = np.abs(self.values[own] - resolvent.shift)
        moves[:, resolvent.places[0]] = offsets * np.linalg.norm(amounts * is_same, axis=1)
        return np.asarray(moves)

    def response(self, loads: Host, j: int) -> Host:
        """One mode's and its value's change under each of some loads."""
        own = np.full(len(loads), j)
        return self._moves(*self._split(self._resolvent.factors.solve(loads), own), own)

    def _polish(self, own: Host) -> float:
        """Newton's steps for values that lose digits: sensitive ones, or small beside the shift."""
        resolvent, error = self._resolvent, 0.0
        for _ in range(_MOST_POLISHES if len(own) else 0):
            offsets, modes = self.values[own] - resolvent.shift, self.modes[own]
            images = offsets[:, None] * resolvent.embedded(resolvent(modes, is_refined=True))
            amounts, rest = self._split(images.real - modes, own)
            steps = -offsets * amounts[np.arange(len(own)), self._chosen[own]]
            self.modes[own] += self._moves(amounts, rest, own)
            self.modes[:, resolvent.places] = 0.0
            self.values[own] += steps
            is_zero = abs(self.values[own]) <= np.minimum(
                _DOUBT * abs(steps), self._tol * abs(offsets)
            )
            self._doubts[self._chosen[own[is_zero]]] += _DOUBT * np.abs(steps[is_zero])
            errors = (np.abs(steps) / self._sizes()[own])[own < self._count]
            if (error := float(errors.max(initial=0.0))) <= self._tol / 2:
                break
        return error

    @property
    def is_zero(self) -> Host:
        """Which values their errors do not tell from zero."""
        return np.asarray(abs(self.values) <= self._doubts[self._chosen])

    @property
    def stated(self) -> Host:
        """The values, with no sign for a zero."""
        return np.where(self.is_zero, 0.0, self.values)

    def _sizes(self) -> Host:
        """What each value's error is relative to."""
        spread = np.abs(self._all[: self._found.wanted] - self._all[0]).max()
        spread = spread or abs(self._all[0] - self._resolvent.shift)
        return np.where(self.is_zero, zero_size(spread, self._tol), np.abs(self.values))

    def is_real(self, j: int) -> bool:
        """Whether a value may be."""
        value, shift = self._found.values[self._chosen[j]], self._resolvent.shift
        least = self._tol * min(abs(value), abs(value - shift)) / 2
        return bool(abs(value.imag) <= least + self._doubts[self._chosen[j]] / _DOUBT)

    def imbalance(self, j: int) -> float:
        """The share of a mode that the spare constraints' loads drive, which should be nil."""
        factors, form = self._resolvent.factors, self._resolvent.system.form
        if not form.spare:
            return 0.0
        loads = self.modes[j, None, -form.spare :] @ factors.at.loads[: form.spare]
        driven = self._resolvent.mass(self.modes[j, None], factors.at)
        driven *= abs(self.values[j] - self._resolvent.shift)
        return float(np.linalg.norm(loads) / np.linalg.norm(driven))

    def state(self, j: int) -> Host:
        """A mode, with as much of its value as the eigenvalue can hold."""
        state, places, value = self.modes[j].copy(), self._resolvent.places, self.stated[j]
        state[places] = (value.real, value.imag)[: len(places)]
        return np.asarray(state)

    def scales(self, j: int) -> Host:
        """What the errors of a mode's unknowns are relative to."""
        factors, space = self._resolvent.factors, self._resolvent.system.space
        sizes = norms(space, self.modes[j])
        sizes = error_scales(space.form.problem, sizes, sizes, by_unknown(space, factors.at.units))
        sizes[held_owners(space)] = self._sizes()[j]
        return sizes

    def estimate(self, j: int) -> tuple[Estimate, float | None]:
        """That of a mode and its value together; and if a wanted mode has noise, its next aim."""
        state, factors = self.state(j), self._resolvent.factors
        measure = partial(estimate, factors, state, response=self._responses[j], adjoint=state)
        found, aim = past_noise(measure, factors, self.scales(j))
        return found, aim if j < self._count else None

    def completed(self, j: int, found: Estimate) -> Estimate:
        """The same, with the errors that jumps do not show."""
        factors = _Perturbed(self, j, self._resolvent.factors)
        return completed(found, factors, self.state(j), self.scales(j))


class _Perturbed(Factorization):
    """Factors whose responses are those of one mode and its value."""

    def __init__(self, pairs: Pairs, j: int, factors: Factorization) -> None:
        self.system, self.at, self._pairs, self._j = factors.system, factors.at, pairs, j

    def solve(self, loads: Host) -> Host:
        return self._pairs.response(loads, self._j)
