"""Whether a loss's equations have the forms that the paper's theorems name.

The same operator can be written in many ways, so forms are compared by value: at the loss's own
points, with random values for the field and its derivatives. Each check returns the reason why
it fails, or None.
"""

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.cutoff import cutoff_over
from rfsolve.geometry.placement import Sample, concatenate
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import div, dot, grad
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.expression import Expr
from rfsolve.symbolic.nodes import TIME, UNKNOWN, Axes, Node
from rfsolve.symbolic.program import Program, by_axis, stack
from rfsolve.theory.bounds import unbounded
from rfsolve.training.loss import Loss
from rfsolve.training.terms import Term

_MOST_POINTS = 400
# Values that should be equal agree to this, relative to the largest of them.
_AGREEMENT = 1e-8
# The sizes of u at which a sign or a growth is tested.
_SIZES = 10.0 ** np.arange(-2, 5)
# Operations that are analytic at all real arguments. The test of a ``where`` is judged by itself.
_ANALYTIC = frozenset(
    {
        *("add", "subtract", "multiply", "negative", "damped_product", "real", "imag", "conjugate"),
        *("exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "arctan", "arcsinh"),
        *("erf", "erfc", "expit", "logaddexp", "where", "across"),
    }
)


class Trial:
    """A term of a scalar problem at its own points, with random jets."""

    def __init__(self, loss: Loss, term: Term) -> None:
        groups = [g.sample for g in (*loss.interior, *loss.boundary) if term in g.terms]
        extent = loss.problem.domain.extent
        sample: Sample = concatenate(groups, len(extent.axes))
        self.sample = sample.take(slice(None, None, 1 + len(sample.points) // _MOST_POINTS))
        self._coordinates = by_axis(self.sample.points, extent.has_time)
        self._drawn: dict[Node, Host] = {}
        self._rng = np.random.default_rng(0)

    def __call__(self, roots: Sequence[Node], scale: float = 1.0) -> Host:
        """The roots as ``(roots, points)``, with every jet scaled."""
        jets, count = nodes.unknown_jets(roots), len(self.sample.points)
        values = [scale * self._drawn.setdefault(j, self._rng.normal(size=count)) for j in jets]
        return stack(Program(roots, jets)(self._coordinates, self.sample.normals, values), count)


def inadmissible(loss: Loss, term: Term) -> str | None:
    """Definition 1: linear, with bounded coefficients and one derivative above every other."""
    relation = term.stated
    if not relation.is_linear:
        return "the equation is not linear"
    coefficients = Trial(loss, term)(relation.factors)
    present = [jet for jet, c in zip(relation.jets, coefficients, strict=True) if c.any()]
    order = max((len(jet.payload.axes) for jet in present), default=0)
    frame = loss.problem.domain.extent.frame
    leading = [str(Expr(jet, frame)) for jet in present if len(jet.payload.axes) == order]
    if len(leading) != 1:
        return f"no single maximal multi-index, as {' and '.join(leading)} have order {order}"
    if place := unbounded(relation.factors, loss.problem.domain):
        return f"a coefficient is unbounded near {place}"
    return None


def robin_coefficients(loss: Loss, term: Term) -> tuple[float, float] | None:
    """α and β, if a condition is ``α u + β ∂u/∂n = g`` with constants that are not both zero."""
    relation, trial = term.stated, Trial(loss, term)
    points, _, normals = trial.sample
    on_edge = all(p.kind == "boundary" or p.instant is not None for p in term.region.patches)
    if term.seam or term.is_energy or not relation.is_linear or not on_edge or not len(points):
        return None
    jets = (jet.payload.axes for jet in relation.jets)
    found, zero = dict(zip(jets, trial(relation.factors), strict=True)), np.zeros(len(points))
    normal: dict[Axes, Host] = (
        {(TIME,): zero - 1} if normals is None else {(i,): n for i, n in enumerate(normals.T)}
    )
    alpha = float(found.get((), zero).mean())
    beta = float(np.mean(sum(found.get(axes, zero) * n for axes, n in normal.items())))
    expected = {(): zero + alpha, **{axes: beta * n for axes, n in normal.items()}}
    gap = max(np.abs(found.get(k, zero) - expected.get(k, zero)).max() for k in found | expected)
    return (alpha, beta) if gap < _AGREEMENT * max(abs(alpha), abs(beta)) else None


def not_monotone(loss: Loss, term: Term) -> str | None:
    """Eq. 11: a p-Laplacian or -div((1 + u²)∇u), plus terms in x and u with the sign of u."""
    if loss.problem.domain.extent.has_time:
        return "the problem depends on time"
    u, trial, residual = _field(loss), Trial(loss, term), term.stated.residual
    slope, power = grad(u), _degree(trial, residual, 2) + 2
    candidates = [-div((1 + u**2) * slope)]
    if power >= 2:
        candidates.append(-div(dot(slope, slope) ** (power / 2 - 1) * slope))
    for principal in candidates:
        if (rest := _remainder(trial, residual, principal.nodes[0])) is not None:
            sizes = (*_SIZES, *-_SIZES)
            wrong = any(_opposes(trial, rest, principal.nodes[0], u.nodes[0], s) for s in sizes)
            return "q u + h(u) lacks the sign of u" if wrong else None
    return "its derivatives are not those of either operator"


def not_coercive(loss: Loss, term: Term) -> str | None:
    """Appendix E: a positive multiple of |∇u|^p, plus a potential that falls at most linearly."""
    if loss.problem.domain.extent.has_time:
        return "the problem depends on time"
    u, trial, density = _field(loss), Trial(loss, term), term.stated.residual
    power = _degree(trial, density, 1) + 1
    principal = (dot(grad(u), grad(u)) ** (power / 2)).nodes[0] if power > 1 else None
    if principal is None or _remainder(trial, density, principal, positive=True) is None:
        return "its derivatives do not enter as a positive multiple of |∇u|^p with p > 1"
    (potential,) = nodes.substitute([density], _at_rest(u.nodes[0], density, loss))
    near, far = (
        min(float(trial([potential], sign * size).min()) / size for sign in (1, -1))
        for size in _SIZES[-2:]
    )
    return None if far >= 2 * min(near, 0.0) else "its potential falls faster than linearly"


def not_analytic(terms: Sequence[Term]) -> str | None:
    """Łojasiewicz's inequality needs a loss that is analytic in the parameters."""
    for term in terms:
        if not all(map(_is_analytic, nodes.walk([term.stated.residual], nodes.Lacking(UNKNOWN)))):
            return f"{term} may have a kink, a root or a pole in the unknown"
    return None


def unbounded_data(loss: Loss, terms: Sequence[Term]) -> str | None:
    """Section 3.1: a place near which what some terms leave of a field at rest is unbounded."""
    roots = [term.stated.residual for term in terms]
    at_rest = nodes.substitute(roots, dict.fromkeys(nodes.unknown_jets(roots), nodes.ZERO))
    # An energy's load is the factor of the field.
    values = [nodes.jet(symbol) for symbol in loss.problem.symbols]
    loads = [partial([t.stated.residual], v)[0] for t in terms if t.is_energy for v in values]
    at_rest += nodes.substitute(loads, dict.fromkeys(nodes.unknown_jets(loads), nodes.ZERO))
    return unbounded(at_rest, loss.problem.domain)


def _is_analytic(node: Node) -> bool:
    if node.op is np.power and node.args[1].op == "constant":
        return bool(node.args[1].payload.real % 1 == 0 <= node.args[1].payload.real)
    if node.op is np.power:
        return bool(node.args[0].op == "constant" and node.args[0].payload.real > 0)
    if node.op is np.divide:
        return not node.args[1].traits & UNKNOWN
    return not node.args or node.op.__name__ in _ANALYTIC


def _field(loss: Loss) -> Expr:
    """The one field, under its cutoff if it has one."""
    (symbol,), roots = loss.problem.symbols, [term.stated.residual for term in loss.terms]
    value = nodes.jet(symbol) * (cutoff_over(roots, symbol) or 1)
    return Expr(value, loss.problem.domain.extent.frame)


def _opposes(trial: Trial, rest: Node, principal: Node, u: Node, size: float) -> bool:
    """Whether the part of ``rest`` that depends on u ever has the opposite sign."""
    (value, cancelled, field), (data,) = trial([rest, principal, u], size), trial([rest], 0.0)
    noise = _AGREEMENT * np.abs([cancelled, data]).max()
    return bool((np.where(field > 0, value - data, data - value) < -noise).any())


def _at_rest(u: Node, root: Node, loss: Loss) -> dict[Node, Node]:
    """The values of the first derivatives of ``v`` at which ``u = cutoff * v`` has no gradient."""
    slopes = grad(Expr(u, loss.problem.domain.extent.frame)).nodes
    jets = {j: slopes[j.payload.axes[0]] for j in nodes.unknown_jets([root]) if j.payload.axes}
    return {j: j - slope / partial([slope], j)[0] for j, slope in jets.items()}


def _degree(trial: Trial, root: Node, order: int) -> float:
    """The degree, in the jets, of the partial derivatives by those of one order; or NaN."""
    jets = [jet for jet in nodes.unknown_jets([root]) if len(jet.payload.axes) == order]
    factors = [partial([root], jet)[0] for jet in jets]
    with np.errstate(all="ignore"):
        ratio = np.linalg.norm(trial(factors, 2.0)) / np.linalg.norm(trial(factors))
        return float(np.round(np.log2(ratio), 10))


def _remainder(trial: Trial, root: Node, principal: Node, positive: bool = False) -> Node | None:
    """``root / c - principal``, if some constant c leaves no derivative in it."""
    jets = [jet for jet in nodes.unknown_jets([root, principal]) if jet.payload.axes]
    found, wanted = (trial([partial([r], jet)[0] for jet in jets]) for r in (root, principal))
    factor = float(np.sum(found * wanted) / np.sum(wanted**2))
    matches = np.abs(found - factor * wanted).max() < _AGREEMENT * np.abs(found).max()
    return root / factor - principal if matches and (factor > 0 or not positive) else None
