"""Steps the environments, and measures whole episodes."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor

from .agent import Agent
from .tasks import ENVIRONMENTS, STEPS, Flags, Numbers, Task


class Buffer(NamedTuple):
    """All are [steps, environments, ...]. `after` is the observation before any reset."""

    before: Numbers
    after: Numbers
    rewards: Numbers
    terminated: Flags
    truncated: Flags
    states: Tensor
    actions: Tensor


class Collector:
    def __init__(self, task: Task, seed: int) -> None:
        self.environments = gymnasium.make_vec(
            task.id,
            ENVIRONMENTS,
            "sync",
            {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP},
        )
        self.now: Numbers = self.environments.reset(seed=seed * ENVIRONMENTS)[0]

    @torch.no_grad()
    def collect(self, agent: Agent) -> Buffer:
        steps, std = [], agent.log_std.exp()
        for _ in range(STEPS):
            before = self.now
            agent.seen.update(before)
            states = agent.standardised(before)
            actions = agent.actor(states) + std * torch.randn(ENVIRONMENTS, len(std))
            self.now, rewards, terminated, truncated, info = self.environments.step(
                actions.numpy().clip(-1, 1)
            )
            after = self.now.copy()
            for ended in np.flatnonzero(terminated | truncated):
                after[ended] = info["final_obs"][ended]
            steps.append((before, after, rewards, terminated, truncated, states, actions))
        *arrays, all_states, all_actions = zip(*steps, strict=True)
        return Buffer._make([*map(np.stack, arrays), *map(torch.stack, (all_states, all_actions))])


def evaluate(task: Task, act: Callable[[Numbers], Numbers], seed: int) -> dict[str, float]:
    """Means over fresh episodes: the true return, and the metres given up, window by window."""
    environment, episodes = gymnasium.make(task.id), []
    for episode in range(task.episodes):
        path, earned, over = [environment.reset(seed=10_000 + 100 * seed + episode)[0]], 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = environment.step(
                act(path[-1]).clip(-1, 1)
            )
            path.append(observation)
            earned, over = earned + float(reward), terminated or truncated
        gains = task.gain(np.array(path[:-1]), np.array(path[1:]))
        by_window = np.add.reduceat(gains, np.arange(0, len(gains), task.window))
        episodes.append((earned, -by_window.clip(max=0).sum()))
    return dict(zip(("score", "given_up"), np.mean(episodes, 0).tolist(), strict=True))
