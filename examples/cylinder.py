"""Steady flow past a cylinder at Re = 20: Schäfer and Turek's benchmark 2D-1.

The drag coefficient is compared with the benchmark's 5.5795.
"""

import rfsolve as rf

viscosity, speed, diameter, height = 1e-3, 0.2, 0.1, 0.41

cylinder = rf.Ball((0.2, 0.2), diameter / 2)
domain = rf.Box((0, 0), (2.2, height)) - cylinder
(x, y), normal = domain.coords, domain.normal
v, p = rf.Field("v", domain, shape=2), rf.Field("p", domain)
inlet, outlet, body = domain.face(x=0), domain.face(x=2.2), domain.boundary_of(cylinder)
traction = viscosity * rf.dn(v) - p * normal

problem = rf.Problem(
    rf.grad(v) @ v + rf.grad(p) == viscosity * rf.laplacian(v),
    rf.div(v) == 0,
    rf.on(inlet, v == (6 * speed * y * (height - y) / height**2, 0)),
    rf.on(outlet, traction == 0),
    rf.on(domain.boundary - inlet - outlet, v == 0),
)
solution = rf.solve(problem, tol=1e-3)

coefficients = -2 * traction / (speed**2 * diameter)
drag, lift = solution.integrate(coefficients, body)
estimate = solution.error_of(rf.integral(coefficients[0], body))
error, bound = abs(drag / 5.5795 - 1), 1e-3

print(solution)
print(f"drag coefficient {drag:.5f} ± {estimate * drag:.0e}, lift coefficient {lift:.5f}")
print(f"error against the benchmark: {error:.1e}")
