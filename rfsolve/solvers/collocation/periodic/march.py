"""Two marches side by side: the coarse one chooses slabs and grids, and the fine one answers."""

from __future__ import annotations

import logging
from itertools import islice

import numpy as np

from rfsolve.arrays import EPSILON, Host
from rfsolve.context import Context
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.geometry.partition import chain
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Expansion, Piece
from rfsolve.solvers.collocation.periodic.equations import Semilinear, Unsuited, require
from rfsolve.solvers.collocation.periodic.grid import FINER, MOST_POINTS, TOP, Grid
from rfsolve.solvers.collocation.periodic.initial import InitialValues, grid_for
from rfsolve.solvers.collocation.periodic.pieces import as_piece
from rfsolve.solvers.collocation.periodic.scan import narrowest
from rfsolve.solvers.collocation.periodic.sizes import Moments, by_field
from rfsolve.solvers.collocation.periodic.step import Step, carriers, iterations, radau

logger = logging.getLogger("rfsolve")

# Radau nodes in a slab of the coarse march, and of the fine one.
_NODES, _FINE_NODES = 12, 18
# The error is taken as so many times their difference, which covers first-order convergence.
_MULTIPLE = 2.0
# The share of the tolerance for a slab's tails in the first pass, and the most passes.
_FIRST_SHARE, _MOST_PASSES = 0.3, 4
# So many slabs may each have that share in time; more get less, down to the second number of it.
_FEW_SLABS, _LEAST_SHARE = 9, 0.25
# Free waves beat against each other faster than nodes show, and err by so many times their tails.
_BEATS = 6.0
# As shares of a slab's tail: what its piece may drop, and what iterations may leave in all slabs.
_DROPPED, _UNSETTLED = 0.03, 0.1
# The fine march leaves this much of what the coarse one does, so that their difference shows it.
_STRICTER = 0.1
# Iterations in a slab: past the first number a longer slab does not pay, past the second it fails.
_EASY_ITERATIONS, _MOST_ITERATIONS = 14, 30
# The bounds on a slab's length over the last one's, and the most after a failure.
_STRETCHES, _RETREAT = (0.25, 3.0), 0.7
# The coarse march is shaken by so many times round-off and aliasing, so that the difference shows
# how much the equations amplify those.
_SHAKE = 2.0
# Work is counted in values at nodes, of which some twenty million take a second. An iteration
# costs the first number however small its grid. Past the second, cells are likely to be quicker.
_OVERHEAD, _MOST_WORK = 6e3, 3e8
# Cells cannot follow many free waves at all, so work on those counts for only this much.
_FREE_WORK = 0.1
# Short slabs may be only an initial layer, so the work to come is foretold after so many.
_PATIENCE = 30
# With tails this far below their allowance only the iteration keeps slabs short. With so few
# points and so many slabs to come, Newton's method in cells is then quicker.
_IDLE, _FEW_POINTS, _MANY_SLABS = 1e-3, 64, 250
# Arrays of the size of a slab's values that are alive at once, and copies of each coefficient.
_ARRAYS, _COPIES = 24, 4


def march_in_waves(form: StrongForm, context: Context) -> Answer | None:
    """The answer, or None if the problem is of another kind or proves too hard for waves."""
    tol = context.tol
    try:
        system, local = Semilinear(form), _FIRST_SHARE * tol
        shares, work = narrowest(form.window, system.equations), 0.0
        for _ in range(_MOST_PASSES):
            march = _March(form, system, shares, local, work, context)
            if (answer := march.run()).error <= tol:
                return answer
            # More points even if no tail asks for them: a short wave may pass for a long one.
            grid = grid_for(system, shares[1:], MOST_POINTS)
            shares[1:] = 1 / (grid.leap * grid.shape)
            local, work = local * max(0.3 * tol / answer.error, 1e-4), march.work
        raise Unsuited("errors grow too fast")
    except Unsuited as reason:
        logger.debug("waves give way to cells: %s", reason)
    return None


class _March:
    """One pass through time, with tails of at most ``tol`` in each slab."""

    def __init__(
        self,
        form: StrongForm,
        system: Semilinear,
        shares: Host,
        tol: float,
        work: float,
        context: Context,
    ) -> None:
        self._context, self._system, self._tol, self.work = context, system, tol, work
        self._ends = np.append(form.breaks, form.window.upper[0])
        self._time, self._last = float(form.window.lower[0]), float(form.window.upper[0])
        self._longest = shares[0] * system.span * _NODES / 2
        initial = InitialValues(system, tol)
        self._least = initial.with_unstable_waves(grid_for(system, shares[1:], MOST_POINTS))
        self._grid = initial.first_grid(self._least)
        self._fine_grid = self._grid.scaled(FINER)
        self._state = self._grid.adopt(initial.rough_modes, initial.grid)
        self._fine_state = self._fine_grid.adopt(initial.modes, initial.grid)
        self._shake(initial.aliasing)
        self._turning = np.zeros(self._state.shape)
        """The carriers' rates in the last slab."""
        self._squared_errors, self._kept = initial.omitted(self._fine_grid), 0
        self._moments: Moments | None = None
        self._pieces: list[tuple[Piece, Piece]] = []

    def run(self) -> Answer:
        """March to the end."""
        length, may_stretch = self._system.span, True
        while (start := self._time) < self._last:
            barrier, before = float(self._ends[self._ends > start][0]), self.work
            slabs = np.ceil((barrier - start) / min(length, self._longest) - 0.05)
            stop = barrier if slabs <= 1 else start + (barrier - start) / slabs
            require(stop - start > EPSILON * self._system.span, "the slabs have become too short")
            stretch = self._attempt(stop)
            is_growing = may_stretch and stretch >= 2
            if self._time > start and len(self._pieces) > _PATIENCE and not is_growing:
                to_come = (self.work - before) * (self._last - stop) / (stop - start)
                require(self.work + to_come < _MOST_WORK, "too many slabs are to come")
            length = (stop - start) * (stretch if may_stretch else min(stretch, 1))
            may_stretch = self._time > start
        assert self._moments
        error = (by_field(self._system.fields, self._squared_errors) / self._moments.sizes).max()
        logger.debug("%d slabs of waves have error %.1e", len(self._pieces), error)
        starts = [float(piece.window.lower[0]) for piece, _ in self._pieces]
        fine, coarse = (Expansion(chain(own, starts, 0)) for own in zip(*self._pieces, strict=True))
        return Answer(fine, float(error), [fine.scaled(_MULTIPLE), coarse.scaled(-_MULTIPLE)])

    def _attempt(self, stop: float) -> float:
        """Advance if the slab is resolved, and say by what to multiply its length next."""
        grid, length = self._grid, stop - self._time
        guess = self._state * carriers(length * self._turning, radau(_NODES).nodes)
        guess = np.broadcast_to(guess, (_NODES, *self._state.shape))
        step, allowances, count = self._converge(grid, self._state, guess, stop)
        if step is None:
            return _STRETCHES[0]
        tail, weights = self._tail(step, allowances, length), allowances**-2
        stretch = float(np.clip(0.9 * np.power(tail, -1.5 / _NODES), *_STRETCHES))
        if tail > 1:
            # The first slab may have to shrink by many orders, to an initial layer.
            return min(stretch, _RETREAT) ** (1 if self._pieces else 2)
        # Waves that only decay are no reason for more of them.
        bearable = np.maximum(1.1 * grid.beyond(weights @ grid.energies(self._state), TOP), 1)
        lacking = grid.beyond((weights @ grid.energies(step.modes)).max(axis=0), TOP) > bearable
        if lacking.any():
            self._regrid(1 + lacking)
            return 1.0
        if len(self._pieces) > _PATIENCE and tail < _IDLE and grid.size <= _FEW_POINTS:
            is_easy = count < _EASY_ITERATIONS or self._last - stop < _MANY_SLABS * length
            require(is_easy, "the rest of the equations is stiff")
        if not (moments := self._check(step, stop)):
            return _STRETCHES[0]
        self._state, self._turning, self._time = step.modes[-1], step.turns / length, stop
        self._moments = moments.after(self._moments)
        spare = grid.beyond(weights @ grid.energies(self._state), TOP / 2) < 0.3
        self._regrid(np.where(spare & (grid.shape > self._least.shape), 0.5, 1))
        self._shake(EPSILON * moments.norms / np.sqrt(self._grid.size))
        report(done=self._moments.share)
        return min(stretch, _EASY_ITERATIONS / count)

    def _tail(self, step: Step, allowances: Host, length: float) -> float:
        """How many times too great a coarse step's tail in time is."""
        # The errors of many slabs add up, though more slowly than their number.
        share = np.clip(np.sqrt(_FEW_SLABS * length / self._system.span), _LEAST_SHARE, 1)
        tails = step.rule.tails(step.envelopes) * np.where(step.turns, _BEATS, 1)
        return float(np.sqrt(self._grid.energies(tails).sum(axis=1) @ allowances**-2) / share)

    def _converge(
        self, grid: Grid, start: Host, modes: Host, stop: float
    ) -> tuple[Step | None, Host, int]:
        """A slab's step unless the iteration fails, the modes' allowances, and the iterations."""
        rule, length, budget = radau(len(modes)), stop - self._time, self._context.budget
        size, is_coarse = len(modes) * len(start) * grid.size, grid is self._grid
        require(budget.affords(_ARRAYS * size + _COPIES * self._kept), "memory is short")
        share, strictness = length / self._system.span, 1.0 if is_coarse else _STRICTER

        def allowed(modes: Host) -> Host:
            moments = Moments.of(self._system, grid, modes, share * rule.weights)
            by_symbol = moments.allowances(self._tol, self._moments)
            return np.asarray((by_symbol**-2 @ np.abs(self._system.mixing) ** 2) ** -0.5)

        # The data may jump at the slab's end.
        times = np.minimum(self._time + length * rule.nodes, stop - 4 * np.spacing(abs(stop)))
        split, allowances, last = self._system.split(grid, start, times), allowed(modes), np.inf
        negligible = strictness * _DROPPED * allowances[:, None] / np.sqrt(len(grid.copies))
        steps = iterations(rule, split, length, start, modes, negligible)
        for count, step in enumerate(islice(steps, _MOST_ITERATIONS), 1):
            self._charge(size, step)
            if count <= 2:
                allowances = allowed(step.modes)
            changes = rule.weights @ grid.energies(step.modes - modes).sum(axis=2)
            change, modes = np.sqrt(changes @ allowances**-2), step.modes
            is_stalled = not change < last
            if not np.isfinite(change + allowances.sum()):
                break
            if change <= strictness * _UNSETTLED * (1 if is_stalled else share) or (
                # No further iteration could save so long a slab.
                is_coarse and count > 2 and self._tail(step, allowances, length) > 2 + 3 * change
            ):
                return step, allowances, count
            if is_stalled and count > 4:
                break
            last = change
        return None, allowances, count

    def _charge(self, size: int, step: Step) -> None:
        self._context.budget.require()
        self._context.steps += 1
        self.work += _OVERHEAD + size * (_FREE_WORK if np.mean(step.turns != 0) > 0.5 else 1)
        require(self.work < _MOST_WORK, "too much work")

    def _check(self, coarse: Step, stop: float) -> Moments | None:
        """Take the fine march through a slab too, and record both, unless it fails."""
        grid, rule, system = self._fine_grid, radau(_FINE_NODES), self._system
        rough = grid.adopt(coarse.at(rule.nodes), self._grid)
        drift = self._fine_state - grid.adopt(self._state, self._grid)
        guess = rough + drift * carriers(grid.adopt(coarse.turns, self._grid), rule.nodes)
        fine, allowances, _ = self._converge(grid, self._fine_state, guess, stop)
        if fine is None:
            return None
        window, share = (
            system.window.between(0, self._time, stop),
            (stop - self._time) / system.span,
        )
        piece, dropped = as_piece(system, grid, window, fine, _DROPPED * allowances)
        other = as_piece(system, self._grid, window, coarse, _DROPPED / _STRICTER * allowances)[0]
        self._pieces.append((piece, other))
        self._kept += Expansion(piece).unknowns
        difference = rule.weights @ grid.energies(system.mixing @ (fine.modes - rough)).sum(axis=2)
        self._squared_errors += share * _MULTIPLE**2 * (difference + dropped)
        self._fine_state = fine.modes[-1]
        return Moments.of(system, grid, fine.modes, share * rule.weights)

    def _regrid(self, factors: Host) -> None:
        grid, fine = self._grid.scaled(factors), self._fine_grid.scaled(factors)
        require(grid.size <= MOST_POINTS, "the solution has a narrow feature")
        self._state = grid.adopt(self._state, self._grid)
        self._turning = grid.adopt(self._turning, self._grid)
        self._fine_state = fine.adopt(self._fine_state, self._fine_grid)
        self._grid, self._fine_grid = grid, fine

    def _shake(self, amplitudes: Host) -> None:
        signs = self._context.rng.choice([-1, 1], (*self._state.shape, 2)) @ [1, 1j]
        # By way of values, so that the noise is real.
        noise = self._grid.spectra(self._grid.values(_SHAKE * amplitudes[:, None] * signs))
        self._state = self._state + self._system.unmixing @ noise
