"""Reading points in the forms that users give them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host, real_array
from rfsolve.backend import Backend, backend_of, to_host
from rfsolve.errors import ProblemError
from rfsolve.symbolic.expression import axis_of
from rfsolve.symbolic.frame import Frame


class Points(NamedTuple):
    """Points as an ``(n, d)`` host array, with what is needed to answer in the user's form."""

    array: Host
    shape: tuple[int, ...]
    precision: float
    """The relative rounding of the coordinates as they were given."""
    backend: Backend

    def answer(self, values: Host, shape: tuple[int, ...] = ()) -> Any:
        """Values for the points, each of some shape, in the form and on the device they came in."""
        shaped = self.backend.asarray(values.reshape(self.shape + shape))
        return shaped if shaped.ndim else shaped[()]


def read_points(given: Any, frame: Frame, axes: tuple[int, ...]) -> Points:
    """Read an array with a column for each axis, or a mapping from coordinates or their names."""
    names = list(map(frame.labels.__getitem__, axes))
    expected = f"points need the coordinates ({', '.join(names)})"
    if not isinstance(given, Mapping):
        sources = [given]
        array = real_array(to_host(given), "points")
        if len(axes) == 1 and (array.ndim < 2 or array.shape[-1] != 1):
            array = array[..., None]
        if array.shape[-1:] != (len(axes),):
            raise ProblemError(f"{expected} as columns, not an array of shape {array.shape}")
    else:
        columns = {_name(key, frame): value for key, value in given.items()}
        if set(columns) != set(names):
            raise ProblemError(f"{expected}, not ({', '.join(columns)})")
        sources = [columns[name] for name in names]
        arrays = [real_array(to_host(source), "points") for source in sources]
        try:
            array = np.stack(np.broadcast_arrays(*arrays), axis=-1)
        except ValueError:
            shapes = " and ".join(str(a.shape) for a in arrays)
            raise ProblemError(f"mismatched shapes of coordinates: {shapes}") from None
    single = any(str(getattr(source, "dtype", "")).endswith("float32") for source in sources)
    precision = float(np.finfo(np.float32).eps) if single else 0.0
    return Points(array.reshape(-1, len(axes)), array.shape[:-1], precision, backend_of(*sources))


def _name(key: Any, frame: Frame) -> str:
    if isinstance(key, str):
        return key
    axis = axis_of(key)
    frame.join(key.frame)
    return frame.labels[axis]
