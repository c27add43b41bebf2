"""Fields that pass a narrow peak of their own heat capacity, however that is written."""

import numpy as np
import pytest
from benchmarks.traps.data import latent_heat
from benchmarks.traps.trap import RIGHT, sprung
from scipy.special import erf

import rfsolve as rf
from rfsolve.problem.capacities import store_of
from rfsolve.symbolic import nodes
from rfsolve.symbolic.program import Program

WIDTH = 0.02
PEAKS = {
    "Gaussian": (
        lambda T: np.exp(-((T / WIDTH) ** 2)) / (WIDTH * np.sqrt(np.pi)),
        lambda T: erf(T / WIDTH) / 2,
    ),
    "band": (
        lambda T: rf.where(abs(T) < WIDTH, 0.5 / WIDTH, 0),
        lambda T: np.clip(T / WIDTH, -1, 1) / 2,
    ),
}


@pytest.mark.parametrize("name", PEAKS)
def test_a_store_is_the_integral_of_its_capacity(name):
    (peak, heat), (x,) = PEAKS[name], rf.Interval(0, 1).coords
    store = Program([store_of((1 + peak(x)).entries.item(), nodes.coordinate(0))])
    values = np.append(-0.3, np.random.default_rng(0).normal(0, [[0.02], [50]], (2, 100)))
    (found,), truth = store({0: values}), values + heat(values)
    assert found - found[0] == pytest.approx(truth - truth[0], abs=1e-11)


@pytest.mark.parametrize("name", PEAKS)
def test_a_melting_front_holds_the_heat_that_entered(name):
    (peak, heat), domain = PEAKS[name], rf.Time(0, 0.5) * rf.Interval(0, 1)
    (t, x), T = domain.coords, rf.Field("T", domain)
    problem = rf.Problem(
        (1 + peak(T)) * T.diff(t) == T.diff(x, 2),
        rf.on(domain.initial, T == -0.1),
        rf.on(domain.boundary, rf.dn(T) == 1 - x),
    )
    found = rf.solve(problem, tol=1e-2)(t=0.5, x=(np.arange(4000) + 0.5) / 4000)
    assert np.mean(found + heat(found)) + 0.6 == pytest.approx(0.5, rel=1e-3)


# Rods whose stall ends late in a step, or that a step could jump, and whose capacities jump.
@pytest.mark.parametrize("seed", [145, 155, 219, 225, 364, 489, 2012, 2129])
def test_a_rod_that_melts_all_at_once(seed):
    outcome = sprung(latent_heat(np.random.default_rng(seed)), max_time=300)
    assert outcome.verdict == RIGHT, outcome.remark
