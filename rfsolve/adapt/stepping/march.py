"""The march to the last instant, and again more strictly if its error is too great."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from rfsolve.adapt.stepping.allowance import Strictness
from rfsolve.adapt.stepping.audit import narrow_terms, starts_at_a_pole, watches
from rfsolve.adapt.stepping.course import Course
from rfsolve.adapt.stepping.flares import Flares
from rfsolve.adapt.stepping.lines import Follower, Lines
from rfsolve.adapt.stepping.passes import Pass
from rfsolve.adapt.stepping.runaway import BlowUp
from rfsolve.adapt.stepping.sizes import Moments, Outlook
from rfsolve.arrays import EPSILON
from rfsolve.budget import ROUND_OFF, Stuck
from rfsolve.context import Context
from rfsolve.discrete.radau import radau
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.hadamard import ShortWaves
from rfsolve.results.answer import Answer

logger = logging.getLogger("rfsolve")

_MOST_PASSES = 6
# For this share of the span, errors are relative to no less than the first state on the first mesh.
# Beside its own size, the layer of a mismatch with the boundary is never resolved.
_OPENING = 1e-4
# Where a term may be narrow in the unknowns, a defect is measured so many times for each stage.
# With fewer, the checks may pass a jump just as the nodes do.
_WARY_CHECKS = 4
# A typical field turns by so many radians over the span.
_TYPICAL_TURNS = 3.0
# A step has this many stages for each digit of the tolerance, within some bounds. With more, the
# round-off of stiff equations swamps a trace species.
_STAGES_PER_DIGIT, _STAGES = 0.8, (4, 12)
# On a line or with no space, its time is mostly overhead. So each digit past the first number adds
# so many more stages.
_FEW_DIGITS, _CHEAP_STAGES = 4, 1.5
# It has some more: without dissipation, and with it.
_SPARE_STAGES = 4.0, 1.8
# No step can be held to less than this.
_STRICTEST = EPSILON**1.25
# Round-off is what grows, if a pass that is so many times as strict has over half of the error.
_IN_VAIN = 30.0
# A sum of errors that no more than add up would not be underestimated by this factor.
_AMPLIFIED = 10.0
# A mode that dips and grows back does each at this multiple of its mean rate of growth.
_DIPS = 2.0
# After fewer e-foldings than this, its errors were in sight all along.
_REGROWTH = 4.0


def march(
    evolution: Evolution,
    lines: Lines,
    formulation: str,
    context: Context,
    follower: Follower | None = None,
) -> Answer:
    """The answer, from a first mesh."""
    waves = ShortWaves(evolution, context.tol)
    tol, (first, last), strictness = context.tol, evolution.span, Strictness()
    watched = list(watches(stated := evolution.as_data(evolution.stated), context.rng))
    narrows, lookout = narrow_terms(stated, formulation)
    rule = radau(_stages(evolution, lines, tol), evolution.order, _WARY_CHECKS if lookout else 1)
    flares, has_pole = Flares(stated), starts_at_a_pole(stated, first)
    course = Course(
        evolution, rule, watched, narrows, lookout, flares, has_pole, formulation, context, follower
    )
    multipliers = np.flatnonzero((lines.indices == 2) @ lines.norm.weights).tolist()
    units = lines.units(state := lines.start()[0][0], _TYPICAL_TURNS / (last - first))
    opening = Moments.of(lines.norm, state[None], np.ones(1), _OPENING * lines.is_dissipative)
    outlook = Outlook(evolution.stated, units, multipliers=frozenset(multipliers), glimpse=opening)
    last_error, last_passed, passes = np.inf, 1.0, _Passes(course, waves)
    for number in range(_MOST_PASSES):
        current, sooner = passes.run(lines, outlook, strictness, not number)
        past, tally, sizes, lines = current.past, current.tally, current.sizes(), current.opening
        if sooner:
            strictness = sooner
            continue
        assert past is not None
        nonzero = outlook.nonzero | outlook.clear_of_zero(past, sizes, tally.errors(sizes))
        current.outlook = outlook = replace(outlook, nonzero=nonzero)
        error = tally.errors(sizes := current.sizes()).max()
        logger.debug("the pass has error %.1e", error)
        if EPSILON * (past.spreads()[1] / sizes).max() > tol / 3:
            raise Stuck(ROUND_OFF)
        # One Jacobian for a long step cannot show its error in a mode that is yet to grow.
        is_hasty = not (lines.is_constant or outlook.growth) and current.foldings > _REGROWTH
        is_met = current.is_finished and error <= (follower.enough if follower else tol)
        if is_met and not (is_hasty and lines.is_linear):
            if follower:
                follower.end(sizes)
            return current.answer()
        if is_hasty:
            outlook = replace(outlook, growth=_DIPS * current.foldings / (last - first))
        passed = strictness.passed.min()
        is_in_vain = last_passed > _IN_VAIN * passed and 2 * error > last_error
        if current.is_finished and is_in_vain and tol * passed < EPSILON**0.5:
            raise _unmet(current, tol, is_at_round_off=True)
        # An error of the solution's own size says nothing of how it falls.
        is_telling = current.is_finished and error < 1 and not is_hasty
        last_error, last_passed = error if is_telling else np.inf, passed
        outlook = replace(outlook, whole=past if current.is_finished else None, is_aliased=False)
        strictness = tally.tightened(strictness, sizes, tol)
        if tol * min(strictness.local, strictness.passed.min()) < _STRICTEST:
            raise _unmet(current, tol, is_at_round_off=True)
    raise _unmet(current, tol, is_at_round_off=False)


def _unmet(last: Pass, tol: float, is_at_round_off: bool) -> Stuck:
    """Errors have grown only if they are far more than all the steps made."""
    passes = f"{_MOST_PASSES} ever stricter passes"
    if last.tally.amplification(last.sizes(), tol) > _AMPLIFIED:
        limit = "float64" if is_at_round_off else passes
        cause = f"errors grow too fast in time for {limit}: loosen tol, or shorten the span"
    else:
        cause = ROUND_OFF if is_at_round_off else f"{passes} left too great an error: loosen tol"
    return Stuck(last.runaway.remark() + cause)


@dataclass
class _Passes:
    """Runs them, and keeps the answer of the last one that went farthest."""

    course: Course
    waves: ShortWaves
    reached: float = -np.inf

    def run(
        self, lines: Lines, outlook: Outlook, strictness: Strictness, may_restart: bool
    ) -> tuple[Pass, Strictness | None]:
        """One whose cells hold every band that grows, and what it would restart with."""
        while True:
            current = Pass(self.course, lines, outlook, strictness)
            try:
                sooner = current.run(may_restart)
            except Stuck as stuck:
                self._require_well_posed(current)
                remark = "" if isinstance(stuck, BlowUp) else current.runaway.remark()
                raise type(stuck)(f"{remark}{stuck}{self._whose(current)}") from None
            finally:
                if not current.is_blind and current.time >= self.reached:
                    self.reached = current.time
                    current.note()
            if not current.is_blind:
                self._require_well_posed(current)
                return current, sooner
            logger.debug("shorter waves may grow: starting again with cells that hold them")
            lines = current.opening

    def _require_well_posed(self, current: Pass) -> None:
        if self.waves.depend_on_state and current.past:
            functions, _, (errors,), *_ = current.answer()
            self.waves.require_bounded(functions.jets, errors.jets, current.time)

    def _whose(self, current: Pass) -> str:
        """What tells the cause of a failure from the earlier answer that goes with it."""
        is_behind = current.time < self.reached
        return f". That was in a stricter pass, at t = {current.time:.6g}" if is_behind else ""


def cheap_digits(evolution: Evolution, tol: float) -> int:
    """Those for which higher degrees cost less than the steps and rounds which they save."""
    is_cheap = len(evolution.spatial.domain.extent.axes) < 2
    return max(round(-math.log10(tol)) - _FEW_DIGITS, 0) * is_cheap


def _stages(evolution: Evolution, lines: Lines, tol: float) -> int:
    """An even number, so that every shift has a conjugate which shares its work."""
    has_multipliers = (lines.indices == 2).any()
    # A multiplier's round-off grows as a high power of the stages.
    cheap = _CHEAP_STAGES * cheap_digits(evolution, tol) * (not has_multipliers)
    spare = _SPARE_STAGES[lines.is_dissipative] + cheap
    pairs = round((spare - _STAGES_PER_DIGIT * math.log10(tol)) / 2)
    # A multiplier loses one order to its index, and one to the impulse that is taken out of it.
    return int(np.clip(2 * (pairs + has_multipliers), *_STAGES))
