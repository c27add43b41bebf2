"""The spectrum of the initial values, and the grid that they ask for."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.solvers.collocation.periodic.equations import Semilinear, is_opaque, require
from rfsolve.solvers.collocation.periodic.grid import FINER, MOST_POINTS, TOP, Grid
from rfsolve.solvers.collocation.periodic.scan import narrowest
from rfsolve.solvers.collocation.periodic.sizes import Moments

# So many points along an axis miss no feature that is too wide to count as a narrow bump.
_FEWEST_POINTS = 16
# Samples of the initial values: at first, at first if they are opaque, and at most.
_FIRST_SAMPLES, _OPAQUE_SAMPLES, _MOST_SAMPLES = 1 << 10, 1 << 16, 1 << 20
# Aliasing is made this much less than the tolerance, since it may be amplified.
_ALIASING = 1e-2
# Up to so many points, even the first instant meets the tolerance, though it has no measure.
_AMPLE_POINTS = 1 << 13


def grid_for(system: Semilinear, shares: Host, most: int) -> Grid:
    """A grid with a point in every stretch of these shares of the axes."""
    shape = 2 ** np.ceil(np.log2(np.maximum(1 / shares, _FEWEST_POINTS)))
    require(shape.prod() <= most, "the data are too narrow, or short waves grow")
    return Grid(system.window, shape)


class InitialValues:
    """The modes at the start, from two samplings. Their means become the system's offsets."""

    def __init__(self, system: Semilinear, tol: float) -> None:
        self._system, grid = system, _first_samples(system)
        while True:
            self.grid = finer = grid.scaled(FINER)
            values = system.initial_values(finer)
            system.offsets = values.mean(axis=1)
            spectra = finer.spectra(values - system.offsets[:, None])
            rough = grid.spectra(system.initial_values(grid) - system.offsets[:, None])
            self.modes = system.unmixing @ spectra
            moments = Moments.of(system, finer, self.modes[None], np.ones(1))
            misses = grid.energies(grid.adopt(spectra, finer) - rough).sum(axis=1)
            is_exact = misses @ moments.allowances(_ALIASING * tol) ** -2 <= 1
            if is_exact or grid.size * grid.leap ** len(grid.shape) > _MOST_SAMPLES:
                break
            grid = grid.scaled(grid.leap)
        self.rough_modes = system.unmixing @ finer.adopt(rough, grid)
        top = finer.fineness.max(axis=0) > TOP
        self.aliasing = np.sqrt((np.abs(spectra[:, top]) ** 2).mean(axis=1))
        """For each symbol, about how wrong any amplitude is: two samplings may agree by luck."""
        self._energies, self._weights = finer.energies(spectra), moments.allowances(tol) ** -2
        decay = -2 * system.span * system.diagonal(finer, system.constant).real.max(axis=0)
        self._lifetimes = 1 / np.maximum(decay, 1)
        """For how much of the span each wave's energy lasts."""

    def with_unstable_waves(self, grid: Grid) -> Grid:
        """A grid that also holds each wave that outgrows the mean, however faint it is at first."""
        system, count = self._system, len(grid.shape)
        factors = system.mean_factors(self.grid, self.modes, system.window.lower[:1])
        widest = Grid(system.window, [2 * round(MOST_POINTS ** (1 / count) / 2)] * count)
        rates = system.diagonal(widest, factors).real.max(axis=0)
        grows = system.span * (rates - max(rates[0], 0)) > 1
        reach = np.abs(widest.harmonics[:, grows]).max(axis=1, initial=1)
        return grid_for(system, np.minimum(TOP / reach, 1 / grid.shape), MOST_POINTS)

    def first_grid(self, grid: Grid) -> Grid:
        """The first grid, from one upwards, that holds enough of the modes."""
        energies = self._weights @ self._energies
        while True:
            lasting = energies if grid.size < _AMPLE_POINTS else energies * self._lifetimes
            if not (
                lacking := self.grid.beyond(lasting, TOP * grid.shape / self.grid.shape) > 1
            ).any():
                break
            grid = grid.scaled(1 + lacking)
            require(grid.size <= MOST_POINTS, "the initial values are too rough")
        held = self._lifetimes @ (self.grid.copies * self.grid.shared_with(grid))
        aliased = self._weights @ self.aliasing**2
        require(held * aliased < 1, "samples cannot place the initial values' jumps")
        return grid

    def omitted(self, grid: Grid) -> Host:
        """For each symbol, the mean square over all time of the waves that a grid lacks."""
        return np.asarray(self._energies @ (self._lifetimes * ~self.grid.shared_with(grid)))


def _first_samples(system: Semilinear) -> Grid:
    """A grid with points on each bump of the initial values, and between any two jumps."""
    shares = narrowest(system.window, system.conditions)[1:]
    for condition in system.conditions:
        panels = condition.region.nodes(MIDPOINTS, system.window).weights
        shares = shares.clip(max=panels[panels > 0].min() / panels.sum() / 2)
    opaque = is_opaque([condition.residual for condition in system.conditions])
    count = _OPAQUE_SAMPLES if opaque else _FIRST_SAMPLES
    return grid_for(system, shares.clip(max=count ** (-1 / len(shares))), _MOST_SAMPLES)
