"""A loaded solution, which knows the fields and regions of its problem by what they are.

No object survives in a file, so a script that states the problem again and loads its answer has
a ``u`` and a ``domain.boundary`` of its own.
"""

from dataclasses import replace

import numpy as np

from rfsolve.errors import ProblemError
from rfsolve.geometry.domains import Domain
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.regions import Region
from rfsolve.problem.unknowns import Unknown
from rfsolve.results.solution import Solution
from rfsolve.results.solved import Binding
from rfsolve.storage.formulas import FORMULA
from rfsolve.storage.geometry import SOLIDS
from rfsolve.storage.records import pack
from rfsolve.symbolic.frame import Frame
from rfsolve.symbolic.nodes import Symbol


class _ByDescription(Binding):
    @property
    def frame(self) -> Frame:
        return self.domain.extent.frame.unowned

    def region(self, part: Region | Domain | None) -> Region:
        extent = self.domain.extent
        if not isinstance(part, Region | Domain) or not _is_part_of(part.extent, extent):
            return super().region(part)
        if isinstance(part, Domain):
            return self.domain.interior
        return Region(extent, (replace(patch, extent=extent) for patch in part.patches), str(part))

    def own(self, symbol: Symbol) -> Symbol:
        given: Unknown = symbol.owner
        twin = next((unknown for unknown in self.unknowns if unknown.name == given.name), given)
        if twin is given:
            return super().own(symbol)
        forms = {(u.shape, u.is_complex, u.symbols[0].axes) for u in (twin, given)}
        if len(forms) > 1 or (
            given.domain and not _is_part_of(given.domain.extent, self.domain.extent)
        ):
            raise ProblemError(
                f"the saved {given.name} differs from this one in its domain, shape or dtype; "
                f"the saved one is solution.unknowns[{given.name!r}]"
            )
        return twin.symbols[given.symbols.index(symbol)]


class Loaded(Solution):
    """A Solution from a file."""

    _binder = _ByDescription


def _is_part_of(part: Extent, whole: Extent) -> bool:
    """Whether an extent has the same geometry as another, or as one of its factors."""
    if part.span not in (None, whole.span):
        return False
    if part.solid in (None, whole.solid):
        return True
    first, second = (pack([extent.solid], [*SOLIDS, FORMULA]) for extent in (part, whole))
    return first.records == second.records and np.array_equal(
        first.pools["reals"], second.pools["reals"]
    )
