"""`eigs`: eigenvalues and eigenfunctions."""

from typing import Any

from rfsolve.errors import ProblemError


def eigs(*args: Any, **kwargs: Any) -> Any:
    """Not built yet."""
    raise ProblemError("rf.eigs is not built yet")
