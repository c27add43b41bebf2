"""An aluminium heat sink in three dimensions: 20 W enter its base, and four fins pass them to air.

The heat is balanced, and the base is compared with 71.559 °C, from NGSolve's finite elements.
"""

import rfsolve as rf

side, base, height, fin = 40, 4, 24, 2  # mm
conductivity, transfer = 0.2, 5e-5  # W/(mm K), W/(mm² K)
power, air = 20.0, 25.0  # W, °C

domain = rf.Box((0, 0, 0), (side, side, base))
for left in 2, 13.5, 24.5, 36:
    domain = domain | rf.Box((left, 0, base), (left + fin, side, height))
T = rf.Field("T", domain)
heated = domain.face(z=0)
cooled = domain.boundary - heated
outflow, loss = -conductivity * rf.dn(T), transfer * (T - air)

problem = rf.Problem(
    rf.laplacian(T) == 0,
    rf.on(heated, outflow == -power / side**2),
    rf.on(cooled, outflow == loss),
)
solution = rf.solve(problem, tol=1e-3)

removed = solution.integrate(loss, cooled)
middle = solution(x=side / 2, y=side / 2, z=0)
error, bound = max(abs((middle - air) / (71.559 - air) - 1), abs(removed / power - 1)), 1e-4

print(solution)
print(f"heat into the base {power:.4f} W, into the air {removed:.4f} W")
print(f"middle of the base {middle:.3f} °C, against 71.559 °C from finite elements")
print(f"the greater error of the two: {error:.1e}")
