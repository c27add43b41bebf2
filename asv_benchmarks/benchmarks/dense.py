"""One large dense step beside the machine's matrix-product rate.

``python -m benchmarks.dense [degrees]`` prints it as a table.
"""

import sys
import time

import numpy as np

from rfsolve.adapt.collocation.survey import first_space
from rfsolve.backend import get_backend
from rfsolve.discrete.collocation.factorization import QRFactorization
from rfsolve.discrete.collocation.partition import Cell
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.solvers.collocation.ridges.products import Products
from rfsolve.solvers.options import context_for

from .common import BACKENDS, Once, backend_or_skip
from .problems import ROWS

# Degrees of one cell in three dimensions, for about 2,000, 5,000 and 8,000 features.
DEGREES = [14, 20, 24]


def one_cell(degree, backend):
    """Problem A8 on a single cell of sine features: its points and data, with no matrix yet."""
    context = context_for(1e-8, backend, "sin", 0, np.inf, np.inf)
    space = first_space(ROWS["A8"].build().problem, "sin", context)
    return CollocationSystem(space.on(Cell(space.form.window, (degree,) * 3)), context)


def step(system):
    """Evaluate the features, assemble, factorise and solve. The result ends on the host."""
    state = system.linearise(np.zeros((len(system.plan.jets), len(system.points))))
    return QRFactorization(system, state.coefficients).step(state)


def product_rate(backend, size=3000):
    """Operations a second in a product of square float64 matrices, at best."""
    matrix, seconds = backend.asarray(np.random.default_rng(0).random((size, size))), []
    for _ in range(3):
        started = time.perf_counter()
        float(backend.matmul(matrix, matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def step_rate(degree, backend):
    """The rows, the features, the seconds, and the QR's operations over the whole step's time."""
    system, started = one_cell(degree, backend), time.perf_counter()
    step(system)
    seconds, rows, size = (
        time.perf_counter() - started,
        len(system.row_points),
        system.elements[0].size,
    )
    # Householder's count for rows stacked under the damping's triangle.
    return rows, size, seconds, 2 * rows * size**2 / seconds


class DenseStep(Once):
    params, param_names = (DEGREES[:2], BACKENDS), ("degree", "backend")

    def setup(self, degree, backend):
        self.backend = backend_or_skip(backend)
        step(one_cell(4, self.backend))

    def time_step(self, degree, backend):
        step(one_cell(degree, self.backend))

    def peakmem_step(self, degree, backend):
        step(one_cell(degree, self.backend))

    def track_share_of_product_rate(self, degree, backend):
        return 100 * step_rate(degree, self.backend)[-1] / product_rate(self.backend)

    track_share_of_product_rate.unit = "%"


class LaplacianRows:
    """A Laplacian of 1,000 products at 1,000 points, which should be linear in the dimension."""

    params, param_names = [10, 30, 100], ("dimension",)

    def setup(self, dimension):
        rng = np.random.default_rng(0)
        self.points, frame = (
            rng.uniform(-1, 1, (1000, dimension)),
            np.full((1, dimension), dimension**-0.5),
        )
        every = [((i, p),) for i in range(dimension + 1) for p in (1, 2, 3)]
        every += [
            ((i, p), (dimension, q))
            for q in range(1, 40)
            for p in (1, 2, 3)
            for i in range(dimension)
        ]
        self.features = Products(every[:1000], frame, self.points, get_backend("numpy"))
        self.time_assemble(dimension)

    def time_assemble(self, dimension):
        laplacian = tuple((i, i) for i in range(dimension))
        self.features.at(self.points).matrix(laplacian, np.ones((dimension, 1000)))


if __name__ == "__main__":
    peak = product_rate(numpy := get_backend("numpy"))
    print(f"Matrix products run at {peak / 1e9:.0f} GFLOP/s.\n")
    print("| Rows | Features | Seconds | GFLOP/s | Share |\n" + "|---" * 5 + "|")
    for degree in map(int, sys.argv[1:] or DEGREES[:2]):
        rows, size, seconds, rate = step_rate(degree, numpy)
        print(f"| {rows} | {size} | {seconds:.3g} | {rate / 1e9:.0f} | {rate / peak:.0%} |")
