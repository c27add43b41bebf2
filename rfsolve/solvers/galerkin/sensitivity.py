"""How a solution changes with the numbers that its form holds, from factors that are kept."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rfsolve.adapt.galerkin.norms import by_unknown, norms
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.problem.norms import TINY

_MOST_CORRECTIONS = 30
# Corrections that shrink by less than this have reached round-off, or need fresh factors.
_CONTRACTION = 0.5
# The relative step of a difference quotient, between its round-off and its truncation.
_INCREMENT = 1e-6


def held_places(space: Space) -> Host:
    """Where the held numbers are in a state."""
    form = space.form
    return np.array([space.number_start + form.numbers.index(s) for s in form.held], int)


def held_owners(space: Space) -> Host:
    """Each held number's unknown."""
    form = space.form
    return np.asarray(form.unknown_of[len(form.fields) + held_places(space) - space.number_start])


def without_held(space: Space, states: Host) -> Host:
    """Some states, with zeros for those."""
    states = states.copy()
    states[..., held_places(space)] = 0.0
    return states


def refined(
    factors: Factorization, rows_of: Callable[[Host], Host], states: Host, accuracy: float
) -> tuple[Host, float]:
    """Iterative refinement towards zero rows: the states, and their last relative change."""
    space, places, last = factors.system.space, held_places(factors.system.space), np.inf
    units = by_unknown(space, factors.at.units)

    def sizes(own: Host) -> Host:
        return np.asarray((norms(space, without_held(space, own)) / units).max(axis=1))

    for _ in range(_MOST_CORRECTIONS):
        steps = factors.solve(rows_of(states))
        steps[:, places] = 0.0
        states = states - steps
        change = float((sizes(steps) / (sizes(states) + TINY)).max())
        if change <= accuracy or not change < _CONTRACTION * last:
            break
        last = change
    return states, change


def sources(system: System, at: Linearisation, moves: Host) -> Host:
    """The Jacobian times some moves, which are free to change the held numbers."""
    rows = system.change(moves, at)
    rows[:, system.space.size - len(system.form.held) :] = 0.0
    return rows


def unit_moves(space: Space) -> Host:
    """For each held number, the change of it alone."""
    return np.asarray(1.0 * (np.arange(space.size) == held_places(space)[:, None]))


def tangents(factors: Factorization, state: Host, accuracy: float) -> Host:
    """A solution's derivative by each held number. The factors may be those of a state nearby."""
    system, moves = factors.system, unit_moves(factors.system.space)
    if not len(moves):
        return moves
    at = system.linearise(state)
    moves -= without_held(system.space, factors.solve(sources(system, at, moves)))
    extra = _through_stabilisation(system, at, state, moves)
    return refined(factors, lambda own: sources(system, at, own) + extra, moves, accuracy)[0]


def _through_stabilisation(system: System, at: Linearisation, state: Host, moves: Host) -> Host:
    """What the rows gain as τ and the conditions' gains follow the state.

    The Jacobian leaves that out. It is no greater than the mesh's error, but without it a common
    factor of a conductivity and its loads would seem to move the fields.
    """
    space, form, rows = system.space, system.form, np.zeros_like(moves)
    if form.interior.is_linear and all(condition.is_linear for condition in form.conditions):
        return rows
    base, sizes = system.residual(state[None], at)[0], norms(space, state)
    rates = (norms(space, moves)[:, sizes > 0] / sizes[sizes > 0]).max(axis=1, initial=0.0)
    for j in np.flatnonzero(rates).tolist():
        step = _INCREMENT / rates[j]
        moved = system.linearise(state + step * moves[j])
        rows[j] = (system.residual(state[None], moved)[0] - base) / step
    return np.asarray(np.nan_to_num(rows))
