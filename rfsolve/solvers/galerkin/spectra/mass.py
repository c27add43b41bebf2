"""The part M of a form A - λ M, where λ is a number that the form holds."""

from __future__ import annotations

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.kernel import Kernel, Sampled, Site, Slopes
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.solvers.galerkin.sensitivity import held_places
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial

# The residual at (ε u, 1 / ε) is -M u + ε A u. A power of two changes no digit.
_FAINT = 2.0**-200


class Mass:
    """M on one space."""

    def __init__(self, system: System) -> None:
        self._system, form = system, system.form
        value, width = nodes.jet(form.held[0]), form.dimension + 1
        self._kernel = kernel = Kernel(
            [-part for part in partial(form.interior.outputs, value)], form.inputs
        )
        self.slopes = [self.at(site) for site in system.space.sites]
        """Its coefficients at each site."""
        self.is_in_conditions = any(
            value in nodes.walk([r.residual]) for r in form.conditions + form.constraints
        )
        self.fields = sorted(
            {
                *range(form.traced),
                *(k // width for _, k in kernel.slopes if k < width * len(form.fields)),
            }
        )
        """Those that a mode is measured by: all with traces, and any other that M has."""
        self._is_plain = not self.is_in_conditions and all(
            not row % width and not k % width and max(row, k) < form.traced * width
            for row, k in kernel.slopes
        )

    def at(self, site: Site) -> Slopes:
        """Its coefficients at some points."""
        return Sampled(self._kernel, site).slopes(self._system.form.at_rest())

    def __call__(self, states: Host, at: Linearisation) -> Host:
        """Its rows for some states, with the conditions' gains of a linearisation."""
        system, space = self._system, self._system.space
        if self._is_plain:
            return self._on_values(states)
        faint, places = _FAINT * states, held_places(space)
        faint[:, places], faint[:, places[0]] = 0.0, 1 / _FAINT
        return -system.residual(faint, at)

    def _on_values(self, states: Host) -> Host:
        """The usual M needs no gradient, and where it is uniform no quadrature."""
        space, rows = self._system.space, np.zeros_like(states)
        given, found = (space.parts(own)[0].transpose(2, 1, 0, 3) for own in (states, rows))
        width = space.form.dimension + 1
        for site, slopes in zip(space.sites, self.slopes, strict=True):
            for (row, k), slope in slopes.items():
                own = given[k // width, site.cells]
                if np.ndim(slope) == 3 and (slope != slope[..., :1]).any():
                    own = site.moments(slope * site.values(own), space.modes)
                else:
                    own = own * np.atleast_3d(slope)[..., :1]
                found[row // width, site.cells] += own * space.cells.volumes[site.cells, None, None]
        return rows
