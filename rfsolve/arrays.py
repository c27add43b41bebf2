"""Names for array types, and the checks that turn users' numbers into clean ones."""

import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rfsolve.errors import ProblemError, named

Array: TypeAlias = Any
"""An array of the backend in use, wherever it lives."""

Host: TypeAlias = NDArray[Any]
"""A NumPy array."""

EPSILON = float(np.finfo(np.float64).eps)
UNDERFLOW = 1e-300
"""Added to a denominator that may be zero, so that 0/0 is 0."""
# A function whose deviation is below this fraction of its norm is constant to float64.
_CONSTANT = 1e-11


def measured_against(deviations: Host, norms: Host) -> Host:
    """What functions' errors are relative to: their deviations, unless they have none."""
    return np.where(deviations > _CONSTANT * norms, deviations, norms)


def unmasked(value: Any, what: str) -> Any:
    """The value, unless it has masked entries: converting it would use whatever they hide."""
    if isinstance(value, list | tuple):
        for part in value if {*map(type, value)} - {int, float} else ():
            unmasked(part, what)
    elif isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ProblemError(
            f"{what} must not be masked: fill in the missing ones, or leave them out"
        )
    return value


def real_array(value: Any, what: str) -> Host:
    """Convert to float64, refusing what is masked, ragged, complex or not numeric."""
    unmasked(value, what)
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise ProblemError(f"{what} must be real numbers, not {named(value)}") from None


def finite_array(value: Any, what: str) -> Host:
    """Convert a few typed-in numbers to finite float64."""
    array = real_array(value, what)
    if not np.isfinite(array).all():
        raise ProblemError(f"{what} must be finite, not NaN or infinite")
    if np.asarray(value).dtype == np.float32:
        # float32(0.1) stands for 0.1; widening its bits would part shapes that should touch.
        return np.asarray(value).astype(str).astype(np.float64)
    return array.copy()


def finite_number(value: Any, what: str) -> float:
    """Convert to one finite float."""
    array = finite_array(value, what)
    if array.size != 1:
        raise ProblemError(f"{what} must be one number, not an array of shape {array.shape}")
    return float(array.item())


def whole_number(value: Any, what: str, least: int = 0) -> int:
    """Convert to an integer of at least ``least``; 1e4 counts as whole."""
    unmasked(value, what)
    try:
        whole = isinstance(value, float | np.floating) and value.is_integer()
        number = int(value) if whole else operator.index(value)
    except TypeError:
        raise ProblemError(f"{what} must be a whole number, not {named(value)}") from None
    if number < least:
        raise ProblemError(f"{what} must be at least {least}, not {number}")
    return number
