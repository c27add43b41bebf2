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
from rfsolve.solvers.fitting.transient.shooting import Shooting
from rfsolve.solvers.fitting.transient.shot import Shot
from rfsolve.symbolic.nodes import Jet

# A descent leaves a step of up to so many times its marches' tolerance, for a stricter one to take.
_LEFT = 20.0
# Each horizon is so many times as far as the last, and the first has so many spare readings.
_GROWTH, _SPARE_READINGS = 3.0, 2
# Within a horizon, a step is worth a march if it changes the readings by this share of their size,
# and any step must change them by so many deviations of the noise for each number.
_WORTHWHILE, _SIGNIFICANT = 0.1, 2.0
# The horizons are lost if a misfit that is not noise is still this share of the readings' size.
_LOST = 0.3
# A number is on a plateau if doubling it would change the readings by less than this of their size.
_FLAT = 0.03
# It is then scaled by the first factor, or far out by its square, so many times at most.
_LEAP, _MOST_LEAPS = 10.0, 8
# Ordinary equations get so many random starts, whose coefficients are off by about this factor.
_RANDOM_STARTS, _SCATTER = 8, 10.0
# A poor fit is believed once so many starts have led to it.
_AGREEING = 3
# The tolerance, the seconds and the bytes for a fit of the whole span that only gives a start.
_WHOLE_SPAN = 1e-2, 4.0, 2e8


def settled(shot: Shot, second: Host | None = None, is_rough: bool = False) -> Minimum[Shot]:
    """The minimum downhill, as nearly as its marches can tell."""
    return descend(shot, _LEFT * shot.shooting.tol, FIRST_RADIUS, second, is_rough, shot.blur)


def search(shooting: Shooting, is_dissipative: bool) -> Minimum[Shot] | None:
    """The least minimum, from starts that are tried until one is believable."""
    found: Minimum[Shot] | None = None
    ends: list[Shot] = []
    for start in filter(None, _starts(shooting, is_dissipative, ends)):
        other = settled(start, is_rough=True)
        if not other.is_settled and other.point.explains_the_data and not _flat(other.point):
            other = settled(other.point, other.second)
        ends.append(other.point)
        if not found or other.cost < (BETTER if found.is_settled else 1 / BETTER) * found.cost:
            found = other
        if found.is_settled and _is_believable(found.point, ends):
            break
    return found and settled(found.point, found.second)


def _is_believable(shot: Shot, ends: list[Shot]) -> bool:
    """The better a fit, the fewer descents need have ended at it."""
    agreeing = (
        np.linalg.norm([(e.numbers - shot.numbers) * shot.scales for e in ends], axis=1) < SAME
    ).sum()
    is_stated = any(m.noise is not None for m in shot.problem.measurements)
    is_doubtful = is_stated or _flat(shot) or shot.undetermined
    needed = 1 + bool(is_doubtful) if shot.explains_the_data else _AGREEING
    return _is_plausible(shot) or bool(agreeing >= needed)


def _is_plausible(shot: Shot) -> bool:
    """Whether it will be, once the step that is left has been taken."""
    return shot.are_noise(shot.misfits + shot.jacobian @ shot.model.full)


def _starts(shooting: Shooting, is_dissipative: bool, ends: list[Shot]) -> Iterator[Shot | None]:
    """Given where the descents so far ended. What forgets its past has few local minima."""
    guess = shooting.first_numbers
    if not is_dissipative:
        yield _by_horizons(shooting, guess)
    if is_ordinary := not shooting.evolution.stated.domain.extent.solid:
        yield _from_whole_span(shooting)
    yield (first := shooting.attempt(guess))
    if first and _flat(ends[-1]):
        yield _off_plateaus(ends[-1])
    if first and ends[-1].undetermined:
        yield _along_valley(ends[-1])
    if is_dissipative:
        yield _by_horizons(shooting, guess)
    if not is_ordinary:
        yield _from_whole_span(shooting)
    for _ in range(_RANDOM_STARTS * is_ordinary):
        powers = shooting.context.rng.normal(size=len(guess)) * ~shooting.are_loads
        yield _by_horizons(shooting, guess * _SCATTER**powers)


def _by_horizons(shooting: Shooting, numbers: Host) -> Shot | None:
    """Fit ever more of the record. Over a short time the misfit is nearly linear in the numbers."""
    problem, (first, last) = shooting.evolution.stated, shooting.evolution.span
    times = np.sort(np.concatenate([m.points[:, 0] for m in problem.measurements]))
    times, near = times[times > first], None
    count = len(numbers) + _SPARE_READINGS
    while count < len(times) and (time := float(times[count - 1])) < last:
        if not (shot := shooting.until(time).attempt(numbers, near)):
            return None
        size = float(np.linalg.norm(shot.magnitudes))
        blur = max(_WORTHWHILE * size, _insignificant(shot))
        found = descend(shot, 0.0, FIRST_RADIUS, is_rough=True, blur=blur)
        if not found.is_settled or _is_lost(found.point):
            return None
        near = found.point
        is_significant = near.model.pull > _insignificant(near)
        numbers = near.after(is_significant * near.model.step(FIRST_RADIUS)[0])
        farther = first + _GROWTH * (time - first)
        count = int(
            max(times.searchsorted(time, "right") + 1, times.searchsorted(farther, "right"))
        )
    return shooting.attempt(numbers, near)


def _is_lost(shot: Shot) -> bool:
    is_stated = all(m.noise is not None for m in shot.problem.measurements)
    is_far = np.linalg.norm(shot.misfits) > _LOST * np.linalg.norm(shot.magnitudes)
    return bool(is_stated and is_far and not _is_plausible(shot))


def _insignificant(shot: Shot) -> float:
    """The pull that noise could have, if that is what no step would remove."""
    count, freedom = len(shot.numbers), max(len(shot.misfits) - len(shot.numbers), 1)
    variance = max(shot.misfits @ shot.misfits - shot.model.pull**2, 0.0) / freedom
    is_stated = all(m.noise is not None for m in shot.problem.measurements)
    return float(_SIGNIFICANT * np.sqrt(count * (min(variance, 1.0) if is_stated else variance)))


def _flat(shot: Shot) -> list[int]:
    """The coefficients that are so far out, or so small, as to have next to no effect."""
    candidates = np.flatnonzero(shot.numbers * ~shot.shooting.are_loads).tolist()
    return [j for j in candidates if _effect(shot, j) < _FLAT]


def _off_plateaus(shot: Shot) -> Shot | None:
    """With those put back to their guesses, and scaled by decades until they have some."""
    numbers, flat = shot.numbers.copy(), _flat(shot)
    numbers[flat] = shot.shooting.first_numbers[flat]
    found = shot.shooting.attempt(numbers, shot)
    for j in flat:
        if found and j in _flat(found):
            found = _scaled(found, j, 1 / _LEAP) or _scaled(found, j, _LEAP) or found
    return found


def _effect(shot: Shot, j: int) -> float:
    return float(shot.effects[j] * abs(shot.numbers[j]))


def _scaled(shot: Shot, j: int, factor: float) -> Shot | None:
    """With one number scaled until it has some effect; None if that only fades."""
    along = np.arange(len(shot.numbers)) == j
    for _ in range(_MOST_LEAPS):
        effect = _effect(shot, j)
        ratio = factor ** (1 + (effect < _FLAT / _LEAP))
        further = shot.shooting.attempt(shot.numbers * ratio**along, shot)
        if not further or _effect(further, j) >= _FLAT:
            return further
        if effect > shot.shooting.tol and _effect(further, j) < effect:
            break
        shot = further
    return None


def _along_valley(shot: Shot) -> Shot | None:
    """Scale the coefficients together, unseen by the readings, until those determine them."""
    amounts = shot.numbers * ~shot.shooting.are_loads
    if len(scaled := np.flatnonzero(amounts)) < 2:
        return None
    columns, powers = (shot.jacobian * amounts)[:, scaled], np.zeros(len(amounts))
    powers[scaled] = np.linalg.eigh(columns.T @ columns)[1][:, 0]
    for leap in range(1, _MOST_LEAPS // 2 + 1):
        for ratio in _LEAP**leap, _LEAP**-leap:
            further = shot.shooting.attempt(shot.numbers * ratio**powers, shot)
            if further and not further.undetermined:
                return further
    return None


def _from_whole_span(shooting: Shooting) -> Shot | None:
    """At the numbers of a rough fit of all times at once, whose fields start from the data."""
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
    return shooting.attempt(answer.expansion.jets(wanted, extent.somewhere[None])[:, 0])
