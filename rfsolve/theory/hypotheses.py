"""Which of the paper's theorems cover a loss."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.cutoff import cutoff_over
from rfsolve.geometry.surfaces import LevelSet, Plane
from rfsolve.models.networks import Network, RandomFeatures
from rfsolve.theory import forms
from rfsolve.theory.report import Guarantees, Hypothesis, Theorem, judged
from rfsolve.training.loss import Loss, require_loss
from rfsolve.training.terms import Term

_CRITICAL = "the flow and implicit descent converge to a critical point"
# Appendix F assumes that no point is further than this from the origin.
_THEOREM_1_RADIUS = 3**0.5 / 2
# Weights this close, relative to the largest, are taken to be the same.
_SAME = 1e-12


def guarantees(loss: Loss) -> Guarantees:
    """Each theorem of the paper, with each hypothesis as holding, failing or not checkable.

    Only Theorems 1 and 6 promise a small loss. The others promise a critical point, which may be
    far from a solution.
    """
    check = _Checks(require_loss(loss))
    pinn = judged("a PINN loss", "it is a Deep Ritz loss" if loss.is_ritz else None)
    ritz = judged("a Deep Ritz loss", None if loss.is_ritz else "it is a PINN loss")
    linear = (check.setting, pinn, check.admissible_operator, check.robin, check.activation)
    wide = Hypothesis("the network is wide enough", "not checkable", "the bound has no constant")
    fixed = (check.setting, check.activation, check.analytic)
    two_layers = (check.model(RandomFeatures, 1), *fixed)
    by_boundary = (check.bounded_below, check.flat(dirichlet=False), check.admissible_weights)
    by_interior = (*two_layers, check.cutoff, check.distinct_units(1))
    small = Hypothesis("normal weights and biases are small", "not checkable", "no bound is given")
    monotone = check.form("the operator is one of Eq. 11 (tested by sampling)", forms.not_monotone)
    coercive = check.form(
        "the energy is like Eq. 24 or 26 (tested by sampling)", forms.not_coercive
    )
    theorems = {
        "Theorem 1": (
            "the flow lowers the loss exponentially, at limit_ntk(loss).rate",
            (*linear, check.model(Network, 1), check.initialisation, check.small_domain, wide),
        ),
        "Theorem 3": (f"for the loss as an integral, {_CRITICAL}", (*two_layers, *by_boundary)),
        "Theorem 4": (f"for the loss as an integral, {_CRITICAL}", (pinn, *by_interior, monotone)),
        "Theorem 5": (
            f"at these points, {_CRITICAL}",
            (pinn, *two_layers, check.enough_points, check.admissible_weights, small),
        ),
        "Theorem 6": (
            "the flow takes a deep network's loss to zero; stated informally",
            (*linear, check.model(Network, None), wide),
        ),
        "Theorem 7": (
            f"for the loss as an integral, {_CRITICAL}",
            (
                check.model(RandomFeatures, 2),
                check.setting,
                check.activation_among("tanh", "sigmoid"),
                check.analytic,
                check.bounded_below,
                check.flat(dirichlet=True),
                check.distinct_units(2),
            ),
        ),
        "Appendix E": (f"for the energy, {_CRITICAL}", (ritz, *by_interior, coercive)),
    }
    return Guarantees({name: Theorem(*parts) for name, parts in theorems.items()})


class _Checks:
    """The hypotheses, of which several theorems share most."""

    def __init__(self, loss: Loss) -> None:
        self._loss, self._extent = loss, loss.problem.domain.extent
        self._inside = [term for term in loss.terms if term.stated.is_interior]
        self._outside = [term for term in loss.terms if not term.stated.is_interior]
        self._is_scalar = len(loss.problem.symbols) == len(self._inside) == 1
        self._layers = next(iter(loss.layout.models.values())).layers
        self._robin = {term: forms.robin_coefficients(loss, term) for term in self._outside}

    @property
    def setting(self) -> Hypothesis:
        failure = None if self._is_scalar else "it has several unknowns or interior terms"
        failure = "the domain has one dimension" if len(self._extent.axes) < 2 else failure
        return judged("one equation for one real field, in two or more dimensions", failure)

    def model(self, kind: type, depth: int | None) -> Hypothesis:
        model, layers = self._loss.model, {1: "two", 2: "three", None: "three or more"}[depth]
        deep_enough = len(model.widths) == depth if depth else len(model.widths) > 1
        fits = (
            isinstance(model, kind) and deep_enough and (kind is not Network or model.ntk_scaling)
        )
        what = "an NTK-scaled network" if kind is Network else "random features"
        return judged(f"{what} of {layers} layers", None if fits else f"the model is {model}")

    def activation_among(self, *names: str) -> Hypothesis:
        used = self._loss.model.activation
        return judged(f"the activation is {' or '.join(names)}", None if used in names else used)

    @property
    def activation(self) -> Hypothesis:
        return self.activation_among("tanh", "sigmoid", "arctan")

    @property
    def initialisation(self) -> Hypothesis:
        model, statement = self._loss.model, "standard normal weights and biases, and outer signs"
        if not isinstance(model.init, str) or not isinstance(model.outer_init, str):
            return Hypothesis(statement, "not checkable", "the values were given, not drawn")
        options = model.init, model.outer_init, model.bias, model.weight_scale
        advice = "it needs init='normal', outer_init='sign', bias=True and weight_scale=1"
        return judged(statement, None if options == ("normal", "sign", True, 1.0) else advice)

    @property
    def small_domain(self) -> Hypothesis:
        radius = float(np.linalg.norm(np.vstack(self._loss.points), axis=1).max())
        statement = "the points lie within √3/2 of the origin, as the proof assumes"
        if radius <= _THEOREM_1_RADIUS:
            return Hypothesis(statement, "holds")
        reason = f"they reach {radius:.3g}, which changes the unknown constant in the width"
        return Hypothesis(statement, "not checkable", reason)

    @cached_property
    def admissible_operator(self) -> Hypothesis:
        return self.form("the operator is admissible (Definition 1)", forms.inadmissible)

    def form(self, statement: str, test: Callable[[Loss, Term], str | None]) -> Hypothesis:
        if not self._is_scalar or not self._loss.interior:
            return Hypothesis(statement, "not checkable", "it needs one term and its points")
        return judged(statement, test(self._loss, self._inside[0]))

    @property
    def robin(self) -> Hypothesis:
        others = [f"{term} is not" for term, found in self._robin.items() if found is None]
        if any(len(group.terms) > 1 for group in self._loss.boundary):
            others.append("some points have two")
        if self._outside and not self._loss.penalty:
            others.append("the penalty is zero")
        return judged("each boundary point has one Robin condition", next(iter(others), None))

    @property
    def analytic(self) -> Hypothesis:
        statement, doubt = "the loss is analytic (Theorem 2)", forms.not_analytic(self._loss.terms)
        return Hypothesis(statement, "not checkable" if doubt else "holds", doubt or "")

    @property
    def bounded_below(self) -> Hypothesis:
        statement = "the rest of the loss does not undo the boundary term's growth"
        energies = [term for term in self._loss.terms if term.is_energy]
        known = not energies or (
            energies == self._inside and self.form("", forms.not_coercive).status == "holds"
        )
        doubt = "" if known else "the energy may be unbounded below"
        return Hypothesis(statement, "holds" if known else "not checkable", doubt)

    def _flat_parts(self, dirichlet: bool) -> list[tuple[Host, int]]:
        """Each flat piece with a penalised condition: its normal, and how many points it has."""
        loss, extent = self._loss, self._extent
        parts: dict[object, tuple[Host, int]] = {}
        pieces: dict[object, tuple[Host, int]]
        planes = [s for s in extent.solid.surfaces if isinstance(s, Plane)] if extent.solid else []
        for (points, _, normals), terms in loss.boundary if loss.penalty else ():
            found = [robin for term in terms if (robin := self._robin[term])]
            if not any(beta == 0 or not dirichlet for _, beta in found):
                continue
            if normals is None:
                pieces = {float(points[0, 0]): (np.eye(len(extent.axes))[0], len(points))}
            else:
                assert extent.solid is not None
                space, slack = points[:, extent.has_time :], extent.solid.slack
                pieces = {
                    plane: (np.r_[[0.0] * extent.has_time, plane.normal], count)
                    for plane in planes
                    if (count := int((np.abs(plane.values(space)) <= slack).sum()))
                }
            for key, (normal, count) in pieces.items():
                parts[key] = normal, count + parts.get(key, (normal, 0))[1]
        return list(parts.values())

    def flat(self, dirichlet: bool) -> Hypothesis:
        kind = "Dirichlet" if dirichlet else "Robin"
        statement = f"a flat part of the boundary has a penalised {kind} condition (Assumption 1)"
        if self._flat_parts(dirichlet):
            return Hypothesis(statement, "holds")
        surfaces = self._extent.solid.surfaces if self._extent.solid else ()
        if any(self._robin.values()) and any(isinstance(s, LevelSet) for s in surfaces):
            return Hypothesis(statement, "not checkable", "a level set may have a flat part")
        return judged(statement, "none of the loss's points lies on one")

    @property
    def enough_points(self) -> Hypothesis:
        most = max((count for _, count in self._flat_parts(dirichlet=True)), default=0)
        needed = self._loss.model.widths[-1]
        statement = "a flat Dirichlet part (Assumption 1) has a point for each feature"
        return judged(statement, None if most >= needed else f"it has {most} for {needed}")

    @cached_property
    def admissible_weights(self) -> Hypothesis:
        statement, weights = "the weights are admissible (Definition 3)", self._layers[0].weights
        failure = None
        for normal, _ in self._flat_parts(dirichlet=False) if self._is_scalar else ():
            across = weights @ normal
            failure = _repeated(weights - np.outer(across, normal), "along the flat part")
            if np.abs(across).min() <= _SAME * np.abs(weights).max():
                failure = f"unit {np.abs(across).argmin()} has no normal component"
            if failure is None:
                return judged(statement, None)
        if failure is None:
            return Hypothesis(statement, "not checkable", "it needs a flat part")
        return judged(statement, failure)

    def distinct_units(self, depth: int) -> Hypothesis:
        """Theorem 4 compares weights, and Proposition 5 weights together with biases."""
        failures = []
        for weights, biases, _ in self._layers[:depth]:
            joined = weights if depth == 1 or biases is None else np.column_stack([weights, biases])
            failures += [_repeated(joined, "in every weight")]
            failures += [] if weights.any(axis=1).all() else ["a unit has no weights"]
        return judged("no two units are equal up to sign", next(filter(None, failures), None))

    @property
    def cutoff(self) -> Hypothesis:
        roots = [term.stated.residual for term in self._inside]
        found = cutoff_over(roots, self._loss.problem.symbols[0])
        failure = None if found and found.op.has_plateau else "use rf.cutoff(domain, plateau=0.5)"
        return judged("the field stands under a cutoff that is 1 on an open set", failure)


def _repeated(rows: Host, where: str) -> str | None:
    """Two rows that are equal up to sign, found by sorting on a generic projection."""
    keys = rows @ np.random.default_rng(0).normal(size=rows.shape[1])
    order = np.argsort(np.abs(keys))
    signed = (np.where(keys < 0, -1.0, 1.0)[:, None] * rows)[order]
    gaps = np.abs(np.diff(signed, axis=0)).max(axis=1, initial=0.0)
    for i in np.flatnonzero(gaps <= _SAME * np.abs(rows).max(initial=0.0)):
        first, second = sorted(order[i : i + 2])
        return f"units {first} and {second} agree {where}, up to sign"
    return None
