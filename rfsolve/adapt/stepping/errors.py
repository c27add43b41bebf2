"""A step's errors beside what it is allowed, and their sum over a pass."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.allowance import AMPLIFYING, Allowance, Strictness
from rfsolve.adapt.stepping.lines import Lines, Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.discrete.radau import Radau

# What a polynomial leaves out is this times its last two modes and their ratio to the two before,
# and at least the second number times its last.
_TAIL_MARGIN, _LEAST_TAIL = 2.0, 0.5
# At a jump in the data, errors fall as this power of a step's length.
_LEAST_ORDER = 0.75
# While the carried error is over its budget, a step adds only its own portion of that, or at least
# so much: where most is dissipated, and with no space.
_LEAST_PORTIONS = 0.15, 0.003
# Where errors last or grow, this share of the budget may be spent at once, and the rest in time.
_ADVANCE = 0.3
# A smeared front's error is up to so many times that of its worst step.
_SMEARING = 1.4
# Past so many budgets a pass will be repeated, and need only show how its errors grow.
_DOOMED = 3.0
# Where errors have already grown, a step of the next pass may add this share of what it aims at.
_LATE_SHARE = 0.15
# Errors are mostly those that grow, once they have reached this share of their greatest.
_GROWN = 0.2
# A pass that has missed is followed by one that aims at this share of the tolerance.
_AIM = 0.5
# One that is on course for this share of it may well miss.
_NEAR_MISS = 0.9
# More steps pass on more errors, so theirs must fall by this power of the carried one's excess.
_CAUTION = 1.1
# Steps that passed on less than this share of the usual were no cause of that.
_SLIGHT = 0.2


class Verdict(NamedTuple):
    """How many times too great a step's errors are."""

    in_time: float
    in_space: float
    order: float
    """The power of its length that the first goes as."""
    tails: Host
    """For each unknown, what its polynomial leaves out."""
    kick: float
    """What it passes on, from time or from space, as a share of its allowance."""
    budgets: float
    """The carried error, as a multiple of that allowance."""
    review: Review

    @property
    def is_doomed(self) -> bool:
        """Whether the pass will have to be repeated."""
        return self.budgets > _DOOMED


@dataclass
class Tally:
    """The integrals of a pass's squared errors, by unknown and in its own units."""

    local: Host | float = 0.0
    carried: Host | float = 0.0
    lost: Host | float = 0.0
    """Of the carried error, what steps have damped and the equations would not have."""
    smeared: Host | float = 0.0
    """The greatest squared error of a step whose cells smear a front, which no later one mends."""
    kicks: float = 0.0
    """The mean square of those of the steps."""
    share: float = 0.0
    history: list[tuple[float, float, Host]] = field(default_factory=list)
    """Each step's end, its kick, and the carried error."""
    means: list[tuple[float, Host]] = field(default_factory=list)
    """After each step, the share of the span, and the root mean square of that error so far."""

    def judged(self, lines: Lines, step: Step, sizes: Host, allowance: Allowance) -> Verdict:
        """A step's errors, given the pass so far."""
        rule, norm, review = step.rule, lines.norm, lines.review(step, sizes)
        allowed = allowance.error(lines.is_dissipative and not review.is_lasting)
        tails, order = _tails(norm.squares(step.modes[1:][-4:]) / sizes**2, rule.stages)

        def worst(squares: Host) -> Host:
            return np.asarray(np.sqrt((squares / sizes**2).max(axis=-1)) / allowed)

        carried = step.carried[0] + step.carried[rule.order :]
        made = np.array([step.made[0], step.made[1:].sum(axis=0)])
        in_time, in_space = worst(rule.weights @ norm.squares(made))
        ends, damped = norm.squares(made[:, -1] * (lines.indices == 0)), _damped(lines, rule, made)
        # What is damped adds up only in squares.
        kicks, summed = worst(ends + damped), worst(ends + allowance.portion * damped)
        budgets = float(worst(rule.weights @ norm.squares(carried) + self.lost))
        passed = np.maximum(kicks / allowance.passed, _urgency(lines, budgets, summed, allowance))
        in_time = math.hypot(tails.max() / allowed, in_time)
        in_space = max(np.sqrt(review.squares.max()) / allowed, in_space)
        in_time, in_space = np.maximum(np.array([in_time, in_space]) / allowance.local, passed)
        return Verdict(in_time, in_space, order, tails, float(kicks.max()), budgets, review)

    def add(self, lines: Lines, step: Step, sizes: Host, verdict: Verdict, shares: Host) -> None:
        """One more step, which counts for a share of the span in each unknown."""
        rule, squares = step.rule, lines.norm.squares
        self.lost = self.lost + _damped(lines, rule, step.carried[rule.order :])
        carried = squares(rule.modes @ step.carried).sum(axis=0) + self.lost
        if verdict.review.is_lasting:
            own = carried + verdict.review.squares * sizes**2
            self.smeared = np.maximum(self.smeared, _SMEARING**2 * own)
        carried = np.maximum(carried, self.smeared)
        self.local = self.local + shares * (verdict.tails**2 + verdict.review.squares) * sizes**2
        self.carried = self.carried + shares * carried
        self.kicks += shares.max() * verdict.kick**2
        self.share += shares.max()
        self.means.append((self.share, np.sqrt(self.carried / self.share)))
        self.history.append(
            (
                step.stop,
                verdict.kick,
                np.sqrt(carried * shares / shares.max()) * lines.is_dissipative,
            )
        )

    def errors(self, sizes: Host) -> Host:
        """Each unknown's, over the time so far."""
        return np.asarray(np.sqrt((self.local + self.carried) / self.share) / sizes)

    def amplification(self, sizes: Host, tol: float) -> float:
        """The carried error, over the sum of what the steps passed on."""
        made = tol * sum(kick for _, kick, _ in self.history)
        return float(np.max(np.sqrt(self.carried / self.share) / sizes) / (made + EPSILON))

    def tightened(self, strictness: Strictness, sizes: Host, tol: float) -> Strictness:
        """That of a pass which should meet the tolerance."""
        local, carried = (
            np.max(np.sqrt(own / self.share) / sizes) / (_AIM * tol)
            for own in (self.local, self.carried)
        )
        strictness = strictness._replace(local=strictness.local / max(local, 1.0))
        if carried <= 1:
            return strictness
        carried, is_finished = carried**_CAUTION, self.share > 1 - EPSILON**0.5
        times, kicks, errors = map(np.array, zip(*self.history, strict=True))
        # What is made before errors grow is amplified the most.
        late = _LATE_SHARE * (errors / sizes).max(axis=1) / tol * is_finished
        before = np.interp(times, strictness.times, strictness.passed)
        usual, nearby = math.sqrt(self.kicks / self.share), np.pad(kicks, 1, "edge")
        nearby = np.max([nearby[:-2], kicks, nearby[2:]], axis=0)
        # Errors that only add up keep their proportions. Of amplified ones, any may be the seed.
        most = usual if self.amplification(sizes, tol) > 1 else np.inf
        typical = np.minimum(nearby.clip(_SLIGHT * usual, most), before)
        # Every step errs by at most half as much as before.
        passed = np.minimum(np.maximum(typical, late) / carried, before / min(carried, 2.0))
        # Once errors have begun to grow, those of the next pass keep in proportion.
        grown, whole = (errors / sizes).max(axis=1), self.errors(sizes).max()
        is_growing = grown > max(_DOOMED * tol, _GROWN * grown.max())
        is_growing &= times < times[grown.argmax()]
        ceilings = np.where(is_growing & is_finished, grown * tol / whole, np.inf)
        return Strictness(strictness.local, times, passed, ceilings)

    def paced(self, strictness: Strictness, sizes: Host, tol: float) -> Strictness:
        """That for the rest of a pass, if what it carries goes on adding up as it has."""
        share, errors = self.means[-1]
        half, earlier = next(mean for mean in reversed(self.means) if mean[0] <= share / 2)
        powers = np.log((errors + UNDERFLOW) / (earlier + UNDERFLOW)) / np.log(share / half)
        excess = float(np.max(errors / sizes / share ** powers.clip(0, 1))) / tol
        if excess <= _NEAR_MISS:
            return strictness
        usual = min(math.sqrt(self.kicks / self.share), float(strictness.passed.min()))
        return Strictness(strictness.local, passed=np.full(1, usual * _AIM / excess))

    def foreseen(self, strictness: Strictness, sizes: Host) -> Strictness | None:
        """A strictness to restart with, if the last step shows that this pass will miss."""
        (time, _, errors), (_, times, passed, ceilings) = self.history[-1], strictness
        if (
            ceilings is None
            or (excess := (errors / sizes).max() / np.interp(time, times, ceilings)) <= 1
        ):
            return None
        tighter = passed / (excess / _AIM) ** _CAUTION
        return Strictness(strictness.local, times, tighter) if np.isfinite(excess) else None


def _damped(lines: Lines, rule: Radau, increments: Host) -> Host:
    """What a step dissipates of an error: the square of its jump. A lost wave shows none."""
    jumps = rule.backwards @ increments * (lines.indices == 0)
    return np.asarray(2 * lines.norm.squares(jumps) * (not lines.is_dissipative))


def _urgency(lines: Lines, budgets: float, kicks: Host, allowance: Allowance) -> Host | float:
    """How many times too great some kicks are, while the carried error is so many budgets."""
    is_doomed = budgets > _DOOMED and bool(lines.symbols[0])
    if allowance.foldings > AMPLIFYING or not lines.is_dissipative:
        budgets /= _ADVANCE + allowance.progress
    if lines.is_dissipative:
        least = max(allowance.portion, _LEAST_PORTIONS[0])
    elif lines.symbols[0]:
        # The errors of waves are mostly ripples, which long steps damp and short ones keep.
        return 0.0
    else:
        least = max(allowance.portion, _LEAST_PORTIONS[1])
    return np.minimum(budgets, kicks / least) * (not is_doomed)


def _tails(squares: Host, stages: int) -> tuple[Host, float]:
    """From the last modes' squares: what each unknown leaves out, and the worst one's order."""
    last, before = squares[-2:].sum(axis=0), squares[:-2].sum(axis=0)
    ratios = np.sqrt(last / np.maximum(before, last + UNDERFLOW))
    tails = np.maximum(_TAIL_MARGIN * np.sqrt(last) * ratios, _LEAST_TAIL * np.sqrt(squares[-1]))
    if stages == 1:
        return np.sqrt(last), 1.0
    order = np.log(ratios[tails.argmax()] + UNDERFLOW) / np.log((stages - 1) / (stages + 1))
    return tails, float(np.clip(order, _LEAST_ORDER, stages + 1))
