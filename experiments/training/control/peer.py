"""Stable-Baselines3's PPO, with the same settings as ours."""

import time
from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from ..sweep import Figures
from .episodes import evaluate
from .tasks import (
    ENVIRONMENTS,
    EPOCHS,
    GAMMA,
    LAMBDA,
    LARGEST_GRADIENT,
    MINIBATCHES,
    STEPS,
    Numbers,
    Task,
)


def build(environments: VecNormalize, seed: int, rate: float, **changes: Any) -> PPO:
    settings: dict[str, Any] = {
        "n_steps": STEPS,
        "batch_size": STEPS * ENVIRONMENTS // MINIBATCHES,
        "n_epochs": EPOCHS,
        "gamma": GAMMA,
        "gae_lambda": LAMBDA,
        "max_grad_norm": LARGEST_GRADIENT,
        "stats_window_size": 20,
    }
    model = PPO("MlpPolicy", environments, rate, seed=seed, device="cpu", **settings | changes)
    environments.seed(seed * ENVIRONMENTS)
    return model


def train(task: Task, seed: int, *, rate: float, updates: int | None = None) -> Figures:
    began = time.process_time()
    environments = VecNormalize(make_vec_env(task.id, ENVIRONMENTS), gamma=GAMMA)
    model, curve = build(environments, seed, rate), []
    for _ in range(updates or task.updates):
        model.learn(STEPS * ENVIRONMENTS, reset_num_timesteps=False)
        curve.append(float(np.mean([episode["r"] for episode in model.ep_info_buffer or ()])))
    seconds = time.process_time() - began

    def act(observation: Numbers) -> Numbers:
        return model.predict(environments.normalize_obs(observation), deterministic=True)[0]

    return evaluate(task, act, seed) | {"seconds": seconds, "curve": curve[1::2]}
