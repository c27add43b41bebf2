"""The operator T = (A - σ M)⁻¹ M of a weak form, whose eigenvalues are 1 / (λ - σ).

The eigenvalue is a number that the form holds, so the Jacobian at zero fields is A - σ M.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rfsolve.adapt.galerkin.newton import factorise
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.linalg.krylov import CLUSTER, Ritz, leading
from rfsolve.solvers.galerkin.sensitivity import held_places
from rfsolve.solvers.galerkin.spectra.mass import Mass

ASIDE = 1 / 71
"""No common fraction, so that a shift is not the very value asked for."""
SHARE = 0.05
"""The iteration's share of the tolerance."""
GUARDS = 2
"""Modes past the wanted ones that are watched, in case one of them belongs lower."""
_MOST_SLICES = 3
# T is linear over the complex numbers if it commutes with i to this, which is above its round-off.
_COMMUTES = 1e-6


@dataclass(frozen=True)
class Spectrum:
    """Values by their distance from the shift, and their modes. The first few have converged."""

    values: Host
    modes: Host
    wanted: int
    residual: float


class Resolvent:
    """A system, factorised at a shift."""

    def __init__(self, system: System, mass: Mass, shift: float, context: Context) -> None:
        self.system, self.mass, self.shift, self._context = system, mass, shift, context
        space = system.space
        self.places = held_places(space)
        """Those of the eigenvalue in a state: its real part, and any imaginary one."""
        if not (factors := factorise(system, self._zero(shift), 0.0, context)):
            raise _singular(shift)
        self.factors, self._is_inexact = factors, True
        self.weights = np.zeros(space.size)
        """Those of the inner product."""
        shares = space.cells.volumes[:, None] / factors.at.units[mass.fields] ** 2
        space.parts(self.weights)[0][:, mass.fields] = shares[..., None]
        self._turn = _times_i(space)
        if self._turn:
            trial = self.embedded(context.rng.normal(size=(1, space.size)))
            images = self(np.vstack([trial.real, trial.imag]))
            defect = self.embedded(images[:1]).imag - images[1:]
            if self.lengths(defect)[0] > _COMMUTES * self.lengths(images)[0]:
                self._turn = None

    @property
    def is_complex(self) -> bool:
        """Whether a mode may be multiplied by a complex number."""
        return self._turn is not None

    def _zero(self, value: float) -> Host:
        state = np.zeros(self.system.space.size)
        state[self.places[0]] = value
        return state

    def moved(self, shift: float) -> Resolvent:
        """The same at another shift."""
        return (
            self if shift == self.shift else Resolvent(self.system, self.mass, shift, self._context)
        )

    def at(self, value: float) -> Linearisation:
        """The coefficients of A less a value times M."""
        return self.system.linearise(self._zero(value))

    def lengths(self, vectors: Host) -> Host:
        """Their norms."""
        return np.asarray(np.sqrt(np.abs(vectors) ** 2 @ self.weights + UNDERFLOW))

    def embedded(self, states: Host) -> Host:
        """Vectors with those real parts, which a complex number multiplies as it would the fields.

        In real arithmetic each complex mode would come twice, once with the conjugate value.
        """
        if self._turn is None:
            return states
        partners, signs = self._turn
        return np.asarray(states - 1j * signs * states[:, partners])

    def __call__(self, states: Host, is_refined: bool = False) -> Host:
        """T of some states. Solves are refined on request, or for as long as that changes them."""
        self._context.budget.require()
        factors, loads = self.factors, self.mass(states, self.factors.at)
        responses = factors.solve(loads)
        if not np.isfinite(responses).all():
            raise _singular(self.shift)
        if self._is_inexact or is_refined:
            better = factors.solve(loads - self.system.change(responses, factors.at))
            change = self.lengths(better) / self.lengths(responses)
            self._is_inexact = change.max() > SHARE**2 * self._context.tol
            responses += better
        return responses

    def _leading(self, start: Host, count: int, accuracy: float, guards: int = GUARDS) -> Ritz:
        found = leading(
            lambda block: self.embedded(self(block.real)),
            self.embedded(start),
            self.weights,
            count,
            accuracy,
            guards,
        )
        return found._replace(vectors=found.vectors.real)

    def spectrum(self, start: Host, count: int, accuracy: float, is_final: bool = True) -> Spectrum:
        """So many values nearest the shift and their guards, from some states.

        Those that lie close together and far from it converge slowly, and get a shift of their own.
        """
        size = len(start)
        found = self._leading(start, count, accuracy)
        for _ in range(_MOST_SLICES * is_final):
            if not (slow := np.flatnonzero(found.errors > accuracy)).size:
                break
            values = self.shift + (1 / found.values[slow[0] :]).real
            shift = values[0] - ASIDE * (values[-1] - values[0])
            nearer = self.moved(shift)
            more = nearer._leading(found.vectors[:size], len(slow), accuracy * CLUSTER, 0)
            found = self._leading(np.vstack([found.vectors[:size], more.vectors]), count, accuracy)
        values = self.shift + 1 / found.values[:size]
        return Spectrum(
            values, found.vectors[:size], len(found.errors), found.errors.max(initial=0.0)
        )


def _singular(shift: float) -> Stuck:
    return Stuck(f"the equations are singular or not finite at the value {shift:g}")


def _times_i(space: Space) -> tuple[Host, Host] | None:
    """For each entry of i times a state, its source and sign; None if a field is real."""
    form = space.form
    if not all(symbol.owner.is_complex for symbol in form.fields):
        return None
    places, signs = np.arange(space.size), np.zeros(space.size)
    (cells, traces, numbers), own = space.parts(places), space.parts(signs)
    for symbols, where, sign in (
        (form.fields, cells.swapaxes(0, 1), own[0].swapaxes(0, 1)),
        (form.fields[: form.traced], traces.T, own[1].T),
        (form.numbers, numbers, own[2]),
    ):
        # An unknown's symbols are in pairs: a real part, and then an imaginary one.
        is_complex = [symbol.owner.is_complex and symbol not in form.held for symbol in symbols]
        real, imaginary = np.flatnonzero(is_complex).reshape(-1, 2).T
        where[real], where[imaginary] = where[imaginary], where[real]
        sign[real], sign[imaginary] = -1.0, 1.0
    return places, signs
