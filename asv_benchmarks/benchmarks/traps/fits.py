"""Fits to readings that no values of the unknowns made, beside SciPy's fits of classical models."""

import numpy as np
from numpy import cos, exp, pi, sin
from numpy.polynomial.legendre import leggauss, legint, legvander
from scipy.integrate import solve_ivp
from scipy.linalg import eigh
from scipy.optimize import least_squares
from scipy.special import erfc

import rfsolve as rf

from .trap import Trap, decades

# Readings that are missed by less than the first multiple of their stated noise must be accepted,
# and those that are missed by more than the second must be refused.
_NOISES = 2.0, 4.0


def minimum(misfits, start):
    """SciPy's, finished by Gauss-Newton steps: the cost is too flat to show the last digits."""
    scales = np.where(start, np.abs(start), 1.0)

    def fit(first, **options):
        return least_squares(lambda r: misfits(r * scales), first, "3-point", **options)

    ratios = fit(start / scales).x
    for _ in range(12):
        near = fit(ratios, max_nfev=1)
        ratios = ratios - (step := np.linalg.lstsq(near.jac, near.fun)[0])
        if np.abs(step).max() < 1e-9:
            break
    return ratios * scales


def spoilt(rng, values, scaling=0.3):
    """Scaled, biased and noisy readings; and the noise."""
    noise = values.std() * decades(rng, -2, -1)
    bias = noise * rng.uniform(0, 2) * sin(np.arange(len(values)) / 3)
    factor = 1 + scaling * rng.uniform(-1, 1)
    return factor * values + bias + rng.normal(0, noise, len(values)), noise


def _trap(label, problem, distance, noises, tol, activation):
    """``noises`` is the best fit's miss in the stated noise, if there is one."""

    def ask(**options):
        try:
            return rf.solve(problem, tol=tol, activation=activation, **options), False
        except rf.ConvergenceError as failure:
            is_due = "chi-squared" in str(failure) and noises > _NOISES[0]
            if not is_due or distance(failure.solution) > tol:
                raise
            return failure.solution, True

    def error(result):
        solution, is_refused = result
        return distance(solution) / tol if is_refused or noises < _NOISES[1] else np.inf

    return Trap(f"{label}, tol {tol:.0e}, {activation}, {noises:.1f} noises", ask, error)


def _activation(rng):
    return [None, None, "sin", "tanh"][rng.integers(4)]


def _of_parameters(rng, label, items, quantity, points, model, truth, scaling=0.3):
    """The noise that is stated is none, about the misfit, or far too small."""
    values, _ = spoilt(rng, model(*truth.values()), scaling)
    best = minimum(lambda own: (model(*own) - values) / values.std(), np.array([*truth.values()]))
    miss, noises = np.sqrt(np.mean((model(*best) - values) ** 2)), rng.choice([0, 0.9, 1.5, 30])
    observed = rf.observe(quantity, points, values, miss / noises if noises else None)

    def distance(solution):
        # A wavenumber may have either sign.
        return np.abs(np.abs([solution[name] for name in truth] / best) - 1).max()

    tol = decades(rng, -6, -3)
    return _trap(label, rf.Problem(items, observed), distance, noises, tol, _activation(rng))


def hidden_layer(rng):
    """At the rate that made the source the solution is a line, and at any other it has layers."""
    length, rate, level = decades(rng, -2, 2, 3)
    width, slope, rod = decades(rng, -2.3, -1), rng.uniform(0.5, 2), rf.Interval(0, length)
    (x,), u = rod.coords, rf.Field("u", rod)
    k, z = rf.Parameter("k", rate * rng.choice([1, 1, 5])), rng.uniform(0, 1, 30)
    line = level * (1 + slope * x / length)

    def model(k):
        r = np.sqrt(k / rate) / width
        layers = (exp(-r * z) - exp(r * (z - 2))) + (1 + slope) * (
            exp(r * (z - 1)) - exp(-r * (z + 1))
        )
        return level * (rate / k * (1 + slope * z) + (1 - rate / k) * layers / (1 - exp(-2 * r)))

    equation = -rate * (width * length) ** 2 * u.diff(x, 2) + k * u == rate * line
    items = equation, rf.on(rod.boundary, u == line)
    return _of_parameters(rng, "hidden layer", items, u, length * z, model, {"k": rate})


def made_source(rng):
    """In time. At the diffusivity that made the source the solution is a polynomial."""
    length, span, level = decades(rng, -2, 2, 3)
    number, domain = decades(rng, -0.5, 0.5), rf.Time(0, span) * rf.Interval(0, length)
    (t, x), u, unit = domain.coords, rf.Field("u", domain), length**2 / span
    a = rf.Parameter("a", number * unit * rng.choice([1, 1, 0.2]))
    made = level * (1 + t / span) * x / length * (1 - x / length)
    points, waves = domain.sample(60, int(rng.integers(1000))), pi * np.arange(1, 1200, 2)
    s, z = (points / [span, length]).T[..., None]

    def model(a):
        rates, excess = a / unit * waves**2, (number - a / unit) * 8 / waves
        modes = excess / rates * ((1 - 1 / rates) * -np.expm1(-rates * s) + s)
        return (
            level * ((1 + s) * z * (1 - z) + (modes * sin(waves * z)).sum(1, keepdims=True))[:, 0]
        )

    items = (
        u.diff(t) - a * u.diff(x, 2) == made.diff(t) - number * unit * made.diff(x, 2),
        rf.on(domain.boundary | domain.initial, u == made),
    )
    return _of_parameters(rng, "made source", items, u, points, model, {"a": number * unit})


def brinkman(rng):
    rod, z = rf.Interval(0, 1), np.linspace(0, 1, rng.integers(12, 40))[1:-1]
    (x,), u, rate = rod.coords, rf.Field("u", rod), rng.uniform(5, 20)
    truth = {"nu": (nu := decades(rng, -4, -2)), "K": 4e-4 / rate**2 / nu}
    nu, K = (rf.Parameter(name, decades(rng, -2, 0)) for name in truth)

    def model(nu, K):
        r = 0.02 / np.sqrt(nu * K)
        return 1e3 * K * (1 - np.cosh((z - 0.5) * r) / np.cosh(r / 2))

    items = -nu / 0.4 * u.diff(x, 2) + 1e-3 * u / K == 1, rf.on(rod.boundary, u == 0)
    return _of_parameters(rng, "Brinkman's flow", items, u, z, model, truth)


def oscillator(rng):
    """From a frequency that is far off, with as few as four readings a period."""
    frequency, periods = decades(rng, -1, 2), rng.uniform(3, 15)
    span = rf.Time(0, end := 2 * pi * periods / frequency)
    times = np.sort(rng.uniform(0, end, int(periods * rng.uniform(4, 16))))
    (t,), u, is_squared = span.coords, rf.Field("u", span), rng.random() < 0.5
    w = rf.Parameter("w", (frequency * decades(rng, -1, 0.5)) ** (2 - is_squared))

    def model(w):
        return cos(times * w ** (1 / (2 - is_squared)))

    items = (
        u.diff(t, 2) == -(w * w if is_squared else w) * u,
        rf.on(span.initial, u == 1, u.diff(t) == 0),
    )
    truth = {"w": frequency ** (2 - is_squared)}
    return _of_parameters(rng, "oscillator", items, u, times, model, truth, 0.1)


def standing_wave(rng):
    """Between the guess and the best wavenumber lie many resonances."""
    length, number = decades(rng, -2, 2), pi * (rng.integers(2, 10) + rng.uniform(0.2, 0.8))
    rod, z = rf.Interval(0, length), rng.uniform(0, 1, int(number * rng.uniform(1, 3)))
    (x,), u = rod.coords, rf.Field("u", rod)
    square = rf.Parameter("square", (number / length * decades(rng, -1, 0.3)) ** 2)

    def model(square):
        return sin((k := length * np.sqrt(square)) * (1 - z)) / sin(k)

    items = u.diff(x, 2) + square * u == 0, rf.on(rod.boundary, u == 1 - x / length)
    truth = {"square": (number / length) ** 2}
    return _of_parameters(rng, "standing wave", items, u, length * z, model, truth, 0.05)


def late_record(rng):
    """It starts after several periods, so that no short horizon leads to the frequency."""
    frequency, periods = decades(rng, -1, 2), rng.uniform(4, 12)
    span = rf.Time(0, end := 2 * pi * periods / frequency)
    (t,), u, times = span.coords, rf.Field("u", span), end * rng.uniform(0.5, 1, 80)
    square = rf.Parameter("square", frequency**2 * decades(rng, -1.5, 1))
    items = u.diff(t, 2) == -square * u, rf.on(span.initial, u == 1, u.diff(t) == 0)

    def model(square):
        return cos(times * np.sqrt(square))

    return _of_parameters(rng, "late record", items, u, times, model, {"square": frequency**2}, 0.1)


def free_wave(rng):
    """No condition is given, so the readings set its amplitude and phase too."""
    end, number = decades(rng, -2, 2), 2 * pi * rng.uniform(2, 14)
    line = (rf.Time if rng.random() < 0.5 else rf.Interval)(0, end)
    (x,), u, z = line.coords, rf.Field("u", line), rng.uniform(0, 1, 200)
    square = rf.Parameter("square", (number / end) ** 2 * decades(rng, -2, 1))
    values, noise = spoilt(rng, decades(rng, -2, 2) * cos(number * z + rng.uniform(0, pi)))

    def misfits(numbers):
        waves = np.column_stack([own(end * np.sqrt(numbers[0]) * z) for own in (cos, sin)])
        return (waves @ np.linalg.lstsq(waves, values)[0] - values) / noise

    (best,) = minimum(misfits, np.array([(number / end) ** 2]))
    problem = rf.Problem(u.diff(x, 2) == -square * u, rf.observe(u, end * z, values))
    tol = decades(rng, -6, -3)
    return _trap("free wave", problem, lambda own: abs(own[square] / best - 1), 0, tol, None)


def rippled_load(rng):
    """Its wavenumber stands in the data alone, where the equations' error is no guide."""
    length, level = decades(rng, -2, 2, 2)
    rod, z, number = rf.Interval(0, length), rng.uniform(0, 1, 80), rng.uniform(10, 60)
    (x,), u = rod.coords, rf.Field("u", rod)
    k = rf.Parameter("k", number / length * decades(rng, -1.5, 0.3))
    load = rf.Parameter("load", level * decades(rng, -1, 1))

    def model(k, load):
        return load * (cos(k * length * z) - 1 + z - z * cos(k * length))

    items = -u.diff(x, 2) == load * k**2 * cos(k * x), rf.on(rod.boundary, u == 0)
    truth = {"k": number / length, "load": level}
    return _of_parameters(rng, "rippled load", items, u, length * z, model, truth)


def dose(rng):
    """When a brief one was given. Away from that time the misfit is level."""
    end, level = decades(rng, -2, 2, 2)
    span, s, width = rf.Time(0, end), np.linspace(0, 1, 121)[1:], rng.uniform(0.01, 0.03)
    (t,), u, rate = span.coords, rf.Field("u", span), rng.uniform(15, 40)
    when = rf.Parameter("when", end * rng.uniform(0.05, 0.95))

    def model(when):
        lag, shift = s - when / end, rate * width / 2
        return level * np.sqrt(pi) / 2 * exp(shift**2 - rate * lag) * erfc(shift - lag / width)

    pulse = level / width * exp(-(((t - when) / (width * end)) ** 2))
    items = end * u.diff(t) == pulse - rate * u, rf.on(span.initial, u == 0)
    truth = {"when": end * rng.uniform(0.1, 0.8)}
    return _of_parameters(rng, "dose", items, u, end * s, model, truth, 0.1)


def uptake(rng):
    """Michaelis and Menten's, in any units, from guesses that are a decade or two off."""
    end, first = decades(rng, -2, 3, 2)
    span, times = rf.Time(0, end), np.linspace(0, end, 31)[1:]
    truth = {"v": first / end * rng.uniform(2, 3), "k": first * rng.uniform(0.3, 0.8)}
    v, k = (rf.Parameter(name, own * decades(rng, -1.5, 1.5)) for name, own in truth.items())
    (t,), u = span.coords, rf.Field("u", span)

    def model(v, k):
        options = {"t_eval": times, "rtol": 1e-12, "atol": 1e-14 * first}
        return solve_ivp(lambda _, u: -v * u / (k + u), (0, end), [first], "DOP853", **options).y[0]

    items = u.diff(t) == -v * u / (k + u), rf.on(span.initial, u == first)
    return _of_parameters(rng, "uptake", items, u, times, model, truth, 0.03)


def bending(rng):
    """A beam on a bed. At the modulus that made the load it stays straight."""
    length, modulus = decades(rng, -1, 1), decades(rng, -2, 4)
    beam, z, number = rf.Interval(0, length), rng.uniform(0, 1, 30), decades(rng, 1, 1.8)
    (x,), u, k = beam.coords, rf.Field("u", beam), rf.Parameter("k", modulus)
    waves = pi * np.arange(1, 4000, 2)

    def model(k):
        excess = (modulus - k) / (modulus * (waves / number) ** 4 + k)
        return 1 + z + sin(np.outer(z, waves)) @ (excess * 6 / waves) + even(k)

    def even(k):
        own = waves + pi
        return sin(np.outer(z, own)) @ (
            (k - modulus) / (modulus * (own / number) ** 4 + k) * 2 / own
        )

    line = 1 + x / length
    items = (
        modulus * (length / number) ** 4 * u.diff(x, 4) + k * u == modulus * line,
        rf.on(beam.boundary, u == line, u.diff(x, 2) == 0),
    )
    return _of_parameters(rng, "beam on a bed", items, u, length * z, model, {"k": modulus})


def _of_a_conductivity(rng, is_steady):
    """Its source is made from a line. Legendre's polynomials give the classical fit, on [-1, 1]."""
    (half, span, level), tilt = decades(rng, -1, 1, 3), rng.uniform(-0.5, 0.5)
    rod, unit, count = rf.Interval(-half, half), half**2 / span, 40 if is_steady else 150
    domain, weight = rod if is_steady else rf.Time(0, span) * rod, decades(rng, -1, 1)
    u, a, x = rf.Field("u", domain), rf.Field("a", rod, guess=unit), domain.coords[-1]
    points = domain.sample(count, int(rng.integers(1000)))
    s, z = 0 * points[:, :1] if is_steady else points[:, :1] / span, points[:, -1] / half
    nodes, weights = leggauss(90)
    shapes = legint(np.eye(64)[:, 1:], lbnd=-1)
    table, slopes = legvander(nodes, 64) @ shapes, legvander(nodes, 63)[:, 1:]
    at_readings, mass = legvander(z, 64) @ shapes, table.T * weights @ table
    first = -2 * np.eye(63)[0]
    source = slopes.T * (weights * (1 + tilt * nodes)) @ slopes @ first
    # The coefficient's unknowns are those of its second derivative, which is 0 for that line.
    bends = legint(np.eye(36), 2, lbnd=-1) * np.sqrt(np.arange(36) + 0.5)
    bends[:2] -= bends.sum(axis=0) / 2
    changes = legvander(nodes, 37) @ bends

    def model(amounts):
        stiffness = slopes.T * (weights * (1 + tilt * nodes + changes @ amounts)) @ slopes
        if is_steady:
            return at_readings @ np.linalg.solve(stiffness, source)
        rates, modes = eigh(stiffness, mass)
        rest = source @ modes / rates
        return (at_readings @ modes * (rest + (first @ mass @ modes - rest) * exp(-s * rates))).sum(
            1
        )

    values, noise = spoilt(rng, model(np.zeros(36)))
    noise = max(noise, 0.05 * values.std())

    def misfits(amounts):
        return np.append((model(amounts) - values) / noise, np.sqrt(2 * weight) * amounts)

    best = minimum(misfits, np.zeros(36))
    exact = 1 + tilt * nodes + changes @ best

    def distance(solution):
        found = solution["a"](x=half * nodes, **({} if is_steady else {"t": 0})) / unit
        return np.sqrt(
            weights @ (found - exact) ** 2 / (weights @ (exact - weights @ exact / 2) ** 2)
        )

    line, made = unit * (1 + tilt * rod.coords[0] / half), level * (1 - (x / half) ** 2)
    rate = 0 if is_steady else u.diff(domain.coords[0])
    problem = rf.Problem(
        rate - (a * u.diff(x)).diff(x) == -(line * made.diff(x)).diff(x),
        rf.on(domain.boundary, u == 0, a == line),
        [] if is_steady else rf.on(domain.initial, u == made),
        rf.observe(u, points, level * values, level * noise),
        rf.minimize(weight * half**3 / unit**2 * a.diff(rod.coords[0], 2) ** 2),
    )
    label, noises = f"{'steady' if is_steady else 'transient'} field", misfits(best)[:count]
    tol = decades(rng, -3, -2)
    return _trap(label, problem, distance, np.sqrt(np.mean(noises**2)), tol, _activation(rng))


def steady_field(rng):
    return _of_a_conductivity(rng, True)


def transient_field(rng):
    return _of_a_conductivity(rng, False)


def _of_a_load(rng, label, items, load, observed, points, responses, squares, places, shapes):
    """In sines, whose Laplacians are so many times themselves, the fit is a linear one."""
    first = responses[:, 0] + rng.uniform(0, 0.5) * responses[:, rng.integers(1, 12)]
    (values, noise), weight = spoilt(rng, first), decades(rng, -3, -1)
    noise = max(noise, 0.03 * values.std())
    scaled = responses / (noise * np.sqrt(2 * weight) * squares)
    parts = np.linalg.solve(scaled @ scaled.T + np.eye(len(values)), values / noise)
    exact = shapes @ (scaled.T @ parts / (np.sqrt(2 * weight) * squares))

    def distance(solution):
        return np.sqrt(np.mean((solution[load](places) - exact) ** 2)) / exact.std()

    terms = (
        rf.observe(observed, points, values, noise),
        rf.minimize(weight * rf.laplacian(load) ** 2),
    )
    noises, tol = np.sqrt(np.mean(parts**2)), decades(rng, -3, -2)
    return _trap(label, rf.Problem(items, terms), distance, noises, tol, _activation(rng))


def first_temperature(rng):
    """Its short waves are seen only by the earliest readings."""
    rod, rate, waves = rf.Interval(0, 1), decades(rng, -2, -1), pi * np.arange(1, 300)
    domain = rf.Time(0, 1) * rod
    (t, x), u, first = domain.coords, rf.Field("u", domain), rf.Field("first", rod)
    points, places = domain.sample(150, int(rng.integers(1000))), domain.sample(3000)
    items = (
        u.diff(t) == rate * u.diff(x, 2),
        rf.on(domain.initial, u == first),
        rf.on(domain.boundary, u == 0, first == 0),
    )
    sines, shapes = (2**0.5 * sin(own[:, 1:] * waves) for own in (points, places))
    responses = sines * exp(-rate * points[:, :1] * waves**2)
    return _of_a_load(
        rng, "first temperature", items, first, u, points, responses, waves**2, places, shapes
    )


def loaded_plate(rng):
    sides = np.array([1, rng.uniform(0.3, 1)])
    plate, orders = rf.Box((0, 0), sides), np.indices((30, 30)).reshape(2, -1).T + 1
    waves = pi * orders[np.argsort(((orders / sides) ** 2).sum(axis=1))] / sides
    u, load, squares = rf.Field("u", plate), rf.Field("load", plate), (waves**2).sum(axis=1)
    points, places = plate.sample(60, int(rng.integers(1000))), plate.sample(2000)
    items = -rf.laplacian(u) == load, rf.on(plate.boundary, u == 0, load == 0)
    sines, shapes = (
        sin(own[:, None] * waves).prod(axis=2) * 2 / sides.prod() ** 0.5 for own in (points, places)
    )
    return _of_a_load(
        rng, "loaded plate", items, load, u, points, sines / squares, squares, places, shapes
    )


KINDS = [
    hidden_layer,
    made_source,
    brinkman,
    oscillator,
    standing_wave,
    late_record,
    free_wave,
    rippled_load,
    dose,
    uptake,
    bending,
    steady_field,
    transient_field,
    first_temperature,
    loaded_plate,
]
