"""PPO with Calibrant's return scale, GAE, whitening and losses."""

from collections.abc import Callable

import torch
from torch import Tensor

from calibrant import advantage, calibrate, objective

from ..sweep import Figures
from .agent import Agent
from .episodes import Buffer, Collector, evaluate
from .tasks import (
    EPOCHS,
    GAMMA,
    LAMBDA,
    LARGEST_GRADIENT,
    MINIBATCHES,
    Flags,
    Numbers,
    Task,
)

#: Gives a buffer its rewards, [steps, environments].
Rewards = Callable[[Buffer], Numbers]
#: Makes that function for a task and a seed.
Source = Callable[[Task, int], Rewards]

_POLICY_LOSS, _VALUE_LOSS = objective.Ppo(), objective.ValueLoss(clip=None)


def true_reward(_task: Task, _seed: int) -> Rewards:
    return lambda buffer: buffer.rewards


def estimate(
    rewards: Numbers, values: Tensor, next_values: Tensor, terminated: Flags, truncated: Flags
) -> tuple[Tensor, Tensor]:
    """The advantages, and the critic's targets."""
    result = advantage.gae(
        torch.from_numpy(rewards).float(),
        values,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
        gamma=GAMMA,
        lam=LAMBDA,
        time_major=True,
    )
    return result.advantages, result.returns


def loss(
    logprobs: Tensor, values: Tensor, old_logprobs: Tensor, advantages: Tensor, returns: Tensor
) -> Tensor:
    """Of one minibatch, whose steps form a single row."""
    whitened = advantage.whiten(advantages[None]).advantages
    actor = _POLICY_LOSS(logprobs[None], old_logprobs=old_logprobs[None], advantages=whitened)
    critic = _VALUE_LOSS(values[None], old_values=values.detach()[None], returns=returns[None])
    return actor.loss + critic.loss


def _update(agent: Agent, adam: torch.optim.Adam, buffer: Buffer, rewards: Numbers) -> None:
    with torch.no_grad():
        old_logprobs = agent.logprobs(buffer.states, buffer.actions)
        values = agent.values(buffer.states), agent.values(agent.standardised(buffer.after))
    estimates = estimate(rewards, *values, buffer.terminated, buffer.truncated)
    columns = buffer.states, buffer.actions, old_logprobs, *estimates
    for _ in range(EPOCHS):
        for rows in torch.randperm(rewards.size).chunk(MINIBATCHES):
            states, actions, *targets = (column.flatten(0, 1)[rows] for column in columns)
            adam.zero_grad()
            loss(agent.logprobs(states, actions), agent.values(states), *targets).backward()
            torch.nn.utils.clip_grad_norm_(agent.parameters(), LARGEST_GRADIENT, foreach=True)
            adam.step()


def train(
    task: Task,
    source: Source,
    seed: int,
    *,
    rate: float,
    updates: int | None = None,
) -> Figures:
    torch.manual_seed(seed)
    collector, rewards_of = Collector(task, seed), source(task, seed)
    agent = Agent(collector.now.shape[1], collector.environments.action_space.sample().shape[1])
    adam = torch.optim.Adam(agent.parameters(), rate, eps=1e-5, fused=True)
    scale = calibrate.ReturnScale(gamma=GAMMA)
    for _ in range(updates or task.updates):
        buffer = collector.collect(agent)
        scaled = scale(
            rewards_of(buffer).T, terminated=buffer.terminated.T, truncated=buffer.truncated.T
        )
        _update(agent, adam, buffer, scaled.token_rewards.T)
    with torch.no_grad():
        return evaluate(task, lambda seen: agent.actor(agent.standardised(seen)).numpy(), seed)
