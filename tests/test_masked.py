"""Masked entries are refused wherever numbers are given, since they hide arbitrary values."""

import numpy as np
import pytest

import rfsolve as rf

SQUARE, LINE = rf.Box((0, 0), (1, 1)), rf.Interval(0, 1)
(x,), u, v = LINE.coords, rf.Field("u", LINE), rf.Field("v", SQUARE, shape=2)
z = rf.Field("z", LINE, dtype=complex)


def solved(source=2):
    return rf.solve(rf.Problem(u.diff(x, 2) == source, rf.on(LINE.boundary, u == x)))


USES = {
    "a constant": lambda m: v == m([1.0, 2.0]),
    "a number": lambda m: u + m(2.0),
    "a factor": lambda m: v[0] * m([1.0, 2.0]),
    "a matrix": lambda m: m([[1.0, 2.0], [3.0, 4.0]]) @ v,
    "rows": lambda m: rf.vector(m([1.0, 2.0]), [3, 4]),
    "a branch": lambda m: rf.where(x > 0.5, m(1.0), 0),
    "a guess": lambda m: rf.Field("w", LINE, shape=2, guess=m([1.0, 2.0])),
    "a parameter": lambda m: rf.Parameter("k", m(2.0)),
    "a field's shape": lambda m: rf.Field("w", LINE, shape=m(2)),
    "values": lambda m: rf.observe(u, [0.2, 0.4], m([1.0, 2.0])),
    "listed values": lambda m: rf.observe(u, [0.2, 0.4], [m(1.0), 2.0]),
    "complex values": lambda m: rf.observe(z, [0.2, 0.4], m([1j, 2.0])),
    "sensors": lambda m: rf.observe(u, m([0.2, 0.4]), [1.0, 2.0]),
    "noise": lambda m: rf.observe(u, [0.2, 0.4], [1.0, 2.0], noise=m([0.1, 0.2])),
    "points": lambda m: solved()(m([0.2, 0.4])),
    "coordinates": lambda m: solved()(x=m([0.2, 0.4])),
    "a pin": lambda m: SQUARE.at(m([0.2, 0.4])),
    "membership": lambda m: SQUARE.contains([m([0.2, 0.4])]),
    "a box": lambda m: rf.Box((0, 0), m([1.0, 2.0])),
    "a radius": lambda m: rf.Ball((0, 0), m(1.0)),
    "a span": lambda m: rf.Time(0, m(1.0)),
    "vertices": lambda m: rf.Polygon([[0, 0], m([1.0, 0.0]), [0, 1]]),
    "breaks": lambda m: rf.function(np.sin, x, breaks=m([0.2, 0.4])),
}


def hiding(numbers):
    array = np.ma.array(numbers, mask=False)
    array.mask.flat[-1] = True
    return array


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_masked_entries_are_refused_and_an_empty_mask_is_not(use):
    use(lambda numbers: np.ma.array(numbers, mask=False))
    with pytest.raises(rf.ProblemError, match="masked"):
        use(hiding)


def test_a_function_that_masks_its_results_has_no_data_there():
    def masked_past(end):
        return rf.function(lambda s: np.ma.masked_where(s > end, 2 + 0 * s), x)

    with pytest.raises(rf.ProblemError, match="NaN"):
        solved(masked_past(0.5))
    assert solved(masked_past(2))(x=0.5) == pytest.approx(0.25)
