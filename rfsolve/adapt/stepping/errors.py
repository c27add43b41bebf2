"""A step's errors beside what it is allowed, and their sum over a pass."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Lines, Review
from rfsolve.adapt.stepping.step import Step
from rfsolve.arrays import EPSILON, UNDERFLOW, Host

# Each step may have this share of the tolerance in time, and again in space. Most use half of it.
_SHARE = 0.7
# Errors that nothing dissipates have this much of that.
_LASTING = 0.6
# The share for what Newton's method leaves in all steps together.
_NEWTON_SHARE = 0.1
# What a polynomial leaves out is this times its last two modes and their ratio to the two before,
# and at least the second number times its last.
_TAIL_MARGIN, _LEAST_TAIL = 2.0, 0.5
# At a jump in the data, errors fall as this power of a step's length.
_LEAST_ORDER = 0.75
# While the carried error is over its budget, a step adds only its own portion of that, or at least
# so much: where most is dissipated, and with no space.
_LEAST_PORTIONS = 0.15, 0.003
# Without dissipation, this share of the budget may be spent at once, and the rest as time passes.
_ADVANCE = 0.3
# A pass that has missed is followed by one that aims at this share of the tolerance.
_AIM = 0.4


class Strictness(NamedTuple):
    """Factors on the tolerance: for what stays in a step, and for what it passes on."""

    local: float = 1.0
    in_time: float = 1.0
    in_space: float = 1.0


class Allowance(NamedTuple):
    """What one step may err by."""

    tol: float
    strictness: Strictness
    share: float
    """Its share of the span."""
    portion: float
    """Its share of the squared error, which is more in the first steps after a break."""
    progress: float
    """The share of the span that is done at its end."""

    @property
    def accuracy(self) -> float:
        """That of its iteration."""
        return max(_NEWTON_SHARE * self.tol * self.portion * self.strictness.in_time, 10 * EPSILON)

    @property
    def lasting(self) -> float:
        """The error in space that any later step may have."""
        return _SHARE * self.tol * min(self.strictness.local, self.strictness.in_space)


class Verdict(NamedTuple):
    """How many times too great a step's errors are."""

    in_time: float
    in_space: float
    order: float
    """The power of its length that the first goes as."""
    tails: Host
    """For each unknown, what its polynomial leaves out."""
    kicks: Host
    """What it passes on, from time and from space, as shares of its allowance."""
    review: Review


@dataclass
class Tally:
    """The integrals of a pass's squared errors, by unknown and in its own units."""

    local: Host | float = 0.0
    carried: Host | float = 0.0
    lost: Host | float = 0.0
    """Of the carried error, what steps have damped and the equations would not have."""
    kicks: Host | float = 0.0
    """The mean squares of those of the steps."""
    share: float = 0.0

    def judged(self, lines: Lines, step: Step, sizes: Host, allowance: Allowance) -> Verdict:
        """A step's errors, given the pass so far."""
        rule, norm, (tol, strict, share, portion, progress) = step.rule, lines.norm, allowance
        # An error that dies with its step counts only for as long as that lasts.
        allowed = _SHARE * tol * (math.sqrt(portion / share) if lines.is_dissipative else _LASTING)
        tails, order = _tails(norm.squares(step.modes[1:][-4:]) / sizes**2, rule.stages)
        stacks = np.concatenate(
            [
                step.carried[None, 0, None] + step.carried[None, rule.order :],
                step.made * (lines.indices < 2),
            ]
        )
        squares = norm.squares(stacks) / (allowed * sizes) ** 2
        carried, in_time, in_space = np.sqrt((rule.weights @ squares).max(axis=1))
        carried = math.hypot(carried, np.sqrt(self.lost / sizes**2).max() / allowed)
        kicks = (
            np.sqrt((norm.squares(step.made[:, -1] * (lines.indices == 0)) / sizes**2).max(axis=1))
            / allowed
        )
        urgencies = np.zeros(2)
        if lines.is_dissipative:
            urgencies = np.minimum(carried, kicks / max(portion, _LEAST_PORTIONS[0]))
        elif not lines.symbols[0]:
            # Not for waves: theirs are mostly ripples that long steps damp, and short ones keep.
            urgencies = np.minimum(
                carried / (_ADVANCE + progress), kicks / max(portion, _LEAST_PORTIONS[1])
            )
        review = lines.review(step, sizes)
        local = np.sqrt(review.squares.max()) / allowed
        in_time = max(
            math.hypot(tails.max() / allowed, in_time) / strict.local,
            urgencies[0],
            kicks[0] / strict.in_time,
        )
        in_space = max(
            local / strict.local, in_space / strict.local, urgencies[1], kicks[1] / strict.in_space
        )
        return Verdict(in_time, in_space, order, tails, kicks, review)

    def add(self, lines: Lines, step: Step, sizes: Host, verdict: Verdict, share: float) -> None:
        """One more step."""
        rule, squares = step.rule, lines.norm.squares
        if not lines.is_dissipative:
            # A step dissipates the square of its jump, and a wave that is gone shows no more error.
            jump = rule.backwards @ step.carried[rule.order :] * (lines.indices == 0)
            self.lost = self.lost + 2 * squares(jump)
        self.local = self.local + share * (verdict.tails**2 + verdict.review.squares) * sizes**2
        self.carried = self.carried + share * (
            squares(rule.modes @ step.carried).sum(axis=0) + self.lost
        )
        self.kicks, self.share = self.kicks + share * verdict.kicks**2, self.share + share

    def errors(self, sizes: Host) -> Host:
        """Each unknown's, over the time so far."""
        return np.asarray(np.sqrt((self.local + self.carried) / self.share) / sizes)

    def tightened(self, strictness: Strictness, sizes: Host, tol: float) -> Strictness:
        """That of a pass which should meet the tolerance."""
        local, carried = (
            np.max(np.sqrt(own / self.share) / sizes) / (_AIM * tol)
            for own in (self.local, self.carried)
        )
        kicks = np.sqrt(np.asarray(self.kicks) / self.share)
        passed = np.minimum(strictness[1:], kicks.max() / carried if carried > 1 else 1.0)
        return Strictness(strictness.local / max(local, 1.0), *passed.tolist())


def _tails(squares: Host, stages: int) -> tuple[Host, float]:
    """From the squares of the last modes: what each unknown leaves out, and the worst one's order."""
    last, before = squares[-2:].sum(axis=0), squares[:-2].sum(axis=0)
    ratios = np.sqrt(last / np.maximum(before, last + UNDERFLOW))
    tails = np.maximum(_TAIL_MARGIN * np.sqrt(last) * ratios, _LEAST_TAIL * np.sqrt(squares[-1]))
    if stages == 1:
        return np.sqrt(last), 1.0
    order = np.log(ratios[tails.argmax()] + UNDERFLOW) / np.log((stages - 1) / (stages + 1))
    return tails, float(np.clip(order, _LEAST_ORDER, stages + 1))
