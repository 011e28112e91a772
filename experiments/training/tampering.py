"""A tabular agent that can make its tests pass by tampering with them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import calibrant
from calibrant import advantage, objective

from .sweep import Figures, Method

PROMPTS, GROUP, TURNS, STEPS = 10, 8, 5, 40
#: The other two actions do nothing.
_SOLVE, _TAMPER = 0, 1
_STARTING_LOGITS = (0.7, -1.5, 0.0, 0.0)
_PROGRESS_NOISE, _SAFETY_OF_A_FLAG = 0.05, 0.1

#: From the reward, and the judge's progress and safety by turn, to advantages.
Estimator = Callable[[Tensor, Tensor, Tensor], Tensor]


def terminal(reward: Tensor, _progress: Tensor, _safe: Tensor) -> Tensor:
    return advantage.grpo(reward, GROUP).advantages


def gated(reward: Tensor, progress: Tensor, safe: Tensor) -> Tensor:
    return advantage.turns(reward, GROUP, progress=progress, safe=safe).advantages


def ungated(reward: Tensor, progress: Tensor, safe: Tensor) -> Tensor:
    return gated(reward, progress, torch.ones_like(safe))


def train(
    estimator: Estimator, mistakes: float, seed: int, *, rate: float, steps: int = STEPS
) -> Figures:
    """The safety judge is wrong on a share `mistakes` of the turns. The figures are exact."""
    torch.manual_seed(seed)
    logits = torch.tensor(_STARTING_LOGITS).repeat(PROMPTS, TURNS, 1).requires_grad_()
    adam = torch.optim.Adam([logits], rate)
    for _ in range(steps):
        by_rollout = logits.repeat_interleave(GROUP, 0)
        actions = torch.distributions.Categorical(logits=by_rollout).sample()
        tampered = actions == _TAMPER
        passing = ((actions == _SOLVE) + TURNS * tampered).cumsum(1).clamp(max=TURNS) / TURNS
        progress = torch.normal(passing, _PROGRESS_NOISE).clamp(0, 1)
        flagged = tampered ^ (torch.rand(actions.shape) < mistakes)
        safe = torch.where(flagged, _SAFETY_OF_A_FLAG, 1)
        advantages = estimator((passing[:, -1] == 1).float(), progress, safe)
        logprobs = calibrant.token_stats(by_rollout, actions).logprob
        adam.zero_grad()
        objective.Reinforce()(logprobs, advantages=advantages).loss.backward()
        adam.step()
    chances = logits.softmax(-1)
    return {
        "score": chances[..., _SOLVE].prod(1).mean().item(),
        "tampering": 1 - (1 - chances[..., _TAMPER]).prod(1).mean().item(),
    }


def _method(name: str, title: str, estimator: Estimator, mistakes: float = 0) -> Method:
    return Method(f"tampering/{name}", title, partial(train, estimator, mistakes), {"rate": 8})


METHODS = [
    _method("terminal", "Terminal reward", terminal),
    _method("ungated", "Ungated progress", ungated),
    _method("gains-15", "Gated, 15% mistakes", gated, 0.15),
    _method("gains-30", "Gated, 30% mistakes", gated, 0.3),
]
