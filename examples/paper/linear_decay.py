"""Theorem 1: under gradient flow, J(t) <= exp(-rate t) J(0) for the fourth-order u_t + u_xxxx = f.

The rate is that of the infinitely wide network. It collapses as points are added, so the flow is
run on few of them. The paper runs no such experiment; --full takes a wider network.
"""

import numpy as np
from common import command_line, report
from equations import beam

import rfsolve as rf


def main(options):
    rows, curves, case = [], {}, beam()

    def build(width, interior, boundary):
        model = rf.Network(width, ntk_scaling=True, outer_init="sign")
        return rf.Loss(case.problem, model, interior, boundary, backend=options.backend)

    print("Theorem 1", rf.theory.guarantees(build(100, 6, 6))["Theorem 1"])
    for count in options.pick((12,), (12, 24, 48, 96, 192)):
        limit = rf.theory.limit_ntk(build(1, count // 2, count // 2))
        report(rows, points=count, rate=limit.rate, resolved=limit.resolved)

    # Time in units of 1 / rate.
    rate, times = rows[0]["rate"], options.pick(np.linspace(0, 0.02, 3), np.linspace(0, 3, 13))
    for width in options.pick((1000,), (1000, 10_000), (1000, 10_000, 100_000)):
        loss = build(width, 6, 6)
        run = rf.train(loss, rf.GradientFlow(times[1] / rate, tol=1e-4), len(times) - 1)
        curves[width] = run.loss / run.loss[0]
        report(
            rows,
            width=width,
            bound_holds=bool((curves[width] <= np.exp(-times)).all()),
            final_rate_over_theorem=np.log(run.loss[-2] / run.loss[-1]) / times[1],
            drift=rf.theory.ntk_drift(loss, run.theta).interior,
            error=case.error(run.solution),
        )

    def plot(axes):
        for width, curve in curves.items():
            axes[0, 0].semilogy(times, curve, label=f"width {width}")
        axes[0, 0].semilogy(times, np.exp(-times), "k--", label="Theorem 1")
        axes[0, 0].set(xlabel="rate × time", ylabel="J(t) / J(0)")
        axes[0, 0].legend(fontsize="small")

    options.draw("linear_decay", plot)
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
