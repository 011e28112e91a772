"""Input that is refused for its kind, taken with a warning, or sound though unusual."""

import math
import re
import warnings

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import calibrant
from calibrant import InputWarning, advantage, calibrate, fit, pipeline, recipes, reward, servers

pytestmark = pytest.mark.filterwarnings("error::calibrant.InputWarning")

TAKES_A_MASK = {
    "broadcast": lambda mask: advantage.broadcast([2], mask),
    "whiten": lambda mask: advantage.whiten([[1, 2, 3]], mask),
    "pipeline": lambda mask: pipeline(advantage.Whiten())(token_rewards=[[1, 2, 3]], mask=mask),
    "reference": lambda mask: reward.reference_probability(
        [[-1] * 3], [[-2] * 3], reference_mask=mask
    ),
    "logits": lambda mask: calibrant.token_stats(torch.zeros(1, 3, 2), [[0, 0, 0]], mask=mask),
}


@pytest.mark.parametrize("call", TAKES_A_MASK)
@pytest.mark.parametrize("wrong", [math.nan, -100, 0.5, math.inf])
def test_a_mask_holds_whole_numbers_from_0(array, call, wrong):
    with pytest.raises(ValueError, match=r"mask\[0, 1\] is"):
        TAKES_A_MASK[call](array([[1, wrong, 0]], "int64" if wrong == -100 else "float32"))


@pytest.mark.parametrize("call", TAKES_A_MASK)
def test_none_is_no_mask_value(call):
    with pytest.raises(ValueError, match=r"mask\[0, 1\] is NaN or None"):
        TAKES_A_MASK[call]([[1, None, 0]])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_any_positive_whole_number_in_a_mask_is_1(array, dtype):
    array.check(
        advantage.broadcast(array([2]), array([[1, 256, 0]], dtype)).advantages, [[2, 2, 0]]
    )


def test_probabilities_and_logits_are_not_log_probs():
    with pytest.raises(ValueError, match=r"^teacher_logprobs, rollout 0, token 0"):
        reward.teacher_logprob([[-0.5, -1]], [[0.9, 0.2]])
    with pytest.raises(ValueError, match=r"^logprobs, rollout 0, token 0: is above 0"):
        reward.teacher_logprob([[12, 7.5]], [[-0.5, -1]])


def gae_beside_an_outcome():
    return pipeline(advantage.Gae())(token_rewards=[[-0.1, -0.1]], values=[[0, 0]], reward=[1])


#: The diagnostic, a call, and the first output that it still gives.
WARNED = [
    (
        "masked_rewards",
        lambda: advantage.discounted_return([[0, 0, 1]], mask=[[1, 1, 0]], gamma=0.5),
        [[0, 0, 0]],
    ),
    (
        "masked_rewards",
        lambda: pipeline(advantage.Gae())(token_rewards=[[0, 1]], values=[[0, 0]], mask=[[1, 0]]),
        [[0, 0]],
    ),
    ("unused_columns", gae_beside_an_outcome, [[-0.2, -0.1]]),
    ("lone_groups", lambda: advantage.grpo([1, 0, 1], list("abc")), [0, 0, 0]),
    (
        "shifted_tokens",
        lambda: reward.teacher_logprob([[-0.1, -4, -0.2, -3]], [[-2, -0.1, -4, -0.2]]),
        [[-1.9, 3.9, -3.8, 2.8]],
    ),
    (
        "unused_next_values",
        lambda: advantage.gae([[1]], [[0]], next_values=[[10]], bootstrap_value=[4]),
        [[5]],
    ),
    (
        "masked_episode_ends",
        lambda: advantage.gae([[1, 0, 1]], [[0] * 3], terminated=[[0, 1, 0]], mask=[[1, 0, 1]]),
        [[2, 0, 1]],
    ),
    ("positive_logprobs", lambda: reward.kl_penalty([[-1]], [[1]], weight=1), [[2]]),
    (
        "clamped_rewards",
        lambda: calibrate.conformal([2, 3, 1], fit.CalibrationSet([1] * 19, [1] * 19)),
        [1, 1, 1],
    ),
    (
        "unused_settings",
        lambda: advantage.pass_at_k([1, 0], 2, epsilon=0.1, divide_by_std=False),
        [1, 0],
    ),
]


@pytest.mark.parametrize(("name", "call", "wanted"), WARNED)
def test_what_has_no_effect_is_a_diagnostic_and_one_warning(name, call, wanted):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    assert [(w.category, str(w.message).partition(":")[0], w.filename) for w in caught] == [
        (InputWarning, name, __file__)
    ]
    assert result.diagnostics[name] > 0
    outputs = (result.advantages, result.token_rewards, result.reward)
    np.testing.assert_allclose(next(x for x in outputs if x is not None), wanted, atol=1e-6)


def test_a_fit_names_a_setting_that_it_does_not_read():
    with pytest.warns(InputWarning, match="`floor` needs"):
        fit.CalibrationSet([0.5], [1], normalizer="none", floor=0.4)
    with pytest.warns(InputWarning, match="`smoothing` needs"):
        fit.RangeJudge([0, 0, 1, 1], [[0], [1]] * 2, [0, 1] * 2, smoothing=3)


def test_the_remedies_that_the_warnings_name(array):
    paid = advantage.discounted_return(reward=array([1]), mask=[[1, 1, 0]], gamma=0.5)
    array.check(paid.advantages, [[0.5, 1, 0]])
    both = pipeline(reward.Sum(reward.Outcome(), reward.GivenTokens()), advantage.Gae())
    result = both(token_rewards=array([[-0.1, -0.1]]), values=array([[0, 0]]), reward=[1])
    array.check(result.advantages, [[0.8, 0.9]])


def test_advantages_under_a_mask_are_no_lost_reward():
    assert advantage.whiten([[1, 3, 9]], [[1, 1, 0]]).advantages[0, 2] == 0
    assert (
        recipes.reinforce_plus_plus_baseline([1, 0], 2, mask=[[1, 0], [1, 1]]).advantages[0, 1] == 0
    )


def test_a_row_that_stops_mid_episode_takes_its_last_next_value(array):
    result = advantage.gae(array([[1, 1]]), array([[0, 0]]), next_values=[[0, 10]], gamma=0.5)
    array.check(result.advantages, [[4, 6]])


def test_lambda_by_row_and_for_the_returns(array):
    rewards, values = array([[0, 1]] * 2), array([[0, 0]] * 2)
    result = advantage.gae(rewards, values, lam=array([0.5, 0.75]), returns_lam=1)
    array.check(result.advantages, [[0.5, 1], [0.75, 1]])
    array.check(result.returns, [[1, 1], [1, 1]])
    array.check(advantage.gae(rewards, values, returns_lam=0.25).returns, [[0.25, 1]] * 2)


def test_flags_take_what_masks_take(array):
    for dtype in ("bool", "int64", "float32"):
        ends = array([[1, 0]], dtype)
        array.check(advantage.gae([[1, 1]], [[0, 0]], terminated=ends).advantages, [[1, 1]])
    with pytest.raises(ValueError, match="terminated"):
        advantage.gae([[1, 1]], [[0, 0]], terminated=[[0.5, 0]])


def test_a_negative_weight_is_a_penalty():
    scored = reward.rubric([0, 0], [[1, 1]] * 2, weights=[2, -1], genuine=[1, 0.25], process=[1, 1])
    assert list(scored.reward) == [1, 0]


def test_case_counts_between_options_that_differ_only_by_it():
    top = [{"token": "m", "logprob": math.log(0.2)}, {"token": " M", "logprob": math.log(0.8)}]
    assert servers.openai_judge(["m", "M"], {"top_logprobs": top}) == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize("kinds", [(a, b) for a in "fd" for b in "fd"])
@pytest.mark.parametrize("label", [0.7, 0.8, 0.3, 0.1])
def test_a_label_on_a_tied_bound_is_covered_in_any_precision(kinds, label):
    errors = fit.CalibrationSet([0.5] * 19, [label] * 19, normalizer="none")
    bounds = calibrate.conformal(np.array([0.5], kinds[0]), errors)
    assert float(bounds.lower[0]) <= float(np.array(label, kinds[1])) <= float(bounds.upper[0])
    assert bounds.upper[0] - bounds.lower[0] == pytest.approx(2 * abs(label - 0.5), abs=2e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nearly_certain_token(device, dtype):
    logits = torch.zeros(1, 1000, dtype=dtype, device=device)
    logits[0, 7] = 20
    logprob = calibrant.token_stats(logits.requires_grad_(), [7]).logprob
    logprob.backward()
    rest = 999 * math.exp(-20)
    assert logprob.item() == pytest.approx(-math.log1p(rest), rel=1e-3)
    assert logits.grad[0, 7].item() == pytest.approx(rest, rel=max(1e-3, torch.finfo(dtype).eps))


def test_grad_scaler_skips_a_step_that_overflows(device):
    weights = torch.zeros(1, 2, requires_grad=True, device=device)
    optimizer = torch.optim.SGD([weights], lr=1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**127)
    scaler.scale(4 * calibrant.token_stats(weights, [0]).logprob.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert not weights.grad.isfinite().any()
    assert (weights.tolist(), scaler.get_scale()) == ([[0, 0]], 2.0**126)


def dual(function, logits):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(logits, logits))


@pytest.mark.parametrize(
    "differentiate",
    [
        dual,
        lambda function, logits: torch.func.jvp(function, (logits,), (logits,)),
        lambda function, logits: torch.func.jacfwd(function)(logits),
    ],
)
def test_forward_mode_is_refused(differentiate):
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        differentiate(lambda logits: calibrant.token_stats(logits, [0]).logprob, torch.ones(1, 2))


def test_a_learned_temperature_is_refused():
    with pytest.raises(NotImplementedError, match="temperature gets no gradient"):
        calibrant.token_stats(torch.zeros(1, 2), [0], torch.tensor(0.7, requires_grad=True))


def resident_mib():
    with open("/proc/self/status", encoding="ascii") as status:  # noqa: PTH123
        return int(re.search(r"VmRSS:\s*(\d+)", status.read())[1]) / 1024


def test_scratch_memory_is_bounded_and_can_be_released():
    rewards = np.arange(3e6)
    calibrant.release_scratch()
    before = resident_mib()
    advantage.grpo(rewards, 2)
    assert resident_mib() < before + 64
    advantage.grpo(rewards[: 10**6], 2)
    held = resident_mib()
    calibrant.release_scratch()
    assert resident_mib() < held - 32
