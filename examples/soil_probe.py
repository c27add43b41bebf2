"""An inverse problem: a soil's diffusivity and its daily swing, from three noisy thermometers.

The parameters and their standard errors are compared with SciPy's fit of the closed form.
"""

import numpy as np
from scipy.optimize import curve_fit

import rfsolve as rf

day, depth, mean, noise = 86_400.0, 0.5, 285.0, 0.05  # s, m, K, K


def wave(points, diffusivity, swing):
    (t, z), decay = points.T, np.sqrt(2j * np.pi / day / diffusivity)
    profile = np.cosh(decay * (depth - z)) / np.cosh(decay * depth)
    return mean + swing * np.real(np.exp(2j * np.pi * t / day) * profile)


points = np.array([(3600.0 * hour, z) for hour in range(24) for z in (0.05, 0.1, 0.2)])
readings = wave(points, 5e-7, 8.0) + np.random.default_rng(0).normal(0, noise, len(points))

domain = rf.Time(0, day) * rf.Interval(0, depth, names=("z",))
t, z = domain.coords
T, diffusivity, swing = rf.Field("T", domain), rf.Parameter("diffusivity"), rf.Parameter("swing")
problem = rf.Problem(
    T.diff(t) == diffusivity * T.diff(z, 2),
    rf.periodic(t),
    rf.on(domain.face(z=0), T == mean + swing * np.cos(2 * np.pi * t / day)),
    rf.on(domain.face(z=depth), rf.dn(T) == 0),
    rf.observe(T, points, readings, noise=noise),
)
solution = rf.solve(problem)

sigma = np.full(len(points), noise)
best, covariance = curve_fit(wave, points, readings, (5e-7, 8.0), sigma, absolute_sigma=True)
error, bound = np.abs([solution[diffusivity], solution[swing]] / best - 1).max(), 1e-6

print(solution)
print("SciPy's parameters", best, "±", np.sqrt(np.diag(covariance)))
print(f"error against SciPy's fit: {error:.1e}")
