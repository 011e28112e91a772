"""Puts a method's rewards, diagnostics and advantages into TRL's own logs."""

from typing import Any

from torch import Tensor
from trl.trainer.utils import nanstd, redact_secrets

from .._engine.ranks import gathered
from .._engine.result import Result
from ._methods import scales_by_group
from ._rewards import STAND_IN
from ._step import Step, of_all_ranks


def _replace_last(column: Any, values: Tensor) -> None:
    for back, value in enumerate(reversed(values.tolist()[-len(column) :] if column else []), 1):
        column[-back] = value


def log_step(step: Step, result: Result, advantages: Tensor) -> None:
    trainer = step.trainer
    metrics = trainer._metrics["train" if step.training else "eval"]
    for name, value in result.diagnostics.items():
        whose = f"/{result._repeated_by[name]}" if name in result._repeated_by else ""
        metrics[f"calibrant/{name}{whose}"].append(value)
    _replace_last(trainer._logs["advantages"], of_all_ranks(advantages))
    _log_reward(step, result, metrics)


def _log_reward(step: Step, result: Result, metrics: dict[str, list[float]]) -> None:
    """TRL's `reward` leaves out failed rollouts. With no reward function, it is the method's."""
    trainer, rewards = step.trainer, of_all_ranks(step.reward)
    own = rewards if result.reward is None else of_all_ranks(result.reward)
    if result.reward is None and result.lower is not None:
        own = of_all_ranks((result.lower + result.upper) / 2)
    if not own.allclose(rewards, equal_nan=True):
        name = type(trainer.method).__name__
        metrics[f"rewards/{name}/mean"].append(own.nanmean().item())
        metrics[f"rewards/{name}/std"].append(nanstd(own).item())
        trainer._logs["rewards"][name].extend(own.tolist())
    if trainer._summed or trainer.method._mixes:
        missing = (own if trainer.method._mixes else rewards).isnan()
        metrics["calibrant/rollouts_without_reward"].append(missing.float().mean().item())
    if rewards.isnan().any():
        shown = rewards if trainer._summed else own
        metrics["reward"][-1], metrics["reward_std"][-1] = (
            shown.nanmean().item(),
            nanstd(shown).item(),
        )
        if scales_by_group(trainer):
            flat = nanstd(shown.view(-1, step.group_size), dim=1).nan_to_num() < 1e-8
            metrics["frac_reward_zero_std"][-1] = flat.float().mean().item()
    if STAND_IN in trainer.reward_func_names:
        del metrics[f"rewards/{STAND_IN}/mean"], metrics[f"rewards/{STAND_IN}/std"]
        del trainer._logs["rewards"][STAND_IN]


def flush_logs(step: Step) -> None:
    """What the functions of a method or an audit have logged since TRL last looked."""
    trainer = step.trainer
    metrics = trainer._metrics["train" if step.training else "eval"]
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
