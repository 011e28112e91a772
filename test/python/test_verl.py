"""The registered estimators, through verl's own advantage step and against its own functions."""

import dataclasses

import numpy as np
import pytest
import test_objective
import torch
from omegaconf import OmegaConf
from verl.protocol import DataProto
from verl.trainer.config import AlgoConfig
from verl.trainer.ppo import core_algos
from verl.trainer.ppo.ray_trainer import compute_advantage
from verl.workers.config import ActorConfig

from calibrant.verl import _settings, carrying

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


def test_a_missing_reward_stays_out_of_the_whitening():
    for name in ("gae", "reinforce_plus_plus", "reinforce_plus_plus_baseline"):
        batches = [small_batch(rewards) for rewards in ([1, 0, np.nan], [1, 0])]
        for batch in batches:
            batch.batch["values"] = torch.zeros(len(batch), 2)
        got, wanted = (
            through_verl(estimator, batch)[0]
            for estimator, batch in zip((f"calibrant_{name}", name), batches, strict=True)
        )
        torch.testing.assert_close(got, torch.cat([wanted, torch.zeros(1, 2)]))


def test_a_teachers_list_must_fit_its_response():
    fields = {
        "teacher_pass_rate": [1, 1],
        "teacher_entropy": [[0, 0]] * 2,
        "old_log_probs": [[-1, -1]] * 2,
    }
    with pytest.raises(ValueError, match=r"teacher_logprobs of row 1 has shape \[4\]"):
        through_verl(
            "calibrant_trac", small_batch([1, 0], teacher_logprobs=[[-1] * 2, [-1] * 4], **fields)
        )


@pytest.mark.parametrize(
    "mode",
    [
        "token-mean",
        "token-sum",
        "seq-mean-token-mean",
        "seq-mean-token-sum",
        "seq-mean-token-sum-norm",
    ],
)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("ppo", "vanilla"), ("gspo", "gspo"), ("reinforce", "gpg"), ("dppo_tv", "dppo_tv")],
)
def test_the_registered_losses_give_verls_gradients(ours, theirs, mode):
    now, weights, columns = test_objective.batch()
    config = ActorConfig(
        strategy="fsdp", rollout_n=1, ppo_micro_batch_size_per_gpu=1, clip_ratio_c=50
    )
    config.global_batch_info.update(
        dp_size=4, batch_num_tokens=999, global_batch_size=31, loss_scale_factor=None
    )
    given = (
        columns["old_logprobs"],
        now.requires_grad_(),
        columns["advantages"][:, None] + now.detach(),
        columns["mask"],
        mode,
        config,
        weights,
    )
    got, wanted = (
        torch.autograd.grad(core_algos.get_policy_loss_fn(name)(*given)[0], now)
        for name in (f"calibrant_{ours}", theirs)
    )
    torch.testing.assert_close(got, wanted)


def test_every_algorithm_setting_is_classed():
    names = {each.name for each in dataclasses.fields(AlgoConfig)} - {"_target_"}
    assert names == {*_settings.STOCK, *_settings.HONOURED}
