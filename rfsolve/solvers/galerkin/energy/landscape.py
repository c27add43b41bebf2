"""An energy on one space: its value, and a Jacobian that curves up wherever the energy does not.

With N the negative part of the density's Hessian at each point, the Jacobian H plus 2N is its
modulus K. That is positive, and of the size of H in every direction.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.galerkin.boundary import Tangent
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.kernel import Kernel, Sampled, Slopes
from rfsolve.discrete.galerkin.stabilisation import Stabilisation
from rfsolve.discrete.galerkin.system import Linearisation, System
from rfsolve.discrete.galerkin.units import typical_rate
from rfsolve.problem.variation import Lagrangian, variation_label
from rfsolve.symbolic import nodes
from rfsolve.symbolic.derivatives import partial
from rfsolve.symbolic.nodes import ZERO, Node

MODULUS = 2.0
"""The multiple of N that makes K."""
# A curvature this far below a matrix's diagonal is round-off.
_LEVEL = 1e-10
# The rounding of an energy, as a fraction of the sum of its terms' moduli.
_ROUNDING = 1e-13


class Density:
    """The kernels of a Lagrangian's density: its value, and its slopes by the varied fields."""

    def __init__(self, graph: Node, form: Form, channels: list[int]) -> None:
        graph = nodes.expanded(graph)
        slopes = [ZERO] * len(form.inputs)
        for k in channels:
            (slopes[k],) = partial([graph], form.inputs[k])
        self.value, self.slopes = Kernel([graph], form.inputs), Kernel(slopes, form.inputs)
        self.pairs = [(row, k) for row, k in self.slopes.slopes if k in channels]


class Densities:
    """Those of an energy, inside and on the boundary, for the form of its equations."""

    def __init__(self, lagrangian: Lagrangian, form: Form) -> None:
        width = form.dimension + 1
        self.laws = {
            field: form.labels.index(variation_label(symbol))
            for field, symbol in enumerate(form.fields)
            if not symbol.owner.is_auxiliary
        }
        """For each varied field, the law that is the energy's slope in it."""
        channels = [
            field * width + order
            for field in self.laws
            for order in range(width if field < form.traced else 1)
        ]
        self.inside = Density(lagrangian.inside, form, channels)
        self.on_boundary = Density(lagrangian.on_boundary, form, channels)


class Concavity(NamedTuple):
    """N at a state, for each site and each part of the boundary."""

    inside: list[Slopes]
    on_boundary: list[Slopes]

    @property
    def is_nil(self) -> bool:
        """Whether the energy curves up at every point."""
        return not any(self.inside + self.on_boundary)


class Landscape:
    """An energy, near the states of the system that makes it stationary."""

    def __init__(self, densities: Densities, system: System) -> None:
        self.system, self.space, self._densities = system, system.space, densities
        self._inside, self._on_boundary = (
            [(Sampled(own.value, site), Sampled(own.slopes, site)) for site in sites]
            for own, sites in (
                (densities.inside, self.space.sites),
                (densities.on_boundary, [part.rim.site for part in system.boundaries]),
            )
        )

    def energy(self, state: Host, at: Linearisation) -> tuple[float, float]:
        """The Lagrangian with the jumps' penalty, or infinity if it has no value; its rounding."""
        space, system, terms = self.space, self.system, []
        (channels, jumps), (_, traces, numbers) = (
            space.lifted(state[None]),
            space.parts(state[None]),
        )
        for part, _ in self._inside:
            (values,) = part.values(system.inputs(part, channels, numbers))
            terms.append(
                values * (part.site.weights * space.cells.volumes[part.site.cells, None])[:, None]
            )
        for boundary, (part, _) in zip(system.boundaries, self._on_boundary, strict=True):
            (values,) = part.values(boundary.inputs(channels, traces, numbers))
            terms.append(values * (part.site.weights * boundary.rim.areas[:, None])[:, None])
        pairs = zip(jumps, at.stabilisation.penalised(jumps), strict=True)
        terms += (jump * force / 2 for jump, force in pairs)
        total, size = sum(own.sum() for own in terms), sum(np.abs(own).sum() for own in terms)
        return (float(total), _ROUNDING * size) if np.isfinite(size) else (np.inf, 0.0)

    def concavity(self, state: Host) -> Concavity:
        """N at a state."""
        system, (channels, _) = self.system, self.space.lifted(state[None])
        _, traces, numbers = self.space.parts(state[None])
        inside = [part.slopes(system.inputs(part, channels, numbers)) for _, part in self._inside]
        around = [
            part.slopes(boundary.inputs(channels, traces, numbers))
            for boundary, (_, part) in zip(system.boundaries, self._on_boundary, strict=True)
        ]
        return Concavity(
            [_negative_part(system.form, own, self._densities.inside.pairs) for own in inside],
            [_negative_part(system.form, own, self._densities.on_boundary.pairs) for own in around],
        )

    def stiffened(self, at: Linearisation, concavity: Concavity, multiple: float) -> Linearisation:
        """A linearisation plus a multiple of N. Its τ is that of K, and so positive."""
        width, laws = self.system.form.dimension + 1, self._densities.laws
        pairs = dict.fromkeys(pair for own in concavity.inside for pair in own)

        def interior(amount: float) -> list[Slopes]:
            found = [dict(slopes) for slopes in at.interior]
            for slopes, own in zip(found, concavity.inside, strict=True):
                for row, k in pairs:
                    pair = laws[row // width] * width + row % width, k
                    slopes[pair] = slopes.get(pair, 0.0) + amount * own.get((row, k), 0.0)
            return found

        tangents = []
        for (slopes, gain), own in zip(at.boundary, concavity.on_boundary, strict=True):
            slopes = dict(slopes)
            for (row, k), value in own.items():
                for condition in range(self.system.form.traced if gain is not None else 0):
                    assert gain is not None
                    extra = multiple * value * gain[:, condition, None, row // width]
                    slopes[condition, k] = slopes.get((condition, k), 0.0) + extra
            tangents.append(Tangent(slopes, gain))
        stabilisation = Stabilisation(self.space, interior(MODULUS))
        return replace(
            at, interior=interior(multiple), boundary=tangents, stabilisation=stabilisation
        )

    def constraint_rows(self, at: Linearisation) -> Host:
        """Which rows restrict the states; the others are the energy's slopes."""
        is_constraint, form = np.ones(self.space.size, bool), self.system.form
        cells, traces, _ = self.space.parts(is_constraint)
        cells[:, list(self._densities.laws.values())], traces[...] = False, False
        for part, (_, gain) in zip(self.system.boundaries, at.boundary, strict=True):
            gives_value = True if gain is None else ~gain[:, :, : form.traced].any(axis=(0, 2, 3))
            traces[part.rim.modes[part.rim.modes >= 0]] = gives_value
        return is_constraint


def _negative_part(form: Form, hessians: Slopes, pairs: list[tuple[int, int]]) -> Slopes:
    """The entries of N that are not zero."""
    channels = sorted({k for pair in pairs for k in pair})
    if all(row == k for row, k in pairs):
        parts = {pair: np.maximum(-np.nan_to_num(hessians[pair]), 0.0) for pair in pairs}
        return {pair: part for pair, part in parts.items() if part.any()}
    shape = np.broadcast_shapes((1, 1, 1), *(np.shape(hessians[pair]) for pair in pairs))
    matrices = np.zeros((*shape, len(channels), len(channels)))
    for row, k in pairs:
        matrices[..., channels.index(row), channels.index(k)] = np.nan_to_num(hessians[row, k])
    roots = np.sqrt(_typical(form, channels, np.abs(np.einsum("...ii->...i", matrices))))
    scales = roots[..., None] * roots[..., None, :]
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices / scales))
    negative = (vectors * np.where(values < -_LEVEL, -values, 0.0)[..., None, :]) @ vectors.mT
    is_used = (np.abs(negative) > _LEVEL).any(axis=(0, 1, 2))
    return {
        (channels[i], channels[j]): negative[..., i, j] * scales[..., i, j]
        for i, j in np.argwhere(is_used).tolist()
    }


def _typical(form: Form, channels: list[int], diagonals: Host) -> Host:
    """For each channel, the greatest curvature in its unknown's gradient, or else in its value.

    A value is never taken for softer than the smoothest wave makes it.
    """
    fields, orders = np.divmod(channels, form.dimension + 1)
    owners, found = form.unknown_of[fields], np.empty_like(diagonals)
    for owner in np.unique(owners):
        gradients, values = ((owners == owner) & ((orders > 0) == kind) for kind in (True, False))
        steep, level = (
            diagonals[..., own].max(axis=-1, keepdims=True, initial=0.0)
            for own in (gradients, values)
        )
        found[..., gradients] = steep
        found[..., values] = np.maximum(level, steep * typical_rate(form) ** 2)
    greatest = found.max(axis=(0, 1, 2))
    return np.asarray(np.maximum(found, _LEVEL * np.where(greatest > 0, greatest, 1.0)))
