"""Write a PDE as on a blackboard and get a checked, high-accuracy answer."""

from rfsolve.adaptive.solve import solve
from rfsolve.errors import ConvergenceError, ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.geometry.shapes import Ball, Box, Implicit, Interval, Polygon, Time
from rfsolve.problem.items import minimize, on, periodic
from rfsolve.problem.problem import Problem
from rfsolve.problem.unknowns import Field, Parameter
from rfsolve.results.solution import Solution
from rfsolve.symbolic.calculus import (
    div,
    dn,
    dot,
    function,
    grad,
    identity,
    laplacian,
    trace,
    vector,
)
from rfsolve.symbolic.expression import Expr, where

__version__ = "0.1.0"

__all__ = [
    "Ball",
    "Box",
    "ConvergenceError",
    "Domain",
    "Expr",
    "Field",
    "Implicit",
    "Interval",
    "Parameter",
    "Polygon",
    "Problem",
    "ProblemError",
    "Region",
    "Solution",
    "Time",
    "div",
    "dn",
    "dot",
    "function",
    "grad",
    "identity",
    "laplacian",
    "minimize",
    "on",
    "periodic",
    "solve",
    "trace",
    "vector",
    "where",
]
