"""FastLSQ: its Gaussian sine features and its QR."""

import warnings

import torch
from fastlsq import SinusoidalBasis, solve_lstsq

from . import collocation
from .smooth import PROBLEMS

_SCALES = {"A1": (4, 6, 8), "A2": (1.5, 2.5, 3.5), "A3": (1.4, 1.9, 2.5)}


def ladders(name):
    for scale in _SCALES[name]:
        for ridge in (0, 1e-28):
            widths = collocation.widths(PROBLEMS[name])
            yield [{"width": width, "scale": scale, "ridge": ridge} for width in widths]


def solve(name, tol, seed, **settings):
    torch.manual_seed(seed)
    return collocation.solve(PROBLEMS[name], _Features(PROBLEMS[name], **settings), tol)


class _Features:
    def __init__(self, problem, width, scale, ridge):
        dimension = len(problem.lower)
        self._basis = SinusoidalBasis.random(dimension, width, sigma=scale)
        if problem.has_time:
            self._basis.W[0] *= 0.6
        self.size, self._ridge, self._space = width, ridge, [dimension - 2, dimension - 1]
        self._points = self._cache = None

    def _at(self, points):
        if points is not self._points:
            self._points, self._cache = points, self._basis.cache(points)
        return self._cache

    def values(self, points):
        return self._basis.evaluate(points, self._at(points))

    def slope(self, points, axis):
        orders = tuple(int(other == axis) for other in range(points.shape[1]))
        return self._basis.derivative(points, orders, self._at(points))

    def laplacian(self, points):
        return self._basis.laplacian(points, self._space, self._at(points))

    def least_squares(self, matrix, target):
        norms = matrix.norm(dim=1)
        with warnings.catch_warnings():
            # Random features are always rank-deficient, and the error is measured anyway.
            warnings.simplefilter("ignore", RuntimeWarning)
            return solve_lstsq(matrix / norms[:, None], target / norms, self._ridge, method="qr")
