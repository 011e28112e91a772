"""One run: a method gives each step's loss, and the policy is measured along the way."""

import collections
import copy
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import calibrant
from calibrant import objective

from ..sweep import Figures
from .networks import UNTAUGHT, Networks, step_log_odds, verdict
from .task import Prompts, draw
from .transformer import Transformer

STEPS, PROMPTS, GROUP = 100, 32, 8
WARM_UP, MEASURE_EVERY = 10, 20
HELD_OUT, HELD_OUT_GROUP = 512, 4

#: A method is a generator of each step's loss.
Losses = Iterator[Tensor]


class Batch(NamedTuple):
    prompts: Prompts
    #: [prompts, rollouts, length]
    responses: Tensor
    #: The sampler's hidden states, with a row for each rollout.
    hidden: Tensor

    @property
    def tokens(self) -> Tensor:
        return self.responses.flatten(0, 1)

    def read_by(self, network: Transformer) -> Tensor:
        """Its hidden states, with a row for each rollout."""
        return network(self.prompts, self.responses).flatten(0, 1)

    def truth(self) -> Tensor:
        """The verifier's reward, for measuring. A method learns from `Learner.verify`."""
        return self.prompts.verify(self.responses).flatten()


class Learner:
    """The policy in training. It counts what a method spends."""

    def __init__(self, networks: Networks, seed: int) -> None:
        self.networks, self.seed = networks, seed
        self.policy = copy.deepcopy(networks.start).requires_grad_()
        # Separate streams give all methods the same prompts, whatever else they draw.
        self.prompt_dice, self.token_dice, self.own_dice, self.held_out_dice = (
            torch.Generator().manual_seed(4 * seed + stream) for stream in range(4)
        )
        self.spent = {"samples": 0, "labels": 0}
        self.notes: dict[str, list[float]] = collections.defaultdict(list)

    def sample(self, count: int = PROMPTS, dice: torch.Generator | None = None) -> Batch:
        """Groups for fresh prompts. A method's extra ones take its `own_dice`."""
        prompts = draw(count, dice or self.prompt_dice)
        responses, hidden = self.policy.sample(prompts, GROUP, dice or self.token_dice)
        self.spent["samples"] += count * GROUP
        return Batch(prompts, responses, hidden.flatten(0, 1))

    def verify(self, batch: Batch, asked: Tensor | None = None) -> Tensor:
        """The verifier's reward, or NaN where it was not asked."""
        labels = batch.truth() if asked is None else batch.truth().where(asked, torch.nan)
        self.spent["labels"] += int(labels.isfinite().sum())
        return labels

    def judge(self, batch: Batch) -> Tensor:
        """The judge's log-odds for each token, [rollouts, length]."""
        return step_log_odds(self.networks.judge, batch.read_by(self.networks.judge), batch.tokens)

    def loss(self, batch: Batch, advantages: Tensor) -> Tensor:
        hidden, head = batch.read_by(self.policy), self.policy.head
        return calibrant.head_loss(
            hidden, head, batch.tokens, objective.Ppo(), advantages=advantages
        ).loss

    def note(self, **figures: float) -> None:
        """The run reports each figure's mean over its steps."""
        for name, value in figures.items():
            self.notes[name].append(value)


def _sample(policy: Transformer, prompts: Prompts, dice: torch.Generator) -> Batch:
    return Batch(prompts, *policy.sample(prompts, HELD_OUT_GROUP, dice))


def _accuracies(networks: Networks, held_out: Batch) -> Figures:
    """On all of the prompts, and on those that need a fact which the teacher never saw."""
    right = held_out.truth().view(HELD_OUT, -1)
    figures = {"score": right.mean().item()}
    if (untaught := UNTAUGHT[networks.teacher_name]) is not None:
        figures["untaught"] = right[held_out.prompts.needs(untaught)].mean().item()
    return figures


def measure_teacher(networks: Networks, seed: int) -> Figures:
    dice = Learner(networks, seed).held_out_dice
    return _accuracies(networks, _sample(networks.teacher, draw(HELD_OUT, dice), dice))


def train(
    networks: Networks,
    method: Callable[..., Losses],
    seed: int,
    *,
    rate: float,
    steps: int = STEPS,
    **settings: float,
) -> Figures:
    """A point of the curve is its step, samples and accuracy."""
    learner = Learner(networks, seed)
    policy, dice = learner.policy, learner.held_out_dice
    held_out = draw(HELD_OUT, dice)
    adam = torch.optim.Adam(policy.parameters(), fused=True)
    losses = method(learner, **settings)
    curve: list[list[float]] = []

    def measure(step: int) -> Batch:
        batch = _sample(policy, held_out, dice)
        curve.append([step, learner.spent["samples"], batch.truth().mean().item()])
        return batch

    for step in range(steps):
        if step % MEASURE_EVERY == 0:
            measure(step)
        adam.param_groups[0]["lr"] = rate * min(1, (step + 1) / WARM_UP)
        adam.zero_grad()
        next(losses).backward()
        adam.step()
    last = measure(steps)
    return {
        **_accuracies(networks, last),
        "judged": verdict(learner.judge(last)).mean().item(),
        **learner.spent,
        **{name: statistics.fmean(values) for name, values in learner.notes.items()},
        "curve": curve,
    }
