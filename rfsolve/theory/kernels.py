"""Neural tangent kernels: at given parameters, at infinite width, and how far they move."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rfsolve.arrays import Host, whole_number
from rfsolve.backend import NUMPY
from rfsolve.errors import ProblemError
from rfsolve.models.networks import Network
from rfsolve.theory.spectra import Gram
from rfsolve.training.loss import Loss, require_loss

# A kernel of this many rows takes 512 MB, and there are three.
_MOST_ROWS = 8192
# A lattice's error falls exponentially with its spacing, but past three dimensions the spacing that
# one can afford does no better than Sobol' points.
_MOST_LATTICE_DIMENSIONS = 3
# Standard deviations beyond which a Gaussian, even times a polynomial of degree ten, is negligible.
_RADIUS = 8.5
_UNITS_AT_ONCE = 1024
# E[a²] at infinite width; the rules that shrink with the width leave zero.
_SECOND_MOMENTS = {"uniform": 1 / 3, "sign": 1.0}


@dataclass(frozen=True, eq=False)
class Kernels:
    """Inner products of the residuals' gradients in the parameters.

    ``interior`` and ``boundary`` are those of the plain residuals (the paper's Section 3.2.2).
    The Gram matrices are those of ``loss.residuals``, in the hidden layers (G, Eq. 33) and in the
    outer weights (G-tilde, Eq. 34). What does not train adds nothing, so they sum to ``J Jᵀ``.
    """

    interior: Host = field(repr=False)
    boundary: Host = field(repr=False)
    gram_inner: Host = field(repr=False)
    gram_outer: Host = field(repr=False)


@dataclass(frozen=True, eq=False)
class LimitKernels(Kernels):
    """Kernels at infinite width, where Theorem 1 gives ``J(t) <= exp(-rate t) J(0)``."""

    rate: float
    """The sum of the least eigenvalues of the two Gram matrices."""
    resolved: bool
    """Whether the rate is above round-off, and a coarser quadrature gives it within a half."""
    error: float
    """The relative distance of G + G-tilde from what that coarser quadrature gives."""


@dataclass(frozen=True)
class Drift:
    """``|K(θ) - K(θ0)| / |K(θ0)|`` in the Frobenius norm; zero for a kernel with no points."""

    interior: float
    boundary: float


def ntk(loss: Loss, theta: Any = None) -> Kernels:
    """The kernels of a PINN loss at ``theta``, by default ``loss.theta0``."""
    scales, inside = _rows(loss)
    _require_few(len(scales))
    rows = _jacobian(loss, loss.theta0 if theta is None else theta)
    inner, outer = (
        _products(rows[:, part]) for part in (~loss.layout.is_outer, loss.layout.is_outer)
    )
    both, weights = inner + outer, np.outer(scales, scales)
    return Kernels(both[:inside, :inside], both[inside:, inside:], weights * inner, weights * outer)


def ntk_drift(loss: Loss, theta: Any) -> Drift:
    """How far the kernels at ``theta`` are from those at ``loss.theta0``."""
    inside = _rows(loss)[1]
    before, after = (np.split(_jacobian(loss, at), [inside]) for at in (loss.theta0, theta))
    return Drift(*map(_kernel_distance, before, after))


def _kernel_distance(before: Host, after: Host) -> float:
    """The relative distance between the kernels of two Jacobians."""
    if np.array_equal(before, after):
        return 0.0
    if len(before) > 2 * before.shape[1]:
        # Rotating the rows of both changes no norm, and leaves only as many as there are columns.
        before, after = np.hsplit(np.triu(NUMPY.qr(np.hstack([before, after]))[1]), 2)
    _require_few(len(before))
    kernel = _products(before)
    gap, size = np.linalg.norm(_products(after) - kernel), np.linalg.norm(kernel)
    return float(gap / size) if size else math.inf


def limit_ntk(loss: Loss, nodes: int = 1 << 15) -> LimitKernels:
    """The kernels that a linear problem's two-layer, NTK-scaled model tends to as it widens.

    They are expectations over normal weights and biases, as Theorem 1 draws them (also for a
    model that was given its own), taken by a quadrature with about ``nodes`` nodes.
    """
    (scales, inside), count = _rows(loss), whole_number(nodes, "nodes", 256)
    _require_limit(loss)
    _require_few(len(scales))
    grams, rough = (_expected(loss, size, len(scales)) for size in (count, count // 2))
    (rate, noise), (rough_rate, _) = (
        np.sum([gram.least_eigenvalue(scales) for gram in pair], axis=0) for pair in (grams, rough)
    )
    inner, outer = (gram.matrix() for gram in grams)
    both, weights = inner + outer, np.outer(scales, scales)
    gap = weights * (both - sum(gram.matrix() for gram in rough))
    return LimitKernels(
        both[:inside, :inside],
        both[inside:, inside:],
        weights * inner,
        weights * outer,
        rate=float(rate),
        resolved=bool(rate > noise and abs(rate - rough_rate) < rate / 2),
        error=float(np.linalg.norm(gap) / np.linalg.norm(weights * both)),
    )


def _require_limit(loss: Loss) -> None:
    model, axes = loss.model, loss.problem.domain.extent.axes
    if curved := [term for term in loss.terms if not term.stated.is_linear]:
        raise ProblemError(
            f"{curved[0]} is not linear, so its kernel stays random at any width: see ntk_drift"
        )
    if len(model.widths) > 1 or not model.ntk_scaling:
        raise ProblemError(f"the limit needs one hidden layer and ntk_scaling=True, not {model}")
    if isinstance(model.init, str) and model.init != "normal":
        raise ProblemError(f"the limit is taken for init='normal', not {model.init!r}")
    if any(symbol.axes != axes for symbol in loss.problem.symbols):
        raise ProblemError("the limit needs every unknown to be a field on the whole domain")


def _expected(loss: Loss, count: int, size: int) -> tuple[Gram, Gram]:
    """The kernels in the inner and the outer parameters, from networks whose units are nodes."""
    model, dimension = loss.model, len(loss.problem.domain.coords)
    given = model.outer_init
    moment = _SECOND_MOMENTS.get(given, 0.0) if isinstance(given, str) else np.mean(given**2)
    inner, outer = Gram(size, NUMPY), Gram(size, NUMPY)
    points, weights = _gaussian_rule(dimension + model.bias, count)
    for start in range(0, len(points), _UNITS_AT_ONCE):
        units, roots = (a[start : start + _UNITS_AT_ONCE] for a in (points, np.sqrt(weights)))
        network = Network(
            len(units),
            model.activation,
            bias=model.bias,
            weight_scale=model.weight_scale,
            init=[(units[:, :dimension], units[:, -1] if model.bias else None)],
            outer_init=roots * moment**0.5,
        )
        wide = loss.with_model(network)
        rows, is_outer = _jacobian(wide, wide.theta0).T, wide.layout.is_outer
        outer.add([np.tile(roots, len(loss.problem.symbols))[:, None] * rows[is_outer]])
        if isinstance(model, Network):
            inner.add([rows[~is_outer]])
    return inner, outer


def _gaussian_rule(dimension: int, count: int) -> tuple[Host, Host]:
    """Nodes and positive weights for the standard normal distribution."""
    if dimension > _MOST_LATTICE_DIMENSIONS:
        from scipy.special import ndtri
        from scipy.stats import qmc

        unit = qmc.Sobol(dimension, seed=count).random_base2(count.bit_length() - 1)
        return ndtri(unit + 2.0**-31), np.full(len(unit), 1 / len(unit))
    # The trapezoidal rule: the poles of tanh slow Gauss-Hermite down far more.
    ball = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1) * _RADIUS**dimension
    spacing = (ball / count) ** (1 / dimension)
    line = spacing * np.arange(-int(_RADIUS / spacing), int(_RADIUS / spacing) + 1)
    points = np.stack(np.meshgrid(*[line] * dimension), axis=-1).reshape(-1, dimension)
    points = points[np.linalg.norm(points, axis=1) <= _RADIUS]
    density = np.exp(-(points**2).sum(axis=1) / 2)
    return points, density / density.sum()


def _rows(loss: Loss) -> tuple[Host, int]:
    """The weight of each residual, and how many of them are interior."""
    if require_loss(loss).is_ritz:
        raise ProblemError("kernels belong to a PINN loss: a Deep Ritz loss has no residuals")
    inside, outside = (
        [np.repeat(block.scales, len(block.terms)) for block in blocks]
        for blocks in (loss.interior_blocks, loss.boundary_blocks)
    )
    return np.concatenate(inside + outside), sum(map(len, inside))


def _require_few(rows: int) -> None:
    if rows > _MOST_ROWS:
        raise ProblemError(
            f"a kernel has an entry for each pair of residuals, and {rows} are more than "
            f"{_MOST_ROWS}: build the Loss with fewer points"
        )


def _jacobian(loss: Loss, theta: Any) -> Host:
    """The Jacobian of the residuals without their weights."""
    return np.vstack([loss.backend.to_host(part.jacobian(1.0)) for part in loss.at(theta).parts()])


def _products(rows: Host) -> Host:
    return np.asarray(NUMPY.matmul(rows, rows.T))
