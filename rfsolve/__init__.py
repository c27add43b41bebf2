"""Write a PDE as on a blackboard and get a checked, high-accuracy answer."""

from rfsolve import theory
from rfsolve.adaptive.solve import solve
from rfsolve.errors import ConvergenceError, ProblemError
from rfsolve.geometry.cutoff import cutoff
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.geometry.shapes import Ball, Box, Implicit, Interval, Polygon, Time
from rfsolve.models.networks import Network, RandomFeatures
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
from rfsolve.training.flow import GradientFlow
from rfsolve.training.implicit import GaussNewton, ImplicitGD
from rfsolve.training.loss import Loss
from rfsolve.training.optimizers import Adam, GradientDescent
from rfsolve.training.run import Run, train

__version__ = "0.1.0"

__all__ = [
    "Adam",
    "Ball",
    "Box",
    "ConvergenceError",
    "Domain",
    "Expr",
    "Field",
    "GaussNewton",
    "GradientDescent",
    "GradientFlow",
    "Implicit",
    "ImplicitGD",
    "Interval",
    "Loss",
    "Network",
    "Parameter",
    "Polygon",
    "Problem",
    "ProblemError",
    "RandomFeatures",
    "Region",
    "Run",
    "Solution",
    "Time",
    "cutoff",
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
    "theory",
    "trace",
    "train",
    "vector",
    "where",
]
