"""pyRFM: one subdomain of its sine or tanh features, rescaled, and its QR."""

import contextlib
import io

import numpy as np
import pyrfm

from . import collocation
from .smooth import PROBLEMS

_ACTIVATIONS = {"sin": pyrfm.RFSin, "tanh": pyrfm.RFTanH}
_SCALES = {
    "A1": {"sin": (4.5, 6, 7.5), "tanh": (1,)},
    "A2": {"sin": (3, 4, 5.5), "tanh": (0.5, 1)},
    "A3": {"sin": (4, 5, 6.5), "tanh": (0.5,)},
}


def ladders(name):
    for activation, scales in _SCALES[name].items():
        for scale in scales:
            for damping in (0, 1e-14):
                fixed = {"activation": activation, "scale": scale, "damping": damping}
                yield [{"width": width} | fixed for width in collocation.widths(PROBLEMS[name])]


def solve(name, tol, seed, **settings):
    return collocation.solve(PROBLEMS[name], _Features(PROBLEMS[name], seed, **settings), tol)


class _Features:
    def __init__(self, problem, seed, width, activation, scale, damping):
        bounds = np.column_stack([problem.lower, problem.upper]).ravel().astype(float).tolist()
        dimension, kind = len(problem.lower), _ACTIVATIONS[activation]
        self._model = pyrfm.RFMBase(dimension, width, bounds, rf=kind, seed=seed)
        # With one subdomain, the partition of unity would only cost time.
        (self._layer,) = self._model.submodels.flat_data
        self._layer.weights *= scale
        self._layer.biases *= np.pi if activation == "sin" else 2 * scale
        if problem.has_time:
            self._layer.weights[0] *= 0.3
        self.size, self._damping, self._space = width, damping, [dimension - 2, dimension - 1]

    def values(self, points):
        return self._layer(points)

    def slope(self, points, axis):
        return self._layer.first_derivative(points, axis)

    def laplacian(self, points):
        return sum(self._layer.second_derivative(points, axis, axis) for axis in self._space)

    def least_squares(self, matrix, target):
        with contextlib.redirect_stdout(io.StringIO()):
            return self._model.compute(matrix, self._damping, verbose=False).solve(target)[:, 0]
