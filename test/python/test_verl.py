"""The registered estimators, through verl's own advantage step and against its own functions."""

import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
import transfer_queue
from omegaconf import OmegaConf
from verl.protocol import DataProto
from verl.trainer.ppo.ray_trainer import compute_advantage
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from calibrant.verl import carrying

SHARED = {
    "grpo": ["grpo", "grpo_vectorized"],
    "rloo": ["rloo", "rloo_vectorized"],
    "opo": ["opo"],
    "pass_at_k": ["grpo_passk"],
    "gae": ["gae"],
    "remax": ["remax"],
    "reinforce_plus_plus": ["reinforce_plus_plus"],
    "reinforce_plus_plus_baseline": ["reinforce_plus_plus_baseline"],
    "gdpo": ["gdpo"],
}


def random_batch(seed):
    rng = np.random.default_rng(seed)
    uid = rng.permutation(np.repeat([f"uuid-{k}" for k in range(6)], rng.integers(2, 7, 6))).astype(
        object
    )
    attended = np.arange(40) < rng.integers(1, 41, (len(uid), 1))
    last = np.arange(40) == attended.sum(1, keepdims=True) - 1
    mask = attended & ((rng.random(attended.shape) < 0.8) | last)

    def normal(*shape):
        return torch.tensor(rng.normal(size=shape), dtype=torch.float32)

    tensors = {
        "response_mask": torch.tensor(mask).long(),
        "attention_mask": torch.tensor(attended).long(),
        "prompts": torch.zeros(len(uid), 0),
        "token_level_rewards": normal(*mask.shape) * torch.tensor(mask),
        "values": normal(*mask.shape),
        "reward_baselines": normal(len(uid)),
    }
    parts = {name: normal(len(uid)).numpy() for name in ("format", "accuracy")}
    return DataProto.from_dict(tensors, {"uid": uid, **parts})


def through_verl(estimator, data, **settings):
    config = OmegaConf.create(
        {
            "gamma": 0.9,
            "lam": 0.8,
            "norm_adv_by_std_in_grpo": True,
            "gdpo_reward_keys": ["format", "accuracy"],
            "gdpo_reward_weights": [0.3, 1.0],
            **settings,
        }
    )
    if "remax" not in estimator:  # some of verl's functions refuse this field
        data.batch.pop("reward_baselines", None)
    with carrying({**data.non_tensor_batch, **data.batch}):
        batch = compute_advantage(
            data, estimator, 0.9, 0.8, 1, config.norm_adv_by_std_in_grpo, config
        ).batch
    return [batch[name] * batch["response_mask"] for name in ("advantages", "returns")]


def small_batch(rewards, uid=None, **fields):
    tensors = {
        "token_level_rewards": torch.tensor([[0.0, r] for r in rewards]),
        "response_mask": torch.ones(len(rewards), 2),
    }
    lists = {name: np.array([*values, None], object)[:-1] for name, values in fields.items()}
    return DataProto.from_dict(
        tensors, {"uid": np.array(uid or ["p"] * len(rewards), object), **lists}
    )


@pytest.mark.parametrize(
    ("ours", "theirs"), [(ours, theirs) for ours, names in SHARED.items() for theirs in names]
)
def test_shared_estimators_agree(ours, theirs):
    for seed in range(5):
        # These two of verl's are never told of the setting.
        scaled = {"norm_adv_by_std_in_grpo": seed > 0 or theirs in ("gdpo", "grpo_vectorized")}
        got = through_verl(f"calibrant_{ours}", random_batch(seed), **scaled)
        wanted = through_verl(theirs, random_batch(seed), **scaled)
        kept = 1 if ours == "remax" else 2
        torch.testing.assert_close(got[:kept], wanted[:kept], atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"), [("grpo", 3, 3), ("rloo", 0, 3), ("opo", 0, 3)]
)
@pytest.mark.filterwarnings("ignore:lone_groups")
def test_a_group_of_one(name, ours, theirs):
    assert through_verl(f"calibrant_{name}", small_batch([3]))[0][0, 0] == pytest.approx(
        ours, abs=1e-5
    )
    assert through_verl(name, small_batch([3]))[0][0, 0] == pytest.approx(theirs, abs=1e-5)


def test_equal_rewards_get_zero_only_here():
    assert through_verl("calibrant_grpo", small_batch([0.7] * 7))[0].abs().max() == 0
    assert through_verl("grpo", small_batch([0.7] * 7))[0].abs().max() > 0.01


@pytest.mark.parametrize(
    ("name", "fields", "wanted"),
    [
        (
            "range",
            {"lower": [0.1, 0.4, 0.6], "upper": [0.1, 0.4, 1]},
            [-0.177778, 0.055556, 0.122222],
        ),
        ("judge", {"judge": [0.9, 0.5, 0.6, 0.1]}, [1.070739, 0.921766, -0.903145, -1.089360]),
        (
            "label_budget",
            {"judge": [0.8, 0.6, 0.5, 0.1], "label": [1, 0, None, None]},
            [1.5, -1.1, 0, -0.4],
        ),
        (
            "rlpr",
            {
                "reference_logprobs": [np.log([0.9, 0.5]), np.log([0.2])],
                "baseline_logprobs": [np.log([0.3, 0.1]), [0]],
                "format_ok": [1, 1],
            },
            [0.707105, -0.707105],
        ),
    ],
)
def test_judge_fields_reach_their_estimators(name, fields, wanted):
    rewards = [1, 1, 0, 0][: len(wanted)]
    got, _ = through_verl(f"calibrant_{name}", small_batch(rewards, **fields))
    np.testing.assert_allclose(got[:, 0], wanted, atol=2e-6)
    with pytest.raises(ValueError, match="needs the field"):
        through_verl(f"calibrant_{name}", small_batch(rewards))


def test_the_trainers_step_carries_teacher_fields_and_episodes(monkeypatch):
    """verl's own `_compute_advantage`, with a TensorDict in place of its queue on Ray."""
    rows = [
        ("p_0_0", 0, [-1.0], [-0.5], [0.0]),
        ("p_1_0", 0, [-0.5, -0.5], [-0.5, -8.0], [0.5, 0.0]),
        ("p_0_1", 1, [-2.0], [-1.0], [1.0]),
    ]
    store = list_of_dict_to_tensordict(
        [
            {
                "uid": "p",
                "response_mask": torch.ones(len(own), dtype=torch.long),
                "rm_scores": torch.tensor([0.0] * (len(own) - 1) + [float(reward)]),
                "old_log_probs": torch.tensor(own),
                "extra_fields": {
                    "teacher_logprobs": taught,
                    "teacher_entropy": entropy,
                    "reward_extra_info": {"teacher_pass_rate": 0.75},
                },
            }
            for _, reward, own, taught, entropy in rows
        ]
    )
    written = {}
    monkeypatch.setattr(
        transfer_queue,
        "kv_batch_get",
        lambda select_fields, **_: store.select(*select_fields, strict=False),
    )
    monkeypatch.setattr(
        transfer_queue, "kv_batch_put", lambda fields, **_: written.update(fields.items())
    )
    import_module("calibrant.verl.trainer")
    trainer = object.__new__(import_module("verl.trainer.ppo.v1").get_trainer_cls("sync"))
    algorithm = {
        "adv_estimator": "calibrant_trac",
        "use_kl_in_reward": False,
        "gamma": 1,
        "lam": 1,
        "calibrant": {"clip": 4},
    }
    trainer.config = OmegaConf.create(
        {"algorithm": algorithm, "actor_rollout_ref": {"rollout": {"n": 2}}}
    )
    metrics = {}
    batch = transfer_queue.KVBatchMeta(
        keys=[row[0] for row in rows], tags=[{}] * 3, partition_id="train"
    )
    trainer._compute_advantage(batch, metrics)
    np.testing.assert_allclose(
        written["advantages"].values(), [0.744606, -0.707106, -1.007106, 0.734697], atol=2e-6
    )
    assert metrics["calibrant/expertise"] == 0.75


def test_verl_loads_the_plugin_by_itself():
    program = "from verl.trainer.ppo import core_algos; print(*core_algos.ADV_ESTIMATOR_REGISTRY)"
    assert b" calibrant_trac " in subprocess.check_output([sys.executable, "-c", program])
