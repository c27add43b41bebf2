"""Figures 1, 2 and 5: the kernel of a nonlinear operator moves in training, however wide the model.

1000 NTK-scaled random features take 100 steps of Algorithm 1. The default is the paper's setting.
"""

from common import algorithm_1, command_line, outcome, report
from equations import allen_cahn, burgers, fisher_kpp

import rfsolve as rf

# The figure, the equation, whether the features have biases, and the numbers of points.
RUNS = [
    (1, burgers, False, 100, 20),
    (2, allen_cahn, True, 200, 50),
    (5, fisher_kpp, True, 200, 50),
]


def track(loss, steps):
    """A run, and the drift of both kernels at each of its steps."""
    drifts = []

    def record(step, theta):
        drifts.append(rf.theory.ntk_drift(loss, theta))

    return rf.train(loss, algorithm_1(0.5, 10, 0.1), steps, callback=record), drifts


def main(options):
    rows, curves = [], {}
    for figure, build, bias, interior, boundary in RUNS:
        case, model = (
            build(),
            rf.RandomFeatures(options.pick(50, 1000), bias=bias, ntk_scaling=True),
        )
        loss = rf.Loss(case.problem, model, interior, boundary, backend=options.backend)
        run, drifts = track(loss, options.pick(4, 100))
        curves[f"Figure {figure}: {case.name}"] = drifts
        report(rows, equation=case.name, **vars(drifts[-1]), **outcome(case, run))

    def plot(axes):
        for ax, (title, drifts) in zip(axes.flat, curves.items(), strict=True):
            ax.plot([drift.interior for drift in drifts], label="interior")
            ax.plot([drift.boundary for drift in drifts], label="boundary")
            ax.set(title=title, xlabel="step", ylabel="relative drift of the kernel")
        axes[0, 0].legend()

    options.draw("kernel_drift", plot, columns=3)
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
