"""The asv suite. Importing it registers every standard problem in ``problems.ROWS``."""

from . import dimensions, engineering, problems

__all__ = ["dimensions", "engineering", "problems"]
