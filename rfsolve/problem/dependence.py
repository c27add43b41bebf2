"""Which unknowns can drive which, by the structure of the equations alone."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching, shortest_path

from rfsolve.arrays import Host
from rfsolve.problem.rows import Relation
from rfsolve.problem.unknowns import Unknown
from rfsolve.symbolic.nodes import ZERO, substitute


def dependences(unknowns: Sequence[Unknown], relations: Sequence[Relation]) -> Host:
    """Whether the unknown of each row may depend on that of each column.

    A symbol depends on all in the equation that is matched to it. Any other relation ties its own.
    An unknown that no data drive is only round-off, which may come from any other.
    """
    places = {symbol: i for i, symbol in enumerate(s for u in unknowns for s in u.symbols)}
    owners = np.repeat(np.eye(len(unknowns)), [len(u.symbols) for u in unknowns], axis=0)
    incidence = np.zeros((len(relations), len(places)))
    for row, relation in zip(incidence, relations, strict=True):
        row[[places[jet.payload.symbol] for jet in relation.jets]] = 1.0
    is_equation = np.array([[r.is_interior and bool(r.residual.axes)] for r in relations])
    matched = maximum_bipartite_matching(csr_array(incidence * is_equation), perm_type="column")
    determined = np.where(matched[:, None] < 0, incidence, np.eye(len(places))[matched])
    steps = (determined @ owners).T @ incidence @ owners
    found = np.isfinite(shortest_path(steps, unweighted=True))
    at_rest = dict.fromkeys((jet for relation in relations for jet in relation.jets), ZERO)
    has_data = [rest is not ZERO for rest in substitute([r.residual for r in relations], at_rest)]
    is_within = ~((incidence[has_data] @ owners > 0) @ ~found.T)
    return np.asarray(found | ~is_within.any(axis=0)[:, None])
