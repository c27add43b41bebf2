"""One pass through time: trying steps, judging them, and changing the mesh."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from rfsolve.adapt.stepping.allowance import Allowance, Strictness
from rfsolve.adapt.stepping.course import Course, Pilot
from rfsolve.adapt.stepping.errors import Tally, Verdict
from rfsolve.adapt.stepping.events import Events
from rfsolve.adapt.stepping.flares import Flare
from rfsolve.adapt.stepping.growth import GrowthBound
from rfsolve.adapt.stepping.iteration import Store
from rfsolve.adapt.stepping.lines import Lines, Remeshed
from rfsolve.adapt.stepping.pace import Pace
from rfsolve.adapt.stepping.passage import Passage
from rfsolve.adapt.stepping.reach import Reach, too_fine
from rfsolve.adapt.stepping.record import Guide, Record
from rfsolve.adapt.stepping.runaway import Runaway
from rfsolve.adapt.stepping.sizes import Moments, Outlook
from rfsolve.adapt.stepping.step import Start, Step, first_start, take_step
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.budget import Stuck
from rfsolve.context import Best
from rfsolve.discrete.radau import Radau, radau
from rfsolve.progress import report
from rfsolve.results.answer import FOURIER, Answer

logger = logging.getLogger("rfsolve")

# After so many failures at one time, a step of one stage is tried, by damped Newton steps.
_CAUTION = 2
# The shortest step is this share of the span, and so many roundings of the time.
_SHORTEST, _ROUNDINGS = 1e-22, 64
# It need not meet its allowance in time, but only so many in a row may be that short.
_MOST_CORNERED = 8
# A step with more corrections does not grow.
_LABORIOUS = 20
# So many times its allowance, which is the most that a step may ever err by.
_CREDIT = 1.7
# A pass restarts if it is doomed within this share of the span, and by so many times its excess.
_EARLY, _EARLY_MARGIN = 0.1, 3.0
# A step that overlooked a feature ran through it too fast, so later ones keep this share of it.
_AFTER_OVERSIGHT = 0.25
# A step does not follow the fields if its last two modes hold this share of their variance.
_ROUGH = 0.1
# So many steps show the size of an oscillation better than that one does.
_TYPICAL_STEPS = 8
# A pass is given up once its error is so great that no strictness would help.
_HOPELESS = 1e3 / EPSILON**0.5


class Pass:
    """One pass through time."""

    def __init__(
        self, course: Course, lines: Lines, outlook: Outlook, strictness: Strictness
    ) -> None:
        evolution, self._course, self._context = course.evolution, course, course.context
        self.outlook, self._strictness, self._may_foresee = outlook, strictness, not outlook.whole
        self._first, self._last = evolution.span
        self._pace, self.tally = Pace(evolution.span, evolution.breaks), Tally()
        self._record = Record(evolution, course.rule.stages, course.context.budget)
        self._store = Store(lines, course.context)
        self._given = self._start = first_start(lines, self._first)
        """As the last step left it, and as the lines admit it."""
        self._guide: Guide | None = None
        self._credit, self._reach = 1.0, Reach(self._last, course.context.budget)
        self._is_direct, self._is_aliased, self._cornered = True, False, 0
        self._growth = GrowthBound(evolution.span, course.rule, outlook.growth)
        self._events, self._until = Events(evolution, course.context.tol), np.inf
        """The switches, and where the next step must stop for one."""
        self._passage = Passage(course.context.tol)
        self.runaway, self.foldings = Runaway(evolution), 0.0
        """Those by which a disturbance may have grown."""
        self.past: Moments | None = None
        self.opening = lines
        """Those of the first step."""
        self.is_blind = False
        """Whether it has stopped for growing waves, which only the new ``opening`` holds."""
        if course.follower:
            course.follower.begin()

    @property
    def is_finished(self) -> bool:
        """Whether the last instant was reached."""
        return self._start.time >= self._last

    def sizes(self) -> Host:
        """What errors are relative to, over the time so far."""
        assert self.past is not None
        return replace(self.outlook, whole=None, glimpse=None).sizes(self.past)

    def answer(self) -> Answer:
        """The solution so far."""
        functions, errors = self._record.trajectories()
        error, functions.plan = float(self.tally.errors(self.sizes()).max()), self.opening.plan
        return Answer(functions, error, [errors], formulation=self._course.formulation)

    @property
    def time(self) -> float:
        """The instant that it has reached."""
        return self._start.time

    def note(self) -> None:
        """Keep its answer."""
        if self.past:
            self._context.best = Best(self.answer, float(self.tally.errors(self.sizes()).max()))

    def run(self, may_restart: bool) -> Strictness | None:
        """March to the end, or until the errors that are carried along have swamped all.

        If it is seen early to be doomed, stop with a strictness to restart with.
        """
        if self._may_foresee and self._store.lines.is_dissipative:
            self._foresee()
        while not self.is_finished:
            self._context.budget.require()
            time = self._start.time
            stop = self._pilot.stop(time, min(self._pace.stop(time), self._until))
            self._until = np.inf
            shortest = _SHORTEST * (self._last - self._first) + _ROUNDINGS * np.spacing(abs(stop))
            self._cornered = self._cornered + 1 if stop - time < shortest else 0
            if self._cornered > _MOST_CORNERED:
                raise self._events.dead_end(time) or self._dead_end()
            stop = min(max(stop, time + shortest), self._pace.barrier(time))
            allowance = self._allowance(time, stop)
            if not (step := self._attempt(stop, allowance)):
                logger.debug("t = %g: a step of %.2e failed", time, stop - time)
                self._pace.failed(stop - time)
                self._guide = None
            elif length := self._events.sooner(self._store.lines, step):
                self._until, self._guide = time + length, None
            elif not self._overlooks(step) and (verdict := self._judge(step, allowance)):
                if holding := step.linearised.gain.holding:
                    # Their seeds are already lost, and a band that opens late may go on spreading.
                    self.opening, self.is_blind = holding(self.opening, time > self._first), True
                    break
                lines, is_early = self._store.lines, allowance.progress < _EARLY
                is_lasting = lines.is_dissipative and not lines.is_linear and verdict.is_doomed
                if may_restart and is_early and is_lasting:
                    return self._strictness.opening(stop, _EARLY_MARGIN * verdict.budgets)
                assert self.past is not None
                if may_restart and not lines.is_dissipative and lines.symbols[0]:
                    self._pace_errors(self.outlook.sizes(self.past))
                if sooner := self.tally.foreseen(self._strictness, self.outlook.sizes(self.past)):
                    return sooner
                if not self.tally.errors(self.past.spreads()[1] + UNDERFLOW).min() < _HOPELESS:
                    break
        return None

    def _pace_errors(self, sizes: Host) -> None:
        """Once, early on: the phase errors of waves add up, and would cost a second pass."""
        means = self.tally.means
        is_due = len(means) > _TYPICAL_STEPS and means[-2][0] < _EARLY <= means[-1][0]
        if is_due and means[0][0] <= _EARLY / 2:
            self._strictness = self.tally.paced(self._strictness, sizes, self._context.tol)

    def _foresee(self) -> None:
        """Where breaks keep the first steps short, take the sizes from one step across them all."""
        if 2 * self._pace.barrier(self._first) < self._first + self._last:
            allowance = self._allowance(self._first, self._last)
            if step := self._attempt(self._last, allowance):
                whole = self._known(step.rule, step.states, allowance)
                self.outlook = replace(self.outlook, whole=whole)

    def _allowance(self, start: float, stop: float) -> Allowance:
        span, strictness, pace = self._last - self._first, self._strictness, self._pace
        return Allowance(
            self._context.tol,
            strictness.local,
            strictness.at(start, stop),
            (stop - start) / span,
            pace.portion(stop - start),
            (stop - self._first) / span,
            pace.onset(start, stop),
            self._growth.rate * span,
        )

    def _known(self, rule: Radau, states: Host, allowance: Allowance) -> Moments:
        """The moments so far, with a step's states at its nodes."""
        lines = self._store.lines
        if allowance.onset < 1:
            states = states * np.where(lines.indices == 2, allowance.onset, 1.0)
        return Moments.of(lines.norm, states, rule.weights, allowance.share).after(self.past)

    def _sizes(self, known: Moments, allowance: Allowance) -> Host:
        """What a step's errors are relative to."""
        return self.outlook.sizes(known) / self.outlook.weights(allowance.onset)

    @property
    def _pilot(self) -> Pilot:
        return Pilot(self._course, lambda: self._store.lines, self._move)

    def _overlooks(self, step: Step) -> bool:
        """Whether a step has passed something narrow in the unknowns. If so, prepare another."""
        lines, lookout = self._store.lines, self._course.lookout
        # Of a switch that the shortest step crosses, the near side is only a sliver.
        if not lookout or (self._cornered and self._events.is_crossing):
            return False
        functions = self._record.trial(lines, step)
        if not (missed := lookout.missed(functions.windows(), functions.jets, self._context.tol)):
            return False
        stop = self._pilot.clear_of(missed, step.start, step.stop)
        if stop == step.stop and lines is self._store.lines:
            return False
        if (share := (stop - step.start) / step.length) < 1:
            self._pace.missed(step.length, max(share, _AFTER_OVERSIGHT))
            self._passage.begin(lines, step, missed, stop)
        self._until = stop
        return True

    def _attempt(self, stop: float, allowance: Allowance) -> Step | None:
        start, lines, rule = self._start, self._store.lines, self._course.rule
        self._store.expire(stop - self._growth.shelf_life)
        has_stores = any(rate.is_store for rate in self._course.evolution.rates.values())
        accuracy = allowance.accuracy(has_stores or not lines.is_dissipative)

        is_at_pole = self._course.has_pole and start.time == self._first

        def sizes(rule: Radau, states: Host) -> Host:
            return self._sizes(self._known(rule, states, allowance), allowance)

        def tried(rule: Radau) -> Step | None:
            guide = None if lines.is_constant and self._is_direct else self._guide
            guess = (
                guide.increments(rule, start, stop, lines.norm)
                if guide and rule.stages > 1
                else 0.0
            )
            return take_step(
                self._store,
                rule,
                start,
                stop,
                guess,
                partial(sizes, rule),
                accuracy,
                is_at_pole,
                bool(self._course.lookout),
            )

        is_cautious = self._pace.failures >= _CAUTION and not lines.is_linear
        return tried(rule) or (tried(radau(1, rule.order)) if is_cautious else None)

    def _judge(self, step: Step, allowance: Allowance) -> Verdict | None:
        """Accept a step and return its verdict, or else shorten it or refine."""
        lines, pace, (resolvents, gain, *_) = self._store.lines, self._pace, step.linearised
        self._is_direct, self._guide = (
            resolvents.is_direct,
            Guide(step.start, step.length, step.modes),
        )
        self._growth.rate = gain.rate
        if self._is_outgrown(step, allowance):
            return None
        allowance = self._allowance(step.start, step.stop)
        self._look_ahead(step, known := self._known(step.rule, step.states, allowance), allowance)
        verdict = self.tally.judged(lines, step, sizes := self._sizes(known, allowance), allowance)
        verdict = verdict._replace(
            in_time=self._passage.excess(lines, step, sizes, verdict.in_time)
        )
        in_time, in_space = verdict.in_time, verdict.in_space
        in_time = min(in_time, 1.0) if self._cornered else in_time
        logger.debug(
            "%.3f s: t = %g, a step of %.2e with %d x %d unknowns and %d corrections: "
            "excess %.2g in time, %.2g in space",
            *(self._context.budget.seconds(), step.start, step.length, *step.states.shape),
            *(step.iteration.corrections, in_time, in_space),
        )
        # One step may overdraw, if the last one did not: that is cheaper than taking it twice.
        if is_accepted := max(in_time, in_space) <= self._credit:
            self._growth.revise(lines, step, (flare := self._flare(step)).peaks)
            if self._is_outgrown(step, allowance):
                return None
            # A seed is wrong by the foldings of a step in which its rate leaps.
            is_costly = self._growth.rate * step.length > allowance.tol and bool(lines.symbols[0])
            if flare.leap is not None and is_costly:
                self._until, self._guide = flare.leap, None
                return None
        is_long = in_time > in_space or pace.confirms(step.start, step.length, in_time)
        factor = pace.factor(
            step.start, step.length, verdict.in_time, verdict.order, lines.is_dissipative
        )
        if is_accepted:
            self._credit = _CREDIT if max(in_time, in_space) <= 1 and lines.is_dissipative else 1.0
            self._accept(step, sizes, verdict, allowance, known)
            is_laborious = step.iteration.corrections > _LABORIOUS
            pace.passed(step.stop, step.length, min(factor, 1.0) if is_laborious else factor)
        elif is_long:
            pace.missed(step.length, factor)
        else:
            pace.length = step.length
        pace.length = min(pace.length, self._growth.longest(allowance))
        if self._is_direct and lines.symbols[0] and (is_accepted or is_long):
            pace.snap(step.length, lines.is_constant, lines.is_dissipative)
        self._reach.require(lines, step, verdict, sizes, pace.since)
        if not self.is_finished and (is_accepted or in_time <= in_space):
            self._remesh(step, verdict, sizes, allowance.lasting if is_accepted else None)
        return verdict if is_accepted else None

    def _flare(self, step: Step) -> Flare:
        if not (flares := self._course.flares):
            return Flare([])
        if self._course.formulation == FOURIER:
            # Waves have no cells to sample, and a look costs them little.
            return Flare([*range(len(step.rule.checks))])
        return flares.within(self._record.trial(self._store.lines, step), step.stencils[1].times)

    def _is_outgrown(self, step: Step, allowance: Allowance) -> bool:
        """Whether a step is too long for the growth. If so, prepare another."""
        if is_outgrown := self._growth.forbids(step, allowance):
            self._pace.length, self._guide = self._growth.longest(allowance), None
        return is_outgrown

    def _look_ahead(self, step: Step, known: Moments, allowance: Allowance) -> None:
        """Learn the sizes to come from a long step, even one that is not accepted."""
        lines = self._store.lines
        if self._may_foresee and allowance.share > 0.5 and lines.is_dissipative:
            is_rough = lines.norm.squares(step.modes[-2:]).sum(axis=0) > _ROUGH * known.variances
            self._is_aliased = bool(is_rough.any()) and self._course.evolution.has_timed_data
            self.outlook = replace(self.outlook, whole=known)
        elif self._may_foresee and self.outlook.whole:
            # That step may have had no node in a brief load.
            is_aliased = self._is_aliased and len(self.tally.history) >= _TYPICAL_STEPS
            whole = self.outlook.whole.including(known)
            self.outlook = replace(self.outlook, whole=whole, is_aliased=is_aliased)
        if not lines.is_dissipative and lines.symbols[0]:
            # Beside its own first moments, a start from rest is never resolved.
            farthest = max(self.outlook.glimpse or known, known, key=lambda own: own.share)
            self.outlook = replace(self.outlook, glimpse=farthest)

    def _remesh(self, step: Step, verdict: Verdict, sizes: Host, lasting: float | None) -> None:
        """Prepare for the next step, which may have a ``lasting`` error; or to repeat this one."""
        lines = self._store.lines
        self._context.place = "" if lasting else lines.place(verdict.review)
        if new := lines.remeshed(step, verdict.review, verdict.in_space, lasting):
            self._move(new)
        elif not lasting:
            raise too_fine(lines, step, verdict, sizes)
        if lasting and not self._pace.since:
            lines = self._store.lines
            if (later := lines.between(step.stop, self._pace.barrier(step.stop))) is not lines:
                self._store = Store(later, self._context)
            self._admit(self._given)
            self._guide = None

    def _accept(
        self, step: Step, sizes: Host, verdict: Verdict, allowance: Allowance, known: Moments
    ) -> None:
        lines = self._store.lines
        lines.require_sound(step, sizes)
        self.opening = self.opening if self.past else lines
        shares = allowance.share * self.outlook.weights(allowance.onset) ** 2
        self.tally.add(lines, step, sizes, verdict, shares)
        self._record.add(lines, step, verdict.review)
        self._passage.advance(lines, step)
        if follower := self._course.follower:
            follower.advance(lines, step, self._start.is_fresh)
        self._given = self._start = self._events.carried(lines, step, self._start)
        self.past, self.foldings = known, self.foldings + self._growth.rate * step.length
        report(f"t = {step.stop:.4g}", known.share)
        if not (lines.is_linear or self.is_finished):
            means = step.states[-1] * lines.norm.levels.any(axis=0)
            peak, barrier = means[np.abs(means).argmax()], self._pace.barrier(step.stop)
            self.runaway.note(step.stop, self._growth.rate, peak, barrier)

    def _move(self, new: Remeshed) -> None:
        """Go on with another mesh."""
        (time, values, errors, _), guide = self._given, self._guide
        self._store = Store(new.lines, self._context)
        if follower := self._course.follower:
            follower.move(new)
        states = new.transfer(np.vstack([values, errors, *([guide.modes] if guide else [])]))
        values, errors, modes = np.split(states, [len(values), 2 * len(values)])
        errors[0] += new.loss
        if self.past:
            self._admit(Start(time, values, errors, True))
        else:
            self._given = self._start = first_start(new.lines, time)
        self._guide = guide and guide._replace(modes=modes)

    def _admit(self, given: Start) -> None:
        """Start afresh from the nearest state that the lines admit."""
        values, errors = given.values.copy(), given.errors.copy()
        values[0], error = self._store.lines.admissible(given.values[0], given.time)
        errors[0] += error
        self._given, self._start = given, Start(given.time, values, errors, True)

    def _dead_end(self) -> Stuck:
        time = self._start.time
        if self._pace.failures and self.runaway.limit is None:
            return Stuck(
                f"no step from t = {time:.6g} settles, however short: look there for a value at "
                "which the equations are NaN, infinite or degenerate"
            )
        return Stuck(f"no step is short enough for how fast the solution changes at t = {time:.6g}")
