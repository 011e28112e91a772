"""One run: a method learns from the labelled prompts, and then rewards picks on the others."""

import copy
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import calibrant
from calibrant import objective

from ..sweep import VALIDATION_SEEDS, Figures
from . import policy
from .policy import Gpt2, Policy, Prompts

EPOCHS, PROMPTS, GROUP = 10, 16, 8

_LOSS = objective.Ppo(entropy_bonus=0.01)


class Picks(NamedTuple):
    """The rollouts of some prompts, in groups. A row is a picked word."""

    #: Where the word stands in its prompt.
    places: Tensor
    states: Tensor
    #: The true reward. Past the labelled prompts, a method may only measure with it.
    truth: Tensor


#: From the picks that are trained on, and others of the same policy, to advantages and figures.
Estimator = Callable[[Picks, Picks], tuple[Tensor, dict[str, float]]]
#: Makes that function from the labelled picks and a seed.
Fit = Callable[[Picks, int], Estimator]


def _picked(prompts: Prompts, logits: Tensor, dice: torch.Generator) -> Picks:
    # Gumbel's noise takes a fixed count of random numbers, so runs of a seed stay alike.
    noise = -torch.empty(len(prompts), GROUP, logits.shape[1]).exponential_(generator=dice).log()
    words = (logits.detach()[:, None] + noise).argmax(-1)
    at = torch.arange(len(prompts))[:, None], words
    return Picks(words.flatten(), prompts.states[at].flatten(0, 1), prompts.rewards[at].flatten())


def accuracy(prompts: Prompts, scores: Tensor) -> float:
    """How often the word with the highest score is the right one."""
    return (scores.argmax(1) == prompts.rewards.argmax(1)).float().mean().item()


@torch.no_grad()
def begin(gpt2: Gpt2, seed: int) -> tuple[Policy, Picks, Prompts, torch.Generator]:
    """The policy, its picks on the labelled prompts, the other prompts, and the run's dice."""
    dice, learner = torch.Generator().manual_seed(seed), Policy(gpt2.model)
    training = gpt2.prompts[0]
    order = torch.randperm(len(training), generator=dice)
    labelled, unlabelled = training[order[: policy.LABELLED]], training[order[policy.LABELLED :]]
    return learner, _picked(labelled, learner(labelled), dice), unlabelled, dice


def scored_on(gpt2: Gpt2, seed: int) -> Prompts:
    """Tuning never sees the test's prompts."""
    _, validation, test = gpt2.prompts
    return validation if seed in VALIDATION_SEEDS else test


def train(gpt2: Gpt2, fit: Fit, seed: int, *, rate: float, epochs: int = EPOCHS) -> Figures:
    """The score is that of the epoch which did best on the validation prompts."""
    learner, labelled, prompts, dice = begin(gpt2, seed)
    estimator, validation = fit(labelled, seed), gpt2.prompts[1]
    adam = torch.optim.AdamW(learner.parameters(), rate, fused=True)
    notes, best, kept = [], -1.0, {}
    for _ in range(epochs):
        for rows in torch.randperm(len(prompts), generator=dice).split(PROMPTS):
            batch = prompts[rows]
            logits = learner(batch)
            picks, others = (_picked(batch, logits, dice) for _ in range(2))
            advantages, figures = estimator(picks, others)
            notes.append(figures)
            logprobs, entropy = calibrant.token_stats(
                logits.repeat_interleave(GROUP, 0)[:, None], picks.places[:, None]
            )
            adam.zero_grad()
            _LOSS(logprobs, entropy=entropy, advantages=advantages).loss.backward()
            adam.step()
        with torch.no_grad():
            if (reached := accuracy(validation, learner(validation))) > best:
                best, kept = reached, copy.deepcopy(learner.state_dict())
    learner.load_state_dict(kept)
    held_out = scored_on(gpt2, seed)
    with torch.no_grad():
        logits = learner(held_out)
    return {
        "score": accuracy(held_out, logits),
        **{name: statistics.fmean(each[name] for each in notes) for name in notes[0]},
    }
