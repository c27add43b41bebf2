"""What lies ahead of every pass, and the steps and cells that overlook none of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rfsolve.adapt.stepping.audit import Watch
from rfsolve.adapt.stepping.flares import Flares
from rfsolve.adapt.stepping.lines import Follower, Lines, Remeshed
from rfsolve.context import Context
from rfsolve.discrete.radau import Radau
from rfsolve.problem.evolution import Evolution
from rfsolve.problem.narrow.narrows import Narrows
from rfsolve.problem.narrow.search import Lookout


@dataclass(frozen=True)
class Course:
    """What all passes have in common."""

    evolution: Evolution
    rule: Radau
    watches: list[Watch]
    narrows: Narrows
    """Those of the data that change in time."""
    lookout: Lookout
    flares: Flares
    has_pole: bool
    """Whether a load is infinite at the first instant."""
    formulation: str
    context: Context
    follower: Follower | None


@dataclass(frozen=True)
class Pilot:
    """Shortens the steps of a pass, and moves it to finer cells, where something is narrow."""

    course: Course
    lines: Callable[[], Lines]
    move: Callable[[Remeshed], None]

    def stop(self, time: float, stop: float) -> float:
        """The end of a step that overlooks no pulse, on a mesh that overlooks no bump."""
        stop, tol = self.clear_of(self.course.narrows, time, stop), self.course.context.tol
        for watch in self.course.watches:
            while (samples := watch.samples(time, stop)).stop > samples.start:
                pulse = watch.pulse(samples, self.course.rule, time, stop, tol)
                if pulse is not None and time < pulse < stop:
                    stop = pulse
                elif watch.points.shape[1] > 1 and (new := self.lines().seeing(watch, samples)):
                    self.move(new)
                else:
                    break
        return stop

    def clear_of(self, narrows: Narrows, time: float, stop: float) -> float:
        """The end of a step that is not too long for some features, on cells not too wide."""
        if not len(narrows.lower):
            return stop
        starts, is_ahead = narrows.lower[:, 0], narrows.upper[:, 0] > time
        stop = float(np.maximum(starts, time + narrows.widths[:, 0])[is_ahead].min(initial=stop))
        met = narrows.take(is_ahead & (starts < stop)).in_space()
        if np.isfinite(met.widths).any() and (new := self.lines().around(met)):
            self.move(new)
        return stop
