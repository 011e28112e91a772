"""Methods with neither teacher nor judge: a verifier, or only the reference answer."""

import torch
from torch import Tensor

import calibrant
from calibrant import advantage, filter, recipes

from .loop import GROUP, PROMPTS, Batch, Learner, Losses
from .task import MODULUS, joined
from .transformer import visible

_MOST_REFILLS = 8


def grpo(learner: Learner) -> Losses:
    while True:
        batch = learner.sample()
        yield learner.loss(batch, advantage.grpo(learner.verify(batch), GROUP).advantages)


def dapo(learner: Learner) -> Losses:
    """Samples again until the batch is full of groups whose rewards differ."""
    while True:
        prompts, responses, rewards = [], [], []
        for refill in range(_MOST_REFILLS):
            batch = learner.sample(PROMPTS // 2, learner.own_dice) if refill else learner.sample()
            reward = learner.verify(batch)
            kept = filter.rewards_differ(reward, GROUP).kept[::GROUP].bool()
            prompts.append(batch.prompts[kept])
            responses.append(batch.responses[kept])
            rewards.append(reward.view(-1, GROUP)[kept])
            if sum(map(len, prompts)) >= PROMPTS:
                break
        full = Batch(joined(prompts)[:PROMPTS], torch.cat(responses)[:PROMPTS], torch.empty(0))
        reward = torch.cat(rewards)[:PROMPTS].flatten()
        yield learner.loss(full, advantage.grpo(reward, GROUP).advantages)


@torch.no_grad()
def reference_columns(learner: Learner, batch: Batch) -> dict[str, Tensor]:
    """The right answer's log-prob after each scratchpad, and straight after the prompt."""
    policy, prompts = learner.policy, batch.prompts
    size = prompts.length + 1
    unreasoned = policy.read(
        torch.cat([prompts.operations + MODULUS, prompts.before[:, :1]], 1),
        torch.cat([prompts.positions, prompts.positions[:, -1:]], 1),
        visible(prompts.length, 1)[:size, :size],
        {},
    ).repeat_interleave(GROUP, 0)
    answers = prompts.solution[:, -1:].repeat_interleave(GROUP, 0)
    return {
        name: calibrant.head_stats(hidden[:, -1:], policy.head, answers).logprob
        for name, hidden in {
            "reference_logprobs": batch.hidden,
            "baseline_logprobs": unreasoned,
        }.items()
    }


def rlpr(learner: Learner) -> Losses:
    schedule = filter.SpreadSchedule()
    while True:
        batch = learner.sample()
        reasoned, unreasoned = reference_columns(learner, batch).values()
        result = recipes.rlpr(reasoned, unreasoned, GROUP, threshold=schedule.threshold)
        schedule.record(result)
        schedule.finish_step()
        yield learner.loss(batch, result.advantages)
