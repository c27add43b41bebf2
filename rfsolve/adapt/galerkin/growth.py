"""How fast a disturbance may grow, by the symbol of the equations with frozen coefficients."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfsolve.arrays import UNDERFLOW
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation
from rfsolve.errors import ProblemError
from rfsolve.linalg.pencils import growth_rates

# Waves this much shorter than the domain stand for the shortest.
_SHORT = 1e6
# They grow without bound if they do so within the time in which they would diffuse, by this share.
_UNBOUNDED = 1e-3


class FrozenSymbol:
    """The coefficients of values and of slopes, by order in time, in the mean over each cell."""

    def __init__(self, space: Space, terms: Sequence[Linearisation]) -> None:
        form, width = space.form, space.form.dimension + 1
        self._space, count = space, len(form.fields)
        self._means = np.zeros((width, len(terms), len(space.cells), count, count))
        for order, term in enumerate(terms):
            for site, slopes in zip(space.sites, term.interior, strict=True):
                for (row, k), slope in slopes.items():
                    if row % width == k % width and k < count * width:
                        values = np.atleast_3d(slope)[:, 0] * site.weights
                        self._means[k % width, order, site.cells, row // width, k // width] = (
                            values.sum(axis=1)
                        )

    def growth(self, shift: float) -> float:
        """The greatest rate: of the reactions alone, or of a Turing band between their lengths."""
        reactions, diffusion = self._means[0], self._means[1:].mean(axis=0)
        if not reactions[0].any():
            return 0.0
        form, squares = self._space.form, [0.0]
        if len(form.problem.unknowns) > 1:
            own = np.einsum("cii->ic", np.abs(reactions[0])) / (
                np.einsum("cii->ic", np.abs(diffusion[0])) + UNDERFLOW
            )
            squares.append(
                np.exp(np.log(own[: form.traced] + UNDERFLOW).mean(axis=0))[:, None, None]
            )
        terms = np.concatenate([reactions + square * diffusion for square in squares], axis=1)
        return float(growth_rates(terms, shift).max())

    def require_well_posed(self) -> None:
        """Raise if ever shorter waves grow ever faster, as they do in backward diffusion."""
        traced, length = self._space.form.traced, self._space.cells.mesh.widths[0].max()
        masses, diffusion = (own[..., :traced, :traced] for own in (self._means[0], self._means[1]))
        terms = (_SHORT / length) ** 2 * diffusion
        terms[1:] += masses[1:]
        order = len(terms) - 1
        if terms[0].any() and terms[-1].any() and not diffusion[1:].any():
            rate = (np.abs(terms[0]).max() / np.abs(terms[-1]).max()) ** (1 / order)
            if np.median(growth_rates(terms, rate)) > _UNBOUNDED * rate:
                raise ProblemError(
                    "the problem is ill-posed, as the shortest waves grow fastest: "
                    "check the signs of the diffusion and of the derivative in time"
                )
