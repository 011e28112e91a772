"""Plots. Each draws on `ax`, or on new axes, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from . import metrics
from ._engine.arrays import Array, in_numpy


def _axes(ax: Axes | None, **figure: Any) -> Axes:
    return ax or plt.subplots(layout="constrained", **figure)[1]


def _same_length(**arrays: Array) -> list[Any]:
    values = [in_numpy(name, array, "float64") for name, array in arrays.items()]
    if any(array.shape != (len(values[0]),) for array in values):
        raise ValueError(f"{', '.join(arrays)} must be flat, and of one length")
    return values


def reliability(prediction: Array, label: Array, *, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Each bin's mean label against its mean prediction, with the point's area as its count."""
    measured = metrics.calibration(*_same_length(prediction=prediction, label=label), bins=bins)
    count, predicted, observed = measured.bins[measured.bins[:, 0] > 0].T
    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    ax.plot(predicted, observed)
    ax.scatter(predicted, observed, s=10 + 300 * count / max(count.sum(), 1))
    ax.set(
        xlabel="prediction",
        ylabel="mean label",
        title=f"ECE {measured.ece:.3f}, Brier {measured.brier:.3f}",
    )
    return ax


def coverage(steps: Array, values: Array, *, alpha: float = 0.1, ax: Axes | None = None) -> Axes:
    """The `coverage` diagnostic over a run, beside its target."""
    ax = _axes(ax)
    ax.plot(*_same_length(steps=steps, values=values), marker=".", label="measured")
    ax.axhline(1 - alpha, color="grey", linestyle=":", label="target")
    ax.set(xlabel="step", ylabel="coverage")
    ax.legend()
    return ax


def intervals(lower: Array, upper: Array, advantages: Array, *, ax: Axes | None = None) -> Axes:
    """One group's reward intervals, each beside its advantage."""
    lower, upper, advantages = _same_length(lower=lower, upper=upper, advantages=advantages)
    rows = np.arange(len(lower))
    ax = _axes(ax)
    ax.vlines(rows - 0.15, lower, upper, linewidth=3, label="reward interval")
    ax.scatter(np.tile(rows - 0.15, 2), np.concatenate([lower, upper]), marker="_", s=120)
    ax.bar(rows + 0.15, advantages, width=0.25, color="tab:orange", label="advantage")
    ax.axhline(0, color="grey", linewidth=0.5)
    ax.set(xlabel="rollout", xticks=rows)
    ax.legend()
    return ax


def tokens(texts: Sequence[str], credit: Array, *, width: int = 80, ax: Axes | None = None) -> Axes:
    """Tokens on blue for credit and red for blame, in lines of `width` characters."""
    _, credit = _same_length(texts=np.zeros(len(texts)), credit=credit)
    credit = np.nan_to_num(credit)
    limit = np.abs(credit).max(initial=0) or 1
    cells, line, column = [], 0, 0
    for text in texts:
        shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
        if column > 0 and column + len(shown) > width:
            line, column = line + 1, 0
        cells.append((shown, line, column))
        line, column = (line + 1, 0) if text.endswith("\n") else (line, column + len(shown))
    ax = _axes(ax, figsize=(0.09 * width + 0.2, 0.25 * (line + 1) + 0.2))
    for (shown, row, start), value in zip(cells, credit, strict=True):
        colour = colormaps["RdBu"](0.5 + 0.3 * value / limit)
        ax.add_patch(Rectangle((start, row + 0.05), len(shown), 0.9, facecolor=colour))
        # Token text is data: a dollar sign must not start a formula.
        ax.text(
            start, row + 0.7, shown, family="monospace", fontsize=10, parse_math=False, usetex=False
        )
    ax.set(xlim=(0, width), ylim=(line + 1, 0))
    ax.set_axis_off()
    return ax
