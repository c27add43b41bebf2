"""The march from the first instant to the last, and again more strictly if its error is too great."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.lines import Lines, Remeshed, Review
from rfsolve.adapt.stepping.sizes import Moments, Outlook
from rfsolve.adapt.stepping.step import Start, Step, Stepper
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.context import Best, Context
from rfsolve.discrete.radau import Radau, modes_at, radau
from rfsolve.problem.evolution import Evolution
from rfsolve.progress import report
from rfsolve.results.answer import Answer
from rfsolve.results.trajectory import Stretch, Trajectory

logger = logging.getLogger("rfsolve")

_SHARE = 0.35
_MOST_PASSES = 5


def stages_for(tol: float, has_space: bool) -> int:
    digits = -math.log10(tol)
    return int(np.clip(2 * round(0.4 * digits + (0.9 if has_space else 2)), 4, 10))


def march(evolution: Evolution, lines: Lines, breaks: Host, formulation: str, context: Context) -> Answer:
    rule = radau(stages_for(context.tol, bool(lines.symbols[0])), evolution.order)
    outlook, strictness = Outlook(evolution.stated), np.ones(3)
    for _ in range(_MOST_PASSES):
        current = March(evolution, rule, breaks, outlook, strictness, context)
        try:
            current.run(lines)
        finally:
            if current.outlook.past:
                context.best = Best(partial(current.answer, formulation), current.error)
        logger.debug("pass: error %.1e, of which %s", current.error, current.parts())
        if current.error <= context.tol and current.is_finished:
            return current.answer(formulation)
        outlook = replace(outlook, whole=current.outlook.past if current.is_finished else None)
        strictness = strictness * np.minimum(1, 0.4 * context.tol / (current.parts() + UNDERFLOW))
    raise Stuck("errors grow too fast in time for float64: loosen tol, or shorten the span")


class Excess(NamedTuple):
    time: float
    order: float
    space: float
    allowed: float
    tails: Host
    review: Review


class March:
    def __init__(self, evolution, rule, breaks, outlook, strictness, context):
        self._evolution, self._rule, self._context = evolution, rule, context
        self.outlook, self._strictness = outlook, strictness
        self._first, self._last = evolution.span
        self._span, self._ends = self._last - self._first, np.append(breaks, self._last)
        self.time = self._first
        self._stretches: list[tuple[Stretch, Stretch]] = []
        self._times, self._coefficients = [self._first], []
        self._squares = 0.0
        self._lost = 0.0
        self._kicks = np.zeros(2)
        self._since = 0

    @property
    def is_finished(self):
        return self.time >= self._last

    def parts(self):
        """Local, carried by time, carried by space."""
        sizes = replace(self.outlook, whole=None).sizes(None, self._units)
        local, carried = np.sqrt(self._squares / self.outlook.past.share / sizes**2).max(axis=1)
        return np.append(local, carried * self._kicks / (self._kicks.max() + UNDERFLOW))

    @property
    def error(self):
        sizes = replace(self.outlook, whole=None).sizes(None, self._units)
        return float(np.sqrt(self._squares.sum(axis=0) / self.outlook.past.share / sizes**2).max())

    def run(self, lines):
        rule, context, tol = self._rule, self._context, self._context.tol
        self._stepper = Stepper(lines, rule, context)
        values = lines.start()
        start = Start(self.time, values, 0 * values, True)
        length, guide, may_grow = self._span, None, True
        while not self.is_finished:
            lines = self._stepper.lines
            stop = self._stop(length)
            length = stop - self.time
            if length < 1e-15 * self._span + 64 * np.spacing(abs(stop)):
                raise Stuck(f"the solution blows up or is singular at t = {self.time:.6g}")
            share = length / self._span
            portion = share + 4 / (len(self._ends) * (self._since + 4) * (self._since + 5))
            fleeting = math.sqrt(portion / share) if lines.is_dissipative else 1.0

            def sizes_of(states, units):
                return self.outlook.sizes(Moments.of(lines.norm, states, rule.weights, share), units)

            accuracy = max(0.1 * tol * portion * self._strictness[1], 10 * EPSILON)
            step = self._stepper.step(start, stop, self._guess(guide, start, stop), sizes_of, accuracy)
            if step is None:
                logger.debug("t = %g, step %.2e failed", self.time, length)
                length, may_grow, guide = length / 4, False, None
                continue
            units = step.factors.resolvents.units
            present = Moments.of(lines.norm, step.states, rule.weights, share)
            longest = _growth_limit(rule, tol * self._strictness[1]) / (step.factors.resolvents.growth + UNDERFLOW)
            if length > 1.3 * longest:
                length, guide = longest, None
                continue
            if not self.outlook.whole and share > 0.5 and lines.is_dissipative:
                self.outlook = replace(self.outlook, whole=present.after(self.outlook.past))
            sizes = self.outlook.sizes(present, units)
            excess = self._excess(step, sizes, portion, fleeting)
            logger.debug(
                "%.3f s: t = %g, step %.2e, size %d, %d corrections: time %.2g (order %.1f), space %.2g",
                context.budget.seconds(), self.time, length, step.stack.shape[1], step.corrections, excess.time, excess.order, excess.space,
            )
            guide = Guide(step.start, step.length, step.modes)
            factor = float(np.clip((0.5 / (excess.time + UNDERFLOW)) ** (1 / excess.order), 1 / 32, 8))
            if excess.time > 1 and excess.space < 30 * excess.time:
                length, may_grow = self._rung(length * min(factor, 0.7)), False
                continue
            is_accepted = excess.space <= 1 and excess.time <= 1
            if is_accepted:
                self._accept(step, excess, sizes, present, units)
                start = step.end()
                wanted = min(length * (factor if may_grow else min(factor, 1)), longest)
                if step.corrections > 20:
                    wanted = min(wanted, length)
                length, may_grow = self._rung(wanted, length), True
                if stop in self._ends:
                    start, self._since, guide = start._replace(is_fresh=True), 0, None
                if self.is_finished:
                    break
            new = lines.remeshed(step, excess.review, excess.space, excess.allowed)
            if new:
                self._close()
                self._stepper = Stepper(new.lines, rule, context)
                values = new.transfer(start.values) if self.time > self._first else new.lines.start()
                start = Start(self.time, values, new.transfer(start.errors), True)
                guide = guide and guide._replace(modes=new.transfer(guide.modes))
            elif not is_accepted:
                raise Stuck("too fine")

    def _rung(self, wanted, length=None):
        if self._stepper.lines.is_constant and self._stepper.lines.symbols[0]:
            return self._span / 2 ** math.ceil(math.log2(self._span / wanted) - 0.15)
        return length if length and 0.9 * length <= wanted < 1.4 * length and self._stepper.lines.symbols[0] else wanted

    def _stop(self, length):
        barrier = float(self._ends[np.searchsorted(self._ends, self.time, "right")])
        left = barrier - self.time
        if left < 1.2 * length:
            return barrier
        return self.time + (left / 2 if left < 1.6 * length else length)

    def _guess(self, guide, start, stop):
        rule = self._rule
        if guide is None or self._stepper.lines.is_linear:
            return np.zeros((rule.stages, start.values.shape[1]))
        fractions = (start.time + (stop - start.time) * np.append(0.0, rule.nodes) - guide.start) / guide.length
        table = modes_at(fractions, rule.stages)
        if fractions[-1] > 1 + 1e-9:
            terms = np.sqrt(self._stepper.lines.norm.squares(guide.modes[1:]))
            terms = (terms / (terms.max(axis=0) + UNDERFLOW)).max(axis=1) * np.abs(table[-1, 1:])
            table[:, 1 + terms.argmin() :] = 0.0
            return (table[1:] - table[0]) @ guide.modes
        return table[1:] @ guide.modes - start.values[0]

    def _excess(self, step, sizes, portion, fleeting):
        lines, rule = self._stepper.lines, self._rule
        norm, allowed = lines.norm, _SHARE * self._context.tol * fleeting
        modes = norm.squares(step.modes[-4:]) / sizes**2
        last, before = modes[2:].sum(axis=0), modes[:2].sum(axis=0)
        ratios = np.minimum(np.sqrt(last / (before + UNDERFLOW)), 1.0)
        tails = np.maximum(2 * np.sqrt(last) * ratios, 0.5 * np.sqrt(modes[3]))
        errors = norm.squares(step.stencil.derivatives[0] @ np.array([step.carried, step.in_time, step.in_space])) / sizes**2
        carried, in_time, in_space = np.sqrt((rule.weights @ errors).max(axis=1))
        carried = math.hypot(carried, np.sqrt((self._lost / sizes**2).max()))
        review = lines.review(step, sizes, self.time == self._first)
        local = np.sqrt(review.squares.max())
        kicks = np.sqrt(errors[1:, -1].max(axis=1))
        budget = allowed * (1 if lines.is_dissipative else 0.3 + (step.stop - self._first) / self._span)
        urgency = np.minimum(carried / budget, kicks / (allowed * max(portion, 0.01)))
        self._kick = kicks
        worst = ratios[tails.argmax()]
        order = np.clip(np.log(worst + UNDERFLOW) / np.log((rule.stages - 1) / (rule.stages + 1)), 0.75, rule.stages + 1)
        strict = self._strictness
        time = max(math.hypot(tails.max(), in_time) / (allowed * strict[0]), urgency[0], kicks[0] / (allowed * strict[1]))
        space = max(local / (allowed * strict[0]), urgency[1], in_space / (allowed * strict[2]))
        return Excess(time, float(order), space, allowed * min(strict[0], strict[2]), tails, review)

    def _accept(self, step, excess, sizes, present, units):
        rule, lines = self._rule, self._stepper.lines
        norm = lines.norm
        errors = rule.modes @ step.carried
        if not lines.is_dissipative:
            self._lost = self._lost + 2 * norm.squares(rule.backwards @ step.carried[rule.order :]) * LOST
        carried = norm.squares(errors).sum(axis=0) + self._lost
        local = (excess.tails**2 + excess.review.squares) * sizes**2
        self._squares = self._squares + present.share * np.array([local, carried])
        self._kicks += self._kick
        self.outlook, self._units = self.outlook.then(present), units
        errors[-1] += step.modes[-1] * 0.5
        errors[:-1] += rule.weights * modes_at(rule.nodes, rule.stages - 1).T @ excess.review.roughness
        self._coefficients.append((step.modes, errors))
        self._times.append(step.stop)
        self.time, self._since = step.stop, self._since + 1
        self._context.budget.hold(self, 2 * step.modes.size)
        report(f"t = {self.time:.4g}", (self.time - self._first) / self._span)

    def _close(self):
        if self._coefficients:
            times, both = np.array(self._times), zip(*self._coefficients, strict=True)
            self._stretches.append(tuple(self._stepper.lines.stretch(times, np.array(own)) for own in both))
            self._times, self._coefficients = [self.time], []

    def answer(self, formulation):
        self._close()
        stated = dict(zip(self._evolution.spatial.symbols, self._evolution.stated.symbols, strict=True))
        fields, numbers = ([stated[s] for s in own] for own in self._stepper.lines.symbols)
        until = None if self.is_finished else self.time
        functions, errors = (Trajectory(fields, numbers, own, until) for own in zip(*self._stretches, strict=True))
        return Answer(functions, self.error, [errors], formulation=formulation)


LOST = 1.0


class Guide(NamedTuple):
    start: float
    length: float
    modes: Host


def _growth_limit(rule: Radau, tol: float) -> float:
    s = rule.stages
    constant = math.factorial(s) * math.factorial(s - 1) / math.factorial(2 * s) / math.factorial(2 * s - 1)
    return min((0.01 * tol / constant) ** (1 / (2 * s)), 0.8 * s)
