"""Checked eigenvalues and eigenfunctions, by least squares."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.collocation.check import Checked
from rfsolve.adapt.collocation.rounds import FIRST_EFFECTIVITY, Collocator
from rfsolve.adapt.collocation.start import lent_functions, starting_point
from rfsolve.adapt.collocation.survey import first_mesh, first_space
from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.context import Context
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.errors import ProblemError
from rfsolve.geometry.partition import map_leaves
from rfsolve.geometry.placement import Quadrature
from rfsolve.problem.norms import zero_size
from rfsolve.problem.pencil import UNREACHED, Pencil
from rfsolve.problem.similarity import imaginary_reach
from rfsolve.problem.unknowns import Parameter
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Basis, Expansion, Functions, Piece
from rfsolve.results.solution import Solution
from rfsolve.solvers.collocation.spectra.conjugates import distinct_modes, times_i
from rfsolve.solvers.collocation.spectra.finder import ModeFinder
from rfsolve.solvers.collocation.spectra.modes import Resolvent
from rfsolve.solvers.collocation.spectra.shifts import for_waves, shift_search
from rfsolve.solvers.options import TIGHTEST_TOLERANCE, guesses_for
from rfsolve.symbolic.nodes import Jet

# A value is zero, or real, if it or its imaginary part is within so many errors of zero.
_ZERO = 10.0
# A mode's error is at least this share of the difference between the two solves.
_LEAST_MULTIPLE = 0.03
_MOST_PASSES = 4
# The search for complex values takes so many past the wanted ones, to this tolerance.
_MOST_SEARCHED, _SEARCH_TOL = 60, 1e-2


def by_least_squares(
    pencil: Pencil,
    count: int,
    target: float | None,
    context: Context,
    activation: str | None,
    guess: Solution | None,
) -> tuple[Host, list[Solution]]:
    """So many values, the lowest or those nearest a target, and their modes."""
    problem = pencil.problem
    with context.reporting(problem):
        space = first_space(problem, activation, context)
        if not space.form.is_swept:
            raise ProblemError("eigs takes at most three space dimensions")
        # In real arithmetic, a complex mode comes with its conjugate.
        parts = 1 + any(unknown.is_complex for unknown in problem.unknowns)
        lent = lent_functions(space, guess)
        space, start = starting_point(space, guesses_for(problem, guess), lent, context)
        space, searched = space.on(first_mesh(space, guess, context)), None
        while space is not searched:
            finder = ModeFinder(space.form, pencil, parts * count, target, context)
            pairs, searched = _search(finder, shift_search(finder, space, start), start, count)
            center = finder.shift if target is None else target
            reach = max(abs(pair.value - center) for pair in pairs)
            space = for_waves(finder, searched, center, reach)
    values = np.array([pair.value for pair in pairs])
    solutions = [_solution(space, pencil.eigenvalue, pair, context) for pair in pairs]
    return (values if values.imag.any() else values.real.copy()), solutions


def require_none_lower(
    pencil: Pencil, values: Host, context: Context, activation: str | None
) -> None:
    """Seek more values of real fields, until a lower, complex one would be among them and raise."""
    highest, most = values.max(), len(values) + _MOST_SEARCHED
    reach = np.hypot(np.ptp(values), imaginary_reach(pencil, len(values), highest, has_poles=True))
    while np.ptp(values) < reach:
        with context.reporting(pencil.problem):
            if len(values) >= most:
                raise Stuck(UNREACHED)
        count, roughly = min(2 * len(values) + 2, most), replace(context, tol=_SEARCH_TOL)
        values, _ = by_least_squares(pencil, count, None, roughly, activation, None)


class _Pair(NamedTuple):
    """A mode and its value, each beside the coarser solve's, and the multiple that is the error."""

    value: complex
    coarse_value: complex
    function: Expansion
    coarse_function: Expansion
    multiple: float
    error: float
    doubt: float
    """If the value may be zero, its error as the search for a small one measures that."""


def _search(
    finder: ModeFinder, space: FeatureSpace, start: Functions, count: int
) -> tuple[list[_Pair], FeatureSpace]:
    context, effectivity, tol = finder.context, FIRST_EFFECTIVITY, finder.context.tol / 2
    enough = None
    for _ in range(_MOST_PASSES):
        try:
            found = Collocator(start, tol, context, finder.method, effectivity).solve(space)
        except Stuck:
            context.budget.require()
            if not enough:
                raise
            break
        checked, effectivity = found.checked, found.effectivity
        assert checked is not None
        space, start = checked.coarse.space, checked.fine.step.expansion
        pairs = sorted(_pairs(checked, finder, count), key=lambda p: (p.value.real, p.value.imag))
        if (error := max(pair.error for pair in pairs)) <= context.tol:
            # Round-off may forbid a closer look at a zero.
            enough, error = (pairs, space), max(pair.doubt for pair in pairs)
            if error <= context.tol:
                break
        tol = max(min(tol, checked.error) * max(context.tol / error, 1e-3) / 2, TIGHTEST_TOLERANCE)
    if enough:
        return enough
    raise Stuck("two solves do not agree on the modes, so the spectrum may not be discrete")


def _pairs(checked: Checked, finder: ModeFinder, count: int) -> list[_Pair]:
    """The finer solve's modes, each with the nearest mixture of the coarser one's."""
    system, multiple = checked.fine.system, max(checked.multiple, _LEAST_MULTIPLE)
    values, columns, fine = distinct_modes(checked.fine)
    others, old, coarse = distinct_modes(checked.coarse)
    if len(values) < count:
        raise Stuck(f"only {len(values)} modes were found: ask for fewer")

    def sampled(fit: Resolvent, column: Host) -> Host:
        return system.weighted_values(system.values(fit.expansion(column)), finder.weighed)

    parts = [part for column in old.T for part in (column, times_i(coarse.system, column))]
    parts = [column for column in parts if column.any()]
    span = np.column_stack([sampled(coarse, column) for column in parts])
    scale, pairs, unmatched = np.abs(values - finder.shift).max(), [], list(others)
    for value, column in zip(values[:count], columns.T, strict=False):
        column = column / _norm(fine.expansion(column), system, finder)
        own = sampled(fine, column)
        amounts = np.linalg.lstsq(span, own)[0]
        other = unmatched.pop(np.abs(np.array(unmatched) - value).argmin()) if unmatched else np.inf
        shift = max(abs(value - other), 1e-14 * scale)
        is_zero = abs(value) <= _ZERO * shift
        size = scale if is_zero else abs(value)
        doubt = is_zero * multiple * shift / zero_size(scale, finder.context.tol)
        miss = np.linalg.norm(span @ amounts - own) / np.linalg.norm(own)
        error = max(multiple * max(miss, shift / size), checked.error)
        if abs(value.imag) <= _ZERO * shift:
            value, other = (0.0 if is_zero else value.real) + 0j, other.real + 0j
        elif not any(unknown.is_complex for unknown in system.form.problem.unknowns):
            raise ProblemError(
                f"the eigenvalue {value:.6g} is complex: give the fields dtype=complex"
            )
        nearest = coarse.expansion(np.column_stack(parts) @ amounts)
        pairs.append(
            _Pair(value, other, fine.expansion(column), nearest, multiple, float(error), doubt)
        )
    return pairs


def _norm(function: Expansion, system: CollocationSystem, finder: ModeFinder) -> float:
    form, total = system.form, 0.0
    wanted = [Jet(form.symbols[i], ()) for i in finder.weighed]
    for element in system.elements:
        rule = Quadrature(max(element.cell.degrees) + 6)
        points, weights, _ = form.interior.nodes(rule, element.cell.window)
        total += float((function.jets(wanted, points) ** 2 @ weights).sum())
    return float(np.sqrt(total))


def _solution(
    space: FeatureSpace, eigenvalue: Parameter, pair: _Pair, context: Context
) -> Solution:
    """A mode as a solution, which has its value too unless a real Parameter cannot hold it."""
    form, constant = space.form, space.family.features(eigenvalue.symbols[0], ())

    def with_value(function: Expansion, value: complex) -> Expansion:
        parts = dict(zip(eigenvalue.symbols, (value.real, value.imag), strict=False))

        def extended(piece: Piece) -> Piece:
            basis = Basis(constant, piece.window, (), form.extent.axes)
            bases = {**piece.bases, **dict.fromkeys(parts, basis)}
            coefficients = {**piece.coefficients, **dict.fromkeys(parts, context.backend.zeros(1))}
            return Piece(piece.window, bases, coefficients, parts)

        return Expansion(map_leaves(function.tree, extended))

    fine = with_value(pair.function, pair.value)
    fine.plan = space.mesh
    coarse = with_value(pair.coarse_function, pair.coarse_value)
    answer = Answer(fine, pair.error, [fine.scaled(pair.multiple), coarse.scaled(-pair.multiple)])
    more = [eigenvalue] * (eigenvalue.is_complex or not pair.value.imag)
    return answer.solution(form.problem, context.steps, context.budget.seconds(), more)
