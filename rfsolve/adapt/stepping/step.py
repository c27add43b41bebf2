"""One step, and its error by defect correction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.iteration import Iteration, Store
from rfsolve.adapt.stepping.lines import Linearised, Lines, Norm
from rfsolve.arrays import EPSILON, UNDERFLOW, Host
from rfsolve.discrete.radau import Radau, Stencil

# The error that a step commits is at most this times the response to its defect.
_DEFECT_MARGIN = 2.0
# In nonlinear ordinary equations, whose estimates may cancel by chance, it counts so many times.
_LUMPED_MARGIN = 2.5
# At a pole of the data it is this, since the checks miss nearly as much as the nodes do.
_POLE_MARGIN = 12.0
# Errors in space have no known shape. A nonlinear problem may amplify the true one so much more.
_UNSIGNED_MARGIN = 1.4
# A jump leaves modes of equal size, and a smooth start a last one below this share of the first.
_SMOOTH = 0.03
# The accuracy of those responses.
_ERROR_ACCURACY = 0.05


class Start(NamedTuple):
    """The state and its lower derivatives at some time, and their errors."""

    time: float
    values: Host
    errors: Host
    is_fresh: bool
    """Whether what has no rate may jump here: at first, at a break, and on a new mesh."""


@dataclass(frozen=True, eq=False)
class Step:
    """A stack that meets the equations, with stacks for its error."""

    start: float
    stop: float
    stencils: list[Stencil]
    iteration: Iteration
    stack: Host
    carried: Host
    """All the error that spreads: inherited, and made in this step."""
    made: Host
    """At the nodes, that which this step makes in time, and by each of its loads in space."""

    @property
    def length(self) -> float:
        """In time."""
        return self.stop - self.start

    @property
    def rule(self) -> Radau:
        """That of its stages."""
        return self.iteration.rule

    @property
    def linearised(self) -> Linearised:
        """What solved it."""
        return self.iteration.factors.linearised

    @cached_property
    def states(self) -> Host:
        """At the nodes."""
        return np.asarray(self.stack[0] + self.stack[self.rule.order :])

    @cached_property
    def modes(self) -> Host:
        """The coefficients of its polynomial."""
        return np.asarray(self.rule.modes @ self.stack)

    def response(self, loads: Host) -> Host:
        """The increments that some rows at each node would cause."""
        return self.iteration.response(loads, _ERROR_ACCURACY)

    def end(self) -> Start:
        """What the next step starts from."""
        values, errors = self.rule.ends(np.array([self.stack, self.carried]), self.length)
        return Start(self.stop, values, errors, False)


def first_start(lines: Lines, time: float) -> Start:
    """The initial values. Their rounding is an error too, which growth may make the greatest."""
    (values, errors), norm = lines.start(), lines.norm
    level = norm.members @ np.sqrt(norm.squares(values[0])) @ norm.levels
    errors[0] += EPSILON * (level + np.abs(values[0])) * norm.weights.any(axis=1)
    return Start(time, values, errors, True)


def take_step(
    store: Store,
    rule: Radau,
    start: Start,
    stop: float,
    guess: Host | float,
    sizes: Callable[[Host], Host],
    accuracy: float,
    is_at_pole: bool,
    is_wary: bool,
) -> Step | None:
    """From a guess at the increments; None if the iteration fails."""
    lines, stencils, size = store.lines, rule.stencils(start.time, stop), start.values.shape[1]
    iteration = Iteration(store, rule, stencils, stop - start.time, sizes, accuracy, is_wary)
    stacks = np.zeros((2, rule.order + rule.stages, size))
    stacks[:, : rule.order], stacks[0, rule.order :] = (start.values, start.errors), guess
    if not iteration.converge(stacks):
        return None
    (stack, carried), resolvents = stacks, iteration.factors.linearised.resolvents
    has_multipliers = (lines.indices == 2).any()
    leading = rule.leading @ stack[rule.order :] * (lines.indices == 2)
    if has_multipliers and start.is_fresh and _starts_smoothly(rule.modes @ stack, lines):
        _reconcile(stack, rule, lines.indices, is_consistent=True)
    else:
        release(stack, rule, lines.indices, start.is_fresh)
    defects = rule.projection @ lines.rows(stencils[1])(stack[None], resolvents)[0]
    margin = _POLE_MARGIN if is_at_pole else _DEFECT_MARGIN
    loads = np.array([margin * defects, *lines.loads(stack, stencils, resolvents)])
    if not np.isfinite(responses := -iteration.response(loads, _ERROR_ACCURACY)).all():
        return None
    made, weights = np.zeros((len(loads), *stack.shape)), iteration.weights * (lines.indices == 0)
    made[0, rule.order :] = responses[0]
    if not lines.is_constant:
        unseen = _unseen(rule.modes @ stack, lines.norm) * (lines.indices == 0)
        sign = np.copysign(1.0, (carried[0] + carried[-1] + made[0, -1]) * weights @ unseen)
        made[0, rule.order :] += sign * np.outer(rule.nodes, unseen)
    carried += made[0] * (1.0 if lines.is_linear or lines.symbols[0] else _LUMPED_MARGIN)
    may_grow = not lines.is_linear or iteration.factors.linearised.gain.rate > 0
    for own, response in zip(made[1:], responses[1:], strict=True):
        # These have no true sign. Where few modes grow, they must not cancel the rest by chance.
        if may_grow and (carried[0] + carried[-1]) * weights @ response[-1] < 0:
            response = -response
        own[rule.order :] = response
        carried[rule.order :] += response * (1.0 if lines.is_linear else _UNSIGNED_MARGIN)
    if has_multipliers or start.is_fresh:
        for own in [carried, *made] if has_multipliers else [carried]:
            _reconcile(own, rule, lines.indices)
    if has_multipliers and start.is_fresh and rule.stages > 1:
        # Part of what was taken for an impulse was the multipliers' own last mode.
        shares = _explained(leading, (rule.modes @ stack)[:-2], lines.norm)
        mistaken = np.outer(rule.impulse, leading * ((lines.norm.weights > 0) @ shares))
        for own in carried, made[0]:
            own[rule.order :] += mistaken
    at_nodes = made[:, :1] + made[:, rule.order :]
    return Step(start.time, stop, stencils, iteration, stack, carried, at_nodes)


def _unseen(modes: Host, norm: Norm) -> Host:
    """The error at a step's end that one Jacobian for all of it cannot show.

    That is the defect times the last mode of its Green's function, which decays as the state's do.
    """
    squares = norm.squares(modes[1:])
    decays = np.sqrt(squares[-1] / (squares.sum(axis=0) + UNDERFLOW))
    return np.asarray(modes[-1] * ((norm.weights > 0) @ decays))


def _starts_smoothly(modes: Host, lines: Lines) -> bool:
    """Whether the last mode of what has rates shows no jump at the start."""
    own = modes * (lines.indices == 0)
    first, last = lines.norm.squares(own[[1, -1]])
    is_decaying = len(modes) > 3 and np.all(last <= _SMOOTH**2 * first)
    return bool(is_decaying and np.all(_explained(own[-1], own[:-1], lines.norm) >= 1))


def _explained(last: Host, lower: Host, norm: Norm) -> Host:
    """For each unknown, the share of a mode that the decay of the lower ones explains."""
    before, latest, taken = np.sqrt(norm.squares(np.array([*lower[-2:], last])))
    expected = _DEFECT_MARGIN * latest * np.minimum(latest / (before + UNDERFLOW), 1.0)
    return np.asarray(np.minimum((expected + UNDERFLOW) / (taken + UNDERFLOW), 1.0))


def release(stack: Host, rule: Radau, indices: Host, is_fresh: bool) -> None:
    """Let go of the first values that a converged stack need not keep."""
    if is_fresh:
        _reconcile(stack, rule, indices)
    elif (indices == 2).any():
        _restart(stack, rule, indices == 2)


def _reconcile(stack: Host, rule: Radau, indices: Host, is_consistent: bool = False) -> None:
    """Start what may jump from its own stages, and take the impulse out of any multipliers.

    With those, the rest may break their constraints at first, unless they are known not to.
    """
    increments, is_multiplier = stack[rule.order :], indices == 2
    if is_multiplier.any() and rule.stages > 1:
        increments -= np.outer(rule.impulse, rule.leading @ increments * is_multiplier)
    _restart(stack, rule, (indices > 0) | (is_multiplier.any() and not is_consistent))


def _restart(stack: Host, rule: Radau, is_chosen: Host) -> None:
    """Take some entries' first values from their own stages."""
    jumps = (rule.backwards @ stack[rule.order :]) * is_chosen
    stack[0] += jumps
    stack[rule.order :] -= jumps
