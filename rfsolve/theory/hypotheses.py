"""Which of the paper's theorems cover a loss."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.cutoff import cutoff_over
from rfsolve.geometry.surfaces import LevelSet, Plane
from rfsolve.models.networks import Network, RandomFeatures
from rfsolve.symbolic import nodes
from rfsolve.symbolic.program import Program, by_axis, stack
from rfsolve.theory import forms
from rfsolve.theory.report import Guarantees, Hypothesis, Theorem, judged
from rfsolve.training.loss import Loss, require_loss
from rfsolve.training.terms import Term

_CRITICAL = "the flow and implicit descent converge to a critical point"
# Appendix F assumes that no point is further than this from the origin.
_THEOREM_1_RADIUS = 3**0.5 / 2
# Weights this close, relative to the largest, are taken to be the same.
_SAME = 1e-12
# A cutoff, which is at most 1, vanishes on the boundary if it is below this at so many points.
_VANISHES, _EDGE_POINTS = 1e-6, 400


class _Flat(NamedTuple):
    """A flat piece of the boundary: its normal, and the loss's distinct points on it."""

    normal: Host
    points: Host

    def along(self, weights: Host) -> Host:
        """Some units' weights, less their normal components."""
        return np.asarray(weights - np.outer(weights @ self.normal, self.normal))


def guarantees(loss: Loss) -> Guarantees:
    """Each theorem of the paper, with each hypothesis as holding, failing or not checkable.

    Only Theorems 1 and 6 promise a small loss. The others promise a critical point, which may be
    far from a solution.
    """
    check = _Checks(require_loss(loss))
    pinn = judged("a PINN loss", "it is a Deep Ritz loss" if loss.is_ritz else None)
    ritz = judged("a Deep Ritz loss", None if loss.is_ritz else "it is a PINN loss")
    setting = (check.setting, check.bounded_data)
    linear = (*setting, pinn, check.admissible_operator, check.robin, check.eq_6, check.activation)
    wide = Hypothesis("the network is wide enough", "not checkable", "the bound has no constant")
    fixed = (*setting, check.activation, check.analytic)
    two_layers = (check.model(RandomFeatures, 1), *fixed)
    by_boundary = (check.bounded_below, check.flat(dirichlet=False), check.admissible_weights)
    by_interior = (*two_layers, check.whole_domain, check.cutoff, check.distinct_units)
    monotone = check.form("the operator is one of Eq. 11 (tested by sampling)", forms.not_monotone)
    coercive = check.form(
        "the energy is like Eq. 24 or 26 (tested by sampling)", forms.not_coercive
    )
    theorems = {
        "Theorem 1": (
            "the flow lowers the loss exponentially, at limit_ntk(loss).rate",
            (
                *linear,
                check.model(Network, 1),
                check.initialisation(signs=True),
                check.small_domain,
                wide,
            ),
        ),
        "Theorem 3": (f"for the loss as an integral, {_CRITICAL}", (*two_layers, *by_boundary)),
        "Theorem 4": (f"for the loss as an integral, {_CRITICAL}", (pinn, *by_interior, monotone)),
        "Theorem 5": (
            f"at these points, {_CRITICAL}",
            (pinn, *two_layers, check.enough_points, check.random_points, *check.small_units),
        ),
        "Theorem 6": (
            "the flow takes a deep network's loss to zero; stated informally",
            (*linear, check.model(Network, None), check.initialisation(signs=False), wide),
        ),
        "Theorem 7": (
            f"for the loss as an integral, {_CRITICAL}",
            (
                check.model(RandomFeatures, 2),
                *setting,
                check.activation_among("tanh", "sigmoid"),
                check.analytic,
                check.bounded_below,
                check.flat(dirichlet=True),
                check.distinct_layers,
            ),
        ),
        "Appendix E": (
            f"for the energy, {_CRITICAL}",
            (ritz, *by_interior, coercive, check.one_energy),
        ),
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
    def bounded_data(self) -> Hypothesis:
        statement = "the source and the boundary data are bounded (tested by sampling)"
        if place := forms.unbounded_data(self._loss, self._inside):
            return judged(statement, f"the source is unbounded near {place}")
        if place := forms.unbounded_data(self._loss, self._outside):
            # They need only be square integrable, and only on the boundary.
            return Hypothesis(statement, "not checkable", f"a formula is unbounded near {place}")
        return judged(statement, None)

    def initialisation(self, signs: bool) -> Hypothesis:
        """Theorem 1's, with outer ``signs``. Theorem 6 says only that it is standard and random."""
        model, outer = self._loss.model, self._loss.model.outer_init
        last = "outer signs" if signs else "random outer weights"
        statement = f"standard normal weights and biases, and {last}"
        if isinstance(outer, str):
            is_outer_fit = outer == "sign" if signs else outer != "zeros"
        else:
            is_outer_fit = bool((np.abs(outer) == 1).all() if signs else outer.all())
        if isinstance(model.init, str):
            is_inner_fit = model.init == "normal" and model.weight_scale == 1
        else:
            # A draw has no zeros, and no number twice.
            drawn = np.concatenate([part.ravel() for layer in model.init for part in layer])
            is_inner_fit = len(np.unique(np.append(np.abs(drawn), 0))) > len(drawn)
        if not (is_outer_fit and is_inner_fit and model.bias):
            outers = "outer_init='sign'" if signs else "a random outer_init"
            return judged(statement, f"it needs init='normal', {outers}, bias and weight_scale=1")
        if not isinstance(model.init, str) or not isinstance(outer, str):
            return Hypothesis(statement, "not checkable", "the values were given, not drawn")
        return judged(statement, None)

    @property
    def eq_6(self) -> Hypothesis:
        failure = None
        for groups in filter(None, [self._loss.interior, self._loss.boundary]):
            weights = np.concatenate([group.sample.weights for group in groups])
            failure = "their weights differ" if np.ptp(weights) > _SAME * weights.max() else failure
        for points in self._loss.points:
            failure = "one is repeated" if len(np.unique(points, axis=0)) < len(points) else failure
        return judged("the loss is a mean over distinct points (Eq. 6, Lemma 3)", failure)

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
        pairs = np.array([*filter(None, self._robin.values())]).reshape(-1, 2)
        # A condition times -1 has the same square.
        if not all(np.allclose(own, pairs[0]) or np.allclose(-own, pairs[0]) for own in pairs):
            others.append("their coefficients differ")
        if self._outside and not self._loss.penalty:
            others.append("the penalty is zero")
        return judged(
            "each boundary point has the same one Robin condition", next(iter(others), None)
        )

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

    def _flat_parts(self, dirichlet: bool) -> list[_Flat]:
        """Those with a penalised condition."""
        loss, extent = self._loss, self._extent
        parts: dict[object, _Flat] = {}
        planes = [s for s in extent.solid.surfaces if isinstance(s, Plane)] if extent.solid else []

        def add(key: object, normal: Host, points: Host) -> None:
            if len(every := np.vstack([points, parts[key].points]) if key in parts else points):
                parts[key] = _Flat(normal, np.unique(every, axis=0))

        for (points, _, normals), terms in loss.boundary if loss.penalty else ():
            found = [robin for term in terms if (robin := self._robin[term])]
            if not any(beta == 0 or not dirichlet for _, beta in found):
                continue
            if normals is None:
                add(float(points[0, 0]), np.eye(len(extent.axes))[0], points)
                continue
            assert extent.solid is not None
            for plane in planes:
                is_on = np.abs(plane.values(points[:, extent.has_time :])) <= extent.solid.slack
                add(plane, np.r_[[0.0] * extent.has_time, plane.normal], points[is_on])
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
        most = max((len(part.points) for part in self._flat_parts(dirichlet=True)), default=0)
        needed = self._loss.model.widths[-1]
        statement = "a flat Dirichlet part (Assumption 1) has a point for each feature"
        return judged(statement, None if most >= needed else f"it has {most} for {needed}")

    @property
    def random_points(self) -> Hypothesis:
        statement = "the boundary's points are random (Proposition 4)"
        if self._loss.is_boundary_random:
            return Hypothesis(statement, "holds")
        return Hypothesis(statement, "not checkable", "they were placed: see theory.coercivity")

    def _on_some(
        self, statement: str, parts: list[_Flat], test: Callable[[_Flat], str | None]
    ) -> Hypothesis:
        """It is enough that a test passes on one flat part."""
        if not parts or not self._is_scalar:
            return Hypothesis(statement, "not checkable", "it needs a flat part")
        failures = [test(part) for part in parts]
        return judged(statement, failures[-1] if all(failures) else None)

    def _not_distinct(self, part: _Flat) -> str | None:
        weights = self._layers[0].weights
        along = part.along(weights)
        return _repeated(along, "along the flat part") or _nil(along, weights, "component along it")

    @cached_property
    def admissible_weights(self) -> Hypothesis:
        weights, parts = self._layers[0].weights, self._flat_parts(dirichlet=False)

        def test(part: _Flat) -> str | None:
            across = weights @ part.normal[:, None]
            return self._not_distinct(part) or _nil(across, weights, "normal component")

        return self._on_some("the weights are admissible (Definition 3)", parts, test)

    @property
    def small_units(self) -> tuple[Hypothesis, Hypothesis]:
        """Theorem 5's, which unlike Definition 3 allow normal components of zero."""
        (weights, biases, _), parts = self._layers[0], self._flat_parts(dirichlet=True)
        parts = [part for part in parts if len(part.points) >= len(weights)] or parts
        statement = "no two units agree along the flat part (Proposition 4)"
        distinct = self._on_some(statement, parts, self._not_distinct)
        statement = "the weights' normal components and the biases are below some δ"
        normals = [p.normal for p in parts if self._is_scalar and not self._not_distinct(p)]
        is_level = any(np.abs(weights @ n).max() <= _SAME * np.abs(weights).max() for n in normals)
        if is_level and (biases is None or not biases.any()):
            return distinct, Hypothesis(statement, "holds")
        return distinct, Hypothesis(statement, "not checkable", "δ is not given, so only 0 is sure")

    @property
    def distinct_units(self) -> Hypothesis:
        weights = self._layers[0].weights
        failure = _repeated(weights, "in every weight") or _nil(weights, weights, "weights")
        return judged("no two units are equal up to sign", failure)

    @property
    def distinct_layers(self) -> Hypothesis:
        """Proposition 5, for the features as functions on the flat part."""

        def test(part: _Flat) -> str | None:
            for depth, (weights, biases, _) in enumerate(self._layers[:2]):
                own, offsets = weights, np.zeros(len(weights)) if biases is None else biases
                if not depth:
                    own = part.along(weights)
                    offsets = offsets + (weights - own) @ part.points[0]
                where = f"in layer {depth + 1}"
                joined = np.column_stack([own, offsets])
                if failure := _repeated(joined, where) or _nil(own, weights, f"weights {where}"):
                    return failure
            return None

        statement = "no two units are equal up to sign on the flat part (Proposition 5)"
        return self._on_some(statement, self._flat_parts(dirichlet=True), test)

    @property
    def whole_domain(self) -> Hypothesis:
        regions = (term.stated.region for term in self._inside)
        left = (patch for own in regions for patch in self._loss.problem.domain.interior.less(own))
        failure = None if all(patch.is_empty() for patch in left) else "a part has none"
        return judged("the interior term counts in the whole domain", failure)

    @property
    def one_energy(self) -> Hypothesis:
        others = [term for term in self._outside if term.is_energy]
        return judged("the energy has no term on the boundary", "it has one" if others else None)

    @property
    def cutoff(self) -> Hypothesis:
        statement = "the field stands under a smooth cutoff that is 1 on an open set"
        roots, domain = [term.stated.residual for term in self._inside], self._loss.problem.domain
        found = cutoff_over(roots, self._loss.problem.symbols[0])
        if not found or not found.op.has_plateau:
            return judged(statement, "use rf.cutoff(domain, plateau=0.5)")
        edge = by_axis(domain.boundary.sample(_EDGE_POINTS), domain.extent.has_time)
        if np.abs(stack(Program([found])(edge), _EDGE_POINTS)).max() > _VANISHES:
            return judged(statement, "it does not vanish on all of the boundary")
        # Two faces' functions are joined by their hypotenuse, which has a kink where they meet.
        if any(n.op is np.hypot and n.args[1].axes for n in nodes.walk([found])):
            return Hypothesis(statement, "not checkable", "it has a kink at any re-entrant corner")
        return judged(statement, None)


def _nil(parts: Host, weights: Host, what: str) -> str | None:
    """A unit of whose weights some part is zero. Lemma 1 is proved only for those that vary."""
    sizes = np.abs(parts).max(axis=1)
    is_nil = sizes.min() <= _SAME * np.abs(weights).max()
    return f"unit {sizes.argmin()} has no {what}" if is_nil else None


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
