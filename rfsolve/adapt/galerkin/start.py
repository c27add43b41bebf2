"""Where Newton's method starts: at the guesses, or else at constants that suit the conditions."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from rfsolve.adapt.galerkin.newton import correction, factorise
from rfsolve.adapt.galerkin.norms import norms
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.context import Context
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.functions import projected
from rfsolve.discrete.galerkin.kernel import Sampled, Site, Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.stabilisation import Stabilisation
from rfsolve.discrete.galerkin.system import System
from rfsolve.symbolic import nodes
from rfsolve.symbolic.nodes import ZERO, Node, Symbol
from rfsolve.symbolic.program import Program, stack

_CANDIDATES = np.append(0.0, np.outer(2.0 ** np.arange(-40, 60), [1, -1]))
# The cells, or faces, of each site on which those are tried.
_TRIED = 4
# An extension is no start if the correction after it is so many times the step before.
_OVERSHOOT = 30.0
# The shares of the way back to the start that are tried for a state that is out of range.
_RETREATS = 4.0 ** np.arange(-5, 1)
# A tilt as a fraction of a flat state, and the multiples of the response on it that are tried.
_TILT, _MULTIPLES = 1e-6, np.append(0.0, 4.0 ** np.arange(-50, 30))


def first_state(system: System, guesses: Mapping[Symbol, Node], context: Context) -> Host:
    """A state from a graph for some of the symbols."""
    space, form = system.space, system.form
    levels = _levels(system, guesses)
    program = Program(
        [guesses.get(s, nodes.constant(levels[i])) for i, s in enumerate(form.fields)]
    )

    def values_at(site: Site) -> Host:
        coordinates = {axis: site.points[:, axis].ravel() for axis in range(form.dimension)}
        values = stack(program(coordinates), site.points[:, 0].size)
        return (
            np.nan_to_num(values).reshape(len(values), len(site.cells), -1).swapaxes(0, 1)[:, None]
        )

    anywhere = dict(enumerate(space.cells.inner[:1].T))
    numbers = stack(Program([guesses.get(s, ZERO) for s in form.numbers])(anywhere), 1)[:, 0]
    state: Host = projected(space, values_at, numbers[None])[0]
    with_true_means(system, state)
    numbers = space.parts(state[None])[2]
    if any(guesses[s].axes for s in form.fields[: form.traced] if s in guesses):
        return state
    # Without the round-off of a projection, which would hide a diffusivity that vanishes.
    channels = space.lifted(state[None])[0] * (np.arange(space.modes) == 0)
    channels[:, np.arange(channels.shape[1]) % (form.dimension + 1) > 0] = 0.0
    slopes = [part.slopes(system.inputs(part, channels, numbers)) for part in system.interior]
    if Stabilisation(space, slopes).is_degenerate:
        return _balanced(system, _tilted(system, state, context.rng), context)
    if _is_singular(system, state, slopes):
        return _searched(system, _tilted(system, state, context.rng), context)
    # A lone field's extension stays within its data. In a system it may drive the others far.
    if len(form.fields) == 1 and not guesses and (steps := _steps(system, state, context)):
        factors, values, fluxes, rest = steps
        for extension in values + fluxes * values.any(), values:
            after = norms(space, correction(factors, state + extension)).max()
            if after <= _OVERSHOOT * norms(space, values + fluxes + rest).max():
                return np.asarray(state + extension)
    return state


def with_true_means(system: System, state: Host) -> None:
    """Give the mean behind each integral in a state its true value."""
    space, form, numbers = system.space, system.form, system.space.parts(state[None])[2]
    for row, total in enumerate(form.problem.totals):
        excess = system.totals(space.lifted(state[None])[0], numbers)[0, row]
        sites = (part.site for part in system.sums[row])
        measure = sum(np.broadcast_to(s.weights, s.points[:, 0].shape).sum() for s in sites)
        numbers[0, form.numbers.index(total.jets[-1].payload.symbol)] += excess / measure


def on_first_branch(system: System, state: Host) -> Space:
    """The space of a form that cannot leave a state's side of each pole.

    Newton's method would step across one, to roots that mean nothing.
    """
    space, form = system.space, system.form
    if not form.denominators.outputs:
        return space
    values = system.evaluate(form.denominators, state)
    return Space(
        form.on_branch(1.0 * (values.min(axis=1) > 0) - (values.max(axis=1) < 0)), space.traces
    )


def admissible(system: System, state: Host, anchor: Callable[[], Host]) -> Host:
    """A state, drawn towards another as far as it takes for the laws to be finite."""
    if system.form.is_linear or np.isfinite(system.evaluate(system.form.interior, state)).all():
        return state
    safe = anchor()
    for share in _RETREATS:
        if np.isfinite(
            system.evaluate(system.form.interior, trial := state + share * (safe - state))
        ).all():
            break
    return np.asarray(trial)


def limited(system: System, state: Host) -> Host:
    """A state, drawn towards its mean in each cell whose laws are not finite."""
    space, state = system.space, state.copy()
    cells, numbers = space.parts(state)[0], space.parts(state[None])[2]
    mean = np.zeros_like(cells[0])
    mean[:, 0] = np.average(cells[..., 0], axis=0, weights=space.cells.volumes)
    for share in _RETREATS:
        channels, is_finite = space.lifted(state[None])[0], np.empty(len(cells), bool)
        for part in system.interior:
            stores = part.with_kernel(part.kernel.stores)
            values = (system.outputs(own, channels, numbers) for own in (part, stores))
            is_finite[part.site.cells] = np.isfinite(np.hstack([*values])).all(axis=(1, 2, 3))
        if is_finite.all():
            break
        cells[~is_finite] += share * (mean - cells[~is_finite])
    return state


def _steps(
    system: System, state: Host, context: Context
) -> tuple[Factorization, Host, Host, Host] | None:
    """Newton's step in parts: for linear conditions with values, other linear ones, the rest."""
    space, form = system.space, system.form
    if not (factors := factorise(system, state, 0.0, context)):
        return None
    kinds = np.full(space.size, 2)
    for part, tangent in zip(system.boundaries, factors.at.boundary, strict=True):
        valued = {row for row, k in tangent.slopes if not k % (form.dimension + 1)}
        own = [
            row not in valued if form.conditions[n].is_linear else 2
            for row, n in enumerate(part.active)
        ]
        space.parts(kinds)[1][part.rim.modes[part.rim.modes >= 0]] = own
    loads = -system.residual(state[None], factors.at)
    try:
        values, fluxes, rest = factors.solve(loads * (kinds == np.arange(3)[:, None]))
    except np.linalg.LinAlgError:
        # A constraint may have no slope at the start, as ∫u² = 1 has none at rest.
        return None
    return factors, values, fluxes, rest


def _is_singular(system: System, state: Host, interior: list[Slopes]) -> bool:
    """Whether a slope is not finite at a flat state, or a condition has none, as dn(u)³ at rest."""
    found = [slope for own in interior for slope in own.values()]
    form, (cells, _, numbers) = system.form, system.space.parts(state)
    inputs = form.at_rest(dict(zip(form.numbers, numbers.tolist(), strict=False)))
    for field, level in enumerate(cells[0, :, 0]):
        inputs[field * (form.dimension + 1)] = np.full((1, 1, 1), level)
    for part in system.boundaries:
        slopes = part.sampled.slopes(inputs)
        found += slopes.values()
        if set(range(len(part.active))) - {row for (row, _), own in slopes.items() if np.any(own)}:
            return True
    return not all(np.isfinite(slope).all() for slope in found)


def _tilted(system: System, flat: Host, rng: np.random.Generator) -> Host:
    """A faint tilt, on which a flux that degenerates at a flat state is elliptic."""
    (cells, _, numbers), mesh = system.space.parts(flat[None]), system.space.cells.mesh
    sizes = _TILT * np.where(cells.any(axis=(1, 3)), np.abs(cells).max(axis=(1, 3)), 1.0)[0]
    slopes = sizes[:, None] * rng.uniform(0.5, 1, (len(sizes), len(mesh.lower.T))) / mesh.widths[0]

    def values_at(site: Site) -> Host:
        return np.asarray(slopes @ (site.points - mesh.lower[0, :, None]))[:, None]

    return np.asarray(flat + projected(system.space, values_at, 0 * numbers)[0])


def _balanced(system: System, state: Host, context: Context) -> Host:
    """A start from a Jacobian of no true size.

    The extension does not depend on that size. Of the response to the loads, the multiple that
    balances them is taken.
    """
    if not (steps := _steps(system, state, context)):
        return state
    space, (factors, values, fluxes, response) = system.space, steps
    states = state + values + fluxes + np.outer(_MULTIPLES, response)
    inner = space.boundary_start
    works = system.residual(states, factors.at)[:, :inner] @ response[:inner]
    return np.asarray(states[np.argmax(np.sign(works) != np.sign(works[0]))])


def _searched(system: System, state: Host, context: Context) -> Host:
    """The extension, and the multiple of the rest of the step at which corrections turn back."""
    if not (steps := _steps(system, state, context)):
        return state
    factors, values, fluxes, response = steps
    states = state + values + fluxes + np.outer(_MULTIPLES, response)
    is_past = factors.solve(system.residual(states, factors.at)) @ response > 0
    return np.asarray(states[np.argmax(is_past)])


def _levels(system: System, guesses: Mapping[Symbol, Node]) -> Host:
    """For a scalar, the mean of its given values; else what best meets the nonlinear equations."""
    form, width = system.form, system.form.dimension + 1
    sums, zeros = np.zeros((2, len(form.fields))), form.at_rest()
    for part in system.boundaries:
        values, slopes = part.sampled.values(zeros), part.sampled.slopes(zeros)
        weights = (part.rim.site.weights * part.rim.areas[:, None])[:, None]
        for (row, k), slope in slopes.items():
            condition = form.conditions[part.active[row]] if row < form.traced else None
            if condition and condition.is_linear and not k % width and k < width * form.traced:
                is_alone = all(
                    jet.payload.symbol == form.fields[k // width] for jet in condition.jets
                )
                sums[:, k // width] += is_alone * np.array(
                    [-(weights * values[row] / slope).sum(), weights.sum()]
                )
    is_scalar = np.array([len(symbol.owner.symbols) == 1 for symbol in form.fields])
    levels = np.nan_to_num(is_scalar * sums[0] / sums[1], posinf=0.0, neginf=0.0)
    is_free = is_scalar & (sums[1] == 0) & (np.arange(len(levels)) < form.traced)
    is_free &= [symbol not in guesses for symbol in form.fields]
    if is_free.any():
        levels[is_free] = _best_constant(system, levels, is_free)
    return np.asarray(levels)


def _best_constant(system: System, levels: Host, is_free: Host) -> float:
    """The power of two that best meets the nonlinear relations, such as T⁴ = 300⁴; else zero."""
    form, width = system.form, system.form.dimension + 1
    inputs = form.at_rest()
    for field, level in enumerate(levels):
        inputs[field * width] = (
            _CANDIDATES[None, :, None] if is_free[field] else np.full((1, 1, 1), level)
        )
    misfits = np.zeros(len(_CANDIDATES))
    parts = [(system.interior[0], slice(0, None, width))]
    parts += ((part.sampled, slice(form.traced)) for part in system.boundaries)
    for part, rows in parts:
        if not part.kernel.is_linear:
            few = Sampled(part.kernel, part.site.take(slice(_TRIED)))
            squares = few.stacked(few.values(inputs)[rows], len(misfits)) ** 2
            misfits += np.log(np.nan_to_num(squares.mean(axis=(0, 3)), nan=np.inf) + UNDERFLOW).sum(
                axis=0
            )
    return float(_CANDIDATES[np.argmax(misfits <= misfits.min() + 1e-3)])
