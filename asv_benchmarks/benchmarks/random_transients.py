"""Random transients that are not manufactured, with truth from transforms, modes and other solvers.

``python -m benchmarks.random_transients [count] [first seed] [max_time]``
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import rfsolve as rf

from . import histories
from .rods import Rod, after_breaks, gauss, graded

POINTS = 60_000
# A transfer this far above the conductance gives the value.
RIGID = 1e13


class Draw(NamedTuple):
    """``truth()`` gives points, their weights, and each field's values there by name."""

    label: str
    problem: rf.Problem
    tol: float
    truth: object


def decades(rng, low, high, size=None):
    return 10 ** rng.uniform(low, high, size)


def layered(x, ends, values, where=rf.where):
    """A function that is constant between each pair of ends."""
    pairs = zip(ends[-2:0:-1], values[-2::-1], strict=True)
    return reduce(lambda rest, pair: where(x < pair[0], pair[1], rest), pairs, values[-1] + 0 * x)


def on_grid(times, positions, weights, fields):
    points, values = histories.as_table(times, positions, fields)
    return points, np.outer(*weights).ravel(), values


class End(NamedTuple):
    """Its inward flux is ``gain * (level - T)``, or with no transfer the level itself."""

    transfer: float
    is_given: bool

    @classmethod
    def drawn(cls, rng, conductance):
        kind = rng.integers(3)
        return cls(conductance * [0, decades(rng, -1, 2), RIGID][kind], kind == 2)

    def condition(self, field, flux, level):
        if self.is_given:
            return field == level
        return flux == (self.transfer * (level - field) if self.transfer else level)

    def load(self, level):
        return level * (self.transfer or 1)


def wall(rng):
    """Layers of materials, with a load at each end and a source that are switched."""
    length, power, count = decades(rng, -3, 1), rng.choice([0, 0, 1, 2]), rng.integers(1, 4)
    start = length * rng.choice([0, rng.uniform(0.05, 0.5)]) * bool(power)
    ends = np.array(
        [start, *np.sort(rng.uniform(start + 0.1 * length, 0.95 * length, count - 1)), length]
    )
    k, c = (
        decades(rng, -1, 2) * decades(rng, -1.5, 1.5, count),
        decades(rng, 0, 6) * decades(rng, -0.5, 0.5, count),
    )
    span, offset = length**2 * c.mean() / k.mean() * decades(rng, -2, 1.5), rng.choice([0, 293.15])
    firsts = rng.normal(size=count) if rng.random() < 0.3 else np.zeros(count)
    breaks = np.array([0, *np.sort(rng.uniform(0, span, rng.choice([0, 0, 1, 3]))), span])
    sides = [End.drawn(rng, own / length) for own in k[[0, -1]]]
    sides[0] = End(0, False) if power and not start else sides[0]
    levels = rng.normal(size=(len(breaks) - 1, 2)) * [
        1 if s.transfer else k.mean() / length for s in sides
    ]
    levels[:, 0] *= bool(start or not power)
    heats = rng.normal(size=len(breaks) - 1) * c.mean() / span * (rng.random() < 0.4)
    is_heated, speed = np.arange(count) == rng.integers(count), 0.0
    if not power and count == 1 and sides[0].transfer:
        speed = k[0] / length * rng.uniform(0, 15)
    domain = rf.Time(0, span) * rf.Interval(start, length)
    (t, x), field = domain.coords, rf.Field("T", domain)
    flux, source = (
        layered(x, ends, k) * field.diff(x),
        layered(t, breaks, heats) * layered(x, ends, 1.0 * is_heated),
    )
    items = [
        layered(x, ends, c) * field.diff(t) + speed * field.diff(x)
        == (x**power * flux).diff(x) / x**power + source,
        rf.on(domain.initial, field == offset + layered(x, ends, firsts)),
    ]
    for side, at, sign, own in zip(sides, ends[[0, -1]], (-1, 1), levels.T, strict=True):
        level = layered(t, breaks, own + offset * bool(side.transfer))
        items.append(rf.on(domain.face(x=at), side.condition(field, sign * flux, level)))

    def truth():
        rod, (times, weights) = Rod(graded(ends, 9), power), after_breaks(breaks)
        own = partial(layered, rod.x, ends, where=np.where)
        solve = rod.diffusing(own(c), own(k), speed, 0.0, [side.transfer for side in sides])
        values = np.full((len(times), len(rod.x)), offset)
        changes = zip(
            breaks, np.diff(levels, axis=0, prepend=0), np.diff(heats, prepend=0), strict=False
        )
        for at, level, heat in changes:
            loads = [side.load(own) for side, own in zip(sides, level, strict=True)]
            values += solve(times - at, own(firsts) * (at == 0), heat * own(1.0 * is_heated), loads)
        return on_grid(times, rod.x, (weights, rod.weights / rod.x**power), {"T": values})

    label = f"wall of {count}, power {power}, {len(breaks) - 2} switches"
    return Draw(label, rf.Problem(items), decades(rng, -6, -2), truth)


def block(rng):
    """A box that cools through each side in its own way, from a level or from a hot core."""
    d = rng.choice([2, 2, 2, 3])
    sizes, k = (
        decades(rng, -2, 1) * decades(rng, -0.4, 0.4, d),
        decades(rng, -6, 0) * decades(rng, -0.5, 0.5, d),
    )
    span, has_core = np.mean(sizes**2 / k) * decades(rng, -1.7, 0), rng.random() < 0.3
    ends = [
        size * np.array([0, *np.sort(rng.uniform(0.1, 0.9, 2 * has_core)), 1]) for size in sizes
    ]
    firsts, sides = (
        [0, 1, 0] if has_core else [1],
        [[End.drawn(rng, r) for _ in "ab"] for r in k / sizes],
    )
    sides[0][0] = End(10 * k[0] / sizes[0], False)
    domain = rf.Time(0, span) * rf.Box(0 * sizes, sizes)
    (t, *xs), field = domain.coords, rf.Field("T", domain)
    first = reduce(np.multiply, (layered(x, own, firsts) for x, own in zip(xs, ends, strict=True)))
    items = [field.diff(t) == sum(own * field.diff(x, 2) for own, x in zip(k, xs, strict=True))]
    for x, size, own, pair in zip(xs, sizes, k, sides, strict=True):
        for at, side in zip((0, size), pair, strict=True):
            items.append(
                rf.on(domain.face(**{str(x): at}), side.condition(field, own * rf.dn(field), 0))
            )

    def truth():
        times, weights = after_breaks(np.array([0, span]))
        rows = rng.choice(len(times), POINTS, p=np.sqrt(weights) / np.sqrt(weights).sum())
        columns, shares, values = [times[rows]], np.sqrt(weights[rows]), 1.0
        for own, conductivity, pair in zip(ends, k, sides, strict=True):
            rod = Rod(graded(own, 7))
            solve = rod.diffusing(1.0, conductivity, 0.0, 0.0, [side.transfer for side in pair])
            picks = rng.choice(len(rod.x), POINTS, p=rod.weights**0.7 / np.sum(rod.weights**0.7))
            values = (
                values
                * solve(times, layered(rod.x, own, firsts, np.where), 0.0, [0, 0])[rows, picks]
            )
            columns, shares = [*columns, rod.x[picks]], shares * rod.weights[picks] ** 0.3
        return np.column_stack(columns), shares, {"T": values}

    tol = decades(rng, -4, -2) if d == 2 else decades(rng, -2.7, -1.7)
    return Draw(
        f"block in {d}D", rf.Problem(items, rf.on(domain.initial, field == first)), tol, truth
    )


def ball(rng):
    """A disk or a ball, maybe with a core of another material, stated in Cartesian coordinates."""
    d, radius, count = rng.choice([2, 2, 2, 3]), decades(rng, -2, 1), rng.integers(1, 3)
    ends, k = (
        radius * np.array([0, *rng.uniform(0.3, 0.7, count - 1), 1]),
        decades(rng, -1, 1, count),
    )
    span, side = radius**2 / k.mean() * decades(rng, -1.3, 0), End.drawn(rng, k[-1] / radius)
    center, heat = radius * rng.normal(size=d), rng.choice([0, 1]) / span
    domain, level = (
        rf.Time(0, span) * rf.Ball(center, radius),
        1.0 if side.transfer else k[-1] / radius,
    )
    (t, *xs), field = domain.coords, rf.Field("T", domain)
    square = sum((x - own) ** 2 for x, own in zip(xs, center, strict=True))
    conductivity = layered(square, ends**2, k) if count > 1 else k[0]
    problem = rf.Problem(
        field.diff(t) == rf.div(conductivity * rf.grad(field)) + heat,
        rf.on(domain.initial, field == 0),
        rf.on(domain.boundary, side.condition(field, k[-1] * rf.dn(field), level)),
    )

    def truth():
        rod, (times, weights) = Rod(graded(ends, 7), d - 1), after_breaks(np.array([0, span]))
        solve = rod.diffusing(1.0, layered(rod.x, ends, k, np.where), 0.0, 0.0, [0, side.transfer])
        values = solve(times, 0.0, heat, [0, side.load(level)])
        points, shares, fields = on_grid(times, rod.x, (weights, rod.weights), {"T": values})
        rays = rng.normal(size=(len(points), d))
        places = center + points[:, 1:] * rays / np.linalg.norm(rays, axis=1, keepdims=True)
        return np.column_stack([points[:, 0], places]), shares, fields

    tol = decades(rng, -4, -2) if d == 2 else decades(rng, -2.7, -1.7)
    return Draw(f"ball of {count} in {d}D", problem, tol, truth)


def string(rng):
    """Waves through layers, from a smooth pulse or from a pluck."""
    length, count, is_plucked = decades(rng, -2, 2), rng.integers(1, 3), rng.random() < 0.3
    ends = length * np.array([0, *rng.uniform(0.55, 0.9, count - 1), 1])
    density, tension = (decades(rng, -2, 3) * decades(rng, -0.3, 0.3, count) for _ in "ab")
    crossing = length * np.sqrt(density.mean() / tension.mean())
    span, damping = (
        crossing * decades(rng, -0.3, 0.8),
        rng.choice([0, rng.uniform(0, 2)]) / crossing,
    )
    peak, width = length * rng.uniform(0.25, 0.3), length * rng.uniform(0.02, 0.06)
    is_fixed, is_struck = [is_plucked or rng.random() < 0.5 for _ in "ab"], rng.random() < 0.3

    def shape(x):
        return (
            np.minimum(x / peak, (length - x) / (length - peak))
            if is_plucked
            else exp(-(((x - peak) / width) ** 2))
        )

    domain = rf.Time(0, span) * rf.Interval(0, length)
    (t, x), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        layered(x, ends, density) * (u.diff(t, 2) + damping * u.diff(t))
        == (layered(x, ends, tension) * u.diff(x)).diff(x),
        rf.on(
            domain.initial,
            u == shape(x) * (not is_struck),
            u.diff(t) == shape(x) * is_struck / crossing,
        ),
        [
            rf.on(domain.face(x=at), (u if own else u.diff(x)) == 0)
            for at, own in zip((0, length), is_fixed, strict=True)
        ],
    )

    def truth():
        panels = np.unique([*np.linspace(0, length, 161), *ends, peak])
        rod, times = (
            Rod(panels[np.diff(panels, prepend=-length) > 1e-4 * length]),
            span * rng.random(200),
        )
        own, first = partial(layered, rod.x, ends, where=np.where), shape(rod.x)
        values = rod.ringing(
            times,
            own(density),
            own(tension),
            damping,
            first * (not is_struck),
            first * is_struck / crossing,
            is_fixed,
        )
        return on_grid(times, rod.x, (np.ones(len(times)), rod.weights), {"u": values})

    tol = decades(rng, -3, -2) if is_plucked else decades(rng, -5, -2)
    return Draw(f"string of {count}" + ", plucked" * is_plucked, problem, tol, truth)


def drum(rng):
    """A pulse in a rectangle with fixed walls."""
    sizes, width = rng.uniform(1, 2, 2), rng.uniform(0.1, 0.14)
    center, span = sizes * rng.uniform(0.4, 0.6, 2), rng.uniform(0.3, 2)
    domain = rf.Time(0, span) * rf.Box((0, 0), sizes)
    (t, x, y), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        u.diff(t, 2) == rf.laplacian(u),
        rf.on(
            domain.initial,
            u == exp(-((x - center[0]) ** 2 + (y - center[1]) ** 2) / width**2),
            u.diff(t) == 0,
        ),
        rf.on(domain.boundary, u == 0),
    )

    def truth():
        times, grids = (
            histories.instants(span, 40),
            [histories.instants(size, 50) for size in sizes],
        )
        k = [pi * np.arange(1, 60) / size for size in sizes]
        a, b = (
            2
            * np.sqrt(pi)
            * width
            / size
            * exp(-((own * width) ** 2) / 4)
            * sin(own * at)
            * sin(np.outer(grid, own))
            for own, size, at, grid in zip(k, sizes, center, grids, strict=True)
        )
        values = a @ cos(times[:, None, None] * np.hypot(k[0][:, None], k[1])) @ b.T
        positions = np.stack(np.meshgrid(*grids, indexing="ij"), axis=2).reshape(-1, 2)
        return on_grid(times, positions, (np.ones(40), np.ones(2500)), {"u": values})

    return Draw("drum", problem, decades(rng, -3.3, -2), truth)


def front(rng):
    """A nonlinear store, flux and reaction along a line, after a step at its end."""
    kind, steep = (
        rng.choice(["Fisher", "bistable", "Burgers", "conductivity", "melting", "radiation"]),
        rng.random(),
    )
    rate, latent = 30 * 50**steep, 0.1 * 0.3**steep
    span = {"Fisher": 0.4 / rate**0.5, "bistable": 2 / rate**0.5, "Burgers": 10 / rate}.get(
        kind, decades(rng, -1.5, -0.3)
    )

    def stored(u):
        return u + (kind == "melting") * np.tanh((u - 0.3) / latent) / 2

    def conductivity(u):
        return exp(4 * steep * u) if kind == "conductivity" else 1.0

    def carried(u):
        return (kind == "Burgers") * rate / 5 * u**2 / 2

    def made(u):
        return rate * u * (1 - u) * {"Fisher": 1, "bistable": u - 0.25}.get(kind, 0)

    def radiated(u):
        return 20**steep * (16 - (1 + u) ** 4) / 15

    domain = rf.Time(0, span) * rf.Interval(0, 1)
    (t, x), u = domain.coords, rf.Field("u", domain)
    problem = rf.Problem(
        stored(u).diff(t) + carried(u).diff(x) == (conductivity(u) * u.diff(x)).diff(x) + made(u),
        rf.on(domain.initial, u == 0),
        rf.on(domain.face(x=0), -u.diff(x) == radiated(u) if kind == "radiation" else u == 1),
        rf.on(domain.face(x=1), u.diff(x) == 0),
    )

    def solved(count, times, positions):
        unit = np.linspace(0, 1, count + 1)
        faces = np.logaddexp(0, 40 * unit - 11) - np.logaddexp(0, -11)
        faces /= faces[-1]
        centers = (faces[1:] + faces[:-1]) / 2
        gaps = np.diff([0, *centers])

        def rates(t, values):
            own = np.append(1.0, values[0])
            middle = np.append(1.0, (own[2:] + own[1:-1]) / 2)
            fluxes = conductivity(middle.clip(-1, 2)) * np.diff(own) / gaps - carried(middle)
            fluxes[0] = -radiated(own[1]) if kind == "radiation" else fluxes[0]
            change = np.diff(fluxes, append=-carried(own[-1])) / np.diff(faces) + made(own[1:])
            return change / (stored(own[1:] + 1e-30j).imag * 1e30)

        (values,) = histories.finite_volumes(
            rates, np.zeros(count), faces, times, rtol=1e-7, atol=1e-14
        )
        return CubicSpline(centers, values, axis=1)(positions)

    def truth():
        times, weights = after_breaks(np.array([0, span]), 7, 20)
        positions, widths = (own.ravel() for own in gauss(graded(np.array([0.0, 1.0]), 6, 30), 4))
        coarse, fine = (solved(count, times, positions) for count in (600, 1200))
        return on_grid(times, positions, (weights, widths), {"u": fine + (fine - coarse) / 3})

    return Draw(f"{kind} front", problem, decades(rng, -4, -2), truth)


def channel(rng):
    """Flow from rest between plates, driven by a switched pressure, and if periodic by a wall."""
    height, viscosity, is_periodic = decades(rng, -2, 0), decades(rng, -5, -2), rng.random() < 0.4
    span, length = height**2 / viscosity * decades(rng, -1.3, 0), height * rng.uniform(1, 4)
    speed = viscosity / height * decades(rng, 0, 1.7)
    breaks = np.array([0, *rng.uniform(0.2, 0.8, rng.integers(2)) * span, span])
    pushes = 8 * viscosity * speed / height**2 * rng.normal(size=len(breaks) - 1)
    domain = rf.Time(0, span) * rf.Box((0, 0), (length, height))
    (t, x, _), v, p = domain.coords, rf.Field("v", domain, shape=2), rf.Field("p", domain)
    push, top = layered(t, breaks, pushes), domain.face(y=height)
    momentum = v.diff(t) + rf.grad(v) @ v + rf.grad(p) - viscosity * rf.laplacian(v)
    items = [
        rf.div(v) == 0,
        rf.on(domain.initial | domain.face(y=0), v == 0),
        rf.on(top, v == (speed * is_periodic, 0)),
    ]
    if is_periodic:
        items += momentum == (push, 0), rf.periodic(x), rf.integral(p) == 0
    else:
        traction = viscosity * rf.dn(v) - (p - push * (length - x)) * domain.normal
        items += momentum == 0, rf.on(domain.face(x=0) | domain.face(x=length), traction == 0)

    def truth():
        rod, (times, weights) = Rod(graded(np.array([0, height]), 6)), after_breaks(breaks)
        rigid = RIGID * viscosity / height
        solve = rod.diffusing(1.0, viscosity, 0.0, 0.0, [rigid, rigid])
        changes = zip(breaks, np.diff(pushes, prepend=0), strict=False)
        values = sum(
            solve(times - at, 0.0, own, [0, rigid * speed * is_periodic * (at == 0)])
            for at, own in changes
        )
        points, shares, fields = on_grid(times, rod.x, (weights, rod.weights), {"v": values})
        along = length * rng.random(len(points))
        fields = {"v": np.outer(fields["v"], [1, 0])}
        if not is_periodic:
            fields["p"] = layered(points[:, 0], breaks, pushes, np.where) * (length - along)
        return np.insert(points, 1, along, axis=1), shares, fields

    return Draw(
        "periodic " * is_periodic + "channel", rf.Problem(items), decades(rng, -4, -2), truth
    )


def kinetics(rng):
    """Ordinary equations, under a force that is switched."""
    kind, strength = (
        rng.choice(["van der Pol", "predators", "pendulum", "stiff chain"]),
        rng.random(),
    )
    mu, end = 100**strength, rng.uniform(5, 30)
    end *= mu / 3 if kind == "van der Pol" and mu > 3 else 1
    breaks = np.array([0, *np.sort(rng.uniform(0, end, rng.integers(4))), end])
    forces, first = 0.2 * rng.random(len(breaks) - 1), rng.uniform(0.2, 2, 2)

    def rates(a, b, force):
        return {
            "van der Pol": (b, mu * (1 - a**2) * b - a + force),
            "predators": (a * (1 + strength - b) + force, b * (a - 1)),
            "pendulum": (b, force - (1 + strength) * sin(a) - 0.05 * b),
            "stiff chain": (mu**3 * (force + b**2 / 4 - a), a - b),
        }[kind]

    span = rf.Time(0, end)
    (t,), fields = span.coords, [rf.Field(name, span) for name in "ab"]
    pairs = zip(fields, rates(*fields, layered(t, breaks, forces)), first, strict=True)
    items = [(own.diff(t) == rate, rf.on(span.initial, own == value)) for own, rate, value in pairs]

    def truth():
        state, parts = first, []
        for start, stop, force in zip(breaks, breaks[1:], forces, strict=False):
            found = solve_ivp(
                lambda t, y, f: rates(*y, f),
                (start, stop),
                state,
                "LSODA",
                dense_output=True,
                args=[force],
                rtol=1e-13,
                atol=1e-14,
            )
            times, weights = (own.ravel() for own in gauss(found.t, 1))
            state = found.y[:, -1]
            parts.append([times, weights, *found.sol(times)])
        times, weights, a, b = np.hstack(parts)
        return times[:, None], weights, {"a": a, "b": b}

    return Draw(str(kind), rf.Problem(items), decades(rng, -7, -2), truth)


KINDS = wall, block, front, string, ball, wall, channel, kinetics, front, drum, wall, block


def draw(seed):
    return KINDS[seed % len(KINDS)](np.random.default_rng(seed))


def true_error(solution, points, weights, fields):
    """As ``tol`` defines it, by a rule that closes in on each break and wall."""

    def relative(name, values):
        found, values = (own.reshape(len(points), -1) for own in (solution[name](points), values))
        mean = np.average(values, axis=0, weights=weights)
        return np.sqrt(
            np.sum(weights @ (found - values) ** 2) / np.sum(weights @ (values - mean) ** 2)
        )

    return max(relative(*item) for item in fields.items())


class Outcome(NamedTuple):
    error: float
    """In tolerances; NaN if there was no answer."""
    seconds: float
    remark: str


def attempt(seed, max_time=30):
    label, problem, tol, truth = draw(seed)
    started, remark = time.perf_counter(), f"{seed} {label}, tol {tol:.0e}: "
    try:
        solution = rf.solve(problem, tol=tol, max_time=max_time)
    except (rf.ConvergenceError, rf.ProblemError) as failure:
        return Outcome(np.nan, time.perf_counter() - started, remark + str(failure))
    seconds, error = time.perf_counter() - started, true_error(solution, *truth()) / tol
    return Outcome(
        error,
        seconds,
        remark
        + f"error {error:.2f}, estimate {solution.error_estimate / tol:.2f}, {seconds:.2f} s",
    )


if __name__ == "__main__":
    count, first, max_time = (*map(int, sys.argv[1:]), *(150, 0, 30)[len(sys.argv) - 1 :])
    with ProcessPoolExecutor(2) as pool:
        outcomes = []
        for outcome in pool.map(partial(attempt, max_time=max_time), range(first, first + count)):
            print(outcome.remark, flush=True)
            outcomes.append(outcome)
    errors, seconds = np.array([outcome[:2] for outcome in outcomes]).T
    print(f"answered {np.isfinite(errors).sum()} of {count}")
    print(f"worst error {np.nanmax(errors):.2f} tol")
    print(f"geometric mean time {np.exp(np.log(seconds).mean()):.2f} s")
