"""A mix of a file's signals: learned by an audit, and loaded in the place of the reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import DataError, fit
from .judged_file import Judged
from .rollouts import Rollouts

_FOLDS = 5
#: A fit gains little from more labels than these, and its time grows with them.
_MOST_LABELS = 10_000


def learned_mix(judged: Judged, covariates: Sequence[str]) -> tuple[fit.Mix, Any]:
    """The mix, and each rollout's reward from a mix that saw no label of its prompt."""
    groups, labels, fitted = judged.groups, judged.columns["reward"], judged.labelled(_MOST_LABELS)
    # As in the audit's intervals, so few ids are no prompts, but places within a step.
    prompts = judged.columns["group"] if judged.columns["group"].max() >= 9 else groups
    # Labelled prompts are dealt out first, so that each fold gets its share of them.
    dealt = np.lexsort(
        (np.random.default_rng(0).random(prompts.max() + 1), np.bincount(prompts, fitted) == 0)
    )
    folds = (np.argsort(dealt) % _FOLDS)[prompts]

    def signals(rows: Any) -> dict[str, Any]:
        return {name: scores[rows] for name, scores in judged.judges.items()}

    def fitted_on(rows: Any) -> fit.Mix:
        return fit.Mix(signals(rows), labels[rows], groups[rows], covariates=covariates)

    whole, rewards = fitted_on(fitted), np.empty(len(groups))
    for fold in range(_FOLDS):
        held = folds == fold
        try:
            rewards[held] = fitted_on(fitted & ~held).predictions(signals(held), groups[held])
        except ValueError as fault:
            raise ValueError(f"with a fifth of the prompts held out, {fault}") from None
    return whole, rewards


def saved_mix(path: str) -> tuple[fit.Mix, list[str]]:
    """The mix, and the scores that mean failure, which the reader then finds as in the audit."""
    try:
        mix = fit.Mix.load(path)
    except OSError as fault:
        raise ValueError(f"cannot read {path}: {fault.strerror}") from None
    except ValueError as fault:
        raise ValueError(f"--mix {path}: {fault}") from None
    for name in ("group", "step", "episode", "label"):
        if name in mix.names:
            raise ValueError(
                f"--mix {path}: the field {name} has a meaning of its own here, so it cannot be a "
                "signal; fit the mix with another name for it"
            )
    failures = [text for texts in mix.missing.values() for text in texts]
    mix.missing = {}  # since a sum of sound scores may equal one of them
    return mix, failures


def mixed_rewards(mix: fit.Mix, rollouts: Rollouts, groups: Any, episodes: Any = None) -> Any:
    """An episode is scored by its last line. A line's `label`, if it is read, overrules the mix."""
    keys = np.arange(len(groups)) if episodes is None else np.column_stack([groups, episodes])
    _, from_the_end, episode = np.unique(keys[::-1], True, True, axis=0)
    last = len(groups) - 1 - from_the_end
    lines = rollouts.select(last)
    try:
        rewards = mix.predictions({name: lines.rewards(name) for name in mix.names}, groups[last])
    except DataError as fault:
        raise lines.refusal(fault.row or 0, mix.names[fault.position or 0], fault.cause) from None
    if "label" in lines.columns:
        labels = lines.numbers("label")
        rewards = np.where(np.isnan(labels), rewards, labels)
    return rewards[episode.ravel()[::-1]]
