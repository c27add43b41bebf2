"""Messages name an equation by its first terms, however long it is when written out."""

import numpy as np
import pytest

import rfsolve as rf

CUBE = rf.Box((0, 0, 0), (1, 1, 1))
x, u = CUBE.coords[0], rf.Field("u", CUBE, shape=3)
STRESS = 1.2 * rf.div(u) * rf.identity(3) + 0.8 * (rf.grad(u) + rf.grad(u).T)
TRACTION = STRESS @ CUBE.normal
BALANCE = rf.div(STRESS) == 0


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: rf.solve(rf.Problem(rf.div(STRESS) == np.sqrt(-x), rf.on(CUBE.boundary, u == 0))),
        lambda: rf.solve(rf.Problem(BALANCE, rf.on(CUBE.boundary, TRACTION == 0, TRACTION == 1))),
        lambda: rf.Problem(rf.div(STRESS) == 1j),
        lambda: rf.Problem(rf.div(STRESS)),
        lambda: rf.on(BALANCE, CUBE.boundary),
        lambda: rf.minimize(STRESS),
        lambda: rf.solve(BALANCE),
        lambda: rf.where(BALANCE, 1, 0),
        lambda: CUBE.boundary.where(sum(np.sin(k * x) for k in range(99)) > 1000),
        lambda: STRESS[3],
    ],
)
def test_a_message_is_short(mistake):
    with pytest.raises(rf.ProblemError) as caught:
        mistake()
    assert "..." in str(caught.value)
    assert len(str(caught.value)) < 260


def test_what_is_short_is_whole_and_what_is_long_ends_at_a_term():
    assert str(rf.laplacian(u[0]) == np.sin(x) * u[1]) == "laplacian(u[0]) == sin(x)*u[1]"
    assert str(u == 0) == "u == 0"
    waves = rf.vector(2 * sum(np.sin(k * x) for k in range(1, 99)), 0)
    assert str(waves) == "[2*(sin(x) + sin(2*x) + sin(3*x) + sin(4*x) + sin(5*x) + ...)]"
    assert repr(waves).endswith("sin(98*x)), 0]")
