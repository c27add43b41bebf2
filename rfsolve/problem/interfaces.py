"""Refusing derivatives across jumps that cells cannot follow."""

from rfsolve.errors import ProblemError
from rfsolve.geometry.branches import is_opaque
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.sweep import MOST_SWEPT_DIMENSIONS
from rfsolve.geometry.switches import switch_levels
from rfsolve.problem.problem import Problem
from rfsolve.problem.rows import Relation, describe_point
from rfsolve.problem.switching import find_jump, tests_in
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import ONE, PIECEWISE, TIME, UNKNOWN, ZERO, Node, Symbol


def require_known_jumps(problem: Problem) -> None:
    """Raise unless each jump under a derivative is a fixed interface of the whole domain."""
    for equation in (relation for relation in problem.relations if relation.is_interior):
        graphs = nodes.walk([equation.residual], nodes.Lacking(PIECEWISE))
        marks = [node for node in graphs if node.op is nodes.across]
        _require_linear_deltas(problem, equation, marks)
        is_partial = any(patch.mask is not ONE for patch in equation.region.patches)
        for quantity, axis in dict.fromkeys((m.args[1], m.args[2].payload) for m in marks):
            for test in (t for t in tests_in(quantity) if _switches_along(t, axis)):
                if not _is_interface(test, problem.domain.extent):
                    _require_no_jump(problem, equation, quantity, test)
                elif is_partial and quantity.traits & UNKNOWN:
                    raise ProblemError(
                        f"{equation} has a material interface, so it must hold in the whole "
                        "domain: choose between equations with rf.where"
                    )


def _require_linear_deltas(problem: Problem, equation: Relation, marks: list[Node]) -> None:
    """Raise if the derivative of a jump in the data stands in a nonlinear function."""
    slot = nodes.jet(Symbol("", ()))
    for mark in (own for own in marks if not equation.is_linear):
        slopes = partial(nodes.substitute([equation.residual], {mark: slot}), slot)
        if slot not in nodes.unknown_jets(slopes):
            continue
        (data,) = nodes.substitute([mark.args[1]], dict.fromkeys(equation.jets, ZERO))
        for test in (t for t in tests_in(data) if _switches_along(t, mark.args[2].payload)):
            if (point := find_jump(data, test, problem.domain.interior)) is not None:
                raise ProblemError(
                    f"near {describe_point(problem.domain.extent, point)} a derivative of the data "
                    f"is a delta function, and {equation} is not linear in it: smooth the data, or "
                    "state an obstacle as a penalty"
                )


def _is_interface(test: Node, extent: Extent) -> bool:
    """Whether cells can follow the surface on which a test changes."""
    if not extent.solid or extent.solid.dimension > MOST_SWEPT_DIMENSIONS:
        return False
    is_fixed = TIME not in test.axes and not test.traits & UNKNOWN
    return is_fixed and not any(is_opaque(level) for level in switch_levels([test]))


def _require_no_jump(problem: Problem, equation: Relation, quantity: Node, test: Node) -> None:
    if (point := find_jump(quantity, test, problem.domain.interior)) is not None:
        place = (
            "" if test.traits & UNKNOWN else f" near {describe_point(problem.domain.extent, point)}"
        )
        cause = (
            "and the impulse that this makes in time cannot be stepped"
            if test.axes == {TIME} and not test.traits & UNKNOWN
            else "but a material interface must be a fixed formula of at most three space "
            "coordinates"
        )
        raise ProblemError(
            f"{equation} differentiates across a jump{place}, {cause}: smooth the jump, with "
            "np.tanh for instance"
        )


def _switches_along(test: Node, axis: int) -> bool:
    return TIME in test.axes if axis == TIME else bool(test.axes - {TIME})
