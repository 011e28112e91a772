"""Our advantages, loss and gradient beside Stable-Baselines3's, on one buffer of its own."""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from ..sweep import Figures
from . import ppo
from .tasks import ENVIRONMENTS, GAMMA, LAMBDA, STEPS, Task

#: Short enough that a hopper which cannot stand yet meets both ways to end an episode.
_TIME_LIMIT = 25


class _Recorder(BaseCallback):
    """Keeps what the peer's buffer does not: it folds a time limit into that step's reward."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, ...]] = []

    def _on_step(self) -> bool:
        now, done, infos = (self.locals[name] for name in ("new_obs", "dones", "infos"))
        after = [info.get("terminal_observation", now[k]) for k, info in enumerate(infos)]
        policy: Any = self.model.policy
        with torch.no_grad():
            next_values = policy.predict_values(torch.tensor(np.array(after)))[:, 0]
        truncated = np.array([info["TimeLimit.truncated"] for info in infos])
        self.steps.append(
            (self.locals["rewards"].copy(), next_values, done & ~truncated, truncated)
        )
        return True

    def _on_rollout_end(self) -> None:
        theirs = self.locals["rollout_buffer"]
        rewards, next_values, self.terminated, self.truncated = map(
            np.stack, zip(*self.steps, strict=True)
        )
        values = torch.tensor(theirs.values), torch.tensor(next_values)
        self.ours = ppo.estimate(rewards, *values, self.terminated, self.truncated)
        self.theirs = torch.tensor(theirs.advantages), torch.tensor(theirs.returns)
        self.taken = [
            torch.tensor(each) for each in (theirs.observations, theirs.actions, theirs.log_probs)
        ]


def _gradient(model: PPO) -> Tensor:
    return torch.cat(
        [each.grad.flatten() for each in model.policy.parameters() if each.grad is not None]
    )


def differences(task: Task, seed: int) -> Figures:
    """The largest of each kind, and the shares of steps that end an episode or leave the clip."""
    limited = make_vec_env(task.id, ENVIRONMENTS, env_kwargs={"max_episode_steps": _TIME_LIMIT})
    model = PPO(
        "MlpPolicy",
        VecNormalize(limited),
        learning_rate=1e-2,
        n_steps=STEPS,
        batch_size=STEPS * ENVIRONMENTS,
        n_epochs=1,
        gamma=GAMMA,
        gae_lambda=LAMBDA,
        max_grad_norm=math.inf,
        seed=seed,
        device="cpu",
    )
    seen = _Recorder()
    model.learn(STEPS * ENVIRONMENTS, seen)  # its one update moves the ratios away from 1

    states, actions, *targets = (each.flatten(0, 1) for each in (*seen.taken, *seen.ours))
    values, logprobs, _ = model.policy.evaluate_actions(states, actions)
    model.policy.zero_grad()
    loss = ppo.loss(logprobs, values[:, 0], *targets)
    loss.backward()
    gradient = _gradient(model)
    model.train()
    logged = model.logger.name_to_value
    return {
        "advantages": (seen.ours[0] - seen.theirs[0]).abs().max().item(),
        "returns": (seen.ours[1] - seen.theirs[1]).abs().max().item(),
        "loss": abs(loss.item() - logged["train/loss"]),
        "gradient": (gradient - _gradient(model)).abs().max().item(),
        "terminated": float(seen.terminated.mean()),
        "truncated": float(seen.truncated.mean()),
        "clipped": float(logged["train/clip_fraction"]),
    }
