"""A step's error in space: loads whose responses stand for what spreads, and who is to blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rfsolve.adapt.galerkin.consistency import coupling_rows, inconsistent_rows
from rfsolve.adapt.galerkin.constitutive import Strains, strains_of
from rfsolve.adapt.galerkin.crosswind import upwinding_rows
from rfsolve.adapt.galerkin.estimate import (
    SPREAD_MARGIN,
    Estimate,
    estimate_over,
    ratios_of,
    shares_of,
)
from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.factorization import Factorization
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.discrete.radau import Stencil

# The margins of a steady estimate are for corners. In layers and fronts, what stays in a cell
# measured below this share of it.
_LOCAL_SHARE = 0.4
# Past this Péclet number at the nodes, upwinding smears a front for good.
_PECLET = 8.0
# Below this ratio ρ a cell is smooth, and a higher degree mends whatever its error comes from.
_SMOOTH = 0.2


class _Load(NamedTuple):
    rows: Host
    """By node, or the same at all."""
    causes: Host | None = None
    """Each cell's part in them, unless that goes by its jumps."""
    is_rough: bool = False
    """Whether only cutting the cells helps."""


class Doubts:
    """Those of a stack, with the linearisation that solved for it."""

    def __init__(
        self, system: System, at: Linearisation, stack: Host, stencils: Sequence[Stencil]
    ) -> None:
        self._system, self._at = system, at
        self._strains: Strains | None = None
        self._states = states = stencils[0].derivatives[0] @ stack
        rows, swept = SPREAD_MARGIN * system.penalty_rows(states, at), 0.0
        if system.form.is_advective:
            rows += upwinding_rows(system, at, states)
            swept = shares_of(system.space.by_cell(np.abs(rows).sum(axis=0)))[
                self._are_swept()
            ].sum()
        self.is_swept = bool(swept > 0.5)
        """Whether most of the error is made where the flow outruns diffusion."""
        self._loads = [_Load(rows), _Load(coupling_rows(system, at, states))]
        self._loads += self._steady_loads(stencils[0].times)
        self._loads[1:] = [load for load in self._loads[1:] if load.rows.any()]

    @property
    def loads(self) -> list[Host]:
        """The rows of each kind, at each node."""
        return [np.broadcast_to(load.rows, self._states.shape) for load in self._loads]

    def _steady_loads(self, times: Host) -> Iterator[_Load]:
        """Those that a steady solve would have, at the node where the state is roughest."""
        space, form, at = self._system.space, self._system.form, self._at
        modes = space.parts(self._states)[0] / at.units[: len(form.fields), None]
        node = int((modes[..., space.lower_modes :] ** 2).sum(axis=(1, 2, 3)).argmax())
        # It has no rates, which a rule of other nodes would not have.
        system, state = self._system.at(times[node : node + 1]), self._states[node]
        channels, is_curved = space.lifted(state[None])[0], space.is_curved
        ratios = ratios_of(space, modes[node])
        loads, causes = inconsistent_rows(
            system, at, state, channels, ratios, form.has_spatial_data or is_curved
        )
        causes[:, 0] = space.by_cell(np.abs(loads[0]))
        yield from (_Load(loads[k], causes[:, k], k < 2) for k in range(len(loads)))
        if form.has_spatial_diffusivity:
            own = at if form.is_constant else system.linearise(state)
            if strains := strains_of(system, own, state, channels):
                self._strains = strains
                yield _Load(strains.load, strains.causes, True)

    def estimate(
        self, factors: Factorization, weights: Host, sizes: Host, spreads: Host
    ) -> tuple[Estimate, Host]:
        """Given each load's relative response; with states for what stays in the cells."""
        pairs = list(zip(self._loads, spreads, strict=True))
        by_jumps = np.sum([spread for load, spread in pairs if load.causes is None], axis=0)
        found, roughness = estimate_over(factors, self._states, weights, sizes, by_jumps)
        found = replace(found, squares=_LOCAL_SHARE**2 * found.squares)
        for (_, causes, is_rough), spread in pairs:
            if causes is not None:
                found = also(found, np.outer(shares_of(causes), spread), is_rough=is_rough)
        if self._strains:
            found = self._strains.added_to(found, self._system.space, sizes, 0 * sizes)
        return found, _LOCAL_SHARE * roughness

    def _are_swept(self) -> Host:
        """The cells in which upwinding, and not diffusion, sets the width of a front."""
        space, own = self._system.space, self._at.stabilisation
        widths = space.cells.mesh.widths[space.cells.boxes, None] / space.degree**2
        return np.asarray(
            (own.speeds * widths > _PECLET * np.abs(own.diffusivities)).any(axis=(1, 2))
        )


def also(
    found: Estimate, pollution: Host, squares: Host | float = 0.0, is_rough: bool = True
) -> Estimate:
    """With errors of another kind, which have a cell cut only if it is not smooth."""
    more = found.plus(pollution, squares)
    return replace(
        more, ratios=np.where(is_rough & (found.ratios > _SMOOTH), more.ratios, found.ratios)
    )
