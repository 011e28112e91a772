"""What becomes of each of verl's algorithm settings."""

from typing import Any

#: verl acts on these before or after the estimator, or they tune one of those below.
STOCK = {"adv_estimator", "kl_penalty", "kl_ctrl", "pf_ppo", "filter_groups", "rollout_correction"}
_UNSCALED = {"rloo", "opo", "gae", "remax", "range", "label_budget"}
_OF_REWARDS = {
    "grpo",
    "rloo",
    "opo",
    "pass_at_k",
    "gae",
    "remax",
    "trac",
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
            "trac",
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


def check_algorithm(algorithm: Any, estimator: str) -> None:
    for name, (usual, estimators) in HONOURED.items():
        if algorithm.get(name, usual) != usual and estimator not in estimators:
            raise ValueError(
                f"algorithm.{name} is {algorithm[name]}, which calibrant_{estimator} would ignore"
            )
