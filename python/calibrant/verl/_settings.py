"""Which versions and settings of verl the plugin can honour."""

import functools
from typing import Any

from verl.trainer.ppo import core_algos

from .._versions import check_trainer

#: verl acts on these before or after the estimator, or they tune one of those below.
STOCK = {"adv_estimator", "kl_penalty", "kl_ctrl", "pf_ppo", "filter_groups", "rollout_correction"}
_UNSCALED = {"rloo", "opo", "gae", "remax", "range", "turns"}
_TAUGHT = {"trac", "veto", "rlsd"}
#: The estimators that take a saved mix.
OF_A_MIX = ("grpo", "rloo", "opo")
_OF_REWARDS = {
    "grpo",
    "rloo",
    "opo",
    "pass_at_k",
    "gae",
    "remax",
    "trac",
    "rlsd",
    "turns",
    "judge",
    "reinforce_plus_plus",
    "reinforce_plus_plus_baseline",
}
#: Each other setting's default, and the estimators that honour another value.
HONOURED: dict[str, tuple[Any, set[str]]] = {
    "gamma": (1.0, {"gae", "reinforce_plus_plus"}),
    "lam": (1.0, {"gae"}),
    "norm_adv_by_std_in_grpo": (
        True,
        {
            "grpo",
            "pass_at_k",
            *_TAUGHT,
            "rubric",
            "rlpr",
            "reinforce_plus_plus",
            "reinforce_plus_plus_baseline",
            *_UNSCALED,
        },
    ),
    "use_kl_in_reward": (False, _OF_REWARDS),
    "use_pf_ppo": (False, set()),
    "gdpo_reward_keys": (None, {"gdpo"}),
    "gdpo_reward_weights": (None, {"gdpo"}),
}


@functools.cache
def check_verl() -> None:
    """It waits for the first use: verl hides a plugin's errors, and a job may use none of it."""
    check_trainer("verl", core_algos, "agg_loss")


def check_distillation(distillation: Any, estimator: str) -> None:
    """Turning verl's teacher on also adds its distillation loss, or trains on that alone."""
    if not distillation or not distillation.get("enabled"):
        return
    loss = distillation.distillation_loss
    if estimator in _TAUGHT and (loss.distillation_loss_coef != 0 or not loss.use_task_rewards):
        raise ValueError(
            f"verl's own distillation loss would train on the teacher where calibrant_{estimator} "
            "does not trust it; in distillation.distillation_loss, set distillation_loss_coef=0 "
            "and use_task_rewards=True"
        )
    if not loss.use_task_rewards:
        raise ValueError(
            f"verl would ignore the advantages of calibrant_{estimator}; set "
            "distillation.distillation_loss.use_task_rewards=True"
        )


def check_algorithm(algorithm: Any, estimator: str) -> None:
    if (algorithm.get("calibrant") or {}).get("mix"):
        if estimator not in OF_A_MIX:
            raise ValueError(f"calibrant_{estimator} takes no mix; only {', '.join(OF_A_MIX)} do")
        if algorithm.get("use_kl_in_reward"):
            raise ValueError(
                "a mix replaces the score, and so would drop the penalty of use_kl_in_reward; set "
                "actor_rollout_ref.actor.use_kl_loss in its place"
            )
    for name, (usual, estimators) in HONOURED.items():
        if algorithm.get(name, usual) != usual and estimator not in estimators:
            raise ValueError(
                f"algorithm.{name} is {algorithm[name]}, which calibrant_{estimator} would ignore"
            )
