"""The losses, heads and divergences against TRL's and verl's own functions."""

import plain
import pytest
import tiny
import torch
from test_divergence import normal
from test_objective import batch
from trl import GRPOTrainer
from trl.experimental.async_distillation import async_distillation_trainer as served
from trl.kernels import ChunkedLogProbFunction
from trl.kernels.chunked_divergence import ChunkedDivergenceFunction
from trl.rewards import get_soft_overlong_punishment
from verl.trainer.ppo import core_algos, rollout_corr_helper
from verl.utils.experimental.torch_functional import FusedLinearForPPO
from verl.workers.config import ActorConfig

import calibrant
from calibrant.objective import Cispo, Dppo, Gmpo, Gspo, Ppo, Reinforce, Sapo, ValueLoss


def assert_same(got, wanted, inputs, within=1e-6, *, values=True):
    if values:
        plain.assert_near(got, wanted.double(), within)
    gradients = (torch.autograd.grad(each.sum(), inputs) for each in (got, wanted))
    for ours, theirs in zip(*gradients, strict=True):
        plain.assert_near(ours, theirs.double(), within)


@pytest.mark.parametrize(
    ("name", "how", "settings"),
    [
        ("gpg", Reinforce(), {}),
        (
            "vanilla",
            Ppo(clip_high=0.28, dual_clip=1.5),
            {"clip_ratio_high": 0.28, "clip_ratio_c": 1.5},
        ),
        (
            "gspo",
            Gspo(clip_low=0.05, clip_high=0.02),
            {"clip_ratio_low": 0.05, "clip_ratio_high": 0.02},
        ),
        ("cispo", Cispo(clip_high=0.2), {"clip_ratio_low": 1.0}),
        ("sapo", Sapo(), {}),
        ("geo_mean", Gmpo(clip=0.2, sampler_weight="none"), {}),
        (
            "dppo_tv",
            Dppo(delta=0.05),
            {"clip_ratio_low": 0.05, "clip_ratio_high": 0.05, "clip_ratio_c": 99},
        ),
        (
            "dppo_kl",
            Dppo(divergence="kl"),
            {"clip_ratio_low": 0.05, "clip_ratio_high": 0.05, "clip_ratio_c": 99},
        ),
    ],
)
def test_verls_policy_losses(name, how, settings):
    now, _, columns = batch(empty_rollout=False)
    old, mask = columns["old_logprobs"], columns["mask"]
    gain = columns["advantages"][:, None].expand_as(old)
    columns["advantages"] = gain = gain if name == "geo_mean" else gain + normal(0, *old.shape)
    weights = rollout_corr_helper.compute_rollout_correction_weights(
        old - columns["sampler_logprobs"], mask
    )[0]
    config = ActorConfig(strategy="fsdp", rollout_n=1, ppo_micro_batch_size_per_gpu=1, **settings)
    mode = "seq-mean-token-mean" if how.aggregate == "rollout_mean" else "token-mean"
    wanted = core_algos.get_policy_loss_fn(name)(
        old, now.requires_grad_(), gain, mask, mode, config, None if name == "geo_mean" else weights
    )[0]
    # verl's DPPO has the same gradient from another value.
    assert_same(how(now, **columns).loss, wanted, [now], values="dppo" not in name)


def test_verls_value_loss():
    values, returns, columns = batch()
    old, mask = columns["old_logprobs"], columns["mask"]
    wanted = core_algos.compute_value_loss(values.requires_grad_(), returns, old, mask, 0.1)[0]
    assert_same(
        ValueLoss(clip=0.1)(values, old_values=old, returns=returns, mask=mask).loss,
        wanted,
        [values],
    )


@pytest.mark.parametrize(
    ("how", "settings"),
    [
        (
            Ppo(clip_high=0.28, dual_clip=1.5, sampler_weight="none"),
            {"loss_type": "bnpo", "epsilon_high": 0.28, "delta": 1.5},
        ),
        (
            Ppo(aggregate="constant", divisor=42, entropy_bonus=0.0, sampler_cap=3),
            {"loss_type": "dr_grpo", "vllm_importance_sampling_mode": "token_truncate"},
        ),
        (
            Gspo(
                clip_low=0.05,
                clip_high=0.05,
                sampler_weight="masked",
                sampler_level="sequence",
                sampler_cap=3,
            ),
            {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.05},
        ),
        (
            Cispo(clip_high=0.3, sampler_weight="none", off_policy_limit=0.001),
            {"loss_type": "cispo", "epsilon_high": 1.3, "off_policy_mask_threshold": 0.001},
        ),
        (Sapo(kl_weight=0.1, kl="ratio_k3", sampler_weight="none"), {"loss_type": "sapo"}),
    ],
)
def test_trls_policy_losses(tmp_path, how, settings):
    now, entropy, columns = batch(empty_rollout=False)
    trainer = GRPOTrainer(reward_funcs=tiny.share_of_a, **tiny.arguments(tmp_path, **settings))
    trainer.model.eval()
    trainer.beta, trainer.use_vllm = how.kl_weight, how.sampler_weight != "none"
    trainer._get_per_token_logps_and_entropies = lambda *_, **__: (
        now.requires_grad_(),
        entropy,
        None,
    )
    mask = columns["mask"].long()
    wanted = trainer._compute_loss(
        None,
        {
            **dict.fromkeys(
                ["prompt_ids", "prompt_mask", "completion_ids", "completion_mask"], mask
            ),
            "advantages": columns["advantages"],
            "old_per_token_logps": columns["old_logprobs"],
            "sampling_per_token_logps": columns["sampler_logprobs"],
            "ref_per_token_logps": columns["ref_policy_logprobs"],
            "num_items_in_batch": mask.sum(),
        },
    )
    assert_same(how(now, **columns).loss, wanted, [now])


def test_trls_overlong_penalty():
    lengths = [0, 79, 80, 81, 95, 100, 101, 500]
    wanted = get_soft_overlong_punishment(100, 20)([[0] * length for length in lengths])
    stage = calibrant.calibrate.OverlongPenalty(limit=100, buffer=20)
    assert calibrant.pipeline(stage)(reward=[0] * 8, length=lengths).reward == pytest.approx(wanted)


def head():
    return [
        each.requires_grad_()
        for each in (normal(0, 30, 16), normal(1, 900, 16) / 3, normal(2, 900))
    ]


def test_their_heads():
    (hidden, weight, bias), tokens = head(), torch.arange(30) * 29
    support = torch.stack([tokens, tokens + 1, tokens + 7], 1)
    wanted = ChunkedLogProbFunction.apply(
        hidden, weight, bias, tokens, 0.7, 256, 4.0, 1.5, ("entropy",), support
    )
    got = calibrant.head_stats(
        hidden, weight, tokens, bias=bias, temperature=0.7, softcap=4, scale=1.5, support=support
    )
    assert_same(torch.stack(tuple(got)), torch.stack(wanted[:2]), [hidden, weight, bias], 2e-5)
    wanted = FusedLinearForPPO()(hidden, weight, tokens, 0.7)
    got = calibrant.head_stats(hidden, weight, tokens, temperature=0.7)
    assert_same(torch.stack(tuple(got)), torch.stack(wanted), [hidden, weight], 2e-5)


@pytest.mark.parametrize("beta", [0.0, 0.3, 1.0])
def test_trls_divergences(beta):
    (hidden, weight, bias), teacher = head(), (normal(3, 30, 20), normal(4, 900, 20) / 3)
    wanted = ChunkedDivergenceFunction.apply(hidden, weight, bias, *teacher, None, beta, 2.0)[0]
    got = calibrant.head_divergence(
        hidden, weight, *teacher, kind="jsd", beta=beta, bias=bias, temperature=2
    )
    assert_same(got, wanted, [hidden, weight, bias], 5e-5)

    best = (teacher[0] @ teacher[1].T).log_softmax(-1).topk(8)
    own, valid = (
        (hidden @ weight.T).double().log_softmax(-1).gather(1, best.indices),
        best.indices >= 0,
    )
    (p, kept), (q, _) = (
        served._add_tail_bucket(own, valid),
        served._add_tail_bucket(best.values.double(), valid),
    )
    got = calibrant.head_divergence(
        hidden, weight, calibrant.TopK(best.indices, best.values), kind="jsd", beta=beta
    )
    assert_same(got, served._jsd_divergence(p, q, beta, kept).sum(-1), [hidden, weight], 2e-5)
