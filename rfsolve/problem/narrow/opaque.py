"""Data with no formula, which no bounds can search, so that they are sampled densely."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rfsolve.geometry.placement import Sample, Stratified
from rfsolve.geometry.regions import Region
from rfsolve.symbolic import nodes
from rfsolve.symbolic.calculus import HostFunction
from rfsolve.symbolic.nodes import Node

POINTS = 1 << 16
"""Those of a region, or of the span."""
SURPRISE = 30.0
"""A sample so many times further from a fit than any of its nodes are marks something missed."""
NOISE = 1e-7
"""Below this fraction of the data's size, that is only the fit's own noise."""


def functions_in(graphs: Iterable[Node]) -> list[Node]:
    """Each ``rf.function``."""
    return [node for node in nodes.walk(graphs) if isinstance(node.op, HostFunction)]


def dense_sample(region: Region, rng: np.random.Generator) -> Sample:
    """The points at which such data are looked at."""
    return region.nodes(Stratified(POINTS, rng))
