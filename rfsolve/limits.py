"""The largest input of each kind. All are far above real use, so that a slip is refused at once."""

from typing import NamedTuple

from rfsolve.errors import ProblemError


class Limit(NamedTuple):
    """The most of something, and what to do if more seems to be needed."""

    most: int
    what: str
    advice: str = ""

    def require(self, amount: int) -> int:
        """The amount, which must be within the limit."""
        if amount > self.most:
            advice = f": {self.advice}" if self.advice else ""
            raise ProblemError(f"{amount:,} is over the limit of {self.most:,} {self.what}{advice}")
        return amount


_SIMPLIFY = "name an intermediate quantity as a field of its own, or wrap data in rf.function"

DIMENSIONS = Limit(1000, "space dimensions")
ORDER = Limit(32, "for the order of a derivative", "state the problem as a system of lower order")
DEPTH = Limit(100_000, "nested operations in an expression", _SIMPLIFY)
OPERATIONS = Limit(250_000, "operations in an expression that is differentiated", _SIMPLIFY)
ENTRIES = Limit(1_000_000, "entries in an expression")
COMPONENTS = Limit(1000, "real scalar unknowns in a field or a problem")
PARAMETERS = Limit(100_000_000, "parameters in a model", "use narrower layers")
HARMONIC = Limit(100_000, "cycles of a saved wave in its period")
COORDINATES = Limit(500_000_000, "coordinates in a set of points", "ask for fewer points")
VERTICES = Limit(10_000, "vertices in a polygon", "describe a curved outline with rf.Implicit")
PARTS = Limit(10_000, "shapes in one domain")
NESTING = Limit(100, "nested set operations", "unite the holes first, then subtract them once")
MESH = Limit(2_000_000, "grid points in an export", "lower the resolution")
FILE_BYTES = Limit(4_000_000_000, "bytes in a saved solution")
RECORD_BYTES = Limit(200_000_000, "bytes of JSON in a saved solution")
