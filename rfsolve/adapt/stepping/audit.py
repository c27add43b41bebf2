"""Looking between the nodes for pulses, which no defect would show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.radau import Radau, modes_at
from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.geometry.switches import has_switch, levels_of
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.narrow.opaque import NOISE, SURPRISE, dense_sample, functions_in
from rfsolve.problem.narrow.search import Lookout, narrow_data
from rfsolve.problem.narrow.terms import conserved
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import describe_point
from rfsolve.results.answer import FOURIER, WEAK_FORM
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import COMPLEX, NORMAL, TIME, UNKNOWN, Node
from rfsolve.symbolic.program import Program, by_axis, stack

_SUMS = np.add, np.subtract, np.negative
# Such data are resolved at least to this share, by steps that shrink by this factor.
_GATED, _SHORTER = 1e-3, 0.7


@dataclass(frozen=True, eq=False)
class Watch:
    """A term of the data at many points, in order of time."""

    program: Program
    is_interior: bool
    points: Host
    values: Host
    noise: float
    is_gated: bool = False
    """Whether its effect may be hidden from the defect, so that steps must resolve it."""

    def samples(self, start: float, stop: float) -> slice:
        """Those within a step."""
        return slice(*np.searchsorted(self.points[:, 0], [start, stop]))

    def pulse(
        self, samples: slice, rule: Radau, start: float, stop: float, tol: float
    ) -> float | None:
        """The time of the sample farthest from what a step's nodes see, if any is too far."""
        stencils = rule.stencils(start, stop)
        points, times = self.points[samples], np.append(stencils[0].node_times, stencils[1].times)
        places = {axis: column[:, None] for axis, column in by_axis(points, True).items()}
        (seen,) = self.program(places | {TIME: times[None]})
        modes = seen[:, : rule.stages + 1] @ rule.to_modes.T
        usual = np.abs(seen[:, rule.stages + 1 :] - modes @ modes_at(rule.checks, rule.stages).T)
        if self.is_gated and usual.max() > min(tol, _GATED) * np.ptp(self.values) + self.noise:
            return start + _SHORTER * (stop - start)
        fits = (modes * modes_at((points[:, 0] - start) / (stop - start), rule.stages)).sum(axis=1)
        gaps = np.abs(self.values[samples] - fits) - SURPRISE * (usual.max(axis=1) + self.noise)
        return float(points[gaps.argmax(), 0]) if gaps.max() > 0 else None


def watches(problem: Problem, rng: np.random.Generator) -> Iterator[Watch]:
    """One for each term that changes in time, and is opaque or must itself be resolved."""
    extent, seen = problem.domain.extent, set[tuple[Node, Region]]()
    for relation in [*problem.relations, *problem.totals]:
        if not (lasting := [patch for patch in relation.region.patches if not patch.instants()]):
            continue
        gates = (level for level in levels_of([relation.residual]) if _is_of_fields(level))
        hidden = [term for level in gates for term in _terms(level)]
        # A coefficient that swings may pump a mode that is still too slight to show.
        factors = relation.factors if any(_terms(relation.residual)) else []
        pumps = (term for term in _terms(*factors) if term.axes == {TIME})
        gated = [term for term in [*hidden, *pumps] if not has_switch(term)]
        for term in dict.fromkeys([*_terms(relation.residual), *gated]):
            is_doubted = term in gated or functions_in([term])
            if is_doubted and (term, relation.region) not in seen:
                seen.add((term, relation.region))
                in_time = Domain(replace(extent, solid=None), "").interior
                region = in_time if term.axes == {TIME} else Region(extent, lasting, "")
                yield replace(_watch(term, region, rng), is_gated=term in gated)


def narrow_terms(problem: Problem, formulation: str) -> tuple[Narrows, Lookout]:
    """What the formulas have that is narrow: in data that change in time, and in the unknowns."""
    extent = problem.domain.extent
    axes = extent.axes if formulation == WEAK_FORM else (TIME,)
    relations = [*problem.relations, *problem.totals]
    lasting = (r for r in relations if not all(patch.instants() for patch in r.region.patches))
    graphs = conserved(lasting, axes)
    # Waves have no cells to search in; their whole answer is looked at instead.
    lookout = Lookout(graphs * (formulation != FOURIER), has_ends=True)
    return narrow_data(graphs, extent.box, only_in_time=True), lookout


def starts_at_a_pole(problem: Problem, time: float) -> bool:
    """Whether a load is infinite at the first instant, as 1/√t is."""
    terms = (term for relation in problem.relations for term in _terms(relation.residual))
    values = Program([term for term in terms if term.axes == {TIME}])({TIME: np.array([time])})
    return any(np.isinf(own).any() for own in values)


def _is_of_fields(level: Node) -> bool:
    return bool(level.traits & UNKNOWN and level.axes - {TIME})


def _terms(*graphs: Node) -> Iterator[Node]:
    """The parts of their data that change in time, one by one so that none can hide another."""
    pending, seen = [*reversed(graphs)], set[Node]()
    while pending:
        if (node := pending.pop()) in seen or TIME not in node.axes:
            continue
        seen.add(node)
        is_product = node.op is np.multiply and any(
            TIME not in arg.axes or len(arg.axes) == 1 for arg in node.args
        )
        if node.traits & (UNKNOWN | NORMAL | COMPLEX) or node.op in _SUMS or is_product:
            pending += node.args
        elif node.args and not any(own.op == "jet" for own in nodes.walk([node])):
            yield node


def _watch(term: Node, region: Region, rng: np.random.Generator) -> Watch:
    program, points = Program([term]), dense_sample(region, rng).points
    points = points[np.argsort(points[:, 0])]
    values = stack(program(by_axis(points, True)), len(points))[0]
    if isinstance(term.op, HostFunction) and not np.isfinite(values).all():
        place = describe_point(region.extent, points[np.isfinite(values).argmin()])
        raise ProblemError(f"the data of {term.op.__name__} are NaN or infinite at {place}")
    is_finite = np.isfinite(values)
    noise = NOISE * np.abs(values[is_finite]).max(initial=0.0) + UNDERFLOW
    return Watch(
        program, region.patches[0].kind == "interior", points[is_finite], values[is_finite], noise
    )
