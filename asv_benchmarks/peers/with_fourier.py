"""The classical solver for B1 to B3: Fourier modes in space and ETDRK4 in time.

B1 is odd about both ends, so it is periodic too.
"""

import numpy as np
from benchmarks import references

_VISCOSITY = 0.01 / np.pi


def _convection(u, ik):
    return -ik * np.fft.rfft(u**2) / 2


# The initial values, the linear part's symbol and the nonlinear part.
_EQUATIONS = {
    "B1": (lambda x: -np.sin(np.pi * x), lambda ik: _VISCOSITY * ik**2, _convection),
    "B2": (
        lambda x: x**2 * np.cos(np.pi * x),
        lambda ik: 1e-4 * ik**2 + 5,
        lambda u, ik: np.fft.rfft(-5 * u * u * u),
    ),
    "B3": (lambda x: np.cos(np.pi * x), lambda ik: -0.0025 * ik**3, _convection),
}
_MODES = {
    "B1": (1536, 1792, 2048, 2560, 3072),
    "B2": (1024, 1536, 2048, 3072, 4096),
    "B3": (128, 160, 192, 256),
}


def ladders(name):
    for modes in _MODES[name]:
        counts = sorted({40 * round(1.3**k) for k in range(22)})
        yield [{"modes": modes, "steps": steps} for steps in counts]


def solve(name, tol, seed, modes, steps):
    with np.errstate(all="ignore"):
        points, values = references.etdrk4(*_EQUATIONS[name], modes, steps)

    def error():
        times = points[::modes, 0]
        if name == "B1":
            # A prime, so that the points fall between the nodes.
            x = np.linspace(-1, 1, 4099, endpoint=False)
            exact = np.array([references.cole_hopf(_VISCOSITY)(t + 0 * x, x) for t in times])
        else:
            table = references.allen_cahn() if name == "B2" else references.korteweg_de_vries()
            exact = table[1].reshape(len(times), -1)
        count = exact.shape[1]
        found = np.fft.irfft(np.fft.rfft(values.reshape(-1, modes)), count) * count / modes
        return float(np.sqrt(np.mean((found - exact) ** 2)) / exact.std())

    return error
