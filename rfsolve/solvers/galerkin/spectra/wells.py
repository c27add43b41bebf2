"""What a pencil's coefficients alone say of its modes: how low they may lie, and how fine they are.

A mode that the cells are too wide for is absent from their spectrum, and from its estimate.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from rfsolve.adapt.galerkin.audit import between_nodes
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.kernel import Sampled, Site, Slopes
from rfsolve.discrete.galerkin.mesh import Features
from rfsolve.errors import ProblemError
from rfsolve.problem.binding import binding_ratios
from rfsolve.problem.pencil import FAR, NO_LOWEST, Outline
from rfsolve.solvers.galerkin.spectra.resolvent import Resolvent
from rfsolve.solvers.galerkin.wavelengths import hiding_places
from rfsolve.symbolic import nodes

# A boundary that binds a mode at a depth binds one 1 / sin²(θ / 2) times as deep in a corner of
# angle θ. This covers five degrees.
_CORNER_DEPTH = 500.0


class Wells:
    """A pencil with its coefficients frozen in each cell."""

    def __init__(
        self, resolvent: Resolvent, depths: Iterable[float], rng: np.random.Generator
    ) -> None:
        """``depths`` are about the values of the modes that a mass on the boundary may bind."""
        self._depths = set(depths) if resolvent.mass.is_in_conditions else set()
        self._resolvent, self._space = resolvent, resolvent.system.space
        count = len(self._space.cells)
        self._least = np.full(count, np.inf)
        """In each cell, the least value that may oscillate."""
        self._slowness = np.zeros((count, self._space.form.dimension))
        """By axis, the most mass over diffusivity."""
        self._carriers = np.zeros(count)
        """The wavenumber that a vector potential adds."""
        form = self._space.form
        graphs = [*form.interior.outputs, *(condition.residual for condition in form.conditions)]
        symbols = (jet.payload.symbol for jet in nodes.unknown_jets(graphs))
        self._has_no_bound = any(not s.axes and s not in form.held for s in symbols)
        """Whether a term may lower a value by more than its coefficient shows."""
        self._has_negative_mass = False
        at, mass = resolvent.factors.at, resolvent.mass
        for site, slopes, masses in zip(self._space.sites, at.interior, mass.slopes, strict=True):
            self._add(site.cells, slopes, masses)
        if extra := between_nodes(resolvent.system, rng):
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
            sign = stabilisation.signs[field]
            has_mass, is_concave = sign * own > 0, sign * slopes.get((i, i), zero) < 0
            self._has_no_bound |= bool((is_concave & ~has_mass).any())
            is_alone = all(row == k and not row % width for row, k in masses) and not any(
                row % width and k % width and row // width != k // width for row, k in slopes
            )
            self._has_negative_mass |= is_alone and bool((sign * own < 0).any())
            least = np.where(has_mass, least - carriers**2 / slowness, np.inf)
            np.fmin.at(self._least, cells, least.min(axis=(1, 2)))
            np.fmax.at(self._slowness, cells, np.abs(own).max(axis=2) / diffusivities)
            np.fmax.at(self._carriers, cells, carriers.max(axis=(1, 2)))

    def _layers(self, value: float) -> Iterator[tuple[Site, Host]]:
        for own in value, *self._depths:
            yield from self._layers_at(own)

    def _layers_at(self, value: float) -> Iterator[tuple[Site, Host]]:
        """For each face, the greatest a with ∂u/∂n = a u for a mixture of fields, or zero."""
        form, resolvent = self._space.form, self._resolvent
        at = resolvent.at(value) if resolvent.mass.is_in_conditions else resolvent.factors.at
        stabilisation = at.stabilisation
        traced, width = form.traced, form.dimension + 1
        for part, tangent in zip(resolvent.system.boundaries, at.boundary, strict=True):
            # What a flux carries along is no part of the normal derivative.
            bare = {key: own for key, own in tangent.slopes.items() if key[0] // traced != 1}
            leftovers = part.leftovers(tangent._replace(slopes=bare))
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
            rates = binding_ratios(slopes, gain * diffusivities[:, None, None]).real
            yield site, rates.max(axis=(1, 2), initial=0.0)

    def floor(self, outline: Outline) -> float:
        """A value below all. It raises if there can be none."""
        if self._has_negative_mass:
            raise ProblemError(NO_LOWEST)
        start, far = min(outline.bottom, self._least.min()), FAR * outline.spacing
        floor = start - far * self._has_no_bound
        for site, rates in self._layers(start):
            slowness = self._slowness[site.cells].min(axis=1)
            depths = np.where(slowness > 0, _CORNER_DEPTH * rates**2 / slowness, far * (rates > 0))
            floor = min(floor, start - depths.max())
        return float(floor)

    def hiding_places(self, highest: float) -> Features | None:
        """Cells that are too coarse, or too suddenly large, for a mode up to a value."""
        layers = list(self._layers(highest))
        excess = (highest - self._least)[:, None]
        squares = np.where(self._slowness > 0, excess * self._slowness, 0.0)
        along = np.zeros(len(squares))
        for site, rates in layers:
            np.maximum.at(along, site.cells, rates**2)
        squares += along[:, None]
        wavenumbers = np.where(squares > 0, np.sqrt(squares) + self._carriers[:, None], 0.0)
        return hiding_places(self._space, wavenumbers, layers)
