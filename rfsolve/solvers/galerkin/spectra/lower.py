"""Complex values that are lower than the real ones found, but further from the shift."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.budget import Stuck
from rfsolve.errors import ProblemError
from rfsolve.problem.pencil import UNREACHED, Pencil
from rfsolve.problem.similarity import imaginary_reach
from rfsolve.solvers.galerkin.spectra.resolvent import Resolvent, Spectrum

# The search takes so many values past the wanted ones, to this accuracy.
_MOST_SEARCHED, _ACCURACY = 250, 1e-2
# An imaginary part below this share of the distance from the shift may be a coarse space's.
_REAL = 1e-2


def require_none_lower(
    pencil: Pencil,
    resolvent: Resolvent,
    found: Spectrum,
    wanted: Host,
    rng: np.random.Generator,
) -> None:
    """Raise if real fields have a complex value whose real part is below the highest wanted one.

    The search widens until it reaches as far from the real line as any wave so low may lie.
    """
    shift, most, highest = resolvent.shift, found.wanted + _MOST_SEARCHED, float(wanted.max())
    if resolvent.factors.is_symmetric:
        return
    height = imaginary_reach(pencil, len(wanted), highest, resolvent.system.form.has_axis)
    is_whole = False
    while height:
        values = found.values[: found.wanted]
        is_lower = (values.real < highest) & (np.abs(values.imag) > _REAL * np.abs(values - shift))
        if is_lower.any():
            place = int(is_lower.argmax())
            raise ProblemError(
                f"an eigenvalue near {values[place]:.3g} is complex, and among the lowest: give "
                f"the fields dtype=complex, and ask for about k={place + 3} to reach it"
            )
        if is_whole or np.abs(values - shift).max() >= np.hypot(highest - shift, height):
            return
        if found.wanted >= most:
            raise Stuck(UNREACHED)
        count = min(2 * found.wanted, most)
        more = rng.normal(size=(count + count // 3 + 4 - len(found.modes), found.modes.shape[1]))
        found = resolvent.spectrum(np.vstack([found.modes, more]), count, _ACCURACY, is_final=False)
        is_whole = found.wanted < count
