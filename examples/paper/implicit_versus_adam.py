"""Figures 3, 4, 6 and 7: at a step size of 0.1, implicit descent is steady and Adam is not.

A 4 x 100 network trains on mini-batches, and each optimiser gets the same number of inner steps:
8000, or with --full the paper's 1,000,000 and 200,000. Adam also runs at its usual 0.001.
"""

import numpy as np
from common import algorithm_1, command_line, outcome, report
from equations import allen_cahn, fisher_kpp

import rfsolve as rf

# The equation and the paper's number of outer steps.
RUNS = [(allen_cahn, 25_000), (fisher_kpp, 5000)]
INNER_STEPS, TIMES = 40, (0.25, 0.5, 0.75)


def main(options):
    rows, results = [], {}
    model = rf.Network((options.pick(8, 100),) * 4, init="xavier", outer_init="xavier")
    for build, full in RUNS:
        case, steps = build(), options.pick(2, 200, full)
        loss = rf.Loss(case.problem, model, options.pick(500, 20_000), 500, backend=options.backend)
        runs = results[case] = {}
        for method, optimizer, count in (
            ("implicit, 0.1", algorithm_1(0.1, INNER_STEPS, 0.1), steps),
            ("Adam, 0.1", rf.Adam(0.1), steps * INNER_STEPS),
            ("Adam, 0.001", rf.Adam(0.001), steps * INNER_STEPS),
        ):
            run = runs[method] = rf.train(loss, optimizer, count, batch=(256, 32))
            ends = {"first loss": 2 * loss(loss.theta0), "last loss": 2 * loss(run.theta)}
            report(rows, equation=case.name, method=method, **ends, **outcome(case, run))

    options.draw("implicit_versus_adam", lambda axes: plot_losses(axes, results), columns=2)
    options.draw("implicit_solutions", lambda axes: plot_solutions(axes, results), 2, 4)
    return rows


def plot_losses(axes, results):
    for ax, (case, runs) in zip(axes.flat, results.items(), strict=True):
        total = max(len(run.loss) for run in runs.values()) - 1
        for method, run in reversed(runs.items()):
            ax.semilogy(np.linspace(0, total, len(run.loss)), 2 * run.loss, lw=0.7, label=method)
        ax.set(title=case.name, xlabel="inner steps", ylabel="loss of the batch")
    axes[0, 0].legend(fontsize="small")


def plot_solutions(axes, results):
    x, y = np.meshgrid(*[np.linspace(-1, 1, 121)] * 2)
    for row, (case, runs) in zip(axes, results.items(), strict=True):
        truth = case.exact(np.c_[np.full(x.size, TIMES[0]), x.ravel(), y.ravel()]).reshape(x.shape)
        panels = {f"{case.name}: exact, t = {TIMES[0]}": truth}
        panels |= {
            f"trained, t = {t}": runs["implicit, 0.1"].solution(t=t, x=x, y=y) for t in TIMES
        }
        for ax, (title, values) in zip(row, panels.items(), strict=True):
            image = ax.pcolormesh(x, y, values, vmin=truth.min(), vmax=truth.max())
            ax.set(title=title, aspect="equal", xticks=(-1, 0, 1), yticks=(-1, 0, 1))
        ax.figure.colorbar(image, ax=row)


if __name__ == "__main__":
    main(command_line(__doc__))
