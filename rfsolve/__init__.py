"""Write a PDE as on a blackboard and get a checked, high-accuracy answer."""

import importlib
from typing import TYPE_CHECKING, Any

from rfsolve.errors import ConvergenceError, FormatError, ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.regions import Region
from rfsolve.geometry.shapes import Ball, Box, Implicit, Interval, Polygon, Time
from rfsolve.problem.integrals import integral
from rfsolve.problem.items import minimize, on, periodic
from rfsolve.problem.observations import observe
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

if TYPE_CHECKING:
    from rfsolve import theory
    from rfsolve.geometry.cutoff import cutoff
    from rfsolve.models.networks import Network, RandomFeatures
    from rfsolve.solvers.eigs import eigs
    from rfsolve.solvers.solve import solve
    from rfsolve.storage.solutions import load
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
    "FormatError",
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
    "eigs",
    "function",
    "grad",
    "identity",
    "integral",
    "laplacian",
    "load",
    "minimize",
    "observe",
    "on",
    "periodic",
    "solve",
    "theory",
    "trace",
    "train",
    "vector",
    "where",
]

# Loaded on first use, so that a script waits only for what it calls.
_DEFERRED = {
    "Adam": "training.optimizers",
    "GaussNewton": "training.implicit",
    "GradientDescent": "training.optimizers",
    "GradientFlow": "training.flow",
    "ImplicitGD": "training.implicit",
    "Loss": "training.loss",
    "Network": "models.networks",
    "RandomFeatures": "models.networks",
    "Run": "training.run",
    "cutoff": "geometry.cutoff",
    "eigs": "solvers.eigs",
    "load": "storage.solutions",
    "solve": "solvers.solve",
    "theory": "theory",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFERRED:
        raise AttributeError(f"module 'rfsolve' has no attribute {name!r}")
    module = importlib.import_module(f"rfsolve.{_DEFERRED[name]}")
    return module if name == _DEFERRED[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
