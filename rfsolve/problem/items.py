"""The statements that a Problem is made of, beside bare equations."""

from dataclasses import dataclass
from typing import Any

from rfsolve.errors import ProblemError, named
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.symbolic import nodes
from rfsolve.symbolic.expression import Equation, Expr, as_expr, axis_of


@dataclass(frozen=True, eq=False)
class On:
    """Equations that hold on a region."""

    region: Region | Domain
    equations: tuple[Equation, ...]

    def __repr__(self) -> str:
        return f"{', '.join(map(repr, self.equations))} on {self.region}"


@dataclass(frozen=True, eq=False)
class Periodic:
    """Every field repeats along some coordinates."""

    coordinates: tuple[Expr, ...]

    def __repr__(self) -> str:
        return f"periodic in {', '.join(map(repr, self.coordinates))}"


@dataclass(frozen=True, eq=False)
class Energy:
    """A term of the energy to minimise: the integral of a density over a region."""

    density: Expr
    region: Region | Domain | None

    def __repr__(self) -> str:
        return f"minimize {self.density!r}" + (f" on {self.region}" if self.region else "")


def on(region: Region | Domain, *equations: Equation) -> On:
    """State equations on a region: any boundary or initial condition, or a pinned point."""
    if not isinstance(region, Region | Domain):
        raise ProblemError(
            f"rf.on takes a region first, such as domain.boundary, not {named(region)}"
        )
    if not equations:
        raise ProblemError(f"rf.on({region}) has no equation")
    for equation in equations:
        require_equation(equation)
        region.extent.frame.join(equation.residual.frame)
        if isinstance(region, Domain) or any(p.kind != "boundary" for p in region.patches):
            require_no_normal(equation.residual, region)
    return On(region, equations)


def periodic(*coordinates: Expr) -> Periodic:
    """Make every field periodic in a coordinate, with all the derivatives the equations need."""
    if not [axis_of(coordinate) for coordinate in coordinates]:
        raise ProblemError("rf.periodic takes a coordinate, as in rf.periodic(x)")
    return Periodic(coordinates)


def minimize(density: Any, region: Region | Domain | None = None) -> Energy:
    """Add the integral of a density to the energy that the solution minimises (Deep Ritz)."""
    energy = as_expr(density)
    if energy.shape or energy.has(nodes.COMPLEX) or not energy.has(nodes.UNKNOWN):
        raise ProblemError(f"an energy density is a real scalar with an unknown, unlike {energy}")
    if region is not None:
        region.extent.frame.join(energy.frame)
    return Energy(energy, region)


def require_equation(item: Any) -> None:
    """Raise unless the item is an equation with an unknown."""
    if not isinstance(item, Equation):
        raise ProblemError(f"expected an equation, lhs == rhs, not {named(item)}")
    if not item.residual.has(nodes.UNKNOWN):
        raise ProblemError(f"the equation {item} has no unknown")


def require_no_normal(expression: Expr, place: object) -> None:
    """Raise if an expression that is used away from the boundary needs the normal."""
    if expression.has(nodes.NORMAL):
        raise ProblemError(f"the normal, and so rf.dn, exists only on the boundary, not on {place}")
