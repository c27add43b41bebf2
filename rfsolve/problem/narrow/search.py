"""The search for narrow features: one look at every term, and bisection of those in doubt."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from rfsolve.budget import Stuck
from rfsolve.geometry.partition import Window
from rfsolve.geometry.regions import Patch, Region
from rfsolve.problem.narrow.bisection import EXCESS, NEGLIGIBLE, Bisection, Scope, may_meet
from rfsolve.problem.narrow.narrows import Narrows, joined
from rfsolve.problem.narrow.terms import Term, ramp_of, terms_of
from rfsolve.problem.narrow.views import Boxes, Fields, Mask, View, grid, is_searchable, mask_of
from rfsolve.problem.rows import describe_point
from rfsolve.symbolic.intervals import SUMS
from rfsolve.symbolic.nodes import TIME, Node

# What these make has no plateau, whose edge could make a narrower feature with another's.
_PEAKED = np.exp, np.exp2, np.power, np.multiply
# A feature of the unknowns matters if it has this share of its summand's size, or of tol in L2.
_SLIGHT = 0.1
# Where a summand has under this share of its range nearby, it is only the tail of what is there.
_TAIL = 1e-2


def narrow_data(
    graphs: Iterable[tuple[Region, Node]], window: Window, only_in_time: bool = False
) -> Narrows:
    """Those of the data in a window, with their skirts."""
    found = []
    for search in _searches(graphs, of_unknowns=False, only_in_time=only_in_time):
        flats = (_flattened(window, patch) for patch in search.region.patches)
        for whole in {own.lower.tobytes() + own.upper.tobytes(): own for own in flats}.values():
            found.append(search.features(whole, Scope(whole), 0.0))
    return joined(found, len(window.lower)).skirted(window)


class Lookout:
    """For what is narrow in the unknowns, as a latent heat or a barrier is."""

    def __init__(self, graphs: Iterable[tuple[Region, Node]], has_ends: bool = False) -> None:
        """It ``has_ends`` if the solver sees the last corners in time of its windows."""
        self._searches, self._has_ends = _searches(graphs, of_unknowns=True), has_ends

    def __bool__(self) -> bool:
        return bool(self._searches)

    def missed(self, windows: Sequence[Window], fields: Fields, tol: float) -> Narrows | None:
        """Features for which some windows, in which the fields are smooth, are too wide."""
        cells = Boxes.of(windows)
        scope = Scope(cells.hull(), fields, self._has_ends)
        each = (
            own.features(cells.take(may_meet(own.region, cells)), scope, tol)
            for own in self._searches
        )
        found = joined(each, cells.lower.shape[1])
        return found if len(found.lower) else None


def _searches(
    graphs: Iterable[tuple[Region, Node]], of_unknowns: bool, only_in_time: bool = False
) -> list[_Search]:
    grouped: dict[Region, list[Node]] = {}
    for region, graph in graphs:
        if any(patch.points is None for patch in region.patches):
            grouped.setdefault(region, []).append(graph)
    found = []
    for region, own in grouped.items():
        terms = terms_of(own, region.extent, of_unknowns)
        terms = [term for term in terms if TIME in term.node.axes or not only_in_time]
        if terms := [term for term in terms if is_searchable(term.node, region)]:
            found.append(_Search(terms, region))
    return found


def _flattened(window: Window, patch: Patch) -> Boxes:
    if patch.plane:
        window = window.between(
            patch.plane[0] + patch.extent.has_time, patch.plane[1], patch.plane[1]
        )
    if patch.instant is not None:
        window = window.between(0, patch.instant, patch.instant)
    return Boxes.of([window])


class _Search:
    """In some terms on one region."""

    def __init__(self, terms: list[Term], region: Region) -> None:
        self._terms, self.region = terms, region
        self._all = View([term.node for term in terms], region)
        self._bisection = cache(partial(Bisection, region=region))

    def features(self, starts: Boxes, scope: Scope, tol: float) -> Narrows:
        found, searched, explained = list[Narrows](), set[Node](), set[Node]()
        with np.errstate(all="ignore"):
            for term, boxes, is_bounded in self._doubts(starts, scope) if len(starts.lower) else ():
                # Whatever makes an operand narrow is found there, but two fronts may make a bump.
                least = 2 if term.node.op in SUMS else len(term.operands)
                # A pole may be cancelled further up, as in sin(z) / z.
                is_pole = not is_bounded and term.node.op in (np.divide, np.power, np.log)
                is_cancelled = is_pole and is_searchable(term.summand, self.region)
                node = term.summand if is_cancelled else term.node
                if len(term.operands - explained) >= least and node not in searched:
                    searched.add(node)
                    if len((own := self._felt_in(node, term, boxes, scope, tol)).lower):
                        found.append(own)
                        explained.update([term.node] * (term.node.op in _PEAKED))
                if is_pole:
                    explained.add(term.node)
        return joined(found, starts.lower.shape[1])

    def _felt_in(self, node: Node, term: Term, boxes: Boxes, scope: Scope, tol: float) -> Narrows:
        counts = mask_of(term.summand, term.switched, self.region)
        if scope.fields and (ramp := ramp_of(node)):
            # A field that rests on an obstacle ripples about it, within its tolerance.
            spread = View([ramp], self.region).spread(scope.whole, scope.fields)
            scope = scope._replace(noise=_SLIGHT * tol * spread.whole.item())
        found, samples = (
            self._felt(term, own, scope, counts, tol)
            for own in self._bisection(node).features(boxes, scope, counts)
        )
        if len(samples.lower):
            place = describe_point(self.region.extent, (samples.lower + samples.upper)[0] / 2)
            raise Stuck(
                f"the data have more narrow features, or a longer one, than cells can resolve, "
                f"as near {place}"
            )
        return found

    def _doubts(self, starts: Boxes, scope: Scope) -> Iterator[tuple[Term, Boxes, bool]]:
        """The terms that may hide something, where, and whether they are bounded."""
        count, whole, fields = len(starts.lower), scope.whole, scope.fields
        if not fields:
            # In one box, a wide feature can hide a narrow one.
            starts = starts.joined(grid(starts, self._all.varies))
        seen, widths = (
            self._all.spread(starts.around(whole), fields),
            self._all.widths(starts, fields),
        )
        floors = NEGLIGIBLE * seen.mean.max(axis=1, keepdims=True)
        doubts = widths > EXCESS * seen.usual + floors
        for term, is_doubted, own in zip(self._terms, doubts, widths, strict=True):
            if is_doubted[:count].any():
                yield term, starts.take(np.flatnonzero(is_doubted[:count])), not np.isinf(own).any()
            elif is_doubted.any():
                varies = self._bisection(term.node).view.varies
                yield term, grid(whole, varies), not np.isinf(own).any()

    def _felt(self, term: Term, found: Narrows, scope: Scope, counts: Mask, tol: float) -> Narrows:
        """The features of a term that show in its summand, as those of a saturated one do not."""
        if not (len(found.lower) and is_searchable(term.summand, self.region)):
            return found
        view, boxes, whole = self._bisection(term.summand).view, Boxes(*found[:2]), scope.whole
        near, afar, _ = view.spreads(boxes, whole, scope.fields, counts)
        ranges, farther = near.whole, afar.whole
        size = view.spread(whole, scope.fields, counts).mean.item()
        if scope.fields:
            shares = np.where(whole.sides > 0, boxes.sides / whole.sides, 1.0).prod(axis=1)
            is_felt = max(ranges.max(), np.sqrt(shares @ ranges**2) / tol) > _SLIGHT * size
        else:
            is_felt = ranges.max() > NEGLIGIBLE * size
        return found.take(is_felt & (ranges >= _TAIL * farther))
