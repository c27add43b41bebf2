"""A heat sink in SI units: a chip heats a copper spreader under a water-cooled aluminium block.

The heat is balanced, and the temperature is compared with its Fourier series.
"""

import numpy as np

import rfsolve as rf

width, chip, base, height = 0.04, 0.01, 0.003, 0.012  # m
copper, aluminium = 400.0, 167.0  # W/(m K)
flux, transfer, water = 5e5, 8e3, 298.15  # W/m², W/(m² K), K

domain = rf.Box((-width / 2, 0), (width / 2, height))
x, y = domain.coords
T, k = rf.Field("T", domain), rf.where(y < base, copper, aluminium)
heated, cooled = domain.face(y=0).where(abs(x) < chip / 2), domain.face(y=height)
outflow = -k * rf.dn(T)

problem = rf.Problem(
    rf.div(k * rf.grad(T)) == 0,
    rf.on(heated, outflow == -flux),
    rf.on(cooled, outflow == transfer * (T - water)),
    rf.on(domain.boundary - heated - cooled, outflow == 0),
)
solution = rf.solve(problem, tol=1e-4)
removed = solution.integrate(transfer * (T - water), cooled)
hottest = solution(x=0, y=0)

# The resistance of each cosine, from the water down through the two layers.
rates = 2 * np.pi * np.arange(1, 100_000) / width
resistances, uniform = 1 / transfer, 1 / transfer
for conductivity, thickness in (aluminium, height - base), (copper, base):
    own, depth = 1 / (conductivity * rates), np.tanh(rates * thickness)
    resistances = own * (resistances + own * depth) / (own + resistances * depth)
    uniform += thickness / conductivity
rise = flux / width * (chip * uniform + 4 * np.sum(np.sin(rates * chip / 2) / rates * resistances))
error, bound = max(abs((hottest - water) / rise - 1), abs(removed / (flux * chip) - 1)), 1e-4

print(solution)
print(f"heat from the chip {flux * chip:.3f} W/m, into the water {removed:.3f} W/m")
print(f"hottest point {hottest:.4f} K, against {water + rise:.4f} K from the series")
print(f"the greater error of the two: {error:.1e}")
