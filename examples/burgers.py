"""Burgers' equation: a sine wave steepens into a shock about 0.003 wide.

The answer is compared with the Cole-Hopf formula. It takes a few seconds.
"""

import numpy as np

import rfsolve as rf

viscosity = 0.01 / np.pi
domain = rf.Time(0, 1) * rf.Interval(-1, 1)
t, x = domain.coords
u = rf.Field("u", domain)

problem = rf.Problem(
    u.diff(t) + u * u.diff(x) == viscosity * u.diff(x, 2),
    rf.on(domain.initial, u == -np.sin(np.pi * x)),
    rf.on(domain.boundary, u == 0),
)
solution = rf.solve(problem, tol=1e-8)

points = domain.sample(5000)
nodes, weights = np.polynomial.hermite.hermgauss(150)
y = points[:, 1:] - np.sqrt(4 * viscosity * points[:, :1]) * nodes
kernel = weights * np.exp(-np.cos(np.pi * y) / (2 * np.pi * viscosity))
exact = -(np.sin(np.pi * y) * kernel).sum(axis=1) / kernel.sum(axis=1)
error, bound = np.sqrt(np.mean((solution(points) - exact) ** 2)) / exact.std(), 1e-8

print(solution)
print(f"slope of the shock at t = 0.5: {solution[u.diff(x)](t=0.5, x=0):.4f}")
print(f"error against Cole-Hopf: {error:.1e}")
