"""Fitting observations, subject to the equations.

The measurements are rows of the same least-squares system, with a small weight: their ``pull``.
A strong pull makes the fields follow the data and the parameters follow the fields, which finds
the right valley from far away. It is then eased until the equations hold to the tolerance.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.check import Checked
from rfsolve.adaptive.diagnosis import require_determined
from rfsolve.adaptive.fitting.misfit import Tension, descend
from rfsolve.adaptive.fitting.noise import Noise
from rfsolve.adaptive.mesh import Mesh
from rfsolve.adaptive.newton import Diverged, Fit, is_finite
from rfsolve.adaptive.refine import can_climb, enriched, refined
from rfsolve.adaptive.scaling import balance, rescale
from rfsolve.adaptive.setup import Slab
from rfsolve.adaptive.start import through_the_data
from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.budget import Stalled
from rfsolve.errors import ProblemError
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import Node, Symbol

# A parameter may hang on a small term of high order, which magnifies the features' floor. Below
# this one, the damping would rival a weak regulariser.
_FLOOR = 1e-12
_MOST_STEPS, _MOST_STAGES = 40, 50
# Each stage keeps this much of the last one's pull, and is solved to this accuracy.
_EASING, _STAGE_ACCURACY = 0.2, 0.1
# The equations rule once the pull times their softness is below this. If they do not even at the
# second figure, the data are standing in for conditions.
_STIFF, _FAINTEST = 0.1, 1e-8
# That product cannot rise as the pull is eased, unless the mesh's error rivals the data. Above the
# second figure, something is fixed by neither equations nor data.
_LEAP, _LOOSE = 1.5, 1e5
# A stage's mesh leaves a residual this far below the data's, or it would move the parameters.
# The data's counts as no less than the second figure.
_MESH_SHARE, _LEAST_MISFIT = 0.1, 1e-2
# The mesh is to blame if more degrees leave less than this of the residual. Below the second pull
# it gets the blame once a stage in any case, since a rough solution gains little from degrees.
_HELPED, _STRONG = 0.5, 0.1
# With residuals this far below the tolerance, the data agree with the equations.
_EXACT, _ROUND_OFF = 1e-4, 1e-12
# The pull for such data if a noise is stated, so that standard errors respect the equations.
_EXACT_PULL = 1e-3
# Parameters that have shrunk by this much without settling are a common factor of an equation.
_COLLAPSE = 1e-20


class Fitter(Adapter):
    """Refines an inverse problem, easing the pull of the data as the mesh improves."""

    most_retunings, is_plain = 12, False

    def __init__(self, slab: Slab, guesses: Mapping[Symbol, Node]) -> None:
        super().__init__()
        slab.setup.lower_floor(_FLOOR)
        self.noise, self._slab, self._guesses = Noise(slab.setup), slab, guesses
        self._is_finishing = False

    def fit(self, mesh: Mesh, tol: float) -> Checked:
        """The checked fit: from the data if they draw the fields, else from the equations."""
        drawn, start = through_the_data(self._slab, mesh, self._guesses)
        ways = [lambda: self._first(1.0, drawn, start), lambda: self._from_equations(mesh, start)]
        setup = self._slab.setup
        if sum(len(m.values) for m in setup.problem.measurements) <= 2 * (~setup.varies).sum():
            ways.reverse()
        try:
            fit = self._eased(ways[0](), tol)
        except (Diverged, Stalled, ProblemError) as failure:
            try:
                fit = self._eased(ways[1](), tol)
            except (Diverged, Stalled, ProblemError):
                raise failure from None
        self._is_finishing = True
        checked = self.solve(System(self._slab, fit.system.mesh), fit.step.expansion, tol)
        require_determined(checked.fine, is_final=True)
        return checked

    def _first(self, pull: float, mesh: Mesh, start: Functions) -> Fit:
        self._slab.objective = {}
        balance(System(self._slab, mesh), start)
        self._slab.objective = self.noise.precisions()
        system = System(self._slab, mesh)
        self._pull(pull, system, system.sample(start))
        return self._fit(System(self._slab, mesh), start, _STAGE_ACCURACY)

    def _from_equations(self, mesh: Mesh, start: Functions) -> Fit:
        """Start from the forward solution, with whatever has a guess held there."""
        setup = self._slab.setup
        regularised = {jet.payload.symbol for penalty in setup.penalties for jet in penalty.jets}
        held = [
            Relation(setup.interior, nodes.jet(symbol) - guess, f"the guess for {symbol.name}")
            for symbol, guess in self._guesses.items()
            if not symbol.axes or symbol in regularised
        ]
        slab = replace(self._slab, relations=self._slab.relations + held, objective={}, pull=1.0)
        balance(System(slab, mesh), start)
        forward = Adapter().sketch(System(slab, mesh), start, _LEAST_MISFIT * _MESH_SHARE**3)
        pull = _STIFF / Tension(forward).softness
        return self._first(pull, forward.system.mesh, forward.step.expansion)

    def _eased(self, fit: Fit, tol: float) -> Fit:
        """Lower the pull until the equations rule, unless the data agree with them anyway."""
        is_noisy = any(m.noise is not None for m in self._slab.setup.problem.measurements)
        exact, refined_at, slack = max(_EXACT * tol, _ROUND_OFF), _STRONG, np.inf
        for _ in range(_MOST_STAGES):
            now, pull, mesh = Tension(fit), self._slab.pull, fit.system.mesh
            if pull * now.softness > _LOOSE:
                # At a fainter pull, the features' own error would seem to fix what is free.
                require_determined(fit, is_final=True)
            is_coarse = now.violation > _MESH_SHARE * pull * max(now.misfit, _LEAST_MISFIT)
            violation, finer = now.violation, None
            if is_coarse and pull < refined_at:
                refined_at, mesh = pull, refined(fit, fit.predicted / 30)
            elif is_coarse or (now.misfit < _LEAST_MISFIT**2 and violation > exact):
                # Only more degrees tell the mesh's residual from the data's: cuts lower both.
                finer = _one_step(System(self._slab, enriched(fit)), fit)
                # In the old unit: data that bend the fields far also change their size.
                violation = (then := Tension(finer)).violation * then.unit / now.unit
            if violation < exact and (pull <= _EXACT_PULL or not is_noisy):
                return fit
            if finer and exact <= violation < _HELPED * now.violation:
                mesh = finer.system.mesh if can_climb(finer) else refined(fit, fit.predicted / 30)
            if mesh is fit.system.mesh and pull * now.softness > _LEAP * slack:
                self._slab.setup.lower_floor(0.0)
                mesh = enriched(fit) if can_climb(fit) else refined(fit, fit.predicted / 30)
            slack = pull * now.softness if mesh is fit.system.mesh else np.inf
            if mesh is fit.system.mesh:
                if pull * now.softness <= _STIFF:
                    return fit
                if pull < _FAINTEST:
                    break
                self._pull(_EASING * pull, fit.system, fit.step.jets)
            fit = self._fit(System(self._slab, mesh), fit.step.expansion, _STAGE_ACCURACY)
        raise ProblemError(
            "the solution is not unique: the conditions leave whole functions free, which noisy "
            "observations cannot determine; add conditions, or a regulariser"
        )

    def _pull(self, pull: float, system: System, jets: Host) -> None:
        """Weigh the data so that together their rows have this norm."""
        size = self.noise.size(system, system.linearise(jets).factors)
        self._slab.objective = {r: pull / size * w for r, w in self.noise.precisions().items()}
        self._slab.pull = pull

    def verify(self, coarse: Fit, tol: float) -> Checked:
        checked = super().verify(coarse, tol)
        if self._slab.setup.penalties:
            # The residual does not show how well the cells suit a regularised field.
            differences = checked.differences
            checked.error = self.unseen = max(checked.error, float(np.linalg.norm(differences)))
            coarse.indicators = np.maximum(coarse.indicators, differences)
            self.best = None
        return checked

    def retune(self, fit: Fit, tol: float) -> bool:
        if not self._is_finishing:
            return False
        changed, pull = self.noise.reweigh(fit, tol), self._slab.pull
        goal = max(0.03 * tol, 0.1 * self.trust * fit.predicted)
        if (
            fit.bias > goal
            and pull * (tension := Tension(fit)).softness < 2 * _STIFF
            and tension.is_bent
        ):
            pull *= float(np.clip(0.5 * np.sqrt(goal / fit.bias), 0.02, 0.5))
        if changed := changed or pull < self._slab.pull:
            self._pull(pull, fit.system, fit.step.jets)
        return changed

    def converge(self, system: System, start: Functions, tol: float, final: bool = False) -> Fit:
        """Gauss-Newton with fresh Jacobians: with a misfit left, an old one moves the answer."""
        state = system.linearise(initial := system.sample(start))
        if not is_finite(state):
            raise Diverged("the equations are NaN or infinite at the start: give a guess")
        last, length = np.inf, 1.0
        for _ in range(_MOST_STEPS):
            if not final and rescale(system, state.jets):
                self._pull(self._slab.pull, system, state.jets)
                system = System(self._slab, system.mesh)
            system.factorise(state.factors, 0.0)
            fit = Fit(system, system.step(state), initial)
            change = fit.relative(fit.step.jets - state.jets)
            enough = max(tol / 30, 0 if final else min(fit.predicted, 1e-2) / 100)
            # Steps stop shrinking where the mesh's own error, or round-off, is all that moves.
            is_stalled = last / 2 < change < min(max(fit.predicted, tol / 5), _STAGE_ACCURACY)
            if change <= enough or is_stalled:
                fit.bias = Tension(fit).bias + is_stalled * change
                return fit
            if not (found := descend(fit, state, min(1.0, 3 * length))):
                break
            (state, length), last = found, change
        _require_no_collapse(system, initial, state.jets)
        require_determined(fit, is_final=True)
        raise Diverged(
            "the fit to the observations did not settle: start the parameters nearer their "
            "values, or add data or a regulariser"
        )


def _one_step(system: System, start: Fit) -> Fit:
    state = system.linearise(system.sample(start.step.expansion))
    system.factorise(state.factors, 0.0)
    return Fit(system, system.step(state), state.jets)


def _require_no_collapse(system: System, first: Host, last: Host) -> None:
    setup = system.setup
    shrunk = (system.norms(last) < _COLLAPSE * system.norms(first)) & ~setup.varies
    if names := [u.name for u, gone in zip(setup.problem.unknowns, shrunk, strict=True) if gone]:
        raise ProblemError(
            "the solution is not unique, as the observations cannot determine "
            f"{' and '.join(names)} (an equation holds for any common factor): give one a value"
        )
