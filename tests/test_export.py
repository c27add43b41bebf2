"""Files for ParaView, read back with meshio."""

import math
import sys
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
import samples
from samples import solved

import rfsolve as rf


def sizes(mesh):
    """The signed length, area or volume of each cell."""
    (block,) = mesh.cells
    vertices = mesh.points[block.data][..., : block.dim]
    return np.linalg.det(vertices[:, 1:] - vertices[:, :1]) / math.factorial(block.dim)


@pytest.mark.parametrize(
    ("build", "kind", "size"),
    [
        (samples.layer, "line", 1),
        (samples.oscillator, "line", 60),
        (samples.plate, "triangle", 2 - 0.04 * np.pi),
        (samples.cube, "tetra", 1 - 0.064 * np.pi / 3),
    ],
)
def test_cells_fill_the_domain_and_carry_the_field(build, kind, size, tmp_path, capfd):
    (problem, exact), solution = solved(build)
    mesh = meshio.read(solution.export(str(tmp_path / "u.vtu")))
    assert (mesh.cells[0].type, sizes(mesh).min() > 0) == (kind, True)
    assert sizes(mesh).sum() == pytest.approx(size, rel=1e-3)
    ((name, formula),) = exact.items()
    expected = solution[formula](mesh.points[:, : len(problem.domain.coords)])
    np.testing.assert_allclose(mesh.point_data[name], expected, atol=1e-5, equal_nan=False)
    assert tuple(capfd.readouterr()) == ("", "")


def test_a_gradient_jumps_cleanly_at_an_interface(tmp_path):
    solution = solved(samples.inclusion)[1]
    slope = solution["T"].diff(solution.domain.coords[0])
    mesh = meshio.read(solution.export(tmp_path / "T.vtu", {"slope": slope}, resolution=20))
    (x, y, _), corners = mesh.points.T, mesh.cells[0].data
    inside = np.linalg.norm(mesh.points[corners], axis=2).max(axis=1) < 0.5 + 1e-9
    found, outer = mesh.point_data["slope"], corners[~inside]
    np.testing.assert_allclose(found[corners[inside]], 0.5, atol=1e-3)
    x, y = x[outer], y[outer]
    np.testing.assert_allclose(found[outer], 1 + (x**2 - y**2) / (x**2 + y**2) ** 2 / 8, atol=1e-3)
    assert sizes(mesh).sum() == pytest.approx(4)


def test_vectors_tensors_and_complex_fields(tmp_path):
    solution = solved(samples.flow)[1]
    wanted = {"v": "v", "strain": rf.grad(solution["v"]), "z": solution["p"] + 2j}
    mesh = meshio.read(solution.export(tmp_path / "u.vtu", wanted, resolution=3))
    (x, y, zero), data = mesh.points.T, mesh.point_data
    np.testing.assert_allclose(data["v"].T, [y**2, -x, zero], atol=1e-6)
    np.testing.assert_allclose(data["strain"].T[[1, 3, 8]], [2 * y, zero - 1, zero], atol=1e-5)
    np.testing.assert_allclose(
        [data["real(z)"], data["imag(z)"]], [1.5 * x**2, zero + 2], atol=1e-6
    )


@pytest.mark.parametrize("name", ["a & b.vtu", "a & b.pvd"])
def test_a_time_series(name, tmp_path):
    series = solved(samples.cooling)[1].export(tmp_path / name, t=[0, 0.2, 0.5], resolution=8)
    frames = list(ElementTree.parse(series).iter("DataSet"))
    assert [float(frame.get("timestep")) for frame in frames] == [0, 0.2, 0.5]
    for frame in frames:
        mesh, t = meshio.read(tmp_path / frame.get("file")), float(frame.get("timestep"))
        expected = np.exp(-2 * t) * np.sin(mesh.points[:, 0]) * np.cos(mesh.points[:, 1])
        np.testing.assert_allclose(mesh.point_data["u"], expected, atol=1e-5)
    assert ((tmp_path / name).exists(), len(list(tmp_path.iterdir()))) == (True, 4)


def test_one_instant_is_one_file(tmp_path):
    path = solved(samples.wave)[1].export(tmp_path / "psi.vtu", t=1)
    mesh = meshio.read(path)
    np.testing.assert_allclose(
        mesh.point_data["imag(psi)"], np.sin(mesh.points[:, 0] - 1), atol=1e-6
    )
    assert list(tmp_path.iterdir()) == [path]


def test_names_stay_text(tmp_path):
    (_, exact), solution = solved(samples.shapes)
    mesh = meshio.read(solution.export(tmp_path / "u.vtu", resolution=4))
    assert list(mesh.point_data) == list(exact)


def test_mistakes_name_their_cause(tmp_path, monkeypatch):
    solution = solved(samples.cooling)[1]
    with pytest.raises(rf.ProblemError, match=r"\.vtu or \.pvd"):
        solution.export(tmp_path / "u.csv")
    with pytest.raises(rf.ProblemError, match="only time"):
        solution.export(tmp_path / "u.vtu", x=[0, 0.5])
    with pytest.raises(rf.ProblemError, match="lower the resolution"):
        solution.export(tmp_path / "u.vtu", resolution=1e6)
    monkeypatch.setitem(sys.modules, "meshio", None)
    with pytest.raises(ImportError, match="pip install meshio"):
        solution.export(tmp_path / "u.vtu")
    assert not list(tmp_path.iterdir())
