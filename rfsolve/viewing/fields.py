"""Pictures of a solution: curves along one free coordinate, and maps over two."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rfsolve import extras
from rfsolve.arrays import Host
from rfsolve.geometry.partition import Window
from rfsolve.geometry.surfaces import grid
from rfsolve.results.solution import Solution
from rfsolve.results.solved import Solved
from rfsolve.symbolic.nodes import NONLOCAL
from rfsolve.viewing import figures
from rfsolve.viewing.cells import outline_cells
from rfsolve.viewing.quantities import Quantities, magnitude
from rfsolve.viewing.simplices import Simplices, tessellate
from rfsolve.viewing.slices import Slices

_SNAPSHOTS = 4
# An expression with rf.integral takes an integration at each instant.
_INTEGRATED_INSTANTS = 100
# Maps in a row, by the least height that they have for their width.
_ACROSS = {0.0: 1, 0.3: 2, 0.7: 4}
_ARROWS = 400
_ARROW_LOOK = {"color": "white", "edgecolor": "0.2", "linewidth": 0.3, "pivot": "middle"}
# Values that reach this fraction of their peak with both signs get colours that part at zero.
_BALANCED = 0.1
# A picture of the error spans this ratio below its peak.
_ERROR_RANGE = 1e-4


class Picture:
    """Some quantities on the slices that a user chose, completed to one or two free coordinates."""

    def __init__(
        self,
        solution: Solution,
        quantities: Quantities,
        fixed: Mapping[str, Any],
        ax: Any,
        style: Mapping[str, Any] | None = None,
        *,
        cells: bool = False,
    ) -> None:
        self._colors = extras.require("matplotlib.colors", "plot")
        self._domain, self._windows = solution.domain, solution.functions.windows()
        self._quantities, self._ax, self._style = quantities, ax, dict(style or {})
        self._cells = cells
        self._is_error = any(q.perturbed is not None for q in quantities.values())
        shown = [node for q in quantities.values() for node in q.found.stated.nodes]
        slices = Slices.named(self._domain, fixed).along({a for node in shown for a in node.axes})
        if slices.time_is_free and len(slices.free) > 2:
            room = _SNAPSHOTS if ax is None else max(1, np.size(ax) // len(quantities))
            slices = slices.at_instants(room)
        self._slices = slices.flattened(2)
        self._free, self._views = self._slices.free, self._slices.views()
        costly = slices.time_is_free and any(node.traits & NONLOCAL for node in shown)
        grading = ((), _INTEGRATED_INSTANTS) if costly else (self._windows, None)
        self._meshes = [tessellate(self._domain.extent, view, *grading) for view in self._views]
        for view, mesh in zip(self._views, self._meshes, strict=True):
            if not len(mesh.points):
                raise slices.missed(view)

    def draw(self) -> Any:
        """Draw, and return the figure."""
        axes = self._curves() if len(self._free) == 1 else self._maps()
        for panel in axes:
            figures.name_axes(panel, self._domain, self._free)
        return figures.figure_of(axes[0])

    def _curves(self) -> list[Any]:
        """A panel for each quantity, unless the user gave one for them all."""
        together = self._ax is not None and np.size(self._ax) == 1
        groups = [list(self._quantities)] if together else [[name] for name in self._quantities]
        axes = figures.panels(self._ax, len(groups), min(len(groups), 2))
        for panel, names in zip(axes, groups, strict=True):
            lines, texts = [], []
            for text, positions, values in (curve for n in names for curve in self._traces(n)):
                lines += panel.plot(positions, values, **{"label": text, **self._style})
                texts.append(text)
            figures.label(panel.set_ylabel, ", ".join(names))
            if len(lines) > 1:
                figures.legend(panel, lines, texts)
            if len(self._views) == 1:
                figures.label(panel.set_title, self._slices.label(self._views[0]))
            if self._is_error and (peak := _peak([line.get_ydata() for line in lines])):
                panel.set(yscale="log", ylim=(_ERROR_RANGE * peak, 2 * peak))
            if self._cells:
                outline_cells(panel, self._domain, self._windows, self._views[-1], self._meshes[-1])
        return axes

    def _traces(self, name: str) -> Iterator[tuple[str, Host, Host]]:
        """The label, positions and values of each real component on each slice."""
        for view, mesh in zip(self._views, self._meshes, strict=True):
            positions = _in_line(mesh, self._free[0], mesh.points[:, self._free[0]])
            ordered = _in_line(mesh, self._free[0], self._quantities[name](mesh))
            for part, values in _components(name, ordered):
                text = part if len(self._views) == 1 else f"{part}, {self._slices.label(view)}"
                yield text, positions, values

    def _maps(self) -> list[Any]:
        """A panel for each quantity and slice. A quantity's slices share their colours."""
        aspect, each = figures.true_aspect(self._domain, self._free), len(self._views)
        count, shape = len(self._quantities) * each, aspect or figures.PLAIN_ASPECT
        across = max(most for flattest, most in _ACROSS.items() if shape >= flattest)
        columns = each if 1 < each < count else min(count, across)
        axes = figures.panels(self._ax, count, columns, shape)
        for row, (name, quantity) in enumerate(self._quantities.items()):
            own = axes[row * each : (row + 1) * each]
            values = [quantity(mesh) for mesh in self._meshes]
            is_scalar = values[0].ndim == 1 and not np.iscomplexobj(values[0])
            shades = values if is_scalar else [magnitude(v) for v in values]
            style = self._shading(shades)
            for i, (panel, view) in enumerate(zip(own, self._views, strict=True)):
                image = self._paint(panel, self._meshes[i], shades[i], style)
                self._draw_arrows(panel, view, quantity.found, values)
                if self._cells:
                    outline_cells(panel, self._domain, self._windows, view, self._meshes[i])
                figures.label(panel.set_title, self._slices.label(view))
                panel.set_aspect("equal" if aspect else "auto")
            bar = own[0].figure.colorbar(image, ax=own if each > 1 else own[0])
            figures.label(bar.set_label, name if is_scalar else f"|{name}|")
        return axes

    def _shading(self, shades: list[Host]) -> dict[str, Any]:
        finite = np.concatenate([shade[np.isfinite(shade)] for shade in shades])
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
        peak, style = max(high, -low), {"cmap": "viridis", **self._style}
        if self._is_error and peak:
            low, style["cmap"] = _ERROR_RANGE * peak, self._style.get("cmap", "magma")
        elif min(high, -low) > _BALANCED * peak:
            low, high, style["cmap"] = -peak, peak, self._style.get("cmap", "coolwarm")
        scale = self._colors.LogNorm if self._is_error and peak else self._colors.Normalize
        norm = scale(style.pop("vmin", low), style.pop("vmax", high), clip=True)
        return {"shading": "gouraud", "rasterized": True, "norm": norm, **style}

    def _paint(self, panel: Any, mesh: Simplices, shade: Host, style: dict[str, Any]) -> Any:
        known = np.isfinite(shade)
        blank = ~known[mesh.corners].all(axis=1)
        positions = mesh.points[:, self._free].T
        image = panel.tripcolor(
            *positions, np.where(known, shade, 0.0), triangles=mesh.corners, mask=blank, **style
        )
        box = self._domain.extent.box
        horizontal, vertical = ((box.lower[c], box.upper[c]) for c in self._free)
        panel.set(xlim=horizontal, ylim=vertical)
        return image

    def _draw_arrows(self, panel: Any, view: Window, vector: Solved, values: list[Host]) -> None:
        """The components in the plane of a real vector in space, to one scale on all slices."""
        extent = self._domain.extent
        components = [column - extent.has_time for column in self._free]
        is_vector = values[0].shape[1:] == (len(extent.axes) - extent.has_time,)
        if not is_vector or self._slices.time_is_free or np.iscomplexobj(values[0]):
            return
        aspect = figures.true_aspect(self._domain, self._free) or figures.PLAIN_ASPECT
        counts = np.round(np.sqrt(_ARROWS * np.array([1 / aspect, aspect]))).astype(int)
        points = np.tile(view.lower, (counts.prod(), 1))
        points[:, self._free] = grid(view.lower[self._free], view.upper[self._free], counts)
        if peak := _peak([magnitude(v[:, components]) for v in values]):
            arrows = np.ma.masked_invalid(vector(points)[:, components] / peak)
            sizes = {"scale": counts[0], "width": 0.12 / counts[0], "minlength": 0}
            panel.quiver(*points[:, self._free].T, *arrows.T, **sizes, **_ARROW_LOOK)


def _peak(arrays: list[Host]) -> float:
    return float(max(array[np.isfinite(array)].max(initial=0.0) for array in arrays))


def _in_line(mesh: Simplices, column: int, values: Host) -> Host:
    """Values at the ends of some segments, in order, with NaN at each gap."""
    starts, stops = mesh.corners[np.argsort(mesh.points[mesh.corners[:, 0], column])].T
    gaps = np.flatnonzero(stops[:-1] != starts[1:]) + 1
    order = np.append(np.insert(starts, gaps, stops[gaps - 1]), stops[-1])
    return np.asarray(np.insert(values[order], gaps + np.arange(len(gaps)) + 1, np.nan, axis=0))


def _components(name: str, values: Host) -> Iterator[tuple[str, Host]]:
    for index in np.ndindex(values.shape[1:]):
        text, entry = name + "".join(f"[{i}]" for i in index), values[:, *index]
        if np.iscomplexobj(entry):
            yield from ((f"real({text})", entry.real), (f"imag({text})", entry.imag))
        else:
            yield text, entry
