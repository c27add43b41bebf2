"""The asv suite. Importing it registers every standard problem in ``problems.ROWS``."""

from . import dimensions, engineering, parts, problems, transients

__all__ = ["dimensions", "engineering", "parts", "problems", "transients"]
