"""Seeded steady nonlinear problems with no guess, beside SciPy from the same start.

``python -m benchmarks.random_nonlinear [count] [first seed] [max_time]`` shows each outcome.

The start is the mean of the given boundary values, or zero. rfsolve gets each problem in random
units, and SciPy gets it on the unit interval or square. ``solve_bvp`` is accurate, so it should
agree closely; the differences under ``hybr`` and ``lm`` are coarse, and miss thin layers.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import exp, pi, sin
from scipy.integrate import solve_bvp
from scipy.optimize import approx_fprime, root

import rfsolve as rf

from .problems import relative_error

STEFAN = 5.67e-8
# By dimension: the tolerance, and the nodes along each axis of the differences.
TOL, NODES = {1: 1e-6, 2: 1e-4}, {1: 161, 2: 17}
# By dimension: the fold of Bratu's problem, and the peak of its solution there.
BRATU = {1: (3.5138, 1.187), 2: (6.8081, 1.392)}
AGREEMENT = {"solve_bvp": 1e-5, "hybr": 0.05, "lm": 0.05}


@dataclass
class Model:
    """``div(conductivity(w) * stiffening(|∇w|²) * ∇w) == sink(w, ∂w/∂x)``, field by field.

    ``left`` holds at x = 0 and ``rest`` on the other sides. Each is a list of the fields' values,
    or a function from the fields to their outflows. The physical solution lies within ``bounds``.
    """

    sink: Callable
    left: list | Callable
    rest: list | Callable
    bounds: tuple = (0, np.inf)
    conductivity: Callable = lambda w: 1
    stiffening: Callable | None = None
    fields: int = 1

    def diffusivity(self, w, squared_slope):
        return self.conductivity(w) * (self.stiffening(squared_slope) if self.stiffening else 1)

    def left_values(self, y=None):
        """Along a side they are an arch, so that the corners' values agree."""
        if y is None or callable(self.rest):
            return self.left
        return [b + (a - b) * sin(pi * y) for a, b in zip(self.left, self.rest, strict=True)]


class Draw:
    """The random choices of one problem, and the numbers that were drawn."""

    def __init__(self, seed, may_be_plane):
        self.rng, self.words = np.random.default_rng(seed), []
        self.dimension = 2 if may_be_plane and self.rng.random() < 0.3 else 1

    def __call__(self, name, low, high, high_in_plane=None):
        """A number of three digits, uniform in its logarithm."""
        high = high_in_plane if high_in_plane and self.dimension == 2 else high
        value = float(f"{exp(self.rng.uniform(np.log(low), np.log(high))):.3g}")
        self.words.append(f"{name}={value:g}")
        return value


def nothing(w, slopes=None):
    return [0 * field for field in w]


def radiating_fin(draw):
    base, sky, area = draw("base", 400, 2500), draw("sky", 3, 300), draw("area", 0.01, 100, 3)
    return Model(lambda T, _: [area * STEFAN * (T[0] ** 4 - sky**4)], [base], nothing, (sky, base))


def radiating_wall(draw):
    """No temperature is given, so the start is 0 K."""
    flux, sky, resistance = draw("flux", 1e2, 1e6), draw("sky", 3, 300), draw("R", 1e-4, 0.1)
    return Model(
        nothing,
        lambda T: [-resistance * flux],
        lambda T: [resistance * STEFAN * (T[0] ** 4 - sky**4)],
        (sky, np.inf),
    )


def power_conductivity(draw):
    hot, cold, power = draw("hot", 400, 3000), draw("cold", 4, 300), draw("n+2", 0.5, 5) - 2
    return Model(nothing, [hot], [cold], (cold, hot), lambda T: (T / 300) ** power)


def exponential_conductivity(draw):
    rate, source = draw("rate", 1, 15, 6), draw("source", 0.1, 1e3)
    return Model(lambda w, _: [-source], [1], [0], conductivity=lambda w: exp(rate * w))


def bratu(draw):
    fold, peak = BRATU[draw.dimension]
    rate = fold * (1 - draw("margin", 1e-3, 0.9))
    return Model(lambda w, _: [-rate * exp(w[0])], [0], [0], (0, peak))


def arrhenius(draw):
    """In kelvin. Frank-Kamenetskii's parameter is below the fold of Bratu's problem."""
    fold, peak = BRATU[draw.dimension]
    wall, activation = draw("wall", 300, 700), draw("E/R", 8e3, 3e4)
    rise = wall**2 / activation
    rate = fold * (1 - draw("margin", 1e-3, 0.9)) * rise * exp(activation / wall)
    bounds = wall, wall + peak * rise
    return Model(lambda T, _: [-rate * exp(-activation / T[0])], [wall], [wall], bounds)


def troesch(draw):
    n = draw("n", 2, 20, 8)
    return Model(lambda w, _: [n * np.sinh(n * w[0])], [1], [0], (0, 1))


def poisson_boltzmann(draw):
    wall, screening = draw("wall", 2, 20, 8), draw("kappa", 1, 100, 10)
    return Model(lambda w, _: [screening**2 * np.sinh(w[0])], [wall], [0], (0, wall))


def charged_wall(draw):
    charge, screening = draw("charge", 10, 1e4, 200), draw("kappa", 1, 100, 10)
    return Model(lambda w, _: [screening**2 * np.sinh(w[0])], lambda w: [-charge], nothing)


def saturating_iron(draw):
    """Brauer's reluctivity, with the induction in tesla."""
    current = draw("current", 1e2, 1e6)
    return Model(
        lambda A, _: [-current], [0], [0], stiffening=lambda b: 3.8 * exp(2.17 * b) + 396.2
    )


def p_laplace(draw):
    p, load = draw("p", 1.3, 5), draw("load", 1e-2, 1e2)
    return Model(lambda w, _: [-load], [0], [0], stiffening=lambda s: s ** (p / 2 - 1))


def minimal_surface(draw):
    """A film on an arch; in one dimension, a meniscus under gravity."""
    film = partial(Model, stiffening=lambda s: (1 + s) ** -0.5)
    if draw.dimension == 2:
        height = draw("height", 0.1, 1)
        return film(nothing, [height], [0], (0, height))
    bond, wetting = draw("Bond", 0.1, 1e3), np.cos(np.radians(draw("angle", 3, 80)))
    return film(lambda w, _: [bond * w[0]], lambda w: [-wetting], nothing)


def michaelis_menten(draw):
    rate, half = draw("rate", 1, 1e4, 300), draw("K", 1e-3, 1)
    return Model(lambda c, _: [rate * c[0] / (half + c[0])], [1], [1], (0, 1))


def burgers(draw):
    reynolds, outlet = draw("Re", 10, 3e3, 100), 1 - draw("drop", 0.5, 1.9)
    return Model(lambda w, slopes: [reynolds * w[0] * slopes[0]], [1], [outlet], (outlet, 1))


def reaction_front(draw):
    """A and B enter from opposite sides, and react where they meet."""
    rate, supply = draw("Da", 10, 1e7, 1e4), draw("supply", 0.1, 10)
    return Model(lambda c, _: [rate * c[0] * c[1]] * 2, [1, 0], [0, supply], fields=2)


def catalyst(draw):
    """Concentration and temperature, with too little heat for a second solution."""
    thiele, arrhenius = draw("Thiele", 0.5, 30, 8), draw("gamma", 10, 30)
    prater = draw("beta*gamma", 0.5, 4) / arrhenius

    def sink(w, _):
        rate = thiele**2 * w[0] * exp(arrhenius * (1 - 1 / w[1]))
        return [rate, -prater * rate]

    return Model(sink, [1, 1], [1, 1], (0, 1 + prater), fields=2)


def elastica(draw):
    """The slope of a cantilever, which turns towards the load on its tip."""
    load, angle = draw("load", 1, 300), draw("angle", 1, 3.1)
    return Model(lambda w, _: [load * sin(w[0] - angle)], [0], nothing, (0, angle))


FAMILIES = [
    radiating_fin,
    radiating_wall,
    power_conductivity,
    exponential_conductivity,
    bratu,
    arrhenius,
    troesch,
    poisson_boltzmann,
    charged_wall,
    saturating_iron,
    p_laplace,
    minimal_surface,
    michaelis_menten,
    burgers,
    reaction_front,
    catalyst,
    elastica,
]
IN_KELVIN = radiating_fin, radiating_wall, power_conductivity, arrhenius
ON_A_LINE = radiating_fin, charged_wall, elastica


def by_rfsolve(model, grid, max_time, length, unit, strength):
    d = len(grid)
    domain = rf.Box([0] * d, [length] * d)
    fields = [rf.Field(name, domain) for name in "uv"[: model.fields]]
    (x, *others), w = domain.coords, [u / unit for u in fields]
    slopes = [length * rf.grad(field) for field in w]
    fluxes = [model.diffusivity(a, rf.dot(g, g)) * g for a, g in zip(w, slopes, strict=True)]
    sinks = model.sink(w, [length * field.diff(x) for field in w])
    items = [
        strength * length * rf.div(q) == strength * s for q, s in zip(fluxes, sinks, strict=True)
    ]
    left = model.left if callable(model.left) else model.left_values(*(y / length for y in others))
    for side, given in (domain.face(x=0), left), (domain.boundary - domain.face(x=0), model.rest):
        if callable(given):
            pairs = zip([-rf.dot(q, domain.normal) for q in fluxes], given(w), strict=True)
        else:
            pairs = zip(fields, [unit * value for value in given], strict=True)
        items += [rf.on(side, a == b) for a, b in pairs]
    solution = rf.solve(rf.Problem(items), tol=TOL[d], max_time=max_time)
    points = length * grid.reshape(d, -1).T
    return np.array([solution[u](points) / unit for u in fields])


def given_values(model, grid):
    """Each field's values at the nodes where they are given, and NaN elsewhere."""
    values = np.full((model.fields, *grid[0].shape), np.nan)
    on_left = grid[0] == 0
    on_rest = (grid[0] == 1) | ((grid[1:] == 0) | (grid[1:] == 1)).any(axis=0)
    for k, field in enumerate(values):
        if not callable(model.rest):
            field[on_rest] = model.rest[k]
        if not callable(model.left):
            field[on_left] = model.left_values(*grid[1:, on_left])[k]
    return values


def start(model, grid):
    given = [field[np.isfinite(field)] for field in given_values(model, grid)]
    return np.array([[values.mean() if values.size else 0.0] for values in given])


def within(seconds, function):
    """The function, which raises once the time is spent."""
    deadline = time.perf_counter() + seconds

    def timed(*arguments):
        if time.perf_counter() > deadline:
            raise TimeoutError
        return function(*arguments)

    return timed


def slope_from(model, w, flux):
    """The flux law's inverse; where the law is nonlinear, by bisection of the logarithm."""
    target = flux / model.conductivity(w)
    if not model.stiffening:
        return target
    slope = np.ones_like(target)
    for step in 64 / 2.0 ** np.arange(60):
        slope *= exp(np.where(model.stiffening(slope**2) * slope < abs(target), step, -step))
    return np.sign(target) * slope


def by_collocation(model, grid, max_time):
    """``solve_bvp``, for the fields and their fluxes."""

    def rates(x, y):
        w, flux = np.split(y, 2)
        slopes = slope_from(model, w, flux)
        return np.vstack([slopes, *(sink + 0 * x for sink in model.sink(w, slopes))])

    def end(y, given, normal):
        w, flux = np.split(y, 2)
        return normal * flux + given(w) if callable(given) else w - given

    x, levels = np.linspace(0, 1, 40), start(model, grid)
    found = solve_bvp(
        within(max_time, rates),
        lambda a, b: np.r_[end(a, model.left, -1), end(b, model.rest, 1)],
        x,
        np.vstack([levels, 0 * levels]) + 0 * x,
        tol=1e-6,
        max_nodes=20_000,
    )
    return found.sol(grid[0])[: model.fields] if found.success else None


def imbalance(model, w):
    """Of the finite volumes around the nodes, per unit volume."""
    h, axes = 1 / (w.shape[1] - 1), range(1, w.ndim)
    slopes = [np.gradient(w, h, axis=axis) for axis in axes]
    total = np.array([sink + 0 * w[0] for sink in model.sink(w, slopes[0])])
    for axis, along in zip(axes, slopes, strict=True):
        across = sum(slope**2 for slope in slopes) - along**2
        v, across, rows = (a.swapaxes(1, axis) for a in (w, across, total))
        slope, middle = np.diff(v, axis=1) / h, (v[:, 1:] + v[:, :-1]) / 2
        squared = slope**2 + (across[:, 1:] + across[:, :-1]) / 2 + 1e-30
        flux = model.diffusivity(middle, squared) * slope
        rows[:, 1:-1] -= np.diff(flux, axis=1) / h
        for k, normal, given in (
            (0, -1, model.left if axis == 1 else model.rest),
            (-1, 1, model.rest),
        ):
            if callable(given):
                rows[:, k] += 2 / h * (normal * flux[:, k] + given(v[:, k]))
    return total


def by_differences(model, grid, max_time, method):
    """``root``, whose answer counts if a step of Newton's method would hardly move it."""
    w = given_values(model, grid)
    is_free = np.isnan(w)

    def residual(values):
        w[is_free] = values
        return imbalance(model, w)[is_free]

    first = np.broadcast_to(start(model, grid), (len(w), w[0].size)).reshape(w.shape)[is_free]
    found = root(within(max_time, residual), first, method=method).x
    jacobian = approx_fprime(found, residual, 1e-8 * (abs(found).max() or 1))
    step = np.linalg.solve(jacobian, residual(found))
    return w.reshape(len(w), -1) if abs(step).max() < 1e-4 * np.ptp(w) else None


def attempt(seed, max_time=10):
    """A description, each solver's verdict, and remarks. SciPy has a fifth of the time for each."""
    family = FAMILIES[seed % len(FAMILIES)]
    draw = Draw(seed, family not in ON_A_LINE)
    model, d = family(draw), draw.dimension
    length, strength = draw("length", 1e-6, 1e3), draw("strength", 1e-6, 1e6)
    unit = 1 if family in IN_KELVIN else draw("unit", 1e-6, 1e6)
    grid = np.array(np.meshgrid(*[np.linspace(0, 1, NODES[d])] * d, indexing="ij"))
    solvers = {"rfsolve": partial(by_rfsolve, model, grid, max_time, length, unit, strength)}
    if d == 1:
        solvers["solve_bvp"] = partial(by_collocation, model, grid, max_time / 5)
    for method in "hybr", "lm":
        solvers[method] = partial(by_differences, model, grid, max_time / 5, method)

    answers, verdicts, remarks = {}, {}, []
    for name, solver in solvers.items():
        try:
            with np.errstate(all="ignore"):
                answers[name] = solver()
        except (rf.ConvergenceError, rf.ProblemError) as failure:
            remarks.append(str(failure)[:200])
        except (TimeoutError, np.linalg.LinAlgError):
            pass
        found, ours = answers.get(name), answers.get("rfsolve")
        if found is None:
            verdicts[name] = "failed"
        elif abs(found - np.clip(found, *model.bounds)).max() > 0.01 * np.ptp(found):
            verdicts[name] = "unphysical"
        elif name == "rfsolve" or ours is None:
            verdicts[name] = "converged"
        else:
            distance = max(map(relative_error, ours, found))
            verdicts[name] = "agrees" if distance < AGREEMENT[name] else "differs"
            remarks += [f"{name} is {distance:.1e} away"] * (verdicts[name] == "differs")
    return f"{d}D {family.__name__} {' '.join(draw.words)}", verdicts, remarks


def survey(count=102, first=0, max_time=10):
    """Print the outcome of each of some seeds, and the counts."""
    counts, behind = {}, []
    for seed in range(first, first + count):
        description, verdicts, remarks = attempt(seed, max_time)
        outcome = ", ".join(f"{name} {verdict}" for name, verdict in verdicts.items())
        print(f"{seed:5} {description}", outcome, *remarks, sep="\n        ", flush=True)
        for name, verdict in verdicts.items():
            counts.setdefault(name, Counter())[verdict] += 1
        if verdicts["rfsolve"] != "converged" and set(verdicts.values()) - {"failed", "unphysical"}:
            behind.append(seed)
    for name, tally in counts.items():
        print(f"{name}:", ", ".join(f"{n} {verdict}" for verdict, n in tally.most_common()))
    print(f"only SciPy found a physical solution of {len(behind)}: {behind}")


if __name__ == "__main__":
    survey(*map(int, sys.argv[1:]))
