"""A cylinder sheds vortices as the flow rises to Re = 100 and falls: Schäfer and Turek's 2D-3.

The greatest drag and lift coefficients are compared with John's (2004). It takes minutes.
"""

import numpy as np

import rfsolve as rf

viscosity, diameter, height = 1e-3, 0.1, 0.41

cylinder = rf.Ball((0.2, 0.2), diameter / 2)
domain = rf.Time(0, 8) * (rf.Box((0, 0), (2.2, height)) - cylinder)
(t, x, y), normal = domain.coords, domain.normal
v, p = rf.Field("v", domain, shape=2), rf.Field("p", domain)
inlet, outlet, body = domain.face(x=0), domain.face(x=2.2), domain.boundary_of(cylinder)
traction = viscosity * rf.dn(v) - p * normal

problem = rf.Problem(
    v.diff(t) + rf.grad(v) @ v + rf.grad(p) == viscosity * rf.laplacian(v),
    rf.div(v) == 0,
    rf.on(inlet, v == (6 * np.sin(np.pi * t / 8) * y * (height - y) / height**2, 0)),
    rf.on(outlet, traction == 0),
    rf.on(domain.initial | (domain.boundary - inlet - outlet), v == 0),
)
solution = rf.solve(problem, tol=1e-2)

forces = solution.integrate(-2 * traction / diameter, body, t=np.arange(3.5, 6, 0.01))
drag, lift = forces.max(axis=0)
error, bound = max(abs(drag / 2.9509 - 1), abs(lift / 0.4779 - 1)), 1e-2

print(solution)
print(f"greatest drag coefficient {drag:.4f}, greatest lift coefficient {lift:.4f}")
print(f"error against the benchmark: {error:.1e}")
