"""The asv suite. Importing it registers every standard problem in ``problems.ROWS``."""

from . import dimensions, problems

__all__ = ["dimensions", "problems"]
