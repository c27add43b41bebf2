"""The state that every kind of solve has, which is enough to report an answer or a failure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from rfsolve.adaptive.adapt import Adapter
from rfsolve.adaptive.check import Checked
from rfsolve.adaptive.diagnosis import missing_condition
from rfsolve.adaptive.mesh import Cell, Mesh, tight_window
from rfsolve.adaptive.scaling import balance
from rfsolve.adaptive.setup import Setup, Slab
from rfsolve.adaptive.singular import graded_to_bump
from rfsolve.adaptive.start import lent_functions, starting_point
from rfsolve.adaptive.survey import first_cell, first_mesh, like_earlier
from rfsolve.adaptive.system import System
from rfsolve.budget import Stuck
from rfsolve.errors import ConvergenceError
from rfsolve.geometry.partition import Split, map_leaves
from rfsolve.problem.unknowns import Unknown
from rfsolve.results.answer import Answer
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution
from rfsolve.symbolic.nodes import Node, Symbol


def answer_of(checked: Checked) -> Answer:
    """The finer of two solves."""
    checked.fine.step.expansion.plan = checked.reached.system.mesh
    return Answer(checked.fine.step.expansion, checked.error, checked.error_terms)


class Run:
    """One call of ``solve`` or ``eigs``."""

    def __init__(
        self, setup: Setup, guesses: Mapping[Symbol, Node], guess: Solution | None
    ) -> None:
        self.setup, self.guesses, self.adapter = setup, guesses, Adapter()
        window, ones = tight_window(setup), np.ones(len(setup.symbols))
        self.slab = Slab(
            setup, window, setup.relations, ones, np.zeros(len(setup.fields)), totals=setup.totals
        )
        self.cell = first_cell(setup, window)
        is_alike = guess is not None and guess.domain.extent.axes == setup.extent.axes
        plan = getattr(guess.functions, "plan", None) if guess and is_alike else None
        self.earlier: Mesh | None = plan if isinstance(plan, Cell | Split) else None
        """The cells that the guess lends."""
        self.lent = lent_functions(setup, guess) if guess and is_alike else None
        """The guess itself, if it will do as a start."""
        self.partial: Answer | None = None
        """The answer so far, if it covers only a part of the time."""

    def mesh(self) -> Mesh:
        """The cells to start from."""
        mesh = first_mesh(self.setup, self.cell)
        if self.earlier:
            return like_earlier(self.setup, mesh, self.earlier)
        for bump in self.slab.bumps:
            mesh = map_leaves(mesh, partial(graded_to_bump, self.setup, bump=bump))
        return mesh

    def start(self) -> Functions:
        """The functions to start from, with the fields' scales set to suit them."""
        start = self.lent or starting_point(self.slab, self.cell, self.guesses)
        if len(self.setup.fields) > 1:
            balance(System(self.slab, self.cell), start)
        return start

    def solution(self, answer: Answer, unknowns: Sequence[Unknown] = ()) -> Solution:
        """An answer as the user gets it, for the problem's unknowns and maybe some more."""
        setup = self.setup
        return answer.solution(setup.problem, setup.steps, setup.budget.seconds(), unknowns)

    def failure(self, stuck: Stuck) -> ConvergenceError:
        """The error to raise: what was reached, where the trouble is, and what to change."""
        best, latest = self.adapter.best, self.adapter.latest
        answer, reached = self.partial or (best and Answer(*best)), "no solution was reached"
        if answer:
            reached = f"the error is about {answer.error:.1e}"
            if (until := answer.expansion.until) is not None:
                reached += f" up to t = {until:.6g}"
            elif answer.error <= self.setup.tol:
                reached += ", but no check has confirmed it"
        place = f" The trouble is greatest in {latest.worst_place()}." if latest else ""
        hint = f" Note that {missing}." if (missing := missing_condition(self.setup)) else ""
        return ConvergenceError(
            f"tol = {self.setup.tol:g} was not met ({reached}): {stuck}.{place}{hint}",
            self.solution(answer) if answer else None,
        )
