"""The six lowest tones of a clamped steel disk, in SI units: D Δ²w = ρ h ω² w.

They are compared with the roots of the classical equation in Bessel functions.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import iv, jv

import rfsolve as rf

radius, thickness, density, young, poisson = 0.15, 0.002, 7850.0, 210e9, 0.3
rigidity, mass = young * thickness**3 / (12 * (1 - poisson**2)), density * thickness

plate = rf.Ball((0, 0), radius)
w, squared = rf.Field("w", plate), rf.Parameter("omega2")
problem = rf.Problem(
    rigidity * rf.laplacian(rf.laplacian(w)) == squared * mass * w,
    rf.on(plate.boundary, w == 0, rf.dn(w) == 0),
)
values, modes = rf.eigs(problem, squared, k=6)


def root(n, near):
    """The wavenumber, times the radius, of a mode with n nodal diameters."""
    return brentq(lambda s: jv(n, s) * iv(n + 1, s) + iv(n, s) * jv(n + 1, s), near, near + 1)


roots = np.array([root(0, 3), root(1, 4), root(1, 4), root(2, 5), root(2, 5), root(0, 6)])
error, bound = np.abs(values / (rigidity / mass * (roots / radius) ** 4) - 1).max(), 1e-6

print("frequencies in Hz:", np.round(np.sqrt(values) / (2 * np.pi), 3))
print(f"error against the roots: {error:.1e}")
