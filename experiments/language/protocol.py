"""How every method is tuned and reported."""

import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from .policy import TEST, VALIDATION, Policy

#: Trains from a learning rate and a seed. Returns the policy, and what was seen on the way.
Train = Callable[[float, int], tuple[Policy, dict[str, float]]]


@dataclass(frozen=True)
class Protocol:
    steps: int = 20
    prompts_per_step: int = 2
    group_size: int = 8
    rates: Sequence[float] = (3e-4, 1e-3, 3e-3)
    seeds: int = 3
    held_out_prompts: int = 100

    def run(self, name: str, train: Train) -> tuple[float, dict[str, list[float]]]:
        """The rate that is best on seed 0, and with it the figures of each other seed."""

        def figures(rate: float, seed: int, problems: int) -> dict[str, float]:
            policy, seen = train(rate, seed)
            accuracy = policy.accuracy(problems, self.held_out_prompts)
            progress(f"{name}, rate {rate}, seed {seed}: accuracy {accuracy:.3f}")
            return {"accuracy": accuracy} | seen

        best = self.rates[0]
        if len(self.rates) > 1:
            best = max(self.rates, key=lambda rate: figures(rate, 0, VALIDATION)["accuracy"])
        return best, by_name(figures(best, seed, TEST) for seed in range(1, self.seeds + 1))


def by_name(runs: Iterable[dict[str, float]]) -> dict[str, list[float]]:
    listed = list(runs)
    return {name: [run[name] for run in listed] for name in listed[0]}


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The mean and the range. So few seeds make no useful interval."""
    mean, least, most = (f"{x(values):.{digits}f}" for x in (statistics.fmean, min, max))
    return mean if least == most else f"{mean} ({least} to {most})"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(heads) - 1))
    return "\n".join(lines) + "\n"
