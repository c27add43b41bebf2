"""Marching through time in slabs, carrying an estimate of the error along with the solution."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rfsolve.adapt.collocation.audit import with_peaks
from rfsolve.adapt.collocation.check import Checked
from rfsolve.adapt.collocation.coarsen import for_next_slab
from rfsolve.adapt.collocation.gauss_newton import Diverged
from rfsolve.adapt.collocation.rounds import FIRST_EFFECTIVITY, Attempt, Collocator
from rfsolve.adapt.collocation.start import as_data, lent_functions, starting_point
from rfsolve.adapt.collocation.survey import lent_mesh, like_earlier, surveyed
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Best, Context
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Partition, retimed
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import LEAKAGE
from rfsolve.geometry.partition import Window, chain, leaves
from rfsolve.geometry.regions import Region
from rfsolve.problem.norms import error_scales
from rfsolve.problem.rows import Relation
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Expansion, Functions, Sum
from rfsolve.results.solution import Solution
from rfsolve.solvers.options import TIGHTEST_TOLERANCE
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import TIME, Jet, Node, Symbol

logger = logging.getLogger("rfsolve")

# Slabs shorter than this fraction of the span mean a blow-up.
_SHORTEST = 1e-15
# The least share of the tolerance for a slab; a pass that needs less is repeated.
_LEAST_SHARE = 0.1
# Past this relative error a pass is useless. If the last slab is then so many times larger than
# the solution as a whole, that is a blow-up too.
_LOST, _EXPLOSIVE = 0.3, 30.0
# Passes through time, each tighter by what the last one missed.
_MOST_PASSES = 4


def can_march(form: StrongForm) -> bool:
    """Whether the problem is one of initial values, so that no time depends on a later one."""
    span = form.extent.span
    if (
        span is None
        or TIME in form.problem.periods
        or not form.is_swept
        or form.problem.measurements
    ):
        return False
    instants = {t for r in form.stated for patch in r.region.patches for t in patch.instants()}
    return instants == {span[0]} and all(TIME in symbol.axes for symbol in form.symbols)


def march(
    space: FeatureSpace, guesses: Mapping[Symbol, Node], guess: Solution | None, context: Context
) -> Answer:
    """March, and if the error at the end is too great, again with tighter slabs."""
    lent, earlier = lent_functions(space, guess), lent_mesh(space.form, guess)
    space, start = starting_point(space, guesses, lent, context)
    plain, effectivity = surveyed(space, context), FIRST_EFFECTIVITY
    tol = local = context.tol
    furthest: Answer | None = None
    for _ in range(_MOST_PASSES):
        current = March(space, effectivity, context)
        try:
            current.run(plain, start, local, earlier, lent)
        finally:
            answer = current.answer()
            furthest = min(filter(None, [furthest, answer]), key=_shortfall, default=None)
            if furthest:
                context.best = Best(partial(Answer, *furthest), furthest.error)
        assert answer is not None
        if current.is_finished and answer.error <= tol:
            return answer
        earlier, lent = answer.expansion.plan, answer.expansion if current.is_finished else None
        if local == TIGHTEST_TOLERANCE:
            break
        local *= (0.3 if current.is_finished else 0.01) * tol / answer.error
        space, effectivity = current.whole.posing(least_sizes=current.sizes()), current.effectivity
        local = max(local, TIGHTEST_TOLERANCE)
    raise Stuck("errors grow too fast in time for float64: loosen tol, or shorten the span")


def _shortfall(answer: Answer) -> tuple[float, float]:
    until = answer.expansion.until
    return -np.inf if until is None else -until, answer.error


@dataclass(frozen=True)
class _Held:
    """Functions frozen at an instant."""

    functions: Functions
    instant: float

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        frozen, inner = points.copy(), (points if inner is None else inner).copy()
        frozen[:, 0] = inner[:, 0] = self.instant
        lasting = np.array([[TIME not in jet.axes] for jet in wanted])
        return np.asarray(self.functions.jets(wanted, frozen, inner) * lasting)

    def windows(self) -> Sequence[Window]:
        return self.functions.windows()


class March:
    """One pass from the first instant to the last, at one local tolerance."""

    def __init__(self, whole: FeatureSpace, effectivity: float, context: Context) -> None:
        self.whole, self.effectivity, self._context = whole, effectivity, context
        """The space over all time, with the scales and features of the last slab."""
        self._form = whole.form
        self._first, self._last = (
            float(whole.form.window.lower[0]),
            float(whole.form.window.upper[0]),
        )
        self.time = self._first
        self._slabs: list[tuple[float, Expansion]] = []
        self._meshes: list[Partition] = []
        self._errors: list[list[Expansion]] = []
        """For each slab, functions whose sum is its error."""
        self._squared_errors = np.zeros(len(self._form.fields))
        self._moments: list[tuple[float, Host, Host]] = []
        """For each slab its share of the domain, the symbols' means and the fields' variances."""

    @property
    def is_finished(self) -> bool:
        """Whether the last instant was reached."""
        return self.time >= self._last

    def run(
        self,
        mesh: Partition,
        start: Functions,
        tol: float,
        earlier: Partition | None,
        lent: Functions | None,
    ) -> None:
        """March to the end, or until the errors carried along have swamped the solution.

        An ``earlier`` mesh gives the slabs and cells for as long as they will do, and ``lent``
        functions the start of each slab.
        """
        span = length = self._last - self._first
        longest, plain = np.inf, mesh
        ends = np.unique([cell.window.upper[0] for cell in leaves(earlier)] if earlier else [])
        while not self.is_finished:
            if (
                earlier
                and longest > 1
                and (later := ends[ends > self.time + _SHORTEST * span]).size
            ):
                stop = min(float(later[0]), self._stop(np.inf))
                mesh = like_earlier(self._form, retimed(plain, self.time, stop), earlier)
            else:
                stop = self._stop(length)
            length = stop - self.time
            if length < _SHORTEST * span + 64 * np.spacing(abs(stop)):
                raise self._blow_up()
            slab = self._slab(stop).on(retimed(mesh, self.time, stop))
            # Errors of many slabs add up, though more slowly than their number.
            local = tol * max((length / span) ** 0.5, _LEAST_SHARE)
            try:
                found = Collocator(start, local, self._context, effectivity=self.effectivity).solve(
                    slab
                )
            except Diverged:
                if lent and self._slabs:
                    start, lent = _Held(self._slabs[-1][1], self.time), None
                length, longest = length / 3, 1.0
                continue
            self._learn(found)
            if not (found.is_final and (checked := found.checked)):
                if length == span and not found.is_growing:
                    self.whole = self.whole.posing(least_sizes=found.latest.sizes / 2)
                (mesh, shortening), longest = found.refinement, 1.0
                length /= shortening
                continue
            self._accept(checked, stop)
            if (
                self._squared_errors**0.5 > _LOST * np.maximum(slab.form.least_sizes, self.sizes())
            ).any():
                if (checked.fine.sizes > _EXPLOSIVE * self.sizes()).any():
                    raise self._blow_up()
                return
            start = lent or _Held(checked.fine.step.expansion, stop)
            if earlier and stop in ends:
                longest = np.inf
            elif stop < self._last:
                mesh, stretch = for_next_slab(checked.coarse, local / self.effectivity)
                length, longest = length * min(stretch, longest), np.inf

    def _learn(self, found: Attempt) -> None:
        """Keep what a slab has shown of the problem."""
        space, self.effectivity = found.fit.space, found.effectivity
        self.whole = replace(self.whole, family=space.family, zone_weights=space.zone_weights)
        if found.is_final:
            self.whole = replace(self.whole, scales=space.scales)

    def _blow_up(self) -> Stuck:
        return Stuck(f"the solution blows up or is singular at t = {self.time:.6g}")

    def _stop(self, length: float) -> float:
        """The end of the next slab: no later than the data's next break, and leaving no sliver."""
        breaks = self._form.breaks
        barrier = float(np.append(breaks[breaks > self.time], self._last)[0])
        slabs = np.ceil((barrier - self.time) / length - 0.1)
        return barrier if slabs <= 1 else self.time + (barrier - self.time) / slabs

    def _slab(self, stop: float) -> FeatureSpace:
        form, relations = self.whole.form, list(self._form.relations)
        if self._slabs:
            patch = form.interior.patches[0].at(self.time)
            region = Region(form.extent, [patch], f"t = {self.time:g}")
            for symbol in form.symbols:
                known = as_data(self._slabs[-1][1], symbol, form.extent.axes)
                for order in range(form.orders[symbol, TIME]):
                    jump = nodes.jet(symbol, (TIME,) * order) - nodes.jet(known, (TIME,) * order)
                    relations.append(
                        Relation(region, jump, f"the state of {symbol.name} at {region}")
                    )
        window = form.window.between(0, self.time, stop)
        sizes = np.maximum(form.least_sizes, self.sizes() if self._slabs else 0)
        return with_peaks(
            self.whole.posing(
                window=window, relations=relations, least_sizes=sizes, is_marching=True
            )
        )

    def _accept(self, checked: Checked, stop: float) -> None:
        system, factors, fine = checked.fine.system, checked.fine.factors, checked.fine.step
        error = checked.multiple * checked.difference
        carried = fine.expansion.scaled(0.0)
        if self._errors:
            # The last slab's error is a change of this one's initial values.
            targets = np.zeros(len(system.row_points))
            for number in range(len(self._form.relations), len(system.form.relations)):
                rows, jet = system.row_relations == number, system.form.relations[number].jets[0]
                points = system.points[system.row_points[rows]]
                targets[rows] = Sum(self._errors[-1]).jets([jet.payload], points)[0]
            carried = factors.respond(factors.weighted(targets))[0]
            error = error + system.values(carried)
        self._errors.append([*checked.error_terms, carried])
        self._squared_errors += system.norms(error, system.shares) ** 2
        means = system.means(fine.jets)
        spread = system.norms(fine.jets[: len(means)] - means[:, None], system.shares) ** 2
        self._moments.append((system.shares.sum(), means, spread))
        self._meshes.append(checked.reached.space.mesh)
        self._slabs.append((self.time, fine.expansion))
        self.time = stop
        report(done=(stop - self._first) / (self._last - self._first))
        logger.debug("reached t = %g with error %.1e", stop, self.error())

    def sizes(self) -> Host:
        """What each field's error is relative to, over the time so far."""
        shares, means, spreads = (np.array(column) for column in zip(*self._moments, strict=True))
        mean = shares @ means / shares.sum()

        def by_field(squares: Host) -> Host:
            between = [squares[members].sum() for members in self._form.fields]
            return np.asarray(np.sqrt((spreads.sum(axis=0) + between) / shares.sum()))

        deviations, norms = by_field(shares @ (means - mean) ** 2), by_field(shares @ means**2)
        return error_scales(
            self._form.problem, deviations, norms, self.whole.units, leakage=LEAKAGE
        )

    def error(self) -> float:
        """The estimated relative error over the time so far."""
        share = (self.time - self._first) / (self._last - self._first)
        return float((np.sqrt(self._squared_errors / share) / self.sizes()).max())

    def answer(self) -> Answer | None:
        """The solution over the time so far."""
        if not self._slabs:
            return None
        errors = [self._chained(terms) for terms in zip(*self._errors, strict=True)]
        expansion = self._chained([part for _, part in self._slabs])
        expansion.plan = chain(self._meshes, [start for start, _ in self._slabs], 0)
        return Answer(expansion, self.error(), errors)

    def _chained(self, parts: Sequence[Expansion]) -> Expansion:
        tree = chain([part.tree for part in parts], [start for start, _ in self._slabs], 0)
        return Expansion(tree, until=None if self.is_finished else self.time)
