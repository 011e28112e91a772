"""A budget's step and a mix's fit, on signals of which one in twenty failed."""

import statistics
import time

import numpy as np
from numpy.typing import NDArray

from calibrant import fit, judge

GROUP = 8
DICE = np.random.default_rng(0)


def batch(rollouts: int, width: int) -> tuple[dict[str, NDArray[np.float64]], NDArray[np.float64]]:
    truth = (DICE.random(rollouts) < 0.5).astype(np.float64)
    values = DICE.normal(np.outer(np.linspace(1, 0, width), truth))
    values[DICE.random(values.shape) < 0.05] = np.nan
    return {str(number): each for number, each in enumerate(values)}, truth


def step_seconds(width: int) -> float:
    """The median, once the budget's memory is full."""
    budget, times = judge.Budget(), []
    for _ in range(60):
        signals, truth = batch(1024, width)
        start = time.process_time()
        budget.correct(signals, np.where(budget.pick(signals, GROUP), truth, np.nan))
        times.append(time.process_time() - start)
    return statistics.median(times[20:])


def fit_seconds(labels: int) -> float:
    signals, truth = batch(labels, 16)
    start = time.process_time()
    fit.Mix(signals, truth, GROUP)
    return time.process_time() - start


if __name__ == "__main__":
    print("| Job | ms |\n|---|--:|")
    for width in (1, 4, 16):
        print(
            f"| A step of 1,024 rollouts, with signals: {width} | {1e3 * step_seconds(width):.1f} |"
        )
    for count in (1000, 4000, 16000):
        print(f"| A fit of 16 signals on {count:,} labels | {1e3 * fit_seconds(count):.0f} |")
