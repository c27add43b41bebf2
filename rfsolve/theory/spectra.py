"""Least eigenvalues of Gram matrices, and the coercivity constant of Propositions 2 to 4."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from scipy.linalg import svdvals

from rfsolve.arrays import EPSILON, Array, Host
from rfsolve.backend import Backend
from rfsolve.errors import ProblemError
from rfsolve.geometry.cutoff import cutoff_over
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.models.networks import RandomFeatures
from rfsolve.problem.rows import Relation
from rfsolve.symbolic import nodes
from rfsolve.training.blocks import Linearised, blocks_of
from rfsolve.training.loss import Loss, require_loss
from rfsolve.training.points import Group, Placer
from rfsolve.training.terms import Term

# A singular value this small beside the largest has at most two digits left in float64.
_ROUND_OFF = 100 * EPSILON
# Gauss nodes for each feature, and at the least, in an integral over a region.
_NODES_A_FEATURE, _FEWEST_NODES = 10, 2500


class Gram:
    """``AᵀA`` for rows that arrive in blocks, held as A's triangle.

    Singular values then resolve eigenvalues down to ε² of the largest, where those of the
    product itself would stop at ε.
    """

    def __init__(self, size: int, backend: Backend) -> None:
        self._backend, self._triangle = backend, backend.zeros(size, size).T
        self._count = 0

    def add(self, blocks: Iterable[Array]) -> "Gram":
        """Take in more rows, which may be overwritten."""
        for rows in blocks:
            self._triangle = self._backend.qr_below(self._triangle, rows)[1]
            self._count += rows.shape[0]
        return self

    def matrix(self) -> Host:
        """The product."""
        return self._backend.to_host(self._backend.matmul(self._triangle.T, self._triangle))

    def least_eigenvalue(self, scales: Host | float = 1.0) -> tuple[float, float]:
        """The least eigenvalue with A's columns scaled, and the level of its round-off."""
        values = svdvals(self._backend.to_host(self._triangle) * scales)
        least = values[-1] if self._count >= len(values) else 0.0
        return float(least**2), float((_ROUND_OFF * values[0]) ** 2)


@dataclass(frozen=True, eq=False)
class Coercivity:
    """The largest C with ``aᵀ gram a >= C |a|²``. It is noise unless ``resolved``."""

    constant: float
    resolved: bool
    round_off: float
    source: str
    """"boundary" or "interior"."""
    gram: Host = field(repr=False)


def coercivity(loss: Loss, region: Region | Domain | None = None) -> Coercivity:
    """How strongly a random-feature loss bounds its outer weights.

    The Gram matrix is the mean, over the loss's boundary points, of the products of the features
    under the conditions (Proposition 4), without the penalty. A loss with no such points takes
    the features times their cutoff at the interior points (Proposition 3). With a ``region`` it
    is the integral over that part of the boundary (Proposition 2) or of the interior instead.
    """
    if not isinstance(require_loss(loss).model, RandomFeatures):
        raise ProblemError("coercivity is defined for rf.RandomFeatures, whose features are fixed")
    domain = loss.problem.domain
    if region is None:
        inside = all(term.is_energy for _, terms in loss.boundary for term in terms)
    else:
        region = domain.region(region)
        inside = all(p.kind == "interior" and p.instant is None for p in region.patches)
    terms = _values(loss) if inside else _conditions(loss)
    if region is not None:
        count = max(_FEWEST_NODES, _NODES_A_FEATURE * loss.layout.size)
        terms = [term for term in terms if _overlap(term.region, region)]
        if not terms:
            raise ProblemError(f"no condition holds on {region}, so nothing bounds the weights")
        placer = Placer("boundary", domain, terms, True, True, loss.stream("coercivity"))
        groups = placer.groups({region: count})
    else:
        sides = loss.interior if inside else loss.boundary
        total = sum(sample.weights.sum() for sample, _ in sides)
        groups = [
            Group(
                s._replace(weights=s.weights / total), tuple(t for t in terms if inside or t in own)
            )
            for s, own in sides
        ]
    blocks = blocks_of([group for group in groups if group.terms], 1.0, loss.layout)
    gram = Gram(loss.layout.size, loss.backend)
    gram.add(Linearised(block, loss.theta0).jacobian(block.scales) for block in blocks)
    least, noise = gram.least_eigenvalue()
    return Coercivity(
        least, least > noise, noise, "interior" if inside else "boundary", gram.matrix()
    )


def _conditions(loss: Loss) -> list[Term]:
    terms = [term for term in loss.terms if not term.stated.is_interior and not term.is_energy]
    for term in terms:
        if not term.stated.is_linear:
            raise ProblemError(f"{term} is not linear, so it has no Gram matrix")
    return terms


def _values(loss: Loss) -> list[Term]:
    """Each unknown itself, under its cutoff if it has one."""
    roots, interior = [term.stated.residual for term in loss.terms], loss.problem.domain.interior
    values = (
        nodes.jet(symbol) * (cutoff_over(roots, symbol) or 1) for symbol in loss.problem.symbols
    )
    return [Term(Relation(interior, value, "the model")) for value in values]


def _overlap(first: Region, second: Region) -> bool:
    try:
        first & second
    except ProblemError:
        return False
    return True
