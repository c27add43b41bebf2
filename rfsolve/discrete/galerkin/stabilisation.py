"""The penalty τ on the jumps between a cell's polynomials and its traces."""

from __future__ import annotations

import copy

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.kernel import Slopes
from rfsolve.discrete.galerkin.space import Space

# τ is this times the diffusivity and the square of the degree, over the cell's width. Near it, a
# singular corner comes out neither too stiff nor too soft.
_PENALTY = 2.0
# A diffusivity that depends on the state counts as at least this much of its greatest value.
_FLOOR = 1e-9


class Stabilisation:
    """τ by law and field for each trace mode, from the Jacobian coefficients in its cell.

    Its diffusive part is a matrix, as for a complex coefficient. Its advective part is upwinding.
    """

    def __init__(self, space: Space, slopes: list[Slopes]) -> None:
        form, count = space.form, len(space.cells)
        traced, d = form.traced, form.dimension
        diffusion, is_coupled = np.zeros((count, traced, traced, d)), False
        skews = np.zeros((count, traced, d, d))
        speeds, reactions = np.zeros((2, count, traced, d)), np.zeros((count, traced))
        for site, own in zip(space.sites, slopes, strict=True):
            for (row, k), slope in own.items():
                (i, a), (j, b) = divmod(row, d + 1), divmod(k, d + 1)
                if max(i, j) >= traced or not (a or b or i == j):
                    continue
                values = slope[:, 0] if np.ndim(slope) == 3 else np.full((1, 1), np.ravel(slope)[0])
                is_coupled |= bool(i != j and a and b and a != b)
                if not (a or b):
                    reactions[site.cells, i] = (values * site.weights).sum(axis=1)
                elif a == b:
                    diffusion[site.cells, i, j, a - 1] = (values * site.weights).sum(axis=1)
                elif i == j and a and b:
                    skews[site.cells, i, a - 1, b - 1] = (values * site.weights).sum(axis=1)
                elif i == j:
                    values = -values if a else values
                    speeds[0, site.cells, i, a + b - 1] += values.min(axis=1)
                    speeds[1, site.cells, i, a + b - 1] += values.max(axis=1)
        if skews.any():
            _soften(np.einsum("ciia->cia", diffusion), skews)
        self.anisotropies = np.ones(count)
        """In each cell, how many times stiffer a solid is along one axis than along another."""
        if is_coupled:
            for owner in np.flatnonzero(np.bincount(form.unknown_of[:traced]) == d):
                fields = np.flatnonzero(form.unknown_of == owner)
                moduli = np.abs(diffusion[:, fields, fields, np.arange(d)]) + UNDERFLOW
                self.anisotropies = np.maximum(self.anisotropies, moduli.max(1) / moduli.min(1))
            # The least is a solid's shear modulus. Its bulk modulus would lock the jumps.
            least = np.abs(diffusion).argmin(axis=3, keepdims=True)
            diffusion[...] = np.take_along_axis(diffusion, least, axis=3)
        own_diffusion = np.einsum("ciia->cia", diffusion)
        self.signs = np.where(own_diffusion.sum(axis=(0, 2)) < 0, -1.0, 1.0)
        """Whether each law diffuses as it stands, or when negated."""
        greatest = np.abs(own_diffusion).max(axis=(0, 2))
        self.is_degenerate = not (np.isfinite(greatest) & (greatest > 0)).all()
        """Whether some field's diffusivity vanishes everywhere, or is not finite."""
        floors = _FLOOR * np.where(greatest > 0, greatest, 1.0) * (not form.interior.is_linear)
        self.floors = self.signs * floors
        own_diffusion += (np.abs(own_diffusion) < floors[:, None]) * self.floors[:, None]
        self.diffusivities = np.abs(own_diffusion)
        """By cell, field and axis."""
        shares = space.cells.volumes / space.cells.volumes.sum()
        self.typical = self.signs * np.where(
            greatest > 0, shares @ self.diffusivities.mean(axis=2), 1.0
        )
        """Each field's mean diffusivity, with its sign."""
        squares = -self.signs * reactions / (self.diffusivities.min(axis=2) + UNDERFLOW)
        self.wavenumbers = np.sqrt(squares.max(axis=1).clip(0))
        """In each cell, that of the waves which a reaction against diffusion sustains."""
        self.speeds = np.abs(speeds).max(axis=0)
        strength = _PENALTY * space.degree**2
        self.penalties = []
        """For each batch: cells by laws by fields by modes, times the faces' areas."""
        self.upwindings = []
        """Their advective part, which is diagonal: cells by fields by one state by modes."""
        for batch in space.batches:
            normals = space.traces.sides.normals[batch.sides].mT
            # The normals of a curved face stray from their mean.
            strays = np.maximum(1 - (normals**2).sum(axis=1, keepdims=True), 0.0)
            shares = space.traces.sides.inverse_widths[batch.sides][:, None] * (
                normals**2 + strays / d
            )
            penalty = strength * diffusion[batch.cells] @ shares[:, None]
            if form.is_advective:
                ends = (
                    speeds[:, batch.cells, :, :, None]
                    * self.signs[:, None, None]
                    * normals[:, None]
                )
                spread = 2 * np.sqrt(strays) * self.speeds[batch.cells].sum(axis=2, keepdims=True)
                outflow = np.maximum(ends.max(axis=0).sum(axis=2) + spread, 0.0)
                np.einsum("ciim->cim", penalty)[...] += self.signs[:, None] * outflow
                self.upwindings.append(
                    (self.signs[:, None] * outflow * batch.areas[:, None])[:, :, None]
                )
            self.penalties.append(penalty * batch.areas[:, None, None])

    def without_penalty(self) -> Stabilisation:
        """The same with τ = 0."""
        twin = copy.copy(self)
        twin.penalties = [0 * own for own in self.penalties]
        return twin

    def penalised(self, jumps: list[Host]) -> list[Host]:
        """τ times each batch's jumps."""
        pairs = zip(self.penalties, jumps, strict=True)
        return [np.einsum("cijm,cjsm->cism", penalty, own) for penalty, own in pairs]


def _soften(diagonals: Host, others: Host) -> None:
    """Give each axis the diffusivity of a flux along it alone, 1 / (K⁻¹)_aa.

    Across slanted fibres that is the poor one. The good one would lock the jumps.
    """
    tensors = (others + others.mT) / 2 + diagonals[..., None] * np.eye(others.shape[-1])
    values, vectors = np.linalg.eigh(np.nan_to_num(tensors))
    is_definite = values[..., 0] * values[..., -1] > 0
    compliances = (vectors[is_definite] ** 2 / values[is_definite, None]).sum(axis=2)
    diagonals[is_definite] = 1 / compliances
