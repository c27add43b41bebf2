"""What the experiments share: their command line, their tables and their figures."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import rfsolve as rf


@dataclass(frozen=True)
class Options:
    """``size`` is "quick" (a second or so), "short" (minutes) or "full" (the paper's settings)."""

    size: str = "short"
    backend: str = "numpy"
    figures: Path | None = None

    def pick(self, quick, short, full=None):
        """The setting for this size; without a ``full`` one, the short run has the paper's."""
        return {"quick": quick, "short": short, "full": short if full is None else full}[self.size]

    def draw(self, name, plot, rows=1, columns=1):
        """If figures are wanted, save what ``plot(axes)`` draws on a grid of axes."""
        if self.figures is None:
            return
        from matplotlib.figure import Figure

        figure = Figure(figsize=(3.4 * columns, 2.7 * rows), layout="constrained")
        plot(figure.subplots(rows, columns, squeeze=False))
        self.figures.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.figures / f"{name}.png", dpi=90)


def command_line(description: str) -> Options:
    """Read the options of a script."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sizes = parser.add_mutually_exclusive_group()
    for size, text in (
        ("quick", "tiny models, as the tests run"),
        ("full", "the paper's settings"),
    ):
        sizes.add_argument(f"--{size}", dest="size", action="store_const", const=size, help=text)
    parser.add_argument("--backend", choices=("numpy", "cupy"), default="numpy")
    parser.add_argument("--figures", type=Path, metavar="DIR", help="save plots (needs Matplotlib)")
    parser.set_defaults(size="short")
    return Options(**vars(parser.parse_args()))


def algorithm_1(step_size, inner_steps, inner_step_size) -> rf.ImplicitGD:
    """The paper's optimiser. It does not say which loss its experiments use.

    We assume Eq. 21, which is twice our Eq. 6. Then the same step is twice as large here, and its
    gradient norms are twice ours.
    """
    return rf.ImplicitGD(2 * step_size, "lbfgs", inner_steps, inner_step_size)


def exact_flow(step_size, steps) -> rf.GradientFlow:
    """In one step, the flow over all the time that the paper's steps add up to."""
    return rf.GradientFlow(2 * step_size * steps, tol=1e-4)


def outcome(case, run) -> dict:
    """The end of a run: the gradient's norm as the paper counts it, and the true error."""
    return {
        "steps": run.solution.stats.steps,
        "gradient": 2 * run.gradient_norm[-1],
        "error": case.error(run.solution),
        "norm of theta": run.parameter_norm[-1],
        "seconds": run.solution.stats.seconds,
    }


def report(rows: list[dict], **row) -> None:
    """Print one result as soon as it is known, and keep it."""
    rows.append(row)
    shown = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in row.items()}
    print(", ".join(f"{key}: {value}" for key, value in shown.items()), flush=True)
