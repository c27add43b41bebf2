"""The second derivatives of an energy's density, point by point."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.placement import Sample
from rfsolve.problem.rows import Relation

# The least eigenvalue of a matrix with a unit diagonal that is only round-off.
_LEVEL = -1e-10
# Stands for a zero on that diagonal, and can be squared.
_TINY = 1e-100


def curvatures(relation: Relation, sample: Sample, jets: Host) -> Host:
    """A relation's matrix of second derivatives by its jets, at each point."""
    second = np.zeros((len(sample.weights), len(jets), len(jets)))
    for i, slope in enumerate(Relation(relation.region, f, "") for f in relation.factors):
        if used := [relation.jets.index(jet) for jet in slope.jets]:
            second[:, i, used] = slope.at(sample).linearise(jets[used])[1].T
    return np.asarray(np.nan_to_num(second))


def is_convex(second: Host) -> bool:
    """Whether no such matrix has a negative eigenvalue, whatever the jets' units."""
    scales = np.maximum(np.sqrt(np.abs(np.einsum("nii->ni", second))), _TINY)
    unit = np.clip(second / scales[:, :, None] / scales[:, None, :], -2, 2)
    return bool(np.linalg.eigvalsh(unit).min(initial=0.0) >= _LEVEL)
