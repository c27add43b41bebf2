"""A steel bar of 10 cm by 6 cm is quenched from 850 °C in water, for a minute.

The temperature is compared with the product of two slabs' Fourier series.
"""

import numpy as np
from scipy.optimize import brentq

import rfsolve as rf

conductivity, capacity, film, hot, cold = 30.0, 7850 * 620.0, 4000.0, 850.0, 20.0
halves = 0.05, 0.03

domain = rf.Time(0, 60) * rf.Box(np.negative(halves), halves)
t, T = domain.coords[0], rf.Field("T", domain)

problem = rf.Problem(
    capacity * T.diff(t) == conductivity * rf.laplacian(T),
    rf.on(domain.initial, T == hot),
    rf.on(domain.boundary, -conductivity * rf.dn(T) == film * (T - cold)),
)
solution = rf.solve(problem, tol=1e-4)


def slab(half, t, x):
    def balance(z):
        return z * np.sin(z) - film * half / conductivity * np.cos(z)

    z = np.array([[brentq(balance, k * np.pi, (k + 0.5) * np.pi)] for k in range(400)])
    decays = np.exp(-conductivity / capacity * (z / half) ** 2 * t)
    return (4 * np.sin(z) / (2 * z + np.sin(2 * z)) * np.cos(z * x / half) * decays).sum(axis=0)


times, xs, ys = (points := domain.sample(5000)).T
exact = cold + (hot - cold) * slab(halves[0], times, xs) * slab(halves[1], times, ys)
error, bound = np.sqrt(np.mean((solution(points) - exact) ** 2)) / exact.std(), 1e-4

print(solution)
print(f"the core after a minute: {solution(t=60, x=0, y=0):.1f} °C")
print(f"error against the series: {error:.1e}")
