"""A steel angle bracket in three dimensions, clamped at the top and loaded at its tip.

The tip's deflection is compared with 0.12015 mm, from NGSolve's finite elements.
"""

import rfsolve as rf

arm, thickness, width = 60, 10, 30  # mm
young, poisson, load = 210e3, 0.3, 1.0  # MPa, none, MPa

corner = (0, 0, 0)
domain = rf.Box(corner, (arm, thickness, width)) | rf.Box(corner, (thickness, arm, width))
u = rf.Field("u", domain, shape=3)
clamped, tip = domain.face(y=arm), domain.face(x=arm)

strain = (rf.grad(u) + rf.grad(u).T) / 2
dilation = poisson / (1 - 2 * poisson) * rf.trace(strain) * rf.identity(3)
stress = young / (1 + poisson) * (strain + dilation)
traction = stress @ domain.normal

problem = rf.Problem(
    rf.div(stress) == 0,
    rf.on(clamped, u == 0),
    rf.on(tip, traction == (0, -load, 0)),
    rf.on(domain.boundary - clamped - tip, traction == 0),
)
solution = rf.solve(problem, tol=1e-3)

deflection = -solution(x=arm, y=thickness / 2, z=width / 2)[1]
error, bound = abs(deflection / 0.12015 - 1), 1e-3

print(solution)
print(f"under {load * thickness * width:.0f} N the tip drops by {deflection:.5f} mm")
print(f"error against finite elements: {error:.1e}")
