"""Where Newton's method starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfsolve.adapt.collocation.estimate import Fit, norm
from rfsolve.adapt.collocation.gauss_newton import converge
from rfsolve.adapt.collocation.refine import refined
from rfsolve.adapt.collocation.scaling import balanced
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.geometry.partition import Window
from rfsolve.problem.rows import Relation
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import differentiate
from rfsolve.symbolic.nodes import NONLOCAL, NORMAL, UNKNOWN, ZERO, Axes, Jet, Node, Symbol
from rfsolve.symbolic.program import Program, by_axis, stack

# How much flatness counts against the conditions in the default start.
_FLATNESS = 1e-2
# Data are drawn once they are missed by this fraction of the drawing's size.
_DRAWN = 3e-3
# Short of that, more cells must leave no more than this of the misfit.
_GAIN = 0.7
# While it is above this fraction, they get so many rounds: a wave shows only once it is resolved.
_ROUGH, _PATIENCE = 0.5, 5


class Formulas:
    """Functions given by a graph for each symbol, and zero for the rest."""

    def __init__(self, graphs: Mapping[Symbol, Node], window: Window, has_time: bool) -> None:
        self._graphs, self._window, self._has_time = graphs, window, has_time

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        graphs = []
        for symbol, axes in wanted:
            graph = self._graphs.get(symbol, ZERO)
            for axis in axes:
                (graph,) = differentiate([graph], axis)
            graphs.append(graph)
        return stack(Program(graphs)(by_axis(points, self._has_time)), len(points))

    def windows(self) -> list[Window]:
        return [self._window]


@dataclass(frozen=True)
class _Renamed:
    """Functions of other symbols."""

    functions: Functions
    symbols: Mapping[Symbol, Symbol]

    def jets(self, wanted: Sequence[Jet], points: Host, inner: Host | None = None) -> Host:
        return self.functions.jets(
            [Jet(self.symbols[s], axes) for s, axes in wanted], points, inner
        )

    def windows(self) -> Sequence[Window]:
        return self.functions.windows()


def lent_functions(space: FeatureSpace, guess: Solution | None) -> Functions | None:
    """An earlier solution as it stands, if it has every unknown and covers the domain."""
    form = space.form
    if guess is None or guess.domain.extent.axes != form.extent.axes:
        return None
    symbols: dict[Symbol, Symbol] = {}
    for unknown in form.problem.unknowns:
        old = guess.unknowns.get(unknown.name)
        if old is None or [s.axes for s in old.symbols] != [s.axes for s in unknown.symbols]:
            return None
        symbols |= zip(unknown.symbols, old.symbols, strict=True)
    points = form.interior.nodes(space.family.nodes([12] * len(form.extent.axes))).points
    if (
        getattr(guess.functions, "until", None) is not None
        or not guess.domain.contains(points).all()
    ):
        return None
    return _Renamed(guess.functions, symbols)


def as_data(functions: Functions, symbol: Symbol, all_axes: Axes) -> Symbol:
    """A known symbol whose values are those that the functions give to an unknown one."""

    def values(coordinates: Mapping[int, Host], axes: Axes) -> Host:
        points = np.column_stack([coordinates[axis] for axis in all_axes])
        return np.asarray(functions.jets([Jet(symbol, axes)], points)[0])

    return Symbol(symbol.name, symbol.axes, values=values)


def starting_point(
    space: FeatureSpace, guesses: Mapping[Symbol, Node], lent: Functions | None, context: Context
) -> tuple[FeatureSpace, Functions]:
    """Functions to start from, and the space with its scales set to suit them.

    They are the ``lent`` ones or the guesses, or else the flattest that meet the conditions.
    """
    form, start = space.form, lent or zero_on(space.form)
    if not lent and not all(relation.is_linear for relation in [*form.relations, *form.totals]):
        system = CollocationSystem(_flat(space, guesses), context)
        if system.linearise(system.sample(start)).residuals.any():
            start = converge(system, start, 1.0).step.expansion
        start = _with_means(space, start, context)
    if len(form.fields) > 1:
        space = balanced(CollocationSystem(space, context), start)
    return space, start


def zero_on(form: StrongForm) -> Functions:
    """The functions that are nil."""
    return Formulas({}, form.window, form.extent.has_time)


def through_the_data(
    space: FeatureSpace, guesses: Mapping[Symbol, Node], context: Context
) -> tuple[FeatureSpace, Functions]:
    """Flat functions that are also near the observations, on cells enough to draw those."""
    form, flat, zero = space.form, _flat(space, guesses), zero_on(space.form)
    count, waited = sum(len(m.values) for m in form.problem.measurements), 0
    fit = best = converge(CollocationSystem(flat, context), zero, 1.0)

    def misfit(fit: Fit) -> float:
        system = fit.system
        is_data = np.array([relation.weight == 1 for relation in system.relations])
        residuals = fit.step.residuals[: len(system.row_cells)]
        missed = norm(residuals[is_data[system.row_relations[: len(residuals)]]])
        # Beside a great Parameter, the fit's own sizes would take a field for zero.
        size = fit.step.jets[: len(form.symbols)].std(axis=1).max()
        return float(missed / np.sqrt(count) / (size + UNDERFLOW))

    while misfit(fit) > _DRAWN and waited < (_PATIENCE if misfit(fit) > _ROUGH else 1):
        system = CollocationSystem(flat.on(refined(fit, fit.predicted / 10)), context, fit.system)
        if sum(element.size for element in system.elements) > count:
            break
        fit, waited = converge(system, zero, 1.0, earlier=fit), waited + 1
        if norm(fit.step.residuals) < _GAIN * norm(best.step.residuals):
            best, waited = fit, 0
    space = space.on(best.space.mesh)
    return space, _with_means(space, best.step.expansion, context)


def _flat(space: FeatureSpace, guesses: Mapping[Symbol, Node]) -> FeatureSpace:
    form, measurements = space.form, space.form.problem.measurements

    def is_usable(relation: Relation) -> bool:
        return relation.is_linear and not any(j.payload.symbol in guesses for j in relation.jets)

    relations = [r for r in form.relations if is_usable(r) and not r.is_interior]
    relations += (
        m.as_condition() for m in measurements if is_usable(m) and not m.residual.traits & NORMAL
    )
    anchored = {jet.payload.symbol for r in relations for jet in r.jets if not jet.payload.axes}
    level = 0.0 if anchored.union(guesses).issuperset(form.symbols) else _best_constant(space)
    for symbol in form.symbols:
        value = nodes.jet(symbol)
        if symbol in guesses:
            label = f"the guess for {symbol.name}"
            relations.append(Relation(form.interior, value - guesses[symbol], label))
            continue
        flat = [nodes.jet(symbol, (axis,)) for axis in symbol.axes]
        flat += [] if symbol in anchored else [value - level]
        relations += (Relation(form.interior, term, "flatness", _FLATNESS) for term in flat)
    return space.posing(relations=relations, totals=[], objective={})


def _with_means(space: FeatureSpace, start: Functions, context: Context) -> Functions:
    """The same functions, with the mean behind each integral at its true value if that matters."""
    form = space.form
    if not any(f.traits & NONLOCAL for r in [*form.relations, *form.totals] for f in r.factors):
        return start
    means = [total.jets[-1].payload.symbol for total in form.totals]
    known = [symbol for symbol in form.symbols if symbol not in means]
    return completed(space.posing(relations=[]), start, known, context)


def completed(
    space: FeatureSpace, start: Functions, known: Sequence[Symbol], context: Context
) -> Functions:
    """Some symbols as they are, and the others as the form's relations then best determine them."""
    form = space.form
    data = {symbol: as_data(start, symbol, form.extent.axes) for symbol in known}
    if len(data) == len(form.symbols):
        return start

    def frozen(relations: Sequence[Relation]) -> list[Relation]:
        jets = {j: j.payload for r in relations for j in r.jets if j.payload.symbol in data}
        values = {node: nodes.jet(data[symbol], axes) for node, (symbol, axes) in jets.items()}
        residuals = nodes.substitute([relation.residual for relation in relations], values)
        pairs = zip(relations, residuals, strict=True)
        return [Relation(r.region, new, r.label) for r, new in pairs if new.traits & UNKNOWN]

    held = [Relation(form.interior, nodes.jet(s) - nodes.jet(data[s]), s.name) for s in known]
    space = space.posing(
        relations=held + frozen(form.relations), totals=frozen(form.totals), objective={}
    )
    return converge(CollocationSystem(space, context), zero_on(form), 1.0).step.expansion


def _best_constant(space: FeatureSpace) -> float:
    """The power of two that best meets the nonlinear relations, such as T⁴ = 300⁴; else zero."""
    candidates = np.append(0.0, np.outer(2.0 ** np.arange(-40, 60), [1, -1]))
    misfits = np.zeros(len(candidates))
    form = space.form
    pilot = space.family.nodes([1] * len(form.window.lower))
    for relation in form.relations:
        sample = relation.region.nodes(pilot, form.window)
        if not relation.is_linear and (count := min(len(sample.weights), 20)):
            some = np.linspace(0, len(sample.weights) - 1, count).astype(int)
            rows = relation.at(sample.take(np.tile(some, len(candidates))))
            jets = [candidates.repeat(count) * (not jet.payload.axes) for jet in relation.jets]
            squares = rows.linearise(jets)[0].reshape(-1, count) ** 2
            misfits += np.log(np.nan_to_num(squares.mean(axis=1), nan=np.inf) + UNDERFLOW)
    return float(candidates[np.argmax(misfits <= misfits.min() + 1e-3)])
