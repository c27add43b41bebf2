"""What the pictures show, read back from their artists."""

import io
import sys

import matplotlib as mpl
import numpy as np
import pytest
import samples
from matplotlib import pyplot as plt
from samples import solved

import rfsolve as rf

mpl.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def painted(axes):
    """The vertices of a map's triangles, and the range of its values."""
    mesh = axes.collections[0]
    values = mesh.get_array()
    return np.array([path.vertices for path in mesh.get_paths()]), (values.min(), values.max())


def titles(figure):
    return [axes.get_title() for axes in figure.axes if axes.get_label() != "<colorbar>"]


@pytest.mark.parametrize("build", samples.ALL)
def test_every_picture_renders_and_changes_no_setting(build):
    (problem, _), solution = solved(build)
    settings = dict(mpl.rcParams)
    for draw in (solution.plot_cells, problem.plot):
        pixels = io.BytesIO()
        draw().savefig(pixels, format="rgba", dpi=20)
        assert len(set(pixels.getvalue())) > 20
    assert dict(mpl.rcParams) == settings


def test_a_curve_resolves_a_thin_layer():
    (line,) = solved(samples.layer)[1].plot().axes[0].lines
    x, u = line.get_data()
    np.testing.assert_allclose(u, x + np.exp((x - 1) / 1e-3), atol=1e-5)
    assert (x[0], x[-1]) == (0, 1)
    assert np.diff(u).max() < 0.1


def test_a_map_leaves_its_hole_open():
    axes = solved(samples.plate)[1].plot().axes[0]
    triangles, extremes = painted(axes)
    assert np.linalg.norm(triangles - [1, 0.5], axis=-1).min() == pytest.approx(0.2)
    np.testing.assert_allclose(extremes, [0, np.e], atol=1e-3)
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_aspect()) == ("x", "y", 1)


def test_a_curve_breaks_at_a_hole():
    x, u = solved(samples.plate)[1].plot(y=0.5).axes[0].lines[0].get_data()
    (gap,) = np.flatnonzero(np.isnan(u))
    np.testing.assert_allclose(x[[gap - 1, gap + 1]], [0.8, 1.2])


def test_space_and_time():
    solution = solved(samples.wave)[1]
    axes, bar = solution.plot().axes
    assert (axes.get_xlabel(), axes.get_ylabel(), bar.get_ylabel()) == ("t", "x", "|psi|")
    lines = solution.plot(np.real(solution["psi"]), t=[0, 1]).axes[0].lines
    for t, line in enumerate(lines):
        np.testing.assert_allclose(line.get_ydata(), np.cos(line.get_xdata() - t), atol=1e-6)
    assert len(lines) == 2


def test_a_function_of_time_alone_is_a_curve():
    (problem, _), solution = solved(samples.wave)
    (_, x), (psi,) = problem.domain.coords, problem.unknowns
    axes = solution.plot(rf.integral(psi.real * np.cos(x))).axes[0]
    t, values = axes.lines[0].get_data()
    np.testing.assert_allclose(values, np.pi * np.cos(t), atol=1e-6)
    assert (axes.get_xlabel(), axes.get_title()) == ("t", "")


def test_snapshots_share_their_colours():
    figure = solved(samples.cooling)[1].plot()
    assert titles(figure) == ["t = 0", "t = 0.1667", "t = 0.3333", "t = 0.5"]
    first, *_, last, _ = figure.axes
    assert painted(last)[1][1] == pytest.approx(np.sin(1) / np.e, rel=1e-3)
    assert first.collections[0].get_clim() == last.collections[0].get_clim()


def test_a_vector_gets_arrows():
    arrows = solved(samples.flow)[1].plot("v").axes[0].collections[1]
    expected = [arrows.Y**2, -arrows.X] / np.sqrt(2)
    np.testing.assert_allclose([arrows.U, arrows.V], expected, atol=1e-6)


def test_three_dimensions_are_sliced():
    solution = solved(samples.cube)[1]
    assert titles(solution.plot()) == ["z = 0.5"]
    axes = solution.plot(x=0).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("y", "z")
    np.testing.assert_allclose(painted(axes)[1], [0, 1], atol=1e-5)


def test_the_default_slice_avoids_a_gap():
    domain = rf.Box((0, 0, 0), (1, 1, 1)) | rf.Box((0, 0, 2), (1, 1, 3))
    loss = rf.Loss(rf.Problem(rf.Field("u", domain) == 1), rf.RandomFeatures(3), interior=5)
    (title,) = titles(loss.solution(loss.theta0).plot())
    assert not 1 < float(title.removeprefix("z = ")) < 2


def test_given_axes_are_used():
    figure, (left, middle, right) = plt.subplots(1, 3)
    assert solved(samples.flow)[1].plot(ax=[left, middle], style={"vmax": 7}) is figure
    assert middle.collections[0].get_clim()[1] == 7
    assert solved(samples.cooling)[1].plot(ax=right) is figure
    assert (right.get_title(), plt.get_fignums()) == ("t = 0.5", [figure.number])


def test_cells_and_error():
    solution = solved(samples.layer)[1]
    axes = solution.plot_error().axes[0]
    x, error = axes.lines[0].get_data()
    norm = np.sqrt(np.trapezoid(error**2, x)) / np.std(solution(x=np.linspace(0, 1, 10_001)))
    assert norm == pytest.approx(solution.error_estimate, rel=0.2)
    assert len(axes.collections[0].get_segments()) == solution.stats.cells + 1
    assert solved(samples.plate)[1].plot_error().axes[0].collections[0].norm.vmax < 1e-5


def test_conditions_are_drawn_where_they_hold():
    hole = rf.Ball((1, 0.5), 0.2)
    domain = rf.Box((0, 0), (2, 1)) - hole
    u = rf.Field("_u", domain)
    problem = rf.Problem(
        rf.laplacian(u) == 0,
        rf.on(domain.face(x=0), u == 1),
        rf.on(domain.boundary_of(hole), rf.dn(u) == u),
        rf.observe(u, [[1.5, 0.5]], [0.0]),
    )
    axes = problem.plot().axes[0]
    face, rim, probe = (line.get_xydata() for line in axes.lines)
    assert not face[:, 0].any()
    np.testing.assert_allclose(np.linalg.norm(rim - [1, 0.5], axis=1), 0.2)
    assert probe.tolist() == [[1.5, 0.5]]
    assert axes.get_legend().get_texts()[0].get_text() == "_u == 1"
    assert len(domain.plot().axes[0].lines) == 1


def test_a_run():
    loss = rf.Loss(samples.plate().problem, rf.RandomFeatures(5), interior=20)
    run = rf.train(loss, rf.Adam(), steps=4)
    axes = run.plot().axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), run.loss)
    assert axes.get_yscale() == "log"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"t": 0}, r"nor one of \(x, y\)"),
        ({"x": 1.5}, "x must lie from 0 to 1"),
        ({"x": 0, "y": 0}, "leave a coordinate free"),
        ({"ax": "left"}, "ax must be 2 Matplotlib Axes"),
        ({"e": "q"}, "no unknown is named"),
    ],
)
def test_mistakes_name_their_cause(options, cause):
    with pytest.raises(rf.ProblemError, match=cause):
        solved(samples.flow)[1].plot(**options)


def test_without_matplotlib(monkeypatch):
    for module in ("matplotlib.pyplot", "matplotlib.colors"):
        monkeypatch.setitem(sys.modules, module, None)
    (problem, _), solution = solved(samples.layer)
    for draw in (solution.plot, problem.plot, problem.domain.plot):
        with pytest.raises(ImportError, match="pip install matplotlib"):
            draw()
