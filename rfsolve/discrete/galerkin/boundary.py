"""Boundary conditions, as equations for the traces on the boundary.

A condition B is met by a state whose normal derivatives, and whose fields without traces, are
corrected so that its flux is the numerical one, λ, and its pointwise laws r hold. To first order,

    ∮ μ (B + gain · (λ - F·n, -r)) = 0.

For a given value the gain is zero, and for a given flux all but λ cancels.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import UNDERFLOW, Host
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.kernel import Sampled, Slopes
from rfsolve.discrete.galerkin.space import Space
from rfsolve.discrete.galerkin.traces import Rim
from rfsolve.errors import ProblemError

# A sum this far below its terms is a cancellation.
_CANCELLED = 1e-13
# What stands for a diffusivity of zero.
FAINT = 1e-100
# The width, in slacks, up to which masks may misjudge a face.
_THIN = 10.0


class Tangent(NamedTuple):
    """A boundary's slopes at a state, and its gain ``(faces, conditions, laws, points)``."""

    slopes: Slopes
    gain: Host | None


class Boundary:
    """Some faces on which the same conditions hold."""

    def __init__(self, form: Form, rim: Rim, active: tuple[int, ...]) -> None:
        self.is_axis = form.has_axis and active[-1] == len(form.conditions) - 1
        kernel, site, solid = form.on_boundary(active), rim.site, form.problem.domain.extent.solid
        assert solid is not None and site.normals is not None
        self.sampled = Sampled(kernel, site)
        if self.is_axis or (len(kernel.outputs) > form.traced and not self.sampled.has_finite_data):
            # The laws have only limits there, as sin(x) / x has at zero.
            inset = (solid.slack if self.is_axis else solid.gap) * site.normals
            rim = rim._replace(site=site._replace(points=site.points - inset))
            self.sampled = Sampled(kernel, rim.site)
        self.form, self.rim, self.active = form, rim, active
        self._on_traces = rim.site._replace(table=rim.traces)

    def inputs(self, channels: Host, traces: Host, numbers: Host) -> list[Any]:
        """The kernel's inputs, with the traces as the fields' values."""
        site, form = self.rim.site, self.form
        inputs: list[Any] = [
            *site.values(channels[site.cells]).swapaxes(0, 1),
            *numbers.T[..., None],
        ]
        values = self._on_traces.values(traces[:, self.rim.modes].transpose(1, 3, 0, 2))
        inputs[: form.traced * (form.dimension + 1) : form.dimension + 1] = values.swapaxes(0, 1)
        return inputs

    def linearise(self, inputs: list[Any], floors: Host) -> Tangent:
        """``floors`` stand in for diffusivities that vanish."""
        slopes, form, site = self.sampled.slopes(inputs), self.form, self.rim.site
        traced, fields = form.traced, len(form.fields)
        if len(self.sampled.kernel.outputs) == traced:
            return Tangent(slopes, None)
        assert site.normals is not None
        normal = np.zeros((*site.weights.shape, traced + fields, fields))
        sizes = np.zeros_like(normal)
        for (row, k), slope in slopes.items():
            field, order = divmod(k, form.dimension + 1)
            if field < fields and (order or field >= traced):
                along = site.normals[:, None, order - 1] if order else np.ones((1, 1, 1))
                normal[..., row, field] += (slope * along)[:, 0]
                sizes[..., row, field] += np.abs(slope * np.ones((1, 1, 1)))[:, 0]
        normal[np.abs(normal) < _CANCELLED * sizes] = 0.0
        diagonal = np.einsum("...ii->...i", normal[..., traced : 2 * traced, :traced])
        diagonal[...] = np.where(np.abs(diagonal) < np.abs(floors), floors, diagonal)
        gain: Host
        if fields == 1:
            gain = normal[..., :1, :] / normal[..., 1:, :]
        else:
            gain = np.linalg.solve(normal[..., traced:, :].mT, normal[..., :traced, :].mT).mT
        return Tangent(slopes, np.moveaxis(gain, 1, 3))

    def fixes_traces(self, inputs: list[Any]) -> bool:
        """Whether each trace or its flux is given, as it is not by a tangential derivative."""
        traced, width = self.form.traced, self.form.dimension + 1
        try:
            tangent = self.linearise(inputs, np.full(traced, FAINT))
        except np.linalg.LinAlgError:
            # A law that switches a field off, as complementarity does, cannot give that field.
            return False
        gain = 0.0 if tangent.gain is None else np.abs(tangent.gain).max()
        # Where a diffusivity vanishes, no flux can give a slope.
        if self.form.interior.is_linear and not gain < FAINT**-0.5:
            return False
        values = np.zeros((len(self.rim.areas), traced, traced, self.rim.traces.shape[2]))
        for row, k, slope in self.leftovers(tangent):
            if not k % width and k < traced * width:
                values[:, row, k // width] = slope[:, 0]
        parts = [values, *([] if tangent.gain is None else [tangent.gain[:, :, :traced]])]
        total = sum(
            part / (np.abs(part).max(axis=2, keepdims=True) + UNDERFLOW) * np.pi**i
            for i, part in enumerate(parts)
        )
        is_singular = np.abs(np.linalg.det(np.moveaxis(np.asarray(total), 3, 1))) < _CANCELLED
        return not is_singular.all(axis=1).any()

    def impose(self, rows: Host, inputs: list[Any], tangent: Tangent, is_change: bool) -> None:
        """Replace the traces' rows, which hold the numerical flux, by the conditions'."""
        traced, rim = self.form.traced, self.rim
        values = self.sampled.values(inputs, tangent.slopes if is_change else None)
        stack = self.sampled.stacked(values, len(rows))
        if tangent.gain is not None:
            fluxes = rows[:, rim.modes].transpose(1, 3, 0, 2) / rim.areas[:, None, None, None]
            stack[:, traced : 2 * traced] -= self._on_traces.values(fluxes)
            stack = stack[:, :traced] - np.einsum(
                "fclq,flsq->fcsq", tangent.gain, stack[:, traced:]
            )
        moments = (
            self._on_traces.moments(stack, rim.modes.shape[1]) * rim.areas[:, None, None, None]
        )
        rows[:, rim.modes[rim.modes >= 0]] = moments.transpose(2, 0, 3, 1)[:, rim.modes >= 0]

    def flux_weights(self, weights: Host, tangent: Tangent) -> None:
        """The transpose of ``impose``: from the weights of conditions to those of fluxes."""
        modes, traced = self.rim.modes, self.form.traced
        if tangent.gain is None:
            weights[modes[modes >= 0]] = 0.0
            return
        values = self._on_traces.values(weights[modes].mT)
        values = np.einsum("fclq,fcq->flq", tangent.gain[:, :, :traced], values)
        weights[modes[modes >= 0]] = self._on_traces.moments(values, modes.shape[1]).mT[modes >= 0]

    def leftovers(self, tangent: Tangent) -> Iterator[tuple[int, int, Any]]:
        """The conditions' slopes by the channels that the correction does not cancel."""
        (slopes, gain), traced = tangent, self.form.traced
        channels = len(self.form.inputs) - len(self.form.numbers)
        for row in range(traced):
            terms: dict[int, list[Any]] = {}
            for (output, k), slope in slopes.items():
                if output == row:
                    terms.setdefault(k, []).append(slope)
                elif output >= traced and gain is not None:
                    terms.setdefault(k, []).append(-gain[:, row, None, output - traced] * slope)
            for k, parts in terms.items():
                total = sum(parts) + np.zeros((1, 1, 1))
                if k < channels and not np.all(
                    np.abs(total) <= _CANCELLED * max(np.abs(part).max() for part in parts)
                ):
                    yield row, k, total

    def blocks(self, tangent: Tangent) -> Iterator[tuple[int, int, Host]]:
        """The Jacobian's blocks for each face, by condition and channel; -1 - i is law i's flux."""
        rim, traced, width = self.rim, self.form.traced, self.form.dimension + 1
        tested = rim.traces * rim.site.weights[:, None]
        for row, k, slope in self.leftovers(tangent):
            table = rim.site.table if k % width or k // width >= traced else rim.traces
            yield row, k, (tested * slope * rim.areas[:, None, None]) @ table.mT
        if (gain := tangent.gain) is not None:
            for row, law in np.argwhere(gain[:, :, :traced].any(axis=(0, 3))).tolist():
                yield row, -1 - law, (tested * gain[:, row, None, law]) @ rim.traces.mT


def conditions_on(space: Space) -> list[Host] | None:
    """For each rim, which conditions hold on each face; None unless each has one for each trace.

    Masks cannot place a face that is thinner than the boundary's slack. It follows the nearest.
    """
    if not (rims := space.rims):
        return []
    points, normals = (
        np.vstack(part) for part in zip(*(rim.site.middles for rim in rims), strict=True)
    )
    active = space.form.active(points, normals)
    if not (is_closed := active.sum(axis=1) == space.form.traced).all():
        spans = np.concatenate([np.ptp(rim.site.points, axis=2).max(axis=1) for rim in rims])
        widths = np.concatenate([rim.areas for rim in rims]) / spans ** (points.shape[1] - 2)
        if (
            points.shape[1] == 1
            or (widths > _THIN * space.cells.mesh.solid.slack)[~is_closed].any()
        ):
            return None
        for face in np.flatnonzero(~is_closed).tolist():
            active[face] = active[is_closed][
                np.abs(points[is_closed] - points[face]).sum(axis=1).argmin()
            ]
    return np.split(active, np.cumsum([len(rim.areas) for rim in rims[:-1]], dtype=int))


def boundaries(space: Space) -> Iterator[Boundary]:
    """The boundary's faces, grouped by their conditions."""
    if (conditions := conditions_on(space)) is None:
        raise ProblemError("a small part of the boundary has no condition, or two for one field")
    for (site, *rest), own_conditions in zip(space.rims, conditions, strict=True):
        groups: dict[tuple[int, ...], list[int]] = {}
        for face, holds in enumerate(own_conditions.tolist()):
            groups.setdefault(tuple(i for i, own in enumerate(holds) if own), []).append(face)
        for active, faces in groups.items():
            own = np.array(faces)
            part = site.take(own)
            yield Boundary(space.form, Rim(part, *(array[own] for array in rest)), active)
