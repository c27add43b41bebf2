"""One step, and its error by defect correction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.stepping.iteration import Iteration, Store
from rfsolve.adapt.stepping.lines import Linearised, Norm
from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.radau import Radau, Stencil

# The error that a step commits is at most this times the response to its defect.
_DEFECT_MARGIN = 2.0
# Errors in space have no known shape. A nonlinear problem may amplify the true one so much more.
_UNSIGNED_MARGIN = 1.4
# The accuracy of that response.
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


def take_step(
    store: Store,
    rule: Radau,
    start: Start,
    stop: float,
    guess: Host | float,
    sizes: Callable[[Host], Host],
    accuracy: float,
) -> Step | None:
    """From a guess at the increments; None if the iteration fails."""
    lines, stencils, size = store.lines, rule.stencils(start.time, stop), start.values.shape[1]
    iteration = Iteration(store, rule, stencils, stop - start.time, sizes, accuracy)
    stacks = np.zeros((2, rule.order + rule.stages, size))
    stacks[:, : rule.order], stacks[0, rule.order :] = (start.values, start.errors), guess
    if not iteration.converge(stacks):
        return None
    (stack, carried), resolvents = stacks, iteration.factors.linearised.resolvents
    has_multipliers = (lines.indices == 2).any()
    leading = rule.leading @ stack[rule.order :] * (lines.indices == 2)
    release(stack, rule, lines.indices, start.is_fresh)
    defects = rule.projection @ lines.rows(stencils[1])(stack[None], resolvents)[0]
    loads = np.array([_DEFECT_MARGIN * defects, *lines.loads(stack, stencils, resolvents)])
    if not np.isfinite(responses := -iteration.response(loads, _ERROR_ACCURACY)).all():
        return None
    made, weights = np.zeros((len(loads), *stack.shape)), iteration.weights * (lines.indices == 0)
    made[0, rule.order :] = responses[0]
    if not lines.is_constant:
        unseen = _unseen(rule.modes @ stack, lines.norm) * (lines.indices == 0)
        sign = np.copysign(1.0, (carried[0] + carried[-1] + made[0, -1]) * weights @ unseen)
        made[0, rule.order :] += sign * np.outer(rule.nodes, unseen)
    carried += made[0]
    for own, response in zip(made[1:], responses[1:], strict=True):
        # These have no true sign. Where few modes grow, they must not cancel the rest by chance.
        if not lines.is_linear and (carried[0] + carried[-1]) * weights @ response[-1] < 0:
            response = -response
        own[rule.order :] = response
        carried[rule.order :] += response * (1.0 if lines.is_linear else _UNSIGNED_MARGIN)
    if has_multipliers or start.is_fresh:
        for own in [carried, *made] if has_multipliers else [carried]:
            _reconcile(own, rule, lines.indices)
    if has_multipliers and start.is_fresh and rule.stages > 1:
        mistaken = np.outer(rule.impulse, _smooth_part(leading, rule.modes @ stack, lines.norm))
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


def _smooth_part(leading: Host, modes: Host, norm: Norm) -> Host:
    """How much of the last mode, which was taken for an impulse, the others' decay explains."""
    before, last, taken = np.sqrt(norm.squares(np.array([*modes[-4:-2], leading])))
    expected = _DEFECT_MARGIN * last * np.minimum(last / (before + UNDERFLOW), 1.0)
    return np.asarray(
        leading * ((norm.weights > 0) @ np.minimum(expected / (taken + UNDERFLOW), 1.0))
    )


def release(stack: Host, rule: Radau, indices: Host, is_fresh: bool) -> None:
    """Let go of the first values that a converged stack need not keep."""
    if is_fresh:
        _reconcile(stack, rule, indices)
    elif (indices == 2).any():
        _restart(stack, rule, indices == 2)


def _reconcile(stack: Host, rule: Radau, indices: Host) -> None:
    """Start what may jump from its own stages, and take the impulse out of any multipliers.

    With those, the first values of the rest may break their constraints too.
    """
    increments, is_multiplier = stack[rule.order :], indices == 2
    if is_multiplier.any() and rule.stages > 1:
        increments -= np.outer(rule.impulse, rule.leading @ increments * is_multiplier)
    _restart(stack, rule, (indices > 0) | is_multiplier.any())


def _restart(stack: Host, rule: Radau, is_chosen: Host) -> None:
    """Take some entries' first values from their own stages."""
    jumps = (rule.backwards @ stack[rule.order :]) * is_chosen
    stack[0] += jumps
    stack[rule.order :] -= jumps
