"""One Gauss-Newton step of the learned directions: its features, and reading off the turn."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rfsolve.arrays import Host
from rfsolve.solvers.collocation.ridges.cloud import Cloud
from rfsolve.solvers.collocation.ridges.products import Products
from rfsolve.solvers.collocation.ridges.tangents import WithTangents
from rfsolve.solvers.collocation.ridges.terms import Term
from rfsolve.symbolic.nodes import Symbol

# A direction turns if that is this many times its noise, and by no more than this angle.
_SIGNIFICANT, _GREATEST = 1.6, 0.3


class Turning:
    """Turns a frame to suit one symbol, given its ``amplitudes`` along it in units of ``size``."""

    def __init__(
        self,
        cloud: Cloud,
        frame: Host,
        symbol: Symbol,
        size: float,
        amplitudes: Mapping[Term, float],
    ) -> None:
        # Amplitudes that cancel may be huge, and tangents must not be.
        scale = max(1.0, *map(abs, amplitudes.values()))
        self._cloud, self._frame, self.symbol, self._size = cloud, frame, symbol, size * scale
        self.amplitudes = {term: value / scale for term, value in amplitudes.items()}
        self._first = int(cloud.form.extent.has_time)
        fixed = np.vstack([np.eye(frame.shape[1])[: self._first], frame])
        self._across = np.linalg.svd(fixed)[2][len(fixed) :]

    def features(self, products: Products) -> WithTangents:
        """Some products, followed by the tangents."""
        profile = self._cloud.products(self.amplitudes, self._frame)
        amplitudes = np.array([self.amplitudes[term] for term in profile.terms])
        coefficients = self._cloud.context.backend.asarray(amplitudes / profile.gains)
        return WithTangents(products, profile, coefficients, self._across)

    def turned(self, coefficients: Host, noise: Host) -> Host:
        """The new frame, from the symbol's coefficients on those features and their noise."""
        shape = len(self._frame), len(self._across)
        turns, noise = (
            values[-shape[0] * shape[1] :].reshape(shape) / self._size
            for values in (coefficients, noise)
        )
        angles, scatter = (np.linalg.norm(v, axis=1, keepdims=True) for v in (turns, noise))
        limited = turns * np.minimum(1, _GREATEST / angles)
        frame = self._frame + np.where(angles > _SIGNIFICANT * scatter, limited, 0) @ self._across
        # The nearest orthonormal frame, so that each direction keeps its profile.
        left, _, right = np.linalg.svd(frame[:, self._first :], full_matrices=False)
        return np.pad(left @ right, [(0, 0), (self._first, 0)])
