"""Finding the valley of the least misfit, by rough marches from several kinds of start."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.errors import ProblemError
from rfsolve.solvers.fitting.marquardt import FIRST_RADIUS, Minimum, descend
from rfsolve.solvers.fitting.misfit import BETTER, SAME
from rfsolve.solvers.fitting.transient.shot import Shooting, Shot
from rfsolve.symbolic.nodes import Jet

# A descent leaves a step of up to so many times its marches' tolerance, for a stricter one to take.
_LEFT = 20.0
# Each horizon is so many times as far as the last, and the first has so many spare readings.
_GROWTH, _SPARE_READINGS = 3.0, 2
# Within a horizon, a step is worth a march if it changes the readings by this share of their size,
# and any step must change them by so many deviations of the noise for each number.
_WORTHWHILE, _SIGNIFICANT = 0.1, 2.0
# A number is on a plateau if doubling it would change the readings by less than this of the misfit.
_FLAT = 0.1
# It is then scaled by this factor, so many times at most, until the cost rises by this factor.
_LEAP, _MOST_LEAPS, _RISE = 10.0, 16, 1.05
# The tolerance, the seconds and the bytes for a fit of the whole span that only gives a start.
_WHOLE_SPAN = 1e-2, 10.0, 2e8


def settled(shot: Shot, second: Host | None = None) -> Minimum[Shot]:
    """The minimum downhill, as nearly as its marches can tell."""
    return descend(shot, _LEFT * shot.shooting.tol, FIRST_RADIUS, second, blur=shot.blur)


def search(shooting: Shooting, is_dissipative: bool) -> Minimum[Shot] | None:
    """The least minimum, from starts that are tried until one is believable."""
    found: Minimum[Shot] | None = None
    for start in filter(None, _starts(shooting, is_dissipative)):
        other, earlier = settled(start), found
        if not found or other.cost < BETTER * found.cost:
            found = other
        best = found.point
        is_confirmed = earlier and _distance(earlier.point, other.point) < SAME
        is_stated = any(m.noise is not None for m in best.problem.measurements)
        if found.is_settled and (
            _is_plausible(best) or (best.explains_the_data and (is_confirmed or not is_stated))
        ):
            break
    return found


def _is_plausible(shot: Shot) -> bool:
    """Whether it will be, once the step that is left has been taken."""
    return shot.are_noise(shot.misfits + shot.jacobian @ shot.model.full)


def _distance(shot: Shot, other: Shot) -> float:
    return float(np.linalg.norm((other.numbers - shot.numbers) * shot.scales))


def _starts(shooting: Shooting, is_dissipative: bool) -> Iterator[Shot | None]:
    """What forgets its past has few local minima, and there the guess comes first."""
    guess = shooting.first_numbers
    if not is_dissipative and len(guess):
        yield _by_horizons(shooting, guess)
    first = shooting.attempt(guess)
    yield (scaled := first and _off_plateaus(first))
    if not len(guess):
        return
    if is_dissipative or scaled is not first:
        yield _by_horizons(shooting, scaled.numbers if scaled else guess)
    if (numbers := _from_whole_span(shooting)) is not None:
        yield shooting.attempt(numbers)


def _by_horizons(shooting: Shooting, numbers: Host) -> Shot | None:
    """Fit ever more of the record. Over a short time the misfit is nearly linear in the numbers."""
    problem, (first, last) = shooting.evolution.stated, shooting.evolution.span
    times = np.sort(np.concatenate([m.points[:, 0] for m in problem.measurements]))
    times, near = times[times > first], None
    count = len(numbers) + _SPARE_READINGS
    while count < len(times) and (time := float(times[count - 1])) < last:
        if not (shot := shooting.until(time).attempt(numbers, near)):
            return None
        blur = max(_WORTHWHILE * float(np.linalg.norm(shot.magnitudes)), _insignificant(shot))
        near = descend(shot, 0.0, FIRST_RADIUS, is_rough=True, blur=blur).point
        is_significant = near.model.pull > _insignificant(near)
        numbers = near.numbers + is_significant * near.model.step(FIRST_RADIUS)[0]
        farther = first + _GROWTH * (time - first)
        count = int(
            max(times.searchsorted(time, "right") + 1, times.searchsorted(farther, "right"))
        )
    return shooting.attempt(numbers, near)


def _insignificant(shot: Shot) -> float:
    """The pull that noise could have, if that is what no step would remove."""
    count, freedom = len(shot.numbers), max(len(shot.misfits) - len(shot.numbers), 1)
    variance = max(shot.misfits @ shot.misfits - shot.model.pull**2, 0.0) / freedom
    is_stated = all(m.noise is not None for m in shot.problem.measurements)
    return float(_SIGNIFICANT * np.sqrt(count * (min(variance, 1.0) if is_stated else variance)))


def _off_plateaus(shot: Shot) -> Shot:
    """Scale by decades each number that is so far out as to have next to no effect."""
    for j in range(len(shot.numbers)):
        effect = np.linalg.norm(shot.jacobian[:, j] * shot.numbers[j])
        is_flat = shot.numbers[j] and effect < _FLAT * np.linalg.norm(shot.misfits)
        if not is_flat or shot.explains_the_data or shot.are_noise(shot.misfits):
            continue
        is_downwards = shot.misfits @ shot.jacobian[:, j] * shot.numbers[j] >= 0
        for factor in (1 / _LEAP, _LEAP) if is_downwards else (_LEAP, 1 / _LEAP):
            lowest = min(_scaled(shot, j, factor), key=_cost)
            if _cost(lowest) < BETTER * _cost(shot):
                shot = lowest
                break
    return shot


def _scaled(shot: Shot, j: int, factor: float) -> Iterator[Shot]:
    """With one number scaled again and again, until the cost rises."""
    yield shot
    least, along = _cost(shot), np.eye(len(shot.numbers))[j]
    for _ in range(_MOST_LEAPS):
        further = shot.moved(along * shot.numbers * (factor - 1))
        if not further or _cost(further) > _RISE * least:
            return
        yield (shot := further)
        least = min(least, _cost(shot))


def _cost(shot: Shot) -> float:
    return float(shot.misfits @ shot.misfits)


def _from_whole_span(shooting: Shooting) -> Host | None:
    """The numbers of a rough fit of all times at once, whose fields start from the data."""
    from rfsolve.solvers.collocation.solve import by_least_squares

    (tol, *limits), evolution = _WHOLE_SPAN, shooting.evolution
    budget, extent = shooting.context.budget, evolution.stated.domain.extent
    context = replace(shooting.context, tol=tol, budget=budget.part(*limits), best=None)
    try:
        answer = by_least_squares(evolution.stated, None, shooting.guesses, None, None, context)
    except (Stuck, ProblemError):
        budget.require()
        return None
    wanted = [Jet(symbol, ()) for symbol in evolution.held]
    return np.asarray(answer.expansion.jets(wanted, extent.somewhere[None])[:, 0])
