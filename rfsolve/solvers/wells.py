"""What a pencil's coefficients alone say of its modes: how low they may lie, and how fine they are.

A mode that the cells are too wide for is absent from their spectrum, and from its estimate.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rfsolve.adapt.audit import between_nodes
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.kernel import Sampled, Site, Slopes
from rfsolve.discrete.mesh import Features
from rfsolve.solvers.resolvent import Resolvent
from rfsolve.solvers.wavelengths import hiding_places

# A boundary that binds a mode at a depth binds one 1 / sin²(θ / 2) times as deep in a corner of
# angle θ. This covers five degrees.
_CORNER_DEPTH = 500.0


class Wells:
    """A pencil with its coefficients frozen in each cell."""

    def __init__(self, resolvent: Resolvent, rng: np.random.Generator) -> None:
        self._resolvent, self._space = resolvent, resolvent.system.space
        count = len(self._space.cells)
        self._least = np.full(count, np.inf)
        """In each cell, the least value that may oscillate."""
        self._slowness, self._carriers = np.zeros((2, count))
        """The most mass over diffusivity, and the wavenumber that a vector potential adds."""
        at, mass = resolvent.factors.at, resolvent.mass
        for site, slopes, masses in zip(self._space.sites, at.interior, mass.slopes, strict=True):
            self._add(site.cells, slopes, masses)
        if extra := between_nodes(resolvent.system, rng):
            form = self._space.form
            inputs = form.at_rest({form.held[0]: resolvent.shift})
            self._add(extra.cells, Sampled(form.interior, extra).slopes(inputs), mass.at(extra))

    def _add(self, cells: Host, slopes: Slopes, masses: Slopes) -> None:
        form, shift = self._space.form, self._resolvent.shift
        stabilisation, width = self._resolvent.factors.at.stabilisation, form.dimension + 1
        rows, zero = range(0, form.traced * width, width), np.zeros((len(cells), 1, 1))

        def mass(i: int, j: int) -> Host:
            return np.asarray(masses.get((i, j), 0.0) + zero)

        def potential(i: int, j: int) -> Host:
            return np.asarray(
                slopes.get((i, j), zero) / mass(i, i) + shift * mass(i, j) / mass(i, i)
            )

        for field, i in enumerate(rows):
            own, diffusivities = mass(i, i), stabilisation.diffusivities[cells, field]
            slowness = np.abs(own) / diffusivities.min(axis=1)[:, None, None]
            least, carriers = potential(i, i), zero
            for j in (j for j in rows if j != i):
                # Gershgorin's bound, in a form that needs no units.
                least = least - np.sqrt(np.fmax(potential(i, j) * potential(j, i), 0.0))
                if self._resolvent.is_complex and j // width == field ^ 1:
                    for a in range(1, width):
                        drift = slopes.get((i, j + a), zero) - slopes.get((i + a, j), zero)
                        carriers = np.hypot(
                            carriers, drift / diffusivities[:, a - 1, None, None] / 2
                        )
            has_mass = stabilisation.signs[field] * own > 0
            least = np.where(has_mass, least - carriers**2 / slowness, np.inf)
            np.fmin.at(self._least, cells, least.min(axis=(1, 2)))
            for greatest, values in (self._slowness, slowness), (self._carriers, carriers):
                np.fmax.at(greatest, cells, values.max(axis=(1, 2)))

    def _layers(self, value: float) -> Iterator[tuple[Site, Host]]:
        """For each face, the greatest a with ∂u/∂n = a u for a mixture of fields, or zero."""
        form, resolvent = self._space.form, self._resolvent
        at = resolvent.at(value) if resolvent.mass.is_in_conditions else resolvent.factors.at
        stabilisation = at.stabilisation
        traced, width = form.traced, form.dimension + 1
        for part, tangent in zip(resolvent.system.boundaries, at.boundary, strict=True):
            leftovers = part.leftovers(tangent) if tangent.gain is not None else ()
            values = [own for own in leftovers if not own[1] % width and own[1] < traced * width]
            if not values or tangent.gain is None:
                continue
            site, gain = part.rim.site, np.moveaxis(tangent.gain[:, :, :traced], 3, 1)
            slopes = np.zeros_like(gain)
            for row, k, slope in values:
                slopes[..., row, k // width] = slope[:, 0]
            diffusivities = stabilisation.signs * stabilisation.diffusivities[site.cells].min(
                axis=2
            )
            gain = gain * diffusivities[:, None, None]
            sizes = np.abs(gain).max(axis=3, keepdims=True)
            scales = (sizes > 0) / (sizes + UNDERFLOW)
            matrices = -np.linalg.pinv(np.nan_to_num(scales * gain)) @ (scales * slopes)
            rates = np.linalg.eigvals(np.nan_to_num(matrices)).real
            yield site, rates.max(axis=(1, 2), initial=0.0)

    def floor(self, bottom: float) -> float:
        """A value below all, given about the least of the potential."""
        floor = start = min(bottom, self._least.min())
        for site, rates in self._layers(start):
            slowness = self._slowness[site.cells]
            depths = np.where(slowness > 0, _CORNER_DEPTH * rates**2 / slowness, 0.0)
            floor = min(floor, start - depths.max())
        return float(floor)

    def hiding_places(self, highest: float) -> Features | None:
        """Cells that are too coarse, or too suddenly large, for a mode up to a value."""
        layers = list(self._layers(highest))
        squares = np.where(self._slowness > 0, (highest - self._least) * self._slowness, 0.0)
        along = np.zeros_like(squares)
        for site, rates in layers:
            np.maximum.at(along, site.cells, rates**2)
        squares += along
        wavenumbers = np.where(squares > 0, np.sqrt(squares) + self._carriers, 0.0)
        return hiding_places(self._space, wavenumbers, layers)
