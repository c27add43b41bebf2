"""Fields that pass a narrow peak of their own heat capacity, however that is written."""

import numpy as np
import pytest
from benchmarks.traps.data import latent_heat
from benchmarks.traps.trap import RIGHT, sprung
from scipy.special import erf

import rfsolve as rf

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
def test_a_melting_front_holds_the_heat_that_entered(name):
    (peak, heat), domain = PEAKS[name], rf.Time(0, 0.5) * rf.Interval(0, 1)
    (t, x), T = domain.coords, rf.Field("T", domain)
    problem = rf.Problem(
        (1 + peak(T)) * T.diff(t) == T.diff(x, 2),
        rf.on(domain.initial, T == -0.1),
        rf.on(domain.boundary, rf.dn(T) == 1 - x),
    )
    found = rf.solve(problem, tol=1e-3)(t=0.5, x=(np.arange(4000) + 0.5) / 4000)
    assert np.mean(found + heat(found)) + 0.6 == pytest.approx(0.5, rel=1e-3)


# Rods whose stall ends late in a step, or that a step could jump.
@pytest.mark.parametrize("seed", [145, 155, 219, 225, 364, 489])
def test_a_rod_that_melts_all_at_once(seed):
    outcome = sprung(latent_heat(np.random.default_rng(seed)), max_time=300)
    assert outcome.verdict == RIGHT, outcome.remark


@pytest.mark.parametrize(
    ("equation", "first", "last"),
    [
        (
            lambda T, t, x: (
                np.exp(T) * T.diff(t) + rf.where(T.diff(t) > 0, 1, 0) == T.diff(x, 2) + 3
            ),
            0,
            np.log(2),
        ),
        (lambda T, t, x: np.exp(T) * T.diff(t) == np.exp(T) * (T.diff(x, 2) - 70), 30, -5),
        (lambda T, t, x: (1 + T**1.5) * T.diff(t) == T.diff(x, 2) + 2.8, 0, 1),
    ],
    ids=["a switch on the rate", "a capacity that falls", "from the edge of its values"],
)
def test_a_uniform_rod_with_a_smooth_capacity(equation, first, last):
    domain = rf.Time(0, 0.5) * rf.Interval(0, 1)
    T = rf.Field("T", domain)
    problem = rf.Problem(
        equation(T, *domain.coords),
        rf.on(domain.initial, T == first),
        rf.on(domain.boundary, rf.dn(T) == 0),
    )
    assert rf.solve(problem, tol=1e-5)(t=0.5, x=0.3) == pytest.approx(last, rel=1e-4)
