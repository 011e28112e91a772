"""The losses on log-probs: worked values, float64 autograd, parts that add up, and refusals."""

import math
from dataclasses import replace

import numpy as np
import plain
import pytest
import torch

import calibrant
from calibrant import advantage, calibrate, reward
from calibrant.objective import Cispo, Custom, Dppo, Gmpo, Gspo, Ppo, Reinforce, Sapo, ValueLoss

OFFSETS = [0, 3, 5]
NOW, OLD = np.log([0.36, 0.55, 0.24, 0.25, 0.6]), np.log([0.2, 0.5, 0.4, 0.5, 0.1])
SAMPLER, REFERENCE = np.log([0.25, 0.2, 0.32, 0.8, 0.4]), np.log([0.4] * 5)
VALUES, REWARDS = [0.2, 0.4, 0.6, 0.3, 0.2], [0, 0, 1, 0, 0]
SAMPLED = {"sampler_logprobs": SAMPLER}

WORKED = [
    (Reinforce(), {}, 0.419609, [-0.2, -0.2, -0.2, 0.1, 0.1]),
    (Ppo(), {}, 0.1, [0, -0.22, -0.12, 0, 0.6]),
    (Ppo(dual_clip=3), {}, -0.2, [0, -0.22, -0.12, 0, 0]),
    (Gspo(), {}, -0.067187, [0, 0, 0, 0.216506, 0.216506]),
    (Gspo(), {"advantages": [1, -0.5, 2, -0.5, 1]}, -0.445535, [0, 0.088259, 0, 0.216506, 0]),
    (Cispo(), {}, 0.345845, [-0.36, -0.22, -0.12, 0.05, 0.5]),
    (Sapo(), {}, -0.426814, [-0.256692, -0.182876, -0.096104, 0.058384, 0.015579]),
    (Gmpo(), {}, 0.003947, [0, -0.165807, -0.165807, 0, 0.250684]),
    (Dppo(), {}, -0.1, [-0.36, -0.22, -0.12, 0, 0.6]),
    (Dppo(divergence="kl"), {}, 0.26, [0, -0.22, -0.12, 0, 0.6]),
    (Ppo(), SAMPLED, -0.582, [0, -0.44, -0.15, 0, 0.15]),
    (Ppo(sampler_weight="masked"), SAMPLED, -0.142, [0, 0, -0.15, 0, 0.15]),
    (Ppo(sampler_level="sequence"), SAMPLED, -1.05375, [0, -0.44, -0.24, 0, 0.09375]),
    (
        Ppo(sampler_level="sequence", sampler_weight="masked"),
        SAMPLED,
        0.10625,
        [0, 0, 0, 0, 0.09375],
    ),
    (Ppo(sampler_weight="none", off_policy_limit=0.3), SAMPLED, -0.58, [0, -0.22, -0.12, 0, 0]),
    (
        Ppo(kl_weight=1, kl="ratio_k3"),
        {"advantages": [0, 0], "ref_policy_logprobs": REFERENCE},
        0.130389,
        [-0.037930, 0.070060, -0.061299, -0.047000, 0.486558],
    ),
]


@pytest.mark.parametrize(("how", "columns", "loss", "gradient"), WORKED)
def test_worked_losses(array, how, columns, loss, gradient):
    given = {"old_logprobs": OLD, "advantages": [1, -0.5]} | columns
    got = how(array(NOW), offsets=OFFSETS, **{name: array(each) for name, each in given.items()})
    assert float(got.loss) == pytest.approx(loss, abs=2e-6)
    array.check(got.gradient, gradient)


@pytest.mark.parametrize("delta", [1e-3, 0.05, 0.7])
@pytest.mark.parametrize("divergence", ["total_variation", "kl"])
def test_dppo_masks_in_float32_what_the_definition_does(divergence, delta):
    logprobs = -np.concatenate([[0], np.geomspace(1e-9, 30, 191)]).astype(np.float32)
    now, old = np.meshgrid(logprobs, logprobs)
    wide_now, wide_old = now.astype(np.float64), old.astype(np.float64)
    rest, old_rest = -np.expm1(wide_now), -np.expm1(wide_old)
    distance = abs(rest - old_rest)
    if divergence == "kl":
        with np.errstate(all="ignore"):
            others = np.where(old_rest > 0, old_rest * np.log(old_rest / abs(rest)), 0)
        distance = np.exp(wide_old) * (wide_old - wide_now) + others
    gains = np.where(now > old, 1, -1).astype(np.float32)
    got = Dppo(divergence=divergence, delta=delta)(now, old_logprobs=old, advantages=gains)
    clear = abs(distance - delta) > 1e-6
    np.testing.assert_array_equal((got.gradient == 0)[clear], (distance > delta)[clear])


def test_a_gradient_that_is_large_enough_for_huge_pages():
    logprobs = torch.full((1024, 4096), -1.0, requires_grad=True)
    gains = torch.arange(1024.0)
    for _ in range(2):
        (3 * Reinforce()(logprobs, advantages=gains).loss).backward()
    assert torch.equal(logprobs.grad, (-6 * gains / 2**22)[:, None].expand(-1, 4096))


def test_worked_critics_and_rewards(array):
    layout = {"offsets": OFFSETS}
    got = ValueLoss()(
        array([0.9, 0.5, -0.2, 0.1, 0.4]), old_values=VALUES, returns=[1, 1, 1, 0, 0], **layout
    )
    assert float(got.loss) == pytest.approx(0.195)
    array.check(got.gradient, [0, -0.1, -0.24, 0.02, 0.08])

    critic = {"token_rewards": array(REWARDS), "values": array(VALUES), **layout}
    got = calibrant.pipeline(advantage.Vtrace())(
        logprobs=array(NOW), old_logprobs=array(OLD), **critic
    )
    array.check(got.returns, [0.84, 0.84, 0.84, 0.15, 0])
    array.check(got.advantages, [0.64, 0.44, 0.24, -0.15, -0.2])
    got = advantage.vtrace(
        logprobs=array(OLD), old_logprobs=array(OLD), bootstrap_value=[1, 0], rho_cap=2, **critic
    )
    array.check(got.advantages, [1.8, 1.6, 1.4, -0.3, -0.2])
    got = calibrant.pipeline(advantage.LengthAdaptiveGae(alpha=1))(length=array([3, 2]), **critic)
    array.check(got.advantages, [0.511111, 0.466667, 0.4, -0.2, -0.2])
    array.check(got.returns, [1, 1, 1, 0, 0])

    got = calibrant.pipeline(reward.Sum(reward.GivenTokens(), reward.KlPenalty(weight=0.1)))(
        token_rewards=array(REWARDS),
        logprobs=array(OLD),
        ref_policy_logprobs=array(REFERENCE),
        **layout,
    )
    array.check(got.token_rewards, [0.069315, -0.022314, 1, -0.022314, 0.138629])
    got = calibrant.pipeline(calibrate.OverlongPenalty(limit=100, buffer=20))(
        reward=array([0, 0, 0]), length=array([80, 90, 110])
    )
    array.check(got.reward, [0, -0.5, -1])
    got = calibrant.pipeline(advantage.MaxRl())(reward=array([1, 0, 0, 0]), groups=4)
    array.check(got.advantages, [2.999988, -0.999996, -0.999996, -0.999996])


def batch(seed=0, *, empty_rollout=True):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(6, 7, 40, generator=generator, dtype=torch.float64)
    mask = torch.rand(7, 40, generator=generator) < 0.7
    mask[3] &= not empty_rollout
    old = -0.05 - noise[0].abs()
    now, sampler, reference = (old * (0.3 * each).exp() for each in noise[1:4])
    columns = {"old_logprobs": old, "sampler_logprobs": sampler, "ref_policy_logprobs": reference}
    return now, noise[4].abs(), columns | {"advantages": noise[5, :, 0], "mask": mask}


def squared_ratio(now, old, gain):
    return -gain * (now - old).exp() + gain.abs() * ((now - old).exp() - 1) ** 2


POLICIES = [
    Reinforce(),
    Ppo(clip_high=0.28, dual_clip=1.5),
    Gspo(clip_low=0.05, clip_high=0.02),
    Cispo(clip_high=0.3),
    Sapo(tau_positive=0.7, tau_negative=2),
    Gmpo(clip=0.2),
    Dppo(delta=0.05),
    Dppo(divergence="kl", delta=0.01),
    Custom(squared_ratio),
]
TERMS = [
    {},
    {
        "kl_weight": 0.3,
        "kl": "k1",
        "entropy_bonus": 0.1,
        "sampler_weight": "masked",
        "sampler_floor": 0.8,
        "sampler_cap": 1.2,
    },
    {
        "kl_weight": 0.3,
        "kl": "k2",
        "sampler_level": "sequence",
        "aggregate": "constant",
        "divisor": 50,
    },
    {"sampler_level": "geometric", "sampler_weight": "masked", "sampler_cap": 1.02},
    {"kl_weight": 0.3, "off_policy_limit": 0.001, "aggregate": "rollout_mean"},
    {
        "kl_weight": 0.3,
        "kl": "ratio_k3",
        "sampler_weight": "none",
        "aggregate": "token_mean",
        "divisor": 999,
    },
]


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("policy", POLICIES)
def test_any_loss_with_any_terms_equals_autograd(device, policy, terms):
    how, (now, entropy, columns) = replace(policy, **terms), batch()
    for each in (now, entropy, columns["old_logprobs"], columns["sampler_logprobs"]):
        each[~columns["mask"]] = math.nan
    ours = [each.to(device).requires_grad_() for each in (now.clone(), entropy.clone())]
    theirs = [plain.leaf(now), plain.leaf(entropy)]
    got = how(ours[0], entropy=ours[1], **{name: each.to(device) for name, each in columns.items()})
    wanted = plain.loss(how, theirs[0], entropy=theirs[1], **columns)
    (3 * got.loss).backward()
    (3 * wanted).backward()
    plain.assert_near(got.loss, wanted, 1e-11)
    plain.assert_near(ours[0].grad, theirs[0].grad, 1e-11)
    if how.entropy_bonus:
        plain.assert_near(ours[1].grad, theirs[1].grad, 1e-11)


@pytest.mark.parametrize("how", POLICIES)
def test_micro_batches_add_up_to_the_step(how):
    now, _, columns = batch(1)
    now.requires_grad_()
    divisor, total = how.divisor_of(columns["mask"]), 0
    for rows in (slice(0, 1), slice(1, 3), slice(3, 4), slice(4, 7)):
        part = how(
            now[rows], divisor=divisor, **{name: each[rows] for name, each in columns.items()}
        )
        part.loss.backward()
        total += part.loss.detach()
    whole = plain.leaf(now)
    wanted = plain.loss(how, whole, **columns)
    wanted.backward()
    plain.assert_near(total, wanted, 1e-11)
    plain.assert_near(now.grad, whole.grad, 1e-11)


def test_gspo_keeps_a_rollouts_gradient_at_any_ratio():
    got = Gspo()([[0.0, -1.0]], old_logprobs=[[-0.5, -0.5]], advantages=[1])
    assert (got.loss, *got.gradient[0]) == pytest.approx((-1, -0.5, -0.5))
    far = Gspo()(np.zeros((1, 2), "float32"), old_logprobs=[[-100, -100]], advantages=[-1])
    assert 0 < far.loss < 1e30
    assert np.all((far.gradient > 0) & (far.gradient < 1e30))


def test_a_batch_with_no_token_has_no_loss():
    now = torch.full((2, 3), math.nan, requires_grad=True)
    got = Gspo()(now, advantages=[1, 2], mask=torch.zeros(2, 3))
    got.loss.backward()
    assert got.loss.item() == 0
    assert now.grad.eq(0).all()


ONES = -np.ones((2, 3))


@pytest.mark.parametrize(
    ("words", "action"),
    [
        ("dual_clip is 1", lambda: Ppo(dual_clip=1)),
        ("clip_low is 2", lambda: Gspo(clip_low=2)),
        ("tau_negative is 0", lambda: Sapo(tau_negative=0)),
        ("kl is 'k4'", lambda: Ppo(kl="k4")),
        ("sampler_floor is 3", lambda: Cispo(sampler_floor=3)),
        ("needs a divisor", lambda: Ppo(aggregate="constant")(ONES, advantages=[1, 1])),
        ("divisor is 0", lambda: Ppo()(ONES, advantages=[1, 1], divisor=0)),
        ("ref_policy_logprobs is needed", lambda: Ppo(kl_weight=1)(ONES, advantages=[1, 1])),
        (r"advantages has shape \[3\]", lambda: Ppo()(ONES, advantages=[1, 1, 1])),
        (
            "old_logprobs, rollout 0, token 0: is NaN",
            lambda: Ppo()(ONES, old_logprobs=ONES * np.nan, advantages=[1, 1]),
        ),
        ("^advantages, rollout 1", lambda: Ppo()(ONES, advantages=[1, np.nan])),
        ("the rollouts' offsets", lambda: Ppo()(ONES[0], advantages=[1, 1])),
        ("needs to know its rollouts", lambda: Gspo()(ONES[0], advantages=ONES[0])),
        ("one advantage a rollout", lambda: Gmpo()(ONES, advantages=[[1, 2, 3]] * 2)),
        ("is above 0", lambda: Dppo()(-ONES, advantages=[1, 1])),
        ("is negative", lambda: calibrant.pipeline(advantage.MaxRl())(reward=[-1, 1], groups=2)),
        (
            "end the row there",
            lambda: calibrant.pipeline(advantage.Vtrace())(
                token_rewards=ONES,
                values=ONES,
                logprobs=ONES,
                old_logprobs=ONES,
                truncated=ONES < 0,
            ),
        ),
    ],
)
def test_refusals_name_their_cause(words, action):
    with pytest.raises((ValueError, TypeError), match=words):
        action()


@pytest.mark.parametrize("kl_weight", [0, 0.1])
@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor])
def test_long_float32_rows_give_the_float64_gradient(kl_weight, library):
    generator = torch.Generator().manual_seed(5)
    now, noise, reference = -torch.rand(3, 4, 700, generator=generator)
    old, gains = (now + noise.round() * 0.5 + 0.1).clamp(max=0), torch.tensor([1, -0.5, 0, 2])
    mask = torch.arange(700) < torch.tensor([[700], [650], [64], [3]])

    wide = now.double().requires_grad_()
    ratio, gap = (wide - old).exp(), reference - wide
    terms = -torch.minimum(ratio * gains[:, None], ratio.clamp(0.8, 1.2) * gains[:, None])
    wanted = (terms + kl_weight * (gap.exp() - 1 - gap))[mask].mean()
    wanted.backward()

    columns = {"old_logprobs": old, "mask": mask, "advantages": gains}
    if kl_weight:
        columns["ref_policy_logprobs"] = reference
    given = {name: library(each) for name, each in columns.items()}
    got = Ppo(kl_weight=kl_weight)(library(now), **given)
    assert got.gradient.dtype == library(now).dtype
    assert float(got.loss) == pytest.approx(wanted.item(), rel=1e-6)
    np.testing.assert_allclose(got.gradient, wide.grad, rtol=1e-6, atol=1e-10)
    assert ("kl" in got.diagnostics) == bool(kl_weight)

    given["advantages"] = library(torch.tensor([1, math.nan, 0, 2]))
    with pytest.raises(ValueError, match="advantages, rollout 1, token 0: is NaN"):
        Ppo(kl_weight=kl_weight)(library(now), **given)


def test_the_base_of_the_losses_says_that_it_is_one():
    with pytest.raises(TypeError, match="Objective is a base class"):
        calibrant.objective.Objective()
