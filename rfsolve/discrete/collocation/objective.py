"""The rows that are only minimised: measurements and penalties."""

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.form import StrongForm
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.geometry.placement import Quadrature, Sample
from rfsolve.problem.observations import Measurement, density_of
from rfsolve.problem.rows import Relation
from rfsolve.symbolic.nodes import NORMAL


def objective_rows(form: StrongForm, relation: Relation, cell: Cell) -> tuple[Sample, Host]:
    """A cell's points, weighted so that their squares add up to chi-squared, and their targets."""
    extent = form.extent
    if isinstance(relation, Measurement):
        held = relation.region.patches[0].held_by(cell.window)
        points, values = relation.points[held], relation.values[held]
        precision = np.ones(len(values)) if relation.noise is None else 1 / relation.noise[held]
        normals = extent.normals(points) if relation.residual.traits & NORMAL else None
        return Sample(points, precision, normals), values
    # The rule must see every combination of the features, like the collocation nodes.
    sample = relation.region.nodes(Quadrature(max(cell.degrees) + 4), cell.window)
    weights = sample.weights * density_of(relation, form.volume)
    return sample._replace(weights=np.sqrt(weights)), np.zeros(len(weights))
