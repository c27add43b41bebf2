"""Files for ParaView: a ``.vtu`` for each instant, and a ``.pvd`` that lists a series."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import numpy as np

from rfsolve import extras
from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.files import PathLike, as_path, replacing
from rfsolve.geometry.partition import Window
from rfsolve.results.solution import Solution
from rfsolve.viewing.quantities import values_of
from rfsolve.viewing.simplices import tessellate
from rfsolve.viewing.slices import Slices

_INSTANTS = 21
_CELL_TYPES = {1: "line", 2: "triangle", 3: "tetra"}


def export(
    solution: Solution,
    given: PathLike,
    wanted: Any,
    resolution: int | None,
    fixed: Mapping[str, Any],
) -> Path:
    """See ``Solution.export``."""
    meshio, path = extras.require("meshio", "export"), as_path(given)
    if path.suffix.lower() not in (".vtu", ".pvd"):
        raise ProblemError(f"export writes .vtu or .pvd files, not {path.name!r}")
    quantities, slices = values_of(solution, wanted), _slices(solution, fixed)
    extent, views = solution.domain.extent, slices.views()
    # One mesh for all instants, as ParaView's filters over time require.
    windows = solution.functions.windows()
    if len(views) > 1:
        windows = [w.between(0, extent.box.lower[0], extent.box.upper[0]) for w in windows]
    mesh = tessellate(extent, views[0], windows, resolution)
    if not len(mesh.points):
        raise slices.missed(views[0])
    space = list(range(extent.has_time, len(extent.axes)))
    shown = space if len(space) <= 3 and not slices.time_is_free else slices.free
    positions, cells = _padded(mesh.points[:, shown]), {_CELL_TYPES[len(slices.free)]: mesh.corners}

    files = _files(path, len(views))
    for file, view in zip(files, views, strict=True):
        if len(views) > 1:
            mesh.points[:, 0] = mesh.inner[:, 0] = view.lower[0]
        data = dict(array for name, f in quantities.items() for array in _arrays(name, f(mesh)))
        with replacing(file) as draft:
            meshio.write(draft, meshio.Mesh(positions, cells, point_data=data), "vtu")
    if files == [path]:
        return path
    return _write_series(path.with_suffix(".pvd"), files, views if extent.has_time else None)


def _slices(solution: Solution, fixed: Mapping[str, Any]) -> Slices:
    slices = Slices.named(solution.domain, fixed)
    instants = slices.positions.get(0, ()) if solution.domain.extent.has_time else ()
    if len(slices) > max(1, len(instants)):
        raise ProblemError("in an export, only time may be given several values")
    if slices.time_is_free and len(slices.free) > 1:
        slices = slices.at_instants(_INSTANTS)
    return slices.flattened(3)


def _files(path: Path, count: int) -> list[Path]:
    """A file for each instant. A ``.vtu`` that was asked for by name holds the last."""
    files = [path.with_name(f"{path.stem}_{number:04}.vtu") for number in range(count)]
    return [*files[:-1], path] if path.suffix.lower() == ".vtu" else files


def _arrays(name: str, values: Host) -> Iterator[tuple[str, Host]]:
    """Real arrays in VTK's shapes, under escaped names, since meshio pastes them into XML."""
    if np.iscomplexobj(values):
        yield from _arrays(f"real({name})", values.real)
        yield from _arrays(f"imag({name})", values.imag)
        return
    printable = "".join(c if c.isprintable() else " " for c in name)
    escaped = quoteattr(printable, {'"': "&quot;"})[1:-1].encode("ascii", "xmlcharrefreplace")
    yield escaped.decode(), _padded(values).reshape(len(values), -1) if values.ndim > 1 else values


def _padded(values: Host) -> Host:
    """VTK knows a vector by its three components, and a tensor by its nine."""
    return np.pad(values, [(0, 0), *((0, max(0, 3 - size)) for size in values.shape[1:])])


def _write_series(path: Path, files: list[Path], views: list[Window] | None) -> Path:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for number, file in enumerate(files):
        instant = float(views[number].lower[0]) if views else 0.0
        ElementTree.SubElement(collection, "DataSet", timestep=repr(instant), file=file.name)
    ElementTree.indent(root)
    with replacing(path) as draft:
        ElementTree.ElementTree(root).write(draft, "utf-8", xml_declaration=True)
    return path
