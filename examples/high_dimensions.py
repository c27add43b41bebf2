"""A reaction front that crosses a box in 50 dimensions, along a direction that the solver learns.

The Allen-Cahn equation with a bias has a travelling wave in closed form. It takes a few seconds.
"""

import numpy as np

import rfsolve as rf

dimension, bias = 50, 0.25
direction = np.random.default_rng(0).normal(size=dimension)
direction /= np.linalg.norm(direction)


def wave(t, position):
    return 1 / (1 + np.exp(position / np.sqrt(2) - (0.5 - bias) * t))


domain = rf.Time(0, 1) * rf.Box([-1] * dimension, [1] * dimension)
t, *x = domain.coords
u = rf.Field("u", domain)

problem = rf.Problem(
    u.diff(t) == rf.laplacian(u) + u * (1 - u) * (u - bias),
    rf.on(domain.initial | domain.boundary, u == wave(t, rf.dot(direction, x))),
)
solution = rf.solve(problem, tol=1e-7)

points = domain.sample(5000)
exact = wave(points[:, 0], points[:, 1:] @ direction)
error, bound = np.sqrt(np.mean((solution(points) - exact) ** 2)) / exact.std(), 1e-7

print(solution)
print(f"error against the travelling wave: {error:.1e}")
