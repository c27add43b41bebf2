"""The spectrum of the initial values, and the grid that they and the equations ask for."""

from __future__ import annotations

import numpy as np

from rfsolve.adapt.fourier.limits import MOST_ALONG, Limits
from rfsolve.adapt.fourier.scan import narrowest
from rfsolve.arrays import EPSILON, Host, measured_against
from rfsolve.context import Context
from rfsolve.discrete.fourier.equations import Semilinear, is_opaque, require
from rfsolve.discrete.fourier.grid import TOP, Grid
from rfsolve.discrete.fourier.space import Sampling
from rfsolve.geometry.placement import MIDPOINTS
from rfsolve.problem.norms import TINY
from rfsolve.symbolic.nodes import TIME
from rfsolve.symbolic.program import Program, stack

# So many points along an axis miss no feature that is too wide to count as a narrow bump.
_FEWEST_POINTS = 15
# Samples of the initial values: at first, at first if they are opaque, and at most.
_FIRST_SAMPLES, _OPAQUE_SAMPLES, _MOST_SAMPLES = 1 << 10, 1 << 16, 1 << 21
# Each sampling has about so many times the points of the last.
_LEAP = 4.0
# A sampling errs by at most this times its difference from another.
_MARGIN = 1.5
# Shares of the tolerance: for aliasing, which may be amplified, and for the omitted waves.
_ALIASING, _OMITTED = 3e-3, 0.25
# Up to so many points, even the first instant meets the tolerance, though it has no measure.
_AMPLE_POINTS = 1 << 13
# Unstable waves are sought in steps of this ratio.
_WAVE_RATIO = 1.03


class InitialValues:
    """The symbols' spectra at the first instant, from a sampling that is checked by another."""

    def __init__(self, equations: Semilinear, limits: Limits, context: Context) -> None:
        self._equations, self._limits, self._tol = equations, limits, context.tol
        evolution, grid = equations.evolution, _first_samples(equations, context)
        self._program = Program(
            [evolution.first_value(s, 0, {}) for s in evolution.spatial.symbols]
        )
        while not self._sample(grid):
            if _LEAP * grid.size > _MOST_SAMPLES:
                return
            context.budget.require()
            limits.require_global(self._counts(1.0))
            grid = grid.resized(grid.shape * _LEAP ** (1 / len(grid.shape)))
        # Unlike the misses, which stay where they arise, that would seed every instability.
        self.aliasing *= 0.0

    def _sample(self, grid: Grid) -> bool:
        """Take the spectra from a grid, and say whether that is fine enough."""
        members, is_top = self._equations.members, grid.fineness.max(axis=0) > TOP
        self.grid, self.spectra = grid, self._spectra(grid)
        self.misses = _MARGIN * (self.spectra - self._spectra(grid.shifted))
        """Their errors, by another sampling."""
        self.aliasing = np.sqrt((np.abs(self.spectra[:, is_top]) ** 2).mean(axis=1))
        """For each symbol, about how wrong any amplitude is: two samplings may agree by luck."""
        self._energies = grid.energies(self.spectra)
        variances, squares = self._energies[:, 1:].sum(axis=1), self._energies.sum(axis=1)
        sizes = measured_against(np.sqrt(variances @ members), np.sqrt(squares @ members))
        self._weights = members @ (sizes + TINY) ** -2
        missed = grid.energies(self.misses).sum(axis=1) + grid.size * self.aliasing**2
        noise = (EPSILON * np.log(grid.size)) ** 2 * squares
        return bool(self._weights @ (missed - noise) <= (_ALIASING * self._tol) ** 2)

    def _spectra(self, grid: Grid) -> Host:
        first = np.full(grid.size, self._equations.evolution.span[0])
        values = stack(self._program(grid.coordinates() | {TIME: first}), grid.size)
        require(np.isfinite(values).all(), "the initial values are not finite")
        return grid.spectra(values)

    def omitted(self, grid: Grid) -> Host:
        """For each symbol, the mean square of the waves that a grid lacks."""
        return np.asarray(self._energies @ ~self.grid.held_by(grid))

    def least_grid(self) -> Grid:
        """One with a point on each bump of the data, and each wave that outgrows the mean."""
        equations, problem = self._equations, self._equations.evolution.stated
        interior = [relation for relation in problem.relations if relation.is_interior]
        counts = np.maximum(1 / narrowest(problem.domain.extent.box, interior)[1:], _FEWEST_POINTS)
        grid, time = self._allowed(counts), equations.evolution.span[:1]
        spectra = grid.adopt(self.spectra, self.grid)
        slopes = Sampling(equations, grid).slopes(spectra, np.array(time)).mean(axis=2)
        harmonics = rays(np.full(len(counts), MOST_ALONG), _WAVE_RATIO)
        rates = equations.growth_rates(grid.units * harmonics, slopes)
        grows = equations.span * (rates - max(rates[0], 0)) > 1
        reach = harmonics[:, grows].max(axis=1, initial=0)
        return self._allowed(np.maximum(counts, reach / TOP))

    def first_grid(self, grid: Grid) -> Grid:
        """The first grid, from one upwards, that holds enough of the waves."""
        equations, fine = self._equations, self.grid
        rates = np.einsum("iik->ik", equations.rates(fine.wavevectors)).real.max(axis=0)
        # The share of the span for which each wave's energy lasts.
        lifetimes = 1 / np.maximum(-2 * equations.span * rates, 1)
        at_first = self._counts(1.0)
        counts = at_first if at_first.prod() <= _AMPLE_POINTS else self._counts(lifetimes)
        grid = self._allowed(np.maximum(grid.shape, counts))
        aliased = lifetimes @ (fine.copies * fine.held_by(grid)) * self._weights @ self.aliasing**2
        require(aliased < (_OMITTED * self._tol) ** 2, "samples cannot place the initial jumps")
        return grid

    def _counts(self, lifetimes: Host | float) -> Host:
        """The points along each axis that leave out little, of waves that last so long."""
        energies, harmonics = self._weights @ self._energies * lifetimes, self.grid.harmonics
        tails = (np.bincount(along, energies)[::-1].cumsum() for along in np.abs(harmonics))
        allowed = (_OMITTED * self._tol) ** 2 / len(harmonics)
        return np.array([2 * np.count_nonzero(tail > allowed) for tail in tails])

    def _allowed(self, counts: Host) -> Grid:
        self._limits.require_grid(counts)
        return self.grid.resized(counts)


def rays(counts: Host, ratio: float) -> Host:
    """The zero harmonic, and some in steps of a ratio along the axes and diagonal of a grid."""
    top, count = counts.max() / 2, len(counts)
    lengths = np.unique(np.round(ratio ** np.arange(np.log(top) / np.log(ratio) + 1)))
    directions = (
        np.unique(np.vstack([np.eye(count), np.ones(count)]), axis=0) * counts / counts.max()
    )
    return np.column_stack([np.zeros(count), *(np.outer(own, lengths) for own in directions)])


def _first_samples(equations: Semilinear, context: Context) -> Grid:
    """A grid with points on each bump of the initial values, and between any two jumps."""
    problem = equations.evolution.stated
    conditions = [relation for relation in problem.relations if not relation.is_interior]
    graphs, whole = [relation.residual for relation in conditions], problem.domain.extent.box
    shares = narrowest(whole, conditions)[1:]
    for condition in conditions:
        panels = condition.region.cut_at(graphs).nodes(MIDPOINTS, whole).weights
        shares = shares.clip(max=panels[panels > 0].min() / panels.sum() / 2)
    count = _OPAQUE_SAMPLES if is_opaque(graphs) else _FIRST_SAMPLES
    counts = np.maximum(1 / shares, max(count ** (1 / len(shares)), _FEWEST_POINTS))
    require(counts.prod() <= _MOST_SAMPLES, "the initial values are narrow")
    return Grid(equations.box, counts, context.backend)
