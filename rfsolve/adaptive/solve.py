"""`solve`: the checked answer to a problem, with nothing to tune."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.budget import Budget, Stuck
from rfsolve.adaptive.continuation import solve_or_continue
from rfsolve.adaptive.diagnosis import (
    FreeMultiplier,
    missing_condition,
    require_compatible,
    require_covered,
)
from rfsolve.adaptive.inverse import Fitter
from rfsolve.adaptive.march import March, can_march
from rfsolve.adaptive.mesh import tight_window
from rfsolve.adaptive.narrow import post_sentinels
from rfsolve.adaptive.ritz import Landscape
from rfsolve.adaptive.scaling import balance
from rfsolve.adaptive.setup import Setup, Slab
from rfsolve.adaptive.start import completed, starting_point
from rfsolve.adaptive.survey import first_cell, first_mesh
from rfsolve.adaptive.system import System
from rfsolve.arrays import finite_number, whole_number
from rfsolve.backend import Backend, get_backend
from rfsolve.errors import ConvergenceError, ProblemError
from rfsolve.models.activations import get_activation
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation
from rfsolve.problem.variation import Lagrangian
from rfsolve.progress import showing
from rfsolve.results.expansion import Expansion, Functions
from rfsolve.results.solution import Solution, Stats
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import as_expr
from rfsolve.symbolic.nodes import Node, Symbol

TIGHTEST_TOLERANCE = 1e-14
DEFAULT_MAX_TIME = 300.0
DEFAULT_MAX_MEMORY = 12e9
# Passes through time, each tighter by what the last one missed.
_MOST_PASSES = 4
# Descents from a stationary point of an energy that turns out to be a saddle.
_MOST_DESCENTS = 4


def solve(
    problem: Problem,
    *,
    tol: float = 1e-6,
    backend: str | Backend = "numpy",
    activation: str | None = None,
    guess: Solution | None = None,
    seed: int = 0,
    max_time: float | None = None,
    max_memory: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """Solve a problem to a tolerance, or raise.

    Parameters
    ----------
    tol
        The L2 error wanted in every field, relative to its deviation from its mean.
    backend
        ``"numpy"``, or ``"cupy"`` for a GPU.
    activation
        ``"tanh"``, ``"sigmoid"``, ``"arctan"`` or ``"sin"``; None lets the solver choose.
    guess
        An earlier solution to start from, matched by field name. It overrides ``Field.guess``.
    seed
        The same seed gives the same answer.
    max_time, max_memory
        Limits in seconds and bytes; by default 300 s and 12 GB.
    progress
        Whether to show a line of progress. None shows one after two seconds, if tqdm is installed
        and a person is watching. Details go to the ``rfsolve`` logger.

    Raises
    ------
    ProblemError
        If the problem is stated wrongly, has many solutions or contradicts itself.
    ConvergenceError
        If the tolerance was not met. Its ``solution`` is the best one found.
    """
    if not isinstance(problem, Problem):
        raise ProblemError(f"solve takes an rf.Problem, not {problem!r}")
    tol = finite_number(tol, "tol")
    if not TIGHTEST_TOLERANCE <= tol < 1:
        raise ProblemError(
            f"tol must be below 1 and, in float64, at least {TIGHTEST_TOLERANCE:g}, not {tol:g}"
        )
    if activation is not None:
        get_activation(activation)
    is_variational = bool(problem.energies) and not problem.measurements
    setup = Setup(
        Lagrangian(problem).stationary() if is_variational else problem,
        get_backend(backend),
        # Sines measured as fast as the others or faster, on smooth and on sharp problems.
        activation or "sin",
        whole_number(seed, "seed"),
        Budget(
            _limit(max_time, "max_time", DEFAULT_MAX_TIME),
            _limit(max_memory, "max_memory", DEFAULT_MAX_MEMORY),
        ),
        tol,
    )
    require_compatible(setup)
    require_covered(setup)
    run = _Run(setup, _guesses(problem, guess))
    try:
        with np.errstate(all="ignore"), showing("solve", progress):
            if is_variational:
                return run.minimise(problem, tol)
            return run.march(tol) if can_march(setup) else run.at_once(tol)
    except Stuck as stuck:
        failure = run.failure(tol, stuck)
    raise failure


class _Run:
    """One call of ``solve``, with enough of its state to report a failure."""

    def __init__(self, setup: Setup, guesses: dict[Symbol, Node]) -> None:
        self._setup, self._guesses, self._adapter = setup, guesses, Adapter()
        window = tight_window(setup)
        self._slab = Slab(
            setup,
            window,
            setup.relations,
            np.ones(len(setup.symbols)),
            np.zeros(len(setup.fields)),
            totals=setup.totals,
        )
        self._cell = first_cell(setup, window)
        self._marches: list[March] = []

    def _start(self) -> Functions:
        start = starting_point(self._slab, self._cell, self._guesses)
        if len(self._setup.fields) > 1:
            balance(System(self._slab, self._cell), start)
        return start

    def at_once(self, tol: float) -> Solution:
        post_sentinels(self._slab)
        mesh, standard_errors = first_mesh(self._setup, self._cell), None
        if self._setup.problem.measurements:
            self._adapter = fitter = Fitter(self._slab, self._guesses)
            checked = fitter.fit(mesh, tol)
            standard_errors = fitter.noise.standard_errors(checked.fine)
        else:
            checked = solve_or_continue(self._adapter, self._slab, mesh, self._start(), tol)
        expansion = checked.fine.step.expansion
        return self._solution(expansion, checked.error, checked.error_terms, standard_errors)

    def minimise(self, energy: Problem, tol: float) -> Solution:
        """Solve the equations of an energy from the bottom of a valley, until that is a minimum."""
        slab, setup = self._slab, self._setup
        post_sentinels(slab)
        start, mesh = self._start(), first_mesh(setup, self._cell)
        must_descend = not all(r.is_linear for r in [*slab.relations, *slab.totals])
        for _ in range(_MOST_DESCENTS):
            if must_descend:
                lowest = Landscape(setup, energy, slab.window, start).lowest()
                start = completed(slab, self._cell, lowest, energy.symbols)
            try:
                checked = solve_or_continue(self._adapter, slab, mesh, start, tol)
            except FreeMultiplier as free:
                if not free.symbol.axes:
                    raise
                place = setup.problem.domain.at(setup.extent.somewhere[None])
                slab.relations = [
                    *slab.relations,
                    Relation(place, nodes.jet(free.symbol), "a gauge"),
                ]
                continue
            start = checked.fine.step.expansion
            if not Landscape(setup, energy, slab.window, start).is_saddle():
                return self._solution(start, checked.error, checked.error_terms)
            if not must_descend:
                raise ProblemError("the energy has no minimum: it falls without bound")
        raise Stuck("only saddles of the energy were found: give the field a guess near a minimum")

    def march(self, tol: float) -> Solution:
        start, local = self._start(), tol
        for _ in range(_MOST_PASSES):
            march = March(self._slab, self._adapter)
            self._marches.append(march)
            march.run(first_mesh(self._setup, self._cell), start, local)
            if march.is_finished and march.error() <= tol:
                return self._solution(march.expansion(), march.error(), march.error_terms())
            last = local
            local *= (0.3 if march.is_finished else 0.01) * tol / march.error()
            self._slab.least_sizes, local = march.sizes(), max(local, TIGHTEST_TOLERANCE)
            if last == TIGHTEST_TOLERANCE:
                break
        raise Stuck("errors grow too fast in time for float64: loosen tol, or shorten the span")

    def _solution(
        self,
        expansion: Expansion | None,
        error: float,
        errors: Sequence[Expansion] = (),
        standard_errors: dict[str, float] | None = None,
    ) -> Solution:
        assert expansion is not None
        setup, problem = self._setup, self._setup.problem
        stats = Stats(
            len(expansion.windows()), expansion.unknowns, setup.steps, setup.budget.seconds()
        )
        return Solution(
            problem.domain,
            problem.stated_unknowns,
            expansion,
            stats,
            error,
            problem.has_cutoff,
            errors,
            standard_errors,
        )

    def failure(self, tol: float, stuck: Stuck) -> ConvergenceError:
        best, latest, solution = self._adapter.best, self._adapter.latest, None
        reached = "no solution was reached"
        if marched := [march for march in self._marches if march.expansion()]:
            march = max(marched, key=lambda m: (m.time, -m.error()))
            solution = self._solution(march.expansion(), march.error())
            reached = f"the error is about {march.error():.1e} up to t = {march.time:.6g}"
        elif best:
            solution = self._solution(*best)
            reached = f"the error is about {best[1]:.1e}"
        place = f" The trouble is greatest in {latest.worst_place()}." if latest else ""
        hint = f" Note that {missing}." if (missing := missing_condition(self._setup)) else ""
        return ConvergenceError(
            f"tol = {tol:g} was not met ({reached}): {stuck}.{place}{hint}", solution
        )


def _limit(value: Any, name: str, default: float) -> float:
    limit = default if value is None else np.inf if value == np.inf else finite_number(value, name)
    if limit <= 0:
        raise ProblemError(f"{name} must be positive, not {limit:g}")
    return limit


def _guesses(problem: Problem, earlier: Solution | None) -> dict[Symbol, Node]:
    if earlier is not None and not isinstance(earlier, Solution):
        raise ProblemError("guess takes an earlier Solution; for data, use rf.Field(..., guess=)")
    if earlier is not None and not any(u.name in earlier.unknowns for u in problem.unknowns):
        raise ProblemError(
            f"the guess has no field of this problem, only {', '.join(earlier.unknowns)}"
        )
    guesses: dict[Symbol, Node] = {}
    for unknown in problem.unknowns:
        if earlier is not None and unknown.name in earlier.unknowns:
            guesses |= unknown.by_symbol(as_expr(earlier[unknown.name]))
        elif unknown.guess is not None:
            guesses |= unknown.by_symbol(unknown.guess)
    return guesses
