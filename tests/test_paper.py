"""Each experiment of examples/paper in its quick mode, and what it is meant to show."""

import importlib
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "paper")
    return importlib.import_module


@pytest.fixture
def quick(load, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, "--quick", *arguments])
        return load(name).main(load("common").command_line(name))

    return run


def test_the_burgers_reference_solves_the_equation(load):
    exact, h = load("equations").burgers().exact, 1e-4
    t, x = np.array([0.1, 0.5, 0.9]), np.array([-0.5, 0.02, 0.3])

    def u(t, x):
        return exact(np.c_[t, x])

    rate, slope = (u(t + h, x) - u(t - h, x)) / (2 * h), (u(t, x + h) - u(t, x - h)) / (2 * h)
    curvature = (u(t, x + h) - 2 * u(t, x) + u(t, x - h)) / h**2
    assert rate + u(t, x) * slope == pytest.approx(0.01 / np.pi * curvature, abs=1e-4)
    assert u(0 * t, x) == pytest.approx(-np.sin(np.pi * x))


def test_only_the_interior_kernels_drift(quick):
    rows = quick("kernel_drift")
    assert [row["boundary"] for row in rows] == [0, 0, 0]
    assert min(row["interior"] for row in rows) > 0.02


def test_self_sized_steps_reach_critical_points(quick):
    rows = [row for row in quick("convergence") if row["method"] == "self-sized"]
    assert len(rows) == 3
    assert all(row["gradient"] < row["paper"] / 1000 for row in rows)
    assert rows[0]["error"] > 0.4


def test_odd_features_converge_to_nothing_like_the_even_solution(quick):
    *odd, biased, _ = (row for row in quick("initialisations") if row["method"] == "self-sized")
    assert all(row["gradient"] < row["paper"] / 10 for row in odd)
    assert [row["error"] for row in odd] == pytest.approx([1, 1, 1], abs=0.02)
    assert biased["error"] < 1e-6


def test_implicit_steps_on_batches_lower_the_whole_loss(quick):
    rows = [row for row in quick("implicit_versus_adam") if "implicit" in row["method"]]
    assert [row["last loss"] < row["first loss"] for row in rows] == [True, True]


def test_deep_ritz_under_a_cutoff_and_with_a_penalty(quick):
    rows = quick("deep_ritz")
    assert [row["Appendix E"] for row in rows[:4]] == ["holds", "holds", "fails", "fails"]
    assert max(row["error"] for row in rows[:2]) < 0.15
    assert max(row["error"] for row in rows[2:4]) < 3e-3
    loose, tight, *allen_cahn = (row["error"] for row in rows[4:])
    assert tight < 1e-5 < 1e-3 < loose < 1e-2
    assert max(allen_cahn) < 0.05


def test_theorem_1_bounds_the_flow(quick):
    limit, flow = quick("linear_decay")
    assert limit["resolved"]
    assert flow["bound_holds"]


def test_a_small_network_trains_to_three_digits(quick):
    assert quick("trained_network")[0]["error"] < 1e-3


def test_figures_are_saved(quick, tmp_path):
    pytest.importorskip("matplotlib")
    quick("kernel_drift", "--figures", str(tmp_path))
    assert (tmp_path / "kernel_drift.png").read_bytes().startswith(b"\x89PNG")
