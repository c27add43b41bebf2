"""Integrals of expressions, which overlook nothing narrow and meet their accuracy or raise."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.errors import ConvergenceError
from rfsolve.geometry.integration import Accuracy, Integrand, integrate
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Sample, Scrambled, concatenate
from rfsolve.geometry.regions import Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.narrow.opaque import POINTS, functions_in
from rfsolve.problem.narrow.search import Lookout, narrow_data
from rfsolve.problem.narrow.summits import near_summits
from rfsolve.problem.narrow.views import Boxes
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import UNKNOWN, Jet, Node, Symbol
from rfsolve.symbolic.program import by_axis

# About the nodes of a box's first two rules together, by the dimension.
_NODES = 0, 74, 2400, 10_000
# Past three dimensions: the error that is promised, and the one that more points are spent on.
_PROMISED, _WANTED = 1e-3, 1e-4
# Independent samples of Sobol's points, their first and last sizes as powers of 2, and the standard
# errors of their mean that count as its error.
_REPLICATES, _POWERS, _ERRORS = 8, (14, 16, 18), 4.0
# A part of the domain in which fewer points than this are expected may have none.
_FEW = 30


class Pieces(NamedTuple):
    """Windows, and the symbols of a solution that is smooth in each."""

    windows: Sequence[Window]
    symbols: Collection[Symbol] = ()


def integral_of(
    integrand: Integrand, graphs: Sequence[Node], region: Region, pieces: Pieces, accuracy: Accuracy
) -> Host:
    """That of some graphs of data, which the integrand evaluates."""
    solid, windows = region.extent.solid, pieces.windows
    if not solid or not windows or all(patch.points is not None for patch in region.patches):
        return integrate(integrand, region, windows, accuracy)
    twins = {symbol: Symbol(symbol.name, symbol.axes) for symbol in pieces.symbols}
    jets = (
        node for node in nodes.walk(graphs) if node.op == "jet" and node.payload.symbol in twins
    )
    graphs = nodes.substitute(
        graphs, {j: nodes.jet(twins[j.payload.symbol], j.payload.axes) for j in jets}
    )
    if solid.dimension > MOST_SWEPT_DIMENSIONS:
        return _scattered(integrand, graphs, region, windows)
    try:
        parts = _parts(graphs, region, windows, twins, accuracy.aim)
    except Stuck as stuck:
        raise ConvergenceError(str(stuck)) from None
    return integrate(integrand, region, parts, accuracy, is_smooth=len(parts) == len(windows))


def _parts(
    graphs: Sequence[Node],
    region: Region,
    windows: Sequence[Window],
    twins: dict[Symbol, Symbol],
    tol: float,
) -> list[Window]:
    """Windows, halved until their nodes will land on every feature."""
    origins, cells = {twin: symbol.values for symbol, twin in twins.items()}, Boxes.of(windows)
    whole, pairs = (
        Window(cells.lower.min(axis=0), cells.upper.max(axis=0)),
        [(region, g) for g in graphs],
    )

    def fields(jets: Sequence[Jet], points: Host) -> Host:
        places = by_axis(points, region.extent.has_time)
        return np.array(
            [values(places, jet.axes) for jet in jets if (values := origins[jet.symbol])]
        )

    with np.errstate(all="ignore"):
        found = [narrow_data(pairs, whole), _opaque(graphs, region, whole)]
        for narrows in (own for own in found if len(own.lower)):
            windows = [part for window in windows for part in narrows.parts(window)]
        lookout = Lookout(pair for pair in pairs if pair[1].traits & UNKNOWN)
        if missed := lookout and lookout.missed(windows, fields, tol):
            skirted = missed.skirted(whole)
            windows = [part for window in windows for part in skirted.parts(window)]
    return list(windows)


def _opaque(graphs: Sequence[Node], region: Region, whole: Window) -> Narrows:
    """The whole window, with cells whose nodes are as many as an ``rf.function`` is sampled at."""
    assert region.extent.solid is not None
    axes, dimension = (
        {axis for node in functions_in(graphs) for axis in node.axes},
        region.extent.solid.dimension,
    )
    is_cut = np.array([axis in axes and axis != nodes.TIME for axis in region.extent.axes])
    share = (_NODES[dimension] / POINTS) ** (1 / dimension)
    widths = np.where(is_cut, share * (whole.upper - whole.lower), np.inf)
    return Narrows(*np.array([whole.lower, whole.upper, widths])[:, None][:, : int(is_cut.any())])


def _scattered(
    integrand: Integrand, graphs: Sequence[Node], region: Region, windows: Sequence[Window]
) -> Host:
    """By randomised quasi-Monte Carlo."""
    width, rng, hidden = len(region.extent.axes), np.random.default_rng(0), 0.0
    for power in _POWERS:
        sums = []
        for _ in range(_REPLICATES):
            placement = Scrambled(power, rng)
            sample = concatenate([region.nodes(placement, window) for window in windows], width)
            sums.append(_sums(integrand, sample))
        totals, size = np.mean(sums, axis=0)[:-1], np.mean(sums, axis=0)[-1].real
        error = _ERRORS * np.std(sums, axis=0, ddof=1)[:-1].max() / np.sqrt(_REPLICATES)
        if power == _POWERS[0] and len(sample.weights):
            least = _FEW * sample.weights.mean() / _REPLICATES
            with np.errstate(all="ignore"):
                clouds = [*near_summits(graphs, region, sample, rng)]
            unseen = (
                _sums(integrand, own)[-1].real for own in clouds if 0 < own.weights.sum() < least
            )
            hidden = max(unseen, default=0.0)
        # At best, the error falls in proportion to the points.
        is_hopeless = error * 2.0 ** (power - _POWERS[-1]) > _PROMISED * size
        if is_hopeless or error <= (_WANTED if power == _POWERS[0] else _PROMISED) * size:
            break
    if not max(error, hidden) <= _PROMISED * size:
        raise ConvergenceError(
            f"the integrand is too peaked, or not finite, for random points in {region}: past "
            "three dimensions, integrate over a smaller region around the peak"
        )
    return np.asarray(totals)


def _sums(integrand: Integrand, sample: Sample) -> Host:
    """The integrals, then that of their modulus."""
    values = integrand(sample)
    return np.append(values @ sample.weights, np.abs(values).sum(axis=0) @ sample.weights)
