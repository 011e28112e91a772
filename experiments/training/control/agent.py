"""A Gaussian policy and a critic, built as Stable-Baselines3 builds its own."""

import numpy as np
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from torch import Tensor, nn

from .tasks import Numbers


def _network(inputs: int, outputs: int, last_gain: float) -> nn.Sequential:
    layers = nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Agent(nn.Module):
    def __init__(self, observations: int, actions: int) -> None:
        super().__init__()
        self.actor = _network(observations, actions, 0.01)
        self.critic = _network(observations, 1, 1.0)
        self.log_std = nn.Parameter(torch.zeros(actions))
        self.seen = RunningMeanStd(shape=(observations,))

    def standardised(self, observations: Numbers) -> Tensor:
        scaled = (observations - self.seen.mean) / np.sqrt(self.seen.var + 1e-8)
        return torch.from_numpy(scaled.clip(-10, 10)).float()

    def logprobs(self, states: Tensor, actions: Tensor) -> Tensor:
        normal = torch.distributions.Normal(self.actor(states), self.log_std.exp(), False)
        return normal.log_prob(actions).sum(-1)

    def values(self, states: Tensor) -> Tensor:
        return self.critic(states)[..., 0]
