"""Puts a method's rewards, diagnostics and advantages into TRL's own logs."""

from typing import Any

import torch
from torch import Tensor
from trl.trainer.utils import nanstd, redact_secrets

from .._engine.ranks import gathered
from .._engine.result import Result
from ._step import Step

STAND_IN = "calibrant_has_no_reward_function"


def _everyones(values: Any) -> Tensor:
    return torch.cat(gathered(torch.as_tensor(values).float().cpu()))


def _replace_last(column: Any, values: Tensor) -> None:
    for back, value in enumerate(reversed(values.tolist()[-len(column) :] if column else []), 1):
        column[-back] = value


def log_step(step: Step, result: Result, advantages: Tensor) -> None:
    trainer = step.trainer
    metrics = trainer._metrics["train" if step.training else "eval"]
    for name, value in result.diagnostics.items():
        metrics[f"calibrant/{name}"].append(value)
    if advantages.dim() == 2:
        advantages = (advantages * step.mask).sum(dim=1) / step.mask.sum(dim=1).clamp(min=1)
    _replace_last(trainer._logs["advantages"], _everyones(advantages))
    _log_reward(step, result, metrics)
    _flush(step, metrics)


def _log_reward(step: Step, result: Result, metrics: dict[str, list[float]]) -> None:
    """With no reward function, the method's own reward is the one that TRL reports."""
    own = step.reward if result.reward is None else torch.as_tensor(result.reward)
    if result.reward is None and result.lower is not None:
        own = torch.as_tensor(result.lower + result.upper) / 2
    if not step._rewards or any(
        gathered(not own.to(step.reward).allclose(step.reward, equal_nan=True))
    ):
        rewards, name = _everyones(own), type(step.trainer.method).__name__
        summary = {"mean": rewards.nanmean().item(), "std": nanstd(rewards).item()}
        for statistic, value in summary.items():
            metrics[f"rewards/{name}/{statistic}"].append(value)
        step.trainer._logs["rewards"][name].extend(rewards.tolist())
    if not step._rewards:
        flat = nanstd(rewards.view(-1, step.group_size), dim=1).nan_to_num() < 1e-8
        metrics["reward"][-1], metrics["reward_std"][-1] = summary.values()
        metrics["frac_reward_zero_std"][-1] = flat.float().mean().item()
        del metrics[f"rewards/{STAND_IN}/mean"], metrics[f"rewards/{STAND_IN}/std"]
        del step.trainer._logs["rewards"][STAND_IN]


def _flush(step: Step, metrics: dict[str, list[float]]) -> None:
    """What the method's functions have logged since TRL last looked."""
    trainer = step.trainer
    numbers = gathered(dict(trainer._pending_metrics))
    for name in sorted(set().union(*numbers)):
        values = [value for rank in numbers for value in rank.get(name, [])]
        metrics[name].append(sum(values) / len(values))
    columns = gathered(
        {name: redact_secrets(values) for name, values in trainer._pending_extra_logs.items()}
    )
    for name in sorted(set().union(*columns)):
        for rank in columns:
            trainer._logs["extra"][name].extend(rank.get(name, [None] * len(step.prompts)))
    trainer._pending_metrics.clear()
    trainer._pending_extra_logs.clear()
