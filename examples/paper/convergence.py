"""Sections 5, H.3.1 and H.3.2: random features reach a critical point of a nonlinear equation.

Each model trains three times: by Algorithm 1, cut short unless --full; by the gradient flow over
the paper's whole time; and by self-sized steps.
"""

from common import algorithm_1, command_line, exact_flow, outcome, report
from equations import allen_cahn, burgers, fisher_kpp

import rfsolve as rf

# The equation; width, biases and boundary points; the inner loop; outer steps, cut short and in the
# paper; and the paper's final gradient norm.
RUNS = [
    (burgers, (100, False, 100), (20, 0.01), (1000, 10_000), 1.13e-3),
    (allen_cahn, (1000, True, 500), (40, 0.1), (50, 50_000), 1.86e-3),
    (fisher_kpp, (1000, True, 500), (40, 0.1), (50, 2500), 6.74e-4),
]


def main(options):
    rows = []
    for build, (width, bias, boundary), inner, steps, published in RUNS:
        case, model = build(), rf.RandomFeatures(options.pick(width // 10, width), bias=bias)
        interior = options.pick(400, 10_000)
        loss = rf.Loss(case.problem, model, interior, boundary, backend=options.backend)
        for method, optimizer, count in (
            ("Algorithm 1", algorithm_1(0.5, *inner), options.pick(2, *steps)),
            ("flow", exact_flow(0.5, options.pick(2, steps[1])), 1),
            ("self-sized", rf.GaussNewton(), 30),
        ):
            run = rf.train(loss, optimizer, count)
            report(rows, equation=case.name, method=method, paper=published, **outcome(case, run))
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
