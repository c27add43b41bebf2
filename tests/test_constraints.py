"""Systems, integrals, pinned points, and the Parameters that they determine."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from truth import assert_row_is_met, assert_survives, copied, error, solved

import rfsolve as rf

LINE = rf.Interval(0, 1)
(x,) = LINE.coords
u, load = rf.Field("u", LINE), rf.Parameter("load")
ENDS = rf.on(LINE.boundary, u == 0)


def metered(rate):
    return rf.Problem(-u.diff(x, 2) == load, ENDS, rf.integral(u) == rate)


def test_kovasznay_flow():
    assert_row_is_met("C1", 1e-4)


@pytest.mark.parametrize("rate", [1e-7, 1e9])
def test_an_integral_determines_a_parameter(rate, backend):
    solution = rf.solve(metered(rate), tol=1e-9, backend=backend)
    assert solution[load] == pytest.approx(12 * rate, rel=1e-9)


def test_a_pinned_point_determines_a_parameter():
    pin = rf.on(LINE.at(0.5), u == 1)
    solution = solved(-u.diff(x, 2) == load, ENDS, pin, formulas={"u": lambda x: 4 * x * (1 - x)})
    assert solution[load] == pytest.approx(8, rel=1e-8)


def test_a_flux_determines_a_boundary_value():
    disk = rf.Ball((0, 0), 2)
    w, (along, _) = rf.Field("w", disk), disk.coords
    solution = solved(
        rf.laplacian(w) == w - along,
        rf.on(disk.boundary, w == load + along),
        rf.integral(rf.dn(w), disk.boundary) == 0,
        formulas={"w": lambda x, y: x},
        tol=1e-6,
    )
    assert solution[load] == pytest.approx(0, abs=1e-6)


def test_an_integral_as_a_coefficient():
    tension = 1 + rf.integral(u.diff(x) ** 2)
    solution = solved(-tension * u.diff(x, 2) == 8 / 3, ENDS, formulas={"u": lambda x: x * (1 - x)})
    assert solution[tension](0.1) == pytest.approx(4 / 3, rel=1e-8)


def test_an_integral_over_a_part():
    part = rf.integral(u, LINE.where(x < 0.3)) == 0.3**2 / 2 - 0.3**3 / 3
    solved(-u.diff(x, 2) == load, ENDS, part, formulas={"u": lambda x: x * (1 - x)})


def test_integrals_of_data_see_a_narrow_bump():
    bump = exp(-(((x - 0.3) / 1e-4) ** 2)) / (1e-4 * pi**0.5)
    source = 2 * rf.integral(bump, LINE)
    solution = solved(-u.diff(x, 2) == source, ENDS, formulas={"u": lambda x: x * (1 - x)})
    assert solution.integrate(u * bump) == pytest.approx(0.21 - 5e-9, rel=1e-8)


def test_integrals_see_a_narrow_bump_that_moves():
    domain = rf.Time(0, 1) * rf.Ball((0, 0), 1)
    (t, x, y), w = domain.coords, rf.Field("w", domain)
    solution = rf.solve(rf.Problem(w == x + t), tol=1e-4)
    bump = exp(-((x - t / 2) ** 2 + (y - 0.1) ** 2) / 1e-6) / (1e-6 * pi)
    assert solution.integrate(w * bump, t=[0.2, 1]) == pytest.approx([0.3, 1.5], rel=1e-4)


def test_an_integral_in_time_determines_a_function_of_time():
    span = rf.Time(0, 3)
    domain = span * LINE
    (t, _), heat, power = domain.coords, rf.Field("T", domain), rf.Field("power", span)
    solved(
        heat.diff(t) == heat.diff(x, 2) + power * sin(pi * x),
        rf.on(domain.boundary | domain.initial, heat == 0),
        rf.integral(heat) == 2 / pi * sin(5 * t),
        formulas={
            "T": lambda t, x: sin(5 * t) * sin(pi * x),
            "power": lambda t, x: 5 * cos(5 * t) + pi**2 * sin(5 * t),
        },
        tol=1e-6,
    )


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_error_of_follows_the_true_errors(tol):
    def exact(x):
        return 1 / (1 + 100 * (x - 0.4) ** 2)

    equation = u - u.diff(x, 2) == exact(x) - exact(x).diff(x, 2)
    solution = solved(equation, rf.on(LINE.boundary, u == exact(x)), formulas={"u": exact}, tol=tol)
    slope = error(solution, u.diff(x), lambda x: -200 * (x - 0.4) * exact(x) ** 2)
    # An error that is only round-off has no size to follow.
    assert 0.5 < solution.error_of(u.diff(x)) / slope < 300 * max(1, 1e-12 / slope)
    total = solution.integrate(exp(u.diff(x) / 100) * u.diff(x, 2))
    true_total = 100 * (exp(-1.2 / 37**2) - exp(0.8 / 17**2))
    estimate = solution.error_of(rf.integral(exp(u.diff(x) / 100) * u.diff(x, 2)))
    assert abs(total / true_total - 1) < 2 * estimate


def test_it_is_saved_and_pickled(tmp_path):
    solution = rf.solve(copied(metered(1)))
    assert solution[load] == pytest.approx(12, rel=1e-6)
    assert_survives(solution, tmp_path)


def test_a_parameter_with_no_constraint_is_named():
    with pytest.raises(rf.ProblemError, match="cannot determine load"):
        rf.solve(rf.Problem(-u.diff(x, 2) == load, ENDS))


def test_a_constraint_with_no_parameter_cannot_be_met():
    with pytest.raises((rf.ProblemError, rf.ConvergenceError), match="contradict"):
        rf.solve(rf.Problem(-u.diff(x, 2) == 1, ENDS, rf.integral(u) == 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((load,), "give it a region"),
        ((u, 0.5), "a region or a shape"),
        ((u, LINE.at(0.5)), "a fixed part of space"),
    ],
)
def test_integrals_that_mean_nothing_are_refused(arguments, message):
    with pytest.raises(rf.ProblemError, match=message):
        rf.integral(*arguments)


def test_integrals_past_three_dimensions_are_refused():
    box = rf.Box(np.zeros(4), np.ones(4))
    w = rf.Field("w", box)
    problem = rf.Problem(rf.laplacian(w) == load, rf.on(box.boundary, w == 0), rf.integral(w) == 1)
    with pytest.raises(rf.ProblemError, match="past three space dimensions"):
        rf.solve(problem)


def weakly(*items, **formulas):
    solution = solved(*items, formulas=formulas)
    assert solution.stats.formulation == "weak form"
    return solution


def test_integrals_fix_two_sources_under_given_fluxes():
    slope = rf.Parameter("slope")
    solution = weakly(
        u.diff(x, 2) == load + slope * x,
        rf.on(LINE.boundary, u.diff(x) == 3 * x),
        [rf.integral(u) == 1 / 4, rf.integral(x * u) == 1 / 5],
        u=lambda x: x**3,
    )
    assert solution[slope] == pytest.approx(6, rel=1e-8)


def test_a_third_condition_on_a_line_determines_a_parameter():
    items = -u.diff(x, 2) == load, rf.on(LINE.face(x=0), rf.dn(u) == -3), ENDS
    assert weakly(items, u=lambda x: 3 * x * (1 - x))[load] == pytest.approx(6, rel=1e-8)


@pytest.mark.parametrize("pins", [2, 5])
def test_pins_fix_a_level_and_a_source_together(pins):
    square = rf.Box((0, 0), (1, 1))
    (s, t), w = square.coords, rf.Field("w", square)
    excess = w - sin(s + 2 * t)
    solution = weakly(
        rf.laplacian(excess) == (load - 2) * s**2,
        rf.on(square.boundary, rf.dn(excess) == 0),
        rf.on(square.at(square.sample(pins)), excess == 0),
        w=lambda s, t: sin(s + 2 * t),
    )
    assert solution[load] == pytest.approx(2, rel=1e-8)


@pytest.mark.parametrize("tol", [1e-4, 1e-6, 1e-8])
def test_a_slope_at_a_point_is_resolved_for_the_parameter_it_fixes(tol):
    def exact(s, t):
        return sin(3 * s + 2 * t) / (1.5 + s)

    square = rf.Box((0, 0), (1, 1))
    (s, t), w = square.coords, rf.Field("w", square)
    solution = solved(
        rf.laplacian(w - exact(s, t)) == 20 * (load - 1),
        rf.on(square.boundary, w == exact(s, t)),
        rf.on(square.at((1, 1)), (w - exact(s, t)).diff(s) == 0),
        formulas={"w": exact},
        tol=tol,
    )
    assert solution[load] == pytest.approx(1, rel=tol)


@pytest.mark.parametrize("activation", [None, "tanh"])
@pytest.mark.parametrize(("given", "truth"), [("heat through the walls", 1), ("flow rate", 12)])
def test_integrals_in_a_periodic_channel(given, truth, activation):
    channel, drive = rf.Box((0, 0), (1, 1)), rf.Parameter("drive")
    speed = rf.Field("speed", channel)
    totals = {
        "heat through the walls": rf.integral(-rf.dn(speed), channel.boundary),
        "flow rate": rf.integral(speed, channel.face(x=0)),
    }
    problem = rf.Problem(
        -rf.laplacian(speed) == drive,
        rf.on(channel.boundary, speed == 0),
        rf.periodic(channel.coords[0]),
        totals[given] == 1,
    )
    assert rf.solve(problem, activation=activation)[drive] == pytest.approx(truth, rel=1e-6)


def test_the_flow_rate_through_a_ribbed_periodic_channel():
    channel, drive = rf.Box((0, 0), (1, 1)) - rf.Box((0.3, 0), (0.6, 0.2)), rf.Parameter("drive")
    flow, pressure = rf.Field("flow", channel, shape=2), rf.Field("pressure", channel)
    stokes = [
        -rf.laplacian(flow) + rf.grad(pressure) == (drive, 0),
        rf.div(flow) == 0,
        rf.on(channel.boundary, flow == 0),
        rf.periodic(channel.coords[0]),
        rf.integral(pressure) == 0,
    ]
    # Every section passes the same, so the integral over the unit length is that too.
    rates = -rf.integral(rf.dot(flow, channel.normal), channel.face(x=0)), rf.integral(flow[0])
    by_face, by_volume = (rf.solve(rf.Problem(stokes, rate == 1), tol=1e-2) for rate in rates)
    assert by_face.stats.formulation == "weak form"
    assert by_face[drive] == pytest.approx(by_volume[drive], rel=1e-2)
