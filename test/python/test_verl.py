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

from calibrant import _versions
from calibrant.verl import _settings, carrying
from calibrant.verl._estimators import check_settings
from calibrant.verl._losses import POLICIES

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
RENAMED = {"ppo": "vanilla", "reinforce": "gpg", "gmpo": "geo_mean"}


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


@pytest.mark.parametrize("name", ["grpo", "rloo", "opo"])
def test_a_rollout_with_no_partner_gets_zero(name):
    def batch():
        return small_batch([3, 3, np.nan, 1, 0], ["lone", "left", "left", "pair", "pair"])

    assert through_verl(name, batch())[0][0, 0] == pytest.approx(3, abs=1e-5)
    got = through_verl(f"calibrant_{name}", batch())[0][:, 0]
    assert got.sign().tolist() == [0, 0, 0, 1, -1]
    with pytest.raises(ValueError, match=r"every group has one rollout.*rollout\.n"):
        through_verl(f"calibrant_{name}", small_batch([1, 0], ["p", "q"]))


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


def test_a_saved_mix_scores_each_episode_by_its_last_row(saved_mix):
    mix, path = saved_mix
    fields = {
        "grade": [9, 4, 1, None, 3],
        "truth": [None, None, None, None, 0.5],
        "episode": [*"aabcd"],
        "final_row": [1, 1, 2, 3, 4],
    }
    rewards = mix.predictions({"reward": [1, 0, 1, 0], "grade": [4, 1, None, 3]}, 4)
    for label, last in ((None, rewards[3]), ("truth", 0.5)):
        settings = {
            "calibrant": {"mix": str(path), "label": label},
            "norm_adv_by_std_in_grpo": False,
        }
        got, _ = through_verl("calibrant_grpo", small_batch([0, 1, 0, 1, 0], **fields), **settings)
        wanted = np.append(rewards[:3], last)
        np.testing.assert_allclose(got[:, 0], (wanted - wanted.mean())[[0, 0, 1, 2, 3]], atol=1e-6)
    with pytest.raises(ValueError, match="needs the field 'grade'"):
        through_verl("calibrant_grpo", small_batch([0, 1]), **settings)
    with pytest.raises(ValueError, match="calibrant_gae takes no mix"):
        _settings.check_algorithm(settings, "gae")
    with pytest.raises(ValueError, match="would drop the penalty"):
        _settings.check_algorithm(settings | {"use_kl_in_reward": True}, "grpo")


def with_every_field(rewards, **fields):
    rows, rng = len(rewards), np.random.default_rng(0)
    usual = {
        "values": rng.random((4, 2)),
        "reward_baselines": rng.random(4),
        "old_log_probs": -rng.random((4, 2)),
        "teacher_logprobs": -rng.random((4, 2)),
        "teacher_entropy": rng.random((4, 2)),
        "teacher_pass_rate": [1] * 4,
        "judge": rng.random(4),
        "format": [1, 0, 1, 1],
        "accuracy": rewards,
    }
    lists = {name: list(values[:rows]) for name, values in usual.items()}
    return small_batch(rewards, **lists | fields)


@pytest.mark.parametrize("name", [*SHARED, "trac", "judge"])
@pytest.mark.parametrize("masked", [False, True])
def test_a_missing_reward_gets_zero_and_changes_no_other_rollout(name, masked):
    batch = with_every_field([1, 0, 0.25, np.nan])
    batch.batch["token_level_rewards"][3, 0] = -0.1  # as a KL penalty would leave
    batch.batch["response_mask"][3, 1] = not masked
    got = through_verl(f"calibrant_{name}", batch)[0]
    wanted = through_verl(f"calibrant_{name}", with_every_field([1, 0, 0.25]))[0]
    assert wanted.any()
    torch.testing.assert_close(got, torch.cat([wanted, torch.zeros(1, 2)]))


@pytest.mark.parametrize(("name", "field"), [("gdpo", "format"), ("judge", "judge")])
def test_a_term_that_a_whole_group_lacks_does_not_apply(name, field):
    def advantages(values):
        return through_verl(f"calibrant_{name}", with_every_field([1, 0, 1], **{field: values}))[0]

    torch.testing.assert_close(advantages([None] * 3), advantages([0] * 3))
    assert advantages([1, 1, None])[:, 0].sign().tolist() == [1, -1, 0]


@pytest.mark.parametrize("name", ["gae", "remax", "reinforce_plus_plus"])
def test_a_score_on_a_tools_token_goes_to_the_last_trained_one(name):
    batches = [with_every_field([1, 0, 0.25, 1]) for _ in range(2)]
    for batch in batches:
        batch.batch["response_mask"][[0, 3, 3], [1, 0, 1]] = 0
        for field in ("values", "reward_baselines"):
            batch.batch[field] = torch.tensor(np.stack(batch.non_tensor_batch[field])).float()
    batches[1].batch["token_level_rewards"][0] = torch.tensor([1, 0])
    torch.testing.assert_close(
        through_verl(f"calibrant_{name}", batches[0])[0], through_verl(name, batches[1])[0]
    )


def test_any_row_at_another_temperature_than_the_teachers_is_refused():
    fields = {
        "teacher_pass_rate": [1, 1],
        "old_log_probs": [[-1, -1]] * 2,
        "responses": [torch.zeros(2)] * 2,
        "teacher_ids": [torch.tensor([[0, 1]] * 3)] * 2,
        "teacher_logprobs": [-torch.ones(3, 2)] * 2,
    }
    with pytest.raises(ValueError, match=r"temperature 0\.7"):
        through_verl("calibrant_trac", small_batch([1, 0], temperature=[1, 0.7], **fields))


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
    [(name, RENAMED.get(name, name)) for name in POLICIES],
)
def test_the_registered_losses_give_verls_gradients(ours, theirs, mode):
    now, weights, columns = test_objective.batch()
    config = ActorConfig(
        strategy="fsdp", rollout_n=1, ppo_micro_batch_size_per_gpu=1, clip_ratio_c=1.1
    )
    config.global_batch_info.update(
        dp_size=4, batch_num_tokens=999, global_batch_size=31, loss_scale_factor=None
    )
    advantages = columns["advantages"][:, None] + now * (ours != "gmpo")
    # verl's GMPO takes no account of the global batch.
    scale = len(now) * 4 / 31 if ours == "gmpo" else 1
    given = (
        columns["old_logprobs"],
        now.requires_grad_(),
        advantages,
        columns["mask"],
        mode,
        config,
        weights,
    )
    got, wanted = (
        torch.autograd.grad(core_algos.get_policy_loss_fn(name)(*given)[0], now)[0]
        for name in (f"calibrant_{ours}", theirs)
    )
    torch.testing.assert_close(got, wanted * scale)


def gradient_at_ratio_one(name):
    now, mask = torch.full((2, 3), -1.0, requires_grad=True), torch.tensor([[1, 0, 0], [1, 1, 1]])
    config = ActorConfig(strategy="fsdp", rollout_n=1, ppo_micro_batch_size_per_gpu=1)
    loss, _ = core_algos.get_policy_loss_fn(name)(
        now.detach(), now, torch.ones(2, 3), mask, "token-mean", config
    )
    return torch.autograd.grad(loss, now)[0]


@pytest.mark.parametrize("name", ["calibrant_sapo", "calibrant_gmpo"])
def test_sapo_and_gmpo_average_by_rollout(name):
    np.testing.assert_allclose(gradient_at_ratio_one(name), [[-0.5, 0, 0], [-1 / 6] * 3], rtol=1e-6)


def test_an_untested_verl_runs_only_its_own_methods_unless_told_to_try(monkeypatch):
    monkeypatch.setattr(_versions, "version", lambda _: "0.99.0")
    _settings.check_verl.cache_clear()
    assert through_verl("grpo", small_batch([1, 0]))[0].any()
    with pytest.raises(ImportError, match=r"verl 0\.99\.0 is installed"):
        through_verl("calibrant_grpo", small_batch([1, 0]))
    with pytest.raises(ImportError, match="CALIBRANT_TRY_UNTESTED"):
        gradient_at_ratio_one("calibrant_ppo")
    monkeypatch.setenv("CALIBRANT_TRY_UNTESTED", "1")
    assert through_verl("calibrant_grpo", small_batch([1, 0]))[0].any()


def test_every_algorithm_setting_is_classed():
    names = {each.name for each in dataclasses.fields(AlgoConfig)} - {"_target_"}
    assert names == {*_settings.STOCK, *_settings.HONOURED}


def test_a_verifier_that_overrules_the_teacher():
    def advantages(name, **settings):
        scores = {"old_log_probs": [[-1, -1]] * 2, "teacher_logprobs": [[-4, -1]] * 2}
        data = small_batch([1, 0], **scores)
        return through_verl(name, data, norm_adv_by_std_in_grpo=False, calibrant=settings)[0]

    np.testing.assert_allclose(advantages("calibrant_veto"), [[0.5, 0.5], [-1.5, -0.5]], 1e-6)
    np.testing.assert_allclose(
        advantages("calibrant_rlsd", lam=1), [[0.4, 0.5], [-0.6, -0.5]], 1e-6
    )


def test_each_prompt_has_its_own_rubric():
    scores = [[1, 0, 1], [0, 0, 1], None, [1, 1], [0, 1]]
    weights = [[5, 1, -2]] * 3 + [[2, 3]] * 2
    data = small_batch([0, 0, 0, 0, 1], list("aaabb"), scores=scores, score_weights=weights)
    got = through_verl("calibrant_rubric", data, norm_adv_by_std_in_grpo=False)[0]
    assert got[:, 0].tolist() == [2.5, -2.5, 0, 0.5, -0.5]


@pytest.mark.parametrize("lists", [[[1], [0.2], [0.5]], [[0.5, 1], [0.2], [0.5, 1]]])
def test_an_episodes_turns_follow_its_rows(lists):
    """The first row ends the episode that the third began."""
    rows = {"episode": list("xyx"), "place_in_episode": [1, 0, 0], "final_row": [0, 1, 0]}
    with carrying(rows | {"progress": lists}):
        got = core_algos.get_adv_estimator_fn("calibrant_turns")(
            torch.tensor([[0.0, 1], [0, 0], [0, 0]]), torch.ones(3, 2), index=["p"] * 3
        )[0]
    np.testing.assert_allclose(got, [[0.5] * 2, [-0.9] * 2, [0.9] * 2], 1e-6)


def test_turns_are_runs_of_written_tokens_whatever_was_rejected():
    written = [[1, 1, 1, 0, 1], [1, 0, 0, 0, 0], [1, 0, 1, 0, 0]]
    mask, estimate = torch.tensor(written), core_algos.get_adv_estimator_fn("calibrant_turns")
    mask[0, 1] = 0

    def advantages(*lists):
        with carrying({"written": written, "turn_rewards": lists}):
            return estimate(torch.zeros(3, 5), mask, index=["p"] * 3)[0].tolist()

    assert advantages([2, -1], [4], [9, None]) == [
        [-1.5, 0, -1.5, 0, 0],
        [1.5, 0, 0, 0, 0],
        [0] * 5,
    ]
    with pytest.raises(ValueError, match="turn_rewards has 1 values for a response of 2 turns"):
        advantages([2], [4], None)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("rlsd", {"lam": 2}, "lambda is 2"),
        ("veto", {"lam": 1}, "lam"),
        ("turns", {"gated": True}, "gated"),
        ("rubric", {"weights": [1, 2], "floor": 2}, "floor is 2"),
        ("trac", {"beta": -1}, "beta is -1"),
        ("grpo", {"mixture": "mix.bin"}, "mixture"),
        ("rloo", {"label": "truth"}, "label needs algorithm.calibrant.mix"),
    ],
)
def test_a_bad_setting_needs_no_rollout_to_be_refused(name, settings, words):
    check_settings(OmegaConf.create({}), name)
    with pytest.raises((TypeError, ValueError), match=words):
        check_settings(OmegaConf.create({"calibrant": settings}), name)
