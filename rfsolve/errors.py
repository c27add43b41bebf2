"""The exceptions that rfsolve raises."""

from typing import Any

# The characters of a wrong argument that a message shows.
_LONGEST = 120


def named(value: Any) -> str:
    """A wrong argument as a message shows it, however large it is."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


class ProblemError(ValueError):
    """The problem, or an argument, is stated wrongly."""


class UsageError(ProblemError, TypeError):
    """A symbolic object was used where Python or NumPy needs a number or a truth value."""


def not_unique(cause: str) -> ProblemError:
    """The error for a problem in which some function can be added to any solution."""
    return ProblemError(
        f"the solution is not unique, as the conditions leave it undetermined: {cause}"
    )


class FreeMultiplier(ProblemError):
    """A constant can be added to an auxiliary unknown, as to the pressure in a closed flow."""

    def __init__(self, unknown: Any) -> None:
        super().__init__(f"{unknown} is not determined: a constraint is redundant or degenerate")
        self.symbol = unknown.symbols[0]


class FormatError(ProblemError):
    """A file is not a whole saved solution of a format that this release reads."""


class ConvergenceError(RuntimeError):
    """The tolerance was not met. ``solution`` is the best answer found, or None."""

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
