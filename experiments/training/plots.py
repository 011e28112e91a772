"""Learning curves: the mean over the test seeds, in a band that is its 95% interval."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .control.tasks import Numbers
from .sweep import Method, Sweep
from .tables import interval

#: The first two numbers of a point on a chain's curve, and the scale at which each is shown.
_COSTS = {"Steps": 1, "Samples, thousands": 1e-3}


def _draw(panel: Axes, cost: Numbers, by_seed: Numbers, label: str) -> None:
    mean, half = np.transpose([interval(point) for point in by_seed.T])
    (line,) = panel.plot(cost, mean, label=label)
    panel.fill_between(cost, mean - half, mean + half, color=line.get_color(), alpha=0.2, lw=0)


def accuracy(methods: Sequence[Method], sweep: Sweep) -> Figure:
    """A panel for each cost."""
    figure = Figure((10, 3.8), layout="constrained")
    for index, (title, scale) in enumerate(_COSTS.items()):
        panel = figure.add_subplot(1, len(_COSTS), index + 1, xlabel=title)
        for method in sweep.finished(methods):
            curves = np.array([run["curve"] for run in sweep.tested(method)])
            _draw(panel, scale * curves[..., index].mean(0), 100 * curves[..., -1], method.title)
    figure.axes[0].set_ylabel("Held-out accuracy, %")
    return figure


def save(figure: Figure, path: Path) -> None:
    """With text as text, and the same bytes each time."""
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "calibrant"}):
        figure.savefig(path, metadata={"Date": None})
