"""The rule for a failed reward, as a law over the shipped methods, and state after a failure."""

import contextlib

import numpy as np
import pytest

import calibrant
from calibrant import advantage as adv
from calibrant import calibrate as cal
from calibrant import filter, fit, judge, pipeline, recipes, reward

ROWS, TOKENS, FAILED = 12, 6, 5
DICE = np.random.default_rng(0)
MASK = np.arange(TOKENS) < DICE.integers(4, TOKENS + 1, (ROWS, 1))
BY_TOKEN = ("token_rewards", "values", "teacher_entropy", "potential", "next_potential")
COLUMNS = {
    "groups": np.arange(ROWS) // 4,
    "mask": MASK,
    "turn_begin": np.tile([0, 2], (ROWS, 1)),
    "turn_end": np.tile([2, 4], (ROWS, 1)),
    "terminated": np.zeros((ROWS, TOKENS)),
    "parent": np.full(ROWS, -1),
    "label": DICE.random(ROWS),
    **{name: DICE.random(ROWS) for name in ("reward", "judge", "genuine", "process", "prediction")},
    **{
        name: DICE.random(ROWS)
        for name in ("length", "teacher_pass_rate", "greedy_reward", "value")
    },
    "row_lambda": DICE.random(ROWS),
    "lower": DICE.random(ROWS) / 9,
    "upper": 0.2 + DICE.random(ROWS) / 2,
    **{
        name: DICE.random((ROWS, 2)) for name in ("reward_parts", "scores", "state", "turn_rewards")
    },
    **{name: DICE.random((ROWS, 2)) for name in ("progress", "safe", "healthy")},
    **{name: DICE.random((ROWS, TOKENS)) * MASK for name in BY_TOKEN},
    **{
        name: -DICE.random((ROWS, TOKENS))
        for name in ("logprobs", "teacher_logprobs", "old_logprobs")
    },
}
ERRORS = fit.CalibrationSet(DICE.random(30), DICE.random(30))
MODEL = fit.ridge(DICE.random((30, 2)), DICE.random(30))
ONTO = (adv.Broadcast(), adv.Whiten())
TEACHER = "logprobs teacher_logprobs teacher_entropy teacher_pass_rate"
GROUPED = [
    adv.Grpo,
    adv.DrGrpo,
    adv.Rloo,
    adv.BatchScaled,
    adv.MaxRl,
    adv.PassAtK,
    adv.Pairwise,
    adv.Uarm,
]
SCANS = [adv.DiscountedReturn, adv.Gae, adv.GaeByRow, adv.LengthAdaptiveGae, adv.Vtrace, adv.Remax]
OF_SCANS = "values row_lambda length logprobs old_logprobs greedy_reward"


def centred(reward, groups):
    means = np.array([np.nanmean(reward[groups == group]) for group in groups])
    return calibrant.Result(advantages=reward - means)


def summed(token_rewards):
    return calibrant.Result(advantages=token_rewards.cumsum(1))


#: A maker of the method, the columns that fail, and its other columns.
METHODS = [
    *[
        (lambda each=each: pipeline(reward.Outcome(), each(), *ONTO), "reward", "groups mask")
        for each in GROUPED
    ],
    *[
        (lambda each=each: pipeline(each(), adv.Whiten()), "token_rewards", f"mask {OF_SCANS}")
        for each in SCANS
    ],
    *[
        (
            lambda each=each: pipeline(reward.Outcome(), each(), adv.Whiten()),
            "reward",
            f"mask {OF_SCANS}",
        )
        for each in SCANS
    ],
    (lambda: pipeline(adv.Remax()), "greedy_reward", "token_rewards mask"),
    (lambda: pipeline(adv.Opo(), *ONTO), "reward", "groups mask length"),
    (lambda: pipeline(adv.Siblings(), *ONTO), "reward value", "groups mask parent"),
    (lambda: pipeline(centred, *ONTO), "reward", "groups mask"),
    (lambda: pipeline(reward.Judged(), centred, *ONTO), "judge", "groups mask"),
    (lambda: pipeline(summed), "token_rewards", "mask"),
    (lambda: pipeline(reward.GivenTokens(), summed, adv.Whiten()), "token_rewards", "mask"),
    (
        lambda: pipeline(cal.TokenSum(), filter.RewardsDiffer(), adv.Grpo()),
        "token_rewards",
        "groups mask",
    ),
    (lambda: pipeline(cal.TurnSum(), adv.Grpo()), "turn_rewards", "groups"),
    (lambda: pipeline(reward.Scorer(MODEL), adv.Grpo()), "state", "groups"),
    (
        lambda: pipeline(reward.Rubric([1, -1]), adv.Grpo()),
        "scores",
        "groups reward genuine process",
    ),
    (
        lambda: pipeline(reward.Sum(reward.Outcome(), reward.Judged()), adv.Grpo()),
        "judge",
        "groups reward",
    ),
    (
        lambda: pipeline(reward.Sum(reward.GivenTokens(), reward.TeacherLogprob()), adv.Gae()),
        "token_rewards",
        "mask values logprobs teacher_logprobs",
    ),
    (
        lambda: pipeline(cal.PotentialShaping(gamma=1), cal.ReturnScale(gamma=1), adv.Gae()),
        "token_rewards",
        "mask values potential next_potential terminated",
    ),
    (
        lambda: pipeline(reward.WindowProgress(), adv.Gae()),
        "healthy",
        "mask values progress turn_begin turn_end",
    ),
    (
        lambda: pipeline(reward.GivenTurns(), adv.OntoTokens(), adv.Gae(), adv.Whiten()),
        "turn_rewards",
        "mask values turn_begin turn_end",
    ),
    *[
        (
            lambda: pipeline(adv.Turns(), adv.OntoTokens(), adv.Whiten()),
            failing,
            f"groups mask progress turn_begin turn_end {other}",
        )
        for failing, other in [("reward", "safe"), ("safe", "reward")]
    ],
    (
        lambda: pipeline(reward.Judged(), adv.Reshaped(adv.Grpo()), *ONTO),
        "reward",
        "groups mask judge",
    ),
    (
        lambda: pipeline(reward.TeacherLogprob(), adv.Reshaped(adv.Grpo()), adv.Whiten()),
        "reward",
        f"groups mask {TEACHER}",
    ),
    (lambda: pipeline(recipes.trac, adv.Whiten()), "reward", f"groups mask {TEACHER}"),
    (lambda: recipes.trac, "reward", f"groups mask {TEACHER}"),
    (lambda: adv.pairwise, "lower upper", "groups"),
    (lambda: adv.gae, "token_rewards", "values mask"),
    (
        lambda: lambda **given: recipes.range_grpo(calibration=ERRORS, **given),
        "prediction",
        "groups",
    ),
    (lambda: lambda **given: recipes.gdpo(weights=[1, 2], **given), "reward_parts", "groups mask"),
    (lambda: recipes.additive_judge, "judge", "groups reward"),
    (lambda: recipes.gated_judge, "genuine", "groups reward"),
    (lambda: recipes.reinforce_plus_plus, "token_rewards", "mask"),
    (lambda: recipes.reinforce_plus_plus_baseline, "reward", "groups mask"),
]


@pytest.mark.parametrize(("make", "failing", "others"), METHODS)
def test_a_failed_rollout_gets_0_and_the_others_what_they_would_without_it(make, failing, others):
    given = {name: COLUMNS[name].copy() for name in f"{failing} {others}".split()}
    wanted = make()(**{name: np.delete(column, FAILED, 0) for name, column in given.items()})
    for name in failing.split():
        given[name].reshape(ROWS, -1)[FAILED, -1 if given[name].ndim == 1 else 1] = np.nan
    result = make()(**given)
    assert np.abs(wanted.advantages).max() > 0.01
    np.testing.assert_allclose(
        result.advantages, np.insert(wanted.advantages, FAILED, 0, 0), atol=1e-12
    )
    assert list(np.flatnonzero(result.missing)) == [FAILED]


def test_the_worked_values(array):
    whitened = recipes.reinforce_plus_plus_baseline(array([np.nan, 1, 0]), 3, offsets=[0, 2, 3, 5])
    array.check(whitened.advantages, [0, 0, 1.154701, -0.577350, -0.577350])
    packed = recipes.reinforce_plus_plus(array([np.nan, 1, 0]), offsets=[0, 1, 2, 3])
    array.check(packed.advantages, [0, 0.707107, -0.707107])
    timed_out = adv.gae(array([[0, 0, np.nan]]), array([[0.5] * 3]))
    array.check(timed_out.advantages, [[0, 0, 0]])
    array.check(timed_out.returns, [[0.5] * 3])


def test_none_in_the_place_of_a_whole_row_is_missing():
    states = [[0, 1], None]
    assert list(np.isnan(reward.scorer(states, model=MODEL).reward)) == [False, True]
    assert list(np.isnan(MODEL(states))) == [False, True]
    scored = reward.rubric([1, 1], states, weights=[1, 1], genuine=[1, 1], process=[1, 1])
    np.testing.assert_equal(scored.reward, [2, np.nan])


def test_distillation_trusts_nothing_in_a_rollout_with_no_reward():
    same = np.full((2, 1), -1.0)
    step = recipes.calibrated_distillation(
        [[3], [5]],
        [1, None],
        2,
        logprobs=same,
        teacher_logprobs=same,
        teacher_entropy=0 * same,
        teacher_pass_rate=[1, 1],
    )
    assert step.loss == 3 / 2


@pytest.mark.parametrize("deferred", [False, True])
def test_a_pipeline_that_fails_late_has_learned_nothing_and_can_be_retried(deferred):
    budget, scale = judge.Budget(share=1), cal.ReturnScale(gamma=1)
    budget.pick([0.9, 0.1])
    before = budget.state_dict(), scale.state_dict()
    by_budget = pipeline(reward.Judged(), budget, adv.Opo())
    by_scale = pipeline(scale, adv.Gae())
    labelled = {"judge": [0.9, 0.1], "label": [0, 1], "groups": 2}
    for stages, columns in [
        (by_budget, {**labelled, "length": [1, -1]}),
        (by_scale, {"token_rewards": [[1, 2]], "values": [[0, np.inf]]}),
    ]:
        with (
            pytest.raises(ValueError, match=r"length|values"),
            calibrant.deferred() if deferred else contextlib.nullcontext(),
        ):
            stages(**columns)
    assert (budget.state_dict(), scale.state_dict()) == before
    assert list(by_budget(**labelled, length=[1, 1]).advantages) == [-0.5, 0.5]


def test_a_budget_refuses_many_timeouts_and_bears_a_few():
    budget, scores = judge.Budget(share=1), np.linspace(0, 1, 100)
    labels = np.arange(100) % 2.0
    budget.pick(scores)
    with pytest.raises(ValueError, match="25 of the 100 labels that were asked for are missing"):
        budget.correct(scores, np.where(np.arange(100) % 4 == 0, np.nan, labels))
    labels[:3] = np.nan
    assert list(budget.correct(scores, labels).reward[3:]) == list(labels[3:])


def test_a_budget_notices_timeouts_that_no_small_batch_shows():
    def train(fails):
        budget, scores = judge.Budget(share=1), np.full(4, 0.5)
        for step in range(200):
            budget.pick(scores)
            budget.correct(scores, [np.nan if fails(step) else 0, 0, 1, 1])

    train(lambda step: step % 10 == 0)
    with pytest.raises(ValueError, match="in the last steps are missing"):
        train(lambda step: True)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_function_at_the_head_cannot_revive_a_failed_reward(wrapped):
    def passed(reward):
        return (reward > 0.5) * 1.0

    source = reward.Sum(passed) if wrapped else passed
    result = pipeline(source, adv.DrGrpo())(reward=[np.nan, 1, 0], groups=3)
    assert list(result.advantages) == [0, 0.5, -0.5]


def test_the_veto_does_not_blame_a_timeout():
    stages = reward.TeacherLogprob(), cal.VerifierVeto(), cal.TokenMean()
    result = pipeline(*stages, adv.DrGrpo())(
        reward=[np.nan, 1, 0], groups=3, logprobs=[[-1]] * 3, teacher_logprobs=[[-2]] * 3
    )
    assert list(result.advantages) == [0, 0.5, -0.5]


def test_a_turn_that_failed_is_no_zero_in_a_mean_over_tokens():
    stages = reward.GivenTurns(), adv.OntoTokens(), cal.TokenMean(), adv.DrGrpo()
    result = pipeline(*stages)(
        turn_rewards=[[np.nan], [1], [0]],
        turn_begin=[[0]] * 3,
        turn_end=[[2]] * 3,
        mask=np.ones((3, 2)),
        groups=3,
    )
    assert list(result.advantages) == [0, 0.25, -0.25]


def test_an_episode_whose_last_turn_was_not_judged_is_missing():
    progress = [[0.5, np.nan], [np.nan, 1], [0, 0]]
    result = adv.turns([1, 1, 1], 3, progress=progress, safe=np.ones((3, 2)))
    assert result.advantages.tolist() == [[0, 0], [0.5, 0.5], [-0.5, -0.5]]
