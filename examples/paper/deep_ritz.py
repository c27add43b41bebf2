"""Deep Ritz for the p-Laplace and the Allen-Cahn energy, with random features.

Appendix E proves convergence under a cutoff that is 1 on an open set. Theorem 3 does for a penalty
on a flat boundary, whose minimiser misses the boundary values by about the flux over the penalty.
The paper runs no such experiment, so --full changes nothing.
"""

from common import command_line, outcome, report
from equations import allen_cahn_energy, clamped_energies, p_laplace_energy

import rfsolve as rf


def main(options):
    rows, width = [], options.pick(80, 400)
    inside, outside = options.pick((400, 80), (3600, 240))

    def train(case, loss, theorem, **setting):
        run, status = (
            rf.train(loss, rf.GaussNewton(), 30),
            rf.theory.guarantees(loss)[theorem].status,
        )
        # Eq. 3 is our own loss, so the gradient is not doubled.
        result = outcome(case, run) | {"gradient": run.gradient_norm[-1]}
        report(rows, energy=case.name, **setting, **{theorem: status}, **result)

    # Under a cutoff, zero is a saddle of the Allen-Cahn energy, so it is no start.
    model = rf.RandomFeatures(width, init="spread", outer_init="lecun")
    for plateau in (0.5, None):
        for case in clamped_energies(plateau):
            loss = rf.Loss(case.problem, model, inside, backend=options.backend)
            train(case, loss, "Appendix E", plateau=plateau)
    model = rf.RandomFeatures(width, init="spread", outer_init="zeros")
    for case in (p_laplace_energy(), allen_cahn_energy()):
        for penalty in (1e2, 1e6):
            loss = rf.Loss(case.problem, model, inside, outside, penalty, backend=options.backend)
            train(case, loss, "Theorem 3", penalty=penalty)
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
