"""An energy: a soap film between a wire ring and a smaller, lower one takes the least area.

The film is compared with the catenoid.
"""

import numpy as np

import rfsolve as rf

inner, outer = rf.Ball((0, 0), 1.2), rf.Ball((0, 0), 2.5)
domain = outer - inner
u = rf.Field("u", domain)
area = np.sqrt(1 + rf.dot(rf.grad(u), rf.grad(u)))

problem = rf.Problem(
    rf.minimize(area),
    rf.on(domain.boundary_of(inner), u == np.arccosh(1.2)),
    rf.on(domain.boundary_of(outer), u == np.arccosh(2.5)),
)
solution = rf.solve(problem, tol=1e-5)

points = domain.sample(5000)
exact = np.arccosh(np.hypot(*points.T))
error, bound = np.sqrt(np.mean((solution(points) - exact) ** 2)) / exact.std(), 1e-5

print(solution)
print(f"area of the film: {solution.integrate(area):.5f}")
print(f"error against the catenoid: {error:.1e}")
