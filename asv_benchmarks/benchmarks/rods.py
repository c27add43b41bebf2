"""Linear transients along one axis, by graded finite elements of high degree, without rfsolve."""

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.linalg import spsolve

DEGREE = 8


def graded(ends, levels, parts=2):
    """The ends of panels that close in on each of some points by thirds."""
    half = np.append(3.0 ** -np.arange(levels, 0, -1) / parts, np.arange(1, parts + 1) / parts) / 2
    unit = np.concatenate([[0], half, 1 - half[-2::-1]])
    return np.append(ends[:-1, None] + np.diff(ends)[:, None] * unit, ends[-1])


def gauss(panels, count):
    """Nodes and weights, by panel."""
    nodes, weights = legendre.leggauss(count)
    half = np.diff(panels)[:, None] / 2
    return panels[:-1, None] + half * (1 + nodes), half * weights


def after_breaks(breaks, levels=9, parts=3):
    """Times and weights that close in on each break from above."""
    unit = np.append(0, np.append(4.0 ** -np.arange(levels, 0, -1), np.arange(1, parts)) / parts)
    panels = np.append(breaks[:-1, None] + np.diff(breaks)[:, None] * unit, breaks[-1])
    return tuple(part.ravel() for part in gauss(panels, 3))


def _solved(matrix, load):
    """With rows of like size, so that a rigid end does not mislead the pivoting."""
    scales = 1 / np.abs(matrix.diagonal())
    return spsolve((sparse.diags_array(scales) @ matrix).tocsc(), scales * load)


class Rod:
    """Continuous elements on some panels, weighted by a power of x for a cylinder or a ball."""

    def __init__(self, panels, power=0):
        points, weights = gauss(panels, DEGREE + 3)
        self.x, self.weights = points.ravel(), (weights * points**power).ravel()
        self.areas = panels[[0, -1]] ** power
        knots = -np.cos(np.linspace(0, np.pi, DEGREE + 1))
        shapes, nodes = (
            np.linalg.inv(legendre.legvander(knots, DEGREE)),
            legendre.leggauss(DEGREE + 3)[0],
        )
        values, slopes = (legendre.legval(nodes, legendre.legder(shapes, k)).T for k in (0, 1))
        places = (DEGREE * np.arange(len(points))[:, None] + np.arange(DEGREE + 1)).ravel()
        joined = sparse.csr_array((np.ones(len(places)), (np.arange(len(places)), places)))
        self.values = sparse.block_diag([values] * len(points), "csr") @ joined
        self.slopes = sparse.block_diag([2 / h * slopes for h in np.diff(panels)], "csr") @ joined
        self.size = joined.shape[1]

    def matrix(self, tests, coefficient, trials):
        return (tests.T @ sparse.diags_array(self.weights * coefficient) @ trials).tocsc()

    def at_ends(self, amounts):
        found = np.zeros(self.size)
        found[[0, -1]] = self.areas * amounts
        return found

    def diffusing(self, capacity, conductivity, speed, decay, transfers):
        """What gives the values at some times, from first ones under constant sources and loads.

        The inward flux at each end is its load less its transfer times the value.
        """
        mass = self.matrix(self.values, capacity, self.values)
        stiffness = self.matrix(self.slopes, conductivity, self.slopes)
        stiffness += self.matrix(self.values, speed, self.slopes) + self.matrix(
            self.values, decay, self.values
        )
        stiffness += sparse.diags_array(self.at_ends(transfers))

        def values(times, first, source, loads):
            stored = self.values.T @ (self.weights * capacity * first)
            forcing = self.values.T @ (self.weights * source) + self.at_ends(loads)
            found = np.zeros((len(times), self.size))
            # Weideman and Trefethen's hyperbola serves a decade of times.
            decades = np.floor(np.log10(np.where(times > 0, times, np.nan)))
            for decade in np.unique(decades[times > 0]):
                angles = 0.1 * (np.arange(40) + 0.5) * 1j - 1.0
                size, own = 0.8 / 10**decade, decades == decade
                shifts, steps = size * (1 + np.sin(angles)), 0.1j * size * np.cos(angles)
                transforms = [_solved(s * mass + stiffness, stored + forcing / s) for s in shifts]
                found[own] = (
                    np.exp(np.outer(times[own], shifts)) * steps @ transforms
                ).imag / np.pi
            return found @ self.values.T

        return values

    def ringing(self, times, density, tension, damping, first, speed, is_fixed):
        """The values of a string whose ends are fixed or free, by its modes."""
        free = np.flatnonzero(self.at_ends(np.array(is_fixed, float)) == 0)
        mass = self.matrix(self.values, density, self.values).toarray()[np.ix_(free, free)]
        stiffness = self.matrix(self.slopes, tension, self.slopes).toarray()[np.ix_(free, free)]
        squares, modes = eigh(stiffness, mass)
        shapes = self.values[:, free] @ modes
        a, b = (self.weights * density * own @ shapes for own in (first, speed))
        rates = np.sqrt(squares - damping**2 / 4 + 0j) + 1e-9 / times.max()
        phases = np.outer(times, rates)
        amounts = a * np.cos(phases) + (b + damping / 2 * a) * np.sin(phases) / rates
        return (np.exp(-damping / 2 * times)[:, None] * amounts.real) @ shapes.T
