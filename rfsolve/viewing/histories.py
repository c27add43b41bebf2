"""A picture of a training run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.viewing import figures


def plot_histories(histories: Mapping[str, Host], ax: Any) -> Any:
    """Each history against the step, on a logarithmic scale unless an energy goes negative."""
    (axes,) = figures.panels(ax, 1, 1)
    lines = [axes.plot(values, label=name)[0] for name, values in histories.items()]
    values = np.concatenate(list(histories.values()))
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if len(sizes) and (values < 0).any():
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.min())))
    elif len(sizes):
        axes.set_yscale("log")
    axes.set_xlabel("step")
    axes.xaxis.get_major_locator().set_params(integer=True)
    figures.legend(axes, lines, list(histories))
    return figures.figure_of(axes)
