"""Telling a mode that is free from one that is held only by an exponentially small tail."""

from collections.abc import Iterable

from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.problem.problem import Problem
from rfsolve.symbolic.nodes import Symbol

# So many e-foldings, with the conditioning of any mesh, may make a held mode seem free.
MOST_FOLDINGS = 10.0


class Metastable(Stuck):
    """A mode is too soft for float64."""


def round_off(may_resonate: bool) -> Stuck:
    """Where the equations have a steady wave, it may be what amplifies the round-off."""
    return Stuck(ROUND_OFF + ", and check for a resonance" * may_resonate)


def is_floating(problem: Problem, symbols: Iterable[Symbol]) -> bool:
    """Whether only the derivatives of one of some symbols appear, so that nothing can hold it."""
    jets = (
        jet.payload for relation in [*problem.relations, *problem.totals] for jet in relation.jets
    )
    return not {*symbols} <= {jet.symbol for jet in jets if not jet.axes}


def require_no_tail(foldings: float) -> None:
    """Raise if a mode that seems free may only be weakened by so many e-foldings."""
    if foldings > MOST_FOLDINGS:
        raise Metastable(
            "round-off in float64 cannot tell the softest mode from a free one, as it may be held "
            "only by an exponentially small tail: give a value where a flow enters or gathers, or "
            "lessen the drift; and check for a missing condition or a resonance"
        )
