"""What stays fixed during one solve, and the slab of the domain that is being solved."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rfsolve.adaptive.degrees import degree_limits
from rfsolve.adaptive.materials import Materials
from rfsolve.arrays import Host, measured_against
from rfsolve.backend import Backend
from rfsolve.budget import Budget
from rfsolve.geometry.partition import Window
from rfsolve.geometry.placement import Collocation, Placement, Quadrature, Sample
from rfsolve.geometry.regions import Region
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import has_switch
from rfsolve.models.features import Features
from rfsolve.models.sampling import LOWEST_FLOOR, draw_features, node_counts
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.symbolic.nodes import Symbol

# A field that is this small beside the other terms of its equations is zero, but for their error.
_ZERO_FIELD = 1e-7
# The size of a solution that is exactly zero; its square must not underflow.
_TINY = 1e-100
# A slab shorter than this fraction of the span is not judged as a problem of its own.
_BRIEF = 1e-3
# The features' floor starts at this share of the tolerance, within bounds.
_FLOOR_SHARE, _FLOORS = 1e-2, (LOWEST_FLOOR, 1e-7)
# For the data and the curved panels in an integral.
_SPARE_GAUSS_NODES = 8


class Setup:
    """A problem with the choices and limits of one call of ``solve``."""

    def __init__(
        self,
        problem: Problem,
        backend: Backend,
        activation: str,
        rng: np.random.Generator,
        budget: Budget,
        tol: float,
    ) -> None:
        self.problem, self.backend, self.activation = problem, backend, activation
        self.extent, self.symbols = problem.domain.extent, problem.symbols
        self.rng = rng
        self.limits = degree_limits(len(self.extent.axes), activation, tol, backend.is_accelerator)
        self.steps = 0
        self.budget, self.tol = budget, tol
        self._features: dict[tuple[int, ...], Features] = {}
        self._placements: dict[tuple[int, ...], Collocation] = {}
        self._skew = self.rng.uniform(0.03, 0.12)

        # Panels end at the data's jumps and kinks, so that even a thin layer gets nodes.
        stated = [*problem.relations, *problem.totals, *problem.penalties]
        cuts = [relation.residual for relation in stated]
        cuts += (p.mask for r in problem.relations if r.is_interior for p in r.region.patches)
        cuts = list(filter(has_switch, cuts))
        self.interior = problem.domain.interior.cut_at(cuts)
        regions = {problem.domain.interior: self.interior}
        for relation in stated:
            regions.setdefault(relation.region, relation.region.cut_at(cuts))
        self.materials = Materials(
            self.interior, problem.relations, problem.penalties, self.symbols
        )
        self.relations, self.totals, self.penalties = (
            [r.moved(regions[r.region], self.materials.on_boundary(r)) for r in own]
            for own in (problem.relations, problem.totals, problem.penalties)
        )
        self.orders = {
            (symbol, axis): problem.order(symbol, axis)
            for symbol in self.symbols
            for axis in symbol.axes
        }
        self.is_auxiliary = np.array([unknown.is_auxiliary for unknown in problem.unknowns])
        self.varies = np.array([bool(unknown.symbols[0].axes) for unknown in problem.unknowns])
        """Which unknowns are functions, not numbers."""
        self.fields = [[self.symbols.index(s) for s in u.symbols] for u in problem.unknowns]
        """For each unknown, the positions of its symbols."""
        # Each derivative past the second magnifies the floor about ten times.
        order = max([2, *self.orders.values()])
        self.floor = float(np.clip(_FLOOR_SHARE * tol / 10 ** (order - 2), *_FLOORS))
        """How closely the features can reproduce a plain function."""
        pilot = self.collocation([8] * len(self.extent.axes))
        self.volume = float(self.interior.nodes(pilot).weights.sum())

    @property
    def is_swept(self) -> bool:
        """Whether space has few enough dimensions to be cut into cells."""
        return len(self.extent.axes) - self.extent.has_time <= MOST_SWEPT_DIMENSIONS

    @property
    def sudden_times(self) -> list[float]:
        """The first instant, and those at which the data jump or kink."""
        return [float(self.extent.box.lower[0]), *self.interior.patches[0].breaks.tolist()]

    def lower_floor(self, floor: float) -> bool:
        """Use more exact features from now on, and say whether they are."""
        floor = max(floor, LOWEST_FLOOR)
        if self.activation != "sin" or self.floor <= floor:
            return False
        self.floor = floor
        self._features.clear()
        return True

    def features(self, symbol: Symbol, degrees: tuple[int, ...]) -> Features:
        """A symbol's features on a cell; all cells of the same degrees share them."""
        own = tuple(degrees[self.extent.axes.index(axis)] for axis in symbol.axes)
        if own not in self._features:
            self._features[own] = draw_features(
                self.activation, own, self.rng, self.backend, self.floor
            )
        return self._features[own]

    def collocation(self, degrees: tuple[int, ...] | list[int], spare: bool = True) -> Placement:
        """Nodes enough for features of these degrees, with some to spare for the residual."""
        counts = tuple(node_counts(self.activation, degrees, spare))
        if counts not in self._placements:
            by_axis = dict(zip(self.extent.axes, counts, strict=True))
            self._placements[counts] = Collocation(by_axis, self._skew)
        return self._placements[counts]


@dataclass(eq=False)
class Slab:
    """The relations to be met on a window: the whole domain, or a stretch of its time."""

    setup: Setup
    window: Window
    relations: list[Relation]
    scales: Host
    """The size of each symbol's variation, by which its features are multiplied."""
    least_sizes: Host
    """For each unknown, what is known from other times of the size that errors compare with."""
    is_marching: bool = False
    """Whether the slab is shortened, not cut, where time is the rough axis."""
    handover: float = 0.0
    """How much of the whole span follows, and inherits the error at the slab's end."""
    sentinels: dict[Region, Sample] = field(default_factory=dict)
    """Points on narrow features of the data, which every mesh collocates."""
    bumps: list[Window] = field(default_factory=list)
    """Boxes around those features."""
    balance: Host | float = 1.0
    """For each unknown, a size at which it weighs as much as the others in their equations."""
    totals: list[Relation] = field(default_factory=list)
    """Relations that hold when integrated over space."""
    zone_weights: dict[int, float] = field(default_factory=dict)
    """For the rows of zones in which the fields vary far less than they do elsewhere."""
    thoroughness: int = 1
    """How many times the usual Gauss nodes the integrals need."""
    objective: dict[Relation, float] = field(default_factory=dict)
    """Measurements and penalties, which are only minimised, and the weights of their rows."""
    pull: float = 1.0
    """The norm of all the measurements' rows together."""

    def quadrature(self, degrees: tuple[int, ...]) -> Quadrature:
        """A rule for integrals of functions that are resolved by these degrees."""
        spatial = degrees[self.setup.extent.has_time :] or degrees
        return Quadrature(self.thoroughness * (max(spatial) // 2 + _SPARE_GAUSS_NODES))

    @property
    def is_brief(self) -> bool:
        """Whether this is a tiny part of the time span, such as crosses a singular instant."""
        length, span = ((box.upper - box.lower)[0] for box in (self.window, self.setup.extent.box))
        return self.is_marching and bool(length < _BRIEF * span)

    def sizes(self, deviations: Host, norms: Host) -> Host:
        """What the fields' errors are relative to: their deviations, unless they have none."""
        sizes = measured_against(deviations, norms)
        natural = self.balance * (sizes / self.balance).max()
        # A mean or a multiplier matters only through the fields.
        least = np.where(self.setup.is_auxiliary, 1.0, _ZERO_FIELD) * natural
        sizes = np.where(sizes > least, sizes, natural)
        return np.asarray(np.maximum(sizes, self.least_sizes) + _TINY)
