"""How far a penalised fit is drawn towards controls whose solutions the features resolve well.

There are more rows than features, so the equations keep a residual that no field can remove. It
depends on the controls, and beside a faint data weight it locks them, most of all where a source
was made for a smooth solution. A second solve is locked alike. The true fit has that residual
subtracted from the equations, as in variable projection. It moves with the fit, so GMRES finds it.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import Host
from rfsolve.discrete.collocation.factorization import QRFactorization, Step
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.problem.controls import constraints_of, controls_of
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes

# The more firmly a control is locked, the less of GMRES's residual it has. So little may be left.
_REDUCTION = 1e-5
_MOST_VECTORS = 40


def locking_error(fit: Fit) -> float:
    """The relative distance to the fit that is not locked, to first order."""
    if not controls_of(fit.form.problem):
        return 0.0
    held, size = _Held(fit), len(residuals := _rows(fit.step))

    def moved(shift: Host) -> Host:
        fit.system.context.budget.require()
        return held.leftover(_rows(fit.factors.step_to(shift, {})) + shift)

    first = held.leftover(residuals)
    operator = LinearOperator((size, size), lambda shift: shift - moved(shift), dtype=float)
    rest = gmres(operator, moved(first), rtol=_REDUCTION, restart=_MOST_VECTORS, maxiter=1)[0]
    return fit.relative(fit.factors.step_to(first + rest, {}).jets)


class _Held:
    """A fit's linearised equations with its controls held, and with nothing that binds those."""

    def __init__(self, fit: Fit) -> None:
        system, form, controls = fit.system, fit.form, controls_of(fit.form.problem)
        holds = [Relation(form.interior, nodes.jet(symbol), symbol.name) for symbol in controls]
        held = CollocationSystem(
            fit.space.posing(relations=[*form.relations, *holds]), system.context
        )
        binding = [form.problem.relations.index(own) for own in constraints_of(form.problem)]
        is_free = np.array([[jet.symbol not in controls] for jet in system.plan.jets])
        slopes = system.linearise(fit.step.jets).coefficients * is_free
        slopes[:, np.isin(system.row_relations, binding)] = 0.0
        coefficients = np.zeros((len(slopes), len(held.row_points)))
        for symbol, relation in zip(controls, holds, strict=True):
            coefficients[form.symbols.index(symbol), held.relation_rows[relation]] = 1.0
        is_shared = np.asarray(~coefficients.any(axis=0))
        coefficients[:, is_shared] = slopes
        self._factors, cells = QRFactorization(held, coefficients), len(system.row_cells)
        faces = [
            np.repeat([jet.symbol not in controls for jet in face.jets], len(face.points[0]))
            for face in system.faces
        ]
        links = len(weights := fit.factors.weights) - cells + sum(map(len, faces))
        self._is_shared = np.append(is_shared[: len(held.row_cells)], np.ones(links, bool))
        ratios = self._factors.weights[self._is_shared[: len(self._factors.weights)]] / weights
        ratios[:cells] *= slopes[:, :cells].any(axis=0) & ~system.is_objective
        self._ratios = np.concatenate([np.where(weights > 0, ratios, 0.0), *faces])
        """The weights of its rows over the fit's; zero for all but the equations'."""

    def leftover(self, rows: Host) -> Host:
        """What no change of the fields removes from some of the fit's weighted rows."""
        targets = np.zeros(len(self._is_shared))
        targets[self._is_shared] = self._ratios * rows
        left = -_rows(self._factors.step_to(targets, {}))[self._is_shared]
        return np.asarray(np.where(self._ratios, left / self._ratios, 0.0))


def _rows(step: Step) -> Host:
    """The residuals of the cells' rows, and then of the links'."""
    return np.append(step.residuals, -step.jumps)
