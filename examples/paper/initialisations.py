"""Tables 1 and 4: -div((1 + u²)∇u) + u + u³ = f on a disk under a cutoff, from three starts.

The paper's features have no biases, so they are odd, while its solution is even. The last two runs
add biases, under the plain cutoff 1 - r² and under one with the plateau that Theorem 4 needs; the
paper does not say which it took. Algorithm 1 is cut short unless --full.
"""

from common import algorithm_1, command_line, exact_flow, outcome, report
from equations import quasilinear

import rfsolve as rf

# The inner and outer initialisations, and the paper's outer steps and final gradient norm.
RUNS = [
    ("xavier", "xavier-uniform", 10_000, 2.44e-4),
    ("normal", "uniform", 200_000, 1.45e-4),
    ("lecun", "lecun", 200_000, 1.37e-4),
]


def main(options):
    rows = []

    def train(method, optimizer, steps, published=None, plateau=None, **settings):
        case, model = quasilinear(plateau), rf.RandomFeatures(options.pick(40, 100), **settings)
        loss = rf.Loss(case.problem, model, options.pick(400, 10_000), backend=options.backend)
        result = outcome(case, rf.train(loss, optimizer, steps))
        report(rows, **settings, plateau=plateau, method=method, paper=published, **result)

    for init, outer_init, steps, published in RUNS:
        settings = {"init": init, "outer_init": outer_init, "bias": False}
        count = options.pick(2, 200, steps)
        train("Algorithm 1", algorithm_1(0.5, 40, 0.1), count, published, **settings)
        train("flow", exact_flow(0.5, options.pick(2, steps)), 1, published, **settings)
        train("self-sized", rf.GaussNewton(), 30, published, **settings)
    for plateau in (None, 0.5):
        train("self-sized", rf.GaussNewton(), 30, plateau=plateau, bias=True)
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
