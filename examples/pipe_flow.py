"""Viscous flow along an eccentric annulus, in SI units: -μ Δw = G, with no slip on both walls.

The flow rate is compared with the classical series in bipolar coordinates.
"""

import numpy as np

import rfsolve as rf

outer, inner, offset = 0.05, 0.02, 0.01  # m
viscosity, gradient = 0.1, 200.0  # Pa s, Pa/m

domain = rf.Ball((0, 0), outer) - rf.Ball((offset, 0), inner)
w = rf.Field("w", domain)
problem = rf.Problem(-viscosity * rf.laplacian(w) == gradient, rf.on(domain.boundary, w == 0))
solution = rf.solve(problem, tol=1e-7)
rate = solution.integrate(w)
drag = solution.integrate(-viscosity * rf.dn(w), domain.boundary)

f = (outer**2 - inner**2 + offset**2) / (2 * offset)
m = np.sqrt(f**2 - outer**2)
alpha, beta = np.arctanh(m / f), np.arctanh(m / (f - offset))
n = np.arange(1, 60)
series = np.sum(n * np.exp(-n * (beta + alpha)) / np.sinh(n * (beta - alpha)))
eccentric = 4 * offset**2 * m**2 * (1 / (beta - alpha) + 2 * series)
exact = np.pi * gradient / (8 * viscosity) * (outer**4 - inner**4 - eccentric)
error, bound = abs(rate / exact - 1), 1e-7

print(solution)
print(f"flow rate {rate:.8e} m³/s, off the series by {error:.1e}")
print(f"drag {drag:.6f} N/m against a pressure force of {gradient * solution.integrate(1):.6f}")
