"""What FastLSQ and pyRFM leave to their users: points, the Jacobian and Newton's method.

They get the choices that measured best: Chebyshev points, rows of unit norm, and steps that solve
for the coefficients and not for their change, without which both stall near 1e-6.
"""

import numpy as np
import torch

from .smooth import is_last_step

torch.set_default_dtype(torch.float64)
_MOST_STEPS = 10
# Points in all, for each feature.
_OVERSAMPLING = 1.6


def widths(problem):
    """Numbers of features to tune over."""
    least, most = (300, 2500) if problem.has_time else (70, 1200)
    return [round(least * 1.15**k) for k in range(round(np.log(most / least) / np.log(1.15)) + 1)]


def points(problem, features):
    """Interior points, and those with Dirichlet or initial data."""
    count = _OVERSAMPLING * features
    if problem.is_disk:
        rings = round((count / 4) ** 0.5)
        radii = np.sin(np.pi / 2 * np.arange(1, rings + 1) / rings)
        grid = np.outer(radii, np.exp(2j * np.pi * (np.arange(4 * rings) + 0.3) / (4 * rings)))
        grid *= np.exp(1j * np.arange(rings))[:, None]
        return [np.column_stack([z.real.ravel(), z.imag.ravel()]) for z in (grid[:-1], grid[-1])]
    # Time needs about half the degree that space does.
    shares = np.array([0.6, 1, 1] if problem.has_time else [1, 1])
    counts = np.ceil(shares * (count / shares.prod()) ** (1 / len(shares))).astype(int)
    lines = [(1 - np.cos(np.linspace(0, np.pi, n))) / 2 for n in counts]
    unit = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, len(lines))
    is_given = (unit == 0).any(axis=1) | (unit[:, -2:] == 1).any(axis=1)
    grid = problem.lower + unit * np.subtract(problem.upper, problem.lower)
    return grid[~is_given], grid[is_given]


def solve(problem, features, tol):
    """Fit an object with ``size``, ``values``, ``slope``, ``laplacian`` and ``least_squares``."""
    inside, edge = map(torch.from_numpy, points(problem, features.size))
    given, source = problem.exact(torch, *edge.T), problem.source(torch, *inside.T)
    on_edge, laplacian = features.values(edge), features.laplacian(inside)
    linear = features.slope(inside, 0) - laplacian if problem.has_time else -laplacian

    def fit(matrix, target):
        return features.least_squares(torch.cat([matrix, on_edge]), torch.cat([target, given]))

    if problem.is_linear:
        coefficients = fit(linear, source)
    else:
        values, coefficients = features.values(inside), torch.zeros(features.size)
        slopes = [features.slope(inside, axis) for axis in (0, 1) if problem.stiffening]
        for _ in range(_MOST_STEPS):
            u = values @ coefficients
            matrix, residual = _linearised(problem, coefficients, values, slopes, linear)
            coefficients = fit(matrix, matrix @ coefficients - residual + source)
            reached = values @ coefficients
            if is_last_step((reached - u).norm(), reached.norm(), tol):
                break

    def error():
        fresh = problem.fresh_points()
        return problem.error(
            fresh, (features.values(torch.from_numpy(fresh)) @ coefficients).numpy()
        )

    return error


def _linearised(problem, coefficients, values, slopes, linear):
    """The operator's Jacobian and value."""
    u, k = values @ coefficients, problem.stiffening
    (reaction, by_value), principal = problem.react(u), linear @ coefficients
    if not k:
        return torch.addcmul(linear, by_value[:, None], values), principal + reaction
    gradient = [slope @ coefficients for slope in slopes]
    squared = sum(part**2 for part in gradient)
    by_value = by_value + 2 * k * (u * principal - squared)
    matrix = (1 + k * u**2)[:, None] * linear + by_value[:, None] * values
    for part, slope in zip(gradient, slopes, strict=True):
        matrix.addcmul_(-4 * k * (u * part)[:, None], slope)
    return matrix, (1 + k * u**2) * principal - 2 * k * u * squared + reaction
