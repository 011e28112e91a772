"""Input that would give a wrong number, and input that is sound though unusual."""

import ctypes
import functools
import itertools
import math
import operator

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import calibrant
from calibrant import (
    advantage,
    calibrate,
    filter,
    fit,
    judge,
    objective,
    pipeline,
    recipes,
    reward,
    servers,
    tree,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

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


TEXT = -8 * np.random.default_rng(0).random((4, 64)) ** 3
NINETEEN = fit.CalibrationSet([1] * 19, [1] * 19)
TURNS = {"turn_begin": [[0, 2]], "turn_end": [[1, 3]]}
TRUST = calibrate.ReliabilityProduct(calibrate.Expertise())
#: What the error says, and a call.
REFUSED = [
    (
        "token_rewards, rollout 0, token 3: is not 0 under the mask",
        lambda: advantage.discounted_return([[0, 0, 0, 1]], mask=[[1, 1, 1, 0]]),
    ),
    (
        "token_rewards, rollout 0, token 1: is not 0 under the mask",
        lambda: pipeline(advantage.Gae())(token_rewards=[[0, 1]], values=[[0, 0]], mask=[[1, 0]]),
    ),
    ("under the mask", lambda: calibrate.token_sum([[0, 1]], mask=[[1, 0]])),
    ("under the mask", lambda: recipes.reinforce_plus_plus([[0, 1]], mask=[[1, 0]])),
    ("under the mask", lambda: calibrate.turn_sum([[0, 1]], turn_mask=[[1, 0]])),
    (
        "terminated, rollout 0, token 1: is set under the mask",
        lambda: advantage.gae([[1, 0, 1]], [[0] * 3], terminated=[[0, 1, 0]], mask=[[1, 0, 1]]),
    ),
    (
        "no stage reads `reward`",
        lambda: pipeline(advantage.Gae())(token_rewards=[[0]], values=[[0]], reward=[1]),
    ),
    (
        "no stage reads `label`",
        lambda: pipeline(advantage.Grpo())(reward=[1, 0], groups=2, label=[0, 1]),
    ),
    (
        "no stage reads `next_values`",
        lambda: pipeline(advantage.Remax())(
            token_rewards=[[1]], greedy_reward=[0], next_values=[[9]]
        ),
    ),
    ("an id of its own", lambda: advantage.grpo([1, 0, 1], list("abc"))),
    ("an id of its own", lambda: advantage.pairwise([1, 0], [1, 0], 1)),
    ("an id of its own", lambda: advantage.decoupled([[1], [0]], 1, weights=[1])),
    ("moved by one token", lambda: reward.teacher_logprob(TEXT, np.roll(TEXT, 1))),
    ("moved by one token", lambda: reward.kl_penalty(TEXT, np.roll(TEXT, -1))),
    (
        "moved by one token",
        lambda: objective.Ppo()(TEXT, old_logprobs=np.roll(TEXT, 1), advantages=[1] * 4),
    ),
    (
        "differs from the row's last `next_values`",
        lambda: advantage.gae([[1]], [[0]], next_values=[[10]], bootstrap_value=[4]),
    ),
    (
        "ref_policy_logprobs, rollout 0, token 0: is above 0",
        lambda: reward.kl_penalty([[-1]], [[1]]),
    ),
    (
        "old_logprobs, rollout 0, token 0: is above 0",
        lambda: objective.Ppo()([[-1]], old_logprobs=[[0.4]], advantages=[1]),
    ),
    (
        "old_logprobs, rollout 0, token 0: is above 0",
        lambda: advantage.vtrace([[1]], [[0]], logprobs=[[-1]], old_logprobs=[[0.4]]),
    ),
    ("outside the calibration set's range", lambda: calibrate.conformal([1, 2, 10], NINETEEN)),
    ("outside the reward range", lambda: fit.CalibrationSet([1, 10], [0, 1])),
    (
        "has 4 scores, but an alpha of 0.1 needs 9",
        lambda: recipes.range_grpo([0, 1], 2, calibration=fit.CalibrationSet([1] * 4, [1] * 4)),
    ),
    ("alpha of 0.01 needs 99", lambda: calibrate.Conformal(NINETEEN, alpha=0.01)),
    ("`passing_reward`", lambda: calibrate.verifier_veto([[-1], [-1]], [0.7 + 0.2 + 0.1, 0])),
    ("hold no unmasked token", lambda: advantage.onto_tokens([[1, 2]], [[1, 0, 0, 1]], **TURNS)),
    ("need sampler_logprobs", lambda: objective.Ppo(sampler_cap=3)([[-1]], advantages=[1])),
    ("floor needs normalizer", lambda: fit.CalibrationSet([0.5], [1], floor=0.4)),
    (
        "`smoothing` needs",
        lambda: fit.RangeJudge([0, 0, 1, 1], [[0], [1]] * 2, [0, 1] * 2, smoothing=3),
    ),
    ("same gamma", lambda: pipeline(calibrate.PotentialShaping(), advantage.DiscountedReturn())),
    ("same gamma", lambda: pipeline(calibrate.ReturnScale(), advantage.Gae(gamma=0.9))),
    (
        "same gamma",
        lambda: pipeline(
            reward.Sum(reward.Outcome(), calibrate.PotentialShaping()), advantage.Remax()
        ),
    ),
    ("undoes a trust.*DrGrpo", lambda: pipeline(reward.Judged(), TRUST, advantage.Grpo())),
    ("undoes a trust", lambda: pipeline(TRUST, calibrate.TokenMean(), advantage.max_rl)),
    (
        "undoes a trust",
        lambda: pipeline(reward.Weighted(2, pipeline(reward.Judged(), TRUST)), advantage.Grpo()),
    ),
    (
        "right only on average.*Rloo",
        lambda: pipeline(reward.Judged(), judge.Budget(), advantage.Grpo()),
    ),
    (
        "right only on average",
        lambda: pipeline(reward.Judged(), judge.Budget(), filter.RewardsDiffer()),
    ),
    (
        "right only on average",
        lambda: pipeline(
            reward.Sum(reward.Outcome(), pipeline(reward.Judged(), judge.Budget())),
            advantage.Grpo(),
        ),
    ),
    (
        "masked_is_padding is 'no'; expected True or False",
        lambda: advantage.discounted_return([[1, 2]], masked_is_padding="no"),
    ),
    (
        "masked_is_padding is 2; expected True or False",
        lambda: pipeline(advantage.Whiten())(token_rewards=[[1, 2]], masked_is_padding=2),
    ),
    (
        "skip is 'no'; expected True or False",
        lambda: calibrant.head_loss(
            torch.zeros(1, 1, 2),
            torch.zeros(3, 2),
            tokens=[[0]],
            objective=objective.Ppo(),
            advantages=[1],
            skip="no",
        ),
    ),
    (
        "pairs is 'no'; expected True or False",
        lambda: servers.Judge(
            servers.Server("http://127.0.0.1", "vllm"), ["Yes", "No"], "{completion}", pairs="no"
        ),
    ),
    (
        "single_tokens is 'no'; expected True or False",
        lambda: servers.openai_judge(
            ["Yes", "No"],
            {"top_logprobs": [{"token": each, "logprob": -1.0} for each in ("Yes", "No")]},
            single_tokens="no",
        ),
    ),
]


@pytest.mark.parametrize(("words", "call"), REFUSED)
def test_what_would_give_a_wrong_number_is_refused(words, call):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_one_setting_says_that_the_masked_values_are_padding(array):
    given = {"mask": [[1, 0, 1]], "terminated": [[0, 1, 0]], "masked_is_padding": True}
    rewards = array([[1, 7, 1]])
    array.check(advantage.discounted_return(rewards, **given).advantages, [[2, 0, 1]])
    stages = pipeline(calibrate.ReturnScale(gamma=1), advantage.DiscountedReturn())
    array.check(stages(token_rewards=rewards, **given).advantages, [[4, 0, 2]])


def test_sound_input_that_is_like_the_refused(array):
    spare = pipeline(advantage.DrGrpo())(reward=array([1, 0, 1]), groups=[0, 0, 1], length=[5] * 3)
    array.check(spare.advantages, [0.5, -0.5, 0])
    array.check(
        reward.kl_penalty(array([[-1]]), [[1]], weight=1, continuous_actions=True).token_rewards,
        [[2]],
    )
    assert objective.Reinforce(continuous_actions=True)([[3]], advantages=[1]).loss == -3
    array.check(calibrate.conformal(array([1.2, 0.5]), NINETEEN).upper, [1, 0.5])
    adapted = calibrate.AdaptiveLevel(0.01).alpha
    array.check(calibrate.conformal(array([0.5]), NINETEEN, alpha=adapted).upper, [1])
    summed = pipeline(
        reward.Sum(reward.Outcome(), pipeline(reward.Judged(), TRUST)), advantage.Grpo()
    )
    result = summed(reward=array([0, 1]), judge=[1, 0], teacher_pass_rate=[0.5] * 2, groups=2)
    array.check(result.advantages, [-0.707105, 0.707105])


def test_unrelated_log_probs_are_not_taken_for_a_shift():
    dice = np.random.default_rng(1)
    for _ in range(200):
        student, teacher = -dice.integers(1, 4, (2, dice.integers(1, 9), dice.integers(3, 99)))
        assert (reward.teacher_logprob(student, teacher).token_rewards == teacher - student).all()


def test_float32_sums_in_several_orders_are_flat():
    orders = itertools.permutations(np.float32([1.1, 2.2, 3.3, 0.7]))
    sums = np.array([functools.reduce(operator.add, order) for order in orders])
    assert len(set(sums)) > 1
    for rewards in (sums, torch.from_numpy(sums), list(sums)):
        assert not advantage.grpo(rewards, 24).advantages.any()
        assert not pipeline(reward.Weighted(3, reward.Outcome()), advantage.Grpo())(
            reward=rewards, groups=24
        ).advantages.any()
        assert not filter.rewards_differ(rewards, 24).kept.any()
    assert advantage.grpo(sums.astype("float64"), 24).advantages.any()


@pytest.mark.parametrize(
    "last",
    [
        [advantage.DiscountedReturn()],
        [lambda token_rewards: token_rewards[:, ::-1].cumsum(1)[:, ::-1]],
    ],
)
def test_a_turn_is_paid_once_at_its_last_token(last):
    result = pipeline(reward.GivenTurns(), advantage.OntoTokens(), *last)(
        turn_rewards=[[0, 1]], turn_begin=[[0, 3]], turn_end=[[2, 6]], mask=[[1, 1, 0, 1, 1, 1]]
    )
    got = result.token_rewards if result.advantages is None else result.advantages
    assert got.tolist() == [[1, 1, 0, 1, 1, 1]]


def test_windows_of_a_time_major_buffer_stay_in_their_environment():
    cut = judge.cut_windows([[0, 1], [0, 0], [0, 0]], 2, time_major=True)
    assert [list(column) for column in cut] == [[0, 2, 4], [0, 2, 0, 1], [2, 3, 1, 3]]


def test_a_placeholder_in_a_top_k_is_absent():
    student = np.log([[0.5, 0.3, 0.2]], dtype="float32")
    served = calibrant.TopK([[0, 1]], [[math.log(0.8), -9999]])
    wanted = 0.5 * math.log(0.5 / 0.8) + 0.5 * math.log(0.5 / 0.2)
    assert calibrant.divergence(student, served, kind="reverse_kl") == pytest.approx([wanted], 1e-5)


def test_range_grpo_covers_when_a_rare_state_becomes_common():
    dice = np.random.default_rng(2)

    def draw(count, share):
        rare = dice.random(count) < share
        return np.where(rare, 0.5 / 0.03, 0.5 / 0.97), 0.5 + np.where(
            rare, 0.45, 0.05
        ) * dice.uniform(-1, 1, count)

    weights, truth = draw(20_000, 0.03)
    errors = fit.CalibrationSet(np.full(20_000, 0.5), truth)
    errors.reweigh(weights)
    weights, truth = draw(20_000, 0.5)
    result = recipes.range_grpo(np.full(20_000, 0.5), 2, calibration=errors, weight=weights)
    assert ((result.lower <= truth) & (truth <= result.upper)).mean() == pytest.approx(
        0.9, abs=0.02
    )


def test_the_remedies_that_the_errors_name(array):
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


def test_a_tracer_that_would_miss_the_call_is_refused():
    traced = make_fx(lambda logits: calibrant.token_stats(logits, [0]).logprob)
    with pytest.raises(NotImplementedError, match="cannot be traced"):
        traced(torch.ones(1, 2))


def test_a_learned_temperature_is_refused():
    with pytest.raises(NotImplementedError, match="temperature gets no gradient"):
        calibrant.token_stats(torch.zeros(1, 2), [0], torch.tensor(0.7, requires_grad=True))


class HeapInfo(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated_mib():
    """Not the resident size, since a large heap keeps the pages that are freed within it."""
    read = ctypes.CDLL(None).mallinfo2
    read.restype = HeapInfo
    mapped, in_heap = operator.itemgetter(4, 7)(read().counts)
    return (mapped + in_heap) / 2**20


def test_scratch_memory_is_bounded_and_can_be_released():
    rewards = np.arange(3e6)
    calibrant.release_scratch()
    before = allocated_mib()
    advantage.grpo(rewards, 2)
    assert allocated_mib() < before + 64
    advantage.grpo(rewards[: 10**6], 2)
    held = allocated_mib()
    calibrant.release_scratch()
    assert allocated_mib() < held - 32


@pytest.mark.parametrize("column", ["sampler_logprobs", "ref_policy_logprobs"])
def test_every_column_of_a_loss_must_be_in_line(column):
    logprobs = -np.random.default_rng(0).exponential(1, (8, 200))
    columns = {"logprobs": logprobs, "old_logprobs": logprobs, "advantages": np.ones(8)}
    loss = objective.Ppo(kl_weight=0.1 * (column == "ref_policy_logprobs"))
    loss(**columns, **{column: logprobs})
    with pytest.raises(ValueError, match=f"{column}.*moved by one token"):
        loss(**columns, **{column: np.roll(logprobs, 1, axis=1)})


def test_a_trust_is_known_in_its_function_too():
    with pytest.raises(TypeError, match="undoes a trust"):
        pipeline(calibrate.reliability_product, calibrate.TokenMean(), advantage.Grpo())


@pytest.mark.parametrize(
    ("call", "name", "wrong"),
    [
        (judge.Budget, "share", "0.5"),
        (judge.Budget, "unbiased", "no"),
        (judge.Budget, "covariates", [1]),
        (calibrate.AdaptiveLevel, "rate", None),
        (filter.SpreadSchedule, "ignored_steps", 1.5),
        (fit.OnlineRecalibration, "window", -1),
        (tree.Search, "use_mean", 2),
        (functools.partial(fit.bradley_terry, [0], [1], [1], [0, 0]), "first_bias", "0"),
        (functools.partial(judge.pick_pairs, [0, 0]), "seed", 2**64),
        (functools.partial(advantage.gae, [[1]], values=[[0]]), "time_major", "no"),
        (reward.Rubric, "weights", {0: 1, 1: 3}),
    ],
)
def test_a_setting_of_the_wrong_type_is_refused_by_its_name(call, name, wrong):
    with pytest.raises((TypeError, ValueError), match=f"^{name} (is|must)"):
        call(**{name: wrong})


def test_numpys_scalars_are_settings():
    windows = judge.cut_windows([[0], [0], [0]], np.int64(2), time_major=np.True_)
    assert windows.turn_end.tolist() == [2, 3]
