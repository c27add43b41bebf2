"""Reference values of described problems, which NGSolve computes once and ``.asv/`` keeps."""

import hashlib
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .problems import relative_error

FOLDER = Path(__file__).parents[1] / ".asv" / "references"
POINTS, MARGIN = 20_000, 5


class Samples(NamedTuple):
    """Each field at uniform points, and the relative disagreement of the last two resolutions."""

    points: np.ndarray
    fields: dict
    disagreement: float


def aligned(mode, other):
    """A mode, with the sign of another."""
    return mode * np.sign(np.sum(mode * other))


def samples(description, tol, most_unknowns):
    """Refine until two resolutions agree well within ``tol``, or the next is too large."""
    key = repr((description, tol, most_unknowns, POINTS, MARGIN))
    path = FOLDER / hashlib.sha256(key.encode()).hexdigest()[:20]
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(tuple(_converged(description, tol, most_unknowns))))
        draft.replace(path)
    return Samples(*pickle.loads(path.read_bytes()))


def _converged(description, tol, most_unknowns):
    from elements import resolutions

    points = description.body.sample(POINTS)
    ladder = resolutions(description, points, most_unknowns)
    coarse = next(ladder)
    for fine in ladder:
        # A point next to a curved wall may lie outside a mesh.
        inside = np.isfinite(np.column_stack([*coarse.values(), *fine.values()])).all(axis=1)
        fields = {name: values[inside] for name, values in fine.items()}
        disagreement = max(
            relative_error(aligned(coarse[name][inside], values), values)
            for name, values in fields.items()
        )
        if disagreement <= tol / MARGIN:
            break
        coarse = fine
    return Samples(points[inside], fields, disagreement)
