"""Appendix E: Deep Ritz for the p-Laplace and the Allen-Cahn energy, with random features.

The paper proves convergence for these energies and runs no experiment, so --full changes nothing.
The minimiser misses the boundary values by about the flux there over the penalty.
"""

from common import command_line, outcome, report
from equations import allen_cahn_energy, p_laplace_energy

import rfsolve as rf


def main(options):
    rows, model = [], rf.RandomFeatures(options.pick(80, 400), init="spread", outer_init="zeros")
    for case in (p_laplace_energy(), allen_cahn_energy()):
        for penalty in (1e2, 1e6):
            points = options.pick((400, 80), (3600, 240))
            loss = rf.Loss(case.problem, model, *points, penalty, backend=options.backend)
            run = rf.train(loss, rf.GaussNewton(), 30)
            # Eq. 3 is our own loss, so the gradient is not doubled.
            result = outcome(case, run) | {"gradient": run.gradient_norm[-1]}
            report(rows, energy=case.name, penalty=penalty, **result)
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
