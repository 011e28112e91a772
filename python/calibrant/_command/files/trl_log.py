"""TRL's log names neither its groups nor its reward, so its advantages must bear out both."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from .batch import Batch, Unreadable
from .fields import Field, is_missing, is_number, joined_key, scores, sum_of

_OTHERS = ("step", "prompt", "completion", "advantage", "index", "__index_level_0__")


def reward_columns(first: Batch) -> list[str]:
    """Those of numbers, and the empty ones."""

    def is_reward(name: str) -> bool:
        given = [each for each in scores(first, name) if not is_missing(each)]
        return not given or any(type(each) in (int, float, Unreadable) for each in given)

    names = [name for name in first.fields if not name.lower().startswith("unnamed:")]
    return [name for name in names if name not in _OTHERS and is_reward(name)]


def _mean(values: Any, ids: Any) -> Any:
    return (np.bincount(ids, values) / np.bincount(ids).clip(1))[ids]


def _numbered(keys: Sequence[Any]) -> Any:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


@np.errstate(all="ignore")
def _contradicted(advantages: Any, parts: Sequence[Any], groups: Any, steps: Any) -> Any:
    """The rows of the groups whose advantages are not their centred sums, on any usual scale."""
    rewards, size = np.nansum(parts, 0), np.bincount(groups)[groups]
    centred = rewards - _mean(rewards, groups)
    spread, others = np.sqrt(_mean(centred**2, groups)), (size - 1) / size
    batch = _mean((rewards - _mean(rewards, steps)) ** 2, steps)
    batch = np.sqrt(batch / (1 - 1 / np.bincount(steps)[steps]).clip(0.5))
    # Trainers differ on a reward that failed. Its group shows nothing, and it may move the batch.
    whole = sum(_mean(np.isnan(each), groups) % 1 for each in parts) == 0
    whole &= _mean(np.isnan(advantages), groups) == 0
    fitted = _mean(whole * abs(centred), steps) / _mean(np.where(whole, abs(advantages), 0), steps)
    batch = np.where(_mean(~whole, steps) > 0, fitted, batch)
    # The slack is for rounding, float32 and the epsilon beside the deviation.
    slack = 1e-6 * abs(rewards) + 1e-3 * abs(centred) + 1e-4 * abs(advantages) * (spread > 1e-6)
    bad = whole
    for scale in (1, others, spread, spread / np.sqrt(others.clip(0.5)), batch):
        near = abs(advantages * (scale + 1e-4) - centred) <= 0.01 * (scale + 1e-4) + slack
        bad = bad & (_mean(~near, groups) > 0)
    return bad


class TrlLog:
    """A whole file, which is small, since TRL writes one for each step."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches, self._columns = batches, reward_columns(batches[0])
        self._keys = self._all(joined_key("step", "prompt").read)
        self._prompts = self._groups = _numbered(self._keys)
        self._steps = _numbered(self._all(joined_key("step").read))
        self._advantages = self._numbers("advantage")
        self.has_advantages = not np.isnan(self._advantages).all()

    def _all(self, read: Callable[[Batch], Sequence[Any]]) -> list[Any]:
        return list(chain.from_iterable(map(read, self._batches)))

    def _numbers(self, term: str) -> Any:
        values = self._all(lambda batch: scores(batch, term))
        return np.array([each if is_number(each) else math.nan for each in values], float)

    def _field(self, source: str, values: Sequence[Any]) -> Field:
        rest = iter(values)
        parts = {batch: list(islice(rest, len(batch.places))) for batch in self._batches}
        return Field(source, parts.__getitem__)

    def _groupings(self) -> Iterator[Any]:
        """Groups are runs of one length, unless the rows were sorted. Two may share a prompt."""
        run = math.gcd(*(len(list(rows)) for _, rows in groupby(self._keys)))
        rows = np.arange(len(self._keys))
        yield from [rows // run] * (run > 1)
        yield self._prompts
        yield from (rows // size for size in range(run // 2, 1, -1) if run % size == 0)

    def _fits(self, terms: Sequence[str]) -> bool:
        """Keeps the grouping, if there is one that fits."""
        parts = list(map(self._numbers, terms))
        for groups in self._groupings() if terms else ():
            if not _contradicted(self._advantages, parts, groups, self._steps).any():
                self._groups = groups
                return True
        return False

    def check(self, terms: Sequence[str], *, guessed: bool) -> None:
        """Finds the groups. The trainer may also have added columns that are read as judges."""
        if self._fits(terms) or self._fits(self._columns):
            return
        if not guessed or not terms or (len(terms) == 1 and len(self._columns) > 1):
            runs = next(self._groupings())
            if (abs(_mean(self._advantages, runs)) < 0.01).all():
                self._groups = runs
            return
        parts = list(map(self._numbers, terms))
        row = _contradicted(self._advantages, parts, self._prompts, self._steps).argmax()
        choices: Collection[Sequence[str]] = [
            *([name] for name in terms[:20]),
            *([name for name in terms if name != left] for left in terms[:20]),
        ]
        fitting = next(filter(self._fits, choices), None)
        raise ValueError(
            f"{self._all(lambda batch: batch.places)[row]}: the column advantage contradicts "
            f"{' + '.join(terms)} as the reward, in groups by step and prompt; "
            + (
                f"it agrees with --field reward={'+'.join(fitting)}"
                if fitting
                else "name the reward and its weights, as in --field reward=A+0.5*B"
            )
        )

    def group(self, by_prompt: Field) -> Field:
        """A prompt's second group in a step gets a name of its own."""
        seen: dict[int, dict[int, int]] = {}
        names = self._all(by_prompt.read)
        pairs = zip(self._prompts.tolist(), self._groups.tolist(), strict=True)
        for row, (prompt, group) in enumerate(pairs):
            groups = seen.setdefault(prompt, {})
            if (again := groups.setdefault(group, len(groups))) and isinstance(names[row], str):
                names[row] += f"-{again}"
        return self._field(by_prompt.source, names)

    def reward(self, total: Field) -> Field:
        """As in a trainer, a function with no value for a whole group does not apply to it."""
        columns = {}
        for term in total.terms:
            values = self._all(lambda batch: scores(batch, term))  # noqa: B023
            applies = _mean([not is_missing(each) for each in values], self._groups) > 0
            columns[term] = values, applies.tolist()
        sums = []
        for row in range(len(self._keys)):
            names = [name for name, (_, applies) in columns.items() if applies[row]]
            sums.append(sum_of(names, [columns[name][0][row] for name in names]) if names else None)
        return self._field(total.source, sums)
